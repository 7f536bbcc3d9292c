"""Path-dependent TreeSHAP (Lundberg, Erion and Lee, 2018), as an integral.

For each distinct feature j on a leaf's path, let `one_j` be 1 if the row follows all its splits there, and
`zero_j` the share of the training weight that does. The leaf then gives feature i

    value * (one_i - zero_i) * integral from 0 to 1 of the product over j != i of (one_j t + zero_j (1 - t)).

That is a polynomial, so Gauss-Legendre points give it exactly, and all factors are positive, so deep trees
lose no digits. One walk carries the product down and the leaves' sums up. A feature's later split replaces
the credit of its earlier one.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from gputree.backends.cpu.native.intrinsics import at
from gputree.backends.cpu.native.jit import inline, kernel
from gputree.core.types import Array
from gputree.model.tree import NO_CHILD, Tree, category_starts


class ShapTree(NamedTuple):
    first_child: Array
    last_child: Array
    missing_child: Array
    feature: Array
    threshold: Array
    first_entry: Array  # in `category_branch`; -1 for a split on a number
    category_branch: Array
    weight: Array
    value: Array
    points: Array
    point_weights: Array
    depth: int

    @classmethod
    def of(cls, tree: Tree) -> "ShapTree":
        depth = tree.max_depth
        n_features = min(depth, len(np.unique(tree.feature)) - 1)
        return cls(
            tree.children_left,
            tree.children_right,
            tree.missing_child,
            tree.feature,
            tree.threshold,
            np.where(tree.category_count > 0, category_starts(tree), -1),
            tree.category_branch,
            tree.weighted_n_node_samples,
            tree.value,
            *_quadrature(n_features // 2 + 1),
            depth,
        )


class _Path(NamedTuple):
    """For each depth: the node, its next child and the row's own, and what the edge into it replaced."""

    nodes: Array  # (depths, 3)
    replaced: Array  # (depths, 2): the feature's `one` and `zero` before
    product: Array  # (depths, points)
    credit: Array  # (depths, points)
    sums: Array  # (depths, values, points)
    fractions: Array  # (features, 2): `one` and `zero` so far


@cache
def _quadrature(n_points: int) -> tuple[Array, Array]:
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return (points + 1) / 2, weights / 2


def add_shap_values(tree: ShapTree, cells: Array, first_column: int, values: Array) -> None:
    """The shapes are (rows, features) for `cells`, and (rows, features, columns) for `values`."""
    n_depths, n_points = tree.depth + 1, len(tree.points)
    path = _Path(
        np.empty((n_depths, 3), np.int64),
        np.empty((n_depths, 2)),
        np.ones((n_depths, n_points)),
        np.empty((n_depths, n_points)),
        np.empty((n_depths, tree.value.shape[2], n_points)),
        np.ones((cells.shape[1], 2)),
    )
    _add_rows(tree, cells, first_column, path, values)


@kernel
def _add_rows(tree: ShapTree, cells: Array, first_column: int, path: _Path, values: Array) -> None:
    n_points, n_values = len(tree.points), tree.value.shape[2]
    points, point_weights = at(tree.points, 0), at(tree.point_weights, 0)
    for row in range(len(cells)):
        depth = 0
        _enter(tree, cells, row, 0, 0, path)
        while depth or path.nodes[0, 1] <= tree.last_child[0]:
            node, child = path.nodes[depth, 0], path.nodes[depth, 1]
            if child <= tree.last_child[node]:
                path.nodes[depth, 1] += 1
                fractions = at(path.fractions, 2 * tree.feature[node])
                old_one, old_zero, share = fractions[0], fractions[1], tree.weight[child] / tree.weight[node]
                one, zero = old_one if child == path.nodes[depth, 2] else 0.0, old_zero * share
                if one == 0 and zero == 0:
                    continue
                above = at(path.product, depth * n_points)
                depth += 1
                product, credit = at(path.product, depth * n_points), at(path.credit, depth * n_points)
                for index in range(n_points):
                    if old_one:
                        t = points[index]
                        old, new = t + old_zero * (1 - t), one * t + zero * (1 - t)
                        product[index] = above[index] * (new / old)
                        gain = (1 - zero) / new if one else -1 / (1 - t)
                        credit[index] = point_weights[index] * (gain - (1 - old_zero) / old)
                    else:
                        product[index], credit[index] = above[index] * share, 0.0
                path.replaced[depth, 0], path.replaced[depth, 1] = old_one, old_zero
                fractions[0], fractions[1] = one, zero
                _enter(tree, cells, row, child, depth, path)
                continue

            feature, credit = tree.feature[path.nodes[depth - 1, 0]], at(path.credit, depth * n_points)
            for column in range(n_values):
                sums = at(path.sums, (depth * n_values + column) * n_points)
                parent_sums, total = at(sums, -n_values * n_points), 0.0
                for index in range(n_points):
                    total += credit[index] * sums[index]
                    parent_sums[index] += sums[index]
                values[row, feature, first_column + column] += total
            path.fractions[feature, 0], path.fractions[feature, 1] = (
                path.replaced[depth, 0],
                path.replaced[depth, 1],
            )
            depth -= 1


@inline
def _enter(tree: ShapTree, cells: Array, row: int, node: int, depth: int, path: _Path) -> None:
    n_points, n_values, first_child = len(tree.points), tree.value.shape[2], tree.first_child[node]
    product = at(path.product, depth * n_points)
    for column in range(n_values):
        sums = at(path.sums, (depth * n_values + column) * n_points)
        value = tree.value[node, 0, column] if first_child == NO_CHILD else 0.0
        for index in range(n_points):
            sums[index] = value * product[index]
    path.nodes[depth, 0], path.nodes[depth, 1] = node, max(first_child, 0)
    if first_child != NO_CHILD:
        cell = cells[row, tree.feature[node]]
        if cell != cell:
            path.nodes[depth, 2] = tree.missing_child[node]
        elif tree.first_entry[node] >= 0:
            path.nodes[depth, 2] = first_child + tree.category_branch[tree.first_entry[node] + 1 + int(cell)]
        else:
            path.nodes[depth, 2] = first_child + (cell > tree.threshold[node])
