// Resident growth: apply the stop rules, make the children, and write the next level's lists.
//
// The twin of stop_rules.py, branching.py and histogram_plan.py in gputree/growth. Nodes lie level after
// level, and within a level tree after tree, so the first nodes are the roots.

// `Limits` in gputree/core/records.py, and the room that the books take.
RECORD Books {
  In<u8> is_categorical;
  Out<i32> level_starts;
  Out<i32> block_splits;  // how many splits each block of `accept_splits` found
  f64 min_impurity_decrease;
  i32 max_depth, min_rows_to_split, bounded, derived;
  i32 n_trees;
  i32 max_jobs;  // in a level

  DEVICE Range level(int depth) const { return {level_starts[depth], level_starts[depth + 1]}; }
};

DEVICE bool is_split(const Growth& work, i64 node) { return work.splits[node].feature >= 0; }

DEVICE bool may_split(const Growth& work, const Books& books, int node, int depth) {
  Totals totals = totals_of(work, node);
  i64 least_rows = max((i64)books.min_rows_to_split, 2 * (i64)work.min_rows);
  if (depth == books.max_depth || totals.count() < least_rows || totals.weight() < 2 * work.scale->min_weight)
    return false;
  int n_present = 0;
  for (int label = 0; HAS_CLASSES && label < totals.n_classes(); ++label) n_present += totals[label] > 0;
  return !HAS_CLASSES || n_present > 1;
}

// The fall in impurity times the node's weight.
DEVICE f64 impurity_gain(const Growth& work, i64 node) {
  Split split = work.splits[node];
  f64 l2 = work.scale->l2, l1 = work.scale->l1;
  if (l2 == 0.0 && l1 == 0.0) return work.criterion == KOLMOGOROV_SMIRNOV ? split.tie : split.score;
  f64 weight = (f64)totals_of(work, node)[WEIGHT_CHANNEL], value = (f64)totals_of(work, node)[VALUE_CHANNEL];
  if (l1 != 0.0) return split.score - lasso_score(value, weight + l2, l1);
  return split.score - value / (weight + l2) * (value / (weight + 2 * l2)) * l2;
}

DEVICE bool gains_enough(const Growth& work, const Books& books, i64 node) {
  int gain_exponent = work.scale->weight_exponent + 2 * work.scale->value_exponent;
  if (books.derived) return impurity_gain(work, node) > times_power_of_two(books.min_impurity_decrease, gain_exponent);
  if (books.min_impurity_decrease == 0.0) return true;
  f64 share = impurity_gain(work, node) / (f64)totals_of(work, work.nodes[node].tree).weight() * GAIN_SLACK;
  return times_power_of_two(share, -2 * work.scale->value_exponent) >= books.min_impurity_decrease;
}

// Whether a node has a split, after dropping one that gains too little.
DEVICE bool keep_if_gaining(const Growth& work, const Books& books, i64 node) {
  if (is_split(work, node) && !gains_enough(work, books, node)) work.splits[node].feature = NO_FEATURE;
  return is_split(work, node);
}

// Completes a node whose totals are written. Its value is a Newton step, or the second class's share.
DEVICE void make_node(const Growth& work, const Books& books, int index, Node node) {
  Totals totals = totals_of(work, index);
  node.count = (i32)totals.count();
  node.buffer = NO_BUFFER;
  node.is_mixed = node.is_trimmed = 0;
  node.value = node.impurity = 0.0;
  if (books.derived || books.bounded)
    node.value = times_power_of_two(totals.mean(work.scale[0]), -work.scale->value_exponent);
  work.nodes[index] = node;
  work.splits[index].feature = NO_FEATURE;
  work.cursors[index] = node.start;
}

DEVICE void list_large(const Growth& work, int node, int buffer) {
  work.nodes[node].buffer = buffer;
  work.large[add_atomically(work.tally->n_large, 1)] = node;
}

DEVICE void list_small(const Growth& work, int node) {
  if (work.nodes[node].count <= WARP_LANES) work.tiny[add_atomically(work.tally->n_tiny, 1)] = node;
  else work.medium[add_atomically(work.tally->n_medium, 1)] = node;
}

