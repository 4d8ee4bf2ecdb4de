"""Seeded small ONNX networks, made of the shapes of graph that rewrites and layouts get wrong."""

import math
import random
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper

_CHANNELS = (1, 3, 5, 8, 8, 12, 16, 16, 20, 24, 32, 32, 64)
_ACTIVATIONS = ("Relu", "Relu", "LeakyRelu", "Tanh", "HardSwish", "Neg", "Identity")
_LARGEST_SAMPLE = 20_000  # elements


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # of one sample


def random_network(seed, most_steps=8):
    """Its batch is open. Values stay near 1, so that one tolerance suits every output."""
    net = _Network(seed)
    for _ in range(net.random.randint(2, most_steps)):
        result = net.pick(*_STEPS)(net, net.recent())
        if math.prod(result.shape) <= _LARGEST_SAMPLE:
            net.tensors.append(result)
    return net.model()


class _Network:
    def __init__(self, seed):
        self.random, self.noise = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.constants = [], []
        sides = self.pick((8, 8), (8, 8), (6, 7), (9, 9), (4, 4), (5, 12), (1, 9), (12, 10))
        self.inputs = [Tensor(f"x{index}", (self.pick(*_CHANNELS), *sides)) for index in range(self.pick(1, 1, 2))]
        self.tensors = list(self.inputs)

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


def _image(net, x):
    return x if len(x.shape) == 3 else _reshape(net, x, _factors(net, math.prod(x.shape), 3))


