"""One tree a round for all classes."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeRegressor

import gputree
from benchmarks.device_traffic import traffic_of_a_round
from gputree import GradientBoostingClassifier
from gputree.backends.cpu.predict import plans
from gputree.core.links import SOFTMAX
from gputree.core.vector_leaves import drawn_direction
from gputree.model.ensemble import joined, pack
from gputree.model.ensemble_checks import check_ensemble
from tests.problems import WEIGHTS, Problem, random_ensemble
from tests.support import emulated_gpu, noisy_table
from tests.test_identical_models import BUDGETS, assert_same_as_reference

X, SIGNAL = noisy_table(400, 4)
Y = np.digitize(SIGNAL, [-2, -0.5, 0.5, 2])
FRAME = pd.DataFrame(X).add_prefix("x").assign(town=np.array(list("abcdef"))[(Y + np.arange(400) % 3) % 6])
WEIGHT, OFFSET = np.random.default_rng(1).uniform(0.1, 3, 400), np.random.default_rng(2).normal(size=(400, 5))


def booster(**parameters):
    usual = {"n_estimators": 4, "max_depth": 3, "vector_leaves": True, "backend": "numpy", "random_state": 0}
    return GradientBoostingClassifier(**usual | parameters)


@pytest.mark.parametrize(("l1", "l2", "subsample"), [(0, 0, 1), (0.8, 5, 1), (0, 1, 0.5)])
def test_each_leaf_takes_a_newton_step_for_each_class_over_all_its_rows(l1, l2, subsample):
    model = booster(l1_regularization=l1, l2_regularization=l2, subsample=subsample, learning_rate=0.3)
    model.fit(X, Y, WEIGHT, offset=OFFSET)
    stages, leaves = list(model.staged_decision_function(X, OFFSET)), model.apply(X)
    assert leaves.shape == (400, *model.estimators_.shape) == (400, 4, 5)
    for number in range(1, 4):
        chances, own_leaves = softmax(stages[number - 1], axis=1), leaves[:, number, 0]
        for label, tree in enumerate(model.estimators_[number]):
            chance, expected = chances[:, label], np.zeros(400)
            for rows in own_leaves == np.unique(own_leaves)[:, None]:
                gradient = WEIGHT[rows] @ ((label == Y) - chance)[rows]
                shrunk = np.sign(gradient) * max(abs(gradient) - l1, 0)
                step = shrunk / (WEIGHT[rows] @ (chance * (1 - chance))[rows] + l2)
                expected[rows] = 0.3 * np.clip(step, -10, 10)
            np.testing.assert_allclose(tree.predict(X), expected, atol=1e-9)
            np.testing.assert_allclose((stages[number] - stages[number - 1])[:, label], expected, atol=1e-9)


def test_a_tree_splits_as_scikit_learn_does_on_the_derivatives_in_its_direction():
    table, directions = np.nan_to_num(X).round(1), []

    def noted(*arguments):
        directions.append(drawn_direction(*arguments))
        return directions[-1]

    with mock.patch("gputree.growth.stepwise.drawn_direction", noted):
        model = booster(l2_regularization=0).fit(table, Y, WEIGHT)
    assert len(np.unique(directions)) == 4 * 5
    for number, scores in enumerate(list(model.staged_decision_function(table))[:-1], 1):
        below, here, above = (
            -np.log(softmax(scores + move * directions[number], axis=1)[np.arange(400), Y])
            for move in (-1e-3, 0, 1e-3)
        )
        slope, curvature = (above - below) / 2e-3, (above - 2 * here + below) / 1e-6
        theirs = DecisionTreeRegressor(max_depth=3, min_samples_leaf=20, random_state=0)
        theirs.fit(table, -slope / curvature, WEIGHT * curvature)
        pairs = set(zip(theirs.apply(table), model.apply(table)[:, number, 0], strict=True))
        assert len(pairs) == theirs.get_n_leaves() == model.estimators_[number, 0].get_n_leaves()


def test_they_learn_more_than_as_many_trees_of_one_class():
    pictures, digits = load_digits(return_X_y=True)
    losses = [
        log_loss(digits[1::2], model.fit(pictures[::2], digits[::2]).predict_proba(pictures[1::2]))
        for model in (
            booster(n_estimators=50, backend="cpu"),
            booster(n_estimators=5, backend="cpu", vector_leaves=False),
        )
    ]
    assert losses[0] < 0.5 * losses[1]


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(own, marks=pytest.mark.slow) for own in range(4, 60))]
)
@pytest.mark.filterwarnings("ignore:No round raised")
def test_random_problems_give_one_model_on_every_engine(cuda, seed):
    problem = random_ensemble(seed, "boosting", False, list(WEIGHTS)[seed % 4], [(60, 2), (330, 5)])
    parameters = problem.parameters | {"vector_leaves": True, "monotonic_cst": None}
    y = (problem.y + 4 * np.arange(len(problem.y))) % [3, 7, 9, 20][seed // 2 % 4]
    variants = [
        {"backend": name, "n_jobs": 3, "stepwise": stepwise}
        for name in ("cpu", "cuda")
        for stepwise in (False, True)
    ]
    problem = problem._replace(parameters=parameters, y=y)
    assert_same_as_reference(problem, list(BUDGETS)[seed % 3], 200, variants)


def test_watched_rows_of_a_sparse_table_under_a_leaf_budget(cuda):
    table = np.where(np.abs(X) > 1, X, 0)
    model = booster(max_leaf_nodes=5, early_stopping=True, interaction_cst="pairwise")
    problem = Problem(GradientBoostingClassifier, model.get_params(), table, Y, WEIGHT)
    variants = [{"backend": name, "form": csr_array} for name in ("cpu", "cuda")]
    assert_same_as_reference(problem, "in pieces", 1000, variants)


def test_the_validation_score_is_that_of_the_stages():
    model = booster(backend="cpu").fit(FRAME[:300], Y[:300], X_val=FRAME[300:], y_val=Y[300:])
    expected = [-log_loss(Y[300:], stage) for stage in model.staged_predict_proba(FRAME[300:])]
    np.testing.assert_allclose(model.validation_score_[1:], expected)


def test_a_round_on_the_card_waits_no_more_than_with_a_tree_for_each_class():
    with emulated_gpu():
        ours, usual = (
            traffic_of_a_round(
                booster(max_depth=2, vector_leaves=own), X[:99], Y[:99], (2, 6), X_val=X, y_val=Y
            )
            for own in (True, False)
        )
    assert ours.uploads == 0
    assert ours.reads <= usual.reads <= 0.5


def test_a_saved_model_goes_on_with_the_same_bits(backend, tmp_path):
    whole = booster(subsample=0.7).fit(FRAME, Y, offset=OFFSET)
    clone(whole).set_params(n_estimators=2).fit(FRAME, Y, offset=OFFSET).save(tmp_path / "model.gtree")
    model = gputree.load(tmp_path / "model.gtree")
    model.set_params(n_estimators=4, warm_start=True, vector_leaves="auto", backend=backend)
    assert model.fit(FRAME, Y, offset=OFFSET).fingerprint() == whole.fingerprint()


@pytest.mark.parametrize("had_them", [False, True])
def test_a_warm_start_cannot_change_the_kind_of_leaves(had_them):
    model = booster(n_estimators=1, vector_leaves=had_them).fit(X, Y)
    with pytest.raises(ValueError, match=f"warm_start=True needs vector_leaves={had_them}"):
        model.set_params(n_estimators=2, warm_start=True, vector_leaves=not had_them).fit(X, Y)


def test_two_classes_and_own_losses_keep_their_trees():
    def loss(y, scores):
        return softmax(scores, axis=1) - np.eye(5)[y], 0.25

    assert booster().fit(X, Y > 1).fingerprint() == booster(vector_leaves="auto").fit(X, Y > 1).fingerprint()
    with pytest.warns(UserWarning, match="vector_leaves has no effect"):
        model = booster(loss=loss).fit(X, Y)
    assert model.fingerprint() == booster(loss=loss, vector_leaves="auto").fit(X, Y).fingerprint()


@pytest.mark.parametrize("factor", [2.0**-300, 2.0**300])
def test_the_unit_of_the_weights_changes_no_prediction(factor):
    scaled, plain = (booster().fit(X, Y, own * WEIGHT).predict_proba(X) for own in (factor, 1))
    np.testing.assert_array_equal(scaled, plain)


@pytest.mark.parametrize(("n_classes", "max_depth"), [(3, 2), (8, 2), (19, None)])
def test_one_row_few_rows_and_many_get_the_same_bits(n_classes, max_depth):
    table, signal = noisy_table(1100, 4)
    model = booster(n_estimators=5, max_depth=max_depth, min_samples_leaf=1, backend="cpu")
    model.fit(table, (100 * signal).astype(int) % n_classes)
    walked, few, one = (model.predict_proba(table[:n_rows]) for n_rows in (200, 9, 1))
    with mock.patch.object(plans.Plan, "descent_for", lambda plan, _: plan._descent):
        descended = model.predict_proba(table)
    expected = model.set_params(backend="numpy").predict_proba(table)
    for found in (walked, few, one, descended):
        np.testing.assert_array_equal(found, expected[: len(found)])


def test_a_file_whose_leaves_differ_in_their_outputs_is_refused():
    ensemble = booster().fit(X, Y)._model.ensemble
    counts = ensemble.entry_count.copy()
    counts[1:3] = 4, 6
    for change in ({"entry_count": counts}, {"entry_column": ensemble.entry_column[::-1]}):
        with pytest.raises(ValueError, match="whole rounds"):
            check_ensemble(replace(ensemble, **change), np.zeros(4, int), 5)


def test_exports_predict_the_same(engine):
    model = booster().fit(FRAME, Y)
    with engine(pa.Table.from_pandas(FRAME)) as run:
        leaves, predictions, chances = run(model)
    np.testing.assert_array_equal(leaves, model.apply(FRAME)[:, :, 0])
    np.testing.assert_array_equal(predictions, model.predict(FRAME))
    np.testing.assert_allclose(chances, model.predict_proba(FRAME), rtol=1e-12)


def test_shap_values_are_those_of_a_tree_for_each_class_and_importances_find_the_signal():
    model = booster(n_estimators=12).fit(X, Y)
    fitted, apart = model._model, clone(model)
    trees = [
        pack(tree.tree_, fitted.ensemble.baseline, SOFTMAX, label)
        for members in model.estimators_
        for label, tree in enumerate(members)
    ]
    apart._adopt(fitted._replace(ensemble=joined(trees)))
    np.testing.assert_array_equal(apart.predict_proba(X), model.predict_proba(X))
    for ours, expected in zip(*(gputree.shap_values(own, X[:20]) for own in (model, apart)), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-12)
    assert model.feature_importances_[:2].sum() > 0.8


def test_the_report_and_the_command_line_show_each_class_s_tree(gputree_command):
    FRAME.assign(y=Y).to_csv("table.csv", index=False)
    command = "train table.csv --target y --model boosting --vector-leaves --n-estimators 2 --max-depth 2"
    assert gputree_command(f"{command} --backend numpy -o model.gtree").status == 0
    assert "Tree 9 is one of 10" in gputree_command("show model.gtree --tree 9").err
    page = gputree.export_html(gputree.load("model.gtree"), tree=9, class_names=list("abcde"))
    assert "In each of the 2 trees" in page
    assert "Tree 9, for e" in page
