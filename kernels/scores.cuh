// Boosting's rows, their running scores, and a round's trees.

// What a loss is taken over: labels or exact targets, and weights if they are given.
RECORD Outcomes {
  In<u16> labels;
  In<f64> exact, row_weights;
  i64 n_rows;
  // The loss's setting, its number for `with_loss`, and its link.
  f64 setting;
  i32 loss, link;
};

// `SeveralLosses` in gputree/core/several_losses.py. For any other loss the arrays are not given.
RECORD Outputs {
  In<f64> settings, direction_scales, loss_factors, derivative_bounds;
  i32 n_targets, has_unit_hessians;

  DEVICE bool are_several() const { return is_given(settings); }
  DEVICE f64 target(const Outcomes& rows, i64 row, int output) const {
    return rows.exact[row * n_targets + min(output, n_targets - 1)];
  }
};

// `scores` has the shape (trees, outputs, rows), and `weights` and `values` (trees, rows). Until they are
// rounded, the last two hold the bits of floats.
RECORD Boosting {
  Out<f64> scores;
  Out<i64> weights, values;
  Out<u64> statistics;  // (2, EXPONENT_STATISTICS)
  Out<Scale> scale;
  Out<Overflow> overflow;
  In<f64> baseline, offsets;  // as in `Objective`
  i32 n_trees, leaf_outputs;
  i32 amount_step;  // AMOUNT_STEP in work.cuh

  DEVICE i64& weight(i64 place) const { return weights[place * amount_step]; }
  DEVICE i64& value(i64 place) const { return values[place * amount_step]; }
};

// A round's trees; see gputree/backends/byte_routes.py.
RECORD Step {
  In<i64> step_roots;
  In<u32> step_routes;
  In<f64> step_values;  // (nodes, outputs)
  In<u8> binned;
  In<FeaturePlace> feature_places;
  i64 row_bytes;

  DEVICE i64 leaf_of(i64 row, int tree) const {
    i64 node = -1;
    for (i64 next = step_roots[tree]; next != node;) {
      node = next;
      In<u32> route = step_routes + node * BYTE_WIDTH;
      int bin = bin_in_row(binned + row * row_bytes, feature_places, read_only(route, BYTE_FEATURE));
      next = read_only(route, BYTE_CHILD) + (read_only(route, BYTE_MASK + bin / 32) >> bin % 32 & 1);
    }
    return node;
  }
};
