"""Shapley's values and interaction index by their definitions, as sums over all subsets of the features."""

import itertools
import math

import numpy as np


def sums_over_subsets(worth, n_features):
    """`worth` takes a frozenset of known features, and gives (rows, outputs). The shapes are gputree's."""
    features = range(n_features)
    subsets = [
        frozenset(own) for size in range(n_features + 1) for own in itertools.combinations(features, size)
    ]
    of = {known: worth(known) for known in subsets}
    n_rows, n_outputs = of[subsets[0]].shape
    values = np.zeros((n_rows, n_features, n_outputs))
    pairs = np.zeros((n_rows, n_features, n_features, n_outputs))
    for known in subsets:
        unknown = set(features) - known
        for one in unknown:
            values[:, one] += (
                (of[known | {one}] - of[known]) / n_features / math.comb(n_features - 1, len(known))
            )
        for one, other in itertools.permutations(unknown, 2):
            joint = of[known | {one, other}] - of[known | {one}] - of[known | {other}] + of[known]
            pairs[:, one, other] += joint / 2 / (n_features - 1) / math.comb(n_features - 2, len(known))
    pairs[:, features, features] = values - pairs.sum(axis=2)
    return values, pairs
