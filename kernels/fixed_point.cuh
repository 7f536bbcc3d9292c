// Weights and targets as integers; see gputree/core/targets.py and rounds.py.

// What the integers of the trees in hand stand for, and the limits that are set in their units.
RECORD Scale {
  i64 min_weight;  // in each child
  f64 l2, l1;
  i32 weight_exponent, value_exponent;
};

// Whether boosting has met a number that is not finite. The host may hear of it many rounds later.
RECORD Overflow {
  i32 has_happened;
  i32 round;  // in which it has, counted from 1
};

DEVICE i64 weighted_units(f64 value, i64 weight, bool whole_weights) {
  return whole_weights ? __double2ll_rn(value) * weight : __double2ll_rn(value * (f64)weight);
}

// The factor that brings a magnitude into [0.5, 1), as far as floats allow.
DEVICE f64 power_of_two_to_fit(f64 magnitude) {
  return power_of_two(min(max(-binary_exponent(magnitude), -MAX_LEAF_EXPONENT), MAX_LEAF_EXPONENT));
}
