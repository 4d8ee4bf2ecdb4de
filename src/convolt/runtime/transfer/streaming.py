"""Copies of inputs into pinned memory, with the upload close behind.

On some hosts, the GPU reads what is still in a CPU's cache at under half the bus's speed. So a large input that needs
no conversion is written past the caches. Its helpers need the GIL only to begin, so its chunks can be small.
"""

import ctypes
from collections.abc import Sequence
from functools import partial

from convolt.base.arrays import Array, ceil_div, same_strides
from convolt.runtime.transfer import helpers
from convolt.runtime.transfer.chunk_loop import JOB, LINE_BYTES, ChunkLoop, chunk_loop
from convolt.runtime.transfer.copying import Copy, Hook, copy_all

CHUNK_BYTES = 256 * 1024


def stage_all(copies: Sequence[Copy]) -> None:
    """As `copy_all`, for destinations without gaps that only the GPU will read."""
    others = []
    for copy in copies:
        if copy.after and not copy.before and _suits(copy.destination, copy.source) and (loop := chunk_loop()):
            _stream(loop, copy.destination, copy.source, copy.after)
        else:
            others.append(copy)
    if others:
        copy_all(others)


def _suits(destination: Array, source: Array) -> bool:
    return (
        helpers.are_worth_waking(destination.nbytes)
        and lie_alike(destination, source)
        and destination.ctypes.data % LINE_BYTES == 0
    )


def lie_alike(first: Array, second: Array) -> bool:
    """Whether two arrays of one shape have each value at the same offset, in the same dtype."""
    return first.dtype == second.dtype and same_strides(first.shape, first.strides, second.strides)


def _stream(loop: ChunkLoop, destination: Array, source: Array, upload: Hook) -> None:
    size, count = destination.nbytes, ceil_div(destination.nbytes, CHUNK_BYTES)
    job = bytearray(JOB.pack(0, destination.ctypes.data, source.ctypes.data, size, CHUNK_BYTES) + bytes(count + 1))
    address, sent = ctypes.byref(ctypes.c_char.from_buffer(job)), 0
    in_use = [destination, source]

    def copied() -> int:
        """How many chunks, from the first on."""
        return job.index(0, JOB.size + sent) - JOB.size

    with helpers.share_for(size) as (threads, piece_bytes):
        own_chunks = ceil_div(piece_bytes, threads * CHUNK_BYTES)  # all together copy a piece between two uploads
        try:
            helpers.hand_out([partial(_help, loop, address, count, in_use)] * (threads - 1))
            while sent < count:
                if JOB.unpack_from(job)[0] < count:
                    loop(address, own_chunks)
                if (ready := copied()) > sent:
                    upload(sent * CHUNK_BYTES, min(ready * CHUNK_BYTES, size))
                    sent = ready
        finally:  # also after Ctrl-C, nothing may go on writing
            while copied() < count:
                loop(address, count)
            in_use.clear()  # a helper that comes now finds no chunk


def _help(loop: ChunkLoop, job: object, count: int, _kept_alive: object) -> None:
    loop(job, count)
