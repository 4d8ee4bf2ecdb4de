"""What `Engine.bind` returns."""

from collections.abc import Callable, Sequence
from typing import Any

from convolt.runtime import StreamLike


class Run:
    """Each call reads the bound inputs as they are then, and overwrites `outputs`. On a GPU it only enqueues."""

    def __init__(
        self,
        enqueue: Callable[[StreamLike], None],
        outputs: Sequence[Any],
        usual_stream: Callable[[], StreamLike] = lambda: None,
    ) -> None:
        self._enqueue, self._usual_stream = enqueue, usual_stream
        self.outputs = tuple(outputs)

    def __call__(self, stream: StreamLike = None) -> None:
        """`stream` is a handle or has `__cuda_stream__`. By default it is the one a plain call would use."""
        self._enqueue(self._usual_stream() if stream is None else stream)
