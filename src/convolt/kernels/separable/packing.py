"""A block's constants. Wide channels past the last repeat it, so that they stay finite wherever it does."""

from dataclasses import dataclass

import numpy as np

from convolt.base.arrays import Array, Shape, repeat_last, round_up
from convolt.graph.node import Node, Op
from convolt.kernels.halves import to_halves


@dataclass(frozen=True)
class PackSeparableBlock(Op):
    """Bytes: each layer's filters as planes of [output, 8 inputs] in float16, then `wide` floats for each vector.

    The inputs are the two or three layers' filters, then all their vectors.
    """

    expands: bool
    wide: int
    columns: int

    @property
    def vector_pitch(self) -> int:
        return max(self.wide, self.columns)

    def shape(self, *inputs: Node) -> Shape:
        depth = round_up(inputs[0].shape[1], 16) if self.expands else 0
        vectors = len(inputs) - 2 - self.expands
        return (2 * self.wide * (depth + 9 * 16 + self.columns) + 4 * vectors * self.vector_pitch,)

    def dtype(self, *inputs: Node) -> str:
        return "uint8"

    def evaluate(self, *inputs: Array) -> Array:
        *expansion, depthwise, projection = (to_halves(x).reshape(len(x), -1) for x in inputs[: 2 + self.expands])
        parts = [_planes(repeat_last(rows, self.wide), round_up(rows.shape[1], 16)) for rows in expansion]
        taps = repeat_last(depthwise, self.wide).reshape(-1, 16, 9).transpose(0, 2, 1)
        diagonals = taps[..., None] * np.eye(16, dtype=np.float16)
        parts.append(diagonals.reshape(-1, 16, 2, 8).transpose(0, 2, 1, 3))
        parts.append(_planes(repeat_last(projection, self.columns), self.wide))
        parts += [repeat_last(vector.ravel(), self.vector_pitch) for vector in inputs[2 + self.expands :]]
        return np.frombuffer(b"".join(part.tobytes() for part in parts), np.uint8)


def _planes(rows: Array, depth: int) -> Array:
    return np.pad(rows, [(0, 0), (0, depth - rows.shape[1])]).reshape(len(rows), -1, 8).transpose(1, 0, 2)
