"""`convolt detect`, and the pictures of `convolt run`."""

import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

from convolt.base import limits
from convolt.vision.video import reading_video
from tests.support.command_line import invoke, report_of, succeed
from tests.support.detection import colour_detector, echo_model, fixed_detector, image_model

NOISE = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(colour_detector(), "colours.onnx")
    onnx.save(fixed_detector(np.zeros((7, 8)), task="detect"), "nameless.onnx")
    onnx.save(echo_model((3, 8, 12)), "echo.onnx")
    Path("photos").mkdir()
    Image.new("RGB", (240, 120), "red").save("photos/a.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (120, 240), "blue").save("photos/写真.JPG", exif=exif)
    Image.fromarray(NOISE).save("noise.png")


def detect(*arguments):
    return invoke("detect", "colours.onnx", *arguments, "--device", "cpu")


def records_in(text):
    return [json.loads(line) for line in text.splitlines()]


def test_an_image_is_listed_and_drawn():
    code, printed = detect("photos/a.png", "-o", "out.png")
    assert (code, printed) == (0, "photos/a.png: red x 1\n  red  0.750  60  30  180  90\n")
    changed = (np.asarray(Image.open("out.png")) != (255, 0, 0)).any(2)
    assert changed[90, 60:181].all()
    assert not changed[31:90, 61:180].any()


def test_a_folder_goes_on_past_an_unreadable_file(capsys):
    Path("photos/broken.jpg").write_bytes(Path("photos/写真.JPG").read_bytes()[:700])
    Path("photos/notes.txt").write_text("not an image")
    code, printed = detect("photos", "-o", "drawn", "-o", "found.jsonl", "--json", "--max-batch", 2)
    assert code == "convolt: error: 1 of 3 images could not be read"
    assert "cannot read photos/broken.jpg" in capsys.readouterr().err
    first, broken, turned = records_in(printed)
    assert first["detections"] == [{"box": [60, 30, 180, 90], "score": 0.75, "class": 0, "label": "red"}]
    assert broken.keys() == {"source", "error"}
    assert (turned["width"], turned["height"], turned["detections"][0]["label"]) == (240, 120, "blue")
    assert Path("found.jsonl").read_text() == printed
    assert {path.name: Image.open(path).size for path in Path("drawn").iterdir()} == {
        "a.png": (240, 120),
        "写真.JPG": (240, 120),
    }


def test_a_built_engine_keeps_its_stages(gpu):
    succeed("build", "colours.onnx", "-o", "colours.engine", "--head", "auto", "--bgr", "--max-candidates", 2)
    Path("names.txt").write_text("one\ntwo\nthree\n")
    found = report_of("detect", "colours.engine", "photos/a.png", "--names", "names.txt", "--classes", "0, three")
    assert [box["label"] for box in found["detections"]] == ["three"]
    assert report_of("detect", "colours.engine", "photos/a.png", "--threshold", 0.8)["detections"] == []
    assert report_of("detect", "colours.engine", "photos/a.png", "--fill", 0)["detections"][0]["label"] == "blue"
    assert report_of("inspect", "colours.engine")["outputs"][0]["shape"] == [1, 3, 6]
    assert report_of("bench", "colours.engine", "--seconds", 0)["gpu_only"]["runs"] > 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("detect colours.onnx photos/a.png -o photos/../photos/a.png", "would overwrite the input photos/a.png"),
        ("detect colours.onnx photos -o photos", "would overwrite the input"),
        ("detect colours.onnx photos/a.png -o photos", "would overwrite the input"),
        ("detect colours.onnx photos -o out.png", "go into a folder"),
        ("detect colours.onnx photos/a.png -o out.mp4", "name an image"),
        ("detect colours.onnx photos/a.png -o a.png -o b.png", "at most twice"),
        ("detect colours.onnx missing.jpg", "cannot read missing.jpg"),
        ("detect colours.onnx photos --classes pink", "no class is named 'pink'"),
        ("detect nameless.onnx photos --classes red", "give the class names with --names"),
        ("detect echo.onnx photos", "does not say what kind of detector"),
        ("run echo.onnx noise.png -o noise.png", "would overwrite the input"),
        ("run echo.onnx noise.png noise.png -o out.png", "holds one result"),
        ("run colours.onnx noise.png --head auto", "use `convolt detect`"),
        ("profile echo.onnx --html echo.onnx", "would overwrite the input"),
        ("profile echo.onnx images=noise.png --trace noise.png", "would overwrite the input noise.png"),
        pytest.param(f"detect colours.onnx photos/a.png -o {'a' * 300}.png", "File name too long", id="long name"),
        ("detect colours.onnx photos --classes Red", "no class is named 'Red'; the closest is 'red'"),
        ("build echo.onnx -o echo.onnx", "would overwrite the input"),
        ("build echo.onnx -o out.engine --fit tile", "fit is 'tile'"),
    ],
)
def test_mistakes_are_refused_and_write_nothing(command, message):
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    assert message in invoke(*command.split(), "--device", "cpu")[0]
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


