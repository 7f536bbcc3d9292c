"""Boosting's losses, offsets and regularisers."""

import itertools

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax
from sklearn import ensemble, metrics
from sklearn.model_selection import cross_val_score

import gputree
from benchmarks.tables import claims
from gputree import GradientBoostingClassifier, GradientBoostingRegressor
from gputree.core.links import SOFTMAX, linked
from gputree.core.losses import LOSSES
from tests import databases
from tests.support import column, noisy_table, real_table, to_device

X, SIGNAL = noisy_table(900, 4)
POSITIVE = np.exp(SIGNAL / 4)
WEIGHTS = np.random.default_rng(1).uniform(0.2, 3, len(X))
OFFSET = np.random.default_rng(2).normal(size=len(X)) / 2
REGRESSION_LOSSES = [name for name, loss in LOSSES.items() if loss.link != SOFTMAX]
SETTINGS = {"quantile": 0.8, "huber_delta": 0.4, "tweedie_power": 1.3}
ONE_STEP = {"n_estimators": 1, "learning_rate": 1, "max_depth": 3, "min_samples_leaf": 7}


def loss_named(name):
    return LOSSES[name](SETTINGS.get(LOSSES[name].parameter, 0.0))


def booster(loss, **parameters):
    own = getattr(LOSSES.get(loss), "parameter", None)
    settings = {own: SETTINGS[own]} if own else {}
    return GradientBoostingRegressor(
        **{"loss": loss, "n_estimators": 3, "max_depth": 3} | settings | parameters
    )


def baseline_of(model):
    return model._fitted().ensemble.baseline


