// A node in the form that routes raw values: ROUTE in gputree/model/tree.py.

struct alignas(16) Route {
  f64 threshold;  // for categories, where the node's branches begin in `category_branch`
  i32 feature;    // negative in a leaf; with BY_CATEGORY added for categories
  u32 child;      // twice the first child, plus one if a missing number goes right
};
