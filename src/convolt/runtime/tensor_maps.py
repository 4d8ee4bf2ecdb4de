"""TMA descriptors from plan data."""

import ctypes
from collections.abc import Sequence

from convolt.plan.arguments import TensorMap
from convolt.runtime.driver import bindings, cuda

TENSOR_MAP_BYTES = 128
TENSOR_MAP_ALIGNMENT = 64
_SWIZZLES = {0: "NONE", 32: "32B", 64: "64B", 128: "128B"}

# Drivers up to CUDA 13.1 set a bit that lets the GPU read past the end of a small tensor, in either kind of map.
# CUTLASS and Triton clear it in the same way.
_LAST_FAULTY_DRIVER = 13010
_SMALL_TENSOR_BYTES = 128 * 1024
_FAULTY_BIT = 85


def encode_tensor_map(spec: TensorMap, address: int, sizes: Sequence[int]) -> bytes:
    """`address` and `sizes` are the values that those of `spec` have in this run."""
    types = bindings()
    tensor = (
        types.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        len(sizes),
        address,
        [types.cuuint64_t(size) for size in sizes],
        [types.cuuint64_t(stride) for stride in spec.stride_bytes],
    )
    access = (
        [types.cuuint32_t(stride) for stride in spec.element_strides],
        types.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(types.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{_SWIZZLES[spec.swizzle_bytes]}"),
        types.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        types.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if spec.corners is None:
        encoded = cuda.cuTensorMapEncodeTiled(*tensor, [types.cuuint32_t(size) for size in spec.box], *access)
    else:
        encoded = cuda.cuTensorMapEncodeIm2col(*tensor, *map(list, spec.corners), *spec.box, *access)
    descriptor = bytearray(ctypes.string_at(encoded.getPtr(), TENSOR_MAP_BYTES))

    span = 2 + sum((size - 1) * stride for size, stride in zip(sizes, (2, *spec.stride_bytes), strict=True))
    if span < _SMALL_TENSOR_BYTES and cuda.cuDriverGetVersion() <= _LAST_FAULTY_DRIVER:
        descriptor[_FAULTY_BIT // 8] &= ~(1 << _FAULTY_BIT % 8)
    return bytes(descriptor)
