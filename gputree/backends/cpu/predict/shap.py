"""SHAP values by the method of `backends/treeshap.py`.

Every row visits every node, so a block of rows walks together, in vectors, through a group of trees. Its
credits stay in cache meanwhile, in a slot for each of the group's players or pairs of them. An edge's factors
do not depend on the rows, so they are found once for the block.
"""

from collections.abc import Iterable, Iterator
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
from gputree.backends.treeshap import factors_of, learned_column, quadrature_for
from gputree.core.types import Array
from gputree.model.additive import Additive
from gputree.model.ensemble import Ensemble
from gputree.model.fitted import FittedEnsemble
from gputree.model.tree import NO_CHILD, Tree, routes

LANES = 8
MAX_BLOCK_ROWS = 64
MAX_BLOCK_FLOATS = 1 << 21
# Of nodes times their values.
GROUP_VALUES, MAX_KEPT_VALUES = 1 << 15, 1 << 19

inline(factors_of)


class ShapTree(Struct):
    routes: Route
    category_branch: Bytes
    first_child: Int32s
    last_child: Int32s
    weight: Floats
    value: Floats
    first_column: int  # of the scores that it adds to
    n_depths: int
    n_points: int
    points: Floats
    point_weights: Floats

    @classmethod
    def of(cls, model: Additive, tree: Tree, first_column: int) -> Self:
        points, point_weights = quadrature_for(tree)
        return cls(
            routes=routes(tree).view(Route.dtype),
            category_branch=tree.category_branch,
            first_child=tree.children_left,
            last_child=tree.children_right,
            weight=model.branch_weights(tree),
            value=tree.value * model.share,
            first_column=learned_column(model, first_column),
            n_depths=tree.max_depth + 1,
            n_points=len(points),
            points=points,
            point_weights=point_weights,
        )


class ShapGroup(Struct):
    trees: ShapTree
    n_trees: int
    n_nodes: int
    n_values: int  # in a leaf
    most_depths: int
    most_points: int
    n_players: int
    features: Ints  # of each player, ascending
    players: Ints  # of each column of the cells that a tree splits on

    @classmethod
    def of(cls, model: Additive, members: list[tuple[Tree, int]]) -> Self:
        trees = [ShapTree.of(model, *member) for member in members]
        columns, owners = np.concatenate([tree.feature for tree, _ in members]), model.schema.owners
        features = np.unique(owners[columns[columns >= 0]]).astype(np.int64)
        return cls(
            trees=ShapTree.several(trees),
            n_trees=len(trees),
            n_nodes=len(columns),
            n_values=model.leaf_outputs,
            most_depths=max(tree.n_depths for tree in trees),
            most_points=max(tree.n_points for tree in trees),
            n_players=len(features),
            features=features,
            players=np.searchsorted(features, owners),
        )


class ShapEdge(Record):
    """The one that leads to a node of the path."""

    node: int
    next_child: int
    player: int
    earlier: int  # the depth of the player's last edge before this one, or 0
    zero: float


class ShapPath(Struct):
    """From the root to the node at hand, for a block of rows. An array's last axis is the rows."""

    has_pairs: bool
    block_rows: int
    depth_floats: int  # the most points, times the rows
    edges: ShapEdge
    last_edges: Ints  # per player: the depth of its last edge, or 0
    children: Floats  # (depths, rows): the row's own, of the node at that depth
    ones: Floats  # (depths, rows)
    products: Floats  # (depths, points, rows), as are the next two
    credits: Floats
    half_ratios: Floats
    sums: Floats  # (depths, values, points, rows), as is the next
    earned: Floats  # by the edges below
    slots: Floats  # (players or pairs, columns, rows)
    n_cells: int  # in a row
    n_features: int
    n_columns: int
    row_values: int


_KEPT: WeakKeyDictionary[Ensemble, list[ShapGroup]] = WeakKeyDictionary()


def shap_groups(model: Additive) -> Iterable[ShapGroup]:
    """A small ensemble's are kept, since unpacking a tree takes as long as explaining hundreds of rows."""
    if not isinstance(model.model, FittedEnsemble) or model.n_nodes * model.leaf_outputs > MAX_KEPT_VALUES:
        return _groups(model)
    return _KEPT.get(model.model.ensemble) or _KEPT.setdefault(model.model.ensemble, list(_groups(model)))


def _groups(model: Additive) -> Iterator[ShapGroup]:
    members, n_values = [], 0
    for index, member in enumerate(model.trees()):
        members.append(member)
        n_values += member[0].value.size
        if n_values >= GROUP_VALUES or index == model.n_trees - 1:
            yield ShapGroup.of(model, members)
            members, n_values = [], 0


