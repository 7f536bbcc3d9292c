"""Parameters mean what they do in scikit-learn, and the estimators work among its tools."""

from functools import partial

import numpy as np
import pytest
import sklearn.tree
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.core.hashing import drawn_feature, mix
from tests.support import noisy_table

LIMITS = [
    {"max_depth": 3},
    {"min_samples_leaf": 60},
    {"min_samples_leaf": 0.04},
    {"min_samples_split": 400},
    {"min_samples_split": 0.2},
    {"min_weight_fraction_leaf": 0.05},
    {"min_impurity_decrease": 0.004, "min_samples_leaf": 15},
    {"max_leaf_nodes": 2},
    {"max_leaf_nodes": 13},
    {"max_leaf_nodes": 40, "min_samples_leaf": 20},
    {"max_leaf_nodes": 12, "max_depth": 4},
]


def few_valued_table(missing=0.0):
    """Random weights leave no ties, which scikit-learn would break at random."""
    rng = np.random.default_rng(1)
    X = rng.integers(0, 12, (1500, 5)).astype(float)
    signal = (X[:, 0] - 5.5) * (X[:, 1] - 5.5) / 8 + np.sin(X[:, 2]) + rng.normal(size=1500)
    X[rng.random(X.shape) < missing] = np.nan
    return X, signal, rng.random(1500) + 0.5


@pytest.mark.parametrize("estimator", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_check_estimator(estimator, backend):
    results = check_estimator(estimator(backend=backend), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("limits", LIMITS, ids=str)
@pytest.mark.parametrize("criterion", ["gini", "entropy", "log_loss", "squared_error"])
def test_limits_give_scikit_learns_tree(criterion, limits, missing):
    X, signal, weights = few_valued_table(missing)
    ours = DecisionTreeRegressor if criterion == "squared_error" else DecisionTreeClassifier
    y = signal if criterion == "squared_error" else np.digitize(signal, [-1, 1])
    model = ours(criterion=criterion, **limits).fit(X, y, weights)
    expected = getattr(sklearn.tree, ours.__name__)(criterion=criterion, random_state=0, **limits).fit(
        X, y, weights
    )
    assert (model.get_n_leaves(), model.get_depth()) == (expected.get_n_leaves(), expected.get_depth())
    assert model.tree_.value[model.apply(X)] == pytest.approx(expected.tree_.value[expected.apply(X)])
    assert model.feature_importances_ == pytest.approx(expected.feature_importances_)
    assert np.sort(model.tree_.impurity) == pytest.approx(np.sort(expected.tree_.impurity))
    if not missing:
        assert np.array_equal(np.sort(model.tree_.threshold), np.sort(expected.tree_.threshold))


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3, 2: 0.25}, {0: 1, 1: 0, 2: 1}])
def test_class_weights(class_weight):
    X, signal, weights = few_valued_table()
    y, parameters = np.digitize(signal, [-2, 1]), {"max_depth": 3, "class_weight": class_weight}
    expected = sklearn.tree.DecisionTreeClassifier(random_state=0, **parameters).fit(X, y, weights)
    assert DecisionTreeClassifier(**parameters).fit(X, y, weights).predict_proba(X) == pytest.approx(
        expected.predict_proba(X)
    )


@pytest.mark.parametrize(
    ("load", "estimator"),
    [
        (load_breast_cancer, DecisionTreeClassifier),
        (load_digits, DecisionTreeClassifier),
        (load_diabetes, DecisionTreeRegressor),
    ],
)
def test_held_out_scores_match_exact_trees(load, estimator):
    X, y = load(return_X_y=True)
    folds = KFold(10, shuffle=True, random_state=0)
    exact = getattr(sklearn.tree, estimator.__name__)(min_samples_leaf=10, random_state=0)
    scores = [
        cross_val_score(model, X, y, cv=folds).mean() for model in (estimator(min_samples_leaf=10), exact)
    ]
    assert scores[0] == pytest.approx(scores[1], abs=0.015)


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
def test_cost_complexity_pruning_equals_scikit_learns(criterion):
    X, signal, weights = few_valued_table()
    weights = (1000 * weights).round()  # with fractions, rounding makes scikit-learn split pure nodes
    ours = DecisionTreeRegressor if criterion == "squared_error" else DecisionTreeClassifier
    y = signal if criterion == "squared_error" else np.digitize(signal, [-1, 1])
    models = [
        make(criterion=criterion, min_samples_leaf=12, random_state=0)
        for make in (ours, getattr(sklearn.tree, ours.__name__))
    ]
    path, expected = (model.cost_complexity_pruning_path(X, y, weights) for model in models)
    assert len(path.ccp_alphas) > 50
    assert path.ccp_alphas == pytest.approx(expected.ccp_alphas)
    assert path.impurities == pytest.approx(expected.impurities)
    for alpha in (path.ccp_alphas[:-1] + path.ccp_alphas[1:])[::6] / 2:
        pruned = [model.set_params(ccp_alpha=alpha).fit(X, y, weights) for model in models]
        assert pruned[0].get_n_leaves() == pruned[1].get_n_leaves()
        assert pruned[0].predict(X) == pytest.approx(pruned[1].predict(X))
    assert models[0].set_params(ccp_alpha=path.ccp_alphas[-1]).fit(X, y, weights).get_n_leaves() == 1


