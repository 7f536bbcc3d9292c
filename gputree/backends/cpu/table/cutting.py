"""The cut-point rule of data/cuts.py, for many columns in one call.

It works on runs of equal values, so a sparse column's fill is one run like any other.
"""

import numpy as np

from gputree.backends.cpu.native.intrinsics import Pointer, at, prefetch
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Bytes, Floats, Ints, Key, Struct
from gputree.backends.cpu.table.cells import Cells, dense_cells, float_at
from gputree.backends.numpy import binning as reference
from gputree.core.hashing import largest_sampled_key, mix, sample_halvings
from gputree.core.threads import map_on_threads
from gputree.core.thresholds import between, cut_leeway
from gputree.core.types import KEY, Array
from gputree.data.cuts import Bins
from gputree.data.table import Table, spans

SAMPLING_TASK_ROWS = 1 << 17
PREFETCH_ROWS = 24


class Cutting(Struct):
    # Column after column: the sorted values with any NaN last, and a value that so many more cells hold.
    sample: Cells
    starts: Ints
    fills: Floats
    n_fills: Ints
    max_bins: int
    # One column's runs.
    values: Floats
    lengths: Ints
    begins_bin: Bytes
    heavy_runs: Ints
    # As in `Bins`.
    edges: Floats
    n_bins: Ints
    lossless: Bytes


def sampled_rows(n_rows: int, n_threads: int) -> Array:
    if not sample_halvings(n_rows):
        return np.arange(n_rows)

    def sample(span: slice) -> Array:
        rows = np.empty(span.stop - span.start, np.int64)
        return rows[
            : _list_sampled_rows(span.start, span.stop, int(largest_sampled_key(n_rows)), rows)
        ].copy()

    return np.concatenate(map_on_threads(sample, spans(n_rows, SAMPLING_TASK_ROWS), n_threads))


def cut_columns(sample: Table, max_bins: int, n_threads: int) -> Bins:
    def cut_group(group: Table) -> Bins:
        columns, none = _gather_columns(group), np.zeros(group.n_features, np.int64)
        columns.sort()
        return cut_sorted(
            columns.ravel(), np.arange(len(none) + 1) * group.n_rows, none * 0.0, none, max_bins
        )

    return Bins.joined(map_on_threads(cut_group, reference.column_groups(sample, n_threads), n_threads))


def cut_sorted(values: Array, starts: Array, fills: Array, n_fills: Array, max_bins: int) -> Bins:
    """The arguments are as in `Cutting`."""
    most_runs = np.diff(starts) + 1
    cutting = Cutting.scratch(
        sample=dense_cells(values[:, None]),
        starts=starts,
        fills=fills,
        n_fills=n_fills,
        max_bins=max_bins,
        **dict.fromkeys(["values", "lengths", "begins_bin"], most_runs.max() + 1),
        heavy_runs=max_bins,
        edges=(np.minimum(most_runs, max_bins) + 1).sum(),
        n_bins=len(fills),
        lossless=len(fills),
    )
    n_edges = _cut_columns(cutting, len(fills))
    return Bins(cutting.edges[:n_edges], cutting.n_bins, cutting.lossless.view(bool))


def is_readable_in_place(table: Table) -> bool:
    """Whether its source is an array of its float type, row after row."""
    if not isinstance(table.source, np.ndarray) or table.by_column or table.source.dtype != table.float_type:
        return False
    return table.source.flags.c_contiguous and table.source.flags.aligned


def _gather_columns(part: Table) -> Array:
    """A copy of shape (features, rows). The rows of a float array lie far apart, and are prefetched."""
    if not is_readable_in_place(part):
        return reference.gather_columns(part)
    rows, features = (
        np.arange(length) if own is None else np.ascontiguousarray(own, np.int64)
        for own, length in ((part.rows, part.n_rows), (part.features, part.n_features))
    )
    columns = np.empty((part.n_features, part.n_rows), part.float_type)
    _gather(dense_cells(part.source), rows, len(rows), features, len(features), dense_cells(columns))
    return columns


@routine
def _list_sampled_rows(first: int, end: int, largest_key: Key, rows: Ints) -> int:
    n_found = 0
    for row in range(first, end):
        rows[n_found] = row
        n_found += mix(KEY(row)) <= largest_key
    return n_found


@routine
def _gather(cells: Cells, rows: Ints, n_rows: int, features: Ints, n_features: int, columns: Cells) -> None:
    for position in range(n_rows):
        start, coming = (
            rows[position] * cells.row_step,
            rows[min(position + PREFETCH_ROWS, n_rows - 1)] * cells.row_step,
        )
        if cells.is_narrow:
            _copy_row(cells.narrow, start, coming, features, n_features, at(columns.narrow, position), n_rows)
        else:
            _copy_row(cells.wide, start, coming, features, n_features, at(columns.wide, position), n_rows)


