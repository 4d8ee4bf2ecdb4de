"""Ranges from TensorRT's calibration cache."""

import struct

import numpy as np
import pytest

import convolt
from convolt.cpu.widening import rename
from convolt.engine.engine import core_of
from convolt.quantise.names import named
from tests.support.calibrating import SAMPLES, X, error, exact, layers_of, model, on_cpu, reasons_of

pytestmark = pytest.mark.usefixtures("every_layer_gains")

HEADER = "TRT-100300-EntropyCalibration2"


@pytest.fixture(scope="module")
def ranges():
    names = [*"abcdefghijkly"]
    tensors = convolt.compile(model(), device="cpu", outputs=names, max_batch=len(SAMPLES))(SAMPLES)
    return {name: np.abs(x).max() for name, x in zip(names, tensors, strict=True)} | {"x": np.abs(SAMPLES).max()}


@pytest.fixture
def cache(tmp_path):
    def write(ranges, *more, header=HEADER):
        lines = [f"{name}: {struct.unpack('>I', struct.pack('>f', x / 127))[0]:x}" for name, x in ranges.items()]
        (tmp_path / "net.cache").write_text("\r\n".join([header, *lines, *more, ""]))
        return tmp_path / "net.cache"

    return write


def test_its_ranges_are_used_and_a_relu_needs_no_sign(ranges, cache):
    own = {f"(Unnamed Layer* {n}) [Constant]_output": 0 for n in range(9)}
    engine = on_cpu(calibration=cache(ranges | own))
    tensors = core_of(engine).network.source.tensors
    np.testing.assert_allclose(tensors[named("scale", "e")], ranges["e"] / 255, rtol=1e-6)
    np.testing.assert_allclose(tensors[named("scale", "i")], ranges["i"] / 127, rtol=1e-6)
    assert layers_of(engine) == [*"dfil"]
    assert 1e-3 < error(engine(X), exact()) < 0.03
    engine.refit(model(), calibration=cache({name: x / 4 for name, x in ranges.items()}))
    assert error(engine(X), exact()) > 0.2


@pytest.mark.parametrize(
    "header", ["TRT-5105-EntropyCalibration", "TRT-8602-MinMaxCalibration", "TRT-8XXX-LegacyCalibration"]
)
def test_other_calibrators_odd_names_and_scales_that_are_not_needed(ranges, cache, header):
    network, names = model(), {"c": "conv1/convolution:0", "e": "a name: 12"}
    rename(network.graph, names)
    more = "ONNXTRT_Broadcast_3_output: 0", "", "y: 7F800000"
    path = cache({names.get(name, name): x for name, x in ranges.items()}, *more, header=header)
    np.testing.assert_array_equal(on_cpu(network, calibration=path)(X), on_cpu(calibration=cache(ranges))(X))


def test_a_caffe_blob_is_what_its_last_layer_leaves(cache, tmp_path):
    (tmp_path / "net.prototxt").write_text(
        """input: "data" input_shape { dim: 1 dim: 3 dim: 36 dim: 36 }
        layer { name: "one" type: "Convolution" bottom: "data" top: "a"
                convolution_param { num_output: 32 kernel_size: 1 } }
        layer { name: "relu" type: "ReLU" bottom: "a" top: "a" }
        layer { name: "two" type: "Convolution" bottom: "a" top: "b"
                convolution_param { num_output: 32 kernel_size: 3 } }"""
    )
    path = cache({"data": 1, "(Unnamed Layer* 0) [Convolution]_output": 9, "a": 5, "b": 7})
    engine = on_cpu(tmp_path / "net.prototxt", random_weights=True, calibration=path)
    np.testing.assert_allclose(core_of(engine).network.source.tensors[named("scale", "relu/Relu")], 5 / 255, rtol=1e-6)


def test_open_sizes_and_a_cut(ranges, cache):
    assert layers_of(on_cpu(model(shape="N, 3, H, W"), calibration=cache(ranges), outputs=["f"])) == ["d", "f"]


def test_a_layer_with_no_range_stays_in_floats(ranges, cache, notices):
    engine = on_cpu(calibration=cache({name: x for name, x in ranges.items() if name != "e"}))
    assert reasons_of(engine)["f"] == "no_range"
    assert "has no range for 1 tensor(s), such as 'e'" in "".join(notices())


def test_bad_caches(ranges, cache):
    for contents, options, message in (
        ((ranges | {f"layer{n}": 1 for n in range(9)},), {}, "for another model: this one lacks 9 of its 23 tensors"),
        (({"x": 1, "y": 1},), {}, "for another model: it lacks . of the . tensors"),
        ((ranges, "e 3c010a14"), {}, "line 16 of .* is not a tensor and its scale"),
        ((ranges, "e: 7f800000"), {}, "gives tensor 'e' the range inf"),
        ((ranges,), {"max_error": 0.1}, "max_error needs samples"),
    ):
        with pytest.raises(convolt.Error, match=message):
            on_cpu(calibration=cache(*contents), **options)
