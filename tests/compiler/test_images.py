"""NVRTC and its cache. No GPU is needed."""

import subprocess
import sys

import pytest

from convolt.base.errors import Error
from convolt.base.target import Target
from convolt.compiler import nvrtc
from convolt.compiler.images import build_images
from convolt.kernels.source import KernelSource

HOPPER = Target.named("sm_90")
SOURCE = KernelSource("include/pipeline.cuh", "KERNEL(32, 1) pipeline(float* x) { *x = 1; }")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVOLT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def cached_files(cache):
    return [path for path in cache.rglob("*") if path.is_file()]


def test_a_second_build_compiles_nothing(cache, monkeypatch):
    first = build_images([SOURCE], HOPPER)
    assert first[0].code.startswith(b"\x7fELF")
    monkeypatch.delattr(nvrtc, "compile_kernel")
    assert build_images([SOURCE], HOPPER) == first


def test_a_corrupt_entry_is_compiled_again(cache):
    first = build_images([SOURCE], HOPPER)
    (entry,) = cached_files(cache)
    entry.write_bytes(entry.read_bytes()[:-9])
    assert build_images([SOURCE], HOPPER) == first


def test_a_cache_that_cannot_be_written_costs_only_a_notice(cache, caplog):
    cache.write_text("a file in the folder's place")
    assert build_images([SOURCE], HOPPER)[0].code
    assert "CONVOLT_CACHE" in caplog.text


def test_processes_share_one_cache(cache):
    script = "from tests.compiler.test_images import *; build_images([SOURCE], HOPPER)"
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    (entry,) = cached_files(cache)
    assert entry.read_bytes().endswith(nvrtc.compile_kernel(SOURCE, HOPPER).code)


def test_a_target_that_nvrtc_lacks_is_an_error(cache):
    with pytest.raises(Error, match="sm_35"):
        build_images([SOURCE], Target.named("sm_35"))
