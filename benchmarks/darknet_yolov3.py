"""The YOLOv3 workload as Darknet's two files, so that convolt and PyTorch run the same weights."""

import struct
from pathlib import Path

from torch import nn

from benchmarks.workloads import Conv, DarkBlock, YoloV3

# For each head, coarsest first: the width and height of its anchors, in pixels.
ANCHORS = ((116, 90), (156, 198), (373, 326)), ((30, 61), (62, 45), (59, 119)), ((10, 13), (16, 30), (33, 23))


class _Writer:
    def __init__(self, side: int) -> None:
        self.sections = [f"[net]\nwidth={side}\nheight={side}\nchannels=3"]
        self.weights = [struct.pack("<3iq", 0, 2, 0, 0)]

    def section(self, kind: str, **options: object) -> int:
        """Returns the layer's number."""
        self.sections.append("\n".join([f"[{kind}]", *(f"{name}={value}" for name, value in options.items())]))
        return len(self.sections) - 2

    def module(self, module: nn.Module) -> int:
        if isinstance(module, Conv):
            self.weights += [module.bias.cpu().numpy().tobytes(), module.weight.cpu().numpy().tobytes()]
            shape = {"filters": module.out_channels, "size": module.kernel_size[0], "stride": module.stride[0]}
            return self.section("convolutional", **shape, pad=1, activation=module.act.replace("none", "linear"))
        if isinstance(module, nn.Upsample):
            return self.section("upsample", stride=2)
        last = [self.module(child) for child in module.children()][-1]
        return self.section("shortcut", activation="linear", **{"from": -3}) if isinstance(module, DarkBlock) else last


def write_darknet(model: YoloV3, side: int, cfg: Path) -> Path:
    writer = _Writer(side)
    skips = [writer.module(stage) for stage in (model.to8, model.to16, model.to32)][:2]
    for index, anchors in enumerate(ANCHORS):
        neck = writer.module(model.necks[index])
        writer.module(model.heads[index])
        writer.section("yolo", anchors=",".join(str(x) for anchor in anchors for x in anchor), num=3, classes=80)
        if skips:
            writer.section("route", layers=neck)
            writer.module(model.ups[index])
            writer.section("route", layers=f"-1,{skips.pop()}")
    cfg.write_text("\n\n".join(writer.sections))
    with cfg.with_suffix(".weights").open("wb") as file:
        file.writelines(writer.weights)
    return cfg
