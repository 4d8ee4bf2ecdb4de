"""A convolution leaves the means of its channels, so that a pool, a gate or a norm need not read its result again."""

import math
from dataclasses import replace
from functools import cached_property

from convolt.base.arrays import Precision
from convolt.base.target import Target
from convolt.compiler.passes.dense_chains import gate_from
from convolt.compiler.types import stored_narrow
from convolt.graph.graph import Graph
from convolt.graph.node import Node
from convolt.graph.ops.channel_means import ChannelMeans
from convolt.graph.ops.conv import Conv
from convolt.graph.ops.conv_variants import JoinedConv, PhaseConv, PreparedConv
from convolt.graph.ops.eight_bits import conv_of
from convolt.graph.ops.reduce import Reduce
from convolt.graph.ops.results import FurtherResult
from convolt.graph.ops.views import Slice, reshape
from convolt.graph.ops.volumes import planes_of
from convolt.graph.rewrites.driver import layers_of, named_after
from convolt.graph.rewrites.image_norms import ImageNorm
from convolt.graph.rewrites.large_groups import LARGE_GROUP
from convolt.graph.rewrites.padding import finish_while_padding
from convolt.graph.rewrites.views import simplify_views
from convolt.kernels.conv.depthwise.mma.cost import best_microseconds, many_parts_microseconds
from convolt.kernels.conv.depthwise.mma.tiling import Layer
from convolt.kernels.conv.estimates import LAUNCH_US, means_microseconds, own_pass_microseconds
from convolt.kernels.conv.implicit_gemm.problem import FEWEST_PIXELS_FOR_FACTORS

_READING_ONLY = 0.5  # of a pass that also writes
_WORTH_TWO_LAUNCHES = 2**20  # elements: a smaller norm of small groups is one


def measure_channels(graph: Graph, target: Target, precision: Precision, any_size: bool = False) -> Graph:
    """For `any_size`, means are left wherever that saves a launch, so that all sizes have the same kernels."""
    measurer = _Measurer(graph, target, precision, any_size)
    measured = graph.transform(measurer.change)
    return finish_while_padding(simplify_views(measured)) if measurer.factored_a_norm else measured


class _Measurer:
    def __init__(self, graph: Graph, target: Target, precision: Precision, any_size: bool) -> None:
        self.graph, self.target, self.precision, self.any_size = graph, target, precision, any_size
        self.new: dict[Node, Node] = {}
        self.taken: set[Node] = set()  # a kernel has one further result at most
        self.gates: dict[Node, Node] = {}  # by their last layers
        self.factored_a_norm = False

    def change(self, old: Node, inputs: tuple[Node, ...]) -> Node:
        node = old.with_inputs(*inputs)
        if norm := ImageNorm.of(node):
            node = self._norm(old, norm) or node
        elif isinstance(old.op, ChannelMeans):
            node = self._means(old.inputs[0], old.op, old, LAUNCH_US) or node
        elif image := _pooled_image(old):
            node = self._pool(old, image) or node
        self.new[old] = self.gates.get(old, node)
        return self.new[old]

    def _norm(self, old: Node, norm: ImageNorm) -> Node | None:
        x, image = old.inputs[0] if norm.source is norm.node.inputs[0] else old.inputs[0].inputs[0], norm.image
        x = planes_of(x) or x
        is_large = math.prod(old.shape[2:]) >= LARGE_GROUP
        may_gain = is_large or self.any_size or x.size >= _WORTH_TWO_LAUNCHES
        moments = ChannelMeans((1, 2), math.gcd(x.shape[1] // norm.groups, _longest_run(x)))
        if may_gain and (means := self._means(x, moments, old, LAUNCH_US)):
            result = norm.from_means(means)
        elif is_large:  # about one of its pixels, or a large mean would cancel a small variance in float32
            origin = Slice(3, image.shape[3] // 2, 1)(Slice(2, image.shape[2] // 2, 1)(image))
            result = norm.from_means(ChannelMeans((1, 2))(image, origin), origin)
        else:
            return None
        self.factored_a_norm = True
        return named_after(result, old)

    def _pool(self, old: Node, x: Node) -> Node | None:
        """A gate adds up the parts itself. For any other reader, that stays a launch."""
        user, *_ = self.graph.users[old] or [old]
        has_tensor_cores = self.target.tier != "fma" and self.precision != "fp32"
        gate = gate_from(self.graph, user, self.target) if has_tensor_cores and self.graph.has_one_user(old) else None
        saved_launches = bool(gate) + (old.inputs[0] is not x and not self.any_size)
        if not (means := self._means(x, ChannelMeans((1,)), old, LAUNCH_US * saved_launches)):
            return None
        if gate:
            last, chain, constants = gate
            self.gates[last] = chain(means, *constants, layers=layers_of([user, last]))
        return named_after(reshape(Reduce("sum", (2,))(means), old.shape), old)

    def _means(self, x: Node, means: ChannelMeans, reader: Node, saved_us: float) -> Node | None:
        """As a further result of `x`, if its kernel can leave them for less than the pass and `saved_us`."""
        is_free = x not in self.taken and not any(isinstance(y.op, FurtherResult) for y in self.graph.users[x])
        if not is_free or self.graph.is_kept_in_fp32(reader):
            return None
        if not self.any_size:
            saved_us += _READING_ONLY * (own_pass_microseconds(x, self.target) - LAUNCH_US)
        elif saved_us:
            saved_us = math.inf
        else:
            return None
        if self._further_microseconds(x, len(means.powers)) >= saved_us:
            return None
        self.taken.add(x)
        return FurtherResult(means)(self.new[x], layers=reader.layers)

    def _further_microseconds(self, x: Node, powers: int) -> float:
        is_narrow = self.target.tier != "fma" and x in self.narrow and not self.graph.is_kept_in_fp32(x)
        if is_narrow and (layer := Layer.of(x)):
            return best_microseconds(replace(layer, powers=powers), self.target) - best_microseconds(layer, self.target)
        if isinstance(x.op, Conv) and not x.tensor_operands:  # any other depthwise layer
            return many_parts_microseconds(x.size, self.target) if powers == 1 else math.inf
        is_product = isinstance(conv_of(x), (Conv, JoinedConv, PhaseConv, PreparedConv)) and bool(x.tensor_operands)
        is_large = (self.any_size or math.prod(x.shape[2:]) >= FEWEST_PIXELS_FOR_FACTORS) and x.shape[1] % 8 == 0
        return means_microseconds(x, powers, self.target) if is_narrow and is_product and is_large else math.inf

    @cached_property
    def narrow(self) -> set[Node]:
        return stored_narrow(self.graph, self.precision)


def _longest_run(x: Node) -> int:
    """Of the channels that its kernel can give one mean for."""
    op = conv_of(x)
    conv = op.conv if isinstance(op, (JoinedConv, PhaseConv, PreparedConv)) else op
    return math.gcd(x.shape[1] // conv.groups, 8) if isinstance(conv, Conv) and x.tensor_operands else 1


def _pooled_image(node: Node) -> Node | None:
    """The image whose global average the node is. That of a large one was split into two steps."""
    axes: set[int] = set()
    while type(node.op) is Reduce and node.op.kind == "mean" and node.rank == 4 and axes != {2, 3}:
        axes, node = axes | set(node.op.axes), node.inputs[0]
    return node if axes == {2, 3} and node.size and not node.is_constant else None
