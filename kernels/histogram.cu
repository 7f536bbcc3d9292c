// Count rows into stored histograms, turn them into running sums, and subtract for siblings.

// Rows of a deep node lie far apart, so each thread keeps several loads in flight.
constexpr int ROWS_IN_FLIGHT = 4;
// What kernels that add up totals keep in shared memory.
constexpr int MAX_TOTALS_ENTRIES = 2048;
// Which feature each column of a job's histogram counts; see `histogram_layout` in gputree/backends/sizing.py.
struct Columns {
  int counts_drawn;
  i64 first_position, n_counted, n_features;

  // -1 past the last.
  DEVICE int feature(In<i64> job, i64 column) const {
    if (column >= n_counted || first_position + column >= n_features) return -1;
    return counts_drawn ? drawn_feature(job[JOB_KEY], first_position + column, n_features) : (int)column;
  }
};

DEVICE int missing_bin_of(In<i64> offsets, int feature) { return (int)(offsets[feature + 1] - offsets[feature]) - 1; }

// A thread owns an entry of one buffer.
KERNEL(BLOCK_THREADS) clear_histograms(In<i64> jobs, i64 n_jobs, i64 n_slots, i32 width, Out<Sum> histograms) {
  i64 size = n_slots * width, job = thread_in_grid() / size;
  if (job < n_jobs) histograms[jobs[job * JOB_WIDTH + JOB_BUFFER] * size + thread_in_grid() % size] = 0;
}

// A thread owns an entry of one copy.
KERNEL(BLOCK_THREADS) copy_histograms(In<i64> buffers, i64 n_copies, i64 n_slots, i32 width, In<Sum> histograms,
                                      Out<Sum> copied) {
  i64 size = n_slots * width, copy = thread_in_grid() / size;
  if (copy < n_copies) copied[thread_in_grid()] = histograms[buffers[copy] * size + thread_in_grid() % size];
}

// A tile's sums in shared memory. There a 64-bit atomic would be a compare-and-swap loop, so low and
// high words are added apart, with a carry.
struct SharedTile {
  Out<u32> low, high;
  int n_slots;

  DEVICE void count(int channel, int slot) const { atomicAdd(&low[channel * n_slots + slot], 1u); }

  DEVICE void add(int channel, int slot, i64 amount) const {
    int entry = channel * n_slots + slot;
    u32 low_word = (u32)amount, before = atomicAdd(&low[entry], low_word);
    u32 high_word = (u32)((u64)amount >> 32) + (before + low_word < before);
    if (high_word) atomicAdd(&high[entry], high_word);
  }
};

struct GlobalTile {
  Out<Sum> sums;
  i64 n_slots;

  DEVICE void count(int channel, int slot) const { add(channel, slot, 1); }
  DEVICE void add(int channel, int slot, i64 amount) const { add_atomically(sums[channel * n_slots + slot], amount); }
};

constexpr int SUM_WORDS = sizeof(Sum) / sizeof(u32);

// Has the whole block call `add_rows(tile)`: on a tile in `words` that is then added to `stored` or, if
// that would have more than `max_entries`, on `stored` itself.
template <class AddRows>
DEVICE void count_into(GlobalTile stored, int n_slots, int width, Out<u32> words, i64 max_entries, AddRows add_rows) {
  i64 n_entries = (i64)n_slots * width;
  if (n_entries > max_entries) return add_rows(stored);
  SharedTile tile{words, words + n_entries, n_slots};
  for (int word = threadIdx.x; word < n_entries * SUM_WORDS; word += blockDim.x) words[word] = 0;
  __syncthreads();
  add_rows(tile);
  __syncthreads();  // every row is counted
  for (int entry = threadIdx.x; entry < n_entries; entry += blockDim.x) {
    u64 sum = tile.low[entry] | (SUM_WORDS == 2 ? (u64)tile.high[entry] << 32 : 0);
    if (sum) stored.add(entry / n_slots, entry % n_slots, (i64)sum);
  }
}

template <class Tile> DEVICE void add_row(Tile tile, int slot, int width, Amounts amounts) {
  amounts.visit(width, [&](int channel, i64 amount) { tile.add(channel, slot, amount); },
                [&](int channel) { tile.count(channel, slot); });
}

