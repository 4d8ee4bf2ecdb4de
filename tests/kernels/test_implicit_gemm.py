"""Both tensor-core convolutions against the NumPy meaning. Small integers make every comparison exact."""

import random
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest

from convolt.base.errors import Error
from convolt.base.target import Target
from convolt.graph.graph import Graph
from convolt.graph.node import graph_input, weight
from convolt.graph.ops.conv import Conv
from convolt.graph.ops.conv_transpose import ConvTranspose
from convolt.graph.ops.elementwise import apply
from convolt.graph.ops.formula import Formula, Step
from convolt.graph.ops.views import Concat, Slice
from convolt.kernels.conv.implicit_gemm.schedule import Walk
from convolt.runtime import Device
from tests.support.integer_cases import FLOAT_PIXELS, PIXELS, PLANES, STORAGES, Cases
from tests.support.prologue_cases import NORM, with_prologue
from tests.support.running import build, play


def layer(cases, x, outputs, size, op=None, residual=False):
    pads = (size[0] // 2, size[1] // 2)
    return cases.finished(cases.conv(x, outputs, size, op or Conv((1, 1), pads, pads)), residual)


class Kernel:
    def __init__(self, name, monkeypatch):
        self.target = replace(Target.named(name), sm_count=Device().sm_count)
        self.package, self.monkeypatch = f"convolt.kernels.conv.{self.target.tier}", monkeypatch

    def choose_with(self, pick):
        candidates = import_module(f"{self.package}.candidates").candidates
        self.monkeypatch.setattr(f"{self.package}.chooser.ranked", lambda *job: [pick(candidates(*job))])

    def check(self, cases, **options):
        summaries = cases.check(target=self.target, **options)
        instruction = "wgmma" if self.target.tier == "hopper" else "mma"
        assert {summary.split()[0] for summary in summaries if "conv" in summary} == {instruction}
        return summaries


@pytest.fixture(params=[pytest.param("sm_90", marks=pytest.mark.hopper), "sm_86", "sm_75"])
def kernel(request, gpu, monkeypatch):
    return Kernel(request.param, monkeypatch)


HOPPER_FEATURES = {
    "linear": lambda s, t: t.walk == Walk.LINEAR and t.split == 1 and t.warpgroups == 2,
    "patch": lambda s, t: t.walk == Walk.PATCH and t.warpgroups == t.blocks == 2,
    "strip": lambda s, t: t.walk == Walk.STRIP and t.split == 1 and t.resident == 2,
    "lines": lambda s, t: t.walk == Walk.LINES and t.split == 1 and t.blocks == 2,
    "split": lambda s, t: t.split == 2 and t.columns > 32,
    "teams": lambda s, t: t.teams == 2,
}
MMA_FEATURES = {
    "linear": lambda s, t: t.walk == Walk.LINEAR and t.blocks == 4,
    "patch": lambda s, t: t.walk == Walk.PATCH and t.slot_taps > 1,
    "strip": lambda s, t: t.walk == Walk.STRIP and t.warps_across == 2,
    "slices": lambda s, t: t.slices == 4,
    "late residual": lambda s, t: s.pipeline.late_residual or not s.problem.has_residual,
}


@pytest.mark.parametrize(
    ("kernel", "feature"),
    [
        *(pytest.param("sm_90", feature, marks=pytest.mark.hopper) for feature in HOPPER_FEATURES),
        *((name, feature) for name in ("sm_86", "sm_75") for feature in MMA_FEATURES),
    ],
    indirect=["kernel"],
)
def test_each_kind_of_tiling(kernel, monkeypatch, feature):
    has_feature = (HOPPER_FEATURES if kernel.target.tier == "hopper" else MMA_FEATURES)[feature]
    kernel.target = replace(kernel.target, sm_count=4)
    kernel.choose_with(lambda schedules: next(s for s in schedules if has_feature(s, s.tiling)))
    monkeypatch.setattr(f"{kernel.package}.candidates._is_sensible", lambda _: True)
    side = 5 if feature == "split" else 13
    cases = Cases(batch=2 if feature == "split" else 3)
    cases.output(layer(cases, cases.input((128, side, side + 2)), 64, (3, 3), residual=True))
    cases.output(layer(cases, cases.input((100, side, side)), 48, (3, 2), Conv((1, 1), (1, 1), (1, 0))), PLANES)
    cases.check(batches=[cases.batch, 1], target=kernel.target)


@pytest.mark.parametrize("kernel", [pytest.param("sm_90", marks=pytest.mark.hopper)], indirect=True)
@pytest.mark.parametrize(("channels", "slot_taps", "blocks"), [(128, 9, 2), (64, 9, 4), (256, 3, 4)])
def test_a_long_slot_of_filters_takes_several_steps(kernel, monkeypatch, channels, slot_taps, blocks):
    kernel.target = replace(kernel.target, sm_count=1)
    kernel.choose_with(
        lambda every: next(s for s in every if (s.rings.slot_taps, s.tiling.blocks) == (slot_taps, blocks))
    )
    monkeypatch.setattr(f"{kernel.package}.candidates._is_sensible", lambda _: True)
    cases = Cases(batch=3)
    cases.output(layer(cases, cases.input((channels, 13, 15)), 64, (3, 3)))
    kernel.check(cases)


def random_case(cases, rng):
    groups = rng.choice([1, 1, 1, 2, 3])
    channels, outputs = rng.choice([2, 3, 8, 16, 20, 24, 40, 72, 128]), rng.choice([1, 5, 8, 24, 40, 64, 100, 136])
    size, dilations = [rng.choice([1, 1, 2, 3, 3, 5]) for _ in "yx"], [rng.choice([1, 1, 1, 2]) for _ in "yx"]
    strides = rng.choice([(1, 1), (1, 1), (1, 1), (2, 2), (2, 1), (3, 4)])
    before, after = ([rng.randrange(extent + 1) for extent in size] for _ in range(2))
    image = [(extent - 1) * step + rng.randrange(1, 14) for extent, step in zip(size, dilations, strict=True)]
    x = cases.input((channels * groups, *image), rng.choice([PIXELS, PIXELS, PLANES]))
    op = Conv(strides, tuple(before), tuple(after), tuple(dilations), groups)
    cases.output(layer(cases, x, outputs * groups, size, op, rng.random() < 0.4), rng.choice([PIXELS, PIXELS, PLANES]))


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.gpu) for seed in range(2, 24))])
def test_random_geometry_with_random_tilings(kernel, seed):
    rng = random.Random(seed)
    kernel.choose_with(rng.choice)
    cases = Cases(batch=3, seed=seed)
    for _ in range(10):
        random_case(cases, rng)
    kernel.check(cases, batches=[3, 2])


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(8))
def test_many_tiles_for_each_block(kernel, seed):
    rng = random.Random(seed)
    kernel.choose_with(rng.choice)
    cases = Cases(batch=24, seed=seed)
    for channels, outputs, size in (64, 64, 3), (64, 256, 1), (192, 128, 3), (3, 32, 5), (320, 96, 1):
        cases.output(layer(cases, cases.input((channels, 45, 50)), outputs, (size, size), residual=seed % 2))
    kernel.check(cases)


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.gpu) for seed in range(2, 8))])
def test_prologues(kernel, seed):
    kernel.choose_with(random.Random(seed).choice)
    cases = Cases(batch=5 if seed < 6 else 700, seed=seed)
    with_prologue(cases, 24, 24, (7, 7), [PIXELS])
    with_prologue(cases, 200, 40, (6, 11), [None, None])
    with_prologue(cases, 256, 128, (5, 7), [FLOAT_PIXELS, None])
    with_prologue(cases, 8, 8, (20, 15), [])
    with_prologue(cases, 16, 16, (6, 6), [PIXELS, None], PLANES)
    assert all("prologue" in summary for summary in kernel.check(cases, batches=[cases.batch, 2]))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.gpu) for seed in range(1, 8))])
