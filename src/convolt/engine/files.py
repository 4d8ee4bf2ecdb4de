"""Writing a file that a user named."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from convolt.base.errors import Error
from convolt.base.files import replace_atomically


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    if path.is_dir():
        raise Error(f"cannot write {path}: it is a folder")
    try:
        with replace_atomically(path) as file:
            yield file
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from error
