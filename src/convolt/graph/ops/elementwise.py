"""Elementwise work, alone or as the epilogue of another op."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convolt.base.arrays import Array, Shape, format_shape
from convolt.base.errors import Error
from convolt.graph.node import Node, Op
from convolt.graph.ops.formula import IDENTITY, Formula, Step, require_fit
from convolt.graph.ops.functions import FUNCTIONS
from convolt.graph.ops.views import reshape


@dataclass(frozen=True)
class Elementwise(Op):
    """The inputs have one rank, and axes of length 1 broadcast."""

    formula: Formula

    def shape(self, *inputs: Node) -> Shape:
        try:
            return np.broadcast_shapes(*(source.shape for source in inputs))
        except ValueError:
            shapes = " and ".join(format_shape(source.shape) for source in inputs)
            raise Error(f"shapes {shapes} do not broadcast") from None

    def dtype(self, *inputs: Node) -> str:
        return self.formula.steps[-1].dtype if self.formula.steps else inputs[-1].dtype

    def evaluate(self, *inputs: Array) -> Array:
        return np.broadcast_to(self.formula.evaluate(*inputs), np.broadcast_shapes(*(x.shape for x in inputs)))

    def mixes_samples(self, *inputs: Node) -> bool:
        return _broadcast_mixes_samples(inputs)


@dataclass(frozen=True)
class WithEpilogue(Op):
    """`core` takes the first inputs. Its result is operand 0 of `epilogue`, and the other inputs are the rest.

    Those have the result's rank and broadcast to its shape, and the epilogue gives a float.
    """

    core: Op
    epilogue: Formula

    def core_input_count(self, inputs: Sequence[object]) -> int:
        return len(inputs) - (self.epilogue.arity - 1)

    def shape(self, *inputs: Node) -> Shape:
        return self.core.shape(*inputs[: self.core_input_count(inputs)])

    def evaluate(self, *inputs: Array) -> Array:
        count = self.core_input_count(inputs)
        return self.epilogue.evaluate(self.core.evaluate(*inputs[:count]), *inputs[count:])

    def mixes_samples(self, *inputs: Node) -> bool:
        count = self.core_input_count(inputs)
        core = self.core(*inputs[:count])
        core_mixes = core.batched and self.core.mixes_samples(*core.inputs)
        return core_mixes or _broadcast_mixes_samples([core, *inputs[count:]])


def split_epilogue(node: Node) -> tuple[Op, tuple[Node, ...], Formula, tuple[Node, ...]]:
    """Any node as its core op, that op's inputs, its epilogue (maybe empty) and the epilogue's further operands."""
    if not isinstance(node.op, WithEpilogue):
        return node.op, node.inputs, IDENTITY, ()
    count = node.op.core_input_count(node.inputs)
    return node.op.core, node.inputs[:count], node.op.epilogue, node.inputs[count:]


def with_epilogue_of(node: Node, core: Op) -> Op:
    """Another core with the node's epilogue, if it has one."""
    return WithEpilogue(core, node.op.epilogue) if isinstance(node.op, WithEpilogue) else core


def is_channel_vector(operand: Node) -> bool:
    """Whether an epilogue's operand is a float constant with one value for each channel, or one for all."""
    return operand.is_constant and operand.dtype == "float32" and operand.size == operand.shape[1]


def apply(function: str, *arguments: Node | float) -> Node:
    """One of `FUNCTIONS` with NumPy's broadcasting. A plain number takes the dtype of the last tensor."""
    tensors = list(dict.fromkeys(argument for argument in arguments if isinstance(argument, Node)))
    dtype = next(argument.dtype for argument in reversed(arguments) if isinstance(argument, Node))
    steps: list[Step] = []
    places = []
    for argument in arguments:
        if isinstance(argument, Node):
            places.append(tensors.index(argument))
        else:
            require_fit(argument, dtype)
            places.append(len(tensors) + len(steps))
            steps.append(Step("number", (), dtype, argument))
    steps.append(Step(function, tuple(places), "bool" if FUNCTIONS[function].gives_bool else dtype))
    rank = max(tensor.rank for tensor in tensors)
    ranked = [reshape(tensor, (1,) * (rank - tensor.rank) + tensor.shape) for tensor in tensors]
    return Elementwise(Formula(len(tensors), tuple(steps)))(*ranked)


def cast(x: Node, dtype: str) -> Node:
    return x if x.dtype == dtype else Elementwise(Formula(1, (Step("cast", (0,), dtype),)))(x)


def _broadcast_mixes_samples(operands: Sequence[Node]) -> bool:
    rows = max(operand.shape[0] for operand in operands)
    return any(operand.shape[0] != (rows if operand.batched else 1) for operand in operands)
