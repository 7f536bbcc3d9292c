// Scoring one cut of one feature, and the order of candidates.

constexpr i64 NO_ALLOWED_CUT = -1, CONSTANT_FEATURE = -2;

DEVICE i64 place_of(int feature, int bin, int missing_side) { return (i64)feature << 24 | bin << 8 | missing_side; }

DEVICE bool beats(Candidate a, Candidate b) {
  return a.score != b.score ? a.score > b.score : a.tie != b.tie ? a.tie > b.tie : a.place < b.place;
}

DEVICE Candidate better_of(Candidate a, Candidate b) { return beats(a, b) ? a : b; }

DEVICE Candidate warp_best(Candidate own) {
  i64 score = warp_max(own.score);
  i64 tie = warp_max(own.score == score ? own.tie : 0);
  return {score, tie, warp_min(own.score == score && own.tie == tie ? own.place : 0x7fffffffffffffffll)};
}

// `SearchRules` in gputree/core/records.py.
struct Rules {
  int criterion, min_rows;
  i64 min_weight;
  int multiway, restricted, random_cuts;
  f64 l2, l1;
  In<f64> xlog2x_table;
};

DEVICE Rules rules_of(const Growth& work) {
  return {work.criterion,   work.min_rows,  work.scale->min_weight, work.multiway, work.restricted,
          work.random_cuts, work.scale->l2, work.scale->l1, work.xlog2x_table};
}

// What a cut sends left.
struct Side {
  int count;
  i64 weight, value;

  DEVICE bool is_enough(Rules rules) const { return count >= rules.min_rows && weight >= rules.min_weight; }
  DEVICE Side less(Side part) const { return {count - part.count, weight - part.weight, value - part.value}; }
};

// A node that is being searched.
struct OpenNode {
  Out<Node> record;
  Totals totals;
  Side whole;
  int index;
};

DEVICE OpenNode open_node(const Growth& work, int index) {
  Totals totals = totals_of(work, index);
  Side whole{work.nodes[index].count, totals.weight(), HAS_CLASSES ? 0 : totals[VALUE_CHANNEL]};
  return {work.nodes + index, totals, whole, index};
}

struct Scores {
  f64 score, tie;
};

// The scores of cutting `left` off `whole`, which is what `scope` takes of the node. `sums` offers
// `left_side(cut)`, and `each_class(cut, scope, f)`, which calls `f(part, total)` for each class in order.
template <class Sums, class AnyCut, class Scope>
DEVICE Scores score_cut(const Sums& sums, AnyCut cut, Side left, Scope scope, Side whole, Rules rules) {
  Side right = whole.less(left);
  f64 on_left = (f64)left.weight, on_right = (f64)right.weight, terms = 0.0;
  if (!HAS_CLASSES && rules.l1 != 0.0) {
    f64 of_left = lasso_score((f64)left.value, on_left + rules.l2, rules.l1);
    return {of_left + lasso_score((f64)right.value, on_right + rules.l2, rules.l1), 0.0};
  }
  if (!HAS_CLASSES)
    return {squared_error_gain((f64)left.value, (f64)right.value, on_left + rules.l2, on_right + rules.l2), 0.0};

  if (rules.criterion == ENTROPY || rules.criterion == GAIN_RATIO) {
    sums.each_class(cut, scope, [&](i64 part, i64 total) { terms += entropy_term(rules.xlog2x_table, part, total); });
    f64 weight_term = entropy_term(rules.xlog2x_table, left.weight, whole.weight);
    return {entropy_gain(terms, weight_term), rules.criterion == GAIN_RATIO ? entropy_gain(0.0, weight_term) : 0.0};
  }
  i64 most_left = 0, most_right = 0, most = 0;
  f64 lowest = 1.0, highest = -1.0;
  sums.each_class(cut, scope, [&](i64 part, i64 total) {
    terms += gini_term((f64)part, (f64)(total - part), on_left, on_right);
    if (rules.criterion == MISCLASSIFICATION) {
      most_left = max(most_left, part);
      most_right = max(most_right, total - part);
      most = max(most, total);
    } else if (rules.criterion == KOLMOGOROV_SMIRNOV) {
      f64 own = leaning((f64)part, (f64)(total - part), (f64)total);
      lowest = min(lowest, own);
      highest = max(highest, own);
    }
  });
  f64 gini = gini_gain(terms, on_left, on_right);
  if (rules.criterion == GINI) return {gini, 0.0};
  return {rules.criterion == MISCLASSIFICATION ? (f64)(most_left + most_right - most) : highest - lowest, gini};
}

// A two-way cut as a candidate. `direction` is the one in which the means must go from left to right.
template <class Sums, class AnyCut>
DEVICE Candidate candidate_of(const Sums& sums, AnyCut cut, Side left, int direction, i64 place, OpenNode node,
                              Rules rules) {
  Side whole = node.whole;
  if (!left.is_enough(rules) || !whole.less(left).is_enough(rules)) return {NO_ALLOWED_CUT, 0, place};
  if (direction != FREE) {
    i64 value = left.value;
    if (HAS_CLASSES) sums.each_class(cut, Whole{}, [&](i64 part, i64) { value = part; });  // the second of two
    f64 l1 = HAS_CLASSES ? 0.0 : rules.l1, right_value = (f64)(node.totals[VALUE_CHANNEL] - value);
    f64 on_left = shrunk_sum((f64)value, l1) / ((f64)left.weight + rules.l2);
    f64 on_right = shrunk_sum(right_value, l1) / ((f64)(whole.weight - left.weight) + rules.l2);
    if (min(on_left, on_right) < node.record->lowest || max(on_left, on_right) > node.record->highest ||
        direction * (on_right - on_left) < 0.0)
      return {NO_ALLOWED_CUT, 0, place};
  }
  Scores scores = score_cut(sums, cut, left, Whole{}, whole, rules);
  return {__double_as_longlong(scores.score), __double_as_longlong(scores.tie), place};
}

// The best cut of a number that has two occupied bins or more. The lanes of a warp share out the cuts.
template <class Sums>
DEVICE Candidate best_cut(const Sums& sums, int feature, int direction, Out<u8> occupied, int n_occupied,
                          int missing_bin, OpenNode node, Rules rules) {
  bool has_missing = occupied[n_occupied - 1] == missing_bin;
  int n_missing = has_missing ? sums.left_side(OneBin{missing_bin}).count : 0;
  int first_side = has_missing ? MISSING_RIGHT : NONE_MISSING, last_side = has_missing ? MISSING_LEFT : NONE_MISSING;
  Candidate best{CONSTANT_FEATURE, 0, 0};
#pragma unroll 1
  for (int index = lane(); index < (rules.random_cuts ? 1 : n_occupied - 1); index += WARP_LANES) {
    int bin = occupied[index];
    if (rules.random_cuts)
      bin += drawn_cut(node.record->key, feature, occupied[n_occupied - 1 - has_missing] - bin + has_missing);
#pragma unroll 1
    for (int side = first_side; side <= last_side; ++side) {
      Cut cut{bin, side == MISSING_LEFT ? missing_bin : -1};
      Side left = sums.left_side(cut);
      if (left.count == node.whole.count) break;
      // Missing values have no place in the feature's order, so splitting them off needs no direction.
      bool missing_alone = side == MISSING_RIGHT && left.count + n_missing == node.whole.count;
      best = better_of(best, candidate_of(sums, cut, left, missing_alone ? FREE : direction,
                                          place_of(feature, bin, side), node, rules));
    }
  }
  return warp_best(best);
}
