// Scoring one cut of one feature, and the order of candidates.

// Ordered by score and tie score, the highest first, then by place, the lowest first.
struct Candidate {
  i64 score, tie;  // their bits, which order as they do; the score may be one of the two marks below
  i64 place;       // feature, bin and missing side

  DEVICE int feature() const { return (int)(place >> 24); }
  DEVICE int bin() const { return (int)(place >> 8) & 0xffff; }
  DEVICE int missing_side() const { return (int)place & 0xff; }
};

constexpr i64 NO_ALLOWED_CUT = -1, CONSTANT_FEATURE = -2;

DEVICE i64 place_of(int feature, int bin, int missing_side) { return (i64)feature << 24 | bin << 8 | missing_side; }

DEVICE Candidate better_of(Candidate a, Candidate b) {
  bool first = a.score != b.score ? a.score > b.score : a.tie != b.tie ? a.tie > b.tie : a.place < b.place;
  return first ? a : b;
}

DEVICE Candidate warp_best(Candidate own) {
  i64 score = warp_max(own.score);
  i64 tie = warp_max(own.score == score ? own.tie : 0);
  return {score, tie, warp_min(own.score == score && own.tie == tie ? own.place : 0x7fffffffffffffffll)};
}

// `SearchRules` in gputree/core/records.py.
struct Rules {
  int criterion;
  i64 min_rows, min_weight;
  int multiway, restricted, random_cuts;
  f64 l2;
  In<f64> xlog2x_table;
};

// A row of the node table; see gputree/backends/row_ranges.py.
struct Node {
  In<i64> fields;
  int width;

  DEVICE i64 operator[](int field) const { return fields[field]; }
  DEVICE i64 total(int channel) const { return fields[NODE_TOTALS + channel]; }
  DEVICE int n_classes() const { return width - WEIGHTED; }

  // Call with the whole warp.
  DEVICE i64 weight() const {
    if (!WEIGHTED) return fields[NODE_COUNT];
    if (!CLASSES) return total(WEIGHT_CHANNEL);
    i64 sum = 0;
    for (int label = lane(); label < n_classes(); label += WARP_LANES) sum += total(label);
    return warp_sum(sum);
  }

  DEVICE int feature_at(i64 position, i64 max_features, i64 n_features) const {
    return max_features < n_features ? drawn_feature(fields[NODE_KEY], position, n_features) : (int)position;
  }
};

DEVICE Node node_at(In<i64> nodes, i64 index, int width) { return {nodes + index * (NODE_TOTALS + width), width}; }

// What a cut sends left.
struct Side {
  i64 count, weight, value;

  DEVICE bool is_enough(Rules rules) const { return count >= rules.min_rows && weight >= rules.min_weight; }
  DEVICE Side less(Side part) const { return {count - part.count, weight - part.weight, value - part.value}; }
};

// Call with the whole warp.
DEVICE Side whole_side(Node node) { return {node[NODE_COUNT], node.weight(), CLASSES ? 0 : node.total(VALUE_CHANNEL)}; }

struct Scores {
  f64 score, tie;
};

