"""Random Q/DQ networks give just what ONNX Runtime does, element by element."""

import random
from dataclasses import dataclass, replace

import numpy as np
import pytest
from onnx import numpy_helper

import convolt
from convolt.base.target import Target
from convolt.graph.recipe import rebuild, record
from convolt.graph.rewrites import optimise
from tests.support.onnx_text import runtime_results
from tests.support.random_quantised import random_quantised_network
from tests.test_random_networks import FLOATS, LAYOUTS, Case, fuse_small_layers

TARGETS = ("sm_90", "sm_86", "sm_61")


@dataclass
class ExactCase(Case):
    samples: dict
    scales: list

    @staticmethod
    def drawn(seed, monkeypatch, most_steps):
        pick = random.Random(f"options {seed}").choice
        fuse_small_layers(monkeypatch, pick)
        batch, precision = pick((1, 2, 3)), pick(("fp16",) * 7 + ("fp32",))
        for network_seed in range(seed, 10**8, 10**6):
            model, samples, scales = random_quantised_network(network_seed, batch, most_steps)
            if scales and all(map(np.ptp, runtime_results(model, samples).values())):
                inputs = {name: convolt.Input(x.shape, pick(FLOATS), pick(LAYOUTS)) for name, x in samples.items()}
                return ExactCase(model, precision, batch, inputs, pick(FLOATS), pick(LAYOUTS), samples, scales)
        raise AssertionError("every network had a flat output")

    def arrays(self, batch):
        return {name: self.samples[name][:batch].astype(port.dtype) for name, port in self.inputs.items()}

    def check(self, arrays, outputs):
        for (name, wanted), found in zip(self.expected(arrays).items(), outputs, strict=True):
            np.testing.assert_array_equal(found, wanted.astype(self.output_dtype), name, strict=True)


@pytest.mark.parametrize("seed", range(30))
def test_rewrites_and_layouts_keep_every_level(seed, monkeypatch):
    ExactCase.drawn(seed, monkeypatch, most_steps=8).check_in_numpy(seed, Target.named(TARGETS[seed % len(TARGETS)]))


@pytest.mark.parametrize("seed", range(100, 110))
def test_scales_that_are_not_tied_may_change_apart(seed, monkeypatch):
    case = ExactCase.drawn(seed, monkeypatch, most_steps=8)
    graph = optimise(case.imported())
    tensors = {x.name: numpy_helper.to_array(x) for x in case.model.graph.initializer}
    doubled = {name for name in case.scales if name in tensors and random.Random(f"{seed} {name}").random() < 0.3}
    while loose := [pair for pair in graph.tied_weights if len(doubled.intersection(pair)) == 1]:
        doubled.update(*loose)
    for x in case.model.graph.initializer:
        if x.name in doubled:
            tensors[x.name] = np.asarray(tensors[x.name] * 2)
            x.CopyFrom(numpy_helper.from_array(tensors[x.name], x.name))
    refitted = graph.transform(
        lambda old, inputs: old.with_inputs(*(rebuild(record(x), tensors) if x.is_constant else x for x in inputs))
    )
    replace(case, output_dtype="float32").check(case.samples, refitted.evaluate(case.samples).values())


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.gpu) for seed in range(2, 42))])
def test_engines_give_every_level(seed, monkeypatch, gpu):
    ExactCase.drawn(seed, monkeypatch, most_steps=5).check_engine(seed)
