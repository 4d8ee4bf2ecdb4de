"""Timing on the GPU with PyTorch's events, the same for convolt and its peers."""

import statistics
from collections.abc import Callable

import torch

BURSTS = 9
_QUEUED_RUNS, _HOLD_UP_CYCLES = 20, 1_000_000


def as_cuda_graph(run: Callable[[], object]) -> Callable[[], None]:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            run()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return graph.replay


def milliseconds(run: Callable[[], object], seconds: float = 0.4) -> float:
    """The median of bursts of back-to-back runs on the current stream."""
    _burst(run, 2)
    count = max(1, int(seconds * 1000 / BURSTS / _burst(run, 3)))
    return statistics.median(_burst(run, count) for _ in range(BURSTS))


def queued_milliseconds(run: Callable[[], object]) -> float:
    """The same for runs that are shorter than a launch from Python: each burst is queued while the GPU is held up."""
    times = []
    for _ in range(BURSTS):
        torch.cuda._sleep(_HOLD_UP_CYCLES)
        times.append(_burst(run, _QUEUED_RUNS))
    return statistics.median(times)


def _burst(run: Callable[[], object], count: int) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(count):
        run()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / count
