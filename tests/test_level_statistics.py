"""Columns of many levels go by their statistics, and no row sees its own label in them."""

import pickle
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone, is_classifier
from sklearn.metrics import mean_poisson_deviance

import gputree
from gputree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gputree.backends.numpy.backend import NumpyBackend
from gputree.data.level_statistics import SMOOTHING_ROWS, folds_of
from gputree.model.tree import branch_of_bin
from tests.test_model_file import rewrite

N_ROWS = 900
RNG = np.random.default_rng(0)
LEVEL, NOISE = RNG.integers(40, size=N_ROWS), RNG.normal(size=N_ROWS)
FRAME = pd.DataFrame(
    {
        "shop": np.where(LEVEL == 0, None, np.char.add("shop ", LEVEL.astype(str))),
        "x": RNG.normal(size=N_ROWS),
        "size": RNG.choice(["S", "M", "L"], N_ROWS),
    }
)
SIGNAL = np.sin(LEVEL + 1) + FRAME["x"].to_numpy() / 2 + NOISE
THREE, WEIGHTS = np.digitize(SIGNAL, [-0.7, 0.7]), RNG.random(N_ROWS) + 0.1
QUICK = {"backend": "numpy", "max_categories": 16, "max_depth": 3, "random_state": 0}


def booster(kind=GradientBoostingRegressor, **parameters):
    return kind(**QUICK | {"n_estimators": 3} | parameters)


def as_text(levels):
    return pd.DataFrame({"c": np.char.add("level ", levels.astype(str))})


class TableSeen(Exception):
    pass


def cells_to_be_binned(model, *arguments, **keywords):
    def stop(backend, table, *_):
        raise TableSeen(table.read(slice(None)))

    with mock.patch.object(NumpyBackend, "bin_table", stop), pytest.raises(TableSeen) as seen:
        model.fit(*arguments, **keywords)
    return seen.value.args[0]


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(3, 40), st.sampled_from([0, 2, 5]), st.booleans())
def test_the_means_are_those_of_a_plain_loop(seed, n_levels, n_classes, is_weighted):
    rng, folds = np.random.default_rng(seed), folds_of(80, 1)
    level = np.append(np.arange(3), rng.integers(-1, n_levels, 77))
    y = rng.permutation(80) % n_classes if n_classes else 1e6 + rng.normal(size=80)
    weights = rng.random(80) + 0.1 if is_weighted else np.ones(80)
    targets = np.eye(n_classes)[y][:, n_classes == 2 :] if n_classes else y[:, None]

    def means(own_level, rows):
        prior, alike = np.average(targets[rows], 0, weights[rows]), rows & (level == own_level)
        all_weight = weights[alike].sum() + SMOOTHING_ROWS * weights[rows].mean()
        return weights[alike] @ (targets[alike] - prior) / all_weight

    kind = DecisionTreeClassifier if n_classes else DecisionTreeRegressor
    model = kind(max_categories=2, categorical_features=[0], max_depth=1, backend="numpy")
    X = np.where(level < 0, np.nan, level)[:, None]
    cells = cells_to_be_binned(model, X, y, weights)
    expected = [means(own, folds != fold) for own, fold in zip(level, folds, strict=True)]
    np.testing.assert_allclose(cells[:, :-1], expected, atol=1e-6)
    np.testing.assert_allclose(cells[:, -1], np.bincount(level + 1)[level + 1], rtol=1 / 8)
    feature = model.fit(X, y, weights)._schema.features[0]
    expected = [means(own, folds >= 0) for own in [*feature.levels, -1]]
    np.testing.assert_allclose(feature.statistics[:, :-1], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "y", "offset"),
    [
        (DecisionTreeRegressor(**QUICK), SIGNAL, None),
        (DecisionTreeClassifier(class_weight={0: 9}, **QUICK), THREE, None),
        (RandomForestClassifier(**QUICK), (LEVEL + THREE) % 20, None),
        (booster(), SIGNAL, NOISE),
        (booster(loss="absolute_error"), SIGNAL, None),
        (booster(loss="tweedie"), np.exp(SIGNAL), NOISE),
        (booster(GradientBoostingClassifier), THREE % 2, NOISE),
        (booster(GradientBoostingClassifier), THREE, np.outer(NOISE, [0, 1, 2])),
    ],
)
def test_a_rows_own_label_never_reaches_its_statistics(model, y, offset):
    """Not through the prior, the smoothing, the clipping or the rounding either. Its whole fold changes."""
    fold, keywords = folds_of(N_ROWS, 1) == 2, {} if offset is None else {"offset": offset}
    changed = np.where(fold, (y + 1) % (y.max() + 1) if is_classifier(model) else 1000 * y**2, y)
    before, after = (cells_to_be_binned(model, FRAME, own, WEIGHTS, **keywords) for own in (y, changed))
    assert np.array_equal(before[fold], after[fold])
    assert (before != after)[~fold].any(axis=1).mean() > 0.5


