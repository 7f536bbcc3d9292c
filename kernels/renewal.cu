// Leaves that take a quantile of their rows' residuals. The twin of gputree/backends/renewal.py and
// gputree/core/quantiles.py. A round has one tree here, and each of its nodes counts once for each output.

RECORD Renewal {
  Out<i32> leaf_of_row;
  // For each node. The first three are zero beforehand.
  Out<i64> digit_sums;  // (nodes, 2^digit_bits)
  Out<u64> selected;
  Out<i64> deviations;
  Out<i64> ranks, leaf_weights;
  Out<f64> centres, units;
  In<f64> leaf_quantiles, huber_deltas;  // for each output
  i32 n_nodes, leaf_outputs, digit_bits;
};

// Calls `visit(row, output, node, residual)` for each output of the rows that a thread owns.
template <class Visit>
DEVICE void visit_residuals(const Renewal& renewal, const Boosting& boosting, const Outcomes& rows,
                            const Outputs& outputs, Visit visit) {
  for (i64 row = thread_in_grid(); row < rows.n_rows; row += grid_threads())
    for (int output = 0; output < renewal.leaf_outputs; ++output)
      visit(row, output, renewal.leaf_of_row[row] * renewal.leaf_outputs + output,
            outputs.target(rows, row, output) - boosting.scores[output * rows.n_rows + row]);
}

// A thread owns some rows.
KERNEL(BLOCK_THREADS) note_leaves(Renewal renewal, Step step, i64 n_rows) {
  for (i64 row = thread_in_grid(); row < n_rows; row += grid_threads())
    renewal.leaf_of_row[row] = (i32)step.leaf_of(row, 0);
}

// Sums the weights by the digit at `shift`, where the higher ones are those selected. A thread owns some rows.
KERNEL(BLOCK_THREADS) count_residual_digits(Renewal renewal, Boosting boosting, Outcomes rows, Outputs outputs,
                                            i32 shift) {
  int n_digits = 1 << renewal.digit_bits;
  total_into(GlobalTile{renewal.digit_sums, n_digits}, n_digits, renewal.n_nodes, [&](auto tile) {
    visit_residuals(renewal, boosting, rows, outputs, [&](i64 row, int, int leaf, f64 residual) {
      u64 key = ordered_key(residual);
      if ((key ^ renewal.selected[leaf]) >> shift < (u64)n_digits)
        tile.add(leaf, (int)(key >> shift) & (n_digits - 1), boosting.weight(row));
    });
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
      f64 share = renewal.leaf_quantiles[node % renewal.leaf_outputs];
      renewal.ranks[node] = min(max((i64)ceil(share * (f64)weight), 1ll), weight);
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
KERNEL(BLOCK_THREADS) sum_deviations(Renewal renewal, Boosting boosting, Outcomes rows, Outputs outputs) {
  total_into(GlobalTile{renewal.deviations, 1}, 1, renewal.n_nodes, [&](auto tile) {
    visit_residuals(renewal, boosting, rows, outputs, [&](i64 row, int output, int leaf, f64 residual) {
      f64 share = clipped((residual - renewal.centres[leaf]) / renewal.huber_deltas[output], -1.0, 1.0);
      tile.add(leaf, 0, __double2ll_rn(share * renewal.units[leaf] * (f64)boosting.weight(row)));
    });
  });
}

// A thread owns a node.
KERNEL(BLOCK_THREADS) take_huber_steps(Renewal renewal) {
  for (i64 node = thread_in_grid(); node < renewal.n_nodes; node += grid_threads()) {
    f64 whole = (f64)renewal.leaf_weights[node] * renewal.units[node];
    f64 delta = renewal.huber_deltas[node % renewal.leaf_outputs];
    if (whole != 0.0) renewal.centres[node] += delta * ((f64)renewal.deviations[node] / whole);
  }
}
