import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import convolt
from convolt.cpu.session import Session
from tests.support.models import model_path
from tests.support.networks import conv_model, conv_result, numbers, parse


@pytest.mark.parametrize("batch", [1, 2, 3, 7])
def test_a_batch_that_is_baked_in_runs_in_groups(batch):
    model = parse("(float[3, 2, 4] x) => (float[6, 4] y) { r = Reshape(x, s) y = Neg(r) }", s=[6, 4])
    x = numbers(batch, 2, 4)
    (y,) = Session(model).run_samples([x], [True], [True])
    assert_array_equal(y, -x.reshape(-1, 4))


def test_declared_shapes_are_not_folded_into_the_graph():
    model = parse("(float[1, 4] x) => (int64[2] y) { r = Relu(x) y = Shape(r) }")
    model = onnx.shape_inference.infer_shapes(model)
    before = model.SerializeToString()
    assert Session(model).run([numbers(1, 9)])[0].tolist() == [1, 9]
    assert model.SerializeToString() == before


def test_a_file_from_the_newest_onnx_runs():
    model, x = conv_model(), numbers(1, 3, 4, 5)
    model.ir_version = onnx.IR_VERSION
    assert_array_equal(Session(model).run([x])[0], conv_result(x))


def test_its_failures_are_convolts(capfd):
    with pytest.raises(convolt.Error, match=r"ONNX Runtime.*cannot load.*Mystery"):
        Session(parse("(float[1] x) => (float[1] y) { y = Mystery(x) }"))
    with pytest.raises(convolt.Error, match=r"cannot run.*channels"):
        Session(conv_model()).run([numbers(1, 2, 4, 5)])
    assert capfd.readouterr().err == ""


def test_a_real_model_for_one_sample_takes_many():
    x = np.random.default_rng(0).random((5, 1, 28, 28), np.float32)
    engine = convolt.compile(model_path("onnx/mnist.onnx"), max_batch=4, device="cpu")
    assert_allclose(engine(x), np.concatenate([engine(sample[None]) for sample in x]))
    assert engine(x).shape == (5, 10)
