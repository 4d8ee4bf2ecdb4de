"""The values of a layer's `activation` option."""

from collections.abc import Callable

from convolt.readers.builder import Builder, Tensor
from convolt.readers.darknet.cfg import Section

_ACTIVATIONS: dict[str, Callable[[Builder, Tensor], Tensor]] = {
    "elu": lambda b, x: b.add("Elu", x),
    "gelu": lambda b, x: b.add("Gelu", x, approximate="tanh"),
    "hardtan": lambda b, x: b.add("Clip", x, -1.0, 1.0),
    "leaky": lambda b, x: b.add("LeakyRelu", x, alpha=0.1),
    "linear": lambda b, x: x,
    "loggy": lambda b, x: b.affine(b.add("Sigmoid", x), 2, -1),
    "logistic": lambda b, x: b.add("Sigmoid", x),
    "mish": lambda b, x: b.add("Mish", x),
    "ramp": lambda b, x: b.add("Add", b.add("Relu", x), b.affine(x, 0.1)),
    "relie": lambda b, x: b.add("LeakyRelu", x, alpha=0.01),
    "relu": lambda b, x: b.add("Relu", x),
    "relu6": lambda b, x: b.add("Clip", x, 0.0, 6.0),
    "selu": lambda b, x: b.affine(b.add("Elu", x, alpha=1.6732), 1.0507),
    "swish": lambda b, x: b.add("Mul", x, b.add("Sigmoid", x)),
    "tanh": lambda b, x: b.add("Tanh", x),
}


def activate(builder: Builder, section: Section, x: Tensor, default: str) -> Tensor:
    name = section.text("activation", default)
    if name not in _ACTIVATIONS:
        raise section.complaint("activation", f"is not one of {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[name](builder, x)
