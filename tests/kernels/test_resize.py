import pytest

from convolt.compiler.program import Storage
from convolt.graph.ops.resize import Resize, resize
from convolt.kernels.resize import lowering
from tests.support.integer_cases import FLOAT_PIXELS, PLANES, STORAGES, Cases


@pytest.mark.parametrize("large", [False, True])
def test_exact_weights(gpu, monkeypatch, large):
    monkeypatch.setattr(lowering, "fills_the_gpu", lambda *arguments: large)
    cases = Cases(batch=3, seed=int(large))
    cases.output(resize(cases.input((16, 5, 6)), Resize(), scales=[1, 1, 2, 2]))
    cases.output(resize(cases.input((3, 5, 6), Storage("int64"), 2**60), Resize(), sizes=[3, 3, 7, 4]), PLANES)
    for mode, channels in [("nearest", 5), ("linear", 8), ("linear", 6)]:
        resized = resize(cases.any_input((channels, 7, 4)), Resize(mode=mode), scales=[1, 1, 2, 4])
        cases.output(cases.finished(resized, residual=True), cases.pick(STORAGES))
    cases.check(batches=[3, 1])


def test_every_mode_and_axis(gpu):
    cases = Cases()
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    for settings, shape, size in [
        (Resize(mode="cubic"), (4, 6, 7), (4, 11, 5)),
        (Resize(mode="cubic", antialias=True, exclude_outside=True), (3, 20, 31), (3, 4, 5)),
        (Resize(mode="linear", coordinate_transformation_mode="align_corners"), (6, 7, 3), (13, 9, 3)),
        (Resize(mode="linear", **crop), (8, 6, 7), (8, 9, 9)),
        (Resize(**crop), (2, 6, 7), (2, 9, 9)),
        (Resize(mode="linear"), (3, 10), (3, 23)),
    ]:
        regions = [(0, 1), (0, 1), (-0.2, 0.9), (0.3, 1.4)]
        resized = resize(cases.any_input(shape), settings, sizes=(2, *size), regions=regions)
        cases.output(resized, cases.pick([PLANES, FLOAT_PIXELS]))
    cases.check(batches=[2, 1], tolerance=1e-5)
