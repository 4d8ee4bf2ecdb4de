"""The parts of `benchmarks.pipeline`. Each prepares, and returns the function that measures."""

import itertools
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import convolt
from convolt.base.arrays import Array
from convolt.runtime import Device, GpuArray, Stream, milliseconds
from convolt.runtime.cuda.driver import cuda
from convolt.runtime.cuda.memory import PinnedMemory
from convolt.runtime.transfer.copying import Copy
from convolt.runtime.transfer.streaming import stream_all

Measure = Callable[[], dict[str, Any]]

_THREADS = 16
_TOLERANCE = 5e-3  # between plans for different batches, on probabilities and values


def any_batch(tiny: bool, _: Path) -> Measure:
    """GPU time against an engine built for each batch, and what a change of batch adds to a call."""
    batches = (1, 3) if tiny else (1, 7, 100, 133, 777, 1600)
    x, general = _boards(batches[-1]), _reversi(max_batch=batches[-1])
    own = {batch: _reversi(x[:batch]) for batch in batches}

    def measure() -> dict[str, Any]:
        sizes = np.random.default_rng(0).permutation(len(x))[:150] + 1
        calls = {
            key: _median_ms([partial(general, x[:size]) for size in sizes]) for key in ("new_batch", "earlier_batch")
        }
        calls["same_batch"] = statistics.median(
            [_median_ms([partial(general, x[:size])]) for _ in range(2)][1] for size in sizes
        )
        rows = {batch: [_gpu_ms(engine, [x[:batch]], 0.06) for engine in (general, own[batch])] for batch in batches}
        return {
            "batches": {b: {"ms": ms, "own_ms": best, "ratio": round(ms / best, 3)} for b, (ms, best) in rows.items()},
            "median_call_ms": calls,
            "right": all(_distance(general(x[:batch]), own[batch](x[:batch])) < _TOLERANCE for batch in batches),
        }

    return measure


def overhead(tiny: bool, _: Path) -> Measure:
    x = _boards(2 if tiny else 8)
    engine = _reversi(x)
    first = engine(x)

    def measure() -> dict[str, Any]:
        gpu, call = _gpu_ms(engine, [x]), _median_ms([partial(engine, x)] * (2 if tiny else 2000))
        right = _distance(engine(x), first) == 0
        return {"gpu_ms": gpu, "numpy_to_numpy_ms": call, "overhead_us": round(1000 * (call - gpu), 1), "right": right}

    return measure


def map_reversi(tiny: bool, _: Path) -> Measure:
    sources = [_boards(2 if tiny else 1600, seed) for seed in range(3 if tiny else 16)]
    return _mapping(_reversi(sources[0]), sources, 4 if tiny else 1000)


def map_resnet50(tiny: bool, folder: Path) -> Measure:
    from benchmarks.measure import export
    from benchmarks.workloads import make

    model, x = make("resnet50-b1")
    shape = (2, 32, 32, 3) if tiny else (128, 224, 224, 3)
    sources = [np.random.default_rng(seed).integers(0, 256, shape, np.uint8).transpose(0, 3, 1, 2) for seed in range(5)]
    file = export(model[:2] if tiny else model, x, folder / "resnet50.onnx")  # type: ignore[index]
    engine = convolt.compile(file, convolt.Input(sources[0].shape, "uint8", "channels_last"), device="cuda")
    return _mapping(engine, sources, 4 if tiny else 200)


