"""Q/DQ as other tools spell it. Scales are powers of two, so each plan must give just what ONNX Runtime does."""

import random

import numpy as np
import onnx
import pytest

import convolt
from convolt.base.target import Target
from convolt.compiler.passes import specialise
from convolt.engine.engine import core_of
from convolt.graph.rewrites import optimise
from convolt.plan.plan import Port
from tests.support.interpreting import interpret
from tests.support.onnx_text import imported, model_of, noise, runtime_results

X = noise(2, 32, 4, 6) * 8
POOL = "MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>"


class Text:
    """As in Model Optimizer's files, each pair has a scale and a zero point of its own, and weights are floats."""

    def __init__(self, zero=0, domain=""):
        self.lines, self.zero, self.domain = [], zero, domain
        self.constants = {"twice": np.float32([1, 1, 2, 2])}

    def add(self, op, *inputs):
        self.lines.append(f"{(name := f't{len(self.lines)}')} = {op}({', '.join(inputs)})")
        return name

    def constant(self, value):
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def rounded(self, x, scale=0.25, zero=None, axis=1):
        zeros = np.full(np.shape(scale), self.zero if zero is None else zero, "int8")
        parameters = self.constant(np.float32(scale)), self.constant(zeros)
        levels = self.add(f"{self.domain}QuantizeLinear<axis = {axis}>", x, *parameters)
        return self.add(f"{self.domain}DequantizeLinear<axis = {axis}>", levels, *parameters)

    def conv(self, x, inputs=32, outputs=32):
        filters = self.constant(noise(outputs, inputs, 1, 1, seed=len(self.lines)) / 8)
        return self.add("Conv", x, self.rounded(filters, np.full(outputs, 2**-8), 0, axis=0))

    def first(self):
        return self.add("Relu", self.conv(self.rounded("x")))

    def part(self, x, start, stop):
        return self.add("Slice", x, *(self.constant([each]) for each in (start, stop, 1)))

    def model(self, *results):
        ends = [f"y{number} = Identity({name})" for number, name in enumerate(results)]
        model = model_of(" ".join(self.lines + ends), X.shape, **self.constants)
        model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
        return model


def played(model, target="sm_90"):
    """The placements after the first, which rounds the input."""
    graph, placements = specialise(optimise(imported(model)), Target.named(target), "fp16"), []
    ports = (
        {name: Port(name, x.shape, x.dtype, "contiguous", True) for name, x in side.items()}
        for side in (graph.inputs, graph.outputs)
    )
    got = interpret(graph, "fp16", *ports, {"x": X}, placements)
    for name, expected in runtime_results(model, {"x": X}).items():
        assert np.ptp(expected) > 0
        np.testing.assert_array_equal(got[name], expected)
    return placements[1:]


def others(model):
    """The launches that multiply no bytes."""
    return [type(x.node.op).__name__ for x in played(model) if not x.node.op.operand_type]


def two_readers(text, first=0.25, second=0.25):
    x = text.first()
    return text.model(text.conv(text.rounded(x, first)), text.conv(text.rounded(x, second), outputs=16))


@pytest.mark.parametrize("domain", ["", "com.microsoft."])
def test_two_layers_that_round_a_tensor_alike_share_its_levels(domain):
    assert others(two_readers(Text(domain=domain))) == []


@pytest.mark.parametrize("zero", [0, -100])
def test_levels_that_are_pooled_joined_and_enlarged_are_not_rounded_again(zero):
    text = Text(zero)
    x = text.rounded(text.first())
    joined = text.rounded(text.add("Concat<axis = 1>", x, text.rounded(text.add(POOL, x))))
    large = text.rounded(text.add("Resize", joined, "", "twice"))
    assert others(text.model(text.conv(large, 64))) == ["Pool", "Resize"]


def test_a_tensor_whose_halves_are_rounded_alike_is_rounded_where_it_is_made():
    text = Text()
    x = text.first()
    half = text.rounded(text.part(x, 16, 32))
    joined = text.add("Concat<axis = 1>", text.part(x, 0, 16), half, text.conv(half, 16))
    assert others(text.model(text.conv(text.rounded(joined), 64))) == []


