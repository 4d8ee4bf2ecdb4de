// From sums to the output. Filters are packed so that a thread's sums for one pixel are runs of RUN neighbouring
// channels, which go from registers to memory as vectors.
constexpr int RUNS = OWN_COLUMNS / (4 * RUN), THREAD_ROWS = 2 * BLOCKS;

// Each warp keeps the tile's per-channel constants, and each thread its own part of the residual.
constexpr int WARP_VECTOR_BYTES = VECTORS * OWN_COLUMNS * 4;
constexpr int WARP_STAGING_BYTES = WARP_VECTOR_BYTES + (HAS_RESIDUAL ? BLOCKS * 16 * OWN_COLUMNS * 2 : 0);

// A transposed convolution spreads each pixel's columns over PHASES_Y x PHASES_X pixels of the output.
constexpr int PHASES = PHASES_Y * PHASES_X, PHASE_OUTPUTS = GROUP_OUTPUTS / PHASES;

struct Column {
  int channel, dy, dx;
  bool exists;
  INLINE Column(int group, u32 column)
      : channel(group * PHASE_OUTPUTS + (PHASES > 1 ? column % PHASE_OUTPUTS : column)),
        dy(PHASES_Y > 1 ? column / (PHASE_OUTPUTS * PHASES_X) : 0),
        dx(PHASES_X > 1 ? column / PHASE_OUTPUTS % PHASES_X : 0),
        exists(GROUP_OUTPUTS % TILE_COLUMNS == 0 || column < GROUP_OUTPUTS) {}
};

struct Epilogue {
  const Operands& operands;
  const Geometry& geometry;
  char* staging;  // this warp's
  Tile tile;
  int warpgroup, warp, lane;  // within the team, the warpgroup and the warp

  INLINE Pixel pixel(int row) const {
    return tile.output_pixel(geometry, warpgroup, row / 2, 16 * warp + 8 * (row % 2) + lane / 4);
  }
  INLINE int first_column() const { return tile.column + split_rank() * OWN_COLUMNS; }
  INLINE int run_start(int run) const { return (4 * run + lane % 4) * RUN; }
  INLINE Column column(int run, int i = 0) const { return Column(tile.group, first_column() + run_start(run) + i); }
  INLINE half* residual_slot(int row, int run) const {
    return (half*)(staging + WARP_VECTOR_BYTES) + ((row * RUNS + run) * 32 + lane) * RUN;
  }

  INLINE void prefetch_vectors() const {
    sync_warp();  // the previous tile's are no longer read
#pragma unroll
    for (int vector = 0; vector < VECTORS; vector++) {
      const float* from = operands.vectors + (vector * GROUPS + tile.group) * PACKED_COLUMNS + first_column();
#pragma unroll
      for (int i = 0; i < OWN_COLUMNS; i += 128)
        if (i + 4 * lane < OWN_COLUMNS)
          copy_async<16>(shared_address(staging) + 4 * (vector * OWN_COLUMNS + i + 4 * lane), from + i + 4 * lane);
    }
  }

  INLINE void prefetch_residual() const {
#pragma unroll
    for (int row = 0; HAS_RESIDUAL && row < THREAD_ROWS; row++) {
      const Pixel at = pixel(row);
      const half* from = operands.residual.pixel(at.n, at.y, at.x);
      if (at.is_output(geometry))
#pragma unroll
        for (int run = 0; run < RUNS; run++)
          if (column(run).exists)
            copy_async<2 * RUN>(shared_address(residual_slot(row, run)), from + column(run).channel);
    }
  }

  // A row's first pixel in the output.
  struct Row {
    Output* data;
    int n, y, x;
    bool exists;
  };

  INLINE Row output_row(int row) const {
    const Pixel at = pixel(row);
    const int y = SCATTERS ? at.y * PHASES_Y - geometry.crop_top : at.y,
              x = SCATTERS ? at.x * PHASES_X - geometry.crop_left : at.x;
    return {operands.output.pixel(at.n, y, x), at.n, y, x, at.is_output(geometry)};
  }
  INLINE bool is_wanted(const Row& row, const Column& column) const {
    const bool survives_crop =
        u32(row.y + column.dy) < geometry.output_height && u32(row.x + column.dx) < geometry.output_width;
    return row.exists && column.exists && (!SCATTERS || survives_crop);
  }
  INLINE Output* address(const Row& row, const Column& column) const {
    const Image<Output>& output = operands.output;
    return row.data + (column.dy * output.row_stride + column.dx * output.column_stride +
                       column.channel * (STORES_VECTORS ? 1 : output.channel_stride));
  }

  INLINE void locate(Row (&rows)[THREAD_ROWS]) const {
#pragma unroll
    for (int row = 0; row < THREAD_ROWS; row++) rows[row] = output_row(row);
  }

  template <int COUNT> INLINE void finish(const Row (&rows)[THREAD_ROWS], const float (&sums)[BLOCKS][COUNT]) const {
    wait_for_async_copies();
    sync_warp();
#pragma unroll
    for (int run = 0; run < RUNS; run++) {
      float vectors[VECTORS + 1][RUN];
#pragma unroll
      for (int vector = 0; vector < VECTORS; vector++)
        load_vector(vectors[vector], (float*)staging + vector * OWN_COLUMNS + run_start(run));
#pragma unroll
      for (int row = 0; row < THREAD_ROWS; row++) {
        float residual[RUN] = {}, results[RUN];
        if (HAS_RESIDUAL) load_vector(residual, residual_slot(row, run));
#pragma unroll
        for (int i = 0; i < RUN; i++) {
          const float sum = sums[row / 2][4 * (run * RUN / 2 + i / 2) + 2 * (row % 2) + i % 2];
          const Row& at = rows[row];
          const Column in = column(run, i);
          results[i] = epilogue(sum, vectors, i, residual[i], operands, is_wanted(at, in), at.n, in.channel,
                                at.y + in.dy, at.x + in.dx);
        }
        store(rows[row], run, results);
      }
    }
  }

  INLINE void store(const Row& row, int run, const float (&results)[RUN]) const {
    if (STORES_VECTORS && (GROUP_OUTPUTS % RUN == 0 || column(run, RUN - 1).exists)) {
      if (is_wanted(row, column(run))) store_vector(address(row, column(run)), results);
    } else {
#pragma unroll
      for (int i = 0; i < RUN; i++)
        if (is_wanted(row, column(run, i))) *address(row, column(run, i)) = convert<Output>(results[i]);
    }
  }
};
