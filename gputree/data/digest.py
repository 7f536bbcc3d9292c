"""A number by which a model knows its training rows again.

It adds up a hash of each cell and its place: in a small table for all rows, and in a large one for a sample.
`digest_cells` in `kernels/outcomes.cu` is its twin.
"""

from typing import NamedTuple

import numpy as np

from gputree.core.hashing import draw, mix
from gputree.core.quantiles import ordered_keys
from gputree.core.types import KEY, Array
from gputree.data.table import Table

MAX_CELLS, MAX_FEATURES = 1 << 15, 256


class Sample(NamedTuple):
    """Runs of rows, evenly spread from a table's first row to its last."""

    n_runs: int
    run_rows: int
    features: Array
    salt: int  # tells the cells of `X` from those of `y`

    def rows(self, n_rows: int) -> Array:
        starts = np.arange(self.n_runs) * (n_rows - self.run_rows) // max(self.n_runs - 1, 1)
        return (starts[:, None] + np.arange(self.run_rows)).ravel()


def samples_of(n_rows: int, n_features: int) -> tuple[Sample, Sample]:
    """Of `X`, whose few runs open few files, and of `y`, which is at hand and covers the rows between."""
    n_taken = min(n_features, MAX_FEATURES)

    def sample(n_runs: int, features: Array, salt: int) -> Sample:
        most_rows = MAX_CELLS // len(features)
        if n_rows <= most_rows:
            return Sample(1, n_rows, features, salt)
        return Sample(n_runs, most_rows // n_runs, features, salt)

    return sample(4, np.arange(n_taken) * n_features // n_taken, 0), sample(MAX_CELLS, np.arange(1), 1)


def digest_of(table: Table, sample: Sample) -> int:
    """For a table on the host or in parts."""
    cells = table.take_rows(sample.rows(table.n_rows)).take_features(sample.features).read(slice(None))
    values = cells.astype(np.float64).ravel()
    keys = np.where(np.isnan(values), ~KEY(0), ordered_keys(values))
    return int(mix(keys ^ draw(np.array([sample.salt], KEY), np.arange(len(keys), dtype=KEY))).sum())
