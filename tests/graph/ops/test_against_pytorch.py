"""The NumPy meanings of the pooling, reducing, normalising and ranking ops."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from convolt.base.errors import Error
from convolt.graph.node import literal
from convolt.graph.ops.normalize import LRN, Moments, Normalize, Softmax
from convolt.graph.ops.pool import Pool
from convolt.graph.ops.ranking import TopK
from convolt.graph.ops.reduce import Reduce

X = torch.randn(2, 6, 8, 9, generator=torch.Generator().manual_seed(0))


def assert_means(op, expected, x=X):
    node = op(literal(x.numpy()))
    assert node.shape == expected.shape
    np.testing.assert_allclose(node.value, expected.numpy(), rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_pools(ceil_mode):
    for window, strides, pads in itertools.product([(2, 3), (4, 2)], [(1, 2), (3, 3), (2, 5)], [(0, 0), (1, 1)]):
        geometry = (window, strides, pads, pads)
        for dilations in [(1, 1), (2, 3)]:
            expected = F.max_pool2d(X, window, strides, pads, dilations, ceil_mode)
            assert_means(Pool("max", *geometry, dilations, ceil_mode), expected)
        for count_pads in (False, True):
            expected = F.avg_pool2d(X, window, strides, pads, ceil_mode, count_pads)
            assert_means(Pool("average", *geometry, ceil_mode=ceil_mode, count_pads=count_pads), expected)


def test_lp_pool_and_uneven_pads():
    assert_means(Pool("lp", (2, 3), (2, 1), p=3), F.lp_pool2d(X.abs(), 3, (2, 3), (2, 1)))
    uneven = Pool("average", (3, 3), (2, 2), (0, 2), (1, 0), count_pads=True)
    assert_means(uneven, F.avg_pool2d(F.pad(X, (2, 0, 0, 1)), 3, 2))


def test_reductions():
    for kind, meaning in [("sum", torch.sum), ("mean", torch.mean), ("max", torch.amax), ("min", torch.amin)]:
        assert_means(Reduce(kind, (3, 1)), meaning(X, (1, 3), keepdim=True))
    assert_means(Reduce("product", (1,)), X.prod(1, keepdim=True))
    assert_means(Reduce("mean", (0,)), torch.tensor([-2]), torch.tensor([-2, -3]))
    ties = X.round()
    assert_means(Reduce("argmax", (2,)), ties.argmax(2, keepdim=True), ties)
    assert_means(Reduce("argmin", (2,), last_index=True), 7 - ties.flip(2).argmin(2, keepdim=True), ties)


def test_norms():
    assert_means(Softmax(1), X.softmax(1))
    assert_means(Softmax(3, log=True), X.log_softmax(3))
    assert_means(Normalize((2, 3), 0.1), F.instance_norm(X, eps=0.1))
    assert_means(Normalize((3,)), F.layer_norm(X, (9,)))
    assert_means(LRN(5, 0.3, 0.6, 2), F.local_response_norm(X, 5, 0.3, 0.6, 2))
    # PyTorch puts the longer half of an even window first, and ONNX last.
    assert_means(LRN(4, 0.3), F.local_response_norm(X.flip(1), 4, 0.3).flip(1))


def test_moments_stand_for_their_group():
    variance, mean = torch.var_mean(X, (2, 3), correction=0, keepdim=True)
    of_columns = torch.from_numpy(Moments((2,)).evaluate(X.numpy()))
    assert_means(Moments((2, 3), 0.1), torch.cat([mean, (variance + 0.1).rsqrt()], 2), of_columns)


@pytest.mark.parametrize("largest", [False, True])
def test_top_k_is_stable(largest):
    ties = X.round()
    assert_means(TopK(2, 5, largest), ties.argsort(dim=2, descending=largest, stable=True)[:, :, :5], ties)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (Pool("max", (9, 9)), "9x9 window is larger than its 8x9 input"),
        (Reduce("sum", (1, 1)), "not distinct axes"),
        (Softmax(4), "not distinct axes"),
        (TopK(1, 7), "cannot take the top 7"),
        (LRN(0), "positive size"),
    ],
)
def test_misfits_are_errors(op, message):
    with pytest.raises(Error, match=message):
        op(literal(X.numpy()))
