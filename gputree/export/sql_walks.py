"""A large ensemble as arrays, through which a query walks. Databases take minutes to plan its CASEs.

A row's cells become whole numbers: each one's rank among the thresholds, or its bin. Each depth of all trees
is one array of nodes, and one step of the query. A leaf is minus its index among the values, and a split is

    first child in the next array | cell | rank of the threshold, or where its bits for the bins begin
"""

from typing import NamedTuple

import numpy as np

from gputree.core.segments import owners, ranks_within, starts
from gputree.core.types import Array
from gputree.export.sql_arrays import NODE, DuckdbArrays
from gputree.export.sql_inputs import Input
from gputree.model.ensemble import Ensemble
from gputree.model.tree import UNDEFINED

WORD_BITS = 32


class Cells(NamedTuple):
    """What an ensemble's splits read of a row. Those that test bins come last."""

    expressions: list[str]
    highest: int  # of their values
    first_of_bins: int
    of_split: Array
    rank_of_split: Array


def cells_of(ensemble: Ensemble, inputs: dict[int, Input], arrays: DuckdbArrays) -> Cells:
    """A number has a cell for each side that its missing values take."""
    columns, by_bins = ensemble.feature[ensemble.feature != UNDEFINED], ensemble.category_count > 0
    of_split, rank_of_split = np.zeros((2, len(columns)), np.int64)
    expressions, highest = list[str](), int(ensemble.category_count.max(initial=0))
    for column in np.unique(columns[~by_bins]).tolist():
        given, splits = inputs[column], np.flatnonzero(columns == column)
        thresholds, rank_of_split[splits] = np.unique(ensemble.threshold[splits], return_inverse=True)
        highest = max(highest, len(thresholds))
        if given.thresholds is not None:
            expressions.append(given.alias)
            of_split[splits] = len(expressions)
            continue
        rank = arrays.rank(given.alias, thresholds)
        for side in np.unique(ensemble.missing_branch[splits]).tolist():
            expressions.append(
                f"CASE WHEN {given.alias} IS NULL THEN {side * len(thresholds)} ELSE {rank} END"
            )
            of_split[splits[ensemble.missing_branch[splits] == side]] = len(expressions)
    first_of_bins = len(expressions) + 1
    for column in np.unique(columns[by_bins]).tolist():
        expressions.append(inputs[column].alias)
        of_split[columns == column] = len(expressions)
    return Cells(expressions or ["0"], highest, first_of_bins, of_split, rank_of_split)


class Walks:
    def __init__(self, ensemble: Ensemble, cells: Cells, row: str, arrays: DuckdbArrays) -> None:
        """`row` is the column that holds the cells."""
        self._ensemble, self._cells, self._row, self._arrays = ensemble, cells, row, arrays
        self._is_split = ensemble.feature != UNDEFINED
        # Each node's number among the splits, or among the leaves.
        self._numbers = np.where(self._is_split, np.cumsum(self._is_split), np.cumsum(~self._is_split)) - 1
        self._roots = starts(ensemble.node_count)
        self._first_children = np.repeat(self._roots, ensemble.node_count) + ensemble.first_children
        self._first_branches = starts(ensemble.category_count)
        self._first_entries = starts(ensemble.entry_count)

    def of_trees(self, trees: Array) -> str:
        """An expression that holds their sum for each of the columns that they add to."""
        nodes, leaves, levels, ways = self._roots[trees], list[Array](), [], []
        while len(nodes):
            is_split = self._is_split[nodes]
            level = -(sum(map(len, leaves)) + np.cumsum(~is_split))
            leaves.append(self._numbers[nodes[~is_split]])
            if is_split.any():
                level[is_split], way = self._splits(self._numbers[nodes[is_split]])
                ways.append(way)
            levels.append(level)
            nodes = (self._first_children[nodes[is_split], None] + [0, 1]).ravel()
        steps = [
            f"CASE WHEN {NODE} < 0 THEN {NODE} ELSE {self._arrays.element(level, way)} END"
            for level, way in zip(levels[1:], ways, strict=True)
        ]
        values = self._values(np.concatenate(leaves), self._ensemble.first_column(trees[0]))
        return self._arrays.walk(levels[0], steps, [self._arrays.element(own, f"-{NODE}") for own in values])

    def _splits(self, splits: Array) -> tuple[Array, str]:
        """Those of one depth, and the index of the child that a row takes at one of them."""
        cells, arrays = self._cells, self._arrays
        by_bins, tests = self._ensemble.category_count[splits] > 0, cells.rank_of_split[splits]
        words, tests[by_bins] = self._bits_of_bins(splits[by_bins])
        test_bits, cell_bits = int(tests.max()).bit_length(), len(cells.expressions).bit_length()
        if (2 * len(splits)).bit_length() + cell_bits + test_bits > 63:
            raise ValueError("The model has too many columns and splits for SQL. Export it to ONNX.")
        first_children = 2 * np.arange(len(splits)) + 1
        packed = (first_children << cell_bits | cells.of_split[splits]) << test_bits | tests

        index, test = f"(({NODE} >> {test_bits}) & {2**cell_bits - 1})", f"({NODE} & {2**test_bits - 1})"
        cell = arrays.cell(self._row, index, cells.highest)
        branch = f"CAST({cell} > {test} AS INTEGER)"
        if by_bins.any():
            word = arrays.element(words, f"{test} + ({cell} >> {WORD_BITS.bit_length() - 1})")
            bit = f"({word} >> ({cell} & {WORD_BITS - 1})) & 1"
            branch = f"CASE WHEN {index} < {cells.first_of_bins} THEN {branch} ELSE {bit} END"
        return packed, f"({NODE} >> {cell_bits + test_bits}) + {branch}"

    def _bits_of_bins(self, splits: Array) -> tuple[Array, Array]:
        """Words with a bit for the branch of missing values and of each bin, and each split's first word."""
        counts = self._ensemble.category_count[splits].astype(np.int64)
        n_words, split, bit = -(-counts // WORD_BITS), owners(counts), ranks_within(counts)
        branches = self._ensemble.category_branch[self._first_branches[splits][split] + bit].astype(np.int64)
        words = np.zeros(n_words.sum(), np.int64)
        np.add.at(words, starts(n_words)[split] + bit // WORD_BITS, branches << bit % WORD_BITS)
        return words, starts(n_words) + 1

    def _values(self, leaves: Array, first_column: int) -> Array:
        """(outputs, leaves)"""
        ensemble = self._ensemble
        counts = ensemble.entry_count[leaves].astype(np.int64)
        entries = np.repeat(self._first_entries[leaves], counts) + ranks_within(counts)
        values = np.zeros((ensemble.leaf_outputs, len(leaves)))
        values[ensemble.entry_column[entries] - first_column, owners(counts)] = ensemble.entry_value[entries]
        return values * ensemble.unit
