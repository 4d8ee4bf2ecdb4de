"""Which device runs an engine, and which GPU it is built for."""

import re

from convolt.base.errors import Error
from convolt.base.target import Target
from convolt.engine.options import Options
from convolt.runtime import Device, gpu_count


def find_gpu(device: str) -> Device | None:
    """None is the CPU."""
    match = re.fullmatch(r"auto|cpu|cuda(?::([0-9]+))?", str(device))  # a torch.device prints like this too
    if not match:
        raise Error(f"device is {device!r}; use 'auto', 'cpu', 'cuda' or 'cuda:N'")
    if match[0] == "cpu" or (match[0] == "auto" and not gpu_count()):
        return None
    return Device(int(match[1] or 0))


def choose_target(options: Options, gpu: Device | None) -> Target | None:
    if options.target is not None:
        return Target.named(options.target, options.tier)
    return gpu.target(options.tier) if gpu else None


def runs_on(target: Target, gpu: Device) -> bool:
    """A cubin runs within its major version, from its own minor version up."""
    own = gpu.target()
    same_family = target.capability // 10 == own.capability // 10 and target.capability <= own.capability
    return same_family and target.shared_bytes <= own.shared_bytes
