"""Launch order and the arena, on seeded random plans."""

from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from convolt.compiler.arena import pack_arena
from convolt.compiler.ordering import order_launches
from convolt.plan.plan import ALIGNMENT


@st.composite
def launches(draw):
    """Launch i writes buffer i, and reads some earlier ones."""
    count = draw(st.integers(1, 25))
    needs = [draw(st.sets(st.integers(0, i - 1), max_size=3)) if i else set() for i in range(count)]
    alone = draw(st.lists(st.booleans(), min_size=count, max_size=count))
    return needs, alone, draw(st.lists(st.integers(1, 5000), min_size=count, max_size=count))


def finished_before(after):
    sets = []
    for waits in after:
        sets.append(set(waits).union(*(sets[launch] for launch in waits)))
    return sets


def pack(needs, alone, sizes):
    ordering = order_launches(needs, alone)
    touched_by = {i: [i, *(j for j, needed in enumerate(needs) if i in needed)] for i in range(len(needs))}
    return ordering, touched_by, *pack_arena(dict(enumerate(sizes)), touched_by, ordering.ancestors)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(launches())
def test_no_two_live_buffers_overlap(case):
    needs, _, sizes = case
    ordering, touched_by, offsets, total = pack(*case)
    before = finished_before(ordering.after)
    assert all(needed <= done for needed, done in zip(needs, before, strict=True))
    assert all(offset % ALIGNMENT == 0 and offset + sizes[i] <= total for i, offset in offsets.items())
    for a, b in combinations(offsets, 2):
        if offsets[a] < offsets[b] + sizes[b] and offsets[b] < offsets[a] + sizes[a]:
            earlier, later = sorted((a, b))
            assert all(i in before[j] for i in touched_by[earlier] for j in touched_by[later])


def test_a_chain_needs_two_buffers():
    *_, total = pack([set(), *({i} for i in range(99))], [False] * 100, [1024] * 100)
    assert total == 2048


def test_small_branches_run_side_by_side_and_large_ones_in_line():
    diamond = [set(), {0}, {0}, {0, 1, 2}]
    assert order_launches(diamond, [False] * 4).after == [(), (0,), (0,), (1, 2)]
    assert order_launches(diamond, [False, False, True, False]).after == [(), (0,), (1,), (2,)]