// Has a node counted, and returns its buffer. The next one is its sibling's. Levels take turns at two
// halves of the buffers, so that the parents' last until their children's are made.
DEVICE int add_job(const Growth& work, const Books& books, int node, int parent_buffer, int depth) {
  int index = append_run(work.jobs, work.tally->jobs, work.nodes[node].start, work.nodes[node].count);
  Job& job = work.jobs[index];
  job.buffer = work.counts_drawn ? index : 2 * (depth % 2 * books.max_jobs + index);
  job.parent_buffer = parent_buffer;
  job.sibling_buffer = job.buffer + 1;
  return job.buffer;
}

DEVICE void list_alone(const Growth& work, const Books& books, int node, int depth, int large_rows) {
  if (work.nodes[node].count > large_rows) list_large(work, node, add_job(work, books, node, NO_BUFFER, depth));
  else list_small(work, node);
}

// Of two siblings the smaller is counted, and the larger gets the rest of their parent's histogram.
// Returns whether either is to be searched.
DEVICE bool list_siblings(const Growth& work, const Books& books, const Node& parent, int depth, int large_rows) {
  int left = parent.first_child, right = left + 1;
  bool right_is_larger = work.nodes[right].count > work.nodes[left].count;
  int larger = right_is_larger ? right : left, smaller = right_is_larger ? left : right;
  bool larger_is_open = may_split(work, books, larger, depth), smaller_is_open = may_split(work, books, smaller, depth);
  if (larger_is_open && work.nodes[larger].count > large_rows && !work.counts_drawn) {
    int buffer = add_job(work, books, smaller, parent.buffer, depth);
    list_large(work, larger, buffer + 1);
    if (smaller_is_open) list_large(work, smaller, buffer);
  } else {
    if (larger_is_open) list_alone(work, books, larger, depth, large_rows);
    if (smaller_is_open) list_alone(work, books, smaller, depth, large_rows);
  }
  return larger_is_open || smaller_is_open;
}

// A thread owns a root, whose bag is filled. The tally must be zero beforehand.
KERNEL(BLOCK_THREADS) plant_trees(Growth work, Books books, Bags bags, i32 large_rows) {
  if (thread_in_grid() == 0) {
    books.level_starts[0] = 0;
    books.level_starts[1] = work.tally->n_nodes = books.n_trees;
  }
  for (i64 tree = thread_in_grid(); tree < books.n_trees; tree += grid_threads()) {
    for (i64 channel = 0; channel < work.width; ++channel)
      work.totals[tree * work.width + channel] = bags.root_sums[channel * books.n_trees + tree];
    for (int word = 0; word < work.n_group_words; ++word) work.node_groups[tree * work.n_group_words + word] = -1;
    Node root{2 * tree * work.table_rows, bags.key_of(tree), bags.key_of(tree), -infinity(), infinity()};
    root.tree = (i32)tree;
    root.parent = NO_NODE;
    make_node(work, books, (int)tree, root);
    if (may_split(work, books, (int)tree, 0)) list_alone(work, books, (int)tree, 0, large_rows);
  }
}

// A block owns a share of the level, and a thread some of its nodes. The level's lists are emptied.
DEVICE void accept_share(const Growth& work, const Books& books, int depth) {
  Range level = books.level(depth), share = block_share(level.end - level.begin);
  if (thread_in_grid() == 0) {
    Tally emptied{};
    emptied.n_levels = work.tally->n_levels + (work.tally->n_large || work.tally->n_medium || work.tally->n_tiny);
    work.tally[0] = emptied;
  }
  int n_splits = 0;
  for (i64 node = level.begin + share.begin + threadIdx.x; node < level.begin + share.end; node += BLOCK_THREADS)
    n_splits += keep_if_gaining(work, books, node);
  i64 total = share.begin < share.end ? block_sums(n_splits).total : 0;
  if (threadIdx.x == 0) books.block_splits[blockIdx.x] = (i32)total;
}

