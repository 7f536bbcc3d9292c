// Move each split node's rows to its children's ranges; see gputree/backends/row_ranges.py.

DEVICE int branch_of(const Growth& work, const Move& move, int bin) {
  if (move.table != NO_TABLE) return work.tables[(i64)move.table * BYTE_VALUES + bin];
  return !Cut{move.last_left_bin, move.left_missing_bin}.goes_left(bin);
}

// The warp holds a piece in registers, and claims room in each child once. Warps claim in any order.
// That is harmless, since only sums are ever taken over a node's rows.
DEVICE void move_piece(const Growth& work, const Move& move, i64 start, int n_rows) {
  constexpr int ROUNDS = PIECE_ROWS / WARP_LANES, PLACED = BYTE_VALUES;
  FeaturePlace place{move.feature, 0, 0, OWN_COLUMN};
  if (is_given(work.feature_places)) place = work.feature_places[move.feature];
  In<u8> column = is_given(work.columns) ? work.columns + place.column * work.table_rows : work.binned + place.column;
  i64 row_step = is_given(work.columns) ? 1 : work.row_bytes;
  i32 row[ROUNDS];
  int branch[ROUNDS];
#pragma unroll
  for (int round = 0; round < ROUNDS; ++round)
    row[round] = work.rows[start + min(round * WARP_LANES + lane(), n_rows - 1)];
#pragma unroll
  for (int round = 0; round < ROUNDS; ++round) branch[round] = read_only(column, row[round] * row_step);
#pragma unroll
  for (int round = 0; round < ROUNDS; ++round)
    branch[round] =
        round * WARP_LANES + lane() < n_rows ? branch_of(work, move, place.bin_of(branch[round])) : PLACED;

  for (;;) {
    int current = PLACED;
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) current = min(current, branch[round]);
    current = warp_min(current);
    if (current == PLACED) return;

    u32 movers[ROUNDS];
    int n_moving = 0;
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) {
      movers[round] = round * WARP_LANES < n_rows ? __ballot_sync(ALL_LANES, branch[round] == current) : 0;
      n_moving += __popc(movers[round]);
    }
    i64 next = lane() ? 0 : add_atomically(work.cursors[move.first_child + current], n_moving);
    next = __shfl_sync(ALL_LANES, next, 0);
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) {
      if (branch[round] == current) {
        work.rows[next + set_before_lane(movers[round])] = row[round];
        branch[round] = PLACED;
      }
      next += __popc(movers[round]);
    }
  }
}

// A warp owns a share of the pieces. The histograms that the children will be counted into are cleared on the way.
KERNEL(BLOCK_THREADS) move_rows(Growth work) {
  clear_jobs(work);
  u64 list_size = work.tally->moves;
  each_part(work.moves, list_size, warp_pieces(list_size), [&](int index, i64 start, int n_rows) {
    Move move = work.moves[index];
    for (i64 first = 0; first < n_rows; first += PIECE_ROWS)
      move_piece(work, move, start + first, (int)min(n_rows - first, (i64)PIECE_ROWS));
  });
}

// Writes the table column after column. A thread owns a sector's width of a row, and its neighbours the next rows.
KERNEL(BLOCK_THREADS) copy_columns(In<u8> binned, i64 table_rows, i64 row_bytes, Out<u8> copied) {
  i64 n_bands = (row_bytes + SECTOR_BYTES - 1) / SECTOR_BYTES;
  for (i64 item = thread_in_grid(); item < n_bands * table_rows; item += grid_threads()) {
    i64 row = item % table_rows, first = item / table_rows * SECTOR_BYTES;
    for (i64 column = first; column < min(first + SECTOR_BYTES, row_bytes); column += WORD_FEATURES) {
      u32 word = read_only(view_as<u32>(binned + (row * row_bytes + column)), 0);
      for (int byte = 0; byte < WORD_FEATURES; ++byte)
        copied[(column + byte) * table_rows + row] = (u8)(word >> 8 * byte);
    }
  }
}

// What the children of some moves hold. A block owns a share of the pieces, and a thread some of their
// rows. `branch_sums`, zero beforehand, has the shape (channels, children).
KERNEL(BLOCK_THREADS) sum_branches(Growth work, i64 n_children, Out<Sum> branch_sums) {
  u64 list_size = work.tally->moves;
  Range pieces = share_of(n_pieces(list_size), blockIdx.x, gridDim.x);
  each_part(work.moves, list_size, pieces, [&](int index, i64 start, int n_rows) {
    Move move = work.moves[index];
    TreeRows own = rows_of_tree(work, start);
    total_into(GlobalTile{branch_sums + move.first_child, n_children}, move.n_children, work.width, [&](auto tile) {
      for (i64 position = threadIdx.x; position < n_rows; position += BLOCK_THREADS) {
        i64 row = work.rows[start + position];
        add_row(tile, branch_of(work, move, work.bin_at(row, move.feature)), work.width, own[row]);
      }
    });
  });
}

RECORD Copy {
  Run run;
  i64 first_copied;
};

// `Rows` in gputree/core/records.py.
RECORD CopiedRows {
  Out<u8> copied_cells;
  Out<u16> copied_labels;
  Out<i64> copied_weights, copied_values;
};

// Copy nodes' rows out. A warp owns a share of the pieces, and a lane some of their words, then some of their rows.
KERNEL(BLOCK_THREADS) copy_rows(Growth work, In<Copy> copies, u64 list_size, CopiedRows to) {
  i64 row_words = work.row_bytes / WORD_FEATURES;
  each_part(copies, list_size, warp_pieces(list_size), [&](int index, i64 start, int n_rows) {
    In<i32> rows = work.rows + start;
    i64 first = copies[index].first_copied + (start - copies[index].run.start);
    for (i64 word = lane(); word < n_rows * row_words; word += WARP_LANES)
      view_as<u32>(to.copied_cells)[first * row_words + word] =
          view_as<u32>(work.binned)[rows[word / row_words] * row_words + word % row_words];
    TreeRows own = rows_of_tree(work, start);
    for (i64 position = lane(); position < n_rows; position += WARP_LANES) {
      Amounts amounts = own[rows[position]];
      if (HAS_CLASSES) to.copied_labels[first + position] = (u16)amounts.label;
      else to.copied_values[first + position] = amounts.value;
      if (WEIGHTED) to.copied_weights[first + position] = amounts.weight;
    }
  });
}
