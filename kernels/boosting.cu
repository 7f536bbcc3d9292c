// Boosting's running scores, their derivatives, and the loss on validation rows.

// What a loss is taken over: labels or exact targets, and weights if they are given.
RECORD Outcomes {
  In<u16> labels;
  In<f64> exact, row_weights;
  i64 n_rows;
};

// `scores`, `weights` and `values` have the shape (trees, rows). Until they are rounded, the last two hold
// the bits of floats.
RECORD Boosting {
  Out<f64> scores;
  Out<i64> weights, values;
  Out<u64> statistics;  // (2, EXPONENT_STATISTICS)
  Out<Scale> scale;
  Out<i32> overflowed;
  In<f64> baseline;
  i32 n_trees;
};

// A round's trees; see gputree/backends/byte_routes.py.
RECORD Step {
  In<i64> step_roots;
  In<u32> step_routes;
  In<f64> step_values;
  In<u8> binned;
  i64 row_bytes;

  DEVICE f64 value_for(i64 row, int tree) const {
    i64 node = -1;
    for (i64 next = step_roots[tree]; next != node;) {
      node = next;
      In<u32> route = step_routes + node * BYTE_WIDTH;
      int bin = read_only(binned, row * row_bytes + read_only(route, BYTE_FEATURE));
      next = read_only(route, BYTE_CHILD) + (read_only(route, BYTE_MASK + bin / 32) >> bin % 32 & 1);
    }
    return step_values[node];
  }
};

struct Exponents {
  u64 largest, sum, count;

  DEVICE i64 note(f64 number) {
    u64 exponent = stored_exponent(number);
    largest = max(largest, exponent);
    sum += exponent;
    count += exponent > 0;
    return __double_as_longlong(number);
  }

  // Call with the whole warp.
  DEVICE void add_to(Out<u64> statistics) const {
    Exponents all{warp_max(largest), warp_sum(sum), warp_sum(count)};
    if (lane()) return;
    atomicMax(&statistics[LARGEST_EXPONENT], all.largest);
    atomicAdd(&statistics[EXPONENT_SUM], all.sum);
    atomicAdd(&statistics[N_EXPONENTS], all.count);
  }
};

// Adds the last round's trees to the scores, if they are given, and takes the new derivatives in the same
// pass. A thread owns some rows in every tree. `statistics` must be zero beforehand.
KERNEL(BLOCK_THREADS) differentiate(Boosting boosting, Outcomes rows, Step step, i32 is_first) {
  Exponents of_hessians{0, 0, 0}, of_gradients{0, 0, 0};
  int n_trees = boosting.n_trees;
  for (i64 row = thread_in_grid(); row < rows.n_rows; row += grid_threads()) {
    Out<f64> scores = boosting.scores + row;
    for (int tree = 0; tree < n_trees; ++tree) {
      f64& score = scores[tree * rows.n_rows];
      if (is_first) score = boosting.baseline[tree];
      if (is_given(step.step_roots)) score += step.value_for(row, tree);
    }
    Softmax softmax =
        LOSS_LINK == SOFTMAX && n_trees > 1 ? softmax_of(scores, n_trees, rows.n_rows) : Softmax{0.0, 1.0};
    f64 weight = is_given(rows.row_weights) ? rows.row_weights[row] : 1.0;
    for (int tree = 0; tree < n_trees; ++tree) {
      f64 prediction = scores[tree * rows.n_rows];
      if (LOSS_LINK == SOFTMAX) prediction = n_trees > 1 ? softmax(prediction) : logistic(prediction);
      if (LOSS_LINK == EXPONENTIAL) prediction = exact_exp(prediction);
      f64 target = LOSS_LINK == SOFTMAX ? (f64)(rows.labels[row] == (n_trees > 1 ? tree : 1)) : rows.exact[row];
      Derivatives both = LOSS::derivatives(prediction, target);
      boosting.weights[tree * rows.n_rows + row] = of_hessians.note(both.hessian * weight);
      boosting.values[tree * rows.n_rows + row] = of_gradients.note(both.gradient * weight);
    }
  }
  of_hessians.add_to(boosting.statistics + WEIGHT_CHANNEL * EXPONENT_STATISTICS);
  of_gradients.add_to(boosting.statistics + VALUE_CHANNEL * EXPONENT_STATISTICS);
}

