"""The memory, copies and events of one run from host arrays."""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, zip_longest
from typing import NamedTuple

from convolt.base.arrays import Array, ceil_div, itemsize, round_up
from convolt.plan.plan import ALIGNMENT, Plan, Port
from convolt.runtime.arrays.array import view_bytes
from convolt.runtime.arrays.ports import require_shape
from convolt.runtime.cuda.contexts import Context
from convolt.runtime.cuda.driver import DriverError, instant
from convolt.runtime.cuda.graphs import Pass
from convolt.runtime.cuda.memory import DeviceMemory, PinnedMemory, is_pinned
from convolt.runtime.cuda.resident import Commons
from convolt.runtime.cuda.streams import Event, Stream
from convolt.runtime.transfer.copying import Copy
from convolt.runtime.transfer.flight import Flight, StagedOutput
from convolt.runtime.transfer.recycling import Recycler
from convolt.runtime.transfer.streaming import lie_alike, stream_all, stream_whole
from convolt.runtime.transfer.uploader import send

# Kernels read and write a tensor up to this size across the bus, in less time than a copy takes to start.
DIRECT_BYTES = 32 * 1024
# A larger output crosses the bus in segments, each while the host copies another.
SMALLEST_IN_SEGMENTS, SEGMENT_BYTES = 256 * 1024, 1024 * 1024
MOST_SEGMENTS = 32
_ROUTES_KEPT = 256

Launch = Callable[[Pass, Context, Stream, int], None]


class _Tensor(NamedTuple):
    staged: Array  # in pinned memory
    on_host: int
    on_gpu: int | None  # None if kernels use it where it is staged


class _Route(NamedTuple):
    """How the tensors of one batch size travel."""

    run: Pass
    inputs: list[_Tensor]
    has_uploads: bool
    outputs: list[StagedOutput]
    downloads: list[tuple[int, int, int, Event | None]]  # to, from, bytes, and what to record afterwards


