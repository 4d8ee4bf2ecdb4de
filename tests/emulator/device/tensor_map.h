// What the stand-in driver keeps in a tensor map's 128 bytes.
#pragma once
#include "instructions.h"

namespace emulator {

constexpr int MAX_RANK = 5;

struct Tensor {
  enum Kind : u32 { TILED = 0x454C4954, IM2COL = 0x4C4F4349 };  // unlikely in bytes that no encoder wrote

  const char* data;
  u64 stride_bytes[MAX_RANK];
  u32 sizes[MAX_RANK];
  Kind kind;
  u16 box[MAX_RANK];  // for im2col: channels a pixel, and pixels a load
  short lower_corner[MAX_RANK - 2], upper_corner[MAX_RANK - 2];
  u8 steps[MAX_RANK], rank, swizzle_bytes;
};
static_assert(sizeof(Tensor) <= sizeof(TensorMap));

}  // namespace emulator
