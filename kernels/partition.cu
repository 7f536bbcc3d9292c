// Move each split node's rows to its children's ranges; see gputree/backends/row_ranges.py.

// A warp owns a piece of a node, holds it in registers, and claims room in each child once.
// Warps claim in any order. That is harmless, since only sums are ever taken over a node's rows.
KERNEL(BLOCK_THREADS) move_rows(In<i64> pieces, i64 n_pieces, In<u8> binned, i64 row_bytes, In<i64> moves,
                                In<u8> tables, Out<i64> cursors, Out<i32> rows) {
  constexpr int ROUNDS = PARTITION_PIECE_ROWS / WARP_LANES, PLACED = BYTE_VALUES;
  if (warp_in_grid() >= n_pieces) return;
  In<i64> piece = pieces + warp_in_grid() * PIECE_WIDTH, move = moves + piece[PIECE_OWNER] * MOVE_WIDTH;
  Cut cut{(int)move[MOVE_LAST_LEFT_BIN], (int)move[MOVE_LEFT_MISSING_BIN]};
  In<u8> cells = binned + move[MOVE_FEATURE];
  i64 table = CATEGORIES ? move[MOVE_TABLE] : NO_TABLE;
  int n_rows = (int)piece[PIECE_COUNT];

  i32 row[ROUNDS];
  int branch[ROUNDS];
#pragma unroll
  for (int round = 0; round < ROUNDS; ++round) {
    int position = round * WARP_LANES + lane();
    row[round] = rows[piece[PIECE_START] + min(position, n_rows - 1)];
    int bin = cells[row[round] * row_bytes];
    branch[round] = table == NO_TABLE ? !cut.goes_left(bin) : tables[table * BYTE_VALUES + bin];
    if (position >= n_rows) branch[round] = PLACED;
  }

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
    i64 next = lane() ? 0 : add_atomically(cursors[move[MOVE_FIRST_CHILD] + current], n_moving);
    next = __shfl_sync(ALL_LANES, next, 0);
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) {
      if (branch[round] == current) {
        rows[next + set_before_lane(movers[round])] = row[round];
        branch[round] = PLACED;
      }
      next += __popc(movers[round]);
    }
  }
}

// What the children of multiway moves hold. A block owns a piece of a node, and a thread some of its
// rows. `totals`, zero beforehand, has the shape (channels, children).
KERNEL(BLOCK_THREADS) sum_branches(In<i64> pieces, In<i32> rows, In<u8> binned, i64 row_bytes, In<i64> moves,
                                   In<u8> tables, i32 width, In<u16> labels, In<i64> weights, In<i64> values,
                                   i64 table_rows, i64 tree_step, i64 n_children, Out<Sum> totals) {
  SHARED(u32, words, MAX_TOTALS_ENTRIES * SUM_WORDS);
  In<i64> piece = pieces + (i64)blockIdx.x * PIECE_WIDTH, move = moves + piece[PIECE_OWNER] * MOVE_WIDTH;
  In<u8> branch_of_bin = tables + move[MOVE_TABLE] * BYTE_VALUES;
  TreeRows own = rows_from(tree_start(piece[PIECE_START], table_rows, tree_step), labels, weights, values);
  GlobalTile stored{totals + move[MOVE_FIRST_CHILD], n_children};
  count_into(stored, (int)move[MOVE_N_CHILDREN], width, words, MAX_TOTALS_ENTRIES, [&](auto tile) {
    for (i64 position = threadIdx.x; position < piece[PIECE_COUNT]; position += BLOCK_THREADS) {
      i64 row = rows[piece[PIECE_START] + position];
      int branch = branch_of_bin[binned[row * row_bytes + move[MOVE_FEATURE]]];
      add_row(tile, branch, width, own[row]);
    }
  });
}

// Copy nodes' rows out, each piece to its place in `firsts`. A warp owns a piece, and a lane some of its
// words, then some of its rows.
KERNEL(BLOCK_THREADS) copy_rows(In<i64> pieces, i64 n_pieces, In<i64> firsts, In<i32> rows, In<u8> binned,
                                i64 row_bytes, In<u16> labels, In<i64> weights, In<i64> values, i64 table_rows,
                                i64 tree_step, Out<u8> copied_cells, Out<u16> copied_labels,
                                Out<i64> copied_weights, Out<i64> copied_values) {
  if (warp_in_grid() >= n_pieces) return;
  In<i64> piece = pieces + warp_in_grid() * PIECE_WIDTH;
  In<i32> piece_rows = rows + piece[PIECE_START];
  i64 first = firsts[warp_in_grid()], row_words = row_bytes / WORD_FEATURES;
  for (i64 word = lane(); word < piece[PIECE_COUNT] * row_words; word += WARP_LANES)
    view_as<u32>(copied_cells)[first * row_words + word] =
        view_as<u32>(binned)[piece_rows[word / row_words] * row_words + word % row_words];
  TreeRows own = rows_from(tree_start(piece[PIECE_START], table_rows, tree_step), labels, weights, values);
  for (i64 position = lane(); position < piece[PIECE_COUNT]; position += WARP_LANES) {
    Amounts amounts = own[piece_rows[position]];
    if (CLASSES) copied_labels[first + position] = (u16)amounts.label;
    else copied_values[first + position] = amounts.value;
    if (WEIGHTED) copied_weights[first + position] = amounts.weight;
  }
}
