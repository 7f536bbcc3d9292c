"""A round's trees grow on the card in groups of classes if they do not fit at once. The model is the same."""

import numpy as np
import pytest

from gputree import GradientBoostingClassifier
from gputree.backends.cuda import tuning
from gputree.backends.cuda.class_groups import GroupedBooster
from tests.support import emulated_gpu, noisy_table

X, SIGNAL = noisy_table(350, 3)
CLASSES = SIGNAL.argsort().argsort() * 7 // len(X)
TREE_BYTES = 56 * len(X)


def booster(backend, **parameters):
    defaults = {"n_estimators": 3, "max_depth": 2, "vector_leaves": False, "random_state": 0}
    return GradientBoostingClassifier(backend=backend, **defaults | parameters)


@pytest.fixture
def in_threes(monkeypatch):
    """The last group repeats two classes, and a stretch of groups ends within a round."""
    monkeypatch.setattr(tuning, "TUNING", tuning.Tuning(batch_budget_bytes=3 * TREE_BYTES, rounds_per_wait=4))
    with emulated_gpu() as devices:
        yield
    launches = devices[0].launches
    assert launches["differentiate_group"] > launches["survey_classes"] > 0


@pytest.mark.usefixtures("in_threes")
def test_groups_keep_the_draws_the_history_and_a_warm_start():
    rng = np.random.default_rng(0)
    rows = {"sample_weight": rng.random(len(X)) + 0.1, "offset": rng.normal(size=(len(X), 7))}
    rows |= {"X_val": X[:50], "y_val": CLASSES[:50], "offset_val": rows["offset"][:50]}
    models = [
        booster(name, subsample=0.7, max_features=2, categorical_features=[1], warm_start=True)
        .fit(X, CLASSES, **rows)
        .set_params(n_estimators=5)
        .fit(X, CLASSES, **rows)
        for name in ("cuda", "numpy")
    ]
    assert models[0].fingerprint() == models[1].fingerprint()
    assert models[0].validation_score_.tolist() == models[1].validation_score_.tolist()


@pytest.mark.usefixtures("in_threes")
def test_ctrl_c_within_a_round_keeps_the_whole_rounds(monkeypatch):
    launch_round = GroupedBooster._launch_round

    def interrupted(own):
        if own._rounds.n_queued == 8:
            raise KeyboardInterrupt
        launch_round(own)

    monkeypatch.setattr(GroupedBooster, "_launch_round", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        booster("cuda").fit(X, CLASSES)
    expected = booster("numpy", n_estimators=2).fit(X, CLASSES)
    assert caught.value.finished_rounds.fingerprint() == expected.fingerprint()


@pytest.mark.usefixtures("in_threes")
def test_an_overflow_in_a_group_is_the_usual_error():
    messages = []
    for name in ("cuda", "numpy"):
        with pytest.raises(ValueError, match="learning_rate") as caught:
            booster(name, learning_rate=1e308).fit(X, CLASSES)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    ("rows", "cell_bytes"),
    [(np.tile(X[:, 1:2], (8, 1)), 16), (np.tile(X[:60, 1:2], 100), 4)],
    ids=["tall", "wide"],
)
def test_many_classes_stay_on_a_card_that_cannot_hold_them_all_at_once(rows, cell_bytes):
    y = np.arange(len(rows)) % 23
    with emulated_gpu(memory_bytes=cell_bytes * 23 * rows.size):
        model = booster("cuda", n_estimators=1, max_depth=1).fit(rows, y)
    assert model.fingerprint() == booster("numpy", n_estimators=1, max_depth=1).fit(rows, y).fingerprint()
