"""ResNet-50's images a second in eight bits, from uint8 images on the GPU: python -m benchmarks.throughput [-o FILE]"""

import tempfile
from functools import partial
from pathlib import Path

import torch

import convolt
from benchmarks.meaning import relative_error
from benchmarks.measure import export
from benchmarks.report import new_parser, report
from benchmarks.timing import milliseconds
from benchmarks.workloads import make

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SIDE, _SAMPLES, _CHECKED = 224, 128, 32
_MOST_ERROR = 0.1


class Normalised(torch.nn.Module):
    """Takes pixels from 0 to 255."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("mean", 255 * torch.tensor(_MEAN).view(1, 3, 1, 1))
        self.register_buffer("gain", 1 / 255 / torch.tensor(_STD).view(1, 3, 1, 1))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.model((pixels - self.mean) * self.gain)


def images(count: int) -> torch.Tensor:
    return torch.randint(256, (count, _SIDE, _SIDE, 3), dtype=torch.uint8).permute(0, 3, 1, 2)


def measure(model: torch.nn.Module, file: Path, batch: int) -> dict[str, float]:
    source = convolt.Input((batch, 3, _SIDE, _SIDE), dtype="uint8", layout="channels_last")
    with convolt.compile(file, source, precision="int8", calibration=images(_SAMPLES).numpy()) as engine:
        x = images(batch).cuda()
        run = engine.bind(x)
        ms = milliseconds(partial(run, stream=torch.cuda.current_stream()))
        error = relative_error(run.outputs[0][:_CHECKED], model(x[:_CHECKED].float()))
    if not error <= _MOST_ERROR:
        raise SystemExit(f"batch {batch} is wrong: its error is {error}")
    return {"batch": batch, "ms": round(ms, 4), "images_a_second": round(1000 * batch / ms), "relative_error": error}


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("batches", nargs="*", type=int, default=[128, 256, 512, 1024])
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    model = Normalised(make("resnet50-b1")[0]).eval()
    with tempfile.TemporaryDirectory() as folder:
        file = export(model, images(2).float(), Path(folder, "model.onnx"))
        report(args, {"batches": [measure(model.cuda(), file, batch) for batch in args.batches]})


if __name__ == "__main__":
    main()
