"""A model file or module becomes standard ONNX. One subpackage a format."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from convolt.base.errors import Error

if TYPE_CHECKING:
    import onnx

__all__ = ["Examples", "read_model"]

# Input name: (shape with None for open sizes, dtype), in the order of the module's arguments.
Examples = Mapping[str, tuple[tuple[int | None, ...], str]]


def read_model(
    model: object,
    *,
    weights: str | os.PathLike[str] | None = None,
    random_weights: bool = False,
    examples: Examples | None = None,
) -> "onnx.ModelProto":
    """Read a path, an `onnx.ModelProto` or a `torch.nn.Module` (which needs `examples`). All weights end up inside."""
    import onnx

    from convolt.readers.onnx_file import check_onnx, read_onnx

    if weights is not None or random_weights:
        raise Error("weights and random_weights apply only to a Caffe .prototxt or a Darknet .cfg")
    if isinstance(model, str | os.PathLike):
        return read_onnx(Path(model))
    if isinstance(model, onnx.ModelProto):
        return check_onnx(model)
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
        from convolt.readers.pytorch import read_module

        return read_module(model, examples)
    raise Error(
        f"cannot read a {type(model).__name__}; pass a path (.onnx, .prototxt, .cfg), "
        "an onnx.ModelProto or a torch.nn.Module"
    )
