// Where a feature's bins lie in the binned table; see gputree/backends/sharing.py.

// PLACE.
RECORD FeaturePlace {
  i32 column, first_slot;
  i16 n_codes, common;

  DEVICE int bin_of(int byte) const {
    if (common == OWN_COLUMN) return byte;
    int code = byte - first_slot;
    return (u32)code < (u32)n_codes ? code + (code >= common) : common;
  }
};

// Without `places`, column i is feature i.
DEVICE int bin_in_row(In<u8> row, In<FeaturePlace> places, int feature) {
  if (!is_given(places)) return read_only(row, feature);
  FeaturePlace place = places[feature];
  return place.bin_of(read_only(row, place.column));
}