def test_gates_after_the_product(kernel, seed):
    kernel.choose_with(random.Random(seed).choice)
    cases = Cases(batch=5 if seed < 6 else 700, seed=seed)
    for outputs, size, groups, sides in (
        (24, 1, 1, (7, 7)),
        (136, 1, 1, (6, 11)),
        (32, 3, 2, (5, 7)),
        (64, 3, 1, (9, 8)),
    ):
        conv = cases.conv(
            cases.input((32, *sides)), outputs, (size, size), Conv((1, 1), *[(size // 2,) * 2] * 2, groups=groups)
        )
        cases.output(conv.op(*conv.inputs, cases.input((outputs, 1, 1)), cases.input(conv.shape[1:]), epilogue=NORM))
    kernel.check(cases, batches=[cases.batch, 2])


def test_stems_read_the_callers_layout_and_dtype(kernel):
    cases = Cases(batch=1)
    cases.output(layer(cases, cases.input((3, 37, 30), PLANES), 64, (7, 7), Conv((2, 2), (3, 3), (3, 3))))
    cases.output(layer(cases, cases.input((3, 40, 35)), 24, (11, 11), Conv((4, 4), (5, 5), (5, 5))))
    cases.output(layer(cases, cases.input((1, 20, 19)), 32, (3, 3)))
    assert all("gather" in summary for summary in kernel.check(cases))


@pytest.mark.parametrize("kernel", [pytest.param("sm_90", marks=pytest.mark.hopper)], indirect=True)
@pytest.mark.parametrize(("crews", "teams"), [(2, 1), (4, 1), (4, 2)])
def test_crews_of_warps_gather_tiles_in_turn(kernel, crews, teams):
    kernel.target = replace(kernel.target, sm_count=Device().sm_count // 4)
    kernel.choose_with(lambda every: next(s for s in every if (s.gather_crews, s.tiling.teams) == (crews, teams)))
    cases = Cases(batch=Device().sm_count)
    cases.output(layer(cases, cases.input((3, 90, 67), PLANES), 32, (7, 7), Conv((2, 2), (3, 3), (3, 3))))
    kernel.check(cases, batches=[cases.batch, 1])


@pytest.mark.parametrize("kernel", [pytest.param("sm_90", marks=pytest.mark.hopper)], indirect=True)
@pytest.mark.parametrize("outputs", [64, 80, 96, 112])
def test_each_tile_gets_the_bias_of_its_own_columns(kernel, monkeypatch, outputs):
    """Whether a block keeps its columns depends on the numbers of column tiles and of blocks."""
    monkeypatch.setattr(f"{kernel.package}.candidates._is_sensible", lambda _: True)
    kernel.choose_with(lambda every: next(s for s in every if s.tiling.columns == 16 and not s.filters_stay))
    cases = Cases(batch=Device().sm_count // 2)
    cases.output(layer(cases, cases.input((192, 9, 11), largest=1), outputs, (3, 3)))
    kernel.check(cases)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.gpu) for seed in range(1, 4))])
def test_pixels_that_are_not_aligned_go_through_shared_memory(kernel, seed):
    cases, staged = Cases(batch=3, seed=seed), []

    def pick(schedules):
        staged.append(schedules[0].problem.stages_results)
        return cases.pick(schedules)

    kernel.choose_with(pick)
    x = cases.input((32, 7, 9), largest=1)
    cases.output(layer(cases, x, 255, (1, 1)))
    cases.output(layer(cases, x, 42, (3, 3), Conv((1, 1), (1, 1), (1, 1), (1, 1), 2)), FLOAT_PIXELS)
    kernel.check(cases, batches=[1, 3])
    assert set(staged) == {True}


def test_geometry_that_tma_cannot_describe(kernel):
    cases = Cases(batch=1)
    cases.output(layer(cases, cases.input((16, 30, 25)), 16, (2, 2), Conv((9, 11))))
    cases.output(layer(cases, cases.input((8, 3, 4)), 8, (1, 1), Conv((8, 8), (130, 0), (0, 140))))
    assert {"gather" in summary for summary in kernel.check(cases)} == {kernel.target.tier == "hopper"}


def test_a_filter_with_more_taps_than_a_word_has_bits(kernel):
    kernel.choose_with(lambda schedules: next(s for s in schedules if s.tiling.walk == Walk.LINEAR))
    cases = Cases(batch=1)
    cases.output(layer(cases, cases.input((8, 20, 9), largest=1), 8, (31, 5)))
    assert len(kernel.check(cases)) == 1


@pytest.mark.hopper
def test_long_products_with_three_warpgroups(gpu, monkeypatch):
    def pick(schedules):
        return max((s for s in schedules if s.tiling.warpgroups == 3), key=lambda s: s.tiling.columns)

    kernel, cases = Kernel("sm_90", monkeypatch), Cases(batch=3)
    kernel.target = replace(kernel.target, sm_count=2)
    kernel.choose_with(pick)
    cases.output(layer(cases, cases.input((456, 9, 19), largest=1), 376, (1, 1), residual=True))
    (summary,) = kernel.check(cases, batches=[1, 3])
    assert "192x192" in summary


def test_operands_of_any_shape_and_views_on_both_sides(kernel):
    cases = Cases()
    x = cases.input((40, 6, 7), largest=1)
    operands = [cases.input((24, 1, 1), PLANES), cases.input((1, 6, 7)), cases.constant((1, 24, 6, 7))]
    total = Formula(4, tuple(Step("add", pair, "float32") for pair in ((0, 1), (4, 2), (5, 3))))
    plain = cases.conv(Slice(1, 8, 24)(x), 24, (1, 1), Conv())
    first = plain.op(*plain.inputs, *operands, epilogue=total)
    joined = Concat(1)(layer(cases, x, 12, (1, 1)), first, layer(cases, Slice(1, 3, 9)(x), 5, (1, 1)))
    cases.output(layer(cases, joined, 16, (1, 1)), PLANES)
    assert len(kernel.check(cases)) == 4


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.gpu) for seed in range(1, 6))])
def test_a_transposed_convolution_is_one_launch(kernel, seed):
    kernel.choose_with(random.Random(seed).choice)
    cases = Cases(seed=seed)
    for outputs in 1, 3, 8, 12, 32, 40:
        groups, strides = cases.pick([1, 1, 2]), cases.pair(1, 3)
        op = ConvTranspose(strides, cases.pair(-1, 2), cases.pair(-1, 2), groups=groups)
        x = cases.input((32 * groups, *cases.pair(6, 9)))
        cases.output(layer(cases, x, groups * outputs, cases.pair(1, 5), op, outputs % 3 == 0), cases.pick(STORAGES))
    assert [summary.split()[1] for summary in kernel.check(cases, batches=[2, 1], rewrite=True)] == ["deconv"] * 6


