// A mobile network's block. The block's weights stay in shared memory, and each warpgroup takes its own tiles of
// 8 x 8 outputs through all three layers, CHUNK of the wide channels at a time. All three run on the tensor cores:
// a depthwise tap is a diagonal matrix, which wastes products but leaves the other units to the epilogues.
//
// Activations are planes of 16-byte cells, a cell for each pixel of the patch under the tile. At stride 2 a line's
// even pixels come before its odd ones, so that the eight under any tap are neighbours.
constexpr int SIDE = 7 * STRIDE + 3, EVEN_PIXELS = ceil_div(SIDE, STRIDE), PATCH_BLOCKS = ceil_div(SIDE * SIDE, 64);
constexpr int PATCH_PLANE = PATCH_BLOCKS * 64 * 16, TILE_PLANE = 64 * 16, DEPTH = round_up(INPUTS, 16);

// Shared memory: the constants as `packing.py` lays them out, a barrier, then each warpgroup's three buffers.
constexpr int DIAGONALS_AT = EXPANDS ? WIDE * DEPTH * 2 : 0, PROJECTION_AT = DIAGONALS_AT + WIDE * 9 * 32;
constexpr int VECTORS_AT = PROJECTION_AT + WIDE * COLUMNS * 2, TEAMS_AT = CONSTANT_BYTES + 128;
constexpr int EXPANDED_AT = DEPTH / 8 * PATCH_PLANE, FILTERED_AT = EXPANDED_AT + (EXPANDS ? CHUNK / 8 * PATCH_PLANE : 0);
static_assert(FILTERED_AT + CHUNK / 8 * TILE_PLANE == TEAM_BYTES, "arrangement.py counts shared memory differently");

struct Geometry {
  Divisor across, down;  // tiles of an image
  int tiles, input_height, input_width, height, width, pad_top, pad_left;
};

struct Tile {
  int n, y, x;
  INLINE Tile(const Geometry& geometry, int number) {
    x = 8 * geometry.across.peel(number);
    y = 8 * geometry.down.peel(number);
    n = number;
  }
};

// The input pixel that a cell of the patch holds.
struct Source {
  int y, x;
  bool exists;
  INLINE Source(const Geometry& geometry, const Tile& tile, u32 cell)
      : y(tile.y * STRIDE - geometry.pad_top + cell / SIDE),
        x(tile.x * STRIDE - geometry.pad_left + cell % SIDE % EVEN_PIXELS * STRIDE + cell % SIDE / EVEN_PIXELS),
        exists(cell < SIDE * SIDE && u32(y) < geometry.input_height && u32(x) < geometry.input_width) {}
};

struct Team {
  const Geometry& geometry;
  char* memory;
  int index, warp, lane;

  INLINE u32 constants() const { return shared_address(shared_memory()); }
  INLINE u32 buffer(int at) const { return shared_address(memory) + at; }
  INLINE void publish() const { fence_async(), sync_threads(1 + index, 128); }
  INLINE int row(int half) const { return 16 * warp + 8 * half + lane / 4; }
  INLINE const float* vectors(int channel) const {
    return (const float*)(shared_memory() + VECTORS_AT) + channel + lane % 4 * 2;
  }

  INLINE void fetch(const Image<Input>& input, const Tile& tile) const {
#pragma unroll
    for (int first = 0; first < SIDE * SIDE; first += 128) {
      const int cell = first + 32 * warp + lane;
      const Source source(geometry, tile, cell);
      const Input* from = input.pixel(tile.n, source.y, source.x);
#pragma unroll
      for (int plane = 0; plane < INPUTS / 8; plane++) {
        auto* to = (Vector<half, 8>*)(memory + plane * PATCH_PLANE) + cell;
        if (source.exists && INPUT_IS_PIXELS) copy_async<16>(shared_address(to), from + 8 * plane);
        else if (source.exists)
          for (int i = 0; i < 8; i++) to->items[i] = convert<half>(from[(8 * plane + i) * input.channel_stride]);
        else if (!EXPANDS && cell < SIDE * SIDE) *to = {};
      }
    }
  }

