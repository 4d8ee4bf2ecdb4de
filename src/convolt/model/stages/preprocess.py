"""How a frame becomes a network's input."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any, get_args

from convolt.base.errors import Error
from convolt.base.notices import say_once
from convolt.graph.ops.frames import Filter, Fit, Placement, ReadFrames

_LARGEST_SIDE = 2**14  # with frames below 2^16, the kernels' products fit 32 bits
_LARGEST_UNIT_STD = 2


@dataclass(frozen=True, kw_only=True)
class Preprocess:
    """The network gets `(pixel * scale - mean) / std`. A field that is left out comes from the head, if any.

    Args:
        fit: "stretch" (the default), "letterbox", "top_left" (a letterbox in the corner) or "crop".
        filter: Whose bilinear resize to match: "pillow" (the default; antialiased), "opencv" or "darknet".
        crop: The share of the shorter side that "crop" keeps, such as 224 / 256. Default: 1.
        fill: The grey of a letterbox's border, from 0 (the default) to 255.
        bgr: Whether the network takes blue first. `mean` and `std` are in the network's order.
        scale: Multiplies each pixel. Default: 1 / 255, or 1 if the model takes integers.
        mean: One number, or one for each channel. Default: 0.
        std: Likewise. Default: 1.
    """

    __module__ = "convolt"

    fit: str | None = None
    filter: str | None = None
    crop: float | None = None
    fill: float | None = None
    bgr: bool | None = None
    scale: float | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        for name, choices in ("fit", get_args(Fit)), ("filter", get_args(Filter)), ("bgr", (False, True)):
            if getattr(self, name) not in (None, *choices):
                raise Error(f"{name} is {getattr(self, name)!r}; use one of {', '.join(map(repr, choices))}")
        for name, least, most in ("crop", 0.01, 1), ("fill", 0, 255), ("scale", -math.inf, math.inf):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, checked_number(name, getattr(self, name), least, most))
        for name in "mean", "std":
            if (given := getattr(self, name)) is not None:
                values = given.tolist() if hasattr(given, "tolist") else given
                values = values if isinstance(values, list | tuple) else [values]
                object.__setattr__(self, name, tuple(checked_number(name, value) for value in values))
        if isinstance(self.std, tuple) and 0 in self.std:
            raise Error("std divides the pixels, so it cannot be 0")


def checked_number(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    if not isinstance(value, Real) or not math.isfinite(value) or not least <= float(value) <= most:
        limits = f" from {least:g} to {most:g}" if math.isfinite(least) else ""
        raise Error(f"{name} is {value!r}; it must be a number{limits}")
    return float(value)


def require_unit_scaling(mean: Any, std: Any) -> None:
    """For pixels that are scaled to 0..1 only because nothing else was asked for."""
    for name, values, most in ("mean", mean, 1), ("std", std, _LARGEST_UNIT_STD):
        if values and max(map(abs, values)) > most:
            raise Error(
                f"{name} is {','.join(f'{value:g}' for value in values)}, which suits pixels from 0 to 255, but they "
                "are first scaled to 0..1; add --scale 1 (in Python, scale=1) to leave them unscaled"
            )


def overlay(under: Preprocess | None, over: Preprocess | None) -> Preprocess:
    given = {name: value for name, value in asdict(over or Preprocess()).items() if value is not None}
    return replace(under or Preprocess(), **given)


def placement_of(given: Preprocess, size: tuple[int, int]) -> Placement:
    fit: Any = given.fit or "stretch"
    if given.crop is not None and fit != "crop":
        raise Error(f"crop applies only to fit='crop', not to {fit!r}")
    rows, columns = (round(side / (given.crop or 1)) for side in size)
    if max(rows, columns) > _LARGEST_SIDE:
        raise Error(f"frames cannot be resized to {rows}x{columns}; the longest side is {_LARGEST_SIDE}")
    # Ultralytics rounds the other side of a letterbox. Darknet, YOLOX and torchvision round it down.
    return Placement(fit, size, (rows, columns), rounds=fit == "letterbox" and given.filter != "darknet")


def reading_op(given: Preprocess, channels: int, size: tuple[int, int], is_integer: bool) -> ReadFrames:
    placement = placement_of(given, size)
    resampling: Any = given.filter or "pillow"
    scale = given.scale if given.scale is not None else 1 if is_integer else 1 / 255
    means, stds = _per_channel("mean", given.mean, 0, channels), _per_channel("std", given.std, 1, channels)
    if max(means) > 255 * scale > 0 or (scale >= 1 and 0 < max(means) < 1 and max(stds) < 1):
        say_once(f"mean and std do not suit pixels that are scaled to 0..{255 * scale:g}; check them, and --scale")
    gains, offsets = tuple(scale / std for std in stds), tuple(-m / s for m, s in zip(means, stds, strict=True))
    return ReadFrames(placement, resampling, bool(given.bgr), given.fill or 0, gains, offsets)


def _per_channel(name: str, given: float | Sequence[float] | None, default: float, channels: int) -> list[float]:
    values = list(given) if isinstance(given, Sequence) else [default]
    if len(values) not in (1, channels):
        raise Error(f"{name} has {len(values)} values, but the network's input has {channels} channel(s)")
    return values * (channels // len(values))
