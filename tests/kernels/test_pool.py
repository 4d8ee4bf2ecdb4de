import numpy as np
import pytest

from convolt.graph.ops.pool import Pool
from convolt.graph.ops.views import Slice
from tests.support.cases import Cases

pytestmark = pytest.mark.usefixtures("gpu")

GEOMETRIES = [
    {"window": (3, 3), "strides": (2, 2), "pads_before": (1, 1), "pads_after": (1, 1), "ceil_mode": True},
    {"window": (2, 3), "strides": (3, 1), "pads_before": (0, 2), "pads_after": (1, 0), "dilations": (2, 3)},
    {"window": (6, 17), "strides": (2, 2), "pads_before": (2, 5), "pads_after": (3, 4), "ceil_mode": True},
    {"window": (2, 2), "pads_before": (2, 0), "pads_after": (0, 3)},
]


@pytest.mark.parametrize(("kind", "count_pads"), [("max", False), ("average", False), ("average", True)])
def test_geometries(kind, count_pads):
    cases = Cases()
    for geometry in GEOMETRIES:
        node = Pool(kind, **geometry, count_pads=count_pads)(cases.pixels(11, 8, 13))
        cases.expect(node, layout="channels_last", tolerance=0 if kind == "max" else 1e-6)
    cases.check()


def test_layouts_dtypes_powers_and_epilogues():
    cases = Cases()
    maximum = Pool("max", **GEOMETRIES[0])
    cases.expect(maximum(cases.pixels(16, 7, 9)), dtype="float16", layout="channels_last")
    cases.expect(maximum(Slice(3, 8, 9, -1)(cases.integers(3, 7, 9))))
    cases.expect(maximum(cases.integers(16, 7, 9, dtype="int8", layout="channels_last", spread=127)))
    cases.expect(Pool("max", **GEOMETRIES[1])(cases.integers(2, 7, 9, dtype="uint8", spread=255)))
    cases.expect(cases.with_epilogue(maximum, cases.pixels(6, 7, 9, "float32")), layout="channels_last")
    for p in (1, 2, 3):
        cases.expect(Pool("lp", **GEOMETRIES[0], p=p)(cases.integers(2, 7, 9)), tolerance=1e-5)
    cases.check()


def test_nan_and_infinity_reach_only_their_own_windows():
    cases = Cases(batch=1)
    image = np.arange(2 * 9 * 13, dtype=np.float32).reshape(1, 2, 9, 13)
    image[0, 0, 0, 0], image[0, 0, 4, 12], image[0, 1, :4] = np.nan, np.inf, -np.inf
    for kind in ("max", "average"):
        for geometry in GEOMETRIES[:2]:
            cases.expect(Pool(kind, **geometry)(cases.given(image)), tolerance=1e-6)
    cases.check()
