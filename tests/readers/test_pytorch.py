import copy
import logging
from collections import namedtuple

import numpy as np
import onnx
import pytest

from convolt.base.errors import Error
from convolt.readers import read_model
from convolt.readers.builder import IR_VERSION, OPSET
from tests.support.reading import declared, noise, run_onnx

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

FIXED = {"x": ((1, 3, 8, 8), "float32")}
OPEN = {"x": ((1, 3, None, None), "float32")}


@pytest.fixture(autouse=True)
def _by_the_exporter(monkeypatch):
    monkeypatch.setattr("convolt.readers.pytorch.read_plain", lambda *_: None)


class ConvThen(nn.Module):
    def __init__(self, rest=lambda y: y):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.norm, self.drop, self.rest = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), rest
        self.norm.running_mean.normal_()

    def forward(self, image):
        return self.rest(self.drop(self.norm(self.conv(image))))


def in_eval_mode(module, x):
    return copy.deepcopy(module).float().eval()(torch.from_numpy(x).float()).detach().numpy()


def test_a_training_module_is_read_as_in_eval_mode_quietly_and_left_untouched(capfd):
    module = ConvThen(lambda y: y.view(y.size(0), -1) if y.size(0) else y)
    before = copy.deepcopy(module.state_dict())
    model = read_model(module, examples=FIXED)

    assert capfd.readouterr() == ("", "")
    assert all(part.training for part in module.modules())
    assert module.conv.weight.requires_grad
    assert all(torch.equal(value, before[name]) for name, value in module.state_dict().items())
    onnx.checker.check_model(model)
    assert (model.opset_import[0].version, model.ir_version) == (OPSET, IR_VERSION)
    assert {"conv.weight", "norm.weight", "norm.running_var"} <= {tensor.name for tensor in model.graph.initializer}
    assert {"conv/Conv", "norm/BatchNormalization"} <= {node.name for node in model.graph.node}
    assert __file__.encode() not in model.SerializeToString()
    assert declared(model.graph.input) == {"x": ("batch", 3, 8, 8)}
    assert list(declared(model.graph.output)) == ["output"]
    x = noise(3, 3, 8, 8)
    np.testing.assert_allclose(run_onnx(model, x), in_eval_mode(module, x), atol=1e-5)


def test_height_and_width_are_open_on_request():
    module = ConvThen(lambda y: F.interpolate(F.max_pool2d(y, 2), size=y.shape[2:], mode="bilinear"))
    x = noise(2, 3, 11, 14)
    np.testing.assert_allclose(run_onnx(read_model(module, examples=OPEN), x), in_eval_mode(module, x), atol=1e-5)


