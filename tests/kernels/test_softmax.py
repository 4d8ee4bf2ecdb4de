import numpy as np
import pytest

from convolt.graph.ops.normalize import Softmax
from tests.support.cases import Cases

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.mark.parametrize(("log", "sm_count"), [(False, 132), (True, 1)])
def test_rows_and_strided_axes(log, sm_count):
    cases = Cases()
    for length in (1, 65, 1000, 4101):
        cases.expect(Softmax(1, log)(cases.integers(length)), tolerance=2e-6)
    cases.expect(Softmax(1, log)(cases.integers(16, 4, 84)), tolerance=2e-6)
    cases.expect(Softmax(1, log)(cases.pixels(21, 9, 11)), tolerance=2e-6)
    cases.expect(Softmax(2, log)(cases.pixels(11, 70, 3)), dtype="float16", layout="channels_last", tolerance=1e-3)
    cases.check(sm_count)


def test_large_and_infinite_scores():
    cases = Cases(batch=1)
    rows = [[1e4, 1e4 + 1, 0], [-1e4, -1e4, -2e4], [0, -np.inf, 1], [np.nan, 0, 1], [np.inf, 0, 1], [-np.inf] * 3]
    for log in (False, True):
        cases.expect(Softmax(1, log)(cases.given(np.array(rows, np.float32))), tolerance=2e-6)
    cases.check()
