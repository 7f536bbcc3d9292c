"""Random forests and extra trees."""

import pickle

import numpy as np
import pytest
import sklearn.ensemble
from scipy import stats
from sklearn.datasets import load_digits, make_friedman1
from sklearn.model_selection import train_test_split

import gputree
from gputree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.support import column, emulated_gpu, noisy_table, real_table

X, SIGNAL = noisy_table(600, 6)
LABELS = np.digitize(SIGNAL, [-1, 2.5])


def bag_counts(n_rows, **parameters):
    """(trees, rows): with a leaf for each row, the leaves' weights show the bags."""
    rows = np.arange(n_rows)
    forest = RandomForestRegressor(random_state=0, **parameters).fit(column(rows), rows)
    counts = np.zeros((len(forest.estimators_), n_rows), int)
    for own, member in zip(counts, forest.estimators_, strict=True):
        leaves = member.tree_.children_left < 0
        own[member.tree_.value[leaves, 0, 0].astype(int)] = member.tree_.weighted_n_node_samples[leaves]
    return counts


@pytest.mark.parametrize(
    "limits", [{}, {"max_leaf_nodes": 9}, {"ccp_alpha": 0.01}, {"min_impurity_decrease": 0.01}]
)
@pytest.mark.parametrize(
    ("forest", "tree", "y"),
    [
        (RandomForestClassifier, DecisionTreeClassifier, LABELS),
        (RandomForestRegressor, DecisionTreeRegressor, SIGNAL),
    ],
)
def test_without_chance_every_member_is_the_single_tree(forest, tree, y, limits):
    parameters = {"categorical_features": [1], "max_features": None, **limits}
    expected, model = (
        tree(**parameters).fit(X, y),
        forest(n_estimators=5, bootstrap=False, **parameters).fit(X, y),
    )
    for member in model.estimators_:
        assert gputree.export_text(member) == gputree.export_text(expected)
        assert member.tree_.value == pytest.approx(expected.tree_.value)
        assert np.array_equal(member.tree_.impurity, expected.tree_.impurity)
    assert model.feature_importances_ == pytest.approx(expected.feature_importances_)


@pytest.mark.parametrize(("max_samples", "rate"), [(None, 1), (0.25, 0.25), (100, 0.4)])
def test_a_bag_holds_each_row_a_poisson_number_of_times(max_samples, rate):
    counts = bag_counts(250, n_estimators=200, max_samples=max_samples)
    assert np.bincount(counts.ravel())[:4] / counts.size == pytest.approx(
        stats.poisson.pmf(range(4), rate), abs=0.01
    )
    for correlations in (np.corrcoef(counts), np.corrcoef(counts.T)):
        assert np.abs(correlations - np.eye(len(correlations))).max() < 0.4


def test_no_bag_is_empty():
    assert bag_counts(2, n_estimators=100, max_samples=1).sum(axis=1).min() == 1


def test_a_member_is_the_tree_of_its_bag_as_weights():
    few_valued, y = np.nan_to_num(X[:200, 1::2]), SIGNAL[:200]
    forest = RandomForestRegressor(n_estimators=4, max_depth=4, random_state=0).fit(few_valued, y)
    for member, counts in zip(forest.estimators_, bag_counts(200, n_estimators=4), strict=True):
        expected = DecisionTreeRegressor(max_depth=4).fit(few_valued, y, counts)
        assert member.predict(few_valued) == pytest.approx(expected.predict(few_valued))


@pytest.mark.parametrize("max_depth", [3, None])
def test_a_forest_predicts_the_mean_of_its_members(backend, max_depth):
    forest = RandomForestClassifier(n_estimators=5, max_depth=max_depth, backend=backend).fit(X, LABELS)
    shares = np.mean([member.predict_proba(X) for member in forest.estimators_], axis=0)
    assert forest.predict_proba(X) == pytest.approx(shares)
    assert np.array_equal(forest.predict(X), forest.predict_proba(X).argmax(axis=1))
    assert np.array_equal(forest.apply(X).T, [member.apply(X) for member in forest.estimators_])


