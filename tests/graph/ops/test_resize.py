import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from convolt.base.errors import Error
from convolt.graph.node import literal
from convolt.graph.ops.resize import Resize, resize

X = np.random.default_rng(0).normal(size=(1, 2, 6, 7)).astype(np.float32)
KINDS = [
    *({"nearest_mode": mode} for mode in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
    {"mode": "linear"},
    {"mode": "linear", "antialias": True},
    {"mode": "cubic"},
    {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": True},
    {"mode": "cubic", "antialias": True},
]


def reference(x, attributes, **given):
    dtypes = {"roi": np.float32, "scales": np.float32, "sizes": np.int64}
    node = helper.make_node("Resize", ["x", *(name if name in given else "" for name in dtypes)], ["y"], **attributes)
    feeds = {name: np.array(value, dtypes[name]) for name, value in given.items()}
    return ReferenceEvaluator(node).run(None, {"x": x, **feeds})[0]


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("coordinates", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric"])
def test_scales_agree_with_onnx(kind, coordinates):
    attributes, scales = {**kind, "coordinate_transformation_mode": coordinates}, [1, 1, 1.75, 0.625]
    got = resize(literal(X), Resize(**attributes), scales=scales).value
    np.testing.assert_allclose(got, reference(X, attributes, scales=scales), atol=1e-5)


@pytest.mark.parametrize("sizes", [(1, 2, 12, 3), (1, 5, 4, 7), (3, 3, 9, 4)])
@pytest.mark.parametrize("coordinates", ["half_pixel", "align_corners"])
def test_sizes_of_any_axes_agree_with_onnx(sizes, coordinates):
    attributes = {"mode": "linear", "coordinate_transformation_mode": coordinates}
    got = resize(literal(X), Resize(**attributes), sizes=sizes).value
    np.testing.assert_allclose(got, reference(X, attributes, sizes=sizes), atol=1e-5)


def test_crop_agrees_with_onnx():
    attributes = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 4.0}
    starts, ends, sizes = [0, 0, 0.4, -0.3], [1, 1, 1.2, 0.7], [1, 2, 6, 4]
    got = resize(literal(X), Resize(**attributes), sizes=sizes, regions=list(zip(starts, ends, strict=True))).value
    np.testing.assert_allclose(got, reference(X, attributes, roi=starts + ends, sizes=sizes), atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        (Resize(coordinate_transformation_mode="asymmetric", nearest_mode="floor"), {"mode": "nearest"}),
        (Resize(mode="cubic"), {"mode": "bicubic"}),
        (Resize(mode="linear", antialias=True, exclude_outside=True), {"mode": "bilinear", "antialias": True}),
        (
            Resize(mode="linear", coordinate_transformation_mode="align_corners"),
            {"mode": "bilinear", "align_corners": True},
        ),
    ],
)
def test_inexact_scales_agree_with_pytorch(settings, options):
    torch = pytest.importorskip("torch")
    wanted = torch.nn.functional.interpolate(torch.from_numpy(X), scale_factor=(0.6, 1.2), **options)
    got = resize(literal(X), settings, scales=np.float32([1, 1, 0.6, 1.2]).tolist()).value
    np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_integers_are_rounded_and_saturate():
    x = literal(np.array([[0, 0, 255, 255]], np.uint8))
    got = resize(x, Resize(mode="cubic"), scales=[1, 2]).value
    assert got.dtype == np.uint8
    assert got.tolist() == [[0, 0, 0, 58, 197, 255, 255, 255]]


@pytest.mark.parametrize(
    ("settings", "scales", "message"),
    [
        (Resize(mode="area"), [1, 1, 2, 2], "unknown mode 'area'"),
        (Resize(), [2, 2], "every axis"),
        (Resize(), [1, 1, -1, 2], "positive"),
        (Resize(), [1, 1, 0.01, 2], "leave nothing"),
    ],
)
def test_bad_parameters_are_named(settings, scales, message):
    with pytest.raises(Error, match=message):
        resize(literal(X), settings, scales=scales)
