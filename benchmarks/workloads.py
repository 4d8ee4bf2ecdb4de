"""The networks that the project is measured on, in PyTorch, with seeded random weights.

Batch norm is already folded into the convolutions, so the peers run at their best.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.blocks import Conv
from benchmarks.yolo11 import Yolo11n


class Residual(nn.Module):
    """`last` receives the shortcut before its activation."""

    def __init__(self, body: list[nn.Module], last: Conv, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body, self.last, self.shortcut = nn.Sequential(*body), last, shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.body(x), self.shortcut(x))


class ExcitedResidual(nn.Module):
    """A residual block whose channels are scaled by squeeze-and-excitation."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(Conv(width, width, 3), Conv(width, width, 3, act="none", gain=0.5))
        self.gates = nn.Sequential(nn.Linear(width, width // 4), nn.ReLU(), nn.Linear(width // 4, width), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        y = self.body(x)
        return F.relu(x + y * self.gates(y.mean((2, 3)))[:, :, None, None])


class BoardNet(nn.Module):
    """An AlphaZero policy and value network."""

    def __init__(self, planes: int, board: tuple[int, int], width: int, blocks: int, excited: bool = False) -> None:
        super().__init__()
        tower = [
            ExcitedResidual(width) if excited else Residual([Conv(width, width, 3)], Conv(width, width, 3, gain=0.3))
            for _ in range(blocks)
        ]
        cells = board[0] * board[1]
        self.tower = nn.Sequential(Conv(planes, width, 3), *tower)
        self.policy = nn.Sequential(Conv(width, 2, 1), nn.Flatten(), nn.Linear(2 * cells, cells + 1), nn.Softmax(1))
        self.value = nn.Sequential(
            Conv(width, 1, 1, gain=0.3), nn.Flatten(), nn.Linear(cells, 256), nn.ReLU(), nn.Linear(256, 1), nn.Tanh()
        )
        nn.init.normal_(self.policy[2].weight, std=0.15)  # a flat policy would hide errors

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.tower(x)
        return self.policy(x), self.value(x)


def resnet50() -> nn.Module:
    layers: list[nn.Module] = [Conv(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)]
    cin = 64
    for width, count in (64, 3), (128, 4), (256, 6), (512, 3):
        for i in range(count):
            s = 2 if i == 0 and width > 64 else 1
            shortcut = Conv(cin, 4 * width, 1, s, "none", gain=0.7) if i == 0 else None
            body: list[nn.Module] = [Conv(cin, width, 1), Conv(width, width, 3, s)]
            layers.append(Residual(body, Conv(width, 4 * width, 1, gain=0.3), shortcut))
            cin = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(cin, 1000))


def mobilenet_v2() -> nn.Module:
    layers: list[nn.Module] = [Conv(3, 32, 3, 2, "relu6")]
    cin = 32
    stages = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)
    for expand, cout, count, stride in stages:
        for i in range(count):
            mid = cin * expand
            body: list[nn.Module] = [Conv(cin, mid, 1, act="relu6")] if expand > 1 else []
            body.append(Conv(mid, mid, 3, stride if i == 0 else 1, "relu6", g=mid))
            last = Conv(mid, cout, 1, act="none", gain=0.6)
            layers.append(Residual(body, last) if i else nn.Sequential(*body, last))
            cin = cout
    return nn.Sequential(
        *layers, Conv(cin, 1280, 1, act="relu6"), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)
    )


class Distil(nn.Module):
    """One block of the Information Distillation Network."""

    def __init__(self) -> None:
        super().__init__()
        self.a = nn.Sequential(
            Conv(64, 48, 3, 1, "leaky"), Conv(48, 32, 3, 1, "leaky", g=4), Conv(32, 64, 3, 1, "leaky")
        )
        self.b = nn.Sequential(
            Conv(48, 64, 3, 1, "leaky"), Conv(64, 48, 3, 1, "leaky", g=4), Conv(48, 80, 3, 1, "leaky")
        )
        self.down = Conv(80, 64, 1, 1, "leaky", gain=0.6)

    def forward(self, x: Tensor) -> Tensor:
        a = self.a(x)
        return self.down(torch.cat([x, a[:, :16]], 1) + self.b(a[:, 16:]))


def idn() -> nn.Module:
    return nn.Sequential(
        Conv(1, 64, 3, 1, "leaky"),
        Conv(64, 64, 3, 1, "leaky"),
        *[Distil() for _ in range(4)],
        nn.ConvTranspose2d(64, 1, 17, 2, 8),
    )


