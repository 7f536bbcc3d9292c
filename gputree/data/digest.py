"""A number by which a model knows its training rows again.

It adds up a hash of each cell and its place: in a small table for all rows, and in a large one for a sample.
A score flatters only by the share of rows that have moved, and a share that the sample misses is tiny.
`digest_cells` in `kernels/outcomes.cu` is its twin.
"""

from typing import NamedTuple

import numpy as np

from gputree.core.hashing import draw, mix
from gputree.core.quantiles import ordered_keys
from gputree.core.types import KEY, Array
from gputree.data.table import Table

MAX_CELLS, MAX_FEATURES = 1 << 15, 32


class Sample(NamedTuple):
    """Rows that are evenly spread from a table's first to its last."""

    n_rows: int
    features: Array
    salt: int  # tells the cells of `X` from those of `y`

    def rows(self, n_table_rows: int) -> Array:
        return np.arange(self.n_rows) * (n_table_rows - 1) // max(self.n_rows - 1, 1)


def samples_of(n_rows: int, n_features: int) -> tuple[Sample, Sample]:
    """Of `X` and of `y`. In a table that is sorted by class, only `X` shows that rows have moved."""
    n_taken = min(n_features, MAX_FEATURES)
    return (
        Sample(min(n_rows, MAX_CELLS // n_taken), np.arange(n_taken) * n_features // n_taken, 0),
        Sample(min(n_rows, MAX_CELLS), np.arange(1), 1),
    )


def digest_of(table: Table, sample: Sample) -> int:
    """For a table on the host or in parts."""
    cells = table.take_rows(sample.rows(table.n_rows)).take_features(sample.features).read(slice(None))
    values = cells.astype(np.float64).ravel()
    keys = np.where(np.isnan(values), ~KEY(0), ordered_keys(values))
    return int(mix(keys ^ draw(np.array([sample.salt], KEY), np.arange(len(keys), dtype=KEY))).sum())
