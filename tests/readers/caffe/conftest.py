import onnx
import pytest

from convolt.readers import read_model
from tests.support.caffemodel import caffemodel
from tests.support.reading import run_onnx


@pytest.fixture
def read(tmp_path):
    """Read a prototxt's text, with a caffemodel of the given blobs beside it."""

    def read(text, blobs=None, v1=False, **options):
        (tmp_path / "net.prototxt").write_text(text)
        if blobs is not None:
            (tmp_path / "net.caffemodel").write_bytes(caffemodel(blobs, v1))
        model = read_model(tmp_path / "net.prototxt", **options)
        onnx.checker.check_model(model)
        return model

    return read


@pytest.fixture
def read_layer(read):
    """Read a net of one layer, named `it`, on inputs of the given shapes."""

    def read_layer(kind, options, *shapes, blobs=None, tops=1):
        inputs = "".join(f'input: "x{i}" input_shape {{ dim: {list(shape)} }}\n' for i, shape in enumerate(shapes))
        wires = [f'bottom: "x{i}"' for i in range(len(shapes))] + [f'top: "y{i}"' for i in range(tops)]
        text = f'{inputs}layer {{ name: "it" type: "{kind}" {" ".join(wires)} {options} }}'
        return read(text, blobs and {"it": blobs})

    return read_layer


@pytest.fixture
def run_layer(read_layer):
    def run_layer(kind, options, *inputs, **more):
        model = read_layer(kind, options, *(x.shape for x in inputs), **more)
        outputs = run_onnx(model, *inputs)
        for value, y in zip(model.graph.output, outputs if isinstance(outputs, list) else [outputs], strict=True):
            assert tuple(dim.dim_value or len(inputs[0]) for dim in value.type.tensor_type.shape.dim) == y.shape
        return outputs

    return run_layer
