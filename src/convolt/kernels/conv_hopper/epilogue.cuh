// From sums to the output. Filters are packed so that a thread's sums for one pixel are runs of RUN neighbouring
// channels, which go from registers to memory as vectors.
constexpr int RUNS = OWN_COLUMNS / (4 * RUN), THREAD_ROWS = 2 * BLOCKS;

// Each warp keeps the tile's per-channel constants, and each thread its own part of the residual.
constexpr int WARP_VECTOR_BYTES = VECTORS * OWN_COLUMNS * 4;
constexpr int WARP_STAGING_BYTES = WARP_VECTOR_BYTES + (HAS_RESIDUAL ? BLOCKS * 16 * OWN_COLUMNS * 2 : 0);

struct Epilogue {
  const Operands& operands;
  const Geometry& geometry;
  char* staging;  // this warp's
  Tile tile;
  int warpgroup, warp, lane;  // within the team, the warpgroup and the warp

  INLINE Pixel pixel(int row) const { return tile.output_pixel(geometry, warpgroup, row / 2, 16 * warp + 8 * (row % 2) + lane / 4); }
  INLINE int first_column() const { return tile.column + split_rank() * OWN_COLUMNS; }
  INLINE int run_start(int run) const { return (4 * run + lane % 4) * RUN; }
  INLINE int channel(int run) const { return tile.group * GROUP_OUTPUTS + first_column() + run_start(run); }
  INLINE bool exists(int run, int i = 0) const {
    return GROUP_OUTPUTS % TILE_COLUMNS == 0 || first_column() + run_start(run) + i < GROUP_OUTPUTS;
  }
  INLINE half* residual_slot(int row, int run) const { return (half*)(staging + WARP_VECTOR_BYTES) + ((row * RUNS + run) * 32 + lane) * RUN; }

  INLINE void prefetch_vectors() const {
    sync_warp();  // the previous tile's are no longer read
#pragma unroll
    for (int vector = 0; vector < VECTORS; vector++) {
      const float* from = operands.vectors + (vector * GROUPS + tile.group) * PACKED_COLUMNS + first_column();
#pragma unroll
      for (int i = 0; i < OWN_COLUMNS; i += 128)
        if (i + 4 * lane < OWN_COLUMNS) copy_async<16>(shared_address(staging) + 4 * (vector * OWN_COLUMNS + i + 4 * lane), from + i + 4 * lane);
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
          if (exists(run)) copy_async<2 * RUN>(shared_address(residual_slot(row, run)), from + channel(run));
    }
  }

  template <int COUNT> INLINE void finish(const float (&sums)[BLOCKS][COUNT]) const {
    wait_for_async_copies();
    sync_warp();
    Output* rows[THREAD_ROWS];
    bool is_output[THREAD_ROWS];
#pragma unroll
    for (int row = 0; row < THREAD_ROWS; row++) {
      const Pixel at = pixel(row);
      rows[row] = operands.output.pixel(at.n, at.y, at.x);
      is_output[row] = at.is_output(geometry);
    }
#pragma unroll
    for (int run = 0; run < RUNS; run++) {
      float vectors[VECTORS + 1][RUN];
#pragma unroll
      for (int vector = 0; vector < VECTORS; vector++) load_vector(vectors[vector], (float*)staging + vector * OWN_COLUMNS + run_start(run));
#pragma unroll
      for (int row = 0; row < THREAD_ROWS; row++) {
        const Pixel at = pixel(row);
        float residual[RUN] = {}, results[RUN];
        if (HAS_RESIDUAL) load_vector(residual, residual_slot(row, run));
#pragma unroll
        for (int i = 0; i < RUN; i++) {
          const float sum = sums[row / 2][4 * (run * RUN / 2 + i / 2) + 2 * (row % 2) + i % 2];
          const bool wanted = is_output[row] && exists(run, i);
          results[i] = epilogue(sum, vectors, i, residual[i], operands, wanted, at.n, channel(run) + i, at.y, at.x);
        }
        if (is_output[row]) store(rows[row], run, results);
      }
    }
  }

  INLINE void store(Output* row, int run, const float (&results)[RUN]) const {
    if (STORES_VECTORS && exists(run, RUN - 1)) {
      store_vector(row + channel(run), results);
    } else if (!STORES_VECTORS || GROUP_OUTPUTS % RUN) {
#pragma unroll
      for (int i = 0; i < RUN; i++)
        if (exists(run, i)) row[(channel(run) + i) * operands.output.channel_stride] = convert<Output>(results[i]);
    }
  }
};
