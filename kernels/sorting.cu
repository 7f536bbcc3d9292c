// A merge sort of each column of a sample. Unlike a library's, it neither allocates nor makes the host wait.

constexpr int THREAD_KEYS = SORT_TILE_KEYS / BLOCK_THREADS;

// Merges neighbouring sorted runs of `run` keys, and writes THREAD_KEYS of the result from `first` on.
DEVICE void merge_some(Out<u64> from, Out<u64> to, int length, int run, int first) {
  for (int place = first, end = min(first + THREAD_KEYS, length); place < end;) {
    int left = place - place % (2 * run), left_end = min(left + run, length);
    int right = left_end, right_end = min(right + run, length);
    // How many of the keys before `place` come from the left run.
    int n_before = place - left, fewest = max(n_before - (right_end - right), 0);
    int n_left = fewest + count_leading(min(n_before, left_end - left) - fewest, [&](int more) {
      return from[left + fewest + more] <= from[right + n_before - 1 - fewest - more];
    });
    left += n_left;
    right += n_before - n_left;
    for (; place < min(end, right_end); ++place) {
      bool takes_left = right == right_end || (left < left_end && from[left] <= from[right]);
      to[place] = from[takes_left ? left++ : right++];
    }
  }
}

// A block owns a tile of a column, and sorts it in shared memory.
KERNEL(BLOCK_THREADS) sort_tiles(Sample sample) {
  SHARED(u64, halves, 2 * SORT_TILE_KEYS);
  int n_tiles = (sample.column_length + SORT_TILE_KEYS - 1) / SORT_TILE_KEYS,
      first = blockIdx.x % n_tiles * SORT_TILE_KEYS;
  Out<u64> keys = sample.keys + ((i64)(blockIdx.x / n_tiles) * sample.column_length + first);
  int length = min(sample.column_length - first, SORT_TILE_KEYS), sorted = 0;
  for (int place = threadIdx.x; place < length; place += BLOCK_THREADS) halves[place] = keys[place];
  __syncthreads();
  for (int run = 1; run < length; run *= 2) {
    merge_some(halves + sorted, halves + (SORT_TILE_KEYS - sorted), length, run, threadIdx.x * THREAD_KEYS);
    sorted = SORT_TILE_KEYS - sorted;
    __syncthreads();
  }
  for (int place = threadIdx.x; place < length; place += BLOCK_THREADS) keys[place] = halves[sorted + place];
}

// Takes the grid of `sort_tiles`. A thread owns a few keys of the result.
KERNEL(BLOCK_THREADS) merge_runs(Sample sample, i32 run, Out<u64> merged) {
  int n_tiles = (sample.column_length + SORT_TILE_KEYS - 1) / SORT_TILE_KEYS;
  i64 start = (i64)(blockIdx.x / n_tiles) * sample.column_length;
  int first = blockIdx.x % n_tiles * SORT_TILE_KEYS + threadIdx.x * THREAD_KEYS;
  merge_some(sample.keys + start, merged + start, sample.column_length, run, first);
}
