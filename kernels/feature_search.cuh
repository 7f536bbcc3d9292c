// One feature of one node: where its sums come from, its best candidate, and the split that this makes.
// Everything here that takes a room or writes a result is called with a whole warp.

// Lists the bins for which `mask_at(first_bin)` has a bit, and returns their number. Call with the whole warp.
template <class MaskAt> DEVICE int list_bins(int missing_bin, MaskAt mask_at, Out<u8> listed) {
  int n_listed = 0;
#pragma unroll 1
  for (int first = 0; first <= missing_bin; first += WARP_LANES) {
    u32 mask = mask_at(first);
    if (mask >> lane() & 1) listed[n_listed + set_before_lane(mask)] = (u8)(first + lane());
    n_listed += __popc(mask);
  }
  __syncwarp();
  return n_listed;
}

// A feature's running sums in a histogram, stored or in shared memory.
struct HistogramSums {
  Out<Sum> sums;
  i64 n_slots;
  int missing_bin;
  Totals totals;
  // In a shared column, `sums` begins a slot before the feature's codes. Its commonest bin has what they leave.
  int n_codes = 0, common = OWN_COLUMN;

  // Of the value bins up to and including one.
  DEVICE i64 up_to(int channel, int bin) const {
    Out<Sum> run = sums + channel * n_slots;
    if (common == OWN_COLUMN) return run[bin];
    return run[min(bin + (bin < common), n_codes)] + (bin < common ? -(i64)run[0] : totals[channel] - run[n_codes]);
  }

  DEVICE i64 of_missing(int channel) const {
    if (common == OWN_COLUMN) return sums[channel * n_slots + missing_bin];
    return totals[channel] - up_to(channel, missing_bin - 1);
  }

  DEVICE i64 left_of(int channel, Whole) const { return totals[channel]; }

  DEVICE i64 left_of(int channel, Cut cut) const {
    return up_to(channel, cut.last_left_bin) + (cut.left_missing_bin < 0 ? 0 : of_missing(channel));
  }

  DEVICE i64 left_of(int channel, OneBin cut) const {
    if (cut.only == missing_bin) return of_missing(channel);
    return up_to(channel, cut.only) - (cut.only ? up_to(channel, cut.only - 1) : 0);
  }

  DEVICE i64 left_of(int channel, MaskCut cut) const {
    i64 sum = 0;
#pragma unroll 1
    for (int bin = 0; bin <= missing_bin; ++bin)
      if (cut.goes_left(bin)) sum += left_of(channel, OneBin{bin});
    return sum;
  }

  DEVICE i64 left_of(int channel, RankCut cut) const {
    if (cut.n_scanned) return cut.room.numbers[channel * cut.n_scanned + lane()];
    i64 sum = 0;
#pragma unroll 1
    for (int rank = 0; rank <= cut.last; ++rank)
      if (cut.takes(rank)) sum += left_of(channel, OneBin{cut.room.occupied[rank]});
    return sum;
  }

  // How many cuts in rank order a room holds the sums of. With very many classes, none.
  DEVICE int n_scanned_cuts() const { return min(BYTE_VALUES / totals.width, WARP_LANES); }

  // Carries the running sums in rank order on through `count` more cuts. A lane reads and writes only its own.
  DEVICE void scan(CategoryRoom room, int first_rank, int count) const {
    int n_cuts = n_scanned_cuts();
#pragma unroll 1
    for (int channel = 0; channel < totals.width; ++channel) {
      if (HAS_CLASSES && !totals[channel]) continue;
      int entry = channel * n_cuts + lane();
      i64 carried = __shfl_sync(ALL_LANES, first_rank && lane() < n_cuts ? room.numbers[entry] : 0, n_cuts - 1);
      i64 running = warp_running_sum(lane() < count ? left_of(channel, OneBin{room.occupied[first_rank + lane()]}) : 0);
      if (lane() < n_cuts) room.numbers[entry] = carried + running;
    }
  }

