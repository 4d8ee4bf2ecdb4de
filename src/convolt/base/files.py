"""Writing a file so that a reader sees the old one or the new one, never a part."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from convolt.base.errors import Error, cause_of

_DRAFT = ".convolt-{}.part"
_ABANDONED_SECONDS = 3600
_OPEN_FILES = Path("/proc/self/fd")


@contextmanager
def writing(path: str | os.PathLike[str], subject: str | None = None) -> Iterator[BinaryIO]:
    """For a file that a user named. A link stays a link, and a device or a pipe is never replaced."""
    failure = f"cannot write {subject or path}"
    try:
        if Path(path).exists() and not Path(path).is_file():
            raise Error(f"{failure}: it is a folder or a device; name a file")
        with replace_atomically(Path(os.path.realpath(path))) as file:
            yield file
    except (OSError, ValueError) as error:
        advice = "; choose a writable folder with room" if getattr(error, "errno", None) else ""
        advice = "; make its folder first" if isinstance(error, FileNotFoundError) else advice
        raise Error(f"{failure}: {cause_of(error)}{advice}") from error


@contextmanager
def replace_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` if the block ends normally, and vanishes if not."""
    _remove_abandoned_drafts(path.parent)
    draft, nameless = path.with_name(_DRAFT.format(uuid.uuid4().hex[:16])), _open_nameless(path.parent)
    try:
        with nameless or draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:
                _give_name(nameless, draft)
        with suppress(OSError):  # a private file stays private
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        with suppress(OSError):  # which would hide why the draft could not be made
            draft.unlink()


def _open_nameless(folder: Path) -> BinaryIO | None:
    """Such a file goes with its process, even one that is killed. Most of Linux's file systems have them."""
    if hasattr(os, "O_TMPFILE") and _OPEN_FILES.is_dir():
        with suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def _give_name(file: BinaryIO, path: Path) -> None:
    # Only with a folder's descriptor does Python call `linkat`, which follows the link. The absolute path overrides it.
    os.link(_OPEN_FILES / str(file.fileno()), path, src_dir_fd=file.fileno(), follow_symlinks=True)


@lru_cache(maxsize=256)
def _remove_abandoned_drafts(folder: Path) -> None:
    """Once for each folder, which may get thousands of files."""
    with suppress(OSError):
        for draft in folder.glob(_DRAFT.format("?" * 16)):
            with suppress(OSError):  # another process may be at the same task
                if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                    draft.unlink()
