// Move each split node's rows to its children's ranges; see gputree/backends/row_ranges.py.

// A thread owns a row, and puts it in the root.
KERNEL(BLOCK_THREADS) list_all_rows(i64 n_rows, Out<i32> rows) {
  if (thread_in_grid() < n_rows) rows[thread_in_grid()] = (i32)thread_in_grid();
}

// A warp owns a piece of a node, holds it in registers, and claims room in each child once.
// Warps claim in any order. That is harmless, since only sums are ever taken over a node's rows.
KERNEL(BLOCK_THREADS) move_rows(In<i64> pieces, i64 n_pieces, In<u8> binned, i64 row_bytes, Out<i64> moves,
                                Out<i32> rows) {
  constexpr int ROUNDS = PARTITION_PIECE_ROWS / WARP_LANES;
  if (warp_in_grid() >= n_pieces) return;
  In<i64> piece = pieces + warp_in_grid() * PIECE_WIDTH;
  Out<i64> move = moves + piece[PIECE_OWNER] * MOVE_WIDTH;
  Cut cut{(int)move[MOVE_LAST_LEFT_BIN], (int)move[MOVE_LEFT_MISSING_BIN]};
  In<u8> cells = binned + move[MOVE_FEATURE];
  int n_rows = (int)piece[PIECE_COUNT];

  i32 row[ROUNDS];
  int bin[ROUNDS];
#pragma unroll
  for (int round = 0; round < ROUNDS; ++round) {
    row[round] = rows[piece[PIECE_START] + min(round * WARP_LANES + lane(), n_rows - 1)];
    bin[round] = cells[row[round] * row_bytes];
  }
  u32 lefts[ROUNDS];
  int n_left = 0;
#pragma unroll
  for (int round = 0; round < ROUNDS; ++round) {
    if (round * WARP_LANES >= n_rows) break;
    lefts[round] = __ballot_sync(ALL_LANES, round * WARP_LANES + lane() < n_rows && cut.goes_left(bin[round]));
    n_left += __popc(lefts[round]);
  }

  i64 claimed = 0;
  if (lane() < 2) claimed = add_atomically(move[lane() ? MOVE_RIGHT : MOVE_LEFT], lane() ? n_rows - n_left : n_left);
  i64 left = __shfl_sync(ALL_LANES, claimed, 0), right = __shfl_sync(ALL_LANES, claimed, 1);
#pragma unroll
  for (int round = 0; round < ROUNDS; ++round) {
    if (round * WARP_LANES + lane() >= n_rows) break;
    int lefts_before = set_before_lane(lefts[round]);
    rows[lefts[round] >> lane() & 1 ? left + lefts_before : right + lane() - lefts_before] = row[round];
    left += __popc(lefts[round]);
    right += WARP_LANES - __popc(lefts[round]);
  }
}
