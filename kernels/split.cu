// Find each node's best split: first every feature's best cut, then the best of those.
//
// `candidates` has the shape (nodes, features), in each node's own order of features. With
// `max_features`, a second launch covers the later positions, for nodes whose drawn features were
// all constant.

// A feature's running sums in a stored histogram.
struct StoredSums {
  In<Sum> sums;
  i64 n_slots;
  Node node;

  DEVICE i64 left_of(int channel, Cut cut) const {
    In<Sum> run = sums + channel * n_slots;
    return (i64)run[cut.last_left_bin] + (cut.left_missing_bin < 0 ? 0 : run[cut.left_missing_bin]);
  }

  template <class Visit> DEVICE void each_class(Cut cut, Visit visit) const {
    for (int label = 0; label < node.n_classes(); ++label)
      if (i64 total = node.total(label)) visit(left_of(label, cut), total);
  }

  DEVICE Side left_side(Cut cut) const {
    i64 weight = CLASSES ? 0 : left_of(WEIGHT_CHANNEL, cut);
    if (CLASSES) each_class(cut, [&](i64 part, i64) { weight += part; });
    return {WEIGHTED ? left_of(node.width - 1, cut) : weight, weight, CLASSES ? 0 : left_of(VALUE_CHANNEL, cut)};
  }
};

DEVICE StoredSums stored_sums(In<Sum> histograms, i64 n_slots, i64 first_slot, Node node) {
  return {histograms + (node[NODE_BUFFER] * node.width * n_slots + first_slot), n_slots, node};
}

// A warp owns a feature of a large node, and a lane some of its cuts. A cut after an empty bin ties
// with the one before it, and loses.
KERNEL(BLOCK_THREADS) search_histograms(In<i64> nodes, i64 first_node, i64 n_nodes, i64 first_position,
                                        i64 n_positions, i64 max_features, i64 n_features, In<i64> offsets,
                                        i64 n_slots, i32 width, In<Sum> histograms, i32 criterion, i64 min_rows,
                                        i64 min_weight, In<f64> xlog2x_table, Out<i64> candidates) {
  i64 index = warp_in_grid() / n_positions, position = first_position + warp_in_grid() % n_positions;
  if (index >= n_nodes) return;
  Out<Candidate> found = view_as<Candidate>(candidates) + index * n_features;
  if (first_position && best_drawn(found, max_features).score != CONSTANT_FEATURE) return;

  Node node = node_at(nodes, first_node + index, width);
  int feature = node.feature_at(position, max_features, n_features);
  int missing_bin = (int)(offsets[feature + 1] - offsets[feature]) - 1;
  StoredSums sums = stored_sums(histograms, n_slots, offsets[feature], node);
  bool has_missing = sums.left_side({missing_bin, -1}).count > 0;
  Candidate best = best_cut(sums, feature, missing_bin, [](int cut) { return cut; }, missing_bin, has_missing,
                            node, {criterion, min_rows, min_weight, xlog2x_table});
  if (lane() == 0) found[position] = best;
}

// A feature of a small node, whose rows lie in shared memory in class order. Summing them anew for
// each cut needs no room per class, and all lanes read the same row at once.
struct RowSums {
  Out<u8> bins;
  Out<u16> labels, class_ends;
  Out<i64> weights, values;
  int n_rows;
  Node node;

  template <class Visit> DEVICE void each_class(Cut cut, Visit visit) const {
    for (int row = 0; row < n_rows;) {
      i64 part = 0, total = node.total(labels[row]);
      for (int end = class_ends[row]; row < end; ++row)
        if (cut.goes_left(bins[row])) part += WEIGHTED ? weights[row] : 1;
      visit(part, total);
    }
  }

  DEVICE Side left_side(Cut cut) const {
    int count = 0;
    i64 weight = 0, value = 0;
    for (int row = 0; row < n_rows; ++row)
      if (cut.goes_left(bins[row])) {
        ++count;
        if (WEIGHTED) weight += weights[row];
        if (!CLASSES) value += values[row];
      }
    return {count, WEIGHTED ? weight : count, value};
  }
};

