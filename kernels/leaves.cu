// Passes over the exact targets of regression nodes. In both, a warp owns a piece of a node.

// `ranges`, zero beforehand, gets each node's smallest key, inverted, and its largest.
KERNEL(BLOCK_THREADS) target_ranges(In<i64> pieces, i64 n_pieces, In<i32> rows, In<f64> exact, Out<u64> ranges) {
  if (warp_in_grid() >= n_pieces) return;
  In<i64> piece = pieces + warp_in_grid() * PIECE_WIDTH;
  u64 lowest = NAN_KEY, highest = 0;
  for (i64 position = lane(); position < piece[PIECE_COUNT]; position += WARP_LANES) {
    u64 key = ordered_key(exact[rows[piece[PIECE_START] + position]]);
    lowest = min(lowest, key);
    highest = max(highest, key);
  }
  lowest = warp_min(lowest);
  highest = warp_max(highest);
  if (lane() < 2) atomicMax(&ranges[2 * piece[PIECE_OWNER] + lane()], lane() ? highest : ~lowest);
}

// The twin of `weighted_units` in gputree/core/targets.py.
DEVICE i64 weighted_units(f64 value, i64 weight, bool whole_weights) {
  return whole_weights ? __double2ll_rn(value) * weight : __double2ll_rn(value * (f64)weight);
}

// `scales` holds each leaf's `LeafScales`. `moments`, zero beforehand, gets its two sums.
KERNEL(BLOCK_THREADS) target_moments(In<i64> pieces, i64 n_pieces, In<i32> rows, In<f64> exact, In<i64> weights,
                                     i64 table_rows, i64 tree_step, i32 whole_weights, In<f64> scales,
                                     Out<i64> moments) {
  if (warp_in_grid() >= n_pieces) return;
  In<i64> piece = pieces + warp_in_grid() * PIECE_WIDTH;
  In<f64> scale = scales + 4 * piece[PIECE_OWNER];
  f64 shrink = scale[0], origin = scale[1], stretch = scale[2], unit = scale[3];
  i64 total = 0, total_square = 0, own = tree_start(piece[PIECE_START], table_rows, tree_step);
  for (i64 position = lane(); position < piece[PIECE_COUNT]; position += WARP_LANES) {
    i64 row = rows[piece[PIECE_START] + position], weight = WEIGHTED ? weights[own + row] : 1;
    f64 scaled = (exact[row] * shrink - origin) * stretch;
    total += weighted_units(scaled * unit, weight, whole_weights);
    total_square += weighted_units(scaled * scaled * unit, weight, whole_weights);
  }
  total = warp_sum(total);
  total_square = warp_sum(total_square);
  if (lane() < 2) add_atomically(moments[2 * piece[PIECE_OWNER] + lane()], lane() ? total_square : total);
}
