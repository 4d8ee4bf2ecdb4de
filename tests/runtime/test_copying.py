import numpy as np
import pytest
from numpy.testing import assert_array_equal

from convolt.runtime import copying


@pytest.mark.parametrize("shape", [(7, 3, 5, 2), (1, 3, 9, 4), (2, 2, 2), (41,)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_shares_cover_the_array(monkeypatch, shape, order):
    monkeypatch.setattr(copying, "SMALLEST_SHARE", 4)
    monkeypatch.setattr(copying, "_MOST_SHARES", 4)
    source = np.random.default_rng(0).random(shape)[::-1]
    destination = np.full(shape, np.nan, np.float32, order)
    copying.copy_into(destination, source)
    assert_array_equal(destination, source.astype(np.float32))
    assert_array_equal(copying.copy_of(destination), destination, strict=True)
