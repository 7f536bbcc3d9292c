// Walk rows down a tree, or down every tree of an ensemble.

// A row's leaf, counted from the root of its tree.
DEVICE u32 leaf_of(const CellTable& table, i64 row_start, In<Route> routes, In<u8> category_branch) {
  u32 node = 0;
  for (Route route = load_whole<Route>(routes); route.feature >= 0; route = load_whole<Route>(routes + node))
    node = child_of(table, row_start, route, category_branch);
  return node;
}

// A thread owns a row. `leaves` has the shape (rows, trees), also with the trees of other groups.
KERNEL(BLOCK_THREADS) find_leaves(CellTable table, In<i64> roots, In<u8> routes, In<u8> category_branch,
                                  i32 n_earlier_trees, i32 n_trees, i32 n_later_trees, Out<i32> leaves) {
  if (thread_in_grid() >= table.n_rows) return;
  i64 row = table.first_row + thread_in_grid(), row_start = table.row_start(thread_in_grid());
  Out<i32> own = leaves + (row * (n_earlier_trees + n_trees + n_later_trees) + n_earlier_trees);
  for (int tree = 0; tree < n_trees; ++tree)
    own[tree] = (i32)leaf_of(table, row_start, view_as<Route>(routes) + roots[tree], category_branch);
}

// A thread owns a row, and counts it under its leaf and its class.
KERNEL(BLOCK_THREADS) count_leaf_classes(CellTable table, In<u8> routes, In<u8> category_branch, In<u16> labels,
                                         i32 n_classes, Out<i32> counts) {
  i64 row = thread_in_grid();
  if (row >= table.n_rows) return;
  i64 leaf = leaf_of(table, table.row_start(row), view_as<Route>(routes), category_branch);
  add_atomically(counts[leaf * n_classes + labels[table.first_row + row]], 1);
}

// `Walk` in gputree/model/ensemble.py, and what turns its sums into predictions.
RECORD Walk {
  In<i64> roots;
  In<u8> routes, category_branch;
  In<u16> entry_column;
  In<f64> entry_value, baseline;
  Out<f64> offsets;  // if given, for each row's last columns; they may lie in the output
  f64 unit;
  i32 n_trees, n_columns, n_offsets, link;
  i32 n_earlier_trees, n_later_trees;  // of the model's other groups
};

// With `steps`, a tree passes over the rows of its bag.
RECORD Voting {
  In<u64> keys, steps;
  i64 shift, n_table_rows;
  i32 n_steps;

  DEVICE bool votes_on(int tree, i64 row) const {
    return !n_steps || !copies(keys[tree], row + shift, n_table_rows, steps, n_steps);
  }
};

// By insertion, since few quantiles cross.
DEVICE void sort_scores(Out<f64> scores, int n_scores) {
  for (int next = 1; next < n_scores; ++next) {
    f64 score = scores[next];
    int place = next;
    for (; place && score < scores[place - 1]; --place) scores[place] = scores[place - 1];
    scores[place] = score;
  }
}

// A thread owns a row, and adds its leaves in order of tree. `output` gets the predictions and `winners`,
// if given, as in gputree/core/links.py. Between two groups of trees, `output` holds the sums.
KERNEL(BLOCK_THREADS) sum_leaves(CellTable table, Walk walk, Voting voting, Out<f64> output, Out<i32> winners) {
  if (thread_in_grid() >= table.n_rows) return;
  i64 row = table.first_row + thread_in_grid(), row_start = table.row_start(thread_in_grid()), votes = 0;
  Out<f64> scores = output + row * walk.n_columns;
  for (int column = 0; !walk.n_earlier_trees && column < walk.n_columns; ++column) {
    int offset = column - (walk.n_columns - walk.n_offsets);
    f64 start = walk.baseline[column];
    scores[column] = offset < 0 ? start : start + walk.offsets[row * walk.n_offsets + offset];
  }
  for (int tree = 0; tree < walk.n_trees; ++tree) {
    if (!voting.votes_on(walk.n_earlier_trees + tree, row)) continue;
    In<Route> nodes = view_as<Route>(walk.routes) + walk.roots[tree];
    Route leaf = nodes[leaf_of(table, row_start, nodes, walk.category_branch)];
    ++votes;
    if (leaf.feature == -1) scores[leaf.child] += leaf.threshold;
    else
      for (i64 entry = (i64)leaf.threshold; entry < (i64)leaf.threshold - leaf.feature; ++entry)
        scores[walk.entry_column[entry]] += walk.entry_value[entry];
  }
  if (walk.n_later_trees) return;
  for (int tree = 0; tree < walk.n_earlier_trees; ++tree) votes += voting.votes_on(tree, row);

  Softmax softmax = walk.link == SOFTMAX ? softmax_of(scores, walk.n_columns, 1) : Softmax{0.0, 1.0};
  if (walk.link == SORTED) sort_scores(scores, walk.n_columns);
  int winner = 0;
  for (int column = 0; column < walk.n_columns; ++column) {
    if (walk.link == LOGISTIC) scores[column] = logistic(scores[column]);
    if (walk.link == LOGISTIC && is_given(winners)) winners[row * walk.n_columns + column] = scores[column] > 0.5;
    if (walk.link == AVERAGE) scores[column] /= (f64)votes * walk.unit;
    if (walk.link == EXPONENTIAL) scores[column] = exact_exp(scores[column]);
    if (walk.link == SOFTMAX) scores[column] = softmax(scores[column]);
    if (scores[column] > scores[winner]) winner = column;
  }
  if (walk.link != LOGISTIC && is_given(winners)) winners[row] = winner;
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
