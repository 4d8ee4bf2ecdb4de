"""MODEL and the options of `compile`, which most commands share."""

import functools
import inspect
import math
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from convolt.base.errors import Error
from convolt.base.progress import progress

if TYPE_CHECKING:
    from convolt.engine.engine import Engine
    from convolt.engine.frames.images import Pixels
    from convolt.model.stages.preprocess import Preprocess


def _flag(metavar: str | None, text: str, *names: str, panel: str = "Build options", parser: Any = None) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False, rich_help_panel=panel, parser=parser)


def _fraction(text: str) -> float:
    above, is_divided, below = text.partition("/")
    try:
        return float(above) / float(below) if is_divided else float(text)
    except (ValueError, ZeroDivisionError):
        raise typer.BadParameter(f"{text!r}; give a number such as 0.875, or a fraction such as 224/256") from None


_choice = functools.partial(_flag, parser=str.lower)
_stage_flag = functools.partial(_flag, panel="Pre- and post-processing")
_stage_choice = functools.partial(_stage_flag, parser=str.lower)
_stage_fraction = functools.partial(_stage_flag, parser=_fraction)
_OPEN_SIZES = "?", "-1", "None", "N"
OUTPUT = "--output", "-o"
_HEADS = (
    "How to decode the output. Detectors: auto, darknet, yolox, yolov5, yolov8, yolo11, end2end, segment, pose, obb, "
    "ssd, detr or rtdetr. Semantic segmentation: class_map."
)
_CALIBRATION = "Sample inputs for int8: a .npy or .npz file, a folder of images, or TensorRT's calibration cache."
_MAX_ERROR = "For int8: keep layers in float16 until the outputs' relative error is under X."
_SUMS = "The accumulators' type: fp32 (the default), or fp16, which is meant for GeForce cards."
_TARGET = "The GPU to build for, such as 'RTX 3060' or sm_86. It need not be in this machine."
_TIER = "The set of kernels: hopper, mma (any tensor cores) or fma (none). Default: the GPU's best."
_MAX_FRAME = "The largest image, for masks and --full-size. Default: 2160x3840."
_FIT = "How an image is resized: stretch (the default), letterbox, top_left or crop."


def option(metavar: str, text: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, **limits)


ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx, .prototxt or .cfg model, or an engine.")]
Weights = Annotated[Path | None, _flag("FILE", "A .caffemodel or .weights file. Default: the one named like MODEL.")]
RandomWeights = Annotated[bool, _flag(None, "Give a .prototxt or .cfg random weights, for timing.", "--random-weights")]
Device = Annotated[
    str, _choice("DEVICE", "auto (the default), cpu, cuda, or a GPU's number.", "--device", panel="Options")
]
Names = Annotated[Path | None, option("FILE", "Class names: one a line, or JSON or YAML.")]
Seconds = Annotated[float, option("S", "How many seconds each measurement takes.", min=0)]
AsJson = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]
Against = Annotated[str | None, option("onnxruntime", "Also time ONNX Runtime, copies included.")]


