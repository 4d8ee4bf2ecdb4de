"""CUDA source to GPU code."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from convolt.base.errors import Error
from convolt.base.target import Target
from convolt.kernels.source import COMMON_HEADERS, PTX_HEADER, KernelSource, read_source

_INSTALL_HINT = "install it with: pip install 'convolt[cu13]'"


@dataclass(frozen=True)
class Compiled:
    code: bytes
    log: str  # with ptxas's report on registers and spills


def full_text(source: KernelSource) -> str:
    return "\n".join([*map(read_source, (PTX_HEADER, *COMMON_HEADERS)), '#line 1 "declarations"', source.body])


@cache
def version() -> tuple[int, int]:
    try:
        _, major, minor = _library().nvrtcVersion()
    except (RuntimeError, OSError) as error:
        raise Error(f"NVRTC, which compiles the kernels, did not load; {_INSTALL_HINT}") from error
    return major, minor


@cache
def _capabilities() -> list[int]:
    version()  # says what to install if NVRTC is missing
    return list(_library().nvrtcGetSupportedArchs()[1])


def compile_kernel(source: KernelSource, target: Target) -> Compiled:
    nvrtc = _library()
    if target.capability not in _capabilities():
        known = ", ".join(f"sm_{capability}" for capability in _capabilities())
        raise Error("NVRTC {}.{} cannot build for {}; it knows {}".format(*version(), target.name, known))
    options = [f"-arch={target.architecture}", "-std=c++17", "-default-device", "--ptxas-options=-v"]
    if version() >= (12, 9):
        options.append("--no-cache")  # else NVRTC initialises the driver and keeps a cache of its own
    _, program = nvrtc.nvrtcCreateProgram(full_text(source).encode(), source.file.encode(), 0, [], [])
    try:
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        messages = log.rstrip(b"\0").decode(errors="replace")
        if failed:
            raise Error(f"NVRTC could not compile {source.file} for {target.name}:\n{messages}")
        code = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, code)
        return Compiled(bytes(code), messages)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _library() -> Any:
    try:
        from cuda.bindings import nvrtc
    except ImportError as error:
        raise Error(f"building for a GPU needs cuda-bindings and NVRTC; {_INSTALL_HINT}") from error
    return nvrtc
