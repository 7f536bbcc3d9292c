// The cut-point rule: the twin of `cut_column` and `Bins.of` in gputree/data/cuts.py.
//
// A block owns a column's sorted sample, and a thread one of its bins, probes or heavy runs. There are
// under 256 of each, so a thread finds an item's rank by looking at all the others.

static_assert(BLOCK_THREADS == BYTE_VALUES, "a thread for each bin");

struct SortedColumn {
  Out<u64> keys;
  int length;  // without missing values

  DEVICE int run_start(int place) const {
    return count_leading(place, [&](int own) { return keys[own] < keys[place]; });
  }
  DEVICE int run_end(int place) const {
    return count_leading(length, [&](int own) { return keys[own] <= keys[place]; });
  }
};

// Runs of one value that are longer than a fair bin of the rows left by the other such runs, in any order.
struct HeavyRuns {
  Out<i32> starts, lengths;
  Out<i32> light_before;  // the rows before each that lie in no heavy run
  int count, n_light_rows;

  // Where one of some equal parts of the light rows begins.
  DEVICE int light_quantile(int part, int n_parts) const {
    int rank = (int)((i64)part * n_light_rows / n_parts), place = rank;
    for (int run = 0; run < count; ++run)
      if (light_before[run] <= rank) place += lengths[run];
    return place;
  }
};

// A run longer than the distance between quantiles must hold one of them, so those are probed until no
// new heavy run shows.
DEVICE HeavyRuns find_heavy_runs(SortedColumn column, int max_bins) {
  SHARED(i32, starts, BYTE_VALUES);
  SHARED(i32, lengths, BYTE_VALUES);
  SHARED(i32, light_before, BYTE_VALUES);
  HeavyRuns heavy{starts, lengths, light_before, 0, column.length};
  for (int own = threadIdx.x;;) {
    int n_light_bins = max_bins - heavy.count, start = 0, length = 0;
    if (own < n_light_bins) {
      int place = heavy.light_quantile(own, n_light_bins);
      start = column.run_start(place);
      if (own == 0 || heavy.light_quantile(own - 1, n_light_bins) < start) length = column.run_end(place) - start;
    }
    bool is_heavy = (i64)length * n_light_bins > heavy.n_light_rows;
    BlockSums found = block_sums(is_heavy), rows = block_sums(is_heavy ? length : 0);
    if (!found.total) return heavy;
    if (is_heavy) {
      starts[heavy.count + found.before] = start;
      lengths[heavy.count + found.before] = length;
    }
    heavy.count += (int)found.total;
    heavy.n_light_rows -= (int)rows.total;
    __syncthreads();
    if (own < heavy.count) {
      light_before[own] = starts[own];
      for (int run = 0; run < heavy.count; ++run)
        if (starts[run] < starts[own]) light_before[own] -= lengths[run];
    }
    __syncthreads();
  }
}

// Proposes `max_bins - 1` starts of bins: the ends of the heavy runs, the heaviest first, and then quantiles.
DEVICE void propose_starts(SortedColumn column, int max_bins, Out<i32> proposed) {
  SHARED(i32, n_own_fences, BYTE_VALUES);
  HeavyRuns heavy = find_heavy_runs(column, max_bins);
  int own = threadIdx.x;
  bool has_run = own < heavy.count;
  int start = has_run ? heavy.starts[own] : 0, end = has_run ? start + heavy.lengths[own] : column.length;
  auto is_heavier = [&](int run) {
    return heavy.lengths[run] != end - start ? heavy.lengths[run] > end - start : heavy.starts[run] < start;
  };
  // A fence between two heavy runs belongs to the heavier.
  bool fences_start = start > 0, fences_end = end < column.length;
  for (int run = 0; has_run && run < heavy.count; ++run) {
    if (is_heavier(run) && heavy.starts[run] + heavy.lengths[run] == start) fences_start = false;
    if (is_heavier(run) && heavy.starts[run] == end) fences_end = false;
  }
  n_own_fences[own] = fences_start + fences_end;
  int n_fences = min((int)block_sums(fences_start + fences_end).total, max_bins - 1), place = 0;
  for (int run = 0; has_run && run < heavy.count; ++run)
    if (is_heavier(run)) place += n_own_fences[run];
  if (fences_start && place < n_fences) proposed[place++] = start;
  if (fences_end && place < n_fences) proposed[place] = end;

  int n_parts = max_bins - n_fences;
  if (0 < own && own < n_parts) proposed[n_fences + own - 1] = column.run_start(heavy.light_quantile(own, n_parts));
}