KERNEL(BLOCK_THREADS) accept_splits(Growth work, Books books, i32 depth) { accept_share(work, books, depth); }

// The way in which a split's means must go. Missing values have no place in a feature's order.
DEVICE int direction_of(const Growth& work, const Split& split) {
  int role = (int)work.roles[split.feature];
  return role == CATEGORICAL || split.next_bin == work.missing_bin(split.feature) ? FREE : role;
}

// Tightens the bounds of two siblings, which are still their parent's.
DEVICE void divide_bounds(Node& left, Node& right, int direction, f64 left_mean, f64 right_mean) {
  if (direction == FREE) return;
  f64 middle = clipped(left_mean / 2 + right_mean / 2, left.lowest, left.highest);
  if (direction == RISING) left.highest = right.lowest = middle;
  else left.lowest = right.highest = middle;
}

// Each bin's branch, of a split on a categorical feature.
DEVICE Out<u8> table_of(const Growth& work, const Books& books, const Node& node) {
  return work.tables + (i64)(node.first_child - books.n_trees) / 2 * BYTE_VALUES;
}

// Categories without rows here follow the missing values or, if their bins have an order, that.
DEVICE void write_table(const Growth& work, i64 node, bool missing_left, Out<u8> table) {
  Split split = work.splits[node];
  int missing_bin = work.missing_bin(split.feature);
  if (CATEGORIES && work.roles[split.feature] == CATEGORICAL) {
    Out<u32> masks = work.split_masks + node * 2 * MASK_HALVES;
    MaskCut occupied{masks}, chosen{masks + MASK_HALVES};
    if (occupied.goes_left(missing_bin)) missing_left = chosen.goes_left(missing_bin);
    for (int bin = 0; bin < missing_bin; ++bin)
      table[bin] = !(occupied.goes_left(bin) ? chosen.goes_left(bin) : missing_left);
  } else {
    int middle = split.next_bin == missing_bin ? missing_bin : (split.bin + split.next_bin + 1) / 2;
    for (int bin = 0; bin < missing_bin; ++bin) table[bin] = bin >= middle;
  }
  table[missing_bin] = !missing_left;
}

// Settles where an accepted split sends values that its node has not seen. Its `missing` then names a side.
DEVICE void settle_routes(const Growth& work, const Books& books, i64 node) {
  Split& split = work.splits[node];
  int missing_bin = work.missing_bin(split.feature), left = work.nodes[node].first_child;
  // A random threshold stays where it was drawn, not in the middle of its gap.
  if (work.random_cuts && split.next_bin != missing_bin) split.next_bin = split.bin + 1;
  // With no missing value to learn from, later ones follow the heavier child.
  bool missing_left = split.missing == MISSING_LEFT;
  if (split.missing == NONE_MISSING) missing_left = totals_of(work, left).weight() > totals_of(work, left + 1).weight();
  if (books.is_categorical[split.feature]) {
    Out<u8> table = table_of(work, books, work.nodes[node]);
    write_table(work, node, missing_left, table);
    missing_left = !table[missing_bin];
  }
  split.missing = missing_left ? MISSING_LEFT : MISSING_RIGHT;
}

DEVICE void make_children(const Growth& work, const Books& books, i64 node) {
  Node parent = work.nodes[node];
  i64 left = parent.first_child, right = left + 1;
  for (int channel = 0; channel < work.width; ++channel) {
    i64 part = work.left_totals[node * work.width + channel];
    work.totals[left * work.width + channel] = part;
    work.totals[right * work.width + channel] = work.totals[node * work.width + channel] - part;
  }
  for (i64 word = 0, n_words = work.n_group_words; word < n_words; ++word) {
    i64 kept = work.node_groups[node * n_words + word] & work.groups[work.splits[node].feature * n_words + word];
    work.node_groups[left * n_words + word] = work.node_groups[right * n_words + word] = kept;
  }
  // The children's rows go to the same range of the other half of their tree's part.
  Node first = parent, second = parent;
  first.start += parent.start / work.table_rows % 2 ? -work.table_rows : work.table_rows;
  second.start = first.start + totals_of(work, left).count();
  first.key = child_key(parent.key, 0);
  second.key = child_key(parent.key, 1);
  first.parent = second.parent = (i32)node;
  if (books.bounded)
    divide_bounds(first, second, direction_of(work, work.splits[node]), totals_of(work, left).mean(work.scale[0]),
                  totals_of(work, right).mean(work.scale[0]));
  make_node(work, books, (int)left, first);
  make_node(work, books, (int)right, second);
}

