import numpy as np
import pytest

from convolt.base.errors import Error
from convolt.graph.node import literal
from convolt.graph.ops.conv_transpose import ConvTranspose

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("seed", range(12))
def test_agrees_with_pytorch(seed):
    rng = np.random.default_rng(seed)
    strides, dilations, size, pads = (tuple(rng.integers(low, low + 3, 2).tolist()) for low in (1, 1, 1, 0))
    extra, groups = tuple(rng.integers(0, strides).tolist()), seed % 3 + 1
    x, filters = (rng.integers(-3, 4, shape).astype(np.float32) for shape in [(2, 6, 5, 7), (6, 2, *size)])
    op = ConvTranspose(strides, pads, (pads[0] - extra[0], pads[1] - extra[1]), dilations, groups)
    tensors = torch.from_numpy(x), torch.from_numpy(filters)
    wanted = torch.nn.functional.conv_transpose2d(*tensors, None, strides, pads, extra, groups, dilations)
    node = op(literal(x), literal(filters))
    assert node.shape == wanted.shape
    np.testing.assert_array_equal(node.value, wanted)


def test_bad_shapes_are_named():
    x = literal(np.zeros((1, 4, 2, 2)))
    with pytest.raises(Error, match="3x1x2x2 in 1 group"):
        ConvTranspose()(x, literal(np.zeros((3, 1, 2, 2))))
    with pytest.raises(Error, match="leave nothing"):
        ConvTranspose(pads_before=(3, 0))(x, literal(np.zeros((4, 1, 2, 2))))
