// The twins of the classes in gputree/core/losses.py: the same operations in the same order.

struct Derivatives {
  f64 hessian, gradient;  // the gradient is the negative one
};

// What a row's derivatives are taken from.
struct Estimate {
  f64 score, prediction, target, setting;
};

// What a row's loss is taken from.
struct Outcome {
  Out<f64> scores;
  int n_columns, magnitude;
  f64 score;  // where there is only one
  f64 y, setting;
};

struct SquaredError {
  static DEVICE Derivatives derivatives(Estimate row) { return {1.0, row.target - row.prediction}; }

  static DEVICE f64 value(Outcome row) {
    int half = row.magnitude >> 1;
    f64 error = (row.y - row.score) * power_of_two(-half) * power_of_two(half - row.magnitude);
    return error * error;
  }
};

struct AbsoluteError {
  static DEVICE Derivatives derivatives(Estimate row) {
    return {1.0, (f64)(row.target > row.prediction) - (f64)(row.target < row.prediction)};
  }

  static DEVICE f64 value(Outcome row) { return fabs(row.y - row.score); }
};

struct Quantile {
  static DEVICE Derivatives derivatives(Estimate row) {
    return {1.0, row.target > row.prediction ? row.setting : row.target < row.prediction ? row.setting - 1.0 : 0.0};
  }

  static DEVICE f64 value(Outcome row) {
    f64 residual = row.y - row.score;
    return max(row.setting * residual, (row.setting - 1.0) * residual);
  }
};

struct Huber {
  static DEVICE Derivatives derivatives(Estimate row) {
    return {1.0, clipped(row.target - row.prediction, -row.setting, row.setting)};
  }

  static DEVICE f64 value(Outcome row) {
    f64 distance = fabs(row.y - row.score), within = min(distance, row.setting);
    int half = row.magnitude >> 1;
    return within * power_of_two(-half) * power_of_two(half - row.magnitude) * (distance - 0.5 * within);
  }
};

struct Poisson {
  static DEVICE Derivatives derivatives(Estimate row) { return {row.prediction, row.target - row.prediction}; }

  static DEVICE f64 value(Outcome row) { return exact_exp(row.score) - row.y * row.score; }
};

struct Gamma {
  static DEVICE Derivatives derivatives(Estimate row) {
    f64 ratio = row.target / row.prediction;
    return {ratio, ratio - 1.0};
  }

  static DEVICE f64 value(Outcome row) { return row.score + row.y / exact_exp(row.score); }
};

struct Tweedie {
  static DEVICE Derivatives derivatives(Estimate row) {
    f64 power = row.setting, factor = exact_exp((1.0 - power) * row.score);
    return {factor * ((power - 1.0) * row.target + (2.0 - power) * row.prediction),
            factor * (row.target - row.prediction)};
  }

  static DEVICE f64 value(Outcome row) {
    f64 score = row.score, power = row.setting;
    return exact_exp((1.0 - power) * score) * (exact_exp(score) / (2.0 - power) + row.y / (power - 1.0));
  }
};

struct LogLoss {
  static DEVICE Derivatives derivatives(Estimate row) {
    return {row.prediction * (1.0 - row.prediction), row.target - row.prediction};
  }

  static DEVICE f64 value(Outcome row) {
    if (row.n_columns == 1)  // a label with log odds of its own
      return (max(row.score, 0.0) - row.y * row.score) + exact_log2(1.0 + exact_exp(-fabs(row.score))) / LOG2_E;
    Softmax softmax = softmax_of(row.scores, row.n_columns, 1);
    return exact_log2(softmax.total) / LOG2_E - (row.scores[(int)row.y] - softmax.highest);
  }

  static DEVICE void adjust_direction(Out<f64> drawn, int n_scores) {
    f64 sum = 0.0;
    for (int index = 0; index < n_scores; ++index) sum += drawn[index];
    for (int index = 0; index < n_scores; ++index) drawn[index] -= sum / n_scores;
  }

  // A row's scores lie `step` apart.
  static DEVICE Derivatives derivatives_along(Out<f64> direction, Out<f64> scores, int n_scores, i64 step, int label) {
    f64 highest = highest_of(scores, n_scores, step), total = 0.0, sum = 0.0, square_sum = 0.0;
    for (int index = 0; index < n_scores; ++index) {
      f64 odds = exact_exp(scores[index * step] - highest), coordinate = direction[index];
      total += odds;
      sum += odds * coordinate;
      square_sum += odds * (coordinate * coordinate);
    }
    f64 mean = sum / total;
    return {max(square_sum / total - mean * mean, 0.0), direction[label] - mean};
  }
};

template <class Loss, class... Later, class Visit> DEVICE auto with_loss_among(int number, Visit visit) {
  if constexpr (sizeof...(Later) > 0)
    if (number) return with_loss_among<Later...>(number - 1, visit);
  return visit(Loss{});
}

// Calls `visit` with the loss that has this place in LOSSES. All threads take one branch, so it costs little.
template <class Visit> DEVICE auto with_loss(int number, Visit visit) {
  return with_loss_among<LOSS_STRUCTS>(number, visit);
}
