"""The block that mobile networks are made of, as one op."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from convolt.base.arrays import Array, Shape
from convolt.graph.node import Node, Op
from convolt.graph.ops.elementwise import WithEpilogue

Value = TypeVar("Value")


@dataclass(frozen=True)
class SeparableBlock(Op):
    """Maybe a 1x1 convolution that expands, then a depthwise 3x3 one, then a 1x1 one that projects.

    The image is followed by each layer's filters and the operands of its epilogue. Those are per-channel constants,
    but the last layer may also have one tensor of the result's shape.
    """

    layers: tuple[WithEpilogue, ...]

    def with_operands(self, operands: Sequence[Value]) -> Iterator[tuple[WithEpilogue, Sequence[Value]]]:
        start = 0
        for layer in self.layers:
            yield layer, operands[start : start + layer.epilogue.arity]
            start += layer.epilogue.arity

    def as_nodes(self, *inputs: Node) -> list[Node]:
        nodes = [inputs[0]]
        for layer, operands in self.with_operands(inputs[1:]):
            nodes.append(layer(nodes[-1], *operands))
        return nodes[1:]

    def shape(self, *inputs: Node) -> Shape:
        return self.as_nodes(*inputs)[-1].shape

    def evaluate(self, *inputs: Array) -> Array:
        x = inputs[0]
        for layer, operands in self.with_operands(inputs[1:]):
            x = layer.evaluate(x, *operands)
        return x

    def mixes_samples(self, *inputs: Node) -> bool:
        return any(node.op.mixes_samples(*node.inputs) for node in self.as_nodes(*inputs))
