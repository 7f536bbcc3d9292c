// Cox's loss: the twin of gputree/core/risk_sets.py.

static_assert(RISK_PIECE_ROWS == BLOCK_THREADS, "a thread for each term of a piece");

// As in `RiskSets`. Each running sum is one within its piece, and the sum of the earlier pieces.
RECORD RiskSets {
  In<f64> events, ordered_weights, event_weights;
  In<i32> order, last_at_risk, n_reached, event_rows;
  Out<f64> risks_within, risks_before, hazards_within, hazards_before;
  i64 n_rows, n_times, n_terms;

  DEVICE f64 summed_risk(i64 time) const {
    i64 place = last_at_risk[time];
    return risks_within[place] + risks_before[place / RISK_PIECE_ROWS];
  }
  DEVICE f64 hazard(i64 time) const { return hazards_within[time] + hazards_before[time / RISK_PIECE_ROWS]; }
};

DEVICE f64 bounded(f64 score) { return clipped(score, -MAX_LOG_RISK, MAX_LOG_RISK); }

// Adds the threads' terms to thread 0's sum, from first to last, and gives each thread the sum with its own.
// Call with the whole block.
DEVICE f64 run_in_order(f64& sum, f64 term) {
  SHARED(f64, terms, BLOCK_THREADS);
  terms[threadIdx.x] = term;
  __syncthreads();
  for (int index = 0; threadIdx.x == 0 && index < BLOCK_THREADS; ++index) terms[index] = sum += terms[index];
  __syncthreads();
  return terms[threadIdx.x];
}

// A block owns some pieces, and a thread a term of each.
template <class Term> DEVICE void run_pieces(Out<f64> within, i64 length, Term term_at) {
  for (i64 place = thread_in_grid(); place - threadIdx.x < length; place += grid_threads()) {
    f64 sum = 0.0, running = run_in_order(sum, place < length ? term_at(place) : 0.0);
    if (place < length) within[place] = running;
  }
}

KERNEL(BLOCK_THREADS) run_risks(RiskSets sets, In<f64> scores) {
  run_pieces(sets.risks_within, sets.n_rows, [&](i64 place) {
    f64 risk = exact_exp(bounded(scores[sets.order[place]]));
    return is_given(sets.ordered_weights) ? risk * sets.ordered_weights[place] : risk;
  });
}

KERNEL(BLOCK_THREADS) run_hazards(RiskSets sets) {
  run_pieces(sets.hazards_within, sets.n_times,
             [&](i64 time) { return sets.event_weights[time] / sets.summed_risk(time); });
}

// One block finds what comes before each piece.
KERNEL(BLOCK_THREADS) join_pieces(In<f64> within, Out<f64> before, i64 n_pieces) {
  f64 sum = 0.0;
  for (i64 piece = threadIdx.x; piece - threadIdx.x < n_pieces; piece += BLOCK_THREADS) {
    f64 running = run_in_order(sum, piece && piece < n_pieces ? within[piece * RISK_PIECE_ROWS - 1] : 0.0);
    if (piece < n_pieces) before[piece] = running;
  }
}

// A thread owns some rows. The gradients are the loss's own, and not the negative ones.
KERNEL(BLOCK_THREADS) differentiate_risks(RiskSets sets, In<f64> scores, Out<f64> hessians, Out<f64> gradients) {
  for (i64 row = thread_in_grid(); row < sets.n_rows; row += grid_threads()) {
    f64 expected = sets.n_reached[row] ? exact_exp(bounded(scores[row])) * sets.hazard(sets.n_reached[row] - 1) : 0.0;
    hessians[row] = expected;
    gradients[row] = expected - sets.events[row];
  }
}

// A thread owns some events.
KERNEL(BLOCK_THREADS) score_events(RiskSets sets, In<f64> scores, Out<f64> terms) {
  for (i64 event = thread_in_grid(); event < sets.n_terms; event += grid_threads()) {
    i64 row = sets.event_rows[event];
    terms[event] = bounded(scores[row]) - exact_log2(sets.summed_risk(sets.n_reached[row] - 1)) / LOG2_E;
  }
}
