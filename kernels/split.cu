// Find each node's best split: first every feature's best cut, then the best of those.
//
// `candidates` has the shape (nodes, features), in each node's own order of features. With
// `max_features`, a second launch covers the later positions, for nodes whose drawn features were
// all constant. If only drawn features are counted, large nodes leave those to later calls, which
// begin at `first_position`. `masks` holds two masks of bins for each candidate of a categorical feature.

constexpr int N_WARPS = BLOCK_THREADS / WARP_LANES;
constexpr int ROOM_ENTRIES = CATEGORIES ? N_WARPS * BYTE_VALUES : 1;

// A feature's running sums in a stored histogram.
struct StoredSums {
  In<Sum> sums;
  i64 n_slots;
  int missing_bin;
  Node node;

  DEVICE i64 left_of(int channel, Whole) const { return node.total(channel); }

  DEVICE i64 left_of(int channel, Cut cut) const {
    In<Sum> run = sums + channel * n_slots;
    return (i64)run[cut.last_left_bin] + (cut.left_missing_bin < 0 ? 0 : run[cut.left_missing_bin]);
  }

  DEVICE i64 left_of(int channel, OneBin cut) const {
    In<Sum> run = sums + channel * n_slots;
    return (i64)run[cut.only] - (cut.only == 0 || cut.only == missing_bin ? 0 : run[cut.only - 1]);
  }

  template <class Group> DEVICE i64 left_of(int channel, Group cut) const {
    i64 sum = 0;
    for (int bin = 0; bin <= missing_bin; ++bin)
      if (cut.goes_left(bin)) sum += left_of(channel, OneBin{bin});
    return sum;
  }

  template <class AnyCut, class Scope, class Visit> DEVICE void each_class(AnyCut cut, Scope scope, Visit visit) const {
    for (int label = 0; label < node.n_classes(); ++label)
      if (node.total(label)) visit(left_of(label, cut), left_of(label, scope));
  }

  template <class AnyCut> DEVICE Side left_side(AnyCut cut) const {
    i64 weight = CLASSES ? 0 : left_of(WEIGHT_CHANNEL, cut);
    if (CLASSES) each_class(cut, Whole{}, [&](i64 part, i64) { weight += part; });
    return {WEIGHTED ? left_of(node.width - 1, cut) : weight, weight, CLASSES ? 0 : left_of(VALUE_CHANNEL, cut)};
  }
};

// The stored histograms. With `counts_drawn`, their columns are a node's positions from `first_position` on.
struct Stored {
  In<Sum> histograms;
  i64 n_slots;
  In<i64> offsets, slot_starts;
  int counts_drawn;
  i64 first_position;

  DEVICE StoredSums sums(Node node, int feature, i64 position) const {
    i64 column = counts_drawn ? position - first_position : feature;
    i64 start = node[NODE_BUFFER] * node.width * n_slots + slot_starts[column];
    return {histograms + start, n_slots, missing_bin_of(offsets, feature), node};
  }
};

// Lists the bins for which `mask_at(first_bin)` has a bit, and returns their number. Call with the whole warp.
template <class MaskAt> DEVICE int list_bins(int missing_bin, MaskAt mask_at, Out<u8> listed) {
  int n_listed = 0;
  for (int first = 0; first <= missing_bin; first += WARP_LANES) {
    u32 mask = mask_at(first);
    if (mask >> lane() & 1) listed[n_listed + set_before_lane(mask)] = (u8)(first + lane());
    n_listed += __popc(mask);
  }
  __syncwarp();
  return n_listed;
}

