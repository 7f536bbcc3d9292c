"""Take blocks of rows down trees in vectors: bin their cells, take the steps, and add up the leaves.

On a Zen 5 core that is 25 times as fast as walking with 1,000 trees of depth 6, and 4 times with 50 trees of
500 leaves.
"""

from typing import Any, Self

import numpy as np

from gputree.backends.cpu.native.intrinsics import at, prefetch_for_later
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import RareRoutines, routine
from gputree.backends.cpu.native.structs import Bytes, Floats, Int32s, Ints, Struct, aligned_zeros
from gputree.backends.cpu.native.vectors import load, store, where
from gputree.backends.cpu.predict.pieces import Pieces
from gputree.backends.cpu.predict.sparse_rows import SparseColumns, SparseRows
from gputree.backends.cpu.predict.steps import LEVELS_PER_COLUMN, MISSING_RANK, RANKS_PER_COLUMN, steps_of
from gputree.backends.cpu.table.binning import BinFinder, BinScratch, find_bins
from gputree.backends.cpu.table.cells import Cells, dense_cells, first_at_least, read_column
from gputree.core.segments import owners, ranks_within, starts
from gputree.core.types import BYTE_VALUES, Array
from gputree.data.table import Table
from gputree.model.ensemble import Ensemble

# A step waits for the one before, so it needs several registers of rows to keep the processor busy.
BLOCK_ROWS = 512
_LANES = BLOCK_ROWS // 4
# A score stays in a register while so many values are added to it.
_TERMS_AT_ONCE = 4
# Vector leaves are added so many outputs at a time.
OUTPUT_LANES = 8

FOR_VECTOR_TERMS = RareRoutines()


class Descent(Struct):
    # As in `Steps`.
    n_runs: int
    features: Ints
    is_category: Bytes
    finder: BinFinder
    first_columns: Ints
    first_bins: Bytes
    n_pieces: int
    first_steps: Ints
    columns: Int32s
    operands: Bytes
    # A term is what a piece adds to one column of the scores, by slot. They are sorted by column.
    # With vector leaves, a term's column and each of its values stand for OUTPUT_LANES of them.
    has_vector_terms: bool
    n_terms: int
    term_pieces: Ints
    term_columns: Ints
    first_values: Ints
    values: Floats

    @classmethod
    def of(cls, ensemble: Ensemble, pieces: Pieces) -> Self:
        FOR_VECTOR_TERMS.link_if(ensemble.has_vector_leaves)
        steps = steps_of(ensemble, pieces)._asdict()
        steps |= {
            "finder": BinFinder.of(steps.pop("bins")),
            "is_category": steps["is_category"].view(np.uint8),
        }
        counts = {"n_runs": len(steps["features"]), "n_pieces": len(pieces.n_splits)}
        return cls(**counts, **steps, **_terms(ensemble, pieces))


class DescendingRows(Struct):
    is_sparse: bool
    cells: Cells
    entries: SparseColumns
    # For one block.
    scratch_space: BinScratch
    bins: Bytes  # of one run
    entry_bins: Bytes
    columns: Bytes  # (columns, BLOCK_ROWS)
    slots: Bytes  # (pieces, BLOCK_ROWS)
    vector_scores: Floats  # (BLOCK_ROWS, OUTPUT_LANES)


def _terms(ensemble: Ensemble, pieces: Pieces) -> dict[str, Any]:
    """Adding -0.0 changes no number. It is the value of slots without one, and of terms that only fill up."""
    n_slots, leaf = pieces.n_splits + 1, owners(ensemble.entry_count)
    n_lanes = OUTPUT_LANES if ensemble.has_vector_leaves else 1
    entry_column, entry_lane = np.divmod(ensemble.entry_column, n_lanes)
    keys = entry_column.astype(np.int64) * len(n_slots) + pieces.leaf_pieces[leaf]
    is_term = np.bincount(keys) > 0
    column, piece = np.divmod(np.flatnonzero(is_term), len(n_slots))
    first_values = BYTE_VALUES + starts(n_slots[piece])
    values = aligned_zeros((BYTE_VALUES + n_slots[piece].sum()) * n_lanes, np.float64).reshape(-1, n_lanes)
    values[:], term = -0.0, (np.cumsum(is_term) - 1)[keys]
    values[first_values[term] + pieces.leaf_slots[leaf], entry_lane] = ensemble.entry_value * ensemble.unit
    counts = np.bincount(column)
    filled = counts + -counts % _TERMS_AT_ONCE
    listed = np.zeros((2, filled.sum()), np.int64)
    listed[:, starts(filled)[column] + ranks_within(counts)] = piece, first_values * n_lanes
    return {
        "has_vector_terms": n_lanes > 1,
        "n_terms": listed.shape[1],
        "term_pieces": listed[0],
        "term_columns": owners(filled),
        "first_values": listed[1],
        "values": values,
    }


