"""Threads that never keep a program from ending, and are not in the middle of a run when it does."""

import atexit
import threading
import time
from collections.abc import Callable

from convolt.base.errors import Error
from convolt.engine.forks import process_token

_GRACE_SECONDS = 2.0

_running: dict[threading.Thread, tuple[Callable[[], None], object]] = {}


def start_thread(name: str, work: Callable[[], None], stop: Callable[[], None]) -> threading.Thread:
    """`stop` asks `work` to return soon. It is called if Python exits first."""

    def run() -> None:
        try:
            work()
        finally:
            _running.pop(thread, None)

    thread = threading.Thread(target=run, name=f"convolt-{name}", daemon=True)
    try:
        _running[thread] = stop, process_token()
        thread.start()
    except BaseException as error:  # after Ctrl-C it may be running, and the caller would never know
        stop()
        _running.pop(thread, None)
        if isinstance(error, RuntimeError):
            raise Error(f"cannot start a thread ({error}); free some memory, or raise the limit on threads") from None
        raise
    return thread


@atexit.register
def _stop_all() -> None:
    own = {thread: stop for thread, (stop, process) in _running.copy().items() if process is process_token()}
    for stop in own.values():
        stop()
    deadline = time.monotonic() + _GRACE_SECONDS
    for thread in filter(threading.Thread.is_alive, own):
        thread.join(max(deadline - time.monotonic(), 0))
