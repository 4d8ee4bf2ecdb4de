"""Random networks agree with ONNX Runtime: in NumPy for many seeds, and through the real kernels for fewer."""

import random
from dataclasses import dataclass, replace

import numpy as np
import pytest

import convolt
from convolt.base.target import Target
from convolt.compiler.passes import specialise
from convolt.compiler.planning import make_plan
from convolt.compiler.weights import WeightStore
from convolt.graph.from_onnx import declared_inputs, import_model
from convolt.graph.rewrites import optimise
from convolt.plan.plan import Port
from tests.support.interpreting import interpret
from tests.support.onnx_text import noise, runtime_results
from tests.support.random_layers import FUSED_STEPS, STATISTICS_STEPS, STEPS
from tests.support.random_networks import random_network

LAYOUTS = ("contiguous", "channels_last")
FLOATS = ("float32", "float32", "float16")
TARGETS = ("sm_90", "sm_86", "sm_90", "sm_75", "sm_61")
FAINTEST = 0.02  # a network with a fainter output, such as x - x, would test nothing before it, and is drawn again
SIZE_THRESHOLDS = (
    "convolt.compiler.passes.joined_convs._WORTH_FREEING",
    "convolt.compiler.passes.narrow_convs._FEWEST_CELLS",
    "convolt.compiler.passes.upsampling._FEWEST_PIXELS",
    "convolt.compiler.passes.shortcuts._WORTH_NOT_STORING",
    "convolt.compiler.passes.transposed_convs._FILLS_THE_GPU",
    "convolt.compiler.planning._FILLS_THE_GPU",
)
WITH_STATISTICS = 1000  # from this seed on, networks are mostly gates and norms
WITH_FUSIONS = 2000  # and from this one on, stems, bottlenecks and dense blocks
STATISTICS_THRESHOLDS = (
    "convolt.compiler.passes.statistics._WORTH_TWO_LAUNCHES",
    "convolt.compiler.passes.statistics.LARGE_GROUP",
    "convolt.kernels.core.channel_means._FEW_PARTS",
    "convolt.kernels.core.channel_means._MOST_LINES",
)


def fuse_small_layers(monkeypatch, pick, thresholds=SIZE_THRESHOLDS):
    for threshold in thresholds:
        if pick((True, False)):
            monkeypatch.setattr(threshold, 1)
    for fusion in "conv_pairs", "stems", "expansions":
        monkeypatch.setattr(f"convolt.compiler.passes.{fusion}._LEAST_GAIN", 0)


@dataclass
class Case:
    """A network and the options to build it with."""

    model: object
    precision: str
    batch: int
    inputs: dict
    output_dtype: str
    output_layout: str

    @staticmethod
    def drawn(seed, monkeypatch, most_steps):
        pick = random.Random(f"options {seed}").choice
        steps = FUSED_STEPS if seed >= WITH_FUSIONS else STATISTICS_STEPS if seed >= WITH_STATISTICS else STEPS
        fuse_small_layers(monkeypatch, pick, SIZE_THRESHOLDS + STATISTICS_THRESHOLDS * (steps is STATISTICS_STEPS))
        for network_seed in range(seed, 10**8, 10**6):
            model, batch = random_network(network_seed, most_steps, steps), pick((1, 1, 2, 3, 5, 9))
            inputs = {
                port.name: convolt.Input((batch, *port.shape[1:]), pick(FLOATS), pick(LAYOUTS))
                for port in declared_inputs(model)
            }
            case = Case(model, pick(("fp16", "fp16", "fp16", "fp32")), batch, inputs, pick(FLOATS), pick(LAYOUTS))
            outputs = (y for size in case.batches for y in case.expected(case.arrays(size)).values())
            if all(np.abs(y).max() > FAINTEST for y in outputs):
                return case
        raise AssertionError("every network had a faint output")

    @property
    def batches(self):
        return sorted({self.batch, (self.batch + 1) // 2, 1})

    def arrays(self, batch):
        return {
            name: noise(batch, *port.shape[1:], seed=seed).astype(port.dtype)
            for seed, (name, port) in enumerate(self.inputs.items())
        }

    def expected(self, arrays):
        return runtime_results(self.model, {name: array.astype(np.float32) for name, array in arrays.items()})

    def check(self, arrays, outputs):
        tolerance = 1e-2 if self.precision == "fp16" else 1e-4 if self.output_dtype == "float32" else 1e-3
        for (name, wanted), found in zip(self.expected(arrays).items(), outputs, strict=True):
            assert (found.shape, found.dtype) == (wanted.shape, self.output_dtype)
            limit = tolerance * np.abs(wanted).max()
            assert limit > 0, "zeros would pass"
            np.testing.assert_allclose(found, wanted, rtol=0, atol=limit, err_msg=name)

    def imported(self):
        return import_model(self.model, {name: port.shape for name, port in self.inputs.items()}, list(self.inputs))

    def check_in_numpy(self, seed, target):
        imported = self.imported()
        graph = optimise(imported)
        layers = sorted({name for node in graph.nodes for name in node.layers})
        if seed % 4 == 0:
            graph = optimise(replace(imported, keep_fp32=frozenset(layers[seed % 3 :: 5])))
        graph = specialise(graph, target, self.precision)
        assert graph.batch == (self.batch if graph.inputs["x0"].batched else 1)
        assert graph.first_node_mixing_samples() is None
        assert all(node.layers for node in graph.nodes if node.inputs)
        inputs = {name: Port(name, port.shape, port.dtype, port.layout, True) for name, port in self.inputs.items()}
        outputs = {
            name: Port(name, y.shape, self.output_dtype, self.output_layout, True) for name, y in graph.outputs.items()
        }
        arrays = self.arrays(self.batch)
        self.check(arrays, interpret(graph, self.precision, inputs, outputs, arrays).values())
        plan, _ = make_plan(graph, target, self.precision, inputs, outputs, WeightStore(), lambda launch: 0)
        assert all(launch.threads <= 1024 and launch.shared_bytes <= target.shared_bytes for launch in plan.launches)

    def check_engine(self, seed):
        options = {"precision": self.precision, "output_dtype": self.output_dtype, "output_layout": self.output_layout}
        if seed % 4 == 0:
            options["max_batch"] = self.batch  # several plans
        with convolt.compile(self.model, self.inputs, device="cuda", **options) as engine:
            for batch in self.batches:
                arrays = self.arrays(batch)
                outputs = engine(arrays)
                self.check(arrays, outputs if isinstance(outputs, tuple) else [outputs])


@pytest.mark.parametrize(
    "seed", [*range(150), *range(WITH_STATISTICS, WITH_STATISTICS + 25), *range(WITH_FUSIONS, WITH_FUSIONS + 20)]
)
def test_rewrites_and_layouts_keep_the_meaning(seed, monkeypatch):
    case, target = Case.drawn(seed, monkeypatch, most_steps=12), Target.named(TARGETS[seed % len(TARGETS)])
    case.check_in_numpy(seed, target)


GPU_SEEDS = (*range(6, 306), *range(WITH_STATISTICS, WITH_STATISTICS + 60), *range(WITH_FUSIONS, WITH_FUSIONS + 30))


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.gpu) for seed in GPU_SEEDS)])
def test_engines_agree_with_onnx_runtime(seed, monkeypatch, gpu):
    case = Case.drawn(seed, monkeypatch, most_steps=6)
    case.check_engine(seed)
