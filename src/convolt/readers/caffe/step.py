"""One layer on its way to ONNX."""

from dataclasses import dataclass
from typing import Any

from convolt.base.arrays import format_shape
from convolt.base.errors import Error
from convolt.readers.builder import Builder, Tensor
from convolt.readers.caffe.blobs import Blob, Caffemodel, RandomBlobs
from convolt.readers.caffe.prototxt import Layer


@dataclass(frozen=True)
class Step:
    builder: Builder
    layer: Layer
    bottoms: list[Tensor]
    weights: Caffemodel | RandomBlobs
    is_in_training_net: bool

    @property
    def options(self) -> Any:
        return self.layer.options

    @property
    def x(self) -> Tensor:
        """The bottom of a layer that takes one."""
        self.expect_bottoms(1)
        return self.bottoms[0]

    def expect_bottoms(self, *counts: int) -> None:
        if len(self.bottoms) not in counts:
            raise Error(f"it takes {' or '.join(map(str, counts))} bottom, not {len(self.bottoms)}")

    def blobs(self, *blobs: Blob) -> list[Tensor]:
        return self.weights.take(self.layer, list(blobs))

    def axis(self, axis: int) -> int:
        """An axis of the first bottom, counted from the front."""
        x = self.bottoms[0]
        if not -x.rank <= axis < x.rank:
            raise Error(f"its {format_shape(x.shape)} bottom has no axis {axis}")
        return axis % x.rank

    def working_axis(self, axis: int) -> int:
        """An axis that the layer cuts, joins or mixes. Where that is the batch, only the stated batch is right."""
        if self.axis(axis) == 0:
            self.builder.has_open_batch = False
        return self.axis(axis)