@inline
def _copy_row(
    floats: Pointer, start: int, coming: int, features: Pointer, n_features: int, copy: Pointer, step: int
) -> None:
    prefetch(at(floats, coming + features[0]))
    prefetch(at(floats, coming + features[n_features - 1]))
    for index in range(n_features):
        copy[index * step] = floats[start + features[index]]


@routine
def _cut_columns(cutting: Cutting, n_columns: int) -> int:
    """Returns the number of edges."""
    values, n_edges = cutting.values, 0
    for column in range(n_columns):
        n_runs, edges = _list_runs(cutting, column), at(cutting.edges, n_edges)
        cutting.lossless[column] = n_runs <= cutting.max_bins
        if n_runs <= cutting.max_bins:
            n_bins = n_runs
            for run in range(n_runs):
                edges[run] = values[run]
        else:
            _mark_bins(cutting, n_runs)
            n_bins = 1
            for run in range(1, n_runs):
                cutting.lengths[n_bins - 1] = run
                n_bins += cutting.begins_bin[run]
            for bin_ in range(n_bins - 1):
                low, high = values[cutting.lengths[bin_] - 1], values[cutting.lengths[bin_]]
                edges[bin_] = between(low, high, cut_leeway(low, high))
            edges[n_bins - 1] = np.inf
        edges[n_bins] = np.nan
        cutting.n_bins[column] = n_bins
        n_edges += n_bins + 1
    return n_edges


@routine
def _list_runs(cutting: Cutting, column: int) -> int:
    """Fill `values` and `lengths`, and return their number."""
    values, lengths = cutting.values, cutting.lengths
    fill = cutting.fills[column]
    n_fills = cutting.n_fills[column] if fill == fill else 0
    place, end = cutting.starts[column], cutting.starts[column + 1]
    n_runs, length, last = 0, 0, np.nan
    while True:
        value, count = float_at(cutting.sample, place) if place < end else np.nan, 1
        if n_fills and not value < fill:
            value, count, n_fills = fill, n_fills, 0
        elif value == value:
            place += 1
        else:
            return n_runs
        is_new = value != last
        n_runs += is_new
        length = count + length * (not is_new)
        values[n_runs - 1], lengths[n_runs - 1], last = value, length, value


@routine
def _mark_bins(cutting: Cutting, n_runs: int) -> None:
    """Fill `begins_bin`. Heavy runs get a bin each, and the other bins divide the light rows evenly."""
    lengths, begins_bin, heavy_runs = cutting.lengths, cutting.begins_bin, cutting.heavy_runs
    n_light_rows = longest = 0
    for run in range(n_runs):
        n_light_rows += lengths[run]
        longest = max(longest, lengths[run])
        begins_bin[run] = 0
    # A run is heavy if it is longer than a fair bin of the rows left by the other such runs.
    n_heavy, most_light = 0, longest
    while True:
        fair = n_light_rows // (cutting.max_bins - n_heavy)
        if fair >= most_light:
            break
        for run in range(n_runs):
            if fair < lengths[run] <= most_light:
                heavy_runs[n_heavy] = run
                n_heavy += 1
                n_light_rows -= lengths[run]
        most_light = fair

    n_parts = cutting.max_bins - _fence_heavy_runs(cutting, n_heavy, n_runs)
    part, n_passed, next_rank = 1, 0, n_light_rows // n_parts
    for run in range(n_runs):
        n_passed += lengths[run] if lengths[run] <= most_light else 0
        while next_rank < n_passed:
            begins_bin[run] = 1
            part += 1
            next_rank = part * n_light_rows // n_parts


@inline
def _fence_heavy_runs(cutting: Cutting, n_heavy: int, n_runs: int) -> int:
    """The heaviest first, as far as the bins allow. Returns the number of fences."""
    lengths, heavy_runs, n_fences = cutting.lengths, cutting.heavy_runs, 0
    for n_left in range(n_heavy, 0, -1):
        best = 0
        for index in range(1, n_left):
            lead = lengths[heavy_runs[index]] - lengths[heavy_runs[best]]
            if lead > 0 or (lead == 0 and heavy_runs[index] < heavy_runs[best]):
                best = index
        run, heavy_runs[best] = heavy_runs[best], heavy_runs[n_left - 1]
        for fence in range(max(run, 1), min(run + 2, n_runs)):
            if n_fences < cutting.max_bins - 1 and not cutting.begins_bin[fence]:
                cutting.begins_bin[fence] = 1
                n_fences += 1
    return n_fences