@pytest.mark.parametrize(
    "flags", ["", "--mean 0.5,0.4,0.3 --std 0.2 --bgr", "--dtype uint8", "--fit stretch --scale 1 --bgr"]
)
def test_run_writes_an_image_as_it_was_read(flags):
    succeed("run", "echo.onnx", "noise.png", "-o", "out.png", "--device", "cpu", *flags.split())
    assert_array_equal(Image.open("out.png"), NOISE)


def test_run_writes_a_class_map():
    succeed("run", "echo.onnx", "noise.png", "-o", "out.png", "--head", "class_map", "--device", "cpu")
    with Image.open("out.png") as picture:
        assert_array_equal(picture, NOISE.argmax(2))
        assert len(picture.convert("RGB").getcolors()) == 3


@pytest.mark.parametrize("flags", ["", "--fit stretch"])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_run_finds_the_classes_of_a_model_with_channels_last(order, flags):
    mixing = np.random.default_rng(1).normal(size=(3, 6)).astype(np.float32)
    nodes = [
        onnx.helper.make_node("MatMul", ["images", "mixing"], ["scores"]),
        onnx.helper.make_node("Transpose", ["scores"], ["output"], perm=order),
    ]
    onnx.save(image_model(nodes, (8, 12, 3), {"mixing": mixing}), "last.onnx")
    succeed("run", "last.onnx", "noise.png", "-o", "out.png", "--device", "cpu", *flags.split())
    assert_array_equal(Image.open("out.png"), (NOISE @ mixing).argmax(2))


@pytest.mark.parametrize("flags", ["", "--fit stretch"])
def test_run_writes_the_image_of_a_model_that_takes_integers(flags):
    onnx.save(echo_model((3, 8, 12), onnx.TensorProto.UINT8), "bytes.onnx")
    succeed("run", "bytes.onnx", "noise.png", "-o", "out.png", "--device", "cpu", *flags.split())
    assert_array_equal(Image.open("out.png"), NOISE)


TICKS = [0, 40, 80, 200, 240, 600]  # milliseconds, unevenly spaced


def write_clip(av, path):
    """Stored on its side, with a white corner that is shown at the top left."""
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 25, width=64, height=128)
        stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        if not hasattr(stream, "set_display_rotation"):
            pytest.skip("this PyAV cannot write a rotation")
        stream.set_display_rotation(-90)
        for index, tick in enumerate(TICKS):
            upright = np.full((64, 128, 3), 255 * np.eye(3)[index % 3], np.uint8)
            upright[:8, :8] = 255
            frame = av.VideoFrame.from_ndarray(np.rot90(upright).copy())
            frame.pts, frame.time_base = tick, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@pytest.mark.parametrize("output", ["out.mp4", "out.MKV", "out.webm"])
def test_a_video_keeps_its_rotation_and_timestamps(output):
    av = pytest.importorskip("av")
    write_clip(av, "clip.mp4")
    code, printed = detect("clip.mp4", "-o", output, "--json", "--max-batch", 4)
    records = records_in(printed)
    assert code == 0
    assert [(x["frame"], x["time"]) for x in records] == [(index, tick / 1000) for index, tick in enumerate(TICKS)]
    assert [x["detections"][0]["label"] for x in records] == ["red", "green", "blue"] * 2
    assert records[0]["detections"][0]["box"] == [32, 16, 96, 48]
    with av.open(output) as container:
        frames = list(container.decode(video=0))
    assert_allclose([frame.time for frame in frames], np.divide(TICKS, 1000), atol=1e-3)
    assert (frames[0].width, frames[0].height, frames[0].rotation) == (128, 64, 0)
    assert frames[0].to_ndarray(format="rgb24")[2, 2].min() > 200


def test_a_broken_video_is_named_and_leaves_no_output():
    pytest.importorskip("av")
    Path("clip.mp4").write_bytes(b"not a video")
    assert "cannot read the video clip.mp4" in detect("clip.mp4", "-o", "out.mp4")[0]
    assert not Path("out.mp4").exists()
    Path("clip.3gp").touch()
    assert "cannot read the video clip.3gp: the file is empty" in detect("clip.3gp")[0]


def write_stream(av, path, sides):
    """Transport streams may be joined end to end, so the size changes on the way."""
    with Path(path).open("wb") as file:
        for side in sides:
            with av.open(file, "w", "mpegts") as container:
                stream = container.add_stream("mpeg2video", 25, width=side, height=side)
                for _ in range(25):
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((side, side, 3), np.uint8))))
                container.mux(stream.encode())


@pytest.mark.parametrize(("sides", "subject"), [([128], "^clip.ts"), ([64] * 8 + [128], r"^frame \d+ of clip.ts")])
def test_a_video_has_the_limit_on_pixels_in_every_frame(monkeypatch, sides, subject):
    write_stream(pytest.importorskip("av"), "clip.ts", sides)
    monkeypatch.setattr(limits.IMAGE_PIXELS, "most", 64 * 64)
    message = f"{subject} is 128x128, which makes 16,384 pixels, past the limit of 4,096"
    with pytest.raises(limits.LimitError, match=message), reading_video(Path("clip.ts")) as video:
        list(video.frames())
