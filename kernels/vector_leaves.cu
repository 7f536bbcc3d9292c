// One tree for all of a row's scores. The twin of gputree/core/vector_leaves.py and several_losses.py.

RECORD VectorLeaves {
  Out<f64> direction;
  f64 unit, leaf_l2, leaf_l1, least_curvature;
};

// Of one of several outputs.
DEVICE Derivatives derivatives_of(const Outputs& outputs, const Outcomes& rows, i64 row, int output, f64 score) {
  f64 prediction = rows.link == LOGISTIC ? logistic(score) : rows.link == EXPONENTIAL ? exact_exp(score) : score;
  Estimate estimate{score, prediction, outputs.target(rows, row, output), outputs.settings[output]};
  return with_loss(rows.loss, [&](auto loss) { return loss.derivatives(estimate); });
}

// A row's scores lie `n_rows` apart.
DEVICE Derivatives derivatives_along(const Outputs& outputs, const Outcomes& rows, i64 row, Out<f64> direction,
                                     Out<f64> scores, int n_outputs) {
  f64 hessian = 0.0, gradient = 0.0;
  for (int output = 0; output < n_outputs; ++output) {
    Derivatives own = derivatives_of(outputs, rows, row, output, scores[output * rows.n_rows]);
    hessian += own.hessian * (direction[output] * direction[output]);
    gradient += own.gradient * direction[output];
  }
  return {outputs.has_unit_hessians ? 1.0 : hessian, gradient};
}

DEVICE f64 bounded(f64 derivative, f64 bound) { return clipped(derivative * (1.0 / bound), -1.0, 1.0); }

// One thread draws it, since centring adds in order.
KERNEL(WARP_LANES) draw_direction(Boosting boosting, VectorLeaves vectors, Outputs outputs, u64 schedule_key,
                                  i64 first_tree, In<i32> n_rounds) {
  if (thread_in_grid()) return;
  u64 key = mix(child_key(schedule_key, first_tree + n_rounds[0]));
  for (int output = 0; output < boosting.leaf_outputs; ++output) {
    f64 drawn = (f64)(draw(key, output) >> 11) * power_of_two(-52) - 1.0;
    vectors.direction[output] = outputs.are_several() ? drawn * outputs.direction_scales[output] : drawn;
  }
  if (!outputs.are_several()) LogLoss::adjust_direction(vectors.direction, boosting.leaf_outputs);
}

// In place of `differentiate`. A thread owns some rows.
KERNEL(BLOCK_THREADS) differentiate_along(Boosting boosting, Outcomes rows, Step step, VectorLeaves vectors,
                                          Outputs outputs, i32 is_first) {
  Exponents of_hessians{0, 0, 0}, of_gradients{0, 0, 0};
  for (i64 row = thread_in_grid(); row < rows.n_rows; row += grid_threads()) {
    Out<f64> scores = current_scores(boosting, step, row, rows.n_rows, is_first);
    f64 weight = is_given(rows.row_weights) ? rows.row_weights[row] : 1.0;
    int n_outputs = boosting.leaf_outputs;
    Derivatives both =
        outputs.are_several()
            ? derivatives_along(outputs, rows, row, vectors.direction, scores, n_outputs)
            : LogLoss::derivatives_along(vectors.direction, scores, n_outputs, rows.n_rows, rows.labels[row]);
    boosting.weight(row) = of_hessians.note(both.hessian * weight);
    boosting.value(row) = of_gradients.note(both.gradient * weight);
  }
  of_hessians.add_to(boosting.statistics + WEIGHT_CHANNEL * EXPONENT_STATISTICS);
  of_gradients.add_to(boosting.statistics + VALUE_CHANNEL * EXPONENT_STATISTICS);
}

// `output_sums` has the shape (nodes, 2, outputs), and must be zero beforehand. A thread owns some rows.
KERNEL(BLOCK_THREADS) sum_outputs(Boosting boosting, Outcomes rows, Step step, VectorLeaves vectors,
                                  Outputs outputs, Out<i64> output_sums, i32 n_nodes) {
  int n_outputs = boosting.leaf_outputs;
  total_into(GlobalTile{output_sums, 2 * n_outputs}, 2 * n_outputs, n_nodes, [&](auto tile) {
    for (i64 row = thread_in_grid(); row < rows.n_rows; row += grid_threads()) {
      int leaf = (int)step.leaf_of(row, 0);
      Out<f64> scores = boosting.scores + row;
      Softmax softmax = outputs.are_several() ? Softmax{0.0, 1.0} : softmax_of(scores, n_outputs, rows.n_rows);
      f64 unit = (is_given(rows.row_weights) ? rows.row_weights[row] : 1.0) * vectors.unit;
      for (int output = 0; output < n_outputs; ++output) {
        f64 score = scores[output * rows.n_rows];
        Derivatives both;
        if (outputs.are_several()) {
          In<f64> bounds = outputs.derivative_bounds + output;
          both = derivatives_of(outputs, rows, row, output, score);
          both = {bounded(both.hessian, bounds[0]), bounded(both.gradient, bounds[n_outputs])};
        } else {
          both = LogLoss::derivatives({score, softmax(score), (f64)(rows.labels[row] == output), 0.0});
        }
        tile.add(leaf, output, __double2ll_rn(both.hessian * unit));
        tile.add(leaf, n_outputs + output, __double2ll_rn(both.gradient * unit));
      }
    }
  });
}

// A thread owns some outputs of some nodes.
KERNEL(BLOCK_THREADS) take_newton_steps(Boosting boosting, VectorLeaves vectors, Outputs outputs,
                                        In<i64> output_sums, i32 n_nodes, Out<f64> newton_steps) {
  i64 n_outputs = boosting.leaf_outputs;
  for (i64 place = thread_in_grid(); place < n_nodes * n_outputs; place += grid_threads()) {
    In<i64> sums = output_sums + (place + place / n_outputs * n_outputs);
    f64 hessian = (f64)sums[0], gradient = (f64)sums[n_outputs];
    if (outputs.are_several()) {
      hessian *= outputs.derivative_bounds[place % n_outputs];
      gradient *= outputs.derivative_bounds[n_outputs + place % n_outputs];
    }
    f64 curvature = max(hessian + vectors.leaf_l2, vectors.least_curvature);
    newton_steps[place] = shrunk_sum(gradient, vectors.leaf_l1) / curvature;
  }
}
