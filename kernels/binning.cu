// Values to bytes, and the samples that the cut points come from; see gputree/backends/binning.py.

// Where a lossless column held a value that has no bin yet. All zero beforehand.
RECORD Misses {
  Out<u32> missed_rows;  // a bit for each row
  Out<i32> n_missed_rows;
  Out<u8> missed_features;
};

// A thread owns some rows. `sampled[0]` counts the sampled ones, and they follow in any order. If
// `missed_rows` is given, only those are sampled, by keys that are new in each attempt.
KERNEL(BLOCK_THREADS) list_sampled_rows(i64 n_rows, u64 largest_key, i64 capacity, Out<i32> sampled,
                                        In<u32> missed_rows, u64 attempt) {
  for (i64 row = thread_in_grid(); row < n_rows; row += grid_threads()) {
    u64 key = mix((u64)row);
    if (is_given(missed_rows)) {
      if (!(missed_rows[row / 32] >> row % 32 & 1)) continue;
      key = mix(key + attempt);
    }
    if (key > largest_key) continue;
    i32 position = add_atomically(sampled[0], 1);
    if (position < capacity) sampled[1 + position] = (i32)row;
  }
}

// The samples of some features, as ordered keys in the shape (columns, column_length). Unused places hold
// NAN_KEY. When columns are cut again, their first `n_earlier` places are for their earlier samples.
RECORD Sample {
  Out<u64> keys;
  In<i64> features;
  i32 n_columns, column_length, n_earlier;
};

// A thread owns some places of the earlier samples.
KERNEL(BLOCK_THREADS) repeat_samples(Sample sample, CutPoints cuts) {
  for (i64 item = thread_in_grid(); item < (i64)sample.n_columns * sample.n_earlier; item += grid_threads()) {
    i64 column = item / sample.n_earlier, place = item % sample.n_earlier, feature = sample.features[column];
    int n_values = (int)cuts.n_value_bins[feature];
    Out<i32> run_ends = cuts.run_ends + cuts.edge_starts[feature];
    int bin = count_leading(n_values, [&](int earlier) { return run_ends[earlier] <= place; });
    if (bin < n_values) sample.keys[column * sample.column_length + place] = ordered_key(cuts.edges_of(feature)[bin]);
  }
}

// A thread owns some cells: of the rows in `sampled` if that is given, else of all. A value that the
// earlier sample has is left out.
KERNEL(BLOCK_THREADS) gather_samples(CellTable table, In<i32> sampled, Sample sample, CutPoints cuts) {
  i64 n_rows = is_given(sampled) ? min(sampled[0], sample.column_length - sample.n_earlier) : table.n_rows;
  for (i64 cell = thread_in_grid(); cell < n_rows * sample.n_columns; cell += grid_threads()) {
    i64 place = cell / sample.n_columns, column = cell % sample.n_columns;
    f64 value =
        table.value_at(table.row_start(is_given(sampled) ? sampled[1 + place] : place) + table.column_starts[column]);
    if (sample.n_earlier) {
      Out<f64> edges = cuts.edges_of(sample.features[column]);
      int n_values = (int)cuts.n_value_bins[sample.features[column]];
      if (edges[count_leading(n_values, [&](int bin) { return edges[bin] < value; })] == value) continue;
    }
    sample.keys[column * sample.column_length + sample.n_earlier + table.first_row + place] = ordered_key(value);
  }
}

// Where the bytes of a table's columns go.
RECORD BinnedColumns {
  Out<u8> binned;
  In<i64> features;
  i64 row_bytes, block_rows;
  i32 n_columns;
};

// A block owns `block_rows` rows of a tile of features, and a thread one feature in some of the rows.
// The tile's edges lie edge by edge in shared memory, so that the threads of a half-warp search
// their features without bank conflicts.
KERNEL(BLOCK_THREADS) bin_cells(CellTable table, CutPoints cuts, BinnedColumns to, Misses misses) {
  SHARED(u64, tile_edges, BYTE_VALUES * BIN_TILE_FEATURES);
  constexpr int ROWS_AT_ONCE = BLOCK_THREADS / BIN_TILE_FEATURES;
  i64 n_tiles = (to.n_columns + BIN_TILE_FEATURES - 1) / BIN_TILE_FEATURES;
  int column = threadIdx.x % BIN_TILE_FEATURES, row_lane = threadIdx.x / BIN_TILE_FEATURES;
  i64 index = blockIdx.x % n_tiles * BIN_TILE_FEATURES + column;
  i64 feature = index < to.n_columns ? to.features[index] : -1;

  Out<u64> keys = tile_edges + column;
  int missing_bin = feature < 0 ? 0 : (int)cuts.n_value_bins[feature];
  if (feature >= 0)
    for (int edge = row_lane; edge < BYTE_VALUES; edge += ROWS_AT_ONCE)
      keys[edge * BIN_TILE_FEATURES] = edge < missing_bin ? ordered_key(cuts.edges_of(feature)[edge]) : NAN_KEY;
  __syncthreads();
  if (feature < 0) return;

  i64 column_start = table.column_starts[index];
  bool check = cuts.lossless[feature];
  i64 begin = blockIdx.x / n_tiles * to.block_rows, end = min(begin + to.block_rows, table.n_rows);
  for (i64 row = begin + row_lane; row < end; row += ROWS_AT_ONCE) {
    u64 key = ordered_key(table.value_at(table.row_start(row) + column_start));
    int bin = 0;
#pragma unroll
    for (int step = BYTE_VALUES / 2; step; step /= 2)
      if (keys[(bin + step - 1) * BIN_TILE_FEATURES] < key) bin += step;
    i64 table_row = table.first_row + row;
    to.binned[table_row * to.row_bytes + feature] = (u8)(key == NAN_KEY ? missing_bin : bin);
    if (check && key != NAN_KEY && keys[bin * BIN_TILE_FEATURES] != key) {
      u32 bit = 1u << table_row % 32;
      if (!(atomicOr(&misses.missed_rows[table_row / 32], bit) & bit)) add_atomically(misses.n_missed_rows[0], 1);
      misses.missed_features[index] = 1;
    }
  }
}
