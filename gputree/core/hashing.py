"""Random choices as hashes of counters, so that they do not depend on the order of work.

The functions take uint64 arrays under NumPy and uint64 scalars under Numba. `kernels/hashing.cuh`
is their CUDA twin.
"""

import math
from typing import Any

import numpy as np

from gputree.core.types import KEY, Array

MAX_SAMPLE_ROWS = 200_000
# A round leaves a position in place half the time, so 12 rounds leave one in 4,096 unshuffled.
SHUFFLE_ROUNDS = 12
GOLDEN_STEP = 0x9E3779B97F4A7C15


def mix(key: Any) -> Any:
    """One step of SplitMix64 (Steele, Lea and Flood, 2014)."""
    key = key + KEY(GOLDEN_STEP)
    key = (key ^ (key >> KEY(30))) * KEY(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> KEY(27))) * KEY(0x94D049BB133111EB)
    return key ^ (key >> KEY(31))


def child_keys(parent_keys: Array, branches: Array) -> Array:
    return mix(parent_keys ^ mix(branches.astype(KEY)))


def sample_halvings(n_rows: int) -> int:
    """How often `n_rows` must be halved to fit a sample."""
    return ((n_rows - 1) // MAX_SAMPLE_ROWS).bit_length()


def largest_sampled_key(n_rows: int) -> np.uint64:
    """Row i is in the sample if `mix(i)` is at most this. Large tables keep 100,000 to 200,000 rows."""
    return KEY((2**64 - 1) >> sample_halvings(n_rows))


def sample_capacity(n_rows: int) -> int:
    """Room for the sampled rows: ten standard deviations more than expected."""
    expected = n_rows >> sample_halvings(n_rows)
    return expected + 10 * math.isqrt(expected) + 10


def scale_below(key: Any, limit: Any) -> Any:
    """A key as a number in [0, limit), without a division."""
    return ((key >> KEY(32)) * limit) >> KEY(32)


def draw(key: Any, index: Any) -> Any:
    """Number `index` of a key's own random sequence."""
    return mix(~key + index * KEY(GOLDEN_STEP))


def drawn_cut(node_key: Any, feature: Any, n_cuts: Any) -> Any:
    """The one cut of a feature that an extra tree tries."""
    return scale_below(draw(node_key, feature), n_cuts)


def wrap_below(value: Any, limit: Any) -> Any:
    """`value % limit` for an unsigned value under twice the limit."""
    return np.minimum(value, value - limit)


def drawn_feature(node_key: Any, position: Any, n_features: Any) -> Any:
    """The feature at a position of a node's own random order.

    A swap-or-not shuffle (Hoang, Morris and Rogaway, 2012) gives any position without storing
    the permutation.
    """
    feature = wrap_below(position + scale_below(node_key, n_features), n_features)
    for _ in range(SHUFFLE_ROUNDS):
        node_key = mix(node_key)
        feature = swapped_or_not(node_key, feature, n_features)
    return feature


def feature_draws_key(tree_key: Any) -> Any:
    """Orders a tree's features. Its root, which has the tree's own key, orders them in another way."""
    return mix(~tree_key)


def swapped_or_not(round_key: Any, feature: Any, n_features: Any) -> Any:
    partner = wrap_below(scale_below(round_key, n_features) + n_features - feature, n_features)
    swap = mix(round_key ^ np.maximum(feature, partner)) >> KEY(63)
    return feature + swap * (partner - feature)
