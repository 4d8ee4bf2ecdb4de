"""A .weights file: a short header, then every layer's floats with nothing between them."""

import math
import struct
from pathlib import Path

import numpy as np

from convolt.base.arrays import Array, Shape
from convolt.base.errors import Error
from convolt.readers.builder import Builder, Tensor, filled
from convolt.readers.files import is_missing, missing_weights, read_bytes


class BlankWeights:
    """Zeros that take no memory, for when only the shapes matter."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    def draw(self, role: str, shape: Shape) -> Tensor:
        self._builder.reserve(shape)
        return self._builder.constant(role, filled(shape, 0))


class WeightsFile(BlankWeights):
    def __init__(self, builder: Builder, path: Path) -> None:
        super().__init__(builder)
        self._path = path
        self._exists = not is_missing(path)
        self._floats = _read_floats(path) if self._exists else np.empty(0, np.float32)
        self._needed = 0

    def draw(self, role: str, shape: Shape) -> Tensor:
        """The next floats. Past the end it goes on counting, so that `check_count` can say how many are needed."""
        start, self._needed = self._needed, self._needed + math.prod(shape)
        if self._needed > len(self._floats):
            return super().draw(role, shape)
        self._builder.reserve(shape)
        return self._builder.constant(role, self._floats[start : self._needed].reshape(shape))

    def check_count(self) -> None:
        if self._needed == len(self._floats):
            return
        if not self._exists:
            raise missing_weights(self._path)
        cause = "truncated, or " if len(self._floats) < self._needed else ""
        raise Error(
            f"it needs {self._needed} weights, but {self._path} holds {len(self._floats)}; that file is {cause}"
            "for another network (compare `classes` and `filters` with the .cfg that it was trained with)"
        )


def _read_floats(path: Path) -> Array:
    data = read_bytes(path)
    major, minor, _revision = struct.unpack_from("<3I", data.ljust(12) if len(data) < 12 else data)
    header_bytes = 20 if major * 10 + minor >= 2 else 16  # the count of images seen grew to 64 bits in version 0.2
    if max(major, minor) > 1000 or len(data) < header_bytes:
        raise Error(f"{path} does not start as a Darknet .weights file does; download it again")
    return np.frombuffer(data, "<f4", (len(data) - header_bytes) // 4, header_bytes)