// A warp owns a feature of a large node, and a lane some of its cuts. A cut after an empty bin ties
// with the one before it, and loses.
KERNEL(BLOCK_THREADS) search_histograms(In<i64> nodes, i64 first_node, i64 n_nodes, i64 launch_position,
                                        i64 n_positions, i64 max_features, i64 n_features, In<i64> offsets,
                                        In<i64> slot_starts, i32 counts_drawn, i64 first_position, i64 n_slots,
                                        i32 width, In<Sum> histograms, In<i64> roles, i32 criterion, i64 min_rows,
                                        i64 min_weight, i32 multiway, i32 restricted, i32 random_cuts, f64 l2,
                                        In<f64> xlog2x_table, Out<i64> candidates, Out<i64> masks) {
  SHARED(u8, all_occupied, ROOM_ENTRIES);
  SHARED(u8, all_ranks, ROOM_ENTRIES);
  SHARED(f64, all_keys, ROOM_ENTRIES);
  i64 index = warp_in_grid() / n_positions, position = launch_position + warp_in_grid() % n_positions;
  if (index >= n_nodes) return;
  Out<Candidate> found = view_as<Candidate>(candidates) + index * n_features;
  if (launch_position > first_position && best_drawn(found, max_features).score != CONSTANT_FEATURE) return;

  Rules rules{criterion, min_rows, min_weight, multiway, restricted, random_cuts, l2, xlog2x_table};
  Node node = node_at(nodes, first_node + index, width);
  int feature = node.feature_at(position, max_features, n_features);
  Stored stored{histograms, n_slots, offsets, slot_starts, counts_drawn, first_position};
  StoredSums sums = stored.sums(node, feature, position);
  auto count_in = [&](int bin) { return bin <= sums.missing_bin ? sums.left_side(OneBin{bin}).count : 0; };
  Candidate best{CONSTANT_FEATURE, 0, 0};
  if (CATEGORIES && roles[feature] == CATEGORICAL) {
    int start = threadIdx.x / WARP_LANES * BYTE_VALUES;
    CategoryRoom room{all_occupied + start, all_ranks + start, all_keys + start};
    auto mask_at = [&](int first) { return __ballot_sync(ALL_LANES, count_in(first + lane()) > 0); };
    int n_occupied = list_bins(sums.missing_bin, mask_at, room.occupied);
    Out<u32> own_masks = view_as<u32>(masks) + (index * n_features + position) * 2 * MASK_HALVES;
    if (n_occupied > 1) best = best_grouping(sums, feature, n_occupied, room, node, rules, own_masks);
  } else {
    int lowest = BYTE_VALUES, highest = -1;
    if (random_cuts) {
      for (int bin = lane(); bin < sums.missing_bin; bin += WARP_LANES)
        if (count_in(bin)) lowest = min(lowest, highest = bin);
      lowest = warp_min(lowest);
      highest = warp_max(highest);
    }
    best = best_cut(sums, feature, (int)roles[feature], sums.missing_bin, [](int cut) { return cut; },
                    sums.missing_bin, count_in(sums.missing_bin), lowest, highest, node, rules);
  }
  if (lane() == 0) found[position] = best;
}

// A feature of a small node, whose rows lie in shared memory in class order. Summing them anew for
// each cut needs no room per class, and all lanes read the same row at once.
struct RowSums {
  Out<u8> bins;
  Out<u16> class_ends;
  Out<i64> weights, values;
  int n_rows;

