// Stacks of matrix products. A place is the position in the stack, then the row and the column.

constexpr int ROW = RANK - 2, COLUMN = RANK - 1;

INLINE Place<RANK> in_matrix(Place<RANK> place, int row, int column) {
  place.at[ROW] = row, place.at[COLUMN] = column;
  return place;
}

KERNEL(THREADS, RESIDENT) matmul(Left left, Right right, Epilogue epilogue, Counter<RANK> tiles, int rows, int columns,
                                 int depth) {
  Place<RANK> tile;
  tiles.locate(blockIdx.x, tile.at);
  const int top = tile.at[ROW] * ROWS, first_column = tile.at[COLUMN] * COLUMNS;
  wait_for_earlier_kernels();

  multiply_tile<Panel<Left, ROWS, LEFT_WIDTH, LEFT_ALONG_DEPTH>, Panel<Right, COLUMNS, RIGHT_WIDTH, RIGHT_ALONG_DEPTH>>(
      depth,
      [&](int row, int step) {
        return top + row < rows && step < depth ? left.load(in_matrix(tile, top + row, step)) : Left::Packed{};
      },
      [&](int column, int step) {
        column += first_column;
        return column < columns && step < depth ? right.load(in_matrix(tile, step, column)) : Right::Packed{};
      });
  finish_tile([&](const float (&sums)[OUTPUT_WIDTH], int row, int column) {
    row += top, column += first_column;
    if (row < rows && column < columns) epilogue.finish(sums, in_matrix(tile, row, column));
  });
}
