// The twins of the classes in gputree/core/losses.py: the same operations in the same order.
// The boosting kernels are compiled once for each, as LOSS, with its link as LOSS_LINK.

struct Derivatives {
  f64 hessian, gradient;  // the gradient is the negative one
};

struct SquaredError {
  static DEVICE Derivatives derivatives(f64 prediction, f64 target) { return {1.0, target - prediction}; }

  static DEVICE f64 value(Out<f64> scores, int, f64 y, int magnitude) {
    f64 error = times_power_of_two(y - scores[0], -magnitude);
    return error * error;
  }
};

struct Poisson {
  static DEVICE Derivatives derivatives(f64 prediction, f64 target) { return {prediction, target - prediction}; }

  static DEVICE f64 value(Out<f64> scores, int, f64 y, int) { return exact_exp(scores[0]) - y * scores[0]; }
};

struct LogLoss {
  static DEVICE Derivatives derivatives(f64 prediction, f64 target) {
    return {prediction * (1.0 - prediction), target - prediction};
  }

  static DEVICE f64 value(Out<f64> scores, int n_columns, f64 y, int) {
    Softmax softmax = softmax_of(scores, n_columns, 1);
    return exact_log2(softmax.total) / LOG2_E - (scores[(int)y] - softmax.highest);
  }
};
