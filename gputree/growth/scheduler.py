"""The level loop of stepwise growth. It makes every decision, with arrays that hold a whole level."""

from collections.abc import Callable

import numpy as np

from gputree.backends.draws import draw_for_buffers
from gputree.backends.protocol import Grower, Searcher
from gputree.core.bags import Bags
from gputree.core.hashing import child_keys
from gputree.core.records import FREE, Channels, Frontier, Limits, SearchRules, Splits
from gputree.core.segments import owners, ranks_within
from gputree.core.targets import Targets
from gputree.data.cuts import Bins
from gputree.growth import monotonic
from gputree.growth.assembly import assemble_trees
from gputree.growth.best_first import LeafBudget
from gputree.growth.branching import Level, branch_out
from gputree.growth.histogram_plan import HistogramPlan, Search
from gputree.growth.stop_rules import gains_enough, impurity_gain, may_split
from gputree.model.tree import Tree


def grow_trees(
    grower: Grower,
    bins: Bins,
    targets: Targets,
    limits: Limits,
    bags: Bags,
    on_level: Callable[[int, int], None] = lambda depth, n_rows: None,
) -> list[Tree]:
    """Grow a tree for each bag. `on_level` gets each depth and its rows still in play."""
    channels, rules, roots = targets.channels, limits.search, np.arange(len(bags.keys))
    root_totals = grower.start_trees(bags, rules)
    plan = HistogramPlan(grower.room)
    leaf_budget = LeafBudget(limits.max_leaves, rules.multiway, len(roots)) if limits.max_leaves else None
    no_bounds = np.tile([-np.inf, np.inf], (len(roots), 1))
    all_groups = np.full((len(roots), rules.groups.shape[1]), -1)
    frontier = Frontier(0, roots, roots, bags.keys, bags.keys, root_totals, no_bounds, all_groups)
    is_open = may_split(frontier, targets, limits)
    levels = []

    while is_open.any():
        n_rows = channels.count(frontier.totals)
        on_level(frontier.depth, int(n_rows[is_open].sum()))
        splits = Splits.none(len(frontier), channels)
        for batch in plan.batches(frontier, n_rows, is_open, frontier.depth + 1 == limits.max_depth):
            splits.records[batch.members] = _search(grower, frontier, batch, rules).records

        gain = impurity_gain(splits, frontier, rules)
        accepted = gains_enough(splits, gain, channels.weight(root_totals)[frontier.tree], targets, limits)
        if leaf_budget:
            accepted = leaf_budget.admit(frontier.tree, gain, accepted)
        if not accepted.any():
            break
        parents = frontier[chosen := np.flatnonzero(accepted)]
        level = branch_out(grower, parents.node, parents.totals, splits[chosen], bins, channels, limits)
        levels.append(level)
        plan.descend(accepted, level.moves)
        frontier = _children(parents, level, frontier.node[-1] + 1, bins, channels, rules)
        is_open = may_split(frontier, targets, limits)
        # Class shares and Newton steps follow from the totals, but exact means need their rows once more.
        if is_open.any() or targets.has_exact:
            grower.partition(level.moves, frontier)

    trees = assemble_trees(grower, bins, targets, rules, root_totals, levels)
    if leaf_budget:
        trees = leaf_budget.trim(trees)
    return [monotonic.clip_values(tree, rules.roles) for tree in trees] if rules.bounded else trees


def _search(grower: Searcher, frontier: Frontier, batch: Search, rules: SearchRules) -> Splits:
    drawn = draw_for_buffers(grower, frontier[batch.counted], batch.jobs.buffer, rules)
    if len(batch.counted):
        grower.build_histograms(batch.jobs, drawn)
    return grower.find_splits(frontier[batch.members], batch.buffers, drawn)


def _children(
    parents: Frontier, level: Level, first_node: int, bins: Bins, channels: Channels, rules: SearchRules
) -> Frontier:
    parent = owners(level.moves.n_children)
    keys = child_keys(parents.key[parent], ranks_within(level.moves.n_children))
    bounds = parents.bounds.take(parent, axis=0)
    if rules.bounded:
        feature = level.moves.feature
        direction = monotonic.directions(rules.roles, feature, level.next_bin == bins.n_bins[feature])
        left = level.moves.first_children[direction != FREE]
        means = [channels.mean(level.totals[side], rules.l2, rules.l1) for side in (left, left + 1)]
        monotonic.divide_bounds(bounds, left, direction[direction != FREE], *means)
    groups = parents.groups[parent]
    if rules.groups.size:
        groups &= rules.groups[level.moves.feature[parent]]
    nodes = first_node + np.arange(len(parent))
    trees, tree_keys = parents.tree[parent], parents.tree_key[parent]
    return Frontier(parents.depth + 1, trees, nodes, keys, tree_keys, level.totals, bounds, groups)
