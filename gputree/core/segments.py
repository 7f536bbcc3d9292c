"""Arrays that hold runs of different lengths, one after another."""

import numpy as np

from gputree.core.types import Array


def owners(lengths: Array) -> Array:
    """Each element's run."""
    return np.repeat(np.arange(len(lengths)), lengths)


def ranks_within(lengths: Array) -> Array:
    """Each element's position in its run."""
    return np.arange(lengths.sum()) - np.repeat(starts(lengths), lengths)


def ranges(firsts: Array, lengths: Array) -> Array:
    """Runs of consecutive numbers."""
    return np.arange(lengths.sum()) + np.repeat(firsts - starts(lengths), lengths)


def running_sums(values: Array, lengths: Array) -> Array:
    """Cumulative sums of integers that restart with each run. They may wrap on the way, which cancels."""
    running = np.cumsum(values, axis=0)
    return running - np.repeat((running - values)[starts(lengths)], lengths, axis=0)


def first_by(owner: Array, *keys: Array) -> Array:
    """For each owner, the index of its element with the lowest keys; of equal ones, the earliest."""
    order = np.lexsort((*reversed(keys), owner))
    return order[np.unique(owner[order], return_index=True)[1]]


def starts(lengths: Array) -> Array:
    """Where each run begins."""
    return np.cumsum(lengths, dtype=np.int64) - lengths


def members(owner: Array, n_owners: int) -> list[Array]:
    """For each owner, the indices of its elements, in order."""
    if n_owners == 1:
        return [np.arange(len(owner))]
    return np.split(np.argsort(owner, kind="stable"), np.cumsum(np.bincount(owner, minlength=n_owners))[:-1])
