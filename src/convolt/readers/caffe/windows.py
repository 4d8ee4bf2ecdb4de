"""Layers that slide a window: convolutions, pooling and LRN."""

import math
from typing import Any

import numpy as np

from convolt.base.arrays import ceil_div, format_shape
from convolt.base.errors import Error
from convolt.readers.builder import Tensor, require_same_shape
from convolt.readers.caffe.blobs import Blob
from convolt.readers.caffe.schema import enum_name
from convolt.readers.caffe.step import Step


def convolution(step: Step) -> list[Tensor]:
    """Convolution and Deconvolution. Each bottom gives a top, through the same weights."""
    options, x = step.options.convolution_param, step.bottoms[0]
    require_same_shape(step.bottoms)
    if x.rank < 3 or step.axis(options.axis) != 1:
        raise Error(
            f"it needs channels on axis 1 and an image after them, not axis {options.axis} of {format_shape(x.shape)}"
        )
    axes, channels, outputs, groups = x.rank - 2, x.shape[1], options.num_output, options.group
    if not outputs or not groups or outputs % groups or (channels or 0) % groups:
        raise Error(f"group {groups} must divide both its {channels} input channels and num_output {outputs}")
    kernel = _per_axis(options, "kernel_size", axes, default=0)
    attributes = {
        "kernel_shape": kernel,
        "strides": _per_axis(options, "stride", axes, default=1),
        "pads": _per_axis(options, "pad", axes, default=0) * 2,
        "dilations": _per_axis(options, "dilation", axes, default=1),
        "group": groups,
    }
    if step.layer.type == "Deconvolution":
        op, shape = "ConvTranspose", (channels, outputs // groups, *kernel)
    else:
        op, shape = "Conv", (outputs, channels and channels // groups, *kernel)
    bias = [Blob("bias", (outputs,), options.bias_filler)] if options.bias_term else []
    blobs = step.blobs(Blob("weight", shape, options.weight_filler), *bias)
    return [step.builder.add(op, bottom, *blobs, **attributes) for bottom in step.bottoms]


def _per_axis(options: Any, name: str, axes: int, default: int) -> list[int]:
    """An option that may be given once, once for each axis, or as `_h` and `_w`."""
    given = getattr(options, name)
    values = list(given) if not isinstance(given, int) else [given] * options.HasField(name)
    pair = [f"{name.removesuffix('_size')}_{side}" for side in "hw"]
    if name != "dilation" and any(options.HasField(field) for field in pair):
        if values:
            raise Error(f"give either {name} or {pair[0]} and {pair[1]}, not both")
        values = [getattr(options, field) for field in pair]
    values = (values or [default]) * (axes if len(values) < 2 else 1)
    if len(values) != axes:
        raise Error(f"it has {len(values)} values of {name} for {axes} image axes")
    if name != "pad" and 0 in values:
        raise Error(f"it needs a {name} of at least 1 on every axis")
    return values


def pooling(step: Step) -> Tensor:
    b, x, options = step.builder, _image(step), step.options.pooling_param
    method = enum_name(options, "pool")
    if method == "STOCHASTIC":
        raise Error("STOCHASTIC pooling is not supported")
    op = "MaxPool" if method == "MAX" else "AveragePool"
    if options.global_pooling:
        return b.add(f"Global{op}", x)
    kernel, strides, pads = (
        _per_axis(options, *how) for how in (("kernel_size", 2, 0), ("stride", 2, 1), ("pad", 2, 0))
    )
    if any(pad >= size for pad, size in zip(pads, kernel, strict=True)):
        raise Error("its pad must be smaller than its kernel")
    attributes: dict[str, Any] = {"kernel_shape": kernel, "strides": strides, "pads": pads * 2}
    if op == "AveragePool":
        attributes["count_include_pad"] = 1
    if enum_name(options, "round_mode") == "FLOOR" or not options.ceil_mode or strides == [1, 1]:
        return b.add(op, x, **attributes)

    # Rounding up can start a last window past the image. ONNX always drops it; Caffe does only if there is padding.
    if op == "MaxPool" and not any(pads) and any(size < stride for size, stride in zip(kernel, strides, strict=True)):
        overhang = [0, 0, 0, 0, 0, 0, strides[0] - 1, strides[1] - 1]
        return b.add(op, b.add("Pad", x, overhang, float(np.finfo(np.float32).min)), **attributes)
    sides = [_windows(*axis, drops_last=any(pads)) for axis in zip(x.shape[2:], kernel, strides, pads, strict=True)]
    return b.add(op, x, shape=(*x.shape[:2], *sides), ceil_mode=1, **attributes)


def _windows(size: int | None, kernel: int, stride: int, pad: int, drops_last: bool) -> int | None:
    if size is None:
        return None
    count = ceil_div(size + 2 * pad - kernel, stride) + 1
    if (count - 1) * stride < size + pad:
        return count
    if not drops_last:
        raise Error(f"its last window starts past the {size} pixels of its input, so Caffe averages nothing there")
    return count - 1


def lrn(step: Step) -> Tensor:
    b, x, options = step.builder, _image(step), step.options.lrn_param
    size = options.local_size
    if size % 2 == 0 or options.alpha < 0:
        raise Error(f"it needs an odd local_size and an alpha of at least 0, not {size} and {options.alpha:g}")
    if enum_name(options, "norm_region") == "ACROSS_CHANNELS":
        return b.add("LRN", x, size=size, alpha=options.alpha, beta=options.beta, bias=options.k)
    small = b.affine(x, math.sqrt(options.alpha))  # before squaring, so that the squares fit float16
    squares = b.add("Mul", small, small)
    mean = b.add("AveragePool", squares, kernel_shape=[size] * 2, pads=[size // 2] * 4, count_include_pad=1)
    return b.add("Mul", x, b.add("Pow", b.affine(mean, 1, 1), -options.beta))


def _image(step: Step) -> Tensor:
    if step.x.rank != 4:
        raise Error(f"it needs a bottom with four axes, not {format_shape(step.x.shape)}")
    return step.x
