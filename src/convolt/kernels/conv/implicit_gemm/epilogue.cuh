// From sums to the output. Filters are packed so that a thread's sums for one pixel are runs of RUN neighbouring
// channels, which go from registers to memory as vectors. A `Share` is a warp's part of a tile.
#pragma once
#include "conv/implicit_gemm/channel_means.cuh"
#include "conv/implicit_gemm/pixel_sums.cuh"
#include "conv/implicit_gemm/repeats.cuh"
#include "conv/implicit_gemm/staged_results.cuh"
#include "conv/implicit_gemm/tiles.cuh"

constexpr int RUNS = OWN_COLUMNS / (4 * RUN), THREAD_ROWS = 2 * BLOCKS;
constexpr int RESIDUAL_RUN_BYTES = HAS_RESIDUAL ? sizeof(Residual) * RUN : 16;

// Where a column's constant is staged. With long runs, the lanes of a quad would else read the same banks.
INLINE int staged_column(int column) { return RUN > 8 ? column ^ (column >> 2 & 8) : column; }

template <class Share> struct TileEpilogue {
  const Operands& operands;
  const Geometry& geometry;
  char *staged_vectors, *staged_residual;  // this warp's per-channel constants, and each thread's part of the residual
  Share share;
  int lane;

  INLINE Pixel pixel(int row) const { return share.pixel(geometry, row / 2, 8 * (row % 2) + lane / 4); }
  INLINE int run_start(int run) const { return (4 * run + lane % 4) * RUN; }
  INLINE Column column(int run, int i = 0) const {
    return Column(share.tile.group, share.first_column() + run_start(run) + i);
  }
  INLINE Residual* residual_slot(int row, int run) const {
    return (Residual*)staged_residual + ((row * RUNS + run) * 32 + lane) * RUN;
  }

  INLINE float* sums_slot(int row) const {
    return (float*)(staged_residual + STAGED_SUMS_AT) + (row * PixelNorm::LOADS * 32 + lane) * 4;
  }

  INLINE void prefetch_vectors() const {
    sync_warp();  // the previous tile's are no longer read
#pragma unroll
    for (int vector = 0; vector < VECTORS; vector++) {
      const float* from =
          operands.vectors + (vector * GROUPS + share.tile.group) * PACKED_COLUMNS + share.first_column();
#pragma unroll
      for (int i = 0; i < OWN_COLUMNS; i += 128)
        if (i + 4 * lane < OWN_COLUMNS)
          copy_async<16>(shared_address(staged_vectors) + 4 * (vector * OWN_COLUMNS + i + staged_column(4 * lane)),
                         from + i + 4 * lane);
    }
  }

  using RunVectors = float[VECTORS + 1][RUN];
  INLINE void read_vectors(RunVectors& vectors, int run) const {
    constexpr int PART = lesser(RUN, 8);
#pragma unroll
    for (int i = 0; i < VECTORS * RUN; i += PART) {
      const int start = i / RUN * OWN_COLUMNS + 4 * RUN * run + staged_column(run_start(0) + i % RUN);
      load_vector((float(&)[PART])vectors[i / RUN][i % RUN], (float*)staged_vectors + start);
    }
  }

  INLINE void prefetch_residual() const {
#pragma unroll
    for (int row = 0; HAS_RESIDUAL && row < THREAD_ROWS; row++) {
      const Pixel at = pixel(row);
      const Residual* from = operands.residual.pixel(at.n, at.y, at.x);
      if (at.is_output(geometry))
#pragma unroll
        for (int run = 0; run < RUNS; run++)
          if (column(run).exists)
            copy_async<RESIDUAL_RUN_BYTES>(shared_address(residual_slot(row, run)), from + column(run).channel);
    }
    if constexpr (READ_PARTS > 0) prefetch_sums(operands);
    if constexpr (HAS_GATE) prefetch_gates(operands);
  }

  // `Operands` has the fields that these templates name only where they are called.
  template <class WithSums> INLINE void prefetch_sums(const WithSums& all) const {
#pragma unroll
    for (int row = 0; row < THREAD_ROWS; row++)
      if (const Pixel at = pixel(row); at.is_output(geometry))
        PixelNorm::prefetch(sums_slot(row), all.input_sums.pixel(at.n, at.y, at.x), lane);
  }
  template <class WithGate> INLINE void prefetch_gates(const WithGate& all) const {
    constexpr int PIECES = OWN_COLUMNS / 8;
    sync_warp();  // the previous tile's are no longer read
#pragma unroll
    for (int first = 0; first < TILE_SAMPLES * PIECES; first += 32) {
      const int piece = first + lane, n = share.tile.origin(geometry).n + piece / PIECES;
      const Column in(share.tile.group, share.first_column() + piece % PIECES * 8);
      if (piece < TILE_SAMPLES * PIECES && n < geometry.batch && in.exists)
        copy_async<16>(shared_address(staged_residual) + STAGED_GATES_AT + 16 * piece,
                       all.gate.pixel(n, 0, 0) + in.channel);
    }
  }
  INLINE const Gate* gates_of(int n) const {
    const int sample = TILE_SAMPLES > 1 ? lesser(n - share.tile.origin(geometry).n, TILE_SAMPLES - 1) : 0;
    return (const Gate*)(staged_residual + STAGED_GATES_AT) + sample * OWN_COLUMNS;
  }
  template <class WithSums> INLINE PixelNorm norm_of(const WithSums& all, int row) const {
    if constexpr (READ_PARTS > 0) return PixelNorm::of(sums_slot(row), all.epsilon);
    else return {};
  }

  // A row's first pixel in the output. `data` points at this thread's first channel.
  struct Row {
    Output* data;
    int n, y, x;
    bool exists;
  };

  INLINE i64 channel_stride() const { return STORES_VECTORS ? 1 : operands.output.channel_stride; }
  INLINE Row output_row(int row) const {
    const Pixel at = pixel(row);
    const int y = SCATTERS ? at.y * PHASES_Y - geometry.crop_top : at.y;
    const int x = SCATTERS ? at.x * PHASES_X - geometry.crop_left : at.x;
    Output* data = operands.output.pixel(at.n, y, x) + column(0).channel * channel_stride();
    return {data, at.n, y, x, at.is_output(geometry)};
  }
  INLINE bool is_wanted(const Row& row, const Column& column) const {
    const bool survives_crop =
        u32(row.y + column.dy) < geometry.output_height && u32(row.x + column.dx) < geometry.output_width;
    return row.exists && column.exists && (!SCATTERS || survives_crop);
  }
  INLINE Output* address(const Row& row, const Column& in) const {
    const i64 phase = in.dy * operands.output.row_stride + in.dx * operands.output.column_stride;
    return row.data + (phase + (in.channel - column(0).channel) * channel_stride());
  }

  // A thread has two rows in each of its blocks.
  struct Rows {
    Row of[2];
  };
  INLINE Rows locate(int block) const { return {output_row(2 * block), output_row(2 * block + 1)}; }

  static constexpr bool WATCHES_RESULT = IS_UNBOUNDED && STORES_RESULT && MAY_OVERFLOW<Output>;
  static constexpr bool WATCHES_FURTHER =
      IS_UNBOUNDED && (POOLS || REPEATS) && MAY_OVERFLOW<Further> && !WATCHES_RESULT;
  static constexpr bool WATCHES_MEASURED = IS_UNBOUNDED && POWERS && MAY_OVERFLOW<Measured> && !WATCHES_RESULT;
  static constexpr bool WATCHES_ROUNDED = WATCHES_RESULT && KEEPS_FINITE;
  using TileWatch =
      Either<WATCHES_ROUNDED, RoundedWatch, OverflowWatch<WATCHES_RESULT || WATCHES_FURTHER || WATCHES_MEASURED>>;

  template <int COUNT> INLINE void finish(const Rows& first_rows, const Sum (&sums)[BLOCKS][COUNT]) const {
    TileWatch watch;
    TileMeans means;
    wait_for_async_copies();
#pragma unroll
    for (int block = 0; block < BLOCKS; block += BLOCKS_TOGETHER) {
      static_assert(BLOCKS_TOGETHER == 1 || READ_PARTS + WRITTEN_PARTS + STAGES_RESULTS == 0);
      sync_warp();  // also keeps the compiler from working on more blocks at once, which would spill
      Rows rows[BLOCKS_TOGETHER];
#pragma unroll
      for (int i = 0; i < BLOCKS_TOGETHER; i++) rows[i] = block + i ? locate(block + i) : first_rows;
      const PixelNorm norms[] = {norm_of(operands, 2 * block), norm_of(operands, 2 * block + 1)};
      PixelSums written[2];
#pragma unroll
      for (int run = 0; run < RUNS; run++) {
        // Else the compiler works out all that the watch needs first, and puts off every store until the end.
        if (WATCHES_ROUNDED && run > 0 && run % 2 == 0) sync_warp();
        RunVectors vectors;
        read_vectors(vectors, run);
#pragma unroll
        for (int i = 0; i < BLOCKS_TOGETHER; i++)
          finish_run(rows[i], sums[block + i] + 2 * run * RUN, block + i, run, vectors, norms, written, means, watch);
        if constexpr (STAGES_RESULTS) store_staged_after(run, rows[0]);
      }
      if constexpr (WRITTEN_PARTS > 0) store_sums(operands, rows[0], written);
    }
    report(watch);
    if constexpr (POWERS > 0) means.write(*this);
  }

  template <class Watch> INLINE void report(const Watch& watch) const {
    if constexpr (!WATCHES_ROUNDED) {
      watch.report(geometry.overflow_flag);
    } else if constexpr (!HAS_RESIDUAL) {
      flag_overflow_if(watch.saw_overflow(), geometry.overflow_flag);
    } else {
      if (watch.saw_overflow()) flag_overflow_if(had_finite_residual(), geometry.overflow_flag);
      sync_warp();
    }
  }

  // It is rarely asked, so it may be slow.
  INLINE bool had_finite_residual() const {
#pragma unroll 1
    for (int i = 0; i < THREAD_ROWS * RUNS * RUN; i++) {
      const int row = i / (RUNS * RUN), run = i / RUN % RUNS;
      const bool was_fetched = pixel(row).is_output(geometry) && column(run).exists;
      if (was_fetched && !is_finite(convert<float>(residual_slot(row, run)[i % RUN]))) return false;
    }
    return true;
  }

  template <class WithSums> INLINE void store_sums(const WithSums& all, const Rows& rows, PixelSums (&sums)[2]) const {
#pragma unroll
    for (int row = 0; row < 2; row++) {
      const Row& at = rows.of[row];
      sums[row].store_if(at.exists, all.further.pixel(at.n, at.y, at.x), share.first_column() / OWN_COLUMNS, lane);
    }
  }

  template <class Watch>
  INLINE void finish_run(const Rows& rows, const Sum* sums, int block, int run, const RunVectors& vectors,
                         const PixelNorm (&norms)[2], PixelSums (&written)[2], TileMeans& means, Watch& watch) const {
    float results[2][RUN];
#pragma unroll
    for (int row = 0; row < 2; row++) {
      const Row& at = rows.of[row];
      float residual[RUN] = {}, gates[RUN] = {};
      if (HAS_GATE) load_vector(gates, gates_of(at.n) + run_start(run));
      if (HAS_RESIDUAL) load_vector(residual, residual_slot(2 * block + row, run));
#pragma unroll
      for (int i = 0; i < RUN; i++) {
        const Column in = column(run, i);
        float sum = sums[i / 2 * 4 + 2 * row + i % 2];
        if constexpr (READ_PARTS > 0) sum = norms[row].apply(sum, CENTRES ? vectors[VECTORS - CENTRES][i] : 0);
        if constexpr (WATCHES_ROUNDED)
          if (run == 0 && i == 0) watch.see_sum(sum, at.exists);
        results[row][i] = apply_epilogue(sum, vectors, i, residual[i], gates[i], operands, is_wanted(at, in), at.n,
                                         in.channel, at.y + in.dy, at.x + in.dx);
        if constexpr (WRITTEN_PARTS > 0) written[row].add(in.exists ? results[row][i] : 0);
      }
      if (STORES_RESULT) store(at, row, run, results[row], watch);
      if constexpr (WATCHES_MEASURED) watch.see(results[row], is_wanted(at, column(run)));
      if constexpr (POWERS > 0) means.keep(run, 2 * block + row, at, is_wanted(at, column(run)), results[row]);
      if constexpr (REPEATS) store_repeated(operands, at.n, at.y, at.x, at.exists, column(run).channel, results[row]);
      if constexpr (REPEATS && WATCHES_FURTHER) watch.see(results[row], at.exists);
    }
    if constexpr (POOLS) store_pooled(operands, rows.of[1], run, results, watch);
  }

  // In a patch a thread's two rows lie above one another, and the next quad has the pixels beside them. Each of
  // the two lanes finishes half of the run.
  template <class WithPooled, class Watch>
  INLINE void store_pooled(const WithPooled& all, const Row& lower, int run, const float (&results)[2][RUN],
                           Watch& watch) const {
    constexpr int HALF = RUN / 2;
    const bool is_right = lane / 4 % 2;
    float pooled[HALF];
#pragma unroll
    for (int i = 0; i < HALF; i++) {
      const float first = max_or_nan(results[0][i], results[1][i]);
      const float second = max_or_nan(results[0][HALF + i], results[1][HALF + i]);
      pooled[i] = max_or_nan(is_right ? second : first, shuffle_xor(is_right ? first : second, 4));
    }
    const bool exists = lower.exists && (lower.x | 1) < geometry.width;
    const int start = is_right * HALF;
#pragma unroll
    for (int i = 0; i < HALF; i++)
      if constexpr (WATCHES_FURTHER) watch.see(pooled[i], exists && column(run, start + i).exists);
    Further* to = all.further.pixel(lower.n, lower.y / 2, lower.x / 2);
    if constexpr (FURTHER_VECTORS && HALF > 1) {
      store_vector_if(exists && column(run).exists, to + column(run, start).channel, pooled);
    } else {
#pragma unroll
      for (int i = 0; i < HALF; i++)
        if (const Column in = column(run, start + i); exists && in.exists)
          to[in.channel * all.further.channel_stride] = convert<Further>(pooled[i]);
    }
  }

  INLINE StagedRow* staged_rows() const { return (StagedRow*)(staged_residual + STAGED_RESULTS_AT); }
  INLINE StagedRow& staged_row(int of_two) const { return staged_rows()[8 * of_two + lane / 4]; }
  INLINE void store_staged_after(int run, const Rows& rows) const {
#pragma unroll
    for (int row = 0; row < 2; row++)
      if (run == 0 && lane % 4 == 0) staged_row(row).pixel = rows.of[row].exists ? rows.of[row].data : nullptr;
    const int end = 4 * RUN * (run + 1), first = (end - 1) / StagedRow::COLUMNS * StagedRow::COLUMNS;
    const bool exists = first + lane < end && Column(share.tile.group, share.first_column() + first + lane).exists;
    if (end % StagedRow::COLUMNS == 0 || end == OWN_COLUMNS) store_staged(staged_rows(), first, lane, exists);
  }

  template <class Watch>
  INLINE void store(const Row& row, int of_two, int run, const float (&results)[RUN], Watch& watch) const {
    if (STORES_VECTORS && (GROUP_OUTPUTS % RUN == 0 || column(run, RUN - 1).exists)) {
      const bool wanted = is_wanted(row, column(run));
      if constexpr (WATCHES_ROUNDED) watch.store_if(wanted, (half*)address(row, column(run)), results);
      else store_vector_if(wanted, address(row, column(run)), results), watch.see(results, WATCHES_RESULT && wanted);
    } else {
#pragma unroll
      for (int i = 0; i < RUN; i++)
        if (is_wanted(row, column(run, i))) {
          Output* to = STAGES_RESULTS ? staged_row(of_two).results + (run_start(run) + i) % StagedRow::COLUMNS
                                      : address(row, column(run, i));
          if constexpr (WATCHES_ROUNDED) watch.store((half*)to, results[i]);
          else *to = convert<Output>(results[i]), watch.see(results[i], WATCHES_RESULT);
        }
    }
  }
};
