// Boosting's running scores and their derivatives.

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

// Starts a row's scores if they are new, and adds the last round's trees if they are given.
DEVICE Out<f64> current_scores(const Boosting& boosting, const Step& step, i64 row, i64 n_rows, bool is_first) {
  int n_outputs = boosting.leaf_outputs, n_scores = boosting.n_trees * n_outputs;
  for (int tree = 0, column = 0; tree < boosting.n_trees; ++tree) {
    i64 leaf = is_given(step.step_roots) ? step.leaf_of(row, tree) : 0;
    for (int output = 0; output < n_outputs; ++output, ++column) {
      f64& score = boosting.scores[column * n_rows + row];
      if (is_first) score = boosting.baseline[column];
      if (is_first && is_given(boosting.offsets)) score += boosting.offsets[row * n_scores + column];
      if (is_given(step.step_roots)) score += step.step_values[leaf * n_outputs + output];
    }
  }
  return boosting.scores + row;
}

// Brings the scores up to date, and takes the new derivatives in the same pass.
// A thread owns some rows in every tree. `statistics` must be zero beforehand.
KERNEL(BLOCK_THREADS) differentiate(Boosting boosting, Outcomes rows, Step step, i32 is_first) {
  Exponents of_hessians{0, 0, 0}, of_gradients{0, 0, 0};
  int n_trees = boosting.n_trees;
  for (i64 row = thread_in_grid(); row < rows.n_rows; row += grid_threads()) {
    Out<f64> scores = current_scores(boosting, step, row, rows.n_rows, is_first);
    Softmax softmax =
        rows.link == SOFTMAX && n_trees > 1 ? softmax_of(scores, n_trees, rows.n_rows) : Softmax{0.0, 1.0};
    f64 weight = is_given(rows.row_weights) ? rows.row_weights[row] : 1.0;
    for (int tree = 0; tree < n_trees; ++tree) {
      f64 score = scores[tree * rows.n_rows], prediction = score;
      if (rows.link == SOFTMAX) prediction = n_trees > 1 ? softmax(prediction) : logistic(prediction);
      if (rows.link == EXPONENTIAL) prediction = exact_exp(prediction);
      f64 target = rows.link == SOFTMAX ? (f64)(rows.labels[row] == (n_trees > 1 ? tree : 1)) : rows.exact[row];
      Estimate estimate{score, prediction, target, rows.setting};
      Derivatives both = with_loss(rows.loss, [&](auto loss) { return loss.derivatives(estimate); });
      boosting.weight(tree * rows.n_rows + row) = of_hessians.note(both.hessian * weight);
      boosting.value(tree * rows.n_rows + row) = of_gradients.note(both.gradient * weight);
    }
  }
  of_hessians.add_to(boosting.statistics + WEIGHT_CHANNEL * EXPONENT_STATISTICS);
  of_gradients.add_to(boosting.statistics + VALUE_CHANNEL * EXPONENT_STATISTICS);
}

// For a user's function: brings the scores up to date, and copies them as (rows, trees), with the targets.
// A thread owns some rows.
KERNEL(BLOCK_THREADS) show_scores(Boosting boosting, Outcomes rows, Step step, i32 is_first, Out<f64> shown_scores,
                                  Out<f64> shown_exact, Out<i64> shown_labels) {
  for (i64 row = thread_in_grid(); row < rows.n_rows; row += grid_threads()) {
    Out<f64> scores = current_scores(boosting, step, row, rows.n_rows, is_first);
    for (int tree = 0; tree < boosting.n_trees; ++tree)
      shown_scores[row * boosting.n_trees + tree] = scores[tree * rows.n_rows];
    if (is_given(rows.labels)) shown_labels[row] = rows.labels[row];
    else shown_exact[row] = rows.exact[row];
  }
}

// What that function returned, in place of `differentiate`. A thread owns some rows.
KERNEL(BLOCK_THREADS) take_derivatives(Boosting boosting, Outcomes rows, In<f64> hessians, In<f64> gradients) {
  Exponents of_hessians{0, 0, 0}, of_gradients{0, 0, 0};
  for (i64 row = thread_in_grid(); row < rows.n_rows; row += grid_threads()) {
    f64 weight = is_given(rows.row_weights) ? rows.row_weights[row] : 1.0;
    for (int tree = 0; tree < boosting.n_trees; ++tree) {
      i64 given = row * boosting.n_trees + tree;
      boosting.weight(tree * rows.n_rows + row) = of_hessians.note(hessians[given] * weight);
      boosting.value(tree * rows.n_rows + row) = of_gradients.note(-gradients[given] * weight);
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
KERNEL(WARP_LANES) set_scale(Boosting boosting, i32 row_bits, i32 has_hessians, f64 l2, f64 l1, f64 min_hessian) {
  if (thread_in_grid()) return;
  Out<u64> of_hessians = boosting.statistics + WEIGHT_CHANNEL * EXPONENT_STATISTICS;
  Out<u64> of_gradients = boosting.statistics + VALUE_CHANNEL * EXPONENT_STATISTICS;
  if (!boosting.overflow->has_happened) ++boosting.overflow->round;
  if (max(of_hessians[LARGEST_EXPONENT], of_gradients[LARGEST_EXPONENT]) == INFINITE_EXPONENT)
    boosting.overflow->has_happened = 1;
  int weight_exponent = has_hessians ? scale_exponent(of_hessians, row_bits) : 0;
  int gradient_exponent = scale_exponent(of_gradients, row_bits);
  f64 unit = times_power_of_two(1.0, weight_exponent);
  boosting.scale[0] = {(i64)ceil(min(min_hessian * unit, power_of_two(SUM_BITS))), min(l2 * unit, MAX_PENALTY),
                       min(l1 * times_power_of_two(1.0, gradient_exponent), MAX_PENALTY), weight_exponent,
                       gradient_exponent - weight_exponent};
  for (int entry = 0; entry < 2 * EXPONENT_STATISTICS; ++entry) boosting.statistics[entry] = 0;
}

// A thread owns some rows of some trees. After an overflow, rounds that are already queued get harmless numbers.
KERNEL(BLOCK_THREADS) round_derivatives(Boosting boosting, i64 n_rows) {
  Scale scale = boosting.scale[0];
  f64 hessian_scale = times_power_of_two(1.0, scale.weight_exponent);
  f64 gradient_scale = times_power_of_two(1.0, scale.weight_exponent + scale.value_exponent);
  bool overflowed = boosting.overflow->has_happened;
  for (i64 place = thread_in_grid(); place < boosting.n_trees * n_rows; place += grid_threads()) {
    i64 &weight = boosting.weight(place), &value = boosting.value(place);
    weight = overflowed ? 1 : max(__double2ll_rn(__longlong_as_double(weight) * hessian_scale), 1ll);
    value = overflowed ? 0 : __double2ll_rn(__longlong_as_double(value) * gradient_scale);
  }
}
