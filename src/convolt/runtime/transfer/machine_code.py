"""Short routines for the host. There is no compiler for it at run time, so they are kept as machine code.

They suit any x86-64 CPU, with System V's calling convention.
"""

import ctypes
import mmap
import platform
from collections.abc import Sequence

# Each instruction's bytes and its text. A test assembles the text and compares.
Listing = Sequence[tuple[str, str]]


def executable(listing: Listing) -> int | None:
    """Its address. None on Windows, on another kind of CPU, or where a policy forbids new code."""
    if not (hasattr(mmap, "PROT_READ") and hasattr(mmap, "PROT_EXEC") and platform.machine() == "x86_64"):
        return None
    page = mmap.mmap(-1, mmap.PAGESIZE, access=mmap.ACCESS_COPY)
    page.write(bytes.fromhex("".join(code for code, _ in listing)))
    start = ctypes.c_char.from_buffer(page)
    if ctypes.CDLL(None).mprotect(ctypes.byref(start), ctypes.c_size_t(len(page)), mmap.PROT_READ | mmap.PROT_EXEC):
        return None
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(page))  # a daemon thread may be in it while Python exits
    return ctypes.addressof(start)
