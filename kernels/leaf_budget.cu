// `max_leaf_nodes` in resident growth: the twin of gputree/growth/best_first.py.
//
// Which of two splits best-first growth makes first follows from their paths alone. So each tree keeps a list
// of the splits that come first among those found so far, and a level's new ones compete for its places.
// A split that loses its place is marked as trimmed, and packing makes it a leaf.

// As ordered keys, so that the order is total whatever the gains are.
RECORD Rank {
  u64 gain;
  u64 priority;  // the smallest gain on the split's path
};

RECORD Budget {
  Out<Rank> ranks;       // for each node
  Out<i32> kept_splits;  // (trees, max_splits), in no order
  Out<i32> n_kept_splits;
  i32 max_splits;

  // Of two splits that wait at once, whether the first is taken first.
  DEVICE bool outgains(int node, int other) const {
    return ranks[node].gain != ranks[other].gain ? ranks[node].gain > ranks[other].gain : node < other;
  }
};

// Whether best-first growth makes a split before another of its tree. Below the fork of their paths, each
// has to wait for its weakest link.
DEVICE bool precedes(const Growth& work, const Budget& budget, int node, int other) {
  u64 priority = budget.ranks[node].priority, other_priority = budget.ranks[other].priority;
  if (priority != other_priority) return priority > other_priority;
  int weakest = NO_NODE, other_weakest = NO_NODE;
  auto climb = [&](int& link, int& weakest_link) {
    if (weakest_link == NO_NODE || budget.outgains(weakest_link, link)) weakest_link = link;
    link = work.nodes[link].parent;
  };
  while (node != other) {
    if (node > other) climb(node, weakest);
    else climb(other, other_weakest);
  }
  return other_weakest != NO_NODE && (weakest == NO_NODE || budget.outgains(weakest, other_weakest));
}

// A tree's kept splits, and then its nodes in the level.
struct Contenders {
  Out<i32> kept;
  int n_kept, first_new, count;

  // NO_NODE where there is no split.
  DEVICE int at(const Growth& work, i64 index) const {
    if (index < n_kept) return kept[index];
    return index < count && is_split(work, first_new + (index - n_kept)) ? first_new + (int)(index - n_kept) : NO_NODE;
  }

  template <class Visit> DEVICE void each_of_thread(const Growth& work, Visit visit) const {
    for (i64 index = threadIdx.x; index < count; index += BLOCK_THREADS)
      if (int node = at(work, index); node != NO_NODE) visit(node);
  }
};

// The last split that the budget pays for, by quickselect. Call with the whole block.
DEVICE int last_affordable(const Growth& work, const Budget& budget, const Contenders& contenders) {
  for (int too_early = NO_NODE, too_late = NO_NODE;;) {
    u64 ticket = 0;  // a hash, and then the node
    contenders.each_of_thread(work, [&](int node) {
      if ((too_early == NO_NODE || precedes(work, budget, too_early, node)) &&
          (too_late == NO_NODE || precedes(work, budget, node, too_late)))
        ticket = max(ticket, mix(node) << 32 | (u32)node);
    });
    int pivot = (int)(u32)block_max(ticket), n_earlier = 0;
    contenders.each_of_thread(work, [&](int node) { n_earlier += precedes(work, budget, node, pivot); });
    i64 place = block_sums(n_earlier).total + 1;
    if (place == budget.max_splits) return pivot;
    if (place < budget.max_splits) too_early = pivot;
    else too_late = pivot;
  }
}

// A block owns a tree, and a thread some of its splits. It comes before `accept_splits`.
KERNEL(BLOCK_THREADS) admit_splits(Growth work, Books books, Budget budget, i32 depth) {
  Range level = books.level(depth);
  auto first_node_of = [&](int tree) {
    auto is_earlier = [&](int index) { return work.nodes[level.begin + index].tree < tree; };
    return (int)level.begin + count_leading((int)(level.end - level.begin), is_earlier);
  };
  int tree = blockIdx.x, first_new = first_node_of(tree), end = first_node_of(tree + 1);
  if (first_new == end) return;

  // 1. Rank the level's splits.
  int n_new = 0, n_kept = depth ? budget.n_kept_splits[tree] : 0;
  for (i64 node = (i64)first_new + threadIdx.x; node < end; node += BLOCK_THREADS) {
    if (!keep_if_gaining(work, books, node)) continue;
    u64 gain = ordered_key(impurity_gain(work, node));
    budget.ranks[node] = {gain, depth ? min(gain, budget.ranks[work.nodes[node].parent].priority) : gain};
    ++n_new;
  }
  bool all_fit = n_kept + block_sums(n_new).total <= budget.max_splits;

  // 2. Find the last that has a place.
  Out<i32> kept = budget.kept_splits + (i64)tree * budget.max_splits;
  Contenders contenders{kept, n_kept, first_new, n_kept + end - first_new};
  int last = all_fit ? NO_NODE : last_affordable(work, budget, contenders);

  // 3. Close up the list, in place: a split never moves to a later place than it was read from.
  int n_listed = all_fit ? n_kept : 0;
  for (i64 first = n_listed; first < contenders.count; first += BLOCK_THREADS) {
    int node = contenders.at(work, first + threadIdx.x);
    bool has_place = node != NO_NODE && (all_fit || !precedes(work, budget, last, node));
    BlockSums places = block_sums(has_place);
    if (has_place) kept[n_listed + places.before] = node;
    n_listed += (int)places.total;
    if (node == NO_NODE || has_place) continue;
    work.nodes[node].is_trimmed = 1;
    // An exact mean is pooled from the leaves below it, so its bits depend on every tie that the host grows.
    bool still_grows = has_exact(work) && budget.ranks[node].priority == budget.ranks[last].priority;
    if (node >= first_new && !still_grows) work.splits[node].feature = NO_FEATURE;
  }
  if (threadIdx.x == 0) budget.n_kept_splits[tree] = n_listed;
}
