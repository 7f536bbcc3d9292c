// From a batch's nodes to the arrays of the model, tree after tree, which the host takes as they are.
// The twin of gputree/growth/assembly.py, and of `pack` in gputree/model/ensemble.py.

// How many elements of each kind some trees have, or come before one. A two-way tree's nodes tell the rest.
RECORD Sizes {
  i64 trees, nodes, entries, categories;

  DEVICE i64 splits() const { return (nodes - trees) / 2; }
  DEVICE i64 leaves() const { return (nodes + trees) / 2; }
};

// What comes before a node in its own tree.
RECORD Place {
  i64 entries, categories;
  i32 nodes, splits;
};

RECORD Placing {
  Out<Place> places;
  Out<Sizes> tree_sizes, tree_starts;
  Out<Sizes> packed;  // of the output's trees: before any batch, and after each
  i32 leaf_outputs;   // in boosting, and otherwise 1
};

// A trimmed split is a leaf of the model, and what has grown below it is no part of that.
DEVICE bool is_kept_split(const Growth& work, i64 node) { return is_split(work, node) && !work.nodes[node].is_trimmed; }
DEVICE bool is_in_model(const Growth& work, i64 node) {
  int parent = work.nodes[node].parent;
  return parent == NO_NODE || !work.nodes[parent].is_trimmed;
}

// A node's class shares, or its one mean or step.
struct Values {
  Totals totals;
  f64 weight, value;
  bool is_clipped;

  DEVICE int size() const { return HAS_CLASSES ? totals.n_classes() : 1; }
  DEVICE f64 share(int label) const { return (f64)totals[label] / weight; }
  DEVICE f64 operator[](int column) const {
    return !HAS_CLASSES ? value : !is_clipped ? share(column) : column ? value : 1.0 - value;
  }
  DEVICE bool is_entry(int column) const { return size() == 1 || (*this)[column] != 0.0; }

  DEVICE int n_entries() const {
    int count = 0;
    for (int column = 0; column < size(); ++column) count += is_entry(column);
    return count;
  }
};

DEVICE Values values_of(const Growth& work, const Books& books, i64 node) {
  Totals totals = totals_of(work, node);
  return {totals, (f64)totals.weight(), work.nodes[node].value, books.bounded != 0};
}

// The twin of `class_impurity` in gputree/core/criteria.py.
DEVICE f64 impurity_of(const Growth& work, i64 node, const Values& values) {
  if (!HAS_CLASSES) return work.nodes[node].impurity;
  bool is_gini = work.criterion == GINI || work.criterion == KOLMOGOROV_SMIRNOV;
  f64 sum = 0.0, largest = 0.0;
  for (int label = 0; label < values.size(); ++label) {
    if (!values.totals[label]) continue;
    f64 share = values.share(label);
    sum += share * (is_gini ? 1.0 - share : exact_log2(share));
    largest = max(largest, share);
  }
  return is_gini ? sum : work.criterion == MISCLASSIFICATION ? 1.0 - largest : 0.0 - sum;
}

DEVICE int n_categories(const Growth& work, const Books& books, i64 node) {
  int feature = work.splits[node].feature;
  return is_kept_split(work, node) && books.is_categorical[feature] ? work.missing_bin(feature) + 1 : 0;
}

// A block owns a tree, and follows it down its `n_levels` searched levels. A thread owns a node.
KERNEL(BLOCK_THREADS) place_nodes(Growth work, Books books, Placing placing, i32 n_levels) {
  Place next{};
  Range level{blockIdx.x, blockIdx.x + 1};
  for (int depth = 0; level.begin < level.end; ++depth) {
    for (i64 first = level.begin; first < level.end; first += BLOCK_THREADS) {
      i64 node = first + threadIdx.x;
      bool is_placed = node < level.end && is_in_model(work, node), splits = is_placed && is_kept_split(work, node);
      // The four counts of a block's nodes fit one word, so one running sum serves.
      constexpr int SPLITS = 10, CATEGORY_SLOTS = 20, ENTRIES = 40;
      i64 counts = is_placed;
      if (splits) counts += (1 << SPLITS) + ((i64)n_categories(work, books, node) << CATEGORY_SLOTS);
      else if (is_placed) counts += (i64)values_of(work, books, node).n_entries() * placing.leaf_outputs << ENTRIES;
      BlockSums sums = block_sums(counts);
      auto after = [&](i64 more) {
        auto part = [&](int low, int high) { return (more & ((1ll << high) - 1)) >> low; };
        return Place{next.entries + (more >> ENTRIES), next.categories + part(CATEGORY_SLOTS, ENTRIES),
                     next.nodes + (i32)part(0, SPLITS), next.splits + (i32)part(SPLITS, CATEGORY_SLOTS)};
      };
      if (is_placed) placing.places[node] = after(sums.before);
      next = after(sums.total);
    }
    if (depth == n_levels) break;
    i64 last = level.end - 1;
    level = {work.nodes[level.begin].first_child, work.nodes[last].first_child + 2 * is_split(work, last)};
  }
  if (threadIdx.x == 0) placing.tree_sizes[blockIdx.x] = {1, next.nodes, next.entries, next.categories};
}

