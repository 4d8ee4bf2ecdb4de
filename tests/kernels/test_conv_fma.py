import pytest

from convolt.base.target import Target
from convolt.graph.ops.conv import Conv
from convolt.graph.ops.views import Concat
from convolt.kernels.conv_fma import lowering
from convolt.kernels.matmul.tiling import TILINGS
from tests.support.integer_cases import FLOAT_PIXELS, PLANES, STORAGES, Cases

SAME = Conv(pads_before=(1, 1), pads_after=(1, 1))


def test_seeded_geometry(gpu):
    cases = Cases(batch=3)
    for channels in [(1, 1, 5), (1, 3, 16), (1, 8, 1), (1, 20, 37), (2, 6, 10), (3, 4, 8), (5, 3, 3), (2, 16, 70)]:
        conv = cases.finished(cases.any_conv(*channels), residual=cases.pick([False, True]))
        cases.output(conv, cases.pick(STORAGES))
    launches = cases.check(batches=[3, 1], precision="fp32")
    assert all(summary.startswith("fma conv") for summary in launches)


def test_every_tiling_at_every_edge(gpu, monkeypatch):
    tilings = iter(TILINGS)
    monkeypatch.setattr(lowering, "choose_tiling", lambda *problem: next(tilings))
    cases = Cases()
    for tiling in TILINGS:
        x = cases.input((20, 9, 8), cases.pick(STORAGES))
        cases.output(cases.conv(x, tiling.columns + 3, (3, 3), SAME), cases.pick(STORAGES))
    launches = cases.check(precision="fp32")
    assert all(str(tiling) in summary for tiling, summary in zip(TILINGS, launches, strict=True))


def test_writes_only_its_part_of_a_concatenation(gpu):
    cases = Cases()
    x = cases.input((4, 6, 7), FLOAT_PIXELS)
    cases.output(Concat(1)(*(cases.conv(x, outputs, (3, 3), SAME) for outputs in (3, 8, 5))), FLOAT_PIXELS)
    assert len(cases.check(precision="fp32")) == 3


@pytest.mark.parametrize("tiling", TILINGS, ids=str)
def test_fits_the_shared_memory_of_any_gpu(tiling):
    assert tiling.shared_bytes <= Target.named("sm_61").shared_bytes


@pytest.mark.gpu
def test_large_layers(gpu):
    cases = Cases(batch=8)
    for inputs, outputs, size in [(64, 64, 56), (256, 512, 14), (32, 32, 80)]:
        x = cases.input((inputs, size, size), FLOAT_PIXELS)
        cases.output(cases.finished(cases.conv(x, outputs, (3, 3), SAME)), PLANES)
    cases.check(batches=[8, 5], precision="fp32")
