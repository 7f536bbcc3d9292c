// Leaves that take a quantile of their rows' residuals. The twin of gputree/backends/renewal.py and
// gputree/core/quantiles.py. A round has one tree here.

RECORD Renewal {
  Out<i32> leaf_of_row;
  // For each node. The first three are zero beforehand.
  Out<i64> digit_sums;  // (nodes, 2^digit_bits)
  Out<u64> selected;
  Out<i64> deviations;
  Out<i64> ranks, leaf_weights;
  Out<f64> centres, units;
  f64 leaf_quantile, huber_delta;
  i32 n_nodes, digit_bits;
};

DEVICE f64 residual_of(const Boosting& boosting, const Outcomes& rows, i64 row) {
  return rows.exact[row] - boosting.scores[row];
}

// A thread owns some rows.
KERNEL(BLOCK_THREADS) note_leaves(Renewal renewal, Step step, i64 n_rows) {
  for (i64 row = thread_in_grid(); row < n_rows; row += grid_threads())
    renewal.leaf_of_row[row] = (i32)step.leaf_of(row, 0);
}

// Sums the weights by the digit at `shift`, where the higher ones are those selected. A thread owns some rows.
KERNEL(BLOCK_THREADS) count_residual_digits(Renewal renewal, Boosting boosting, Outcomes rows, i32 shift) {
  int n_digits = 1 << renewal.digit_bits;
  total_into(GlobalTile{renewal.digit_sums, n_digits}, n_digits, renewal.n_nodes, [&](auto tile) {
    for (i64 row = thread_in_grid(); row < rows.n_rows; row += grid_threads()) {
      u64 key = ordered_key(residual_of(boosting, rows, row));
      int leaf = renewal.leaf_of_row[row];
      if ((key ^ renewal.selected[leaf]) >> shift < (u64)n_digits)
        tile.add(leaf, (int)(key >> shift) & (n_digits - 1), boosting.weight(row));
    }
  });
}

// A thread owns a node. It selects the digit, leaves the rank among the rows that have it, and empties the sums.
KERNEL(BLOCK_THREADS) pick_residual_digits(Renewal renewal, i32 shift) {
  int n_digits = 1 << renewal.digit_bits;
  for (i64 node = thread_in_grid(); node < renewal.n_nodes; node += grid_threads()) {
    Out<i64> sums = renewal.digit_sums + node * n_digits;
    if (shift + renewal.digit_bits == KEY_BITS) {
      i64 weight = 0;
      for (int digit = 0; digit < n_digits; ++digit) weight += sums[digit];
      renewal.leaf_weights[node] = weight;
      renewal.ranks[node] = min(max((i64)ceil(renewal.leaf_quantile * (f64)weight), 1ll), weight);
      renewal.units[node] = power_of_two_to_fit((f64)weight) * power_of_two(SUM_BITS);
    }
    u64 picked = 0;
    for (; renewal.ranks[node] > sums[picked]; ++picked) renewal.ranks[node] -= sums[picked];
    renewal.selected[node] |= picked << shift;
    renewal.centres[node] = value_of_key(renewal.selected[node]);
    for (int digit = 0; digit < n_digits; ++digit) sums[digit] = 0;
  }
}

// A thread owns some rows.
KERNEL(BLOCK_THREADS) sum_deviations(Renewal renewal, Boosting boosting, Outcomes rows) {
  total_into(GlobalTile{renewal.deviations, 1}, 1, renewal.n_nodes, [&](auto tile) {
    for (i64 row = thread_in_grid(); row < rows.n_rows; row += grid_threads()) {
      int leaf = renewal.leaf_of_row[row];
      f64 share = clipped((residual_of(boosting, rows, row) - renewal.centres[leaf]) / renewal.huber_delta, -1.0, 1.0);
      tile.add(leaf, 0, __double2ll_rn(share * renewal.units[leaf] * (f64)boosting.weight(row)));
    }
  });
}

// A thread owns a node.
KERNEL(BLOCK_THREADS) take_huber_steps(Renewal renewal) {
  for (i64 node = thread_in_grid(); node < renewal.n_nodes; node += grid_threads()) {
    f64 whole = (f64)renewal.leaf_weights[node] * renewal.units[node];
    if (whole != 0.0) renewal.centres[node] += renewal.huber_delta * ((f64)renewal.deviations[node] / whole);
  }
}