@pytest.mark.parametrize("name", LOSSES)
def test_derivatives_are_the_finite_differences_of_the_value(name):
    loss, step, score = loss_named(name), 1e-4, np.random.default_rng(0).normal(size=len(X))
    y = (SIGNAL > 0) * 1 if loss.link == SOFTMAX else POSITIVE

    def scores_at(shift):
        return np.column_stack([0 * score, score + shift])[:, 0 if loss.link == SOFTMAX else 1 :]

    below, at, above = (
        np.ldexp(loss.values(scores_at(shift), y, 0), loss.value_exponent(0)) for shift in (-step, 0, step)
    )
    hessian, gradient = loss.derivatives(score, linked(loss.link, scores_at(0))[:, -1], y, loss.setting)
    is_smooth = np.abs(np.abs(y - score) - loss.huber_delta) > step
    assert -gradient[is_smooth] == pytest.approx(
        ((above - below) / (2 * step))[is_smooth], rel=1e-6, abs=1e-8
    )
    if not loss.leaf_quantile:
        assert hessian == pytest.approx((above - 2 * at + below) / step**2, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize(
    "limits",
    [{}, {"max_leaf_nodes": 5}, {"subsample": 0.5}, {"max_depth": 9, "min_samples_leaf": 1}],
    ids=str,
)
@pytest.mark.parametrize("weights", [None, WEIGHTS.round() + 1], ids=["plain", "weighted"])
@pytest.mark.parametrize("name", ["absolute_error", "quantile", "huber"])
def test_leaves_are_the_quantiles_that_a_sort_gives(backend, name, weights, limits):
    y = np.where(SIGNAL > 1, SIGNAL.round(), SIGNAL)
    model = booster(name, backend=backend, random_state=0, **ONE_STEP | limits).fit(X, y, weights)
    copies = np.ones(len(y), int) if weights is None else weights.astype(int)

    def best_step(residuals, own_copies):
        ordered = np.sort(np.repeat(residuals, own_copies))
        centre = ordered[int(np.ceil((0.8 if name == "quantile" else 0.5) * len(ordered))) - 1]
        return centre + (np.clip(ordered - centre, -0.4, 0.4).mean() if name == "huber" else 0)

    [start], leaves, steps = baseline_of(model), model.apply(X).ravel(), model.estimators_[0, 0].predict(X)
    assert start == pytest.approx(best_step(y, copies), abs=1e-12)
    assert len(np.unique(leaves)) > 3
    for own in leaves == np.unique(leaves)[:, None]:
        assert steps[own][0] == pytest.approx(best_step(y[own] - start, copies[own]), abs=1e-12)


def test_quantiles_of_many_rows_are_the_same_in_compact_subtrees():
    table, y = noisy_table(60_000, 4)
    weights, model = np.abs(y) + 0.1, booster("huber", n_estimators=2, max_depth=8, n_jobs=2)
    assert (
        len({model.set_params(backend=own).fit(table, y, weights).fingerprint() for own in ("numpy", "cpu")})
        == 1
    )


def test_gamma_on_few_valued_columns_gives_scikit_learns_model():
    table, shared = (
        np.nan_to_num(2 * X).round(),
        {"max_depth": 3, "max_leaf_nodes": None, "l2_regularization": 1},
    )
    ours = booster("gamma", n_estimators=8, **shared).fit(table, POSITIVE)
    theirs = ensemble.HistGradientBoostingRegressor("gamma", max_iter=8, **shared).fit(table, POSITIVE)
    assert ours.predict(table) == pytest.approx(theirs.predict(table), rel=1e-5)


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("name", REGRESSION_LOSSES)
def test_every_back_end_gives_one_model_and_one_history(name):
    found, weights = set(), WEIGHTS * (np.arange(len(X)) % 9 > 0)
    for backend, place in [
        ("numpy", np.asarray),
        ("cpu", np.asarray),
        ("cuda", np.asarray),
        ("cuda", to_device),
    ]:
        model = booster(name, backend=backend, early_stopping=True, random_state=0)
        model.fit(place(X), place(POSITIVE), place(weights), offset=place(OFFSET))
        predicted = model.predict(place(X), place(OFFSET))
        arrays = (
            model.train_score_,
            model.validation_score_,
            predicted.get() if place is to_device else predicted,
        )
        found.add((model.fingerprint(), *(own.tobytes() for own in arrays)))
    assert len(found) == 1


@pytest.mark.parametrize("shift", [0, 15])
@pytest.mark.parametrize("name", ["squared_error", "poisson", "gamma", "tweedie"])
def test_the_first_score_beside_an_offset_has_the_least_loss(name, shift):
    model, loss = booster(name).fit(X, POSITIVE, WEIGHTS, offset=OFFSET + shift), loss_named(name)
    best = minimize_scalar(lambda start: WEIGHTS @ loss.values(column(start + OFFSET), POSITIVE, 0), (-1, 1))
    assert baseline_of(model) == pytest.approx([best.x - shift], abs=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_class_offsets_join_the_scores(backend, n_classes):
    y = np.digitize(SIGNAL, [0, 1][: n_classes - 1])
    offset = OFFSET if n_classes == 2 else np.outer(OFFSET, [1, -1, 2])
    model = GradientBoostingClassifier(n_estimators=2, max_depth=2, backend=backend).fit(X, y, offset=offset)
    scores = model.without_offset().decision_function(X) + offset
    assert model.decision_function(X, offset) == pytest.approx(scores)
    expected = np.column_stack([expit(-scores), expit(scores)]) if n_classes == 2 else softmax(scores, axis=1)
    assert model.predict_proba(X, offset=offset) == pytest.approx(expected)
    assert model.predict_log_proba(X, offset) == pytest.approx(np.log(expected))
    assert model.score(X, y, offset=offset) == np.mean(expected.argmax(axis=1) == y)
    # The first scores give each class its share of the rows.
    first = baseline_of(model) + (np.column_stack([0 * offset, offset]) if n_classes == 2 else offset)
    assert softmax(first, axis=1).mean(axis=0) == pytest.approx(np.bincount(y) / len(y), abs=1e-5)


def test_priced_claims_beat_a_constant_rate():
    frame, costs = claims(60_000)
    exposure, train, test = frame.pop("exposure").to_numpy(), slice(40_000), slice(40_000, None)
    model = GradientBoostingRegressor(loss="tweedie", max_depth=3, min_samples_leaf=200, n_estimators=40)
    model.fit(frame[train], costs[train], offset=np.log(exposure[train]))
    priced, rate = (
        model.predict(frame[test], np.log(exposure[test])),
        costs[train].sum() / exposure[train].sum(),
    )
    ours, constant = (
        metrics.mean_tweedie_deviance(costs[test], own, power=1.5) for own in (priced, rate * exposure[test])
    )
    assert ours < 0.98 * constant


def test_the_upper_quantile_of_diamonds_covers_its_share():
    table = pd.read_parquet(real_table("diamonds")).sample(frac=1, random_state=0)
    price, train, test = table.pop("price"), slice(43_000), slice(43_000, None)
    model = GradientBoostingRegressor(loss="quantile", quantile=0.9, n_estimators=100)
    model.fit(table[train], price[train])
    assert 0.88 <= np.mean(price[test] <= model.predict(table[test])) <= 0.92


@pytest.mark.parametrize("name", REGRESSION_LOSSES)
def test_saving_shap_sql_and_onnx_keep_each_loss_and_its_offset(name, tmp_path):
    import pyarrow as pa

    frame = pd.DataFrame(X, columns=list("abcd"))
    booster(name).fit(frame, POSITIVE, offset=OFFSET).save(tmp_path / "model.gtree")
    model = gputree.load(tmp_path / "model.gtree")
    expected = model.predict(frame, OFFSET)
    assert model.fingerprint() == booster(name).fit(frame, POSITIVE, offset=OFFSET).fingerprint()
    values, base = gputree.shap_values(model, frame)
    assert linked(LOSSES[name].link, values.sum(axis=1) + base + OFFSET) == pytest.approx(expected)
    with pytest.raises(ValueError, match="Name its column"):
        gputree.export_sql(model, "rows")
    for dialect in ("duckdb", "sqlite"):
        with getattr(databases, f"in_{dialect}")(pa.table(frame.assign(shift=OFFSET))) as run:
            found = run(gputree.export_sql(model, [databases.TABLE], dialect, offset="shift"))["prediction"]
        assert found == pytest.approx(expected, rel=1e-12)
    graph = gputree.export_onnx(model, offset="shift").SerializeToString()
    session = pytest.importorskip("onnxruntime").InferenceSession(graph)
    assert session.run(None, {"X": X, "shift": OFFSET})[0] == pytest.approx(expected, rel=1e-12)


def squared_error(y, scores):
    return scores - y, np.ones(len(y))


def log_loss(y, scores):
    shares = expit(scores) if scores.ndim == 1 else softmax(scores, axis=1)
    truth = y if scores.ndim == 1 else np.eye(scores.shape[1])[y]
    return shares - truth, shares * (1 - shares)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_function_can_stand_in_for_a_built_in_loss(backend, n_classes):
    estimator = GradientBoostingClassifier if n_classes else GradientBoostingRegressor
    y = np.digitize(SIGNAL, [0, 1][: n_classes - 1]) if n_classes else 1000 + SIGNAL
    built_in = estimator(n_estimators=3, max_depth=2).fit(X, y, WEIGHTS)
    own = estimator(
        n_estimators=3, max_depth=2, loss=log_loss if n_classes else squared_error, backend=backend
    )
    method = "predict_proba" if n_classes else "predict"
    assert getattr(own.fit(X, y, WEIGHTS), method)(X) == pytest.approx(getattr(built_in, method)(X), abs=1e-5)


@pytest.mark.usefixtures("cuda")
def test_a_function_gets_device_arrays_for_device_input():
    def on_device(y, scores):
        return tuple(map(to_device, squared_error(y.get(), scores.get())))

    model = booster(on_device).fit(to_device(X), to_device(SIGNAL))
    assert model.fingerprint() == booster(squared_error).fit(X, SIGNAL).fingerprint()


def test_a_saved_model_predicts_without_its_function(tmp_path):
    model = booster(lambda y, scores: (np.exp(scores) - y, np.exp(scores))).fit(X, 1000 * POSITIVE)
    model.save(tmp_path / "model.gtree")
    loaded = gputree.load(tmp_path / "model.gtree")
    built_in = booster("poisson", l2_regularization=1).fit(X, 1000 * POSITIVE)
    assert np.exp(loaded.predict(X)) == pytest.approx(built_in.predict(X), rel=1e-5)
    with pytest.raises(ValueError, match="Pass it again"):
        loaded.fit(X, POSITIVE)


@pytest.mark.parametrize(("l1", "least_gain"), [(0, 0), (9, 0), (0, 15), (4, 15)])
def test_l1_and_the_least_gain_grow_the_tree_of_an_exhaustive_search(backend, l1, least_gain):
    """By XGBoost's formulas."""
    table, residuals, l2 = np.nan_to_num(X).round(), SIGNAL - np.average(SIGNAL, weights=WEIGHTS), 2.0

    def step_and_worth(rows):
        total = WEIGHTS[rows] @ residuals[rows]
        shrunk = np.sign(total) * max(abs(total) - l1, 0)
        return shrunk / (WEIGHTS[rows].sum() + l2), shrunk**2 / (WEIGHTS[rows].sum() + l2)

    def steps_of(rows, depth):
        step, worth = step_and_worth(rows)
        sides = [(rows & (own <= cut), rows & (own > cut)) for own in table.T for cut in np.unique(own[rows])]
        sides = [pair for pair in sides if depth < 3 and min(map(np.sum, pair)) >= 7]
        gains = [step_and_worth(left)[1] + step_and_worth(right)[1] - worth for left, right in sides]
        if max(gains, default=0) <= least_gain:
            return step * rows
        return sum(steps_of(side, depth + 1) for side in sides[np.argmax(gains)])

    penalties = {"l1_regularization": l1, "l2_regularization": l2, "min_split_gain": least_gain}
    model = GradientBoostingRegressor(backend=backend, **ONE_STEP, **penalties).fit(table, SIGNAL, WEIGHTS)
    assert model.estimators_[0, 0].predict(table) == pytest.approx(
        steps_of(np.ones(len(X), bool), 0), abs=1e-6
    )


@pytest.mark.parametrize("constraint", ["pairwise", "no_interactions", [{0, 1}, (1, 2)], [[0]]], ids=str)
def test_interaction_constraints_give_scikit_learns_model(backend, constraint):
    table = np.nan_to_num(2 * X).round()
    shared = {"max_depth": 4, "max_leaf_nodes": None, "l2_regularization": 1, "interaction_cst": constraint}
    ours = GradientBoostingRegressor(n_estimators=4, backend=backend, **shared).fit(table, SIGNAL)
    theirs = ensemble.HistGradientBoostingRegressor(max_iter=4, **shared).fit(table, SIGNAL)
    assert ours.predict(table) == pytest.approx(theirs.predict(table), abs=1e-5)


def test_groups_beyond_one_word_hold_with_drawn_features_and_after_saving(backend, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 14))).add_prefix("x")
    groups = [set(pair) for pair in itertools.combinations(frame.columns, 2)]
    model = booster("squared_error", interaction_cst=groups, max_features=3, backend=backend, random_state=0)
    model.fit(frame, frame.iloc[:, -3:].sum(axis=1)).save(tmp_path / "model.gtree")
    for [member] in gputree.load(tmp_path / "model.gtree").estimators_:
        used = [set(member.tree_.feature[path.indices[:-1]]) for path in member.decision_path(frame)]
        assert max(map(len, used)) == 2


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (
            booster("gamma"),
            {"y": POSITIVE * (np.arange(900) != 7)},
            "above 0, but it holds 0.0, first at position 7",
        ),
        (
            booster("tweedie"),
            {"y": 8.0 - np.arange(900), "sample_weight": np.arange(900)},
            "-1.0, first at position 9",
        ),
        (
            booster("gamma"),
            {"y": POSITIVE, "X_val": X[:2], "y_val": [1, 0]},
            "y_val to be above 0.*position 1",
        ),
        (booster("tweedie", tweedie_power=2), {"y": POSITIVE}, "between 1 and 2"),
        (booster("quantile", monotonic_cst={0: 1}), {"y": SIGNAL}, "cannot keep monotonic_cst"),
        (booster("poisson"), {"y": POSITIVE, "offset": OFFSET[1:]}, r"must be \(900,\)"),
        (booster("poisson"), {"y": POSITIVE, "offset": OFFSET - np.inf}, "offset contains infinity"),
        (
            booster("poisson"),
            {"y": POSITIVE, "offset": OFFSET, "X_val": X, "y_val": POSITIVE},
            "offset_val is needed",
        ),
        (booster(lambda y, scores: scores - y), {"y": SIGNAL}, r"must return \(gradients, hessians\)"),
        (booster(lambda y, scores: (y[1:], y)), {"y": SIGNAL}, "shape of the loss's gradients"),
        (booster(lambda y, scores: (y, y * np.nan)), {"y": SIGNAL}, "hessians contains NaN"),
        (booster(squared_error, early_stopping=True), {"y": SIGNAL}, "Set scoring"),
        (booster("huber", interaction_cst=[[0, "age"]]), {"y": SIGNAL}, "interaction_cst names 'age'"),
    ],
)
def test_a_mistake_is_named(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, **arguments)


