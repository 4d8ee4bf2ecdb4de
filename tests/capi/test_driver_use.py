"""What the library asks of the driver, and how it takes a refusal."""

import gc

import pytest

from tests.capi.binding import CEngine, CError, CJob, uploaded
from tests.capi.engines import save_program
from tests.emulator.control import COUNTERS
from tests.support.probes import chain, rows

FALLIBLE = (
    *("cuInit", "cuDevicePrimaryCtxRetain", "cuMemAlloc", "cuMemHostAlloc", "cuMemHostGetDevicePointer"),
    *("cuModuleLoadData", "cuModuleGetFunction", "cuStreamCreate", "cuEventCreate", "cuMemcpyHtoDAsync"),
    *("cuGraphCreate", "cuGraphAddKernelNode", "cuGraphAddDependencies", "cuGraphInstantiateWithFlags"),
    *("cuGraphExecKernelNodeSetParams", "cuGraphLaunch", "cuMemcpyDtoHAsync", "cuStreamSynchronize"),
)
TIMES_CALLED = {"cuMemAlloc": 5, "cuMemHostAlloc": 3, "cuStreamCreate": 5, "cuGraphAddKernelNode": 6}  # at least


@pytest.fixture
def wide_file(emulator, tmp_path):
    return save_program(chain(batches=(12,), width=1024), tmp_path / "wide.engine")


def live(emulator):
    return {name: getattr(emulator, name) for name in COUNTERS if name.startswith("live_")}


def use(path):
    with CEngine(path) as engine, CJob(engine) as job, uploaded(engine, rows(1)):
        job.submit(rows(12, width=1024))
        for batch in (*range(1, 10), 30):
            engine(rows(batch, width=1024))


def test_a_failure_anywhere_is_reported_and_leaks_nothing(emulator, wide_file):
    gc.collect()  # or what other tests left might be freed half way
    before = live(emulator)
    use(wide_file)
    assert live(emulator) == before
    for function in FALLIBLE:
        for after in range(TIMES_CALLED.get(function, 1)):
            emulator.fail(function, 999, after)
            with pytest.raises(CError, match=f"DRIVER_FAILED: {function} failed with"):
                use(wide_file)
            assert live(emulator) == before, function


def test_a_steady_run_builds_and_allocates_nothing(emulator, wide_file):
    def effort():
        return emulator.allocations, emulator.host_allocations, emulator.instantiations

    with CEngine(wide_file) as engine:
        start, edges = emulator.instantiations, emulator.programmatic_edges
        for batch in range(1, 13):
            engine(rows(batch, width=1024))
        assert (emulator.instantiations - start, emulator.programmatic_edges - edges) == (8, 8 * 3)
        before, patches = effort(), emulator.calls("cuGraphExecKernelNodeSetParams")
        for batch in (12, 5, 9):
            engine(rows(batch, width=1024))
        assert emulator.calls("cuGraphExecKernelNodeSetParams") == patches
        engine(rows(1, width=1024))
        assert (effort(), emulator.calls("cuGraphExecKernelNodeSetParams")) == (before, patches + 3)


def test_an_engine_goes_on_after_a_failed_patch(emulator, wide_file):
    with CEngine(wide_file) as engine:
        wanted = [engine(rows(batch, width=1024))[0] for batch in range(1, 10)]
        emulator.fail("cuGraphExecKernelNodeSetParams", 1, after=1)
        with pytest.raises(CError):
            engine(rows(1, width=1024))
        assert all((engine(rows(len(y), width=1024))[0] == y).all() for y in wanted)


def test_an_older_gpu_gets_plain_edges(emulator, tmp_path):
    emulator.configure(capability=80)
    path, edges = save_program(chain(), tmp_path / "ampere.engine"), emulator.programmatic_edges
    emulator.configure(capability=87)
    with CEngine(path) as engine:
        engine(rows(2))
    assert emulator.programmatic_edges == edges


def test_a_full_gpu_and_no_gpu(emulator, wide_file):
    emulator.configure(memory_bytes=1000)
    with pytest.raises(CError, match=r"OUT_OF_MEMORY: out of GPU memory: \d+ bytes are needed for the weights"):
        CEngine(wide_file)
    emulator.configure(device_count=0)
    with pytest.raises(CError, match="NO_GPU: no NVIDIA GPU was found"):
        CEngine(wide_file)