DEVICE int scale_exponent(Out<u64> statistics, int row_bits) {
  if (!statistics[N_EXPONENTS]) return 0;
  int typical = (int)(statistics[EXPONENT_SUM] / statistics[N_EXPONENTS]) - FLOAT_BIAS;
  int largest_sum = (int)statistics[LARGEST_EXPONENT] - FLOAT_BIAS + row_bits;
  return min(min(TYPICAL_BITS - typical, SUM_BITS - largest_sum), MAX_SCALE_EXPONENT);
}

// The twin of `scale_of` in gputree/core/rounds.py. One thread does it, and empties the statistics.
KERNEL(WARP_LANES) set_scale(Boosting boosting, i32 row_bits, i32 has_hessians, f64 l2) {
  if (thread_in_grid()) return;
  Out<u64> of_hessians = boosting.statistics + WEIGHT_CHANNEL * EXPONENT_STATISTICS;
  Out<u64> of_gradients = boosting.statistics + VALUE_CHANNEL * EXPONENT_STATISTICS;
  if (max(of_hessians[LARGEST_EXPONENT], of_gradients[LARGEST_EXPONENT]) == INFINITE_EXPONENT)
    boosting.overflowed[0] = 1;
  int weight_exponent = has_hessians ? scale_exponent(of_hessians, row_bits) : 0;
  f64 unit = times_power_of_two(1.0, weight_exponent);
  boosting.scale[0] = {(i64)ceil(min(MIN_HESSIAN * unit, power_of_two(SUM_BITS))), min(l2 * unit, MAX_PENALTY),
                       weight_exponent, scale_exponent(of_gradients, row_bits) - weight_exponent};
  for (int entry = 0; entry < 2 * EXPONENT_STATISTICS; ++entry) boosting.statistics[entry] = 0;
}

// A thread owns some rows of some trees. After an overflow, rounds that are already queued get harmless numbers.
KERNEL(BLOCK_THREADS) round_derivatives(Boosting boosting, i64 n_rows) {
  Scale scale = boosting.scale[0];
  f64 hessian_scale = times_power_of_two(1.0, scale.weight_exponent);
  f64 gradient_scale = times_power_of_two(1.0, scale.weight_exponent + scale.value_exponent);
  bool overflowed = boosting.overflowed[0];
  for (i64 place = thread_in_grid(); place < boosting.n_trees * n_rows; place += grid_threads()) {
    i64 &weight = boosting.weights[place], &value = boosting.values[place];
    weight = overflowed ? 1 : max(__double2ll_rn(__longlong_as_double(weight) * hessian_scale), 1ll);
    value = overflowed ? 0 : __double2ll_rn(__longlong_as_double(value) * gradient_scale);
  }
}

// Scores and steps of the shape (rows, columns); see gputree/backends/validation.py.
RECORD Validation {
  Out<f64> scores, row_losses;
  In<f64> steps, baseline;
  f64 largest_weight;
  i32 n_columns, magnitude;
};

// A thread owns some rows.
KERNEL(BLOCK_THREADS) validation_losses(Validation validation, Outcomes rows, i32 is_first) {
  for (i64 row = thread_in_grid(); row < rows.n_rows; row += grid_threads()) {
    Out<f64> scores = validation.scores + row * validation.n_columns;
    In<f64> steps = validation.steps + row * validation.n_columns;
    for (int column = 0; column < validation.n_columns; ++column)
      scores[column] = (is_first ? validation.baseline[column] : scores[column]) + steps[column];
    f64 y = LOSS_LINK == SOFTMAX ? rows.labels[row] : rows.exact[row];
    f64 loss = LOSS::value(scores, validation.n_columns, y, validation.magnitude);
    if (is_given(rows.row_weights)) loss *= rows.row_weights[row] / validation.largest_weight;
    validation.row_losses[row] = loss;
  }
}

// A thread owns a piece of the terms, and adds it up from first to last.
KERNEL(BLOCK_THREADS) sum_pieces(In<f64> terms, i64 n_terms, i64 piece_length, Out<f64> sums) {
  for (i64 piece = thread_in_grid(); piece * piece_length < n_terms; piece += grid_threads()) {
    f64 sum = 0.0;
    for (i64 term = piece * piece_length; term < min((piece + 1) * piece_length, n_terms); ++term) sum += terms[term];
    sums[piece] = sum;
  }
}