def test_the_only_positive_row_may_not_be_held_out():
    model = booster("poisson", early_stopping=True, validation_fraction=0.99, random_state=0)
    with pytest.raises(ValueError, match="somewhere above 0 in the training rows"):
        model.fit(X, np.arange(len(X)) == 5)


def test_a_function_without_curvature_still_finds_its_first_score():
    model = booster(lambda y, scores: (np.sign(scores - y), 1.0)).fit(X, 3000 * POSITIVE)
    assert baseline_of(model) == pytest.approx([np.median(3000 * POSITIVE)], rel=0.02)


def test_offsets_named_after_the_classes_are_matched_by_name():
    y, offset = np.array(list("abc"))[np.digitize(SIGNAL, [0, 1])], np.outer(OFFSET, [1, -1, 2])
    model, named = GradientBoostingClassifier(n_estimators=2), pd.DataFrame(offset, columns=list("abc"))
    expected = model.fit(X, y, offset=offset).predict_proba(X, offset)
    assert np.array_equal(
        model.fit(X, y, offset=named[list("cab")]).predict_proba(X, named[list("bca")]), expected
    )


def test_a_search_scores_with_the_offset_by_metadata_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        model = booster("gamma").set_fit_request(offset=True).set_score_request(offset=True)
        scores = cross_val_score(model, X, np.exp(4 * OFFSET), params={"offset": 4 * OFFSET}, cv=2)
    assert scores == pytest.approx([1, 1])
