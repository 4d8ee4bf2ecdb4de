"""The wgmma convolution against the NumPy meaning. Small integers make every comparison exact."""

import random

import numpy as np
import pytest

from convolt.base.errors import Error
from convolt.graph.graph import Graph
from convolt.graph.node import graph_input, weight
from convolt.graph.ops.conv import Conv
from convolt.graph.ops.conv_transpose import ConvTranspose
from convolt.graph.ops.elementwise import WithEpilogue, apply
from convolt.graph.ops.formula import Formula, Step
from convolt.graph.ops.views import Concat, Slice
from convolt.kernels.conv_hopper import chooser
from convolt.kernels.conv_hopper.candidates import candidates
from convolt.kernels.conv_hopper.tiling import Walk
from tests.support.integer_cases import PIXELS, PLANES, STORAGES, Cases
from tests.support.running import build, play


def layer(cases, x, outputs, size, op=None, residual=False):
    pads = (size[0] // 2, size[1] // 2)
    return cases.finished(cases.conv(x, outputs, size, op or Conv((1, 1), pads, pads)), residual)


def choose_with(monkeypatch, pick):
    monkeypatch.setattr(chooser, "ranked", lambda problem, target: [pick(candidates(problem, target))])


FEATURES = {
    "linear": lambda t: t.walk == Walk.LINEAR and t.split == 1 and t.warpgroups == 2,
    "patch": lambda t: t.walk == Walk.PATCH and t.warpgroups == t.blocks == 2,
    "strip": lambda t: t.walk == Walk.STRIP and t.split == 1 and t.resident == 2,
    "split": lambda t: t.split == 2 and t.columns > 32,
    "teams": lambda t: t.teams == 2,
}


@pytest.mark.parametrize("feature", FEATURES)
def test_each_kind_of_tiling(gpu, monkeypatch, feature):
    choose_with(monkeypatch, lambda schedules: next(s for s in schedules if FEATURES[feature](s.tiling)))
    side = 5 if feature == "split" else 13
    cases = Cases(batch=2 if feature == "split" else 3)
    monkeypatch.setattr("convolt.kernels.conv_hopper.candidates._is_sensible", lambda _: True)
    cases.output(layer(cases, cases.input((128, side, side + 2)), 64, (3, 3), residual=True))
    cases.output(layer(cases, cases.input((104, side, side)), 48, (3, 2)), PLANES)
    cases.check(batches=[cases.batch, 1])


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
def test_random_geometry_with_random_tilings(gpu, monkeypatch, seed):
    rng = random.Random(seed)
    choose_with(monkeypatch, rng.choice)
    cases = Cases(batch=3, seed=seed)
    for _ in range(10):
        random_case(cases, rng)
    cases.check(batches=[3, 2])


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(8))
def test_many_tiles_for_each_block(gpu, monkeypatch, seed):
    rng = random.Random(seed)
    choose_with(monkeypatch, rng.choice)
    cases = Cases(batch=24, seed=seed)
    for channels, outputs, size in (64, 64, 3), (64, 256, 1), (192, 128, 3), (3, 32, 5), (320, 96, 1):
        cases.output(layer(cases, cases.input((channels, 45, 50)), outputs, (size, size), residual=seed % 2))
    cases.check()


def test_stems_read_the_callers_layout_and_dtype(gpu):
    cases = Cases(batch=1)
    cases.output(layer(cases, cases.input((3, 37, 30), PLANES), 64, (7, 7), Conv((2, 2), (3, 3), (3, 3))))
    cases.output(layer(cases, cases.input((3, 40, 35)), 24, (11, 11), Conv((4, 4), (5, 5), (5, 5))))
    cases.output(layer(cases, cases.input((1, 20, 19)), 32, (3, 3)))
    assert all("gather" in summary for summary in cases.check())


def test_geometry_that_tma_cannot_describe_is_gathered(gpu):
    cases = Cases(batch=1)
    cases.output(layer(cases, cases.input((16, 30, 25)), 16, (2, 2), Conv((9, 11))))
    cases.output(layer(cases, cases.input((8, 3, 4)), 8, (1, 1), Conv((8, 8), (130, 0), (0, 140))))
    assert all("gather" in summary for summary in cases.check())


def test_operands_of_any_shape_and_views_on_both_sides(gpu):
    cases = Cases()
    x = cases.input((40, 6, 7), largest=1)
    operands = [cases.input((24, 1, 1), PLANES), cases.input((1, 6, 7)), cases.constant((1, 24, 6, 7))]
    total = Formula(4, tuple(Step("add", pair, "float32") for pair in ((0, 1), (4, 2), (5, 3))))
    plain = cases.conv(Slice(1, 8, 24)(x), 24, (1, 1), Conv())
    first = WithEpilogue(plain.op, total)(*plain.inputs, *operands)
    joined = Concat(1)(layer(cases, x, 12, (1, 1)), first, layer(cases, Slice(1, 3, 9)(x), 5, (1, 1)))
    cases.output(layer(cases, joined, 16, (1, 1)), PLANES)
    assert len(cases.check()) == 4


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.gpu) for seed in range(1, 6))])
def test_a_transposed_convolution_is_one_launch(gpu, monkeypatch, seed):
    choose_with(monkeypatch, random.Random(seed).choice)
    cases = Cases(seed=seed)
    for outputs in 1, 3, 8, 12, 32, 40:
        groups, strides = cases.pick([1, 1, 2]), cases.pair(1, 3)
        op = ConvTranspose(strides, cases.pair(-1, 2), cases.pair(-1, 2), groups=groups)
        x = cases.input((32 * groups, *cases.pair(6, 9)))
        cases.output(layer(cases, x, groups * outputs, cases.pair(1, 5), op, outputs % 3 == 0), cases.pick(STORAGES))
    assert [summary.split()[1] for summary in cases.check(batches=[2, 1], rewrite=True)] == ["deconv"] * 6


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.gpu) for seed in range(1, 4))])
def test_a_large_concatenation_is_read_as_its_two_parts(gpu, monkeypatch, seed):
    choose_with(monkeypatch, random.Random(seed).choice)
    monkeypatch.setattr("convolt.rewrites.concats._WORTH_FREEING", 0)
    cases = Cases(seed=seed)
    for size in 1, 3:
        joined = Concat(1)(cases.input((64, 9, 11), largest=1), cases.input((192, 9, 11), largest=1))
        cases.output(layer(cases, joined, 32, (size, size)))
    assert len(cases.check(batches=[2, 1], rewrite=True)) == 2


def test_a_nan_sample_changes_no_other(gpu):
    cases = Cases(batch=3)
    cases.output(layer(cases, layer(cases, cases.input((20, 5, 5)), 20, (3, 3)), 8, (3, 3)), PLANES)
    cases.arrays["x0"][1] = np.nan
    np.testing.assert_equal(play(cases.build(), cases.arrays), cases.graph.evaluate(cases.arrays))


def test_a_weight_too_large_for_float16_is_named(gpu):
    x = graph_input("x", (1, 8, 4, 4), "float32", True)
    y = Conv()(x, apply("multiply", weight("w", np.ones((8, 8, 1, 1))), 1e5), layers=("big",))
    with pytest.raises(Error, match=r"big: .*does not fit float16"):
        build(Graph({"x": x}, {"y": y}))