// Proposes the start of each value but the first, and returns their number, or `max_bins` if there are more.
// A thread follows the runs that begin in its share of the column.
DEVICE int propose_every_value(SortedColumn column, int max_bins, Out<i32> proposed) {
  Range share = share_of(column.length, threadIdx.x, BLOCK_THREADS);
  auto each_start = [&](auto visit) {
    int count = 0;
    if (share.begin == share.end) return count;
    for (int start = column.run_end(max((int)share.begin - 1, 0)); start < share.end && count < max_bins; ++count) {
      visit(count, start);
      start = column.run_end(start);
    }
    return count;
  };
  BlockSums n_starts = block_sums(each_start([](int, int) {}));
  if (n_starts.total >= max_bins) return max_bins;
  each_start([&](int index, int start) { proposed[n_starts.before + index] = start; });
  return (int)n_starts.total;
}

KERNEL(BLOCK_THREADS) cut_columns(Sample sample, CutPoints cuts, i32 max_bins) {
  SHARED(i32, proposed, BYTE_VALUES);
  SHARED(u8, is_taken, BYTE_VALUES);
  SHARED(i32, bin_ends, BYTE_VALUES);
  Out<u64> keys = sample.keys + (i64)blockIdx.x * sample.column_length;
  SortedColumn column{keys, count_leading(sample.column_length, [&](int place) { return keys[place] != NAN_KEY; })};
  int own = threadIdx.x;

  // 1. Propose where the bins after the first begin.
  int n_proposed = propose_every_value(column, max_bins, proposed);
  bool lossless = n_proposed < max_bins;
  if (!lossless) {
    propose_starts(column, max_bins, proposed);
    n_proposed = max_bins - 1;
  }
  __syncthreads();  // every start is proposed

  // 2. Put the distinct ones in order.
  bool takes = own < n_proposed && proposed[own] > 0;
  for (int other = 0; takes && other < own; ++other) takes = proposed[other] != proposed[own];
  is_taken[own] = takes;
  int n_starts = (int)block_sums(takes).total, rank = 0;
  for (int other = 0; takes && other < n_proposed; ++other) rank += is_taken[other] && proposed[other] < proposed[own];
  if (takes) bin_ends[rank] = proposed[own];
  if (own == 0) bin_ends[n_starts] = column.length;
  __syncthreads();

  // 3. Write the edges.
  i64 feature = sample.features[blockIdx.x];
  int n_bins = column.length ? n_starts + 1 : 0;
  f64 edge = value_of_key(NAN_KEY);
  if (own < n_bins) {
    edge = value_of_key(keys[bin_ends[own] - 1]);
    cuts.run_ends[cuts.edge_starts[feature] + own] = bin_ends[own];
  }
  if (!lossless && own < n_starts) {
    f64 next = value_of_key(keys[bin_ends[own]]);
    edge = between(edge, next, next / 4 - edge / 4);
  }
  if (own <= n_bins) cuts.edges_of(feature)[own] = !lossless && own == n_starts ? infinity() : edge;
  if (own == 0) {
    cuts.n_value_bins[feature] = n_bins;
    cuts.lossless[feature] = lossless;
  }
}

// Once the numbers of bins are known, the edges leave the room that they were cut in. A warp owns a feature.
KERNEL(BLOCK_THREADS) close_up_edges(CutPoints cuts, i32 n_features, In<i64> offsets, Out<f64> closed_edges) {
  for (i64 feature = warp_in_grid(); feature < n_features; feature += grid_warps())
    for (int bin = lane(); bin <= cuts.n_value_bins[feature]; bin += WARP_LANES)
      closed_edges[offsets[feature] + bin] = cuts.edges_of(feature)[bin];
}
