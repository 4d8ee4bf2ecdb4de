"""Packs the buffers between launches into one block of memory."""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from operator import and_

from convolt.base.arrays import round_up
from convolt.compiler.ordering import as_mask
from convolt.plan.plan import ALIGNMENT


def pack_arena(
    sizes: Mapping[str, int], touched_by: Mapping[str, Collection[int]], ancestors: Sequence[int]
) -> tuple[dict[str, int], int]:
    """Each touched buffer's offset, and the arena's size. The largest goes first, each into the lowest gap.

    Two buffers share memory only if all launches that touch one are finished before any that touches the other.
    """
    users = {name: as_mask(launches) for name, launches in touched_by.items()}
    done_before = {name: reduce(and_, (ancestors[i] for i in launches)) for name, launches in touched_by.items()}
    spans: dict[str, tuple[int, int]] = {}
    for name in sorted(touched_by, key=lambda name: -sizes[name]):
        size, offset = round_up(sizes[name], ALIGNMENT), 0
        live_together = (
            span
            for other, span in spans.items()
            if users[other] & ~done_before[name] and users[name] & ~done_before[other]
        )
        for start, end in sorted(live_together):
            if offset + size <= start:
                break
            offset = max(offset, end)
        spans[name] = offset, offset + size
    return {name: start for name, (start, _) in spans.items()}, max((end for _, end in spans.values()), default=0)
