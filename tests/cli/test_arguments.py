"""Arguments as people type them."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from convolt.model.devices import ordinal_of
from convolt.model.saving import load_source
from convolt.vision.names import read_names
from tests.support.command_line import invoke, report_of, succeed
from tests.support.detection import echo_model
from tests.support.networks import parse

CFG = "[net]\nwidth=32\nheight=32\nchannels=3\n[convolutional]\nfilters=4\nsize=3\nactivation=linear\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(echo_model((3, "h", "w")), "m.onnx")
    for name in "y.cfg", "y.cfg.txt", "x.csv":
        Path(name).write_text(CFG)
    np.zeros(200, np.float32).tofile("y.weights")


@pytest.mark.parametrize(
    "shape",
    ["images:1x3x8x9", "'images':1x3x8x9", "-1x3x8x9", "[1,3,8,9]", "(1, 3, 8, 9)", "images=1X3X8X9", "1 3 8 9"],
)
def test_a_shape_has_many_spellings(shape):
    report = report_of("inspect", "m.onnx", "--shape", shape, "--precision", "FP32", "--device", "cpu")
    assert report["inputs"][0]["shape"] == [1, 3, 8, 9]


@pytest.mark.parametrize("shapes", ["a=1x2,b:0=1x3", "a:1x2,'b:0':1x3", "a=[1,2], b:0=(1, 3)"])
def test_one_flag_may_name_several_inputs(shapes):
    model = parse("(float[1, m] a, float[1, n] b) => (float[1, k] y) { y = Concat<axis = 1>(a, b) }")
    model.graph.input[1].name = model.graph.node[0].input[1] = "b:0"
    onnx.save(model, "two.onnx")
    assert report_of("inspect", "two.onnx", "--shape", shapes, "--device", "cpu")["outputs"][0]["shape"] == [1, 5]
    succeed("build", "two.onnx", "--sizes", shapes, "--device", "cpu", "-o", "two.engine")
    assert load_source(Path("two.engine"))[1].sizes == ({"a": (1, 2), "b:0": (1, 3)},)


def test_a_choice_may_be_in_any_case():
    flags = "--device CPU --dtype images=UINT8 --layout Channels_Last --output-dtype Float16"
    report = report_of("inspect", "m.onnx", *flags.split())
    assert [report["inputs"][0][key] for key in ("dtype", "layout")] == ["uint8", "channels_last"]
    assert report["outputs"][0]["dtype"] == "float16"


def test_numbers_may_be_pasted_from_python():
    Image.new("RGB", (9, 8), (255, 102, 51)).save("x.png")
    flags = "--shape 1x3x8x9 --device cpu --fit Crop --crop 224/256 --scale 2/255 -o y.npz"
    succeed("run", "m.onnx", "x.png", *flags.split(), "--mean", "[1, 0.5, 0]", "--std", "(0.5, 0.1, 0.1)")
    (image,) = np.load("y.npz").values()
    np.testing.assert_allclose(image.reshape(3, -1), np.tile([[2], [3], [4]], 72), rtol=1e-3)


@pytest.mark.parametrize("scale", ["1/0", "half", "1/"])
def test_a_scale_that_is_no_number_is_refused(scale, capsys):
    assert invoke("inspect", "m.onnx", "--scale", scale)[0] == 2
    assert "a fraction such as" in capsys.readouterr().err


def test_help_has_a_short_flag():
    assert succeed("build", "-h") == succeed("build", "--help")


def test_a_gpu_is_named_by_its_number():
    assert [ordinal_of(device) for device in ("0", 2, "cuda:1", "cpu")] == [0, 2, 1, None]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("--onnx=m.onnx --fp16 --saveEngine=m.trt", "run: convolt build m.onnx -o m.trt --precision fp16"),
        ("--onnx m.onnx --verbose", "run: convolt bench m.onnx --precision fp32\nIt leaves out --verbose"),
        ("--loadEngine=e --device=1 --infStreams=2", "run: convolt bench e --device=1 --contexts 2"),
        ("build m.onnx -o e --int8 --fp16", "run: convolt build m.onnx -o e --precision int8"),
        ("--loadEngine=e --optShapes=x:1x3 --maxShapes=x:8x3", "convolt bench e --shape x=1x3 --max-batch 8"),
        ("inspect y.cfg --random-weights --shape 1x24x24x3 --device cpu", "seem swapped"),
        ("inspect y.cfg --random-weights --shape 1x24x24x3 --device cpu", "try 1x3x24x24"),
        ("inspect y.cfg.txt --weights y.weights --device cpu", "rename it to y.cfg"),
        ("run m.onnx x.csv --device cpu", "save arrays as .npy"),
    ],
)
def test_a_message_names_the_cause(command, message):
    assert message in invoke(*command.split())[0]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '["cat", "dog"]'),
        ("a.json", '{"id2label": {"1": "dog", "0": "cat"}}'),
        ("data.yaml", "nc: 2\nnames:\n  0: cat\n  1: dog\n"),
        ("a.YML", "names: [cat, dog]"),
        ("a.txt", '[\n  "cat",\n  "dog"\n]\n'),
        ("a.txt", "{0: 'cat',\n 1: 'dog'}"),
    ],
)
def test_class_names_may_be_json_or_yaml(name, text):
    Path(name).write_text(text)
    assert read_names(Path(name)) == ["cat", "dog"]


@pytest.mark.parametrize(
    ("name", "text", "names"),
    [("a.yaml", "names: [no, 010, 1.50]", ["no", "010", "1.50"]), ("a.txt", "[pad]\n[end]", ["[pad]", "[end]"])],
)
def test_a_class_name_stays_as_it_is_written(name, text, names):
    Path(name).write_text(text)
    assert read_names(Path(name)) == names


def test_other_json_is_not_taken_for_names():
    Path("a.json").write_text('{"cat": 0, "dog": 1}')
    assert "a dict of them by number" in invoke("run", "m.onnx", "x.csv", "--names", "a.json")[0]
