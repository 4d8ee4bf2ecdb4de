"""A run from host arrays that is under way."""

import threading
from collections.abc import Sequence

from convolt.base.arrays import Array
from convolt.runtime.copying import copy_of
from convolt.runtime.streams import Event


class Flight:
    """It needs no thread: its results are copied out by whoever first wants them, or wants the room they are in."""

    def __init__(self, staged: Sequence[Array], finished: Event, borrowed: tuple[Event, object] | None) -> None:
        """`borrowed` has the caller's pinned arrays, after the event that says they have been read."""
        self._waiting: tuple[Sequence[Array], Event] | None = staged, finished
        self._borrowed = borrowed
        self._results: list[Array] = []
        self._lock = threading.Lock()

    @property
    def has_landed(self) -> bool:
        return self._waiting is None

    def result(self) -> list[Array]:
        with self._lock:
            if self._waiting:
                staged, finished = self._waiting
                finished.synchronize()  # releases the GIL
                self._results = [copy_of(output) for output in staged]
                self._waiting = self._borrowed = None
            return self._results

    def wait_for_inputs(self) -> None:
        if borrowed := self._borrowed:
            borrowed[0].synchronize()
