// Weights and targets as integers: the twin of gputree/core/targets.py. A thread owns some rows.

// Numbers that are to fill 61 bits: weights as they are, or targets less their median, times their weights.
RECORD Fixing {
  In<f64> numbers;         // if not given, ones
  In<u64> median_key;      // given for targets
  In<i64> fixed_weights;   // given for weighted targets
  Out<i64> exponent_sums;  // N_EXPONENT_SUMS, zero beforehand
  Out<i32> exponent;       // the power of two that scales them
  Out<i64> fixed;
  i64 n_rows;
  i32 magnitude, whole_weights;

  DEVICE i64 weight(i64 row) const { return is_given(fixed_weights) ? fixed_weights[row] : 1; }

  DEVICE f64 number(i64 row) const {
    if (!is_given(median_key)) return is_given(numbers) ? numbers[row] : 1.0;
    // Scaling into [-1, 1] first keeps the differences of huge targets finite.
    return times_power_of_two(numbers[row], -magnitude) - times_power_of_two(value_of_key(median_key[0]), -magnitude);
  }
};

KERNEL(BLOCK_THREADS) count_exponents(Fixing fixing) {
  total_into(GlobalTile{fixing.exponent_sums, N_EXPONENT_SUMS}, N_EXPONENT_SUMS, 1, [&](auto tile) {
    for (i64 row = thread_in_grid(); row < fixing.n_rows; row += grid_threads()) {
      f64 number = fixing.number(row);
      if (!fixing.whole_weights) number *= (f64)fixing.weight(row);
      if (number != 0.0)
        tile.add(0, binary_exponent(number) - LOWEST_EXPONENT, fixing.whole_weights ? fixing.weight(row) : 1);
    }
  });
}

// One thread adds the sums up in binary, to find the length of the bound that they give.
KERNEL(WARP_LANES) fit_exponent(Fixing fixing, i32 spare_bits) {
  if (thread_in_grid()) return;
  int bit_length = 0;
  i64 carry = 0;
  for (int bit = 0; bit < N_EXPONENT_SUMS || carry; ++bit, carry >>= 1) {
    if (bit < N_EXPONENT_SUMS) carry += fixing.exponent_sums[bit];
    if (carry) bit_length = bit + 1;
  }
  fixing.exponent[0] = (bit_length ? SUM_BITS - bit_length - LOWEST_EXPONENT : 0) - spare_bits;
}

KERNEL(BLOCK_THREADS) fix_weights(Fixing fixing) {
  for (i64 row = thread_in_grid(); row < fixing.n_rows; row += grid_threads())
    fixing.fixed[row] = max(__double2ll_rn(times_power_of_two(fixing.number(row), fixing.exponent[0])), 1ll);
}

KERNEL(BLOCK_THREADS) fix_values(Fixing fixing) {
  for (i64 row = thread_in_grid(); row < fixing.n_rows; row += grid_threads()) {
    f64 value = times_power_of_two(fixing.number(row), fixing.exponent[0]);
    fixing.fixed[row] = weighted_units(value, fixing.weight(row), fixing.whole_weights);
  }
}
