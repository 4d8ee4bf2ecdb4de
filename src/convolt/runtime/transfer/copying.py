"""Copies between host arrays of any dtypes and layouts. Large ones are shared among threads, in pieces."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from convolt.base.arrays import Array, Shape, ceil_div
from convolt.runtime.transfer import helpers

# Takes the start and the end of a piece, in bytes of the destination.
Hook = Callable[[int, int], None]


class Copy(NamedTuple):
    """The shapes are equal, and values are cast."""

    destination: Array
    source: Array
    before: Hook | None = None  # on the thread that copies the piece
    after: Hook | None = None  # on the caller's: an upload holds the GIL longer on a core that has just woken


class _Span(NamedTuple):
    place: tuple[int | slice, ...]
    start: int
    end: int


_Piece = tuple[Copy, _Span]


def bytes_of(copies: Sequence[Copy]) -> int:
    return sum([copy.destination.nbytes for copy in copies])


def copy_all(copies: Sequence[Copy]) -> None:
    """Their pieces are begun in order."""
    total = bytes_of(copies)
    if not helpers.are_worth_waking(total):
        for copy in copies:
            _copy(copy, whole := _Span((), 0, copy.destination.nbytes))
            _report(copy, whole)
        return
    with helpers.share_for(total, helpers.WAKING_BYTES, helpers.MOST_THREADS) as (threads, most_bytes):
        piece_bytes = ceil_div(total, threads * ceil_div(total, threads * most_bytes))  # as many for each thread
        _Sharing([piece for copy in copies for piece in _pieces(copy, piece_bytes)], threads).run()


def _pieces(copy: Copy, piece_bytes: int) -> Iterator[_Piece]:
    destination, source, before, after = copy
    outermost_first = sorted(range(destination.ndim), key=destination.strides.__getitem__, reverse=True)
    destination, source = destination.transpose(outermost_first), source.transpose(outermost_first)
    if destination.flags.c_contiguous and source.flags.c_contiguous:  # so that the pieces can be even
        destination, source = destination.reshape(-1), source.reshape(-1)
    copy = Copy(destination, source, before, after)
    for span in _cut(destination.shape, destination.itemsize, piece_bytes, helpers.WAKING_BYTES):
        yield copy, span


def _copy(copy: Copy, span: _Span) -> None:
    if copy.before:
        copy.before(span.start, span.end)
    copy.destination[span.place] = copy.source[span.place]  # NumPy releases the GIL


def _report(copy: Copy, span: _Span) -> None:
    if copy.after:
        copy.after(span.start, span.end)


class _Sharing:
    """Helpers are woken once, and then all take the next piece. So the caller never waits for one that is late."""

    def __init__(self, pieces: Sequence[_Piece], threads: int) -> None:
        self._left = deque(pieces)
        self._returned: SimpleQueue[tuple[_Piece, bool]] = SimpleQueue()  # by helpers, and whether it is copied
        self._at_work = [threading.Lock() for _ in range(min(threads, len(pieces)) - 1)]

    def run(self) -> None:
        count = len(self._left)
        try:
            helpers.hand_out([partial(self._help, at_work) for at_work in self._at_work])
            for _ in range(count):
                piece, is_copied = self._next_for_caller()
                if not is_copied:  # also if a helper failed, so that the error is raised here
                    _copy(*piece)
                _report(*piece)
        finally:  # also after Ctrl-C, nothing may go on writing
            self._left.clear()
            for at_work in self._at_work:
                with at_work:
                    pass

    def _help(self, at_work: AbstractContextManager[bool]) -> None:
        with at_work:
            while piece := self._next():
                try:
                    _copy(*piece)
                except BaseException:
                    self._returned.put((piece, False))
                else:
                    self._returned.put((piece, True))

    def _next_for_caller(self) -> tuple[_Piece, bool]:
        if self._returned.empty() and (piece := self._next()):
            return piece, False
        return self._returned.get()

    def _next(self) -> _Piece | None:
        try:
            return self._left.popleft()
        except IndexError:
            return None


@lru_cache(maxsize=256)
def _cut(shape: Shape, itemsize: int, piece_bytes: int, head_start: int) -> list[_Span]:
    """In the order of memory: runs of the outermost axis whose rows are small enough.

    The first is longer by `head_start` bytes, which the caller copies while its helpers wake.
    """
    row_sizes = [math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape))]
    axis = next(axis for axis, size in enumerate(row_sizes) if size <= max(piece_bytes, itemsize))
    length, row_bytes = shape[axis], row_sizes[axis]
    count = min(length, ceil_div(length * row_bytes, piece_bytes))
    extra = min(head_start // row_bytes, length - count)
    ends = [extra + (length - extra) * (i + 1) // count for i in range(count)]
    runs = list(map(slice, [0, *ends], ends))
    return [
        _Span((*outer, run), (number * length + run.start) * row_bytes, (number * length + run.stop) * row_bytes)
        for number, outer in enumerate(np.ndindex(shape[:axis]))
        for run in runs
    ]
