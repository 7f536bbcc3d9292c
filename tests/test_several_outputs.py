"""Several targets, labels and quantiles in one booster."""

from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse import csr_array
from scipy.special import expit, huber
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.tree import DecisionTreeRegressor

import gputree
from benchmarks.device_traffic import traffic_of_a_round
from gputree import GradientBoostingClassifier, GradientBoostingRegressor
from gputree.backends.numpy.boosting import NumpyScores
from gputree.core.losses import LOSSES
from gputree.core.several_losses import SeveralLosses
from gputree.explain.scores import scores_in_words, scores_of
from tests.problems import Problem, random_outputs
from tests.support import cut_searches_short, emulated_gpu, noisy_table, to_device
from tests.test_identical_models import BUDGETS, assert_same_as_reference

X, SIGNAL = noisy_table(400, 4)
RNG = np.random.default_rng(1)
TOWN = RNG.integers(0, 20, 400)
FRAME = pd.DataFrame(X).add_prefix("x").assign(town=np.array(list("abcdefghijklmnopqrst"))[TOWN])
Y = pd.DataFrame({"gain": SIGNAL, "cost": 1000 * (np.nan_to_num(X[:, 2]) + TOWN % 2 + RNG.normal(size=400))})
WEIGHT, OFFSET, SHARES = RNG.uniform(0.1, 3, 400), RNG.normal(size=400) / 4, [0.3, 0.4, 0.9]
SMALL = {"n_estimators": 4, "max_depth": 3, "backend": "numpy"}
# Two columns, since those of two classes are a special case everywhere.
JOBS = {
    "targets": (GradientBoostingRegressor(**SMALL), Y),
    "counts": (GradientBoostingRegressor(**SMALL, loss="poisson"), Y.abs()),
    "labels": (GradientBoostingClassifier(**SMALL), (Y > 0).map({False: "no", True: "yes"}.get)),
    "quantiles": (
        GradientBoostingRegressor(
            **SMALL, loss="quantile", quantile=SHARES, learning_rate=1, min_samples_leaf=2
        ),
        Y["gain"],
    ),
}
each_job = pytest.mark.parametrize("job", JOBS)


def fitted(job, *weights, offset=None, **parameters):
    model, y = JOBS[job]
    return clone(model).set_params(**parameters).fit(FRAME, y, *weights, offset=offset)


def raw_scores(model):
    values, bases = gputree.shap_values(model, FRAME[:50])
    return values.sum(axis=1) + bases


