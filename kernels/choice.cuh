// Which feature splits a node. Nodes of every size decide this in the same way, from candidates that
// come in the node's own order of features.

// The best of the drawn features wins. If all are constant, the next one that is not does. With
// GAIN_RATIO the drawn ones come twice, since C4.5 takes the best ratio among those of at least average gain.
struct Choice {
  enum Stage { DRAWN, FURTHER, RATIOS, SETTLED } stage;
  int position, end;  // the candidate that is wanted next, and where this stage ends
  int last_end;       // no position from here on is at hand
  bool by_ratio;
  int winner;
  Candidate best, best_ratio;
  f64 gain;  // the sum of the drawn features' gains, and then the least that qualifies
  int n_gains;

  DEVICE bool is_open() const { return stage != SETTLED; }
  DEVICE bool has_split() const { return best.score >= 0; }

  DEVICE void offer(Candidate own) {
    bool wins = stage == DRAWN ? beats(own, best) : own.score != CONSTANT_FEATURE;
    if (stage == DRAWN && own.score >= 0) {
      gain += __longlong_as_double(own.score);
      ++n_gains;
    } else if (stage == RATIOS) {
      wins = own.score >= __double_as_longlong(gain) && beats(ratio_of(own), best_ratio);
      if (wins) best_ratio = ratio_of(own);
    }
    if (wins) {
      best = own;
      winner = position;
    }
    if (++position == end || (wins && stage == FURTHER)) next_stage();
  }

  DEVICE void next_stage() {
    if (stage == DRAWN && best.score == CONSTANT_FEATURE && end < last_end) {
      stage = FURTHER;
      end = last_end;
    } else if (stage == DRAWN && by_ratio && has_split()) {
      stage = RATIOS;
      position = 0;
      gain = min(gain / n_gains, __longlong_as_double(best.score));
    } else {
      stage = SETTLED;
    }
  }

  static DEVICE Candidate ratio_of(Candidate own) {
    f64 ratio = gain_ratio(__longlong_as_double(own.score), __longlong_as_double(own.tie));
    return {__double_as_longlong(ratio), 0, own.place};
  }
};

// Among the positions from `first` to `end`. All before `first` are known to be constant.
DEVICE Choice start_choice(const Growth& work, int first, int end) {
  Candidate none{CONSTANT_FEATURE, 0, 0};
  Choice::Stage stage = first ? Choice::FURTHER : Choice::DRAWN;
  return {stage, first, first ? end : work.max_features, end, work.criterion == GAIN_RATIO, -1, none, none, 0.0, 0};
}

// Settles a choice. `search(first, end)` searches at least the first of some positions, and returns how
// many; `found(i)` is then the candidate of the i-th. The last search includes the winner, whose i is returned.
template <class Search, class Found> DEVICE int settle(Choice& choice, Search search, Found found) {
  int first = 0, count = 0;
  while (choice.is_open() || (choice.has_split() && (choice.winner < first || choice.winner >= first + count))) {
    first = choice.is_open() ? choice.position : choice.winner;
    count = search(first, choice.is_open() ? choice.end : first + 1);
    for (int index = 0; index < count && choice.is_open(); ++index) choice.offer(found(index));
  }
  return choice.winner - first;
}
