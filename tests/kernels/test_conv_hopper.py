"""The wgmma convolution against the NumPy meaning. Small integers make every comparison exact."""

import random

import numpy as np
import pytest

from convolt.base.errors import Error
from convolt.compiler.program import Storage
from convolt.graph.graph import Graph
from convolt.graph.node import graph_input, weight
from convolt.graph.ops.conv import Conv
from convolt.graph.ops.elementwise import WithEpilogue, apply
from convolt.graph.ops.formula import Formula, Step
from convolt.graph.ops.views import Concat, Slice
from convolt.kernels.conv_hopper import chooser
from convolt.kernels.conv_hopper.candidates import candidates
from convolt.kernels.conv_hopper.tiling import Walk
from tests.support.running import build, play

PIXELS, PLANES = Storage("float16", "channels_last"), Storage("float32", "contiguous")


def sum_then_relu(operands):
    steps = [Step("add", (0 if i == 1 else operands + i - 2, i), "float32") for i in range(1, operands)]
    return Formula(operands, (*steps, Step("relu", (operands + len(steps) - 1,), "float32")))


class Cases:
    """Many convolutions in one graph, so that their kernels compile together."""

    def __init__(self, batch=2, seed=0):
        self.batch, self.rng = batch, np.random.default_rng(seed)
        self.nodes, self.arrays, self.input_storage, self.outputs, self.output_storage = {}, {}, {}, {}, {}

    def integers(self, shape):
        return self.rng.integers(-1, 2, shape).astype(np.float32)

    def input(self, shape, storage=PIXELS):
        name = f"x{len(self.nodes)}"
        self.nodes[name] = graph_input(name, (self.batch, *shape), "float32", True)
        self.arrays[name], self.input_storage[name] = self.integers((self.batch, *shape)), storage
        return self.nodes[name]

    def constant(self, shape):
        return weight(f"w{self.rng.integers(2**62)}", self.integers(shape))

    def conv(self, x, outputs, size, op=None, residual=False, operands=()):
        op = op or Conv(pads_before=(size[0] // 2, size[1] // 2), pads_after=(size[0] // 2, size[1] // 2))
        filters = self.constant((outputs, x.shape[1] // op.groups, *size))
        operands = [self.constant((1, outputs, 1, 1)), *operands]
        if residual:
            operands.append(self.input(op(x, filters).shape[1:]))
        return WithEpilogue(op, sum_then_relu(len(operands) + 1))(x, filters, *operands)

    def output(self, node, storage=PIXELS):
        name = f"y{len(self.outputs)}"
        self.outputs[name], self.output_storage[name] = node, storage

    def check(self, batches=None):
        graph = Graph(self.nodes, self.outputs, self.batch)
        program = build(graph, input_storage=self.input_storage, output_storage=self.output_storage)
        summaries = [launch.summary for launch in program.plans[0].launches]
        for batch in batches or [self.batch]:
            arrays = {name: array[:batch] for name, array in self.arrays.items()}
            got, want = play(program, arrays), graph.with_batch(batch).evaluate(arrays)
            wrong = [(name, self.outputs[name]) for name in want if not np.array_equal(got[name], want[name])]
            assert not wrong, summaries
        return summaries


def choose_with(monkeypatch, pick):
    monkeypatch.setattr(chooser, "choose", lambda problem, target: pick(candidates(problem, target)))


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
    cases.output(cases.conv(cases.input((128, side, side + 2)), 64, (3, 3), residual=True))
    cases.output(cases.conv(cases.input((104, side, side)), 48, (3, 2)), PLANES)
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
    cases.output(cases.conv(x, outputs * groups, size, op, rng.random() < 0.4), rng.choice([PIXELS, PIXELS, PLANES]))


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
        cases.output(cases.conv(cases.input((channels, 45, 50)), outputs, (size, size), residual=seed % 2))
    cases.check()


def test_stems_read_the_callers_layout_and_dtype(gpu):
    cases = Cases(batch=1)
    cases.output(cases.conv(cases.input((3, 37, 30), PLANES), 64, (7, 7), Conv((2, 2), (3, 3), (3, 3))))
    cases.output(cases.conv(cases.input((3, 40, 35)), 24, (11, 11), Conv((4, 4), (5, 5), (5, 5))))
    cases.output(cases.conv(cases.input((1, 20, 19)), 32, (3, 3)))
    assert all("gather" in summary for summary in cases.check())


def test_geometry_that_tma_cannot_describe_is_gathered(gpu):
    cases = Cases(batch=1)
    cases.output(cases.conv(cases.input((16, 30, 25)), 16, (2, 2), Conv((9, 11))))
    cases.output(cases.conv(cases.input((8, 3, 4)), 8, (1, 1), Conv((8, 8), (130, 0), (0, 140))))
    assert all("gather" in summary for summary in cases.check())


def test_operands_of_any_shape_and_views_on_both_sides(gpu):
    cases = Cases()
    x = cases.input((40, 6, 7))
    operands = [cases.input((24, 1, 1), PLANES), cases.input((1, 6, 7)), cases.constant((1, 24, 6, 7))]
    first = cases.conv(Slice(1, 8, 24)(x), 24, (3, 3), operands=operands)
    joined = Concat(1)(cases.conv(x, 12, (1, 1)), first, cases.conv(Slice(1, 3, 9)(x), 5, (1, 1)))
    cases.output(cases.conv(joined, 16, (1, 1)))
    assert len(cases.check()) == 4


def test_a_nan_sample_changes_no_other(gpu):
    cases = Cases(batch=3)
    cases.output(cases.conv(cases.conv(cases.input((20, 5, 5)), 20, (3, 3)), 8, (3, 3)), PLANES)
    graph = Graph(cases.nodes, cases.outputs, 3)
    cases.arrays["x0"][1] = np.nan
    got = play(build(graph), cases.arrays)["y0"]
    np.testing.assert_array_equal(got, graph.evaluate(cases.arrays)["y0"])


def test_a_weight_too_large_for_float16_is_named(gpu):
    x = graph_input("x", (1, 8, 4, 4), "float32", True)
    y = Conv()(x, apply("multiply", weight("w", np.ones((8, 8, 1, 1))), 1e5), layers=("big",))
    with pytest.raises(Error, match=r"big: .*does not fit float16"):
        build(Graph({"x": x}, {"y": y}))
