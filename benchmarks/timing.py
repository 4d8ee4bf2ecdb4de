"""Timing on the GPU with PyTorch's events, the same for convolt and its peers."""

import statistics
from collections.abc import Callable

import torch

BURSTS = 9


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

    def burst(count: int) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(count):
            run()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / count

    burst(2)
    count = max(1, int(seconds * 1000 / BURSTS / burst(3)))
    return statistics.median(burst(count) for _ in range(BURSTS))