// A block owns a piece of a node's rows and a tile of columns. A thread owns four columns in some of
// the rows. Unless they are drawn they are one word, and neighbours read neighbouring words.
KERNEL(COUNT_THREADS) count_rows(In<i64> pieces, In<i64> jobs, In<i64> tile_words, i64 n_tiles,
                                 i64 shared_entries, In<i32> rows, In<u8> binned, i64 row_bytes, i64 n_features,
                                 i32 counts_drawn, i64 first_position, i64 n_counted, In<i64> slot_starts, i64 n_slots,
                                 i32 width, In<u16> labels, In<i64> weights, In<i64> values, i64 table_rows,
                                 i64 tree_step, Out<Sum> histograms) {
  DYNAMIC_SHARED(u32, words);
  In<i64> piece = pieces + blockIdx.x / n_tiles * PIECE_WIDTH, job = jobs + piece[PIECE_OWNER] * JOB_WIDTH;
  TreeRows own = rows_from(tree_start(piece[PIECE_START], table_rows, tree_step), labels, weights, values);
  In<i32> piece_rows = rows + piece[PIECE_START];
  int n_rows = (int)piece[PIECE_COUNT];
  i64 first_word = tile_words[blockIdx.x % n_tiles];
  int n_words = (int)(tile_words[blockIdx.x % n_tiles + 1] - first_word);
  i64 first_slot = slot_starts[first_word * WORD_FEATURES];
  int tile_slots = (int)(slot_starts[min((first_word + n_words) * WORD_FEATURES, n_counted)] - first_slot);
  GlobalTile stored{histograms + (job[JOB_BUFFER] * width * n_slots + first_slot), n_slots};

  i64 first_column = (first_word + threadIdx.x % n_words) * WORD_FEATURES;
  int row_lane = threadIdx.x / n_words, n_row_lanes = COUNT_THREADS / n_words;
  int feature[WORD_FEATURES], feature_slot[WORD_FEATURES];
#pragma unroll
  for (int byte = 0; byte < WORD_FEATURES; ++byte) {
    feature[byte] = Columns{counts_drawn, first_position, n_counted, n_features}.feature(job, first_column + byte);
    feature_slot[byte] = feature[byte] < 0 ? -1 : (int)(slot_starts[first_column + byte] - first_slot);
  }
  auto word_of = [&](In<u8> cells) {
    if (!counts_drawn) return view_as<u32>(cells + first_column)[0];
    u32 word = 0;
#pragma unroll
    for (int byte = 0; byte < WORD_FEATURES; ++byte)
      if (feature[byte] >= 0) word |= (u32)cells[feature[byte]] << 8 * byte;
    return word;
  };

  auto add_rows = [&](auto tile) {
    if (row_lane >= n_row_lanes) return;
    for (int first = row_lane; first < n_rows; first += ROWS_IN_FLIGHT * n_row_lanes) {
      u32 bins[ROWS_IN_FLIGHT];
      Amounts amounts[ROWS_IN_FLIGHT];
#pragma unroll
      for (int ahead = 0; ahead < ROWS_IN_FLIGHT; ++ahead) {
        i64 row = piece_rows[min(first + ahead * n_row_lanes, n_rows - 1)];
        bins[ahead] = word_of(binned + row * row_bytes);
        amounts[ahead] = own[row];
      }
#pragma unroll
      for (int ahead = 0; ahead < ROWS_IN_FLIGHT; ++ahead)
#pragma unroll
        for (int byte = 0; byte < WORD_FEATURES; ++byte) {
          if (first + ahead * n_row_lanes >= n_rows || feature_slot[byte] < 0) continue;
          add_row(tile, feature_slot[byte] + ((bins[ahead] >> 8 * byte) & 0xff), width, amounts[ahead]);
        }
    }
  };

  // Shared memory pays only if the tile fits, and has fewer entries to flush than cells to count.
  count_into(stored, tile_slots, width, words, min(shared_entries, (i64)n_rows * n_words * WORD_FEATURES), add_rows);
}

// A warp owns one channel of one column of a job. Value bins become running sums, from which any
// thread can score any cut; the missing bin stays as it is. Running sums subtract as counts do.
KERNEL(BLOCK_THREADS) accumulate_and_subtract(In<i64> jobs, i64 n_jobs, i32 counts_drawn, i64 first_position,
                                              i64 n_counted, i64 n_features, In<i64> offsets, In<i64> slot_starts,
                                              i64 n_slots, i32 width, Out<Sum> histograms) {
  i64 column = warp_in_grid() % n_counted, channel = warp_in_grid() / n_counted % width;
  i64 index = warp_in_grid() / n_counted / width;
  if (index >= n_jobs) return;
  In<i64> job = jobs + index * JOB_WIDTH;
  int feature = Columns{counts_drawn, first_position, n_counted, n_features}.feature(job, column);
  if (feature < 0) return;
  i64 start = channel * n_slots + slot_starts[column], parent = job[JOB_PARENT_BUFFER];
  int missing_bin = missing_bin_of(offsets, feature);
  Out<Sum> sums = histograms + (job[JOB_BUFFER] * width * n_slots + start);

  Sum carry = 0;
  for (int first = 0; first <= missing_bin; first += WARP_LANES) {
    int bin = first + lane();
    Sum own = bin <= missing_bin ? sums[bin] : 0, running = own;
#pragma unroll
    for (int distance = 1; distance < WARP_LANES; distance *= 2) {
      Sum before = __shfl_up_sync(ALL_LANES, running, distance);
      if (lane() >= distance) running += before;
    }
    running += carry;
    carry = __shfl_sync(ALL_LANES, running, WARP_LANES - 1);
    if (bin < missing_bin) sums[bin] = running;
    if (bin <= missing_bin && parent != NO_BUFFER)
      histograms[parent * width * n_slots + start + bin] -= bin < missing_bin ? running : own;
  }
}
