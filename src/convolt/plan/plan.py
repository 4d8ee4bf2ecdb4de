"""Everything a player needs to run a network, and nothing about what the network means."""

from dataclasses import dataclass, field
from typing import Any, Literal

from convolt.base.arrays import Array, Layout, Shape, dense_strides
from convolt.base.target import Target
from convolt.plan.arguments import Argument
from convolt.plan.expr import Size
from convolt.plan.work import Work

ALIGNMENT = 256  # of buffers in the arena, and of weights
OVERFLOW_FLAGS = "overflow flags"  # a buffer with one for each launch, which is set where float16 overflows
FLAG_BYTES = 4
PORT_ALIGNMENT = 16  # what kernels assume of the address of an input or output


@dataclass(frozen=True)
class Port:
    """An input or output as it lies in GPU memory: dense, in `layout`. A batched one is shaped for `max_batch`."""

    name: str
    shape: Shape
    dtype: str
    layout: Layout
    batched: bool

    @property
    def strides(self) -> Shape:
        return dense_strides(self.shape, self.layout)


@dataclass(frozen=True)
class Buffer:
    """`place` is a byte offset into the arena, an index into the inputs or outputs, or unused for the others.

    A weight's buffer has the name that it has in `Program.weights`.
    """

    kind: Literal["arena", "input", "output", "weight", "flags"]
    size: int
    place: int = 0


@dataclass(frozen=True)
class Launch:
    kernel: str  # its key in `Program.kernels`
    grid: tuple[Size, Size, Size]
    threads: int
    shared_bytes: int
    cluster: int  # blocks a cluster, along x
    arguments: tuple[Argument, ...]
    after: tuple[int, ...]  # the earlier launches that it waits for
    summary: str  # for people: what the kernel does
    layers: tuple[str, ...]
    work: Work = field(default_factory=Work)


@dataclass(frozen=True)
class Plan:
    """Runs any batch from 1 to `max_batch`. Its run values are `batch` and `sm_count`."""

    max_batch: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    arena_bytes: int
    buffers: dict[str, Buffer]
    launches: tuple[Launch, ...]


@dataclass(frozen=True)
class KernelImage:
    code: bytes  # the cubin, unless the target was newer than NVRTC
    entry: str
    ptx: bytes = b""  # for GPUs that cannot run the cubin
    nvrtc_version: int = 0  # of the NVRTC that made both; 12090 is 12.9


@dataclass(frozen=True)
class PackedWeight:
    data: Array  # contiguous; only its bytes matter
    recipe: Any  # JSON from which `graph.recipe` makes `data` again, out of the source model's tensors


@dataclass
class Program:
    """Plans for one network on one target, over shared kernels and weights."""

    target: Target
    plans: list[Plan] = field(default_factory=list)
    kernels: dict[str, KernelImage] = field(default_factory=dict)
    weights: dict[str, PackedWeight] = field(default_factory=dict)
    frozen_weights: tuple[str, ...] = ()  # source tensors whose values shaped the plans
    tied_weights: tuple[tuple[str, str], ...] = ()  # pairs of them that the plans take for one