def test_out_of_bag_predictions_come_from_the_trees_that_lack_the_row(backend):
    weights = np.append(np.ones(200), 0)
    forest = RandomForestRegressor(n_estimators=4, oob_score=True, random_state=0, backend=backend)
    with pytest.warns(UserWarning, match="in every tree's bag"):
        forest.fit(X[:201], SIGNAL[:201], weights)
    each = np.ma.array(
        [member.predict(X[:200]) for member in forest.estimators_], mask=bag_counts(200, n_estimators=4)
    )
    expected = each.mean(axis=0)
    assert forest.oob_prediction_ == pytest.approx(np.append(expected.filled(np.nan), np.nan), nan_ok=True)
    scored = SIGNAL[:200][~expected.mask]
    assert forest.oob_score_ == pytest.approx(
        1 - np.mean((scored - expected.compressed()) ** 2) / scored.var()
    )
    assert not hasattr(forest.set_params(oob_score=False).fit(X, SIGNAL), "oob_score_")


@pytest.mark.parametrize("bootstrap", [False, True])
def test_balanced_subsample_evens_out_each_bag(backend, bootstrap):
    parameters = {"class_weight": "balanced_subsample", "bootstrap": bootstrap, "max_depth": 1}
    forest = RandomForestClassifier(n_estimators=6, backend=backend, **parameters).fit(X, LABELS)
    assert [member.tree_.value[0, 0] for member in forest.estimators_] == pytest.approx(
        np.full((6, 3), 1 / 3)
    )


def test_an_extra_tree_draws_its_cut_evenly_whatever_the_target():
    x = np.arange(11)
    forest = ExtraTreesRegressor(n_estimators=2000, max_depth=1, random_state=0).fit(column(x), x > 8)
    thresholds, counts = np.unique(
        [member.tree_.threshold[0] for member in forest.estimators_], return_counts=True
    )
    assert thresholds.tolist() == (x[:-1] + 0.5).tolist()
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize(
    "estimator", [RandomForestClassifier, RandomForestRegressor, ExtraTreesClassifier, ExtraTreesRegressor]
)
def test_scores_are_level_with_scikit_learns(estimator):
    data = (
        load_digits(return_X_y=True)
        if "Classifier" in estimator.__name__
        else make_friedman1(1000, random_state=0)
    )
    X_train, X_test, y_train, y_test = train_test_split(*data, test_size=0.4, random_state=0)
    ours, theirs = (
        model(n_estimators=150, random_state=0).fit(X_train, y_train)
        for model in (estimator, getattr(sklearn.ensemble, estimator.__name__))
    )
    assert ours.score(X_test, y_test) > theirs.score(X_test, y_test) - 0.015
    assert np.corrcoef(ours.feature_importances_, theirs.feature_importances_)[0, 1] > 0.95


def test_huge_targets_do_not_overflow_the_mean(backend):
    y = np.repeat([-1.7e308, 1.7e308], 20)
    forest = RandomForestRegressor(n_estimators=4, random_state=0, backend=backend).fit(column(y > 0), y)
    assert forest.predict(column(y > 0)) == pytest.approx(y)


def test_more_trees_leave_the_first_ones_as_they_are():
    few, many = (ExtraTreesClassifier(n_estimators=n, random_state=1).fit(X, LABELS) for n in (2, 7))
    assert [tree.fingerprint() for tree in few.estimators_] == [
        tree.fingerprint() for tree in many.estimators_[:2]
    ]
    assert len({tree.fingerprint() for tree in many.estimators_}) == 7


def test_many_trees_share_each_launch():
    def launches(n_trees):
        with emulated_gpu() as devices:
            RandomForestClassifier(n_trees, max_depth=4, backend="cuda").fit(X, LABELS)
        return devices[0].launches

    few, many = launches(3), launches(30)
    assert many.pop("memset") <= 3 * 4
    assert many == {name: count for name, count in few.items() if name != "memset"}


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"bootstrap": False, "oob_score": True}, "oob_score needs bootstrap=True"),
        ({"bootstrap": False, "max_samples": 0.5}, "max_samples needs bootstrap=True"),
        ({"max_samples": 601}, "only 600 rows"),
        ({"n_estimators": 0}, "n_estimators"),
    ],
)
def test_impossible_parameters_are_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        RandomForestClassifier(**parameters).fit(X, LABELS)


def test_covertypes_forest_takes_under_a_third_of_scikit_learns_bytes(tmp_path):
    import pandas as pd

    table = pd.read_parquet(real_table("covertype")).sample(60_000, random_state=0)
    y = table.pop("Cover_Type")
    ours, theirs = (
        model(n_estimators=4, random_state=0).fit(table, y)
        for model in (RandomForestClassifier, sklearn.ensemble.RandomForestClassifier)
    )
    ours.predict(table)
    ours.save(tmp_path / "forest.gtree")
    assert (
        (tmp_path / "forest.gtree").stat().st_size < len(pickle.dumps(ours)) < len(pickle.dumps(theirs)) / 3
    )
