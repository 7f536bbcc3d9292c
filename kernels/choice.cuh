// Which feature splits a node. Nodes of every size decide this in the same way, from candidates that
// come in the node's own order of features.

DEVICE f64 ratio_of(Candidate own) {
  return gain_ratio(__longlong_as_double(own.score), __longlong_as_double(own.tie));
}

// The best of the first `max_features` that are not constant wins. With GAIN_RATIO they come twice, since
// C4.5 takes the best ratio among those of at least average gain.
struct Choice {
  enum Stage { LISTING, GAINS, RATIOS, SETTLED } stage;  // only a slice of a node's features is listed
  int position;  // the next candidate may be at this one or later
  int n_offered, n_wanted;
  bool by_ratio;
  int winner;  // its position
  Candidate best;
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
      f64 ratio = ratio_of(own), best_ratio = has_split() ? ratio_of(best) : -1.0;
      bool is_better = ratio > best_ratio || (ratio == best_ratio && own.place < best.place);
      wins = own.score >= __double_as_longlong(gain) && is_better;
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
      best.score = NO_ALLOWED_CUT;  // it competes anew
    } else {
      stage = SETTLED;
    }
  }
};

DEVICE Choice start_choice(const Growth& work) {
  bool by_ratio = HAS_CLASSES && work.criterion == GAIN_RATIO;  // regression needs the registers
  return {Choice::GAINS, 0, 0, work.max_features, by_ratio, -1, {CONSTANT_FEATURE, 0, 0}, 0.0, 0};
}

DEVICE int lowest_lane(u32 lanes) { return __ffs(lanes) - 1; }

// The settled choice among a candidate for each position. Call with the whole warp, whose lanes take one each.
DEVICE Choice choose_among(const Growth& work, Out<Candidate> listed) {
  Choice choice = start_choice(work);
  while (choice.is_open()) {
    int first = choice.position;
    if (first >= work.n_positions) {
      choice.next_stage();
      continue;
    }
    Candidate none{CONSTANT_FEATURE, 0, 0}, own = none;
    if (first + lane() < work.n_positions) own = listed[first + lane()];
    bool varies = own.score != CONSTANT_FEATURE;
    bool is_wanted = set_before_lane(__ballot_sync(ALL_LANES, varies)) < choice.n_wanted - choice.n_offered;
    u32 drawn = __ballot_sync(ALL_LANES, varies && is_wanted), offered = drawn;
    // An average gain is added up in order. Otherwise only the best can win.
    if (!choice.by_ratio) {
      i64 best_place = warp_best(varies && is_wanted ? own : none).place;
      offered &= __ballot_sync(ALL_LANES, own.place == best_place);
    }
    choice.n_offered += __popc(drawn & ~offered);
    Choice::Stage stage = choice.stage;
    for (; offered; offered &= offered - 1) {
      auto of_lane = [&](i64 field) { return __shfl_sync(ALL_LANES, field, lowest_lane(offered)); };
      choice.offer({of_lane(own.score), of_lane(own.tie), of_lane(own.place)}, first + lowest_lane(offered));
    }
    if (choice.stage == stage) choice.position = first + WARP_LANES;
  }
  return choice;
}

// The positions of a node that one warp or block searches. Unless they are all, it lists their candidates, and
// whoever completes the node's list chooses.
struct Slice {
  int node;  // in its list
  int begin, end;
  int n_slices;
};

// A draw is dear, so the lanes of a warp each hold the feature at one of 32 neighbouring positions.
struct Window {
  int first = -1, feature = 0;
  u32 varying = 0;  // no lane outside it has a feature that varies
};

// Settles the choice of a node that is searched from its rows. `may_vary(feature)` takes each lane's own and
// returns a mask of lanes. `search(feature, lanes, most)` searches the features of the lowest few of `lanes`,
// and returns how many; `found(i)` is then the candidate of the i-th. The last search includes the winner,
// whose i is returned. `list` is a `SliceList`.
template <class MayVary, class Search, class Found, class List>
DEVICE int settle(const Growth& work, const Node& node, Choice& choice, Slice slice, MayVary may_vary, Search search,
                  Found found, List list) {
  Window window;
  int winner_index = -1;
  if (slice.n_slices > 1) choice.stage = Choice::LISTING;
  choice.position = slice.begin;
  while (choice.is_open() || (choice.has_split() && winner_index < 0)) {
    bool is_listing = choice.stage == Choice::LISTING;
    int position = choice.is_open() ? choice.position : choice.winner, first = position - position % WARP_LANES;
    int end = is_listing ? slice.end : work.tree_features;
    if (position >= end) {
      if (!is_listing) choice.next_stage();
      else if (list.completes()) choice = choose_among(work, list.candidates());
      else break;
      if (is_listing) window.first = -1;
      continue;
    }
    if (window.first != first) {
      int own = first + lane(), feature = work.feature_at(node, min(own, end - 1));
      bool in_range = own < end && (!is_listing || own >= position);
      u32 varying = may_vary(feature);
      window = {first, feature, varying & __ballot_sync(ALL_LANES, in_range)};
      if (is_listing && list.writes && in_range && !(varying >> lane() & 1))
        list.candidates()[own] = {CONSTANT_FEATURE, 0, 0};
    }
    u32 lanes = window.varying & ALL_LANES << (position - first);
    if (!lanes) {
      choice.position = first + WARP_LANES;
      continue;
    }
    int count = search(window.feature, lanes, choice.is_open() ? choice.n_wanted - choice.n_offered : 1);
    winner_index = choice.is_open() ? -1 : 0;
    for (int index = 0; index < count && choice.is_open(); ++index, lanes &= lanes - 1) {
      position = first + lowest_lane(lanes);
      if (choice.stage == Choice::LISTING) {
        if (list.writes && lane() == 0) list.candidates()[position] = found(index);
        choice.position = position + 1;
        continue;
      }
      choice.offer(found(index), position);
      if (choice.winner == position) winner_index = index;
    }
  }
  return winner_index;
}
