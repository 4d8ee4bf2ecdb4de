"""Check profile and verify on a GPU: python -m benchmarks.diagnosis -o FOLDER"""

import argparse
import json
import math
import os
import sys
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import convolt

Layers = dict[str, tuple[int, int, float]]  # by name: output channels, filter size, and the gain of its weights

ONE_HEAVY_LAYER: Layers = {
    "first": (64, 1, 1),
    "widen": (256, 1, 1),
    "heavy": (256, 7, 1),
    "narrow": (64, 1, 1),
    "last": (64, 1, 1),
}
OVERFLOWING: Layers = {
    "first": (32, 1, 1),
    "loud": (32, 1, 1e3),
    "louder": (32, 1, 1e3),
    "quiet": (32, 1, 1e-3),
    "quieter": (32, 1, 1e-3),
    "last": (32, 1, 1),
}


def chain(layers: Layers, side: int) -> onnx.ModelProto:
    """Convolutions with a ReLU after each. The input is as wide as the first."""
    random, nodes, weights = np.random.default_rng(0), [], []
    source, channels = "input", next(iter(layers.values()))[0]
    inputs = [helper.make_tensor_value_info(source, onnx.TensorProto.FLOAT, ["N", channels, side, side])]
    for name, (outputs, size, gain) in layers.items():
        filters = random.normal(0, gain * math.sqrt(2 / channels) / size, (outputs, channels, size, size))
        weights.append(numpy_helper.from_array(filters.astype(np.float32), f"{name}.weight"))
        nodes.append(helper.make_node("Conv", [source, f"{name}.weight"], [f"{name}.sum"], name, pads=[size // 2] * 4))
        nodes.append(helper.make_node("Relu", [f"{name}.sum"], [name], f"{name}.relu"))
        source, channels = name, outputs
    output = helper.make_tensor_value_info(source, onnx.TensorProto.FLOAT, ["N", channels, side, side])
    graph = helper.make_graph(nodes, "chain", inputs, [output], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def idn_is_profiled(side: int, folder: Path) -> bool:
    caffe = Path(os.environ["CONVOLT_MODELS"], "caffe")
    model, weights = caffe / "IDN_x2_deploy.prototxt", caffe / "IDN_x2.caffemodel"
    with convolt.compile(model, (1, 1, side, side), weights=weights, device="cuda") as engine:
        seconds = []
        for _ in range(2):  # the first may also measure the GPU's limits
            start = time.perf_counter()
            profile = engine.profile()
            seconds.append(time.perf_counter() - start)
    print(profile, f"\nThe first profile took {seconds[0]:.2f} s, and the second {seconds[1]:.2f} s.", sep="\n")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "idn-profile.txt").write_text(f"{profile}\n", encoding="utf-8")
    (folder / "idn-profile.json").write_text(json.dumps(profile.to_json(), indent=1), encoding="utf-8")
    (folder / "idn-profile.html").write_text(profile.to_html(), encoding="utf-8")
    fits = max(map(len, str(profile).splitlines())) <= 100
    return fits and abs(profile.times.overlap_us) <= 0.1 * profile.times.gpu_us


def heavy_layer_is_named(side: int) -> bool:
    with convolt.compile(chain(ONE_HEAVY_LAYER, side), device="cuda") as engine:
        profile = engine.profile()
    print(profile)
    return any("One layer stands out: 'heavy'" in line for line in profile.verdict)


def overflow_is_fixed(side: int) -> bool:
    model = chain(OVERFLOWING, side)
    with convolt.compile(model, device="cuda") as engine:
        before = engine.verify()
    with convolt.compile(model, keep_fp32=before.keep_fp32, device="cuda") as engine:
        after = engine.verify()
    print(before, after, sep="\n\n")
    is_diagnosed = before.fault is not None and (before.fault.kind, before.fault.layers[0]) == ("overflow", "louder")
    return not before and is_diagnosed and bool(after)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True, help="a folder for IDN's profile")
    parser.add_argument("--side", type=int, default=256, help="of IDN's input; the other networks take a half")
    args = parser.parse_args()
    if "CONVOLT_MODELS" not in os.environ:
        parser.error("set CONVOLT_MODELS to the folder that holds caffe/IDN_x2.caffemodel")

    checks = {
        "IDN's profile fits 100 columns and adds up within 10%": lambda: idn_is_profiled(args.side, args.output),
        "The verdict names a heavy layer": lambda: heavy_layer_is_named(args.side // 2),
        "An overflow is diagnosed, and the advice fixes it": lambda: overflow_is_fixed(args.side // 2),
    }
    passed = []
    for name, check in checks.items():
        start = time.perf_counter()
        passed.append(check())
        print(
            f"\n== {'PASSED' if passed[-1] else 'FAILED'} in {time.perf_counter() - start:.1f} s: {name}\n", flush=True
        )
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
