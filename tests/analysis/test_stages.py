import numpy as np
import pytest
from PIL import Image

import convolt
from tests.support.command_line import report_of
from tests.support.detection import colour_detector
from tests.support.models import model_path
from tests.support.networks import conv_model, saved


def test_a_detector_can_be_profiled(gpu):
    engine = convolt.compile(colour_detector(), head="auto", device="cuda")
    profile = engine.profile(np.full((1, 9, 9, 3), 200, np.uint8), np.float32([0.1, 0.5, 0]), np.ones(3, np.uint8))
    layers = [kernel.layers for kernel in profile.kernels]
    assert (layers[0], layers[-4:]) == (("preprocess",), [("postprocess",)] * 4)
    with pytest.raises(convolt.Error, match="compares the network alone"):
        engine.profile(against="onnxruntime")


def test_a_profile_takes_a_list_of_frames_of_any_sizes(gpu):
    engine = convolt.compile(colour_detector(), head="auto", device="cuda", max_batch=2)
    profile = engine.profile([np.zeros((9, 9, 3), np.uint8), np.zeros((5, 12, 3), np.uint8)])
    assert (profile.kernels[0].layers, profile.input_shapes["frames"]) == (("preprocess",), (2, 9, 12, 3))


def spoil(engine, monkeypatch, change):
    run = engine._core.run_any

    def spoilt(arrays):
        results = run(arrays)
        change(results[0])
        return results

    monkeypatch.setattr(engine._core, "run_any", spoilt)


def test_a_detector_is_verified_with_its_head(device, monkeypatch):
    engine = convolt.compile(colour_detector(), head="auto", device=device)
    frames = np.full((1, 9, 9, 3), 200, np.uint8)
    assert engine.verify()
    report = engine.verify(frames)
    assert report.matches
    assert not report.diagnosis
    if device == "cuda":
        assert "No box was found" in str(engine.verify(0 * frames))
        spoil(engine, monkeypatch, lambda boxes: np.add.at(boxes, (0, 1, 5), 1))
        assert "the head's results do not follow" in engine.verify(frames).diagnosis[0]


@pytest.mark.parametrize("head", [None, "class_map"])
def test_pre_processing_and_class_maps_are_verified(gpu, monkeypatch, head):
    engine = convolt.compile(conv_model(), preprocess=convolt.Preprocess(mean=0.5, std=0.25), head=head)
    assert engine.verify()
    spoil(engine, monkeypatch, lambda y: np.add(y, 1, out=y))
    assert not engine.verify()


def test_the_command_verifies_a_detector_on_a_picture(tmp_path, no_gpu):
    Image.new("RGB", (12, 9), "red").save(tmp_path / "red.png")
    path = saved(colour_detector(), tmp_path / "colours.onnx")
    assert report_of("verify", path, tmp_path / "red.png", "--head", "auto")["matches"]


@pytest.mark.slow
def test_a_trained_detector_matches_though_its_background_rows_are_at_the_tolerance():
    engine = convolt.compile(model_path("onnx/yolox_nano.onnx"), head="yolox", device="cpu")
    report = engine.verify(np.array(Image.open(model_path("images/dog.jpg")))[None], tolerance=0.008)
    assert report.matches
    assert report.outputs["output"].is_within(0.008) or "the head makes the same" in report.diagnosis[0]
