"""Copies that write straight to memory. On some hosts, the GPU reads what is still in a CPU's cache far more slowly.

The C library uses such stores only for tens of megabytes at once, and a virtual machine may ignore CUDA's request for
write-combined memory. There is no compiler for the host at run time, so the loop is here as machine code.
"""

import ctypes
import mmap
import platform
from collections.abc import Callable
from functools import cache

from convolt.base.arrays import Array

# copy(rdi: to, rsi: from, rdx: bytes), for any x86-64 CPU. A test assembles the text and compares.
LISTING = (
    ("f30f1efa", "endbr64"),
    # Up to the destination's next cache line.
    ("4889f9", "mov rcx, rdi"),
    ("48f7d9", "neg rcx"),
    ("83e13f", "and ecx, 63"),
    ("4839d1", "cmp rcx, rdx"),
    ("480f47ca", "cmova rcx, rdx"),
    ("4829ca", "sub rdx, rcx"),
    ("f3a4", "rep movsb"),
    ("eb2d", "jmp count"),
    # Whole lines. A prefetch past the end does no harm.
    ("0f188e00040000", "line: prefetcht0 [rsi + 1024]"),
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
    ("c3", "ret"),
)

_Loop = Callable[[int, int, int], None]


def copy_uncached(destination: Array, source: Array) -> None:
    """As `destination[...] = source`, for equal shapes that do not overlap. NumPy does what needs more than a copy."""
    is_plain = destination.dtype == source.dtype and destination.flags.c_contiguous and source.flags.c_contiguous
    if is_plain and (loop := _loop()):
        loop(destination.ctypes.data, source.ctypes.data, destination.nbytes)  # either way releases the GIL
    else:
        destination[...] = source


@cache
def _loop() -> _Loop | None:
    """None on another kind of machine, or where a policy forbids new code."""
    if not (hasattr(mmap, "PROT_READ") and hasattr(mmap, "PROT_EXEC") and platform.machine() == "x86_64"):
        return None
    page = mmap.mmap(-1, mmap.PAGESIZE, access=mmap.ACCESS_COPY)
    page.write(bytes.fromhex("".join(code for code, _ in LISTING)))
    start = ctypes.byref(ctypes.c_char.from_buffer(page))
    if ctypes.CDLL(None).mprotect(start, ctypes.c_size_t(len(page)), mmap.PROT_READ | mmap.PROT_EXEC):
        return None
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(page))  # a daemon thread may be in it while Python exits
    return ctypes.cast(start, ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t))
