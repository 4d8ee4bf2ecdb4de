"""How a tower's boards are shared among the warpgroups of a block, and whether a tower is worth it at all."""

from dataclasses import dataclass
from itertools import product

from convolt.base.arrays import ceil_div, round_up
from convolt.base.target import Target
from convolt.graph.node import Node
from convolt.graph.ops.tower import Apply, Excite, Tower
from convolt.kernels.dense.layers import activation_pitch, dense_layers
from convolt.kernels.tower.stages import stages_of, vectors_of

_MOST_WIDTH = 256
_MOST_WARPGROUPS = 8  # a block has up to 1,024 threads
_FEWEST_SLOTS, _MOST_SLOTS = 3, 18
_SPARE_REGISTERS = 32  # beside the sums and the shortcut

# Rough costs on an H100, in cycles.
_EPILOGUE_CYCLES, _EXCITE_CYCLES, _LAUNCH_CYCLES = 900, 3500, 4500
_FILTER_BYTES_A_CYCLE = 60
_CONVOLUTION_EFFICIENCY = 0.6


@dataclass(frozen=True)
class Arrangement:
    node: Node
    target: Target
    teams: int
    warpgroups: int  # in a team
    blocks: int  # of 64 cells, for each warpgroup

    @property
    def tower(self) -> Tower:
        assert isinstance(self.node.op, Tower)
        return self.node.op

    @property
    def width(self) -> int:
        return _width(self.node)

    @property
    def boards(self) -> int:
        """In a team."""
        return self.warpgroups * self.blocks // board_blocks(self.node)

    @property
    def vectors(self) -> int:
        return max(1, *(len(vectors_of(stage)) for stage in stages_of(self.tower)))

    @property
    def gate_pitch(self) -> int:
        excites = (step for step in self.tower.steps if isinstance(step, Excite))
        chains = ((step.chain, [self.node.inputs[i] for i in step.constants]) for step in excites)
        return max((activation_pitch(dense_layers(*chain, 128 * self.warpgroups)) for chain in chains), default=0)

    @property
    def _fixed_bytes(self) -> int:
        height, width = self.node.shape[2:]
        boards = self.boards * ((height + 2) * (width + 1) + 1) * self.width * 2
        floats = 4 * self.warpgroups * self.vectors * self.width
        if pitch := self.gate_pitch:
            floats += 4 * self.warpgroups * self.blocks * self.width + 2 * self.boards * pitch
        return self.teams * (boards + 4 * floats) + 16 + 16 * _MOST_SLOTS

    @property
    def slots(self) -> int:
        return min((self.target.shared_bytes - self._fixed_bytes) // (2 * self.width**2), _MOST_SLOTS)

    @property
    def shared_bytes(self) -> int:
        return self._fixed_bytes + self.slots * 2 * self.width**2

    @property
    def fits(self) -> bool:
        keeps = any(isinstance(s, Apply) and any(o.kind == "kept" for o in s.operands) for s in self.tower.steps)
        registers = self.blocks * self.width * (3 if keeps else 2) // 4 + _SPARE_REGISTERS
        has_gates = any(isinstance(step, Excite) for step in self.tower.steps)
        allowed = min(512 // (self.teams * self.warpgroups) // 8 * 8, 255)
        has_room = self.teams * self.warpgroups <= _MOST_WARPGROUPS and self.slots >= _FEWEST_SLOTS
        return has_room and registers + 16 * has_gates <= allowed

    @property
    def cycles(self) -> float:
        sets = ceil_div(ceil_div(self.node.shape[0], self.boards), self.target.sm_count)
        taps = sum(filters.shape[2] * filters.shape[3] for filters in self.tower.filters(self.node.inputs))
        multiply = taps * self.warpgroups * self.blocks * self.width / 16 * max(self.width / 2, 20 + self.width / 4)
        load = taps * 2 * self.width**2 / _FILTER_BYTES_A_CYCLE
        between = (
            len(stages_of(self.tower)) * _EPILOGUE_CYCLES * self.blocks + _excite_count(self.tower) * _EXCITE_CYCLES
        )

        def one_round(teams: int) -> float:
            return max(teams * multiply + load / 4, max(multiply, load) + between) if teams else 0

        return sets // self.teams * one_round(self.teams) + one_round(sets % self.teams) + _LAUNCH_CYCLES


def board_blocks(node: Node) -> int:
    """Products of 64 rows that cover one board."""
    height, width = node.shape[2:]
    return ceil_div(height, 8) if width == 8 else ceil_div(height * (width + 1) - 1, 64)


def arrangements(node: Node, target: Target) -> list[Arrangement]:
    """Those that fit, the fastest first. In a tie, small teams win: they also suit a run with a smaller batch."""
    if target.tier != "hopper" or _width(node) > _MOST_WIDTH or node.inputs[0].shape[1] > _width(node):
        return []
    per_board = board_blocks(node)
    shapes = [(1, 1), (1, 2)] if per_board == 1 else [(per_board // n, n) for n in (1, 2, 3) if per_board % n == 0]
    every = (Arrangement(node, target, teams, *shape) for teams, shape in product(range(1, 7), shapes))
    return sorted((each for each in every if each.fits), key=lambda each: (each.cycles, each.boards))


def beats_separate_layers(node: Node, target: Target) -> bool:
    """A tower gives a board one multiprocessor, so a few large boards are better spread over all of them."""
    arrangement = next(iter(arrangements(node, target)), None)
    if arrangement is None:
        return False
    filters = arrangement.tower.filters(node.inputs)
    products = node.size // node.shape[1] * sum(layer.size for layer in filters)
    launches = len(filters) + 3 * _excite_count(arrangement.tower)
    separate = launches * _LAUNCH_CYCLES + products / (2048 * target.sm_count * _CONVOLUTION_EFFICIENCY)
    return arrangement.cycles < separate


def _width(node: Node) -> int:
    assert isinstance(node.op, Tower)
    return round_up(node.op.filters(node.inputs)[0].shape[0], 16)


def _excite_count(tower: Tower) -> int:
    return sum(isinstance(step, Excite) for step in tower.steps)
