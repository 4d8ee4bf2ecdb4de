"""Calls with NumPy arrays, on either device."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from convolt.base.arrays import Array, Layout, Shape
from convolt.base.errors import Error
from convolt.engine.signature import Tensor
from convolt.plan.plan import Port


class HostRunner(Protocol):
    """The network at one size, for a batch from 1 to `max_batch`."""

    @property
    def max_batch(self) -> int: ...
    @property
    def inputs(self) -> Sequence[Port]: ...
    @property
    def outputs(self) -> Sequence[Port]: ...
    def run_host(self, inputs: Sequence[Array]) -> list[Array]: ...


def shape_for(port: Port, max_batch: int, batch: int) -> Shape:
    """A sample may take several rows of axis 0."""
    return (port.shape[0] // max_batch * batch, *port.shape[1:]) if port.batched else port.shape


def empty(shape: Shape, dtype: str, layout: Layout) -> Array:
    if layout == "channels_last" and len(shape) > 2:
        return np.moveaxis(np.empty((shape[0], *shape[2:], shape[1]), dtype), -1, 1)
    return np.empty(shape, dtype)


def empty_outputs(runner: HostRunner, batch: int) -> list[Array]:
    return [empty(shape_for(port, runner.max_batch, batch), port.dtype, port.layout) for port in runner.outputs]


def run_in_passes(runner: HostRunner, arrays: Sequence[Array], batch: int) -> list[Array]:
    """Any batch, an empty one too."""
    step, pairs = runner.max_batch, list(zip(runner.inputs, arrays, strict=True))
    results = empty_outputs(runner, batch)
    if batch == 0 and not all(port.batched for port in runner.outputs):  # those have their values at any batch
        parts = runner.run_host([np.zeros(port.shape, port.dtype) if port.batched else x for port, x in pairs])
        return [full if port.batched else part for port, full, part in zip(runner.outputs, results, parts, strict=True)]
    for start in range(0, batch, step):
        parts = runner.run_host([x[start : start + step] if port.batched else x for port, x in pairs])
        for port, result, part in zip(runner.outputs, results, parts, strict=True):
            place = result[shape_for(port, step, start)[0] :][: len(part)] if port.batched else result
            place[...] = part
    return results


def narrows(given: str, tensor: Tensor) -> bool:
    """Whether a cast to the input's dtype would wrap some integers around."""
    return np.dtype(tensor.dtype).kind in "iu" and not np.can_cast(given, tensor.dtype)


def require_in_range(array: Array, tensor: Tensor) -> None:
    limits = np.iinfo(tensor.dtype)
    if array.size and not limits.min <= int(array.min()) <= int(array.max()) <= limits.max:
        raise Error(
            f"input {tensor.name!r} is {tensor.dtype}, which cannot hold values from {array.min()} to {array.max()}"
        )
