"""The threads that help with large copies, since one core is slower than the bus."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import NamedTuple

from convolt.base.cores import usable_cores

WAKING_BYTES = 256 * 1024  # take about as long to copy as a thread does to wake and get the GIL
PIECE_BYTES = 2 * 1024 * 1024  # threads take turns at the GIL between two pieces
MOST_THREADS = min(8, usable_cores())  # more only queue for the GIL

Task = Callable[[], None]

_inboxes: list[SimpleQueue[Task]] = []  # one for each helper, so that they wake side by side and not one another
_starting = threading.Lock()
_under_way: set[object] = set()  # a token for each caller


class Share(NamedTuple):
    threads: int  # with the caller's
    piece_bytes: int


def are_worth_waking(total_bytes: int) -> bool:
    return total_bytes >= 4 * WAKING_BYTES


@contextmanager
def share_for(total_bytes: int, waking_bytes: int, most_threads: int) -> Iterator[Share]:
    """Callers that copy at once get fewer threads and larger pieces, or they would queue for the GIL."""
    token = object()
    try:
        _under_way.add(token)
        callers = len(_under_way)
        # Each thread costs a waking and saves a share, so the best count grows as the root.
        threads = math.isqrt(total_bytes // waking_bytes) // callers
        yield Share(max(min(threads, most_threads), 1), PIECE_BYTES * callers)
    finally:
        _under_way.discard(token)


def hand_out(tasks: Sequence[Task]) -> None:
    """One to each helper. It may begin late or never, so the caller must be able to do without it."""
    if len(_inboxes) < len(tasks):
        with _starting, suppress(RuntimeError):  # Python is exiting, or has no thread to give
            while len(_inboxes) < len(tasks):
                inbox = SimpleQueue[Task]()
                threading.Thread(target=_serve, args=[inbox], name="convolt-copy", daemon=True).start()
                _inboxes.append(inbox)
    for inbox, task in zip(_inboxes, tasks, strict=False):
        inbox.put(task)


def _serve(inbox: SimpleQueue[Task]) -> None:
    while True:
        inbox.get()()
