"""A model's arrays stay on the card and go with the model; what does not fit there is taken in groups."""

import copy
import gc
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import scipy.sparse

import gputree
from gputree.backends.cuda import kept, tuning
from gputree.backends.cuda.backend import CudaBackend
from tests.emulator import EmulatedDevice, to_device
from tests.support import emulated_gpu, noisy_table

X, SIGNAL = noisy_table(400, 5)
CLASSES = np.digitize(SIGNAL, [-1, 1])


@contextmanager
def one_card(memory_bytes=1 << 30):
    """All devices share its memory. Yields them, and a function that gives the bytes in use."""
    kept.release()
    with emulated_gpu(memory_bytes=memory_bytes) as devices:

        def used_bytes():
            return sum(device.used_bytes() for device in devices)

        with mock.patch.object(EmulatedDevice, "_unallocated_bytes", lambda _: memory_bytes - used_bytes()):
            yield devices, used_bytes


def forest(n_trees=5, y=CLASSES, **parameters):
    return gputree.RandomForestClassifier(n_trees, random_state=0, **parameters).fit(X, y)


@pytest.mark.parametrize(
    "model",
    [
        gputree.DecisionTreeClassifier(),
        gputree.RandomForestClassifier(n_estimators=3),
        gputree.GradientBoostingClassifier(n_estimators=3),
    ],
)
def test_a_second_prediction_uploads_nothing(model):
    wide, methods = np.tile(X, 30), (model.predict, model.predict_proba, model.apply)
    model.fit(wide, CLASSES)
    expected = [method(wide) for method in methods]
    with one_card() as (devices, _):
        answers = [method(to_device(wide)) for method in methods * 2]
    assert devices[0].bytes_up > 1000
    assert [device.bytes_up for device in devices[3:]] == [0] * 3
    for ours, theirs in zip(answers, expected * 2, strict=True):
        assert np.array_equal(ours if isinstance(ours, np.ndarray) else ours.get(), theirs)


def test_renamed_classes_and_another_layout_are_not_taken_for_the_last_ones():
    model = forest()
    with one_card():
        before = model.predict(to_device(X)).get()
        model.classes_ += 10
        assert np.array_equal(model.predict(to_device(np.asfortranarray(X))).get(), before + 10)


def test_apply_uploads_a_table_once():
    model = forest()
    expected = model.apply(X)
    with one_card() as (devices, _):
        for _ in range(2):
            assert np.array_equal(model.set_params(backend="cuda").apply(X), expected)
    assert X.nbytes <= devices[1].bytes_up < X.nbytes + 1000


@pytest.mark.parametrize("model", [gputree.DecisionTreeRegressor(), gputree.RandomForestRegressor(2)])
def test_the_arrays_go_at_once_with_a_refit_or_with_the_model(model):
    model = copy.copy(model)

    def use():
        model.fit(X, SIGNAL).predict(to_device(X))
        gputree.shap_values(model, to_device(X[:3]))

    gc.disable()
    try:
        with one_card() as (_, used_bytes):
            use()
            assert used_bytes()
            model.fit(X, SIGNAL)
            assert not used_bytes()
            use()
            model = None
            assert not used_bytes()
    finally:
        gc.enable()


def test_no_pickle_or_deep_copy_has_them():
    model = forest()
    size = len(pickle.dumps(model))
    with one_card() as (devices, used_bytes):
        model.predict(to_device(X))
        assert len(pickle.dumps(model)) == size
        twin = copy.deepcopy(model)
        del model
        assert not used_bytes()
        twin.predict(to_device(X))
    assert devices[1].bytes_up == devices[0].bytes_up


@pytest.mark.filterwarnings("ignore:.*every tree's bag")
@pytest.mark.parametrize(
    "model",
    [
        gputree.DecisionTreeClassifier(max_depth=2, pruning="cv"),
        gputree.RandomForestClassifier(2, max_depth=2, oob_score=True),
        gputree.GradientBoostingClassifier(n_estimators=2, max_depth=2, early_stopping=True),
    ],
)
def test_a_fit_that_predicts_leaves_nothing_on_the_card(model):
    with one_card() as (devices, used_bytes):
        model.set_params(backend="cuda").fit(X, SIGNAL > 0)
        assert any({"find_leaves", "sum_leaves"} & set(device.launches) for device in devices)
        assert not used_bytes()


def test_each_card_has_its_own_copy():
    model = forest()
    with one_card() as (devices, _):
        for card in (0, 1, 0, 1):
            with mock.patch.object(EmulatedDevice, "card", card):
                model.predict(to_device(X))
    assert devices[0].bytes_up == devices[1].bytes_up > devices[2].bytes_up == devices[3].bytes_up == 0


