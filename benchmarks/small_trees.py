"""Held-out loss of trees of 8 and 16 leaves: `pruning="best"` beside best-first growth.

    python -m benchmarks.small_trees [main|more|fresh]

The figures are ratios to gputree's best-first tree. scikit-learn gets the categories one-hot encoded.
"""

import argparse
import warnings

import numpy as np
from sklearn import tree as sklearn_tree

import gputree
from benchmarks.public_tables import GROUPS, Split, one_hot_encoded, split_of
from gputree.data import UnseenLevels

LEAVES = 8, 16


def losses_of(split: Split, n_leaves: int) -> list[float]:
    """Of best-first growth, of the best subtree, and of scikit-learn's best-first growth."""
    name = "DecisionTreeClassifier" if split.has_classes else "DecisionTreeRegressor"
    contenders = [
        (getattr(gputree, name)(max_leaf_nodes=n_leaves), split),
        (getattr(gputree, name)(max_leaf_nodes=n_leaves, pruning="best"), split),
        (getattr(sklearn_tree, name)(max_leaf_nodes=n_leaves, random_state=0), one_hot_encoded(split)),
    ]
    return [own.loss_of(model.fit(own.X, own.y)) for model, own in contenders]


def main(group: str) -> None:
    def show(title: str, figures: np.ndarray) -> None:
        print(f"| {title} | {' | '.join(f'{figure:.3f}' for figure in figures)} |", flush=True)

    columns = [f"{who}, {n_leaves}" for n_leaves in LEAVES for who in ('"best"', "scikit-learn")]
    print(f"| Table | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    ratios = []
    for name in GROUPS[group]:
        split = split_of(name)
        losses = np.array([losses_of(split, n_leaves) for n_leaves in LEAVES])
        ratios.append((losses[:, 1:] / losses[:, :1]).ravel())
        show(name, ratios[-1])
    show("Geometric mean", np.exp(np.log(ratios).mean(axis=0)))


if __name__ == "__main__":
    warnings.simplefilter("ignore", UnseenLevels)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", nargs="?", default="main", choices=GROUPS)
    main(parser.parse_args().group)
