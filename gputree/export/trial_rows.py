"""Made-up rows that reach many of a model's leaves, since its training rows are not at hand."""

from itertools import islice

import numpy as np

from gputree.data.table import Table
from gputree.model.additive import Additive

N_ROWS, MIN_ROWS, MAX_CELLS = 256, 16, 1 << 22
N_TREES = 10  # whose thresholds are tried


class _Rows(Table):
    """scikit-learn's wrappers count the rows before they hand them on."""

    def __len__(self) -> int:
        return self.n_rows


def trial_rows(members: list[Additive]) -> Table:
    """Each cell is missing, on either side of a threshold, or a bin that every member has."""
    trees = [tree for tree, _ in islice(members[0].trees(), N_TREES)]
    features = np.concatenate([tree.feature for tree in trees])
    thresholds = np.concatenate([tree.threshold for tree in trees])
    n_features, rng = len(members[0].schema.features), np.random.default_rng(0)
    cells = np.full((np.clip(MAX_CELLS // n_features, MIN_ROWS, N_ROWS), n_features), np.nan)
    for index in np.unique(members[0].schema.owners[features[features >= 0]]).tolist():
        own = thresholds[(features == index) & np.isfinite(thresholds)]
        values = np.concatenate([[0.0], own, np.nextafter(own, np.inf)])
        if any(member.schema.is_categorical[index] for member in members):
            values = np.arange(min(member.schema.features[index].n_bins for member in members))
        cells[:, index] = rng.choice(np.append(values, np.nan), len(cells))
    return _Rows(cells, len(cells), n_features, cells.dtype)
