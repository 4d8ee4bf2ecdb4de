"""What a user asks of a build, checked and reduced to the plain values that an engine file keeps."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypeVar, get_args

import numpy as np

from convolt.base.arrays import DTYPES, FLOAT_DTYPES, Layout, Precision, Shape, Sums
from convolt.base.errors import Error
from convolt.base.target import Target, Tier
from convolt.model.stages.preprocess import Preprocess

OpenShape = tuple[int | None, ...]
Size = Shape | dict[str, Shape]  # of the one open input, or of several by name
_Choice = TypeVar("_Choice", bound=str)
_MOST_CONTEXTS = 64
USUAL_MASKS, USUAL_FRAME = 100, (2160, 3840)


@dataclass(frozen=True, init=False)
class Input:
    """Describes the arrays that you will pass for an input, so that the engine reads them with no conversion.

    `shape` is in the model's axis order, with None for a dynamic size. `layout` is "contiguous" or "channels_last".
    The shape and the dtype default to the model's own.
    """

    __module__ = "convolt"

    shape: OpenShape | None
    dtype: str | None
    layout: Layout

    def __init__(self, shape: Sequence[int | None] | None = None, dtype: Any = None, layout: str = "contiguous"):
        object.__setattr__(self, "shape", None if shape is None else _checked_shape(shape))
        object.__setattr__(self, "dtype", None if dtype is None else dtype_name("dtype", dtype, DTYPES))
        object.__setattr__(self, "layout", one_of("layout", layout, get_args(Layout)))


@dataclass(frozen=True)
class Options:
    """With the source model, all that is needed to build an engine again."""

    inputs: dict[str, Input] = field(default_factory=dict)
    max_batch: int | None = None
    precision: Precision | Literal["int8"] = "fp16"
    output_dtype: str | None = None
    output_layout: Layout = "contiguous"
    target: str | None = None
    tier: str | None = None
    keep_fp32: tuple[str, ...] = ()
    preprocess: Preprocess | None = None
    head: str | None = None
    max_candidates: int | None = None
    max_detections: int | None = None
    class_thresholds: bool = False
    max_masks: int = USUAL_MASKS
    max_frame: tuple[int, int] = USUAL_FRAME
    full_size: bool = False
    tile: tuple[int, ...] | None = None
    overlap: tuple[int, ...] | None = None
    contexts: int = 1
    sizes: tuple[Size, ...] = ()
    sums: Sums = "fp32"
    outputs: tuple[str, ...] = ()  # where the source was cut, and a refit's must be
    fallback: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "sizes", _checked_sizes(self.sizes))
        object.__setattr__(self, "contexts", _positive("contexts", self.contexts))
        if self.contexts > _MOST_CONTEXTS:
            raise Error(f"contexts is {self.contexts}; a GPU gains nothing from more than {_MOST_CONTEXTS}")
        one_of("precision", self.precision, (*get_args(Precision), "int8"))
        if one_of("sums", self.sums, get_args(Sums)) == "fp16" and self.float_precision != "fp16":
            raise Error(f"sums='fp16' needs precision='fp16', not {self.precision!r}")
        object.__setattr__(self, "keep_fp32", _layer_names(self.keep_fp32))
        object.__setattr__(self, "outputs", _output_names(self.outputs))
        if self.fallback is not None:
            one_of("fallback", self.fallback, ["cpu"])
            if self.precision == "int8":
                raise Error('precision="int8" does not go with fallback="cpu"; cut the model with `outputs` instead')
        one_of("output_layout", self.output_layout, get_args(Layout))
        if self.tier is not None:
            one_of("tier", self.tier, get_args(Tier))
        if self.target is not None:
            object.__setattr__(self, "target", str(self.target))  # it may be 8.6 or 86
            Target.named(str(self.target), self.tier)
        if self.output_dtype is not None:
            object.__setattr__(self, "output_dtype", dtype_name("output_dtype", self.output_dtype, FLOAT_DTYPES))
        if self.max_batch is not None:
            object.__setattr__(self, "max_batch", _positive("max_batch", self.max_batch))
        if not isinstance(self.preprocess, Preprocess | None):
            raise Error(f"preprocess must be a convolt.Preprocess, not a {type(self.preprocess).__name__}")
        if not isinstance(self.head, str | None):
            raise Error(f"head is {self.head!r}; give its name, such as 'auto' or 'yolox'")
        self._check_stages()
        self._check_tiles()

    def _check_stages(self) -> None:
        for name in "max_candidates", "max_detections", "max_masks":
            if getattr(self, name) is not None or name == "max_masks":
                object.__setattr__(self, name, _positive(name, getattr(self, name)))
        for name in "class_thresholds", "full_size":
            if not isinstance(getattr(self, name), bool):
                raise Error(f"{name} is {getattr(self, name)!r}; give True or False")
        for name in "max_candidates", "max_detections", "class_thresholds":
            if getattr(self, name) and not self.finds_boxes:
                raise Error(f"{name} applies only to a detector; give `head`, or --head, too")
        if self.full_size and self.finds_boxes:
            raise Error("full_size is for class maps and one-channel masks; a detector's masks have that size already")
        if not isinstance(self.max_frame, list | tuple) or len(self.max_frame) != 2:
            raise Error(f"max_frame is {self.max_frame!r}; give a height and a width, as in (1080, 1920)")
        height, width = (_positive("a side of max_frame", side) for side in self.max_frame)
        if height * width >= 2**31:
            raise Error(f"max_frame is {self.max_frame!r}, which has too many pixels to number")
        object.__setattr__(self, "max_frame", (height, width))
        if self.max_masks != USUAL_MASKS and not self.finds_boxes:
            raise Error("max_masks applies only to a detector; give `head`, or --head, too")
        if self.max_frame != USUAL_FRAME and not (self.finds_boxes or self.full_size):
            raise Error("max_frame applies only to masks; give `head` or `full_size`, or --head or --full-size, too")

    @property
    def float_precision(self) -> Precision:
        """Of the layers that are not quantised."""
        return "fp16" if self.precision == "int8" else self.precision

    def _check_tiles(self) -> None:
        for name, least in ("tile", 1), ("overlap", 0):
            if (given := getattr(self, name)) is not None:
                sizes = given if isinstance(given, list | tuple) and given else [given]
                checked = (0 if size == 0 == least else _positive(f"a size of {name}", size) for size in sizes)
                object.__setattr__(self, name, tuple(checked))
        if self.overlap and not self.tile:
            raise Error("overlap applies only to tiles; give `tile`, or --tile, too")
        if self.tile and (self.takes_frames or self.sizes):
            raise Error("tiles take the image at its own size, so they do not go with sizes, preprocess or a detector")

    @property
    def finds_boxes(self) -> bool:
        return self.head not in (None, "class_map")

    @property
    def takes_frames(self) -> bool:
        return self.preprocess is not None or self.finds_boxes or self.full_size

    @property
    def has_stages(self) -> bool:
        return self.takes_frames or self.changes_first_output

    @property
    def changes_first_output(self) -> bool:
        return self.head is not None or self.full_size

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(saved: Mapping[str, Any]) -> "Options":
        inputs = {name: Input(**fields) for name, fields in saved["inputs"].items()}
        preprocess = Preprocess(**saved["preprocess"]) if saved.get("preprocess") else None
        return Options(**{**saved, "inputs": inputs, "preprocess": preprocess})


def as_input(given: Any) -> Input:
    """An `Input`, a shape, or an example array."""
    if isinstance(given, Input):
        return given
    return Input(given.shape if hasattr(given, "shape") else given)


def inputs_by_name(given: Any, names: Sequence[str]) -> dict[str, Input]:
    """`compile`'s `inputs`, for a model whose inputs have these names."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        if len(names) != 1:
            raise Error(f"the model has {len(names)} inputs ({quoted(names)}), so describe them by name")
        given = {names[0]: given}
    if unknown := [name for name in given if name not in names]:
        raise Error(f"the model has no input {quoted(unknown)}; it has {quoted(names)}")
    return {name: as_input(value) for name, value in given.items()}


