// The best way to group a categorical feature's occupied bins. Missing is one more category.

struct MaskCut {
  Out<u32> mask;

  DEVICE bool goes_left(int bin) const { return mask[bin / WARP_LANES] >> bin % WARP_LANES & 1; }
};

// A warp's room in shared memory, with an entry for each byte value.
struct CategoryRoom {
  Out<u8> occupied, ranks;  // the bin of each rank, and the rank of each bin
  Out<i64> numbers;         // the bins' keys while they are ranked, and then running sums
  Out<u32> masks;           // the occupied bins, then those that go left
};

// Takes the bins up to a rank or, if there is a subset, those of them whose ranks are in it.
struct RankCut {
  CategoryRoom room;
  int last;
  u32 subset = 0;
  int n_scanned = 0;  // unless zero, the room holds the sums of so many cuts, as (channels, lanes)

  DEVICE bool takes(int rank) const { return subset ? subset >> rank & 1 : rank <= last; }
  DEVICE bool goes_left(int bin) const { return takes(room.ranks[bin]); }
};

DEVICE void write_ranks(int n_occupied, CategoryRoom room) {
#pragma unroll 1
  for (int rank = lane(); rank < n_occupied; rank += WARP_LANES) room.ranks[room.occupied[rank]] = (u8)rank;
  __syncwarp();
}

// Sorts the occupied bins by their keys. It is a bitonic network whose pairs all ascend, so it needs no padding.
DEVICE void sort_bins(int n_occupied, CategoryRoom room) {
  for (int half = 1; half < n_occupied; half *= 2)
    for (int distance = half; distance; distance /= 2) {
      for (int pair = lane();; pair += WARP_LANES) {
        int low = pair + (pair & -distance), high = low ^ (distance == half ? 2 * half - 1 : distance);
        if (low >= n_occupied) break;
        if (high >= n_occupied) continue;
        u8 bin = room.occupied[low], other = room.occupied[high];
        i64 key = room.numbers[bin], other_key = room.numbers[other];
        if (key < other_key || (key == other_key && bin < other)) continue;
        room.occupied[low] = other;
        room.occupied[high] = bin;
      }
      __syncwarp();
    }
}

// Ranks the occupied bins by their mean target, or by their share of the node's heaviest class.
template <class Sums> DEVICE void rank_by_mean(const Sums& sums, int n_occupied, CategoryRoom room, f64 l2) {
#pragma unroll 1
  for (int index = lane(); index < n_occupied; index += WARP_LANES) {
    OneBin cut{room.occupied[index]};
    Side side = sums.left_side(cut);
    i64 heaviest = 0;
    if (HAS_CLASSES)
      sums.each_class(cut, Whole{}, [&](i64 part, i64 total) {
        if (total > heaviest) side.value = part;
        heaviest = max(heaviest, total);
      });
    room.numbers[cut.only] = (i64)(ordered_key((f64)side.value / ((f64)side.weight + l2)) ^ SIGN_BIT);
  }
  __syncwarp();
  sort_bins(n_occupied, room);
  write_ranks(n_occupied, room);
}

// One branch for each occupied bin. A lane scores some of the links that peel them off, in the order of the bins.
template <class Sums>
DEVICE Candidate multiway_split(const Sums& sums, int feature, int n_occupied, CategoryRoom room, Rules rules) {
  Scores total{0.0, 0.0};
  int n_enough = 0;
  for (int first = 0; first < n_occupied; first += WARP_LANES) {
    int index = first + lane();
    Scores link{0.0, 0.0};
    if (index < n_occupied) {
      int previous = room.occupied[max(index - 1, 0)], bin = room.occupied[index];
      Cut before{previous, -1}, so_far = bin == sums.missing_bin ? Cut{previous, bin} : Cut{bin, -1};
      Side left = index ? sums.left_side(before) : Side{0, 0, 0}, whole = sums.left_side(so_far);
      n_enough += whole.less(left).is_enough(rules);
      if (index) link = score_cut(sums, before, left, so_far, whole, rules);
    }
#pragma unroll 1
    for (int source = 0; source < min(WARP_LANES, n_occupied - first); ++source) {
      total.score += __shfl_sync(ALL_LANES, link.score, source);
      total.tie += __shfl_sync(ALL_LANES, link.tie, source);
    }
  }
  if (warp_sum(n_enough) < 2) return {NO_ALLOWED_CUT, 0, place_of(feature, 0, 0)};
  return {__double_as_longlong(total.score), __double_as_longlong(total.tie), place_of(feature, 0, 0)};
}

// Call with the whole warp, once `room.occupied` lists at least two bins. It writes `room.masks`.
template <class Sums>
DEVICE Candidate best_grouping(const Sums& sums, int feature, int n_occupied, CategoryRoom room, OpenNode node,
                               Rules rules) {
#pragma unroll 1
  for (int bin = lane(); bin < BYTE_VALUES; bin += WARP_LANES) room.ranks[bin] = 0;
  __syncwarp();
  write_ranks(n_occupied, room);
  auto write_mask = [&](Out<u32> mask, auto holds) {
#pragma unroll 1
    for (int word = 0; word < MASK_HALVES; ++word) {
      u32 bits = __ballot_sync(ALL_LANES, holds(word * WARP_LANES + lane()));
      if (lane() == 0) mask[word] = bits;
    }
    __syncwarp();  // the room may be written again
  };
  write_mask(room.masks, [&](int bin) { return room.occupied[room.ranks[bin]] == bin; });
  if (rules.multiway) return multiway_split(sums, feature, n_occupied, room, rules);

  int n_present = 0;
#pragma unroll 1
  for (int label = lane(); HAS_CLASSES && label < node.totals.n_classes(); label += WARP_LANES)
    n_present += node.totals[label] > 0;
  bool exhaustive = (warp_sum(n_present) > 2 || rules.restricted) && n_occupied <= MAX_EXHAUSTIVE_CATEGORIES;
  if (!exhaustive) rank_by_mean(sums, n_occupied, room, rules.l2);
  int n_scanned = exhaustive || rules.random_cuts ? 0 : sums.n_scanned_cuts();
  auto cut_at = [&](int index) {
    return exhaustive ? RankCut{room, n_occupied - 1, index + 1u} : RankCut{room, index, 0, n_scanned};
  };

  Candidate best{CONSTANT_FEATURE, 0, 0};
  int first = 0, end = (exhaustive ? 1 << (n_occupied - 1) : n_occupied) - 1;
  if (rules.random_cuts) end = (first = drawn_cut(node.record->key, feature, end)) + 1;
  for (int n_lanes = n_scanned ? n_scanned : WARP_LANES; first < end; first += n_lanes) {
    int index = first + lane();
    if (n_scanned) sums.scan(room, first, min(n_lanes, end - first));
    if (lane() < n_lanes && index < end)
      best = better_of(best, candidate_of(sums, cut_at(index), sums.left_side(cut_at(index)), FREE,
                                          place_of(feature, index, 0), node, rules));
  }
  best = warp_best(best);
  write_mask(room.masks + MASK_HALVES, [&](int bin) { return cut_at(best.bin()).goes_left(bin); });
  return best;
}
