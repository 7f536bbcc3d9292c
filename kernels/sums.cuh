// What a row adds to a histogram: the twin of `Channels` in gputree/core/records.py.
//
// The growth kernels are compiled once for each setting of CLASSES, WEIGHTED and CATEGORIES. A stored
// histogram has the shape (channels, slots) and the entry type Sum.

struct Amounts {
  int label;
  i64 weight, value;

  // Calls `add(channel, amount)` and `count(channel)`. A count is cheaper: its high word never changes.
  template <class Add, class Count> DEVICE void visit(int width, Add add, Count count) const {
    int weight_channel = CLASSES ? label : WEIGHT_CHANNEL;
    if (WEIGHTED) add(weight_channel, weight);
    count(WEIGHTED ? width - 1 : weight_channel);
    if (!CLASSES) add(VALUE_CHANNEL, value);
  }
};

// The labels, weights and values of one tree's rows.
struct TreeRows {
  In<u16> labels;
  In<i64> weights, values;

  DEVICE Amounts operator[](i64 row) const {
    return {CLASSES ? labels[row] : 0, WEIGHTED ? weights[row] : 1, CLASSES ? 0 : values[row]};
  }
};

// Where the weights and values begin of the tree that owns a place in the row list.
DEVICE i64 tree_start(i64 place, i64 table_rows, i64 tree_step) {
  return tree_step ? place / (2 * table_rows) * tree_step : 0;
}

DEVICE TreeRows rows_from(i64 start, In<u16> labels, In<i64> weights, In<i64> values) {
  return {labels, weights + start, values + start};
}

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
