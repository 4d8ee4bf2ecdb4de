"""How many wide channels a team of four warps takes at a time, and how many teams then fit beside the weights."""

from dataclasses import dataclass
from functools import cache, cached_property

from convolt.base.arrays import ceil_div, round_up
from convolt.base.target import Target
from convolt.graph.node import Node
from convolt.graph.ops.conv import Conv
from convolt.graph.ops.elementwise import is_channel_vector
from convolt.graph.ops.separable import SeparableBlock
from convolt.kernels.core.shared_layout import SharedLayout
from convolt.kernels.fused.separable.packing import PackSeparableBlock

_MOST_OUTPUTS = 96
_FEWEST_TEAMS = {"hopper": 3, "mma": 2}  # to hide one another's waits
_BARRIER_BYTES, _CELL_BYTES = 128, 16
_TILE_PLANE = 64 * _CELL_BYTES
_LEAST_BUSY = 0.25  # of the multiprocessors
_CACHED_ELEMENTS = range(2**20, 2**22)  # on fewer, the launch that it saves counts for more


@dataclass(frozen=True)
class Block:
    node: Node
    uses_wgmma: bool
    narrow: str = "float16"  # any type of 16 bits has the same arrangements

    @cached_property
    def layers(self) -> list[Node]:
        assert isinstance(self.node.op, SeparableBlock)
        return self.node.op.as_nodes(*self.node.inputs)

    @property
    def expands(self) -> bool:
        return len(self.layers) == 3

    @property
    def depthwise(self) -> Conv:
        conv = self.layers[-2].op
        assert isinstance(conv, Conv)
        return conv

    @property
    def inputs(self) -> int:
        return self.node.inputs[0].shape[1]

    @cached_property
    def packer(self) -> PackSeparableBlock:
        outputs = self.node.shape[1]
        columns = round_up(outputs, 16) if self.uses_wgmma and outputs > 32 else outputs  # as ptx_wgmma.cuh has
        wide = round_up(self.depthwise.groups, 16)
        return PackSeparableBlock(self.expands, wide, columns, not self.uses_wgmma, narrow=self.narrow)

    @cached_property
    def vectors(self) -> list[Node]:
        operands = (operand for layer in self.layers for operand in layer.inputs[2:])
        return list(dict.fromkeys(x for x in operands if x is not self.residual))

    @cached_property
    def residual(self) -> Node | None:
        return next((x for x in self.layers[-1].inputs[2:] if not is_channel_vector(x)), None)

    @cached_property
    def constants(self) -> Node:
        return self.packer(*(layer.inputs[1] for layer in self.layers), *self.vectors, layers=self.node.layers)

    @property
    def tiles(self) -> tuple[int, int]:
        """Down and across an image."""
        return ceil_div(self.node.shape[2], 8), ceil_div(self.node.shape[3], 8)

    @property
    def tile_count(self) -> int:
        return self.node.shape[0] * self.tiles[0] * self.tiles[1]


@dataclass(frozen=True)
class Arrangement:
    block: Block
    chunk: int
    teams: int

    @property
    def _patch_plane(self) -> int:
        cells = round_up((7 * self.block.depthwise.strides[0] + 3) ** 2, 64)
        return _CELL_BYTES * (cells + _spare_cells(self.block.inputs // 8))

    @cached_property
    def _team_layout(self) -> SharedLayout:
        return SharedLayout(
            PATCH=round_up(self.block.inputs, 16) // 8 * self._patch_plane,
            EXPANDED=self.chunk // 8 * self._patch_plane * self.block.expands,
            FILTERED=self.chunk // 8 * _TILE_PLANE * self.block.uses_wgmma,
        )

    @cached_property
    def _layout(self) -> SharedLayout:
        teams = self.teams * self._team_layout.bytes
        return SharedLayout(CONSTANTS=self.block.constants.size, BARRIER=_BARRIER_BYTES, TEAMS=teams)

    @property
    def shared_bytes(self) -> int:
        return self._layout.bytes

    @property
    def layout_constants(self) -> dict[str, int]:
        block = self.block
        return {
            **block.packer.layout(*block.constants.inputs).starts,
            **self._layout.starts,
            **self._team_layout.starts,
            "DEPTHWISE_BYTES": block.packer.depthwise_bytes,
            "CONSTANT_BYTES": block.constants.size,
            "TEAM_BYTES": self._team_layout.bytes,
            "PATCH_PLANE": self._patch_plane,
            "TILE_PLANE": _TILE_PLANE,
        }

    @property
    def registers(self) -> int:
        sums = self.chunk if self.block.expands else self.chunk // 2
        if not self.block.uses_wgmma:  # the expansion's filters, and the depthwise layer's operands
            sums += round_up(self.block.inputs, 16) * self.chunk // 64 * self.block.expands + 24
        return sums + self.block.packer.columns // 2 + 64


def beats_its_layers(node: Node, target: Target, any_size: bool = False) -> bool:
    """A team works through a tile's wide channels alone. On Hopper, where a launch is cheap, a few tiles lose by it."""
    block = Block(node, target.tier == "hopper")
    is_small = block.uses_wgmma and block.expands and block.tile_count < _LEAST_BUSY * target.sm_count
    # With no expansion it saves one trip, which is little if the cache holds the image.
    gains_little = block.uses_wgmma and not (block.expands or any_size) and node.inputs[0].size in _CACHED_ELEMENTS
    return not (is_small or gains_little) and bool(arrangements(node, target))


def arrangements(node: Node, target: Target) -> list[Arrangement]:
    """Those that fit, with the most channels in work at once first."""
    block, fewest_teams = Block(node, target.tier == "hopper"), _FEWEST_TEAMS[target.tier]
    is_whole = block.inputs % (8 if block.expands else 16) == node.shape[1] % 8 == 0
    if not is_whole or node.shape[1] > _MOST_OUTPUTS or node.size == 0 or node.inputs[0].is_constant:
        return []
    chunks = [chunk for chunk in (64, 48, 32, 16) if block.packer.wide % chunk == 0]
    every = (Arrangement(block, chunk, teams) for chunk in chunks for teams in range(fewest_teams, 7))
    fitting = (x for x in every if x.shared_bytes <= target.shared_bytes and x.registers <= 512 // x.teams // 8 * 8)
    busy_teams = ceil_div(block.tile_count, target.sm_count)
    return sorted(fitting, key=lambda x: (-(x.chunk**0.5) * min(x.teams, busy_teams), x.teams))


@cache
def _spare_cells(planes: int) -> int:
    """After each plane. Eight lanes write a pixel's planes and then the next's, best to different banks."""

    def banks_used(spare: int) -> int:
        return len({(lane // 8, (lane // planes + lane % planes * spare) % 8) for lane in range(8 * planes)})

    return max(range(8), key=banks_used)