  template <class AnyCut, class Scope, class Visit> DEVICE void each_class(AnyCut cut, Scope scope, Visit visit) const {
#pragma unroll 1
    for (int label = 0; label < totals.n_classes(); ++label)
      if (totals[label]) visit(left_of(label, cut), left_of(label, scope));
  }

  template <class AnyCut> DEVICE Side left_side(AnyCut cut) const {
    i64 weight = HAS_CLASSES ? 0 : left_of(WEIGHT_CHANNEL, cut);
    if (HAS_CLASSES) each_class(cut, Whole{}, [&](i64 part, i64) { weight += part; });
    int count = (int)(WEIGHTED ? left_of(totals.width - 1, cut) : weight);
    return {count, weight, HAS_CLASSES ? 0 : left_of(VALUE_CHANNEL, cut)};
  }

  DEVICE bool is_occupied(int bin) const { return bin <= missing_bin && left_side(OneBin{bin}).count > 0; }

  DEVICE int list_occupied(Out<u8> occupied) const {
    auto mask_at = [&](int first) { return __ballot_sync(ALL_LANES, is_occupied(first + lane())); };
    return list_bins(missing_bin, mask_at, occupied);
  }

  DEVICE int next_occupied(int bin) const {
    int next = bin + 1 + lane();
    while (next < missing_bin && !is_occupied(next)) next += WARP_LANES;
    return warp_min(min(next, missing_bin));
  }

  template <class AnyCut> DEVICE void write_left(AnyCut cut, Out<i64> left) const {
#pragma unroll 1
    for (int channel = lane(); channel < totals.width; channel += WARP_LANES)
      left[channel] = HAS_CLASSES && !totals[channel] ? 0 : left_of(channel, cut);
  }
};

// A feature of a tiny node, whose rows lie in shared memory in class order. Summing them anew for each
// cut needs no room per class, and all lanes read the same row at once.
struct RowSums {
  Out<u8> bins, class_ends;
  Out<u16> labels;
  Out<i64> weights, values;
  Out<u32> marks;
  int n_rows, missing_bin, width;

  DEVICE int n_scanned_cuts() const { return 0; }
  DEVICE void scan(CategoryRoom, int, int) const {}

  template <class AnyCut, class Scope, class Visit> DEVICE void each_class(AnyCut cut, Scope scope, Visit visit) const {
    for (int row = 0; row < n_rows;) {
      Sum part = 0, total = 0;
#pragma unroll 2
      for (int end = class_ends[row]; row < end; ++row) {
        Sum weight = WEIGHTED ? weights[row] : 1;
        if (cut.goes_left(bins[row])) part += weight;
        if (scope.goes_left(bins[row])) total += weight;
      }
      visit(part, total);
    }
  }

  template <class AnyCut> DEVICE Side left_side(AnyCut cut) const {
    int count = 0;
    i64 weight = 0, value = 0;
#pragma unroll 2
    for (int row = 0; row < n_rows; ++row)
      if (cut.goes_left(bins[row])) {
        ++count;
        if (WEIGHTED) weight += weights[row];
        if (!HAS_CLASSES) value += values[row];
      }
    return {count, WEIGHTED ? weight : count, value};
  }

  DEVICE int list_occupied(Out<u8> occupied) const {
    if (lane() < MASK_HALVES) marks[lane()] = 0;
    __syncwarp();
    if (lane() < n_rows) atomicOr(&marks[bins[lane()] / WARP_LANES], 1u << bins[lane()] % WARP_LANES);
    __syncwarp();  // every bin is marked
    return list_bins(missing_bin, [&](int first) { return marks[first / WARP_LANES]; }, occupied);
  }

  DEVICE int next_occupied(int bin) const {
    return warp_min(lane() < n_rows && bins[lane()] > bin ? (int)bins[lane()] : missing_bin);
  }

