"""Offsets past 2^31 elements."""

import numpy as np
import pytest

from convolt.graph.graph import Graph
from convolt.graph.node import graph_input, literal
from convolt.graph.ops.conv import Conv
from convolt.graph.ops.elementwise import apply
from convolt.graph.ops.pool import Pool
from tests.support.integer_cases import PIXELS
from tests.support.running import build, play

SIDE, CHANNELS, CORNER = 4608, 128, 64


def network(side):
    rng, same = np.random.default_rng(0), Conv((1, 1), (1, 1), (1, 1))

    def filters(*shape, density=1.0):
        return literal(rng.integers(-1, 2, shape) * (rng.random(shape) < density) * 1.0)

    x = graph_input("x", (1, 3, side, side), "float32", True)
    stem = same(x, filters(CHANNELS, 3, 3, 3))
    block = apply("add", same(stem, filters(CHANNELS, CHANNELS, 3, 3, density=0.003)), stem)
    depthwise = Conv((1, 1), (1, 1), (1, 1), groups=CHANNELS)(block, filters(CHANNELS, 1, 3, 3, density=0.3))
    pooled = Pool("max", (2, 2), (2, 2))(apply("minimum", depthwise, block))
    return Graph({"x": x}, {"y": Conv((2, 2))(pooled, filters(8, CHANNELS, 1, 1, density=0.1))})


@pytest.mark.gpu
def test_both_ends_of_a_huge_tensor_are_right(gpu):
    assert SIDE * SIDE * CHANNELS > 2**31
    x = np.random.default_rng(1).integers(-1, 2, (1, 3, SIDE, SIDE), np.int8).astype(np.float16)
    got = play(build(network(SIDE), rewrite=True, input_storage={"x": PIXELS}), {"x": x})["y"]
    sure = CORNER // 4 - 1  # outputs that see nothing beyond the corner
    for corner, part in (slice(CORNER), slice(sure)), (slice(-CORNER, None), slice(-sure, None)):
        want = network(CORNER).evaluate({"x": x[:, :, corner, corner]})["y"]
        np.testing.assert_array_equal(got[:, :, part, part], want[:, :, part, part])
