"""Random Q/DQ networks that have just one right answer for their samples.

Scales are powers of two, and filters a few small whole numbers. Each layer runs as it is added, and is kept only if
float16 holds all its results. So no order of sums and no choice of stored types can flip a rounding.
"""

import math

import numpy as np
from onnx import helper, numpy_helper

from tests.support.onnx_text import runtime_results
from tests.support.random_layers import FUSED_STEPS, STEPS
from tests.support.random_networks import Network, Tensor

_STYLES = ("onnx runtime", "model optimizer", "anywhere", "anywhere")
_PRODUCTS = ("Conv", "ConvTranspose", "MatMul")
_PICKS = ("MaxPool", "Reshape", "Transpose", "Slice", "Concat", "Resize", "Gather")
_RAMP = "HardSigmoid", {"alpha": 0.25, "beta": 0.5}
_EXACT_TWINS = dict.fromkeys(("Sigmoid", "HardSigmoid", "Tanh"), _RAMP) | {
    "HardSwish": ("Relu", {}),
    "LeakyRelu": ("LeakyRelu", {"alpha": 0.25}),
    "BatchNormalization": ("BatchNormalization", {"epsilon": 0.0}),
}


def random_quantised_network(seed, batch, most_steps):
    """The model, its samples by name, and the names of its activations' scales."""
    net = _QuantisedNetwork(seed, batch)
    if net.chance(0.7):  # as most inputs have too few channels for eight bits
        net.take(lambda net, x: _layer(net, x, 32))
    wanted = len(net.tensors) + net.random.randint(2, most_steps)
    while len(net.tensors) < wanted:
        net.take(net.pick(*net.pick(STEPS, STEPS, FUSED_STEPS, _OWN_STEPS, _OWN_STEPS, _OWN_STEPS)))
    model = net.model()
    scales = {node.input[1] for node in model.graph.node if node.op_type == "QuantizeLinear"}
    return model, {x.name: net.values[x.name] for x in net.inputs}, sorted(scales & net.values.keys())


class _InexactError(Exception):
    pass


