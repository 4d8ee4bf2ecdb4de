"""A layer's weights: from a .caffemodel by the layer's name, from its fillers, or random."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from convolt.base import limits
from convolt.base.arrays import Array, Shape, format_shape
from convolt.base.errors import Error
from convolt.base.notices import say_once
from convolt.readers.builder import Builder, Sizes, Tensor, can_be_equal, filled
from convolt.readers.caffe.prototxt import Layer
from convolt.readers.caffe.schema import new_message
from convolt.readers.files import is_missing, missing_weights, read_bytes
from convolt.readers.random_weights import RandomWeights


@dataclass(frozen=True)
class Blob:
    """What a layer expects of one of its blobs."""

    role: str
    shape: Sizes  # open where the net does not tell its input's size
    filler: Any = 0.0  # the layer's filler message, or a constant
    trailing_axes: int = 0  # of size 1, added so that it broadcasts as ONNX does, from the right

    @property
    def is_bilinear(self) -> bool:
        return not isinstance(self.filler, float) and bool(self.filler.type == "bilinear")

    def known_shape(self) -> Shape:
        if None in self.shape:
            raise Error(
                "the size of its weights follows from the input's, which the net does not state; add an Input layer"
            )
        return tuple(size or 0 for size in self.shape)


class RandomBlobs:
    def __init__(self, builder: Builder) -> None:
        self._builder, self.random = builder, RandomWeights(builder)

    def take(self, layer: Layer, blobs: list[Blob]) -> list[Tensor]:
        return [self._draw(blob) for blob in blobs]

    def _draw(self, blob: Blob) -> Tensor:
        if blob.is_bilinear or blob.role == "count":
            return self._builder.constant(
                blob.role, _fill(self._builder, blob) if blob.is_bilinear else np.ones(1, "f")
            )
        return self.random.draw(blob.role, blob.known_shape() + (1,) * blob.trailing_axes)


class Caffemodel:
    def __init__(self, builder: Builder, path: Path) -> None:
        self._builder, self._path = builder, path
        self._stored = None if is_missing(path) else _read_layers(path)
        self._shared: dict[str, Array] = {}
        self._found: set[str] = set()
        self._absent: list[str] = []

    def take(self, layer: Layer, blobs: list[Blob]) -> list[Tensor]:
        if self._stored is None:
            raise missing_weights(self._path)
        if layer.name in self._found:
            raise Error("an earlier layer with weights has the same name, and weights are matched by name; rename one")
        stored = self._stored.get(layer.name)
        shared_names = [*layer.shared_names, *[""] * len(blobs)]
        if stored is None:
            arrays = [self._stand_in(layer, *pair) for pair in zip(blobs, shared_names, strict=False)]
        elif len(stored) != len(blobs):
            roles = ", ".join(blob.role for blob in blobs)
            raise Error(f"it needs {len(blobs)} blobs ({roles}), but {self._path} has {len(stored)} for it")
        else:
            self._found.add(layer.name)
            arrays = [self._load(*pair) for pair in zip(blobs, stored, strict=True)]
        self._shared.update((name, array) for name, array in zip(shared_names, arrays, strict=False) if name)
        return [
            self._builder.constant(blob.role, array.reshape(array.shape + (1,) * blob.trailing_axes))
            for blob, array in zip(blobs, arrays, strict=True)
        ]

    def report_absent_layers(self) -> None:
        names = ", ".join(map(repr, dict.fromkeys(self._absent)))
        if self._absent and not self._found:
            raise Error(f"{self._path} has weights for none of its layers ({names}); it is for another network")
        if self._absent:
            say_once(f"{self._path} has no weights for {names}; as in Caffe, they keep their fillers' values")

    def _stand_in(self, layer: Layer, blob: Blob, shared_name: str) -> Array:
        if shared_name in self._shared:
            self._builder.reserve(self._shared[shared_name].shape)  # each layer gets a copy
            return self._fit(blob, self._shared[shared_name])
        if not (isinstance(blob.filler, float) or blob.is_bilinear or blob.filler.type == "constant"):
            raise Error(
                f"{self._path} has no weights under this name, and its {blob.filler.type!r} filler would make random "
                "ones; use the layer's name from training, or the right weights file"
            )
        if not blob.is_bilinear:
            self._absent.append(layer.name)
        return _fill(self._builder, blob)

    def _load(self, blob: Blob, stored: Any) -> Array:
        is_legacy = any(stored.HasField(name) for name in ("num", "channels", "height", "width"))
        shape = (stored.num, stored.channels, stored.height, stored.width) if is_legacy else tuple(stored.shape.dim)
        limits.check_shape(shape, f"its {blob.role} in {self._path}")
        dtype = np.dtype("<f8" if stored.doubles else "<f4")
        data = b"".join(stored.doubles or stored.data)
        if len(data) != math.prod(shape) * dtype.itemsize or min(shape, default=1) < 1:
            held = len(data) // dtype.itemsize
            raise Error(f"its {blob.role} in {self._path} is {format_shape(shape)} but holds {held} values")
        self._builder.reserve(shape)
        return self._fit(blob, np.frombuffer(data, dtype).astype(np.float32, copy=False).reshape(shape))

    def _fit(self, blob: Blob, array: Array) -> Array:
        """Shapes align on the right: an old file has a bias as 1x1x1xN."""
        padded = (1,) * len(blob.shape) + array.shape
        shape = padded[len(padded) - len(blob.shape) :]
        if math.prod(shape) != array.size or not can_be_equal(shape, blob.shape):
            raise Error(
                f"its {blob.role} must be {format_shape(blob.shape)}, but in {self._path} it is "
                f"{format_shape(array.shape)}; the two files are not of the same network and input size"
            )
        return array.reshape(shape)


def _read_layers(path: Path) -> dict[str, Any]:
    message = new_message("Weights")
    try:
        message.ParseFromString(read_bytes(path))
    except DecodeError:
        raise Error(f"{path} is truncated, corrupt or not a .caffemodel; download it again") from None
    return {
        layer.name.decode(errors="replace"): layer.blobs for layer in (*message.layers, *message.layer) if layer.blobs
    }


def _fill(builder: Builder, blob: Blob) -> Array:
    shape = blob.known_shape()
    builder.reserve(shape)
    if not blob.is_bilinear:
        return filled(shape, blob.filler if isinstance(blob.filler, float) else blob.filler.value)
    if len(shape) != 4 or shape[2] != shape[3]:
        raise Error(f"the bilinear filler needs a square 2-D kernel, not {format_shape(shape)}")
    # As in Caffe since 2017, the peak is at the kernel's centre for odd sizes too.
    side = shape[3]
    ramp = 1 - np.abs(np.arange(side) - (side - 1) / 2) / math.ceil(side / 2)
    return np.broadcast_to(np.outer(ramp, ramp).astype(np.float32), shape)
