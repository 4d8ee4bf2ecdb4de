import ctypes
import gc
import mmap
import platform
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from convolt.runtime import Player
from convolt.runtime.transfer import chunk_loop, crew, helpers, streaming
from convolt.runtime.transfer.copying import Copy
from convolt.runtime.transfer.streaming import stream_all
from tests.support.probes import chain, chain_result, rows

pytestmark = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="for Linux on x86-64")


@pytest.fixture(autouse=True)
def streamed(monkeypatch):
    """The size of each copy that did not go to NumPy."""
    sizes, stream = [], streaming._stream

    def counted(loop, copies):
        sizes.extend(copy.destination.nbytes for copy in copies)
        stream(loop, copies)

    monkeypatch.setattr(streaming, "_stream", counted)
    monkeypatch.setattr(crew, "MOST_THREADS", 4)
    return sizes


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(helpers, "WAKING_BYTES", 1)
    monkeypatch.setattr(crew, "WAKING_BYTES", 1)
    monkeypatch.setattr(helpers, "PIECE_BYTES", 128)
    monkeypatch.setattr(streaming, "CHUNK_BYTES", 128)


@pytest.fixture
def late(monkeypatch):
    """What each thread that was woken would do, for the test to call once the copy is over."""
    tasks = []

    def hand_out(loop, job, owner, count):
        tasks.extend([lambda _=owner: loop(job, sys.maxsize, crew.PATIENCE)] * count)
        return count

    monkeypatch.setattr(crew, "hand_out", hand_out)
    return tasks


def random_bytes(count, seed=0):
    return np.random.default_rng(seed).integers(1, 256, count, np.uint8)


def whole_pages(count):
    return np.frombuffer(mmap.mmap(-1, count), np.uint8)


def uploaded(destination, source):
    """The bytes that each upload would have read when it began."""
    parts, in_memory = [], destination.ravel("K").view(np.uint8)
    stream_all([Copy(destination, source, after=lambda start, end: parts.append((start, in_memory[start:end].copy())))])
    return b"".join(part.tobytes() for _, part in sorted(parts, key=lambda each: each[0]))


@pytest.mark.parametrize("listing", [chunk_loop.LISTING, crew.LISTING], ids=["loop", "crew"])
def test_the_machine_code_is_what_its_text_says(tmp_path, listing):
    text = "\n".join([".intel_syntax noprefix", *(line for _, line in listing), ""])
    subprocess.run(["as", "-o", "loop.o"], input=text, text=True, cwd=tmp_path, check=True)
    subprocess.run(["objcopy", "-O", "binary", "-j", ".text", "loop.o", "loop"], cwd=tmp_path, check=True)
    assert (tmp_path / "loop").read_bytes().hex() == "".join(code for code, _ in listing)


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
    monkeypatch.setattr(crew, "MOST_THREADS", 1)
    monkeypatch.setattr(helpers, "PIECE_BYTES", 256)
    destination, uploads = whole_pages(600), []
    stream_all([Copy(destination, random_bytes(600), after=lambda *span: uploads.append((*span, destination[-1] > 0)))])
    assert uploads == [(0, 256, False), (256, 512, False), (512, 600, True)]


def test_several_arrays_share_the_helpers_and_each_is_reported_in_its_own_bytes(late, small_chunks, streamed):
    sources = [random_bytes(count, count) for count in (300, 0, 128, 1, 1000)]
    destinations, parts = [whole_pages(2048)[64:][: len(x)] for x in sources], [[] for _ in sources]

    def upload(place, start, end):
        parts[place].append(destinations[place][start:end].tobytes())

    stream_all([Copy(destinations[place], x, after=partial(upload, place)) for place, x in enumerate(sources)])
    assert [b"".join(each) for each in parts] == [x.tobytes() for x in sources]
    assert (sum(streamed), len(late)) == (sum(map(len, sources)), 3)


def test_an_array_that_needs_converting_is_copied_beside_those_that_do_not(small_chunks, streamed):
    sources = random_bytes(500), random_bytes(300).astype(np.int32)
    destinations = whole_pages(500), whole_pages(300)
    stream_all(list(map(Copy, destinations, sources)))
    assert [x.tolist() for x in destinations] == [x.tolist() for x in sources]
    assert streamed == [500]


@pytest.mark.parametrize("patience", [1, 2**20], ids=["helpers give up", "helpers wait"])
def test_nothing_is_read_before_it_has_arrived(monkeypatch, small_chunks, patience):
    monkeypatch.setattr(crew, "PATIENCE", patience)
    wanted = [random_bytes(count, count) for count in (3000, 700)]
    sources, destinations = ([whole_pages(len(x)) for x in wanted] for _ in range(2))

    def arrive(place, start, end):
        time.sleep(0.001)
        sources[place][start:end] = wanted[place][start:end]

    stream_all([Copy(destinations[place], x, partial(arrive, place)) for place, x in enumerate(sources)])
    assert [x.tobytes() for x in destinations] == [x.tobytes() for x in wanted]


