// Boosting's running scores and their derivatives. `scores`, `weights` and `values` have the shape
// (trees, rows). Until they are rounded, the last two hold the bits of floats.

// A thread owns a score.
KERNEL(BLOCK_THREADS) start_scores(In<f64> baseline, i64 n_trees, i64 n_rows, Out<f64> scores) {
  if (thread_in_grid() < n_trees * n_rows) scores[thread_in_grid()] = baseline[thread_in_grid() / n_rows];
}

struct Exponents {
  u64 largest, sum, count;

  DEVICE i64 note(f64 number) {
    u64 exponent = (u64)__double_as_longlong(number) >> 52 & 0x7ff;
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

// A warp owns a piece of the rows, and a lane some of these in every tree. `statistics` must be zero beforehand.
KERNEL(BLOCK_THREADS) differentiate(i32 link, In<u16> labels, In<f64> exact, In<f64> row_weights, i32 has_row_weights,
                                    i64 n_trees, i64 n_rows, In<f64> scores, Out<i64> weights, Out<i64> values,
                                    Out<u64> statistics) {
  Exponents of_hessians{0, 0, 0}, of_gradients{0, 0, 0};
  i64 first = warp_in_grid() * DERIVATIVE_PIECE_ROWS, end = min(first + DERIVATIVE_PIECE_ROWS, n_rows);
  for (i64 row = first + lane(); row < end; row += WARP_LANES) {
    Softmax softmax = n_trees > 1 ? softmax_of(scores + row, n_trees, n_rows) : Softmax{0.0, 1.0};
    f64 weight = has_row_weights ? row_weights[row] : 1.0;
    for (i64 tree = 0, place = row; tree < n_trees; ++tree, place += n_rows) {
      f64 prediction = scores[place];
      if (link == SOFTMAX) prediction = n_trees > 1 ? softmax(prediction) : logistic(prediction);
      if (link == EXPONENTIAL) prediction = exact_exp(prediction);
      f64 target = link == SOFTMAX ? (f64)(labels[row] == tree + (n_trees == 1)) : exact[row];
      weights[place] = of_hessians.note(curvature(link, prediction) * weight);
      values[place] = of_gradients.note((target - prediction) * weight);
    }
  }
  of_hessians.add_to(statistics + WEIGHT_CHANNEL * EXPONENT_STATISTICS);
  of_gradients.add_to(statistics + VALUE_CHANNEL * EXPONENT_STATISTICS);
}

// A thread owns one row of one tree.
KERNEL(BLOCK_THREADS) round_derivatives(f64 hessian_scale, f64 gradient_scale, i64 n_trees, i64 n_rows,
                                        Out<i64> weights, Out<i64> values) {
  i64 place = thread_in_grid();
  if (place >= n_trees * n_rows) return;
  weights[place] = max(__double2ll_rn(__longlong_as_double(weights[place]) * hessian_scale), 1ll);
  values[place] = __double2ll_rn(__longlong_as_double(values[place]) * gradient_scale);
}

// A thread owns a score, and walks its row's bytes down its tree; see gputree/backends/byte_routes.py.
KERNEL(BLOCK_THREADS) add_steps(In<i64> roots, In<u32> routes, In<f64> steps, In<u8> binned, i64 row_bytes,
                                i64 n_trees, i64 n_rows, Out<f64> scores) {
  i64 place = thread_in_grid();
  if (place >= n_trees * n_rows) return;
  In<u8> cells = binned + place % n_rows * row_bytes;
  i64 node = -1;
  for (i64 next = roots[place / n_rows]; next != node;) {
    node = next;
    In<u32> route = routes + node * BYTE_WIDTH;
    int bin = cells[route[BYTE_FEATURE]];
    next = route[BYTE_CHILD] + (route[BYTE_MASK + bin / 32] >> bin % 32 & 1);
  }
  scores[place] += steps[node];
}
