// SHAP values by the method of gputree/backends/treeshap.py. Each row gets the operations of the other back ends, in
// the same order.
//
// Every row takes the same steps through a tree, so the lanes of a warp never part. The divisions depend on the
// step alone, so a block does them once for all its rows, a tile of steps at a time.

// What leads to a node.
RECORD Edge {
  f64 share;     // of the weight above that comes this way
  f64 old_zero;  // the product of the shares of the player's earlier edges
  i32 depth;
  i32 earlier;  // the depth of the player's last edge before this one, or 0
  i32 player;
  i32 leaf;  // its place in `leaf_values`, or -1 for a split
};

// Where one tree lies in `Tours`.
RECORD Tour {
  i64 root, first_step, n_steps, first_category;
  i32 first_point, n_points, first_column;
};

// See gputree/backends/cuda/tours.py.
RECORD Tours {
  In<Tour> tours;
  In<u32> steps;
  In<Edge> edges;
  In<u8> routes, category_branch;
  In<f64> leaf_values;  // (leaves, values)
  In<f64> points, point_weights;
  In<i32> players;  // the feature of each
  i32 n_trees, n_values, n_players;
};

// Of an edge at a point, for a row that has followed the player so far, and now follows it or leaves.
struct Factors {
  f64 if_followed, if_left, credit_if_followed, credit_if_left, half_ratio_if_followed, half_ratio_if_left;
};

// A thread's own floats lie SHAP_THREADS apart, so that a warp reads neighbours.
struct Strided {
  Out<f64> first;

  DEVICE f64& operator[](i64 index) const { return first[index * SHAP_THREADS]; }
};

// An integer among the floats.
struct Word {
  Out<f64> bits;

  DEVICE i64 get() const { return __double_as_longlong(bits[0]); }
  DEVICE void set(i64 value) const { bits[0] = __longlong_as_double(value); }
};

// What a row has at one split of its path. The second half exists only for pairs.
struct Stop {
  Word mark;               // twice the row's own child, plus one if it has followed the edge's player so far
  Strided products, sums;  // for each point
  Word player;             // of the edge, or REPLACED while a later edge of the path has it
  Strided half_ratios, earned;
};

constexpr i64 REPLACED = -1;

// A row's running values: one for each player or, with pairs, the lower half of their matrix.
struct Credits {
  Strided slots;
  bool has_pairs;

  DEVICE f64& of(i64 player, i64 other) const {
    i64 high = max(player, other), low = min(player, other);
    return slots[(has_pairs ? high * (high + 1) >> 1 : 0) + low];
  }
};

// One row's walk through one tree, for one of its values.
struct RowTour {
  const CellTable& table;
  const Tours& model;
  Tour tour;
  i64 row_start;
  int value_index;
  Out<f64> path;
  Credits credits;
  int last_player = 0;  // of the step before

  DEVICE Stop stop_at(int depth) const {
    i64 n_points = tour.n_points, half = 2 * n_points + 1, first = depth * half << credits.has_pairs;
    auto at = [&](i64 index) { return path + (first + index) * SHAP_THREADS; };
    i64 second = credits.has_pairs ? half : 0;
    return {{at(0)}, {at(1)}, {at(1 + n_points)}, {at(second)}, {at(second + 1)}, {at(second + 1 + n_points)}};
  }

  DEVICE i64 mark_at(i64 split, bool has_followed) const {
    Route route = load_whole<Route>(view_as<Route>(model.routes) + split);
    i64 child = tour.root + child_of(table, row_start, route, model.category_branch + tour.first_category);
    return 2 * child + has_followed;
  }

  DEVICE void start() const {
    Stop root = stop_at(0);
    root.mark.set(mark_at(tour.root, true));
    for (int point = 0; point < tour.n_points; ++point) {
      root.products[point] = 1.0;
      root.sums[point] = 0.0;
      if (credits.has_pairs) root.earned[point] = 0.0;
    }
  }

  // Those of a finished split's player, which its last child has just had, with each other one above it.
  DEVICE void credit_pairs(int depth) const {
    Strided earned = stop_at(depth).earned;
    for (int above = 1; above <= depth; ++above) {
      Stop stop = stop_at(above);
      i64 other = stop.player.get();
      if (other == REPLACED || other == last_player) continue;
      f64 so_far = credits.of(last_player, other), total = 0.0;
      for (int point = 0; point < tour.n_points; ++point) total += earned[point] * stop.half_ratios[point];
      credits.of(last_player, other) = so_far + total;
    }
  }

