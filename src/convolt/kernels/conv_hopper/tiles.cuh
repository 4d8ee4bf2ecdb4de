// Which output pixels and channels a tile covers. The constants come from `tiling.py`, which explains them.
enum { LINEAR, PATCH, STRIP };

constexpr int TILE_ROWS = WARPGROUPS * BLOCKS * 64, TEAM_THREADS = WARPGROUPS * 128;
constexpr int TAPS = TAPS_Y * TAPS_X, ROW_BYTES = CHUNK * 2;
constexpr int OWN_CHUNKS = CHUNKS / SPLIT, OWN_COLUMNS = TILE_COLUMNS / SPLIT;
constexpr int GROUP_TILES = ceil_div(GROUP_OUTPUTS, TILE_COLUMNS), COLUMN_TILES = GROUPS * GROUP_TILES;

// In a patch, each block of 64 rows is 8 x 8 pixels: warpgroups lie side by side, and their blocks go down.
constexpr int PATCH_WIDTH = 8 * WARPGROUPS, PATCH_HEIGHT = 8 * BLOCKS,
              PATCH_PITCH = PATCH_WIDTH + (TAPS_X - 1) * DILATION_X;

struct Geometry {
  Divisor across, down;      // of an image: in patches, or else in the positions that the walk visits
  int batch, height, width;  // of the convolution's result
  int output_height, output_width, crop_top, crop_left;  // where that is spread over phases
  int input_height, input_width, pad_top, pad_left;
  int tiles;
};

struct Pixel {
  int n, y, x;
  INLINE Pixel(int n, int y, int x) : n(n), y(y), x(x) {}
  INLINE Pixel(const Geometry& geometry, int position) {
    x = geometry.across.peel(position);
    y = geometry.down.peel(position);
    n = position;
  }
  INLINE bool is_output(const Geometry& geometry) const {
    return n < geometry.batch && y < geometry.height && x < geometry.width;
  }
};

struct Tile {
  int index, group, column;  // `column` counts within the group
  INLINE Tile(u32 number)
      : index(number / COLUMN_TILES),
        group(number % COLUMN_TILES / GROUP_TILES),
        column(number % GROUP_TILES * TILE_COLUMNS) {}

  INLINE Pixel origin(const Geometry& geometry) const {
    if (WALK != PATCH) return Pixel(geometry, index * TILE_ROWS);
    const Pixel patch(geometry, index);
    return Pixel(patch.n, patch.y * PATCH_HEIGHT, patch.x * PATCH_WIDTH);
  }
  INLINE Pixel output_pixel(const Geometry& geometry, int warpgroup, int block, int row) const {
    if (WALK != PATCH) return Pixel(geometry, index * TILE_ROWS + (warpgroup * BLOCKS + block) * 64 + row);
    const Pixel corner = origin(geometry);
    return Pixel(corner.n, corner.y + 8 * block + row / 8, corner.x + 8 * warpgroup + row % 8);
  }
};

// The blocks of a cluster share each tile, and each takes its own range of the input channels.
INLINE int first_tile() { return blockIdx.x / SPLIT; }
INLINE int tile_step() { return gridDim.x / SPLIT; }
INLINE int split_rank() { return blockIdx.x % SPLIT; }

using PixelRing = Ring<PIXEL_SLOTS, round_up(LOADED_ROWS* ROW_BYTES, 1024)>;
constexpr int TAP_BYTES = TILE_COLUMNS * ROW_BYTES;
using FilterRing = Ring<FILTER_SLOTS, SLOT_TAPS * TAP_BYTES>;

// Slots of each ring that one tile goes through. Filters that fit whole are loaded once and kept.
constexpr int PIXEL_STEPS = OWN_CHUNKS * (WALK == LINEAR ? TAPS : 1), FILTER_STEPS = OWN_CHUNKS * TAPS / SLOT_TAPS;
constexpr bool FILTERS_STAY = FILTER_SLOTS == FILTER_STEPS;
