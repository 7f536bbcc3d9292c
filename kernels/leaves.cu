// The means and variances of regression nodes, from passes over the leaves' exact targets. The twin of
// `_leaf_statistics` and `_pool` in gputree/growth/assembly.py.

// The two keys and the two sums must be zero before the passes that find them.
RECORD Leaf {
  Run run;
  u64 inverted_lowest, highest;       // keys of its extreme targets
  f64 shrink, origin, stretch, unit;  // `LeafScales` in gputree/core/records.py
  i64 total, total_square;
  i32 node;

  DEVICE f64 lowest_target() const { return value_of_key(~inverted_lowest); }
  DEVICE f64 highest_target() const { return value_of_key(highest); }
};

// A thread owns a node.
KERNEL(BLOCK_THREADS) list_leaves(Growth work, Out<Leaf> leaves) {
  for (i64 node = thread_in_grid(); node < work.tally->n_nodes; node += grid_threads()) {
    if (is_split(work, node)) continue;
    Leaf& leaf = leaves[append_run(leaves, work.tally->leaves, work.nodes[node].start, work.nodes[node].count)];
    leaf.inverted_lowest = leaf.highest = 0;
    leaf.total = leaf.total_square = 0;
    leaf.node = (i32)node;
  }
}

// A warp owns a share of the pieces.
KERNEL(BLOCK_THREADS) target_ranges(Growth work, Out<Leaf> leaves) {
  u64 list_size = work.tally->leaves;
  each_part(leaves, list_size, warp_pieces(list_size), [&](int index, i64 start, int n_rows) {
    u64 lowest = NAN_KEY, highest = 0;
    for (i64 position = lane(); position < n_rows; position += WARP_LANES) {
      u64 key = ordered_key(work.exact[work.rows[start + position]]);
      lowest = min(lowest, key);
      highest = max(highest, key);
    }
    lowest = warp_min(lowest);
    highest = warp_max(highest);
    if (lane()) return;
    atomicMax(&leaves[index].inverted_lowest, ~lowest);
    atomicMax(&leaves[index].highest, highest);
  });
}

// A thread owns a leaf.
KERNEL(BLOCK_THREADS) scale_leaves(Growth work, Out<Leaf> leaves) {
  for (i64 index = thread_in_grid(); index < n_items(work.tally->leaves); index += grid_threads()) {
    Leaf& leaf = leaves[index];
    leaf.shrink = power_of_two_to_fit(max(-leaf.lowest_target(), leaf.highest_target()));
    leaf.origin = leaf.lowest_target() * leaf.shrink;
    leaf.stretch = power_of_two_to_fit(leaf.highest_target() * leaf.shrink - leaf.origin);
    leaf.unit = power_of_two_to_fit((f64)totals_of(work, leaf.node).weight()) * power_of_two(SUM_BITS);
  }
}

// A warp owns a share of the pieces.
KERNEL(BLOCK_THREADS) target_moments(Growth work, Out<Leaf> leaves, i32 whole_weights) {
  u64 list_size = work.tally->leaves;
  each_part(leaves, list_size, warp_pieces(list_size), [&](int index, i64 start, int n_rows) {
    Leaf& leaf = leaves[index];
    TreeRows own = rows_of_tree(work, start);
    i64 total = 0, total_square = 0;
    for (i64 position = lane(); position < n_rows; position += WARP_LANES) {
      i64 row = work.rows[start + position], weight = own[row].weight;
      f64 scaled = (work.exact[row] * leaf.shrink - leaf.origin) * leaf.stretch;
      total += weighted_units(scaled * leaf.unit, weight, whole_weights);
      total_square += weighted_units(scaled * scaled * leaf.unit, weight, whole_weights);
    }
    total = warp_sum(total);
    total_square = warp_sum(total_square);
    if (lane()) return;
    add_atomically(leaf.total, total);
    add_atomically(leaf.total_square, total_square);
  });
}

// A thread owns a leaf.
KERNEL(BLOCK_THREADS) value_leaves(Growth work, In<Leaf> leaves) {
  for (i64 index = thread_in_grid(); index < n_items(work.tally->leaves); index += grid_threads()) {
    Leaf leaf = leaves[index];
    f64 whole = (f64)totals_of(work, leaf.node).weight() * leaf.unit;
    f64 mean = (f64)leaf.total / whole, mean_square = (f64)leaf.total_square / whole;
    Node& node = work.nodes[leaf.node];
    node.impurity = max(mean_square - mean * mean, 0.0) / leaf.stretch / leaf.stretch / leaf.shrink / leaf.shrink;
    node.value = (leaf.origin + mean / leaf.stretch) / leaf.shrink;
    node.value = clipped(node.value, leaf.lowest_target(), leaf.highest_target()) + 0.0;
  }
}

// A thread owns a split of the level, whose children have their means and variances.
KERNEL(BLOCK_THREADS) pool_children(Growth work, Books books, i32 depth) {
  Range level = books.level(depth);
  for (i64 index = level.begin + thread_in_grid(); index < level.end; index += grid_threads()) {
    if (!is_split(work, index)) continue;
    Node& node = work.nodes[index];
    const Node &left = work.nodes[node.first_child], &right = work.nodes[node.first_child + 1];
    f64 weight = (f64)totals_of(work, index).weight();
    f64 left_share = (f64)totals_of(work, node.first_child).weight() / weight;
    f64 right_share = (f64)totals_of(work, node.first_child + 1).weight() / weight;
    f64 mean = left_share * left.value + right_share * right.value;
    mean = clipped(mean, min(left.value, right.value), max(left.value, right.value)) + 0.0;
    auto spread = [&](const Node& child) { return child.impurity + (child.value - mean) * (child.value - mean); };
    node.impurity = left_share * spread(left) + right_share * spread(right);
    node.value = mean;
  }
}
