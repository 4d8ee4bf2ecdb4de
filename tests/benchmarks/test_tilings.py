"""The chooser may take any candidate, so each kind must compile."""

import pytest

from benchmarks.tiles.layers import Layer
from benchmarks.tiles.sweep import build, time_one_launch
from convolt.base.target import Target
from convolt.compiler.nvrtc import compile_kernel
from convolt.kernels.conv.hopper.candidates import candidates
from convolt.kernels.conv.hopper.lowering import call_for
from convolt.runtime import Device

HOPPER = Target.named("sm_90")


@pytest.mark.gpu
@pytest.mark.hopper
def test_a_layer_is_timed(gpu):
    layer = Layer(2, 8, 8, 16, 16, 1, 1, residual=False, prologue="gate")
    program, _ = build("hopper", layer, candidates(layer.lowered(HOPPER, {}).problem, HOPPER)[0])
    assert time_one_launch(program, Device()) > 0


@pytest.mark.parametrize("side", [28, 160])
def test_the_largest_tiles_of_every_shape_assemble(side):
    layer = Layer(1, side, side, 128, 256, 1, 1, residual=False).lowered(HOPPER, {})
    largest = [each for each in candidates(layer.problem, HOPPER) if each.tiling.sums > 96 and each.tiling.split == 1]
    assert len(largest) >= 4
    for schedule in largest:
        assert "Performance Loss" not in compile_kernel(call_for(layer, schedule).source, HOPPER).log
