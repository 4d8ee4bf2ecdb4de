"""A quantised network stays in eight bits: convolutions multiply levels, and scales gather in their epilogues."""

from dataclasses import replace

from convolt.base.arrays import Shape
from convolt.graph.graph import Graph
from convolt.graph.node import Node
from convolt.graph.ops.conv import Conv, Filtering, is_pointwise
from convolt.graph.ops.eight_bits import (
    LEVEL_TYPES,
    ByteConv,
    LevelTypes,
    OffsetMean,
    Quantiser,
    last_function,
    only_picks,
    scaled,
)
from convolt.graph.ops.elementwise import Elementwise, apply
from convolt.graph.ops.indexing import Pad
from convolt.graph.ops.pool import Pool
from convolt.graph.ops.reduce import Reduce
from convolt.graph.ops.resize import Resize
from convolt.graph.ops.views import Concat, Reshape, Slice, Transpose, reshape
from convolt.graph.ops.volumes import PlaneStack
from convolt.graph.recipe import record
from convolt.graph.rewrites.driver import IsPrivate, covering, layers_of, named_after, rewrite
from convolt.graph.rewrites.filter_levels import whole_filters
from convolt.graph.rewrites.formulas import compose
from convolt.graph.rewrites.matching import arguments_of
from convolt.graph.rewrites.roundings import Dequantised, round_once

_DEEPEST_SUM = 6
_FEWEST_CHANNELS = 4  # that any instruction multiplies as bytes, and so that are worth a padded copy
_MOST_PRODUCTS = 2**31 // (255 * 128)  # that a 32-bit sum always holds


def keep_eight_bits(graph: Graph) -> Graph:
    if not any(last_function(node) in LEVEL_TYPES for node in graph.nodes):
        return graph
    rules = _Rules()
    graph = round_once(rewrite(graph, rules.scale_later))
    for rule in rules.scale_filters, rules.multiply_levels, rules.scale_earlier, rules.read_levels, rules.store_floats:
        graph = rewrite(graph, rule)
    return graph


