"""PyTorch modules, through PyTorch's own ONNX exporter."""

from typing import TYPE_CHECKING, Any

import onnx
import torch

from convolt.base.errors import Error
from convolt.readers.pytorch.quiet import quietly
from convolt.readers.pytorch.twin import inference_twin

if TYPE_CHECKING:
    from convolt.readers import Examples

OPSET = 18
_OPEN_SIZE = 224


def read_module(module: Any, examples: "Examples | None") -> onnx.ModelProto:
    name = type(module).__name__
    if not examples:
        raise Error(f"{name} is a PyTorch module, so it needs its input's shape: pass inputs=(1, 3, 224, 224)")
    twin = inference_twin(module)
    failure = None
    for open_batch in (True, False):
        try:
            model = _export(twin, examples, open_batch)
        except Exception as error:
            failure = error
        else:
            return model
    while failure.__cause__:
        failure = failure.__cause__
    raise Error(f"PyTorch could not export {name}: {failure}") from failure


def _export(twin: Any, examples: "Examples", open_batch: bool) -> onnx.ModelProto:
    arguments, open_axes = [], []
    for shape, dtype in examples.values():
        sizes = [size or (_OPEN_SIZE if axis else 2) for axis, size in enumerate(shape)]
        axes = [axis for axis, size in enumerate(shape) if size is None]
        if open_batch and shape:
            sizes[0] = max(sizes[0], 2)
            axes.append(0)
        kind = "float32" if dtype.startswith("float") or dtype in ("uint8", "int8") else dtype
        arguments.append(torch.zeros(sizes, dtype=getattr(torch, kind)))
        open_axes.append(dict.fromkeys(axes, torch.export.Dim.DYNAMIC))
    with quietly():
        program = torch.onnx.export(
            twin,
            tuple(arguments),
            input_names=list(examples),
            dynamic_shapes=tuple(open_axes),
            opset_version=OPSET,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
    return program.model_proto
