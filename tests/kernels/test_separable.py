"""Mobile blocks, from the rewrite that finds them to the kernel that runs them. Small integers keep all exact."""

from dataclasses import replace

import pytest

from convolt.base.target import Target
from convolt.compiler.nvrtc_library import installed
from convolt.compiler.passes import specialise
from convolt.graph.ops.conv import Conv
from convolt.graph.ops.elementwise import apply
from convolt.graph.ops.separable import SeparableBlock
from convolt.graph.rewrites import optimise
from convolt.runtime import Device
from tests.emulator import register_check
from tests.support.integer_cases import PIXELS, PLANES, Cases


def block(cases, x, wide, outputs, stride=1, pads=((1, 1), (1, 1)), residual=False):
    def biased(y):
        return apply("add", y, cases.constant((1, y.shape[1], 1, 1)))

    def relu6(y):
        return apply("minimum", apply("relu", biased(y)), 6)

    y = relu6(cases.conv(x, wide, (1, 1), Conv())) if wide else x
    y = relu6(cases.conv(y, y.shape[1], (3, 3), Conv((stride, stride), *pads, groups=y.shape[1])))
    y = biased(cases.conv(y, outputs, (1, 1), Conv()))
    return apply("add", y, x) if residual else y


@pytest.mark.parametrize("name", [pytest.param("sm_90", marks=pytest.mark.hopper), "sm_86", "sm_75"])
@pytest.mark.parametrize(("batch", "side"), [(3, 19), pytest.param(16, 75, marks=pytest.mark.gpu)])
def test_a_block_is_one_launch(gpu, monkeypatch, batch, side, name):
    monkeypatch.setattr("convolt.kernels.fused.separable.arrangement._LEAST_BUSY", 0)
    monkeypatch.setattr("convolt.kernels.fused.separable.arrangement._CACHED_ELEMENTS", ())
    cases, target = Cases(batch), Device().adopt(Target.named(name))
    target = replace(target, sm_count=Device().sm_count)
    cases.output(block(cases, cases.input((24, side, side + 2)), 144, 24, residual=True))
    cases.output(block(cases, cases.input((16, side + 14, side)), 96, 24, stride=2))
    cases.output(block(cases, cases.input((32, side, side)), None, 16))
    cases.output(
        block(cases, cases.input((80 if name == "sm_90" else 32, side, 9)), None, 40, stride=2, pads=((0, 0), (1, 1))),
        PLANES,
    )
    cases.output(block(cases, cases.input((8, side, 7), PLANES), 72, 8, residual=True), PIXELS)
    summaries = cases.check(batches=[batch, 1], rewrite=True, target=target)
    assert [summary.split()[:2] for summary in summaries] == [["wgmma" if name == "sm_90" else "mma", "separable"]] * 5


@pytest.mark.parametrize(("name", "batch", "is_fused"), [("sm_90", 1, False), ("sm_90", 4, True), ("sm_86", 1, True)])
def test_a_few_tiles_are_left_to_separate_layers_on_hopper(name, batch, is_fused):
    cases = Cases(batch)
    cases.output(block(cases, cases.input((32, 28, 28)), 192, 32))
    (last,) = specialise(optimise(cases.graph), Target.named(name), "fp16").outputs.values()
    assert isinstance(last.op, SeparableBlock) == is_fused


@pytest.mark.skipif(not any(90 in nvrtc.capabilities for nvrtc in installed()), reason="no NVRTC here knows sm_90")
def test_a_large_patch_is_fetched_without_spilling(monkeypatch):
    def check(sources, target):
        assert [source.file for source in sources] == ["fused/separable/separable.cu"] * 3
        return [register_check.check(source, target) for source in sources]

    monkeypatch.setattr("convolt.compiler.images.build_images", check)
    cases = Cases(32)
    cases.output(block(cases, cases.input((24, 56, 56)), 144, 32, stride=2))
    cases.output(block(cases, cases.input((40, 56, 56)), 120, 40, residual=True))
    cases.output(block(cases, cases.input((96, 56, 56)), 96, 96))
    cases.build(rewrite=True, target=Target.named("sm_90"))


@pytest.mark.tensor_cores
def test_layers_stay_apart_if_their_weights_do_not_fit_or_a_wide_tensor_is_needed(gpu):
    cases = Cases(1)
    cases.output(block(cases, cases.input((64, 7, 7)), 576, 64), PLANES)
    shared = apply("relu", cases.conv(cases.input((8, 7, 7)), 16, (1, 1), Conv()))
    cases.output(shared)
    cases.output(block(cases, shared, None, 8))
    target = replace(Device().target(), sm_count=40)  # which fusions pay depends on it
    kinds = sorted(summary.split()[1] for summary in cases.check(rewrite=True, target=target) if summary != "copy")
    first_block = 3 if target.tier == "hopper" else 2  # elsewhere its expansion joins its depthwise layer
    assert kinds == [*["conv"] * first_block, "conv", "separable"]
