"""The way from host arrays to the GPU and back."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from convolt.base.arrays import Array, itemsize, round_up
from convolt.plan.plan import ALIGNMENT, Plan, Port
from convolt.runtime.array import view_bytes
from convolt.runtime.device import Device
from convolt.runtime.driver import cuda
from convolt.runtime.graphs import Run
from convolt.runtime.memory import DeviceMemory, PinnedMemory
from convolt.runtime.ports import require_shape, shape_at
from convolt.runtime.streams import Stream

# Kernels read and write a tensor up to this size across the bus, in less time than a copy takes to start.
DIRECT_BYTES = 32 * 1024


class _Route(NamedTuple):
    """How the tensors of one batch size travel. A copy is (to, from, bytes)."""

    run: Run
    inputs: list[Array]
    outputs: list[Array]
    uploads: list[tuple[int, int, int]]
    downloads: list[tuple[int, int, int]]


class Staging:
    """Room for every input and output of one run, in pinned memory and again on the GPU."""

    def __init__(self, device: Device, plan: Plan, stream: Stream) -> None:
        self._plan, self._stream = plan, stream
        self._offsets, size = [], 0
        for port in (*plan.inputs, *plan.outputs):
            self._offsets.append(size)
            size += round_up(math.prod(port.shape) * itemsize(port.dtype), ALIGNMENT)
        self._on_gpu = DeviceMemory(device, size, "the inputs and outputs")
        self._pinned = PinnedMemory(device, size)
        self._routes: dict[int, _Route] = {}

    def round_trip(
        self, inputs: Sequence[Array], batch: int, launch: Callable[[Run, Stream, int], None]
    ) -> list[Array]:
        """The caller makes the device current, and lets one thread in at a time."""
        route = self._routes.get(batch) or self._routes.setdefault(batch, self._route(batch))
        for port, staged, array in zip(self._plan.inputs, route.inputs, inputs, strict=False):
            require_shape(port, staged.shape, array.shape)
            np.copyto(staged, array, casting="unsafe")
        handle = self._stream.handle
        for upload in route.uploads:
            cuda.cuMemcpyHtoDAsync(*upload, handle)
        launch(route.run, self._stream, handle)
        for download in route.downloads:
            cuda.cuMemcpyDtoHAsync(*download, handle)
        cuda.cuStreamSynchronize(handle)  # releases the GIL
        return [staged.copy("K") for staged in route.outputs]

    def close(self) -> None:
        self._routes.clear()
        self._on_gpu.close()
        self._pinned.close()

    def _route(self, batch: int) -> _Route:
        count = len(self._plan.inputs)
        ports = (*self._plan.inputs, *self._plan.outputs)
        views = [self._view(port, offset, batch) for port, offset in zip(ports, self._offsets, strict=True)]
        addresses, uploads, downloads = [], [], []
        for index, (view, offset) in enumerate(zip(views, self._offsets, strict=True)):
            on_host, on_gpu = self._pinned.address + offset, self._on_gpu.address + offset
            if view.nbytes <= DIRECT_BYTES:
                addresses.append(self._pinned.device_address + offset)
                continue
            addresses.append(on_gpu)
            if index < count:
                uploads.append((on_gpu, on_host, view.nbytes))
            else:
                downloads.append((on_host, on_gpu, view.nbytes))
        return _Route(Run(batch, tuple(addresses)), views[:count], views[count:], uploads, downloads)

    def _view(self, port: Port, offset: int, batch: int) -> Array:
        return view_bytes(self._pinned.as_bytes(), shape_at(port, self._plan, batch), port.dtype, port.strides, offset)
