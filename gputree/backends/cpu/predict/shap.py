"""Path-dependent TreeSHAP (Lundberg, Erion and Lee, 2018), as an integral.

For each distinct feature j on a leaf's path, let `one_j` be 1 if the row follows all its splits there, and
`zero_j` the share of the training data that does. The leaf then gives feature i

    value * (one_i - zero_i) * integral from 0 to 1 of the product over j != i of (one_j t + zero_j (1 - t)).

That is a polynomial, so Gauss-Legendre points give it exactly, and all factors are positive, so deep trees
lose no digits. One walk carries the product down and the leaves' sums up. A feature's later split replaces
the credit of its earlier one. The statistics of a feature of many levels are known or unknown together, so a
split on any of them counts as one on that feature.

Every row visits every node, so a block of rows walks together. An edge's factors depend only on whether the
row follows it and whether it had followed the feature so far, so they are found once for the block.
"""

from collections.abc import Iterable
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from gputree.backends.cpu.native.intrinsics import at
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Bytes, Floats, Int32s, Ints, Record, Struct
from gputree.backends.cpu.native.vectors import load, store, where
from gputree.backends.cpu.predict.nodes import feature_of, next_node
from gputree.backends.cpu.predict.walks import Route
from gputree.backends.quadrature import quadrature_for
from gputree.core.types import Array
from gputree.model.additive import Additive
from gputree.model.ensemble import Ensemble
from gputree.model.fitted import FittedEnsemble
from gputree.model.tree import NO_CHILD, Tree, routes

_LANES = 8
MAX_BLOCK_ROWS = 64
MAX_PATH_FLOATS = 1 << 21
MAX_KEPT_VALUES = 1 << 19


class ShapTree(Struct):
    routes: Route
    category_branch: Bytes
    first_child: Int32s
    last_child: Int32s
    weight: Floats
    n_values: int
    value: Floats
    first_column: int  # of the scores that it adds to
    n_depths: int
    n_points: int
    points: Floats
    point_weights: Floats

    @classmethod
    def of(cls, tree: Tree, weight: Array, share: float, first_column: int) -> Self:
        points, point_weights = quadrature_for(tree)
        return cls(
            routes=routes(tree).view(Route.dtype),
            category_branch=tree.category_branch,
            first_child=tree.children_left,
            last_child=tree.children_right,
            weight=weight,
            n_values=tree.value.shape[2],
            value=tree.value * share,
            first_column=first_column,
            n_depths=tree.max_depth + 1,
            n_points=len(points),
            points=points,
            point_weights=point_weights,
        )


class ShapEdge(Record):
    """The one that leads to a node of the path."""

    node: int
    next_child: int
    feature: int
    earlier: int  # the depth of the feature's last edge before this one, or 0
    zero: float


class ShapPath(Struct):
    """From the root to the node at hand, for a block of rows. An array's last axis is the rows."""

    block_rows: int
    edges: ShapEdge
    owners: Ints  # the feature of each column of the cells
    last_edges: Ints  # per feature: the depth of its last edge, or 0
    children: Floats  # (depths, rows): the row's own, of the node at that depth
    ones: Floats  # (depths, rows)
    products: Floats  # (depths, points, rows)
    sums: Floats  # (depths, values, points, rows)
    credits: Floats  # (points, 2): for a row that follows the edge, and for one that leaves there
    totals: Floats
    n_cells: int  # in a row
    n_features: int
    n_columns: int


_KEPT: WeakKeyDictionary[Ensemble, list[ShapTree]] = WeakKeyDictionary()


def shap_trees(model: Additive) -> Iterable[ShapTree]:
    """A small ensemble's are kept, since unpacking a tree takes as long as explaining hundreds of rows."""
    trees = (
        ShapTree.of(tree, model.branch_weights(tree), model.share, column) for tree, column in model.trees()
    )
    n_values = model.n_nodes * model.leaf_outputs
    if not isinstance(model.model, FittedEnsemble) or n_values > MAX_KEPT_VALUES:
        return trees
    return _KEPT.get(model.model.ensemble) or _KEPT.setdefault(model.model.ensemble, list(trees))


