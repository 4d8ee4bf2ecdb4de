// One block's ROWS x COLUMNS tile of a matrix product. CHUNK steps of the depth at a time pass through shared memory,
// while the next are on their way to registers. SLICES teams of threads share the steps of a chunk, which keeps a
// block busy on a small tile.

constexpr int ACROSS = COLUMNS / THREAD_COLUMNS, DOWN = ROWS / THREAD_ROWS, TEAM = ACROSS * DOWN;
constexpr int THREADS = TEAM * SLICES, SLICE_DEPTH = CHUNK / SLICES;
constexpr int QUAD = 4;  // floats in one access to shared memory, and the padding of a line there
constexpr int SUMS_PITCH = COLUMNS + QUAD;

// One operand's part of a chunk: LINES rows or columns. Its vectors run along the depth, or across the lines.
template <class Source, int LINES, int WIDTH, bool ALONG_DEPTH> struct Panel {
  static constexpr int PITCH = LINES + QUAD, PIECES = LINES * CHUNK / WIDTH, PASSES = ceil_div(PIECES, THREADS);
  // Lanes side by side along the depth: enough to fill a memory sector, too few to meet in a bank.
  static constexpr int RUN = lesser(CHUNK / WIDTH, WIDTH == 1 ? 8 : 4);
  float* shared;  // [CHUNK][PITCH]
  typename Source::Packed packed[PASSES];

  static INLINE u32 piece(int pass) { return pass * THREADS + threadIdx.x % THREADS; }
  static INLINE int line(u32 piece) { return ALONG_DEPTH ? piece / RUN % LINES : piece * WIDTH % LINES; }
  static INLINE int step(u32 piece) {
    return ALONG_DEPTH ? (piece / (RUN * LINES) * RUN + piece % RUN) * WIDTH : piece * WIDTH / LINES;
  }

  template <class Load> INLINE void fetch(int first_step, Load load) {
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++)
      if (piece(pass) < PIECES) packed[pass] = load(line(piece(pass)), first_step + step(piece(pass)));
  }

  INLINE void share() const {
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
      if (piece(pass) >= PIECES) break;
      float values[WIDTH];
      Source::unpack(packed[pass], values);
      float* to = shared + step(piece(pass)) * PITCH + line(piece(pass));
      if constexpr (ALONG_DEPTH) {
#pragma unroll
        for (int i = 0; i < WIDTH; i++) to[i * PITCH] = values[i];
      } else {
        store_vector(to, values);
      }
    }
  }

  // A thread's lines come in quads, spread so that neighbouring threads read neighbouring quads.
  template <int QUADS> INLINE void read(float (&values)[QUADS][QUAD], int step, int thread) const {
#pragma unroll
    for (int i = 0; i < QUADS; i++) load_vector(values[i], shared + step * PITCH + i * (LINES / QUADS) + thread * QUAD);
  }
};

// Leaves each team's sums in shared memory. A loader takes a line of the tile and a step of the depth, and gives the
// vector there, or zeros outside the matrix.
template <class LeftPanel, class RightPanel, class LoadLeft, class LoadRight>
INLINE void multiply_tile(int depth, LoadLeft load_left, LoadRight load_right) {
  constexpr int ROW_QUADS = THREAD_ROWS / QUAD, COLUMN_QUADS = THREAD_COLUMNS / QUAD;
  float* shared = (float*)shared_memory();
  LeftPanel left{shared};
  RightPanel right{shared + CHUNK * LeftPanel::PITCH};
  const int across = threadIdx.x % ACROSS, down = threadIdx.x / ACROSS % DOWN, slice = threadIdx.x / TEAM % SLICES;
  float sums[THREAD_ROWS][COLUMN_QUADS][QUAD] = {};

#pragma unroll 1
  for (int next = 0;; next += CHUNK) {
    if (next < depth) left.fetch(next, load_left), right.fetch(next, load_right);
    if (next > 0) {
#pragma unroll 4
      for (int step = 0; step < SLICE_DEPTH; step++) {
        float a[ROW_QUADS][QUAD], b[COLUMN_QUADS][QUAD];
        left.read(a, slice * SLICE_DEPTH + step, down);
        right.read(b, slice * SLICE_DEPTH + step, across);
#pragma unroll
        for (int i = 0; i < THREAD_ROWS; i++)
#pragma unroll
          for (int j = 0; j < THREAD_COLUMNS; j++)
            sums[i][j / QUAD][j % QUAD] += a[i / QUAD][i % QUAD] * b[j / QUAD][j % QUAD];
      }
      sync_block();
    }
    if (next >= depth) break;
    left.share(), right.share();
    sync_block();
  }

#pragma unroll
  for (int i = 0; i < THREAD_ROWS; i++) {
    float* row = shared + (slice * ROWS + i / QUAD * DOWN * QUAD + down * QUAD + i % QUAD) * SUMS_PITCH;
#pragma unroll
    for (int j = 0; j < COLUMN_QUADS; j++) store_vector(row + (j * ACROSS + across) * QUAD, sums[i][j]);
  }
  sync_block();
}

// Adds up the teams' sums, and calls `finish(values, row, column)` for each OUTPUT_WIDTH columns of a row.
template <class Finish> INLINE void finish_tile(Finish finish) {
  constexpr int VECTORS = COLUMNS / OUTPUT_WIDTH;
#pragma unroll 2
  for (u32 index = threadIdx.x; index < ROWS * VECTORS; index += THREADS) {
    const int row = WRITES_DOWN ? index % ROWS : index / VECTORS;
    const int column = (WRITES_DOWN ? index / ROWS : index % VECTORS) * OUTPUT_WIDTH;
    float total[OUTPUT_WIDTH] = {};
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++) {
      float part[OUTPUT_WIDTH];
      load_vector(part, (const float*)shared_memory() + (slice * ROWS + row) * SUMS_PITCH + column);
#pragma unroll
      for (int i = 0; i < OUTPUT_WIDTH; i++) total[i] += part[i];
    }
    finish(total, row, column);
  }
}
