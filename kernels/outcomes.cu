// A device's `y` and weights: read, summed up, encoded and thinned out where they lie. The twin of
// gputree/data/labels.py and outcomes.py. In every kernel a thread owns some rows, unless it says otherwise.

DEVICE i64 cell_of(const CellTable& vector, i64 row) { return vector.row_start(row) + vector.column_starts[0]; }

KERNEL(BLOCK_THREADS) read_numbers(CellTable table, i32 n_columns, Out<f64> numbers) {
  for (i64 row = thread_in_grid(); row < table.n_rows; row += grid_threads())
    for (int column = 0; column < n_columns; ++column)
      numbers[row * n_columns + column] = table.value_at(table.row_start(row) + table.column_starts[column]);
}

// All zero beforehand. A NaN shows as the highest key.
RECORD Summary {
  u64 inverted_lowest, highest;
  i64 n_zeros, n_fractions;
  i64 whole_sum;  // each number counts for at most MAX_WHOLE_WEIGHT_SUM
};

KERNEL(BLOCK_THREADS) summarise(In<f64> numbers, i64 n_rows, Out<Summary> summary) {
  Summary own{};
  for (i64 row = thread_in_grid(); row < n_rows; row += grid_threads()) {
    f64 number = numbers[row];
    own.inverted_lowest = max(own.inverted_lowest, ~ordered_key(number));
    own.highest = max(own.highest, ordered_key(number));
    own.n_zeros += number == 0.0;
    own.n_fractions += rint(number) != number;
    if (number > 0.0) own.whole_sum += (i64)min(number, (f64)MAX_WHOLE_WEIGHT_SUM);
  }
  Summary all{warp_max(own.inverted_lowest), warp_max(own.highest), warp_sum(own.n_zeros), warp_sum(own.n_fractions),
              warp_sum(own.whole_sum)};
  if (lane()) return;
  atomicMax(&summary->inverted_lowest, all.inverted_lowest);
  atomicMax(&summary->highest, all.highest);
  add_atomically(summary->n_zeros, all.n_zeros);
  add_atomically(summary->n_fractions, all.n_fractions);
  add_atomically(summary->whole_sum, all.whole_sum);
}

// The twin of gputree/data/digest.py. A thread owns some cells of the sample, and adds their hashes to `digest`.
KERNEL(BLOCK_THREADS) digest_cells(CellTable table, i32 n_columns, i64 n_taken, u64 salt, Out<i64> digest) {
  u64 own = 0;
  for (i64 cell = thread_in_grid(); cell < n_taken * n_columns; cell += grid_threads()) {
    i64 row = cell / n_columns * (table.n_rows - 1) / max(n_taken - 1, (i64)1);
    own += mix(ordered_key(table.value_in(table.row_start(row), cell % n_columns)) ^ draw(salt, cell));
  }
  u64 all = warp_sum(own);
  if (!lane()) add_atomically(digest[0], (i64)all);
}

// Orders labels as their values do. A float cannot hold every integer of 64 bits, so those are their own keys.
DEVICE u64 label_key(const CellTable& vector, i64 row) {
  i64 cell = cell_of(vector, row);
  if (vector.cell_type == CELL_U8) return view_as<u64>(vector.cells + cell)[0];
  if (vector.cell_type == CELL_I8) return view_as<u64>(vector.cells + cell)[0] ^ SIGN_BIT;
  return ordered_key(vector.value_at(cell));
}

RECORD Classes {
  Out<i32> witnesses;  // a hash table of CLASS_SLOTS, zero beforehand: one more than a row that has the label
  Out<i32> n_found;    // zero beforehand
  Out<u64> found_keys, sorted_keys;

  DEVICE int count() const { return min(n_found[0], MAX_CLASSES); }
};

// Gives up once there are more than MAX_CLASSES.
KERNEL(BLOCK_THREADS) find_classes(CellTable vector, Classes classes) {
  for (i64 row = thread_in_grid(); row < vector.n_rows; row += grid_threads()) {
    u64 key = label_key(vector, row), first_slot = mix(key);
    for (int probe = 0; probe < CLASS_SLOTS; ++probe) {
      i32& slot = classes.witnesses[(first_slot + probe) % CLASS_SLOTS];
      i32 witness = slot ? slot : atomicCAS(&slot, 0, (i32)row + 1);
      if (!witness) {
        int place = add_atomically(classes.n_found[0], 1);
        if (place < MAX_CLASSES) classes.found_keys[place] = key;
      }
      if (!witness || label_key(vector, witness - 1) == key) break;
      // Only a crowded table takes this many probes. The atomic reads past the cache.
      if (probe >= 16 && add_atomically(classes.n_found[0], 0) > MAX_CLASSES) return;
    }
  }
}

