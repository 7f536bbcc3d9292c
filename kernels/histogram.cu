// Count the rows of large nodes into stored histograms, turn them into running sums, and subtract for siblings.

// Rows of a deep node lie far apart, so each thread keeps several loads in flight.
constexpr int ROWS_IN_FLIGHT = 4;

// Some words of a row, of four columns each, that a block counts together; see gputree/backends/cuda/tiling.py.
RECORD Tile {
  i32 first_word, n_words;
  i32 word_bits;  // a row takes 1 << word_bits threads
  i32 n_bins;     // a multiple of 4 that holds any of its columns, or 0 if shared memory has no room
};

RECORD Tiling {
  In<Tile> tiles;
  Out<i32> n_rows_done;  // (jobs, tiles); zero between launches
  i32 n_tiles;
  i32 plane_words;   // of the largest tile
  i32 least_pieces;  // fewer would not pay for a tile's clearing and flushing
};

// The drawn feature that a column of a job's histogram counts, or NO_FEATURE past the last.
DEVICE int drawn_into(const Growth& work, const Job& job, int column) {
  return column < work.n_counted ? (int)work.drawn_in(job.buffer)[column] : NO_FEATURE;
}

// A block owns a share of the entries of all the jobs' buffers.
DEVICE void clear_jobs(const Growth& work) {
  i64 size = (i64)work.n_slots * work.width;
  Range entries = block_share(n_items(work.tally->jobs) * size);
  for (i64 job = entries.begin / size; job * size < entries.end; ++job) {
    Out<Sum> sums = work.histogram(work.jobs[job].buffer);
    i64 end = min(entries.end - job * size, size);
    for (i64 entry = max(entries.begin - job * size, 0ll) + threadIdx.x; entry < end; entry += BLOCK_THREADS)
      sums[entry] = 0;
  }
}

KERNEL(BLOCK_THREADS) clear_histograms(Growth work) { clear_jobs(work); }

// A thread owns some entries of the copies.
KERNEL(BLOCK_THREADS) copy_histograms(Growth work, In<i64> buffers, i64 n_copies, Out<Sum> copied) {
  i64 size = (i64)work.n_slots * work.width;
  for (i64 entry = thread_in_grid(); entry < n_copies * size; entry += grid_threads())
    copied[entry] = work.histogram(buffers[entry / size])[entry % size];
}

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

