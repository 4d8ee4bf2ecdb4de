"""Host arrays for results. Touching fresh memory takes longer than filling it does, so large ones are used again.

They are ordinary memory. Other libraries read pinned memory after their call has returned, and a fork may not copy it.
"""

from collections import deque
from contextlib import suppress

import numpy as np

from convolt.base.arrays import Array
from convolt.runtime.transfer.chunk_loop import LINE_BYTES


class Recycler:
    """For one output. It has no lock, as the collector may hand a block back at any moment."""

    def __init__(self, most_idle: int = 2) -> None:
        self.idle: deque[Array] = deque(maxlen=most_idle)
        self.is_open = True

    def empty_like(self, model: Array) -> Array:
        """`model` has no gaps. The memory comes back once the array and all its views are gone."""
        return np.asarray(_Loan(self, self._block(model.nbytes), model))

    def close(self) -> None:
        self.is_open = False
        self.idle.clear()

    def _block(self, size: int) -> Array:
        with suppress(IndexError):
            block = self.idle.pop()
            if len(block) == size:
                return block
        room = np.empty(size + LINE_BYTES, np.uint8)
        return room[-room.ctypes.data % LINE_BYTES :][:size]


class _Loan:
    def __init__(self, recycler: Recycler, block: Array, model: Array) -> None:
        self._recycler, self._block = recycler, block
        self.__array_interface__ = {
            "version": 3,
            "data": (block.ctypes.data, False),
            "shape": model.shape,
            "strides": model.strides,
            "typestr": model.dtype.str,
        }

    def __del__(self) -> None:
        if self._recycler.is_open:
            self._recycler.idle.append(self._block)
