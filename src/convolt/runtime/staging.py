"""The way from host arrays to the GPU and back, with upload, compute and download side by side."""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from convolt.base.arrays import Array, itemsize, round_up
from convolt.plan.plan import ALIGNMENT, Plan, Port
from convolt.runtime.array import view_bytes
from convolt.runtime.copying import copy_into
from convolt.runtime.driver import DriverError, cuda
from convolt.runtime.flight import Flight
from convolt.runtime.graphs import Run
from convolt.runtime.memory import DeviceMemory, OutOfMemoryError, PinnedMemory, is_pinned
from convolt.runtime.ports import require_shape
from convolt.runtime.resident import Commons
from convolt.runtime.streams import Event, Stream

DEPTH = 4  # runs under way: one in each of staging, upload, compute and download
# Kernels read and write a tensor up to this size across the bus, in less time than a copy takes to start.
DIRECT_BYTES = 32 * 1024
_ROUTES_KEPT = 256

Launch = Callable[[Run, Stream, int], None]


class _Tensor(NamedTuple):
    staged: Array  # in pinned memory
    on_host: int
    on_gpu: int | None  # None if kernels use it where it is staged


class _Route(NamedTuple):
    """How the tensors of one batch size travel."""

    run: Run
    inputs: list[_Tensor]
    outputs: list[Array]
    downloads: list[tuple[int, int, int]]  # to, from, bytes


class Staging:
    """Up to `DEPTH` slots, made as they are needed. A slot is never taken out of the set, so none can be lost."""

    def __init__(self, plan: Plan, commons: Commons) -> None:
        self._plan, self._commons = plan, commons
        self._slots: list[_Slot] = []
        self._depth = DEPTH
        self._turns = count()
        self._lock = threading.Lock()

    def submit(self, inputs: Sequence[Array], batch: int, launch: Launch, require_open: Callable[[], None]) -> Flight:
        """If every slot is in use, this waits for the oldest run."""
        with self._lock:
            require_open()
            slot = self._choose_slot()
            slot.turn, slot.is_promised = next(self._turns), True
        with slot.lock:
            require_open()
            try:
                return slot.submit(inputs, batch, launch)
            finally:
                slot.is_promised = False

    def close(self) -> None:
        """`require_open` must fail by now. Runs under way keep their results."""
        with self._lock:
            slots, self._slots = self._slots, []
        for slot in slots:
            slot.close()

    def _choose_slot(self) -> "_Slot":
        for slot in self._slots:
            if not slot.is_promised and slot.is_idle():
                return slot
        if len(self._slots) < self._depth:
            try:
                self._slots.append(_Slot(self._plan, self._commons))
                return self._slots[-1]
            except OutOfMemoryError:
                if not self._slots:
                    raise
                self._depth = len(self._slots)
        return min(self._slots, key=lambda slot: slot.turn)


class _Slot:
    """Room for every input and output of one run, in pinned memory and again on the GPU."""

    def __init__(self, plan: Plan, commons: Commons) -> None:
        self._plan, self._commons, device = plan, commons, commons.device
        self._ports = (*plan.inputs, *plan.outputs)
        self._offsets = [staging_bytes(self._ports[:index]) for index in range(len(self._ports))]
        self._on_gpu = DeviceMemory(device, staging_bytes(self._ports), "the inputs and outputs")
        self._pinned = PinnedMemory(device, self._on_gpu.size)
        self._wholes = [
            view_bytes(self._pinned.as_bytes(), port.shape, port.dtype, port.strides, offset)
            for port, offset in zip(self._ports, self._offsets, strict=True)
        ]
        self._uploaded, self._computed, self._finished = Event(device), Event(device), Event(device)
        self._routes: dict[int, _Route] = {}
        self._flight: Flight | None = None
        self._was_cut_short = False
        self.lock, self.turn, self.is_promised = threading.Lock(), 0, False

    def is_idle(self) -> bool:
        return self._flight is None or self._flight.has_landed

    def submit(self, inputs: Sequence[Array], batch: int, launch: Launch) -> Flight:
        self._vacate()
        route = self._routes.get(batch) or self._new_route(batch)
        uploads, borrowed = [], []
        for port, (staged, on_host, on_gpu), array in zip(self._ports, route.inputs, inputs, strict=False):
            require_shape(port, staged.shape, array.shape)
            if on_gpu and _can_borrow(array, staged):
                borrowed.append(array)
                uploads.append((on_gpu, array.ctypes.data, staged.nbytes))
                continue
            copy_into(staged, array)
            if on_gpu:
                uploads.append((on_gpu, on_host, staged.nbytes))
        self._was_cut_short = True
        with self._commons.device:
            self._enqueue(route, uploads, launch)
        self._flight = Flight(route.outputs, self._finished, (self._uploaded, borrowed) if borrowed else None)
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
            for stream in self._commons.upload, self._commons.compute, self._commons.download:
                stream.synchronize()

    def _enqueue(self, route: _Route, uploads: list[tuple[int, int, int]], launch: Launch) -> None:
        commons = self._commons
        stream = compute = commons.compute.handle
        if uploads:
            for upload in uploads:
                cuda.cuMemcpyHtoDAsync(*upload, commons.upload.handle)
            _hand_over(commons.upload.handle, self._uploaded, compute)
        launch(route.run, commons.compute, compute)
        if route.downloads:
            stream = commons.download.handle
            _hand_over(compute, self._computed, stream)
            for download in route.downloads:
                cuda.cuMemcpyDtoHAsync(*download, stream)
        cuda.cuEventRecord(self._finished.handle, stream)

    def _new_route(self, batch: int) -> _Route:
        tensors, addresses = [], []
        for port, whole, offset in zip(self._ports, self._wholes, self._offsets, strict=True):
            staged = whole[: len(whole) // self._plan.max_batch * batch] if port.batched else whole
            on_gpu = self._on_gpu.address + offset if staged.nbytes > DIRECT_BYTES else None
            tensors.append(_Tensor(staged, self._pinned.address + offset, on_gpu))
            addresses.append(on_gpu or self._pinned.device_address + offset)
        inputs, outputs = tensors[: len(self._plan.inputs)], tensors[len(self._plan.inputs) :]
        downloads = [(x.on_host, x.on_gpu, x.staged.nbytes) for x in outputs if x.on_gpu]
        if len(self._routes) >= _ROUTES_KEPT:
            self._routes.clear()
        self._routes[batch] = _Route(Run(batch, tuple(addresses)), inputs, [x.staged for x in outputs], downloads)
        return self._routes[batch]


def staging_bytes(ports: Sequence[Port]) -> int:
    return sum(round_up(math.prod(port.shape) * itemsize(port.dtype), ALIGNMENT) for port in ports)


def _can_borrow(array: Array, staged: Array) -> bool:
    if array.dtype != staged.dtype or not is_pinned(array):
        return False
    return all(size == 1 or a == b for size, a, b in zip(array.shape, array.strides, staged.strides, strict=True))


def _hand_over(earlier: int, event: Event, later: int) -> None:
    cuda.cuEventRecord(event.handle, earlier)
    cuda.cuStreamWaitEvent(later, event.handle, 0)
