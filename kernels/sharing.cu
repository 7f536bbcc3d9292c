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

// A table in which column i is feature i, and those of its features that might share bytes.
RECORD Sharers {
  In<u8> binned;
  In<i64> n_value_bins;
  In<i32> sharers;
  i64 n_rows, row_bytes;
  i32 n_sharers;

  DEVICE int bin_at(i64 row, i64 sharer) const { return read_only(binned, row * row_bytes + sharers[sharer]); }
};

// Among the rows that lie `row_step` apart. A warp owns a feature, and a lane the count of one of its bins.
KERNEL(BLOCK_THREADS) find_commonest_bins(Sharers table, i64 row_step, Out<u8> commonest, Out<i32> n_in_commonest) {
  for (i64 sharer = warp_in_grid(); sharer < table.n_sharers; sharer += grid_warps()) {
    int count = 0, missing_bin = (int)table.n_value_bins[table.sharers[sharer]];
    for (i64 first = 0; first < table.n_rows; first += WARP_LANES * row_step) {
      i64 row = first + lane() * row_step;
      int found = row < table.n_rows ? table.bin_at(row, sharer) : -1;
      for (int bin = 0; bin <= missing_bin; ++bin) {
        int n_found = __popc(__ballot_sync(ALL_LANES, found == bin));
        if (bin == lane()) count += n_found;
      }
    }
    int best = warp_max(count * WARP_LANES + lane());
    if (lane()) continue;
    commonest[sharer] = (u8)(best % WARP_LANES);
    n_in_commonest[sharer] = best / WARP_LANES;
  }
}

static_assert(SHARING_WINDOW == WARP_LANES * WARP_LANES, "a word of bits for each lane");

// For each feature: a bit for each of its window that leaves its commonest bin in a row where it does too, and
// its number of codes in use. Both are zero beforehand. A warp owns a window of a row.
// Nearly every row brings nothing new, so a plain load spares it the atomics. A stale one only costs them.
KERNEL(BLOCK_THREADS) find_conflicts(Sharers table, In<u8> commonest, Out<u32> conflicts, Out<i32> n_codes) {
  i64 n_windows = (table.n_sharers + SHARING_WINDOW - 1) / SHARING_WINDOW;
  for (i64 item = warp_in_grid(); item < table.n_rows * n_windows; item += grid_warps()) {
    int first = (int)(item % n_windows) * SHARING_WINDOW;
    int n_words = min((table.n_sharers - first + WARP_LANES - 1) / WARP_LANES, WARP_LANES);
    u32 coded = 0;  // this lane's word of the window
    for (int word = 0; word < n_words; ++word) {
      int sharer = first + word * WARP_LANES + lane(), codes_needed = 0;
      if (sharer < table.n_sharers) {
        int bin = table.bin_at(item / n_windows, sharer), common = commonest[sharer];
        codes_needed = bin == common ? 0 : bin + (bin < common);
        if (codes_needed > n_codes[sharer]) atomicMax(&n_codes[sharer], codes_needed);
      }
      u32 bits = __ballot_sync(ALL_LANES, codes_needed > 0);
      if (word == lane()) coded = bits;
    }
    for (int word = 0; word < n_words; ++word)
      for (u32 bits = __shfl_sync(ALL_LANES, coded, word); coded && bits; bits &= bits - 1) {
        u32& known = conflicts[(first + word * WARP_LANES + __ffs(bits) - 1ll) * WARP_LANES + lane()];
        if (coded & ~known) atomicOr(&known, coded);
      }
  }
}

// A thread owns some cells of the table in which column i is feature i.
KERNEL(BLOCK_THREADS) share_cells(SharedTable to, In<u8> binned, i64 n_rows, i64 row_bytes) {
  for (i64 cell = thread_in_grid(); cell < n_rows * to.n_features; cell += grid_threads()) {
    i64 row = cell / to.n_features, feature = cell - row * to.n_features;
    FeaturePlace place = to.feature_places[feature];
    int bin = binned[row * row_bytes + feature];
    if (bin != place.common)
      to.shared_cells[row * to.shared_row_bytes + place.column] = (u8)(place.first_slot + bin - (bin > place.common));
  }
}
