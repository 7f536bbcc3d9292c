// The metrics of watched rows: the twin of gputree/core/metrics.py.

static_assert(SUM_PIECE_ROWS == BLOCK_THREADS, "a thread for each row of a piece");

// `Metric`, and the running scores that it is taken of.
RECORD Watch {
  Out<f64> watched_scores;  // (rows, columns)
  f64 largest_weight;
  i32 n_columns, magnitude, metric, exponentiates;

  DEVICE f64 weight_of(const Outcomes& rows, i64 row) const {
    return is_given(rows.row_weights) ? rows.row_weights[row] / largest_weight : 1.0;
  }
  // The next key is always higher, also after the NaN of a round that has overflowed.
  DEVICE u64 key_of(i64 row) const { return min(ordered_key(watched_scores[row * n_columns + 1]), NAN_KEY - 1); }
};

DEVICE f64 term_of(const Watch& watch, const Outcomes& rows, const Outputs& outputs, i64 row) {
  Out<f64> scores = watch.watched_scores + row * watch.n_columns;
  if (watch.metric == JOINT_TERMS) return scores[0];  // they stand in the place of the scores
  if (watch.metric == ACCURACY) {
    int winner = 0;
    for (int column = 1; column < watch.n_columns; ++column)
      if (scores[column] > scores[winner]) winner = column;
    return winner == rows.labels[row];
  }
  if (outputs.are_several()) {
    f64 sum = -0.0;
    for (int output = 0; output < watch.n_columns; ++output) {
      f64 target = outputs.target(rows, row, output);
      Outcome own{scores, 1, watch.magnitude, scores[output], target, outputs.settings[output]};
      sum += with_loss(rows.loss, [&](auto loss) { return loss.value(own); }) * outputs.loss_factors[output];
    }
    return sum;
  }
  f64 y = is_given(rows.labels) ? rows.labels[row] : rows.exact[row];
  f64 score = watch.exponentiates ? exact_exp(scores[0]) : scores[0];
  Outcome outcome{scores, watch.n_columns, watch.magnitude, score, y, rows.setting};
  return with_loss(rows.loss, [&](auto loss) { return loss.value(outcome); });
}

// Adds the threads' terms to a sum, from first to last. Call with the whole block; thread 0 gets the result.
DEVICE f64 add_in_order(f64 sum, f64 term) {
  SHARED(f64, terms, BLOCK_THREADS);
  __syncthreads();  // the last terms have been read
  terms[threadIdx.x] = term;
  __syncthreads();
  for (int index = 0; threadIdx.x == 0 && index < BLOCK_THREADS; ++index) sum += terms[index];
  return sum;
}

constexpr f64 EMPTY_SUM = -0.0;  // adding it changes no bit

// A block owns some pieces, and a thread a row of each. It sums the weighted terms, or the weights alone.
KERNEL(BLOCK_THREADS) sum_pieces(Watch watch, Outcomes rows, Outputs outputs, i32 of_weights, Out<f64> piece_sums) {
  for (i64 piece = blockIdx.x; piece * SUM_PIECE_ROWS < rows.n_rows; piece += gridDim.x) {
    i64 row = piece * SUM_PIECE_ROWS + threadIdx.x;
    f64 term = 0.0;
    if (row < rows.n_rows) term = (of_weights ? 1.0 : term_of(watch, rows, outputs, row)) * watch.weight_of(rows, row);
    f64 sum = add_in_order(EMPTY_SUM, term);
    if (threadIdx.x == 0) piece_sums[piece] = sum;
  }
}

// A ring with a place for the result after each round. Without `n_rounds`, it has one place.
RECORD History {
  Out<f64> results;
  In<i32> n_rounds;
  i32 n_results;

  DEVICE f64& latest() const { return results[is_given(n_rounds) ? n_rounds[0] % n_results : 0]; }
};

// One block adds the pieces up, and divides by the total weight if that is given.
KERNEL(BLOCK_THREADS) add_pieces(In<f64> piece_sums, i64 n_pieces, In<f64> total_weight, History history) {
  f64 sum = EMPTY_SUM;
  for (i64 piece = threadIdx.x; piece - threadIdx.x < n_pieces; piece += BLOCK_THREADS)
    sum = add_in_order(sum, piece < n_pieces ? piece_sums[piece] : EMPTY_SUM);
  if (threadIdx.x == 0) history.latest() = is_given(total_weight) ? sum / total_weight[0] : sum;
}

// Zero beforehand, and again after `finish_auc`.
RECORD AucSums {
  i64 reached, possible;
  i32 n_listed;
};

