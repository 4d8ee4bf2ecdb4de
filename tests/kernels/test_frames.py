import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal

from convolt.compiler.program import Storage
from convolt.graph.graph import Graph
from convolt.graph.node import graph_input
from convolt.graph.ops.frames import Placement, ReadFrames
from convolt.runtime import Device, GpuArray
from tests.support.detection import frame_table
from tests.support.running import run_graph

SIZE = (22, 30)
RANDOM = np.random.default_rng(0)
SIZES = [(1, 1), (22, 30), (44, 60), (7, 100), (131, 9), (97, 143), (13, 17), (43, 60), (1, 300), (45, 60)]
FRAMES = [RANDOM.integers(0, 256, (*size, 3), np.uint8) for size in SIZES]


def reading(fit, resampling, bounds=SIZE, rounds=False, bgr=False, gains=(1, 1, 1), offsets=(0, 0, 0)):
    return ReadFrames(Placement(fit, SIZE, bounds, rounds), resampling, bgr, 114, gains, offsets)


def meaning(op, frame):
    return op.evaluate(frame_table([frame]))[0].transpose(1, 2, 0)


@pytest.mark.parametrize("frame", FRAMES, ids=map(str, SIZES))
def test_the_meaning_is_that_of_each_library(frame):
    cv2 = pytest.importorskip("cv2")
    assert_allclose(meaning(reading("stretch", "opencv"), frame), cv2.resize(frame, SIZE[::-1]), atol=1)
    if cv2.__version__.startswith("4."):  # whose rounding this is
        assert np.mean(meaning(reading("stretch", "opencv"), frame) != cv2.resize(frame, SIZE[::-1])) < 0.02
    aligned = F.interpolate(
        torch.tensor(frame).permute(2, 0, 1)[None].float(), SIZE, mode="bilinear", align_corners=True
    )
    assert_allclose(meaning(reading("stretch", "darknet"), frame), aligned[0].permute(1, 2, 0), atol=0.01)


@pytest.mark.parametrize(
    ("placement", "frame", "window"),
    [
        (Placement("letterbox", (640, 640), (640, 640), rounds=True), (721, 1280), (140, 0, 360, 640)),
        (Placement("letterbox", (640, 640), (640, 640), rounds=True), (1080, 811), (0, 79, 640, 481)),
        (Placement("letterbox", (640, 640), (640, 640)), (1080, 811), (0, 80, 640, 480)),
        (Placement("top_left", (416, 416), (416, 416)), (576, 768), (0, 0, 312, 416)),
        (Placement("crop", (224, 224), (256, 256)), (576, 768), (-16, -58, 256, 341)),
        (Placement("letterbox", (32, 32), (32, 32)), (1, 4000), (15, 0, 1, 32)),
    ],
)
def test_frames_are_placed_as_their_libraries_place_them(placement, frame, window):
    assert placement.place(*frame) == window


def test_the_border_is_filled():
    pixels = meaning(reading("letterbox", "opencv"), np.zeros((10, 30, 3), np.uint8))
    assert_array_equal(pixels[:, 0, 0], [114] * 6 + [0] * 10 + [114] * 6)


def test_the_kernel_takes_frames_of_any_size_and_strides_in_one_batch(gpu):
    ops = {
        "stretch": reading("stretch", "darknet", gains=(1, 0.5, 0.25), offsets=(1, 2, 3), bgr=True),
        "letterbox": reading("letterbox", "opencv", rounds=True),
        "grey": reading("top_left", "opencv", gains=(0.5,), offsets=(-3,)),
        "crop": reading("crop", "pillow", bounds=(25, 34)),
        "half": reading("letterbox", "pillow"),
    }
    wholes = [*FRAMES, FRAMES[5], FRAMES[5]]
    frames = [*FRAMES, FRAMES[5][::-2, 3:, ::-1], np.broadcast_to(FRAMES[5][..., :1], FRAMES[5].shape).swapaxes(0, 1)]
    copies = [GpuArray.from_numpy(Device(), whole) for whole in wholes]
    table = frame_table(frames)
    on_gpu = table.copy()
    on_gpu[:, 0] += [copy.address - whole.ctypes.data for copy, whole in zip(copies, wholes, strict=True)]
    node = graph_input("frames", (len(frames) + 1, 6), "int64", True)
    graph = Graph({"frames": node}, {name: op(node) for name, op in ops.items()}, len(frames) + 1)

    got = run_graph(graph, {"frames": on_gpu}, output_storage={"half": Storage("float16", "channels_last")})

    want = graph.evaluate({"frames": table})
    assert_array_equal(got["letterbox"], want["letterbox"])
    for name in "stretch", "grey":
        assert_allclose(got[name], want[name], atol=1e-3)
    for name in "crop", "half":  # Pillow's weights are in fixed point, so a half may round the other way
        assert_allclose(got[name], want[name], atol=1)
        assert np.mean(got[name] != want[name]) < 0.02