  // Sixteen channels of a thread's two rows go through an epilogue into two planes. A row that is not kept is zero.
  template <class Finish>
  INLINE void store_planes(u32 to, int plane_bytes, const float* sums, int channel, bool keep_first, bool keep_second,
                           Finish finish) const {
    u32 halves[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const float* constants = vectors(channel + i / 2 * 8);
      const u32 pair = pack_halves(finish(sums[2 * i], constants, 0), finish(sums[2 * i + 1], constants, 1));
      halves[i] = (i % 2 ? keep_second : keep_first) ? pair : 0;
    }
    store_matrices(to + lane / 16 * plane_bytes + (16 * warp + lane % 16) * 16, halves);
  }

  // `inside` has a bit for each of the thread's rows. The depthwise layer's padding is zeros after the activation.
  INLINE void expand(int channel, u32 inside) const {
    float sums[2][1][CHUNK / 2];
    const auto start = [&](int block) {
      pin(sums[block % 2]);
      mma_begin();
#pragma unroll
      for (int k = 0; k < DEPTH / 16; k++)
        mma(sums[block % 2][0], planar_operand(buffer(0), 128, PATCH_PLANE) + (2 * k * PATCH_PLANE + block * TILE_PLANE),
            planar_operand(constants(), 128, 16 * WIDE) + 16 * (2 * k * WIDE + channel), k > 0);
      mma_commit();
    };
#pragma unroll
    for (int first = 0; first < PATCH_BLOCKS; first += 2) {
      start(first);
      if (first + 1 < PATCH_BLOCKS) start(first + 1);
      mma_wait<0>();
#pragma unroll
      for (int block = first; block < lesser(first + 2, PATCH_BLOCKS); block++) {
        pin(sums[block % 2]);
#pragma unroll
        for (int j = 0; j < CHUNK / 16; j++)
          store_planes(buffer(EXPANDED_AT + 2 * j * PATCH_PLANE + block * TILE_PLANE), PATCH_PLANE,
                       sums[block % 2][0] + 8 * j, channel + 16 * j, inside >> 2 * block & 1, inside >> 2 * block & 2,
                       AfterExpansion());
      }
    }
    publish();
  }

  INLINE void filter(int channel) const {
    const u32 patch = buffer(EXPANDS ? EXPANDED_AT : channel / 8 * PATCH_PLANE);
    float sums[CHUNK / 16][8];
    pin(sums);
    mma_begin();
#pragma unroll
    for (int tap = 0; tap < 9; tap++)
#pragma unroll
      for (int j = 0; j < CHUNK / 16; j++) {
        const int cell = tap / 3 * SIDE + tap % 3 % STRIDE * EVEN_PIXELS + tap % 3 / STRIDE;
        mma(sums[j], planar_operand(patch, 16 * STRIDE * SIDE, PATCH_PLANE) + (2 * j * PATCH_PLANE + 16 * cell),
            planar_operand(constants() + DIAGONALS_AT + channel * 9 * 32, 128, 256) + (9 * j + tap) * 512, tap > 0);
      }
    mma_commit();
    mma_wait<0>();
    pin(sums);
    if (!EXPANDS) sync_threads(1 + index, 128);  // the last projection has read the buffer
#pragma unroll
    for (int j = 0; j < CHUNK / 16; j++)
      store_planes(buffer(FILTERED_AT + 2 * j * TILE_PLANE), TILE_PLANE, sums[j], channel + 16 * j, true, true,
                   AfterDepthwise());
    publish();
  }

  INLINE void project(float (&sums)[1][COLUMNS / 2], int channel) const {
    pin(sums);
    mma_begin();
#pragma unroll
    for (int k = 0; k < CHUNK / 16; k++)
      mma(sums[0], planar_operand(buffer(FILTERED_AT), 128, TILE_PLANE) + 2 * k * TILE_PLANE,
          planar_operand(constants() + PROJECTION_AT + channel * COLUMNS * 2, 128, 16 * COLUMNS) + 32 * k * COLUMNS,
          channel > 0 || k > 0);
    mma_commit();
    mma_wait<0>();
    pin(sums);
  }