def add_shap_values(group: ShapGroup, cells: Array, values: Array) -> None:
    """`values` has the shape of `values_shape`, for the rows of `cells`."""
    has_pairs, n_columns = values.ndim == 4, values.shape[-1]
    n_slots = n_columns * (group.n_players * (group.n_players + 1) // 2 if has_pairs else group.n_players)
    n_products = group.most_depths * group.most_points
    n_sums = n_products * group.n_values
    most_rows = min(MAX_BLOCK_FLOATS // (n_sums + n_slots) + 1, MAX_BLOCK_ROWS)
    n_blocks = -(-len(cells) // most_rows)
    block_rows = -(-len(cells) // (n_blocks * LANES)) * LANES
    path = ShapPath.scratch(
        has_pairs=has_pairs,
        block_rows=block_rows,
        depth_floats=group.most_points * block_rows,
        edges=group.most_depths,
        last_edges=group.n_players,
        children=group.most_depths * block_rows,
        ones=group.most_depths * block_rows,
        products=n_products * block_rows,
        credits=n_products * block_rows,
        half_ratios=n_products * block_rows * has_pairs,
        sums=n_sums * block_rows,
        earned=n_sums * block_rows * has_pairs,
        slots=n_slots * block_rows,
        n_cells=cells.shape[1],
        n_features=values.shape[1],
        n_columns=n_columns,
        row_values=values[0].size,
    )
    path.ones[:block_rows] = path.products[: path.depth_floats] = 1.0  # at the root
    _add_blocks(group, path, np.ascontiguousarray(cells, np.float64), len(cells), values)


@routine
def _add_blocks(group: ShapGroup, path: ShapPath, cells: Floats, n_rows: int, values: Floats) -> None:
    for first in range(0, n_rows, path.block_rows):
        count = min(path.block_rows, n_rows - first)
        _copy_slots(group, path, at(values, first * path.row_values), count, False)
        for tree in range(group.n_trees):
            _walk(group, group.trees[tree], path, at(cells, first * path.n_cells), count)
        _copy_slots(group, path, at(values, first * path.row_values), count, True)


@routine
def _copy_slots(group: ShapGroup, path: ShapPath, values: Floats, n_rows: int, to_values: bool) -> None:
    """From the values or back to them, where a pair stands twice."""
    matrix_width = path.n_features if path.has_pairs else 0
    for player in range(group.n_players):
        for other in range(0 if path.has_pairs else player, player + 1):
            high, low = group.features[player], group.features[other]
            for column in range(path.n_columns):
                slot = _slot(path, player, other, column)
                place = at(values, (high * matrix_width + low) * path.n_columns + column)
                mirror = at(values, (low * matrix_width + high) * path.n_columns + column)
                for row in range(n_rows):
                    if to_values:
                        place[row * path.row_values] = mirror[row * path.row_values] = slot[row]
                    else:
                        slot[row] = place[row * path.row_values]


@inline
def _slot(path: ShapPath, player: int, other: int, column: int) -> Any:
    """Pairs lie as in the lower half of a matrix."""
    high, low = max(player, other), min(player, other)
    index = (high * (high + 1) >> 1 if path.has_pairs else 0) + low
    return at(path.slots, (index * path.n_columns + column) * path.block_rows)


@inline
def _walk(group: ShapGroup, tree: ShapTree, path: ShapPath, cells: Floats, n_rows: int) -> None:
    path.edges[0].zero = 1.0
    depth, is_new = 0, True
    while depth >= 0:
        if is_new:
            _enter(group, tree, path, depth, cells, n_rows)
        edge = path.edges[depth]
        is_new = edge.next_child <= tree.last_child[edge.node]
        if is_new:
            _go_down(group, tree, path, depth + 1)
        elif depth:
            if path.has_pairs and tree.first_child[edge.node] != NO_CHILD:
                _credit_pairs(group, tree, path, depth)
            _go_up(group, tree, path, depth)
        depth += 1 if is_new else -1


@inline
def _enter(group: ShapGroup, tree: ShapTree, path: ShapPath, depth: int, cells: Floats, n_rows: int) -> None:
    """Start the node's sums, and find each row's child."""
    node, products = path.edges[depth].node, at(path.products, depth * path.depth_floats)
    is_leaf = tree.first_child[node] == NO_CHILD
    for column in range(group.n_values):
        first = (depth * group.n_values + column) * path.depth_floats
        sums, earned = at(path.sums, first), at(path.earned, first * path.has_pairs)
        value = tree.value[node * group.n_values + column] if is_leaf else 0.0
        clears_earned = path.has_pairs and not is_leaf
        for index in range(0, tree.n_points * path.block_rows, LANES):
            start = _lanes(products, index) * value
            store(at(sums, index), start)
            if clears_earned:
                store(at(earned, index), start)
    path.edges[depth].next_child = max(tree.first_child[node], 0)
    split, children = tree.routes[node], at(path.children, depth * path.block_rows)
    for row in range(0 if is_leaf else n_rows):
        cell = cells[row * path.n_cells + feature_of(split)]
        children[row] = next_node(split, node, cell, tree.category_branch)


@inline
def _go_down(group: ShapGroup, tree: ShapTree, path: ShapPath, depth: int) -> None:
    """Take the next edge to this depth, and carry the product along it."""
    above, edge, n_rows = path.edges[depth - 1], path.edges[depth], path.block_rows
    edge.node, edge.player = above.next_child, group.players[feature_of(tree.routes[above.node])]
    edge.earlier, path.last_edges[edge.player] = path.last_edges[edge.player], depth
    above.next_child += 1
    share = tree.weight[edge.node] / tree.weight[above.node] if tree.weight[edge.node] else 0.0
    old_zero, old_ones = path.edges[edge.earlier].zero, at(path.ones, edge.earlier * n_rows)
    edge.zero = old_zero * share
    ones, children = at(path.ones, depth * n_rows), at(path.children, (depth - 1) * n_rows)
    for row in range(0, n_rows, LANES):
        store(at(ones, row), where(_lanes(children, row) != edge.node, 0.0, _lanes(old_ones, row)))
    needs_ratios = path.has_pairs and tree.first_child[edge.node] != NO_CHILD
    for point in range(tree.n_points):
        own = factors_of(old_zero, share, tree.points[point], tree.point_weights[point])
        first = depth * path.depth_floats + point * n_rows
        for row in range(0, n_rows, LANES):
            old_one, one, index = _lanes(old_ones, row), _lanes(ones, row), first + row
            factors = _by_case(old_one, one, own.if_followed, own.if_left, share)
            store(at(path.products, index), _lanes(path.products, index - path.depth_floats) * factors)
            store(
                at(path.credits, index),
                _by_case(old_one, one, own.credit_if_followed, own.credit_if_left, 0.0),
            )
            if needs_ratios:
                ratios = where(one == 0.0, own.half_ratio_if_left, one * own.half_ratio_if_followed)
                store(at(path.half_ratios, index), ratios)


@inline
def _go_up(group: ShapGroup, tree: ShapTree, path: ShapPath, depth: int) -> None:
    """Credit the edge's player with the sums below it, and hand those on."""
    edge, n_rows, credits = path.edges[depth], path.block_rows, at(path.credits, depth * path.depth_floats)
    for column in range(group.n_values):
        slot = _slot(path, edge.player, edge.player, tree.first_column + column)
        first = ((depth - 1) * group.n_values + column) * path.depth_floats
        sums = at(path.sums, first + group.n_values * path.depth_floats)
        for row in range(0, n_rows, LANES):
            total = _lanes(path.ones, 0) * 0.0
            for point in range(tree.n_points):
                index = point * n_rows + row
                earned = _lanes(credits, index) * _lanes(sums, index)
                total += earned
                _add(path.sums, first + index, _lanes(sums, index))
                if path.has_pairs:
                    _add(path.earned, first + index, earned)
            _add(slot, row, total)
    path.last_edges[edge.player] = edge.earlier


@inline
def _credit_pairs(group: ShapGroup, tree: ShapTree, path: ShapPath, depth: int) -> None:
    """Those of a finished split's player with each other one above it, whose last edge has its ratio."""
    player, n_rows = path.edges[depth + 1].player, path.block_rows
    for above in range(1, depth + 1):
        other, half_ratios = path.edges[above].player, at(path.half_ratios, above * path.depth_floats)
        for column in range(group.n_values if other != player and path.last_edges[other] == above else 0):
            slot = _slot(path, player, other, tree.first_column + column)
            earned = at(path.earned, (depth * group.n_values + column) * path.depth_floats)
            for row in range(0, n_rows, LANES):
                total = _lanes(path.ones, 0) * 0.0
                for point in range(tree.n_points):
                    total += _lanes(earned, point * n_rows + row) * _lanes(half_ratios, point * n_rows + row)
                _add(slot, row, total)


@inline
def _lanes(floats: Floats, index: int) -> Any:
    return load(at(floats, index), LANES)


@inline
def _add(floats: Floats, index: int, vector: Any) -> None:
    store(at(floats, index), _lanes(floats, index) + vector)


@inline
def _by_case(old_one: Any, one: Any, if_followed: float, if_left: float, if_left_before: float) -> Any:
    return where(old_one == 0.0, if_left_before, where(one == 0.0, if_left, one * if_followed))