@pytest.mark.parametrize(("dtype", "exported"), [("float16", "float16"), ("bfloat16", "float32")])
def test_a_module_keeps_its_dtype(dtype, exported):
    module = ConvThen().to(getattr(torch, dtype))
    x = noise(1, 3, 8, 8).astype(exported)
    y = run_onnx(read_model(module, examples=FIXED), x)
    assert (module.conv.weight.dtype, y.dtype) == (getattr(torch, dtype), exported)
    np.testing.assert_allclose(y, in_eval_mode(module, x), atol=1e-2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs PyTorch with a GPU")
def test_a_cuda_module_stays_on_the_gpu():
    module, x = ConvThen().cuda().to(memory_format=torch.channels_last), noise(1, 3, 8, 8)
    y = run_onnx(read_model(module, examples=FIXED), x)
    assert module.conv.weight.is_cuda
    np.testing.assert_allclose(y, in_eval_mode(module.cpu(), x), atol=1e-5)


@pytest.mark.parametrize("rest", [lambda y: y * 2 if y.shape[0] < 8 else y, lambda y: y.view(len(y), -1)])
def test_the_batch_is_fixed_where_the_code_depends_on_it(rest):
    assert declared(read_model(ConvThen(rest), examples=FIXED).graph.input) == {"x": (1, 3, 8, 8)}


def test_an_open_size_that_the_code_fixes_is_refused():
    with pytest.raises(Error, match="axis 3 of 'x' cannot be open"):
        read_model(ConvThen(lambda y: y / int(y.shape[3])), examples=OPEN)


def test_a_branch_on_an_open_size_is_mentioned(caplog):
    with caplog.at_level(logging.WARNING, "convolt"):
        read_model(ConvThen(lambda y: F.pad(y, (0, 1)) if y.shape[3] % 2 else y), examples=OPEN)
    assert "test_pytorch.py" in caplog.text
    assert "tests an open size" in caplog.text


def test_inputs_go_by_argument_name_and_outputs_take_their_keys():
    Pair = namedtuple("Pair", "sum twice")

    class Difference(nn.Module):
        def forward(self, left, unused=None, right=None):
            return {"difference": left - right, "more": Pair(left + right, 2 * left)}

    model = read_model(Difference(), examples={"right": ((1, 2), "float32"), "left": ((1, 2), "float32")})
    assert list(declared(model.graph.input)) == ["right", "left"]
    assert list(declared(model.graph.output)) == ["difference", "more.sum", "more.twice"]
    right, left = noise(2, 3, 2)
    np.testing.assert_array_equal(run_onnx(model, right, left)[0], left - right)


def test_wrappers_and_variadic_arguments_are_seen_through():
    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = ConvThen()

        def forward(self, *args, **kwargs):
            return self.inner(*args, **kwargs)

    module, x = Wrapper(), noise(2, 3, 8, 8)
    model = read_model(nn.DataParallel(module), examples=FIXED)
    np.testing.assert_allclose(run_onnx(model, x), in_eval_mode(module.cpu(), x), atol=1e-5)


@pytest.mark.parametrize(
    ("rest", "examples", "message"),
    [
        (None, None, "ConvThen: .* needs its input's shape"),
        (None, {"x": ((1, 5, 8, 8), "float32")}, "could not export it for an input of 1x5x8x8: .*channels"),
        (lambda y: y if y.sum() > 0 else -y, FIXED, "(?s)could not export .* branch on a tensor's values"),
    ],
)
def test_failures_are_quiet_errors(rest, examples, message, capfd):
    with pytest.raises(Error, match=message):
        read_model(ConvThen(rest or (lambda y: y)), examples=examples)
    assert capfd.readouterr() == ("", "")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_converted", [False, True])
def test_a_quantised_module_is_told_the_way_out_which_works(is_converted, tmp_path):
    ao, x = torch.ao.quantization, torch.from_numpy(noise(1, 3, 8, 8))
    module = ao.QuantWrapper(nn.Conv2d(3, 4, 3))
    module.qconfig = ao.get_default_qat_qconfig()
    ao.prepare_qat(module, inplace=True)(x)
    module.eval().apply(ao.disable_observer)
    converted = ao.convert(module)
    with pytest.raises(Error, match=r"It is quantised \(quant\S* is a \w*Quantize\).*dynamo=False"):
        read_model(converted if is_converted else module, examples=FIXED)
    torch.onnx.export(converted, x, tmp_path / "model.onnx", dynamo=False)
    wanted = converted(x).numpy()
    found = run_onnx(read_model(tmp_path / "model.onnx"), x.numpy())
    np.testing.assert_allclose(found, wanted, atol=np.ptp(wanted) / 100)  # a level may flip


def test_a_module_that_returns_nothing_is_told_so():
    class Forgetful(torch.nn.Module):
        def forward(self, x):
            x.relu()

    with pytest.raises(Error, match="Forgetful: its forward returns no tensor"):
        read_model(Forgetful(), examples={"x": ((1, 2), "float32")})


@pytest.mark.slow
def test_a_scatter_takes_a_mean_with_or_without_the_old_value():
    class Means(nn.Module):
        def forward(self, x):
            index = (x > 0).long()
            sources = (x, True), (x, False), ((9 * x).long(), False)
            return tuple(y.scatter_reduce(3, index, y + 1, "mean", include_self=own) for y, own in sources)

    x = noise(2, 3, 8, 8)
    for got, expected in zip(run_onnx(read_model(Means(), examples=FIXED), x), Means()(torch.tensor(x)), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-6)