# Each one's setting, and its value from a score and a target.
FORMULAS = {
    "squared_error": (0, lambda score, y: (y - score) ** 2 / 2),
    "poisson": (0, lambda score, y: np.exp(score) - y * score),
    "gamma": (0, lambda score, y: score + y * np.exp(-score)),
    "tweedie": (1.5, lambda score, y: 2 * np.exp(score / 2) + 2 * y * np.exp(-score / 2)),
    "log_loss": (0, lambda score, y: np.logaddexp(0, score) - y * score),
    "absolute_error": (0, lambda score, y: np.abs(y - score)),
    "quantile": (0.2, lambda score, y: (y - score) * (0.2 - (y < score))),
    "huber": (0.5, lambda score, y: huber(0.5, y - score)),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_derivatives_in_a_direction_are_finite_differences(name):
    (setting, value), rng = FORMULAS[name], np.random.default_rng(0)
    loss, scores, y = SeveralLosses([LOSSES[name](setting)] * 3), *rng.uniform(0.1, 2, (2, 50, 3))
    y, direction = (y > 1) * 1.0 if name == "log_loss" else y, np.array([2, -3, 6]) / 7
    below, here, above = (value(scores + move * direction, y).sum(axis=1) for move in (-1e-4, 0, 1e-4))
    hessians, gradients = loss.differentiate_along(direction, scores, y)
    np.testing.assert_allclose(gradients, (below - above) / 2e-4, atol=1e-6)
    if not loss.leaf_quantile:
        np.testing.assert_allclose(hessians, (above - 2 * here + below) / 1e-8, atol=1e-5)
    np.testing.assert_allclose(np.ldexp(loss.values(scores, y, 0), loss.value_exponent(0)), here / 3)


@pytest.mark.parametrize("job", ["targets", "counts", "labels"])
def test_each_leaf_takes_a_newton_step_for_each_output(job):
    model = fitted(job, WEIGHT, offset=OFFSET, l2_regularization=2, subsample=0.6, max_categories=20)
    staged = model.staged_predict_proba if job == "labels" else model.staged_predict
    y = np.array(JOBS[job][1] == "yes" if job == "labels" else JOBS[job][1])
    for predicted, trees in zip(staged(FRAME, OFFSET), model.estimators_[1:], strict=False):
        for own, target, tree in zip(predicted.T, y.T, trees, strict=True):
            hessians, leaves = (
                {"targets": 1, "counts": own, "labels": own * (1 - own)}[job],
                tree.apply(FRAME),
            )
            sums = [np.bincount(leaves, WEIGHT * terms)[leaves] for terms in (target - own, hessians)]
            np.testing.assert_allclose(tree.predict(FRAME), 0.1 * sums[0] / (sums[1] + 2), 1e-8, 1e-9)


def test_a_tree_splits_as_scikit_learn_does_on_the_targets_in_its_direction():
    table, model = np.nan_to_num(X).round(1), clone(JOBS["targets"][0]).set_params(l2_regularization=0)
    with mock.patch.object(NumpyScores, "aim", autospec=True, side_effect=NumpyScores.aim) as aim:
        model.fit(table, Y)
    directions = [call.args[1] for call in aim.call_args_list]
    for number, predicted in enumerate(list(model.staged_predict(table))[:-1], 1):
        theirs = DecisionTreeRegressor(max_depth=3, min_samples_leaf=20, random_state=0)
        theirs.fit(table, (Y.to_numpy() - predicted) @ directions[number])
        pairs = set(zip(theirs.apply(table), model.apply(table)[:, number, 0], strict=True))
        assert len(pairs) == theirs.get_n_leaves() == model.estimators_[number, 0].get_n_leaves()


def test_each_leaf_takes_each_quantile_and_sorting_keeps_them_from_crossing():
    weights, y = RNG.integers(1, 4, 400), Y["gain"].to_numpy()
    model = fitted("quantiles", weights, max_categories=20)
    scores = np.tile(np.quantile(y, SHARES, weights=weights, method="inverted_cdf"), (400, 1))
    for leaves in model.apply(FRAME)[:, :, 0].T:
        for rows in leaves == np.unique(leaves)[:, None]:
            for own, share in zip(scores.T, SHARES, strict=True):
                own[rows] += np.quantile((y - own)[rows], share, weights=weights[rows], method="inverted_cdf")
    assert (np.diff(scores) < 0).any()
    np.testing.assert_allclose(model.predict(FRAME), np.sort(scores))
    np.testing.assert_allclose(raw_scores(model), scores[:50], atol=1e-9)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber", "gamma"])
def test_the_unit_of_one_target_or_of_the_weights_changes_nothing_else(loss):
    model = GradientBoostingRegressor(**SMALL, loss=loss, early_stopping=True)
    plain = clone(model).fit(FRAME, Y.abs(), WEIGHT)
    model.fit(FRAME, Y.abs() * [2.0**40, 1], WEIGHT / 2**30)
    np.testing.assert_allclose(model.predict(FRAME), plain.predict(FRAME) * [2.0**40, 1], rtol=1e-6)
    np.testing.assert_allclose(model.feature_importances_, plain.feature_importances_, atol=1e-6)


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(own, marks=pytest.mark.slow) for own in range(3, 48))]
)
@pytest.mark.filterwarnings("ignore:No round raised")
def test_random_problems_give_one_model_on_every_engine(cuda, seed):
    variants = [
        {"backend": name, "n_jobs": 3, "stepwise": stepwise}
        for name in ("cpu", "cuda")
        for stepwise in (False, True)
    ]
    assert_same_as_reference(
        random_outputs(seed, [(60, 2), (330, 4)]), list(BUDGETS)[seed % 3], 200, variants
    )


