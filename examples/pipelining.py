"""Keeps the GPU busy while the host prepares the next batch: python examples/pipelining.py MODEL [BATCH]"""

import sys
import time
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import convolt

STEPS = 50


def batches(buffer: NDArray[np.float32]) -> Iterator[NDArray[np.float32]]:
    """Stands for a decoder or a data loader. It may refill one buffer."""
    for step in range(STEPS):
        buffer.fill(step / STEPS)
        yield buffer


def main(model: str, batch: str = "32") -> None:
    engine = convolt.compile(model, max_batch=int(batch))
    (pinned,) = engine.pinned_inputs()  # the GPU reads this where it is, so the host copies nothing
    ordinary = np.zeros_like(pinned)
    engine(ordinary)

    for name, results in {
        "one call after another": map(engine, batches(ordinary)),
        "engine.map": engine.map(batches(ordinary)),
        "engine.map, from a pinned buffer": engine.map(batches(pinned)),
    }.items():
        start = time.perf_counter()
        count = sum(len(ordinary) for _ in results)
        print(f"{name}: {count / (time.perf_counter() - start):,.0f} samples a second on {engine.device}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if 1 < len(sys.argv) < 4 else sys.exit(__doc__)