// The rows of the first class in the order of their scores, among which those of the second are ranked.
RECORD Negatives {
  Out<u64> keys;
  // With weights: for each place and one more, the weight of the negatives before it. Zero beforehand.
  Out<i64> running_weights;
  Out<i64> block_weights;
  Out<AucSums> auc_sums;
  f64 unit, share;  // from `auc_units`
  i32 n_negatives;

  DEVICE int n_below(u64 key) const {
    return count_leading(n_negatives, [&](int place) { return keys[place] < key; });
  }
  DEVICE i64 weight_before(int place) const {
    return is_given(running_weights) ? running_weights[place] : place * (i64)unit;
  }
};

// A thread owns some rows, and a warp claims room for its negatives. They are sorted next.
KERNEL(BLOCK_THREADS) list_negatives(Watch watch, Outcomes rows, Negatives negatives) {
  for (i64 row = thread_in_grid(); row - lane() < rows.n_rows; row += grid_threads()) {
    bool is_negative = row < rows.n_rows && rows.labels[row] == 0;
    u32 listed = __ballot_sync(ALL_LANES, is_negative);
    int first = lane() ? 0 : add_atomically(negatives.auc_sums->n_listed, __popc(listed));
    first = __shfl_sync(ALL_LANES, first, 0);
    if (is_negative) negatives.keys[first + set_before_lane(listed)] = watch.key_of(row);
  }
}

// The sort moves keys alone, so each negative finds its key again. A thread owns some rows.
KERNEL(BLOCK_THREADS) weigh_negatives(Watch watch, Outcomes rows, Negatives negatives) {
  for (i64 row = thread_in_grid(); row < rows.n_rows; row += grid_threads()) {
    if (rows.labels[row]) continue;
    // Ranks are read only where keys change, so equal keys may spread their atomics over their run.
    u64 key = watch.key_of(row);
    int first = negatives.n_below(key), place = first + (int)(row % (negatives.n_below(key + 1) - first));
    add_atomically(negatives.running_weights[place + 1], __double2ll_rn(watch.weight_of(rows, row) * negatives.unit));
  }
}

// A block owns a share of the places.
KERNEL(BLOCK_THREADS) total_weights(Negatives negatives) {
  Range share = block_share(negatives.n_negatives + 1ll);
  i64 weight = 0;
  for (i64 place = share.begin + threadIdx.x; place < share.end; place += BLOCK_THREADS)
    weight += negatives.running_weights[place];
  weight = block_sums(weight).total;
  if (threadIdx.x == 0) negatives.block_weights[blockIdx.x] = weight;
}

// Takes the grid of `total_weights`, and turns the weights into running sums.
KERNEL(BLOCK_THREADS) run_weights(Negatives negatives) {
  Range share = block_share(negatives.n_negatives + 1ll);
  i64 earlier = sum_of_earlier_blocks(negatives.block_weights);
  for (i64 place = share.begin + threadIdx.x; place - threadIdx.x < share.end; place += BLOCK_THREADS) {
    i64 weight = place < share.end ? negatives.running_weights[place] : 0;
    BlockSums sums = block_sums(weight);
    if (place < share.end) negatives.running_weights[place] = earlier + sums.before + weight;
    earlier += sums.total;
  }
}

// A thread owns some rows.
KERNEL(BLOCK_THREADS) rank_positives(Watch watch, Outcomes rows, Negatives negatives) {
  i64 reached = 0, possible = 0, highest_rank = 2 * negatives.weight_before(negatives.n_negatives);
  for (i64 row = thread_in_grid(); row < rows.n_rows; row += grid_threads()) {
    if (!rows.labels[row]) continue;
    u64 key = watch.key_of(row);
    i64 rank = negatives.weight_before(negatives.n_below(key)) + negatives.weight_before(negatives.n_below(key + 1));
    f64 share = watch.weight_of(rows, row) * negatives.share;
    reached += __double2ll_rn((f64)rank * share);
    possible += __double2ll_rn((f64)highest_rank * share);
  }
  reached = warp_sum(reached);
  possible = warp_sum(possible);
  if (lane()) return;
  add_atomically(negatives.auc_sums->reached, reached);
  add_atomically(negatives.auc_sums->possible, possible);
}

KERNEL(WARP_LANES) finish_auc(Out<AucSums> auc_sums, History history) {
  if (thread_in_grid()) return;
  history.latest() = (f64)auc_sums->reached / (f64)auc_sums->possible;
  auc_sums[0] = AucSums{};
}
