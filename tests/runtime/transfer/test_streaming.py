import ctypes
import gc
import mmap
import platform
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from convolt.runtime import Player
from convolt.runtime.transfer import helpers, streaming
from convolt.runtime.transfer.chunk_loop import LISTING, chunk_loop
from convolt.runtime.transfer.copying import Copy
from convolt.runtime.transfer.streaming import stage_all
from tests.support.probes import chain, chain_result, rows

pytestmark = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="for Linux on x86-64")


@pytest.fixture(autouse=True)
def streamed(monkeypatch):
    """The size of each copy that did not go to NumPy."""
    sizes, stream = [], streaming._stream
    monkeypatch.setattr(streaming, "_stream", lambda *given: sizes.append(given[1].nbytes) or stream(*given))
    monkeypatch.setattr(helpers, "MOST_THREADS", 4)
    return sizes


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(helpers, "WAKING_BYTES", 1)
    monkeypatch.setattr(helpers, "PIECE_BYTES", 128)
    monkeypatch.setattr(streaming, "CHUNK_BYTES", 128)


def random_bytes(count, seed=0):
    return np.random.default_rng(seed).integers(1, 256, count, np.uint8)


def whole_pages(count):
    return np.frombuffer(mmap.mmap(-1, count), np.uint8)


def uploaded(destination, source):
    """The bytes that each upload would have read when it began."""
    parts, in_memory = [], destination.ravel("K").view(np.uint8)
    stage_all([Copy(destination, source, after=lambda start, end: parts.append((start, in_memory[start:end].copy())))])
    return b"".join(part.tobytes() for _, part in sorted(parts, key=lambda each: each[0]))


def test_the_machine_code_is_what_its_text_says(tmp_path):
    text = "\n".join([".intel_syntax noprefix", *(line for _, line in LISTING), ""])
    subprocess.run(["as", "-o", "loop.o"], input=text, text=True, cwd=tmp_path, check=True)
    subprocess.run(["objcopy", "-O", "binary", "-j", ".text", "loop.o", "loop"], cwd=tmp_path, check=True)
    assert (tmp_path / "loop").read_bytes().hex() == "".join(code for code, _ in LISTING)


def test_any_length_from_any_address_is_copied_and_no_more(small_chunks, streamed):
    room, counts = whole_pages(1024), range(4, 700)
    for count in counts:
        room.fill(0)
        source = random_bytes(800, count)[count % 67 :][:count]
        assert uploaded(room[:count], source) == source.tobytes()
        assert not room[count:].any()
    assert streamed == list(counts)


@pytest.mark.parametrize("count", [63, 64, 65, mmap.PAGESIZE])
def test_nothing_is_read_past_the_source(small_chunks, streamed, count):
    pages = whole_pages(2 * mmap.PAGESIZE)
    source = pages[mmap.PAGESIZE - count : mmap.PAGESIZE]
    source[:] = random_bytes(count)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE), mmap.PAGESIZE, 0) == 0
    assert uploaded(whole_pages(count), source) == source.tobytes()
    assert streamed == [count]


def test_uploads_read_only_what_is_copied_while_several_callers_copy(streamed):
    size = 5_000_003

    def count_right(seed):
        destination, sources = whole_pages(size), [random_bytes(size, (seed, turn)) for turn in range(2)]
        return sum(uploaded(destination, source) == source.tobytes() for source in sources * 10)

    with ThreadPoolExecutor(3) as pool:
        assert [count_right(3), *pool.map(count_right, range(3))] == [20] * 4
    assert len(streamed) == 80


def test_a_lone_thread_uploads_each_piece_before_it_copies_the_next(monkeypatch, small_chunks):
    monkeypatch.setattr(helpers, "MOST_THREADS", 1)
    monkeypatch.setattr(helpers, "PIECE_BYTES", 256)
    destination, uploads = whole_pages(600), []
    stage_all([Copy(destination, random_bytes(600), after=lambda *span: uploads.append((*span, destination[-1] > 0)))])
    assert uploads == [(0, 256, False), (256, 512, False), (512, 600, True)]


def test_another_layout_is_streamed_if_both_have_it(small_chunks, streamed):
    source = random_bytes(600).reshape(10, 20, 3).transpose(2, 0, 1)[None]
    destination = whole_pages(600).reshape(1, 10, 20, 3).transpose(0, 3, 1, 2)
    assert uploaded(destination, source) == random_bytes(600).tobytes()
    assert streamed == [600]


@pytest.mark.parametrize(
    ("view", "offset"),
    [
        (lambda x: x.T, 0),
        (lambda x: x[::-1], 0),
        (lambda x: x.astype(np.int32), 0),
        (lambda x: x.astype(">f4"), 0),
        (lambda x: np.broadcast_to(x[0], x.shape), 0),
        (lambda x: x, 16),
    ],
)
def test_conversions_and_odd_places_are_left_to_numpy(small_chunks, streamed, view, offset):
    source = view(random_bytes(400).reshape(20, 20).astype(np.float32))
    destination = whole_pages(1600 + offset)[offset:].view(np.float32).reshape(20, 20)
    assert uploaded(destination, source) == source.astype(np.float32).tobytes()
    assert not streamed


@pytest.mark.parametrize(
    ("name", "value"),
    [("platform.machine", lambda: "aarch64"), ("mmap.PROT_EXEC", 0x4000)],
    ids=["another CPU", "the system refuses"],
)
def test_numpy_copies_where_the_loop_cannot_run(monkeypatch, small_chunks, streamed, name, value):
    monkeypatch.setattr(name, value)
    monkeypatch.setattr(streaming, "chunk_loop", chunk_loop.__wrapped__)
    assert uploaded(whole_pages(500), random_bytes(500)) == random_bytes(500).tobytes()
    assert not streamed


@pytest.mark.parametrize("error", [None, KeyboardInterrupt])
def test_a_late_helper_holds_no_array_and_writes_nothing(monkeypatch, small_chunks, error):
    late, destination, source = [], whole_pages(4000), random_bytes(4000)
    monkeypatch.setattr(helpers, "hand_out", late.extend)

    def upload(*_):
        if error:
            raise error

    with pytest.raises(error) if error else nullcontext():
        stage_all([Copy(destination, source, after=upload)])
    assert_array_equal(destination, source)
    alive = weakref.ref(source)
    del source
    gc.collect()
    assert alive() is None
    destination.fill(0)
    assert [task() for task in late] == [None] * 3
    assert not destination.any()


def test_a_run_sees_each_new_input_whole(device, streamed):
    width = 100_003
    player = Player(chain(width=width), device)
    inputs = [rows(8 - start % 3, start, width) for start in range(6)]
    for x in inputs:
        assert_array_equal(player.run_host([x])[0], chain_result(x), strict=True)
    player.close()
    assert streamed == [x.nbytes for x in inputs]
