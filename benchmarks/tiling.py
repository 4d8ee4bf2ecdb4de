"""The U-Net of unet-2048 on 8192 x 8192 pixels, in tiles of 2048: python -m benchmarks.tiling [-o FILE] [--commit C]"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.measure import compile_like_the_peers, export
from benchmarks.report import new_parser, report
from benchmarks.timing import milliseconds
from benchmarks.workloads import make

SIDE, TILE = 8192, 2048


def _seconds(run: Callable[[], object], count: int) -> float:
    def once() -> float:
        started = time.perf_counter()
        run()
        torch.cuda.synchronize()
        return time.perf_counter() - started

    return statistics.median([once() for _ in range(count + 1)][1:])


def prepare(folder: Path) -> Callable[[], dict[str, Any]]:
    """Builds the engines, and gives what times them."""
    model, x = make("unet-2048")
    path = export(model, x, folder / "unet.onnx")
    plain, tiled = (compile_like_the_peers(path, tuple(x.shape), tile=tile) for tile in (None, TILE))
    small = x.half().contiguous(memory_format=torch.channels_last)
    large = np.tile(small.numpy().transpose(0, 2, 3, 1), (1, SIDE // TILE, SIDE // TILE, 1)).transpose(0, 3, 1, 2)
    inner = np.s_[..., : TILE - 128, : TILE - 128]  # which does not see the next repeat
    want, got = np.float32(plain(small.numpy())[inner]), np.float32(tiled(large)[inner])
    bound, on_gpu = plain.bind(small.cuda()), torch.from_numpy(large).cuda()

    def measure() -> dict[str, Any]:
        rates = {
            "untiled_on_the_gpu": TILE**2 / milliseconds(bound, 0.2) / 1e3,
            "untiled_host_to_host": TILE**2 / _seconds(lambda: plain(small.numpy()), 10) / 1e6,
            "tiled_on_the_gpu": SIDE**2 / _seconds(lambda: tiled(on_gpu), 3) / 1e6,
            "tiled_host_to_host": SIDE**2 / _seconds(lambda: tiled(large), 3) / 1e6,
        }
        return {
            "relative_error": float(np.linalg.norm(got - want) / np.linalg.norm(want)),
            "megapixels_per_second": {name: round(rate) for name, rate in rates.items()},
            "share_kept_host_to_host": round(rates["tiled_host_to_host"] / rates["untiled_host_to_host"], 3),
            "share_kept": round(rates["tiled_host_to_host"] / rates["untiled_on_the_gpu"], 3),
        }

    return measure


def main() -> None:
    args = new_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report(args, prepare(Path(folder))())


if __name__ == "__main__":
    main()
