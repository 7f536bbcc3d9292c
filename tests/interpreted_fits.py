"""Fits that reach the CPU's routines, small enough for checked_routines.py to interpret."""

from itertools import product

import numpy as np
from scipy.sparse import csr_array

from gputree import DecisionTreeClassifier, DecisionTreeRegressor, GradientBoostingClassifier
from tests.problems import (
    CRITERIA,
    ENSEMBLES,
    Problem,
    random_ensemble,
    random_outputs,
    random_problem,
    table_near_the_limits,
)
from tests.test_identical_models import BUDGETS, assert_same_as_reference
from tests.test_joint_models import job_of, learned
from tests.test_sparse import SHARING, mostly_empty
from tests.test_text_index import assert_indexed

WEIGHT_KINDS = "none", "fractional"


def check(problem, budget="default", sample_rows=200, **variant):
    assert_same_as_reference(problem, budget, sample_rows, [{"backend": "cpu", "n_jobs": 3} | variant])


def trees():
    for seed, (criterion, budget) in enumerate(product(CRITERIA, BUDGETS)):
        problem = random_problem(seed, criterion, WEIGHT_KINDS[seed % 2], [(12, 70), (90, 5), (330, 2)])
        check(problem, budget, stepwise=seed % 7 == 0)


def ensembles():
    for seed, (*kind, weights) in enumerate(product(ENSEMBLES, [False, True], WEIGHT_KINDS)):
        check(random_ensemble(seed, *kind, weights, [(60, 7)]), list(BUDGETS)[seed % 3], stepwise=seed == 9)
    for seed in range(4):
        problem = random_outputs(seed, [(60, 2)])
        check(problem._replace(parameters=problem.parameters | {"early_stopping": True, "n_estimators": 2}))
    X = np.random.default_rng(0).normal(size=(150, 4))
    for n_classes, scoring, budget in (
        (2, "roc_auc", "few buffers"),
        (3, "loss", "in pieces"),
        (5, "loss", "default"),
    ):
        parameters = {"n_estimators": 2, "max_leaf_nodes": 7, "min_samples_leaf": 3, "max_bins": 20}
        parameters |= {
            "early_stopping": True,
            "scoring": scoring,
            "max_features_per_tree": 3,
            "random_state": 0,
            "vector_leaves": n_classes == 5,
        }
        y = np.digitize(X.sum(axis=1), [0, 1, 2, 3][: n_classes - 1])
        check(Problem(GradientBoostingClassifier, parameters, X, y, None), budget)
    for task in "ranking", "survival":
        job, weights = job_of(task, 300), np.arange(300) % 7
        stopped = {"n_estimators": 1, "max_depth": 1, "early_stopping": True, "subsample": 0.9}
        assert learned(job.fit(weights, backend="cpu", **stopped)) == learned(job.fit(weights, **stopped))


def limits():
    for seed, max_bins in enumerate([2, 15, 16, 17, 254, 255]):
        X, y = table_near_the_limits(seed, max_bins)
        for estimator, categories in (DecisionTreeClassifier, None), (DecisionTreeRegressor, [2, 3]):
            parameters = {"max_bins": max_bins, "max_depth": 2, "categorical_features": categories}
            check(Problem(estimator, parameters, X, y, None), sample_rows=2000)
    # Several blocks of rows, and rows wide enough for strips.
    for shape, estimator in product([(1100, 7), (80, 70)], [DecisionTreeClassifier, DecisionTreeRegressor]):
        X = np.random.default_rng(0).normal(size=shape)
        problem = Problem(estimator, {"max_depth": 2, "max_bins": 20}, X, X[:, 6] > 0, None)
        check(problem, sample_rows=2000, n_jobs=1)
    for length in range(24):
        assert_indexed(["abc", None, "x" * length])


def packed_tables():
    rng = np.random.default_rng(0)
    for seed, (estimator, parameters) in enumerate(SHARING.values()):
        X = np.hstack([mostly_empty(rng, kind, 70)[:, :30] for kind in ("one-hot", "real values")])
        parameters = parameters | {"max_depth": 3, "min_samples_leaf": 2, "random_state": 0}
        problem = Problem(estimator, parameters, X, X @ rng.normal(size=X.shape[1]) > 0, None)
        check(problem, list(BUDGETS)[seed % 3], 50, form=np.asarray if seed == 5 else csr_array)
