"""The loop with which threads share a copy, without the GIL and past the CPU's caches.

The C library writes past them only for tens of megabytes at once, and a virtual machine may ignore CUDA's request for
write-combined memory.
"""

import ctypes
from collections.abc import Callable
from functools import cache

from convolt.runtime.transfer.machine_code import Listing, executable

LINE_BYTES = 64  # a destination's address is a multiple of it, so that each turn of the loop fills one cache line

# A job is rows of three 64-bit words. The first counts the chunks: those taken, those released, and all. Each chunk's
# then has its destination, its source and its size, which becomes 0 once it is copied.
ROW_WORDS = 3
TAKEN, RELEASED, SIZE = 0, 1, 2

# Takes a job's address, the most chunks to copy, and the most times to look for one in vain. It lets go of the GIL.
ChunkLoop = Callable[[int, int, int], None]

LISTING: Listing = (
    ("f30f1efa", "endbr64"),
    ("4989f8", "mov r8, rdi"),
    ("4989f1", "mov r9, rsi"),
    ("4989d2", "mov r10, rdx"),
    # Wait for a chunk that is released, unless none is left: rax is its number.
    ("498b00", "look: mov rax, [r8]"),
    ("493b4008", "cmp rax, [r8 + 8]"),
    ("720e", "jb take"),
    ("493b4010", "cmp rax, [r8 + 16]"),
    ("736d", "jae done"),
    ("f390", "pause"),
    ("49ffca", "dec r10"),
    ("75ea", "jnz look"),
    ("c3", "ret"),
    # Take it, unless another thread just has: rax is then its row.
    ("488d5001", "take: lea rdx, [rax + 1]"),
    ("f0490fb110", "lock cmpxchg [r8], rdx"),
    ("75de", "jne look"),
    ("488d0452", "lea rax, [rdx + 2 * rdx]"),
    ("498d04c0", "lea rax, [r8 + 8 * rax]"),
    ("488b38", "mov rdi, [rax]"),
    ("488b7008", "mov rsi, [rax + 8]"),
    ("488b5010", "mov rdx, [rax + 16]"),
    ("eb2d", "jmp count"),
    # Its whole cache lines. A prefetch past the end does no harm.
    ("0f189600100000", "line: prefetcht1 [rsi + 4096]"),
    ("0f1006", "movups xmm0, [rsi]"),
    ("0f104e10", "movups xmm1, [rsi + 16]"),
    ("0f105620", "movups xmm2, [rsi + 32]"),
    ("0f105e30", "movups xmm3, [rsi + 48]"),
    ("0f2b07", "movntps [rdi], xmm0"),
    ("0f2b4f10", "movntps [rdi + 16], xmm1"),
    ("0f2b5720", "movntps [rdi + 32], xmm2"),
    ("0f2b5f30", "movntps [rdi + 48], xmm3"),
    ("4883c640", "add rsi, 64"),
    ("4883c740", "add rdi, 64"),
    ("4883ea40", "count: sub rdx, 64"),
    ("73cd", "jae line"),
    # The rest. Other cores and the GPU are sure to see the lines only after the fence.
    ("488d4a40", "lea rcx, [rdx + 64]"),
    ("f3a4", "rep movsb"),
    ("0faef8", "sfence"),
    ("48894810", "mov [rax + 16], rcx"),
    ("49ffc9", "dec r9"),
    ("7584", "jnz look"),
    ("c3", "done: ret"),
)


@cache
def chunk_loop() -> ChunkLoop | None:
    address = executable(LISTING)
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(address) if address else None
