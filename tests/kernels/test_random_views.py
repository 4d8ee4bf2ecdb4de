"""Seeded random ranks, strides and dtypes, for the kernels that take any."""

import numpy as np
import pytest

from convolt.graph.ops.elementwise import apply
from convolt.graph.ops.normalize import Normalize, Softmax
from convolt.graph.ops.ranking import TopK
from convolt.graph.ops.reduce import Reduce
from convolt.graph.ops.views import Repeat, Slice, Transpose
from tests.support.cases import Cases

pytestmark = pytest.mark.usefixtures("gpu")


def random_view(cases, sample_shape):
    """A batched tensor whose axes lie in any order, each whole, sliced, stepped, reversed or repeated."""
    random, views, stored = cases.random, [], []
    for axis, size in enumerate(sample_shape, 1):
        start, step, spare = int(random.choice([0, 1, 8])), int(random.choice([1, 1, 2])), -size % 8
        kinds = [
            (size, None),
            (size + spare, Slice(axis, 0, size)),
            (start + size * step, Slice(axis, start, size, step)),
            (size, Slice(axis, size - 1, size, -1)),
            (1, Repeat(axis, size)),
        ]
        length, view = kinds[random.choice(len(kinds), p=[0.45, 0.2, 0.15, 0.1, 0.1])]
        stored.append(length)
        views.append(view)
    order = random.permutation(len(stored))
    x = cases.integers(*(stored[axis] for axis in order), dtype=random.choice(["float16", "float32"]))
    x = Transpose((0, *(int(axis) + 1 for axis in np.argsort(order))))(x)
    for view in filter(None, views):
        x = view(x)
    return x


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 6))])
def test_any_view(seed):
    cases = Cases()
    random = cases.random = np.random.default_rng(seed)
    for _ in range(3):
        rank = random.integers(1, 5)
        sizes = [1, 2, 3, 8, 12] if rank > 2 else [1, 3, 16, 40, 67, 130]
        shape = [int(size) for size in random.choice(sizes, rank)]
        axes = tuple(int(axis) + 1 for axis in random.permutation(rank)[: random.integers(1, rank + 1)])
        x, other = random_view(cases, shape), random_view(cases, [size if random.integers(3) else 1 for size in shape])
        layout = random.choice(["contiguous", "channels_last"])
        cases.expect(apply("subtract", other, x), layout=layout, dtype=random.choice(["float16", "float32"]))
        cases.expect(Reduce("sum", axes)(x), layout=layout)
        cases.expect(Reduce("argmin", axes)(x), layout=layout)
        cases.expect(TopK(axes[0], min(3, x.shape[axes[0]]))(x), layout=layout)
        cases.expect(Softmax(axes[0])(x), layout=layout, tolerance=1e-5)
        cases.expect(Normalize(axes, 0.01)(x), layout=layout, tolerance=1e-4)
    cases.check(sm_count=132 if seed % 2 else 1)