  INLINE void write(const Image<Output>& output, const Image<Residual>& residual, const Tile& tile,
                    const float (&sums)[COLUMNS / 2]) const {
    const int x = tile.x + lane / 4, channel = lane % 4 * 2;
    float results[2][OUTPUTS / 8][2] = {};
#pragma unroll
    for (int half = 0; HAS_RESIDUAL && half < 2; half++) {  // all loads come before the first store
      const int y = lesser(tile.y + 2 * warp + half, geometry.height - 1);
      const Residual* from = residual.pixel(tile.n, y, lesser(x, geometry.width - 1));
#pragma unroll
      for (int j = 0; j < OUTPUTS / 8; j++)
        if (USES_PAIRS) load_vector(results[half][j], from + channel + 8 * j);
        else
          for (int i = 0; i < 2; i++)
            results[half][j][i] = convert<float>(from[(channel + 8 * j + i) * residual.channel_stride]);
    }
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const int y = tile.y + 2 * warp + half;
      const bool exists = y < geometry.height && x < geometry.width;
      Output* to = output.pixel(tile.n, y, x);
#pragma unroll
      for (int j = 0; j < OUTPUTS / 8; j++) {
        float(&pair)[2] = results[half][j];
#pragma unroll
        for (int i = 0; i < 2; i++) pair[i] = AfterProjection()(sums[4 * j + 2 * half + i], vectors(8 * j), i, pair[i]);
        if (USES_PAIRS) store_vector_if(exists, to + channel + 8 * j, pair);
        else if (exists)
          for (int i = 0; i < 2; i++) to[(channel + 8 * j + i) * output.channel_stride] = convert<Output>(pair[i]);
      }
    }
  }
};

KERNEL(128 * TEAMS, 1) separable(GRID_CONSTANT Image<Input> input, const char* constants,
                                 GRID_CONSTANT Image<Residual> residual, GRID_CONSTANT Image<Output> output,
                                 GRID_CONSTANT Geometry geometry) {
  const int warp = shuffle(int(threadIdx.x / 32), 0);
  const Team team{geometry, shared_memory() + TEAMS_AT + warp / 4 * TEAM_BYTES, warp / 4, warp % 4, int(threadIdx.x % 32)};
  const u32 barrier = team.constants() + CONSTANT_BYTES;
  if (threadIdx.x == 0) {
    barrier_init(barrier, 1);
    fence_barrier_init();
    barrier_expect(barrier, CONSTANT_BYTES);
    load_bytes(team.constants(), constants, CONSTANT_BYTES, barrier);
  }
  for (int cell = threadIdx.x % 128; INPUTS < DEPTH && cell < PATCH_PLANE / 16; cell += 128)
    ((Vector<half, 8>*)(team.memory + INPUTS / 8 * PATCH_PLANE))[cell] = {};
  sync_block();
  wait_for_earlier_kernels();

  const int first = blockIdx.x + team.index * gridDim.x, step = TEAMS * gridDim.x;
  if (first < geometry.tiles) team.fetch(input, Tile(geometry, first));
  barrier_wait(barrier, 0);
  for (int number = first; number < geometry.tiles; number += step) {
    const Tile tile(geometry, number);
    u32 inside = 0;
#pragma unroll
    for (int i = 0; EXPANDS && i < 2 * PATCH_BLOCKS; i++)
      inside |= Source(geometry, tile, i / 2 * 64 + team.row(i % 2)).exists << i;
    wait_for_async_copies();
    team.publish();

    float sums[1][COLUMNS / 2];
#pragma unroll 1
    for (int channel = 0; channel < WIDE; channel += CHUNK) {
      const bool fetches = channel + CHUNK == WIDE && number + step < geometry.tiles;  // once the patch is read
      if (EXPANDS) team.expand(channel, inside);
      if (EXPANDS && fetches) team.fetch(input, Tile(geometry, number + step));
      team.filter(channel);
      if (!EXPANDS && fetches) team.fetch(input, Tile(geometry, number + step));
      team.project(sums, channel);
    }
    team.write(output, residual, tile, sums[0]);
  }
}
