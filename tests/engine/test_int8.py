"""Calibration, and quantised files from elsewhere."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from PIL import Image

import convolt
from tests.support.calibrating import SAMPLES, X, error, exact, filters, launches, layers_of, model, on_cpu
from tests.support.command_line import succeed
from tests.support.networks import parse, saved


def in_bytes(engine):
    return {name[0] for launch in launches(engine) if launch.work.multiplies_bytes for name in launch.layers}


@pytest.mark.slow
def test_a_calibrated_engine_stays_in_bytes_and_is_saved_and_refitted(gpu, notices):
    with convolt.load(on_cpu(calibration=np.split(SAMPLES, 4), max_batch=2).to_bytes()) as engine:
        assert in_bytes(engine) >= {*"dfil"}
        assert {launch.work.dtype for launch in launches(engine)[:-2]} == {"quint8", "qint8"}
        assert 1e-3 < error(engine(X), exact()) < 0.03
        assert error(engine(X), on_cpu()(X)) < 0.01
        with convolt.load(engine.to_bytes()) as loaded:
            np.testing.assert_array_equal(loaded(X), engine(X))
            loaded.refit(model(gains=0.5))
            assert "keeps the eight-bit ranges" in "".join(notices())
            assert error(loaded(X), exact(gains=0.5)) < 0.04
            loaded.refit(on_cpu(model(gains=8), max_batch=2).to_bytes())
            assert error(loaded(X), exact(gains=8)) < 0.04


def test_the_export_is_a_standard_model_with_the_same_meaning(tmp_path):
    np.save(tmp_path / "samples.npy", SAMPLES)
    flags = "--precision", "int8", "--calibration", tmp_path / "samples.npy", "--device", "cpu"
    succeed("build", saved(model(), tmp_path / "net.onnx"), *flags, "-o", tmp_path / "net.engine")
    succeed("export", tmp_path / "net.engine", "-o", tmp_path / "qdq.onnx")
    exported = onnx.load(tmp_path / "qdq.onnx")
    onnx.checker.check_model(exported, full_check=True)
    assert "one" not in {tensor.name for tensor in exported.graph.initializer}
    np.testing.assert_array_equal(convolt.compile(exported, device="cpu")(X), on_cpu()(X))
    succeed("build", tmp_path / "net.engine", "--precision", "fp32", "--device", "cpu", "-o", tmp_path / "wide.engine")
    np.testing.assert_array_equal(convolt.load(tmp_path / "wide.engine", device="cpu")(X), exact())


def test_a_folder_goes_through_the_engines_own_preprocessing(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (3, 36, 36, 3), np.uint8)
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / f"{number}.png")
    scaling = convolt.Preprocess(fit="stretch", mean=0.5, std=0.25)
    pixels = ((frames / 255 - 0.5) / 0.25).astype("f").transpose(0, 3, 1, 2)
    assert error(on_cpu(calibration=tmp_path, preprocess=scaling)(frames), on_cpu(calibration=pixels)(pixels)) < 0.01
    with pytest.raises(convolt.Error, match="must know how to scale them"):
        on_cpu(calibration=tmp_path)


def test_max_error_keeps_the_most_harmful_layers_in_float16(notices):
    judged = SAMPLES[:16]
    limit = 0.7 * error(on_cpu()(judged), exact(judged))
    engine = on_cpu(max_error=float(limit))
    assert error(engine(judged), exact(judged)) <= limit
    assert 0 < len(layers_of(engine)) < 4
    assert "layers stay in float16, the most harmful first" in "".join(notices())


def test_few_samples_are_warned_of(notices):
    on_cpu(calibration=X)
    assert "only 2 sample(s)" in "".join(notices())
    assert "many passes" not in "".join(notices())
    assert "blank" not in "".join(notices())


def test_blank_samples_are_warned_of_and_give_no_zero_scale(notices):
    assert np.isfinite(on_cpu(calibration=SAMPLES * 0)(X)).all()
    assert "every calibration sample is blank" in "".join(notices())


def test_refit_measures_again_only_with_samples():
    engine, louder = on_cpu(), model(gains=8)
    engine.refit(louder)
    assert error(engine(X), exact(gains=8)) > 0.2
    engine.refit(louder, calibration=SAMPLES)
    assert error(engine(X), exact(gains=8)) < 0.04
    np.testing.assert_array_equal(engine(X), on_cpu(louder)(X))


@pytest.mark.slow
def test_a_module_is_calibrated_from_a_loader_and_refitted_from_its_state_dict():
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    nn, x = torch.nn, torch.from_numpy(X)
    module = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3, bias=False), nn.BatchNorm2d(32)).eval()
    engine = on_cpu(module, inputs=x, calibration=torch.utils.data.DataLoader(torch.from_numpy(SAMPLES), 8))
    with torch.no_grad():
        assert 1e-3 < error(engine(X), module(x).numpy()) < 0.02
        module[2].weight.mul_(-3)
        engine.refit(module.state_dict())
        assert 1e-3 < error(engine(X), module(x).numpy()) < 0.02


def test_a_file_of_the_first_formats_whose_tensors_the_converter_renames():
    old = parse(
        """(float[N, 3, 36, 36] x) => (float[?, ?, ?, ?] y) {
            a = Conv(x, u) b = Upsample<scales = [1., 1., 2., 2.]>(a) y = Conv(b, v) }""",
        **filters(u=(32, 3, 1, 1), v=(32, 32, 1, 1)),
    )
    old.ir_version, old.opset_import[0].version = 3, 7
    old.graph.input.extend(onnx.helper.make_tensor_value_info(x.name, 1, x.dims) for x in old.graph.initializer)
    engine = on_cpu(old)
    assert layers_of(engine) == ["y"]
    assert 1e-3 < engine.verify(X).outputs["y"].error < 0.03


def test_an_old_opset_and_open_sizes():
    old = model(shape="N, 3, H, W")
    old.opset_import[0].version = 11
    next(node for node in old.graph.node if node.op_type == "Resize").input[1] = "none"
    old.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(0, "f"), "none"))
    engine = on_cpu(old, calibration=[SAMPLES, SAMPLES[:, :, :20, :24]])
    assert 1e-3 < error(engine(X), exact()) < 0.03


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration": None}, "needs samples of the input"),
        ({"calibration": []}, "has no samples"),
        ({"calibration": 5}, "calibration is a int"),
        ({"calibration": "absent.cache"}, "no .npy file, .npz file, folder of images or"),
        ({"calibration": [X, X[:, :2]]}, "sample 3: input 'x' must be Nx3x36x36"),
        ({"calibration": [X * np.nan]}, "sample 1: it holds NaN"),
        ({"calibration": np.concatenate([SAMPLES, X * np.inf]), "max_batch": 8}, "sample 21: it holds NaN"),
        ({"calibration": [X * 5e37]}, "makes tensor '.*' NaN or infinite"),
        ({"precision": "fp16"}, "apply only to precision='int8'"),
        ({"max_error": 0}, "give a relative error"),
        ({"target": "sm_60"}, "sm_60 has no 8-bit instructions"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(convolt.Error, match=message):
        on_cpu(**options)


class Reader(quantization.CalibrationDataReader):
    def __init__(self):
        self.samples = iter([{"x": SAMPLES}])

    def get_next(self):
        return next(self.samples, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"per_channel": True, "activation_type": quantization.QuantType.QUInt8},
        {"extra_options": {"ActivationSymmetric": True, "AddQDQPairToWeight": True}, "per_channel": True},
        {"quant_format": quantization.QuantFormat.QOperator, "activation_type": quantization.QuantType.QUInt8},
    ],
    ids=["defaults", "unsigned", "as Model Optimizer", "operators"],
)
def test_files_from_onnx_runtime_need_no_option(gpu, tmp_path, options):
    quantization.quantize_static(saved(model(), tmp_path / "net.onnx"), tmp_path / "q.onnx", Reader(), **options)
    with convolt.compile(tmp_path / "q.onnx", max_batch=2) as engine:
        assert in_bytes(engine) >= {*"dfil"}
        assert error(engine(X), convolt.compile(tmp_path / "q.onnx", device="cpu")(X)) < 0.015
        with pytest.raises(convolt.Error, match="quantised already"):
            on_cpu(tmp_path / "q.onnx")
