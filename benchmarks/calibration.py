"""What eight bits cost trained networks: calibrate on some inputs, and judge the others against float32.

It needs $CONVOLT_MODELS, and fetches timm's classifiers by name. `cold-build` only times a calibration.
"""

import csv
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

import convolt
from benchmarks.boards import connect4_positions
from benchmarks.mean_precision import Boxes, mean_average_precision
from benchmarks.report import new_parser, report
from convolt.base.arrays import Array
from convolt.engine.engine import core_of
from convolt.quantise.names import float_layers, quantised_layers

Figures = dict[str, Any]

MODELS = Path(os.environ.get("CONVOLT_MODELS", "../shared/models"))
_MEAN, _DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
_BATCH, _BOARDS_A_BATCH, _BOARDS = 4, 1024, 2048
_FRAMES_A_BATCH, _LOWEST_SCORE = 32, 0.01  # at a batch of 1 few of a small detector's layers gain


def classifier(name: str, samples: int, max_error: float | None) -> Figures:
    import timm

    files = _shuffled(MODELS / "labelled/imagenet")
    labels = np.array([int(file.stem) for file in files[samples:]])
    compiled = partial(convolt.compile, timm.create_model(name, pretrained=True).eval(), (_BATCH, 3, 224, 224))

    def classes(engine: convolt.Engine) -> Array:
        with engine:
            return np.concatenate([engine(batch).argmax(1) for batch in _batches(files[samples:])])

    engine, figures = _calibrated(compiled, _batches(files[:samples]), max_error)
    got, wanted = classes(engine), classes(compiled(precision="fp32"))
    shares = {"agreement": got == wanted, "right": got == labels, "right_in_float32": wanted == labels}
    return figures | {"judged": len(labels)} | {key: float(np.mean(each)) for key, each in shares.items()}


def detector(file: str, head: str, samples: int, max_error: float | None) -> Figures:
    """There are only 128 pictures, so the first half are the samples, and the figures are given for both halves."""
    files, truth = _shuffled(MODELS / "labelled/coco"), _true_boxes()
    frames = [np.asarray(Image.open(each).convert("RGB")) for each in files]
    seen, compiled = (
        min(samples, len(files) // 2),
        partial(convolt.compile, MODELS / file, head=head, max_batch=_FRAMES_A_BATCH),
    )
    engine, figures = _calibrated(compiled, (frame[None] for frame in frames[:seen]), max_error)
    for suffix, each in ("", engine), ("_in_float32", compiled(precision="fp32")):
        with each:
            found = list(map(partial(_boxes, convolt.Detector(each, threshold=_LOWEST_SCORE)), frames))
        wanted = [truth[picture.name] for picture in files]
        figures[f"map50{suffix}"] = mean_average_precision(found, wanted)
        figures[f"map50_of_unseen{suffix}"] = mean_average_precision(found[seen:], wanted[seen:])
    return figures | {"judged": len(files), "kept": figures["map50"] / figures["map50_in_float32"]}


def connect4(samples: int, max_error: float | None) -> Figures:
    boards, is_legal = connect4_positions(samples + _BOARDS)
    compiled = partial(convolt.compile, MODELS / "onnx/connect4.onnx", max_batch=_BOARDS_A_BATCH)

    def moves_and_values(engine: convolt.Engine) -> tuple[Array, Array]:
        with engine:
            policy, value = engine(boards[samples:])
        return np.where(is_legal[samples:], policy, -np.inf).argmax(1), value

    engine, figures = _calibrated(compiled, boards[:samples], max_error)
    (moves, values), (best, exact) = moves_and_values(engine), moves_and_values(compiled(precision="fp32"))
    errors = {"agreement": float(np.mean(moves == best)), "mean_value_error": float(np.abs(values - exact).mean())}
    return figures | {"judged": _BOARDS} | errors


def cold_build(samples: int, max_error: float | None) -> Figures:
    """From ResNet-50's ONNX file, with seeded weights and images, and no kernel in the cache."""
    from benchmarks.measure import export
    from benchmarks.workloads import make

    model, x = make("resnet50-b128")
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, CONVOLT_CACHE=folder):
        compiled = partial(convolt.compile, export(model, x, Path(folder, "model.onnx")), max_batch=len(x))
        engine, figures = _calibrated(compiled, np.resize(x.numpy(), (samples, *x.shape[1:])), max_error)
        engine.close()
    return figures


NETWORKS: dict[str, Callable[[int, float | None], Figures]] = {
    "cold-build": cold_build,
    "resnet18.a1_in1k": partial(classifier, "resnet18.a1_in1k"),
    "resnet50.a1_in1k": partial(classifier, "resnet50.a1_in1k"),
    "yolo-fastest": partial(detector, "darknet/yolo-fastest-1.1.cfg", "darknet"),
    "yolox-nano": partial(detector, "onnx/yolox_nano.onnx", "yolox"),
    "connect4": connect4,
}


def _calibrated(
    compiled: Callable[..., convolt.Engine], samples: Any, max_error: float | None
) -> tuple[convolt.Engine, Figures]:
    started = time.perf_counter()
    engine = compiled(precision="int8", calibration=samples, max_error=max_error)
    seconds, core = time.perf_counter() - started, core_of(engine)
    layers = {"int8_layers": quantised_layers, "float_layers": float_layers}
    figures = {"device": core.backend.device_name, "max_error": max_error, "build_s": seconds}
    return engine, figures | {key: len(find(core.network.source.model)) for key, find in layers.items()}


def _shuffled(folder: Path) -> list[Path]:
    files = sorted(folder.glob("*.jpg"))
    return [files[index] for index in np.random.default_rng(0).permutation(len(files))]


def _batches(files: Sequence[Path]) -> Iterator[Array]:
    for start in range(0, len(files), _BATCH):
        pixels = np.stack([np.asarray(Image.open(file).convert("RGB")) for file in files[start : start + _BATCH]])
        yield ((pixels / np.float32(255) - _MEAN) / _DEVIATION).transpose(0, 3, 1, 2)


def _true_boxes() -> dict[str, Boxes]:
    rows = defaultdict(list)
    with (MODELS / "labelled/coco.csv").open() as file:
        for name, kind, x, y, width, height in list(csv.reader(file))[1:]:
            centre, half = np.float64([x, y]), np.float64([width, height]) / 2
            rows[name].append([int(kind), 1, *centre - half, *centre + half])
    return defaultdict(lambda: np.zeros((0, 6)), {name: np.array(each) for name, each in rows.items()})


def _boxes(detect: convolt.Detector, frame: Array) -> Boxes:
    found = detect(frame)
    return np.column_stack([found.classes, found.scores, found.boxes / np.tile(frame.shape[1::-1], 2)])


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(NETWORKS), help="or another model of timm's")
    parser.add_argument("--samples", type=int, default=128)
    parser.add_argument("--max-error", type=float)
    args = parser.parse_args()
    measures = {name: NETWORKS.get(name, partial(classifier, name)) for name in args.names}
    report(args, {name: measure(args.samples, args.max_error) for name, measure in measures.items()})


if __name__ == "__main__":
    main()
