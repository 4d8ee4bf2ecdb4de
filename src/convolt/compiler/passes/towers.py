"""Finds runs of layers that one `Tower` can compute: residual blocks of any kind, with their stem and their heads."""

from collections.abc import Callable
from dataclasses import dataclass

from convolt.compiler.passes.dense_chains import chain_from
from convolt.compiler.passes.tower_layers import BoardConvolution
from convolt.compiler.passes.tower_shortcuts import start_sums_with_shortcuts
from convolt.compiler.ranges import find_ranges
from convolt.graph.graph import Graph
from convolt.graph.node import Node
from convolt.graph.ops.eight_bits import LEVEL_TYPES, OffsetMean, last_function
from convolt.graph.ops.elementwise import Elementwise, is_channel_vector
from convolt.graph.ops.formula import IDENTITY, Formula, Step
from convolt.graph.ops.reduce import Reduce
from convolt.graph.ops.tower import Apply, Convolve, Excite, Keep, Operand, Tower, TowerStep
from convolt.graph.ops.views import Concat, Repeat, Reshape, Slice, reshape
from convolt.graph.rewrites.driver import layers_of

_FEWEST_LAYERS = 2
_BOARD_MEANS = Reduce("mean", (2, 3)), OffsetMean("mean", (2, 3))  # a tower keeps either in float32


@dataclass(frozen=True)
class _Match:
    tower: Node  # still over the old graph's input
    covered: list[Node]
    results: dict[Node, Slice | None]  # the nodes that it replaces, each as a part of its output or the whole


def fuse_towers(graph: Graph, is_worthwhile: Callable[[Node], bool]) -> Graph:
    matches: dict[Node, _Match] = {}
    magnitudes = find_ranges(graph).of  # a board holds 16 bits
    seen = {node for node in graph.nodes if graph.is_kept_in_fp32(node) or not magnitudes[node].is_ordinary}
    for node in graph.nodes:
        first = None if node in seen else BoardConvolution.starting_at(graph, node)
        if first and (match := _Matcher(graph, first, seen).match()):
            seen.update(match.covered)
            if not graph.is_kept_in_fp32(match.tower) and is_worthwhile(match.tower):
                matches[node] = match
    replacements: dict[Node, Node] = {}

    def change(node: Node, inputs: tuple[Node, ...]) -> Node:
        if match := matches.get(node):
            tower = match.tower.with_inputs(inputs[0], *match.tower.inputs[1:])
            for old, part in match.results.items():
                replacements[old] = part(tower, layers=old.layers) if part else tower
        return replacements.get(node) or node.with_inputs(*inputs)

    return graph.transform(change) if matches else graph


