// Cut points, and the thresholds between them. The twin of `Bins` in gputree/data/cuts.py
// and `between` in gputree/core/thresholds.py.

RECORD CutPoints {
  Out<f64> edges;  // feature after feature; the missing bin's is NaN
  In<i64> edge_starts;
  Out<i64> n_value_bins;
  Out<u8> lossless;
  Out<i32> run_ends;  // beside the edges of a lossless column: where each value's run ends in its sample

  DEVICE Out<f64> edges_of(i64 feature) const { return edges + edge_starts[feature]; }
};

// Exact up to MAX_DECIMALS.
DEVICE f64 power_of_ten(int exponent) {
  f64 power = 1.0;
  for (int step = 0; step < exponent; ++step) power *= 10.0;
  return power;
}

// A short decimal within `leeway` of the midpoint, or the midpoint. It lies in [low, high), or is low.
DEVICE f64 between(f64 low, f64 high, f64 leeway) {
  f64 middle = low / 2 + high / 2, chosen = middle;
  int n_smaller = count_leading(2 * MAX_DECIMALS + 1, [&](int index) {
    int exponent = index - MAX_DECIMALS;
    return (exponent < 0 ? 1.0 / power_of_ten(-exponent) : power_of_ten(exponent)) < leeway;
  });
  int exponent = min(max(n_smaller, 1), 2 * MAX_DECIMALS) - MAX_DECIMALS;
  for (int places = 1 - exponent; places >= -exponent; --places) {
    f64 power = power_of_ten(max(places, -places));
    f64 decimal = places > 0 ? rint(middle * power) / power : rint(middle / power) * power;
    if (fabs(decimal - middle) <= leeway) chosen = decimal;
  }
  return (low <= chosen && chosen < high ? chosen : low) + 0.0;
}

// Without a cast, which CuPy's -ftz=true would spoil for subnormal numbers.
DEVICE bool fits_float32(f64 value) {
  if (fabs(value) == infinity()) return true;
  int exponent = binary_exponent(value);
  f64 units = times_power_of_two(value, 24 - max(exponent, -125));
  return exponent <= 128 && rint(units) == units;
}

// How far the midpoint of two decimals may stray.
DEVICE f64 rounding_noise(f64 low, f64 high) {
  bool is_coarse = rint(low * 64) == low * 64 && rint(high * 64) == high * 64;
  bool was_float32 = fits_float32(low) && fits_float32(high) && !is_coarse;
  return min(max(fabs(low), fabs(high)) * power_of_two(was_float32 ? -23 : -52), (high - low) / 100);
}

// The threshold between two occupied bins.
DEVICE f64 threshold_between(const CutPoints& cuts, i64 feature, int left_bin, int right_bin) {
  Out<f64> edges = cuts.edges_of(feature);
  if (right_bin == cuts.n_value_bins[feature]) return infinity();  // only missing values go right
  if (!cuts.lossless[feature]) return edges[(left_bin + right_bin - 1) / 2];
  return between(edges[left_bin], edges[right_bin], rounding_noise(edges[left_bin], edges[right_bin]));
}
