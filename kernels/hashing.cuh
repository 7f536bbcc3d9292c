// The twin of gputree/core/hashing.py and bags.py.

DEVICE u64 mix(u64 key) {
  key += GOLDEN_STEP;
  key = (key ^ (key >> 30)) * 0xbf58476d1ce4e5b9ull;
  key = (key ^ (key >> 27)) * 0x94d049bb133111ebull;
  return key ^ (key >> 31);
}

DEVICE u64 child_key(u64 parent_key, u64 branch) { return mix(parent_key ^ mix(branch)); }
DEVICE u64 feature_draws_key(u64 tree_key) { return mix(~tree_key); }

DEVICE u64 scale_below(u64 key, u64 limit) { return ((key >> 32) * limit) >> 32; }
DEVICE u64 wrap_below(u64 value, u64 limit) { return value < limit ? value : value - limit; }

DEVICE u64 draw(u64 key, u64 index) { return mix(~key + index * GOLDEN_STEP); }
DEVICE int drawn_cut(u64 node_key, int feature, int n_cuts) { return scale_below(draw(node_key, feature), n_cuts); }

DEVICE int copies(u64 tree_key, i64 row, i64 n_rows, In<u64> steps, int n_steps) {
  u64 drawn = draw(tree_key, row);
  int count = 0;
  for (int step = 0; step < n_steps; ++step) count += drawn >= steps[step];
  return max(count, (int)((u64)row == scale_below(tree_key, n_rows) || n_steps == 0));
}

DEVICE int drawn_feature(u64 node_key, u64 position, u64 n_features) {
  u64 feature = wrap_below(position + scale_below(node_key, n_features), n_features);
#pragma unroll 1
  for (int round = 0; round < SHUFFLE_ROUNDS; ++round) {
    node_key = mix(node_key);
    u64 partner = wrap_below(scale_below(node_key, n_features) + n_features - feature, n_features);
    if (mix(node_key ^ (feature < partner ? partner : feature)) >> 63) feature = partner;
  }
  return (int)feature;
}
