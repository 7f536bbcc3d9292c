// Count the rows of large nodes into stored histograms, turn them into running sums, and subtract for siblings.

// Rows of a deep node lie far apart, so each thread keeps several loads in flight.
constexpr int ROWS_IN_FLIGHT = 4;

// How a histogram's columns are divided among blocks, in words of four.
RECORD Tiling {
  In<i64> tile_words;
  i32 n_tiles, shared_entries;
  i32 least_pieces;  // fewer would not pay for a tile's clearing and flushing
};

// The drawn feature that a column of a job's histogram counts, or NO_FEATURE past the last.
DEVICE int drawn_into(const Growth& work, const Job& job, int column) {
  return column < work.n_counted ? (int)work.drawn_in(job.buffer)[column] : NO_FEATURE;
}

// A block owns a share of the entries of all the jobs' buffers.
KERNEL(BLOCK_THREADS) clear_histograms(Growth work) {
  i64 size = (i64)work.n_slots * work.width;
  Range entries = block_share(n_items(work.tally->jobs) * size);
  for (i64 job = entries.begin / size; job * size < entries.end; ++job) {
    Out<Sum> sums = work.histogram(work.jobs[job].buffer);
    i64 end = min(entries.end - job * size, size);
    for (i64 entry = max(entries.begin - job * size, 0ll) + threadIdx.x; entry < end; entry += BLOCK_THREADS)
      sums[entry] = 0;
  }
}

// A thread owns some entries of the copies.
KERNEL(BLOCK_THREADS) copy_histograms(Growth work, In<i64> buffers, i64 n_copies, Out<Sum> copied) {
  i64 size = (i64)work.n_slots * work.width;
  for (i64 entry = thread_in_grid(); entry < n_copies * size; entry += grid_threads())
    copied[entry] = work.histogram(buffers[entry / size])[entry % size];
}

// A block owns an even share of the level's rows, and a tile of columns. A thread owns four columns in
// some of the rows. Unless they are DRAWN they are one word, and neighbours read neighbouring words.
template <bool DRAWN> DEVICE void count_jobs(const Growth& work, const Tiling& tiling) {
  DYNAMIC_SHARED(u32, words);
  int tile = blockIdx.x % tiling.n_tiles, first_word = (int)tiling.tile_words[tile];
  int n_words = (int)tiling.tile_words[tile + 1] - first_word;
  int first_slot = (int)work.slot_starts[first_word * WORD_FEATURES];
  int tile_slots = (int)work.slot_starts[min((first_word + n_words) * WORD_FEATURES, work.n_counted)] - first_slot;
  int first_column = (first_word + threadIdx.x % n_words) * WORD_FEATURES;
  int row_lane = threadIdx.x / n_words, n_row_lanes = COUNT_THREADS / n_words;
  u64 list_size = work.tally->jobs;
  Range pieces =
      share_of(n_pieces(list_size), blockIdx.x / tiling.n_tiles, gridDim.x / tiling.n_tiles, tiling.least_pieces);

  each_part(work.jobs, list_size, pieces, [&](int job, i64 start, int n_rows) {
    TreeRows own = rows_of_tree(work, start);
    In<i32> rows = work.rows + start;
    int feature[WORD_FEATURES], feature_slot[WORD_FEATURES];
#pragma unroll
    for (int byte = 0; byte < WORD_FEATURES; ++byte) {
      int column = first_column + byte;
      feature[byte] = DRAWN ? drawn_into(work, work.jobs[job], column) : column < work.n_counted ? column : -1;
      feature_slot[byte] = feature[byte] < 0 ? -1 : (int)work.slot_starts[column] - first_slot;
    }
    // The sums of a shared column's zeros, which may be most of its rows, are never asked for.
    int least_bin = !DRAWN && first_column >= work.n_unshared;
    auto word_of = [&](i64 row) {
      if (!DRAWN) return read_only(view_as<u32>(work.binned + (row * work.row_bytes + first_column)), 0);
      u32 word = 0;
#pragma unroll
      for (int byte = 0; byte < WORD_FEATURES; ++byte)
        if (feature[byte] >= 0) word |= (u32)work.bin_at(row, feature[byte]) << 8 * byte;
      return word;
    };

    auto add_rows = [&](auto tile) {
      if (row_lane >= n_row_lanes) return;
      for (u32 first = row_lane; first < (u32)n_rows; first += ROWS_IN_FLIGHT * n_row_lanes) {
        u32 bins[ROWS_IN_FLIGHT];
        Amounts amounts[ROWS_IN_FLIGHT];
#pragma unroll
        for (int ahead = 0; ahead < ROWS_IN_FLIGHT; ++ahead) {
          i64 row = read_only(rows, min(first + ahead * n_row_lanes, (u32)n_rows - 1));
          bins[ahead] = word_of(row);
          amounts[ahead] = own[row];
        }
#pragma unroll
        for (int ahead = 0; ahead < ROWS_IN_FLIGHT; ++ahead)
#pragma unroll
          for (int byte = 0; byte < WORD_FEATURES; ++byte) {
            int bin = (bins[ahead] >> 8 * byte) & 0xff;
            if (first + ahead * n_row_lanes >= (u32)n_rows || feature_slot[byte] < 0) continue;
            if (bin >= least_bin) add_row(tile, feature_slot[byte] + bin, work.width, amounts[ahead]);
          }
      }
    };

    // Shared memory pays only if the tile fits, and has fewer entries to flush than cells to count.
    GlobalTile stored{work.histogram(work.jobs[job].buffer) + first_slot, work.n_slots};
    i64 max_entries = min((i64)tiling.shared_entries, (i64)n_rows * n_words * WORD_FEATURES);
    count_into(stored, tile_slots, work.width, words, max_entries, add_rows);
  });
}

