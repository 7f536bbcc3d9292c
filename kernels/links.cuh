// The twin of gputree/core/links.py: the same operations in the same order. Needs --fmad=false.

DEVICE f64 exact_exp(f64 value) {
  value = min(max(value, -MAX_EXP_ARGUMENT), MAX_EXP_ARGUMENT);
  i64 doublings = __double2ll_rn(value * LOG2_E);
  f64 rest = (value - (f64)doublings * LN2_HIGH) - (f64)doublings * LN2_LOW, series = 1.0;
#pragma unroll
  for (int term = EXP_SERIES_TERMS; term > 0; --term) series = 1.0 + series * (rest * (1.0 / term));
  return series * power_of_two(doublings);
}

DEVICE f64 logistic(f64 score) { return 1.0 / (1.0 + exact_exp(-score)); }

// Turns any one of a row's scores into its class's probability.
struct Softmax {
  f64 highest, total;

  DEVICE f64 operator()(f64 score) const { return exact_exp(score - highest) / total; }
};

template <class Scores> DEVICE f64 highest_of(Scores scores, i64 n_scores, i64 step) {
  f64 highest = scores[0];
  for (i64 index = 1; index < n_scores; ++index) highest = max(highest, scores[index * step]);
  return highest;
}

template <class Scores> DEVICE Softmax softmax_of(Scores scores, i64 n_scores, i64 step) {
  Softmax softmax{highest_of(scores, n_scores, step), 0.0};
  for (i64 index = 0; index < n_scores; ++index) softmax.total += exact_exp(scores[index * step] - softmax.highest);
  return softmax;
}
