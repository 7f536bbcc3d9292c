"""What forests and boosting have in common."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import gputree
from gputree.backends.cuda import opening as seam
from tests.support import noisy_table, to_device

X, SIGNAL = noisy_table(800, 3)
FAMILIES = ("RandomForest", "ExtraTrees", "GradientBoosting")


@pytest.fixture(params=[family + task for family in FAMILIES for task in ("Classifier", "Regressor")])
def model(request):
    return getattr(gputree, request.param)(n_estimators=5, random_state=0)


def target(model, signal=SIGNAL):
    return signal > 0 if is_classifier(model) else signal


def test_check_estimator(model):
    # scikit-learn declares the same for its own random forests and boosting.
    checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    draws = dict.fromkeys(checks, "bags and leaf sizes count rows")
    name = type(model).__name__
    model.set_params(n_estimators=30 if "Boosting" in name else 5)
    results = check_estimator(model, expected_failed_checks={} if "Extra" in name else draws, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


def test_a_parallel_search_over_a_pipeline():
    pipeline = make_pipeline(
        StandardScaler(), gputree.RandomForestClassifier(n_estimators=20, random_state=0)
    )
    steps = [pipeline[-1], gputree.GradientBoostingClassifier(n_estimators=20)]
    grid = {"randomforestclassifier": steps, "randomforestclassifier__max_depth": [1, 5]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(X, SIGNAL > 0)
    assert search.best_params_["randomforestclassifier__max_depth"] == 5


@pytest.mark.parametrize("direction", [-1, 1])
def test_a_monotonic_constraint_holds_everywhere(model, direction):
    wavy = direction * (np.sin(4 * X[:, 0]) + X[:, 0]) + X[:, 1] / 4
    model.set_params(monotonic_cst={0: direction}, n_estimators=15).fit(X, target(model, np.nan_to_num(wavy)))
    grid = np.repeat(X[:40, None], 200, axis=1)
    grid[:, :, 0] = np.linspace(-4, 4, 200)
    predicted = getattr(model, "predict_proba", model.predict)(grid.reshape(-1, 3)).reshape(40, 200, -1)
    rises = direction * np.diff(predicted[:, :, -1])
    assert rises.min() >= 0
    assert rises.sum(axis=1).mean() > 0.3


@pytest.mark.usefixtures("cuda")
def test_device_input_gives_device_output(model):
    model.set_params(max_depth=3).fit(to_device(X), to_device(target(model)))
    assert model.backend_ == "cuda"
    for name in ("predict", "predict_proba", "decision_function"):
        if hasattr(model, name):
            assert np.array_equal(getattr(model, name)(to_device(X)).get(), getattr(model, name)(X))


@pytest.mark.usefixtures("cuda")
def test_one_row_needs_no_thread_and_no_gpu(model):
    expected = model.set_params(max_depth=2, backend="cuda", n_jobs=4).fit(X, target(model)).predict(X)[0]
    with (
        mock.patch.multiple(seam, open_device=None, why_unusable=None),
        mock.patch("gputree.core.threads.start", None),
    ):
        assert model.predict(X[:1]) == [expected]


def test_text_and_gaps_go_straight_in_and_members_explain_themselves(model):
    frame = pd.DataFrame({"size": X[:, 0], "colour": np.resize(["red", "blue", None, "green"], len(X))})
    y = target(model, (frame["colour"] == "red") - 0.5)
    model.set_params(n_estimators=40).fit(frame, y)
    assert model.score(frame[["colour", "size"]], y) > 0.99
    member = model.estimators_[0] if len(model.estimators_.shape) == 1 else model.estimators_[0, 0]
    assert "colour" in gputree.export_text(member)
    assert gputree.plot_importances(model).get_yticklabels()[0].get_text() == "colour"
    assert gputree.plot_regions(model, frame, y).get_xlabel() == "size"
    with pytest.raises(TypeError, match=r"model\.estimators_\[0"):
        gputree.export_rules(model)


def test_verbose_shows_progress(model, capsys):
    model.set_params(verbose=True).fit(X, target(model))
    assert "5 of 5" in capsys.readouterr().err


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "model",
    [
        gputree.DecisionTreeClassifier(),
        gputree.DecisionTreeRegressor(),
        gputree.RandomForestClassifier(n_estimators=3, random_state=0),
        gputree.ExtraTreesRegressor(n_estimators=3, max_depth=4, random_state=0),
        gputree.GradientBoostingClassifier(n_estimators=3, min_samples_leaf=1),
    ],
    ids=repr,
)
def test_one_row_and_many_get_the_answers_of_the_reference(model, dtype):
    y = np.where(np.isnan(X[:, 2]), 3, np.digitize(SIGNAL, [0, 1]))  # so that "is missing" is a split
    rows = np.vstack([X[:150], [[np.inf] * 3, [-np.inf] * 3, [np.nan] * 3]]).astype(dtype)
    model.fit(X, y)
    for name in ("predict", "predict_proba", "decision_function"):
        if method := getattr(model, name, None):
            model.backend = "numpy"
            expected = method(rows)
            model.backend = "cpu"
            singly = np.concatenate([method(row[None]) for row in rows])
            assert singly.dtype == expected.dtype
            assert np.array_equal(singly, expected)
            assert np.array_equal(method(np.asfortranarray(rows)), expected)


def test_one_row_follows_renamed_classes_and_a_new_fit():
    model = gputree.DecisionTreeClassifier().fit([[0.0], [1.0]], [0, 1])
    assert model.predict(row := np.ones((1, 1))) == [1]
    model.classes_ = np.array(["no", "yes"])
    assert model.predict(row) == ["yes"]
    assert model.fit([[0.0], [1.0]], [7, 3]).predict(row) == [3]


@pytest.mark.parametrize("family", FAMILIES)
def test_renamed_classes_are_saved_and_exported(family, tmp_path):
    model = getattr(gputree, family + "Classifier")(n_estimators=3, random_state=0).fit(X, SIGNAL > 0)
    model.classes_ = np.array(["no", "yes"])
    model.save(tmp_path / "model.gtree")
    assert set(gputree.load(tmp_path / "model.gtree").predict(X)) == {"no", "yes"}
    assert "probability_yes" in gputree.export_sql(model, "rows")


def test_a_round_of_trees_is_not_taken_for_a_model():
    model = gputree.GradientBoostingRegressor(n_estimators=2).fit(X, SIGNAL)
    with pytest.raises(TypeError, match="Index it down to one tree"):
        gputree.export_text(model.estimators_[0])
