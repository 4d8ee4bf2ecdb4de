"""The Python side of `include/tensor.cuh`: views as a kernel's loops see them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from convolt.base.arrays import Shape, ceil_div, itemsize
from convolt.base.errors import Error
from convolt.base.target import Target
from convolt.kernels.core.arguments import divisor
from convolt.kernels.core.source import C_TYPES
from convolt.kernels.core.view import View
from convolt.plan.arguments import Int32, Int64, Struct
from convolt.plan.expr import Size, blocks_for, evaluate

VECTOR_BYTES = 16
WIDEST_VECTOR = 8  # elements: more would crowd the registers once they are floats
_INDEX_LIMIT = 2**31 - 2**16  # with room for the last block to overshoot


def power_of_two_from(value: int) -> int:
    """The smallest that is no less than `value`."""
    return 1 << max(value - 1, 0).bit_length()


def fills_the_gpu(threads: int, target: Target) -> bool:
    return threads >= 512 * target.sm_count


@dataclass(frozen=True)
class Axis:
    """One loop of a kernel, and how far each of its views moves in a step."""

    size: Size
    largest: int
    strides: Shape

    def divides_by(self, width: int) -> bool:
        """Whether it does so in every run."""
        return evaluate(self.size, {"batch": 1}) % width == 0

    def in_steps_of(self, width: int) -> "Axis":
        """For counting only: the strides stay as they are."""
        return replace(self, size=blocks_for(self.size, width), largest=ceil_div(self.largest, width))


def axes_of(views: Sequence[View], like: int = 0) -> list[Axis]:
    """The axes of one view. The others have its rank, and repeat along those where they have length 1."""
    if (longest := max(views[like].shape, default=0)) >= _INDEX_LIMIT:
        raise Error(f"an axis of {longest} elements is too long for a kernel; use a smaller batch or image")
    return [
        Axis(size, largest, tuple(view.strides[axis] if view.shape[axis] > 1 else 0 for view in views))
        for axis, (size, largest) in enumerate(zip(views[like].sizes, views[like].shape, strict=True))
    ]


def in_memory_order(axes: Iterable[Axis], view: int) -> list[Axis]:
    """Outermost first, by one view's strides. An axis that follows the batch leads, as `Counter` needs."""
    return sorted(axes, key=lambda axis: (isinstance(axis.size, int), -abs(axis.strides[view] or math.inf)))


def merged(axes: Iterable[Axis], view_count: int) -> list[Axis]:
    """The same places in the same order, with as few axes as strides allow, but at least one."""
    result: list[Axis] = []
    for axis in axes:
        if axis.largest == 1:
            continue
        continues = result and result[-1].strides == tuple(stride * axis.largest for stride in axis.strides)
        if continues and result[-1].largest * axis.largest < _INDEX_LIMIT:
            outer = result.pop()
            axis = Axis(outer.size * axis.size, outer.largest * axis.largest, axis.strides)
        result.append(axis)
    return result or [Axis(1, 1, (0,) * view_count)]


def places(axes: Iterable[Axis]) -> Size:
    total: Size = 1
    for axis in axes:
        total = total * axis.size
    return total


def most_places(axes: Iterable[Axis]) -> int:
    return math.prod(axis.largest for axis in axes)


def counter(axes: Sequence[Axis]) -> Struct:
    if most_places(axes) >= _INDEX_LIMIT:
        raise Error(f"a layer of {most_places(axes)} steps is too large for one kernel; use a smaller batch or image")
    inner_sizes = [max(axis.largest, 1) for axis in axes[1:]] or [1]
    return Struct((Int32(places(axes)), *map(divisor, inner_sizes)))


@dataclass(frozen=True)
class Loops:
    """Views that a kernel walks together, `width` elements of axis `along` at a time."""

    views: Sequence[View]
    axes: Sequence[Axis]
    along: int
    width: int = 1

    @property
    def vector_axes(self) -> list[Axis]:
        """The axes, with `along` counted in vectors."""
        return [axis.in_steps_of(self.width if index == self.along else 1) for index, axis in enumerate(self.axes)]

    @property
    def is_ragged(self) -> bool:
        return not self.axes[self.along].divides_by(self.width)

    def widened_for(self, *indices: int, limit: int = WIDEST_VECTOR) -> "Loops":
        """With the widest vectors that are whole in all these views, and no longer than the axis calls for."""
        narrowest = min(itemsize(self.views[index].dtype) for index in indices)
        length = self.axes[self.along].largest
        loops = replace(self, width=min(limit, VECTOR_BYTES // narrowest))
        while loops.width > 1 and (loops.width >= 2 * length or not all(map(loops.has_whole_vectors, indices))):
            loops = replace(loops, width=loops.width // 2)
        return loops

    def has_whole_vectors(self, index: int) -> bool:
        view = self.views[index]
        alignment = min(self.width, VECTOR_BYTES // itemsize(view.dtype))
        others = [axis.strides[index] for place, axis in enumerate(self.axes) if place != self.along]
        adjacent = view.is_aligned and self.axes[self.along].strides[index] == 1
        return self.width == 1 or (adjacent and all(step % alignment == 0 for step in (view.offset, *others)))

    def tensor_type(self, index: int) -> str:
        """The `Tensor` of one view. The first is never `REPEATED`, since it may be written."""
        if self.has_whole_vectors(index):
            access = "WHOLE"
        else:
            access = "REPEATED" if index and self.axes[self.along].strides[index] == 0 else "SCATTERED"
        types = f"{C_TYPES[self.views[index].dtype]}, {'i64' if self._is_huge(index) else 'int'}"
        shape = f"{len(self.axes)}, {self.along}, {self.width}"
        return f"Tensor<{types}, {shape}, Access::{access}, {str(self.is_ragged).lower()}>"

    def declare_tensor(self, name: str, index: int) -> str:
        return f"using {name} = {self.tensor_type(index)};\n"

    def tensor(self, index: int) -> Struct:
        offset = Int64 if self._is_huge(index) else Int32
        strides = (offset(axis.strides[index]) for axis in self.axes)
        return Struct((self.views[index].address, *strides, Int32(self.axes[self.along].size)))

    def _is_huge(self, index: int) -> bool:
        return sum(axis.largest * abs(axis.strides[index]) for axis in self.axes) >= 2**31


def image_loops(*views: View, width: int = 1) -> Loops:
    """Places are (n, c, y, x), and vectors run along the channels."""
    return Loops(views, axes_of(views), along=1, width=width)
