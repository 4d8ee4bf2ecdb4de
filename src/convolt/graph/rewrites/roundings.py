"""Quantising tools give each layer a Q/DQ pair of its own. Here a tensor is rounded once a scale, where it is made.

A file holds such a scale many times over. Those that are taken for one are tied, and a refit must keep them equal.
"""

from dataclasses import replace
from typing import NamedTuple

from convolt.graph.graph import Graph
from convolt.graph.node import Node, Weight
from convolt.graph.ops.eight_bits import LEVEL_TYPES, LevelTypes, Quantiser, only_picks
from convolt.graph.ops.elementwise import apply
from convolt.graph.ops.views import Concat, Reshape, Slice, Transpose, reshape
from convolt.graph.rewrites.driver import covering
from convolt.graph.rewrites.matching import arguments_of, with_number


class Dequantised(NamedTuple):
    levels: Node
    zero: float
    scale: Node

    @staticmethod
    def of(node: Node) -> "Dequantised | None":
        """By its spelling alone, whatever `levels` holds."""
        match arguments_of(node, "multiply"):
            case [Node(is_constant=False) as x, Node(is_constant=True) as scale] if x.shape == node.shape:
                levels, zero = with_number(x, "subtract") or (x, 0)
                return Dequantised(levels, zero, scale)
        return None

    def node(self) -> Node:
        scale = self.scale if self.scale.size > 1 else reshape(self.scale, (1,) * self.levels.rank)
        return apply("multiply", apply("subtract", self.levels, self.zero) if self.zero else self.levels, scale)


class _Scale(NamedTuple):
    """One number that the model holds."""

    name: str
    value: float

    @staticmethod
    def of(constant: Node) -> "_Scale | None":
        held = _unshaped(constant)
        return _Scale(held.op.name, held.value.item()) if isinstance(held.op, Weight) and held.size == 1 else None


class _Rounding(NamedTuple):
    """With one scale for the whole tensor."""

    node: Node
    quantiser: Quantiser
    scale: _Scale | None  # none where the model computes it

    @staticmethod
    def of(node: Node) -> "_Rounding | None":
        if not (quantiser := Quantiser.of(node)) or node.inputs[1].size > 1:
            return None
        match arguments_of(_unshaped(node.inputs[1]), "divide"):
            case [1, Node() as scale]:
                return _Rounding(node, quantiser, _Scale.of(scale))
        return _Rounding(node, quantiser, None)

    @property
    def meaning(self) -> object:
        return (self.quantiser, self.scale.value) if self.scale else self.node


def round_once(graph: Graph) -> Graph:
    rounder = _Rounder(graph)
    return replace(graph.transform(rounder.change), tied_weights=graph.tied_weights | rounder.ties)


class _Rounder:
    def __init__(self, graph: Graph) -> None:
        self.ties: set[tuple[str, str]] = set()
        self._types = LevelTypes()
        self._made: dict[tuple[Node, object], tuple[Node, _Rounding]] = {}
        self._wanted: dict[Node, _Rounding] = {}  # nothing sees these tensors but rounded so; they become levels
        for node in reversed(graph.nodes):
            users = graph.users[node]
            wishes = [wish for user in users if (wish := self._wish_of(user))]
            if len(wishes) < len(users) or len({wish.meaning for wish in wishes}) != 1:
                continue
            is_all_read = sum((user if isinstance(user.op, Slice) else node).size for user in users) >= node.size
            if is_all_read and node.inputs and node not in graph.output_nodes:
                self._wanted[node] = wishes[0]
                self._tie(*(wish.scale for wish in wishes))

    def change(self, old: Node, inputs: tuple[Node, ...]) -> Node:
        def levels(rounding: _Rounding, count: int) -> list[Node]:
            pairs = zip(old.inputs[:count], inputs, strict=False)
            return [new if source in self._wanted else self._rounded(new, rounding) for source, new in pairs]

        wanted = self._wanted.get(old)
        if wanted and only_picks(old) and (isinstance(old.op, Concat) or old.inputs[0] in self._wanted):
            return old.with_inputs(*levels(wanted, len(inputs)))
        own = _Rounding.of(old)
        node = levels(own, 1)[0] if own else old.with_inputs(*inputs)
        return self._rounded(node, wanted) if wanted else node

    def _wish_of(self, user: Node) -> _Rounding | None:
        """Rounding keeps the order of values, so it may as well come before a choice among them."""
        return _Rounding.of(user) or (self._wanted.get(user) if only_picks(user) else None)

    def _rounded(self, x: Node, rounding: _Rounding) -> Node:
        quantiser, scale = rounding.quantiser, rounding.scale
        if scale and (found := Dequantised.of(x)) and (before := _Scale.of(found.scale)):
            kind = LEVEL_TYPES[quantiser.function]
            if (self._types.of(found.levels), found.zero, before.value) == (kind, quantiser.zero, scale.value):
                self._tie(before, scale)
                return found.levels
        made = covering(quantiser(x, reshape(rounding.node.inputs[1], (1,) * x.rank)), [rounding.node])
        levels, first = self._made.setdefault((x, rounding.meaning), (made, rounding))
        self._tie(first.scale, scale)
        return levels

    def _tie(self, *scales: _Scale | None) -> None:
        names = sorted({scale.name for scale in scales if scale})
        self.ties.update((names[0], name) for name in names[1:])


def _unshaped(constant: Node) -> Node:
    while isinstance(constant.op, Reshape | Transpose):
        constant = constant.inputs[0]
    return constant
