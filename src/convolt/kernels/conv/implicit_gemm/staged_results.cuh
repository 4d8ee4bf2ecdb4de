// Results for pixels whose channels are adjacent but not aligned, such as a detector's 255. Straight from registers, a
// store would fill a quarter of each of eight sectors, and such writes are slow in L2. So a block's 16 rows go through
// shared memory, and a warp stores up to 32 channels of one pixel at a time.
#pragma once
#include "conv/implicit_gemm/config.cuh"

struct alignas(16) StagedRow {
  static constexpr int COLUMNS = 32;
  Output results[COLUMNS];
  Output* pixel;  // its first channel in this warp's part of the tile, or null if the row is no pixel
};
static_assert(!STAGES_RESULTS || STAGED_RESULTS_AT + 16 * sizeof(StagedRow) <= WARP_RESIDUAL_BYTES);

INLINE void store_staged(const StagedRow* rows, int first_column, int lane, bool column_exists) {
  sync_warp();
#pragma unroll 8
  for (int row = 0; row < 16; row++) {
    Output* const pixel = rows[row].pixel;
    const Output result = rows[row].results[lane];
    if (pixel && column_exists) pixel[first_column + lane] = result;
  }
  sync_warp();
}
