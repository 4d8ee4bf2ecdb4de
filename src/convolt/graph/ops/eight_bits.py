"""Quantised tensors. In the graph their levels are floats that are whole numbers; the compiler stores them as bytes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from convolt.base.arrays import Array, Shape
from convolt.graph.magnitude import ORDINARY, Magnitude
from convolt.graph.node import Node, Op, topological_order
from convolt.graph.ops.conv_pair import PairMiddle
from convolt.graph.ops.conv_variants import JoinedConv
from convolt.graph.ops.elementwise import Elementwise
from convolt.graph.ops.formula import Formula, Step
from convolt.graph.ops.indexing import Gather, Pad
from convolt.graph.ops.pool import Pool
from convolt.graph.ops.reduce import Reduce
from convolt.graph.ops.resize import Resize
from convolt.graph.ops.results import FurtherResult
from convolt.graph.ops.views import reshape
from convolt.graph.ops.volumes import PlaneStack
from convolt.graph.reach import Reach

LEVEL_TYPES = {"to_uint8": "quint8", "to_int8": "qint8"}  # by the function that makes such levels
LEVELS = {"quint8": range(256), "qint8": range(-128, 128)}


@dataclass(frozen=True)
class Quantiser:
    """`function` of x times the inverse of a scale, rounded, plus `zero`."""

    function: str
    zero: int = 0

    def formula(self, scales: bool = True) -> Formula:
        steps = [Step("multiply", (0, 1), "float32")] * scales
        last = 2 * scales
        if self.zero:
            steps += [Step("round", (last,), "float32"), Step("number", (), "float32", self.zero)]
            steps.append(Step("add", (last + 1, last + 2), "float32"))
            last += 3
        return Formula(1 + scales, (*steps, Step(self.function, (last,), "float32")))

    def __call__(self, x: Node, inverse_scale: Node) -> Node:
        ranked = reshape(inverse_scale, (1,) * (x.rank - inverse_scale.rank) + inverse_scale.shape)
        return Elementwise(self.formula())(x, ranked)

    @staticmethod
    def of(node: Node) -> "Quantiser | None":
        if not isinstance(node.op, Elementwise) or not (function := last_function(node)) or function not in LEVEL_TYPES:
            return None
        zero = next((int(step.number) for step in node.op.formula.steps if step.function == "number"), 0)
        return Quantiser(function, zero) if Quantiser(function, zero).formula() == node.op.formula else None


@dataclass(frozen=True)
class ByteConv(Op, tag="byte_conv"):
    """`conv` of levels with filters from -128 to 127. The first operand of its epilogue scales the sums."""

    takes_epilogue = True

    conv: Op  # a `Conv`, its transpose, or a variant that a pass has made of one
    levels: str  # one of `LEVEL_TYPES`

    @property
    def operand_type(self) -> str:
        return self.levels

    def shape(self, *inputs: Node) -> Shape:
        return self.conv.shape(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        return self.conv.evaluate(*inputs)

    def mixes_samples(self, *inputs: Node) -> bool:
        return self.conv.mixes_samples(*inputs)

    def images(self, *inputs: Node) -> tuple[Node, ...]:
        return self.conv.images(*inputs)

    def tensor_operands(self, *inputs: Node) -> tuple[Node, ...]:
        return self.conv.tensor_operands(*inputs)

    def products(self, *inputs: Node) -> float:
        return self.conv.products(*inputs)

    def share_read(self, *inputs: Node) -> float:
        return self.conv.share_read(*inputs)

    def reach(self, *inputs: Node) -> tuple[Reach, ...] | None:
        return self.conv.reach(*inputs)

    def magnitude(self, inputs: Sequence[Node], of: Sequence[Magnitude]) -> Magnitude:
        return ORDINARY


@dataclass(frozen=True)
class OffsetMean(Reduce, tag="offset_mean"):
    """Of levels whose zero point is yet to be taken off. That may be far larger than what it leaves."""

    @property
    def needs_float32(self) -> bool:
        return True


def conv_of(node: Node) -> Op:
    """Its op, whether that multiplies floats or bytes."""
    return node.op.conv if isinstance(node.op, ByteConv) else node.op


def unjoined_conv_of(node: Node) -> Op:
    """The same, whether it reads one image or two."""
    return op.conv if isinstance(op := conv_of(node), JoinedConv) else op


def typed_like(node: Node, conv: Op) -> Op:
    """A convolution that multiplies what this node does."""
    return replace(node.op, conv=conv) if isinstance(node.op, ByteConv) else conv


def unscaled(node: Node) -> tuple[Node, Node | None]:
    """A convolution as one of floats, with what its epilogue does after scaling sums of bytes; and that scale."""
    if not isinstance(node.op, ByteConv):
        return node, None
    arity, steps = node.epilogue.arity, list[Step]()
    places = [0, 0, *range(1, arity - 1), 0]
    Formula(arity + 1, node.epilogue.steps[1:]).inline_into(steps, arity - 1, places)
    scale, *others = node.operands
    return node.op.conv(*node.op_inputs, *others, epilogue=Formula(arity - 1, tuple(steps)), layers=node.layers), scale


def scaled(plain: Node, levels: str, scale: Node) -> Node:
    """The reverse of `unscaled`."""
    arity, steps = plain.epilogue.arity + 1, [Step("multiply", (0, 1), "float32")]
    plain.epilogue.inline_into(steps, arity, [arity, *range(2, arity)])
    inputs = *plain.op_inputs, scale, *plain.operands
    return ByteConv(plain.op, levels)(*inputs, epilogue=Formula(arity, tuple(steps)), layers=plain.layers)


def last_function(node: Node) -> str | None:
    op = node.op.meaning if isinstance(node.op, FurtherResult) else node.op
    steps = (op.formula if isinstance(op, (Elementwise, PairMiddle)) else node.epilogue).steps
    return steps[-1].function if steps else None


def for_storing_as(formula: Formula, *dtypes: str) -> Formula:
    """Storing levels rounds and clamps them, so a last step that does only that is left out."""
    if not formula.steps or {LEVEL_TYPES.get(formula.steps[-1].function)} != set(dtypes):
        return formula
    return replace(formula, steps=(*formula.steps[:-1], replace(formula.steps[-1], function="cast")))


def only_picks(node: Node) -> bool:
    """Whether each element of the result is one of the inputs'."""
    op = node.op.meaning if isinstance(node.op, FurtherResult) else node.op
    if isinstance(op, Resize):
        picks = op.mode == "nearest" and op.coordinate_transformation_mode != "tf_crop_and_resize"
    elif isinstance(op, Pool):
        pads = zip(op.pads_before + op.pads_after, op.window * 2, strict=True)
        picks = op.kind == "max" and max(op.dilations) == 1 and all(pad < taps for pad, taps in pads)
    else:
        picks = op.moves_data
    return picks and not node.has_epilogue


class LevelTypes:
    """Finds which tensors hold levels."""

    def __init__(self) -> None:
        self._known: dict[Node, str | None] = {}

    def of(self, root: Node) -> str | None:
        for node in topological_order([root], stop=lambda node: node in self._known or not _passes_levels(node)):
            kinds = {self._known.get(x) or _made_by(x) for x in node.inputs if x.dtype == "float32"}
            kind = kinds.pop() if len(kinds) == 1 else None
            is_level = not kind or not isinstance(node.op, Pad) or node.op.value in LEVELS[kind]
            self._known[node] = kind if is_level else None
        return self._known.get(root) or _made_by(root)


def _made_by(node: Node) -> str | None:
    return LEVEL_TYPES.get(last_function(node) or "")


def _passes_levels(node: Node) -> bool:
    return (isinstance(node.op, Pad | Gather | PlaneStack) and not node.has_epilogue) or only_picks(node)
