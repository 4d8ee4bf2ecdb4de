"""Copies into and out of pinned memory that keep close to the bus's transfers.

Large ones that need no conversion go to a loop that needs no GIL, so its chunks can be small. It writes past the
CPU's caches: on some hosts, the GPU reads what is still in one at under half the bus's speed.
"""

from array import array
from collections.abc import Sequence

from convolt.base.arrays import Array, ceil_div, same_strides
from convolt.runtime.transfer import crew, helpers
from convolt.runtime.transfer.chunk_loop import LINE_BYTES, RELEASED, ROW_WORDS, SIZE, TAKEN, ChunkLoop, chunk_loop
from convolt.runtime.transfer.copying import Copy, bytes_of, copy_all

CHUNK_BYTES = 256 * 1024
CHUNKS_A_WAIT = 4  # as many as arrive together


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


def stream_whole(copies: Sequence[Copy]) -> None:
    """Each hook is called once. Beside other runs the bus is busy anyway, and each call costs a turn at the GIL."""
    for copy in copies:
        if copy.before:
            copy.before(0, copy.destination.nbytes)
    stream_all([Copy(copy.destination, copy.source) for copy in copies])
    for copy in copies:
        if copy.after:
            copy.after(0, copy.destination.nbytes)


def _is_plain(destination: Array, source: Array) -> bool:
    return lie_alike(destination, source) and destination.ctypes.data % LINE_BYTES == 0


def lie_alike(first: Array, second: Array) -> bool:
    """Whether two arrays of one shape have each value at the same offset, in the same dtype."""
    return first.dtype == second.dtype and same_strides(first.shape, first.strides, second.strides)


class _Job:
    """The chunks of some copies, numbered in order. Any thread may take one that is released."""

    def __init__(self, loop: ChunkLoop, copies: Sequence[Copy], share: helpers.Share) -> None:
        self._loop, self._kept_alive, self.chunks_of_each = loop, list(copies), list[range]()
        rows, self.count = list[int](), 0
        for destination, source, _, _ in copies:
            to, of, size = destination.ctypes.data, source.ctypes.data, destination.nbytes
            for start in range(0, size, CHUNK_BYTES):
                rows += to + start, of + start, CHUNK_BYTES if start + CHUNK_BYTES < size else size - start
            self.chunks_of_each.append(range(self.count, len(rows) // ROW_WORDS))
            self.count = len(rows) // ROW_WORDS
        self._words = array("Q", [0, 0, self.count, *rows])
        self._address = self._words.buffer_info()[0]
        self._copied, self.lacking = 0, share.threads - 1
        self._own_chunks = ceil_div(share.piece_bytes, share.threads * CHUNK_BYTES)  # all copy a piece between hooks

    def release(self, end: int) -> None:
        self._words[RELEASED] = end

    def has_work(self) -> bool:
        return self._words[TAKEN] < self._words[RELEASED]

    def recruit(self) -> None:
        """Threads that other callers have now may be free the next time."""
        if self.lacking:
            self.lacking -= crew.hand_out(self._loop, self._address, self, self.lacking)

    def work(self) -> None:
        self.recruit()
        self._loop(self._address, self._own_chunks, 1)

    def copied(self) -> int:
        """How many chunks, from the first on."""
        while self._copied < self.count and not self._words[ROW_WORDS * (self._copied + 1) + SIZE]:
            self._copied += 1
        return self._copied

    def finish(self) -> None:
        self.release(self.count)
        while self.copied() < self.count:
            if self.has_work():
                self._loop(self._address, self.count, 1)
        self._kept_alive.clear()  # a thread that comes now finds no chunk


def _stream(loop: ChunkLoop, copies: Sequence[Copy]) -> None:
    with helpers.share_for(bytes_of(copies), crew.WAKING_BYTES, crew.MOST_THREADS) as share:
        job = _Job(loop, copies, share)
        try:
            job.recruit()
            for copy, chunks in zip(copies, job.chunks_of_each, strict=True):
                _release_as_it_arrives(job, copy, chunks)
            for copy, chunks in zip(copies, job.chunks_of_each, strict=True):
                _report_as_it_is_copied(job, copy, chunks)
            while job.lacking and job.has_work():
                job.work()
            job.finish()
        except BaseException:  # also after Ctrl-C, nothing may go on writing
            job.finish()
            raise


def _release_as_it_arrives(job: _Job, copy: Copy, chunks: range) -> None:
    if copy.before:
        for first in chunks[::CHUNKS_A_WAIT]:
            end = min(first + CHUNKS_A_WAIT, chunks.stop)
            copy.before(*_span(copy, chunks, first, end))
            helpers_are_behind = job.has_work()
            job.release(end)
            if helpers_are_behind:
                job.work()
    job.release(chunks.stop)


def _report_as_it_is_copied(job: _Job, copy: Copy, chunks: range) -> None:
    reported = chunks.start
    while copy.after and reported < chunks.stop:
        if job.copied() < chunks.stop and job.has_work():
            job.work()
        if (ready := min(job.copied(), chunks.stop)) > reported:
            copy.after(*_span(copy, chunks, reported, ready))
            reported = ready


def _span(copy: Copy, chunks: range, first: int, end: int) -> tuple[int, int]:
    """In bytes of the copy."""
    return (first - chunks.start) * CHUNK_BYTES, min((end - chunks.start) * CHUNK_BYTES, copy.destination.nbytes)
