"""Reading the files of a model, with errors that name them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from convolt.base import limits
from convolt.base.errors import Error, cause_of

_PIECE_BYTES = 2**20


def read_bytes(path: Path, limit: limits.Limit = limits.MODEL_BYTES) -> bytes:
    try:
        with limits.within_host_memory():
            data = _read_within(path, limit)
    except FileNotFoundError:
        raise Error(f"{path}: no such file") from None
    except (OSError, ValueError) as error:
        raise Error(f"{path}: cannot be read: {cause_of(error)}") from None
    if not data:
        raise Error(f"{path}: the file is empty; download or export it again")
    if data.startswith(b"version https://git-lfs"):
        raise Error(f"{path}: this is a Git LFS pointer, not the file itself; run `git lfs pull`")
    return data


def _read_within(path: Path, limit: limits.Limit) -> bytes:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        limit.check(size, f"{path}: the file has")
        pieces = [file.read(size)]
        while piece := file.read(_PIECE_BYTES):  # a pipe states no size
            size += len(piece)
            limit.check(size, f"{path}: the file has at least")
            pieces.append(piece)
    return b"".join(pieces)


def read_text(path: Path) -> str:
    """The file's text without a byte-order mark, and with a line feed for every kind of line ending."""
    data = read_bytes(path, limits.TEXT_BYTES)
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    text = data.decode(encoding, errors="replace")  # comments come in any encoding
    if "\0" in text:
        raise Error(f"{path}: this is a binary file, not text; is it the weights file?")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_missing(path: Path) -> bool:
    """Not if it is only out of reach, as in a private folder: reading it then says why."""
    try:
        path.stat()
    except (OSError, ValueError) as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def missing_weights(path: Path) -> Error:
    return Error(
        f"its weights file {path} is missing; name another with --weights (weights=), "
        "or pass --random-weights (random_weights=True) to build it for timing"
    )


@contextmanager
def blaming(subject: object) -> Iterator[None]:
    """Put the file or layer at fault before the message of an error raised inside."""
    try:
        with limits.within_host_memory():
            yield
    except Error as error:
        raise type(error)(f"{subject}: {error}") from None
