"""Every .onnx file in the folder $CONVOLT_EXPORTS agrees with ONNX Runtime. Each takes one image."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import convolt
from tests.support.reading import declared, relative_error, run_onnx

FOLDER = os.environ.get("CONVOLT_EXPORTS")
FILES = sorted(Path(FOLDER).glob("*.onnx")) if FOLDER else []
OPEN_SIZES = (2, 3, 192, 256)


def matched_rows(got, expected):
    """Rounding reorders a ranking, so each of its best third is paired with the nearest row."""
    best = expected[:, : expected.shape[1] // 3]
    distances = abs((best[:, :, None] - got[:, None]) / (expected.std((0, 1)) + 1e-9)).sum(-1)
    nearest = np.take_along_axis(got, distances.argmin(-1)[..., None], axis=1)
    return nearest.swapaxes(1, 2), best.swapaxes(1, 2)


@pytest.mark.gpu
@pytest.mark.skipif(not FOLDER, reason="set CONVOLT_EXPORTS to a folder of .onnx files")
@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_it_agrees_with_onnx_runtime(path, precision, gpu):
    model = onnx.load(path)
    (shape,) = declared(model.graph.input).values()
    dtype = onnx.helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
    sizes = [size if isinstance(size, int) else usual for size, usual in zip(shape, OPEN_SIZES, strict=True)]
    x = np.random.default_rng(0).random(sizes).astype(dtype)

    outputs = convolt.compile(path, x, precision=precision, device="cuda")(x), run_onnx(model, x)
    tolerance = 1e-4 if precision == "fp32" and dtype == np.float32 else 1e-2
    for got, expected in zip(*([y] if isinstance(y, np.ndarray) else y for y in outputs), strict=True):
        if expected.ndim == 3 and any(node.op_type == "TopK" for node in model.graph.node):
            got, expected = matched_rows(got, expected)
        # Channel by channel, or a detector's boxes would drown its scores.
        channels = zip(got.swapaxes(0, 1), expected.swapaxes(0, 1), strict=True) if got.ndim > 2 else [(got, expected)]
        error = max(relative_error(*pair) for pair in channels)
        print(f"{path.name} {precision}: error {error:.2g}, allowed {tolerance:.2g}")
        assert error < tolerance
