"""Take blocks of rows down the tops of trees in vectors, by the steps of `tops.py`."""

from typing import Any, Self

import numpy as np

from gputree.backends.cpu.native.intrinsics import at
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Bytes, Floats, Int32s, Ints, Struct
from gputree.backends.cpu.native.vectors import load, store, where
from gputree.backends.cpu.predict.sparse_rows import SparseColumns, SparseRows
from gputree.backends.cpu.predict.tops import (
    BLOCK_ROWS,
    LEVELS_PER_COLUMN,
    MISSING_RANK,
    RANKS_PER_COLUMN,
    Steps,
    Tops,
)
from gputree.backends.cpu.table.binning import BinFinder, BinScratch, find_bins
from gputree.backends.cpu.table.cells import Cells, dense_cells, first_at_least, read_column
from gputree.core.segments import owners, ranks_within, starts
from gputree.core.types import BYTE_VALUES, Array
from gputree.data.table import Table
from gputree.model.ensemble import Ensemble

_LANES = BLOCK_ROWS // 4
# A score stays in a register while so many values are added to it.
_TERMS_AT_ONCE = 4


class Descent(Struct):
    """As in `Steps`."""

    finder: BinFinder
    n_runs: int
    features: Ints
    is_category: Bytes
    first_columns: Ints
    first_bins: Bytes
    n_trees: int
    first_steps: Ints
    columns: Int32s
    operands: Bytes

    @classmethod
    def of(cls, steps: Steps) -> Self:
        return cls(
            finder=BinFinder.of(steps.runs.bins),
            n_runs=len(steps.runs.features),
            features=steps.runs.features,
            is_category=steps.runs.is_category.view(np.uint8),
            first_columns=steps.first_columns,
            first_bins=steps.first_bins,
            n_trees=len(steps.first_steps) - 1,
            first_steps=steps.first_steps,
            columns=steps.columns,
            operands=steps.operands,
        )


class DescendingRows(Struct):
    is_sparse: bool
    cells: Cells
    entries: SparseColumns
    scratch_space: BinScratch
    bins: Bytes  # of one run
    entry_bins: Bytes
    columns: Bytes  # (columns, BLOCK_ROWS)


class Terms(Struct):
    """What whole trees add to the scores: a table of values by slot, for each tree and each of its columns.

    They are sorted by column, and a column's are filled up with zeros to a multiple of `_TERMS_AT_ONCE`.
    """

    n_terms: int
    n_trees: int
    trees: Ints
    columns: Ints
    first_values: Ints
    values: Floats

    @classmethod
    def of(cls, ensemble: Ensemble, tops: Tops) -> Self:
        n_slots, leaf = tops.n_slots, owners(ensemble.entry_count)
        keys = ensemble.entry_column.astype(np.int64) * len(ensemble) + owners(n_slots)[leaf]
        is_term = np.bincount(keys) > 0
        columns, trees = np.divmod(np.flatnonzero(is_term), len(ensemble))
        # Adding -0.0 changes no number. The first table holds only that.
        first_values = BYTE_VALUES + starts(n_slots[trees])
        values = np.full(first_values[-1] + n_slots[trees[-1]], -0.0)
        term = (np.cumsum(is_term) - 1)[keys]
        values[first_values[term] + tops.end_slots[leaf]] = ensemble.walk.entry_value
        counts = np.bincount(columns)
        filled = counts + -counts % _TERMS_AT_ONCE
        places, listed = starts(filled)[columns] + ranks_within(counts), np.zeros((2, filled.sum()), np.int64)
        listed[:, places] = trees, first_values
        return cls(
            n_terms=filled.sum(),
            n_trees=len(ensemble),
            trees=listed[0],
            columns=owners(filled),
            first_values=listed[1],
            values=values,
        )


