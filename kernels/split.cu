// Find the best split of each listed node. A node that has none keeps the feature NO_FEATURE.
//
//     large    a stored histogram; a warp for each feature, then one that chooses
//     medium   a block, which counts a few features at a time into shared memory and scores them there
//     tiny     a warp, with a lane for each row

// The candidates of the large nodes, in the shape (listed nodes, positions).
RECORD Candidates {
  Out<Candidate> candidates;
  Out<u32> candidate_masks;
};

DEVICE HistogramSums stored_sums(const Growth& work, OpenNode node, int feature, int position) {
  FeaturePlace place{work.counts_drawn ? position : feature, 0, 0, OWN_COLUMN};
  if (!work.counts_drawn && is_given(work.feature_places)) place = work.feature_places[feature];
  Out<Sum> sums = work.histogram(node.record->buffer) + (work.slot_starts[place.column] + max(place.first_slot - 1, 0));
  return {sums, work.n_slots, work.missing_bin(feature), node.totals, place.n_codes, place.common};
}

// A warp owns a slice of a large regression node's rows.
KERNEL(BLOCK_THREADS) mark_mixed_nodes(Growth work) {
  for (i64 item = warp_in_grid(); item < (i64)work.tally->n_large * PURITY_SLICES; item += grid_warps()) {
    Node& node = work.nodes[work.large[item / PURITY_SLICES]];
    if (targets_differ(work, node, (int)(item % PURITY_SLICES), PURITY_SLICES) && lane() == 0) node.is_mixed = 1;
  }
}

// A warp owns a feature of a large node, and a lane some of its cuts.
KERNEL(BLOCK_THREADS) search_histograms(Growth work, Candidates found) {
  for (i64 item = warp_in_grid(); item < (i64)work.tally->n_large * work.n_positions; item += grid_warps()) {
    int position = (int)(item % work.n_positions);
    OpenNode node = open_node(work, work.large[item / work.n_positions]);
    int feature = work.counts_drawn ? (int)work.drawn_in(node.record->buffer)[position]
                                    : work.feature_at(node.record[0], position);
    Out<u32> masks = found.candidate_masks + item * 2 * MASK_HALVES;
    Candidate best{CONSTANT_FEATURE, 0, 0};
    if (feature != NO_FEATURE)
      best = search_feature(work, stored_sums(work, node, feature, position), feature, node, masks);
    if (lane() == 0) found.candidates[item] = best;
  }
}

// A warp owns a large node.
KERNEL(BLOCK_THREADS) choose_splits(Growth work, Candidates found) {
  for (i64 item = warp_in_grid(); item < work.tally->n_large; item += grid_warps()) {
    int index = work.large[item];
    OpenNode node = open_node(work, index);
    if (has_exact(work) && !node.record->is_mixed) continue;
    i64 position_zero = item * work.n_positions;
    Choice choice = start_choice(work);
    while (choice.is_open()) {
      if (choice.position == work.n_positions) choice.next_stage();
      else choice.offer(found.candidates[position_zero + choice.position], choice.position);
    }
    if (!choice.has_split()) continue;
    Out<u32> masks = found.candidate_masks + (position_zero + choice.winner) * 2 * MASK_HALVES;
    write_split(work, index, choice.best, stored_sums(work, node, choice.best.feature(), choice.winner), masks);
  }
}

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

// A block takes one medium node after another. In counting a thread owns some rows, and in scoring a warp
// owns a feature.
PAIRED_KERNEL(BLOCK_THREADS) search_in_blocks(Growth work, BlockRoom room) {
  DYNAMIC_SHARED(u32, words);
  SHARED(i32, taken, 1);
  SHARED(i32, features, BLOCK_WARPS);
  SHARED(i32, first_slots, BLOCK_WARPS + 1);
  SHARED(u32, differing, BLOCK_WARPS);
  SHARED(Candidate, found, BLOCK_WARPS);
  SHARED(u32, masks, BLOCK_WARPS * 2 * MASK_HALVES);
  bool is_shared = !is_given(room.block_histograms);
  int n_slots = room.block_slots, warp = warp_in_block();
  Out<Sum> histogram = is_shared ? view_as<Sum>(words) : room.block_histograms + (i64)blockIdx.x * n_slots * work.width;

  for (;;) {
    __syncthreads();  // the last node is done with
    if (threadIdx.x == 0) taken[0] = add_atomically(work.tally->n_medium_taken, 1);
    __syncthreads();
    if (taken[0] >= work.tally->n_medium) return;
    int index = work.medium[taken[0]];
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
      else add_rows(GlobalTile{room.block_histograms + (i64)blockIdx.x * n_slots * work.width, n_slots});
      __syncthreads();  // the node's rows are counted

      // 3. Score them.
      if (warp < count) {
        each_channel([&](Out<Sum> sums) { accumulate(sums, missing_bin); });
        __syncwarp();
        Candidate best = search_feature(work, sums_of(warp), features[warp], node, masks + warp * 2 * MASK_HALVES);
        if (lane() == 0) found[warp] = best;
      }
      __syncthreads();
      return count;
    };

    Choice choice = start_choice(work);
    int winner = settle(work, node.record[0], choice, may_vary, search, [&](int own) { return found[own]; });
    if (choice.has_split() && warp == winner)
      write_split(work, index, choice.best, sums_of(warp), masks + warp * 2 * MASK_HALVES);
  }
}

// A warp owns a tiny node. A lane owns one of its rows and, in scoring, one of its cuts.
PAIRED_KERNEL(BLOCK_THREADS) search_in_warps(Growth work) {
  SHARED(u8, bins, BLOCK_THREADS);
  SHARED(u8, class_ends, BLOCK_THREADS);
  SHARED(u16, labels, BLOCK_THREADS);
  SHARED(i64, weights, WEIGHTED ? BLOCK_THREADS : 1);
  SHARED(i64, values, HAS_CLASSES ? 1 : BLOCK_THREADS);
  SHARED(u32, marks, BLOCK_WARPS * MASK_HALVES);
  SHARED(u32, all_masks, BLOCK_WARPS * 2 * MASK_HALVES);
  int own = warp_in_block() * WARP_LANES;
  Out<u32> masks = all_masks + warp_in_block() * 2 * MASK_HALVES;
  RowSums sums{bins + own, class_ends + own, labels + own, weights + own, values + own,
               marks + warp_in_block() * MASK_HALVES, 0, 0, work.width};

  for (i64 item = warp_in_grid(); item < work.tally->n_tiny; item += grid_warps()) {
    int index = work.tiny[item];
    if (is_pure(work, index)) continue;
    OpenNode node = open_node(work, index);
    sums.n_rows = (int)node.whole.count;
    bool has_row = lane() < sums.n_rows;
    i64 row = work.rows[node.record->start + (has_row ? lane() : 0)];
    Amounts amounts = rows_of_tree(work, node.record->start)[row];

    // Put the rows in class order.
    int rank = HAS_CLASSES ? 0 : lane(), class_end = 0;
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
      found = search_feature(work, sums, feature, node, masks);
      return 1;
    };

    Choice choice = start_choice(work);
    settle(work, node.record[0], choice, may_vary, search, [&](int) { return found; });
    if (choice.has_split()) write_split(work, index, choice.best, sums, masks);
  }
}
