// Exact order statistics without a sort: the key of a given rank in each group, found a byte at a time.

RECORD Selection {
  In<f64> numbers;  // their ordered keys are the keys; if none are given, each row's draw is
  u64 draw_key;
  In<u16> groups;      // if not given, there is one
  In<i64> key_weights;  // if not given, each row counts once
  Out<i64> ranks;       // from 1; MEDIAN_RANK stands for the middle one
  Out<i64> digit_sums;  // (groups, 256), zero beforehand
  Out<u64> selected;    // zero beforehand
  i64 n_rows, row_step;
  i32 n_groups;

  DEVICE u64 key_of(i64 row) const { return is_given(numbers) ? ordered_key(numbers[row]) : draw(draw_key, row); }
  DEVICE int group_of(i64 row) const { return is_given(groups) ? groups[row] : 0; }
};

// Sums the rows by their key's byte at `shift`, if its higher ones are those selected. A thread owns some rows.
KERNEL(BLOCK_THREADS) count_digits(Selection selection, i32 shift) {
  total_into(GlobalTile{selection.digit_sums, BYTE_VALUES}, BYTE_VALUES, selection.n_groups, [&](auto tile) {
    for (i64 row = thread_in_grid() * selection.row_step; row < selection.n_rows;
        row += grid_threads() * selection.row_step) {
      u64 key = selection.key_of(row);
      int group = selection.group_of(row);
      if ((key ^ selection.selected[group]) >> shift >= BYTE_VALUES) continue;
      tile.add(group, key >> shift & 0xff, is_given(selection.key_weights) ? selection.key_weights[row] : 1);
    }
  });
}

// A thread owns a group. It selects the byte, leaves the rank among the rows that have it, and empties the sums.
KERNEL(BLOCK_THREADS) pick_digits(Selection selection, i32 shift) {
  for (i64 group = thread_in_grid(); group < selection.n_groups; group += grid_threads()) {
    Out<i64> sums = selection.digit_sums + group * BYTE_VALUES;
    i64 rank = selection.ranks[group];
    if (rank == MEDIAN_RANK) {
      i64 total = 0;
      for (int digit = 0; digit < BYTE_VALUES; ++digit) total += sums[digit];
      rank = (total + 1) / 2;
    }
    u64 picked = 0;
    for (; rank > sums[picked]; ++picked) rank -= sums[picked];
    selection.ranks[group] = rank;
    selection.selected[group] |= picked << shift;
    for (int digit = 0; digit < BYTE_VALUES; ++digit) sums[digit] = 0;
  }
}

// Marks the rows up to the selected one of their group. A group whose rank was 0 has none.
KERNEL(BLOCK_THREADS) mark_selected_rows(Selection selection, Out<u8> marks) {
  for (i64 row = thread_in_grid(); row < selection.n_rows; row += grid_threads()) {
    int group = selection.group_of(row);
    marks[row] = selection.ranks[group] > 0 && selection.key_of(row) <= selection.selected[group];
  }
}
