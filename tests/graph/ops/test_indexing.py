import numpy as np
import pytest

from convolt.base.errors import Error
from convolt.graph.node import graph_input, literal
from convolt.graph.ops.indexing import Gather, GatherElements, Pad
from convolt.graph.ops.matmul import MatMul

DATA = literal([[1, 2, 3], [4, 5, 6]])


def test_indices_count_from_the_end_and_are_clamped():
    assert Gather(1)(DATA, literal([-1, 0, 7, -9])).value.tolist() == [[3, 1, 3, 1], [6, 4, 6, 4]]
    assert GatherElements(0)(DATA, literal([[-1, 0]])).value.tolist() == [[4, 2]]


@pytest.mark.parametrize(
    ("mode", "row"),
    [
        ("constant", [9, 9, 1, 2, 3, 9]),
        ("reflect", [3, 2, 1, 2, 3, 2]),
        ("edge", [1, 1, 1, 2, 3, 3]),
        ("wrap", [2, 3, 1, 2, 3, 1]),
    ],
)
def test_pad(mode, row):
    assert Pad((0, 2), (0, 1), mode, 9)(DATA).value[0].tolist() == row


def test_which_ops_mix_samples():
    data, indices = graph_input("x", (2, 2), "float32", True), graph_input("i", (2, 2), "int64", True)
    mixing = [Gather(0)(data, literal([0])), Gather(1)(data, indices), GatherElements(1)(DATA, indices)]
    mixing += [Pad((1, 0), (0, 0))(data), MatMul()(data, data)]
    apart = [Gather(1)(data, literal([0])), Gather(0)(DATA, indices), GatherElements(1)(data, indices)]
    apart += [Pad((0, 1), (0, 0))(data), MatMul()(data, literal(np.ones((2, 5))))]
    assert all(node.op.mixes_samples(*node.inputs) for node in mixing)
    assert not any(node.op.mixes_samples(*node.inputs) for node in apart)


def test_bad_shapes_are_named():
    with pytest.raises(Error, match="indices of 3x1 do not fit data of 2x3"):
        GatherElements(1)(DATA, literal([[0], [0], [0]]))
    with pytest.raises(Error, match="matrices of 2x3 and 2x3"):
        MatMul()(DATA, DATA)
