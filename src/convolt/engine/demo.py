"""Shows that an installation works: builds a network, checks it and times it."""

import time
from typing import Any

import numpy as np

from convolt.engine.devices import find_gpu
from convolt.engine.opening import compile
from convolt.engine.reversi import PLANES, SIDE, reversi_network
from convolt.engine.timing import time_engine
from convolt.graph.from_onnx import import_model

_GPU_BATCH, _CPU_BATCH = 1600, 8
_BOARDS_CHECKED = 16
_GPU_TOLERANCE, _CPU_TOLERANCE = 1e-2, 1e-4  # relative L2 errors, for float16 and for float32


def run_demo(batch: int | None, seconds: float, device: str) -> dict[str, Any]:
    """The reference is the NumPy meaning of each op, in float32."""
    on_gpu = find_gpu(device) is not None
    batch = batch or (_GPU_BATCH if on_gpu else _CPU_BATCH)
    model = reversi_network()
    boards = np.random.default_rng(0).integers(0, 2, (batch, PLANES, SIDE, SIDE)).astype(np.float32)

    start = time.perf_counter()
    with compile(model, boards, device=device) as engine:
        build_seconds = time.perf_counter() - start
        results = engine(boards)
        timing = time_engine(engine, None, seconds)

    checked = np.unique(np.linspace(0, batch - 1, _BOARDS_CHECKED).astype(int))
    expected = import_model(model, {"board": boards[checked].shape}, ["board"]).evaluate({"board": boards[checked]})
    errors = {
        name: float(np.linalg.norm(result[checked] - reference) / np.linalg.norm(reference))
        for (name, reference), result in zip(expected.items(), results, strict=True)
    }
    tolerance = _GPU_TOLERANCE if on_gpu else _CPU_TOLERANCE
    verdict = {
        "relative_errors": errors,
        "tolerance": tolerance,
        "matches": all(e <= tolerance for e in errors.values()),
    }
    return {**timing, "build_seconds": build_seconds, **verdict}