def one_of(option: str, value: Any, choices: Sequence[_Choice]) -> _Choice:
    if not isinstance(value, str) or value not in choices:
        raise Error(f"{option} is {value!r}; use one of {quoted(choices)}")
    return choices[choices.index(value)]


def dtype_name(option: str, dtype: Any, choices: Sequence[str]) -> str:
    """A dtype's name, from a name or from NumPy's or PyTorch's object."""
    try:
        name = np.dtype(dtype).name
    except (TypeError, ValueError):
        name = str(dtype).removeprefix("torch.")
    return one_of(option, name, choices)


def quoted(names: Sequence[object]) -> str:
    return ", ".join(map(repr, names))


def _layer_names(given: Any) -> tuple[str, ...]:
    if not isinstance(given, list | tuple | set | frozenset) or not all(isinstance(name, str) for name in given):
        raise Error(f"keep_fp32 is {given!r}; give a list of layer names, as in ['conv1']")
    return tuple(sorted(set(given)))


def _output_names(given: Any) -> tuple[str, ...]:
    if not isinstance(given, list | tuple) or not all(isinstance(name, str) for name in given):
        raise Error(f"outputs is {given!r}; give a list of tensor names, as in ['features']")
    if len(set(given)) < len(given):
        raise Error(f"outputs names a tensor twice: {quoted(given)}")
    return tuple(given)


def _checked_sizes(given: Any) -> tuple[Size, ...]:
    def whole(shape: Any) -> Shape:
        shape = getattr(shape, "shape", shape)
        if not isinstance(shape, list | tuple) or None in shape:
            raise Error(f"sizes is {given!r}; give a list of shapes with no None, as in [(1, 3, 384, 640)]")
        return tuple(filter(None, _checked_shape(shape)))

    sizes = given if isinstance(given, list | tuple) else [] if given is None else [None]
    return tuple({k: whole(v) for k, v in x.items()} if isinstance(x, Mapping) else whole(x) for x in sizes)


def _checked_shape(shape: Any) -> OpenShape:
    if not isinstance(shape, Sequence) or isinstance(shape, (str, bytes)):
        raise Error(f"{shape!r} is not a shape; give a tuple such as (1, 3, 224, 224), with None for an open size")
    if any((hasattr(size, "shape") and size.shape) or isinstance(size, (Input, Sequence)) for size in shape):
        raise Error("a shape holds only numbers and None; describe several inputs in a dict, by name")
    return tuple(None if size is None else _positive(f"a size in {tuple(shape)}", size) for size in shape)


def _positive(what: str, value: Any) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = 0
    if number < 1 or isinstance(value, bool):
        raise Error(f"{what} is {value!r}; it must be a whole number, 1 or more")
    return number
