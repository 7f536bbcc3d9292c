// One step of a raw row down a tree.

// Counted from the root of the split's tree.
DEVICE u32 child_of(const CellTable& table, i64 row_start, Route split, In<u8> category_branch) {
  f64 value = table.value_in(row_start, split.feature & ~BY_CATEGORY);
  bool is_known = value == value;
  u32 first = split.child >> 1;
  if (split.feature & BY_CATEGORY)
    return first + category_branch[(i64)(split.threshold + (is_known ? value + 1.0 : 0.0))];
  return first + (is_known ? value > split.threshold : split.child & 1);
}