DEVICE void add_move(const Growth& work, const Books& books, i64 node) {
  Node parent = work.nodes[node];
  Split split = work.splits[node];
  Move& move = work.moves[append_run(work.moves, work.tally->moves, parent.start, parent.count)];
  move.feature = split.feature;
  move.last_left_bin = split.bin;
  move.left_missing_bin = split.missing == MISSING_LEFT ? work.missing_bin(split.feature) : -1;
  move.table = books.is_categorical[split.feature] ? (parent.first_child - books.n_trees) / 2 : NO_TABLE;
  move.first_child = parent.first_child;
  move.n_children = 2;
}

// Takes the grid of `accept_splits`, or stands in for it if that is one block. A running count of the splits numbers
// the children, so that each tree's nodes keep their final order. `large_rows` is that of the children's level.
KERNEL(BLOCK_THREADS) branch_out(Growth work, Books books, i32 depth, i32 large_rows) {
  if (gridDim.x == 1) {
    accept_share(work, books, depth);
    __syncthreads();  // the lists are empty
  }
  Range level = books.level(depth), share = block_share(level.end - level.begin);
  bool is_last_block = blockIdx.x == gridDim.x - 1;
  if (share.begin == share.end && !is_last_block) return;
  i64 next_child = level.end + 2 * sum_of_earlier_blocks(books.block_splits);
  for (i64 first = share.begin; first < share.end; first += BLOCK_THREADS) {
    i64 node = level.begin + first + threadIdx.x;
    bool is_own = first + threadIdx.x < share.end, splits = is_own && is_split(work, node);
    BlockSums n_splits = block_sums(splits);
    if (is_own) work.nodes[node].first_child = (i32)(next_child + 2 * n_splits.before);
    next_child += 2 * n_splits.total;
    if (!splits) continue;
    make_children(work, books, node);
    settle_routes(work, books, node);
    // Class shares and Newton steps follow from the totals, but exact means need their rows once more.
    if (list_siblings(work, books, work.nodes[node], depth + 1, large_rows) || has_exact(work))
      add_move(work, books, node);
  }
  if (is_last_block && threadIdx.x == 0) books.level_starts[depth + 2] = work.tally->n_nodes = (i32)next_child;
}

// Clips the final values to bounds derived from those values; see gputree/growth/monotonic.py. A thread
// owns a split of the level, and clips its children.
KERNEL(BLOCK_THREADS) clip_values(Growth work, Books books, i32 depth) {
  Range level = books.level(depth);
  for (i64 node = level.begin + thread_in_grid(); node < level.end; node += grid_threads()) {
    if (!is_split(work, node)) continue;
    Node parent = work.nodes[node];
    Node &left = work.nodes[parent.first_child], &right = work.nodes[parent.first_child + 1];
    left.lowest = right.lowest = parent.lowest;
    left.highest = right.highest = parent.highest;
    divide_bounds(left, right, direction_of(work, work.splits[node]), left.value, right.value);
    left.value = clipped(left.value, left.lowest, left.highest) + 0.0;
    right.value = clipped(right.value, right.lowest, right.highest) + 0.0;
  }
}

// A thread owns an entry; see `xlog2x_table` in gputree/core/criteria.py.
KERNEL(BLOCK_THREADS) tabulate_xlog2x(Out<f64> entries) {
  for (i64 number = thread_in_grid(); number < XLOG2X_TABLE_SIZE; number += grid_threads())
    entries[number] = (f64)number * exact_log2(max((f64)number, 1.0));
}
