"""The self-test's networks. Together they reach every family of kernels, and a test holds them to that."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper, parser

from convolt.base.target import Target
from convolt.model.stages.preprocess import Preprocess

_SAME = "<pads = [1, 1, 1, 1]>"


@dataclass(frozen=True)
class Trial:
    name: str
    sample: tuple[int, ...]  # the shape of one sample of the input `x`
    layers: str  # in ONNX's text, up to the output `y`
    weights: dict[str, tuple[int, ...]] = field(default_factory=dict)  # by their shapes; they are seeded
    constants: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # of `compile`
    suits: Callable[[Target], bool] = lambda _: True

    def model(self, batch: int) -> onnx.ModelProto:
        shape = ", ".join(map(str, (batch, *self.sample)))
        header = f'<ir_version: 8, opset_import: ["" : 17]> trial (float[{shape}] x) => (float[] y)'
        model, random = parser.parse_model(f"{header} {{ {self.layers} }}"), np.random.default_rng(0)
        seeded = {
            name: random.normal(0, math.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
            for name, shape in self.weights.items()
        }
        arrays = seeded | self.constants
        model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in arrays.items())
        return model


def _rounded(name: str, scale: str) -> str:
    """Gives `name` with an 8 after it."""
    return f"{name}q = QuantizeLinear({name}, {scale}, zero) {name}8 = DequantizeLinear({name}q, {scale}, zero)"


_CONVOLUTIONS: dict[str, Any] = {
    "sample": (3, 40, 40),
    "layers": f"""
        a = Conv<pads = [3, 3, 3, 3], strides = [2, 2]>(x, stem) b = Relu(a)
        c = Conv{_SAME}(b, full) d = Relu(c)
        e = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(d)
        y = ConvTranspose<strides = [2, 2]>(e, spread)""",
    "weights": {"stem": (64, 3, 7, 7), "full": (64, 64, 3, 3), "spread": (64, 16, 2, 2)},
}

TRIALS = (
    Trial("convolutions", **_CONVOLUTIONS),
    Trial("convolutions in float32", **_CONVOLUTIONS, options={"precision": "fp32"}),
    Trial(
        "convolutions in bfloat16", **_CONVOLUTIONS, options={"precision": "bf16"}, suits=lambda x: x.capability >= 80
    ),
    Trial(
        "convolutions with float16 accumulation",
        **_CONVOLUTIONS,
        options={"sums": "fp16"},
        suits=lambda x: x.tier == "mma",
    ),
    Trial(
        "convolutions in INT8",
        (32, 20, 20),
        f"""{_rounded("x", "coarse")} {" ".join(_rounded(name, "fine") for name in ("full", "each", "narrow"))}
            a = Conv{_SAME}(x8, full8) b = Relu(a) {_rounded("b", "coarse")}
            c = Conv<pads = [1, 1, 1, 1], group = 64>(b8, each8) {_rounded("c", "coarse")}
            y = Conv(c8, narrow8)""",
        {"full": (64, 32, 3, 3), "each": (64, 1, 3, 3), "narrow": (32, 64, 1, 1)},
        # With powers of two every sum is exact, so no value rounds the other way on the CPU.
        {"coarse": np.float32(2**-5), "fine": np.float32(2**-7), "zero": np.int8(0)},
        suits=lambda x: x.capability >= 61,
    ),
    Trial(
        "a tower and its head",
        (8, 8, 8),
        f"""a = Conv{_SAME}(x, stem) b = Relu(a)
            c = Conv{_SAME}(b, first) d = Relu(c)
            e = Conv{_SAME}(d, second) f = Add(e, b) g = Relu(f)
            h = Conv(g, narrow) i = Flatten(h)
            j = Gemm<transB = 1>(i, hidden) k = Relu(j) y = Gemm<transB = 1>(k, moves)""",
        {"stem": (32, 8, 3, 3), "narrow": (2, 32, 1, 1), "hidden": (64, 128), "moves": (65, 64)}
        | dict.fromkeys(("first", "second"), (32, 32, 3, 3)),
    ),
    Trial(
        "mobile blocks",
        (24, 56, 56),
        """a = Conv(x, widen) b = Relu(a)
           c = Conv<pads = [1, 1, 1, 1], group = 96>(b, each) d = Relu(c)
           e = Conv(d, narrow)
           y = Conv<pads = [2, 2, 2, 2], strides = [2, 2], group = 24>(e, large)""",
        {"widen": (96, 24, 1, 1), "each": (96, 1, 3, 3), "narrow": (24, 96, 1, 1), "large": (24, 1, 5, 5)},
    ),
    Trial(
        "a stem and its pooling",
        (3, 96, 96),
        """a = Conv<pads = [3, 3, 3, 3], strides = [2, 2]>(x, stem) b = Relu(a)
           y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(b)""",
        {"stem": (64, 3, 7, 7)},
    ),
    Trial(
        "a gate and a norm",
        (16, 28, 28),
        """a = Conv(x, widen) b = Relu(a)
           c = Conv<pads = [2, 2, 2, 2], group = 64>(b, each) d = GlobalAveragePool(c)
           e = Conv(d, squeeze) f = Relu(e) g = Conv(f, excite) h = Sigmoid(g) i = Mul(c, h)
           j = Conv(i, narrow) k = Reshape(j, grouped) l = InstanceNormalization(k, scale, scale)
           y = Reshape(l, whole)""",
        {"widen": (64, 16, 1, 1), "each": (64, 1, 5, 5), "narrow": (32, 64, 1, 1), "scale": (2,)}
        | {"squeeze": (8, 64, 1, 1), "excite": (64, 8, 1, 1)},
        {"grouped": np.array([0, 2, -1], np.int64), "whole": np.array([0, 32, 28, 28], np.int64)},
    ),
    Trial(
        "neighbouring 1x1 layers",
        (32, 28, 28),
        "a = Conv(x, widen) b = Relu(a) y = Conv(b, narrow)",
        {"widen": (256, 32, 1, 1), "narrow": (32, 256, 1, 1)},
    ),
    Trial(
        "norms, pooling and resizing",
        (16, 15, 15),
        """a = InstanceNormalization(x, scale, shift)
           b = LRN<size = 5, alpha = 1.0>(a)
           c = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(b)
           d = Resize<mode = "linear">(c, , doubled)
           e = Pad<mode = "reflect">(d, border)
           y = Tanh(e)""",
        {"scale": (16,), "shift": (16,)},
        {"doubled": np.array([1, 1, 2, 2], np.float32), "border": np.array([0, 0, 1, 1] * 2, np.int64)},
    ),
    Trial(
        "products, sums and ranking",
        (24, 40),
        """a = Transpose<perm = [0, 2, 1]>(x) b = MatMul(x, a)
           c = Gather<axis = 2>(b, chosen)
           d = ReduceMean<axes = [1], keepdims = 0>(c)
           e = Softmax(d)
           y, places = TopK(e, three)""",
        constants={"chosen": np.array([3, 1, 4, 15, 9], np.int64), "three": np.array([3], np.int64)},
    ),
    Trial(
        "attention",
        (2, 150, 32),
        """a = Tanh(x) b = Transpose<perm = [0, 1, 3, 2]>(a)
           c = MatMul(a, b) d = Softmax(c) y = MatMul(d, a)""",
    ),
    Trial(
        "sampling and sequences",
        (2, 12, 12),
        """a = Transpose<perm = [0, 2, 3, 1]>(x) b = Tanh(a) c = GridSample(x, b)
           d = ReduceMean<axes = [1], keepdims = 0>(c) e = CumSum(d, two)
           f = Transpose<perm = [1, 0, 2]>(e) g = LSTM<hidden_size = 32>(f, of_input, of_state)
           y = Transpose<perm = [2, 0, 1, 3]>(g)""",
        {"of_input": (1, 128, 12), "of_state": (1, 128, 32)},
        {"two": np.int64(2)},
    ),
    Trial(
        "scattering",
        (12, 16),
        """a = Neg(x) b = Abs(x) c = Min(b, largest) places = Cast<to = 7>(c)
           d = ScatterElements<axis = 2>(x, places, a)
           y = ScatterElements<axis = 1, reduction = "add">(d, places, b)""",
        constants={"largest": np.float32(11)},
        options={"precision": "fp32"},  # in float16 a place could round to its neighbour
    ),
    Trial(
        "frames",
        (3, 24, 32),
        "y = Neg(x)",
        options={"preprocess": Preprocess(fit="letterbox")},
    ),
    Trial(
        "detection",
        (3, 32, 32),
        "a = ReduceMean<axes = [1, 2], keepdims = 1>(x) b = Squeeze(a, axis) c = Mul(b, slight) y = Add(c, boxes)",
        constants={
            "axis": np.array([1], np.int64),
            "slight": np.float32(1e-3),
            # Each box overlaps its neighbour enough to be dropped, and the scores lie far apart.
            "boxes": np.array(
                [[np.linspace(4, 28, 32), [16] * 32, [6] * 32, [8] * 32, np.linspace(0.9, 0.1, 32)]], np.float32
            ),
        },
        options={"head": "yolov8"},
    ),
    Trial(
        "a map at the frame's size",
        (3, 16, 16),
        "y = ReduceMean<axes = [1], keepdims = 1>(x)",
        options={"preprocess": Preprocess(fit="letterbox"), "full_size": True, "max_frame": (48, 72)},
    ),
)
