"""Memory on the GPU, pinned memory on the host, and a pool for results."""

import ctypes
import threading
from collections import defaultdict, deque
from contextlib import suppress

import numpy as np

from convolt.base.arrays import Array, round_up
from convolt.base.errors import Error
from convolt.base.limits import OutOfHostMemoryError
from convolt.runtime.cuda.device import Device, Resource
from convolt.runtime.cuda.driver import OUT_OF_MEMORY, DriverError, cuda, instant
from convolt.runtime.cuda.streams import PER_THREAD_STREAM

_PORTABLE_AND_MAPPED = 1 | 2
_MEMORY_TYPE = 2  # an attribute of a pointer
_SMALLEST_BLOCK = 512
# Blocks that other streams may be reading cost a wait for the whole GPU, so several share one.
_BLOCKS_A_WAIT = 4
_BYTES_A_WAIT = 256 << 20


class OutOfMemoryError(Error):
    """The GPU is full."""


class DeviceMemory(Resource):
    def __init__(self, device: Device, size: int, purpose: str = "an array") -> None:
        try:
            with device:
                self.address = int(cuda.cuMemAlloc(max(size, 1)))
        except DriverError as error:
            if error.code != OUT_OF_MEMORY:
                raise
            raise OutOfMemoryError(
                f"out of GPU memory on {device.name}: {size:,} bytes are needed for {purpose}, and "
                f"{device.free_bytes():,} are free; use a smaller batch, or tile= (--tile) for a large image, "
                "or free memory that `nvidia-smi` shows in use"
            ) from None
        super().__init__(device, self.address, cuda.cuMemFree, wait=True)
        self.size = size


class PinnedMemory(Resource):
    """Host memory that copies can use while the host goes on, and that kernels can reach at `device_address`."""

    def __init__(self, device: Device, size: int) -> None:
        with device:
            try:
                self.address = int(cuda.cuMemHostAlloc(max(size, 1), _PORTABLE_AND_MAPPED))
            except DriverError as error:
                if error.code != OUT_OF_MEMORY:
                    raise
                message = f"out of host memory: cannot pin {size:,} bytes; use a smaller batch"
                raise OutOfHostMemoryError(message) from None
            super().__init__(device, self.address, cuda.cuMemFreeHost, wait=True)
            self.device_address = int(cuda.cuMemHostGetDevicePointer(self.address, 0))
        self.size = size

    @property
    def __array_interface__(self) -> dict[str, object]:
        return {"version": 3, "data": (self.address, False), "shape": (self.size,), "typestr": "|u1"}

    def as_bytes(self) -> Array:
        """It keeps this memory from being collected, but is valid only until that is closed."""
        return np.asarray(self)


def is_pinned(array: Array) -> bool:
    """Whether it is a view of some `PinnedMemory`."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return isinstance(owner, PinnedMemory)


def is_page_locked(device: Device, array: Array) -> bool:
    """Whether any library has pinned the memory that it starts in. The driver gives other memory no type."""
    memory_type = ctypes.c_uint()
    attributes, values = ctypes.c_int(_MEMORY_TYPE), ctypes.pointer(memory_type)
    with device:
        instant.cuPointerGetAttributes(1, ctypes.byref(attributes), ctypes.byref(values), array.ctypes.data)
    return bool(memory_type.value)


class Lease:
    """A block of a pool, which goes back when this is collected."""

    def __init__(self, memory: DeviceMemory, stream: int, shelf: "_Shelf") -> None:
        self.memory, self._stream, self._shelf = memory, stream, shelf
        self._shared = False

    def used_on(self, stream: int | None) -> None:
        """None is a stream that is not known."""
        self._shared |= stream != self._stream

    def __del__(self) -> None:
        if self._shelf.open:
            (self._shelf.shared if self._shared else self._shelf.ready).append(self.memory)


class _Shelf:
    """Idle blocks of one size, for one stream. It has no lock, as the collector may add a block at any moment."""

    def __init__(self) -> None:
        self.ready: deque[DeviceMemory] = deque()
        self.shared: deque[DeviceMemory] = deque()  # other streams may still be reading these
        self.open = True


class Pool:
    """Hands a block out again on the stream that had it before, where the new work queues behind the old."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._shelves: dict[tuple[int, int, int], _Shelf] = defaultdict(_Shelf)

    def take(self, size: int, stream: int) -> Lease:
        size = round_up(max(size, 1), max(_SMALLEST_BLOCK, 1 << size.bit_length() >> 3))  # four sizes an octave
        key = size, stream, threading.get_ident() if stream == PER_THREAD_STREAM else 0
        memory = self._reuse(self._shelves[key], size) or self._allocate(size)
        return Lease(memory, stream, self._shelves[key])

    def empty(self) -> None:
        """Free the idle blocks now, and those in use when they are let go."""
        shelves, self._shelves = self._shelves, defaultdict(_Shelf)
        for shelf in list(shelves.values()):
            shelf.open = False
            shelf.ready.clear()
            shelf.shared.clear()

    def _reuse(self, shelf: _Shelf, size: int) -> DeviceMemory | None:
        with suppress(IndexError):
            waiting = len(shelf.shared)
            if not shelf.ready and (waiting >= _BLOCKS_A_WAIT or waiting * size >= _BYTES_A_WAIT):
                blocks = [shelf.shared.popleft() for _ in range(waiting)]
                self._device.synchronize()
                shelf.ready.extend(blocks)
            return shelf.ready.pop()
        return None

    def _allocate(self, size: int) -> DeviceMemory:
        try:
            return DeviceMemory(self._device, size, "an output")
        except OutOfMemoryError:
            self.empty()
        return DeviceMemory(self._device, size, "an output")
