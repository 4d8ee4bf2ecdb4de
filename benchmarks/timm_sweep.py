"""Compile a small member of each of timm's families, and compare it with PyTorch on the GPU."""

import argparse
import json
import os
import queue
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from benchmarks.report import new_parser
from benchmarks.worker import Worker, WorkerError
from convolt.base.cores import usable_cores

Row = dict[str, Any]
TRIAL = "benchmarks.timm_trial:Trial"


def main(arguments: list[str] | None = None) -> None:
    args = _parser().parse_args(arguments)
    sweep = Sweep(args)
    try:
        sweep.run()
    finally:
        sweep.close()
    print(f"{sweep.results['agree']} of {sweep.results['tried']} agree")


def _parser() -> argparse.ArgumentParser:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="timm's names of models; default: one of each family")
    add("--part", nargs=2, type=int, default=(1, 1), metavar=("K", "OF"), help="take every OFth, from the Kth on")
    add("--as-module", action="store_true", help="compile the module itself, which is slower than a traced file")
    add("--workers", type=int, default=usable_cores())
    add("--patience", type=float, default=300, metavar="SECONDS", help="for one model")
    return parser


class Sweep:
    """A worker takes model after model, and is replaced after a failure, which may have spoilt its CUDA context."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for _ in range(min(args.workers, len(args.names) or args.workers)):
            self._idle.put(self._new_worker())
        self.results: Row = {"commit": args.commit, "tried": 0, "agree": 0, "models": {}}

    def run(self) -> None:
        worker, (part, parts) = self._idle.get(), self._args.part
        self._idle.put(worker)
        self.results = worker.call("machine") | self.results
        names = (self._args.names or worker.call("small_members"))[part - 1 :: parts]
        with ThreadPoolExecutor(self._idle.qsize()) as pool:
            for done in as_completed(pool.submit(self._try, name) for name in names):
                self._record(*done.result())

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()

    def _new_worker(self) -> Worker:
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        return Worker(TRIAL, environment, self._args.patience)

    def _try(self, name: str) -> tuple[str, Row]:
        worker, started = self._idle.get(), time.monotonic()
        try:
            row = worker.call("compare", name, self._args.as_module)
        except WorkerError as error:
            worker.close()
            worker, row = self._new_worker(), {"agrees": False, "failure": str(error)}
        self._idle.put(worker)
        return name, row | {"seconds": round(time.monotonic() - started)}

    def _record(self, name: str, row: Row) -> None:
        print(name, row, flush=True)
        models = dict(sorted((self.results["models"] | {name: row}).items()))
        self.results |= {"tried": len(models), "agree": sum(row["agrees"] for row in models.values()), "models": models}
        if self._args.output:
            self._args.output.write_text(json.dumps(self.results, indent=1) + "\n")


if __name__ == "__main__":
    main()