@pytest.mark.parametrize("estimator", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_monotonic_trees_and_decision_paths_equal_scikit_learns(estimator):
    X, signal, weights = few_valued_table()
    y = signal + X[:, 3] / 4 if estimator is DecisionTreeRegressor else signal + X[:, 3] / 4 > 1
    parameters = {
        "monotonic_cst": [0, 0, -1, 1, 0],
        "min_samples_leaf": 20,
        "max_depth": 6,
        "random_state": 0,
    }
    models = [
        make(**parameters).fit(X, y, weights)
        for make in (estimator, getattr(sklearn.tree, estimator.__name__))
    ]
    paths = [model.decision_path(X) for model in models]
    for ours, theirs in zip(
        *(
            (path @ model.tree_.value[:, 0, -1], path.sum(axis=1))
            for path, model in zip(paths, models, strict=True)
        ),
        strict=True,
    ):
        assert np.ravel(ours) == pytest.approx(np.ravel(theirs))


def test_grid_search_in_two_processes():
    X, signal, _ = few_valued_table()
    search = GridSearchCV(DecisionTreeRegressor(backend="numpy"), {"max_depth": [1, 4]}, cv=2, n_jobs=2).fit(
        X, signal
    )
    assert search.best_params_ == {"max_depth": 4}


@pytest.mark.parametrize(
    ("max_features", "n_drawn"), [(1, 1), (0.5, 5), ("sqrt", 3), ("log2", 3), (None, 10), (99, 10)]
)
def test_max_features_draws_that_many(max_features, n_drawn):
    X = np.random.default_rng(0).normal(size=(60, 10))
    roots = [
        DecisionTreeClassifier(max_depth=1, max_features=max_features, random_state=seed)
        .fit(X, X[:, 4] > 0)
        .tree_.feature[0]
        for seed in range(400)
    ]
    assert np.mean(np.array(roots) == 4) == pytest.approx(n_drawn / 10, abs=0.06)


def test_only_a_tree_that_draws_depends_on_its_seed():
    X, signal, _ = few_valued_table()
    for max_features, n_models in [(None, 1), (2, 3)]:
        models = [
            DecisionTreeRegressor(max_features=max_features, random_state=seed).fit(X, signal)
            for seed in (0, 0, 1, None)
        ]
        assert len({model.fingerprint() for model in models}) == n_models


@pytest.mark.parametrize("n_features", [1, 2, 3, 7, 64, 1000])
def test_each_node_has_its_own_even_order_of_features(n_features):
    keys = mix(np.arange(2000, dtype=np.uint64))[:, None]
    order = drawn_feature(keys, np.arange(n_features, dtype=np.uint64), np.uint64(n_features)).astype(int)
    assert (np.sort(order, axis=1) == np.arange(n_features)).all()
    if n_features == 7:
        pairs = np.bincount(order[:, 0] * 7 + order[:, 1], minlength=49).reshape(7, 7)[~np.eye(7, dtype=bool)]
        assert ((pairs - pairs.mean()) ** 2 / pairs.mean()).sum() < 75  # chi-square, 41 degrees, p = 0.001


class ShallowBooster(gputree.GradientBoostingClassifier):
    def __init__(self, rounds=3):
        super().__init__(n_estimators=rounds, max_depth=2)
        self.rounds = rounds

    def predict(self, X, offset=None):
        return self.predict_proba(X, offset)[:, 1] > 0


def test_a_subclass_may_have_its_own_parameters(tmp_path):
    X, signal = noisy_table(300, 3)
    model = clone(ShallowBooster(4)).fit(X, signal > 0)
    model.save(tmp_path / "model.gtree")
    twin = gputree.GradientBoostingClassifier(n_estimators=4, max_depth=2).fit(X, signal > 0)
    assert model.fingerprint() == gputree.load(tmp_path / "model.gtree").fingerprint() == twin.fingerprint()
    assert model.score(X, signal > 0) == np.mean(signal > 0)
    assert model.estimators_[0, 0].max_depth == 2
    assert "ShallowBooster" in gputree.export_html(model)


def test_a_forest_has_the_surface_of_scikit_learns():
    X, signal = noisy_table(300, 3, missing=0)
    forest = gputree.RandomForestClassifier(3, max_depth=3, random_state=0).fit(X, signal > 0)
    theirs = gputree.to_sklearn(forest)
    assert (len(forest.estimators_), forest.n_outputs_) == (3, 1)
    assert forest.predict_log_proba(X) == pytest.approx(theirs.predict_log_proba(X))
    (paths, starts), (their_paths, their_starts) = forest.decision_path(X), theirs.decision_path(X)
    assert starts.tolist() == their_starts.tolist()
    assert (paths != their_paths).nnz == 0


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("num_leaves", "max_leaf_nodes"),
        ("reg_lambda", "l2_regularization"),
        ("max_iter", "n_estimators"),
        ("eval_set", "X_val"),
        ("eval_y", "y_val"),
        ("qid", "groups"),
        ("early_stopping_rounds", "n_iter_no_change"),
    ],
)
def test_another_librarys_keyword_gets_the_name_of_ours(theirs, ours):
    for call in (
        gputree.GradientBoostingRegressor,
        partial(gputree.GradientBoostingRegressor().fit, [[0]], [0]),
    ):
        with pytest.raises(TypeError, match=f"{theirs!r}.*pass {ours!r}"):
            call(**{theirs: 5})