class _Matcher:
    """Follows the graph from a first convolution for as long as a tower's program can say what it does."""

    def __init__(self, graph: Graph, first: BoardConvolution, taken: set[Node]) -> None:
        self.graph, self.start, self.shape, self.taken = graph, first.nodes[0], first.result.shape, taken
        self.board = first.board
        self.kept: Node | None = None
        self.gates: Node | None = None
        self.inputs = [self.board]
        self.steps: list[TowerStep] = []
        self.covered: dict[Node, None] = {}
        self.live: set[Node] = set()  # covered nodes that something outside still needs

    def match(self) -> _Match | None:
        """The longest run of which nothing but the last result is needed elsewhere."""
        end = None
        node: Node | None = self.start
        while node and self._take(node):
            if self.live <= {self.board}:
                end = self.board, len(self.steps), len(self.inputs), len(self.covered)
            elif not self.live <= {self.board, self.kept, self.gates}:
                break
            self._take_gates()
            node = next(iter(self._open_users(self.board)), None)
        if end is None:
            return None
        self.board, steps, inputs, covered = end
        del self.steps[steps:], self.inputs[inputs:]
        self.covered = dict.fromkeys(list(self.covered)[:covered])
        if sum(isinstance(step, Convolve) for step in self.steps) < _FEWEST_LAYERS:
            return None
        results = self._take_heads() or {self.board: None}
        nodes = list(self.covered)
        tower = Tower(start_sums_with_shortcuts(self.steps))
        return _Match(tower(*self.inputs, layers=layers_of(nodes)), nodes, results)

    def _open_users(self, node: Node) -> list[Node]:
        return [user for user in self.graph.users[node] if user not in self.covered]

    def _cover(self, *nodes: Node) -> None:
        self.covered.update(dict.fromkeys(nodes))
        self.live = {x for x in (*self.live, *nodes) if x in self.graph.output_nodes or self._open_users(x)}

    def _constant(self, node: Node) -> int:
        self.inputs.append(node)
        return len(self.inputs) - 1

    def _take(self, start: Node) -> bool:
        convolution = BoardConvolution.starting_at(self.graph, start)
        nodes = convolution.nodes if convolution else (start,)
        node = nodes[-1]
        if not self.taken.isdisjoint(nodes) or node.shape != self.shape or node.dtype != "float32":
            return False
        if not (convolution.board is self.board if convolution else isinstance(node.op, Elementwise)):
            return False
        if len(self._open_users(self.board)) > 1 or self.board in node.operands:
            made = LEVEL_TYPES.get(last_function(self.board) or "")
            self.steps.append(Keep(made if self.steps else node.op.operand_type))
            self.kept = self.board
        if isinstance(node.op, Elementwise):
            took = self._apply(node.op.formula, node.inputs, self.board)
        else:
            assert convolution
            self.steps.append(convolution.step(self._constant(node.inputs[1])))
            took = self._apply(node.epilogue, (node, *node.operands), node)
        if took:
            self.board = node
            self._cover(*nodes)
        return took

    def _apply(self, formula: Formula, operands: tuple[Node, ...], board: Node) -> bool:
        steps: list[Step] = []
        sources, places = [], list(range(len(operands)))
        for index, operand in enumerate(operands):
            if operand is board:
                sources.append(Operand("board"))
            elif operand is self.kept and operand.shape == board.shape and operand.dtype == "float32":
                sources.append(Operand("kept"))
            elif is_channel_vector(operand):
                sources.append(Operand("vector", self._constant(operand)))
            elif (path := self._path_from_gates(operand)) is not None:
                sources.append(Operand("gates", sum(x.op.start for x in path if isinstance(x.op, Slice))))
                for op in (x.op for x in path if isinstance(x.op, Elementwise)):
                    places[index] = op.formula.inline_into(steps, len(operands), [places[index]])
                self._cover(*path)
            else:
                return False
        formula.inline_into(steps, len(operands), places)
        if formula != IDENTITY:
            self.steps.append(Apply(Formula(len(operands), tuple(steps)), tuple(sources)))
        return True

    def _take_gates(self) -> None:
        mean = next((user for user in self._open_users(self.board) if user.op in _BOARD_MEANS), None)
        last = next(step for step in reversed(self.steps) if isinstance(step, (Convolve, Excite)))
        if mean is None or isinstance(last, Excite):
            return
        path = [mean]
        while self.graph.has_one_user(path[-1]) and _prepares_means(user := self.graph.users[path[-1]][0]):
            path.append(user)
        chain = self.graph.has_one_user(path[-1]) and chain_from(self.graph, self.graph.users[path[-1]][0])
        if chain and not chain.op.softmax:
            self.steps.append(Excite(chain.op, tuple(map(self._constant, chain.constants)), self._prologue(path)))
            self.gates = chain.covered[-1]
            self._cover(*path, *chain.covered)

    def _prologue(self, path: list[Node]) -> Apply:
        """All the elementwise work on the means, such as quantising them."""
        vectors = list(dict.fromkeys(x for node in path for x in node.inputs if x.is_constant))
        steps: list[Step] = []
        place = 0
        for node in path:
            if isinstance(node.op, Elementwise):
                places = [1 + vectors.index(x) if x.is_constant else place for x in node.inputs]
                place = node.op.formula.inline_into(steps, 1 + len(vectors), places)
        operands = (Operand("vector", self._constant(reshape(x, (1, x.size, 1, 1)))) for x in vectors)
        return Apply(Formula(1 + len(vectors), tuple(steps)), (Operand("board"), *operands))

    def _path_from_gates(self, node: Node) -> list[Node] | None:
        """The reshapes, slices and functions of one value that lead from the gates to this one for each channel."""
        if node.shape != (*self.shape[:2], 1, 1):
            return None
        path: list[Node] = []
        while node is not self.gates:
            op = node.op
            simple = isinstance(op, (Reshape, Elementwise)) or (isinstance(op, Slice) and (op.axis, op.step) == (1, 1))
            is_vector = node.rank > 1 and node.shape[0] == self.shape[0] == node.size // node.shape[1]
            if not simple or not is_vector or len(node.inputs) > 1:
                return None
            path.insert(0, node)
            (node,) = node.inputs
        return path

    def _take_heads(self) -> dict[Node, Slice | None]:
        """If only convolutions of one kind read the result, they become one last layer."""
        heads = self.graph.users[self.board]
        if self.board in self.graph.output_nodes or not heads or sum(x.shape[1] for x in heads) > self.board.shape[1]:
            return {}
        for head in heads:
            is_plain = BoardConvolution.starting_at(self.graph, head) == BoardConvolution((head,))
            if not is_plain or head in self.taken or not _are_alike(head, heads[0]):
                return {}
        filters = Concat(0)(*(head.inputs[1] for head in heads))
        self.steps.append(BoardConvolution((heads[0],)).step(self._constant(filters)))
        vectors = [
            Concat(1)(*(_per_channel(head.inputs[index], head.shape[1]) for head in heads))
            for index in range(2, len(heads[0].inputs))
        ]
        self._apply(heads[0].epilogue, (self.board, *vectors), self.board)
        self.covered.update(dict.fromkeys(heads))
        if len(heads) == 1:
            return {heads[0]: None}
        starts = [sum(head.shape[1] for head in heads[:index]) for index in range(len(heads))]
        return {head: Slice(1, start, head.shape[1]) for head, start in zip(heads, starts, strict=True)}


def _prepares_means(node: Node) -> bool:
    varying = [x for x in node.inputs if not x.is_constant]
    if len(varying) > 1 or node.shape[:2] != varying[0].shape[:2] or node.size != varying[0].size:
        return False
    has_vectors = all(is_channel_vector(x) for x in node.inputs if x.is_constant)
    return isinstance(node.op, (Reshape, Elementwise)) and has_vectors


def _are_alike(head: Node, other: Node) -> bool:
    return (head.op, head.epilogue) == (other.op, other.epilogue) and all(map(is_channel_vector, head.operands))


def _per_channel(vector: Node, channels: int) -> Node:
    return vector if vector.shape[1] == channels else Repeat(1, channels)(vector)
