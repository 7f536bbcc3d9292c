// Write a binned table whose features share bytes; see gputree/backends/sharing.py.

// Its bytes are zero beforehand.
RECORD SharedTable {
  Out<u8> shared_cells;
  In<FeaturePlace> feature_places;
  i64 shared_row_bytes;
  i32 n_features;
};

// From `ColumnLists` in gputree/backends/cpu/table/lists.py. A thread owns some entries. No two have one byte.
KERNEL(BLOCK_THREADS) write_codes(SharedTable to, In<i64> starts, In<i32> rows, In<u8> codes) {
  for (i64 entry = thread_in_grid(); entry < starts[to.n_features]; entry += grid_threads()) {
    int feature = count_leading(to.n_features, [&](int other) { return starts[other + 1] <= entry; });
    FeaturePlace place = to.feature_places[feature];
    to.shared_cells[rows[entry] * to.shared_row_bytes + place.column] = (u8)(place.first_slot + codes[entry]);
  }
}