def _mapping(engine: convolt.Engine, sources: Sequence[Array], steps: int) -> Measure:
    """The sources take turns, so that they do not stay in the CPU's cache."""
    expected = [engine(x) for x in sources]
    right = all(_distance(got, want) == 0 for got, want in zip(engine.map(sources), expected, strict=True))
    (pinned,) = engine.pinned_inputs()
    pinned[...] = sources[0]

    def each_ms(run: Callable[[Iterable[Array]], Iterable[Any]], arrays: Sequence[Array], count: int) -> float:
        start = time.perf_counter()
        done = sum(1 for _ in run(itertools.islice(itertools.cycle(arrays), count)))
        return round(1000 * (time.perf_counter() - start) / done, 4)

    def measure() -> dict[str, Any]:
        before, mapped, after = (
            _gpu_ms(engine, sources[:1]),
            each_ms(engine.map, sources, steps),
            _gpu_ms(engine, sources[:1]),
        )
        gpu, upload = round((before + after) / 2, 4), _upload_ms(pinned.nbytes)
        return {
            "gpu_ms": gpu,
            "upload_ms": upload,
            "map_ms": mapped,
            "share_of_the_slower": round(max(gpu, upload) / mapped, 3),
            "map_pinned_ms": each_ms(engine.map, [pinned], steps // 3),
            "plain_call_ms": each_ms(partial(map, engine), sources, steps // 4),
            "host_copy_ms": _median_ms([partial(stream_all, [Copy(pinned, x)]) for x in sources]),
            "host_copy_one_core_ms": _median_ms([partial(np.copyto, pinned, x) for x in sources]),
            "right": right,
        }

    return measure


def refit(tiny: bool, _: Path) -> Measure:
    """Reversi with batch norm unfolded, from state dicts on the host and, where PyTorch has one, on the GPU."""
    import torch

    from examples import self_play

    network, games = self_play.Network(1 if tiny else 10).eval(), 1 if tiny else 200
    engine, state = self_play.compile_network(network, games), self_play.trained_further(network)
    on_gpu = {key: x.cuda() if torch.cuda.is_available() else x for key, x in state.items()}
    inputs = *self_play.Positions.start(games * self_play.LEAVES).features(), np.asarray(0.1, np.float32)
    network.load_state_dict(state)
    with torch.no_grad():
        expected = network(torch.from_numpy(inputs[0][:1]).float(), torch.from_numpy(inputs[1][:1]), 0.1)

    def measure() -> dict[str, Any]:
        figures: dict[str, Any] = {"gpu_ms_before": _gpu_ms(engine, inputs)}
        for key, weights, count in ("first_ms", state, 1), ("from_host_ms", state, 7), ("from_gpu_ms", on_gpu, 7):
            figures[key] = _median_ms([partial(engine.refit, weights)] * count)
        error = _distance(tuple(y[:1] for y in engine(*inputs)), tuple(y.numpy() for y in expected))
        return figures | {"gpu_ms_after": _gpu_ms(engine, inputs), "largest_error": error, "right": error < _TOLERANCE}

    return measure


def playing(tiny: bool, _: Path) -> Measure:
    from examples import self_play

    network, games = self_play.Network(1 if tiny else 10).eval(), 1 if tiny else 200
    engine, state = self_play.compile_network(network, games), self_play.trained_further(network)
    players = {"convolt": self_play.Player(engine, engine.refit), "torch": self_play.torch_player(network)}
    for player in players.values():
        self_play.play(player, games, 1, state)
    inputs = *self_play.Positions.start(2).features(), np.asarray(1, np.float32)

    def measure() -> dict[str, Any]:
        runs = {name: self_play.play(player, games, 1 if tiny else 2, state) for name, player in players.items()}
        right = _distance(*(player.evaluate(*inputs) for player in players.values())) < _TOLERANCE
        return {name: {key: round(x, 1) for key, x in run.items()} for name, run in runs.items()} | {"right": right}

    return measure


def soak(tiny: bool, _: Path) -> Measure:
    """The first half of the requests warms up. GPU memory can be read only over the second, when this runs alone."""
    from convolt.cli.checkup.reversi import reversi_network

    requests, sizes = (128, [1, 1, 1, 3]) if tiny else (100_000, [*range(1, 17)] * 4 + [33, 64, 100, 200, 300])
    models, x = [reversi_network(seed) for seed in (2, 3)], _boards(4 if tiny else 1024)
    answers = [convolt.compile(model, x, device="cuda")(x) for model in models]
    engine = _reversi(max_batch=2 if tiny else 256)
    batcher = convolt.Batcher(engine)
    counts: list[Counter[str]] = []

    def client(seed: int) -> Counter[str]:
        """Eight requests at a time: one straight to the engine, and seven through the batcher."""
        random, count = np.random.default_rng(seed), Counter[str]()
        while count["requests"] < requests / 2 / _THREADS:
            lengths = random.choice(sizes, 8)
            spans = list(map(slice, starts := random.integers(0, len(x) - lengths + 1), starts + lengths))
            jobs = [batcher.submit(x[span]) for span in spans[1:]]
            for span, got in zip(spans, [engine(x[spans[0]]), *(job.result() for job in jobs)], strict=True):
                matches = (i for i, (p, v) in enumerate(answers) if _distance(got, (p[span], v[span])) < _TOLERANCE)
                count.update(["requests", f"weights_{next(matches, 'wrong')}"])
        return count

    def half() -> float:
        start, done = time.perf_counter(), threading.Event()

        def swap() -> Counter[str]:
            turns = itertools.takewhile(lambda _: not done.wait(0.3), itertools.cycle(models[::-1]))
            return Counter(refits=len(list(map(engine.refit, turns))))

        with ThreadPoolExecutor(_THREADS + 1) as pool:
            swapping = pool.submit(swap)
            try:
                counts.extend(pool.map(client, range(len(counts), len(counts) + _THREADS)))
            finally:
                done.set()
            counts.append(swapping.result())
        return round(time.perf_counter() - start, 1)

    first = half()

    def measure() -> dict[str, Any]:
        host, free = _resident_bytes(), Device().free_bytes()
        seconds, total = [first, half()], sum(counts, Counter[str]())
        growth = {"host": _resident_bytes() - host, "gpu": free - Device().free_bytes()}
        figures = {"seconds": seconds, "second_half_growth_mb": {key: round(n / 1e6, 1) for key, n in growth.items()}}
        return {**total, **figures, "right": not total["weights_wrong"]}

    return measure


PARTS: dict[str, Callable[[bool, Path], Measure]] = {
    "overhead": overhead,
    "any-batch": any_batch,
    "map-reversi-b1600": map_reversi,
    "map-resnet50-b128": map_resnet50,
    "refit": refit,
    "self-play": playing,
    "soak": soak,
}


def _reversi(example: Array | None = None, max_batch: int | None = None) -> convolt.Engine:
    from convolt.cli.checkup.reversi import reversi_network

    return convolt.compile(reversi_network(), example, max_batch=max_batch, device="cuda")


def _boards(batch: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).integers(0, 2, (batch, 8, 8, 8)).astype(np.float32)


def _gpu_ms(engine: convolt.Engine, arrays: Sequence[Array], seconds: float = 0.15) -> float:
    device = Device()
    run = engine.bind(*(GpuArray.from_numpy(device, x, at.layout) for x, at in zip(arrays, engine.inputs, strict=True)))
    stream = Stream(device)
    return round(milliseconds(partial(run, stream), device, stream, seconds), 4)


def _upload_ms(size: int) -> float:
    device = Device()
    source, destination, stream = PinnedMemory(device, size), GpuArray.empty(device, (size,), "uint8"), Stream(device)
    with device:
        upload = partial(cuda.cuMemcpyHtoDAsync, destination.address, source.address, size, stream.handle)
        return round(milliseconds(upload, device, stream, 0.05), 4)


def _median_ms(calls: Iterable[Callable[[], object]]) -> float:
    def once(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return round(1000 * statistics.median(map(once, calls)), 4)


def _distance(got: Any, want: Any) -> float:
    """The largest difference between two results. NaN is infinitely far from everything."""
    pairs = zip(*(each if isinstance(each, tuple) else (each,) for each in (got, want)), strict=True)
    distances = [float(np.abs(a - b).max()) if a.shape == b.shape else np.inf for a, b in pairs]
    return max(distance if distance >= 0 else np.inf for distance in distances)


def _resident_bytes() -> int:
    import resource

    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