@dataclass(frozen=True)
class Model:
    """Each field is a command-line parameter."""

    path: ModelPath
    shape: Annotated[list[str] | None, _flag("[NAME=]SHAPE", "An input's shape, as 1x3x224x224. ? is dynamic.")] = None
    dtype: Annotated[list[str] | None, _flag("[NAME=]DTYPE", "The type that you will pass, such as uint8.")] = None
    layout: Annotated[list[str] | None, _flag("[NAME=]LAYOUT", "An input's layout: contiguous or channels_last.")] = (
        None
    )
    weights: Weights = None
    random_weights: RandomWeights = False
    max_batch: Annotated[int | None, _flag("N", "The largest batch that runs in one pass.")] = None
    precision: Annotated[str | None, _choice("NAME", "fp16 (the default), bf16, fp32 or int8.")] = None
    calibration: Annotated[Path | None, _flag("PATH", _CALIBRATION)] = None
    max_error: Annotated[float | None, _flag("X", _MAX_ERROR)] = None
    sums: Annotated[str | None, _choice("NAME", _SUMS)] = None
    keep_fp32: Annotated[list[str] | None, _flag("LAYER", "Keep this layer in float32. Repeat it for more.")] = None
    outputs: Annotated[list[str] | None, _flag("NAME", "Cut the model at this tensor. Repeat it for more.")] = None
    fallback: Annotated[str | None, _choice("cpu", "Run the ops that convolt lacks on ONNX Runtime.")] = None
    ops: Annotated[Path | None, _flag("FILE.py", "Run this file, and use each convolt.CustomOp in it.")] = None
    output_dtype: Annotated[str | None, _choice("DTYPE", "The float outputs' type. Default: the model's own.")] = None
    output_layout: Annotated[str | None, _choice("LAYOUT", "contiguous (the default) or channels_last.")] = None
    device: Device = "auto"
    target: Annotated[str | None, _flag("GPU", _TARGET)] = None
    tier: Annotated[str | None, _choice("NAME", _TIER)] = None
    tune: Annotated[bool, _flag(None, "Time candidate kernels on the GPU, and keep the fastest.", "--tune")] = False
    sizes: Annotated[list[str] | None, _flag("SHAPE", "Build a dynamic input at this shape. Repeat it for more.")] = (
        None
    )
    contexts: Annotated[int | None, _flag("N", "How many runs may be on the GPU at once. Default: 1.")] = None
    tile: Annotated[str | None, _flag("HxW", "Run an image of any size in tiles of this size.")] = None
    overlap: Annotated[str | None, _flag("N", "Pixels added around a tile. Default: what the network needs.")] = None
    head: Annotated[str | None, _stage_choice("NAME", _HEADS)] = None
    max_candidates: Annotated[int | None, _stage_flag("N", "The most boxes that go into NMS. Default: 4096.")] = None
    max_detections: Annotated[int | None, _stage_flag("N", "The most boxes that are kept.")] = None
    class_thresholds: Annotated[bool, _stage_flag(None, "Allow a threshold for each class.", "--class-thresholds")] = (
        False
    )
    max_masks: Annotated[int | None, _stage_flag("N", "The most objects with masks. Default: 100.")] = None
    max_frame: Annotated[str | None, _stage_flag("HxW", _MAX_FRAME)] = None
    full_size: Annotated[bool, _stage_flag(None, "Enlarge a class map or mask to the image.", "--full-size")] = False
    fit: Annotated[str | None, _stage_choice("NAME", _FIT)] = None
    filter: Annotated[str | None, _stage_choice("NAME", "Resize as pillow, opencv or darknet does.")] = None
    crop: Annotated[float | None, _stage_fraction("SHARE", "How much of the shorter side --fit crop keeps.")] = None
    fill: Annotated[float | None, _stage_flag("GREY", "The grey of a letterbox's border, from 0 to 255.")] = None
    scale: Annotated[
        float | None, _stage_fraction("X", "The network gets (pixel * X - mean) / std. Default: 1/255.")
    ] = None
    mean: Annotated[str | None, _stage_flag("R,G,B", "Each channel's mean, or one for all. Default: 0.")] = None
    std: Annotated[str | None, _stage_flag("R,G,B", "Their standard deviations. Default: 1.")] = None
    bgr: Annotated[
        bool | None, _stage_flag(None, "The network's channel order, also for --mean and --std.", "--bgr/--rgb")
    ] = None

    def open(self, usual_head: str | None = None) -> "Engine":
        """An engine keeps its own head rather than take the usual one."""
        from convolt.engine.opening import open_file
        from convolt.plan.engine_file import is_engine_file

        names = (
            "max_batch",
            "precision",
            "keep_fp32",
            "output_dtype",
            "output_layout",
            "target",
            "tier",
            "contexts",
            "sums",
            "outputs",
            "fallback",
        )
        options = {name: getattr(self, name) for name in names if getattr(self, name) not in (None, [])}
        options |= {"sizes": list(map(_size, self.sizes))} if self.sizes else {}
        head = self.head or (None if is_engine_file(self.path) else usual_head)
        stages: dict[str, Any] = {"head": head, "max_candidates": self.max_candidates, "preprocess": self._preprocess()}
        stages |= {"max_detections": self.max_detections, "class_thresholds": self.class_thresholds or None}
        stages |= {"max_masks": self.max_masks, "full_size": self.full_size or None}
        stages["max_frame"] = None if self.max_frame is None else _shape(self.max_frame, "--max-frame", "1080x1920")
        for name in "tile", "overlap":
            if (text := getattr(self, name)) is not None:
                options[name] = _shape(text, f"--{name}", "512, or 512x256")
        options |= {name: value for name, value in stages.items() if value is not None}
        with progress(f"Building {self.path.name}"):
            weights = self.weights, self.random_weights
            eight_bits = self.calibration, self.max_error
            return open_file(
                self.path,
                self._inputs(),
                options,
                self.device,
                *weights,
                self.tune,
                *eight_bits,
                _ops_in(self.ops) if self.ops else (),
            )

    def files(self) -> list[Path]:
        """All that opening it may read."""
        beside = (self.path.with_suffix(suffix) for suffix in (".weights", ".caffemodel") if self.path.name)
        return [self.path, *([self.weights] if self.weights else beside), *filter(None, [self.calibration, self.ops])]

    def split_scaling(self) -> tuple["Model", "Pixels"]:
        """Alone, --mean, --std and --bgr are applied on the host, which needs no new build and suits any input."""
        from convolt.engine.frames.images import Pixels

        if self.full_size or any(
            flag is not None for flag in (self.fit, self.filter, self.crop, self.fill, self.scale)
        ):
            return self, Pixels()
        pixels = Pixels(numbers("--mean", self.mean), numbers("--std", self.std), bool(self.bgr))
        return replace(self, mean=None, std=None, bgr=None), pixels

    def _preprocess(self) -> "Preprocess | None":
        from convolt.model.stages.preprocess import Preprocess

        given = {name: getattr(self, name) for name in ("fit", "filter", "crop", "fill", "scale", "bgr")}
        preprocess = Preprocess(
            mean=numbers("--mean", self.mean) or None, std=numbers("--std", self.std) or None, **given
        )
        return None if preprocess == Preprocess() else preprocess

    def _inputs(self) -> dict[str | None, dict[str, Any]]:
        inputs: dict[str | None, dict[str, Any]] = defaultdict(dict)
        for field in "shape", "dtype", "layout":
            for text in getattr(self, field) or ():
                for name, value in _by_name(text).items():
                    inputs[name][field] = _shape(value) if field == "shape" else value.lower()
        return inputs


