"Just enough of ONNX's protobuf encoding to write a float32 network. Each function gives a message's bytes."
module Onnx

const IR_VERSION, OPSET = 8, 17
const VARINT, LENGTH_PREFIXED, FIXED32 = 0, 2, 5  # protobuf's wire types
const FLOAT_TENSOR = 1
const FLOAT_ATTRIBUTE, INTS_ATTRIBUTE = 1, 7

function write_varint(io, value::Integer)
    rest = value % UInt64
    while rest >= 0x80
        write(io, rest % UInt8 | 0x80)
        rest >>= 7
    end
    write(io, rest % UInt8)
end

write_key(io, number, wire_type) = write_varint(io, number << 3 | wire_type)

write_field(io, number, value::Int) = (write_key(io, number, VARINT); write_varint(io, value))
write_field(io, number, value::Float32) = (write_key(io, number, FIXED32); write(io, value))
write_field(io, number, repeated::Vector) = foreach(value -> write_field(io, number, value), repeated)

function write_field(io, number, bytes::Union{String, Vector{UInt8}})
    write_key(io, number, LENGTH_PREFIXED)
    write_varint(io, sizeof(bytes))
    write(io, bytes)
end

# The fields have the numbers that onnx.proto gives them.
function message(@nospecialize fields::Pair...)
    io = IOBuffer()
    for (number, value) in fields
        write_field(io, number, value)
    end
    return take!(io)
end

attribute(name, value::Float32) = message(1 => name, 2 => value, 20 => FLOAT_ATTRIBUTE)
attribute(name, values::Vector{Int}) = message(1 => name, 8 => values, 20 => INTS_ATTRIBUTE)

node(op, inputs, output, attributes) = message(1 => inputs, 2 => output, 3 => output, 4 => op, 5 => attributes)

# A column-major array has the bytes of a row-major one whose axes are reversed.
function tensor(name, array::Array{Float32})
    bytes = collect(reinterpret(UInt8, vec(array)))
    return message(1 => reverse(collect(size(array))), 2 => FLOAT_TENSOR, 8 => name, 9 => bytes)
end

function batched_value(name, sample_size)
    axes = [[message(2 => "batch")]; [message(1 => size) for size in reverse(sample_size)]]
    tensor_type = message(1 => FLOAT_TENSOR, 2 => message(1 => axes))
    return message(1 => name, 2 => message(1 => tensor_type))
end

function model(nodes, tensors, inputs, outputs)
    graph = message(1 => nodes, 2 => "network", 5 => tensors, 11 => inputs, 12 => outputs)
    return message(1 => IR_VERSION, 7 => graph, 8 => message(1 => "", 2 => OPSET))
end

end
