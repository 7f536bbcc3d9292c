// Before only its drawn features are counted, a large node finds which vary in it, and draws among those.
// The twin of gputree/backends/draws.py.

RECORD Variation {
  Out<u8> varies;         // (buffers, features); all zero between levels
  In<i64> column_starts;  // these two are given if some features share bytes; see gputree/backends/sharing.py
  In<i32> slot_features;
  i32 n_columns, n_own_columns;
};

// A warp owns some pieces of the jobs' rows, and a lane some columns. Where a byte differs from that of the
// node's first row, the owners of both vary.
KERNEL(BLOCK_THREADS) mark_varying(Growth work, Variation found) {
  u64 list_size = work.tally->jobs;
  each_part(work.jobs, list_size, warp_pieces(list_size), [&](int job, i64 start, int n_rows) {
    Out<u8> varies = found.varies + (i64)work.jobs[job].buffer * work.n_features;
    auto byte_at = [&](i64 place, int column) {
      return (int)read_only(work.binned, work.rows[place] * work.row_bytes + column);
    };
    auto mark = [&](int column, int byte) {
      int feature = is_given(found.slot_features) ? found.slot_features[found.column_starts[column] + byte] : column;
      if (feature != NO_FEATURE) varies[feature] = 1;
    };
    for (int column = lane(); column < found.n_columns; column += WARP_LANES) {
      int first = byte_at(work.jobs[job].run.start, column);
      bool differs = false;
      for (i64 place = start; place < start + n_rows && !(differs && column < found.n_own_columns); ++place)
        if (int byte = byte_at(place, column); byte != first) {
          differs = true;
          mark(column, byte);
        }
      if (differs) mark(column, first);
    }
  });
}

// A warp owns a large node, and a lane a position of its order.
KERNEL(BLOCK_THREADS) draw_features(Growth work, Variation found) {
  for (i64 item = warp_in_grid(); item < work.tally->n_large; item += grid_warps()) {
    int index = work.large[item], n_drawn = 0;
    const Node& node = work.nodes[index];
    Out<u8> varies = found.varies + (i64)node.buffer * work.n_features;
    Out<i64> drawn = work.drawn_in(node.buffer);
    for (int first = 0; first < work.tree_features && n_drawn < work.max_features; first += WARP_LANES) {
      int feature = work.feature_at(node, min(first + lane(), work.tree_features - 1));
      bool is_drawn = first + lane() < work.tree_features && varies[feature] && work.may_use(index, feature);
      u32 mask = __ballot_sync(ALL_LANES, is_drawn);
      int turn = n_drawn + set_before_lane(mask);
      if (is_drawn && turn < work.max_features) drawn[turn] = feature;
      n_drawn += __popc(mask);
    }
    for (int turn = n_drawn + lane(); turn < work.max_features; turn += WARP_LANES) drawn[turn] = NO_FEATURE;
    __syncwarp();  // the marks have been read
    for (int feature = lane(); feature < work.n_features; feature += WARP_LANES) varies[feature] = 0;
  }
}

// In stepwise growth the host draws. A thread owns a feature of a job, whose buffer is its number.
KERNEL(BLOCK_THREADS) list_constant_bins(Growth work, Variation found, Out<i16> constant_bins) {
  for (i64 item = thread_in_grid(); item < (i64)n_items(work.tally->jobs) * work.n_features; item += grid_threads()) {
    i64 first_row = work.rows[work.jobs[item / work.n_features].run.start];
    constant_bins[item] = (i16)(found.varies[item] ? VARIES : work.bin_at(first_row, (int)(item % work.n_features)));
  }
}
