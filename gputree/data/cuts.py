"""The cut-point rule: from a column's sorted sample to its bins, and from bins to thresholds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from gputree.core.thresholds import between, rounding_noise
from gputree.core.types import BYTE_VALUES, MAX_BINS, Array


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

    edges: Array  # (features, 256) float64, padded with NaN
    n_bins: Array
    lossless: Array

    def __post_init__(self) -> None:
        """Kernels index histograms with a cell's byte, and find that byte by a search of the edges."""
        is_padding = np.arange(BYTE_VALUES) >= self.n_bins[:, None]
        if self.n_bins.max(initial=0) > MAX_BINS or not np.array_equal(np.isnan(self.edges), is_padding):
            raise RuntimeError("A column's edges do not match its number of bins. This is a bug in gputree.")

    @classmethod
    def of(cls, columns: list[ColumnCuts]) -> Self:
        edges, next_lowest = np.full((2, len(columns), BYTE_VALUES), np.nan)
        n_bins = np.array([len(column.highest) for column in columns], np.int64)
        for index, column in enumerate(columns):
            edges[index, : n_bins[index]] = column.highest
            if column.counts is None:
                next_lowest[index, : n_bins[index] - 1] = column.lowest[1:]
                edges[index, n_bins[index] - 1] = np.inf
        is_cut = ~np.isnan(next_lowest)
        low, high = edges[is_cut], next_lowest[is_cut]
        with np.errstate(invalid="ignore", over="ignore"):
            edges[is_cut] = between(low, high, leeway=high / 4 - low / 4)
        return cls(edges, n_bins, np.array([column.counts is not None for column in columns]))

    def __getitem__(self, features: Array) -> "Bins":
        return Bins(self.edges[features], self.n_bins[features], self.lossless[features])

    @cached_property
    def offsets(self) -> Array:
        """Each feature's first histogram slot, and last the number of slots."""
        return np.concatenate([[0], np.cumsum(self.n_bins + 1)])

    def thresholds(self, feature: Array, left_bin: Array, right_bin: Array) -> Array:
        """The threshold between two occupied bins."""
        threshold, lossless = self.edges[feature, (left_bin + right_bin - 1) // 2], self.lossless[feature]
        low, high = (self.edges[feature[lossless], bin_[lossless]] for bin_ in (left_bin, right_bin))
        with np.errstate(invalid="ignore", over="ignore"):
            threshold[lossless] = between(low, high, rounding_noise(low, high))
        threshold[right_bin == self.n_bins[feature]] = np.inf  # only missing values go right
        return threshold

    def last_left_bins(self, feature: Array, threshold: Array) -> Array:
        """With these, bytes route every row of the table as its raw values do."""
        last_left_bin = np.zeros(len(feature), np.int64)
        for step in (128, 64, 32, 16, 8, 4, 2, 1):
            last_left_bin += step * (self.edges[feature, last_left_bin + step] <= threshold)
        return last_left_bin


class SparseSample:
    """Stands in for a sorted sample without NaN, whose run of fills it holds only once."""

    def __init__(self, entries: Array, fill: float, n_fills: int) -> None:
        self.stored = np.sort(entries[entries == entries])
        self._place, self._n_more = self.stored.searchsorted(fill), 0
        if n_fills and fill == fill:
            around = self.stored[: self._place], [fill], self.stored[self._place :]
            self.stored, self._n_more = np.concatenate(around), n_fills - 1

    def __len__(self) -> int:
        return len(self.stored) + self._n_more

    def __getitem__(self, chosen: Array | slice) -> Array:
        places = np.arange(*chosen.indices(len(self))) if isinstance(chosen, slice) else chosen % len(self)
        return self.stored[places - np.minimum(np.maximum(places - self._place, 0), self._n_more)]

    def searchsorted(self, values: Array, side: Any = "left") -> Array:
        places = self.stored.searchsorted(values, side)
        return places + self._n_more * (places > self._place)

    def without(self, known: Array) -> Array:
        counts = np.ones(len(self.stored), int)
        counts[self._place : self._place + 1] += self._n_more
        return np.repeat(self.stored, counts * ~np.isin(self.stored, known))


Sample = Array | SparseSample


def cut_column(sample: Sample, max_bins: int) -> ColumnCuts:
    """Cut a column, given its sorted sample with any NaN last."""
    if isinstance(sample, np.ndarray) and len(sample) and sample[-1] != sample[-1]:
        sample = sample[: sample.searchsorted(sample[-1])]
    stored = sample.stored if isinstance(sample, SparseSample) else sample
    is_first = np.ones(len(stored), bool)
    np.not_equal(stored[1:], stored[:-1], out=is_first[1:])
    if np.count_nonzero(is_first) <= max_bins:
        values = stored[is_first.nonzero()[0]]
        return ColumnCuts(values, values, sample.searchsorted(values, "right") - sample.searchsorted(values))
    starts = _bin_starts(sample, max_bins)
    return ColumnCuts(sample[np.append(starts, 0) - 1], sample[np.append(0, starts)])


def cut_again(column: ColumnCuts, more_values: Sample, max_bins: int) -> ColumnCuts:
    """Cut a lossless column anew, after adding to its sample those values that it lacks."""
    assert column.counts is not None
    if isinstance(more_values, SparseSample):
        lacking = more_values.without(column.highest)
    else:
        lacking = more_values[~np.isin(more_values, column.highest) & ~np.isnan(more_values)]
    values, places = np.unique(np.concatenate([column.highest, lacking]), return_inverse=True)
    counts = np.bincount(places)
    counts[places[: len(column.counts)]] = column.counts
    if len(values) <= max_bins:
        return ColumnCuts(values, values, counts)
    return cut_column(np.repeat(values, counts), max_bins)


def _bin_starts(sample: Sample, max_bins: int) -> Array:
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


def _heavy_runs(sample: Sample, max_bins: int) -> tuple[Array, Array]:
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
