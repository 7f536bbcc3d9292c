"""The cut-point rule: from a column's sorted sample to its bins, and from bins to thresholds."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gputree.core.types import BYTE_VALUES, Array


class ColumnCuts(NamedTuple):
    """Bin i holds the values above `edges[i - 1]`, up to and including `edges[i]`."""

    edges: Array
    # Set when every value has a bin of its own: the edges are then the values, seen this often.
    counts: Array | None = None


@dataclass(frozen=True)
class Bins:
    """The bins of every column. A column's missing values take the byte after its last bin."""

    edges: Array  # (features, 256) float64, padded with NaN
    n_bins: Array
    lossless: Array

    @classmethod
    def of(cls, columns: list[ColumnCuts]) -> Self:
        edges = np.full((len(columns), BYTE_VALUES), np.nan)
        for padded, column in zip(edges, columns, strict=True):
            padded[: len(column.edges)] = column.edges
        n_bins = np.array([len(column.edges) for column in columns], np.int64)
        return cls(edges, n_bins, np.array([column.counts is not None for column in columns]))

    def __getitem__(self, features: Array) -> "Bins":
        return Bins(self.edges[features], self.n_bins[features], self.lossless[features])

    @cached_property
    def offsets(self) -> Array:
        """Each feature's first histogram slot, and last the number of slots."""
        return np.concatenate([[0], np.cumsum(self.n_bins + 1)])

    def thresholds(self, feature: Array, left_bin: Array, right_bin: Array) -> tuple[Array, Array]:
        """The threshold between two occupied bins, and the last bin that it sends left.

        The bin follows from the threshold, so bytes and raw values route every row alike.
        """
        threshold = np.where(
            self.lossless[feature],
            between(self.edges[feature, left_bin], self.edges[feature, right_bin]),
            self.edges[feature, (left_bin + right_bin - 1) // 2],
        )
        threshold[right_bin == self.n_bins[feature]] = np.inf  # only missing values go right
        last_left_bin = np.zeros_like(left_bin)
        for step in (128, 64, 32, 16, 8, 4, 2, 1):
            last_left_bin += step * (self.edges[feature, last_left_bin + step] <= threshold)
        return threshold, last_left_bin


def between(low: Array, high: Array) -> Array:
    """The midpoint if it lies in [low, high), else low."""
    with np.errstate(invalid="ignore"):
        middle = low / 2 + high / 2
    return np.where((low <= middle) & (middle < high), middle, low) + 0.0  # the sum turns -0.0 into 0.0


def cut_column(sample: Array, max_bins: int) -> ColumnCuts:
    """Cut a column, given its sorted sample with any NaN last."""
    sample = sample[: np.searchsorted(sample, sample.dtype.type(np.nan))]
    is_first = np.ones(len(sample), bool)
    np.not_equal(sample[1:], sample[:-1], out=is_first[1:])
    if np.count_nonzero(is_first) <= max_bins:
        starts = np.flatnonzero(is_first)
        return ColumnCuts(sample[starts].astype(np.float64), np.diff(starts, append=len(sample)))
    starts = _bin_starts(sample, max_bins)
    cuts = between(sample[starts - 1].astype(np.float64), sample[starts].astype(np.float64))
    return ColumnCuts(np.append(cuts, np.inf))


def cut_again(column: ColumnCuts, more_values: Array, max_bins: int) -> ColumnCuts:
    """Cut a lossless column anew, after adding to its sample those values that it lacks."""
    assert column.counts is not None
    lacking = more_values[~np.isin(more_values, column.edges)]
    return cut_column(np.sort(np.concatenate([np.repeat(column.edges, column.counts), lacking])), max_bins)


def _bin_starts(sample: Array, max_bins: int) -> Array:
    """Where in the sample the bins after the first begin. Heavy values get a bin each."""
    heavy_starts, heavy_lengths = _heavy_runs(sample, max_bins)
    heaviest_first = np.argsort(-heavy_lengths, kind="stable")
    fences = np.column_stack([heavy_starts, heavy_starts + heavy_lengths])[heaviest_first].ravel()
    inner_fences = [fence for fence in dict.fromkeys(fences.tolist()) if 0 < fence < len(sample)]
    fences = np.array(inner_fences[: max_bins - 1], np.int64)
    quantiles = sample[_light_quantiles(len(sample), heavy_starts, heavy_lengths, max_bins - len(fences))]
    starts = np.union1d(fences, np.searchsorted(sample, quantiles))
    return starts[starts > 0]


def _heavy_runs(sample: Array, max_bins: int) -> tuple[Array, Array]:
    """Runs of one value that are longer than a fair bin of the rows left by the other such runs."""
    starts = lengths = np.empty(0, np.int64)
    while True:
        n_light_rows, n_light_bins = len(sample) - lengths.sum(), max_bins - len(starts)
        # A run longer than the distance between quantiles must hold one of them.
        probes = np.unique(sample[_light_quantiles(len(sample), starts, lengths, n_light_bins)])
        probe_starts = np.searchsorted(sample, probes)
        probe_lengths = np.searchsorted(sample, probes, "right") - probe_starts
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
