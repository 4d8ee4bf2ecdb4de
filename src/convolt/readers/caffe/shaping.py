"""Layers that move values without changing them."""

from itertools import pairwise

from convolt.base.arrays import format_shape
from convolt.base.errors import Error
from convolt.readers.builder import Tensor, product
from convolt.readers.caffe.step import Step

_TO_THE_END = 2**63 - 1


def concat(step: Step) -> Tensor:
    options = step.options.concat_param
    axis = options.concat_dim if options.HasField("concat_dim") else options.axis
    return step.builder.concat(step.bottoms, step.working_axis(axis))


def slice_(step: Step) -> list[Tensor]:
    x, options, count = step.x, step.options.slice_param, len(step.layer.tops)
    axis = step.working_axis(options.slice_dim if options.HasField("slice_dim") else options.axis)
    size = x.shape[axis]
    if not options.slice_point:
        return _equal_parts(step, axis, count)
    edges = [0, *options.slice_point, size or _TO_THE_END]
    if len(edges) != count + 1 or any(start >= end for start, end in pairwise(edges)):
        raise Error(
            f"its {count} tops need {count - 1} rising slice points within axis {axis} of {format_shape(x.shape)}"
        )
    return [step.builder.slice(x, axis, start, end) for start, end in pairwise([*edges[:-1], _TO_THE_END])]


def _equal_parts(step: Step, axis: int, count: int) -> list[Tensor]:
    b, x, size = step.builder, step.x, step.x.shape[axis]
    if size is not None and size % count:
        raise Error(f"axis {axis} of {format_shape(x.shape)} does not divide into {count} equal tops")
    part = b.add("Div", b.sizes_of(x, axis, axis + 1), count)
    edges = [b.add("Mul", part, index) for index in range(count + 1)]
    shape = (*x.shape[:axis], size and size // count, *x.shape[axis + 1 :])
    return [b.add("Slice", x, start, end, [axis], shape=shape) for start, end in pairwise(edges)]


def crop(step: Step) -> Tensor:
    step.expect_bottoms(2)
    b, (x, like), options = step.builder, step.bottoms, step.options.crop_param
    axis = step.working_axis(options.axis)
    axes = list(range(axis, x.rank))
    offsets = list(options.offset) if len(options.offset) > 1 else [sum(options.offset)] * len(axes)
    if len(offsets) != len(axes):
        raise Error(f"it has {len(offsets)} offsets for {len(axes)} axes")
    spans = zip(offsets, like.shape[axis:], x.shape[axis:], strict=False)
    if like.rank != x.rank or any(have and offset + (want or 1) > have for offset, want, have in spans):
        raise Error(f"{format_shape(like.shape)} at offsets {offsets} does not lie within {format_shape(x.shape)}")
    ends = b.add("Add", b.sizes_of(like, axis), offsets)
    return b.add("Slice", x, offsets, ends, axes, shape=x.shape[:axis] + like.shape[axis:])


def flatten(step: Step) -> Tensor:
    options = step.options.flatten_param
    first, last = step.axis(options.axis), step.axis(options.end_axis)
    if first > last:
        raise Error("its end_axis comes before its axis")
    return _replace_axes(step, first, last + 1, [-1])


def reshape(step: Step) -> Tensor:
    x, options = step.x, step.options.reshape_param
    start = options.axis if options.axis >= 0 else x.rank + options.axis + 1
    end = x.rank if options.num_axes == -1 else start + options.num_axes
    if not 0 <= start <= end <= x.rank:
        raise Error(f"its axis and num_axes reach outside {format_shape(x.shape)}")
    return _replace_axes(step, start, end, list(options.shape.dim))


def _replace_axes(step: Step, start: int, end: int, sizes: list[int]) -> Tensor:
    """Axes `start` to `end` become `sizes`, in which 0 keeps a size and -1 takes what is left."""
    b, x = step.builder, step.x
    sizes = [0] * start + sizes
    if end > 0 and sizes[:1] == [x.shape[0]]:
        sizes[0] = 0  # the stated batch, written out, stands for any batch
    misfit = Error(f"{format_shape(x.shape)} cannot take the shape {sizes} from axis 0 on")
    if not sizes or sizes.count(-1) > 1 or min(sizes) < -1 or 0 in sizes[x.rank :]:
        raise misfit
    shape = [size or x.shape[axis] for axis, size in enumerate(sizes)] + list(x.shape[end:])
    total, stated = product(x.shape), product(tuple(size for size in shape if size != -1))
    if total and stated and (total % stated if -1 in sizes else total != stated):
        raise misfit
    result = tuple(size if size != -1 else total and stated and total // stated for size in shape)
    if sizes[0] != 0 and not (sizes[0] == -1 and result[0] == x.shape[0]):
        b.has_open_batch = False
    if end == x.rank:
        return b.add("Reshape", x, sizes, shape=result)
    return b.reshape(x, sizes, b.sizes_of(x, end), result)


def permute(step: Step) -> Tensor:
    x, order = step.x, list(step.options.permute_param.order)
    order += [axis for axis in range(x.rank) if axis not in order]
    if sorted(order) != list(range(x.rank)):
        raise Error(f"its order must name axes of {format_shape(x.shape)}, each at most once")
    if order[0] != 0:
        step.builder.has_open_batch = False
    return step.builder.add("Transpose", x, perm=order)
