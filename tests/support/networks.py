"""Small ONNX models for tests of the engine, with what they should give."""

import numpy as np
import onnx
from onnx import numpy_helper, parser

RANDOM = np.random.default_rng(0)
FILTER = RANDOM.integers(-2, 3, (8, 3, 1, 1)).astype(np.float32)


def parse(text, **weights):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> net {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items())
    for node in model.graph.node:
        node.name = f"{node.output[0]}_node"
    return model


def conv_model(shape="N, 3, 4, 5"):
    """Small integers go through it exactly, in float16 too."""
    return parse(f"(float[{shape}] x) => (float[?, 8, ?, ?] y) {{ c = Conv(x, w) y = Relu(c) }}", w=FILTER)


def conv_result(x):
    return np.maximum(np.einsum("nchw,kc->nkhw", np.asarray(x, np.float32), FILTER[:, :, 0, 0]), 0)


def pair_model():
    """Samples of 12 bytes, so that most slices of a batch are misaligned. `shift` is not batched."""
    return parse(
        """(float[N, 3] a, float[N, 3] b, float[3] shift) => (float[N, 3] total, float[3] twice) {
            s = Add(a, b) total = Add(s, shift) twice = Add(shift, shift) }"""
    )


def mixing_model(batch):
    return parse(f"(float[{batch}, 3] x) => (float[{batch}, 3] y) {{ y = Softmax<axis = 0>(x) }}")


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(0, 8, shape).astype(dtype)


def saved(model, path):
    onnx.save(model, path)
    return path
