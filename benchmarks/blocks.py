"""The layer that the benchmark's networks are made of. Batch norm is already folded into it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Conv(nn.Conv2d):
    """Convolution, optional residual, activation. `fused` selects cuDNN's own fused kernels."""

    fused = False

    def __init__(
        self,
        cin: int,
        cout: int,
        k: int,
        s: int = 1,
        act: str = "relu",
        g: int = 1,
        p: int | None = None,
        gain: float = 1.0,
    ) -> None:
        super().__init__(cin, cout, k, s, k // 2 if p is None else p, groups=g)
        self.act = act
        nn.init.normal_(self.weight, std=gain * (2 / self.weight[0].numel()) ** 0.5)
        nn.init.normal_(self.bias, std=0.05)

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        if self.fused and self.act == "relu" and self.in_channels % 8 == self.out_channels % 8 == 0:
            geometry = self.stride, self.padding, self.dilation, self.groups
            if skip is None:
                return torch.cudnn_convolution_relu(x, self.weight, self.bias, *geometry)
            return torch.cudnn_convolution_add_relu(x, self.weight, skip, 1.0, self.bias, *geometry)
        y = super().forward(x)
        if skip is not None:
            y = y + skip
        if self.act == "relu":
            return F.relu(y)
        if self.act == "silu":
            return F.silu(y)
        if self.act == "relu6":
            return F.relu6(y)
        return F.leaky_relu(y, 0.1) if self.act == "leaky" else y
