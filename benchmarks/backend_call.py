"""What torch.compile's backend adds to a call: python -m benchmarks.backend_call [NAME...] [-o FILE]

Three calls take turns: through the backend, `engine(x)`, and through an empty backend, which is PyTorch's own share.
"""

import statistics
import time
from collections.abc import Callable

import torch

import convolt
from benchmarks.report import new_parser, report
from benchmarks.workloads import make
from convolt.adapters.torch_compile import backend

NAMES = "reversi-b8", "resnet50-b1"


def microseconds(calls: dict[str, Callable[[], object]], count: int = 500) -> dict[str, dict[str, float]]:
    """The medians until each call returns, and until its result is there."""
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in calls}
    for _ in range(count):
        for name, call in calls.items():
            started = time.perf_counter()
            call()
            returned = time.perf_counter()
            if name != "empty":
                torch.cuda.synchronize()
            times[name].append((returned - started, time.perf_counter() - started))
    results = {}
    for place, until in enumerate(("to_return", "to_result")):
        taken = {name: 1e6 * statistics.median(each[place] for each in times[name]) for name in calls}
        taken["extra"] = taken["backend"] - taken["engine"] - taken["empty"]
        results[until] = {name: round(value, 1) for name, value in taken.items()}
    return results


def calls_of(name: str) -> dict[str, Callable[[], object]]:
    model, x = make(name)
    model, x = model.cuda(), x.cuda()
    engine = convolt.compile(model, x)
    results = engine(x)
    outputs = results if isinstance(results, tuple) else (results,)
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    empty = torch.compile(model, backend=lambda *_: lambda *_: outputs, fullgraph=True)
    compiled(x), empty(x)
    return {"backend": lambda: compiled(x), "engine": lambda: engine(x), "empty": lambda: empty(x)}


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=NAMES)
    args = parser.parse_args()
    with torch.no_grad():
        report(args, {name: microseconds(calls_of(name)) for name in args.names})


if __name__ == "__main__":
    main()
