// Adding up sums of the type Sum, in the shape (channels, slots), with atomics.

constexpr int SUM_WORDS = sizeof(Sum) / sizeof(u32);

// In shared memory a 64-bit atomic would be a compare-and-swap loop, so low and high words are added
// apart, with a carry.
struct SharedTile {
  Out<u32> low, high;
  int n_slots, entry_step;

  DEVICE void count(int channel, int slot) const { atomicAdd(&low[(channel * n_slots + slot) * entry_step], 1u); }

  DEVICE void add(int channel, int slot, i64 amount) const {
    int word = (channel * n_slots + slot) * entry_step;
    u32 low_word = (u32)amount, before = atomicAdd(&low[word], low_word);
    u32 high_word = (u32)((u64)amount >> 32) + (before + low_word < before);
    if (high_word) atomicAdd(&high[word], high_word);
  }
};

struct GlobalTile {
  Out<Sum> sums;
  i64 n_slots;

  DEVICE void count(int channel, int slot) const { add(channel, slot, 1); }
  DEVICE void add(int channel, int slot, i64 amount) const { add_atomically(sums[channel * n_slots + slot], amount); }
};

// Has the whole block call `add_rows(tile)`: on a tile in `words` that is then added to `stored` or, if
// that would have more than `max_entries`, on `stored` itself.
template <class AddRows>
DEVICE void count_into(GlobalTile stored, int n_slots, int width, Out<u32> words, i64 max_entries, AddRows add_rows) {
  if ((i64)n_slots * width > max_entries) return add_rows(stored);
  int n_entries = n_slots * width;
  SharedTile tile{words, words + n_entries, n_slots, 1};
  for (int word = threadIdx.x; word < n_entries * SUM_WORDS; word += blockDim.x) words[word] = 0;
  __syncthreads();
  add_rows(tile);
  __syncthreads();  // every row is counted
  for (int entry = threadIdx.x; entry < n_entries; entry += blockDim.x) {
    u64 sum = tile.low[entry] | (SUM_WORDS == 2 ? (u64)tile.high[entry] << 32 : 0);
    if (sum) stored.add(entry / n_slots, entry % n_slots, (i64)sum);
  }
  __syncthreads();  // the words may be used again
}

// The same, with room of its own for a few thousand sums.
template <class AddRows> DEVICE void total_into(GlobalTile stored, int n_slots, int width, AddRows add_rows) {
  constexpr int MAX_ENTRIES = 2304;
  SHARED(u32, words, MAX_ENTRIES * SUM_WORDS);
  count_into(stored, n_slots, width, words, MAX_ENTRIES, add_rows);
}
