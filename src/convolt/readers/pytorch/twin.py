"""A copy of a module that is ours to export, so that the user's stays as it is."""

import copy
from typing import Any

import torch


def inference_twin(module: Any) -> Any:
    """The module in eval mode, on the CPU, in float32. Tensors that are so already share their memory."""
    # deepcopy takes what it finds in the memo: no second copy on the GPU, and no failure on non-leaf tensors.
    memo = {
        id(value): _on_cpu(value)
        for part in module.modules()
        for value in (*part.parameters(recurse=False), *part.buffers(recurse=False), *vars(part).values())
        if isinstance(value, torch.Tensor)
    }
    twin = copy.deepcopy(module, memo)
    twin.eval()
    return twin


def _on_cpu(tensor: Any) -> Any:
    moved = tensor.detach().to("cpu", torch.float32 if tensor.is_floating_point() else tensor.dtype).contiguous()
    return torch.nn.Parameter(moved, requires_grad=False) if isinstance(tensor, torch.nn.Parameter) else moved
