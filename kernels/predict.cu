// Walk rows down a tree.

// ROUTE in gputree/model/tree.py.
struct alignas(16) Route {
  f64 threshold;  // for categories, where the node's branches begin in `category_branch`
  i32 feature;    // negative in a leaf; with BY_CATEGORY added for categories
  u32 child;      // twice the first child, plus one if a missing number goes right
};

// A thread owns a row.
KERNEL(BLOCK_THREADS) find_leaves(In<u8> cells, i32 cell_type, i64 row_step, In<i64> column_starts,
                                  In<i32> chosen_rows, i32 has_chosen_rows, i64 n_rows, i64 first_row,
                                  In<u8> routes, In<u8> category_branch, Out<i32> leaves) {
  CellTable table{cells, cell_type, row_step, column_starts, chosen_rows, has_chosen_rows};
  i64 row = thread_in_grid();
  if (row >= n_rows) return;
  i64 row_start = table.row_start(row);
  u32 node = 0;
  for (Route route = view_as<Route>(routes)[0]; route.feature >= 0; route = view_as<Route>(routes)[node]) {
    f64 value = table.value_at(row_start + column_starts[route.feature & ~BY_CATEGORY]);
    node = route.child >> 1;
    if (route.feature & BY_CATEGORY) node += category_branch[(i64)(route.threshold + (value == value ? value + 1.0 : 0.0))];
    else node += value == value ? value > route.threshold : route.child & 1;
  }
  leaves[first_row + row] = (i32)node;
}

// output[row] = answers[leaves[row]]. A thread owns one unit, of 1 or 8 bytes, of one answer.
KERNEL(BLOCK_THREADS) look_up_answers(In<i32> leaves, i64 n_rows, In<u8> answers, i32 unit_bytes,
                                      i64 answer_units, Out<u8> output) {
  i64 unit = thread_in_grid(), row = unit / answer_units;
  if (row >= n_rows) return;
  i64 source = leaves[row] * answer_units + unit % answer_units;
  if (unit_bytes == 8) view_as<u64>(output)[unit] = view_as<u64>(answers)[source];
  else output[unit] = answers[source];
}
