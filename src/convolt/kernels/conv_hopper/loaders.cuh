// The warps that fill the two rings.

// One thread. Filters are no activation, so they start loading while the previous kernel still runs.
INLINE void load_filters(FilterRing ring, const char* filters, const Geometry& geometry) {
  constexpr i64 TAP_STRIDE = PACKED_COLUMNS * ROW_BYTES;
  for (int number = first_tile(); number < geometry.tiles; number += tile_step()) {
    const Tile tile(number);
    const char* from =
        filters + (tile.group * CHUNKS + split_rank() * OWN_CHUNKS) * TAPS * TAP_STRIDE + tile.column * ROW_BYTES;
#pragma unroll 1
    for (int step = 0; step < FILTER_STEPS; step++, ring.advance()) {
      // The ring is full, and nothing drains it before the previous kernel ends. Bring the rest nearer meanwhile.
      if (step == FILTER_SLOTS && tile.index == 0)
#pragma unroll 1
        for (int tap = 0; tap < (FILTER_STEPS - FILTER_SLOTS) * SLOT_TAPS; tap++)
          prefetch_to_l2(from + tap * TAP_STRIDE, TAP_BYTES);
      if (!FILTERS_STAY) ring.wait_until_empty();
      barrier_expect(ring.full(), SLOT_TAPS * TAP_BYTES);
#pragma unroll 1
      for (int tap = 0; tap < SLOT_TAPS; tap++, from += TAP_STRIDE)
        load_bytes(ring.data() + tap * TAP_BYTES, from, TAP_BYTES, ring.full());
    }
    if (FILTERS_STAY) return;
  }
}

// One thread, with TMA, which also supplies the zeros of the padding and of channels past the last.
// The channels from SECOND_STARTS on come from the second input.
INLINE void load_pixels(PixelRing ring, const TensorMap& first, const TensorMap& second, const Geometry& geometry) {
  constexpr bool HAS_SECOND = SECOND_STARTS < GROUPS * GROUP_INPUTS;
  prefetch_tensor_map(first);
  if (HAS_SECOND) prefetch_tensor_map(second);
  wait_for_earlier_kernels();
  for (int number = first_tile(); number < geometry.tiles; number += tile_step()) {
    const Tile tile(number);
    const Pixel origin = tile.origin(geometry);
    const int y = origin.y * STRIDE_Y - geometry.pad_top, x = origin.x * STRIDE_X - geometry.pad_left;
#pragma unroll 1
    for (u32 step = 0; step < PIXEL_STEPS; step++, ring.advance()) {
      constexpr int LOADS_A_CHUNK = PIXEL_STEPS / OWN_CHUNKS;
      const int tap = step % LOADS_A_CHUNK;
      const int channel = tile.group * GROUP_INPUTS + (split_rank() * OWN_CHUNKS + step / LOADS_A_CHUNK) * CHUNK;
      const bool in_second = HAS_SECOND && channel >= SECOND_STARTS;
      const TensorMap& input = in_second ? second : first;
      const int c = channel - in_second * SECOND_STARTS;
      ring.wait_until_empty();
      barrier_expect(ring.full(), LOADED_ROWS * ROW_BYTES);
      if (IS_MATRIX) load_box(ring.data(), input, ring.full(), c, tile.index * TILE_ROWS);
      else if (WALK == PATCH) load_box(ring.data(), input, ring.full(), c, x, y, origin.n);
      else
        load_im2col(ring.data(), input, ring.full(), c, x, y, origin.n, tap % TAPS_X * DILATION_X,
                    tap / TAPS_X * DILATION_Y);
    }
  }
}

// A gathered row is a cell: FOLD_Y x FOLD_X neighbouring pixels with all their channels.
constexpr int CELL = FOLD_Y * FOLD_X * GROUP_INPUTS, CELL_PIECES = lesser(round_up(CELL, 16), CHUNK) / 8;
using Piece = Vector<half, 8>;

template <class T>
INLINE void gather_cell(Piece (&pieces)[CELL_PIECES], const Image<T>& input, const Geometry& geometry, Pixel at,
                        int group, int chunk) {
  // Strides that do not depend on the image's size are constants, and become offsets within the load instructions.
  const i64 channel_stride = CHANNEL_STRIDE ? CHANNEL_STRIDE : input.channel_stride;
  const i64 column_stride = COLUMN_STRIDE ? COLUMN_STRIDE : input.column_stride;
  const T* sample =
      input.data + lesser(at.n, geometry.batch - 1) * input.sample_stride + group * GROUP_INPUTS * channel_stride;
#pragma unroll
  for (int i = 0; i < 8 * CELL_PIECES; i++) {
    const u32 k = chunk * CHUNK + i, c = k % GROUP_INPUTS;
    const u32 y = at.y * STRIDE_Y - geometry.pad_top + k / (GROUP_INPUTS * FOLD_X) * DILATION_Y;
    const u32 x = at.x * STRIDE_X - geometry.pad_left + k / GROUP_INPUTS % FOLD_X * DILATION_X;
    // Outside the image, it reads the edge and drops it: a branch would keep the loads from sharing their arithmetic.
    const u32 near_y = lesser<u32>(y, geometry.input_height - 1), near_x = lesser<u32>(x, geometry.input_width - 1);
    const half value = convert<half>(sample[near_y * input.row_stride + near_x * column_stride + c * channel_stride]);
    pieces[i / 8].items[i % 8].bits = k < CELL && y == near_y && x == near_x ? value.bits : 0;
  }
}

// A warpgroup, with ordinary loads: any dtype, layout and geometry.
template <class T>
INLINE void load_pixels(PixelRing ring, const Image<T>& input, const Image<T>&, const Geometry& geometry) {
  // A thread reads as many rows as its registers hold before it writes one, so that the reads overlap.
  constexpr int TOGETHER = lesser(ceil_div(LOADED_ROWS, 128), greater(6 / CELL_PIECES, 1));
  wait_for_earlier_kernels();
  for (int number = first_tile(); number < geometry.tiles; number += tile_step()) {
    const Tile tile(number);
    const Pixel origin = tile.origin(geometry);
#pragma unroll 1
    for (int chunk = 0; chunk < CHUNKS; chunk++, ring.advance()) {
      char* slot = shared_memory() + (ring.data() - shared_address(shared_memory()));
      ring.wait_until_empty();
#pragma unroll 1
      for (int first = threadIdx.x % 128; first < LOADED_ROWS; first += 128 * TOGETHER) {
        Piece pieces[TOGETHER][CELL_PIECES];
#pragma unroll
        for (int i = 0; i < TOGETHER; i++) {
          const int row = lesser(first + 128 * i, LOADED_ROWS - 1);
          const Pixel at = WALK == PATCH ? Pixel(origin.n, origin.y + row / PATCH_PITCH, origin.x + row % PATCH_PITCH)
                                         : Pixel(geometry, tile.index * TILE_ROWS + row);
          gather_cell(pieces[i], input, geometry, at, tile.group, CHUNKS == 1 ? 0 : chunk);
        }
#pragma unroll
        for (int i = 0; i < TOGETHER * CELL_PIECES; i++) {
          const int row = first + 128 * (i / CELL_PIECES), piece = i % CELL_PIECES;
          if (row < LOADED_ROWS)
            *(Piece*)(slot + swizzle<ROW_BYTES>(row * ROW_BYTES + 16 * piece)) = pieces[i / CELL_PIECES][piece];
        }
      }
      fence_async();
      barrier_arrive(ring.full());
    }
  }
}