def test_no_more_is_rounded_than_is_read():
    text = Text()
    turned = text.add("Transpose<perm = [0, 1, 3, 2]>", "x")
    (conv,) = played(text.model(text.conv(text.rounded(text.part(turned, 0, 16)), 16)))
    assert conv.node.inputs[0].inputs[0].shape[1] == 16


def test_a_rounded_output_is_scaled_by_its_layer():
    text = Text(5)
    assert others(text.model(text.rounded(text.add("Transpose<perm = [0, 2, 3, 1]>", text.first())))) == []


@pytest.mark.parametrize("target", ["sm_90", "sm_61"])
def test_a_small_mean_is_not_lost_beside_its_zero_point(target):
    text = Text(5)
    narrow = text.add("Slice", text.rounded("x", 1), *(text.constant([each]) for each in (0, 4, 3)))
    mean = text.add("GlobalAveragePool", narrow)
    played(text.model(text.conv(text.rounded(mean, 2**-4))), target)


def test_one_channel_is_added_to_many_that_have_a_scale_each():
    text = Text()
    x = text.rounded("x")
    played(text.model(text.rounded(text.add("Add", x, text.conv(x, outputs=1)), np.tile([0.25, 0.5], 16))))


@pytest.mark.parametrize("seed", range(30))
def test_any_mix_of_roundings_and_moves_keeps_its_meaning(seed):
    text, pick = Text(), random.Random(seed).choice
    tensors = [text.rounded(text.first(), 0.125)]

    def rounded(x):
        return text.rounded(x, *pick([(0.25, 0)] * 4 + [(0.125, 0), (0.25, -128), (0.25, 9)]))

    steps = (
        *[lambda a, b: rounded(a)] * 2,
        lambda a, b: text.add(POOL, a),
        lambda a, b: text.add("Concat<axis = 1>", text.part(a, 16, 32), text.part(b, 0, 16)),
        lambda a, b: text.add("Reshape", text.add("Transpose<perm = [0, 1, 3, 2]>", a), text.constant([0, 32, 4, 6])),
        lambda a, b: text.add("Sub", text.constant(2.0), a),
        lambda a, b: rounded(text.conv(rounded(a))),
    )
    for _ in range(8):
        tensors.append(pick(steps)(pick(tensors[-2:]), pick(tensors)))
    results = rounded(tensors[-1]), pick((rounded, str))(pick(tensors))
    played(text.model(*results), pick(("sm_90", "sm_86", "sm_61")))


def test_a_refit_may_change_equal_scales_but_only_together(gpu):
    finer = two_readers(Text(), 0.125, 0.125)
    with convolt.compile(two_readers(Text())) as engine, convolt.load(engine.to_bytes()) as loaded:
        for each in engine, loaded:
            with pytest.raises(convolt.Error, match=r"the scales 'c\d+' and 'c\d+' were equal"):
                each.refit(two_readers(Text(), second=0.5))
            each.refit(finer)
            for got, expected in zip(each(X), runtime_results(finer, {"x": X}).values(), strict=True):
                np.testing.assert_array_equal(got, expected)


def test_the_cpu_runs_a_half_module_whose_rounded_tensors_are_float32():
    text = Text()
    filters, bias = text.rounded(text.constant(noise(8, 32, 1, 1)), 2**-5), text.constant(np.ones(8, "f"))
    model = text.model(text.add("Conv", text.rounded("x"), filters, bias))
    expected = runtime_results(model, {"x": X})["y0"]
    model.graph.initializer[list(text.constants).index(bias)].CopyFrom(
        onnx.numpy_helper.from_array(np.ones(8, "float16"), bias)
    )
    np.testing.assert_array_equal(convolt.compile(model, device="cpu")(X), expected)


def test_why_quantised_layers_run_in_floats(no_kernels):
    text = Text()
    by_input = text.rounded(text.constant(noise(32, 8, 2, 2)), np.full(32, 2**-5), axis=0)
    large = text.add("ConvTranspose", x := text.rounded(text.first()), by_input)
    product = text.add("MatMul", x, text.add("Transpose<perm = [0, 1, 3, 2]>", x))
    network = core_of(convolt.compile(text.model(large, product), device="cpu", target="sm_90")).network
    reasons = network.why_in_floats(network.main_program().plans[-1])
    assert "scales per tensor or output channel" in reasons.pop(large)
    assert reasons == {product: "it has no constant filters"}
