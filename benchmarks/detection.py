"""YOLOv3-608 from a 1280x720 frame to boxes, beside PyTorch: python -m benchmarks.detection [-o FILE] [--commit C]"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from torch import Tensor

import convolt
from benchmarks.darknet_yolov3 import ANCHORS, write_darknet
from benchmarks.measure import compile_like_the_peers
from benchmarks.report import new_parser, report
from benchmarks.timing import as_cuda_graph, milliseconds
from benchmarks.workloads import YoloV3, make
from convolt.readers import read_model
from convolt.runtime import GpuArray, Player
from convolt.runtime.cuda.resident import Commons

SIDE, FRAME, CANDIDATES, IOU = 608, (720, 1280), 1000, 0.45
_REPEATS = 20  # of a launch, so that its own time stands out from the network's


class TorchDetector:
    """Float16, with the resize, the decoding and torchvision's NMS on the GPU."""

    def __init__(self, model: YoloV3, frame: Tensor) -> None:
        self.model, self.frame = model.to(torch.half, memory_format=torch.channels_last), frame.clone()
        self.anchors = torch.tensor(ANCHORS, device=frame.device).float()
        self.sizes = torch.tensor(FRAME[::-1] * 2, device=frame.device).float()
        self.grids = [_grid(SIDE // stride, frame.device) for stride in (32, 16, 8)]
        self.predict()
        self.threshold = self.scores.flatten().topk(CANDIDATES + 1).values[-1].item()

    def predict(self) -> None:
        boxes, scores = [], []
        for head, anchors, grid in zip(self.model(_network_input(self.frame)), self.anchors, self.grids, strict=True):
            rows = head[0].permute(1, 2, 0).unflatten(2, (3, -1)).float()
            centres, sizes = (rows[..., :2].sigmoid() + grid) / len(grid), rows[..., 2:4].exp() * anchors / SIDE
            boxes.append(torch.cat([centres - sizes / 2, centres + sizes / 2], -1).flatten(0, 2))
            scores.append((rows[..., 4:5].sigmoid() * rows[..., 5:].sigmoid()).flatten(0, 2))
        self.boxes, self.scores = torch.cat(boxes) * self.sizes, torch.cat(scores)

    def detect(self, frame: np.ndarray, predict: Callable[[], None]) -> np.ndarray:
        from torchvision.ops import batched_nms

        self.frame.copy_(torch.from_numpy(frame))
        predict()
        rows, classes = (self.scores > self.threshold).nonzero(as_tuple=True)
        boxes, scores = self.boxes[rows], self.scores[rows, classes]
        kept = batched_nms(boxes, scores, classes, IOU)
        return torch.column_stack([boxes.clamp(min=0).minimum(self.sizes), scores, classes])[kept].cpu().numpy()


def _grid(cells: int, device: torch.device) -> Tensor:
    steps = torch.arange(cells, device=device).float()
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)[:, :, None]


def _network_input(frame: Tensor) -> Tensor:
    return F.interpolate(frame[None].permute(0, 3, 1, 2).half() / 255, SIDE, mode="bilinear", align_corners=True)


def _smooth_frame() -> Tensor:
    coarse = 255 * torch.rand(1, 3, FRAME[0] // 16, FRAME[1] // 16)
    return F.interpolate(coarse, FRAME, mode="bilinear")[0].permute(1, 2, 0).byte().contiguous()


def _make_scores_sparse(model: YoloV3, frame: Tensor) -> None:
    """Scale the heads so that, as in a trained network, most boxes are near their anchors and score little."""
    spreads = torch.tensor([1, 1, 0.3, 0.3, *[2] * 81] * 3, device=frame.device)
    means = torch.tensor([0, 0, 0, 0, -4, *[-4] * 80] * 3, device=frame.device)
    for (_, last), output in zip(model.heads, model(_network_input(frame).float()), strict=True):
        gains = spreads / output.std((0, 2, 3))
        last.weight *= gains[:, None, None, None]
        last.bias.copy_((last.bias - output.mean((0, 2, 3))) * gains + means)


def _with_raw_heads(model: onnx.ModelProto) -> onnx.ModelProto:
    """The network alone: it ends at the convolutions that the decoding reads."""
    bare = deepcopy(model)
    heads = [node.input[0] for node in bare.graph.node if node.op_type == "Transpose"]
    del bare.graph.output[:]
    bare.graph.output.extend(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in heads)
    return bare


def _added_launches_us(engine: convolt.Engine, frame: Tensor, others: list[np.ndarray]) -> dict[str, float]:
    """What each launch adds when it is repeated in its place."""
    program, gpu = engine._core.network.main_program(), engine._core.backend.gpu
    (plan,), commons = program.plans, Commons(gpu)
    table = np.array([[frame.data_ptr(), *frame.shape[:2], *frame.stride()]])
    inputs = [GpuArray.from_numpy(gpu, array) for array in (table, *others)]

    def player_of(launches: list[Any]) -> Player:
        in_line = tuple(replace(launch, after=(index - 1,) if index else ()) for index, launch in enumerate(launches))
        return Player(replace(program, plans=[replace(plan, launches=in_line)]), gpu, commons)

    plain = player_of(list(plan.launches))
    base, added = milliseconds(plain.bind(inputs), 0.1), {}
    for index, launch in enumerate(plan.launches):
        if launch.layers in (("preprocess",), ("postprocess",)):
            player = player_of([*plan.launches[:index], *[launch] * _REPEATS, *plan.launches[index:]])
            added[launch.summary] = round(1000 * (milliseconds(player.bind(inputs), 0.1) - base) / _REPEATS, 1)
    return added


def _host_milliseconds(run: Callable[[], object], count: int = 100) -> float:
    def once() -> float:
        started = time.perf_counter()
        run()
        return time.perf_counter() - started

    return round(1000 * statistics.median([once() for _ in range(count)][count // 5 :]), 3)


def _share_found(found: convolt.Detections, expected: np.ndarray) -> float:
    """Of PyTorch's boxes. Rounding differs, so a few near the thresholds do not match."""
    distances = np.abs(expected[:, None, :4] - found.boxes).max(2)
    near = distances <= 2 + 0.03 * (expected[:, 2:4] - expected[:, :2]).max(1, keepdims=True)
    return round(float((near & (expected[:, 5:] == found.classes)).any(1).mean()), 3)


@torch.no_grad()
def measure(folder: Path) -> dict[str, Any]:
    model, frame = make("yolov3-608")[0].cuda(), _smooth_frame().cuda()
    _make_scores_sparse(model, frame)
    source = read_model(write_darknet(model, SIDE, folder / "yolov3.cfg"))
    torch.backends.cudnn.benchmark = True
    peer, on_host = TorchDetector(model, frame), frame.cpu().numpy()
    detector = convolt.Detector(source, threshold=peer.threshold, iou=IOU, device="cuda")
    network = compile_like_the_peers(_with_raw_heads(source), (1, 3, SIDE, SIDE))

    others = [np.float32([peer.threshold, IOU, 0]), np.ones(80, np.uint8)]
    runs = {
        "network": network.bind(_network_input(frame).contiguous(memory_format=torch.channels_last)),
        "frame_to_boxes": detector.engine.bind([frame], *(torch.from_numpy(x).cuda() for x in others)),
    }
    rounds = [{name: milliseconds(run, 0.15) for name, run in runs.items()} for _ in range(3)]
    gpu_ms = {name: round(statistics.median(each[name] for each in rounds), 4) for name in runs}

    found, expected = detector(on_host), peer.detect(on_host, peer.predict)
    host_ms = {
        "convolt": _host_milliseconds(lambda: detector(on_host)),
        "pytorch": _host_milliseconds(lambda: peer.detect(on_host, peer.predict)),
    }
    replay = as_cuda_graph(peer.predict)
    host_ms["pytorch_cuda_graph"] = _host_milliseconds(lambda: peer.detect(on_host, replay))
    return {
        "candidates": found.candidates,
        "boxes": len(found),
        "share_of_pytorch_boxes_found": _share_found(found, expected),
        "gpu_ms": gpu_ms,
        "added_percent": round(100 * (gpu_ms["frame_to_boxes"] / gpu_ms["network"] - 1), 1),
        "added_launches_us": _added_launches_us(detector.engine, frame, others),
        "host_to_host_ms": host_ms,
        "times_as_fast": {name: round(ms / host_ms["convolt"], 2) for name, ms in host_ms.items() if name != "convolt"},
    }


def main() -> None:
    args = new_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        figures = measure(Path(folder))
    report(args, {"torch": torch.__version__, **figures})
    if figures["share_of_pytorch_boxes_found"] < 0.8:
        sys.exit("the boxes differ from PyTorch's")


if __name__ == "__main__":
    main()