def test_rows_that_are_set_aside_shape_no_statistic_and_are_scored_as_predict_would():
    seen = []
    model = booster(early_stopping=True, scoring=lambda *own: seen.append(own[1]) or 0.0)
    with pytest.warns(UserWarning, match="No round raised"):
        model.fit(FRAME, SIGNAL)
    is_held = FRAME.index.isin(min(seen, key=len).index)
    model.set_params(scoring="neg_mean_squared_error").fit(FRAME, SIGNAL)
    held, rest = (FRAME[is_held], SIGNAL[is_held]), (FRAME[~is_held], SIGNAL[~is_held])
    apart = clone(model).fit(*rest, X_val=held[0], y_val=held[1])
    assert model.fingerprint() == apart.fingerprint()
    assert model.validation_score_.tolist() == apart.validation_score_.tolist()
    assert model.validation_score_[-1] == pytest.approx(-np.square(model.predict(held[0]) - held[1]).mean())


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (DecisionTreeClassifier(), 5),
        (RandomForestClassifier(n_estimators=5, random_state=0), 5),
        (GradientBoostingClassifier(n_estimators=5), 5),
        (DecisionTreeClassifier(), 50),
    ],
)
def test_classes_that_a_column_of_300_levels_fixes_are_all_found(model, n_classes):
    level = np.arange(9000) % 300
    model.fit(as_text(level), level % n_classes)
    assert model.score(as_text(level[:300]), level[:300] % n_classes) > 0.95


@pytest.mark.parametrize(("n_levels", "n_rows"), [(5000, 60_000), (100, 20_000)])
def test_noise_scores_as_chance_out_of_bag(n_levels, n_rows):
    rng = np.random.default_rng(0)
    model = RandomForestClassifier(n_estimators=25, oob_score=True, categorical_features=[0], random_state=0)
    with warnings.catch_warnings(action="ignore"):  # a row may be in every bag
        model.fit(rng.integers(n_levels, size=(n_rows, 1)), rng.integers(2, size=n_rows))
    assert model.oob_score_ == pytest.approx(0.5, abs=0.01)


def test_noise_is_significant_no_more_often_than_the_level_says():
    rng, model = (
        np.random.default_rng(0),
        DecisionTreeClassifier(pruning="significance", categorical_features=[0]),
    )
    tables = ((rng.integers(1000, size=(20_000, 1)), rng.integers(2, size=20_000)) for _ in range(40))
    assert sum(model.fit(X, y).get_n_leaves() > 1 for X, y in tables) <= 2


def test_a_noise_column_of_200_levels_costs_a_booster_little():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(200, size=100_000), rng.normal(size=(100_000, 3))])
    y = rng.poisson(np.exp(0.15 * X[:, 1] - 2.7))
    model = GradientBoostingRegressor(n_estimators=100, loss="poisson", categorical_features=[0])
    deviance = mean_poisson_deviance(y[50_000:], model.fit(X[:50_000], y[:50_000]).predict(X[50_000:]))
    assert deviance < 0.3882  # LightGBM's on these rows; subsets of the levels give 0.419


def test_a_level_is_judged_beside_its_offsets():
    """Exposures differ a hundredfold among the levels, and rates by a factor of 3."""
    rng = np.random.default_rng(0)
    level = rng.integers(300, size=6000)
    exposure, rate = np.geomspace(1, 100, 300)[level], 1 + 2 * (level % 2)
    model = booster(loss="poisson", n_estimators=8, learning_rate=0.6, max_depth=1)
    model.fit(as_text(level), rng.poisson(exposure * rate), offset=np.log(exposure))
    assert np.abs(model.without_offset().predict(as_text(level)) - rate).mean() < 0.15


