// The best way to group a categorical feature's occupied bins. Missing is one more category.

// Takes the bins whose rank lies in a range or, if there is one, in a subset.
struct RankCut {
  Out<u8> ranks;
  int first, last;
  u32 subset;

  DEVICE bool goes_left(int bin) const {
    int rank = ranks[bin];
    return subset ? subset >> rank & 1 : first <= rank && rank <= last;
  }
};

struct MaskCut {
  Out<u32> mask;

  DEVICE bool goes_left(int bin) const { return mask[bin / WARP_LANES] >> bin % WARP_LANES & 1; }
};

// A warp's room in shared memory, with an entry for each byte value.
struct CategoryRoom {
  Out<u8> occupied, ranks;
  Out<f64> keys;
};

// Ranks the occupied bins by their mean target, or by their share of the node's heaviest class.
template <class Sums> DEVICE void rank_by_mean(const Sums& sums, int n_occupied, CategoryRoom room, f64 l2) {
  for (int index = lane(); index < n_occupied; index += WARP_LANES) {
    OneBin cut{room.occupied[index]};
    Side side = sums.left_side(cut);
    i64 heaviest = 0;
    if (HAS_CLASSES)
      sums.each_class(cut, Whole{}, [&](i64 part, i64 total) {
        if (total > heaviest) side.value = part;
        heaviest = max(heaviest, total);
      });
    room.keys[index] = (f64)side.value / ((f64)side.weight + l2);
  }
  __syncwarp();
  for (int index = lane(); index < n_occupied; index += WARP_LANES) {
    f64 key = room.keys[index];
    int rank = 0;
    for (int other = 0; other < n_occupied; ++other)
      rank += room.keys[other] < key || (room.keys[other] == key && other < index);
    room.ranks[room.occupied[index]] = (u8)rank;
  }
  __syncwarp();
}

// One branch for each occupied bin. A lane scores some of the links that peel them off.
template <class Sums>
DEVICE Candidate multiway_split(const Sums& sums, int feature, int n_occupied, CategoryRoom room, Rules rules) {
  Scores total{0.0, 0.0};
  int n_enough = 0;
  for (int first = 0; first < n_occupied; first += WARP_LANES) {
    int index = first + lane();
    Scores link{0.0, 0.0};
    if (index < n_occupied) {
      RankCut before{room.ranks, 0, index - 1, 0}, so_far{room.ranks, 0, index, 0};
      Side left = sums.left_side(before), whole = sums.left_side(so_far);
      n_enough += whole.less(left).is_enough(rules);
      if (index) link = score_cut(sums, before, left, so_far, whole, rules);
    }
    for (int source = 0; source < min(WARP_LANES, n_occupied - first); ++source) {
      total.score += __shfl_sync(ALL_LANES, link.score, source);
      total.tie += __shfl_sync(ALL_LANES, link.tie, source);
    }
  }
  if (warp_sum(n_enough) < 2) return {NO_ALLOWED_CUT, 0, place_of(feature, 0, 0)};
  return {__double_as_longlong(total.score), __double_as_longlong(total.tie), place_of(feature, 0, 0)};
}

// Call with the whole warp, once `room.occupied` lists at least two bins. `masks` gets the occupied bins,
// then those that go left.
template <class Sums>
DEVICE Candidate best_grouping(const Sums& sums, int feature, int n_occupied, CategoryRoom room, OpenNode node,
                               Rules rules, Out<u32> masks) {
  for (int bin = lane(); bin < BYTE_VALUES; bin += WARP_LANES) room.ranks[bin] = 0;
  __syncwarp();
  for (int index = lane(); index < n_occupied; index += WARP_LANES) room.ranks[room.occupied[index]] = (u8)index;
  __syncwarp();
  auto write_mask = [&](Out<u32> mask, auto holds) {
    for (int word = 0; word < MASK_HALVES; ++word) {
      u32 bits = __ballot_sync(ALL_LANES, holds(word * WARP_LANES + lane()));
      if (lane() == 0) mask[word] = bits;
    }
    __syncwarp();  // the room may be written again
  };
  write_mask(masks, [&](int bin) { return room.occupied[room.ranks[bin]] == bin; });
  if (rules.multiway) return multiway_split(sums, feature, n_occupied, room, rules);

  int n_present = 0;
  for (int label = lane(); HAS_CLASSES && label < node.totals.n_classes(); label += WARP_LANES)
    n_present += node.totals[label] > 0;
  bool exhaustive = (warp_sum(n_present) > 2 || rules.restricted) && n_occupied <= MAX_EXHAUSTIVE_CATEGORIES;
  if (!exhaustive) rank_by_mean(sums, n_occupied, room, rules.l2);
  auto cut_at = [&](int index) { return RankCut{room.ranks, 0, index, exhaustive ? index + 1u : 0u}; };

  Candidate best{CONSTANT_FEATURE, 0, 0};
  int first = 0, end = (exhaustive ? 1 << (n_occupied - 1) : n_occupied) - 1;
  if (rules.random_cuts) end = (first = drawn_cut(node.record->key, feature, end)) + 1;
  for (int index = first + lane(); index < end; index += WARP_LANES)
    best = better_of(best, candidate_of(sums, cut_at(index), sums.left_side(cut_at(index)), FREE,
                                        place_of(feature, index, 0), node, rules));
  best = warp_best(best);
  write_mask(masks + MASK_HALVES, [&](int bin) { return cut_at(best.bin()).goes_left(bin); });
  return best;
}
