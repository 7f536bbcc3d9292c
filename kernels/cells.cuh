// Reading a raw table of any numeric type and layout where it lies.

// Decoded by hand, because CuPy's -ftz=true would turn subnormal numbers into zero.
template <int EXPONENT_BITS, int MANTISSA_BITS> DEVICE f64 widen_float(u32 bits) {
  constexpr int TOP_EXPONENT = (1 << EXPONENT_BITS) - 1, BIAS = TOP_EXPONENT / 2;
  u64 sign = (u64)(bits >> (EXPONENT_BITS + MANTISSA_BITS)) << 63;
  u32 exponent = (bits >> MANTISSA_BITS) & TOP_EXPONENT, mantissa = bits & ((1u << MANTISSA_BITS) - 1);
  if (exponent == 0 && mantissa != 0)
    return (f64)mantissa * __longlong_as_double((i64)(sign | (u64)(1024 - BIAS - MANTISSA_BITS) << 52));
  u64 wide_exponent = exponent == TOP_EXPONENT ? 2047 : exponent == 0 ? 0 : exponent + (1023 - BIAS);
  return __longlong_as_double((i64)(sign | wide_exponent << 52 | (u64)mantissa << (52 - MANTISSA_BITS)));
}

// A table on the device, or a chunk of one from the host.
RECORD CellTable {
  In<u8> cells;
  In<i64> column_starts;  // in bytes, for each feature
  In<i32> chosen_rows;    // if given, only these are read
  i64 row_step;           // in bytes
  i64 first_row, n_rows;  // the chunk's place in the table
  i32 cell_type;
  // If these are given, `cells` holds the entries of a sparse table, row after row and by ascending column.
  // Then `row_step` is 1, `column_starts` counts columns, and only `value_in` reads it.
  In<i64> entry_starts;
  In<i32> entry_columns;
  In<f64> fills;

  DEVICE i64 row_start(i64 row) const { return (is_given(chosen_rows) ? chosen_rows[row] : row) * row_step; }

  DEVICE f64 value_at(i64 byte) const {
    In<u8> cell = cells + byte;
    if (cell_type == CELL_F4) return widen_float<8, 23>(view_as<u32>(cell)[0]);
    if (cell_type == CELL_F8) return view_as<f64>(cell)[0];
    switch (cell_type) {
      case CELL_F2: return widen_float<5, 10>(view_as<u16>(cell)[0]);
      case CELL_I1: return (signed char)cell[0];
      case CELL_I2: return (short)view_as<u16>(cell)[0];
      case CELL_I4: return view_as<i32>(cell)[0];
      case CELL_I8: return (f64)view_as<i64>(cell)[0];
      case CELL_U2: return view_as<u16>(cell)[0];
      case CELL_U4: return view_as<u32>(cell)[0];
      case CELL_U8: return (f64)view_as<u64>(cell)[0];
      case CELL_B1: return cell[0] != 0;
      default: return cell[0];
    }
  }

  DEVICE f64 value_in(i64 start_of_row, int feature) const {
    i64 column = column_starts[feature];
    if (!is_given(entry_starts)) return value_at(start_of_row + column);
    i64 first = entry_starts[start_of_row], end = entry_starts[start_of_row + 1];
    auto is_earlier = [&](int index) { return entry_columns[first + index] < column; };
    i64 entry = first + count_leading((int)(end - first), is_earlier);
    bool is_stored = entry < end && entry_columns[entry] == column;
    return is_stored ? value_at(entry * (cell_type == CELL_F4 ? 4 : 8)) : fills[column];
  }
};
