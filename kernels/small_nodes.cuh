// Nodes that are searched from their rows. While they are too few to fill the card, each is spread over several
// blocks or warps, by slices of its features.

// The blocks of a launch that work on one list, and which of them this is.
struct Team {
  int block, n_blocks;

  DEVICE int warp() const { return block * BLOCK_WARPS + warp_in_block(); }
  DEVICE int n_warps() const { return n_blocks * BLOCK_WARPS; }
};

// Room for the candidates of spread nodes: the medium ones, then the tiny.
RECORD Spreading {
  Out<Candidate> spread_candidates;  // (nodes, positions)
  Out<i32> n_slices_done;            // zero between launches
  i32 max_spread;
};

// The slices of all the nodes of a list.
struct Slices {
  int n_positions, length;

  DEVICE int per_node() const { return (n_positions + length - 1) / length; }

  DEVICE Slice operator[](int item) const {
    int begin = item % per_node() * length;
    return {item / per_node(), begin, min(begin + length, n_positions), per_node()};
  }
};

// As short as gives each of `n_takers` blocks or warps at most one.
DEVICE Slices slices_of(const Growth& work, int n_nodes, int n_takers, bool has_room) {
  int per_node = has_room ? max(n_takers / max(n_nodes, 1), 1) : 1;
  return {work.tree_features, ((work.tree_features - 1) / (per_node * SLICE_FEATURES) + 1) * SLICE_FEATURES};
}

// Where a slice lists its candidates. `arrive(counter)` says whether it is the last of its node to end.
template <class Arrive> struct SliceList {
  const Spreading& room;
  int place, n_positions;
  bool writes;  // of a block's warps, which all hold the same, only one does
  Arrive arrive;

  DEVICE Out<Candidate> candidates() const { return room.spread_candidates + (i64)place * n_positions; }
  DEVICE bool completes() const { return arrive(room.n_slices_done[place]); }
};

// The lanes whose own feature differs between a node's first row and any `step`-th from `first` on.
DEVICE u32 differing_lanes(const Growth& work, const Node& node, int feature, int first, int step) {
  In<i32> rows = work.rows + node.start;
  int first_bin = work.bin_at(rows[0], feature), place = first;
  while (place < node.count && work.bin_at(rows[place], feature) == first_bin) place += step;
  return __ballot_sync(ALL_LANES, place < node.count);
}

// Where a block keeps the histograms of the features that it has in hand.
RECORD BlockRoom {
  Out<Sum> block_histograms;  // given only if a feature may be too big for shared memory
  i32 block_slots;
};

// A block takes one slice of a medium node after another. In counting a thread owns some rows, and in scoring
// a warp owns a feature.
DEVICE void search_in_blocks(const Growth& work, const BlockRoom& room, const Spreading& spreading, Team team) {
  DYNAMIC_SHARED(u32, words);
  SHARED(u32, shared_answer, 1);
  SHARED(i32, features, BLOCK_WARPS);
  SHARED(i32, first_slots, BLOCK_WARPS + 1);
  SHARED(u32, differing, BLOCK_WARPS);
  SHARED(Candidate, found, BLOCK_WARPS);
  bool is_shared = !is_given(room.block_histograms);
  int n_slots = room.block_slots, warp = warp_in_block();
  Out<Sum> in_memory = room.block_histograms + (i64)team.block * n_slots * work.width;
  Out<Sum> histogram = is_shared ? view_as<Sum>(words) : in_memory;
  auto next_item = [&] {
    __syncthreads();  // the last slice is done with
    if (threadIdx.x == 0) shared_answer[0] = team.n_blocks + add_atomically(work.tally->n_medium_taken, 1);
    __syncthreads();
    return (int)shared_answer[0];
  };

  for (int item = team.block;; item = next_item()) {
    int n_nodes = work.tally->n_medium;
    Slice slice = slices_of(work, n_nodes, team.n_blocks, n_nodes <= spreading.max_spread)[item];
    if (slice.node >= n_nodes) return;
    int index = work.medium[slice.node];
    if (is_pure(work, index)) continue;
    OpenNode node = open_node(work, index);
    auto sums_of = [&](int own) {
      return HistogramSums{histogram + first_slots[own], n_slots, work.missing_bin(features[own]), node.totals};
    };
    // The channels of absent classes are never read.
    auto each_channel = [&](auto visit) {
      for (int channel = 0; channel < work.width; ++channel)
        if (!HAS_CLASSES || node.totals[channel]) visit(histogram + ((i64)channel * n_slots + first_slots[warp]));
    };

    // A node that draws would count most constant features in vain, so the warps first share out its rows.
    auto may_vary = [&](int feature) {
      if (work.max_features == work.tree_features) return ALL_LANES;
      u32 lanes = differing_lanes(work, node.record[0], feature, 1 + warp, BLOCK_WARPS);
      __syncthreads();  // the last masks have been read
      if (lane() == 0) differing[warp] = lanes;
      __syncthreads();
      for (int other = 0; other < BLOCK_WARPS; ++other) lanes |= differing[other];
      return lanes;
    };

    auto search = [&](int feature, u32 lanes, int most) {
      // 1. Take as many features as there are warps and as the room holds.
      __syncthreads();  // the last candidates have been read
      if (warp == 0) {
        bool has_feature = lanes >> lane() & 1;
        int own = set_before_lane(lanes);
        int slots_so_far = warp_running_sum(has_feature ? work.missing_bin(feature) + 1 : 0);
        if (lane() == 0) first_slots[0] = 0;
        if (has_feature && own < BLOCK_WARPS) {
          features[own] = feature;
          first_slots[own + 1] = slots_so_far;
        }
      }
      __syncthreads();
      most = min(min(most, __popc(lanes)), BLOCK_WARPS);
      int count = count_leading(most, [&](int own) { return first_slots[own + 1] <= n_slots; });
      int missing_bin = warp < count ? work.missing_bin(features[warp]) : 0;
      if (warp < count)
        each_channel([&](Out<Sum> sums) {
#pragma unroll 1
          for (int bin = lane(); bin <= missing_bin; bin += WARP_LANES) sums[bin] = 0;
        });
      __syncthreads();

      // 2. Count them.
      auto add_rows = [&](auto tile) {
        In<i32> rows = work.rows + node.record->start;
        TreeRows own_rows = rows_of_tree(work, node.record->start);
        for (i64 place = threadIdx.x; place < node.whole.count; place += BLOCK_THREADS) {
          i64 row = read_only(rows, place);
          Amounts amounts = own_rows[row];
          int bins[BLOCK_WARPS];
#pragma unroll
          for (int own = 0; own < BLOCK_WARPS; ++own) bins[own] = own < count ? work.bin_at(row, features[own]) : 0;
#pragma unroll
          for (int own = 0; own < BLOCK_WARPS; ++own)
            if (own < count) add_row(tile, first_slots[own] + bins[own], work.width, amounts);
        }
      };
      if (is_shared) add_rows(SharedTile{words, words + 1, n_slots, SUM_WORDS});
      else add_rows(GlobalTile{in_memory, n_slots});
      __syncthreads();  // the node's rows are counted

      // 3. Score them.
      if (warp < count) {
        each_channel([&](Out<Sum> sums) { accumulate(sums, missing_bin); });
        __syncwarp();
        Candidate best = search_feature(work, sums_of(warp), features[warp], node);
        if (lane() == 0) found[warp] = best;
      }
      __syncthreads();
      return count;
    };

    auto arrive = [&](i32& counter) { return block_completes(counter, 1, slice.n_slices, shared_answer[0]); };
    SliceList<decltype(arrive)> list{spreading, slice.node, work.n_positions, warp == 0, arrive};
    Choice choice = start_choice(work);
    auto found_by = [&](int own) { return found[own]; };
    int winner = settle(work, node.record[0], choice, slice, may_vary, search, found_by, list);
    if (choice.has_split() && warp == winner)
      write_split(work, index, choice.best, sums_of(warp), warp_room().masks);
  }
}

