"""Names and figures, written for people."""

import math
from collections.abc import Sequence


def printable(name: str) -> str:
    """A model's names must not steer the terminal, so control characters are spelt out."""
    return "".join(x if x.isprintable() else x.encode("unicode_escape").decode() for x in name)


def quote_layers(layers: Sequence[str]) -> str:
    """A kernel's first layer is the one that does its work."""
    return repr(layers[0]) + (f" (and {len(layers) - 1} fused with it)" if len(layers) > 2 else "")


def figure(value: float) -> str:
    """Three significant digits or more, with no exponent."""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{min(max(decimals, 0), 2)}f}"


def duration(microseconds: float) -> str:
    return f"{figure(microseconds / 1e3)} ms" if microseconds >= 1e3 else f"{figure(microseconds)} µs"
