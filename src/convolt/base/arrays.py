"""Names and small helpers for shapes, strides and dtypes."""

from typing import Any, Literal

import numpy as np

from convolt.base.dtypes import STORED_TYPES

Array = np.ndarray[Any, np.dtype[Any]]
Shape = tuple[int, ...]
Layout = Literal["contiguous", "channels_last"]
Precision = Literal["fp16", "fp32", "bf16"]
Sums = Literal["fp32", "fp16"]

# Dtypes travel as NumPy's names, so that they compare, hash and serialise as they are.
FLOAT_DTYPES = ("float16", "float32", "float64")
INTEGER_DTYPES = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPES = (*FLOAT_DTYPES, *INTEGER_DTYPES, "bool")


def itemsize(dtype: str) -> int:
    return STORED_TYPES[dtype].bytes


def ceil_div(value: int, step: int) -> int:
    return -(-value // step)


def round_up(value: int, step: int) -> int:
    return ceil_div(value, step) * step


def dense_strides(shape: Shape, layout: Layout = "contiguous") -> Shape:
    """Strides in elements with no gaps. `channels_last` makes axis 1 the innermost; axis 0 stays outermost."""
    innermost_first = list(range(len(shape)))[::-1]
    if layout == "channels_last" and len(shape) > 2:
        innermost_first.remove(1)
        innermost_first.insert(0, 1)
    strides, step = [0] * len(shape), 1
    for axis in innermost_first:
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


def same_strides(shape: Shape, first: Shape, second: Shape) -> bool:
    """The stride of an axis of length 1 means nothing."""
    return all(size == 1 or a == b for size, a, b in zip(shape, first, second, strict=True))


def repeat_last(rows: Array, count: int) -> Array:
    """`count` rows, of which those past the end are copies of the last."""
    return np.asarray(rows[np.minimum(np.arange(count), len(rows) - 1)])


def format_shape(shape: tuple[int | None, ...]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape) or "scalar"
