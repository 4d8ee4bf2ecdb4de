"""The way from host arrays to the GPU and back, with upload, compute and download side by side."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from itertools import count

from convolt.base.arrays import Array
from convolt.base.limits import OutOfHostMemoryError
from convolt.plan.plan import Plan
from convolt.runtime.cuda.memory import OutOfMemoryError
from convolt.runtime.cuda.resident import Commons
from convolt.runtime.transfer.flight import Flight
from convolt.runtime.transfer.recycling import Recycler
from convolt.runtime.transfer.slot import Launch, Slot

DEPTH = 4  # runs under way: one in each of staging, upload, compute and download
BRIEF_SECONDS = 0.002  # a tenth of that goes on waking the threads that copy the results


def depth_for(contexts: int) -> int:
    return max(DEPTH, 2 * contexts)


class Staging:
    """Slots, made as they are needed, which take the contexts in turn. None is ever taken out, so none can be lost."""

    def __init__(self, plan: Plan, commons: Commons, on_landing: Callable[[], None]) -> None:
        self._plan, self._commons, self._on_landing = plan, commons, on_landing
        self._slots: list[Slot] = []
        self._depth = depth_for(len(commons.contexts))
        self._recyclers = [Recycler(self._depth) for _ in plan.outputs]
        self._turns = count()
        self._lock = threading.Lock()
        self._last_wait = math.inf

    def submit(self, inputs: Sequence[Array], batch: int, launch: Launch, require_open: Callable[[], None]) -> Flight:
        """If every slot is in use, this waits for the oldest run."""
        with self._lock:
            require_open()
            slot = self._choose_slot()
            slot.turn, slot.is_promised = next(self._turns), True
        with slot.lock:
            require_open()
            try:
                return slot.submit(inputs, batch, launch, self._on_landing, self._has_one_run())
            finally:
                slot.is_promised = False

    def wait_for(self, flight: Flight) -> list[Array]:
        """For a caller that has just submitted it. Helpers that spin until a brief run ends would hold up any other."""
        started = time.perf_counter()
        results = flight.result(helpers_may_spin=self._has_one_run() and self._last_wait < BRIEF_SECONDS)
        self._last_wait = time.perf_counter() - started
        return results

    def close(self) -> None:
        """`require_open` must fail by now. Runs under way keep their results."""
        with self._lock:
            slots, self._slots = self._slots, []
        for slot in slots:
            slot.close()
        for recycler in self._recyclers:
            recycler.close()

    def _has_one_run(self) -> bool:
        return sum([slot.is_promised or not slot.is_idle() for slot in self._slots]) == 1

    def _choose_slot(self) -> Slot:
        for slot in self._slots:
            if not slot.is_promised and slot.is_idle():
                return slot
        if len(self._slots) < self._depth:
            try:
                context = self._commons.contexts[len(self._slots) % len(self._commons.contexts)]
                self._slots.append(Slot(self._plan, self._commons, context, self._recyclers))
                return self._slots[-1]
            except (OutOfMemoryError, OutOfHostMemoryError):
                if not self._slots:
                    raise
                self._depth = len(self._slots)
        return min(self._slots, key=lambda slot: slot.turn)