def fcn_alexnet() -> nn.Module:
    def pool() -> nn.Module:
        return nn.MaxPool2d(3, 2, ceil_mode=True)

    return nn.Sequential(
        Conv(3, 96, 11, 4, p=100),
        pool(),
        nn.LocalResponseNorm(5),
        Conv(96, 256, 5, g=2),
        pool(),
        nn.LocalResponseNorm(5),
        Conv(256, 384, 3),
        Conv(384, 384, 3, g=2),
        Conv(384, 256, 3, g=2),
        pool(),
        Conv(256, 4096, 6, p=0),
        Conv(4096, 4096, 1),
        Conv(4096, 21, 1, act="none"),
        nn.ConvTranspose2d(21, 21, 63, 32, groups=21, bias=False),
    )


class DarkBlock(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        self.body = nn.Sequential(Conv(c, c // 2, 1, act="leaky"), Conv(c // 2, c, 3, act="leaky", gain=0.3))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


class YoloV3(nn.Module):
    """The network alone: three raw heads, no box decoding."""

    def __init__(self) -> None:
        super().__init__()

        def stage(c: int, count: int) -> list[nn.Module]:
            return [Conv(c // 2, c, 3, 2, "leaky"), *[DarkBlock(c) for _ in range(count)]]

        def neck(cin: int, c: int) -> nn.Module:
            shapes = (cin, c, 1), (c, 2 * c, 3), (2 * c, c, 1), (c, 2 * c, 3), (2 * c, c, 1)
            return nn.Sequential(*[Conv(*shape, act="leaky") for shape in shapes])

        self.to8 = nn.Sequential(Conv(3, 32, 3, act="leaky"), *stage(64, 1), *stage(128, 2), *stage(256, 8))
        self.to16, self.to32 = nn.Sequential(*stage(512, 8)), nn.Sequential(*stage(1024, 4))
        self.necks = nn.ModuleList([neck(1024, 512), neck(768, 256), neck(384, 128)])
        self.heads = nn.ModuleList(
            nn.Sequential(Conv(c, 2 * c, 3, act="leaky"), Conv(2 * c, 255, 1, act="none")) for c in (512, 256, 128)
        )
        self.ups = nn.ModuleList(
            nn.Sequential(Conv(c, c // 2, 1, act="leaky"), nn.Upsample(scale_factor=2)) for c in (512, 256)
        )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        f8 = self.to8(x)
        f16 = self.to16(f8)
        a = self.necks[0](self.to32(f16))
        b = self.necks[1](torch.cat([self.ups[0](a), f16], 1))
        c = self.necks[2](torch.cat([self.ups[1](b), f8], 1))
        return self.heads[0](a), self.heads[1](b), self.heads[2](c)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def double(cin: int, c: int) -> nn.Module:
            return nn.Sequential(Conv(cin, c, 3), Conv(c, c, 3))

        widths = 512, 256, 128, 64
        self.first = double(3, 64)
        self.downs = nn.ModuleList(nn.Sequential(nn.MaxPool2d(2), double(c, 2 * c)) for c in widths[::-1])
        self.ups = nn.ModuleList(nn.ConvTranspose2d(2 * c, c, 2, 2) for c in widths)
        self.mixes = nn.ModuleList(double(2 * c, c) for c in widths)
        self.last = Conv(64, 2, 1, act="none")

    def forward(self, x: Tensor) -> Tensor:
        x, skips = self.first(x), []
        for down in self.downs:
            skips.append(x)
            x = down(x)
        for up, mix in zip(self.ups, self.mixes, strict=True):
            x = mix(torch.cat([skips.pop(), up(x)], 1))
        return self.last(x)


WORKLOADS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "reversi-b1600": (lambda: BoardNet(8, (8, 8), 96, 10), (1600, 8, 8, 8)),
    "reversi-b8": (lambda: BoardNet(8, (8, 8), 96, 10), (8, 8, 8, 8)),
    "connect4-b1024": (lambda: BoardNet(7, (6, 7), 128, 5), (1024, 7, 6, 7)),
    "go9-se-b256": (lambda: BoardNet(17, (9, 9), 64, 6, excited=True), (256, 17, 9, 9)),
    "go19-b64": (lambda: BoardNet(17, (19, 19), 256, 10), (64, 17, 19, 19)),
    "resnet50-b1": (resnet50, (1, 3, 224, 224)),
    "resnet50-b128": (resnet50, (128, 3, 224, 224)),
    "mobilenetv2-b32": (mobilenet_v2, (32, 3, 224, 224)),
    "idn-256": (idn, (1, 1, 256, 256)),
    "fcn-alexnet-720p": (fcn_alexnet, (1, 3, 720, 1280)),
    "yolov3-608": (YoloV3, (1, 3, 608, 608)),
    "yolo11n-640": (Yolo11n, (1, 3, 640, 640)),
    "unet-2048": (UNet, (1, 3, 2048, 2048)),
}


def make(name: str, seed: int = 0) -> tuple[nn.Module, Tensor]:
    """The float32 network and one random input, on the CPU."""
    torch.manual_seed(seed)
    build, shape = WORKLOADS[name]
    return build().eval().requires_grad_(False), torch.randn(shape)
