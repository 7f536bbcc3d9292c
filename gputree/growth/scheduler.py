"""The level loop. It makes every decision, with arrays that hold a whole level."""

from collections.abc import Callable

import numpy as np

from gputree.backends.protocol import Backend
from gputree.core.hashing import child_keys, mix
from gputree.core.records import FREE, Channels, Frontier, SearchRules, Splits
from gputree.core.segments import owners, ranks_within
from gputree.core.targets import Targets
from gputree.core.types import KEY
from gputree.data.cuts import Bins
from gputree.growth import monotonic
from gputree.growth.assembly import assemble_tree
from gputree.growth.best_first import LeafBudget
from gputree.growth.branching import Level, branch_out
from gputree.growth.histogram_plan import HistogramPlan
from gputree.growth.stop_rules import Limits, gains_enough, impurity_gain, may_split
from gputree.model.tree import Tree


def grow_tree(
    backend: Backend,
    bins: Bins,
    targets: Targets,
    limits: Limits,
    seed: int,
    on_level: Callable[[int, int], None],
) -> Tree:
    """Grow a tree on the back end's binned table. `on_level` gets each depth and its rows still in play."""
    channels, rules = targets.channels, limits.search
    plan = HistogramPlan(backend.start_tree(bins, targets, rules))
    leaf_budget = LeafBudget(limits.max_leaves, rules.multiway) if limits.max_leaves else None
    root_key, no_bounds = mix(np.array([seed], KEY)), np.array([[-np.inf, np.inf]])
    frontier = Frontier(0, np.zeros(1, np.int64), root_key, targets.totals[None], no_bounds)
    is_open = may_split(frontier, targets, limits)
    levels = []

    while is_open.any():
        n_rows = channels.count(frontier.totals)
        on_level(frontier.depth, int(n_rows[is_open].sum()))
        splits = Splits.none(len(frontier), channels)
        for batch in plan.batches(frontier.node, n_rows, is_open):
            if len(batch.jobs.node):
                backend.build_histograms(batch.jobs)
            found = backend.find_splits(frontier[batch.members], batch.buffers)
            splits.records[batch.members] = found.records

        accepted = gains_enough(splits, targets, limits)
        if leaf_budget:
            accepted = leaf_budget.admit(impurity_gain(splits, limits), accepted)
        if not accepted.any():
            break
        parents = frontier[accepted]
        level = branch_out(backend, parents.node, parents.totals, splits[accepted], bins, channels, rules)
        levels.append(level)
        plan.descend(accepted, level.moves)
        frontier = _children(parents, level, frontier.node[-1] + 1, channels, rules)
        is_open = may_split(frontier, targets, limits)
        # Class shares follow from the totals, but regression leaves need their rows once more.
        if is_open.any() or not channels.n_classes:
            backend.partition(level.moves, frontier)

    tree = assemble_tree(backend, targets, rules.criterion, levels)
    if leaf_budget:
        tree = leaf_budget.trim(tree)
    return monotonic.clip_values(tree, rules.roles) if rules.bounded else tree


def _children(
    parents: Frontier, level: Level, first_node: int, channels: Channels, rules: SearchRules
) -> Frontier:
    parent = owners(level.moves.n_children)
    keys = child_keys(parents.key[parent], ranks_within(level.moves.n_children))
    bounds = parents.bounds[parent]
    if rules.bounded:
        direction = monotonic.directions(rules.roles, level.moves.feature, level.threshold)
        left = level.moves.first_children[direction != FREE]
        means = channels.mean(level.totals[left]), channels.mean(level.totals[left + 1])
        monotonic.divide_bounds(bounds, left, direction[direction != FREE], *means)
    return Frontier(parents.depth + 1, first_node + np.arange(len(parent)), keys, level.totals, bounds)
