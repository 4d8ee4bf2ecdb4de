"""A convolution as plain numbers: all that the choice of a tiling depends on."""

from dataclasses import dataclass

from convolt.base.arrays import Shape
from convolt.graph.ops.geometry import Pair
from convolt.graph.ops.volumes import PlaneStack

FEWEST_PIXELS_FOR_FACTORS = 32  # in a sample with factors of its own: a tile keeps those of all its samples
_GATE_WORK = 0.4


@dataclass(frozen=True)
class Problem:
    batch: int
    input_size: Pair
    output_size: Pair
    groups: int
    inputs: int  # channels a group
    outputs: int  # channels a group
    filter_size: Pair
    strides: Shape
    dilations: Shape
    pads: Shape  # before the first row and column
    input_is_pixels: bool  # aligned operands with adjacent channels, which move 16 bytes at a time
    input_is_dense: bool  # pixels evenly spaced across rows and images
    vectors: int  # per-channel constants in the epilogue
    has_residual: bool
    output_bytes: int  # an element
    output_is_pixels: bool  # takes vector stores
    stages_results: bool = False  # its channels are adjacent but not aligned, so they go through shared memory
    pools: bool = False  # also writes the maxima of 2 x 2 pixels
    read_parts: int = 0  # pairs of sums for each pixel of the input, which is to be normalised
    written_parts: int = 0  # the same, to write for each pixel of the output
    powers: int = 0  # of its results, whose means over each image it also writes
    means_run: int = 1  # neighbouring channels that have one such mean
    has_gate: bool = False  # the epilogue reads a 16-bit factor for each sample and channel
    has_prologue: bool = False
    factors: int = 0  # that it reads
    has_sample_factors: bool = False  # some differ from sample to sample
    prologue_is_gate: bool = False  # it is only a product with a 16-bit factor
    operand_bytes: int = 2  # an element that is multiplied
    residual_bytes: int = 2  # an element
    product_depth: int = 16  # of one instruction
    stack: PlaneStack | None = None  # of a 3-D convolution. `batch` then counts planes, and `inputs` are one plane's
    first_inputs: int = 0  # channels of the first of two images that it reads
    longest_run: int = 8  # channels in one store

    @property
    def prologue_work(self) -> float:
        """Beside that of one in float32, to which the rates are fitted."""
        return _GATE_WORK if self.prologue_is_gate else self.has_prologue

    @property
    def pixels(self) -> int:
        return self.batch * self.output_size[0] * self.output_size[1]

    @property
    def depth_taps(self) -> int:
        return self.stack.taps if self.stack else 1

    @property
    def is_matrix(self) -> bool:
        """A plain matrix product."""
        pointwise = (self.filter_size, self.strides, self.pads) == ((1, 1), (1, 1), (0, 0))
        return pointwise and self.input_size == self.output_size and self.input_is_dense and not self.stack

    @property
    def result_bytes(self) -> int:
        """That the epilogue moves for each element."""
        return self.output_bytes + self.residual_bytes * self.has_residual

    @property
    def column_step(self) -> int:
        """A warp's columns come in multiples of it, so that a thread's run of bytes fills a word."""
        moves_bytes = self.output_bytes == 1 or (self.has_residual and self.residual_bytes == 1)
        return 16 if moves_bytes else 8

    @property
    def tensor_bytes(self) -> int:
        inputs = self.batch * self.input_size[0] * self.input_size[1] * self.inputs
        return self.groups * (self.operand_bytes * inputs + self.pixels * self.outputs * self.result_bytes)

    @property
    def piece(self) -> int:
        """Operands in the 16 bytes that one copy moves."""
        return 16 // self.operand_bytes

    @property
    def chunk_choices(self) -> tuple[int, ...]:
        """Input channels in a row of shared memory, for each width of swizzle."""
        chunks = (row_bytes // self.operand_bytes for row_bytes in (32, 64, 128))
        return tuple(chunk for chunk in chunks if self.first_inputs % chunk == 0)

    def fitting_chunk(self, depth: int) -> int:
        """The smallest that holds the depth, or else the largest."""
        return next((chunk for chunk in self.chunk_choices if depth <= chunk), self.chunk_choices[-1])

    def cell_depth(self, fold: Pair | None) -> int:
        return self.inputs * (fold[0] * fold[1] * self.depth_taps if fold else 1)

    def reach(self, axis: int) -> int:
        """From a filter's first tap to its last."""
        return (self.filter_size[axis] - 1) * self.dilations[axis]
