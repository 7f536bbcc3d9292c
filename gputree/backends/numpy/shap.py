"""SHAP values by the method of `backends/treeshap.py`. An array's last axis is the rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gputree.backends.numpy.predict import next_nodes
from gputree.backends.treeshap import factors_of, learned_column, quadrature_for, values_shape
from gputree.core.types import Array
from gputree.data.table import Table, spans
from gputree.model.additive import Additive
from gputree.model.tree import NO_CHILD, Tree, category_starts

MAX_PATH_FLOATS = 1 << 22


@dataclass
class _Stop:
    """A node of the path, and the edge that leads to it."""

    node: int
    player: int
    zero: float
    ones: Array
    products: Array  # (points, rows), as are the next two
    credits: Any = None
    half_ratios: Any = None
    sums: Any = 0.0  # (points, values, rows), as is the next
    earned: Any = 0.0  # by the edges below
    next_child: int = 0
    own_children: Any = None


def shap_values(model: Additive, table: Table, has_pairs: bool) -> Array:
    values = np.zeros(values_shape(model, table.n_rows, has_pairs))
    for tree, column in model.trees():
        first, walk = learned_column(model, column), _Walk(model, tree)
        by_row = np.moveaxis(values[..., first : first + model.leaf_outputs], 0, -1)
        for span in spans(table.n_rows, min(walk.most_rows, table.chunk_rows)):
            for player, other, credit in walk.credits(table.read(span), has_pairs):
                by_row[(player, other) if has_pairs else player][:, span] += credit
                if other != player:
                    by_row[other, player, :, span] += credit
    return values


class _Walk:
    def __init__(self, model: Additive, tree: Tree) -> None:
        self._tree, self._owners, self._first_entry = tree, model.schema.owners, category_starts(tree)
        self._weight = model.branch_weights(tree)
        self._values = tree.value[:, 0, :, None] * model.share
        self._points: Any = [own[:, None] for own in quadrature_for(tree)]
        self.most_rows = (
            MAX_PATH_FLOATS // ((tree.max_depth + 1) * len(self._points[0]) * model.leaf_outputs) + 1
        )

    def credits(self, cells: Array, has_pairs: bool) -> Iterator[tuple[int, int, Any]]:
        """Two players or one twice, and (values, rows) for them. Python's `sum` adds the points in order."""
        products = np.ones((len(self._points[0]), len(cells)))
        path = [self._entered(_Stop(0, -1, 1.0, np.ones(len(cells), bool), products), cells)]
        while path:
            stop, player = path[-1], self._player_at(path[-1].node)
            if NO_CHILD < stop.next_child <= self._tree.children_right[stop.node]:
                path.append(self._entered(self._below(path, player), cells))
                continue
            if has_pairs and stop.next_child != NO_CHILD:
                for other, last in {own.player: own for own in path[1:] if own.player != player}.items():
                    yield player, other, sum(stop.earned * last.half_ratios[:, None])
            path.pop()
            if path:
                earned = stop.credits[:, None] * stop.sums
                path[-1].sums += stop.sums
                path[-1].earned += earned
                yield stop.player, stop.player, sum(earned)

    def _player_at(self, node: int) -> int:
        return int(self._owners[max(self._tree.feature[node], 0)])

    def _entered(self, stop: _Stop, cells: Array) -> _Stop:
        stop.next_child = self._tree.children_left[stop.node]
        if stop.next_child == NO_CHILD:
            stop.sums = stop.products[:, None] * self._values[stop.node]
        else:
            nodes, column = np.full(len(cells), stop.node), cells[:, self._tree.feature[stop.node]]
            stop.own_children = next_nodes(self._tree, self._first_entry, nodes, column)
        return stop

    def _below(self, path: list[_Stop], player: int) -> _Stop:
        """Take the next edge from the end of the path."""
        above, weight = path[-1], self._weight
        node = above.next_child
        above.next_child += 1
        earlier = next((own for own in reversed(path) if own.player == player), path[0])
        share = weight[node] / weight[above.node] if weight[node] else 0.0
        factors = factors_of(earlier.zero, share, *self._points)
        ones = earlier.ones & (above.own_children == node)

        def by_case(if_followed: Any, if_left: Any, if_left_before: Any) -> Array:
            return np.where(earlier.ones, np.where(ones, if_followed, if_left), if_left_before)

        return _Stop(
            node,
            player,
            earlier.zero * share,
            ones,
            above.products * by_case(factors.if_followed, factors.if_left, share),
            by_case(factors.credit_if_followed, factors.credit_if_left, 0.0),
            np.where(ones, factors.half_ratio_if_followed, factors.half_ratio_if_left),
        )
