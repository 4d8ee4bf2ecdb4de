"""Kernel images for the stand-in driver. An image is a line of text that names a library in the cache."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from convolt.base.target import Target
from convolt.kernels.source import COMMON_HEADERS, KernelSource, read_source
from convolt.plan.plan import KernelImage
from tests.emulator import register_check
from tests.emulator.toolchain import CACHE, HERE, compile_library, digest

_FLAGS = (
    *("-O1", "-w", "-mavx2", "-mfma", "-mf16c", "-fwrapv", "-fno-math-errno", "-fno-plt"),
    *("-fno-exceptions", "-fno-rtti", "-fno-asynchronous-unwind-tables", "-fno-gnu-unique"),
    *("-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"),
    *("-nostdlib", "-lm", "-lc", "-lgcc"),  # the emulator's functions come from the driver that loads the library
)
_KERNELS_WORTH_A_PROCESS = 3


def build_images(sources: Sequence[KernelSource], target: Target) -> list[KernelImage]:
    """Stands in for `convolt.compiler.images.build_images`."""
    prelude = _prelude(target.capability)
    keys = [digest(_headers_digest(), prelude, source.body) for source in sources]
    missing = [
        (key, source) for key, source in dict(zip(keys, sources, strict=True)).items() if not _library(key).exists()
    ]
    cores = len(os.sched_getaffinity(0))
    processes = min(cores, -(-len(missing) // _KERNELS_WORTH_A_PROCESS))
    with ThreadPoolExecutor(cores) as pool:
        jobs = [pool.submit(_compile, prelude, dict(missing[i::processes])) for i in range(processes)]
        if register_check.is_wanted(target):
            jobs += [pool.submit(register_check.check, source, target) for source in set(sources)]
        for job in jobs:
            job.result()
    return [
        KernelImage(f"emulated {target.name} {source.entry} kernel_{key} {_library(key)}\n\0".encode(), source.entry)
        for key, source in zip(keys, sources, strict=True)
    ]


def _library(key: str) -> Path:
    return CACHE / "kernels" / f"{key}.so"


@cache
def _headers_digest() -> str:
    return digest(*_FLAGS, *((HERE / "device" / name).read_text() for name in ("instructions.h", "ptx.h")))


def _prelude(capability: int) -> str:
    return "\n".join(
        [f"#define __CUDA_ARCH__ {capability}0", '#include "device/ptx.h"', *map(read_source, COMMON_HEADERS)]
    )


def _compile(prelude: str, sources: dict[str, KernelSource]) -> None:
    text = prelude + "".join(_wrap(key, source) for key, source in sources.items())
    compile_library(text, _FLAGS, [_library(key) for key in sources])


def _wrap(key: str, source: KernelSource) -> str:
    """The outer namespace has no name, which lets g++ inline and drop whatever is used once."""
    return f"""
namespace {{ namespace source_{key} {{
#line 1 "declarations"
{source.body}
}} }}
extern "C" __attribute__((visibility("default"))) const emulator::Kernel kernel_{key} =
    emulator::Entry<source_{key}::{source.entry}>::describe(source_{key}::kernel_max_threads);
"""
