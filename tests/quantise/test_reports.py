"""The user can see what eight bits cost."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import convolt
from convolt.analysis.profile.probes import _probes
from convolt.analysis.profile.profiling import measured_kernel
from convolt.base.target import Target
from convolt.compiler.passes import specialise
from convolt.engine.engine import core_of
from convolt.graph.rewrites import optimise
from tests.support.calibrating import SAMPLES, X, error, filters, launches, model, on_cpu
from tests.support.command_line import succeed
from tests.support.networks import parse, saved
from tests.support.profiles import CEILINGS, LARGE, profile_of

pytestmark = pytest.mark.usefixtures("every_layer_gains")


def with_an_outlier():
    """One huge value of `c` leaves few levels for the others, and only those reach the output."""
    network = parse(
        """(float[N, 3, 36, 36] x) => (float[N, 32] y) {
            a = Conv(x, u) b = Conv(a, v) c = Add(b, spike) d = Conv(c, w) e = Tanh(d)
            y = ReduceMean<axes = [2, 3], keepdims = 0>(e) }""",
        **filters(u=(32, 3, 1, 1), v=(32, 32, 1, 1), w=(32, 32, 1, 1)),
        spike=np.float32(np.arange(36 * 36).reshape(36, 36) == 0) * 200,
    )
    return on_cpu(network)


def test_verify_gives_the_agreement_and_ranks_the_layers():
    report = with_an_outlier().verify(X)
    assert list(report.harm) == ["d_node", "b_node"]
    assert report.harm["d_node"] == pytest.approx(report.outputs["y"].error, rel=0.2)
    assert report.harm["b_node"] < report.harm["d_node"] / 5
    assert on_cpu().verify(X).agreement == {"y": 1}
    assert "top-1 agreement" in str(report)
    assert str(report).index("d_node") < str(report).index("b_node")


def test_verify_ranks_the_roundings_of_a_quantised_file():
    report = convolt.compile(core_of(with_an_outlier()).network.model, device="cpu").verify(X)
    assert list(report.harm) == ["c_node/quantise", "a_node/quantise"]
    assert report.harm["a_node/quantise"] < report.harm["c_node/quantise"] / 5
    assert "the reference rounds to eight bits too" in " ".join(report.diagnosis)


@pytest.mark.gpu
def test_the_gpu_ranks_them_as_the_cpu_does(gpu):
    model = core_of(with_an_outlier()).network.model
    with convolt.compile(model) as engine:
        assert engine.verify(X).harm == pytest.approx(convolt.compile(model, device="cpu").verify(X).harm, rel=0.2)


def test_inspect_gives_each_type_the_reasons_and_the_limit(no_kernels, no_gpu, tmp_path):
    np.save(tmp_path / "samples.npy", SAMPLES)
    flags = "--precision", "int8", "--calibration", tmp_path / "samples.npy", "--max-error", 0.007, "--target", "sm_90"
    text = succeed("inspect", saved(model(), tmp_path / "net.onnx"), *flags)
    assert "as it has too few input channels: a_node" in text
    assert "as it would pass max_error: " in text
    assert "int8 to float16" in text
    assert "limit in eight bits" in text


def test_a_quantised_file_has_its_reasons_too(no_kernels):
    engine = convolt.compile(core_of(on_cpu()).network.model, device="cpu", target="sm_90", keep_fp32=["f_node"])
    network = core_of(engine).network
    assert network.why_in_floats(network.main_program().plans[-1]) == {
        "a_node": "the model does not quantise both of its operands",
        "f_node": "it works in float32",
    }
    types = {name: launch.work.type for launch in launches(engine) for name in launch.layers}
    assert [types[f"{name}_node"] for name in "adfil"] == ["float16", "int8", "float32", "int8", "int8"]


def test_a_profile_holds_bytes_against_their_own_limit(no_kernels):
    ceilings, launch = replace(CEILINGS, int8_tops=1400), replace(launches(on_cpu(target="sm_90"))[1], after=())
    kernel = measured_kernel(launch, replace(LARGE, operands=launch.work.operands, saving=2), 100, 100, ceilings)
    assert (kernel.type, kernel.of_limit) == ("int8", 0.5)
    profile = replace(profile_of({"a": (LARGE, 100)}), kernels=(kernel,), ceilings=ceilings, why_in_floats={"z": "why"})
    for text in str(profile), profile.to_html():
        assert "1,400 TOP/s (int8)" in text
        assert "Not in eight bits, as why: z" in text
    assert f"int8 {launch.summary.split()[1]}" in str(profile)


@pytest.mark.parametrize("name", ["sm_90", "sm_61"])
def test_the_probe_of_that_limit_multiplies_bytes(name):
    target = Target.named(name)
    graph = specialise(optimise(_probes(SimpleNamespace(sm_count=4, cache_bytes=2**20), target, True)), target, "fp16")
    assert graph.outputs["int8"].op.operand_type == "qint8"


def test_an_engine_that_was_calibrated_by_a_release_keeps_its_meaning():
    """That release rounded a tensor after a split, where it is now rounded before."""
    kept = dict(np.load(Path(__file__).parent / "released.npz"))
    engine = convolt.load(kept["engine"].tobytes(), device="cpu")
    assert error(engine(kept["x"]), kept["y"]) < 1e-5
    engine.refit(core_of(engine).network.source.model, calibration=kept["x"])
    assert error(engine(kept["x"]), kept["y"]) < 1e-5