@pytest.mark.filterwarnings("ignore:No round raised")
def test_many_rows_of_a_sparse_table_give_one_model():
    table, signal = noisy_table(9000, 3)
    for parameters, y in (
        ({}, np.column_stack([signal, -signal])),
        (JOBS["quantiles"][0].get_params(), signal),
    ):
        problem = Problem(
            GradientBoostingRegressor, parameters | SMALL, np.where(table > 0, table, 0), y, None
        )
        assert_same_as_reference(
            problem, "default", 9000, [{"backend": "cpu", "n_jobs": 2, "form": csr_array}]
        )


@pytest.mark.parametrize("job", ["labels", "quantiles"])
def test_rounds_and_predictions_stay_on_the_card(job):
    model, y = clone(JOBS[job][0]).set_params(max_depth=2), (Y > 0).to_numpy() if job == "labels" else SIGNAL
    expected = model.fit(X[:99], y[:99]).predict(X)
    with emulated_gpu():
        predicted = (
            model.set_params(backend="cuda").fit(to_device(X[:99]), to_device(y[:99])).predict(to_device(X))
        )
        assert hasattr(predicted, "__cuda_array_interface__")
        np.testing.assert_array_equal(gputree.backends.local.on_host(predicted), expected)
        traffic = traffic_of_a_round(model, X[:99], y[:99], (2, 6), X_val=X, y_val=y)
    assert traffic.uploads == 0
    assert traffic.reads <= 0.5


@pytest.mark.parametrize(
    ("job", "scoring"),
    [
        ("targets", "r2"),
        ("labels", "roc_auc"),
        ("labels", "accuracy"),
        ("labels", "f1_micro"),
        ("labels", "loss"),
    ],
)
def test_scikit_learn_s_scorers_score_them_during_a_fit_and_after(job, scoring):
    model, y = clone(JOBS[job][0]).set_params(scoring=scoring), Y > 0 if job == "labels" else Y
    model.fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:][["cost", "gain"]])
    if scoring == "loss":
        expected = -metrics.log_loss(y[300:].to_numpy().ravel(), model.predict_proba(X[300:]).ravel())
    else:
        plain = clone(model).set_params(scoring="loss")
        [expected] = cross_val_score(plain, X, y, scoring=scoring, cv=[(np.arange(300), np.arange(300, 400))])
    assert model.validation_score_[-1] == pytest.approx(expected)
    if scoring in ("r2", "accuracy"):
        assert model.score(X[300:], y[300:][["cost", "gain"]]) == pytest.approx(expected)


def test_labels_in_words_are_scored_as_0_and_1():
    model = clone(JOBS["labels"][0]).set_params(scoring="f1_macro", early_stopping=True)
    in_words, in_numbers = (model.fit(X, y).validation_score_ for y in (np.where(Y > 0, "yes", "no"), Y > 0))
    assert in_words.tolist() == in_numbers.tolist()


@each_job
def test_a_saved_model_predicts_the_same_and_goes_on_with_the_same_bits(job, tmp_path):
    whole, half = (fitted(job, offset=OFFSET, subsample=0.7, n_estimators=own) for own in (4, 2))
    half.save(tmp_path / "model.gtree")
    model = gputree.load(tmp_path / "model.gtree")
    np.testing.assert_array_equal(model.predict(FRAME, OFFSET), half.predict(FRAME, OFFSET))
    assert model.output_names_.tolist() == (["0.3", "0.4", "0.9"] if job == "quantiles" else ["gain", "cost"])
    model.set_params(n_estimators=4, warm_start=True)
    assert model.fit(FRAME, JOBS[job][1], offset=OFFSET).fingerprint() == whole.fingerprint()


@each_job
def test_one_row_few_rows_many_and_the_last_stage_get_the_same_bits(job):
    model = fitted(job)
    for method in {"predict", "predict_proba", "decision_function"} & set(dir(model)):
        *_, expected = getattr(model.set_params(backend="numpy"), f"staged_{method}")(FRAME)
        for rows in (FRAME, FRAME[:9], FRAME.iloc[0].to_dict()):
            found = getattr(model.set_params(backend="cpu"), method)(rows)
            np.testing.assert_array_equal(found, expected[: len(found)], strict=True)


def test_exports_predict_the_same(engine):
    with engine(pa.Table.from_pandas(FRAME)) as run:
        for job in JOBS:
            _, predictions, *chances = run(model := fitted(job))
            if job == "labels":
                np.testing.assert_array_equal(predictions, model.predict(FRAME))
                np.testing.assert_allclose(*chances, model.predict_proba(FRAME), rtol=1e-12)
            else:
                np.testing.assert_allclose(predictions, model.predict(FRAME), 1e-12, 1e-12)


