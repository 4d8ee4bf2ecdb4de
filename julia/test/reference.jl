# Seeded networks, and what they mean, in plain Julia.

using Convolt: BatchNorm, Conv, Dense, Network, Residual
using Random: Xoshiro

function board_network(seed; width = 32, blocks = 2, size = (6, 7, 3))
    random, cells = Xoshiro(seed), size[1] * size[2]
    normal(spread, size...) = Float32.(spread * randn(random, size...))
    conv(kernel, from, to) = Conv(normal(1 / sqrt(prod(kernel) * from), kernel..., from, to), normal(0.1, to))
    norm(n) = BatchNorm(1 .+ normal(0.1, n), 0.2 .+ normal(0.1, n), normal(0.1, n), 0.5 .+ rand(random, n))
    dense(from, to) = Dense(normal(1 / sqrt(from), to, from), normal(0.1, to))
    half() = conv((3, 3), width, width), norm(width)
    tower = [layer for _ in 1:blocks for layer in (Residual(half()..., :relu, half()...), :relu)]
    return Network(
        size;
        trunk = [conv((3, 3), size[3], width), norm(width), :relu, tower...],
        policy = [conv((1, 1), width, 2), norm(2), :relu, dense(2cells, 7), :softmax],
        value = [conv((1, 1), width, 1), norm(1), :relu, dense(cells, 32), :relu, dense(32, 1), :tanh],
    )
end

per_channel(array, x) = array === false ? 0 : reshape(array, ntuple(_ -> 1, ndims(x) - 2)..., :)

apply(network::Network, x) = Tuple(apply(layers, apply(network.trunk, x)) for (_, layers) in network.heads)
apply(layers::Vector, x) = foldl((y, layer) -> apply(layer, y), layers; init = x)
apply(layer::Residual, x) = x + apply(layer.layers, x)
apply(layer::Dense, x) = layer.weight * reshape(x, :, size(x)[end]) .+ layer.bias
apply(layer::Conv, x) = convolve(layer.weight, x) .+ per_channel(layer.bias, x)

function apply(layer::BatchNorm, x)
    scale, shift, mean, variance = (per_channel(array, x) for array in layer.arrays)
    return (x .- mean) ./ sqrt.(variance .+ layer.epsilon) .* scale .+ shift
end

function apply(name::Symbol, x)
    name == :softmax && return exp.(x) ./ sum(exp, x; dims = 1)
    return name == :relu ? max.(x, 0) : name == :tanh ? tanh.(x) : 1 ./ (1 .+ exp.(-x))
end

# The textbook's: y[p] is the sum of w[k] * x[p - k], with k counted from the kernel's centre.
function convolve(w, x)
    centre = cld.(size(w), 2)
    y = zeros(Float32, size(x, 1), size(x, 2), size(w, 4), size(x, 4))
    for index in CartesianIndices(y), tap in CartesianIndices(size(w)[1:3])
        (i, j, filter, n), (a, b, channel) = Tuple(index), Tuple(tap)
        y[index] += w[tap, filter] * get(x, (i - a + centre[1], j - b + centre[2], channel, n), 0.0f0)
    end
    return y
end
