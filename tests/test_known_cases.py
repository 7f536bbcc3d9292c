"""Inputs with known right answers, most of them faults reported against other tree libraries."""

import pickle

import numpy as np
import pandas as pd
import pytest

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor, export_text
from tests.support import ON_REAL_GPU, column, noisy_table

ESTIMATORS = [DecisionTreeClassifier, DecisionTreeRegressor]
CUDA_SLOW_IF_EMULATED = pytest.param("cuda", marks=[] if ON_REAL_GPU else pytest.mark.slow)


def fits(model, X, y):
    return np.array_equal(model.predict(X), y)


def reloaded(model, folder):
    model.save(folder / "model.gtree")
    return gputree.load(folder / "model.gtree")


def test_a_gain_equal_to_the_minimum_is_enough(backend):
    X, y = column(np.repeat([0, 0, 1, 1], [4, 1, 1, 4])), np.repeat([1, 0, 1, 0], [4, 1, 1, 4])
    assert DecisionTreeClassifier(min_impurity_decrease=0.18, backend=backend).fit(X, y).get_n_leaves() == 2


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("limits", [{}, {"max_leaf_nodes": 4}])
def test_xor_is_learned_through_a_split_of_no_gain(backend, estimator, limits):
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (200, 1))
    assert fits(estimator(backend=backend, **limits).fit(X, X[:, 0] ^ X[:, 1]), X, X[:, 0] ^ X[:, 1])


@pytest.mark.parametrize(
    "x",
    [
        1_800_000_000 + np.arange(8),
        2**53 - 8 + np.arange(8),
        1 + np.arange(8) * 2.0**-52,
        np.arange(8) * 5e-324,
        np.arange(-4, 4, dtype=np.float32) * np.float32(1e-45),
    ],
    ids=["timestamps", "2^53", "adjacent", "subnormal", "subnormal float32"],
)
def test_close_values_stay_apart(backend, x):
    for y in (np.arange(8) >= 3, np.arange(8)):
        assert fits(DecisionTreeClassifier(backend=backend).fit(column(x), y), column(x), y)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_infinities_and_huge_values(backend, estimator, tmp_path):
    X, y = column(np.repeat([-np.inf, 2, 1.5e308, 1.7e308, np.inf, np.nan], 3)), np.repeat(np.arange(6), 3)
    model = estimator(backend=backend).fit(X, y)
    assert fits(model, X, y)
    assert fits(reloaded(model, tmp_path), X, y)


@pytest.mark.parametrize("scale", [1e-30, 1e30, 1e-320, 1.9e307, -1e300])
def test_tiny_and_huge_targets(backend, scale):
    X, y = column(np.arange(12)), np.repeat([1, 4, 9], 4) * scale
    model = DecisionTreeRegressor(backend=backend).fit(X, y)
    assert model.get_n_leaves() == 3
    assert fits(model, X, y)
    assert model.feature_importances_.tolist() == [1.0]


def test_targets_at_both_ends_of_the_floats(backend):
    X, y = column(0, 0, 1, 1), np.array([-1.7e308, 1.7e308, 1.7e308, 1.7e308])
    assert DecisionTreeRegressor(backend=backend).fit(X, y).tree_.value.ravel().tolist() == [
        0.85e308,
        0,
        1.7e308,
    ]


def test_a_small_step_on_a_large_target(backend):
    X = column(np.arange(100))
    y = 1e12 + (X[:, 0] >= 37)
    model = DecisionTreeRegressor(backend=backend).fit(X, y)
    assert model.get_n_leaves() == 2
    assert fits(model, X, y)


def test_an_outlier_erases_neither_the_signal_nor_other_leaves_means(backend):
    X = column(np.arange(200))
    y = (X[:, 0] >= 77) * 0.01 + np.tile([0.001, 0.002], 100)
    y[-1] = 1e12
    model = DecisionTreeRegressor(max_depth=2, backend=backend).fit(X, y)
    assert model.predict(column(0, 100)) == pytest.approx([y[:77].mean(), y[77:-1].mean()], rel=1e-14)