  template <class AnyCut, class Scope, class Visit> DEVICE void each_class(AnyCut cut, Scope scope, Visit visit) const {
    for (int row = 0; row < n_rows;) {
      Sum part = 0, total = 0;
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
  if (lane() < MASK_HALVES) marks[lane()] = 0;
  __syncwarp();
  for (int row = lane(); row < n_rows; row += WARP_LANES)
    atomicOr(&marks[bins[row] / WARP_LANES], 1u << bins[row] % WARP_LANES);
  __syncwarp();  // every bin is marked
  return list_bins(missing_bin, [&](int first) { return marks[first / WARP_LANES]; }, occupied);
}

// A block owns a tile of a small node's features, a warp some of these, and a lane some occupied bins.
KERNEL(BLOCK_THREADS) search_rows(In<i64> nodes, i64 first_node, i64 launch_position, i64 n_positions,
                                  i64 max_features, In<i32> rows, In<u8> binned, i64 row_bytes, i64 n_features,
                                  In<i64> offsets, i32 width, In<u16> labels, In<i64> weights, In<i64> values,
                                  i64 table_rows, i64 tree_step, In<i64> roles, i32 criterion, i64 min_rows,
                                  i64 min_weight, i32 multiway, i32 restricted, i32 random_cuts, f64 l2,
                                  In<f64> xlog2x_table, Out<i64> candidates, Out<i64> masks) {
  constexpr int COLUMN_BYTES = MAX_SMALL_ROWS + 4;  // the extra word spreads a row's bytes over the banks
  SHARED(u8, tile_bins, WARP_LANES * COLUMN_BYTES);
  SHARED(u16, unsorted_labels, CLASSES ? MAX_SMALL_ROWS : 1);
  SHARED(u16, class_ends, CLASSES ? MAX_SMALL_ROWS : 1);
  SHARED(i64, row_weights, WEIGHTED ? MAX_SMALL_ROWS : 1);
  SHARED(i64, row_values, CLASSES ? 1 : MAX_SMALL_ROWS);
  SHARED(i32, sorted_rows, MAX_SMALL_ROWS);
  SHARED(u32, marks, N_WARPS * MASK_HALVES);
  SHARED(u8, all_occupied, N_WARPS * BYTE_VALUES);
  SHARED(u8, all_ranks, ROOM_ENTRIES);
  SHARED(f64, all_keys, ROOM_ENTRIES);

  i64 n_tiles = (n_positions + WARP_LANES - 1) / WARP_LANES, index = blockIdx.x / n_tiles;
  i64 tile_start = launch_position + blockIdx.x % n_tiles * WARP_LANES;
  int n_columns = (int)min((i64)WARP_LANES, launch_position + n_positions - tile_start);
  Out<Candidate> found = view_as<Candidate>(candidates) + index * n_features;
  if (launch_position && best_drawn(found, max_features).score != CONSTANT_FEATURE) return;
  Node node = node_at(nodes, first_node + index, width);
  In<i32> node_rows = rows + node[NODE_START];
  TreeRows own = rows_from(tree_start(node[NODE_START], table_rows, tree_step), labels, weights, values);
  int n_rows = (int)node[NODE_COUNT], warp = threadIdx.x / WARP_LANES;

  if (CLASSES) {
    for (int row = threadIdx.x; row < n_rows; row += BLOCK_THREADS) unsorted_labels[row] = labels[node_rows[row]];
    __syncthreads();
  }
  for (int row = threadIdx.x; row < n_rows; row += BLOCK_THREADS) {
    Amounts amounts = own[node_rows[row]];
    int rank = CLASSES ? 0 : row, class_end = 0;
    if (CLASSES) {
      for (int other = 0; other < n_rows; ++other) {
        int label = unsorted_labels[other];
        rank += label < amounts.label || (label == amounts.label && other < row);
        class_end += label <= amounts.label;
      }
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

  Rules rules{criterion, min_rows, min_weight, multiway, restricted, random_cuts, l2, xlog2x_table};
  CategoryRoom room{all_occupied + warp * BYTE_VALUES, all_ranks + warp * BYTE_VALUES, all_keys + warp * BYTE_VALUES};
  for (int column = warp; column < n_columns; column += N_WARPS) {
    int feature = __shfl_sync(ALL_LANES, lane_feature, column), missing_bin = missing_bin_of(offsets, feature);
    RowSums sums{tile_bins + column * COLUMN_BYTES, class_ends, row_weights, row_values, n_rows};
    int n_cuts = list_occupied(sums.bins, n_rows, missing_bin, marks + warp * MASK_HALVES, room.occupied) - 1;
    Candidate best{CONSTANT_FEATURE, 0, 0};
    if (n_cuts && CATEGORIES && roles[feature] == CATEGORICAL) {
      Out<u32> own_masks = view_as<u32>(masks) + (index * n_features + tile_start + column) * 2 * MASK_HALVES;
      best = best_grouping(sums, feature, n_cuts + 1, room, node, rules, own_masks);
    } else if (n_cuts) {
      i64 n_missing = room.occupied[n_cuts] == missing_bin ? sums.left_side(OneBin{missing_bin}).count : 0;
      best = best_cut(sums, feature, (int)roles[feature], n_cuts, [&](int cut) { return (int)room.occupied[cut]; },
                      missing_bin, n_missing, room.occupied[0], room.occupied[n_cuts - (n_missing > 0)], node, rules);
    }
    if (lane() == 0) found[tile_start + column] = best;
  }
}

// The winner among some positions of a node's order of features, or -1 if all are constant. Call with the
// whole warp.
DEVICE i64 winning_position(In<Candidate> found, i64 max_features, i64 begin, i64 end, int criterion) {
  Candidate best = best_drawn(found, begin ? 0 : max_features);
  bool draws_on = best.score == CONSTANT_FEATURE;
  if (best.score >= 0 && criterion == GAIN_RATIO)
    best.place = place_of_best_ratio(found, max_features, __longlong_as_double(best.score));
  if (!draws_on) end = max_features;
  for (i64 first = draws_on ? max(begin, max_features) : 0; first < end; first += WARP_LANES) {
    i64 position = first + lane();
    bool wins = position < end && found[position].score != CONSTANT_FEATURE &&
                (draws_on || found[position].place == best.place);
    if (u32 winners = __ballot_sync(ALL_LANES, wins)) return first + __ffs(winners) - 1;
  }
  return -1;
}

// A warp owns a node. It picks the winner and completes its record, which must be zero beforehand.
KERNEL(BLOCK_THREADS) choose_splits(In<i64> nodes, i64 first_node, i64 n_nodes, i64 max_features, In<i32> rows,
                                    In<u8> binned, i64 row_bytes, i64 n_features, In<i64> offsets, i64 n_slots,
                                    In<i64> slot_starts, i32 counts_drawn, i64 first_position, i64 end_position,
                                    i32 width, In<u16> labels, In<i64> weights, In<i64> values, i64 table_rows,
                                    i64 tree_step, In<Sum> histograms, In<i64> roles, i32 criterion, i32 multiway,
                                    i32 has_exact, In<u64> ranges, In<i64> candidates, In<i64> masks,
                                    Out<i64> records) {
  if (warp_in_grid() >= n_nodes) return;
  i64 index = first_node + warp_in_grid();
  In<Candidate> found = view_as<Candidate>(candidates) + warp_in_grid() * n_features;
  i64 winner = winning_position(found, max_features, first_position, end_position, criterion);
  Out<i64> record = records + index * (SPLIT_LEFT + width);
  bool is_pure = has_exact && ~ranges[2 * index] == ranges[2 * index + 1];
  if (is_pure || winner < 0 || found[winner].score < 0) {
    bool draws_again = !is_pure && winner < 0 && end_position < n_features;
    if (lane() == 0) record[SPLIT_FEATURE] = draws_again ? DRAW_AGAIN : NO_FEATURE;
    return;
  }

  Candidate best = found[winner];
  Node node = node_at(nodes, index, width);
  int feature = best.feature(), missing_bin = missing_bin_of(offsets, feature), next_bin = missing_bin;
  bool is_small = node[NODE_BUFFER] == NO_BUFFER;
  Stored stored{histograms, n_slots, offsets, slot_starts, counts_drawn, first_position};
  StoredSums sums = stored.sums(node, feature, is_small ? first_position : winner);  // not read for a small node
  TreeRows own = rows_from(tree_start(node[NODE_START], table_rows, tree_step), labels, weights, values);
  auto write_left = [&](auto cut) {
    for (int channel = lane(); !is_small && channel < width; channel += WARP_LANES)
      record[SPLIT_LEFT + channel] = sums.left_of(channel, cut);
    auto add = [&](int channel, i64 amount) { add_atomically(record[SPLIT_LEFT + channel], amount); };
    for (i64 position = lane(); is_small && position < node[NODE_COUNT]; position += WARP_LANES) {
      i64 row = rows[node[NODE_START] + position];
      int bin = binned[row * row_bytes + feature];
      if (bin > best.bin()) next_bin = min(next_bin, bin);
      if (cut.goes_left(bin)) own[row].visit(width, add, [&](int channel) { add(channel, 1); });
    }
  };
  if (CATEGORIES && roles[feature] == CATEGORICAL) {
    In<i64> own_masks = masks + (warp_in_grid() * n_features + winner) * 2 * MASK_WORDS;
    if (lane() < (multiway ? 1 : 2) * MASK_WORDS) record[SPLIT_MASKS + lane()] = own_masks[lane()];
    if (!multiway) write_left(MaskCut{view_as<u32>(own_masks + MASK_WORDS)});
  } else {
    write_left(Cut{best.bin(), best.missing_side() == MISSING_LEFT ? missing_bin : -1});
    for (int bin = best.bin() + 1 + lane(); !is_small && bin < next_bin; bin += WARP_LANES)
      if (sums.left_side(OneBin{bin}).count) next_bin = bin;
  }
  next_bin = warp_min(next_bin);
  if (lane() == 0) {
    record[SPLIT_SCORE] = best.score;
    record[SPLIT_TIE] = best.tie;
    record[SPLIT_FEATURE] = feature;
    record[SPLIT_BIN] = best.bin();
    record[SPLIT_NEXT_BIN] = next_bin;
    record[SPLIT_MISSING] = best.missing_side();
  }
}