PAIRED_KERNEL(COUNT_THREADS) count_rows(Growth work, Tiling tiling) { count_jobs<false>(work, tiling); }
KERNEL(COUNT_THREADS) count_drawn_rows(Growth work, Tiling tiling) { count_jobs<true>(work, tiling); }

// Turns value bins into running sums, from which any thread can score any cut. The missing bin stays as
// it is. Call with the whole warp. A lane owns a stretch of bins, whose odd length keeps lanes in different banks.
DEVICE void accumulate(Out<Sum> sums, int missing_bin) {
  if (missing_bin < 2) return;
  int length = (missing_bin + WARP_LANES - 1) / WARP_LANES | 1;
  int first = lane() * length, end = min(first + length, missing_bin);
  Sum own = 0;
  for (int bin = first; bin < end; ++bin) own += sums[bin];
  Sum running = warp_running_sum(own) - own;
  for (int bin = first; bin < end; ++bin) sums[bin] = running += sums[bin];
}

// A warp owns one channel of one column of a job. Running sums subtract as counts do.
KERNEL(BLOCK_THREADS) accumulate_and_subtract(Growth work) {
  i64 per_job = (i64)work.n_counted * work.width;
  for (i64 item = warp_in_grid(); item < n_items(work.tally->jobs) * per_job; item += grid_warps()) {
    Job job = work.jobs[item / per_job];
    int column = (int)(item % per_job) % work.n_counted, channel = (int)(item % per_job) / work.n_counted;
    int n_slots = (int)(work.slot_starts[column + 1] - work.slot_starts[column]);
    if (work.counts_drawn) {
      int feature = drawn_into(work, job, column);
      if (feature < 0) continue;
      n_slots = work.missing_bin(feature) + 1;
    }
    i64 start = (i64)channel * work.n_slots + work.slot_starts[column];
    Out<Sum> counted = work.histogram(job.buffer) + start;
    accumulate(counted, n_slots - (column < work.n_unshared));  // a shared column has no missing bin
    if (job.parent_buffer == NO_BUFFER) continue;
    __syncwarp();  // every running sum is written
    Out<Sum> parent = work.histogram(job.parent_buffer) + start, sibling = work.histogram(job.sibling_buffer) + start;
    for (int slot = lane(); slot < n_slots; slot += WARP_LANES) sibling[slot] = parent[slot] - counted[slot];
  }
}
