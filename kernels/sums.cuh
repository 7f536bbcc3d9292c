// What a row adds to a histogram: the twin of `Channels` in gputree/core/records.py.

struct Amounts {
  int label;
  i64 weight, value;

  // Calls `add(channel, amount)` and `count(channel)`. A count is cheaper: its high word never changes.
  template <class Add, class Count> DEVICE void visit(int width, Add add, Count count) const {
    int weight_channel = HAS_CLASSES ? label : WEIGHT_CHANNEL;
    if (WEIGHTED) add(weight_channel, weight);
    count(WEIGHTED ? width - 1 : weight_channel);
    if (!HAS_CLASSES) add(VALUE_CHANNEL, value);
  }
};

template <class Tile> DEVICE void add_row(Tile tile, int slot, int width, Amounts amounts) {
  amounts.visit(width, [&](int channel, i64 amount) { tile.add(channel, slot, amount); },
                [&](int channel) { tile.count(channel, slot); });
}

struct alignas(16) AmountPair {
  i64 weight, value;
};

// The labels, weights and values of one tree's rows.
struct TreeRows {
  In<u16> labels;
  In<i64> weights, values;

  DEVICE Amounts operator[](i64 row) const {
    if (AMOUNT_STEP == 2) {
      AmountPair pair = load_whole<AmountPair>(view_as<AmountPair>(weights) + row);
      return {0, pair.weight, pair.value};
    }
    return {HAS_CLASSES ? read_only(labels, row) : 0, WEIGHTED ? read_only(weights, row) : 1,
            HAS_CLASSES ? 0 : read_only(values, row)};
  }
};

// Those of the tree that owns a place in the row list.
DEVICE TreeRows rows_of_tree(const Growth& work, i64 place) {
  i64 start = work.tree_step ? place / (2 * work.table_rows) * work.tree_step * AMOUNT_STEP : 0;
  return {work.labels, work.weights + start, work.values + start};
}

// A node's sums, for one thread.
struct Totals {
  Out<i64> sums;
  int width;

  DEVICE i64 operator[](int channel) const { return sums[channel]; }
  DEVICE int n_classes() const { return width - WEIGHTED; }
  DEVICE i64 count() const { return WEIGHTED ? sums[width - 1] : weight(); }
  DEVICE f64 mean(const Scale& scale) const {
    return shrunk_sum((f64)sums[VALUE_CHANNEL], scale.l1) / ((f64)weight() + scale.l2);
  }

  DEVICE i64 weight() const {
    if (!HAS_CLASSES) return sums[WEIGHT_CHANNEL];
    i64 sum = 0;
#pragma unroll 1
    for (int label = 0; label < n_classes(); ++label) sum += sums[label];
    return sum;
  }
};

DEVICE Totals totals_of(const Growth& work, i64 node) { return {work.totals + node * work.width, work.width}; }

// Sends a node's rows left up to a bin, and its missing values too if their bin is given.
struct Cut {
  int last_left_bin;
  int left_missing_bin;  // -1: missing values go right

  DEVICE bool goes_left(int bin) const { return bin <= last_left_bin || bin == left_missing_bin; }
};

struct Whole {
  DEVICE bool goes_left(int) const { return true; }
};

struct OneBin {
  int only;

  DEVICE bool goes_left(int bin) const { return bin == only; }
};