@pytest.mark.parametrize("useful", [[0, 1, 2], ["a", "b", "c"]])
def test_an_empty_column_before_a_useful_one(backend, useful):
    X, y = pd.DataFrame({"empty": np.nan, "useful": useful * 10}), np.arange(30) % 3 == 1
    model = DecisionTreeClassifier(backend=backend).fit(X, y)
    assert fits(model, X, y)
    assert model.feature_importances_.tolist() == [0, 1]


@pytest.mark.parametrize(("cut", "expected"), [(12, True), (18, False)])
def test_an_unseen_missing_value_follows_the_larger_child(backend, cut, expected):
    X = column(np.arange(10, 20))
    model = DecisionTreeClassifier(backend=backend).fit(X, X[:, 0] >= cut)
    assert model.predict(column(np.nan, np.nan)).tolist() == [expected] * 2


@pytest.mark.parametrize(
    "y", [[0, 0, 1, 1, 0, 0], [0, 0, 1, 1, 1, 1], [0, 0, 0, 0, 1, 1]], ids=["left", "right", "alone"]
)
def test_one_split_learns_where_missing_values_belong(backend, y):
    X = column(1, 2, 3, 4, np.nan, np.nan)
    assert fits(DecisionTreeClassifier(max_depth=1, backend=backend).fit(X, y), X, y)


def test_constant_features_give_one_leaf(backend):
    model = DecisionTreeClassifier(backend=backend).fit(np.ones((8, 3)), [0] * 6 + [1] * 2)
    assert model.get_n_leaves() == 1
    assert model.predict_proba(np.zeros((2, 3))).tolist() == [[0.75, 0.25]] * 2
    assert model.feature_importances_.tolist() == [0, 0, 0]


@pytest.mark.parametrize("rare", [[1, 1, 1], [-1, 2, 3], [np.inf, -np.inf, 1e-300]])
def test_rare_values_among_a_million_zeros(backend, rare):
    X = np.zeros((1_000_003, 1))
    X[[5, 500_000, 999_999], 0] = rare
    assert fits(DecisionTreeClassifier(backend=backend).fit(X, X[:, 0] != 0), X, X[:, 0] != 0)


@pytest.mark.parametrize("n_zeros", [99_000, 990_000, pytest.param(9_900_000, marks=pytest.mark.slow)])
def test_a_heavy_value_leaves_the_bins_to_the_others(backend, n_zeros):
    X = column(np.concatenate([np.zeros(n_zeros), np.geomspace(1, 1e7, 1000)]))
    y = X[:, 0] > 1e6
    assert np.count_nonzero(DecisionTreeClassifier(backend=backend).fit(X, y).predict(X) != y) <= 5


def test_columns_are_matched_by_name(backend):
    X, y = noisy_table(200, 3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = DecisionTreeRegressor(max_depth=4, backend=backend).fit(frame, y)
    assert np.array_equal(model.predict(frame[["c", "a", "b"]].assign(extra="text")), model.predict(frame))
    with pytest.raises(ValueError, match="lacks: 'b'"):
        model.predict(frame[["a", "c"]])


def test_awkward_names_are_kept(backend, tmp_path):
    names = ["debt, net [k]", 'said "no"', "größe<5", "select"]
    model = reloaded(
        DecisionTreeRegressor(backend=backend).fit(pd.DataFrame(np.eye(5, 4), columns=names), range(5)),
        tmp_path,
    )
    assert model.feature_names_in_.tolist() == names
    for text in (
        export_text(model),
        str(gputree.export_rules(model)),
        gputree.export_graphviz(model).replace('\\"', '"'),
    ):
        assert all(f"{name} <= 0.5" in text for name in names)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["stay", "go"]),
        np.array(["stay", "go"], object),
        np.array([-1, 40, 7]),
        np.array([-128, 127], np.int8),
        np.array([2**64 - 1, 2**64 - 2], np.uint64),
        np.array([-(2**62), 2**62]),
        np.array([True, False]),
        np.array([2.0, -3.0], np.float32),
        np.array([b"x", b"y"]),
    ],
    ids=repr,
)
def test_labels_keep_their_values_and_types(backend, labels, tmp_path):
    X = column(np.arange(len(labels)))
    model = DecisionTreeClassifier(backend=backend).fit(X, labels)
    for predicted in (model.predict(X), reloaded(model, tmp_path).predict(X)):
        assert (predicted.tolist(), predicted.dtype) == (labels.tolist(), labels.dtype)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("fractional", [False, True])
