// Put each tree's rows in its root; see gputree/core/bags.py.

// A block owns a piece of the table for one tree, and a thread some of its rows. A warp claims room for
// those in the bag. `n_listed` and `totals`, of the shape (channels, trees), must be zero beforehand.
KERNEL(BLOCK_THREADS) fill_bags(In<i64> pieces, In<i64> shifts, i64 n_table_rows,
                                In<u64> keys, In<u64> steps, i32 n_steps, In<f64> class_factors,
                                i32 has_class_factors, i32 resampled, In<i64> given_weights, In<i64> given_values,
                                In<u16> labels, i32 width, i64 n_trees, i64 table_rows, i64 tree_step,
                                Out<i64> weights, Out<i64> values, Out<i32> n_listed, Out<i32> rows, Out<Sum> totals) {
  SHARED(u32, words, MAX_TOTALS_ENTRIES * SUM_WORDS);
  In<i64> piece = pieces + (i64)blockIdx.x * PIECE_WIDTH;
  i64 tree = piece[PIECE_OWNER], end = piece[PIECE_START] + piece[PIECE_COUNT];
  count_into(GlobalTile{totals + tree, n_trees}, 1, width, words, MAX_TOTALS_ENTRIES, [&](auto tile) {
    for (i64 row = piece[PIECE_START] + threadIdx.x; row - lane() < end; row += BLOCK_THREADS) {
      int n_copies = row < end ? copies(keys[tree], row + shifts[blockIdx.x], n_table_rows, steps, n_steps) : 0;
      i64 position = row, own = tree * tree_step + row;
      if (n_steps) {
        u32 taken = __ballot_sync(ALL_LANES, n_copies > 0);
        int first = lane() ? 0 : add_atomically(n_listed[tree], __popc(taken));
        position = __shfl_sync(ALL_LANES, first, 0) + set_before_lane(taken);
      }
      if (!n_copies) continue;
      rows[2 * tree * table_rows + position] = (i32)row;
      int label = CLASSES ? labels[row] : 0;
      if (WEIGHTED && resampled) {
        i64 weight = given_weights[row];
        if (has_class_factors)
          weight = max(__double2ll_rn((f64)weight * class_factors[tree * (width - 1) + label]), 1ll);
        weights[own] = weight * n_copies;
        if (!CLASSES) values[own] = given_values[row] * n_copies;
      }
      add_row(tile, 0, width, Amounts{label, WEIGHTED ? weights[own] : 1, CLASSES ? 0 : values[own]});
    }
  });
}
