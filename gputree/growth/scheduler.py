"""The level loop. It makes every decision, with arrays that hold a whole level."""

from collections.abc import Callable

import numpy as np

from gputree.backends.protocol import Backend
from gputree.core.hashing import child_keys, mix
from gputree.core.records import MISSING_LEFT, NONE_MISSING, Channels, Frontier, Moves, Splits
from gputree.core.targets import Targets
from gputree.core.types import KEY, Array
from gputree.data.cuts import Bins
from gputree.growth.assembly import assemble_tree
from gputree.growth.best_first import LeafBudget
from gputree.growth.histogram_plan import HistogramPlan
from gputree.growth.stop_rules import Limits, gains_enough, may_split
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
    channels = targets.channels
    plan = HistogramPlan(backend.start_tree(bins, targets, limits.search))
    leaf_budget = LeafBudget(limits.max_leaves) if limits.max_leaves else None
    frontier = Frontier(0, np.zeros(1, np.int64), mix(np.array([seed], KEY)), targets.totals[None])
    is_open = may_split(frontier, targets, limits)
    totals, all_moves, thresholds = [frontier.totals], [], []

    while is_open.any():
        n_rows = channels.count(frontier.totals)
        on_level(frontier.depth, int(n_rows[is_open].sum()))
        splits = Splits.none(len(frontier), channels)
        for batch in plan.batches(frontier.node, n_rows, is_open):
            if len(batch.jobs.node):
                backend.build_histograms(batch.jobs)
            splits.records[batch.members] = backend.find_splits(
                frontier[batch.members], batch.buffers
            ).records

        accepted = gains_enough(splits, targets, limits)
        if leaf_budget:
            accepted = leaf_budget.admit(splits.gain, accepted)
        if not accepted.any():
            break
        plan.descend(accepted)
        parents, splits = frontier[accepted], splits[accepted]
        frontier = _children(parents, splits, first_node=frontier.node[-1] + 1)
        moves, threshold = _moves(parents, splits, frontier, bins, channels)
        is_open = may_split(frontier, targets, limits)
        # Class shares follow from the totals, but regression leaves need their rows once more.
        if is_open.any() or not channels.n_classes:
            backend.partition(moves)
        totals.append(frontier.totals)
        all_moves.append(moves)
        thresholds.append(threshold)

    tree = assemble_tree(backend, targets, limits.search.criterion, np.vstack(totals), all_moves, thresholds)
    return leaf_budget.trim(tree) if leaf_budget else tree


def _children(parents: Frontier, splits: Splits, first_node: int) -> Frontier:
    position = np.arange(2 * len(parents))
    totals = np.stack([splits.left, parents.totals - splits.left], axis=1).reshape(len(position), -1)
    keys = child_keys(parents.key[position // 2], position % 2)
    return Frontier(parents.depth + 1, first_node + position, keys, totals)


def _moves(
    parents: Frontier, splits: Splits, children: Frontier, bins: Bins, channels: Channels
) -> tuple[Moves, Array]:
    """The splits for routing bytes, and their thresholds for routing raw values."""
    threshold, last_left_bin = bins.thresholds(splits.feature, splits.bin, splits.next_bin)
    weight = channels.weight(children.totals)
    # With no missing value to learn from, later ones follow the heavier child.
    missing_left = np.where(
        splits.missing == NONE_MISSING, weight[::2] > weight[1::2], splits.missing == MISSING_LEFT
    )
    feature, left_count = splits.feature.copy(), channels.count(splits.left).copy()
    return Moves(
        parents.node, feature, last_left_bin, missing_left, children.node[::2], left_count
    ), threshold
