"""An output never takes the place of an input."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from convolt.base.errors import Error


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Files are compared by what they are, so links and other spellings of a name do not hide one."""
    taken = {identity: path for path in inputs if (identity := _identity(path))}
    for output in outputs:
        if (identity := _identity(output)) in taken:
            raise Error(f"writing {output} would overwrite the input {taken[identity]}; choose another output")


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None
