import ctypes
import mmap
import platform
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from convolt.runtime.transfer import uncached
from convolt.runtime.transfer.uncached import LISTING, copy_uncached

has_the_loop = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="Linux on x86-64")


@pytest.fixture
def loop_calls(monkeypatch):
    calls, loop = [], uncached._loop()
    monkeypatch.setattr(uncached, "_loop", lambda: lambda *given: calls.append(given) or loop(*given))
    return calls


def random_bytes(count):
    return np.random.default_rng(0).integers(1, 256, count, np.uint8)


@has_the_loop
def test_the_machine_code_is_what_its_text_says(tmp_path):
    text = "\n".join([".intel_syntax noprefix", *(line for _, line in LISTING), ""])
    subprocess.run(["as", "-o", "loop.o"], input=text, text=True, cwd=tmp_path, check=True)
    subprocess.run(["objcopy", "-O", "binary", "-j", ".text", "loop.o", "loop"], cwd=tmp_path, check=True)
    assert (tmp_path / "loop").read_bytes().hex() == "".join(code for code, _ in LISTING)


@has_the_loop
def test_any_length_at_any_alignment_is_copied_and_no_more(loop_calls):
    source = random_bytes(300)
    room = np.empty(400, np.uint8)
    for to in range(64):
        for count in range(200):
            room.fill(0)
            copy_uncached(room[to : to + count], given := source[count % 17 :][:count])
            assert room.tobytes() == bytes(to) + given.tobytes() + bytes(len(room) - to - count)
    assert len(loop_calls) == 64 * 200


@has_the_loop
@pytest.mark.parametrize("count", [1, 63, 64, 65, mmap.PAGESIZE])
def test_nothing_is_read_past_the_source(loop_calls, count):
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    source, destination = pages[mmap.PAGESIZE - count : mmap.PAGESIZE], np.zeros(count, np.uint8)
    source[:] = random_bytes(count)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE), mmap.PAGESIZE, 0) == 0
    copy_uncached(destination, source)
    assert_array_equal(destination, source)
    assert loop_calls


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x[::-1],
        lambda x: x.astype(np.int32),
        lambda x: x.astype(">f4"),
        lambda x: np.broadcast_to(x[0], x.shape),
    ],
)
def test_other_orders_and_types_are_left_to_numpy(loop_calls, view):
    source = view(random_bytes(400).reshape(20, 20).astype(np.float32))
    copy_uncached(destination := np.zeros((20, 20), np.float32), source)
    assert_array_equal(destination, source)
    assert not loop_calls


@pytest.mark.parametrize(
    ("name", "value"),
    [("platform.machine", lambda: "aarch64"), ("mmap.PROT_EXEC", 0x4000)],
    ids=["another CPU", "the system refuses"],
)
def test_numpy_copies_where_the_loop_cannot_run(monkeypatch, name, value):
    monkeypatch.setattr(name, value, raising=False)
    monkeypatch.setattr(uncached, "_loop", uncached._loop.__wrapped__)
    copy_uncached(destination := np.zeros(500, np.uint8), source := random_bytes(500))
    assert uncached._loop() is None
    assert_array_equal(destination, source)
