"""The weightless networks, with seeded weights that go through a real weights file to both readers."""

from collections import defaultdict

import numpy as np
import onnx
import pytest

from convolt.readers import read_model
from tests.support.caffemodel import caffemodel
from tests.support.models import model_path
from tests.support.reading import darknet_weights, noise, relative_error, run_onnx, stored
from tests.support.weightless import WEIGHTLESS

cv2 = pytest.importorskip("cv2")
pytestmark = pytest.mark.skipif(not hasattr(cv2.dnn, "readNetFromCaffe"), reason="OpenCV 5 dropped these readers")

FLOATS = {
    "darknet/darknet53.cfg": 41645640,
    "darknet/yolov2.cfg": 50983561,
    "darknet/yolov3.cfg": 62001757,
    "darknet/yolov3-spp.cfg": 63052381,
    "darknet/yolov3-tiny.cfg": 8858734,
    "darknet/yolov4.cfg": 64429405,
    "darknet/yolov4-tiny.cfg": 6062814,
}


def cases(folder):
    is_small = {name: any(word in name for word in ("tiny", "mobilenet", "googlenet")) for name in WEIGHTLESS}
    names = [name for name in WEIGHTLESS if name.startswith(folder)]
    return [pytest.param(name, marks=() if is_small[name] else pytest.mark.slow) for name in names]


def seeded_layers(path, roles):
    """Layer: its arrays, in the order of `roles`."""
    layers = defaultdict(dict)
    for name, array in stored(read_model(path, random_weights=True)).items():
        layer, _, role = name.rpartition(".")
        if role in roles:
            layers[layer][role] = array
    return {layer: {role: arrays[role] for role in roles if role in arrays} for layer, arrays in layers.items()}


def run_well_inside_float16(model, x):
    """The model's output. On the way, the seeded weights must keep every activation far from both ends of float16."""
    products = [node.output[0] for node in model.graph.node if node.op_type in ("Conv", "Gemm")]
    (output,) = model.graph.output
    inner = [name for name in products if name != output.name]
    model.graph.output.extend(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in inner)
    results = dict(zip([output.name, *inner], run_onnx(model, x), strict=True))
    assert max(abs(results[name]).max() for name in products) < 65504 / 255  # so pixels from 0 to 255 fit too
    assert min(results[name].std() for name in products) > 0.02
    return results[output.name]


def run_opencv(net, x):
    net.setInput(x)
    return net.forward(net.getUnconnectedOutLayersNames())


@pytest.fixture
def weights(tmp_path):
    yield tmp_path / "weights"
    (tmp_path / "weights").unlink(missing_ok=True)  # up to 540 MB, and pytest keeps its folders


@pytest.mark.parametrize("name", cases("caffe"))
def test_caffe(name, weights):
    path, x = model_path(name), noise(*WEIGHTLESS[name])
    layers = {}
    for layer, arrays in seeded_layers(path, ("weight", "scale", "bias", "mean", "variance")).items():
        blobs = [array if role == "weight" else array.ravel() for role, array in arrays.items()]
        layers[layer] = [2 * blobs[0], 2 * blobs[1], [2.0]] if "mean" in arrays else blobs
    deploy = path
    if name == "caffe/fcn_alexnet.prototxt":  # OpenCV reads no training net; the deploy net renames two layers
        deploy = model_path("caffe/fcn_alexnet.deploy.prototxt")
        layers.update({f"{layer}_21classes": layers[layer] for layer in ("score_fr", "upscore")})
    weights.write_bytes(caffemodel(layers))
    del layers

    y = run_well_inside_float16(read_model(path, weights=weights), x)
    (expected,) = run_opencv(cv2.dnn.readNetFromCaffe(str(deploy), str(weights)), x)
    assert relative_error(y, expected) < 1e-4
    assert y.std() > 0.1 * abs(y.mean())


@pytest.mark.parametrize("name", cases("darknet"))
def test_darknet(name, weights):
    path, x = model_path(name), noise(*WEIGHTLESS[name])
    layers = seeded_layers(path, ("bias", "scale", "mean", "variance", "weight"))
    weights.write_bytes(darknet_weights(array for arrays in layers.values() for array in arrays.values()))
    assert weights.stat().st_size == 20 + 4 * FLOATS[name]

    (y,) = run_well_inside_float16(read_model(path, weights=weights), x)
    expected = np.concatenate(run_opencv(cv2.dnn.readNetFromDarknet(str(path), str(weights)), x))
    tolerance = 1e-3  # OpenCV's batch norm has an epsilon of 1e-6
    if y.ndim == 1:
        assert relative_error(y, expected.ravel()) < tolerance
        return
    for field in range(5):
        assert relative_error(y[:, field], expected[:, field]) < tolerance
    is_kept = expected[:, 5:] > 0  # OpenCV multiplies by the objectness, and zeroes low scores
    np.testing.assert_allclose((y[:, 4:5] * y[:, 5:])[is_kept], expected[:, 5:][is_kept], atol=tolerance)
    assert is_kept.any() or "yolov2" in name  # a softmax over 80 random classes leaves only low scores