def _ops_in(path: Path) -> list[Any]:
    import runpy

    from convolt.model.custom_ops import CustomOp

    try:
        values = runpy.run_path(str(path)).values()
    except Exception as error:  # it is the user's own program
        raise Error(f"--ops {path} failed with {type(error).__name__}: {error}") from error
    listed = (each for value in values for each in (value if isinstance(value, list | tuple) else [value]))
    if ops := list(dict.fromkeys(each for each in listed if isinstance(each, CustomOp))):
        return ops
    raise Error(f"--ops {path} has no convolt.CustomOp at its top level")


def takes_model(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of `Model` in place of the command's first parameter."""
    shared = inspect.signature(Model).parameters
    path, *flags = shared.values()
    _, *own = inspect.signature(command).parameters.values()
    parameters = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in (path, *own, *flags)]

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        command(Model(**{name: arguments.pop(name) for name in shared}), **arguments)

    wrapper.__dict__["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapper


def listed(text: str, separators: str = ",") -> list[str]:
    """The items of 1,2 or of [1, 2], (1, 2,) or 1 2."""
    return re.split(rf"\s*[{separators}]\s*|\s+", text.strip().strip("[]()").strip().removesuffix(","))


def numbers(flag: str, text: str | None) -> tuple[float, ...]:
    with suppress(ValueError):
        values = () if text is None else tuple(map(float, listed(text)))
        if all(map(math.isfinite, values)):
            return values
    raise Error(f"{flag} is {text!r}; give one number, or one for each channel, as in 0.485,0.456,0.406")


def _by_name(text: str) -> dict[str | None, str]:
    """VALUE, NAME=VALUE, or trtexec's 'NAME':VALUE. Commas join several that have names."""
    items = re.findall(r",?(.+?[=:].*?)(?=,[^,]*[=:]|$)", text) or [text]
    parts = (item.rpartition("=" if "=" in item else ":") for item in items)
    return {name.strip(" '") or None: value for name, _, value in parts}


def _size(text: str) -> object:
    shapes = {name: _shape(shape, "--sizes", "1x3x384x640") for name, shape in _by_name(text).items()}
    return shapes.get(None, shapes)


def _shape(
    text: str, flag: str = "--shape", example: str = "1x3x224x224, with ? for a dynamic size"
) -> tuple[int | None, ...]:
    sizes = listed(text, "xX*\N{MULTIPLICATION SIGN},")
    if not all(size.isdecimal() or size in _OPEN_SIZES for size in sizes):
        raise Error(f"{flag} is {text!r}; write it as {example}")
    return tuple(None if size in _OPEN_SIZES else int(size) for size in sizes)
