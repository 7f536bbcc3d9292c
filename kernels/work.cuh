// What the growth kernels work on, and the lists that say what is to be done.
//
// They are compiled once for each setting of HAS_CLASSES, WEIGHTED and CATEGORIES. A list's length lies in
// device memory, so a kernel takes any grid and strides through its list. The lists are written by
// books.cu or, in stepwise growth, by the host.

constexpr int MASK_HALVES = 2 * MASK_WORDS;  // a mask of bins, in words of one bit per lane
constexpr int NO_NODE = -1;
// Where a row has both a weight and a value they lie side by side, so that one load gathers them.
constexpr int AMOUNT_STEP = WEIGHTED && !HAS_CLASSES ? 2 : 1;

RECORD Node {
  i64 start;  // in the row list; see gputree/backends/row_ranges.py
  u64 key, tree_key;
  f64 lowest, highest;  // bounds on its mean
  i32 count;
  i32 buffer;   // of its stored histogram, or NO_BUFFER
  u8 is_mixed;  // of a large regression node: its exact targets are known to differ
  // Only resident growth uses the rest.
  u8 is_trimmed;  // its split has lost its place in a leaf budget
  i32 tree, parent;
  i32 first_child;  // in a leaf, where its children would have begun
  f64 value, impurity;
};

// As in `Splits` in gputree/core/records.py.
RECORD Split {
  f64 score, tie;
  i32 feature, bin, next_bin, missing;
};

// Ordered by score and tie score, the highest first, then by place, the lowest first.
RECORD Candidate {
  i64 score, tie;  // their bits, which order as they do; the score may be one of the marks in scoring.cuh
  i64 place;       // feature, bin and missing side

  DEVICE int feature() const { return (int)(place >> 24); }
  DEVICE int bin() const { return (int)(place >> 8) & 0xffff; }
  DEVICE int missing_side() const { return (int)place & 0xff; }
};

// A node's rows, as an item of a list. They are shared out in pieces of PIECE_ROWS.
RECORD Run {
  i64 start;
  i32 count;
  u32 first_piece;  // among the pieces of the whole list
};

// Count a run into a buffer. If a parent is given, its histogram less that one is the sibling's.
RECORD Job {
  Run run;
  i32 buffer, parent_buffer, sibling_buffer;
};

RECORD Move {
  Run run;
  i32 feature, last_left_bin, left_missing_bin;
  i32 table;  // of each bin's branch, or NO_TABLE
  i32 first_child, n_children;
};

// The lengths of the lists. For runs, the high word counts items and the low word pieces, so that one
// atomic gives a new item both its place and its first piece.
RECORD Tally {
  u64 jobs, moves, leaves;
  i32 n_large, n_medium, n_tiny;
  i32 n_medium_taken;
  i32 n_nodes;   // of all levels so far
  i32 n_levels;  // that have had a node to search
};

RECORD Growth {
  // The binned table, and what its rows add. Weights and values may be each tree's own, `tree_step` apart.
  In<u8> binned;
  In<u8> columns;                   // if given, the same bytes column after column
  In<FeaturePlace> feature_places;  // given if some features share bytes
  In<i64> n_bins;
  In<u16> labels;
  Out<i64> weights, values;  // AMOUNT_STEP apart from row to row
  In<f64> exact;
  Out<i32> rows;
  i64 table_rows, row_bytes, tree_step;
  i32 n_features, width;
  // `SearchRules` in gputree/core/records.py.
  In<i64> roles;
  In<f64> xlog2x_table;
  In<Scale> scale;
  i32 criterion, min_rows, max_features, tree_features, multiway, restricted, random_cuts;
  In<i64> groups;
  i32 n_group_words;
  // Stored histograms, of the shape (channels, slots); see `histogram_layout` in gputree/backends/sizing.py.
  Out<Sum> histograms;
  In<i64> slot_starts;
  i32 n_slots, counts_drawn;
  i32 n_counted, n_unshared;  // their columns, and the first of these that each hold one feature's bins
  i32 n_positions;            // the features that they hold: their tree's, or only those drawn,
  Out<i64> drawn;             // which are listed for each buffer, and then NO_FEATURE
  // For each node.
  Out<Node> nodes;
  Out<Split> splits;
  Out<i64> totals, left_totals;
  Out<i64> node_groups;  // as in `Frontier`
  Out<u32> split_masks;  // the occupied bins, then those that go left
  Out<i64> cursors;      // where its next row goes
  // The lists.
  Out<Tally> tally;
  Out<Job> jobs;
  Out<i32> large, medium, tiny;
  Out<Move> moves;
  Out<u8> tables;

  DEVICE int missing_bin(int feature) const { return (int)read_only(n_bins, feature); }
  DEVICE int bin_at(i64 row, int feature) const {
    return bin_in_row(binned + row * row_bytes, feature_places, feature);
  }
  DEVICE Out<Sum> histogram(i64 buffer) const { return histograms + buffer * width * n_slots; }
  DEVICE Out<i64> drawn_in(i64 buffer) const { return drawn + buffer * max_features; }

  DEVICE bool may_use(i64 node, i64 feature) const {
    i64 shared = !n_group_words;
#pragma unroll 1
    for (int word = 0; word < n_group_words; ++word)
      shared |= node_groups[node * n_group_words + word] & groups[feature * n_group_words + word];
    return shared != 0;
  }

  // A node meets its tree's features in an order of its own, and takes the first `max_features` that vary.
  DEVICE int feature_at(const Node& node, int position) const {
    if (max_features < tree_features) position = drawn_feature(node.key, position, tree_features);
    if (tree_features == n_features) return position;
    return drawn_feature(feature_draws_key(node.tree_key), position, n_features);
  }
};

DEVICE int n_items(u64 list_size) { return (int)(list_size >> 32); }
DEVICE i64 n_pieces(u64 list_size) { return (u32)list_size; }

// Appends a node's rows to a list, and returns the new item's index.
template <class Item> DEVICE int append_run(Out<Item> items, u64& list_size, i64 start, int count) {
  u64 before = atomicAdd(&list_size, (1ull << 32) + ((u64)count + PIECE_ROWS - 1) / PIECE_ROWS);
  items[n_items(before)].run = {start, count, (u32)before};
  return n_items(before);
}

// Calls `visit(item's index, start, count)` for the rows of each item that lie in a range of the list's pieces.
template <class Items, class Visit> DEVICE void each_part(Items items, u64 list_size, Range pieces, Visit visit) {
  if (pieces.begin == pieces.end) return;
  int length = n_items(list_size);
  int index = count_leading(length, [&](int item) { return items[item].run.first_piece <= pieces.begin; }) - 1;
  for (; index < length && items[index].run.first_piece < pieces.end; ++index) {
    Run run = items[index].run;
    i64 first = max(pieces.begin - run.first_piece, 0ll) * PIECE_ROWS;
    i64 end = min((pieces.end - run.first_piece) * PIECE_ROWS, (i64)run.count);
    if (first < end) visit(index, run.start + first, (int)(end - first));
  }
}

DEVICE Range warp_pieces(u64 list_size) { return share_of(n_pieces(list_size), warp_in_grid(), grid_warps()); }
