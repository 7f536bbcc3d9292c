// Which feature splits a node. Nodes of every size decide this in the same way, from candidates that
// come in the node's own order of features.

// The best of the first `max_features` that are not constant wins. With GAIN_RATIO they come twice, since
// C4.5 takes the best ratio among those of at least average gain.
struct Choice {
  enum Stage { GAINS, RATIOS, SETTLED } stage;
  int position;  // the next candidate may be at this one or later
  int n_offered, n_wanted;
  bool by_ratio;
  int winner;  // its position
  Candidate best;
  f64 best_ratio;
  f64 gain;  // the sum of the drawn features' gains, and then the least that qualifies
  int n_gains;

  DEVICE bool is_open() const { return stage != SETTLED; }
  DEVICE bool has_split() const { return best.score >= 0; }

  DEVICE void offer(Candidate own, int own_position) {
    bool wins = stage == GAINS && beats(own, best);
    if (stage == GAINS && own.score >= 0) {
      gain += __longlong_as_double(own.score);
      ++n_gains;
    } else if (by_ratio && stage == RATIOS) {
      f64 ratio = gain_ratio(__longlong_as_double(own.score), __longlong_as_double(own.tie));
      bool is_better = ratio > best_ratio || (ratio == best_ratio && own.place < best.place);
      wins = own.score >= __double_as_longlong(gain) && is_better;
      if (wins) best_ratio = ratio;
    }
    if (wins) {
      best = own;
      winner = own_position;
    }
    position = own_position + 1;
    if (own.score != CONSTANT_FEATURE && ++n_offered == n_wanted) next_stage();
  }

  // Also when no candidate is left.
  DEVICE void next_stage() {
    if (stage == GAINS && by_ratio && has_split()) {
      stage = RATIOS;
      position = n_offered = 0;
      gain = min(gain / n_gains, __longlong_as_double(best.score));
    } else {
      stage = SETTLED;
    }
  }
};

DEVICE Choice start_choice(const Growth& work) {
  bool by_ratio = HAS_CLASSES && work.criterion == GAIN_RATIO;  // regression needs the registers
  return {Choice::GAINS, 0, 0, work.max_features, by_ratio, -1, {CONSTANT_FEATURE, 0, 0}, -1.0, 0.0, 0};
}

DEVICE int lowest_lane(u32 lanes) { return __ffs(lanes) - 1; }

// A draw is dear, so the lanes of a warp each hold the feature at one of 32 neighbouring positions.
struct Window {
  int first = -1, feature = 0;
  u32 varying = 0;  // no lane outside it has a feature that varies
};

// Settles the choice of a node that is searched from its rows. `may_vary(feature)` takes each lane's own and
// returns a mask of lanes. `search(feature, lanes, most)` searches the features of the lowest few of `lanes`,
// and returns how many; `found(i)` is then the candidate of the i-th. The last search includes the winner,
// whose i is returned.
template <class MayVary, class Search, class Found>
DEVICE int settle(const Growth& work, const Node& node, Choice& choice, MayVary may_vary, Search search, Found found) {
  Window window;
  int winner_index = -1;
  while (choice.is_open() || (choice.has_split() && winner_index < 0)) {
    int position = choice.is_open() ? choice.position : choice.winner, first = position - position % WARP_LANES;
    if (position >= work.tree_features) {
      choice.next_stage();
      continue;
    }
    if (window.first != first) {
      int feature = work.feature_at(node, min(first + lane(), work.tree_features - 1));
      u32 in_range = __ballot_sync(ALL_LANES, first + lane() < work.tree_features);
      window = {first, feature, may_vary(feature) & in_range};
    }
    u32 lanes = window.varying & ALL_LANES << (position - first);
    if (!lanes) {
      choice.position = first + WARP_LANES;
      continue;
    }
    int count = search(window.feature, lanes, choice.is_open() ? choice.n_wanted - choice.n_offered : 1);
    winner_index = choice.is_open() ? -1 : 0;
    for (int index = 0; index < count && choice.is_open(); ++index, lanes &= lanes - 1) {
      choice.offer(found(index), first + lowest_lane(lanes));
      if (choice.winner == first + lowest_lane(lanes)) winner_index = index;
    }
  }
  return winner_index;
}
