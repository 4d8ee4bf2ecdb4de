// A thread makes WIDTH channels of TILE_Y x TILE_X outputs. They lie one dilation apart, so that their windows overlap
// and each input is loaded once for all of them. The filter passes through registers one band at a time.
// In a transposed convolution, a thread's outputs are of one phase (see `graph/ops/phases.py`). A plain one has one.

template <int STRIDE, int DILATION, int PHASES, int TILE, int BAND> struct Walk {
  static constexpr int SPAN = (TILE - 1) * STRIDE + BAND;
  int phase, first_input, first_output;

  INLINE Walk(u32 thread, int pad, int shift) : phase(thread % PHASES) {
    const u32 tile = thread / PHASES;
    const int cell = tile / DILATION * (DILATION * TILE) + tile % DILATION;
    first_input = cell * STRIDE - pad;
    first_output = cell * PHASES + phase - shift;
  }
  INLINE int input(int band, int i) const { return first_input + (band * BAND + i) * DILATION; }
  INLINE int output(int i) const { return first_output + i * DILATION * PHASES; }
};
using Down = Walk<STRIDE_Y, DILATION_Y, PHASES_Y, TILE_Y, BAND_Y>;
using Across = Walk<STRIDE_X, DILATION_X, PHASES_X, TILE_X, BAND_X>;

struct Extent { int input, output, pad, shift; };
using Weights = float[BAND_Y][BAND_X][WIDTH];
using Sums = float[TILE_Y][TILE_X][WIDTH];
constexpr int BANDS = BANDS_Y * BANDS_X, TAP_PITCH = CHANNELS * PHASES_X;

INLINE void load_band(Weights& weights, const float* filters, int band) {
#pragma unroll
  for (int tap = 0; tap < BAND_Y * BAND_X; tap++)
    load_vector(weights[tap / BAND_X][tap % BAND_X], filters + (band * BAND_Y * BAND_X + tap) * TAP_PITCH);
}

// Adds one row of the window to every output that it is under.
INLINE void add_row(Sums& sums, const Weights& weights, const Input::Packed (&pixels)[Across::SPAN], int row) {
  float values[Across::SPAN][INPUT_WIDTH];
#pragma unroll
  for (int column = 0; column < Across::SPAN; column++) Input::unpack(pixels[column], values[column]);
#pragma unroll
  for (int y = 0; y < TILE_Y; y++) {
    const int tap_y = row - y * STRIDE_Y;
    if (tap_y < 0 || tap_y >= BAND_Y) continue;
#pragma unroll
    for (int tap_x = 0; tap_x < BAND_X; tap_x++)
#pragma unroll
      for (int x = 0; x < TILE_X; x++)
#pragma unroll
        for (int i = 0; i < WIDTH; i++)
          sums[y][x][i] += weights[tap_y][tap_x][i] * values[x * STRIDE_X + tap_x][i % INPUT_WIDTH];
  }
}

KERNEL(THREADS, RESIDENT) depthwise(Input input, const float* filters, Epilogue epilogue, Counter<4> tiles, Extent rows,
                                    Extent columns) {
  let_later_kernels_start();
  const int index = blockIdx.x * THREADS + threadIdx.x;
  const Place<4> tile = image_place<CHANNELS_LAST, WIDTH>(tiles, index);
  const int n = tile.at[0], c = tile.at[1];
  const Down down(tile.at[2], rows.pad, rows.shift);
  const Across across(tile.at[3], columns.pad, columns.shift);
  filters += down.phase * (BANDS * BAND_Y * BAND_X * TAP_PITCH);
  filters += CHANNELS_LAST ? across.phase * CHANNELS + c : c * PHASES_X + across.phase * WIDTH;
  Weights weights;
  load_band(weights, filters, 0);
  wait_for_earlier_kernels();
  if (index >= tiles.total) return;

  Sums sums = {};
#pragma unroll 1
  for (int band = 0; band < BANDS; band++) {
    Input::Packed pixels[Down::SPAN][Across::SPAN];
#pragma unroll
    for (int row = 0; row < Down::SPAN; row++)
#pragma unroll
      for (int column = 0; column < Across::SPAN; column++) {
        const int y = down.input(band / BANDS_X, row), x = across.input(band % BANDS_X, column);
        const bool inside = u32(y) < u32(rows.input) && u32(x) < u32(columns.input);
        pixels[row][column] = inside ? input.load({n, c / MULTIPLIER, y, x}) : Input::Packed{};
      }
#pragma unroll
    for (int row = 0; row < Down::SPAN; row++) add_row(sums, weights, pixels[row], row);
    if (band + 1 < BANDS) load_band(weights, filters, band + 1);
  }

  // All operands are asked for before the first store, which the compiler must take to overwrite them.
  const auto wanted = [&](int y, int x) {
    return u32(down.output(y)) < u32(rows.output) && u32(across.output(x)) < u32(columns.output);
  };
  Epilogue::Operands operands[TILE_Y * TILE_X] = {};
#pragma unroll
  for (int i = 0; i < TILE_Y * TILE_X; i++)
    if (const int y = i / TILE_X, x = i % TILE_X; wanted(y, x))
      operands[i] = epilogue.load({n, c, down.output(y), across.output(x)});
#pragma unroll
  for (int i = 0; i < TILE_Y * TILE_X; i++)
    if (const int y = i / TILE_X, x = i % TILE_X; wanted(y, x))
      epilogue.finish(sums[y][x], {n, c, down.output(y), across.output(x)}, operands[i]);
}
