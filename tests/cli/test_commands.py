import inspect
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import convolt
from convolt.cli.checkup.reversi import reversi_network
from convolt.cli.flags import Model
from tests.support.command_line import invoke, report_of, succeed
from tests.support.models import model_path
from tests.support.networks import conv_model, conv_result, numbers, pair_model, saved

X = numbers(2, 3, 4, 5)
CPU = "--device", "cpu"
QUICK = "--seconds", "0.01"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(conv_model(), "conv.onnx")
    saved(conv_model("N, 3, H, W"), "open.onnx")
    saved(pair_model(), "pair.onnx")
    np.save("x.npy", X)
    np.save("pickled.npy", np.array([{}]))
    Path("names.txt").write_text("\n".join(f"digit {digit}" for digit in range(10)))
    Path("broken.npz").write_bytes(b"PK\x03\x04 and no more")
    Image.new("RGB", (7, 9)).save("black.png")
    Image.new("RGB", (8, 8)).save("square.png")


def test_every_option_of_compile_is_a_flag():
    options = set(inspect.signature(convolt.compile).parameters) - {"model", "inputs", "preprocess"}
    options |= set(inspect.signature(convolt.Preprocess).parameters)
    assert options < set(inspect.signature(Model).parameters)


def test_build_then_run(gpu):
    flags = "--shape", "x=1x3x4x5", "--dtype", "float16", "--layout", "channels_last", "--max-batch", 4
    assert "kernels for sm_" in succeed("build", "open.onnx", "-o", "net.engine", *flags, "--output-dtype", "float16")
    printed = succeed("run", "net.engine", "x.npy", "x.npy", "-o", "out.npz")
    assert re.match(r"Device: cuda:0 \(.+\)\n\ny: 4x8x4x5 float16, min 0, mean", printed)
    assert_array_equal(np.load("out.npz")["y"], conv_result(np.concatenate([X, X])))
    (x,) = report_of("inspect", "net.engine")["inputs"]
    assert x == {"name": "x", "shape": [4, 3, 4, 5], "dtype": "float16", "layout": "channels_last", "batched": True}


def test_flags_change_an_engines_own_options():
    succeed("build", "open.onnx", "-o", "net.engine", "--dtype", "uint8", "--precision", "fp32", *CPU)
    engine = report_of("inspect", "net.engine", "--shape", "2x3x?x9", *CPU)
    assert engine["precision"] == "fp32"
    assert (engine["inputs"][0]["shape"], engine["inputs"][0]["dtype"]) == ([2, 3, None, 9], "uint8")


@pytest.mark.parametrize("inputs", [["all.npz"], ["a.npy", "b.npy", "s.npy"], ["shift=s.npy", "b=b.npy", "a=a.npy"]])
def test_several_inputs(inputs):
    a, b, shift = numbers(2, 3), -2 * numbers(2, 3), numbers(3)
    np.savez("all.npz", shift=shift, a=a, b=b)
    for name, array in ("a", a), ("b", b), ("s", shift):
        np.save(name, array)
    succeed("run", "pair.onnx", *inputs, "-o", "out.npz", *CPU)
    assert_array_equal(np.load("out.npz")["total"], a + b + shift)


def test_an_image_gives_its_top_classes():
    printed = succeed("run", model_path("onnx/mnist.onnx"), model_path("images/mnist_28.png"), "--names", "names.txt")
    assert re.search(r"class 8  22\.99\d* +digit 8\n  class 3  1\.8[12]\d* +digit 3", printed)


def test_values_that_are_not_finite_are_counted():
    np.savez("in.npz", a=[[np.nan, 1, 2]], b=[[0.0, 0, 0]], shift=[0.0, 0, 0])
    total = report_of("run", "pair.onnx", "in.npz", *CPU)["outputs"][0]
    assert (total["not_finite"], total["max"], total["top"]) == (1, 2, None)


def test_inspect_needs_no_gpu(no_gpu):
    assert "give --target" in succeed("inspect", "conv.onnx")
    assert "give --sizes" in succeed("inspect", "open.onnx", "--target", "sm_90")
    printed = succeed("inspect", "conv.onnx", "--target", "sm_90")
    assert printed.startswith("Device: cpu")
    assert re.search(r"weights +[\d.]+ KiB", printed)
    assert re.search(r"1  conv_hopper-\w+ .* c_node, y_node\n", printed)


def test_bench(gpu):
    timed = report_of("bench", "conv.onnx", "--max-batch", 4, "--batch", 2, *QUICK)
    assert (timed["device"], timed["batch"]) == ("cuda:0", 2)
    for figures in timed["gpu_only"], timed["host_to_host"]:
        assert 0 < figures["median_ms"] <= figures["p99_ms"]
    printed = succeed("bench", "pair.onnx", *QUICK, *CPU)
    assert "Host to host  median" in printed
    assert "GPU" not in printed


