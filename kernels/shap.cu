// SHAP values. The twin of gputree/backends/cpu/predict/shap.py, which explains the method: each row gets the
// same operations in the same order.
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
  f64 if_followed, if_left, credit_if_followed, credit_if_left;
};

// A thread's own floats lie SHAP_THREADS apart, so that a warp reads neighbours.
struct Strided {
  Out<f64> first;

  DEVICE f64& operator[](i64 index) const { return first[index * SHAP_THREADS]; }
};

// What a row has at one split of its path.
struct Stop {
  Out<f64> mark_bits;
  Strided products, sums;  // for each point

  // Twice the row's own child, plus one if it has followed the edge's player so far.
  DEVICE i64 mark() const { return __double_as_longlong(mark_bits[0]); }
  DEVICE void set_mark(i64 mark) const { mark_bits[0] = __longlong_as_double(mark); }
};

// One row's walk through one tree, for one of its values.
struct RowTour {
  const CellTable& table;
  const Tours& model;
  Tour tour;
  i64 row_start;
  int value_index;
  Out<f64> path;
  Strided credits;  // for each player

  DEVICE Stop stop_at(int depth) const {
    Out<f64> first = path + (i64)depth * (2 * tour.n_points + 1) * SHAP_THREADS;
    return {first, {first + SHAP_THREADS}, {first + (i64)(1 + tour.n_points) * SHAP_THREADS}};
  }

  DEVICE i64 mark_at(i64 split, bool has_followed) const {
    Route route = load_whole<Route>(view_as<Route>(model.routes) + split);
    i64 child = tour.root + child_of(table, row_start, route, model.category_branch + tour.first_category);
    return 2 * child + has_followed;
  }

  DEVICE void start() const {
    Stop root = stop_at(0);
    root.set_mark(mark_at(tour.root, true));
    for (int point = 0; point < tour.n_points; ++point) {
      root.products[point] = 1.0;
      root.sums[point] = 0.0;
    }
  }

  // A leaf is entered and left in one step, so it needs no stop.
  DEVICE void take(u32 step, Out<Factors> factors) const {
    i64 node = step >> 1;
    Edge edge = model.edges[node];
    Stop above = stop_at(edge.depth - 1), here = stop_at(edge.depth);
    bool had_followed = stop_at(edge.earlier).mark() & 1;
    bool follows = had_followed && above.mark() >> 1 == node;
    auto product_at = [&](int point) {
      f64 factor = follows ? factors[point].if_followed : factors[point].if_left;
      return above.products[point] * (had_followed ? factor : edge.share);
    };
    auto go_up = [&](auto sum_at) {
      f64 so_far = credits[edge.player], total = 0.0;
      for (int point = 0; point < tour.n_points; ++point) {
        f64 sum = sum_at(point);
        f64 credit = follows ? factors[point].credit_if_followed : factors[point].credit_if_left;
        total += (had_followed ? credit : 0.0) * sum;
        above.sums[point] += sum;
      }
      credits[edge.player] = so_far + total;
    };
    if (edge.leaf >= 0) {
      f64 value = model.leaf_values[(i64)edge.leaf * model.n_values + value_index];
      go_up([&](int point) { return product_at(point) * value; });
    } else if (step & 1) {
      go_up([&](int point) { return here.sums[point]; });
    } else {
      i64 mark = mark_at(node, follows);
      for (int point = 0; point < tour.n_points; ++point) {
        here.products[point] = product_at(point);
        here.sums[point] = 0.0;
      }
      here.set_mark(mark);
    }
  }
};

DEVICE Factors factors_of(const Edge& edge, f64 t, f64 point_weight) {
  f64 zero = edge.old_zero * edge.share, rest = 1.0 - t;
  f64 old = t + edge.old_zero * rest, followed = t + zero * rest, replaced = (1.0 - edge.old_zero) / old;
  return {followed / old, zero * rest / old, point_weight * ((1.0 - zero) / followed - replaced),
          point_weight * (-1.0 / rest - replaced)};
}

// Call with the whole block, also with the threads beyond the last row. Its room holds the tile, then the paths.
DEVICE void tour_trees(const CellTable& table, const Tours& model, i64 row, int column, Out<f64> room, int tile_points,
                       Strided credits) {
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

// Adds to `values`, of the shape (rows, features, columns). A block owns some rows in one column at a time, and a
// thread one row. A block's room lies in `rooms` if they are given, and otherwise in shared memory. Its `credits`
// hold the rows' values meanwhile, in an order that a warp can read in one piece.
KERNEL(SHAP_THREADS) add_shap_values(CellTable table, Tours model, Out<f64> rooms, i64 room_floats, i32 tile_points,
                                     Out<f64> credits, Out<f64> values, i32 n_features, i32 n_columns) {
  DYNAMIC_SHARED(f64, shared_room);
  Strided own_credits{credits + ((i64)blockIdx.x * model.n_players * SHAP_THREADS + threadIdx.x)};
  i64 n_tasks = (table.n_rows + SHAP_THREADS - 1) / SHAP_THREADS * n_columns;
  for (i64 task = blockIdx.x; task < n_tasks; task += gridDim.x) {
    i64 row = task / n_columns * SHAP_THREADS + threadIdx.x;
    int column = (int)(task % n_columns), n_players = row < table.n_rows ? model.n_players : 0;
    auto place_of = [&](int player) { return (row * n_features + model.players[player]) * n_columns + column; };
    for (int player = 0; player < n_players; ++player) own_credits[player] = values[place_of(player)];
    // Two calls, so that the compiler knows which memory each one addresses.
    if (is_given(rooms))
      tour_trees(table, model, row, column, rooms + blockIdx.x * room_floats, tile_points, own_credits);
    else
      tour_trees(table, model, row, column, shared_room, tile_points, own_credits);
    for (int player = 0; player < n_players; ++player) values[place_of(player)] = own_credits[player];
  }
}