def test_shap_values_add_up_to_each_label_s_log_odds():
    model = fitted("labels")
    np.testing.assert_allclose(expit(raw_scores(model)), model.predict_proba(FRAME[:50]))
    assert gputree.shap_interaction_values(model, FRAME[:2]).shape == (2, 5, 5, 2)


@each_job
def test_each_output_is_scored_as_scikit_learn_scores_it(job):
    model, y = fitted(job), JOBS[job][1]
    predicted = (model.predict_proba if job == "labels" else model.predict)(FRAME)
    _, summary = scores_of(model, y, predicted, WEIGHT, None, print)
    if job == "quantiles":
        key, expected = (
            "pinball_loss",
            [
                metrics.mean_pinball_loss(y, own, sample_weight=WEIGHT, alpha=share)
                for own, share in zip(predicted.T, SHARES, strict=True)
            ],
        )
        is_within = y.between(predicted[:, 0], predicted[:, -1])
        assert summary["interval_coverage"] == pytest.approx(np.average(is_within, weights=WEIGHT))
    elif job == "labels":
        key, expected = (
            "auc",
            metrics.roc_auc_score(y == "yes", predicted, sample_weight=WEIGHT, average=None),
        )
        assert summary["exact_match"] == pytest.approx(model.score(FRAME, y, WEIGHT))
    else:
        key, expected = "r2", metrics.r2_score(y, predicted, sample_weight=WEIGHT, multioutput="raw_values")
    np.testing.assert_allclose([own[key] for own in summary["outputs"]], expected)
    assert summary[key] == pytest.approx(np.mean(expected))
    assert scores_in_words(summary, False).splitlines()[-1].split()[0] == model.output_names_[-1]


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (
            "targets",
            ["the targets gain, cost", "RMSE: cost", "cost: predicted against actual", "Tree 1, for cost"],
        ),
        ("labels", ["of the labels right", "AUC: cost", "for the log odds of gain", "rows have yes", "Lift"]),
        ("quantiles", ["the quantiles 0.3, 0.4, 0.9 of gain", "Coverage: 0.9", "Tree 1, for quantile 0.4"]),
    ],
)
def test_the_report_speaks_of_each_output(job, words):
    page = gputree.export_html(fitted(job), FRAME, JOBS[job][1])
    assert [own for own in words if own not in page] == []


def test_any_holder_of_the_columns_gives_one_model():
    model, y = JOBS["labels"][0], (Y > 0).astype(int)
    pl = pytest.importorskip("polars")
    holders = y, y.to_numpy(), y.to_numpy().tolist(), csr_array(y), pl.from_pandas(y), pa.Table.from_pandas(y)
    assert len({clone(model).fit(X, own).fingerprint() for own in holders}) == 1


def test_constant_columns_and_a_list_of_one_quantile():
    labels = clone(JOBS["labels"][0]).fit(X, (Y > 0).assign(never=False, always=True))
    np.testing.assert_allclose(labels.predict_proba(X)[:, 2:], [[0, 1]] * 400, atol=1 / 400)
    for job in ("targets", "counts"):
        model, y = clone(JOBS[job][0]), JOBS[job][1]
        np.testing.assert_allclose(
            model.fit(X, y.assign(none=0, some=7)).predict(X)[:, 2:], [[0, 7]] * 400, atol=1e-9
        )
        assert model.score(X, y.assign(none=0, some=7)) > 0
    listed, alone = (fitted("quantiles", quantile=own).predict(FRAME) for own in ([0.3], 0.3))
    np.testing.assert_array_equal(listed, alone[:, None], strict=True)