  // A leaf is entered and left in one step, so it needs no stop.
  DEVICE void take(u32 step, Out<Factors> factors) {
    i64 node = step >> 1;
    Edge edge = model.edges[node];
    Stop above = stop_at(edge.depth - 1), here = stop_at(edge.depth), earlier = stop_at(edge.earlier);
    bool had_followed = earlier.mark.get() & 1;
    bool follows = had_followed && above.mark.get() >> 1 == node;
    auto product_at = [&](int point) {
      f64 factor = follows ? factors[point].if_followed : factors[point].if_left;
      return above.products[point] * (had_followed ? factor : edge.share);
    };
    auto go_up = [&](auto sum_at) {
      f64 so_far = credits.of(edge.player, edge.player), total = 0.0;
      for (int point = 0; point < tour.n_points; ++point) {
        f64 sum = sum_at(point);
        f64 credit = follows ? factors[point].credit_if_followed : factors[point].credit_if_left;
        f64 earned = (had_followed ? credit : 0.0) * sum;
        total += earned;
        above.sums[point] += sum;
        if (credits.has_pairs) above.earned[point] += earned;
      }
      credits.of(edge.player, edge.player) = so_far + total;
    };
    if (edge.leaf >= 0) {
      f64 value = model.leaf_values[(i64)edge.leaf * model.n_values + value_index];
      go_up([&](int point) { return product_at(point) * value; });
    } else if (step & 1) {
      if (credits.has_pairs) {
        credit_pairs(edge.depth);
        earlier.player.set(edge.player);
      }
      go_up([&](int point) { return here.sums[point]; });
    } else {
      i64 mark = mark_at(node, follows);
      for (int point = 0; point < tour.n_points; ++point) {
        here.products[point] = product_at(point);
        here.sums[point] = 0.0;
      }
      here.mark.set(mark);
      if (credits.has_pairs) {
        for (int point = 0; point < tour.n_points; ++point) {
          here.half_ratios[point] = follows ? factors[point].half_ratio_if_followed : factors[point].half_ratio_if_left;
          here.earned[point] = 0.0;
        }
        earlier.player.set(REPLACED);
        here.player.set(edge.player);
      }
    }
    last_player = edge.player;
  }
};

DEVICE Factors factors_of(const Edge& edge, f64 t, f64 point_weight) {
  f64 zero = edge.old_zero * edge.share, rest = 1.0 - t;
  f64 old = t + edge.old_zero * rest, followed = t + zero * rest, old_ratio = (1.0 - edge.old_zero) / old;
  f64 ratio_if_followed = (1.0 - zero) / followed, ratio_if_left = -1.0 / rest;
  return {followed / old, zero * rest / old, point_weight * (ratio_if_followed - old_ratio),
          point_weight * (ratio_if_left - old_ratio), 0.5 * ratio_if_followed, 0.5 * ratio_if_left};
}

// Call with the whole block, also with the threads beyond the last row. Its room holds the tile, then the paths.
DEVICE void tour_trees(const CellTable& table, const Tours& model, i64 row, int column, Out<f64> room, int tile_points,
                       Credits credits) {
  Out<Factors> tile = view_as<Factors>(room);
  Out<f64> path = view_as<f64>(tile + tile_points) + threadIdx.x;
  bool has_row = row < table.n_rows;
  i64 row_start = has_row ? table.row_start(row) : 0;
  for (int tree = 0; tree < model.n_trees; ++tree) {
    Tour tour = model.tours[tree];
    int value_index = column - tour.first_column, tile_steps = tile_points / tour.n_points;
    if (value_index < 0 || value_index >= model.n_values || !tour.n_steps) continue;
    RowTour own{table, model, tour, row_start, value_index, path, credits};
    if (has_row) own.start();
    for (i64 first = 0; first < tour.n_steps; first += tile_steps) {
      In<u32> steps = model.steps + (tour.first_step + first);
      int n_steps = (int)min(tour.n_steps - first, (i64)tile_steps);
      __syncthreads();  // the last tile has been read
      for (int entry = threadIdx.x; entry < n_steps * tour.n_points; entry += SHAP_THREADS) {
        int point = tour.first_point + entry % tour.n_points;
        tile[entry] = factors_of(model.edges[steps[entry / tour.n_points] >> 1], model.points[point],
                                 model.point_weights[point]);
      }
      __syncthreads();
      for (int index = 0; has_row && index < n_steps; ++index) own.take(steps[index], tile + index * tour.n_points);
    }
  }
}

// Adds to `values`, of the shape (rows, features, columns), with the features twice for pairs. A block owns some rows
// in one column at a time, and a thread one row. A block's room lies in `rooms` if they are given, and otherwise in
// shared memory. Its `credits` hold the rows' values meanwhile, in an order that a warp can read in one piece.
KERNEL(SHAP_THREADS) add_shap_values(CellTable table, Tours model, Out<f64> rooms, i64 room_floats, i32 tile_points,
                                     Out<f64> credits, Out<f64> values, i32 n_features, i32 n_columns, i32 has_pairs) {
  DYNAMIC_SHARED(f64, shared_room);
  i64 n_slots = has_pairs ? (i64)model.n_players * (model.n_players + 1) / 2 : model.n_players;
  Credits own_credits{{credits + (blockIdx.x * n_slots * SHAP_THREADS + threadIdx.x)}, has_pairs != 0};
  i64 n_tasks = (table.n_rows + SHAP_THREADS - 1) / SHAP_THREADS * n_columns;
  for (i64 task = blockIdx.x; task < n_tasks; task += gridDim.x) {
    i64 row = task / n_columns * SHAP_THREADS + threadIdx.x;
    int column = (int)(task % n_columns), n_players = row < table.n_rows ? model.n_players : 0;
    auto value_of = [&](int player, int other) -> f64& {
      i64 place = row * n_features + model.players[player];
      return values[(has_pairs ? place * n_features + model.players[other] : place) * n_columns + column];
    };
    for (int player = 0; player < n_players; ++player)
      for (int other = has_pairs ? 0 : player; other <= player; ++other)
        own_credits.of(player, other) = value_of(player, other);
    // Two calls, so that the compiler knows which memory each one addresses.
    if (is_given(rooms))
      tour_trees(table, model, row, column, rooms + blockIdx.x * room_floats, tile_points, own_credits);
    else
      tour_trees(table, model, row, column, shared_room, tile_points, own_credits);
    for (int player = 0; player < n_players; ++player)
      for (int other = has_pairs ? 0 : player; other <= (has_pairs ? n_players - 1 : player); ++other)
        value_of(player, other) = own_credits.of(player, other);
  }
}
