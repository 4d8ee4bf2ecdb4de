"""Takes workloads through their steps: side by side where they are built, and one at a time where they are timed."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.checkouts import ROOT, environment_for
from benchmarks.turns import medians_in_turns
from benchmarks.worker import Worker, WorkerError

MEASUREMENT = "benchmarks.measure:Measurement"

Row = dict[str, Any]


@dataclass(frozen=True)
class Side:
    """A version of convolt in one precision."""

    precision: str
    source: Path = ROOT / "src"


@dataclass(frozen=True)
class Settings:
    ours: Side
    rival: Side | None
    with_peers: bool
    other_builds: Mapping[str, tuple[str, ...]]  # by workload
    patience: float  # seconds for one step of one workload


@dataclass
class _Entry:
    name: str
    side: Side
    folder: Path
    worker: Worker
    row: Row = field(default_factory=dict)

    def step(self, method: str, *arguments: Any) -> None:
        """One that has failed sits out the rest."""
        if "error" not in self.row:
            with self.noting_failure():
                self.row |= self.worker.call(method, *arguments)

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except WorkerError as error:
            self.row["error"] = str(error)
            self.worker.close()


def measure(names: Sequence[str], settings: Settings, machine: Row) -> Iterator[Row]:
    """A row for each workload, as soon as it is timed. `machine` is filled in too."""
    started = time.perf_counter()

    def phase(title: str, entries: list[_Entry], action: Callable[[_Entry], None], alone: bool) -> None:
        with ThreadPoolExecutor(1 if alone else len(entries)) as pool:
            list(pool.map(action, entries))
        print(f"{time.perf_counter() - started:4.0f} s  {title}", file=sys.stderr, flush=True)

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        ours = [_start(name, settings.ours, folder / name, settings, stack) for name in names]
        rivals = []
        if settings.rival:
            rivals = [_start(name, settings.rival, folder / f"{name}-rival", settings, stack) for name in names]
        every, peers, builds = ours + rivals, settings.with_peers, settings.other_builds
        phase("exported", every, lambda x: x.step("prepare", x.name, x.side.precision, x.folder), alone=False)
        phase("built", every, lambda x: x.step("build", builds[x.name] * (x in ours)), alone=False)
        # cuDNN picks its kernels by timing them.
        phase("PyTorch ran", every, lambda x: x.step("run_pytorch", peers and x in ours), alone=peers)
        if peers and settings.ours.precision != "fp32":
            lock = folder / "gpu.lock"
            phase("torch.compile ready", ours, lambda x: x.step("compile_pytorch", lock), alone=False)
        for index, entry in enumerate(ours):
            if "error" not in entry.row:
                with entry.noting_failure():
                    machine |= entry.worker.call("machine")
                    _time(entry, rivals[index] if rivals else None, settings, first=index)
            yield {"name": entry.name} | entry.row
        print(f"{time.perf_counter() - started:4.0f} s  timed", file=sys.stderr, flush=True)


def _start(name: str, side: Side, folder: Path, settings: Settings, stack: ExitStack) -> _Entry:
    folder.mkdir()
    own = {cache: str(folder / cache) for cache in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")}
    own |= {"TORCHINDUCTOR_COMPILE_THREADS": "4", "OMP_NUM_THREADS": "4"}  # else a thread for every core
    worker = Worker(MEASUREMENT, environment_for(side.source) | own, settings.patience)
    return _Entry(name, side, folder, stack.enter_context(closing(worker)))


def _time(entry: _Entry, rival: _Entry | None, settings: Settings, first: int) -> None:
    bursts = {name: partial(entry.worker.call, "time_burst", name) for name in entry.worker.call("warm_up")}
    if rival and "error" in rival.row:
        raise WorkerError(f"its rival failed: {rival.row['error']}")
    if rival and rival.worker.call("warm_up"):
        bursts["rival"] = partial(rival.worker.call, "time_burst", "convolt")
    times = entry.row["ms"] = {name: round(ms, 5) for name, ms in medians_in_turns(bursts, first).items()}
    entry.step("check")
    if rival:
        entry.row["rival"] = rival.worker.call("check") if "rival" in times else {"refused": rival.row["refused"]}
    if settings.with_peers and settings.ours.precision == "fp16" and times.get("convolt", 1) < 1:
        entry.step("time_host_calls")
