// The encoders of tensor maps, with the limits that the driver documents.
#include <cstring>

#include "../device/tensor_map.h"
#include "driver.h"

namespace emulator {
namespace {

constexpr u8 ELEMENT_BYTES[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};  // by data type
constexpr u8 SWIZZLE_BYTES[] = {0, 32, 64, 128};
constexpr u32 MAX_BOX = 256, MAX_PIXELS = 1024, MAX_STEP = 8;

// The arguments that both encoders take.
struct Layout {
  u32 type, rank;
  Address data;
  const u64 *sizes, *strides;
  const u32* steps;
  u32 interleave, swizzle, promotion, fill;
};

Tensor describe_tensor(Tensor::Kind kind, const Layout& layout) {
  REQUIRE(variable("capability") >= 90, NOT_SUPPORTED, "tensor maps need sm_90");
  REQUIRE(layout.type < sizeof ELEMENT_BYTES && layout.swizzle < sizeof SWIZZLE_BYTES && layout.promotion <= 3,
          INVALID_VALUE, "unknown data type, swizzle or L2 promotion");
  REQUIRE(!layout.interleave && !layout.fill, NOT_SUPPORTED, "interleaving and NaN fill are not emulated");
  REQUIRE(layout.rank >= (kind == Tensor::TILED ? 1 : 3) && layout.rank <= MAX_RANK, INVALID_VALUE,
          "the rank cannot be %u", layout.rank);
  REQUIRE(layout.data && layout.data % 16 == 0, INVALID_VALUE, "the address %#llx is not a multiple of 16",
          layout.data);
  Tensor tensor{(const char*)layout.data, {ELEMENT_BYTES[layout.type]}};
  tensor.kind = kind, tensor.rank = layout.rank, tensor.swizzle_bytes = SWIZZLE_BYTES[layout.swizzle];
  for (u32 axis = 0; axis < layout.rank; axis++) {
    const u64 size = layout.sizes[axis];
    REQUIRE(size && size <= 1ull << 32, INVALID_VALUE, "axis %u cannot have the size %llu", axis, size);
    REQUIRE(layout.steps[axis] && layout.steps[axis] <= MAX_STEP, INVALID_VALUE, "the element stride %u is not 1 to 8",
            layout.steps[axis]);
    tensor.sizes[axis] = std::min(size, 1ull << 31),
    tensor.steps[axis] = layout.steps[axis];  // no coordinate reaches further
    if (!axis) continue;
    const u64 stride = tensor.stride_bytes[axis] = layout.strides[axis - 1];
    REQUIRE(stride % 16 == 0 && stride < 1ull << 40, INVALID_VALUE,
            "the stride %llu is not a multiple of 16 below 2^40", stride);
  }
  return tensor;
}

void set_box(Tensor& tensor, int axis, u32 size, u32 most) {
  REQUIRE(size && size <= most, INVALID_VALUE, "the box size %u is not 1 to %u", size, most);
  tensor.box[axis] = size;
}

void store_tensor(void* map, const Tensor& tensor) {
  const u32 row_bytes = tensor.box[0] * tensor.stride_bytes[0];
  REQUIRE(row_bytes % 16 == 0, INVALID_VALUE, "the box's rows of %u bytes are not a multiple of 16", row_bytes);
  REQUIRE(!tensor.swizzle_bytes || row_bytes <= tensor.swizzle_bytes, INVALID_VALUE,
          "the box's rows of %u bytes are wider than the swizzle", row_bytes);
  // The map itself should lie at a multiple of 64, but cuda-bindings does not see to that, so it is not checked.
  memset(map, 0, sizeof(TensorMap));
  memcpy(map, &tensor, sizeof tensor);
}

}  // namespace

EXPORT Result cuTensorMapEncodeTiled(void* map, u32 type, u32 rank, Address data, const u64* sizes, const u64* strides,
                                     const u32* box, const u32* steps, u32 interleave, u32 swizzle, u32 promotion,
                                     u32 fill) {
  CALL(CONTEXT, {
    Tensor tensor =
        describe_tensor(Tensor::TILED, {type, rank, data, sizes, strides, steps, interleave, swizzle, promotion, fill});
    for (u32 axis = 0; axis < rank; axis++) set_box(tensor, axis, box[axis], MAX_BOX);
    store_tensor(map, tensor);
  });
}

EXPORT Result cuTensorMapEncodeIm2col(void* map, u32 type, u32 rank, Address data, const u64* sizes, const u64* strides,
                                      const int* lower, const int* upper, u32 channels, u32 pixels, const u32* steps,
                                      u32 interleave, u32 swizzle, u32 promotion, u32 fill) {
  CALL(CONTEXT, {
    Tensor tensor = describe_tensor(Tensor::IM2COL,
                                    {type, rank, data, sizes, strides, steps, interleave, swizzle, promotion, fill});
    set_box(tensor, 0, channels, MAX_BOX);
    set_box(tensor, 1, pixels, MAX_PIXELS);
    const int reach = 1 << (16 / (rank - 2) - 1);  // a corner's offsets share 16 bits
    for (u32 i = 0; i < rank - 2; i++) {
      for (int corner : {lower[i], upper[i]})
        REQUIRE(corner >= -reach && corner < reach, INVALID_VALUE, "the corner %d is not %d to %d", corner, -reach,
                reach - 1);
      REQUIRE(i64(sizes[i + 1]) + upper[i] > lower[i], INVALID_VALUE, "the bounding box is empty");
      tensor.lower_corner[i] = lower[i], tensor.upper_corner[i] = upper[i];
    }
    store_tensor(map, tensor);
  });
}

}  // namespace emulator
