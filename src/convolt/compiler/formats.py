"""How each tensor would best be stored: its dtype, and the order of its axes in memory."""

from dataclasses import dataclass

from convolt.base.arrays import Precision, Shape, round_up
from convolt.graph.graph import Graph
from convolt.graph.node import Node
from convolt.graph.ops.conv import Conv
from convolt.graph.ops.conv_transpose import ConvTranspose
from convolt.graph.ops.conv_variants import JoinedConv, PhaseConv
from convolt.graph.ops.elementwise import split_epilogue
from convolt.graph.ops.normalize import Moments
from convolt.graph.ops.tower import Tower
from convolt.graph.ops.views import Reshape, Transpose

PIXEL_ALIGNMENT = 8  # channels: the 16 bytes that TMA and vector loads need
_CHANNELS_LAST = (0, 2, 3, 1)


@dataclass(frozen=True)
class Format:
    dtype: str
    order: tuple[int, ...]  # the axes, outermost first
    padded: bool = False  # the innermost axis, to `PIXEL_ALIGNMENT`

    def strides(self, shape: Shape) -> Shape:
        strides, step = [0] * len(shape), 1
        for axis in reversed(self.order):
            strides[axis] = step
            step *= round_up(shape[axis], PIXEL_ALIGNMENT) if self.padded and axis == self.order[-1] else shape[axis]
        return tuple(strides)


PIXELS = Format("float16", _CHANNELS_LAST, padded=True)


def is_convolution(node: Node) -> bool:
    return isinstance(split_epilogue(node)[0], (Conv, ConvTranspose, JoinedConv, PhaseConv, Tower))


def images_of(node: Node) -> tuple[Node, ...]:
    """The inputs that a convolution slides its filters over."""
    if not is_convolution(node):
        return ()
    core, inputs, _, _ = split_epilogue(node)
    return inputs[::2] if isinstance(core, JoinedConv) else inputs[:1]


def feeding_convolutions(graph: Graph) -> set[Node]:
    """The float tensors with a convolution downstream. What follows the last one stays float32."""
    feeding: set[Node] = set()
    for node in reversed(graph.nodes):
        if node.dtype == "float32" and any(user in feeding or is_convolution(user) for user in graph.users[node]):
            feeding.add(node)
    return feeding


def choose_formats(graph: Graph, precision: Precision, input_strides: dict[Node, Shape]) -> dict[Node, Format]:
    """Convolutions read and write pixels. Other ops keep the order of their largest input."""
    feeding = feeding_convolutions(graph)
    formats: dict[Node, Format] = {}
    for node in graph.nodes:
        read_as_image = any(node in images_of(user) for user in graph.users[node])
        if node in input_strides:
            order = _by_falling_stride(input_strides[node])
        elif read_as_image or is_convolution(node):
            order = _CHANNELS_LAST
        else:
            order = _inherited_order(node, formats)
        is_half = precision == "fp16" and node in feeding and not isinstance(node.op, Moments)
        dtype = "float16" if is_half else node.dtype
        formats[node] = Format(dtype, order, padded=order == _CHANNELS_LAST and node in feeding)
    return formats


def _inherited_order(node: Node, formats: dict[Node, Format]) -> tuple[int, ...]:
    sources = [source for source in node.inputs if source in formats and source.rank == node.rank]
    if isinstance(node.op, Reshape) or not sources:
        return _CHANNELS_LAST if node.rank == 4 and isinstance(node.op, Reshape) else tuple(range(node.rank))
    order = formats[max(sources, key=lambda source: source.size)].order
    if isinstance(node.op, Transpose):
        order = tuple(node.op.order.index(axis) for axis in order)
    return _batch_outermost(order)


def _by_falling_stride(strides: Shape) -> tuple[int, ...]:
    return _batch_outermost(tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis])))


def _batch_outermost(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(order, key=lambda axis: axis != 0))