  template <class AnyCut> DEVICE void write_left(AnyCut cut, Out<i64> left) const {
    for (int channel = lane(); channel < width; channel += WARP_LANES) {
      i64 sum = 0;
      auto add = [&](int own_channel, i64 amount) { sum += own_channel == channel ? amount : 0; };
#pragma unroll 1
      for (int row = 0; row < n_rows; ++row) {
        Amounts amounts{HAS_CLASSES ? labels[row] : 0, WEIGHTED ? weights[row] : 1, HAS_CLASSES ? 0 : values[row]};
        if (cut.goes_left(bins[row])) amounts.visit(width, add, [&](int own_channel) { add(own_channel, 1); });
      }
      left[channel] = sum;
    }
  }
};

// This warp's room in shared memory.
DEVICE CategoryRoom warp_room() {
  constexpr int CATEGORY_ENTRIES = CATEGORIES ? BLOCK_WARPS * BYTE_VALUES : 1;
  SHARED(u8, occupied, BLOCK_WARPS * BYTE_VALUES);
  SHARED(u8, ranks, CATEGORY_ENTRIES);
  SHARED(i64, numbers, CATEGORY_ENTRIES);
  SHARED(u32, masks, BLOCK_WARPS * 2 * MASK_HALVES);
  int start = warp_in_block() * BYTE_VALUES;
  return {occupied + start, ranks + start, numbers + start, masks + warp_in_block() * 2 * MASK_HALVES};
}

// The masks of a categorical feature's candidate stay in the warp's room.
template <class Sums>
DEVICE Candidate search_feature(const Growth& work, const Sums& sums, int feature, OpenNode node) {
  CategoryRoom room = warp_room();
  int role = (int)work.roles[feature], n_occupied = sums.list_occupied(room.occupied);
  if (n_occupied < 2 || !work.may_use(node.index, feature)) return {CONSTANT_FEATURE, 0, 0};
  Rules rules = rules_of(work);
  Candidate best = CATEGORIES && role == CATEGORICAL
                       ? best_grouping(sums, feature, n_occupied, room, node, rules)
                       : best_cut(sums, feature, role, room.occupied, n_occupied, sums.missing_bin, node, rules);
  __syncwarp();  // the room may be written again
  return best;
}

// Completes a node's split from its winning candidate, whose sums and masks are given.
template <class Sums>
DEVICE void write_split(const Growth& work, i64 node, Candidate best, const Sums& sums, Out<u32> masks) {
  Out<i64> left = work.left_totals + node * work.width;
  int next_bin = sums.missing_bin;
  if (CATEGORIES && work.roles[best.feature()] == CATEGORICAL) {
    int n_words = work.multiway ? MASK_HALVES : 2 * MASK_HALVES;
    if (lane() < n_words) work.split_masks[node * 2 * MASK_HALVES + lane()] = masks[lane()];
    if (!work.multiway) sums.write_left(MaskCut{masks + MASK_HALVES}, left);
  } else {
    sums.write_left(Cut{best.bin(), best.missing_side() == MISSING_LEFT ? sums.missing_bin : -1}, left);
    next_bin = sums.next_occupied(best.bin());
  }
  if (lane() == 0)
    work.splits[node] = {__longlong_as_double(best.score), __longlong_as_double(best.tie), best.feature(), best.bin(),
                         next_bin, best.missing_side()};
}

// Whether a regression node's exact targets differ, as far as one of `n_slices` slices of its rows shows.
// Sums cannot tell, and one look mostly does.
DEVICE bool targets_differ(const Growth& work, const Node& node, int slice, int n_slices) {
  In<i32> rows = work.rows + node.start;
  f64 first_target = work.exact[rows[0]];
  Range own = share_of(node.count, slice, n_slices, WARP_LANES);
  for (i64 first = own.begin; first < own.end; first += WARP_LANES)
    if (__ballot_sync(ALL_LANES, work.exact[rows[min(first + lane(), own.end - 1)]] != first_target)) return true;
  return false;
}

DEVICE bool has_exact(const Growth& work) { return !HAS_CLASSES && is_given(work.exact); }
DEVICE bool is_pure(const Growth& work, int node) {
  return has_exact(work) && !targets_differ(work, work.nodes[node], 0, 1);
}
