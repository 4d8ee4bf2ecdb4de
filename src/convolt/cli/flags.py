"""MODEL and the options of `compile`, which most commands share."""

import functools
import inspect
import math
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from convolt.base.errors import Error
from convolt.cli.printing import progress

if TYPE_CHECKING:
    from convolt.engine.engine import Engine


def _flag(metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False, rich_help_panel="Build options")


ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A .onnx, .prototxt or .cfg model, or an engine.")]
Weights = Annotated[Path | None, _flag("FILE", "A .caffemodel or .weights file. Default: the one of the same stem.")]
RandomWeights = Annotated[bool, _flag(None, "Seed the weights of a .prototxt or .cfg, for timing.", "--random-weights")]
Device = Annotated[str, _flag("DEVICE", "auto (the default), cpu, cuda or cuda:N.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]
Against = Annotated[str | None, typer.Option(metavar="onnxruntime", help="Also time that, host to host.")]
Mean = Annotated[str | None, typer.Option(metavar="R,G,B", help="Taken from pixel / 255.")]
Std = Annotated[str | None, typer.Option(metavar="R,G,B", help="Then divides it.")]
Bgr = Annotated[bool, typer.Option("--bgr", help="Give images blue first; --mean and --std follow.")]


@dataclass(frozen=True)
class Model:
    """Each field is a command-line parameter."""

    path: ModelPath
    shape: Annotated[list[str] | None, _flag("[NAME=]SHAPE", "An input's shape, as 1x3x224x224; ? is open.")] = None
    dtype: Annotated[list[str] | None, _flag("[NAME=]DTYPE", "The dtype an input is read in.")] = None
    layout: Annotated[list[str] | None, _flag("[NAME=]LAYOUT", "An input's: contiguous or channels_last.")] = None
    weights: Weights = None
    random_weights: RandomWeights = False
    max_batch: Annotated[int | None, _flag("N", "The largest batch that runs in one pass.")] = None
    precision: Annotated[str | None, _flag("NAME", "fp16 (the default) or fp32.")] = None
    keep_fp32: Annotated[list[str] | None, _flag("LAYER", "Keep this layer in float32. Repeat it for more.")] = None
    output_dtype: Annotated[str | None, _flag("DTYPE", "Of float outputs. Default: the model's own.")] = None
    output_layout: Annotated[str | None, _flag("LAYOUT", "contiguous (the default) or channels_last.")] = None
    device: Device = "auto"
    target: Annotated[str | None, _flag("SM", "Build for this GPU, such as sm_90. It need not be here.")] = None
    tier: Annotated[str | None, _flag("NAME", "The kernels' tier. Default: the GPU's best.")] = None

    def open(self) -> "Engine":
        from convolt.engine.opening import open_file

        names = "max_batch", "precision", "keep_fp32", "output_dtype", "output_layout", "target", "tier"
        options = {name: getattr(self, name) for name in names if getattr(self, name) not in (None, [])}
        with progress(f"Building {self.path.name}"):
            return open_file(self.path, self._inputs(), options, self.device, self.weights, self.random_weights)

    def _inputs(self) -> dict[str | None, dict[str, Any]]:
        inputs: dict[str | None, dict[str, Any]] = defaultdict(dict)
        for field in "shape", "dtype", "layout":
            for text in getattr(self, field) or ():
                name, _, value = text.rpartition("=")
                inputs[name or None][field] = _shape(value) if field == "shape" else value
        return inputs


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


def numbers(flag: str, text: str | None) -> tuple[float, ...]:
    with suppress(ValueError):
        values = () if text is None else tuple(map(float, text.split(",")))
        if all(map(math.isfinite, values)):
            return values
    raise Error(f"{flag} is {text!r}; give one number, or one for each channel, as in 0.485,0.456,0.406")


def _shape(text: str) -> tuple[int | None, ...]:
    if not re.fullmatch(r"([0-9]+|\?)([x,]([0-9]+|\?))*", text):
        raise Error(f"--shape is {text!r}; write it as 1x3x224x224, with ? for an open size")
    return tuple(None if size == "?" else int(size) for size in re.split("[x,]", text))
