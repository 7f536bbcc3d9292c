"""Random training problems for the property-based tests."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor

AWKWARD_VALUES = [-np.inf, -1.7e308, -1.0, -1e-42, -0.0, 0.0, 5e-324, 1e-45, 1.0, 1 + 2**-52, 2.0**53, np.inf]
FEW_VALUED = {
    "constant": lambda rng, n: np.full(n, 3.0),
    "indicator": lambda rng, n: (rng.random(n) < 0.1) * 1.0,
    "levels": lambda rng, n: rng.integers(-3, 4, n) / 2,
    "awkward": lambda rng, n: rng.choice(AWKWARD_VALUES, n),
}
COLUMNS = FEW_VALUED | {
    "normal": lambda rng, n: rng.normal(size=n),
    "rare values": lambda rng, n: rng.geometric(0.2, n) * 1.0,
    "mostly zero": lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.3),
    "many levels": lambda rng, n: rng.integers(0, rng.choice([11, 70, 255, 400]), n) * 1.0,
}
CATEGORICAL_KINDS = ["constant", "indicator", "levels", "rare values", "many levels"]
WEIGHTS = {
    "none": lambda rng, n: None,
    "whole": lambda rng, n: np.append(rng.integers(0, 4, n - 1), 2) * 1.0,
    "fractional": lambda rng, n: rng.random(n) + 0.01,
    "extreme": lambda rng, n: 10.0 ** rng.uniform(-20, 20, n),
}


def heaped_column(rng, max_bins):
    """Sorted, with about as many values as bins or up to twice that, in runs of uneven lengths."""
    n_values = max(max_bins + rng.choice([-1, 0, 1, 2, 7, max_bins // 2, max_bins]), 2)
    heap = rng.choice([3, 9, 40])
    lengths = [
        np.resize([heap, 1], n_values),
        np.resize([1, heap, heap], n_values),
        np.where(rng.random(n_values) < 0.5, heap, 1),
        np.minimum(rng.zipf(1.5, n_values), 20 * heap),
        np.arange(n_values)[::-1] // heap + 1,
    ][rng.integers(5)]
    # Runs that are only just heavy are the first to lose their own bin.
    lengths[0] = max(lengths[0] - rng.integers(3), 1)
    return np.repeat(np.arange(n_values, dtype=float), lengths)


def table_near_the_limits(seed, max_bins):
    """Heaped, skewed and few-valued columns with missing values, and a target that needs their last bins."""
    rng = np.random.default_rng(seed)
    heaped = np.repeat(np.arange(max_bins + 7.0), np.resize([9, 1], max_bins + 7))[1:]
    columns = [heaped, heaped_column(rng, max_bins), np.arange(max_bins), np.arange(max_bins + 1), [0.0]]
    X = np.column_stack([rng.permutation(np.resize(own, len(heaped))) for own in columns])
    X = np.vstack([X, np.full((20, X.shape[1]), np.nan)])
    return X, (X[:, 0] >= max_bins) + 2 * (X[:, 2] == max_bins - 1) + 3 * np.isnan(X[:, 1])


class Problem(NamedTuple):
    estimator: type
    parameters: dict
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None

    def fit(self, **more):
        return self.estimator(**self.parameters | more).fit(self.X, self.y, self.weights)


def random_problem(seed, criterion, weight_kind, sizes, columns=COLUMNS, categories=True):
    """Everything else follows from the seed, evenly; Hypothesis by itself favours trivial tables."""
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    n_rows, n_features = pick(*sizes)
    kinds = [pick(*columns) for _ in range(n_features)]
    X = np.column_stack([columns[kind](rng, n_rows) for kind in kinds])
    signal = (
        np.tanh(X[:, 0]) + np.sign(X[:, -1]) * np.tanh(X[:, n_features // 2]) + rng.normal(size=n_rows) / 2
    )
    X[rng.random(X.shape) < rng.choice([0, 0, 0.05, 0.5, 1], n_features, p=[0.3, 0.3, 0.2, 0.15, 0.05])] = (
        np.nan
    )
    options = {
        "max_depth": pick(1, 3, 8),
        "min_samples_split": pick(5, 0.1),
        "min_samples_leaf": pick(2, 7, 0.05),
        "min_weight_fraction_leaf": pick(0.01, 0.2),
        "min_impurity_decrease": pick(1e-4, 1e-2),
    }
    if columns is COLUMNS:
        options |= {
            "max_features": pick(1, 2, "sqrt", 0.9),
            "max_leaf_nodes": pick(2, 9, 40),
            "max_bins": pick(2, 5, 40),
            "ccp_alpha": 1e-3,
        }
    if criterion == "squared_error":
        estimator, y = DecisionTreeRegressor, pick(signal, signal.round(), 1e9 + signal, np.exp(3 * signal))
    else:
        n_classes = pick(2, 2, 3, 7, 40)
        estimator, y = DecisionTreeClassifier, signal.argsort().argsort() * n_classes // n_rows
        if columns is COLUMNS:
            options["class_weight"] = pick("balanced", {0: 2.5})
    parameters = {name: value for name, value in options.items() if rng.random() < 0.25}
    if "class_weight" in parameters and weight_kind == "whole":
        parameters["class_weight"] = "balanced"  # class 0 may have no row of positive weight
    parameters |= {"criterion": criterion, "random_state": seed}
    is_categorical = np.zeros(n_features, bool)
    if categories and rng.random() < 0.6:
        is_categorical = np.isin(kinds, CATEGORICAL_KINDS) & (rng.random(n_features) < 0.8)
        parameters |= {
            "categorical_features": is_categorical,
            "multiway": criterion != "ks" and rng.random() < 0.35,
        }
    if columns is COLUMNS and (criterion == "squared_error" or n_classes == 2) and rng.random() < 0.25:
        parameters["monotonic_cst"] = rng.integers(-1, 2, n_features) * ~is_categorical
    return Problem(estimator, parameters, X, y, WEIGHTS[weight_kind](rng, n_rows))


seeds = st.integers(0, 2**32 - 1)
CRITERIA = ["gini", "entropy", "gain_ratio", "misclassification", "ks", "squared_error"]
ENSEMBLES = ["forest", "extra", "boosting"]


def random_ensemble(seed, family, is_regression, weight_kind, sizes):
    """A tree's problem, with the parameters that the ensemble shares, and some of its own."""
    rng = np.random.default_rng([seed, 1])

    def pick(*options):
        return options[rng.integers(len(options))]

    problem = random_problem(
        seed, "squared_error" if is_regression else pick(*CRITERIA[:-1]), weight_kind, sizes
    )
    prefix = {"forest": "RandomForest", "extra": "ExtraTrees", "boosting": "GradientBoosting"}[family]
    estimator, y = getattr(gputree, prefix + ("Regressor" if is_regression else "Classifier")), problem.y
    parameters = {
        name: value for name, value in problem.parameters.items() if name in estimator().get_params()
    }
    parameters |= {"n_estimators": pick(1, 3, 4), "max_features": pick(1, 2, "sqrt", 0.6, None)}
    if family == "boosting":
        parameters |= {
            "learning_rate": pick(0.1, 1.0),
            "l2_regularization": pick(0, 1, 50),
            "subsample": pick(1, 1, 0.6, 0.01),
            "min_samples_leaf": pick(1, 5, 20),
            "early_stopping": len(y) > 200 and pick(False, True),
            "l1_regularization": pick(0, 0, 0.3),
            "min_split_gain": pick(0, 0, 0.2),
            "interaction_cst": pick(None, None, "pairwise", [[0]]),
        }
        if parameters["early_stopping"]:
            parameters["n_iter_no_change"] = 1
        if not is_regression:
            y = y % 4  # a tree for each of 40 classes would be slow under the emulator
        elif pick(False, True):
            parameters["loss"], y = pick("poisson", "gamma", "tweedie"), np.abs(y) + 0.01
        elif "monotonic_cst" not in parameters:
            parameters |= {
                "loss": pick("squared_error", "absolute_error", "huber", "quantile"),
            }
            if parameters["loss"] == "quantile":
                parameters["quantile"] = 0.8
    else:
        if pick(True, True, False):
            parameters |= {
                "bootstrap": True,
                "max_samples": pick(None, 0.3, 1),
                "oob_score": pick(False, True),
            }
        else:
            parameters["bootstrap"] = False
        if not is_regression and pick(False, False, True):
            parameters["class_weight"] = "balanced_subsample"
    return problem._replace(estimator=estimator, parameters=parameters, y=y)


def random_outputs(seed, sizes):
    """Several targets, labels or quantiles. The first seeds have the commonest losses."""
    losses = [
        "squared_error",
        "log_loss",
        "quantile",
        "huber",
        "poisson",
        "gamma",
        "tweedie",
        "absolute_error",
    ]
    loss, rng = losses[seed % len(losses)], np.random.default_rng([seed, 2])
    problem = random_ensemble(seed, "boosting", True, list(WEIGHTS)[seed % 5 % len(WEIGHTS)], sizes)
    parameters = problem.parameters | {"loss": loss, "monotonic_cst": None, "quantile": 0.5}
    n_outputs = rng.choice([2, 3, 5, 18])
    y = np.column_stack([np.roll(problem.y, own % 3) * 3.0**own for own in range(n_outputs)])
    if loss == "log_loss":
        del parameters["quantile"]
        problem, y = problem._replace(estimator=gputree.GradientBoostingClassifier), y > np.median(y, axis=0)
    elif loss == "quantile":
        parameters["quantile"], y = np.linspace(0.02, 0.9, n_outputs), problem.y
    elif loss in ("poisson", "gamma", "tweedie"):
        y = np.abs(y) + 0.01
    return problem._replace(parameters=parameters, y=y)
