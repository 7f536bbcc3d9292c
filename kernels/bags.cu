// Put each tree's rows in its root; see gputree/core/bags.py.

RECORD Bags {
  In<u64> keys, steps;
  u64 schedule_key, first_tree;  // without `keys`, they follow from these, as in `Schedule` in gputree/core/rounds.py
  In<i32> n_rounds;              // since `first_tree`
  // The rows at hand are runs of the table: each one's first row here, and how much further on it lies there.
  In<i64> run_starts, run_shifts;
  In<i32> row_groups;                   // if given, each row's group is drawn in its place
  In<i64> given_weights, given_values;  // given if each tree multiplies them by its copies of the rows
  Out<f64> class_factors;               // (trees, classes), if given
  Out<i32> n_listed;
  Out<Sum> root_sums;  // (channels, trees)
  i64 n_units;         // the table's groups or rows, whichever are drawn
  i32 n_trees, n_steps, n_runs;

  DEVICE u64 key_of(i64 tree) const {
    return is_given(keys) ? keys[tree] : child_key(schedule_key, first_tree + (i64)n_rounds[0] * n_trees + tree);
  }

  DEVICE int copies_of(u64 tree_key, i64 row) const {
    if (is_given(row_groups)) return copies(tree_key, row_groups[row], n_units, steps, n_steps);
    int run = count_leading(n_runs, [&](int own) { return run_starts[own] <= row; }) - 1;
    return copies(tree_key, row + run_shifts[run], n_units, steps, n_steps);
  }
};

// A block owns a share of the table for one tree, and a thread some of its rows. A warp claims room for
// those in the bag. `n_listed` and `root_sums` must be zero beforehand.
KERNEL(BLOCK_THREADS) fill_bags(Growth work, Bags bags) {
  int tree = blockIdx.x % bags.n_trees;
  u64 key = bags.key_of(tree);
  Range share = share_of(work.table_rows, blockIdx.x / bags.n_trees, gridDim.x / bags.n_trees, BLOCK_THREADS);
  total_into(GlobalTile{bags.root_sums + tree, bags.n_trees}, 1, work.width, [&](auto tile) {
    for (i64 row = share.begin + threadIdx.x; row - lane() < share.end; row += BLOCK_THREADS) {
      int n_copies = row >= share.end ? 0 : bags.n_steps ? bags.copies_of(key, row) : 1;
      i64 position = row, own = (tree * work.tree_step + row) * AMOUNT_STEP;
      if (bags.n_steps) {
        u32 taken = __ballot_sync(ALL_LANES, n_copies > 0);
        int first = lane() ? 0 : add_atomically(bags.n_listed[tree], __popc(taken));
        position = __shfl_sync(ALL_LANES, first, 0) + set_before_lane(taken);
      }
      if (!n_copies) continue;
      work.rows[2 * tree * work.table_rows + position] = (i32)row;
      int label = HAS_CLASSES ? work.labels[row] : 0;
      if (WEIGHTED && is_given(bags.given_weights)) {
        i64 weight = bags.given_weights[row];
        if (is_given(bags.class_factors))
          weight = max(__double2ll_rn((f64)weight * bags.class_factors[(i64)tree * (work.width - 1) + label]), 1ll);
        work.weights[own] = weight * n_copies;
        if (!HAS_CLASSES) work.values[own] = bags.given_values[row] * n_copies;
      }
      Amounts amounts{label, WEIGHTED ? work.weights[own] : 1, HAS_CLASSES ? 0 : work.values[own]};
      add_row(tile, 0, work.width, amounts);
    }
  });
}

// For trees that take the rows' weights and values as they are. A thread owns some rows.
KERNEL(BLOCK_THREADS) pair_amounts(In<i64> lone_weights, In<i64> lone_values, i64 table_rows, Out<i64> weights) {
  for (i64 row = thread_in_grid(); row < table_rows; row += grid_threads())
    view_as<AmountPair>(weights)[row] = {lone_weights[row], lone_values[row]};
}

// The factors that give the classes in each filled bag equal shares of its weight. A thread owns a tree.
KERNEL(BLOCK_THREADS) balance_bags(Bags bags, i32 n_classes) {
  for (i64 tree = thread_in_grid(); tree < bags.n_trees; tree += grid_threads()) {
    auto weight_of = [&](i64 label) { return (i64)bags.root_sums[label * bags.n_trees + tree]; };
    i64 total = 0, n_present = 0;
    for (int label = 0; label < n_classes; ++label) {
      total += weight_of(label);
      n_present += weight_of(label) > 0;
    }
    f64 fair = (f64)total / (f64)n_present;
    for (int label = 0; label < n_classes; ++label)
      bags.class_factors[tree * n_classes + label] = weight_of(label) ? fair / (f64)weight_of(label) : 0.0;
  }
}
