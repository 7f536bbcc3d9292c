// LambdaMART's derivatives and NDCG: the twin of gputree/core/queries.py.
//
// A warp owns some queries, and a lane every 32nd row of each. Sums are of whole numbers, in any order.

// As in `Queries`, with scratch space for each place.
RECORD Queries {
  In<i32> rows;
  In<i64> starts;
  In<f64> gains, units, discounts;
  Out<f64> place_scores, place_odds, place_discounts;
  Out<i32> leaders;  // the places of a query's leading rows, from its start on
  i64 n_queries;
  i32 n_leaders, top;

  DEVICE Range places_of(i64 query) const { return {starts[query], starts[query + 1]}; }
  // Above 0 and under NAN_KEY, also in a round that has overflowed.
  DEVICE u64 key_at(i64 place) const { return min(ordered_key(place_scores[place]), NAN_KEY - 1); }

  DEVICE void fetch_scores(Range places, In<f64> scores) const {
    for (i64 place = places.begin + lane(); place < places.end; place += WARP_LANES) {
      place_scores[place] = scores[rows[place]];
      place_discounts[place] = 0.0;
    }
  }
};

// Lists the leaders and gives them their discounts. Of equal scores, the earlier place leads.
DEVICE void find_leaders(const Queries& queries, Range places, int n_leaders) {
  for (int rank = 0; rank < n_leaders; ++rank) {
    u64 best_key = 0;
    i64 best = places.end;
    for (i64 place = places.begin + lane(); place < places.end; place += WARP_LANES) {
      if (queries.place_discounts[place] != 0.0 || queries.key_at(place) <= best_key) continue;
      best_key = queries.key_at(place);
      best = place;
    }
    if (best == warp_min(best_key == warp_max(best_key) ? best : places.end)) {
      queries.leaders[places.begin + rank] = (i32)best;
      queries.place_discounts[best] = queries.discounts[rank];
    }
  }
  __syncwarp();
}

DEVICE f64 query_factor(f64 pull_sum, f64 unit) {
  return exact_log2(1.0 + 2.0 * pull_sum / unit) / max(2.0 * pull_sum, 1.0);
}

// The gradients are the loss's own, and not the negative ones.
KERNEL(BLOCK_THREADS) pair_rows(Queries queries, In<f64> scores, Out<f64> hessians, Out<f64> gradients) {
  for (i64 query = warp_in_grid(); query < queries.n_queries; query += grid_warps()) {
    Range places = queries.places_of(query);
    int n_leaders = (int)min((i64)queries.n_leaders, places.end - places.begin);
    queries.fetch_scores(places, scores);
    find_leaders(queries, places, n_leaders);
    f64 highest = scores[queries.rows[queries.leaders[places.begin]]];
    for (i64 place = places.begin + lane(); place < places.end; place += WARP_LANES) {
      queries.place_scores[place] = max(queries.place_scores[place] - highest, -MAX_EXP_ARGUMENT);
      queries.place_odds[place] = exact_exp(queries.place_scores[place]);
      hessians[queries.rows[place]] = gradients[queries.rows[place]] = 0.0;
    }
    __syncwarp();
    // Each leader meets every row. Those that do not rank below it add nothing.
    f64 pull_sum = 0.0;
    for (int rank = 0; rank < n_leaders; ++rank) {
      i64 leader = queries.leaders[places.begin + rank];
      f64 gain = queries.gains[leader], score = queries.place_scores[leader], odds = queries.place_odds[leader];
      f64 hessian_sum = 0.0, gradient_sum = 0.0;
      for (i64 place = places.begin + lane(); place < places.end; place += WARP_LANES) {
        f64 change = (gain - queries.gains[place]) * max(queries.discounts[rank] - queries.place_discounts[place], 0.0);
        if (change == 0.0) continue;
        f64 divisor = LEAST_DISTANCE + fabs(score - queries.place_scores[place]);
        f64 reciprocal = 1.0 / ((odds + queries.place_odds[place]) * divisor);
        f64 chance = odds * reciprocal, other_chance = queries.place_odds[place] * reciprocal;
        f64 hessian = rint(fabs(change) * chance * (other_chance * divisor));
        f64 pull = rint(change * (change > 0.0 ? other_chance : chance));
        hessians[queries.rows[place]] += hessian;
        gradients[queries.rows[place]] += pull;
        hessian_sum += hessian;
        gradient_sum -= pull;
        pull_sum += fabs(pull);
      }
      hessian_sum = warp_sum(hessian_sum);
      gradient_sum = warp_sum(gradient_sum);
      if ((leader - places.begin) % WARP_LANES != lane()) continue;
      hessians[queries.rows[leader]] += hessian_sum;
      gradients[queries.rows[leader]] += gradient_sum;
    }
    f64 factor = query_factor(warp_sum(pull_sum), queries.units[query]);
    for (i64 place = places.begin + lane(); place < places.end; place += WARP_LANES) {
      hessians[queries.rows[place]] *= factor;
      gradients[queries.rows[place]] *= factor;
    }
  }
}

// Each query's NDCG. It goes down the different scores, whose rows share their gains.
KERNEL(BLOCK_THREADS) score_queries(Queries queries, In<f64> scores, Out<f64> terms) {
  for (i64 query = warp_in_grid(); query < queries.n_queries; query += grid_warps()) {
    Range places = queries.places_of(query);
    queries.fetch_scores(places, scores);
    f64 dcg = 0.0;
    u64 last_key = NAN_KEY;
    for (i64 rank = 0, top = min((i64)queries.top, places.end - places.begin); rank < top;) {
      u64 key = 0;
      for (i64 place = places.begin + lane(); place < places.end; place += WARP_LANES)
        if (queries.key_at(place) < last_key) key = max(key, queries.key_at(place));
      last_key = warp_max(key);
      f64 gains = 0.0;
      i64 n_tied = 0;
      for (i64 place = places.begin + lane(); place < places.end; place += WARP_LANES) {
        if (queries.key_at(place) != last_key) continue;
        gains += queries.gains[place];
        ++n_tied;
      }
      gains = warp_sum(gains);
      n_tied = warp_sum(n_tied);
      for (i64 end = min(rank + n_tied, top); rank < end; ++rank) dcg += gains / (f64)n_tied * queries.discounts[rank];
    }
    if (!lane()) terms[query] = dcg / queries.units[query];
  }
}
