"""Writes a .caffemodel byte by byte, so that the tests do not lean on the reader's own schema.

A message is a list of pieces until the end, since a file can be 540 MB and nesting would copy it again and again.
"""

import numpy as np


def _varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _integer(number, value):
    return _varint(number << 3) + _varint(value)


def _field(number, *pieces):
    return [_varint(number << 3 | 2) + _varint(sum(map(len, pieces))), *pieces]


def _blob(array, legacy):
    array = np.asarray(array, getattr(array, "dtype", np.float32))
    data = _field(8 if array.dtype == np.float64 else 5, array.ravel().view(np.uint8).data)
    if legacy:
        sizes = (1,) * (4 - array.ndim) + array.shape
        return [_integer(number, size) for number, size in enumerate(sizes, start=1)] + data
    return data + _field(7, *_field(1, *map(_varint, array.shape)))


def caffemodel(layers, v1=False):
    """`layers` maps a name to its blobs. V1 files have other field numbers, and four-axis shapes."""
    layer_field, name_field, blob_field = (2, 4, 6) if v1 else (100, 1, 7)
    pieces = _field(1, b"net")
    for name, blobs in layers.items():
        stored = (piece for blob in blobs for piece in _field(blob_field, *_blob(blob, v1)))
        pieces += _field(layer_field, *_field(name_field, name.encode()), *stored)
    return b"".join(pieces)
