"""What frames and heads add to YOLO11n, for 20 objects in 1080p: python -m benchmarks.heads [-o FILE] [--commit C]"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import convolt
from benchmarks.blocks import Conv
from benchmarks.measure import compile_like_the_peers, export
from benchmarks.report import new_parser, report
from benchmarks.timing import milliseconds
from benchmarks.yolo11 import CLASSES, SIDE, Yolo11n, conv

FRAME, OBJECTS, IOU = (1080, 1920), 20, 0.45
GAIN = SIDE / FRAME[1]
TOP = (SIDE - round(FRAME[0] * GAIN)) // 2
EXTRAS = {"detect": 0, "segment": 32, "pose": 51, "obb": 1}  # fields after a box's scores


class WithTask(nn.Module):
    """YOLO11n, with a third branch in each head and, for masks, the prototypes."""

    def __init__(self, task: str) -> None:
        super().__init__()
        self.task, self.boxes, self.features = task, Yolo11n(), []
        extras, width = EXTRAS[task], max(EXTRAS[task], 16)
        self.branches = nn.ModuleList(
            nn.Sequential(conv(c, width, 3), conv(width, width, 3), Conv(width, extras, 1, act="none"))
            for c in ((64, 128, 256) if extras else ())
        )
        self.prototypes = nn.Sequential(
            conv(64, 64, 3), nn.ConvTranspose2d(64, 64, 2, 2), conv(64, 64, 3), conv(64, 32)
        )
        for head in self.boxes.heads:
            head.register_forward_pre_hook(lambda _, inputs: self.features.append(inputs[0]))

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        self.features.clear()
        rows = self.boxes(x)
        if self.branches:
            extras = [branch(p).flatten(2) for branch, p in zip(self.branches, self.features, strict=True)]
            rows = torch.cat([rows, torch.cat(extras, 2)], 1)
        return (rows, self.prototypes(self.features[0])) if self.task == "segment" else (rows,)


def letterbox(frame: Tensor) -> Tensor:
    resized = F.interpolate(frame[None].permute(0, 3, 1, 2).half(), (SIDE - 2 * TOP, SIDE), mode="bilinear")
    return F.pad(resized, (0, 0, TOP, TOP), value=114) / 255


def decode(task: str, outputs: tuple[Tensor, ...], threshold: float) -> dict[str, Tensor]:
    """In PyTorch. The results stay on the GPU."""
    from torchvision.ops import batched_nms

    rows = outputs[0][0].T
    scores, classes = rows[:, 4 : 4 + CLASSES].max(1)
    passing = (scores > threshold).nonzero()[:, 0]
    rows, scores, classes = rows[passing], scores[passing], classes[passing]
    boxes = torch.cat([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2], 1)
    kept = _rotated_nms(rows, scores, classes) if task == "obb" else batched_nms(boxes, scores, classes, IOU)
    corner, size = torch.tensor([[0, TOP], FRAME[::-1]], device=rows.device)

    def in_frame(points: Tensor) -> Tensor:
        return ((points - corner) / GAIN).clamp(min=0).minimum(size)

    found = {"scores": scores[kept], "boxes": in_frame(boxes[kept].view(-1, 2, 2)).flatten(1)}
    extras = rows[kept, 4 + CLASSES :]
    if task == "pose":
        found["keypoints"] = in_frame(extras.view(len(kept), -1, 3)[..., :2])
    if task == "segment":
        sums = torch.einsum("bk,khw->bhw", extras, outputs[1][0, :, TOP // 4 : -TOP // 4])
        x1, y1, x2, y2 = found["boxes"].T[..., None, None]
        y, x = torch.arange(FRAME[0], device=rows.device)[:, None], torch.arange(FRAME[1], device=rows.device)
        inside = ((x >= x1) & (x < x2)) & ((y >= y1) & (y < y2))
        found["masks"] = (F.interpolate(sums[None], FRAME, mode="bilinear")[0] > 0) & inside
    return found


def _rotated_nms(rows: Tensor, scores: Tensor, classes: Tensor) -> Tensor:
    order = scores.argsort(descending=True, stable=True)
    (x, y, width, height), angle = rows[order, :4].T, rows[order, -1]
    along, across, cos, sin = width**2 / 12, height**2 / 12, angle.cos(), angle.sin()
    moments = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2, (along - across) * cos * sin
    (xx, yy, xy), dx, dy = (each[:, None] + each for each in moments), x[:, None] - x, y[:, None] - y
    determinant, root = xx * yy - xy**2, width * height / 12
    apart = (xx * dy**2 + yy * dx**2 - 2 * xy * dx * dy) / (4 * determinant)
    likeness = (-apart).exp() * 2 * (root[:, None] * root / determinant).sqrt()
    rivals = (1 - (1 - likeness).clamp(min=0).sqrt() > IOU) & (classes[order, None] == classes[order])
    return order[~rivals.triu(1).any(0)]


def _spread_scores(model: WithTask, image: Tensor) -> None:
    """As in a trained network, most boxes score little."""
    model(image)
    for head, features in zip(model.boxes.heads, model.features, strict=True):
        logits, last = head.classes(features), [x for x in head.classes.modules() if isinstance(x, nn.Conv2d)][-1]
        gains = 1 / logits.std((0, 2, 3))
        last.weight *= gains[:, None, None, None]
        last.bias.copy_((last.bias - logits.mean((0, 2, 3))) * gains - 6)


def _waited_us(run: Callable[[], object], count: int = 30) -> float:
    def once() -> float:
        started = time.perf_counter()
        run()
        torch.cuda.synchronize()
        return time.perf_counter() - started

    return round(1e6 * statistics.median([once() for _ in range(count)][count // 5 :]))


def prepare(task: str, folder: Path) -> Callable[[], dict[str, Any]]:
    """Builds the engines, and gives what times them."""
    torch.manual_seed(0)
    coarse = 255 * torch.rand(1, 3, FRAME[0] // 40, FRAME[1] // 40)
    frame = F.interpolate(coarse, FRAME, mode="bilinear")[0].permute(1, 2, 0).byte().contiguous().cuda()
    model, image = WithTask(task).eval().requires_grad_(False), letterbox(frame)
    _spread_scores(model, image.float().cpu())
    path = export(model, image.float().cpu(), folder / f"{task}.onnx")
    network = compile_like_the_peers(path, tuple(image.shape))
    detector = convolt.Detector(path, None, 0.001, iou=IOU, head="yolo11" if task == "detect" else task, device="cuda")
    detector.threshold = threshold = float(detector(frame).scores[OBJECTS - 1 : OBJECTS + 1].mean())

    preprocess = convolt.Preprocess(fit="letterbox", filter="opencv", fill=114)
    raw = convolt.compile(path, preprocess=preprocess)([frame])
    raw = raw if isinstance(raw, tuple) else (raw,)
    found, expected = detector(frame), decode(task, raw, threshold)
    agrees = len(found) == len(expected["scores"]) and np.allclose(found.scores, expected["scores"].cpu(), atol=1e-3)
    if agrees and task == "segment":
        agrees = (found.masks != expected["masks"].cpu().numpy()).sum() < 0.02 * found.masks.sum()
    others = torch.tensor([threshold, IOU, 0]).cuda(), torch.ones(CLASSES, dtype=torch.uint8).cuda()
    runs = {
        "network_us": network.bind(image.contiguous(memory_format=torch.channels_last)),
        "frame_to_results_us": detector.engine.bind([frame], *others),
    }

    def measure() -> dict[str, Any]:
        rounds = [{name: milliseconds(run, 0.1) for name, run in runs.items()} for _ in range(3)]
        times = {name: round(1000 * statistics.median(each[name] for each in rounds), 1) for name in runs}
        on_host = frame.cpu().numpy()
        return {
            "objects": len(found),
            "box_megapixels": round(float((found.boxes[:, 2:] - found.boxes[:, :2]).prod(1).sum()) / 1e6, 1),
            "agrees_with_pytorch": bool(agrees),
            **times,
            "added_us": round(times["frame_to_results_us"] - times["network_us"], 1),
            "pytorch_steps_us": _waited_us(lambda: (letterbox(frame), decode(task, raw, threshold))),
            "host_to_host_us": _waited_us(lambda: detector(on_host)),
        }

    return measure


@torch.no_grad()
def main() -> None:
    args = new_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tasks = {task: prepare(task, Path(folder))() for task in EXTRAS}
    report(args, {"torch": torch.__version__, "tasks": tasks})
    if not all(each["agrees_with_pytorch"] for each in tasks.values()):
        sys.exit("the results differ from PyTorch's")


if __name__ == "__main__":
    main()