// Lists the distinct bins in order, and returns their number. Call with the whole warp.
DEVICE int list_occupied(Out<u8> bins, int n_rows, int missing_bin, Out<u32> marks, Out<u8> occupied) {
  if (lane() < BYTE_VALUES / WARP_LANES) marks[lane()] = 0;
  __syncwarp();
  for (int row = lane(); row < n_rows; row += WARP_LANES)
    atomicOr(&marks[bins[row] / WARP_LANES], 1u << bins[row] % WARP_LANES);
  __syncwarp();  // every bin is marked
  int n_occupied = 0;
  for (int first = 0; first <= missing_bin; first += WARP_LANES) {
    u32 mask = marks[first / WARP_LANES];
    if (mask >> lane() & 1) occupied[n_occupied + set_before_lane(mask)] = (u8)(first + lane());
    n_occupied += __popc(mask);
  }
  __syncwarp();
  return n_occupied;
}

// A block owns a tile of a small node's features, a warp some of these, and a lane some occupied bins.
KERNEL(BLOCK_THREADS) search_rows(In<i64> nodes, i64 first_node, i64 first_position, i64 n_positions,
                                  i64 max_features, In<i32> rows, In<u8> binned, i64 row_bytes, i64 n_features,
                                  In<i64> offsets, i32 width, In<u16> labels, In<i64> weights, In<i64> values,
                                  i32 criterion, i64 min_rows, i64 min_weight, In<f64> xlog2x_table,
                                  Out<i64> candidates) {
  constexpr int N_WARPS = BLOCK_THREADS / WARP_LANES, MARK_WORDS = BYTE_VALUES / WARP_LANES;
  constexpr int COLUMN_BYTES = MAX_SMALL_ROWS + 4;  // the extra word spreads a row's bytes over the banks
  SHARED(u8, tile_bins, WARP_LANES * COLUMN_BYTES);
  SHARED(u16, unsorted_labels, CLASSES ? MAX_SMALL_ROWS : 1);
  SHARED(u16, row_labels, CLASSES ? MAX_SMALL_ROWS : 1);
  SHARED(u16, class_ends, CLASSES ? MAX_SMALL_ROWS : 1);
  SHARED(i64, row_weights, WEIGHTED ? MAX_SMALL_ROWS : 1);
  SHARED(i64, row_values, CLASSES ? 1 : MAX_SMALL_ROWS);
  SHARED(i32, sorted_rows, MAX_SMALL_ROWS);
  SHARED(u32, marks, N_WARPS * MARK_WORDS);
  SHARED(u8, all_occupied, N_WARPS * BYTE_VALUES);

  i64 n_tiles = (n_positions + WARP_LANES - 1) / WARP_LANES, index = blockIdx.x / n_tiles;
  i64 tile_start = first_position + blockIdx.x % n_tiles * WARP_LANES;
  int n_columns = (int)min((i64)WARP_LANES, first_position + n_positions - tile_start);
  Out<Candidate> found = view_as<Candidate>(candidates) + index * n_features;
  if (first_position && best_drawn(found, max_features).score != CONSTANT_FEATURE) return;
  Node node = node_at(nodes, first_node + index, width);
  In<i32> node_rows = rows + node[NODE_START];
  int n_rows = (int)node[NODE_COUNT], warp = threadIdx.x / WARP_LANES;

  if (CLASSES) {
    for (int row = threadIdx.x; row < n_rows; row += BLOCK_THREADS) unsorted_labels[row] = labels[node_rows[row]];
    __syncthreads();
  }
  for (int row = threadIdx.x; row < n_rows; row += BLOCK_THREADS) {
    Amounts amounts = amounts_of(node_rows[row], labels, weights, values);
    int rank = CLASSES ? 0 : row, class_end = 0;
    if (CLASSES) {
      for (int other = 0; other < n_rows; ++other) {
        int label = unsorted_labels[other];
        rank += label < amounts.label || (label == amounts.label && other < row);
        class_end += label <= amounts.label;
      }
      row_labels[rank] = (u16)amounts.label;
      class_ends[rank] = (u16)class_end;
    }
    if (WEIGHTED) row_weights[rank] = amounts.weight;
    if (!CLASSES) row_values[rank] = amounts.value;
    sorted_rows[rank] = node_rows[row];
  }
  __syncthreads();

  int lane_feature = lane() < n_columns ? node.feature_at(tile_start + lane(), max_features, n_features) : 0;
  if (lane() < n_columns)
    for (int row = warp; row < n_rows; row += N_WARPS)
      tile_bins[lane() * COLUMN_BYTES + row] = binned[sorted_rows[row] * row_bytes + lane_feature];
  __syncthreads();

  Out<u8> occupied = all_occupied + warp * BYTE_VALUES;
  for (int column = warp; column < n_columns; column += N_WARPS) {
    int feature = __shfl_sync(ALL_LANES, lane_feature, column);
    int missing_bin = (int)(offsets[feature + 1] - offsets[feature]) - 1;
    RowSums sums{tile_bins + column * COLUMN_BYTES, row_labels, class_ends, row_weights, row_values, n_rows, node};
    int n_cuts = list_occupied(sums.bins, n_rows, missing_bin, marks + warp * MARK_WORDS, occupied) - 1;
    Candidate best{CONSTANT_FEATURE, 0};
    if (n_cuts)
      best = best_cut(sums, feature, n_cuts, [&](int cut) { return (int)occupied[cut]; }, missing_bin,
                      occupied[n_cuts] == missing_bin, node, {criterion, min_rows, min_weight, xlog2x_table});
    if (lane() == 0) found[tile_start + column] = best;
  }
}

