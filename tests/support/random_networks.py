"""Seeded small ONNX networks, made of the shapes of graph that rewrites and layouts get wrong."""

import math
import random
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tests.support.random_layers import CHANNELS, STEPS

_LARGEST_SAMPLE = 20_000  # elements


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # of one sample


def random_network(seed, most_steps=8, steps=STEPS):
    """Its batch is open. Values stay near 1, so that one tolerance suits every output."""
    net = Network(seed)
    for _ in range(net.random.randint(2, most_steps)):
        net.take(net.pick(*steps))
    return net.model()


class Network:
    def __init__(self, seed):
        self.random, self.noise = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.constants = [], []
        sides = self.pick((8, 8), (8, 8), (6, 7), (9, 9), (4, 4), (5, 12), (1, 9), (12, 10))
        self.inputs = [Tensor(f"x{index}", (self.pick(*CHANNELS), *sides)) for index in range(self.pick(1, 1, 2))]
        self.tensors = list(self.inputs)

    def take(self, step):
        result = step(self, self.recent())
        if math.prod(result.shape) <= _LARGEST_SAMPLE:
            self.tensors.append(result)

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def recent(self):
        return self.tensors[-1] if self.chance(0.65) else self.pick(*self.tensors)

    def like(self, x, but_for_axis=None):
        """A tensor made earlier, maybe `x` itself, that has its shape."""

        def rest(tensor):
            return [None if axis == but_for_axis else size for axis, size in enumerate(tensor.shape, 1)]

        return self.pick(x, *(other for other in self.tensors if rest(other) == rest(x)))

    def sometimes_shared(self, x):
        if self.chance(0.1):
            self.tensors.append(x)
        return x

    def constant(self, value):
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def weights(self, *shape, terms=4):
        return self.constant(self.noise.standard_normal(shape, np.float32) / np.float32(math.sqrt(terms)))

    def positive(self, *shape):
        return self.constant(self.noise.uniform(0.7, 1.4, shape).astype(np.float32))

    def add(self, op, inputs, shape=None, **attributes):
        """An input is a tensor, a constant's name or a list of integers. The shape defaults to the first one's."""
        names = [self.constant(x) if isinstance(x, list) else getattr(x, "name", x) for x in inputs]
        result = Tensor(f"t{len(self.nodes)}", inputs[0].shape if shape is None else tuple(shape))
        self.nodes.append(helper.make_node(op, names, [result.name], result.name, **attributes))
        return result

    def model(self):
        """What nothing reads is an output. So are a few inner tensors, and now and then one is so twice."""
        read = {name for node in self.nodes for name in node.input}
        made = self.tensors[len(self.inputs) :]
        results = [x for x in made if x.name not in read or self.chance(0.1)] or self.tensors[-1:]
        results += [self.pick(*self.tensors)] if self.chance(0.1) else []
        outputs = [self.add("Identity", [x]) for x in results]
        ports = (
            [helper.make_tensor_value_info(x.name, TensorProto.FLOAT, ("batch", *x.shape)) for x in side]
            for side in (self.inputs, outputs)
        )
        graph = helper.make_graph(self.nodes, "random", *ports, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
