"""Threads that only ever run the chunk loop, and wait for it outside Python.

Other helpers need the GIL to begin, and so wake one after the other.
"""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice

from convolt.base.cores import usable_cores
from convolt.runtime.transfer.chunk_loop import ChunkLoop
from convolt.runtime.transfer.machine_code import Listing, executable

WAKING_BYTES = 64 * 1024  # take about as long to copy as a thread does to wake
MOST_THREADS = min(12, usable_cores())  # enough to fill the bus
PATIENCE = 2**20  # looks for a chunk that is released, which take 3 to 50 ms in all

# Takes a mailbox, `sem_wait` and the chunk loop, and never returns.
LISTING: Listing = (
    ("f30f1efa", "endbr64"),
    ("50", "push rax"),
    ("4889fb", "mov rbx, rdi"),
    ("4989f4", "mov r12, rsi"),
    ("4989d5", "mov r13, rdx"),
    # Sleep on the mailbox's semaphore. A signal ends that with an error.
    ("488d7b10", "sleep: lea rdi, [rbx + 16]"),
    ("41ffd4", "call r12"),
    ("85c0", "test eax, eax"),
    ("75f5", "jnz sleep"),
    # Copy until the job has no chunk left, and say so.
    ("488b3b", "mov rdi, [rbx]"),
    ("4883ceff", "or rsi, -1"),
    ("488b5308", "mov rdx, [rbx + 8]"),
    ("41ffd5", "call r13"),
    ("48832300", "and qword ptr [rbx], 0"),
    ("ebe1", "jmp sleep"),
)


class _Mailbox(ctypes.Structure):
    _fields_ = (("job", ctypes.c_size_t), ("patience", ctypes.c_size_t), ("semaphore", ctypes.c_byte * 64))


class _Member:
    def __init__(self, loop: ChunkLoop) -> None:
        self._mailbox, self._jobs_owner = _Mailbox(), object()
        self._semaphore = ctypes.byref(self._mailbox, _Mailbox.semaphore.offset)
        _c_library().sem_init(self._semaphore, 0, 0)
        arguments = ctypes.byref(self._mailbox), _c_library().sem_wait, loop
        threading.Thread(target=_routine(), args=arguments, name="convolt-stream", daemon=True).start()

    def is_idle(self) -> bool:
        return not self._mailbox.job

    def wake_for(self, job: int, owner: object) -> None:
        self._jobs_owner = owner  # it may begin after the caller has gone
        self._mailbox.patience, self._mailbox.job = PATIENCE, job
        _c_library().sem_post(self._semaphore)


_members: list[_Member] = []
_choosing = threading.Lock()


def hand_out(loop: ChunkLoop, job: int, owner: object, most: int) -> int:
    """How many threads were idle and got it. They may begin late, so the caller must be able to do without them."""
    count = 0
    with _choosing, suppress(RuntimeError):  # Python is exiting, or has no thread to give
        for member in islice(_idle_members(loop), most):
            member.wake_for(job, owner)
            count += 1
    return count


def _idle_members(loop: ChunkLoop) -> Iterator[_Member]:
    yield from filter(_Member.is_idle, _members)
    while len(_members) < MOST_THREADS - 1 and _routine():
        _members.append(_Member(loop))
        yield _members[-1]


@cache
def _routine() -> Callable[..., None] | None:
    address = executable(LISTING)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(address) if address else None


@cache
def _c_library() -> ctypes.PyDLL:
    return ctypes.PyDLL(None)  # its calls keep the GIL