@pytest.mark.parametrize("kernel", ["sm_86", "sm_75"], indirect=True)
def test_a_large_transposed_convolution_of_a_few_float_channels_has_a_kernel(kernel):
    kernel.target = replace(kernel.target, sm_count=1)
    cases = Cases()
    cases.output(cases.conv(cases.input((16, 1, 200), FLOAT_PIXELS), 32, (1, 16), ConvTranspose((1, 2))))
    cases.output(layer(cases, cases.input((16, 12, 14), FLOAT_PIXELS), 64, (3, 3), ConvTranspose(dilations=(2, 2))))
    assert all("gather" in summary for summary in kernel.check(cases, rewrite=True))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.gpu) for seed in range(1, 4))])
def test_a_large_concatenation_is_read_as_its_two_parts(kernel, monkeypatch, seed):
    kernel.choose_with(random.Random(seed).choice)
    monkeypatch.setattr("convolt.compiler.passes.joined_convs._WORTH_FREEING", 0)
    cases = Cases(seed=seed)
    for size in 1, 3:
        joined = Concat(1)(cases.input((64, 9, 11), largest=1), cases.input((192, 9, 11), largest=1))
        cases.output(layer(cases, joined, 32, (size, size)))
    assert len(kernel.check(cases, batches=[2, 1], rewrite=True)) == 2


def test_a_nan_sample_changes_no_other(kernel):
    cases = Cases(batch=3)
    cases.output(layer(cases, layer(cases, cases.input((20, 5, 5)), 20, (3, 3)), 8, (3, 3)), PLANES)
    cases.arrays["x0"][1] = np.nan
    np.testing.assert_equal(play(cases.build(target=kernel.target), cases.arrays), cases.graph.evaluate(cases.arrays))


def test_a_weight_too_large_for_float16_is_named(kernel):
    x = graph_input("x", (1, 8, 4, 4), "float32", True)
    y = Conv()(x, apply("multiply", weight("w", np.ones((8, 8, 1, 1))), 1e5), layers=("big",))
    with pytest.raises(Error, match=r"big: .*does not fit float16"):
        build(Graph({"x": x}, {"y": y}), target=kernel.target)
