"""TMA descriptors from plan data."""

import ctypes
from collections.abc import Sequence

from convolt.base.arrays import round_up
from convolt.plan.arguments import TensorMap
from convolt.runtime.driver import call_directly, cuda

TENSOR_MAP_BYTES = 128
TENSOR_MAP_ALIGNMENT = 64

# The driver's codes.
_FLOAT16 = 6
_NOT_INTERLEAVED = 0
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_PROMOTE_128_BYTES = 2
_FILL_WITH_ZEROS = 0

# Drivers up to CUDA 13.1 set a bit that lets the GPU read past the end of a small tensor, in either kind of map.
# CUTLASS and Triton clear it in the same way.
_LAST_FAULTY_DRIVER = 13010
_SMALL_TENSOR_BYTES = 128 * 1024
_FAULTY_BIT = 85


def encode_tensor_map(spec: TensorMap, address: int, sizes: Sequence[int]) -> bytes:
    """`address` and `sizes` are the values that those of `spec` have in this run.

    It goes around cuda-bindings, whose CUtensorMap lacks the alignment that the driver asks for.
    """
    room = ctypes.create_string_buffer(TENSOR_MAP_BYTES + TENSOR_MAP_ALIGNMENT)
    aligned = ctypes.c_void_p(round_up(ctypes.addressof(room), TENSOR_MAP_ALIGNMENT))
    tensor = _FLOAT16, len(sizes), ctypes.c_void_p(address), _longs(sizes), _longs(spec.stride_bytes)
    access = _NOT_INTERLEAVED, _SWIZZLES[spec.swizzle_bytes], _PROMOTE_128_BYTES, _FILL_WITH_ZEROS
    steps = _ints(spec.element_strides)
    if spec.corners is None:
        call_directly("cuTensorMapEncodeTiled", aligned, *tensor, _ints(spec.box), steps, *access)
    else:
        call_directly("cuTensorMapEncodeIm2col", aligned, *tensor, *map(_ints, spec.corners), *spec.box, steps, *access)
    descriptor = bytearray(ctypes.string_at(aligned, TENSOR_MAP_BYTES))

    span = 2 + sum((size - 1) * stride for size, stride in zip(sizes, (2, *spec.stride_bytes), strict=True))
    if span < _SMALL_TENSOR_BYTES and cuda.cuDriverGetVersion() <= _LAST_FAULTY_DRIVER:
        descriptor[_FAULTY_BIT // 8] &= ~(1 << _FAULTY_BIT % 8)
    return bytes(descriptor)


def _longs(values: Sequence[int]) -> object:
    return (ctypes.c_uint64 * len(values))(*values)


def _ints(values: Sequence[int]) -> object:
    return (ctypes.c_int32 * len(values))(*values)
