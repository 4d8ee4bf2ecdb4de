"""Merges small batches from many threads or tasks into large ones."""

import math
import weakref
from typing import Any

import numpy as np

from convolt.base.errors import Error
from convolt.base.torch_tensors import is_torch
from convolt.engine.batcher.merger import Merger
from convolt.engine.engine import Engine, core_of
from convolt.engine.job import Job


class Batcher:
    """Merges calls from many threads or tasks into batches. A call waits up to `max_wait_ms` for others to join it."""

    __module__ = "convolt"

    def __init__(self, engine: Engine, max_wait_ms: float = 1.0) -> None:
        if not isinstance(engine, Engine):
            raise Error(f"Batcher takes an engine from convolt.compile or convolt.load, not a {type(engine).__name__}")
        if not isinstance(max_wait_ms, int | float | np.integer | np.floating) or not 0 <= max_wait_ms < math.inf:
            raise Error(f"max_wait_ms is {max_wait_ms!r}; it must be a number of milliseconds, 0 or more")
        self._signature = core_of(engine).signature
        self._merger = Merger(core_of(engine), float(max_wait_ms))
        weakref.finalize(self, self._merger.queue.close).atexit = False

    def __call__(self, *inputs: Any) -> Any:
        return self.submit(*inputs).result()

    def submit(self, *inputs: Any) -> Job:
        """Check and copy the inputs, and return a job. Blocks only while four full batches are already queued."""
        given = self._signature.in_order(inputs)
        request = self._merger.request_for(given)
        self._merger.queue.add(request, waits_for_room=True)
        return Job(request, any(map(is_torch, given)))

    def close(self) -> None:
        """Finish the requests that were accepted, and refuse more. The engine stays open."""
        self._merger.close()

    def __enter__(self) -> "Batcher":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
