"""ONNX files and ModelProtos."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from convolt.base.errors import Error
from convolt.readers.files import blaming, read_bytes
from convolt.readers.onnx_file.structure import check_structure
from convolt.readers.onnx_file.tensors import check_declared_sizes, check_size, load_external, stored_tensors


def read_onnx(path: Path) -> onnx.ModelProto:
    model = onnx.ModelProto()
    try:
        model.ParseFromString(read_bytes(path))
    except (DecodeError, UnicodeDecodeError):
        raise Error(f"{path}: truncated, corrupt or not an ONNX model; {_remedy(path)}") from None
    return check_onnx(model, path)


def check_onnx(model: onnx.ModelProto, path: Path | None = None, name: str = "the ModelProto") -> onnx.ModelProto:
    """Check that the model is whole, and load its external data from beside `path`."""
    with blaming(path or name):
        # A file cut between two fields still parses; the opsets come last, so they are the first to go.
        if not model.graph.output or not model.opset_import:
            missing = "opset" if model.graph.output else "graph with outputs"
            raise Error(f"it has no {missing}, so it is truncated or not an ONNX model; {_remedy(path)}")
        check_structure(model)
        tensors = list(stored_tensors(model))
        check_declared_sizes(tensors)
        for tensor in tensors:
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                check_size(tensor)
            elif path is None:
                raise Error(f"the data of tensor {tensor.name!r} is in another file; pass the model's path instead")
            else:
                load_external(tensor, path.parent)
    return model


def _remedy(path: Path | None) -> str:
    suffix = path.suffix.lower() if path else ".onnx"
    if suffix in (".engine", ".plan", ".trt"):
        return "if it is an engine of TensorRT's, give the model that it was built from"
    if suffix != ".onnx":
        return "give an .onnx file, or name a Caffe network .prototxt or a Darknet one .cfg"
    return "download or export it again"