// One block puts the trees after those that the output holds already. A thread owns a tree.
// In boosting it counts the round: a replayed round has frozen arguments, so its number must be on the device.
KERNEL(BLOCK_THREADS) place_trees(Placing placing, i32 n_trees, Out<i32> n_rounds, i32 n_handed_over) {
  int n_batches = is_given(n_rounds) ? n_rounds[0] - n_handed_over : 0;
  Sizes held = placing.packed[n_batches];
  for (int first = 0; first < n_trees; first += BLOCK_THREADS) {
    int tree = first + threadIdx.x;
    Sizes own = tree < n_trees ? placing.tree_sizes[tree] : Sizes{};
    BlockSums nodes = block_sums(own.nodes), entries = block_sums(own.entries), categories = block_sums(own.categories);
    if (tree < n_trees)
      placing.tree_starts[tree] = {held.trees + threadIdx.x, held.nodes + nodes.before, held.entries + entries.before,
                                   held.categories + categories.before};
    held = {held.trees + min(n_trees - first, BLOCK_THREADS), held.nodes + nodes.total, held.entries + entries.total,
            held.categories + categories.total};
  }
  if (threadIdx.x) return;
  placing.packed[n_batches + 1] = held;
  if (is_given(n_rounds)) ++n_rounds[0];  // every thread has read it before the barriers of `block_sums`
}

DEVICE f64 threshold_of(const Growth& work, const Books& books, const CutPoints& cuts, i64 node) {
  Split split = work.splits[node];
  if (!is_kept_split(work, node) || books.is_categorical[split.feature]) return UNDEFINED;
  return threshold_between(cuts, split.feature, split.bin, split.next_bin);
}

// Writes the branch of missing values, then that of each bin, and returns their number.
DEVICE int write_categories(const Growth& work, const Books& books, i64 node, Out<u8> branches) {
  int count = n_categories(work, books, node);
  for (int entry = 0; entry < count; ++entry)
    branches[entry] = table_of(work, books, work.nodes[node])[entry ? entry - 1 : count - 1];
  return count;
}

// `Tree` in gputree/model/tree.py.
RECORD TreeArrays {
  Out<i32> children_left, children_right, missing_child, feature;
  Out<f64> threshold, value, impurity;
  Out<i64> n_node_samples;
  Out<f64> weighted_n_node_samples;
  Out<i16> category_count;
  Out<u8> category_branch;
};

// A thread owns a node.
KERNEL(BLOCK_THREADS) write_trees(Growth work, Books books, CutPoints cuts, Placing placing, TreeArrays tree) {
  for (i64 node = thread_in_grid(); node < work.tally->n_nodes; node += grid_threads()) {
    if (!is_in_model(work, node)) continue;
    Sizes start = placing.tree_starts[work.nodes[node].tree];
    Place place = placing.places[node];
    Values values = values_of(work, books, node);
    i64 own = start.nodes + place.nodes;
    bool splits = is_kept_split(work, node);
    int left = 2 * place.splits + 1;
    tree.children_left[own] = splits ? left : NO_CHILD;
    tree.children_right[own] = splits ? left + 1 : NO_CHILD;
    tree.missing_child[own] = splits ? left + (work.splits[node].missing == MISSING_RIGHT) : NO_CHILD;
    tree.feature[own] = splits ? work.splits[node].feature : UNDEFINED;
    tree.threshold[own] = threshold_of(work, books, cuts, node);
    for (int column = 0; column < values.size(); ++column) tree.value[own * values.size() + column] = values[column];
    tree.impurity[own] = impurity_of(work, node, values);
    tree.n_node_samples[own] = work.nodes[node].count;
    tree.weighted_n_node_samples[own] = times_power_of_two(values.weight, -work.scale->weight_exponent);
    tree.category_count[own] =
        (i16)write_categories(work, books, node, tree.category_branch + (start.categories + place.categories));
  }
}

// `Ensemble` in gputree/model/ensemble.py.
RECORD EnsembleArrays {
  Out<i32> node_count, feature;
  Out<f64> impurity, threshold;
  Out<u8> missing_branch;
  Out<i16> category_count;
  Out<u8> category_branch;
  Out<i32> leaf_rows;
  Out<f64> leaf_weight;
  Out<i16> entry_count;
  Out<u16> entry_column;
  Out<f64> entry_value;
};

// In boosting: how a leaf's Newton step becomes its value, and the round in the form of
// gputree/backends/byte_routes.py, by the batch's own numbering.
RECORD Stepping {
  Out<u32> step_routes;
  Out<f64> step_values;  // (nodes, outputs)
  Out<u8> watch_routes;  // if given, the round once more, as `Walk` in predict.cu takes it
  Out<Overflow> overflow;
  In<f64> renewed;  // if given, (nodes, outputs) that the leaves take in place of their Newton steps
  f64 learning_rate, max_step;
  i32 first_column;
};

