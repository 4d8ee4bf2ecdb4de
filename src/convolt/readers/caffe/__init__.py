"""Caffe's .prototxt and .caffemodel files."""

import json
from pathlib import Path

import onnx

from convolt.base.errors import Error
from convolt.readers.builder import Builder, Tensor
from convolt.readers.caffe.blobs import Caffemodel, RandomBlobs
from convolt.readers.caffe.inputs import input_shapes
from convolt.readers.caffe.layers import LAYERS
from convolt.readers.caffe.prototxt import Layer, parse_prototxt
from convolt.readers.caffe.step import Step
from convolt.readers.files import blaming, read_text


def read_caffe(path: Path, weights_path: Path | None) -> onnx.ModelProto:
    """With no `weights_path` the weights are random."""
    text, builder = read_text(path), Builder()
    blobs: dict[str, Tensor] = {}  # each name's latest writer: layers may work in place
    with blaming(path):
        net = parse_prototxt(text, LAYERS)
        weights = Caffemodel(builder, weights_path) if weights_path else RandomBlobs(builder)
        for layer in net.layers:
            with blaming(layer), builder.layer(layer.name or layer.type):
                if layer.is_data:
                    shapes = input_shapes(layer, usual_channels=None if weights_path else 3)
                    tops = [builder.input(name, shape) for name, shape in zip(layer.tops, shapes, strict=True)]
                else:
                    tops = _convert(Step(builder, layer, _bottoms(layer, blobs), weights, net.is_for_training))
                blobs.update(zip(layer.tops, tops, strict=True))
        if isinstance(weights, Caffemodel):
            weights.report_absent_layers()
        else:
            weights.random.balance()
        metadata = {"convolt.format": "caffe", "caffe.blobs": json.dumps({name: x.name for name, x in blobs.items()})}
        if any(layer.type == "DetectionOutput" and layer.tops[0] == net.outputs[0] for layer in net.layers):
            metadata["convolt.head"] = "ssd"
        return builder.finish("caffe", {name: blobs[name] for name in net.outputs}, metadata)


def _bottoms(layer: Layer, blobs: dict[str, Tensor]) -> list[Tensor]:
    if not layer.bottoms:
        raise Error("it has no bottom")
    if missing := [name for name in layer.bottoms if name not in blobs]:
        raise Error(f"its bottom {missing[0]!r} is no input, and no top of an earlier layer in the TEST phase")
    return [blobs[name] for name in layer.bottoms]


def _convert(step: Step) -> list[Tensor]:
    result = LAYERS[step.layer.type](step)
    tops = result if isinstance(result, list) else [result]
    if len(tops) != len(step.layer.tops):
        raise Error(f"it must have {len(tops)} top, not {len(step.layer.tops)}")
    return tops
