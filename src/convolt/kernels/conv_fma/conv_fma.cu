// Any convolution, as one matrix product a group: a row is an output pixel, a column is an output channel, and the
// depth runs over the filter's rows, its columns and, innermost, the group's input channels.

constexpr int DEPTH = TAPS_Y * TAPS_X * GROUP_INPUTS, COLUMN_TILES = ceil_div(GROUP_OUTPUTS, COLUMNS);
constexpr int FILTER_PITCH = round_up(GROUP_OUTPUTS, QUAD);
using Filters = Tensor<float, int, 1, 0, QUAD, Access::WHOLE, false>;

KERNEL(THREADS, RESIDENT) conv_fma(Input input, const float* filters, Epilogue epilogue, Counter<3> pixels, int height,
                                   int width, int pad_y, int pad_x) {
  const int first_column = blockIdx.x % COLUMN_TILES * COLUMNS, group = blockIdx.x / COLUMN_TILES % GROUPS;
  const int first_pixel = blockIdx.x / (COLUMN_TILES * GROUPS) * ROWS;
  filters += i64(group) * DEPTH * FILTER_PITCH + first_column;
  wait_for_earlier_kernels();

  multiply_tile<Panel<Input, ROWS, INPUT_WIDTH, true>, Panel<Filters, COLUMNS, QUAD, false>>(
      DEPTH,
      [&](int row, u32 step) {
        int at[3];
        pixels.locate(lesser(first_pixel + row, pixels.total - 1), at);
        const u32 tap = step / GROUP_INPUTS;
        const int c = group * GROUP_INPUTS + step % GROUP_INPUTS;
        const int y = at[1] * STRIDE_Y - pad_y + int(tap / TAPS_X) * DILATION_Y;
        const int x = at[2] * STRIDE_X - pad_x + int(tap % TAPS_X) * DILATION_X;
        const bool inside = step < DEPTH && u32(y) < u32(height) && u32(x) < u32(width);
        return inside ? input.load({at[0], c, y, x}) : Input::Packed{};
      },
      [&](int column, int step) {
        const bool inside = step < DEPTH && first_column + column < GROUP_OUTPUTS;
        return inside ? *(const Filters::Packed*)(filters + i64(step) * FILTER_PITCH + column) : Filters::Packed{};
      });
  finish_tile([&](const float (&sums)[OUTPUT_WIDTH], int row, int column) {
    if (first_pixel + row >= pixels.total || first_column + column >= GROUP_OUTPUTS) return;
    int at[3];
    pixels.locate(first_pixel + row, at);
    epilogue.finish(sums, {at[0], group * GROUP_OUTPUTS + first_column + column, at[1], at[2]});
  });
}