@pytest.mark.parametrize("n_columns", [3, 20])
def test_each_label_is_learned_from_a_column_of_many_levels(n_columns):
    levels = np.random.default_rng(0).integers(0, 40, 1200)
    y = np.random.default_rng(1).integers(0, 2, (40, n_columns))[levels]
    table = pd.DataFrame({"shop": pd.Categorical(levels)})
    model = GradientBoostingClassifier(n_estimators=20, learning_rate=0.5, n_iter_no_change=5, n_jobs=1)
    model.fit(table[:1000], y[:1000], groups=np.arange(1000) // 2)
    assert np.mean(model.predict(table[1000:]) == y[1000:]) > 0.97


@pytest.mark.parametrize("job", ["targets", "labels"])
def test_the_automatic_fit_is_a_plain_fit_with_what_it_chose(job, monkeypatch):
    cut_searches_short(monkeypatch)
    model = fitted(job, n_estimators="auto")
    assert fitted(job, **model.chosen_params_).fingerprint() == model.fingerprint()


def test_default_intervals_follow_a_spread_that_only_a_level_tells():
    rng = np.random.default_rng(0)
    shop, x = rng.integers(0, 30, 4000), rng.random(4000)
    table, y = pd.DataFrame({"shop": pd.Categorical(shop), "x": x}), x + rng.normal(0, 1 + 9 * (shop % 2))
    model = GradientBoostingRegressor(loss="quantile", quantile=[0.05, 0.5, 0.95], n_jobs=1)
    lowest, _, highest = model.fit(table[:2000], y[:2000]).predict(table[2000:]).T
    assert 0.85 < np.mean((lowest <= y[2000:]) & (y[2000:] <= highest)) < 0.95
    widths = [np.median((highest - lowest)[shop[2000:] % 2 == own]) for own in (0, 1)]
    assert widths == pytest.approx([3.29, 32.9], rel=0.5)


@pytest.mark.parametrize(
    ("job", "parameters", "y", "words"),
    [
        ("targets", {}, Y.assign(cost=Y["cost"].mask(Y.index == 7)), "'cost' of y contains NaN.* position 7"),
        ("labels", {}, np.where(Y > 0, 1, np.nan), "column 0 of y contains NaN"),
        ("targets", {}, Y.assign(cost="dear"), "'cost' of y must hold numbers"),
        ("targets", {}, Y[:9], "X has 400 rows, but the column 'gain' of y has 9"),
        ("counts", {}, Y.abs() * [1, -1], "at least 0, but it holds -.* position 0"),
        ("labels", {}, (Y > 0).assign(town=TOWN), "same two values.* 'town' of y"),
        ("labels", {}, (Y > 0).assign(gain="no"), "same two values.* 'cost' of y"),
        ("labels", {}, Y * 0, "one class"),
        ("labels", {"class_weight": "balanced"}, Y > 0, "Several labels cannot be fitted with class_weight"),
        ("labels", {"vector_leaves": False}, Y > 0, "vector_leaves=False"),
        ("targets", {"monotonic_cst": {"x0": 1}}, Y, "Several targets cannot be fitted with monotonic_cst"),
        ("targets", {"loss": lambda y, scores: (scores - y, 1)}, Y, "a loss's function"),
        ("targets", {"loss": "huber", "huber_delta": [1, 2, 3]}, Y, "as many columns"),
        ("quantiles", {}, Y, "needs a y of one column"),
        ("quantiles", {"loss": "squared_error"}, SIGNAL, "needs loss='quantile'"),
        *(
            ("quantiles", {"quantile": own}, SIGNAL, "rising list")
            for own in ([0.5, 0.1], [0.5, 0.5], [], [0.5, 1.0])
        ),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(job, parameters, y, words):
    with pytest.raises(ValueError, match=words):
        clone(JOBS[job][0]).set_params(**parameters).fit(FRAME, y)


def test_later_targets_must_be_the_model_s():
    model, y = fitted("labels"), JOBS["labels"][1]
    for given, words in (
        (y[["gain"]], "lacks: 'cost'"),
        (y["gain"], "has 2 labels, but y has 1"),
        (y.assign(cost="maybe"), "'cost' of y holds 'maybe'"),
    ):
        with pytest.raises(ValueError, match=words):
            model.score(FRAME, given)
    with pytest.raises(
        ValueError, match="needs the labels 'gain', 'cost' as the model has them, but got one"
    ):
        model.set_params(warm_start=True, n_estimators=5).fit(FRAME, y["gain"])
    with pytest.raises(ValueError, match="Only GradientBoostingRegressor and"):
        gputree.RandomForestRegressor().fit(X, Y)
