"""Runs the Julia package's own tests, and its example."""

import os
import re
import shlex
import shutil

import pytest

from tests.capi.building import ROOT, environment_with_gpu, library_path, output_of
from tests.emulator.control import python_command
from tests.emulator.toolchain import CACHE

JULIA = shutil.which(ROOT / ".julia-env/bin/julia") or shutil.which("julia")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not JULIA and "CI" not in os.environ, reason="Julia is absent; .ci/run shows how to install it"),
]


@pytest.fixture
def julia(gpu, tmp_path):
    assert JULIA, "CI must install Julia"
    command = tmp_path / "convolt"
    command.write_text(f'#!/bin/sh\nexec {shlex.join(python_command())} -m convolt "$@"\n')
    command.chmod(0o755)
    environment = environment_with_gpu() | {
        "CONVOLT_COMMAND": str(command),
        "CONVOLT_LIBRARY": str(library_path()),
        "JULIA_DEPOT_PATH": f"{CACHE / 'julia'}:",
        "JULIA_LOAD_PATH": f"{ROOT / 'julia'}:@stdlib",
    }
    # One thread: the emulator takes over SIGSEGV while a kernel runs, and Julia stops other threads with that signal.
    return lambda script: output_of(JULIA, "--startup-file=no", "--threads=1,0", "-O1", script, env=environment)


def test_the_package(julia):
    assert re.search(r"Convolt +\| +(\d+) +\1 ", julia(ROOT / "julia/test/runtests.jl"))


def test_the_example(julia):
    example = ROOT / "examples/self_play.jl"
    engine, *moves = julia(example).splitlines()
    assert "(input: 8×8×8×N Float32) -> (policy: 65×N Float32, value: 1×N Float32)" in engine  # noqa: RUF001
    found = [re.fullmatch(r"worker (\d): move \d+, value (\S+)", line).groups() for line in moves]
    assert [worker for worker, _ in found] == ["1", "2", "3", "1"]
    assert all(-1 <= float(value.replace("f", "e")) <= 1 for _, value in found)
    assert len(example.read_text().splitlines()) < 60
