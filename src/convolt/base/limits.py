"""How large a model or an image may be. Each limit is checked before the memory is spent; docs/models.md lists them."""

import math
from collections.abc import Sequence
from contextlib import ContextDecorator
from dataclasses import dataclass

from convolt.base.arrays import format_shape
from convolt.base.errors import Error


class LimitError(Error):
    """Something is past one of the limits."""


class OutOfHostMemoryError(LimitError):
    """This machine has too little left."""


@dataclass
class Limit:
    most: int
    unit: str
    remedy: str

    def check(self, amount: int, subject: str) -> None:
        """`subject` leads up to the amount, as in "the file has"."""
        if amount > self.most:
            raise LimitError(f"{subject} {amount:,} {self.unit}, past the limit of {self.most:,}; {self.remedy}")


TEXT_BYTES = Limit(2**23, "bytes", "check that it is the right file")
MODEL_BYTES = Limit(2**31 - 1, "bytes", "ONNX has a limit of 2 GB for a model with its weights")
NESTING = Limit(24, "levels", "export the model with its functions and branches inlined")
NODES = Limit(50_000, "nodes", "split the model into parts")
STEPS = Limit(500_000, "links between its primitive ops", "split the model into parts")
AXES = Limit(24, "axes", "check its shape")
TENSOR_ELEMENTS = Limit(2**36, "elements", "check its shape, or use a smaller batch or size")
WINDOW_SPAN = Limit(2**31 - 1, "positions", "check its attributes")  # kernels count them in 32 bits
FOLDED_BYTES = Limit(2**33, "bytes", "check the shapes, or export the model with its constants folded")
TABLE_BYTES = Limit(2**30, "bytes", "check the shapes, or use a smaller batch or size")
IMAGE_PIXELS = Limit(175_000_000, "pixels", "scale it down, or cut it into tiles")


def check_shape(shape: Sequence[int | None], subject: str = "a tensor") -> None:
    """An empty or open axis counts as 1, so that it cannot hide the others."""
    AXES.check(len(shape), f"{subject} has")
    elements = math.prod([abs(size or 1) for size in shape])
    if elements > TENSOR_ELEMENTS.most:
        TENSOR_ELEMENTS.check(elements, f"{subject} of {format_shape(tuple(shape))} has")


def check_image(width: int, height: int, subject: str) -> None:
    IMAGE_PIXELS.check(width * height, f"{subject} is {width}x{height}, which makes")


class _HostMemoryGuard(ContextDecorator):
    """Every run passes through it, and a generator would cost several times as much."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, MemoryError):
            cause = str(error) or "an allocation failed"
            raise OutOfHostMemoryError(f"out of host memory ({cause}); free some, or use a smaller size") from None


def within_host_memory() -> _HostMemoryGuard:
    """What is inside the limits may still be too much for this machine."""
    return _HostMemoryGuard()