def _factors(net, size, count):
    if count == 1:
        return [size]
    last = net.pick(*(factor for factor in range(1, 13) if size % factor == 0))
    return [*_factors(net, size // last, count - 1), last]


def _reshape(net, x, shape=None):
    shape = shape or _factors(net, math.prod(x.shape), net.pick(1, 2, 3, 3, 4))
    return net.add("Reshape", [x, [-1, *shape]], shape)


def _transpose(net, x, order=None):
    order = order or net.random.sample(range(1, len(x.shape) + 1), len(x.shape))
    return net.add("Transpose", [x], [x.shape[axis - 1] for axis in order], perm=[0, *order])


def _axis(net, x):
    return 1 if net.chance(0.5) else net.random.randint(1, len(x.shape))


def _resized(x, axis, size):
    return (*x.shape[: axis - 1], size, *x.shape[axis:])


def _stretch(net, x, axis, start, stop, step=1):
    bounds = [start], [stop if stop >= 0 else -(2**31)], [axis], [step]
    return net.add("Slice", [x, *bounds], _resized(x, axis, len(range(start, stop, step))))


def _slice(net, x):
    axis = _axis(net, x)
    size, step = x.shape[axis - 1], net.pick(1, 1, 1, 1, 2, 3, -1, -2)
    low = net.pick(0, size // 2, net.random.randrange(size))
    high = net.pick(size, net.random.randint(low + 1, size))
    return _stretch(net, x, axis, low, high, step) if step > 0 else _stretch(net, x, axis, high - 1, low - 1, step)


def _join(net, axis, *parts):
    return net.add("Concat", parts, _resized(parts[0], axis, sum(x.shape[axis - 1] for x in parts)), axis=axis)


def _concat(net, x):
    axis = _axis(net, x)
    parts = [x, *(net.like(x, axis) for _ in range(net.pick(0, 1, 1, 2, 3)))]
    parts = [_activate(net, part) if net.chance(0.3) else part for part in parts]
    return _join(net, axis, *net.random.sample(parts, len(parts)))


def _split_and_rejoin(net, x):
    axis = _axis(net, x)
    size = x.shape[axis - 1]
    cuts = sorted({0, size // 2, net.random.randrange(size), size})
    parts = [net.sometimes_shared(_stretch(net, x, axis, *cuts[i : i + 2])) for i in range(len(cuts) - 1)]
    parts.insert(net.random.randint(0, len(parts)), _activate(net, net.pick(*parts)))
    return _join(net, axis, *net.pick(parts, parts[1:], parts[:-1], parts[::-1]))


def _expand(net, x):
    axis, count = _axis(net, x), net.pick(2, 3, 8)
    if net.chance(0.5):
        repeats = [count if other == axis else 1 for other in range(len(x.shape) + 1)]
        return net.add("Tile", [x, repeats], _resized(x, axis, count * x.shape[axis - 1]))
    shape = _resized(x, axis, count)
    return net.add("Expand", [_stretch(net, x, axis, 0, 1), [1, *shape]], shape)


def _shuffle(net, x):
    channels, *rest = x.shape
    groups = math.gcd(channels, net.pick(2, 3, 4))
    split = _reshape(net, x, (groups, channels // groups, *rest))
    return _reshape(net, _transpose(net, split, [2, 1, *range(3, len(rest) + 3)]), x.shape)


def _channels_in_the_batch(net, x):
    x = _image(net, x)
    groups = math.gcd(x.shape[0], net.pick(2, 3, 4))
    folded = _reshape(net, x, (x.shape[0] // groups, *x.shape[1:]))
    result = net.pick(_convolution, _activate, _transpose, _slice)(net, folded)
    return _reshape(net, result, (groups * result.shape[0], *result.shape[1:]))


def _activate(net, x):
    if net.chance(0.15):
        return net.add("Mul", [x, net.add("Sigmoid", [x])])
    return net.add(net.pick(*_ACTIVATIONS), [x])


def _arithmetic(net, x):
    if net.chance(0.6):
        other = net.like(x)
        if net.chance(0.3):
            return net.add("Mul", [x, net.add("Tanh", [net.pick(other, _reduce(net, other))])])
    else:
        other = net.positive(*(size if net.chance(0.4) else 1 for size in x.shape[net.pick(0, 0, -1) :]))
        if net.chance(0.4):
            return net.add(net.pick("Mul", "Div"), [x, other])
    return net.add(net.pick("Add", "Add", "Sub", "Max"), net.pick([x, other], [other, x]), x.shape)


def _reduce(net, x):
    axes = net.pick([_axis(net, x)], list(range(min(2, len(x.shape)), len(x.shape) + 1)))
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape, 1)]
    return net.add(net.pick("ReduceMean", "ReduceMax"), [x, axes], shape)


def _softmax(net, x):
    return net.add(net.pick("Softmax", "LogSoftmax"), [x], axis=_axis(net, x))


def _batch_norm(net, x):
    count = x.shape[0]
    statistics = net.positive(count), net.weights(count), net.weights(count), net.positive(count)
    return net.add("BatchNormalization", [x, *statistics])


def _conv(net, x, channels, size, stride=1, groups=1):
    inputs = x.shape[0] // groups
    filters = net.weights(channels, inputs, size, size, terms=inputs * size * size)
    bias = [net.weights(channels)] if net.chance(0.8) else []
    shape = (channels, *(-(-side // stride) for side in x.shape[1:]))
    y = net.add("Conv", [x, filters, *bias], shape, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)
    return _batch_norm(net, y) if net.chance(0.2) else y


def _convolution(net, x):
    x, channels = _image(net, x), net.pick(*_CHANNELS)
    groups = net.pick(1, 1, 1, math.gcd(x.shape[0], channels))
    if net.chance(0.15):
        channels = groups = x.shape[0]
    y = _conv(net, x, channels, net.pick(1, 3), net.pick(1, 1, 1, 2), groups)
    return _activate(net, net.sometimes_shared(y))


def _pool(net, x):
    x, stride = _image(net, x), net.pick(1, 2)
    shape = (x.shape[0], *(-(-side // stride) for side in x.shape[1:]))
    return net.add(
        net.pick("MaxPool", "AveragePool"), [x], shape, kernel_shape=[3, 3], pads=[1] * 4, strides=[stride] * 2
    )


def _pad(net, x):
    x, (top, right) = _image(net, x), net.pick((1, 1), (0, 2), (1, 0))
    shape = (x.shape[0], x.shape[1] + top, x.shape[2] + right)
    return net.add("Pad", [x, [0, 0, top, 0, 0, 0, 0, right]], shape, mode=net.pick("constant", "constant", "edge"))


def _linear(net, x, features):
    product = net.add("MatMul", [x, net.weights(x.shape[-1], features, terms=x.shape[-1])], (*x.shape[:-1], features))
    return net.add("Add", [product, net.weights(features)]) if net.chance(0.8) else product


def _dense_layers(net, x):
    x = _reshape(net, x, [math.prod(x.shape)]) if net.chance(0.7) else x
    for _ in range(net.pick(1, 2, 3)):
        x = net.sometimes_shared(_activate(net, _linear(net, x, net.pick(1, 7, 16, 33))))
    return _softmax(net, x) if net.chance(0.4) else x


def _excite(net, x):
    channels = x.shape[0]
    mean = net.sometimes_shared(net.add("GlobalAveragePool", [x], (channels, 1, 1)))
    hidden = _activate(net, _linear(net, _reshape(net, mean, [channels]), 8))
    both = net.sometimes_shared(_reshape(net, _linear(net, hidden, 2 * channels), (2 * channels, 1, 1)))
    scaled = net.add("Mul", [x, net.add("Sigmoid", [_stretch(net, both, 1, 0, channels)])])
    return net.add("Add", [scaled, _stretch(net, both, 1, channels, 2 * channels)]) if net.chance(0.5) else scaled


def _tower(net, x):
    width, pre_activates, excites = net.pick(16, 16, 24, 32, 64), net.chance(0.3), net.chance(0.3)
    x = _image(net, x)
    if x.shape[0] != width or net.chance(0.5):
        x = _activate(net, _conv(net, x, width, 3))
    for _ in range(net.pick(1, 1, 2)):
        y = _activate(net, _batch_norm(net, x)) if pre_activates else x
        y = _conv(net, net.sometimes_shared(_activate(net, _conv(net, y, width, net.pick(1, 3, 3)))), width, 3)
        x = net.add("Add", net.random.sample([_excite(net, y) if excites else y, x], 2))
        x = net.sometimes_shared(x if pre_activates else _activate(net, x))
    for _ in range(net.pick(0, 0, 1, 2)):
        net.tensors.append(net.add("Relu", [_conv(net, x, net.pick(1, 2, 8), 1)]))
        x = net.tensors[-1] if net.chance(0.2) else x
    return x if net.chance(0.5) else _dense_layers(net, net.tensors[-1])


def _projection_block(net, x):
    x, channels, stride = _image(net, x), net.pick(*_CHANNELS), net.pick(1, 2)
    x = _conv(net, x, 32, 1) if net.chance(0.5) else x
    inner = _activate(net, _conv(net, x, net.pick(12, 32, 64), 3, stride))
    paths = _conv(net, inner, channels, 1), net.sometimes_shared(_conv(net, x, channels, 1, stride))
    return _activate(net, net.add("Add", net.random.sample(paths, 2)))


def _down_and_up(net, x):
    x = _image(net, x)
    skip = _conv(net, x, net.pick(8, 32, 64), 1) if net.chance(0.6) else x
    low = _activate(net, _conv(net, skip, net.pick(5, 16, 32), 3, 2))
    channels, size = net.pick(3, 8, 32, skip.shape[0]), net.pick(2, 3, 4)
    shape = (channels, 2 * low.shape[1], 2 * low.shape[2])
    if net.chance(0.75):
        filters = net.weights(low.shape[0], channels, size, size, terms=low.shape[0] * size)
        geometry = {"strides": [2, 2], "pads": [(size - 1) // 2] * 4, "output_padding": [size % 2] * 2}
        up = _activate(net, net.add("ConvTranspose", [low, filters, net.weights(channels)], shape, **geometry))
    else:
        scales = net.constant(np.float32([1, 1, 2, 2]))
        up = net.add("Resize", [low, "", scales], (low.shape[0], *shape[1:]), mode=net.pick("nearest", "linear"))
    for axis in 2, 3:
        up = _stretch(net, net.sometimes_shared(up), axis, 0, x.shape[axis - 1])
    if up.shape == skip.shape and net.chance(0.5):
        return net.add("Add", [up, skip])
    return _convolution(net, net.sometimes_shared(_join(net, 1, *net.random.sample([up, skip], 2))))


def _dense_block(net, x):
    parts, nests = [_image(net, x)], net.chance(0.5)
    for _ in range(net.pick(2, 3)):
        joined = net.sometimes_shared(_join(net, 1, *parts))
        parts = [*([joined] if nests else parts), _conv(net, _activate(net, joined), net.pick(4, 8), 1)]
    return _join(net, 1, *parts)


_VIEWS = (_reshape, _transpose, _slice, _concat, _concat, _split_and_rejoin, _expand, _shuffle)
_LAYERS = (_convolution, _convolution, _activate, _arithmetic, _arithmetic, _reduce, _softmax, _batch_norm, _pool, _pad)
_BLOCKS = (_channels_in_the_batch, _dense_layers, _tower, _tower, _projection_block, _down_and_up, _dense_block)
_STEPS = (*_VIEWS, *_VIEWS, *_LAYERS, *_BLOCKS)