class _QuantisedNetwork(Network):
    def __init__(self, seed, batch):
        super().__init__(seed)
        self.style, self.dtype, self.is_symmetric = self.pick(*_STYLES), self.pick("int8", "uint8"), self.chance(0.4)
        self.values = {x.name: np.float32(self.noise.integers(-200, 200, (batch, *x.shape)) / 32) for x in self.inputs}
        self.parameters = {}  # the scale and zero point of each tensor's last rounding, which picks pass on

    def take(self, step):
        lists = self.nodes, self.constants, self.tensors
        lengths = [len(each) for each in lists]
        try:
            super().take(step)
        except _InexactError:
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]

    def constant(self, value):
        self.values[name := super().constant(value)] = np.asarray(value)
        return name

    def weights(self, *shape, terms=4):
        is_used = self.noise.random(shape) < 3 / terms
        return self.constant(np.float32(self.noise.choice([-2, -1, -1, 1, 1, 2], shape) * is_used / 2))

    def positive(self, *shape):
        """Their roots are exact too."""
        return self.constant(np.float32(self.noise.choice([1, self.pick(0.25, 1, 4)], shape)))

    def add(self, op, inputs, shape=None, **attributes):
        op, changes = _EXACT_TWINS.get(op, (op, {}))
        if self.style == "anywhere":
            before, after = 0.85 if op in _PRODUCTS else 0.25, 0.3
        elif self.style == "model optimizer":
            before, after = 1 if op in _PRODUCTS else 0.5 * (op == "Add" or op.endswith("Pool")), 0
        else:  # it leaves out the pair between a layer and its activation
            before, after = op in _PRODUCTS and inputs[0].name not in self.parameters, 0.5 if op in _PRODUCTS else 1
        inputs = self._with_quantised_weights(op, *inputs) if op in _PRODUCTS else inputs
        for chance in before, 1:
            operands = [self.rounded(x) if self._is_float(x) and self.chance(chance) else x for x in inputs]
            y = self.run(op, operands, shape, **attributes | changes)
            if np.array_equal(self.values[y.name], self.values[y.name].astype(np.float16)):
                if op in _PICKS and operands[0].name in self.parameters:
                    self.parameters[y.name] = self.parameters[operands[0].name]
                return self.rounded(y) if self._is_float(y) and self.chance(after) else y
            self.nodes.pop()
        raise _InexactError

    def run(self, op, inputs, shape=None, **attributes):
        y = super().add(op, inputs, shape, **attributes)
        given = {name: self.values[name] for name in self.nodes[-1].input if name}
        ports = [
            helper.make_tensor_value_info(name, numpy_helper.from_array(x).data_type, None) for name, x in given.items()
        ]
        graph = helper.make_graph(self.nodes[-1:], op, ports, [helper.make_empty_tensor_value_info(y.name)])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
        self.values |= runtime_results(model, given)
        self.parameters.pop(y.name, None)  # of a step that was taken back
        return y

    def rounded(self, x, between=None):
        """`between` is a step for the integers."""
        is_kept = x.name in self.parameters and not self._is_odd(0.3)
        scale, zero = parameters = self.parameters[x.name] if is_kept else self._calibrated(x)
        if not between and self._is_odd(0.1):
            scale = scale * np.float32(self.noise.choice([1, 2], self.values[x.name].shape[1]))
            zero = np.where(self.noise.random(scale.shape) < self.pick(0, 0, 0.5), zero.dtype.type(3), zero)
        names = self._held(scale), self._held(zero)
        levels = self.run("QuantizeLinear", [x, *names])
        if self._is_odd(0.05):
            names = self.pick((self._held(scale * 2), names[1]), (names[0], self._held(zero // 2)))
        y = self.run("DequantizeLinear", [between(levels) if between else levels, *names])
        self.parameters[x.name] = self.parameters[y.name] = parameters
        return y

    def _calibrated(self, x):
        """Some ranges are too small, so that values are clipped."""
        dtype, is_symmetric = self.dtype, self.is_symmetric
        if self.style == "model optimizer":
            dtype, is_symmetric = "int8", True
        elif self._is_odd(0.3):
            dtype, is_symmetric = self.pick("int8", "uint8"), self.chance(0.5)
        low, high = self.values[x.name].min(initial=0), self.values[x.name].max(initial=0.5)
        low, high = (min(low, -high), max(high, -low)) if is_symmetric else (low, high)
        scale = 2.0 ** (round(math.log2((high - low) / 255)) + self.pick(0, 0, 0, 1))
        zero = 128 if is_symmetric else min(round(-low / scale), 255)
        return np.float32(scale), np.array(zero - 128 * (dtype == "int8"), dtype)

    def _held(self, value):
        """A constant of its own, an equal one from before, or one that is computed."""
        equal = [x.name for x in self.constants if not x.dims and repr(self.values[x.name]) == repr(np.asarray(value))]
        if equal and self.chance(0.5 * (self.style != "model optimizer")):
            return equal[-1]
        if value.dtype == np.float32 and self._is_odd(0.05):
            return self.run("Mul", [self.constant(value * 2), self.constant(np.float32(0.5))], ()).name
        return self.constant(value)

    def _with_quantised_weights(self, op, x, weights, *bias):
        if isinstance(weights, Tensor) or self._is_odd(0.1):
            return [x, weights, *bias]
        values, axis = self.values[weights], int(op != "Conv")
        count = values.shape[axis] if self.chance(0.6) else 1
        scale = np.float32(self.noise.choice([0.5, 0.25, 2**-6], count)).reshape(-1 if count > 1 else ())
        dtype, zero = self.pick(("uint8", 128), ("uint8", 120), ("int8", -3)) if self._is_odd(0.25) else ("int8", 0)
        names = self.constant(scale), self.constant(np.full(scale.shape, zero, dtype))
        levels = self.run("QuantizeLinear", [weights, *names], (), axis=axis).name
        if self.style == "onnx runtime":
            self.nodes.pop()
            levels = self.constant(self.values[levels])
            sums = [[self.constant(np.int32(self.values[b] * 64)), self.constant(np.float32(1 / 64))] for b in bias]
            bias = [self.run("DequantizeLinear", each, ()).name for each in sums]
        return [x, self.run("DequantizeLinear", [levels, *names], (), axis=axis).name, *bias]

    def _is_odd(self, probability):
        """Whether to do what no tool would."""
        return self.style == "anywhere" and self.chance(probability)

    def _is_float(self, x):
        return isinstance(x, Tensor) and self.values[x.name].dtype == np.float32


def _of_images(step):
    return lambda net, x, *rest: step(net, x, *rest) if len(x.shape) == 3 else _round_again(net, x)


def _round_again(net, x):
    return net.rounded(x)


def _sized(net, add, op, inputs, **attributes):
    """With the shape that it turns out to have."""
    y = add(op, inputs, **attributes)
    return Tensor(y.name, net.values[y.name].shape[1:])


@_of_images
def _pool(net, x):
    op, size, stride = net.pick("MaxPool", "AveragePool"), net.pick(2, 2, 3, 4), net.pick(1, 2)
    pads = [net.random.randrange(size) for _ in range(4)] if net.chance(0.6) else [0] * 4
    if min(x.shape[1:]) < size:
        return net.add("GlobalMaxPool", [x], (x.shape[0], 1, 1))
    ceil_mode = net.pick(0, 1) * (not any(pads))  # with pads, ONNX Runtime plans for another shape than it gives
    geometry = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": pads, "ceil_mode": ceil_mode}
    counts = {"count_include_pad": net.pick(0, 1)} if op == "AveragePool" else {}
    return _sized(net, net.add, op, [x], **geometry, **counts)


@_of_images
def _resize(net, x):
    scales = net.constant(np.float32([1, 1, *net.pick((2, 2), (1, 2), *[(0.5, 0.5)] * (min(x.shape[1:]) > 1))]))
    mode, places = net.pick("nearest", "linear"), net.pick("asymmetric", "half_pixel")
    return _sized(net, net.add, "Resize", [x, "", scales], mode=mode, coordinate_transformation_mode=places)


@_of_images
def _move_integers(net, x):
    op, attributes = net.pick(
        ("MaxPool", {"kernel_shape": [3, 3], "pads": [1] * 4}), ("Transpose", {"perm": [0, 1, 3, 2]})
    )
    return net.rounded(x, between=lambda levels: _sized(net, net.run, op, [levels], **attributes))


def _signed_factors(net, x):
    shape = net.pick((), (x.shape[0], *[1] * (len(x.shape) - 1)), x.shape[-1:])
    y = net.add("Mul", [net.rounded(x), net.constant(np.float32(net.noise.choice([-1, -0.5, 2], shape)))])
    return net.pick(_pool, _resize, _round_again, _layer)(net, y)


@_of_images
def _layer(net, x, channels=None):
    size, groups = net.pick(1, 3), net.pick(1, 1, math.gcd(x.shape[0], 2), x.shape[0]) if not channels else 1
    channels = channels or (groups if groups > 2 else net.pick(16, 32, 64))
    filters = net.weights(channels, x.shape[0] // groups, size, size, terms=x.shape[0] // groups * size * size)
    return net.add(
        "Conv", [x, filters, net.weights(channels)], (channels, *x.shape[1:]), pads=[size // 2] * 4, group=groups
    )


@_of_images
def _add_one_channel(net, x):
    return net.rounded(net.add("Add", [x, _layer(net, x, 1)]))


@_of_images
def _average_and_convolve(net, x):
    sides = [2 ** int(math.log2(side)) for side in x.shape[1:]]
    x = net.add("Slice", [x, [0, 0], sides, [2, 3]], (x.shape[0], *sides))
    return _layer(net, net.add("GlobalAveragePool", [net.rounded(x)], (x.shape[0], 1, 1)))


def _join_and_round(net, x):
    parts = [net.pick(_round_again, lambda _, part: part)(net, part) for part in (x, net.like(x, 1))]
    return net.rounded(net.sometimes_shared(_sized(net, net.add, "Concat", parts, axis=1)))


_OWN_STEPS = (_round_again, _pool, _pool, _resize, _move_integers, _signed_factors, _add_one_channel, _join_and_round)
_OWN_STEPS += (_average_and_convolve, _layer, _layer, _layer)
