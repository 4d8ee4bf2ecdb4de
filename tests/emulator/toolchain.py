"""g++, and the cache of what it has built."""

import fcntl
import hashlib
import os
import platform
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("CONVOLT_TEST_CACHE") or HERE.parents[1] / ".emulator_cache").resolve()

_COMMON_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-pipe", "-fvisibility=hidden", "-fno-strict-aliasing")
_DRIVER_FLAGS = ("-O2", "-fpeel-loops", "-march=native", "-Wall", "-Wl,-soname,libcuda.so.1", "-pthread", "-ldl")


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:24]


def compile_library(source: str, flags: Sequence[str], paths: Sequence[Path]) -> None:
    """Build one shared library under each of these names. Other processes see a whole file or none."""
    folder = paths[0].parent
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        built = Path(scratch, "built.so")
        command = ["g++", *_COMMON_FLAGS, f"-I{HERE}", "-xc++", "-", *flags, "-o", str(built)]
        result = subprocess.run(command, input=source, text=True, capture_output=True)
        if result.returncode:
            raise RuntimeError(f"g++ failed:\n{result.stderr[:6000]}")
        for path in paths:
            link = Path(scratch, "link.so")
            link.hardlink_to(built)
            link.replace(path)


@cache
def driver_library() -> Path:
    """The stand-in `libcuda.so.1`, alone in its folder."""
    if platform.machine() != "x86_64":
        raise RuntimeError("the emulator needs an x86-64 CPU with AVX2")
    files = sorted([*HERE.glob("device/*"), *HERE.glob("driver/*")])
    key = digest(_native_target(), *_DRIVER_FLAGS, *(file.read_text() for file in files))
    path = CACHE / f"driver-{key}" / "libcuda.so.1"
    path.parent.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"driver-{key}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # one process builds it while the others wait
        if not path.exists():
            source = "".join(f'#include "{file.relative_to(HERE)}"\n' for file in files if file.suffix == ".cpp")
            compile_library(source, _DRIVER_FLAGS, [path])
    return path


def _native_target() -> str:
    """The compiler's version and the CPU's features, as the macros that it defines."""
    command = ["g++", "-march=native", "-dM", "-E", "-xc++", os.devnull]
    return subprocess.run(command, text=True, capture_output=True, check=True).stdout
