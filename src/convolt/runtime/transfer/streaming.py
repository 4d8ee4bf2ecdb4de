"""Copies into and out of pinned memory that keep close to the bus's transfers.

Large ones that need no conversion go to a loop whose helpers need the GIL only to begin, so its chunks can be small. It
writes past the CPU's caches: on some hosts, the GPU reads what is still in one at under half the bus's speed.
"""

import ctypes
from array import array
from collections.abc import Sequence
from functools import partial

from convolt.base.arrays import Array, ceil_div, same_strides
from convolt.runtime.transfer import helpers
from convolt.runtime.transfer.chunk_loop import RELEASED, ROW_WORDS, SIZE, STORE_BYTES, TAKEN, ChunkLoop, chunk_loop
from convolt.runtime.transfer.copying import Copy, bytes_of, copy_all

CHUNK_BYTES = 256 * 1024
CHUNKS_A_WAIT = 4  # as many as arrive together
_HELPERS_PATIENCE = 2**20  # looks for a chunk, which take 3 to 50 ms in all


def stream_all(copies: Sequence[Copy]) -> None:
    """As `copy_all`, for destinations without gaps."""
    if helpers.are_worth_waking(bytes_of(copies)) and (loop := chunk_loop()):
        plain, others = list[Copy](), list[Copy]()
        for copy in copies:
            (plain if _is_plain(copy.destination, copy.source) else others).append(copy)
        if helpers.are_worth_waking(bytes_of(plain)):
            _stream(loop, plain)
            copies = others
    copy_all(copies)


def _is_plain(destination: Array, source: Array) -> bool:
    return lie_alike(destination, source) and destination.ctypes.data % STORE_BYTES == 0


def lie_alike(first: Array, second: Array) -> bool:
    """Whether two arrays of one shape have each value at the same offset, in the same dtype."""
    return first.dtype == second.dtype and same_strides(first.shape, first.strides, second.strides)


class _Job:
    """The chunks of some copies, numbered in order. Any thread may take one that is released."""

    def __init__(self, loop: ChunkLoop, copies: Sequence[Copy]) -> None:
        self._loop, self._kept_alive, self.chunks_of_each = loop, list(copies), list[range]()
        rows, self.count = list[int](), 0
        for destination, source, _, _ in copies:
            to, of, size = destination.ctypes.data, source.ctypes.data, destination.nbytes
            for start in range(0, size, CHUNK_BYTES):
                rows += to + start, of + start, CHUNK_BYTES if start + CHUNK_BYTES < size else size - start
            self.chunks_of_each.append(range(self.count, len(rows) // ROW_WORDS))
            self.count = len(rows) // ROW_WORDS
        self._words = array("Q", [0, 0, self.count, *rows])
        self._address = ctypes.c_void_p(self._words.buffer_info()[0])
        self._copied = 0

    def release(self, end: int) -> None:
        self._words[RELEASED] = end

    def has_work(self) -> bool:
        return self._words[TAKEN] < self._words[RELEASED]

    def work(self, most_chunks: int, patience: int = 1) -> None:
        self._loop(self._address, most_chunks, patience)

    def copied(self) -> int:
        """How many chunks, from the first on."""
        while self._copied < self.count and not self._words[ROW_WORDS * (self._copied + 1) + SIZE]:
            self._copied += 1
        return self._copied

    def finish(self) -> None:
        self.release(self.count)
        while self.copied() < self.count:
            self.work(self.count)
        self._kept_alive.clear()  # a helper that comes now finds no chunk


def _stream(loop: ChunkLoop, copies: Sequence[Copy]) -> None:
    job = _Job(loop, copies)
    with helpers.share_for(bytes_of(copies)) as (threads, piece_bytes):
        own_chunks = ceil_div(piece_bytes, threads * CHUNK_BYTES)  # all together copy a piece between two hooks
        try:
            helpers.hand_out([partial(job.work, job.count, _HELPERS_PATIENCE)] * (threads - 1))
            for copy, chunks in zip(copies, job.chunks_of_each, strict=True):
                _release_as_it_arrives(job, copy, chunks, own_chunks)
            for copy, chunks in zip(copies, job.chunks_of_each, strict=True):
                _report_as_it_is_copied(job, copy, chunks, own_chunks)
        finally:  # also after Ctrl-C, nothing may go on writing
            job.finish()


def _release_as_it_arrives(job: _Job, copy: Copy, chunks: range, own_chunks: int) -> None:
    if copy.before:
        for first in chunks[::CHUNKS_A_WAIT]:
            end = min(first + CHUNKS_A_WAIT, chunks.stop)
            copy.before(*_span(copy, chunks, first, end))
            helpers_are_behind = job.has_work()
            job.release(end)
            if helpers_are_behind:
                job.work(own_chunks)
    job.release(chunks.stop)


def _report_as_it_is_copied(job: _Job, copy: Copy, chunks: range, own_chunks: int) -> None:
    reported = chunks.start
    while copy.after and reported < chunks.stop:
        if job.copied() < chunks.stop and job.has_work():
            job.work(own_chunks)
        if (ready := min(job.copied(), chunks.stop)) > reported:
            copy.after(*_span(copy, chunks, reported, ready))
            reported = ready


def _span(copy: Copy, chunks: range, first: int, end: int) -> tuple[int, int]:
    """In bytes of the copy."""
    return (first - chunks.start) * CHUNK_BYTES, min((end - chunks.start) * CHUNK_BYTES, copy.destination.nbytes)
