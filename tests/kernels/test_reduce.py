import numpy as np
import pytest

from convolt.graph.ops.reduce import Reduce
from convolt.graph.ops.views import Slice
from tests.support.cases import Cases

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.mark.parametrize("sm_count", [1, 132])
def test_sums_over_any_axes(sm_count):
    cases = Cases()
    for axes in [(2, 3), (1,), (1, 3), (1, 2, 3), ()]:
        cases.expect(Reduce("sum", axes)(cases.pixels(77, 7, 9)), layout="channels_last")
    cases.expect(Reduce("sum", (2, 3))(cases.pixels(16, 45, 47)))
    cases.expect(Reduce("sum", (2,))(cases.integers(5, 4099)))
    cases.expect(Reduce("sum", (1,))(Slice(2, 30, 11, -3)(cases.integers(70, 33))))
    cases.check(sm_count)


def test_kinds_and_dtypes():
    cases = Cases()
    cases.expect(Reduce("mean", (2, 3))(cases.pixels(24, 7, 7)), dtype="float16", tolerance=1e-3)
    cases.expect(Reduce("product", (1,))(cases.integers(7, 4, spread=3)))
    for kind, dtype in [("max", "int8"), ("min", "uint64"), ("min", "bool"), ("mean", "int32"), ("product", "int64")]:
        cases.expect(Reduce(kind, (2,))(cases.integers(6, 5, dtype=dtype, spread=100)))
    cases.expect(Reduce("max", (1,))(cases.given(-np.arange(5, 605).reshape(2, 300))))
    cases.expect(Reduce("sum", (0, 1))(cases.given(np.full((9, 40), 2**40 + 1))))
    cases.check()


def test_indices_break_ties():
    cases = Cases()
    for kind, last_index in [("argmax", False), ("argmin", True)]:
        for axes in [(1,), (2, 3), (1, 2)]:
            cases.expect(Reduce(kind, axes, last_index)(cases.pixels(21, 9, 15)))
        cases.expect(Reduce(kind, (1,), last_index)(cases.integers(1000, dtype="int64")))
    cases.expect(Reduce("argmax", (2, 1))(cases.integers(5, 4, dtype="uint8")))
    cases.check()


def test_nan_infinity_and_signed_zeros():
    cases = Cases(batch=1)
    rows = [[1, np.nan, 3, np.nan], [-np.inf] * 4, [np.inf, 0, -np.inf, 1], [-0.0, 0, -0.0, 0], [-4, -2, -3, -5]]
    x = cases.given(np.array(rows, np.float32))
    for kind in ("sum", "max", "min", "argmax", "argmin"):
        cases.expect(Reduce(kind, (1,))(x))
    cases.check()


def test_an_empty_set_gives_the_identity():
    cases = Cases(batch=1)
    empty = Slice(1, 0, 0)(cases.given(np.ones((2, 3, 4), np.float32)))
    for kind in ("sum", "product", "max"):
        cases.expect(Reduce(kind, (1,))(empty))
    cases.check()