// Rows that were out of the tree's bag must go where their raw values would, so bins follow the threshold.
DEVICE void write_route(const Growth& work, const Books& books, const CutPoints& cuts, i64 node, f64 threshold,
                        Out<u32> route) {
  Split split = work.splits[node];
  bool splits = is_kept_split(work, node);
  route[BYTE_FEATURE] = splits ? split.feature : 0;
  route[BYTE_CHILD] = splits ? work.nodes[node].first_child : (u32)node;
  for (int word = 0; word < MASK_HALVES; ++word) route[BYTE_MASK + word] = 0;
  if (!splits) return;
  int missing_bin = work.missing_bin(split.feature);
  auto send_right = [&](int bin) { route[BYTE_MASK + bin / 32] |= 1u << bin % 32; };
  if (split.missing == MISSING_RIGHT) send_right(missing_bin);
  if (books.is_categorical[split.feature]) {
    for (int bin = 0; bin < missing_bin; ++bin)
      if (table_of(work, books, work.nodes[node])[bin]) send_right(bin);
    return;
  }
  Out<f64> edges = cuts.edges_of(split.feature);
  int first_right = max(count_leading(missing_bin, [&](int bin) { return edges[bin] <= threshold; }), 1);
  for (int word = 0; word < MASK_HALVES; ++word) {
    auto bits_below = [&](int bin) { return (u32)((1ull << min(max(bin - 32 * word, 0), 32)) - 1); };
    route[BYTE_MASK + word] |= bits_below(missing_bin) & ~bits_below(first_right);
  }
}

// A booster's leaf, from `entry` on.
DEVICE void write_steps(const EnsembleArrays& model, const Stepping& stepping, i64 node, f64 newton_step, int column,
                        int n_outputs, i64 entry) {
  if (n_outputs > 1 && !is_given(stepping.renewed)) return;  // this writing is for the routes
  for (int output = 0; output < n_outputs; ++output) {
    f64 step = is_given(stepping.renewed) ? stepping.renewed[node * n_outputs + output] : newton_step;
    f64 value = stepping.learning_rate * clipped(step, -stepping.max_step, stepping.max_step) + 0.0;
    model.entry_column[entry + output] = (u16)(column + output);
    model.entry_value[entry + output] = stepping.step_values[node * n_outputs + output] = value;
    if (stored_exponent(value) == INFINITE_EXPONENT) stepping.overflow->has_happened = 1;
  }
  if (!is_given(stepping.watch_routes)) return;
  f64 payload = n_outputs == 1 ? model.entry_value[entry] : (f64)entry;
  view_as<Route>(stepping.watch_routes)[node] = {payload, -n_outputs, (u32)column};
}

// A thread owns a node.
KERNEL(BLOCK_THREADS) write_ensemble(Growth work, Books books, CutPoints cuts, Placing placing, EnsembleArrays model,
                                     Stepping stepping) {
  for (i64 node = thread_in_grid(); node < work.tally->n_nodes; node += grid_threads()) {
    if (!is_in_model(work, node)) continue;
    int tree = work.nodes[node].tree;
    Sizes start = placing.tree_starts[tree];
    Place place = placing.places[node];
    Values values = values_of(work, books, node);
    f64 threshold = threshold_of(work, books, cuts, node);
    if (node == tree) model.node_count[start.trees] = (i32)placing.tree_sizes[tree].nodes;
    model.feature[start.nodes + place.nodes] = is_kept_split(work, node) ? work.splits[node].feature : UNDEFINED;
    model.impurity[start.nodes + place.nodes] = impurity_of(work, node, values);
    if (books.derived) write_route(work, books, cuts, node, threshold, stepping.step_routes + node * BYTE_WIDTH);

    if (is_kept_split(work, node)) {
      i64 split = start.splits() + place.splits, first_category = start.categories + place.categories;
      model.threshold[split] = threshold;
      model.missing_branch[split] = work.splits[node].missing == MISSING_RIGHT;
      model.category_count[split] = (i16)write_categories(work, books, node, model.category_branch + first_category);
      if (!is_given(stepping.watch_routes)) continue;
      int feature = work.splits[node].feature;
      u32 child = 2 * (u32)(work.nodes[node].first_child - tree) + model.missing_branch[split];
      view_as<Route>(stepping.watch_routes)[node] = books.is_categorical[feature]
                                                        ? Route{(f64)first_category, feature | BY_CATEGORY, child}
                                                        : Route{threshold, feature, child};
      continue;
    }
    i64 leaf = start.leaves() + place.nodes - place.splits, entry = start.entries + place.entries;
    model.leaf_rows[leaf] = work.nodes[node].count;
    model.leaf_weight[leaf] = times_power_of_two(values.weight, -work.scale->weight_exponent);
    model.entry_count[leaf] = (i16)(values.n_entries() * placing.leaf_outputs);
    if (books.derived) {
      write_steps(model, stepping, node, values.value, stepping.first_column + tree, placing.leaf_outputs, entry);
      continue;
    }
    for (int column = 0; column < values.size(); ++column) {
      if (!values.is_entry(column)) continue;
      model.entry_column[entry] = (u16)column;
      model.entry_value[entry++] = values[column];
    }
  }
}