def add_shap_values(tree: ShapTree, owners: Array, cells: Array, values: Array) -> None:
    """The shapes are (rows, owners) for `cells`, and (rows, features, columns) for `values`."""
    n_products = tree.n_depths * tree.n_points
    block_rows = min(MAX_PATH_FLOATS // (n_products * tree.n_values) + 1, MAX_BLOCK_ROWS, len(cells))
    block_rows += -block_rows % _LANES
    path = ShapPath(
        block_rows=block_rows,
        edges=ShapEdge.empty(tree.n_depths),
        owners=owners,
        last_edges=np.zeros(values.shape[1], np.int64),
        children=np.zeros((tree.n_depths, block_rows)),
        ones=np.ones((tree.n_depths, block_rows)),
        products=np.ones((n_products, block_rows)),
        sums=np.empty((n_products * tree.n_values, block_rows)),
        credits=np.empty((tree.n_points, 2)),
        totals=np.empty(block_rows),
        n_cells=cells.shape[1],
        n_features=values.shape[1],
        n_columns=values.shape[2],
    )
    _add_blocks(tree, path, cells, len(cells), values)


@routine
def _add_blocks(tree: ShapTree, path: ShapPath, all_cells: Floats, n_rows: int, all_values: Floats) -> None:
    for first in range(0, n_rows, path.block_rows):
        cells = at(all_cells, first * path.n_cells)
        values = at(all_values, first * path.n_features * path.n_columns + tree.first_column)
        count, depth, is_new = min(path.block_rows, n_rows - first), 0, True
        path.edges[0].node, path.edges[0].zero = 0, 1.0
        while depth >= 0:
            if is_new:
                _enter(tree, path, depth, cells, count)
            edge = path.edges[depth]
            is_new = edge.next_child <= tree.last_child[edge.node]
            if is_new:
                _go_down(tree, path, depth + 1)
            elif depth:
                _go_up(tree, path, depth, values, count)
            depth += 1 if is_new else -1


@inline
def _enter(tree: ShapTree, path: ShapPath, depth: int, cells: Floats, n_rows: int) -> None:
    """Start the node's sums, and find each row's child."""
    node, size = path.edges[depth].node, tree.n_points * path.block_rows
    is_leaf, products = tree.first_child[node] == NO_CHILD, at(path.products, depth * size)
    for column in range(tree.n_values):
        sums = at(path.sums, (depth * tree.n_values + column) * size)
        value = tree.value[node * tree.n_values + column] if is_leaf else 0.0
        for index in range(0, size, _LANES):
            store(at(sums, index), _lanes(products, index) * value)
    path.edges[depth].next_child = max(tree.first_child[node], 0)
    split, children = tree.routes[node], at(path.children, depth * path.block_rows)
    for row in range(0 if is_leaf else n_rows):
        cell = cells[row * path.n_cells + feature_of(split)]
        children[row] = next_node(split, node, cell, tree.category_branch)


@inline
def _go_down(tree: ShapTree, path: ShapPath, depth: int) -> None:
    """Take the next edge to this depth, and carry the product along it."""
    above, edge, n_rows = path.edges[depth - 1], path.edges[depth], path.block_rows
    edge.node, edge.feature = above.next_child, path.owners[feature_of(tree.routes[above.node])]
    edge.earlier, path.last_edges[edge.feature] = path.last_edges[edge.feature], depth
    above.next_child += 1
    share = tree.weight[edge.node] / tree.weight[above.node] if tree.weight[edge.node] else 0.0
    old_zero, old_ones = path.edges[edge.earlier].zero, at(path.ones, edge.earlier * n_rows)
    edge.zero = zero = old_zero * share
    ones, children = at(path.ones, depth * n_rows), at(path.children, (depth - 1) * n_rows)
    for row in range(0, n_rows, _LANES):
        store(at(ones, row), where(_lanes(children, row) != edge.node, 0.0, _lanes(old_ones, row)))
    for point in range(tree.n_points):
        t, products = tree.points[point], at(path.products, (depth * tree.n_points + point) * n_rows)
        old = t + old_zero * (1 - t)
        if_followed, if_left = (t + zero * (1 - t)) / old, zero * (1 - t) / old
        for row in range(0, n_rows, _LANES):
            factors = _by_case(_lanes(old_ones, row), _lanes(ones, row), if_followed, if_left, share)
            store(at(products, row), _lanes(products, row - tree.n_points * n_rows) * factors)


@inline
def _go_up(tree: ShapTree, path: ShapPath, depth: int, values: Floats, count: int) -> None:
    """Credit the edge's feature with the sums below it, and hand those on."""
    edge, n_rows, size = path.edges[depth], path.block_rows, tree.n_points * path.block_rows
    old_zero, old_ones = path.edges[edge.earlier].zero, at(path.ones, edge.earlier * n_rows)
    for point in range(tree.n_points):
        t, weight = tree.points[point], tree.point_weights[point]
        replaced = (1 - old_zero) / (t + old_zero * (1 - t))
        path.credits[2 * point] = weight * ((1 - edge.zero) / (t + edge.zero * (1 - t)) - replaced)
        path.credits[2 * point + 1] = weight * (-1 / (1 - t) - replaced)
    for column in range(tree.n_values):
        for row in range(0, n_rows, _LANES):
            old_one, one = _lanes(old_ones, row), _lanes(path.ones, depth * n_rows + row)
            total = one * 0.0
            for point in range(tree.n_points):
                sums = at(path.sums, (depth * tree.n_values + column) * size + point * n_rows + row)
                credits = _by_case(old_one, one, path.credits[2 * point], path.credits[2 * point + 1], 0.0)
                total, above = total + credits * _lanes(sums, 0), at(sums, -tree.n_values * size)
                store(above, _lanes(above, 0) + _lanes(sums, 0))
            store(at(path.totals, row), total)
        for row in range(count):
            values[(row * path.n_features + edge.feature) * path.n_columns + column] += path.totals[row]
    path.last_edges[edge.feature] = edge.earlier


@inline
def _lanes(floats: Floats, index: int) -> Any:
    return load(at(floats, index), _LANES)


@inline
def _by_case(old_one: Any, one: Any, if_followed: float, if_left: float, if_left_before: float) -> Any:
    return where(old_one == 0.0, if_left_before, where(one == 0.0, if_left, one * if_followed))
