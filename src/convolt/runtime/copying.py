"""Copies between host arrays. One core is slower than the bus, so large ones are shared among a few."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from convolt.base.arrays import Array

SMALLEST_SHARE = 768 * 1024  # bytes: takes about as long as waking a thread does
_MOST_SHARES = min(4, os.cpu_count() or 1)

_helpers = ThreadPoolExecutor(_MOST_SHARES, "convolt-copy")  # its threads start when they are first needed


def copy_into(destination: Array, source: Array) -> None:
    """The shapes are equal. Values are cast."""
    count = min(destination.nbytes // SMALLEST_SHARE, _MOST_SHARES)
    if count < 2:
        destination[...] = source
        return
    shares = _shares(destination, source, count)
    offered: dict[int, Future[None]] = {}
    try:
        with suppress(RuntimeError):  # Python is exiting, or has no thread to give
            for index in range(1, count):
                offered[index] = _helpers.submit(np.copyto, *shares[index], "unsafe")
        for index, share in enumerate(shares):
            if index not in offered or offered[index].cancel():  # a helper that is late loses its share
                np.copyto(*share, "unsafe")
    finally:  # also after Ctrl-C, nothing may go on writing
        for future in offered.values():
            if not future.cancel():
                future.result()


def copy_of(source: Array) -> Array:
    if source.nbytes < 2 * SMALLEST_SHARE:
        return source.copy("K")
    result = np.empty_like(source)
    copy_into(result, source)
    return result


def _shares(destination: Array, source: Array, count: int) -> list[tuple[Array, Array]]:
    """Cut along the outermost axis that is long enough."""
    axis = max(range(source.ndim), key=lambda axis: (source.shape[axis] >= count, destination.strides[axis]))
    length = source.shape[axis]
    cuts = [(*[slice(None)] * axis, slice(length * i // count, length * (i + 1) // count)) for i in range(count)]
    return [(destination[cut], source[cut]) for cut in cuts]