class _Rules:
    def __init__(self) -> None:
        self._types = LevelTypes()
        self._with_factors: set[Node] = set()  # their scales hold a factor of the model's, which may be negative

    def scale_later(self, node: Node, _: IsPrivate) -> Node | None:
        """Views, maxima, averages and concatenations work on the levels."""
        has_factors = not self._with_factors.isdisjoint(node.inputs)
        match arguments_of(node, "multiply"):
            case [Node() as x, Node(is_constant=True) as factor] if one := self._dequantised(x):
                result, has_factors = one._replace(scale=apply("multiply", one.scale, factor)).node(), True
            case _ if has_factors and isinstance(node.op, Pool) and node.op.kind == "max":
                return None
            case _ if moved := self._on_levels(node):
                result = moved
            case _:
                return None
        self._with_factors.update([result] * has_factors)
        return result

    def _on_levels(self, node: Node) -> Node | None:
        if (one := self._dequantised(node.inputs[0])) and _is_blind_to(node, one):
            op = OffsetMean("mean", node.op.axes) if one.zero and isinstance(node.op, Reduce) else node.op
            return one._replace(levels=op(one.levels, layers=node.layers)).node()
        parts = [part for source in node.inputs if (part := self._dequantised(source))]
        if not only_picks(node) or len(parts) < len(node.inputs):
            return None
        zero, scale = parts[0].zero, _scale_after(node, [part.scale for part in parts])
        if not scale or any(part.zero != zero for part in parts[1:]):
            return None
        levels = node.with_inputs(*(part.levels for part in parts))
        return Dequantised(levels, zero, scale).node() if self._types.of(levels) else None

    def scale_filters(self, node: Node, _: IsPrivate) -> Node | None:
        """A dense layer takes up the scale of a mean of levels, which would else be a launch of its own."""
        mean = self._dequantised(node.inputs[0]) if is_pointwise(node) else None
        if not mean or mean.zero or not self._is_mean(mean.levels) or mean.scale.size != mean.scale.shape[1]:
            return None
        return node.op(mean.levels, apply("multiply", node.inputs[1], mean.scale))

    def multiply_levels(self, node: Node, _: IsPrivate) -> Node | None:
        conv = node.op
        if not isinstance(conv, Filtering) or node.rank != 4:
            return None
        image, filters = self._dequantised(node.inputs[0]), whole_filters(node)
        if not image or not filters or image.scale.size > 1 or node.inputs[1].size > _MOST_PRODUCTS * node.shape[1]:
            return None
        (levels, zero, scale), (whole, by_output) = image, filters
        if zero and not isinstance(conv, Conv):  # each phase would need a bias of its own
            return None
        if zero and any(conv.pads_before + conv.pads_after):  # a kernel's own padding holds level 0
            if levels.shape[1] < _FEWEST_CHANNELS:
                return None
            levels = Pad((0, 0, *conv.pads_before), (0, 0, *conv.pads_after), value=zero)(levels)
            conv = replace(conv, pads_before=(0, 0), pads_after=(0, 0))
        if not (kind := self._types.of(levels)):
            return None
        scale = apply("multiply", by_output, scale)
        result = scaled(conv(levels, whole), kind, scale)
        if not zero:
            return result
        totals = reshape(Reduce("sum", (1, 2, 3))(whole), (1, whole.shape[0], 1, 1))
        return apply("add", result, apply("multiply", apply("multiply", totals, -zero), scale))

    def scale_earlier(self, node: Node, is_private: IsPrivate) -> Node | None:
        """A quantiser's scale joins those of the sum before it, and its lowest level does the work of a ReLU."""
        if not (quantiser := Quantiser.of(node)):
            return None
        x, inverse = node.inputs
        if x.shape != node.shape:
            return None
        covered = [node]
        if quantiser == Quantiser("to_uint8") and arguments_of(x, "relu") and is_private(x):
            covered, x = [x, node], x.inputs[0]
        in_steps = self._scaled(x, inverse, is_private, _DEEPEST_SUM)
        return Elementwise(quantiser.formula(scales=False))(in_steps, layers=layers_of(covered))

    def read_levels(self, node: Node, _: IsPrivate) -> Node | None:
        """Each formula scales its operands for itself, so that their floats are never stored."""
        if not isinstance(node.op, Elementwise) or self._dequantised(node) or self._lowered(node):
            return None
        members: list[Node] = []
        for whole in dict.fromkeys(node.inputs):
            source = lowered[0] if (lowered := self._lowered(whole)) else whole
            match arguments_of(source, "multiply"):
                case [Node(is_constant=False) as x, Node(is_constant=True)] if x.shape == source.shape:
                    found = self._dequantised(source)
                    members += [x, source, whole] if found and found.zero else [source, whole]
        if not members:
            return None
        members = [*dict.fromkeys(members), node]
        operands = list(dict.fromkeys(x for member in members for x in member.inputs if x not in members))
        return Elementwise(compose(members, operands))(*operands)

    def store_floats(self, node: Node, is_private: IsPrivate) -> Node | None:
        """Where only their floats are read, whoever makes the levels scales them too, before any views."""
        if not (found := self._dequantised(node)) or found.scale.size > 1 or not is_private(node.inputs[0]):
            return None
        levels, views = found.levels, list[Node]()
        while isinstance(levels.op, Reshape | Transpose) and is_private(levels):
            levels, views = levels.inputs[0], [levels, *views]
        if not views or not is_private(levels):
            return None
        floats = named_after(found._replace(levels=levels).node(), node)
        for view in views:
            floats = view.with_inputs(floats)
        return floats

    def _scaled(self, x: Node, factor: Node, is_private: IsPrivate, depth: int) -> Node:
        """The factor is positive."""
        if found := self._dequantised(x):
            return found._replace(scale=apply("multiply", found.scale, factor)).node()
        if lowered := self._lowered(x):
            return apply("subtract", *(self._scaled(each, factor, is_private, 0) for each in lowered))
        if x.is_constant or not is_private(x) or not depth:
            return apply("multiply", x, factor)
        if isinstance(x.op, ByteConv) and factor.size == factor.shape[1] <= x.shape[1]:  # one channel may broadcast
            return x.with_inputs(*x.op_inputs, apply("multiply", x.operands[0], factor))
        match arguments_of(x, "relu") or arguments_of(x, "leaky_relu"):
            case [Node() as inner, *slope] if not any(isinstance(each, Node) for each in slope):
                return x.with_inputs(self._scaled(inner, factor, is_private, depth - 1))
        match arguments_of(x, "add"):
            case [Node() as first, Node() as second] if first is not second:
                first, second = (self._scaled(each, factor, is_private, depth - 1) for each in (first, second))
                for one, other in (first, second), (second, first):  # last, an offset may join a bias
                    if not other.is_constant and (lowered := self._lowered(one)):
                        first, second = apply("add", other, lowered[0]), apply("negate", lowered[1])
                        break
                match arguments_of(first, "add"):
                    case [Node() as inner, Node(is_constant=True) as bias] if second.is_constant:
                        first, second = inner, apply("add", bias, second)
                return covering(apply("add", first, second), [x])
        return apply("multiply", x, factor)

    def _dequantised(self, node: Node) -> Dequantised | None:
        found = Dequantised.of(node)
        return found if found and (self._types.of(found.levels) or self._is_mean(found.levels)) else None

    def _lowered(self, node: Node) -> tuple[Node, Node] | None:
        """A dequantised tensor, and the constant offset that is taken off it."""
        match arguments_of(node, "subtract"):
            case [Node() as x, Node(is_constant=True) as offset] if x.shape == node.shape and self._dequantised(x):
                return x, offset
        return None

    def _is_mean(self, x: Node) -> bool:
        """Of levels."""
        if not isinstance(x.op, Reduce) or x.op.kind != "mean":
            return False
        return bool(self._types.of(x.inputs[0])) or self._is_mean(x.inputs[0])


def _scale_after(node: Node, scales: list[Node]) -> Node | None:
    """Of an op that only picks elements, from those of its inputs."""
    op, scale = node.op, scales[0]
    if isinstance(op, Slice) and scale.shape[op.axis] == 1:
        return scale
    if isinstance(op, Concat | Slice) and all(
        each.shape == _along(op.axis, x) for each, x in zip(scales, node.inputs, strict=True)
    ):
        return op(*scales)
    if any(record(each) != record(scale) for each in scales[1:]):
        return None
    return scale if scale.size == 1 or (not op.moves_data and scale.shape == _along(1, node)) else None


def _along(axis: int, x: Node) -> Shape:
    """The shape of a value for each place on that axis."""
    return tuple(size if index == axis else 1 for index, size in enumerate(x.shape))


def _is_blind_to(node: Node, x: Dequantised) -> bool:
    """Whether an op that gives no plain choice of its elements may as well come before their zero point and scale."""
    op = node.op
    if isinstance(op, PlaneStack):
        return x.scale.size == 1 and not x.zero
    if isinstance(op, Reduce):
        return op.kind == "mean" and all(x.scale.shape[axis] == 1 for axis in op.axes)
    if isinstance(op, Pool):
        is_average = op.kind == "average" and not (x.zero and any(op.pads_before + op.pads_after))
    else:
        is_average = isinstance(op, Resize) and op.coordinate_transformation_mode != "tf_crop_and_resize"
    return is_average and x.scale.size == x.scale.shape[1]
