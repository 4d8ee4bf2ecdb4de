import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from convolt.runtime import Player
from convolt.runtime.cuda.memory import is_pinned
from convolt.runtime.transfer import flight, helpers, slot, staging, streaming
from convolt.runtime.transfer.copying import Copy, copy_all
from tests.support.probes import chain, chain_result, rows

WIDTH = 4100  # 8 rows are not a whole number of segments


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(helpers, "WAKING_BYTES", 2)
    monkeypatch.setattr(helpers, "PIECE_BYTES", 1024)
    monkeypatch.setattr(streaming, "CHUNK_BYTES", 256)
    monkeypatch.setattr(slot, "SMALLEST_IN_SEGMENTS", 1024)
    monkeypatch.setattr(slot, "SEGMENT_BYTES", 40 * 1024)
    monkeypatch.setattr(helpers, "MOST_THREADS", 4)


@pytest.fixture
def wide_player(device):
    player = Player(chain(width=WIDTH), device)
    yield player
    player.close()


@pytest.mark.parametrize("shape", [(7, 3, 5, 2), (1, 3, 9, 4), (2, 2, 2), (41,), (2,), (3, 1, 500)])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("head_start", [2, 16])
def test_pieces_cover_the_array(monkeypatch, shape, order, head_start):
    monkeypatch.setattr(helpers, "WAKING_BYTES", head_start)
    source = np.random.default_rng(0).random(shape)[::-1]
    destination = np.full(shape, np.nan, np.float32, order)
    copy_all([Copy(destination, source)])
    assert_array_equal(destination, source.astype(np.float32))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("threads", [1, 4])
