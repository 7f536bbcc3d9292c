// The twin of gputree/core/criteria.py: the same operations in the same order. Needs --fmad=false.

DEVICE f64 exact_log2(f64 value) {
  i64 bits = __double_as_longlong(value);
  f64 exponent = (f64)((bits >> 52) - 1022);
  f64 mantissa = __longlong_as_double((bits & ((1ll << 52) - 1)) | (1022ll << 52));
  f64 low = mantissa < SQRT_HALF ? 1.0 : 0.0;
  mantissa = mantissa + mantissa * low;
  f64 ratio = (mantissa - 1.0) / (mantissa + 1.0), square = ratio * ratio, series = 0.0;
#pragma unroll
  for (int term = LOG_SERIES_TERMS - 1; term >= 0; --term) series = series * square + 1.0 / (2 * term + 1);
  return (exponent - low) + TWO_LOG2_E * (ratio * series);
}

DEVICE f64 xlog2x(In<f64> table, i64 number) {
  return number < XLOG2X_TABLE_SIZE ? read_only(table, number) : (f64)number * exact_log2((f64)number);
}

DEVICE f64 gini_term(f64 left, f64 right, f64 left_weight, f64 right_weight) {
  f64 imbalance = left * right_weight - right * left_weight;
  return imbalance * imbalance;
}

DEVICE f64 gini_gain(f64 terms, f64 left_weight, f64 right_weight) {
  return terms / ((left_weight * right_weight) * (left_weight + right_weight));
}

DEVICE f64 entropy_term(In<f64> table, i64 left, i64 total) {
  return (xlog2x(table, left) + xlog2x(table, total - left)) - xlog2x(table, total);
}

DEVICE f64 entropy_gain(f64 class_terms, f64 weight_term) {
  f64 gain = class_terms - weight_term;
  return gain > 0.0 ? gain : 0.0;
}

DEVICE f64 squared_error_gain(f64 left_sum, f64 right_sum, f64 left_weight, f64 right_weight) {
  f64 step = left_sum / left_weight - right_sum / right_weight;
  return (left_weight * right_weight) / (left_weight + right_weight) * (step * step);
}

DEVICE f64 shrunk_sum(f64 value, f64 l1) { return max(value - l1, 0.0) + min(value + l1, 0.0); }

DEVICE f64 lasso_score(f64 value, f64 weight, f64 l1) {
  f64 shrunk = shrunk_sum(value, l1);
  return shrunk * shrunk / weight;
}

DEVICE f64 leaning(f64 left, f64 right, f64 total) { return 0.5 * ((left - right) / total); }

DEVICE f64 gain_ratio(f64 gain, f64 branch_entropy) { return gain / (branch_entropy > 1.0 ? branch_entropy : 1.0); }
