"""A round of boosting is replayed as a graph, and gives the reference model."""

import numpy as np
import pytest

from gputree import GradientBoostingClassifier, GradientBoostingRegressor
from gputree.backends.cuda import tuning
from tests.emulator import EmulatedDevice
from tests.support import emulated_gpu, noisy_table
from tests.test_cuda_rounds import assert_equals_numpy

X, SIGNAL = noisy_table(150, 4)
WATCHED, WATCHED_SIGNAL = noisy_table(2 * tuning.SORT_TILE_KEYS + 500, 4, seed=1)
DRAWN = {"max_depth": 3, "min_samples_leaf": 3, "subsample": 0.7, "max_features": 0.5, "random_state": 0}
DEEP = {"max_depth": None, "min_samples_leaf": 1}


def five_classes(signal):
    return np.digitize(signal, [-1, -0.3, 0.3, 1])


ROUNDS = {
    "a tree for each class": (GradientBoostingClassifier, five_classes, {"vector_leaves": False}),
    "vector leaves": (GradientBoostingClassifier, five_classes, {"vector_leaves": True}),
    "an AUC whose sort merges": (GradientBoostingClassifier, np.signbit, {"scoring": "roc_auc"}),
    "renewed leaves": (GradientBoostingRegressor, np.asarray, {"loss": "absolute_error"}),
    "a leaf budget": (GradientBoostingRegressor, np.asarray, {"max_leaf_nodes": 5}),
    "33 leaves of any depth": (GradientBoostingRegressor, np.asarray, DEEP | {"max_leaf_nodes": 33}),
}


def calls_of_fit(name, n_rounds):
    estimator, y_of, parameters = ROUNDS[name]
    n_watched = None if "scoring" in parameters else 50
    given = {"X_val": WATCHED[:n_watched], "y_val": y_of(WATCHED_SIGNAL[:n_watched])}
    with emulated_gpu() as devices:
        assert_equals_numpy(estimator(n_estimators=n_rounds, **DRAWN | parameters), X, y_of(SIGNAL), **given)
    return sum(device.n_calls for device in devices)


@pytest.mark.parametrize("name", ROUNDS)
def test_a_further_round_is_one_call(name):
    assert calls_of_fit(name, 4) == calls_of_fit(name, 2) + 2


def test_a_fit_whose_capture_fails_goes_on_with_plain_launches(monkeypatch):
    monkeypatch.setattr(EmulatedDevice, "can_capture", False)
    assert calls_of_fit("vector leaves", 4) > calls_of_fit("vector leaves", 2) + 20


@pytest.mark.usefixtures("cuda")
def test_cuda_rounds_are_recorded_anew_when_the_held_ones_have_come_down(monkeypatch):
    monkeypatch.setattr("gputree.backends.cuda.engine.MAX_HELD_ROUNDS", 3)
    monkeypatch.setattr(tuning, "TUNING", tuning.Tuning(rounds_per_wait=4))  # the history wraps around
    model = GradientBoostingRegressor(n_estimators=10, **DRAWN)
    assert_equals_numpy(model, X, SIGNAL, X_val=WATCHED[:50], y_val=WATCHED_SIGNAL[:50])


@pytest.mark.usefixtures("cuda")
def test_cuda_rounds_that_ask_for_their_depth_are_not_replayed(monkeypatch):
    monkeypatch.setattr(tuning, "TUNING", tuning.Tuning(levels_per_wait=1))
    model = GradientBoostingRegressor(n_estimators=5, **DRAWN | {"max_depth": None})
    assert_equals_numpy(model, X, SIGNAL)
    assert len({tree.get_depth() for tree in model.estimators_[1:, 0]}) > 1


@pytest.mark.parametrize(("can_capture", "finding"), [(True, "capture works"), (False, "has no graphs")])
def test_doctor_tries_capture(gputree_command, monkeypatch, can_capture, finding):
    monkeypatch.setattr(EmulatedDevice, "can_capture", can_capture)
    monkeypatch.setattr("gputree.cli.doctor._small_fits", lambda backend: [])
    with emulated_gpu():
        run = gputree_command("doctor")
    assert (run.status, finding in run.out) == (0, True)


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("n_leaves", [2, 6])
def test_cuda_trees_still_spend_a_whole_leaf_budget_on_one_path(n_leaves):
    model = GradientBoostingRegressor(n_estimators=3, max_leaf_nodes=n_leaves, l2_regularization=0, **DEEP)
    assert_equals_numpy(model, np.eye(12), 9.0 ** np.arange(12))
    assert model.estimators_[2, 0].get_depth() == n_leaves - 1
