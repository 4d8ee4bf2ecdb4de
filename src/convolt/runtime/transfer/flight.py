"""A run from host arrays that is under way."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from convolt.base.arrays import Array
from convolt.base.limits import within_host_memory
from convolt.runtime.cuda.streams import Event
from convolt.runtime.transfer.copying import Copy
from convolt.runtime.transfer.recycling import Recycler
from convolt.runtime.transfer.streaming import stream_all, stream_whole


class StagedOutput(NamedTuple):
    array: Array  # in pinned memory
    recycler: Recycler
    segments: Sequence[Event]  # after each, so that the first can be copied while others travel; none for a small one
    segment_bytes: int

    def wait_for(self, _start: int, end: int) -> None:
        self.segments[(end - 1) // self.segment_bytes].synchronize()


class Flight:
    """It needs no thread: its results are copied out by whoever first wants them, or wants the room they are in."""

    def __init__(
        self,
        staged: Sequence[StagedOutput],
        finished: Event,
        borrowed: tuple[Event, object] | None,
        on_landing: Callable[[], None],
        is_alone: bool,
    ) -> None:
        """`borrowed` has the caller's pinned arrays, after the event that says they have been read."""
        self._waiting: tuple[Sequence[StagedOutput], Event] | None = staged, finished
        self._borrowed, self._on_landing, self._is_alone = borrowed, on_landing, is_alone
        self._results: list[Array] = []
        self._lock = threading.Lock()

    @property
    def has_landed(self) -> bool:
        return self._waiting is None

    def result(self, helpers_may_spin: bool = False) -> list[Array]:
        """If there is no memory for them, the results stay staged, and can be asked for again."""
        with self._lock, within_host_memory():
            if self._waiting:
                self._results = _copy(*self._waiting, self._is_alone, helpers_may_spin)
                self._waiting = self._borrowed = None
                self._on_landing()
            return self._results

    def wait_for_inputs(self) -> None:
        if borrowed := self._borrowed:
            borrowed[0].synchronize()


def _copy(staged: Sequence[StagedOutput], finished: Event, is_alone: bool, helpers_may_spin: bool) -> list[Array]:
    large = {place: x.recycler.empty_like(x.array) for place, x in enumerate(staged) if x.segments}
    if large:
        if is_alone and not helpers_may_spin:  # they sleep until the first bytes are here
            staged[min(large)].segments[0].synchronize()
        stream = stream_all if is_alone else stream_whole
        stream([Copy(result, staged[place].array, staged[place].wait_for) for place, result in large.items()])
    finished.synchronize()  # releases the GIL
    return [large[place] if place in large else x.array.copy("K") for place, x in enumerate(staged)]
