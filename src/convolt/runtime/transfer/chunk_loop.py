"""The loop with which threads share a copy, without the GIL and past the CPU's caches.

The C library writes past them only for tens of megabytes at once, and a virtual machine may ignore CUDA's request for
write-combined memory. There is no compiler for the host at run time, so the loop is here as machine code.
"""

import ctypes
import mmap
import platform
import struct
from collections.abc import Callable
from functools import cache

LINE_BYTES = 64  # the destination's address and the size of a chunk are multiples of it

# How many chunks are taken, the destination, the source, their size, and a chunk's. A byte for each chunk follows,
# which becomes 1 once it is copied.
JOB = struct.Struct("5Q")

# Takes a job's address and the most chunks to copy, and releases the GIL.
ChunkLoop = Callable[[object, int], None]

# For any x86-64 CPU, with System V's calling convention. A test assembles the text and compares.
LISTING = (
    ("f30f1efa", "endbr64"),
    ("4989f8", "mov r8, rdi"),
    ("4989f1", "mov r9, rsi"),
    # Take the next chunk, if there is one: rax is its number, and rdx its size.
    ("b801000000", "take: mov eax, 1"),
    ("f0490fc100", "lock xadd [r8], rax"),
    ("498b7820", "mov rdi, [r8 + 32]"),
    ("480faff8", "imul rdi, rax"),
    ("498b5018", "mov rdx, [r8 + 24]"),
    ("4829fa", "sub rdx, rdi"),
    ("765d", "jbe done"),
    ("493b5020", "cmp rdx, [r8 + 32]"),
    ("490f475020", "cmova rdx, [r8 + 32]"),
    ("4889fe", "mov rsi, rdi"),
    ("49037808", "add rdi, [r8 + 8]"),
    ("49037010", "add rsi, [r8 + 16]"),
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
    ("41c644002801", "mov byte ptr [r8 + rax + 40], 1"),
    ("49ffc9", "dec r9"),
    ("7588", "jnz take"),
    ("c3", "done: ret"),
)


@cache
def chunk_loop() -> ChunkLoop | None:
    """None on Windows, on another kind of CPU, or where a policy forbids new code."""
    if not (hasattr(mmap, "PROT_READ") and hasattr(mmap, "PROT_EXEC") and platform.machine() == "x86_64"):
        return None
    page = mmap.mmap(-1, mmap.PAGESIZE, access=mmap.ACCESS_COPY)
    page.write(bytes.fromhex("".join(code for code, _ in LISTING)))
    start = ctypes.byref(ctypes.c_char.from_buffer(page))
    if ctypes.CDLL(None).mprotect(start, ctypes.c_size_t(len(page)), mmap.PROT_READ | mmap.PROT_EXEC):
        return None
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(page))  # a daemon thread may be in it while Python exits
    return ctypes.cast(start, ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t))
