"""A caller's frames, checked, and brought to where the engine runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convolt.base.arrays import Array, Shape, format_shape
from convolt.base.errors import Error
from convolt.engine import interop
from convolt.graph.ops.frames import FRAME_FIELDS
from convolt.model.signature import Tensor
from convolt.runtime import StreamLike
from convolt.runtime.transfer.uploader import Uploader

LONGEST_SIDE = 2**16 - 1


@dataclass(frozen=True)
class BlueFirst:
    """Marks a frame, or a batch of them, as BGR."""

    pixels: Any


@dataclass(frozen=True)
class Table:
    rows: Array
    owners: Sequence[object]  # they keep the addresses in the rows good


class Frames:
    """One array of N x height x width x channels, or a list of arrays of height x width x channels."""

    def __init__(self, given: Any, tensor: Tensor) -> None:
        is_list = isinstance(given, list | tuple)
        items = given if is_list else [given]
        self._tensor, self._rank = tensor, 3 if is_list else 4
        self._blue_first = [isinstance(item, BlueFirst) for item in items]
        self.arrays = [item.pixels if isinstance(item, BlueFirst) else item for item in items]
        self.on_gpu = [array for array in self.arrays if interop.is_on_gpu(array)]

    def table_on_host(self, copy: bool) -> Table:
        if self.on_gpu:
            raise Error("the frames are on a GPU, but the engine is on the CPU; move them, or use device='cuda'")
        arrays = [np.array(x) if copy else x for x in map(self._from_host, self.arrays)]
        return self._table([(x.ctypes.data, x.shape, x.strides) for x in arrays], arrays)

    def table_on_gpu(self, uploader: Uploader, stream: StreamLike) -> Table:
        """Frames on the host have arrived when this returns. `stream` is made to wait for the others."""
        on_host = [self._from_host(x) for x in self.arrays if not interop.is_on_gpu(x)]
        uploads = iter(uploader.upload_all(on_host) if on_host else ())
        arrays = [
            self._checked(interop.borrow(x, self._tensor, uploader.gpu, stream))
            if interop.is_on_gpu(x)
            else next(uploads)
            for x in self.arrays
        ]
        return self._table([(x.address, x.shape, x.strides) for x in arrays], arrays)

    def _from_host(self, given: Any) -> Array:
        array = interop.as_numpy(given, self._tensor)
        self._checked(array)
        return array

    def _checked(self, array: Any) -> Any:
        shape = array.shape
        if len(shape) != self._rank or shape[-1] not in (1, 3, 4) or array.dtype != "uint8":
            raise Error(
                f"frames must be uint8, as height x width x 3 in a list or N x height x width x 3 in one array, "
                f"not {array.dtype} {format_shape(shape)}"
            )
        if not all(0 < side <= LONGEST_SIDE for side in shape[-3:-1]):
            raise Error(f"a frame is {format_shape(shape[-3:])}, but each side must be from 1 to {LONGEST_SIDE}")
        return array

    def _table(self, places: Sequence[tuple[int, Shape, Shape]], owners: Sequence[object]) -> Table:
        rows = []
        for (address, shape, strides), blue_first in zip(places, self._blue_first, strict=True):
            count, step = (shape[0], strides[0]) if self._rank == 4 else (1, 0)
            channel_stride = strides[-1] if shape[-1] > 1 else 0
            if blue_first:
                address, channel_stride = address + 2 * channel_stride, -channel_stride
            rows += [(address + n * step, *shape[-3:-1], *strides[-3:-1], channel_stride) for n in range(count)]
        return Table(np.array(rows, np.int64).reshape(-1, FRAME_FIELDS), owners)


def as_one_array(given: Any, tensor: Tensor) -> Array:
    """On the host."""
    if not isinstance(given, list | tuple):
        return interop.as_numpy(given, tensor)
    frames = [interop.as_numpy(frame, tensor) for frame in given]
    if len({(frame.shape, frame.dtype) for frame in frames}) != 1:
        raise Error("here a list must hold frames of one size and dtype; give each size in a call of its own")
    return np.stack(frames)
