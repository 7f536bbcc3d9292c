// Walk rows down a tree, or down every tree of an ensemble.

// ROUTE in gputree/model/tree.py.
struct alignas(16) Route {
  f64 threshold;  // for categories, where the node's branches begin in `category_branch`
  i32 feature;    // negative in a leaf; with BY_CATEGORY added for categories
  u32 child;      // twice the first child, plus one if a missing number goes right
};

// A row's leaf, counted from the root of its tree.
DEVICE u32 leaf_of(const CellTable& table, i64 row_start, In<Route> routes, In<u8> category_branch) {
  u32 node = 0;
  for (Route route = load_whole<Route>(routes); route.feature >= 0; route = load_whole<Route>(routes + node)) {
    f64 value = table.value_at(row_start + table.column_starts[route.feature & ~BY_CATEGORY]);
    bool is_known = value == value;
    node = route.child >> 1;
    if (route.feature & BY_CATEGORY) node += category_branch[(i64)(route.threshold + (is_known ? value + 1.0 : 0.0))];
    else node += is_known ? value > route.threshold : route.child & 1;
  }
  return node;
}

// A thread owns a row.
KERNEL(BLOCK_THREADS) find_leaves(In<u8> cells, i32 cell_type, i64 row_step, In<i64> column_starts,
                                  In<i32> chosen_rows, i32 has_chosen_rows, i64 n_rows, i64 first_row,
                                  In<u8> routes, In<u8> category_branch, Out<i32> leaves) {
  CellTable table{cells, cell_type, row_step, column_starts, chosen_rows, has_chosen_rows};
  i64 row = thread_in_grid();
  if (row >= n_rows) return;
  leaves[first_row + row] = (i32)leaf_of(table, table.row_start(row), view_as<Route>(routes), category_branch);
}

// A thread owns a row, and adds its leaves in order of tree; see `Walk` in gputree/model/ensemble.py. With
// `steps`, a tree passes over the rows of its bag. `output` gets the predictions, and `winners` their highest column.
KERNEL(BLOCK_THREADS) sum_leaves(In<u8> cells, i32 cell_type, i64 row_step, In<i64> column_starts, In<i32> chosen_rows,
                                 i32 has_chosen_rows, i64 n_rows, i64 first_row, In<i64> roots, i64 n_trees,
                                 In<u8> routes, In<u8> category_branch, In<u16> entry_column, In<f64> entry_value,
                                 f64 unit, In<f64> baseline, i32 n_columns, i32 link, In<u64> keys, In<u64> steps,
                                 i32 n_steps, i64 shift, i64 n_table_rows, Out<u8> output, Out<i32> winners) {
  CellTable table{cells, cell_type, row_step, column_starts, chosen_rows, has_chosen_rows};
  if (thread_in_grid() >= n_rows) return;
  i64 row = first_row + thread_in_grid(), row_start = table.row_start(thread_in_grid()), votes = 0;
  Out<f64> scores = view_as<f64>(output) + row * n_columns;
  for (int column = 0; column < n_columns; ++column) scores[column] = baseline[column];
  for (i64 tree = 0; tree < n_trees; ++tree) {
    if (n_steps && copies(keys[tree], row + shift, n_table_rows, steps, n_steps)) continue;
    In<Route> nodes = view_as<Route>(routes) + roots[tree];
    Route leaf = nodes[leaf_of(table, row_start, nodes, category_branch)];
    ++votes;
    if (leaf.feature == -1) scores[leaf.child] += leaf.threshold;
    else
      for (i64 entry = (i64)leaf.threshold; entry < (i64)leaf.threshold - leaf.feature; ++entry)
        scores[entry_column[entry]] += entry_value[entry];
  }

  Softmax softmax = link == SOFTMAX ? softmax_of(scores, n_columns, 1) : Softmax{0.0, 1.0};
  int winner = 0;
  for (int column = 0; column < n_columns; ++column) {
    if (link == AVERAGE) scores[column] /= (f64)votes * unit;
    if (link == EXPONENTIAL) scores[column] = exact_exp(scores[column]);
    if (link == SOFTMAX) scores[column] = softmax(scores[column]);
    if (scores[column] > scores[winner]) winner = column;
  }
  winners[row] = winner;
}

// output[row] = answers[indices[row]]. A thread owns one unit, of 1 or 8 bytes, of one answer.
KERNEL(BLOCK_THREADS) look_up_answers(In<i32> indices, i64 n_rows, In<u8> answers, i32 unit_bytes,
                                      i64 answer_units, Out<u8> output) {
  i64 unit = thread_in_grid(), row = unit / answer_units;
  if (row >= n_rows) return;
  i64 source = indices[row] * answer_units + unit % answer_units;
  if (unit_bytes == 8) view_as<u64>(output)[unit] = view_as<u64>(answers)[source];
  else output[unit] = answers[source];
}
