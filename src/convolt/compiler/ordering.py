"""Which launches wait for which. Sets of launches are bit masks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Ordering:
    after: list[tuple[int, ...]]  # direct waits, with none that another implies
    ancestors: list[int]  # all that is finished when a launch first touches an activation


def as_mask(launches: Iterable[int]) -> int:
    return sum(1 << launch for launch in set(launches))


def order_launches(needs: Sequence[Iterable[int]], runs_alone: Sequence[bool]) -> Ordering:
    """Independent launches run side by side, except those that fill the GPU: in line, they can share memory."""
    ordering = Ordering([], [])
    last_alone = 0
    for index, (needed, alone) in enumerate(zip(needs, runs_alone, strict=True)):
        waiting = (1 << index) - 1 if alone else as_mask(needed) | last_alone
        after, ancestors = [], 0
        while waiting:
            latest = waiting.bit_length() - 1
            after.append(latest)
            ancestors |= ordering.ancestors[latest] | 1 << latest
            waiting &= ~ancestors
        ordering.after.append(tuple(reversed(after)))
        ordering.ancestors.append(ancestors)
        if alone:
            last_alone = 1 << index
    return ordering
