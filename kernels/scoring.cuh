// Scoring one cut of one feature, and the order of candidates.

// Ordered by score, the highest first, then by place, the lowest first.
struct alignas(16) Candidate {
  i64 score;  // the gain's bits, which order as gains do, or one of the two marks below
  i64 place;  // feature, bin and missing side

  DEVICE int feature() const { return (int)(place >> 16); }
  DEVICE int bin() const { return (int)(place >> 8) & 0xff; }
  DEVICE int missing_side() const { return (int)place & 0xff; }
};

constexpr i64 NO_ALLOWED_CUT = -1, CONSTANT_FEATURE = -2;

DEVICE Candidate better_of(Candidate a, Candidate b) {
  return a.score > b.score || (a.score == b.score && a.place < b.place) ? a : b;
}

DEVICE Candidate warp_best(Candidate own) {
  i64 score = warp_max(own.score);
  return {score, warp_min(own.score == score ? own.place : 0x7fffffffffffffffll)};
}

struct Rules {
  int criterion;
  i64 min_rows, min_weight;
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
};

// `sums` offers `left_side(cut)`, and `each_class(cut, f)`, which calls `f(left, total)` in class order.
template <class Sums>
DEVICE i64 score_cut(const Sums& sums, Cut cut, Side left, Node node, i64 weight, Rules rules) {
  i64 right_count = node[NODE_COUNT] - left.count, right_weight = weight - left.weight;
  if (min(left.count, right_count) < rules.min_rows || min(left.weight, right_weight) < rules.min_weight)
    return NO_ALLOWED_CUT;
  f64 on_left = (f64)left.weight, on_right = (f64)right_weight, terms = 0.0, gain;
  if (!CLASSES) {
    gain = squared_error_gain((f64)left.value, (f64)(node.total(VALUE_CHANNEL) - left.value), on_left, on_right);
  } else if (rules.criterion == GINI) {
    sums.each_class(cut, [&](i64 part, i64 total) { terms += gini_term((f64)part, (f64)(total - part), on_left, on_right); });
    gain = gini_gain(terms, on_left, on_right);
  } else {
    sums.each_class(cut, [&](i64 part, i64 total) { terms += entropy_term(rules.xlog2x_table, part, total); });
    gain = entropy_gain(terms, entropy_term(rules.xlog2x_table, left.weight, weight));
  }
  return __double_as_longlong(gain);
}

// The best of a feature's cuts, which the lanes of a warp share out. `bin_of(i)` is cut i's last left bin.
template <class Sums, class BinOf>
DEVICE Candidate best_cut(const Sums& sums, int feature, int n_cuts, BinOf bin_of, int missing_bin,
                          bool has_missing, Node node, Rules rules) {
  Candidate best{CONSTANT_FEATURE, 0};
  i64 weight = node.weight();
  for (int index = lane(); index < n_cuts; index += WARP_LANES) {
    int bin = bin_of(index);
    for (int side = has_missing ? MISSING_RIGHT : NONE_MISSING; side <= (has_missing ? MISSING_LEFT : NONE_MISSING); ++side) {
      Cut cut{bin, side == MISSING_LEFT ? missing_bin : -1};
      Side left = sums.left_side(cut);
      if (left.count == 0 || left.count == node[NODE_COUNT]) break;
      i64 place = (i64)feature << 16 | bin << 8 | side;
      best = better_of(best, {score_cut(sums, cut, left, node, weight, rules), place});
    }
  }
  return warp_best(best);
}

// The best candidate among the features that a node has drawn. Call with the whole warp.
template <class Candidates> DEVICE Candidate best_drawn(Candidates candidates, i64 max_features) {
  Candidate best{CONSTANT_FEATURE, 0};
  for (i64 position = lane(); position < max_features; position += WARP_LANES)
    best = better_of(best, candidates[position]);
  return warp_best(best);
}
