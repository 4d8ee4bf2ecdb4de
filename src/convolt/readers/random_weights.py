"""Seeded weights, for timing a network that has none."""

import math
import zlib
from collections import defaultdict

import numpy as np
import onnx

from convolt.base.arrays import Array, Shape
from convolt.readers.builder import PRODUCT_OPS, Builder, Tensor

_RANGES = {
    "weight": (-math.sqrt(3), math.sqrt(3)),  # unit variance until `balance` scales it
    "bias": (-0.1, 0.1),
    "mean": (-0.1, 0.1),
    "scale": (0.8, 1.2),
    "variance": (0.8, 1.2),
    "slope": (0.1, 0.3),
}
# Roughly what an op does to the mean square of its input.
_GAINS = {"Relu": 0.5, "LeakyRelu": 0.5, "PRelu": 0.5, "Clip": 0.5, "Mish": 0.42, "Gelu": 0.42, "MaxPool": 1.5}
_BOUNDED = {"Sigmoid": 0.65, "Tanh": 0.4, "Softmax": 0.1}  # a sigmoid's figure is for its use as a gate, as in swish


class RandomWeights:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._unscaled: set[str] = set()

    def draw(self, role: str, shape: Shape) -> Tensor:
        """A weight of the builder's current layer. Its name is its seed, so other layers do not affect it."""
        self._builder.reserve(shape)
        values = np.empty(shape, np.float32)
        tensor = self._builder.constant(role, values)
        np.random.default_rng(zlib.crc32(tensor.name.encode())).random(dtype=np.float32, out=values)
        low, high = _RANGES[role]
        values *= high - low
        values += low
        if role == "weight":
            self._unscaled.add(tensor.name)
        return tensor

    def balance(self) -> None:
        """Scale each convolution and product so that its output has a variance near 1, given inputs near 1.

        A fixed scale would not do: every residual sum doubles the variance, and float16 ends at 65504.
        """
        arrays = self._builder.arrays
        squares: dict[str, float] = defaultdict(lambda: 1.0)  # each tensor's mean square, estimated
        for node in self._builder.nodes:
            if node.op_type in PRODUCT_OPS and node.input[1] in self._unscaled:
                weight = arrays[node.input[1]]
                weight /= math.sqrt(_fan_in(node, weight) * (squares[node.input[0]] or 1))
            else:
                given = [_mean_square(arrays[name]) if name in arrays else squares[name] for name in node.input[:2]]
                squares[node.output[0]] = _estimate(node.op_type, given)


def _mean_square(array: Array) -> float:
    return float(np.mean(np.square(array, dtype=np.float64)))


def _estimate(op: str, given: list[float]) -> float:
    if op == "Add":
        return sum(given)
    if op == "Mul":
        return math.prod(given)
    if op == "Concat":
        return sum(given) / len(given)
    return _BOUNDED.get(op, given[0] * _GAINS.get(op, 1))


def _fan_in(node: onnx.NodeProto, weight: Array) -> float:
    """How many products go into one output."""
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    if node.op_type == "ConvTranspose":
        taps = max(weight[0, 0].size / math.prod(attributes["strides"]), 1)
        return float(len(weight) / attributes["group"] * taps)
    return int(weight[0].size) if node.op_type == "Conv" or attributes.get("transB") else len(weight)
