# A network described by plain arrays, in Flux's and Knet's layout, and its ONNX.

"""
    Network(sample_size; trunk, heads...)

A network whose input is `sample_size`, such as `(7, 6, 3)`, with the batch as one more axis. The trunk feeds each head,
and each head is an output of that name. Each is a list of layers: [`Conv`](@ref), [`BatchNorm`](@ref), [`Dense`](@ref),
[`Residual`](@ref), `:relu`, `:tanh`, `:sigmoid` and `:softmax`. The arrays are read by `compile` and `refit!`.
"""
struct Network
    sample_size::Dims
    trunk::Vector{Any}
    heads::Vector{Pair{Symbol, Vector{Any}}}
end

function Network(sample_size::Dims; trunk, heads...)
    isempty(heads) && fail("a network needs a head, as in `policy = [...]`")
    return Network(sample_size, collect(Any, trunk), [name => collect(Any, layers) for (name, layers) in heads])
end

"""
    Conv(weight, bias = false)

A true convolution, whose kernel is flipped, padded to keep the size. `weight` is width×height×inputs×outputs,
with odd sides.
"""
struct Conv
    weight::AbstractArray{<:Real, 4}
    bias::Union{AbstractArray{<:Real}, Bool}
end
Conv(weight) = Conv(weight, false)

"""
    BatchNorm(scale, shift, mean, variance; epsilon = 1f-5)

Batch norm as in test mode. The arrays are Flux's `γ`, `β`, `μ` and `σ²`.
"""
struct BatchNorm
    arrays::NTuple{4, AbstractArray{<:Real}}
    epsilon::Float32
end
BatchNorm(scale, shift, mean, variance; epsilon = 1.0f-5) = BatchNorm((scale, shift, mean, variance), epsilon)

"""
    Dense(weight, bias = false)

`weight * x .+ bias`, where each sample of `x` is flattened first.
"""
struct Dense
    weight::AbstractMatrix{<:Real}
    bias::Union{AbstractArray{<:Real}, Bool}
end
Dense(weight) = Dense(weight, false)

"""
    Residual(layers...)

Adds its input to what the layers make of it.
"""
struct Residual
    layers::Vector{Any}
    Residual(layers...) = new(collect(Any, layers))
end

const ACTIVATIONS = Dict(:relu => "Relu", :tanh => "Tanh", :sigmoid => "Sigmoid", :softmax => "Softmax")

struct Graph
    nodes::Vector{Vector{UInt8}}
    tensors::Vector{Vector{UInt8}}
end

# A tensor of the graph, and the size of one sample of it.
struct Value
    name::String
    size::Dims
end

function to_onnx(network::Network)
    graph, input = Graph([], []), Value("input", network.sample_size)
    trunk = add_layers!(graph, network.trunk, input, "trunk")
    outputs = map(network.heads) do (name, layers)
        head = add_layers!(graph, layers, trunk, string(name))
        Onnx.batched_value(add_node!(graph, "Identity", [head.name], string(name)), head.size)
    end
    return Onnx.model(graph.nodes, graph.tensors, [Onnx.batched_value(input.name, input.size)], outputs)
end

function add_node!(graph::Graph, op, inputs, name, attributes = [])
    push!(graph.nodes, Onnx.node(op, inputs, name, attributes))
    return name
end

function add_tensor!(graph::Graph, name, array)
    push!(graph.tensors, Onnx.tensor(name, Array{Float32}(array)))
    return name
end

function add_per_channel!(graph::Graph, name, array, channels)
    array isa AbstractArray || fail("$name must be an array, or `false` for no bias")
    length(array) == channels || fail("$name has $(length(array)) elements, but there are $channels channels")
    return add_tensor!(graph, name, vec(array))
end

function add_bias!(graph::Graph, name, bias, channels)
    return bias === false ? [] : [add_per_channel!(graph, "$name.bias", bias, channels)]
end

misfit(name, x::Value, wanted) = fail("$name takes $wanted, but gets samples of ", join(x.size, '×'))

function add_layers!(graph::Graph, layers, x::Value, name)
    for (index, layer) in enumerate(layers)
        x = add_layer!(graph, layer, x, "$name[$index]")
    end
    return x
end

function add_layer!(graph::Graph, layer::Conv, x::Value, name)
    width, height, channels, filters = size(layer.weight)
    isodd(width) && isodd(height) || fail("$name has a $width×$height kernel, but its sides must be odd")
    length(x.size) == 3 && x.size[3] == channels || misfit(name, x, "$channels channels")
    weight = add_tensor!(graph, "$name.weight", reverse(Array(layer.weight); dims = (1, 2)))  # ONNX does not flip
    inputs = [x.name, weight, add_bias!(graph, name, layer.bias, filters)...]
    pads = Onnx.attribute("pads", [height, width, height, width] .÷ 2)
    return Value(add_node!(graph, "Conv", inputs, name, [pads]), (x.size[1:2]..., filters))
end

function add_layer!(graph::Graph, layer::BatchNorm, x::Value, name)
    parts = zip(("scale", "shift", "mean", "variance"), layer.arrays)
    inputs = [x.name; [add_per_channel!(graph, "$name.$part", array, last(x.size)) for (part, array) in parts]]
    epsilon = Onnx.attribute("epsilon", layer.epsilon)
    return Value(add_node!(graph, "BatchNormalization", inputs, name, [epsilon]), x.size)
end

function add_layer!(graph::Graph, layer::Dense, x::Value, name)
    results, features = size(layer.weight)
    prod(x.size) == features || misfit(name, x, "$features features")
    flat = add_node!(graph, "Flatten", [x.name], "$name.flat")
    inputs = [flat, add_tensor!(graph, "$name.weight", layer.weight), add_bias!(graph, name, layer.bias, results)...]
    return Value(add_node!(graph, "Gemm", inputs, name), (results,))
end

function add_layer!(graph::Graph, layer::Residual, x::Value, name)
    y = add_layers!(graph, layer.layers, x, name)
    y.size == x.size || fail("$name must keep the size, but makes $(join(y.size, '×')) of $(join(x.size, '×'))")
    return Value(add_node!(graph, "Add", [y.name, x.name], name), x.size)
end

# ONNX's softmax goes along its last axis, which is Julia's first, as Flux's does.
function add_layer!(graph::Graph, layer, x::Value, name)
    if !haskey(ACTIVATIONS, layer)
        choices = join(repr.(sort(collect(keys(ACTIVATIONS)))), ", ")
        fail("$name is $(layer isa Symbol ? repr(layer) : summary(layer)); use Convolt's layers, or one of $choices")
    end
    return Value(add_node!(graph, ACTIVATIONS[layer], [x.name], name), x.size)
end
