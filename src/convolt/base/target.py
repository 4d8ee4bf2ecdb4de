"""The GPU that a plan is built for."""

import re
from dataclasses import dataclass
from typing import Literal

from convolt.base.errors import Error

Tier = Literal["hopper", "fma"]

# Compute capability: multiprocessors of a typical card, and the most shared memory a block may take, in KiB.
_KNOWN_CHIPS = {75: (40, 64), 80: (108, 163), 86: (82, 99), 87: (16, 163), 89: (128, 99), 90: (132, 227)}
_OTHER_CHIP = (64, 48)


@dataclass(frozen=True)
class Target:
    capability: int  # 90 is compute capability 9.0
    tier: Tier
    sm_count: int
    shared_bytes: int

    @property
    def name(self) -> str:
        return f"sm_{self.capability}"

    @property
    def architecture(self) -> str:
        """NVRTC's name for it. `wgmma` exists only under the `a` suffix."""
        return "sm_90a" if self.capability == 90 else self.name

    @property
    def has_dependent_launch(self) -> bool:
        return self.capability >= 90

    @staticmethod
    def of_device(capability: int, sm_count: int, shared_bytes: int, tier: str | None = None) -> "Target":
        if tier not in (None, "hopper", "fma"):
            raise Error(f"unknown tier {tier!r}; use 'hopper' or 'fma'")
        if tier == "hopper" and capability != 90:
            raise Error(f"tier 'hopper' needs an sm_90 GPU, not sm_{capability}; leave the tier out or use 'fma'")
        return Target(capability, "hopper" if capability == 90 and tier != "fma" else "fma", sm_count, shared_bytes)

    @staticmethod
    def named(name: str, tier: str | None = None) -> "Target":
        match = re.fullmatch(r"sm_(\d{2,3})a?", name)
        if not match:
            raise Error(f"unknown target {name!r}; name a compute capability, such as 'sm_90'")
        capability = int(match[1])
        sm_count, shared_kib = _KNOWN_CHIPS.get(capability, _OTHER_CHIP)
        return Target.of_device(capability, sm_count, shared_kib * 1024, tier)