// The scores of cutting `left` off `whole`, which is what `scope` takes of the node. `sums` offers
// `left_side(cut)`, and `each_class(cut, scope, f)`, which calls `f(part, total)` for each class in order.
template <class Sums, class AnyCut, class Scope>
DEVICE Scores score_cut(const Sums& sums, AnyCut cut, Side left, Scope scope, Side whole, Rules rules) {
  Side right = whole.less(left);
  f64 on_left = (f64)left.weight, on_right = (f64)right.weight, terms = 0.0;
  if (!CLASSES)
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
DEVICE Candidate candidate_of(const Sums& sums, AnyCut cut, Side left, Side whole, int direction, i64 place,
                              Node node, Rules rules) {
  if (!left.is_enough(rules) || !whole.less(left).is_enough(rules)) return {NO_ALLOWED_CUT, 0, place};
  if (direction != FREE) {
    i64 value = left.value;
    if (CLASSES) sums.each_class(cut, Whole{}, [&](i64 part, i64) { value = part; });  // the second of two
    f64 on_left = (f64)value / ((f64)left.weight + rules.l2);
    f64 on_right = (f64)(node.total(VALUE_CHANNEL) - value) / ((f64)(whole.weight - left.weight) + rules.l2);
    if (min(on_left, on_right) < __longlong_as_double(node[NODE_LOWEST]) ||
        max(on_left, on_right) > __longlong_as_double(node[NODE_HIGHEST]) || direction * (on_right - on_left) < 0.0)
      return {NO_ALLOWED_CUT, 0, place};
  }
  Scores scores = score_cut(sums, cut, left, Whole{}, whole, rules);
  return {__double_as_longlong(scores.score), __double_as_longlong(scores.tie), place};
}

// The best of a number's cuts, which the lanes of a warp share out. `bin_of(i)` is cut i's last left bin.
// `lowest` and `highest` are its occupied value bins' extremes, which only random cuts need.
template <class Sums, class BinOf>
DEVICE Candidate best_cut(const Sums& sums, int feature, int direction, int n_cuts, BinOf bin_of, int missing_bin,
                          i64 n_missing, int lowest, int highest, Node node, Rules rules) {
  Candidate best{CONSTANT_FEATURE, 0, 0};
  Side whole = whole_side(node);
  int first_side = n_missing ? MISSING_RIGHT : NONE_MISSING, last_side = n_missing ? MISSING_LEFT : NONE_MISSING;
  if (rules.random_cuts) n_cuts = lowest <= highest;
  for (int index = lane(); index < n_cuts; index += WARP_LANES) {
    int bin = rules.random_cuts ? lowest + drawn_cut(node[NODE_KEY], feature, highest - lowest + (n_missing > 0))
                                : bin_of(index);
    for (int side = first_side; side <= last_side; ++side) {
      Cut cut{bin, side == MISSING_LEFT ? missing_bin : -1};
      Side left = sums.left_side(cut);
      if (left.count == 0 || left.count == whole.count) break;
      // Missing values have no place in the feature's order, so splitting them off needs no direction.
      bool missing_alone = side == MISSING_RIGHT && left.count + n_missing == whole.count;
      best = better_of(best, candidate_of(sums, cut, left, whole, missing_alone ? FREE : direction,
                                          place_of(feature, bin, side), node, rules));
    }
  }
  return warp_best(best);
}

// The best candidate among the features that a node has drawn. Call with the whole warp.
template <class Candidates> DEVICE Candidate best_drawn(Candidates candidates, i64 max_features) {
  Candidate best{CONSTANT_FEATURE, 0, 0};
  for (i64 position = lane(); position < max_features; position += WARP_LANES)
    best = better_of(best, candidates[position]);
  return warp_best(best);
}

// C4.5's choice: the best gain ratio among the features of at least average gain. Call with the whole warp.
DEVICE i64 place_of_best_ratio(In<Candidate> candidates, i64 max_features, f64 best_gain) {
  f64 total = 0.0, n_found = 0.0;
  for (i64 position = 0; position < max_features; ++position)
    if (candidates[position].score >= 0) {
      total += __longlong_as_double(candidates[position].score);
      n_found += 1.0;
    }
  i64 least_gain = __double_as_longlong(min(total / n_found, best_gain));
  Candidate best{CONSTANT_FEATURE, 0, 0};
  for (i64 position = lane(); position < max_features; position += WARP_LANES) {
    Candidate own = candidates[position];
    if (own.score < least_gain) continue;
    f64 ratio = gain_ratio(__longlong_as_double(own.score), __longlong_as_double(own.tie));
    best = better_of(best, {__double_as_longlong(ratio), 0, own.place});
  }
  return warp_best(best).place;
}
