"""One case of each kind of fault that the fuzzers are there to find."""

import json
import struct

import numpy as np
import onnx
import pytest

import convolt
from convolt.plan.container import read_container
from tests.fuzz import engine_files
from tests.fuzz.harness import without_nvrtc
from tests.limits.oversized import onnx_file
from tests.support.networks import conv_model

RECURSIVE = '<domain: "local", opset_import: ["local" : 1]> f(a) => (b) { b = local.f(a) }'
CROP = 'Resize<extrapolation_value = inf, coordinate_transformation_mode = "tf_crop_and_resize">'
ONE_INPUT = '<domain: "local", opset_import: ["" : 20]> f(a) => (b) { b = Relu(a) }'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (onnx_file("y = Relu(x)").replace(b"Relu", b"R\xfflu"), "is not UTF-8"),
        (onnx_file("y = local.f(x)", functions=RECURSIVE), "nest to at least"),
        (onnx_file("y = local.f(x, x)", functions=ONE_INPUT), "cannot be inlined"),
        (onnx_file('c = Constant<value_float = "a">() y = Add(x, c)'), "holds another type"),
        (onnx_file("y = LRN<size = 2.5>(x)"), "'size' must be of type int, not 2.5"),
        (onnx_file("y = MaxPool<kernel_shape = [1, 1], auto_pad = 1>(x)"), "'auto_pad' must be of type string"),
        (onnx_file("y = Mod(x)"), "input 1 is missing"),
        (onnx_file("y = Relu(x, x)"), "at most 1 input"),
        (onnx_file("y = Reshape(x, s)", s=[2.0, 8.0]), "'s' must be int, not float32"),
        (onnx_file("y = DepthToSpace<blocksize = -1>(x)"), "negative size"),
        (onnx_file("y = Pow(i, i)", i=[-2]), "negative power"),
        (onnx_file("f = Flatten(x) y = Gemm<transB = 1, beta = -inf>(f, f, i)", i=[3]), "-inf does not fit its int64"),
        (onnx_file("f = Flatten(x) y = Gemm<transB = 1, beta = 0.5>(f, f, i)", i=[3]), "0.5 does not fit its int64"),
        (onnx_file("u = Cast<to = 2>(x) y = Clip(u, i)", i=300), "300 does not fit its uint8"),
        (
            onnx_file("u = Cast<to = 9>(x) y = Pad(u, p, v)", p=[1] * 8, v=np.float32("nan")),
            "nan does not fit its bool",
        ),
        (onnx_file(f'u = Cast<to = 2>(x) y = {CROP}(u, "", "", s)', s=[1, 1, 8, 8]), "inf does not fit its uint8"),
        (onnx_file("y = Det(m)", m=np.float32([1, 2])), "cannot work out its constant result"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_model_that_breaks_the_rules_of_onnx(content, message):
    with without_nvrtc(), pytest.raises(convolt.Error, match=message):
        convolt.compile(onnx.ModelProto.FromString(content), device="cpu", target="sm_90")


def test_a_caffe_blob_may_have_an_empty_name(tmp_path):
    (tmp_path / "a.prototxt").write_text('input: "" input_shape { dim: 2 } layer { type: "ReLU" bottom: "" top: "" }')
    engine = convolt.compile(tmp_path / "a.prototxt", random_weights=True, device="cpu")
    assert engine(np.float32([-1, 2])).tolist() == [0, 2]


def setting(*path, to):
    def change(content):
        root = parent = json.loads(content)
        for key in path[:-1]:
            parent = parent[key]
        parent[path[-1]] = to
        return json.dumps(root).encode()

    return change


def replacing(old, new):
    return lambda content: content.replace(old, new)


@pytest.mark.parametrize(
    ("tag", "change", "message"),
    [
        (b"OPTS", setting("signature", "inputs", 0, "dtype", to="x"), "not those of its plans"),
        (b"OPTS", setting("signature", "max_batch", to=0), "not those of its plans"),
        (b"OPTS", setting("build", "head", to="auto"), "not those of its plans"),
        (b"ONNX", lambda _: conv_model("N, 3, 4").SerializeToString(), "does not fit an input"),
        (b"ONNX", lambda _: conv_model("N, 3, 4, 6").SerializeToString(), "not those of its model"),
        (b"ONNX", replacing(b"Relu", b"R\xfflu"), "inside the engine: the name .* is not UTF-8"),
        (b"PLAN", replacing(b"batch", b"botch"), "'botch' is no run value"),
        (b"PLAN", replacing(struct.pack("<qq", 4, 5), struct.pack("<qq", -4, 5)), "negative size"),
        (b"RCPE", setting("frozen_weights", to=[[]]), "a frozen weight has no name"),
        (b"RCPE", setting("weights", 0, "recipe", to=[7]), "recipe .* makes no sense"),
        (b"RCPE", setting("weights", 0, "recipe", slice(1, None), to=[]), "gives another size"),
    ],
)
def test_an_engine_whose_parts_disagree_under_right_checksums(tag, change, message, tmp_path):
    with without_nvrtc():
        convolt.compile(conv_model(), device="cpu", target="sm_90", max_batch=2).save(tmp_path / "good")
    version, cache_version, views = read_container(memoryview((tmp_path / "good").read_bytes()))
    sections = {tag: bytes(view) for tag, view in views.items()}
    (tmp_path / "bad").write_bytes(engine_files.packed(version, cache_version, sections | {tag: change(sections[tag])}))

    def use():
        with convolt.load(tmp_path / "bad", "cpu") as engine:
            engine(np.zeros((1, 3, 4, 5), np.float32))
            engine.refit(conv_model())

    with pytest.raises(convolt.Error, match=message):
        use()
