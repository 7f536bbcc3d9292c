"""Trees laid out for `kernels/shap.cu`. Every row visits every node, so the host plans the walk once.

A tree's tour goes down each edge, and up again if the edge leads to a split:

        0
       / \\          down 1, down 3, down 4, up 1, down 2
      1   2
     / \\
    3   4
"""

from typing import Any, NamedTuple

import numpy as np

from gputree.backends.cuda.program import shap_program
from gputree.backends.treeshap import learned_column, quadrature_for
from gputree.core.segments import ranges, starts
from gputree.core.types import Array
from gputree.model.additive import Additive
from gputree.model.tree import NO_CHILD, ROUTE, UNDEFINED, Tree, routes

STEP_BYTES = 4
# A tree has at most so many points, whose two floats are counted with its nodes.
POINT_BYTES_PER_NODE = 8


class _Level(NamedTuple):
    """Of all the trees together."""

    splits: Array
    n_children: Array
    children: Array


def tour_starts(model: Additive) -> Array:
    """A bound on the bytes before each tree, and last on those of all."""
    program, stored = shap_program(), model.stored
    node_bytes = ROUTE.itemsize + program.dtype("Edge").itemsize + 2 * STEP_BYTES + POINT_BYTES_PER_NODE
    if isinstance(stored, Tree):
        nodes, categories = np.array([0, stored.node_count]), np.array([0, len(stored.category_branch)])
        leaves = nodes
    else:
        nodes, leaves, categories = (stored.bounds[unit] for unit in ("node", "leaf", "category"))
    trees = np.arange(len(nodes)) * program.dtype("Tour").itemsize
    return trees + nodes * node_bytes + categories + leaves * 8 * model.leaf_outputs


def tours(model: Additive, first: int, n_trees: int) -> dict[str, Any]:
    """The fields of `Tours` for some trees, and the sizes that a block's room follows from."""
    trees, columns = zip(*model.trees(first, n_trees), strict=True)
    n_nodes = np.array([tree.node_count for tree in trees])
    roots = starts(n_nodes)
    left, right, feature = (
        np.concatenate([getattr(tree, name) for tree in trees])
        for name in ("children_left", "children_right", "feature")
    )
    is_leaf = left == NO_CHILD
    levels = _levels(roots, left + roots.repeat(n_nodes), np.where(is_leaf, 0, right - left + 1))
    players, player = np.unique(model.schema.owners[feature[feature != UNDEFINED]], return_inverse=True)
    edges = _edges(levels, is_leaf, player, np.concatenate(list(map(model.branch_weights, trees))))
    steps, first_steps, n_steps = _steps(levels, roots, is_leaf)

    rules = list(map(quadrature_for, trees))
    n_points = np.array([len(points) for points, _ in rules])
    tour = np.zeros(n_trees, shap_program().dtype("Tour"))
    tour["root"], tour["first_step"], tour["n_steps"] = roots, first_steps, n_steps
    tour["first_category"] = starts(np.array([len(tree.category_branch) for tree in trees]))
    tour["first_point"], tour["n_points"] = starts(n_points), n_points
    tour["first_column"] = [learned_column(model, column) for column in columns]
    depths = np.maximum.reduceat(edges["depth"], roots)
    return {
        "tours": tour,
        "steps": steps,
        "edges": edges,
        "routes": np.concatenate(list(map(routes, trees))).view(np.uint8),
        "category_branch": np.concatenate([tree.category_branch for tree in trees]),
        "leaf_values": np.concatenate([tree.value[tree.children_left == NO_CHILD] for tree in trees])
        * model.share,
        "n_values": model.leaf_outputs,
        "points": np.concatenate([points for points, _ in rules]),
        "point_weights": np.concatenate([weights for _, weights in rules]),
        "players": players.astype(np.int32),
        "most_points": int(n_points.max()),
        "most_path_floats": int((depths * (2 * n_points + 1)).max()),  # twice as many with pairs
    }


def _levels(roots: Array, first_child: Array, n_children: Array) -> list[_Level]:
    levels, nodes = [], roots
    while len(splits := nodes[n_children[nodes] > 0]):
        nodes = ranges(first_child[splits], n_children[splits])
        levels.append(_Level(splits, n_children[splits], nodes))
    return levels


def _edges(levels: list[_Level], is_leaf: Array, split_players: Array, weight: Array) -> Array:
    """The one that leads to each node. A root's stands for knowing nothing yet."""
    n_nodes = len(is_leaf)
    player_below, edges = np.zeros(n_nodes, np.int32), np.zeros(n_nodes, shap_program().dtype("Edge"))
    player_below[~is_leaf] = split_players
    parent, depth, player = (
        np.zeros(n_nodes, np.int64),
        np.zeros(n_nodes, np.int32),
        np.zeros_like(player_below),
    )
    zero = np.ones(n_nodes)
    for n_above, (splits, n_children, children) in enumerate(levels):
        # Climb to the last edge of each split's player, or else to the root.
        earlier, climbing = splits.copy(), np.arange(len(splits))
        for _ in range(n_above):
            climbing = climbing[player[earlier[climbing]] != player_below[splits[climbing]]]
            if not len(climbing):
                break
            earlier[climbing] = parent[earlier[climbing]]
        above, earlier = splits.repeat(n_children), earlier.repeat(n_children)
        parent[children], depth[children], player[children] = above, n_above + 1, player_below[above]
        share = np.zeros(len(children))
        np.divide(weight[children], weight[above], out=share, where=weight[children] != 0)
        zero[children] = zero[earlier] * share
        edges["share"][children], edges["old_zero"][children] = share, zero[earlier]
        edges["earlier"][children] = depth[earlier]
    edges["depth"], edges["player"] = depth, player
    edges["leaf"] = np.where(is_leaf, np.cumsum(is_leaf) - 1, -1)
    return edges


def _steps(levels: list[_Level], roots: Array, is_leaf: Array) -> tuple[Array, Array, Array]:
    """Twice a node, plus one on the way up; and where each tree's begin, and how many it has."""
    length = np.ones(len(is_leaf), np.int64)  # of the tour from a node's way down to its way up
    for splits, n_children, children in reversed(levels):
        length[splits] = 2 + np.add.reduceat(length[children], starts(n_children))
    place = np.empty_like(length)
    place[roots] = starts(length[roots])
    for splits, n_children, children in levels:
        before = starts(length[children])
        place[children] = before + (place[splits] + 1 - before[starts(n_children)]).repeat(n_children)
    steps, nodes = np.empty(length[roots].sum(), np.uint32), np.arange(len(is_leaf))
    steps[place + length - 1] = 2 * nodes + 1
    steps[place] = 2 * nodes
    return steps, place[roots] + 1, np.maximum(length[roots] - 2, 0)
