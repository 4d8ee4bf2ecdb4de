"""How long an engine's runs take."""

import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from convolt.base.arrays import FLOAT_DTYPES, Array, format_shape
from convolt.base.errors import Error
from convolt.engine import host
from convolt.engine.engine import Engine
from convolt.engine.on_gpu import OnGpu
from convolt.engine.reports import describe_device
from convolt.runtime import Device, GpuArray, Stream
from convolt.runtime.streams import Event

_LONGEST_BURST = 64
_WARM_UP = 0.2  # of the time measured; the first run builds a graph, and the GPU's clock takes a while to rise


def time_engine(engine: Engine, batch: int | None, seconds: float) -> dict[str, Any]:
    signature, backend = engine._signature, engine._backend
    arrays = _random_inputs(engine, batch)
    batch = len(arrays[0]) if arrays[0].ndim else 1
    gpu_only = None
    if isinstance(backend, OnGpu) and (batch <= signature.max_batch or signature.why_batch_is_fixed):
        gpu_only = _figures(_gpu_timer(engine, arrays, backend.gpu), seconds, batch)

    def round_trip() -> list[float]:
        start = time.perf_counter()
        engine(*arrays)
        return [(time.perf_counter() - start) * 1e3]

    host_to_host = _figures(round_trip, seconds, batch)
    return {**describe_device(engine), "batch": batch, "gpu_only": gpu_only, "host_to_host": host_to_host}


def _random_inputs(engine: Engine, batch: int | None) -> list[Array]:
    """In the form that the engine reads. Integers may be indices, so they are 0 or 1."""
    signature, random = engine._signature, np.random.default_rng(0)
    if signature.usual_shapes is None:
        shapes = ", ".join(f"{tensor.name!r} is {format_shape(tensor.shape)}" for tensor in engine.inputs)
        raise Error(f"a size is open ({shapes}); say which to time with --shape")
    if batch and signature.why_batch_is_fixed:
        raise Error(f"--batch needs a free batch, but {signature.why_batch_is_fixed}; give --shape instead")
    arrays = []
    for tensor, usual in zip(engine.inputs, signature.usual_shapes, strict=True):
        shape = (batch, *usual[1:]) if batch and tensor.batched else usual
        array = host.empty(shape, tensor.dtype, tensor.layout)
        array[...] = random.random(shape, np.float32) if tensor.dtype in FLOAT_DTYPES else random.integers(0, 2, shape)
        arrays.append(array)
    return arrays


def _gpu_timer(engine: Engine, arrays: Sequence[Array], gpu: Device) -> Callable[[], list[float]]:
    """Runs go back to back with an event between each two, in bursts that grow so that a slow network ends soon."""
    run = engine.bind(*(GpuArray.from_numpy(gpu, x, at.layout) for x, at in zip(arrays, engine.inputs, strict=True)))
    stream, events = Stream(gpu), [Event(gpu, timing=True)]

    def burst() -> list[float]:
        if len(events) <= _LONGEST_BURST:
            events.append(Event(gpu, timing=True))
        for event in events:  # the first run is not timed: it keeps the GPU busy while the next is enqueued
            run(stream)
            event.record(stream)
        events[-1].synchronize()
        return [end.milliseconds_since(start) for start, end in pairwise(events)]

    return burst


def _figures(measure: Callable[[], list[float]], seconds: float, batch: int) -> dict[str, float]:
    def measure_for(duration: float) -> list[float]:
        end, times = time.perf_counter() + duration, measure()
        while time.perf_counter() < end:
            times += measure()
        return times

    measure_for(seconds * _WARM_UP)
    times = measure_for(seconds)
    median, p99 = map(float, np.percentile(times, [50, 99]))
    return {
        "median_ms": median,
        "p99_ms": p99,
        "samples_per_second": batch * 1e3 / (median or 1e-6),
        "runs": len(times),
    }
