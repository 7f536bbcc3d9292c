"""The cut-point rule: from a column's sorted sample to its bins, and from bins to thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gputree.core import segments
from gputree.core.segments import ranges, ranks_within
from gputree.core.thresholds import between, cut_leeway, rounding_noise
from gputree.core.types import MAX_BINS, Array


class ColumnCuts(NamedTuple):
    """A column's bins, by the values that its sample has in them."""

    highest: Array
    lowest: Array
    counts: Array | None = None  # set when every value has a bin of its own


@dataclass(frozen=True)
class Bins:
    """The bins of every column. Bin i holds the values above edge i - 1, up to and including edge i.

    A lossless column's edges are its values. Missing values take the byte after a column's last bin.
    """

    edges: Array  # float64, column after column; the missing bin's is NaN
    n_bins: Array
    lossless: Array

    def __post_init__(self) -> None:
        """Kernels index histograms with a cell's byte, and find that byte by a search of the edges."""
        is_matching = len(self.edges) == self.offsets[-1] and np.array_equal(
            np.flatnonzero(np.isnan(self.edges)), self.offsets[1:] - 1
        )
        if self.n_bins.max(initial=0) > MAX_BINS or not is_matching:
            raise RuntimeError("A column's edges do not match its number of bins. This is a bug in gputree.")

    @classmethod
    def of(cls, columns: list[ColumnCuts]) -> Self:
        n_bins = np.array([len(column.highest) for column in columns], np.int64)
        edges, next_lowest = np.full((2, (n_bins + 1).sum()), np.nan)
        for first, column in zip(segments.starts(n_bins + 1), columns, strict=True):
            end = first + len(column.highest)
            edges[first:end] = column.highest
            if column.counts is None:
                next_lowest[first : end - 1] = column.lowest[1:]
                edges[end - 1] = np.inf
        is_cut = ~np.isnan(next_lowest)
        low, high = edges[is_cut], next_lowest[is_cut]
        with np.errstate(invalid="ignore", over="ignore"):
            edges[is_cut] = between(low, high, cut_leeway(low, high))
        return cls(edges, n_bins, np.array([column.counts is not None for column in columns], bool))

    @classmethod
    def of_codes(cls, n_bins: Array) -> Self:
        """For columns that hold their bins already, as categories do."""
        edges = ranks_within(n_bins + 1).astype(np.float64)
        edges[np.cumsum(n_bins + 1) - 1] = np.nan
        return cls(edges, n_bins.astype(np.int64), np.ones(len(n_bins), bool))

    @classmethod
    def joined(cls, parts: Sequence["Bins"]) -> Self:
        return cls(*(np.concatenate([getattr(part, own.name) for part in parts]) for own in fields(cls)))

    def __len__(self) -> int:
        return len(self.n_bins)

    def __getitem__(self, features: Array) -> "Bins":
        if np.array_equal(features, np.arange(len(self))):
            return self
        edges = self.edges[ranges(self.offsets[features], self.n_bins[features] + 1)]
        return Bins(edges, self.n_bins[features], self.lossless[features])

    def with_columns(self, features: Array, others: "Bins") -> "Bins":
        """With others in the place of some features'."""
        if len(features) == len(self):
            return others
        source = np.arange(len(self))
        source[features] = len(self) + np.arange(len(others))
        return Bins.joined([self, others])[source]

    @cached_property
    def offsets(self) -> Array:
        """Each feature's first edge and first histogram slot, and last the number of those."""
        return np.concatenate([[0], np.cumsum(self.n_bins + 1)])

    def thresholds(self, feature: Array, left_bin: Array, right_bin: Array) -> Array:
        """The threshold between two occupied bins."""
        first, lossless = self.offsets[feature], self.lossless[feature]
        threshold = self.edges[first + (left_bin + right_bin - 1) // 2]
        low, high = (self.edges[(first + bin_)[lossless]] for bin_ in (left_bin, right_bin))
        with np.errstate(invalid="ignore", over="ignore"):
            threshold[lossless] = between(low, high, rounding_noise(low, high))
        threshold[right_bin == self.n_bins[feature]] = np.inf  # only missing values go right
        return threshold

    def last_left_bins(self, feature: Array, threshold: Array) -> Array:
        """With these, bytes route every row of the table as its raw values do."""
        first, last_left_bin = self.offsets[feature], np.zeros(len(feature), np.int64)
        for step in (128, 64, 32, 16, 8, 4, 2, 1):
            tried = np.minimum(last_left_bin + step, self.n_bins[feature])
            last_left_bin += step * (self.edges[first + tried] <= threshold)
        return last_left_bin


def cut_column(sample: Array, max_bins: int) -> ColumnCuts:
    """Cut a column, given its sorted sample with any NaN last."""
    if len(sample) and sample[-1] != sample[-1]:
        sample = sample[: sample.searchsorted(sample[-1])]
    is_first = np.ones(len(sample), bool)
    np.not_equal(sample[1:], sample[:-1], out=is_first[1:])
    if np.count_nonzero(is_first) <= max_bins:
        firsts = np.flatnonzero(is_first)
        return ColumnCuts(sample[firsts], sample[firsts], np.diff(firsts, append=len(sample)))
    firsts = _bin_starts(sample, max_bins)
    return ColumnCuts(sample[np.append(firsts, 0) - 1], sample[np.append(0, firsts)])


def cut_again(column: ColumnCuts, more_values: Array, max_bins: int) -> ColumnCuts:
    """Cut a lossless column anew, after adding to its sample those values that it lacks."""
    assert column.counts is not None
    lacking = more_values[~np.isin(more_values, column.highest) & ~np.isnan(more_values)]
    values, places = np.unique(np.concatenate([column.highest, lacking]), return_inverse=True)
    counts = np.bincount(places)
    counts[places[: len(column.counts)]] = column.counts
    if len(values) <= max_bins:
        return ColumnCuts(values, values, counts)
    return cut_column(np.repeat(values, counts), max_bins)


def _bin_starts(sample: Array, max_bins: int) -> Array:
    """Where in the sample the bins after the first begin. Heavy values get a bin each."""
    heavy_starts, heavy_lengths = _heavy_runs(sample, max_bins)
    if not len(heavy_starts):
        starts = _distinct(sample.searchsorted(sample[np.arange(max_bins) * len(sample) // max_bins]))
        return starts[1:]
    heaviest_first = np.argsort(-heavy_lengths, kind="stable")
    fences = np.column_stack([heavy_starts, heavy_starts + heavy_lengths])[heaviest_first].ravel()
    inner_fences = [fence for fence in dict.fromkeys(fences.tolist()) if 0 < fence < len(sample)]
    fences = np.array(inner_fences[: max_bins - 1], np.int64)
    parts = _light_quantiles(len(sample), heavy_starts, heavy_lengths, max_bins - len(fences))
    # The first part begins the sample or follows a heavy run, so it has no claim to a start of its own.
    starts = np.union1d(fences, sample.searchsorted(sample[parts[1:]]))
    return starts[starts > 0]


def _heavy_runs(sample: Array, max_bins: int) -> tuple[Array, Array]:
    """Runs of one value that are longer than a fair bin of the rows left by the other such runs."""
    starts = lengths = np.empty(0, np.int64)
    # Such a run would hold two neighbours among values that are half a bin apart.
    if (step := len(sample) // (2 * max_bins)) and (sample[step::step] != sample[:-step:step]).all():
        return starts, lengths
    while True:
        n_light_rows, n_light_bins = len(sample) - lengths.sum(), max_bins - len(starts)
        # A run longer than the distance between quantiles must hold one of them.
        probes = _distinct(sample[_light_quantiles(len(sample), starts, lengths, n_light_bins)])
        probe_starts = sample.searchsorted(probes)
        probe_lengths = sample.searchsorted(probes, "right") - probe_starts
        heavy = probe_lengths * n_light_bins > n_light_rows
        if not heavy.any():
            return starts, lengths
        starts, lengths = np.append(starts, probe_starts[heavy]), np.append(lengths, probe_lengths[heavy])
        order = np.argsort(starts)
        starts, lengths = starts[order], lengths[order]


def _light_quantiles(n_rows: int, heavy_starts: Array, heavy_lengths: Array, n_parts: int) -> Array:
    """The positions at which equal parts of the rows outside the heavy runs begin."""
    skipped = np.concatenate([[0], np.cumsum(heavy_lengths)])
    ranks = np.arange(n_parts) * (n_rows - skipped[-1]) // n_parts
    return ranks + skipped[np.searchsorted(heavy_starts - skipped[:-1], ranks, "right")]


def _distinct(ascending: Array) -> Array:
    return ascending[np.concatenate([[True], ascending[1:] != ascending[:-1]])]