class Slot:
    """Room for every input and output of one run, in pinned memory and again on the GPU."""

    def __init__(self, plan: Plan, commons: Commons, context: Context, recyclers: Sequence[Recycler]) -> None:
        self._plan, self._commons, self._context, device = plan, commons, context, commons.device
        self._ports = (*plan.inputs, *plan.outputs)
        self._offsets = [0, *accumulate(staging_bytes([port]) for port in self._ports)][:-1]
        self._on_gpu = DeviceMemory(device, staging_bytes(self._ports), "the inputs and outputs")
        self._pinned = PinnedMemory(device, self._on_gpu.size)
        self._wholes = [
            view_bytes(self._pinned.as_bytes(), port.shape, port.dtype, port.strides, offset)
            for port, offset in zip(self._ports, self._offsets, strict=True)
        ]
        self._uploaded, self._computed, self._finished = Event(device), Event(device), Event(device)
        self._outputs = [
            self._whole_output(*pair) for pair in zip(self._wholes[len(plan.inputs) :], recyclers, strict=True)
        ]
        self._routes: dict[int, _Route] = {}
        self._flight: Flight | None = None
        self._was_cut_short = False
        self.lock, self.turn, self.is_promised = threading.Lock(), 0, False

    def is_idle(self) -> bool:
        return self._flight is None or self._flight.has_landed

    def submit(
        self, inputs: Sequence[Array], batch: int, launch: Launch, on_landing: Callable[[], None], is_alone: bool
    ) -> Flight:
        self._vacate()
        route = self._routes.get(batch) or self._new_route(batch)
        copies, borrowed = [], []
        self._was_cut_short = True
        for port, (staged, on_host, on_gpu), array in zip(self._ports, route.inputs, inputs, strict=False):
            require_shape(port, staged.shape, array.shape)
            if on_gpu and is_pinned(array) and lie_alike(array, staged):
                borrowed.append(array)
                send(self._commons.upload, on_gpu, array.ctypes.data, 0, staged.nbytes)
            elif on_gpu:
                copies.append(Copy(staged, array, after=partial(send, self._commons.upload, on_gpu, on_host)))
            else:
                staged[...] = array
        if copies:
            (stream_all if is_alone else stream_whole)(copies)
        with self._commons.device:
            self._enqueue(route, launch)
        loan = (self._uploaded, borrowed) if borrowed else None
        self._flight = Flight(route.outputs, self._finished, loan, on_landing, is_alone)
        self._was_cut_short = False
        return self._flight

    def close(self) -> None:
        with self.lock, suppress(DriverError):  # after a kernel has failed there is nothing to keep
            self._vacate()
            self._on_gpu.close()
            self._pinned.close()

    def _vacate(self) -> None:
        if self._flight and not self._flight.has_landed:
            self._flight.result()
        if self._was_cut_short:  # by Ctrl-C or an error, so no event tells when its work ends
            for stream in self._commons.upload, self._context.stream, self._commons.download:
                stream.synchronize()

    def _enqueue(self, route: _Route, launch: Launch) -> None:
        commons = self._commons
        stream = compute = self._context.stream.handle
        if route.has_uploads:
            _hand_over(commons.upload.handle, self._uploaded, compute)
        launch(route.run, self._context, self._context.stream, compute)
        if route.downloads:
            stream = commons.download.handle
            _hand_over(compute, self._computed, stream)
            for on_host, on_gpu, size, arrived in route.downloads:
                instant.cuMemcpyDtoHAsync_v2(on_host, on_gpu, size, stream)
                if arrived:
                    instant.cuEventRecord(arrived.handle, stream)
        instant.cuEventRecord(self._finished.handle, stream)

    def _whole_output(self, whole: Array, recycler: Recycler) -> StagedOutput:
        segment_bytes = max(SEGMENT_BYTES, round_up(ceil_div(whole.nbytes, MOST_SEGMENTS), ALIGNMENT))
        count = ceil_div(whole.nbytes, segment_bytes) if whole.nbytes >= SMALLEST_IN_SEGMENTS else 0
        return StagedOutput(whole, recycler, [Event(self._commons.device) for _ in range(count)], segment_bytes)

    def _new_route(self, batch: int) -> _Route:
        tensors, addresses = [], []
        for port, whole, offset in zip(self._ports, self._wholes, self._offsets, strict=True):
            staged = whole[: len(whole) // self._plan.max_batch * batch] if port.batched else whole
            on_gpu = self._on_gpu.address + offset if staged.nbytes > DIRECT_BYTES else None
            tensors.append(_Tensor(staged, self._pinned.address + offset, on_gpu))
            addresses.append(on_gpu or self._pinned.device_address + offset)
        inputs, outputs = tensors[: len(self._plan.inputs)], []
        downloads: list[tuple[int, int, int, Event | None]] = []
        for (staged, on_host, on_gpu), output in zip(tensors[len(inputs) :], self._outputs, strict=True):
            size, step = staged.nbytes, output.segment_bytes
            events = output.segments[: ceil_div(size, step)] if on_gpu and size >= SMALLEST_IN_SEGMENTS else ()
            outputs.append(output._replace(array=staged, segments=events))
            if on_gpu:
                segments = zip_longest(range(0, size, step), events)
                downloads += [(on_host + at, on_gpu + at, min(step, size - at), event) for at, event in segments]
        if len(self._routes) >= _ROUTES_KEPT:
            self._routes.clear()
        has_uploads = any(tensor.on_gpu for tensor in inputs)
        self._routes[batch] = _Route(Pass(batch, tuple(addresses)), inputs, has_uploads, outputs, downloads)
        return self._routes[batch]


def staging_bytes(ports: Sequence[Port]) -> int:
    return sum(round_up(math.prod(port.shape) * itemsize(port.dtype), ALIGNMENT) for port in ports)


def _hand_over(earlier: int, event: Event, later: int) -> None:
    instant.cuEventRecord(event.handle, earlier)
    instant.cuStreamWaitEvent(later, event.handle, 0)