// Call with the whole block, once all of a job's rows are counted in a tile. A warp owns one channel of one
// column. Running sums subtract as counts do.
DEVICE void accumulate_and_subtract(const Growth& work, const Job& job, const Tile& tile) {
  int first_column = tile.first_word * WORD_FEATURES;
  int n_columns = min(tile.n_words * WORD_FEATURES, work.n_counted - first_column);
  for (int item = warp_in_block(); item < n_columns * work.width; item += blockDim.x / WARP_LANES) {
    int column = first_column + item % n_columns, channel = item / n_columns;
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

// A tile in shared memory, in the shape (planes, bins, columns). The channels' low words come first, then the
// high words of all but the count. With 32 columns or more a column keeps to one bank, whatever the bin, and
// each quarter of a warp takes its words' bytes in another order. So no two lanes that count meet in a bank.
struct BankedTile {
  Out<u32> words;
  int column_bits, n_bins, plane_words, width;

  DEVICE int n_planes() const { return SUM_WORDS == 1 ? width : 2 * width - 1; }
  DEVICE bool has_high_plane(int channel) const { return SUM_WORDS == 2 && channel != (WEIGHTED ? width - 1 : 0); }
  DEVICE Out<u32> low_plane(int channel) const { return words + channel * plane_words; }
  DEVICE Out<u32> high_plane(int channel) const { return low_plane(width + channel - !WEIGHTED); }

  DEVICE void clear() const {
    for (int plane = 0; plane < n_planes(); ++plane)
      for (int word = threadIdx.x; word < n_bins << column_bits; word += blockDim.x) low_plane(plane)[word] = 0;
  }

  // The order in which a thread takes the bytes of its word, and where their columns begin.
  struct Turns {
    u32 rotation, bin_bytes, column_bytes[WORD_FEATURES];
  };

  DEVICE Turns turns_of(int own_word) const {
    int quarter = lane() / (WARP_LANES / WORD_FEATURES);
    Turns turns{held(8u * quarter), held((u32)sizeof(u32) << column_bits)};
#pragma unroll
    for (int turn = 0; turn < WORD_FEATURES; ++turn)
      turns.column_bytes[turn] = held((u32)sizeof(u32) * (own_word * WORD_FEATURES + (quarter + turn) % WORD_FEATURES));
    return turns;
  }

  DEVICE void add(u32 bins, const Turns& turns, Amounts amounts) const {
    u32 offsets[WORD_FEATURES];
    bins = __funnelshift_r(bins, bins, turns.rotation);
#pragma unroll
    for (int turn = 0; turn < WORD_FEATURES; ++turn)
      offsets[turn] = __byte_perm(bins, 0, 0x4440 + turn) * turns.bin_bytes + turns.column_bytes[turn];
    auto add_word = [&](Out<u32> plane, int turn, u32 word) {
      return atomicAdd(&view_as<u32>(view_as<u8>(plane) + offsets[turn])[0], word);
    };
    auto add_amount = [&](int channel, i64 amount) {
      u32 carried[WORD_FEATURES];
#pragma unroll
      for (int turn = 0; turn < WORD_FEATURES; ++turn) {
        u32 before = add_word(low_plane(channel), turn, (u32)amount);
        carried[turn] = held((u32)(((u64)amount + before) >> 32));
      }
      if (!(carried[0] | carried[1] | carried[2] | carried[3])) return;
#pragma unroll
      for (int turn = 0; turn < WORD_FEATURES; ++turn) add_word(high_plane(channel), turn, carried[turn]);
    };
    amounts.visit(width, add_amount, [&](int channel) {
#pragma unroll
      for (int turn = 0; turn < WORD_FEATURES; ++turn) add_word(low_plane(channel), turn, 1);
    });
  }

  // Calls `visit(channel, column, bin, sum)` for the sums that are not zero. Four neighbouring threads take four
  // bins of a column, which are neighbours in a stored histogram.
  template <class Visit> DEVICE void each_sum(Visit visit) const {
    for (int channel = 0; channel < width; ++channel)
      for (int item = threadIdx.x; item < n_bins << column_bits; item += blockDim.x) {
        int column = item / 4 & ((1 << column_bits) - 1), bin = (item / 4 >> column_bits) * 4 + item % 4;
        int entry = (bin << column_bits) + column;
        u64 sum = low_plane(channel)[entry] | (has_high_plane(channel) ? (u64)high_plane(channel)[entry] << 32 : 0);
        if (sum) visit(channel, column, bin, (i64)sum);
      }
  }
};

// Adds some of a job's rows to a tile of its histogram. A thread owns four columns in some of the rows. Unless they
// are DRAWN they are one word, and neighbours read neighbouring words.
template <bool DRAWN>
DEVICE void count_part(const Growth& work, const Job& job, const Tile& tile, i64 start, u32 n_rows, BankedTile banked) {
  int own_word = threadIdx.x & ((1 << tile.word_bits) - 1), first_column = (tile.first_word + own_word) * WORD_FEATURES;
  auto feature_of = [&](int column) {
    return DRAWN ? drawn_into(work, job, column) : column < work.n_counted ? column : NO_FEATURE;
  };

  // Calls `add(bins, amounts)`, with a zero for the bin of a column that is not counted.
  auto each_row = [&](auto add) {
    if (own_word >= tile.n_words) return;
    TreeRows own = rows_of_tree(work, start);
    In<i32> rows = held(work.rows + start);
    In<u8> cells = held(work.binned + first_column);
    int features[WORD_FEATURES];
    u32 counted_bytes = 0, n_row_lanes = held(blockDim.x >> tile.word_bits);
#pragma unroll
    for (int byte = 0; byte < WORD_FEATURES; ++byte)
      if ((features[byte] = feature_of(first_column + byte)) >= 0) counted_bytes |= 0xffu << 8 * byte;
    auto word_of = [&](u32 row) {
      if (!DRAWN) return read_only(view_as<u32>(cells + (u64)row * (u32)work.row_bytes), 0);
      u32 word = 0;
#pragma unroll
      for (int byte = 0; byte < WORD_FEATURES; ++byte)
        if (features[byte] >= 0) word |= (u32)work.bin_at(row, features[byte]) << 8 * byte;
      return word;
    };
    u32 place = threadIdx.x >> tile.word_bits;
    for (; place + (ROWS_IN_FLIGHT - 1) * n_row_lanes < n_rows; place += ROWS_IN_FLIGHT * n_row_lanes) {
      u32 bins[ROWS_IN_FLIGHT];
      Amounts amounts[ROWS_IN_FLIGHT];
#pragma unroll
      for (int ahead = 0; ahead < ROWS_IN_FLIGHT; ++ahead) {
        u32 row = read_only(rows, place + ahead * n_row_lanes);
        bins[ahead] = word_of(row) & counted_bytes;
        amounts[ahead] = own[row];
      }
#pragma unroll
      for (int ahead = 0; ahead < ROWS_IN_FLIGHT; ++ahead) add(bins[ahead], amounts[ahead]);
    }
#pragma unroll 1
    for (; place < n_rows; place += n_row_lanes) {
      u32 row = read_only(rows, place);
      add(word_of(row) & counted_bytes, own[row]);
    }
  };

  // Shared memory pays only if the tile fits, and has fewer entries to flush than cells to count.
  if (!tile.n_bins || n_rows < (u32)(tile.n_bins * work.width)) {
    GlobalTile stored{work.histogram(job.buffer), work.n_slots};
    // The sums of a shared column's zeros, which may be most of its rows, are never asked for.
    return each_row([&](u32 bins, Amounts amounts) {
#pragma unroll 1
      for (int column = first_column; column < first_column + WORD_FEATURES; ++column, bins >>= 8)
        if (feature_of(column) >= 0 && (bins & 0xff || column < work.n_unshared))
          add_row(stored, (int)read_only(work.slot_starts, column) + (bins & 0xff), work.width, amounts);
    });
  }
  banked.clear();
  BankedTile::Turns turns = banked.turns_of(own_word);
  __syncthreads();
  each_row([&](u32 bins, Amounts amounts) { banked.add(bins, turns, amounts); });
  __syncthreads();  // every row is counted
  GlobalTile stored{work.histogram(job.buffer), work.n_slots};
  banked.each_sum([&](int channel, int own_column, int bin, i64 sum) {
    int column = tile.first_word * WORD_FEATURES + own_column;
    if (feature_of(column) >= 0) stored.add(channel, (int)read_only(work.slot_starts, column) + bin, sum);
  });
}

// A block owns a tile, and an even share of the level's rows. The last to count a job's tile finishes it.
// Only a shard can have a job without rows. That needs no finishing, since its sibling keeps the parent's buffer.
template <bool DRAWN> DEVICE void count_jobs(const Growth& work, const Tiling& tiling) {
  DYNAMIC_SHARED(u32, words);
  int own_tile = blockIdx.x % tiling.n_tiles;
  u64 list_size = work.tally->jobs;
  Range pieces =
      share_of(n_pieces(list_size), blockIdx.x / tiling.n_tiles, gridDim.x / tiling.n_tiles, tiling.least_pieces);
  each_part(work.jobs, list_size, pieces, [&](int index, i64 start, int n_rows) {
    const Job& job = work.jobs[index];
    Tile tile = tiling.tiles[own_tile];
    BankedTile banked{words, tile.word_bits + 2, tile.n_bins, tiling.plane_words, work.width};
    count_part<DRAWN>(work, job, tile, start, n_rows, banked);
    if (block_completes(tiling.n_rows_done[(i64)index * tiling.n_tiles + own_tile], n_rows, job.run.count, words[0]))
      accumulate_and_subtract(work, job, tiling.tiles[own_tile]);
  });
}

KERNEL(COUNT_THREADS) count_rows(Growth work, Tiling tiling) { count_jobs<false>(work, tiling); }
KERNEL(DRAWN_COUNT_THREADS) count_drawn_rows(Growth work, Tiling tiling) { count_jobs<true>(work, tiling); }
