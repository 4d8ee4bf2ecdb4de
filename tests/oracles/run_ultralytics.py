"""Ultralytics as a black box: `run_ultralytics.py FOLDER CASE...` exports each model and saves what it finds.

A case is a model's name, such as yolo11n-seg, and maybe "+nms" or "+end2end". The weights are seeded, and the image is
FOLDER's frame.npy. It runs in a process of its own, since importing it patches PyTorch, OpenCV and Pillow.
"""

import os
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

SIDE, FOUND = 160, 40


def refuse_the_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise OSError("the tests use no network")


def train_a_little(network, frame, stretches):
    """Untrained layers shrink their inputs to nothing. Batch norms that have seen the image keep them apart."""
    rows = SIDE if stretches else round(SIDE * frame.shape[0] / frame.shape[1])
    image = F.interpolate(torch.from_numpy(frame).permute(2, 0, 1)[None] / 255, (rows, SIDE), mode="bilinear")
    image = F.pad(image, (0, 0, (SIDE - rows) // 2, (SIDE - rows + 1) // 2), value=114 / 255)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            torch.nn.init.constant_(module.weight, 0.25)  # so that rounding does not grow from layer to layer
        elif isinstance(module, torch.nn.Conv2d) and module.bias is not None:
            torch.nn.init.normal_(module.weight, std=4 * module.weight[0].numel() ** -0.5)
            module.bias.data.clamp_(min=-1)
    with torch.no_grad():
        network.train()(torch.cat([image, image.flip(3)]))
    network.eval()


def run(folder, case):
    import ultralytics

    name, _, variant = case.partition("+")
    frame = np.load(folder / "frame.npy")
    kind = ultralytics.RTDETR if "rtdetr" in name else ultralytics.YOLO
    torch.manual_seed(0)
    model = kind(f"{name}.yaml")
    train_a_little(model.model, frame, kind is ultralytics.RTDETR)
    nms = {"nms": True} if variant == "nms" else {"nms": False} if variant == "end2end" else {}
    path = Path(model.export(format="onnx", imgsz=SIDE, simplify=False, opset=17, conf=0.01, iou=0.45, **nms))
    path = path.replace(folder / f"{case}.export.onnx")

    def predict(threshold):
        return exported.predict(frame[..., ::-1].copy(), imgsz=SIDE, conf=threshold, iou=0.45, retina_masks=True)[0]

    def boxes_of(result):
        return result.boxes if result.obb is None else result.obb

    exported = kind(str(path))
    scores = boxes_of(predict(0.01)).conf.sort(descending=True).values[: FOUND + 1]
    threshold = float(scores[-2:].mean())
    result = predict(threshold).cpu()
    boxes = boxes_of(result)
    found = {"threshold": threshold, "boxes": boxes.xyxy, "scores": boxes.conf, "classes": boxes.cls}
    if result.masks is not None:
        found["masks"] = result.masks.data
    if result.keypoints is not None:
        found["keypoints"] = result.keypoints.data
    if result.obb is not None:
        found |= {"corners": boxes.xyxyxyxy, "xywhr": boxes.xywhr}
    np.savez(folder / f"{case}.npz", **found)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    os.chdir(folder)
    os.environ |= {"YOLO_OFFLINE": "True", "YOLO_AUTOINSTALL": "False", "YOLO_CONFIG_DIR": str(folder)}
    sys.addaudithook(refuse_the_network)
    for case in sys.argv[2:]:
        run(folder, case)