def add_by_descent(descent: Descent, table: Table, span: slice, scores: Array) -> None:
    rows = DescendingRows.scratch(
        scratch_space=BinScratch.scratch(**dict.fromkeys(BinScratch.kinds, BLOCK_ROWS + 1)),
        bins=BLOCK_ROWS,
        entry_bins=BLOCK_ROWS + 1,
        columns=len(descent.first_bins) * BLOCK_ROWS,
        slots=descent.n_pieces * BLOCK_ROWS,
        vector_scores=BLOCK_ROWS * OUTPUT_LANES * descent.has_vector_terms,
    )
    if table.is_sparse:
        rows.update(is_sparse=True, entries=SparseColumns.of(SparseRows.of(table, span)))
    else:
        rows.update(cells=dense_cells(table.read(span)))
    _add_blocks(descent, rows, *scores.shape, scores)


@routine
def _add_blocks(descent: Descent, rows: DescendingRows, n_rows: int, n_columns: int, scores: Floats) -> None:
    for first in range(0, n_rows, BLOCK_ROWS):
        count = min(BLOCK_ROWS, n_rows - first)
        for run in range(descent.n_runs):
            _bin_run(descent, rows, run, first, count)
            _fill_columns(descent, rows, run)
        for piece in range(descent.n_pieces):
            _descend(descent, rows.columns, piece, at(rows.slots, piece * BLOCK_ROWS))
        if descent.has_vector_terms:
            _add_vector_terms(descent, rows, count, n_columns, at(scores, first * n_columns))
        else:
            _add_terms(descent, rows.slots, count, n_columns, at(scores, first * n_columns))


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
def _descend(descent: Descent, columns: Bytes, piece: int, slots: Bytes) -> None:
    """As a single vector, the block would take more mask registers than there are."""
    a = b = c = d = load(slots, _LANES) & 0
    for step in range(descent.first_steps[piece], descent.first_steps[piece + 1]):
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


@inline
def _add_terms(descent: Descent, slots: Bytes, n_rows: int, n_columns: int, all_scores: Floats) -> None:
    """A column's values are added in the order of the trees, on which the rounding depends."""
    for term in range(0, descent.n_terms, _TERMS_AT_ONCE):
        scores = at(all_scores, descent.term_columns[term])
        a, a_slots = _term(descent, term, slots)
        b, b_slots = _term(descent, term + 1, slots)
        c, c_slots = _term(descent, term + 2, slots)
        d, d_slots = _term(descent, term + 3, slots)
        for row in range(n_rows):
            score = scores[row * n_columns] + a[a_slots[row]] + b[b_slots[row]]
            scores[row * n_columns] = score + c[c_slots[row]] + d[d_slots[row]]


@FOR_VECTOR_TERMS.routine
def _add_vector_terms(
    descent: Descent, rows: DescendingRows, n_rows: int, n_columns: int, all_scores: Floats
) -> None:
    """Every group of columns has as many terms. Its scores are copied to whole vectors meanwhile."""
    vectors, n_each = rows.vector_scores, descent.n_terms // -(-n_columns // OUTPUT_LANES)
    for first_term in range(0, descent.n_terms, n_each):
        first_column = descent.term_columns[first_term] * OUTPUT_LANES
        scores, n_lanes = at(all_scores, first_column), min(n_columns - first_column, OUTPUT_LANES)
        for row in range(n_rows):
            for lane in range(n_lanes):
                vectors[row * OUTPUT_LANES + lane] = scores[row * n_columns + lane]
        for term in range(first_term, first_term + n_each, _TERMS_AT_ONCE):
            a, a_slots = _term(descent, term, rows.slots)
            b, b_slots = _term(descent, term + 1, rows.slots)
            c, c_slots = _term(descent, term + 2, rows.slots)
            d, d_slots = _term(descent, term + 3, rows.slots)
            for row in range(n_rows):
                prefetch_for_later(at(d, row * OUTPUT_LANES))  # the next terms' values follow
                vector = _vector(vectors, row) + _vector(a, a_slots[row]) + _vector(b, b_slots[row])
                vector = vector + _vector(c, c_slots[row]) + _vector(d, d_slots[row])
                store(at(vectors, row * OUTPUT_LANES), vector)
        for row in range(n_rows):
            for lane in range(n_lanes):
                scores[row * n_columns + lane] = vectors[row * OUTPUT_LANES + lane]


@inline
def _vector(vectors: Floats, index: int) -> Any:
    return load(at(vectors, index * OUTPUT_LANES), OUTPUT_LANES)


@inline
def _term(descent: Descent, term: int, slots: Bytes) -> tuple[Floats, Bytes]:
    return at(descent.values, descent.first_values[term]), at(slots, descent.term_pieces[term] * BLOCK_ROWS)
