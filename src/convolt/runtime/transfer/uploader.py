"""Host arrays of any sizes, such as frames, brought to the GPU."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from convolt.base.arrays import Array, round_up
from convolt.base.errors import Error
from convolt.base.limits import OutOfHostMemoryError
from convolt.plan.plan import ALIGNMENT
from convolt.runtime.arrays.array import GpuArray
from convolt.runtime.cuda.capture import is_capturing
from convolt.runtime.cuda.device import Device
from convolt.runtime.cuda.driver import cuda, instant
from convolt.runtime.cuda.memory import PinnedMemory, Pool, is_page_locked
from convolt.runtime.cuda.streams import Stream, StreamLike, stream_handle
from convolt.runtime.transfer import helpers
from convolt.runtime.transfer.copying import Copy
from convolt.runtime.transfer.streaming import stream_all

MOST_PINNED_BYTES = 256 << 20  # for one caller


class _Journey(NamedTuple):
    source: Array  # with its axes in the order of memory
    address: int  # where it will lie without gaps
    result: GpuArray


class Uploader:
    """The bytes travel in the order they lie in, so a mirrored or transposed view costs no more than its array."""

    def __init__(self, gpu: Device) -> None:
        self.gpu, self._stream, self._pool = gpu, Stream(gpu), Pool(gpu)
        self._idle_rooms: deque[PinnedMemory] = deque()  # as many as there have been callers at once

    def upload(self, array: Array, stream: StreamLike) -> GpuArray:
        """Only enqueued."""
        journey = self._journey(array, stream_handle(stream))
        self._leave_to_driver(journey, stream_handle(stream))
        return journey.result

    def upload_all(self, arrays: Sequence[Array]) -> list[GpuArray]:
        """They have arrived when this returns. The driver would copy them to pinned memory on one thread."""
        handle = stream_handle(self._stream)
        journeys, staged, size = [self._journey(array, handle) for array in arrays], [], 0
        for journey in journeys:
            source = journey.source
            is_ready = source.flags.c_contiguous and is_page_locked(self.gpu, source)
            if is_ready or size + source.nbytes > MOST_PINNED_BYTES:
                self._leave_to_driver(journey, handle)
            else:
                staged.append((journey, size))
                size += round_up(source.nbytes, ALIGNMENT)
        if room := helpers.are_worth_waking(size) and self._room_for(size):
            stream_all([self._copy_through(room, *each) for each in staged])
        else:
            for journey, _ in staged:
                self._leave_to_driver(journey, handle)
        self._stream.synchronize()
        if room and not self._stream.closed:  # after an error it is freed instead, which waits for the GPU
            self._idle_rooms.append(room)
        return [journey.result for journey in journeys]

    def wait_for(self, stream: StreamLike) -> None:
        with self.gpu:
            cuda.cuStreamSynchronize(stream_handle(stream))

    def close(self) -> None:
        self._stream.close()
        self._pool.empty()
        self._idle_rooms.clear()

    def _journey(self, array: Array, stream: int) -> _Journey:
        if is_capturing(self.gpu, stream):  # a replay would read host memory that is gone
            raise Error("a call with frames cannot be captured in a CUDA graph; bind them, and capture the bound run")
        mirror = tuple([slice(None, None, -1 if stride < 0 else 1) for stride in array.strides])
        order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        lease, strides, step, first = self._pool.take(array.nbytes, stream), [0] * array.ndim, 1, 0
        for axis in reversed(order):
            strides[axis] = step * mirror[axis].step
            first += step * (array.shape[axis] - 1) * (strides[axis] < 0)
            step *= array.shape[axis]
        address = lease.memory.address
        result = GpuArray(
            self.gpu, address + first * array.itemsize, array.shape, array.dtype.name, tuple(strides), lease
        )
        return _Journey(array[mirror].transpose(order), address, result)

    def _leave_to_driver(self, journey: _Journey, stream: int) -> None:
        if (dense := np.ascontiguousarray(journey.source)).size:
            with self.gpu:
                cuda.cuMemcpyHtoDAsync(journey.address, dense.ctypes.data, dense.nbytes, stream)

    def _room_for(self, size: int) -> PinnedMemory | None:
        with suppress(IndexError):
            if (room := self._idle_rooms.pop()).size >= size:
                return room
            room.close()
        with suppress(OutOfHostMemoryError):
            return PinnedMemory(self.gpu, 1 << (size - 1).bit_length())  # pinning is slow, so it grows in leaps
        return None

    def _copy_through(self, room: PinnedMemory, journey: _Journey, offset: int) -> Copy:
        staged = np.ndarray(journey.source.shape, journey.source.dtype, room.as_bytes().data, offset)
        return Copy(staged, journey.source, after=partial(send, self._stream, journey.address, room.address + offset))


def send(stream: Stream, on_gpu: int, pinned: int, start: int, end: int) -> None:
    """Enqueue the upload of the bytes from `start` to `end`."""
    with stream.device:
        instant.cuMemcpyHtoDAsync_v2(on_gpu + start, pinned + start, end - start, stream.handle)