def test_threads_that_start_together_leave_one_copy():
    model, together, upload = forest(), threading.Barrier(3), EmulatedDevice.upload_lasting
    expected = model.predict_proba(X)

    def in_step(device, arrays):
        if "routes" in arrays:
            together.wait(10)
        return upload(device, arrays)

    with one_card() as (devices, used_bytes):
        with mock.patch.object(EmulatedDevice, "upload_lasting", in_step), ThreadPoolExecutor(3) as pool:
            answers = list(pool.map(model.predict_proba, [to_device(X)] * 3))
        assert used_bytes() == max(device.bytes_up for device in devices)
    assert all(np.array_equal(own.get(), expected) for own in answers)


def test_a_running_call_holds_its_arrays_until_its_device_is_closed():
    model, close, held = forest(), EmulatedDevice.close, []

    def released_meanwhile(device):
        kept.release()
        held.append(device.used_bytes())
        close(device)

    with one_card() as (devices, used_bytes), mock.patch.object(EmulatedDevice, "close", released_meanwhile):
        model.predict_proba(to_device(X))
        assert (held, used_bytes()) == ([devices[0].bytes_up], 0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_neither_reads_nor_frees_its_parents_arrays():
    model = forest()
    with one_card() as (devices, _):
        model.predict(to_device(X))
        n_bytes = devices[0].used_bytes()
        if not (child := os.fork()):
            try:
                model.predict(to_device(X))
                del model
                os._exit(int(not devices[1].bytes_up == devices[0].used_bytes() == n_bytes))
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0


def test_kept_models_make_way_for_a_fit():
    tree = gputree.DecisionTreeClassifier(max_depth=1, backend="cuda")
    with one_card() as (devices, _):
        tree.fit(X, CLASSES)
    card_bytes, idle = devices[0].peak_bytes, forest(20)
    with one_card() as (_, used_bytes):
        idle.predict(to_device(X))
        assert used_bytes() > card_bytes // 2
        with mock.patch.object(EmulatedDevice, "_unallocated_bytes", lambda _: card_bytes - used_bytes()):
            assert tree.fit(X, CLASSES).backend_ == "cuda"
        assert not used_bytes()


@pytest.mark.parametrize("place", [np.asarray, to_device, scipy.sparse.csr_array])
@pytest.mark.parametrize("method", ["predict", "predict_proba", "apply"])
def test_a_forest_and_classes_that_do_not_fit_are_taken_in_groups(method, place):
    model = forest(30, np.arange(len(X)) % 40, max_depth=5)
    expected, card_bytes = getattr(model, method)(X), 50_000
    assert sum(np.asarray(own).nbytes for own in model._model.ensemble.walk) > card_bytes < 8 * 40 * len(X)
    with one_card(card_bytes) as (_, used_bytes):
        answers = getattr(model.set_params(backend="cuda"), method)(place(X))
        assert used_bytes() < 1000
    assert np.array_equal(answers if isinstance(answers, np.ndarray) else answers.get(), expected)


@pytest.mark.parametrize("place", [np.asarray, to_device])
def test_a_booster_in_groups_takes_its_offsets_and_its_link_once(place, monkeypatch):
    monkeypatch.setattr(tuning, "TUNING", tuning.Tuning(pinned_bytes=8000))
    offsets = np.random.default_rng(0).normal(size=(len(X), 3))
    model = gputree.GradientBoostingClassifier(
        n_estimators=40, categorical_features=[1] * (place is np.asarray)
    )
    model.fit(X, CLASSES, offset=offsets)
    expected = model.predict_proba(X, offset=offsets)
    with one_card(30_000) as (devices, _):
        answers = model.set_params(backend="cuda").predict_proba(place(X), offset=place(offsets))
    assert sum(device.launches["sum_leaves"] for device in devices) > 4
    assert np.array_equal(answers if place is np.asarray else answers.get(), expected)


@pytest.mark.parametrize("place", [np.asarray, to_device])
def test_out_of_bag_votes_are_counted_over_all_groups(place):
    y, weights = np.arange(len(X)) % 40, np.arange(len(X)) % 7
    model = gputree.RandomForestClassifier(25, max_depth=4, oob_score=True, random_state=0)
    expected = model.fit(X, y, weights).oob_decision_function_
    with one_card() as (devices, _), mock.patch.object(EmulatedDevice, "free_bytes") as free_bytes:
        predict = CudaBackend.predict_ensemble

        def on_a_full_card(*arguments):
            free_bytes.return_value = 60_000
            return predict(*arguments)

        free_bytes.return_value = 1 << 30
        with mock.patch.object(CudaBackend, "predict_ensemble", on_a_full_card):
            model.set_params(backend="cuda").fit(place(X), place(y), place(weights))
    assert devices[0].launches["sum_leaves"] >= 10
    assert np.array_equal(model.oob_decision_function_, expected, equal_nan=True)