def find_slots(descent: Descent, table: Table, span: slice) -> Array:
    """(blocks, trees, BLOCK_ROWS)."""
    n_rows = span.stop - span.start
    rows = DescendingRows.scratch(
        scratch_space=BinScratch.scratch(**dict.fromkeys(BinScratch.kinds, BLOCK_ROWS + 1)),
        bins=BLOCK_ROWS,
        entry_bins=BLOCK_ROWS + 1,
        columns=len(descent.first_bins) * BLOCK_ROWS,
    )
    if table.is_sparse:
        rows.update(is_sparse=True, entries=SparseColumns.of(SparseRows.of(table, span)))
    else:
        rows.update(cells=dense_cells(table.read(span)))
    slots = np.empty((-(-n_rows // BLOCK_ROWS), descent.n_trees, BLOCK_ROWS), np.uint8)
    _find_slots(descent, rows, n_rows, slots)
    return slots


@routine
def _find_slots(descent: Descent, rows: DescendingRows, n_rows: int, slots: Bytes) -> None:
    for first in range(0, n_rows, BLOCK_ROWS):
        for run in range(descent.n_runs):
            _bin_run(descent, rows, run, first, min(BLOCK_ROWS, n_rows - first))
            _fill_columns(descent, rows, run)
        for tree in range(descent.n_trees):
            _descend(descent, rows.columns, tree, at(slots, first * descent.n_trees + tree * BLOCK_ROWS))


@inline
def _bin_run(descent: Descent, rows: DescendingRows, run: int, first_row: int, n_rows: int) -> None:
    cells, scratch, feature = rows.cells, rows.scratch_space, descent.features[run]
    if not rows.is_sparse:
        read_column(cells, first_row * cells.row_step + feature * cells.feature_step, n_rows, scratch.values)
        find_bins(descent.finder, scratch, run, n_rows, rows.bins, 1)
        return
    entries, count = rows.entries, 0
    end = entries.starts[feature + 1]
    first = first_at_least(entries.rows, entries.starts[feature], end, first_row)
    while first + count < end and entries.rows[first + count] < first_row + n_rows:
        scratch.values[count] = entries.values[first + count]
        count += 1
    scratch.values[count] = entries.fills[feature]
    find_bins(descent.finder, scratch, run, count + 1, rows.entry_bins, 1)
    store(rows.bins, load(rows.bins, BLOCK_ROWS) & 0 | rows.entry_bins[count])
    for entry in range(count):
        rows.bins[entries.rows[first + entry] - first_row] = rows.entry_bins[entry]


@inline
def _fill_columns(descent: Descent, rows: DescendingRows, run: int) -> None:
    missing_bin = descent.finder.offsets[run + 1] - descent.finder.offsets[run] - 1
    for column in range(descent.first_columns[run], descent.first_columns[run + 1]):
        first_bin = descent.first_bins[column]
        for row in range(0, BLOCK_ROWS, _LANES):
            bins = load(at(rows.bins, row), _LANES)
            if descent.is_category[run]:
                cells = where(bins - first_bin < LEVELS_PER_COLUMN, 1 << (bins - first_bin), bins & 0)
            else:
                ranks = np.minimum(np.maximum(bins, first_bin) - first_bin, RANKS_PER_COLUMN)
                cells = where(bins == missing_bin, MISSING_RANK, ranks)
            store(at(rows.columns, column * BLOCK_ROWS + row), cells)


@inline
def _descend(descent: Descent, columns: Bytes, tree: int, slots: Bytes) -> None:
    """As a single vector, the block would take more mask registers than there are."""
    a = b = c = d = load(slots, _LANES) & 0
    for step in range(descent.first_steps[tree], descent.first_steps[tree + 1]):
        operands, cells = at(descent.operands, 4 * step), at(columns, descent.columns[step] * BLOCK_ROWS)
        a = _step(a, operands, cells)
        b = _step(b, operands, at(cells, _LANES))
        c = _step(c, operands, at(cells, 2 * _LANES))
        d = _step(d, operands, at(cells, 3 * _LANES))
    store(slots, a)
    store(at(slots, _LANES), b)
    store(at(slots, 2 * _LANES), c)
    store(at(slots, 3 * _LANES), d)


@inline
def _step(slots: Any, operands: Bytes, cells: Bytes) -> Any:
    source, target, mask, limit = operands[0], operands[1], operands[2], operands[3]
    return where((load(cells, _LANES) & mask > limit) & (slots == source), target, slots)


@routine
def add_terms(terms: Terms, all_slots: Bytes, n_rows: int, n_columns: int, all_scores: Floats) -> None:
    """A column's values are added in the order of the trees, on which the rounding depends."""
    for first in range(0, n_rows, BLOCK_ROWS):
        slots = at(all_slots, first * terms.n_trees)
        for term in range(0, terms.n_terms, _TERMS_AT_ONCE):
            scores = at(all_scores, first * n_columns + terms.columns[term])
            a, b, c, d = (
                _term(terms, term, slots),
                _term(terms, term + 1, slots),
                _term(terms, term + 2, slots),
                _term(terms, term + 3, slots),
            )
            for row in range(min(BLOCK_ROWS, n_rows - first)):
                score = scores[row * n_columns]
                scores[row * n_columns] = (
                    score + _value(a, row) + _value(b, row) + _value(c, row) + _value(d, row)
                )


@inline
def _term(terms: Terms, term: int, slots: Bytes) -> tuple[Floats, Bytes]:
    return at(terms.values, terms.first_values[term]), at(slots, terms.trees[term] * BLOCK_ROWS)


@inline
def _value(term: tuple[Floats, Bytes], row: int) -> float:
    values, slots = term
    return values[slots[row]]