@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_neither_the_unit_nor_an_outlier_hides_the_levels_from_a_median(unit):
    y = unit * np.where(np.arange(N_ROWS) % 100, LEVEL % 2 + NOISE / 100, 1e9)
    model = booster(loss="absolute_error", learning_rate=1, max_depth=1).fit(FRAME, y)
    assert np.abs(model.predict(FRAME) / unit - LEVEL % 2).max() < 0.1


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(**QUICK),
        RandomForestRegressor(n_estimators=2, **QUICK),
        booster(GradientBoostingClassifier, max_features=2),
    ],
    ids=["tree", "forest", "boosting"],
)
@pytest.mark.parametrize("backend", ["numpy", "cpu"])  # the tests of scans fit such a column with CUDA
def test_one_model_by_every_route(model, backend, tmp_path):
    expected, model = clone(model).fit(FRAME, THREE, WEIGHTS), clone(model).set_params(backend=backend)
    model.fit(FRAME, THREE, WEIGHTS).save(tmp_path / "model")
    method = "predict_proba" if is_classifier(model) else "predict"
    answers, rows = getattr(expected, method)(FRAME)[:60], FRAME[:60]
    for copy in (model, gputree.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.fingerprint() == expected.fingerprint()
        assert np.array_equal(getattr(copy, method)(rows), answers)
    assert np.array_equal(getattr(model, method)(pa.Table.from_pandas(rows)), answers)
    if backend == "cpu":
        assert np.array_equal([getattr(model, method)(row)[0] for row in rows.to_dict("records")], answers)
    assert len(model.feature_importances_) == model.n_features_in_ == 3
    assert model.feature_importances_[0] > 0.2


def test_rows_of_no_weight_and_sparse_columns_change_nothing():
    model, weights = booster(), WEIGHTS * (LEVEL % 9 != 4)
    expected = model.fit(FRAME[weights > 0], SIGNAL[weights > 0], weights[weights > 0]).fingerprint()
    sparse = FRAME.astype({"x": pd.SparseDtype(float, 0)})
    for X in (FRAME, sparse):
        model.set_params(n_estimators=2, warm_start=False).fit(X, SIGNAL, weights)
        with pytest.warns(UserWarning, match="never saw"):
            assert (
                model.set_params(n_estimators=3, warm_start=True).fit(X, SIGNAL, weights).fingerprint()
                == expected
            )
    assert np.array_equal(model.predict(sparse[weights > 0]), model.predict(FRAME[weights > 0]))


@pytest.mark.parametrize("kind", [GradientBoostingRegressor, RandomForestRegressor])
def test_a_warm_start_keeps_the_statistics(kind):
    model = booster(kind, n_estimators=1, warm_start=True).fit(FRAME[:600], SIGNAL[:600])
    kept = model._schema.features[0]
    model.set_params(n_estimators=2)
    new_rows = cells_to_be_binned(model, FRAME[600:], SIGNAL[600:])
    positions = [kept.bin_of_level.get(level, -1) for level in FRAME["shop"][600:]]
    assert np.array_equal(new_rows[:, [0, 3]], kept.statistics[positions])
    # The first rows come again, and their labels are in the model's means.
    with_the_first = cells_to_be_binned(model, FRAME, SIGNAL)
    assert np.array_equal(with_the_first[:, 0], cells_to_be_binned(clone(model), FRAME, SIGNAL)[:, 0])
    assert model.fit(FRAME, SIGNAL)._schema.features[0] is kept


@pytest.mark.parametrize("has_gaps", [False, True])
def test_an_unseen_level_goes_with_the_missing_values(has_gaps):
    rows = slice(None) if has_gaps else LEVEL > 0
    y = np.where(LEVEL == 0, 50, 10 * (LEVEL % 3))
    model = DecisionTreeRegressor(**QUICK).fit(FRAME[["shop"]][rows], y[rows])
    with pytest.warns(UserWarning, match="never saw"):
        predicted = model.predict(pd.DataFrame({"shop": [None, "new"]}))
    assert predicted.tolist() == [50 if has_gaps else 10] * 2


@pytest.mark.parametrize("parameters", [{}, {"multiway": True}, {"pruning": "cv", "max_depth": 4}])
def test_a_tree_shows_sets_of_levels_and_counts_the_rows_that_they_send(parameters):
    model = DecisionTreeClassifier(**QUICK | {"max_depth": 9} | parameters).fit(FRAME, THREE, WEIGHTS)
    tree, features = model.tree_, model._schema.features
    passes = np.zeros((N_ROWS, tree.node_count))
    for index, row in enumerate(FRAME.to_numpy().tolist()):
        node = 0
        while tree.feature[node] >= 0:
            passes[index, node] = 1
            cell, feature = row[tree.feature[node]], features[tree.feature[node]]
            if pd.isna(cell):
                node = tree.missing_child[node]
            elif feature.levels is None:
                node = tree.children_left[node] + (cell > tree.threshold[node])
            else:
                node = tree.children_left[node] + branch_of_bin(tree, node)[feature.bin_of_level[cell]]
        passes[index, node] = 1
    assert np.array_equal(passes, model.decision_path(FRAME).toarray())
    assert np.array_equal(passes.sum(axis=0), tree.n_node_samples)
    assert np.array_equal(passes.T @ np.eye(3)[THREE], model._fitted().class_rows)
    np.testing.assert_allclose(WEIGHTS @ passes, tree.weighted_n_node_samples)
    for node in np.flatnonzero(tree.feature >= 0):
        assert (
            np.count_nonzero(tree.n_node_samples[tree.children_left[node] : tree.children_right[node] + 1])
            > 1
        )
    assert 0 in tree.feature
    assert len(tree.category_branch) == tree.category_count.sum()


def test_the_statistics_of_a_column_are_one_feature_for_constraints():
    model = booster(n_estimators=12, interaction_cst="no_interactions", monotonic_cst={"x": 1})
    trees = [member._tree for member in model.fit(FRAME, SIGNAL).estimators_[:, 0]]
    assert {frozenset(tree.feature[tree.feature >= 0].tolist()) for tree in trees} <= set(
        map(frozenset, [{0}, {3}, {0, 3}, {1}, {2}])
    )
    assert any({0, 3} <= set(tree.feature) for tree in trees)
    assert (model.predict(FRAME.assign(x=FRAME["x"] + 0.3)) >= model.predict(FRAME)).all()


@pytest.mark.parametrize(
    ("model", "most_levels"),
    [
        (DecisionTreeRegressor(), 255),
        (DecisionTreeRegressor(max_bins=20, multiway=True), 20),
        (RandomForestRegressor(n_estimators=1), 255),
        (GradientBoostingRegressor(n_estimators=1), 16),
        (GradientBoostingRegressor(n_estimators=1, max_categories=99), 99),
    ],
)
def test_the_most_levels_that_are_split_by_subsets(model, most_levels):
    model.set_params(backend="numpy", max_depth=1)
    for n_levels in (most_levels, most_levels + 1):
        model.fit(as_text(np.arange(N_ROWS) % n_levels), SIGNAL)
        assert model._schema.has_statistics == (n_levels > most_levels)


def test_ranking_splits_in_a_frame_and_in_files(tmp_path):
    FRAME.assign(y=THREE).to_parquet(tmp_path / "a.parquet")
    ranked = gputree.rank_splits(FRAME, THREE, max_categories=2, backend="numpy")
    assert ranked == gputree.rank_splits(gputree.scan(tmp_path, "y"), None, max_categories=2, backend="numpy")
    assert "shop in {'shop " in next(split.condition for split in ranked if split.feature == "shop")


@pytest.mark.parametrize("model", [DecisionTreeRegressor(**QUICK), booster(early_stopping=True)])
def test_addresses_that_repeat_are_learned_from_and_kept_only_if_used(model, tmp_path):
    customer, model = np.arange(1200) % 300, clone(model).set_params(max_depth=1)
    X = pd.DataFrame({"mail": [f"n{own}@example.org" for own in customer], "x": np.arange(1200) % 7})
    assert model.fit(X, customer % 2).feature_importances_[0] == 1
    model.fit(X, X["x"]).save(tmp_path / "model")
    for content in ((tmp_path / "model").read_bytes(), pickle.dumps(model)):
        assert b"example.org" not in content
    loaded = gputree.load(tmp_path / "model")
    assert np.array_equal(loaded.predict(X), model.predict(X))
    if hasattr(model, "warm_start"):  # which must know the rows again
        assert loaded.set_params(warm_start=True, n_estimators=4).fit(X, X["x"]).n_estimators_ == 4


@pytest.mark.parametrize("levels", [["a"], [f"{number:02}" for number in range(50)]])
def test_a_file_whose_statistics_do_not_match_its_levels_is_refused(tmp_path, levels):
    booster().fit(FRAME[["shop"]], SIGNAL).save(tmp_path / "model")
    rewrite(tmp_path / "model", features=[["category", levels]])
    with pytest.raises(ValueError, match="categories are not described properly"):
        gputree.load(tmp_path / "model")
