import onnx
import pytest

from convolt.readers import read_model
from tests.support.reading import darknet_weights, run_onnx


@pytest.fixture
def read(tmp_path):
    """Read layers under a [net] of the given shape. Spaces in `layers` stand for line ends."""

    def read(layers, shape, *arrays, **header):
        channels, height, width = shape[1:]
        text = f"[net] channels={channels} height={height} width={width} {layers}"
        (tmp_path / "net.cfg").write_text("\n".join(text.split()))
        (tmp_path / "net.weights").write_bytes(darknet_weights(arrays, **header))
        model = read_model(tmp_path / "net.cfg")
        onnx.checker.check_model(model)
        return model

    return read


@pytest.fixture
def run(read):
    def run(layers, x, *arrays, **header):
        model = read(layers, x.shape, *arrays, **header)
        y = run_onnx(model, x)
        assert tuple(dim.dim_value for dim in model.graph.output[0].type.tensor_type.shape.dim[1:]) == y.shape[1:]
        return y

    return run
