"""What an ensemble from a file must keep to, since the kernels read it through raw pointers."""

import numpy as np

from gputree.core.links import AVERAGE, N_LINKS
from gputree.core.segments import owners, ranks_within, starts
from gputree.core.types import Array
from gputree.model.ensemble import ENSEMBLE_FIELDS, Ensemble
from gputree.model.tree import UNDEFINED


def check_ensemble(ensemble: Ensemble, category_counts: Array, n_columns: int) -> None:
    """Raise unless prediction stays in bounds and ends. The arguments are those of `check_structure`."""
    count, is_split = ensemble.node_count, ensemble.feature != UNDEFINED
    if not (count.ndim == 1 and len(count) and (count > 0).all() and (count % 2).all()):
        raise ValueError("its trees do not have proper sizes")
    n_splits = int((count // 2).sum())
    lengths = {
        "tree": len(count),
        "node": count.sum(),
        "split": n_splits,
        "leaf": n_splits + len(count),
        "category": ensemble.category_count.sum(),
        "entry": ensemble.entry_count.sum(),
    }
    for name, array in ensemble.arrays.items():
        if array.shape != (n_columns if name == "baseline" else lengths[ENSEMBLE_FIELDS[name][1]],):
            raise ValueError(f"its array '{name}' has the wrong shape")
    if not (
        np.array_equal(np.bincount(owners(count), is_split), count // 2)
        and (ensemble.first_children > ranks_within(count))[is_split].all()
    ):
        raise ValueError("its nodes do not form trees")
    feature, by_category = ensemble.feature[is_split], ensemble.category_count > 0
    if ((feature < 0) | (feature >= len(category_counts))).any():
        raise ValueError("a node names a feature that the model lacks")
    if not (
        np.array_equal(ensemble.category_count, category_counts[feature])
        and max(ensemble.category_branch.max(initial=0), ensemble.missing_branch.max(initial=0)) <= 1
        and np.array_equal(
            ensemble.category_branch[starts(ensemble.category_count)[by_category]],
            ensemble.missing_branch[by_category],
        )
    ):
        raise ValueError("a node's branches do not match its feature's categories")
    if ensemble.entry_count.min() < 1 or ensemble.entry_column.max() >= n_columns:
        raise ValueError("a leaf adds to scores that the model lacks")
    if ensemble.link not in range(N_LINKS) or not (ensemble.link == AVERAGE or _has_rounds(ensemble)):
        raise ValueError("its trees do not make whole rounds of a known loss")
    if (np.diff(ensemble.entry_column.astype(np.int32)) <= 0)[
        ranks_within(ensemble.entry_count)[1:] > 0
    ].any():
        raise ValueError("a leaf's entries are not in the order of their columns")
    if np.isnan(ensemble.threshold).any() or not (
        np.isfinite(ensemble.entry_value).all() and np.isfinite(ensemble.baseline).all()
    ):
        raise ValueError("a threshold or a value is not a number")


def _has_rounds(ensemble: Ensemble) -> bool:
    """Whether each round's trees, and all their leaves, add to each boosted score in turn."""
    n_columns, n_scores, n_outputs = len(ensemble.baseline), ensemble.n_scores, ensemble.leaf_outputs
    if n_outputs not in (1, n_scores) or (ensemble.entry_count != n_outputs).any():
        return False
    first_columns = n_columns - n_scores + owners(ensemble.node_count // 2 + 1) % ensemble.trees_per_round
    columns = first_columns[:, None] + np.arange(n_outputs)
    return not len(ensemble) % ensemble.trees_per_round and (ensemble.entry_column == columns.ravel()).all()
