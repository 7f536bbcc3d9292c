// Values to bytes, and the sample that the cut points come from.

// A thread owns a row. `found[0]` counts the sampled rows, and they follow in any order.
KERNEL(BLOCK_THREADS) list_sampled_rows(i64 n_rows, u64 largest_key, i64 capacity, Out<i32> found) {
  i64 row = thread_in_grid();
  if (row >= n_rows || mix((u64)row) > largest_key) return;
  i32 position = add_atomically(found[0], 1);
  if (position < capacity) found[1 + position] = (i32)row;
}

// A thread owns a cell. `columns` gets the shape (features, rows), ready for sorting.
KERNEL(BLOCK_THREADS) gather_columns(In<u8> cells, i32 cell_type, i64 row_step, In<i64> column_starts,
                                     In<i32> chosen_rows, i32 has_chosen_rows, i64 n_rows, i64 n_features,
                                     i64 first_row, i64 column_length, Out<f64> columns) {
  CellTable table{cells, cell_type, row_step, column_starts, chosen_rows, has_chosen_rows};
  i64 row = thread_in_grid() / n_features, feature = thread_in_grid() % n_features;
  if (row >= n_rows) return;
  f64 value = table.value_at(table.row_start(row) + column_starts[feature]);
  if (value != value) value = __longlong_as_double(0x7ff8000000000000ll);  // a radix sort puts -NaN first
  columns[feature * column_length + first_row + row] = value;
}

// A block owns `block_rows` rows of a tile of features, and a thread one feature in some of the rows.
// The tile's edges lie edge by edge in shared memory, so that the threads of a half-warp search
// their features without bank conflicts.
KERNEL(BLOCK_THREADS) bin_cells(In<u8> cells, i32 cell_type, i64 row_step, In<i64> column_starts,
                                In<i32> chosen_rows, i32 has_chosen_rows, i64 n_rows, i64 n_features,
                                i64 first_row, i64 block_rows, In<f64> edges, In<i64> n_bins, In<u8> lossless,
                                In<i64> features, i64 row_bytes, Out<u8> binned, Out<u8> missed_rows,
                                Out<u8> missed_features) {
  SHARED(u64, tile_edges, BYTE_VALUES * BIN_TILE_FEATURES);
  CellTable table{cells, cell_type, row_step, column_starts, chosen_rows, has_chosen_rows};
  constexpr int ROWS_AT_ONCE = BLOCK_THREADS / BIN_TILE_FEATURES;
  i64 n_tiles = (n_features + BIN_TILE_FEATURES - 1) / BIN_TILE_FEATURES;
  int column = threadIdx.x % BIN_TILE_FEATURES, row_lane = threadIdx.x / BIN_TILE_FEATURES;
  i64 index = blockIdx.x % n_tiles * BIN_TILE_FEATURES + column;

  Out<u64> keys = tile_edges + column;
  if (index < n_features)
    for (int edge = row_lane; edge < BYTE_VALUES; edge += ROWS_AT_ONCE)
      keys[edge * BIN_TILE_FEATURES] = ordered_key(edges[index * BYTE_VALUES + edge]);
  __syncthreads();
  if (index >= n_features) return;

  i64 column_start = column_starts[index], feature = features[index];
  int missing_bin = (int)n_bins[index];
  bool check = lossless[index];
  i64 begin = blockIdx.x / n_tiles * block_rows, end = min(begin + block_rows, n_rows);
  for (i64 row = begin + row_lane; row < end; row += ROWS_AT_ONCE) {
    u64 key = ordered_key(table.value_at(table.row_start(row) + column_start));
    int bin = 0;
#pragma unroll
    for (int step = BYTE_VALUES / 2; step; step /= 2)
      if (keys[(bin + step - 1) * BIN_TILE_FEATURES] < key) bin += step;
    binned[(first_row + row) * row_bytes + feature] = (u8)(key == NAN_KEY ? missing_bin : bin);
    if (check && key != NAN_KEY && keys[bin * BIN_TILE_FEATURES] != key) {
      missed_rows[first_row + row] = 1;
      missed_features[index] = 1;
    }
  }
}
