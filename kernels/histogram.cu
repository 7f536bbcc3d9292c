// Count rows into stored histograms, turn them into running sums, and subtract for siblings.

// Rows of a deep node lie far apart, so each thread keeps several loads in flight.
constexpr int ROWS_IN_FLIGHT = 4;

// A thread owns an entry of one buffer.
KERNEL(BLOCK_THREADS) clear_histograms(In<i64> buffers, i64 n_jobs, i64 n_slots, i32 width,
                                       Out<Sum> histograms) {
  i64 size = n_slots * width, job = thread_in_grid() / size;
  if (job < n_jobs) histograms[buffers[job] * size + thread_in_grid() % size] = 0;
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

// A block owns a piece of a node's rows and a tile of features. A thread owns one 4-byte word of the
// tile in some of the rows, so neighbours read neighbouring bytes and add to different features.
KERNEL(COUNT_THREADS) count_rows(In<i64> pieces, In<i64> buffers, In<i64> tile_words, i64 n_tiles,
                                 i64 shared_entries, In<i32> rows, In<u8> binned, i64 row_bytes, i64 n_features,
                                 In<i64> offsets, i64 n_slots, i32 width, In<u16> labels, In<i64> weights,
                                 In<i64> values, Out<Sum> histograms) {
  DYNAMIC_SHARED(u32, words);
  In<i64> piece = pieces + blockIdx.x / n_tiles * PIECE_WIDTH;
  In<i32> piece_rows = rows + piece[PIECE_START];
  int n_rows = (int)piece[PIECE_COUNT];
  i64 first_word = tile_words[blockIdx.x % n_tiles];
  int n_words = (int)(tile_words[blockIdx.x % n_tiles + 1] - first_word);
  i64 first_slot = offsets[first_word * WORD_FEATURES];
  int tile_slots = (int)(offsets[min((first_word + n_words) * WORD_FEATURES, n_features)] - first_slot);
  GlobalTile stored{histograms + (buffers[piece[PIECE_OWNER]] * width * n_slots + first_slot), n_slots};

  i64 first_feature = (first_word + threadIdx.x % n_words) * WORD_FEATURES;
  int row_lane = threadIdx.x / n_words, n_row_lanes = COUNT_THREADS / n_words;
  int feature_slot[WORD_FEATURES];
#pragma unroll
  for (int byte = 0; byte < WORD_FEATURES; ++byte)
    feature_slot[byte] = first_feature + byte < n_features ? (int)(offsets[first_feature + byte] - first_slot) : -1;

  auto add_rows = [&](auto tile) {
    if (row_lane >= n_row_lanes) return;
    for (int first = row_lane; first < n_rows; first += ROWS_IN_FLIGHT * n_row_lanes) {
      u32 bins[ROWS_IN_FLIGHT];
      Amounts amounts[ROWS_IN_FLIGHT];
#pragma unroll
      for (int ahead = 0; ahead < ROWS_IN_FLIGHT; ++ahead) {
        i64 row = piece_rows[min(first + ahead * n_row_lanes, n_rows - 1)];
        bins[ahead] = view_as<u32>(binned + (row * row_bytes + first_feature))[0];
        amounts[ahead] = amounts_of(row, labels, weights, values);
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

// A warp owns one channel of one feature of a job. Value bins become running sums, from which any
// thread can score any cut; the missing bin stays as it is. Running sums subtract as counts do.
KERNEL(BLOCK_THREADS) accumulate_and_subtract(In<i64> buffers, In<i64> parent_buffers, i64 n_jobs,
                                              i64 n_features, In<i64> offsets, i64 n_slots, i32 width,
                                              Out<Sum> histograms) {
  i64 feature = warp_in_grid() % n_features, channel = warp_in_grid() / n_features % width;
  i64 job = warp_in_grid() / n_features / width;
  if (job >= n_jobs) return;
  i64 start = channel * n_slots + offsets[feature], parent = parent_buffers[job];
  int missing_bin = (int)(offsets[feature + 1] - offsets[feature]) - 1;
  Out<Sum> sums = histograms + (buffers[job] * width * n_slots + start);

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
