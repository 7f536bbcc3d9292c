// Find the best split of each listed node. A node that has none keeps the feature NO_FEATURE.
//
//     large    a stored histogram; a warp for each feature, of which the last to end chooses
//     medium   a block, which counts a few features at a time into shared memory and scores them there
//     tiny     a warp, with a lane for each row
//
// The search only just fits its registers, which is why many of its loops are not unrolled.

// The candidates of the large nodes, in the shape (listed nodes, positions).
RECORD Candidates {
  Out<Candidate> candidates;
  Out<u32> candidate_masks;
  Out<i32> n_positions_done;  // for each node; zero between launches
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

// Call with the whole warp, once all the node's candidates are listed.
DEVICE void choose_split(const Growth& work, const Candidates& found, i64 listed) {
  OpenNode node = open_node(work, work.large[listed]);
  if (has_exact(work) && !node.record->is_mixed) return;
  Choice choice = choose_among(work, found.candidates + listed * work.n_positions);
  if (!choice.has_split()) return;
  Out<u32> masks = found.candidate_masks + (listed * work.n_positions + choice.winner) * 2 * MASK_HALVES;
  write_split(work, node.index, choice.best, stored_sums(work, node, choice.best.feature(), choice.winner), masks);
}

// Call with the whole warp.
DEVICE void list_candidate(const Growth& work, const Candidates& found, int listed, int position) {
  OpenNode node = open_node(work, work.large[listed]);
  int feature = work.counts_drawn ? (int)work.drawn_in(node.record->buffer)[position]
                                  : work.feature_at(node.record[0], position);
  Candidate best{CONSTANT_FEATURE, 0, 0};
  if (feature != NO_FEATURE) best = search_feature(work, stored_sums(work, node, feature, position), feature, node);
  i64 item = (i64)listed * work.n_positions + position;
  if (lane() == 0) found.candidates[item] = best;
  if (CATEGORIES && best.score >= 0 && work.roles[best.feature()] == CATEGORICAL && lane() < 2 * MASK_HALVES)
    found.candidate_masks[item * 2 * MASK_HALVES + lane()] = warp_room().masks[lane()];
}

// A warp owns a share of the large nodes' features, and a lane some cuts of each.
DEVICE void search_histograms(const Growth& work, const Candidates& found, Team team) {
  Range items = share_of((i64)work.tally->n_large * work.n_positions, team.warp(), team.n_warps());
  int listed = (int)(items.begin / work.n_positions), position = (int)(items.begin % work.n_positions), n_new = 0;
  for (int n_left = (int)(items.end - items.begin); n_left; --n_left) {
    list_candidate(work, found, listed, position);
    ++n_new;
    if (++position < work.n_positions && n_left > 1) continue;
    if (warp_completes(found.n_positions_done[listed], n_new, work.n_positions)) choose_split(work, found, listed);
    ++listed;
    position = n_new = 0;
  }
}

// The host does not know which lists are empty, so one launch takes all three. Each has blocks of its own: a block
// that took one after the other would run out of registers.
PAIRED_KERNEL(BLOCK_THREADS) search_nodes(Growth work, Candidates found, BlockRoom room, Spreading spreading,
                                          i32 medium_blocks, i32 large_blocks) {
  int block = blockIdx.x, first_tiny = medium_blocks + large_blocks;
  if (block < medium_blocks) search_in_blocks(work, room, spreading, {block, medium_blocks});
  else if (block < first_tiny) search_histograms(work, found, {block - medium_blocks, large_blocks});
  else search_in_warps(work, spreading, {block - first_tiny, (int)gridDim.x - first_tiny});
}