// A warp owns a slice of a tiny node. A lane owns one of its rows and, in scoring, one of its cuts.
DEVICE void search_in_warps(const Growth& work, const Spreading& spreading, Team team) {
  SHARED(u8, bins, BLOCK_THREADS);
  SHARED(u8, class_ends, BLOCK_THREADS);
  SHARED(u16, labels, BLOCK_THREADS);
  SHARED(i64, weights, WEIGHTED ? BLOCK_THREADS : 1);
  SHARED(i64, values, HAS_CLASSES ? 1 : BLOCK_THREADS);
  SHARED(u32, marks, BLOCK_WARPS * MASK_HALVES);
  int own = warp_in_block() * WARP_LANES;
  RowSums sums{bins + own, class_ends + own, labels + own, weights + own, values + own,
               marks + warp_in_block() * MASK_HALVES, 0, 0, work.width};

  for (int item = team.warp();; item += team.n_warps()) {
    int n_nodes = work.tally->n_tiny, n_medium = work.tally->n_medium;
    Slice slice = slices_of(work, n_nodes, team.n_warps(), n_medium + n_nodes <= spreading.max_spread)[item];
    if (slice.node >= n_nodes) return;
    int index = work.tiny[slice.node];
    if (is_pure(work, index)) continue;
    OpenNode node = open_node(work, index);
    sums.n_rows = (int)node.whole.count;
    bool has_row = lane() < sums.n_rows;
    int row = work.rows[node.record->start + (has_row ? lane() : 0)];
    Amounts amounts = rows_of_tree(work, node.record->start)[row];

    // Put the rows in class order.
    int rank = HAS_CLASSES ? 0 : lane(), class_end = 0;
#pragma unroll 1
    for (int other = 0; HAS_CLASSES && other < sums.n_rows; ++other) {
      int label = __shfl_sync(ALL_LANES, amounts.label, other);
      rank += label < amounts.label || (label == amounts.label && other < lane());
      class_end += label <= amounts.label;
    }
    __syncwarp();  // the last node is done with
    if (has_row) {
      sums.class_ends[rank] = (u8)class_end;
      sums.labels[rank] = (u16)amounts.label;
      if (WEIGHTED) sums.weights[rank] = amounts.weight;
      if (!HAS_CLASSES) sums.values[rank] = amounts.value;
    }

    Candidate found;
    auto may_vary = [&](int feature) { return differing_lanes(work, node.record[0], feature, 1, 1); };
    auto search = [&](int lane_feature, u32 lanes, int) {
      int feature = __shfl_sync(ALL_LANES, lane_feature, lowest_lane(lanes)), bin = work.bin_at(row, feature);
      sums.missing_bin = work.missing_bin(feature);
      if (has_row) sums.bins[rank] = (u8)bin;
      found = search_feature(work, sums, feature, node);
      return 1;
    };

    auto arrive = [&](i32& counter) { return warp_completes(counter, 1, slice.n_slices); };
    SliceList<decltype(arrive)> list{spreading, n_medium + slice.node, work.n_positions, true, arrive};
    Choice choice = start_choice(work);
    settle(work, node.record[0], choice, slice, may_vary, search, [&](int) { return found; }, list);
    if (choice.has_split()) write_split(work, index, choice.best, sums, warp_room().masks);
  }
}
