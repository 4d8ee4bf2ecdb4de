"""Measure any batch, overlap, refit, self-play and a soak: python -m benchmarks.pipeline [-o FILE] [PART...]

Each part has a process of its own. They prepare side by side, and are then measured one at a time.
"""

import json
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.pipeline_parts import PARTS
from benchmarks.report import new_parser, report

_PREPARING_SHARE = 0.6  # of the time allowed; a part that needs more is measured when the others are done


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: all of {', '.join(PARTS)}")
    parser.add_argument("--seconds", type=float, default=90, help="what is not done by then is given up")
    parser.add_argument("--tiny", action="store_true", help="small sizes, only to check that this script works")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"unknown part: {', '.join(sorted(unknown))}")

    results: dict[str, Any] = {"tiny": args.tiny, "parts": {}}
    os.environ.setdefault("OMP_NUM_THREADS", "2")  # PyTorch's idle threads would spin beside the timings
    began = time.monotonic()
    parts = [_Part(name, args.tiny) for name in args.parts or PARTS]
    for part in parts:
        part.connection.poll(max(began + _PREPARING_SHARE * args.seconds - time.monotonic(), 0))
    for part in sorted(parts, key=lambda part: not part.connection.poll()):
        figures = results["parts"][part.name] = part.measure(began + args.seconds)
        print(f"[{time.monotonic() - began:4.1f} s] {part.name}: {json.dumps(figures)}", flush=True)
    for part in parts:
        part.process.kill()
    report(args, results)
    if failed := [name for name, figures in results["parts"].items() if "error" in figures or not figures["right"]]:
        sys.exit(f"failed: {', '.join(failed)}")


class _Part:
    """A process stays until the end, as its exit would disturb the next one's timings and memory readings."""

    def __init__(self, name: str, tiny: bool) -> None:
        fork = multiprocessing.get_context("fork")  # this process starts CUDA only after the last part
        self.name, (self.connection, theirs) = name, fork.Pipe()
        self.process = fork.Process(target=_work, args=(name, tiny, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def measure(self, deadline: float) -> dict[str, Any]:
        """It may take half of the time left, so that one that hangs leaves some to the others."""
        figures = self._receive(deadline - time.monotonic())
        if "error" not in figures:
            self.connection.send("go")
            left = deadline - time.monotonic()
            figures |= self._receive(left if self.name == list(PARTS)[-1] else max(left / 2, min(left, 5)))
        if "error" in figures:
            self.process.kill()
        return figures

    def _receive(self, seconds: float) -> dict[str, Any]:
        try:
            return dict(self.connection.recv()) if self.connection.poll(max(seconds, 0)) else {"error": "out of time"}
        except EOFError:
            return {"error": "its process died"}


def _work(name: str, tiny: bool, parent: Connection) -> None:
    began = time.monotonic()
    try:
        with tempfile.TemporaryDirectory() as folder:
            measure = PARTS[name](tiny, Path(folder))
        parent.send({"preparing_s": round(time.monotonic() - began, 1)})
        parent.recv()
        parent.send(measure())
    except Exception:
        parent.send({"error": traceback.format_exc()[-1500:]})
    parent.recv()


if __name__ == "__main__":
    main()