def test_export_gives_an_engines_source_back():
    succeed("build", "conv.onnx", "-o", "net.engine", *CPU)
    succeed("export", "net.engine", "-o", "back.onnx")
    assert onnx.load("back.onnx").graph == conv_model().graph


def test_a_darknet_model_exports_and_runs_with_random_weights():
    Path("net.cfg").write_text("[net]\nwidth=5\nheight=4\nchannels=3\n[convolutional]\nfilters=2\nsize=1\n")
    succeed("export", "net.cfg", "--random-weights", "-o", "net.onnx")
    direct = report_of("run", "net.cfg", "x.npy", "--random-weights", *CPU)
    assert direct == report_of("run", "net.onnx", "x.npy", *CPU)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.slow)])
def test_the_demo_matches(gpu, device):
    assert "Matches the reference" in succeed("demo", "--batch", 2, "--device", device, *QUICK)


def test_the_demo_fails_on_a_mismatch(monkeypatch):
    monkeypatch.setattr(
        "convolt.cli.checkup.demo.compile", lambda _, x, **o: convolt.compile(reversi_network(seed=1), x, **o)
    )
    code, printed = invoke("demo", "--batch", 1, *CPU, *QUICK)
    assert "differ from the reference" in code
    assert "DOES NOT MATCH" in printed


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run none.onnx x.npy", "none.onnx"),
        ("run conv.onnx none.npy", "cannot read none.npy"),
        ("run conv.onnx pickled.npy", "cannot read pickled.npy"),
        ("run conv.onnx broken.npz", "cannot read broken.npz"),
        ("run conv.onnx names.txt", "cannot read names.txt as an image"),
        ("run conv.onnx image=x.npy", "no input 'image'"),
        ("run conv.onnx x.npy --mean 0.5", "only to images"),
        ("run conv.onnx black.png --mean red", "--mean is 'red'"),
        ("run conv.onnx black.png --mean nan", "--mean is 'nan'"),
        ("run conv.onnx black.png --std 1,2", "--std has 2 values"),
        ("run conv.onnx black.png --std 0", "cannot be 0"),
        ("run conv.onnx black.png --names names.txt", "10 class names"),
        ("run conv.onnx black.png --names none.txt", "none.txt"),
        ("run conv.onnx x.npy -o none/out.npz", "cannot write none/out.npz"),
        ("run conv.onnx x.npy -o none/out.npz", "make its folder first"),
        pytest.param(f"run conv.onnx y={'a' * 300}.npy", "File name too long", id="long name"),
        ("run conv.onnx names.txt", "no format that Pillow reads"),
        ("run open.onnx black.png square.png", "make no batch"),
        ("run pair.onnx black.png", "not a batch of images"),
        ("run pair.onnx x.npy", "'b', 'shift' is missing"),
        ("build conv.onnx -o none/net.engine", "cannot write the engine"),
        ("inspect conv.onnx --shape 1by3", "--shape is '1by3'"),
        ("inspect conv.onnx --shape y=1x3x4x5", "conv.onnx: the model has no input 'y'"),
        ("inspect pair.onnx --dtype float16", "by name"),
        ("bench open.onnx", "--shape"),
    ],
)
def test_a_mistake_is_one_clear_message(command, message):
    code, _ = invoke(*command.split(), *CPU)
    assert code.startswith("convolt: error: ")
    assert message in code


def test_an_archive_under_another_name_is_pointed_out(caplog):
    succeed("run", "conv.onnx", "x.npy", "-o", "out.npz", *CPU)
    assert "archive" not in caplog.text
    succeed("run", "conv.onnx", "x.npy", "-o", "out.npy", *CPU)
    assert "out.npy is an .npz archive" in caplog.text
    assert_array_equal(np.load("out.npy")["y"], conv_result(X))


def convolt_process(*arguments, **streams):
    environment = {**os.environ, "PYTHONPATH": str(Path(convolt.__file__).parents[1]), "TERM": "xterm"}
    return subprocess.run([sys.executable, "-m", "convolt", *arguments], env=environment, text=True, **streams)


def test_an_error_exits_with_1_and_no_traceback():
    done = convolt_process("inspect", "none.onnx", *CPU, capture_output=True)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)


def test_progress_shows_only_on_a_terminal():
    assert convolt_process("inspect", "conv.onnx", *CPU, capture_output=True).stderr == ""
    screen, terminal = pty.openpty()
    done = convolt_process("inspect", "conv.onnx", "--json", *CPU, stdout=subprocess.PIPE, stderr=terminal)
    os.close(terminal)
    with os.fdopen(screen, "rb", buffering=0) as shown:
        assert b"Building conv.onnx" in shown.read(4096)
    assert done.stdout.startswith("{")