def test_nothing_is_written_after_a_wait_has_failed(late, small_chunks):
    destination = whole_pages(4000)

    def arrive(start, _):
        if start:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        stream_all([Copy(destination, random_bytes(4000), arrive)])
    destination.fill(0)
    assert [task() for task in late] == [None] * 3
    assert not destination.any()


def test_a_copy_with_no_hooks_is_over_before_ctrl_c_reaches_its_caller(late, small_chunks):
    destination, errors = whole_pages(4000), [KeyboardInterrupt]

    def interrupted_once(job, most_chunks, patience):
        chunk_loop.chunk_loop()(job, 1 if errors else most_chunks, patience)
        if errors:
            raise errors.pop()

    with pytest.raises(KeyboardInterrupt):
        streaming._stream(interrupted_once, [Copy(destination, random_bytes(4000))])
    destination.fill(0)
    assert [task() for task in late] == [None] * 3
    assert not destination.any()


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
    monkeypatch.setattr(streaming, "chunk_loop", chunk_loop.chunk_loop.__wrapped__)
    assert uploaded(whole_pages(500), random_bytes(500)) == random_bytes(500).tobytes()
    assert not streamed


@pytest.mark.parametrize("error", [None, KeyboardInterrupt])
def test_a_late_helper_holds_no_array_and_writes_nothing(late, small_chunks, error):
    destination, source = whole_pages(4000), random_bytes(4000)

    def upload(*_):
        if error:
            raise error

    with pytest.raises(error) if error else nullcontext():
        stream_all([Copy(destination, source, after=upload)])
    assert_array_equal(destination, source)
    alive = weakref.ref(source)
    del source
    gc.collect()
    assert alive() is None
    destination.fill(0)
    assert [task() for task in late] == [None] * 3
    assert not destination.any()


def test_the_crew_copies_job_after_job_and_outlasts_signals(monkeypatch, small_chunks):
    monkeypatch.setattr(streaming._Job, "work", lambda *_: time.sleep(0))
    monkeypatch.setattr(crew, "_members", [])
    threads, handler = set(threading.enumerate()), signal.signal(signal.SIGUSR1, lambda *_: None)
    try:
        for seed in range(20):
            assert uploaded(whole_pages(9000), random_bytes(9000, seed)) == random_bytes(9000, seed).tobytes()
            while not all(member.is_idle() for member in crew._members):
                time.sleep(0.001)
            for thread in set(threading.enumerate()) - threads:
                signal.pthread_kill(thread.ident, signal.SIGUSR1)
        time.sleep(0.05)
    finally:
        signal.signal(signal.SIGUSR1, handler)
    assert len(crew._members) == 3


def test_a_caller_asks_again_for_the_threads_that_were_busy(monkeypatch, small_chunks):
    asked, free = [], iter([0, 1, 0, 2])
    monkeypatch.setattr(crew, "hand_out", lambda *given: asked.append(given[-1]) or next(free))
    destination = whole_pages(4000)
    stream_all([Copy(destination, random_bytes(4000))])
    assert asked == [3, 3, 2, 2]
    assert_array_equal(destination, random_bytes(4000))


def test_the_caller_copies_alone_if_no_thread_can_start(monkeypatch, small_chunks, streamed):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(crew, "_members", [])
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert uploaded(whole_pages(900), random_bytes(900)) == random_bytes(900).tobytes()
    assert (streamed, crew._members) == ([900], [])


def test_python_exits_while_the_crew_sleeps_and_while_it_copies():
    program = """
import threading, time, numpy as np
from convolt.runtime.transfer import crew, copying, recycling, streaming
crew.MOST_THREADS = 6
def copy(source):
    streaming.stream_all([copying.Copy(recycling.Recycler().empty_like(source), source)])
def copy_for_ever():
    while True:
        copy(np.ones(1 << 17))
copy(np.ones(1 << 20))
threading.Thread(target=copy_for_ever, daemon=True).start()
time.sleep(0.2)
print(len(crew._members))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "5\n", "")


def test_a_run_sees_each_new_input_whole_and_so_does_its_caller_the_result(device, streamed):
    width = 100_003
    player = Player(chain(width=width), device)
    inputs = [rows(8 - start % 3, start, width) for start in range(6)]
    for x in inputs:
        assert_array_equal(player.run_host([x])[0], chain_result(x), strict=True)
    player.close()
    assert streamed == [each.nbytes for x in inputs for each in (x, chain_result(x))]