def test_rows_of_weight_zero_change_nothing(backend, estimator, fractional):
    X, signal = noisy_table(900, 3)
    rng = np.random.default_rng(1)
    y, kept = signal.round(), rng.random(900) < 0.7
    weights = kept * (rng.random(900) if fractional else 1)
    X[~kept], y[~kept] = X[~kept] * 1e9, 1e300
    model = estimator(min_samples_leaf=0.02, backend=backend)
    assert model.fit(X, y, weights).fingerprint() == model.fit(X[kept], y[kept], weights[kept]).fingerprint()


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_weight_of_three_equals_three_copies(backend, estimator):
    X, signal = noisy_table(240, 3)
    y, copies = signal if estimator is DecisionTreeRegressor else signal > 0, np.arange(240) % 4
    repeated = estimator(backend=backend).fit(X.repeat(copies, axis=0), y.repeat(copies))
    assert estimator(backend=backend).fit(X, y, copies).fingerprint() == repeated.fingerprint()


@pytest.mark.parametrize("weight", [1e-300, 0.1, 1e300])
def test_the_scale_of_weights_does_not_matter(backend, weight):
    X, y = column(np.arange(6)), [1.0, 1.0, 1.0, 5.0, 5.0, 5.0]
    model = DecisionTreeRegressor(min_weight_fraction_leaf=0.5, backend=backend).fit(X, y, np.full(6, weight))
    assert fits(model, X, y)


@pytest.mark.parametrize(
    "backend",
    ["numpy", "cpu", CUDA_SLOW_IF_EMULATED],
    indirect=True,
)
def test_a_tree_deeper_than_the_recursion_limit(backend, tmp_path):
    X, y = np.eye(1200), np.arange(1200.0)
    model = DecisionTreeRegressor(backend=backend).fit(X, y)
    assert model.get_depth() == 1199
    for copy in (pickle.loads(pickle.dumps(model)), reloaded(model, tmp_path)):
        assert fits(copy, X, y)
    assert export_text(model).count("value: ") == len(gputree.export_rules(model)) == 1200
    assert gputree.export_graphviz(model).count("->") == 2398
    assert model.decision_path(X).sum(axis=1).max() == 1200
    assert max(text.count(" and ") for text in gputree.explain_rows(model, X[-10:])) == 1198
    assert model.prune(X, y).get_depth() == 1199


@pytest.mark.parametrize(
    "backend",
    [*(pytest.param(name, marks=pytest.mark.slow) for name in ("numpy", "cpu")), CUDA_SLOW_IF_EMULATED],
    indirect=True,
)
def test_more_than_two_billion_cells(backend):
    X = np.zeros((2**31 // 256 + 5000, 256), np.uint8)
    X[-3000:, 255], X[-1000:, 7] = 1, 1  # only rows beyond cell 2^31 differ
    y = X[:, 255] + X[:, 7]
    model = DecisionTreeClassifier(backend=backend).fit(X, y)
    assert sorted(model.tree_.n_node_samples[model.tree_.children_left < 0]) == [1000, 2000, len(X) - 3000]
    assert fits(model, X, y)