// A warp owns a node. It picks the winner and completes its record, which must be zero beforehand.
KERNEL(BLOCK_THREADS) choose_splits(In<i64> nodes, i64 first_node, i64 n_nodes, i64 max_features, In<i32> rows,
                                    In<u8> binned, i64 row_bytes, i64 n_features, In<i64> offsets, i64 n_slots,
                                    i32 width, In<u16> labels, In<i64> weights, In<i64> values,
                                    In<Sum> histograms, In<u64> ranges, In<i64> candidates, Out<i64> records) {
  if (warp_in_grid() >= n_nodes) return;
  i64 index = first_node + warp_in_grid();
  In<Candidate> found = view_as<Candidate>(candidates) + warp_in_grid() * n_features;
  Candidate best = best_drawn(found, max_features);
  for (i64 first = max_features; best.score == CONSTANT_FEATURE && first < n_features; first += WARP_LANES) {
    bool varies = first + lane() < n_features && found[first + lane()].score != CONSTANT_FEATURE;
    if (u32 varying = __ballot_sync(ALL_LANES, varies)) best = found[first + __ffs(varying) - 1];
  }
  Out<i64> record = records + index * (SPLIT_LEFT + width);
  if (best.score < 0 || (!CLASSES && ~ranges[2 * index] == ranges[2 * index + 1])) {
    if (lane() == 0) record[SPLIT_FEATURE] = NO_FEATURE;
    return;
  }

  Node node = node_at(nodes, index, width);
  int feature = best.feature(), missing_bin = (int)(offsets[feature + 1] - offsets[feature]) - 1;
  Cut cut{best.bin(), best.missing_side() == MISSING_LEFT ? missing_bin : -1};
  int next_bin = missing_bin;
  if (node[NODE_BUFFER] == NO_BUFFER) {
    auto add = [&](int channel, i64 amount) { add_atomically(record[SPLIT_LEFT + channel], amount); };
    for (i64 position = lane(); position < node[NODE_COUNT]; position += WARP_LANES) {
      i64 row = rows[node[NODE_START] + position];
      int bin = binned[row * row_bytes + feature];
      if (bin > best.bin()) next_bin = min(next_bin, bin);
      if (cut.goes_left(bin))
        amounts_of(row, labels, weights, values).visit(width, add, [&](int channel) { add(channel, 1); });
    }
  } else {
    StoredSums sums = stored_sums(histograms, n_slots, offsets[feature], node);
    for (int channel = lane(); channel < width; channel += WARP_LANES)
      record[SPLIT_LEFT + channel] = sums.left_of(channel, cut);
    i64 count = sums.left_side({best.bin(), -1}).count;
    for (int bin = best.bin() + 1 + lane(); bin < next_bin; bin += WARP_LANES)
      if (sums.left_side({bin, -1}).count > count) next_bin = bin;
  }
  next_bin = warp_min(next_bin);
  if (lane() == 0) {
    record[SPLIT_GAIN] = best.score;
    record[SPLIT_FEATURE] = feature;
    record[SPLIT_BIN] = best.bin();
    record[SPLIT_NEXT_BIN] = next_bin;
    record[SPLIT_MISSING] = best.missing_side();
  }
}
