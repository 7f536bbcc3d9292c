// Boosting with a tree for each class, when only some of a round's trees fit the card at once.
// See gputree/backends/cuda/class_groups.py. In each kernel a thread owns some rows.

// Of all the classes, or of a group whose scores `boosting.scores` begins with.
KERNEL(BLOCK_THREADS) update_scores(Boosting boosting, Step step, i64 n_rows, i32 is_first) {
  for (i64 row = thread_in_grid(); row < n_rows; row += grid_threads())
    current_scores(boosting, step, row, n_rows, is_first);
}

// As in `differentiate`.
DEVICE Derivatives class_derivatives(const Boosting& boosting, const Outcomes& rows, i64 row, int label,
                                     Softmax softmax) {
  f64 score = boosting.scores[label * rows.n_rows + row];
  f64 weight = is_given(rows.row_weights) ? rows.row_weights[row] : 1.0;
  Derivatives both = LogLoss::derivatives(Estimate{score, softmax(score), (f64)(rows.labels[row] == label), 0.0});
  return {both.hessian * weight, both.gradient * weight};
}

// Before a round: the statistics of all its derivatives, which give its trees one scale. Each row's softmax is
// kept, since the first groups will have changed their scores when the later ones need it.
KERNEL(BLOCK_THREADS) survey_classes(Boosting boosting, Outcomes rows, i32 n_classes, Out<f64> softmaxes) {
  Exponents of_hessians{0, 0, 0}, of_gradients{0, 0, 0};
  for (i64 row = thread_in_grid(); row < rows.n_rows; row += grid_threads()) {
    Softmax softmax = softmax_of(boosting.scores + row, n_classes, rows.n_rows);
    view_as<Softmax>(softmaxes)[row] = softmax;
    for (int label = 0; label < n_classes; ++label) {
      Derivatives both = class_derivatives(boosting, rows, row, label, softmax);
      of_hessians.note(both.hessian);
      of_gradients.note(both.gradient);
    }
  }
  of_hessians.add_to(boosting.statistics + WEIGHT_CHANNEL * EXPONENT_STATISTICS);
  of_gradients.add_to(boosting.statistics + VALUE_CHANNEL * EXPONENT_STATISTICS);
}

// The group's first `n_repeated` classes have their trees already, and get nothing to learn.
KERNEL(BLOCK_THREADS) differentiate_group(Boosting boosting, Outcomes rows, In<f64> softmaxes, i32 first_class,
                                          i32 n_repeated) {
  for (i64 row = thread_in_grid(); row < rows.n_rows; row += grid_threads()) {
    Softmax softmax = view_as<Softmax>(softmaxes)[row];
    for (int tree = 0; tree < boosting.n_trees; ++tree) {
      Derivatives both{0.0, 0.0};
      if (tree >= n_repeated) both = class_derivatives(boosting, rows, row, first_class + tree, softmax);
      boosting.weight(tree * rows.n_rows + row) = __double_as_longlong(both.hessian);
      boosting.value(tree * rows.n_rows + row) = __double_as_longlong(both.gradient);
    }
  }
}
