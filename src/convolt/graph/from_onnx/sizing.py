"""Importing at sizes other than the file's, and saying what to do when they do not suit the model."""

import math
from collections.abc import Collection, Iterable, Mapping

from convolt.base.arrays import Shape, format_shape, round_up
from convolt.base.errors import Error
from convolt.graph.from_onnx.walk import LayerError, Source, Walk
from convolt.graph.graph import Graph

Shapes = Mapping[str, Shape]

_EXPORT_AGAIN = (
    "Export the model again at the size you want, or with open height and width "
    "(`dynamic_shapes` or `dynamic_axes` in torch.onnx.export, `dynamic=True` in Ultralytics)"
)
_JOINS = ("Concat", "Add", "Sub", "Mul", "Div", "Sum", "Max", "Min", "Mean", "Where")
_ROUND_STEPS = (2, 4, 8, 16, 32, 64, 128, 256)
_FARTHEST_ODD_SIZE = 32
_MOST_CHANNELS = 4  # an open axis no longer than this is no side of an image


def import_at(source: Source, shapes: Shapes, batched: Collection[str]) -> Graph:
    exported = _exported_shapes(source, shapes)
    original = Walk(source)
    if exported != shapes:
        original.run(exported)
    try:
        walk = Walk(source, original.shapes)
        graph = walk.run(shapes, batched)
        if any(_only_area_is_kept(old, walk.shapes.get(key, old)) for key, old in original.shapes.items()):
            _check_nothing_is_baked(source, shapes, exported, original.shapes)
        return graph
    except LayerError as error:
        if _is_skip_connection(error) and (working := _nearest_working(source, shapes, original.shapes)):
            sizes = " and ".join(map(_describe, working))
            advice = f"An input of {_describe(shapes)} breaks this skip connection; sizes nearby that work: {sizes}"
        elif exported != shapes:
            advice = _baked_advice(exported, shapes)
        elif error.size_is_baked and any(None in (port.shape or (None,)) for port in source.inputs):
            advice = f"The model has a size baked in, and cannot take {_describe(shapes)}. {_EXPORT_AGAIN}"
        else:
            raise Error(str(error)) from error
        raise Error(f"{error}. {advice}") from None


def _is_skip_connection(error: LayerError) -> bool:
    return error.op_type in _JOINS and len(error.activations) > 1


def _only_area_is_kept(old: Shape, new: Shape) -> bool:
    return old != new and math.prod(old) == math.prod(new)


def _check_nothing_is_baked(source: Source, shapes: Shapes, exported: Shapes, exported_shapes: Shapes) -> None:
    """A table with an entry for each pixel still fits when height and width swap. It does not at twice the size."""
    doubled = {
        name: tuple(new if new == old else 2 * new for old, new in zip(exported[name], shape, strict=True))
        for name, shape in shapes.items()
    }
    try:
        Walk(source, exported_shapes).run(doubled)
    except LayerError as error:
        if not _is_skip_connection(error):
            raise Error(f"{error.place} was written for one size. {_baked_advice(exported, shapes)}") from None


def _baked_advice(exported: Shapes, shapes: Shapes) -> str:
    old, new = _describe(exported), _describe(shapes)
    return f"The model has its size of {old} baked in, and cannot take {new}. {_EXPORT_AGAIN}"


def _exported_shapes(source: Source, shapes: Shapes) -> dict[str, Shape]:
    """`shapes`, but with the file's own sizes wherever it has any."""
    exported = dict(shapes)
    for port in source.inputs:
        if port.shape is not None:
            sizes = zip(port.shape, shapes[port.name], strict=True)
            exported[port.name] = tuple(asked if fixed is None else fixed for fixed, asked in sizes)
    return exported


def _nearest_working(source: Source, shapes: Shapes, exported_shapes: Shapes) -> list[Shapes]:
    """The next smaller and next larger round sizes, or failing those, the nearest odd ones."""

    def works(candidate: Shapes) -> bool:
        try:
            Walk(source, exported_shapes).run(candidate)
        except Error:
            return False
        return True

    def first_working(changes: Iterable[Mapping[int, int]]) -> list[Shapes]:
        tried = [shapes]
        for change in changes:
            candidate = {name: _with_sides(shape, sides[name], change) for name, shape in shapes.items()}
            if candidate not in tried and min(change.values(), default=0) > 0:
                if works(candidate):
                    return [candidate]
                tried.append(candidate)
        return []

    sides = {port.name: _image_sides(port.shape, shapes[port.name]) for port in source.inputs}
    sizes = {shapes[name][axis] for name, axes in sides.items() for axis in axes}
    offsets = range(1, _FARTHEST_ODD_SIZE + 1)
    rounded = first_working({size: size // step * step for size in sizes} for step in _ROUND_STEPS)
    rounded += first_working({size: round_up(size, step) for size in sizes} for step in _ROUND_STEPS)
    return rounded or [
        found
        for sign in (-1, 1)
        for found in first_working({size: size + sign * offset for size in sizes} for offset in offsets)
    ]


def _image_sides(declared: tuple[int | None, ...] | None, shape: Shape) -> list[int]:
    """The axes, after the batch, whose sizes the caller chose."""
    chosen = [axis for axis in range(1, len(shape)) if declared is None or declared[axis] != shape[axis]]
    return [axis for axis in chosen if shape[axis] > _MOST_CHANNELS]


def _with_sides(shape: Shape, sides: Collection[int], change: Mapping[int, int]) -> Shape:
    return tuple(change[size] if axis in sides else size for axis, size in enumerate(shape))


def _describe(shapes: Shapes) -> str:
    return ", ".join((f"{name}=" if len(shapes) > 1 else "") + format_shape(shape) for name, shape in shapes.items())