def test_bytes_are_read_after_their_wait_and_reported_after_their_copy(monkeypatch, order, threads):
    monkeypatch.setattr(helpers, "MOST_THREADS", threads)
    monkeypatch.setattr(helpers, "PIECE_BYTES", 12)
    source, destination = (np.zeros((3, 5, 7), np.float32, order) for _ in range(2))
    reports = []

    def arrive(start, end):
        source.ravel("K")[start // 4 : end // 4] = 1

    def report(start, end):
        reports.extend(start // 4 + destination.ravel("K")[start // 4 : end // 4].nonzero()[0])

    copy_all([Copy(destination, source, arrive, report), Copy(other := np.zeros(()), np.ones(()))])
    assert sorted(reports) == list(range(source.size))
    assert other == 1


def test_the_first_piece_is_longer_by_what_is_copied_while_the_helpers_wake(monkeypatch):
    monkeypatch.setattr(helpers, "WAKING_BYTES", 100)
    spans = []
    copy_all([Copy(np.zeros(1000, np.uint8), np.ones(1000, np.uint8), after=lambda *span: spans.append(span))])
    assert sorted(spans) == [(0, 400), (400, 700), (700, 1000)]


def test_each_thread_gets_as_many_pieces_whatever_the_shape():
    spans, destination = [], np.zeros((1, 3, 40, 40), np.uint8)
    copy_all([Copy(destination, np.ones_like(destination), after=lambda start, end: spans.append(end - start))])
    assert len(spans) == 8
    assert max(spans) - min(spans) <= 3


def test_a_copy_of_nothing_or_of_one_value_may_go_with_a_large_one():
    sources = np.ones((0, 3)), np.ones(()), np.ones(4000)
    destinations = [np.zeros_like(x) for x in sources]
    copy_all(list(map(Copy, destinations, sources)))
    assert [x.sum() for x in destinations] == [0, 1, 4000]


def test_the_caller_reports_the_pieces_that_helpers_copy():
    all_have_a_piece, copiers, reporters = threading.Barrier(4), set(), []

    def arrive(*_):
        copiers.add(threading.get_ident())
        all_have_a_piece.wait(60)

    copy_all([Copy(np.zeros(4), np.ones(4), arrive, lambda *_: reporters.append(threading.get_ident()))])
    assert len(copiers) == 4
    assert reporters == [threading.get_ident()] * 4


def test_the_caller_copies_everything_if_no_helper_comes(monkeypatch):
    monkeypatch.setattr(helpers, "hand_out", lambda tasks: None)
    destination, reported = np.zeros(4000), []
    copy_all([Copy(destination, np.ones(4000), after=lambda start, end: reported.append(end - start))])
    assert destination.all()
    assert sum(reported) == destination.nbytes


def test_a_piece_that_fails_on_a_helper_is_copied_again_before_it_is_reported():
    caller, has_failed, destination, reported = threading.get_ident(), threading.Event(), np.zeros(4000), []

    def arrive(*_):
        if threading.get_ident() != caller:
            has_failed.set()
            raise MemoryError
        assert has_failed.wait(60)

    def report(start, end):
        reported.extend(destination[start // 8 : end // 8])

    copy_all([Copy(destination, np.ones(4000), arrive, report)])
    assert reported == [1] * 4000


def test_callers_at_once_share_the_threads(monkeypatch):
    counts, hand_out = [], helpers.hand_out
    monkeypatch.setattr(helpers, "hand_out", lambda tasks: counts.append(len(tasks)) or hand_out(tasks))

    def copy_another(start, _):
        if start == 0:
            copy_all([Copy(np.zeros(4), np.ones(4))])

    copy_all([Copy(np.zeros(4), np.ones(4), copy_another)])
    assert counts == [3, 1]


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64", "bool"])
@pytest.mark.parametrize(("start", "count"), [(0, 600_000), (1, 600_000), (0, 600_001)])
def test_plain_copies_keep_every_bit_on_many_threads_at_once(monkeypatch, dtype, start, count):
    monkeypatch.setattr(helpers, "PIECE_BYTES", 2**20)
    bits = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, 8 * (count + 1), np.uint8)
    source = bits.view(dtype)[start : start + count]
    source.flags.writeable = False

    def copied(_):
        destination = np.zeros(count + 8, dtype)
        copy_all([Copy(destination[:count], source)])
        return destination.tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(copied, range(4))) == {source.tobytes() + bytes(8 * source.itemsize)}


def test_an_error_reaches_the_caller_and_no_array_is_kept():
    source = np.array(["1"] * 30 + ["one"] + ["1"] * 30)
    with pytest.raises(ValueError, match="one"):
        copy_all([Copy(np.zeros(61), source)])
    source = np.ones(61)
    alive = weakref.ref(source)
    copy_all([Copy(np.zeros(61), source)])
    del source
    assert alive() is None


def test_large_tensors_travel_in_segments(wide_player, emulator, monkeypatch):
    monkeypatch.setattr(streaming, "chunk_loop", lambda: None)  # which uploads as much as happens to be ready
    monkeypatch.setattr(helpers, "PIECE_BYTES", 40 * 1024)
    uploads, downloads = emulator.calls("cuMemcpyHtoDAsync"), emulator.calls("cuMemcpyDtoHAsync")
    x = rows(8, width=WIDTH)
    assert_array_equal(wide_player.run_host([x])[0], chain_result(x), strict=True)
    assert emulator.calls("cuMemcpyHtoDAsync") - uploads == emulator.calls("cuMemcpyDtoHAsync") - downloads == 4


def test_beside_another_run_an_input_is_uploaded_in_one_go(wide_player, emulator):
    inputs = rows(8, 0, WIDTH), rows(8, 1, WIDTH)
    first, uploads = wide_player.submit_host(inputs[:1]), emulator.calls("cuMemcpyHtoDAsync")
    second = wide_player.submit_host(inputs[1:])
    assert emulator.calls("cuMemcpyHtoDAsync") - uploads == 1
    for x, each in zip(inputs[::-1], (second, first), strict=True):
        assert_array_equal(each.result()[0], chain_result(x), strict=True)


@pytest.mark.parametrize(("brief_seconds", "spins"), [(600, True), (0, False)])
def test_helpers_spin_only_for_a_lone_call_after_a_brief_one(wide_player, monkeypatch, brief_seconds, spins):
    asked, copy_out, x = [], flight._copy, rows(8, width=WIDTH)
    monkeypatch.setattr(staging, "BRIEF_SECONDS", brief_seconds)
    monkeypatch.setattr(flight, "_copy", lambda *given: asked.append(given[-1]) or copy_out(*given))
    results = [wide_player.run_host([x]), wide_player.run_host([x])]
    other = wide_player.submit_host([x])
    results += wide_player.run_host([x]), other.result()
    assert asked == [False, spins, False, False]
    for (y,) in results:
        assert_array_equal(y, chain_result(x), strict=True)


def test_results_that_are_kept_stay_right_also_after_closing(wide_player):
    inputs = [rows(1 + i % 8, i, WIDTH) for i in range(24)]
    flights = [wide_player.submit_host([x]) for x in inputs]
    wide_player.close()
    for x, each in zip(inputs, flights, strict=True):
        (y,) = each.result()
        assert_array_equal(y, chain_result(x), strict=True)
        assert y.flags.writeable
        assert not is_pinned(y)


def test_the_memory_of_a_result_is_used_again_only_when_its_last_view_is_gone(wide_player):
    def run(start):
        return wide_player.run_host([rows(8, start, WIDTH)])[0]

    view = memoryview(run(0)[2:][:3])
    block = weakref.ref(view.obj.base.base._block)
    others = [run(start) for start in (1, 2, 3)]
    assert_array_equal(view, chain_result(rows(8, 0, WIDTH))[2:5])
    del others, view
    assert any(np.shares_memory(y, block()) for y in (run(4), run(5)))
    wide_player.close()
    assert block() is None
