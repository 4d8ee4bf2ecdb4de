"""Writes a .caffemodel byte by byte, so that the tests do not lean on the reader's own schema."""

import numpy as np


def _varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _field(number, value):
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _blob(array, legacy):
    array = np.asarray(array, getattr(array, "dtype", np.float32))
    data = _field(8 if array.dtype == np.float64 else 5, array.tobytes())
    if legacy:
        sizes = (1,) * (4 - array.ndim) + array.shape
        return b"".join(_field(number, size) for number, size in enumerate(sizes, start=1)) + data
    return data + _field(7, _field(1, b"".join(map(_varint, array.shape))))


def caffemodel(layers, v1=False):
    """`layers` maps a name to its blobs. V1 files have other field numbers, and four-axis shapes."""
    layer_field, name_field, blob_field = (2, 4, 6) if v1 else (100, 1, 7)
    return _field(1, b"net") + b"".join(
        _field(
            layer_field, _field(name_field, name.encode()) + b"".join(_field(blob_field, _blob(b, v1)) for b in blobs)
        )
        for name, blobs in layers.items()
    )