// A thread owns a class.
KERNEL(BLOCK_THREADS) sort_classes(Classes classes) {
  for (i64 own = thread_in_grid(); own < classes.count(); own += grid_threads()) {
    int rank = 0;
    for (int other = 0; other < classes.count(); ++other) rank += classes.found_keys[other] < classes.found_keys[own];
    classes.sorted_keys[rank] = classes.found_keys[own];
  }
}

// `counts`, zero beforehand, gets each class's rows.
KERNEL(BLOCK_THREADS) encode_labels(CellTable vector, Classes classes, Out<u16> labels, Out<i64> counts) {
  int n_classes = classes.count();
  total_into(GlobalTile{counts, n_classes}, n_classes, 1, [&](auto tile) {
    for (i64 row = thread_in_grid(); row < vector.n_rows; row += grid_threads()) {
      u64 key = label_key(vector, row);
      int label = count_leading(n_classes - 1, [&](int own) { return classes.sorted_keys[own] < key; });
      labels[row] = (u16)label;
      tile.count(0, label);
    }
  });
}

KERNEL(BLOCK_THREADS) weigh_classes(In<u16> labels, In<f64> factors, In<f64> weights, i64 n_rows, Out<f64> products) {
  for (i64 row = thread_in_grid(); row < n_rows; row += grid_threads())
    products[row] = factors[labels[row]] * (is_given(weights) ? weights[row] : 1.0);
}

// Adds amounts, or ones if none are given, to each row's class or, without labels, to one sum.
KERNEL(BLOCK_THREADS) sum_by_class(In<u16> labels, In<i64> amounts, i64 n_rows, i32 n_sums, Out<i64> sums) {
  total_into(GlobalTile{sums, n_sums}, n_sums, 1, [&](auto tile) {
    for (i64 row = thread_in_grid(); row < n_rows; row += grid_threads())
      tile.add(0, is_given(labels) ? labels[row] : 0, is_given(amounts) ? amounts[row] : 1);
  });
}

// Keeping the rows that have a certain mark, in their order. Each array of the rows is copied if it is given.
RECORD Thinning {
  In<u8> marks;
  Out<i32> block_counts;
  In<u16> labels;
  In<f64> exact, weights;
  In<i32> rows;  // in the table, if they are not all of them
  Out<u16> kept_labels;
  Out<f64> kept_exact, kept_weights;
  Out<i32> kept_rows;
  i64 n_rows;
  i32 kept_mark;
};

KERNEL(BLOCK_THREADS) mark_weightless_rows(In<f64> weights, i64 n_rows, Out<u8> marks) {
  for (i64 row = thread_in_grid(); row < n_rows; row += grid_threads()) marks[row] = weights[row] == 0.0;
}

// A block owns a share of the rows.
KERNEL(BLOCK_THREADS) count_kept_rows(Thinning thinning) {
  Range share = block_share(thinning.n_rows);
  i64 own = 0;
  for (i64 row = share.begin + threadIdx.x; row < share.end; row += BLOCK_THREADS)
    own += thinning.marks[row] == thinning.kept_mark;
  i64 total = block_sums(own).total;
  if (threadIdx.x == 0) thinning.block_counts[blockIdx.x] = (i32)total;
}

// Takes the grid of `count_kept_rows`.
KERNEL(BLOCK_THREADS) keep_rows(Thinning thinning) {
  Range share = block_share(thinning.n_rows);
  i64 next = sum_of_earlier_blocks(thinning.block_counts);
  for (i64 row = share.begin + threadIdx.x; row - threadIdx.x < share.end; row += BLOCK_THREADS) {
    bool is_kept = row < share.end && thinning.marks[row] == thinning.kept_mark;
    BlockSums kept = block_sums(is_kept);
    i64 place = next + kept.before;
    next += kept.total;
    if (!is_kept) continue;
    thinning.kept_rows[place] = is_given(thinning.rows) ? thinning.rows[row] : (i32)row;
    if (is_given(thinning.labels)) thinning.kept_labels[place] = thinning.labels[row];
    if (is_given(thinning.exact)) thinning.kept_exact[place] = thinning.exact[row];
    if (is_given(thinning.weights)) thinning.kept_weights[place] = thinning.weights[row];
  }
}
