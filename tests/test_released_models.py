"""Every back end still learns what release 0.2.0 did. A change here needs a line in the changelog."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import gputree
from tests.support import noisy_table

X, SIGNAL = noisy_table(900, 6)
TWO, THREE = SIGNAL > 0, np.digitize(SIGNAL, [-1, 1])
FRAME = pd.DataFrame(X).add_prefix("x").assign(town=(7 * SIGNAL.round() % 19).astype(int).astype(str))
SPARSE = csr_array(np.where(np.abs(X) > 1.5, X, 0))
WEIGHTS = np.arange(len(X)) % 7 / 3

# The estimator, its parameters, `fit`'s arguments, and how the fingerprint begins.
RELEASED = {
    "tree": ("DecisionTreeClassifier", {}, (X, THREE), "7fbc316f82f50505"),
    "weighted tree": (
        "DecisionTreeRegressor",
        {"max_leaf_nodes": 20},
        (FRAME, SIGNAL, WEIGHTS),
        "e7c3571215626ead",
    ),
    "forest": (
        "RandomForestClassifier",
        {"n_estimators": 3, "max_depth": 7, "max_categories": 255},
        (FRAME, THREE),
        "99dd162de2c8d78b",
    ),
    "sparse forest": ("RandomForestClassifier", {"n_estimators": 2}, (SPARSE, TWO), "d3844b570c39e93a"),
    "extra trees": (
        "ExtraTreesRegressor",
        {"n_estimators": 2, "max_leaf_nodes": 30},
        (X, SIGNAL),
        "256f96b843346d95",
    ),
    "boosting": (
        "GradientBoostingClassifier",
        {"n_estimators": 5, "max_categories": 255},
        (FRAME, TWO),
        "fb8b6a44dc8306ec",
    ),
    "sparse boosting": (
        "GradientBoostingRegressor",
        {"n_estimators": 4},
        (SPARSE, SIGNAL),
        "e6edf62c93eac1a9",
    ),
    "leaf budget": (
        "GradientBoostingClassifier",
        {"n_estimators": 3, "max_leaf_nodes": 17, "max_depth": 6, "max_features": 4},
        (X, THREE),
        "6ea0c192351dc48d",
    ),
    "early stopping": (
        "GradientBoostingClassifier",
        {"learning_rate": 0.7, "early_stopping": True, "n_iter_no_change": 2, "scoring": "roc_auc"}
        | {"l2_regularization": 1, "n_estimators": 100},
        (X, TWO, WEIGHTS),
        "361607e6bc0c5f4d",
    ),
    "median": (
        "GradientBoostingRegressor",
        {"n_estimators": 4, "loss": "absolute_error", "subsample": 0.7},
        (X, SIGNAL),
        "92695bbee2e750df",
    ),
}


@pytest.mark.parametrize("name", RELEASED)
def test_the_fingerprint_is_the_released_one(backend, name):
    estimator, parameters, arguments, expected = RELEASED[name]
    model = getattr(gputree, estimator)(backend=backend, random_state=0, **parameters).fit(*arguments)
    assert model.fingerprint()[: len(expected)] == expected
