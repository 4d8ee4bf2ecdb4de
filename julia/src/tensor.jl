# An engine's inputs and outputs.

const ELEMENT_TYPES = Dict(
    lowercase(string(type)) => type for
    type in (Float16, Float32, Float64, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Bool)
)

# convolt_tensor
struct CTensor
    name::Cstring
    dtype::Cstring
    shape::Ptr{Int64}
    strides::Ptr{Int64}
    bytes::Csize_t
    rank::Int32
    batched::Int32
end

"""
An input or output. `size` is that of the Julia array for a batch of 1: the model's N×C×H×W is W×H×C×N here, or
C×W×H×N if it is channels last. If it is `batched`, its last axis is multiplied by the batch.
"""
struct Tensor
    name::String
    eltype::DataType
    size::Dims
    batched::Bool
end

function Tensor(pointer::Ptr{CTensor})
    tensor = unsafe_load(pointer)
    shape, strides = (unsafe_wrap(Array, numbers, tensor.rank) for numbers in (tensor.shape, tensor.strides))
    is_contiguous = all(axis -> strides[axis] == prod(shape[(axis + 1):end]), eachindex(shape))
    size = is_contiguous ? reverse(shape) : [shape[2]; reverse(shape[3:end]); shape[1]]
    type = ELEMENT_TYPES[unsafe_string(tensor.dtype)]
    return Tensor(unsafe_string(tensor.name), type, Dims(size), tensor.batched != 0)
end

size_at(tensor::Tensor, batch) = tensor.batched ? (Base.front(tensor.size)..., last(tensor.size) * batch) : tensor.size

function size_pattern(tensor::Tensor)
    tensor.batched || return join(tensor.size, '×')
    rows = last(tensor.size)
    return join((Base.front(tensor.size)..., rows == 1 ? "N" : "$(rows)N"), '×')
end

Base.show(io::IO, tensor::Tensor) = print(io, tensor.name, ": ", size_pattern(tensor), " ", tensor.eltype)
