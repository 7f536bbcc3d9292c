"""`groups=`: the rows of one group are never on both sides of a hold-out or a fold."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputree import GradientBoostingClassifier, GradientBoostingRegressor
from gputree.core.types import KEY, LABEL
from gputree.data.groups import numbered
from gputree.data.level_statistics import amounts_of
from gputree.data.outcomes import HostOutcomes
from gputree.estimators import automatic, boosting_fit
from gputree.estimators.validation import hold_out
from tests.support import cut_searches_short, to_device

STOPPED = {"n_estimators": 3, "max_depth": 2, "early_stopping": True, "validation_fraction": 0.3}


def customers(n_customers=60, n_visits=8):
    """A customer's visits look alike and have one target, which is noise. Column 0 names the customer."""
    rng = np.random.default_rng(0)
    customer = rng.permutation(np.repeat(np.arange(n_customers), n_visits))
    X = np.column_stack([customer, rng.normal(size=(n_customers, 3))[customer]])
    return X, rng.normal(size=n_customers)[customer], customer


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(1, 40), st.integers(2, 6), st.floats(0.01, 0.95))
def test_a_hold_out_parts_no_group_and_leaves_every_class_to_learn_from(seed, n_groups, n_classes, share):
    rng = np.random.default_rng(seed)
    groups = numbered((n_groups * rng.random(80) ** 2).astype(int))
    y = np.where(rng.random(80) < 0.1, rng.integers(n_classes, size=80), groups % 2).astype(LABEL)
    outcomes = HostOutcomes(y, None, None, np.arange(n_classes), groups=groups)
    if sides := hold_out(outcomes, share, np.array([seed], KEY)):
        kept, held = (side.rows for side in sides)
        assert sorted([*kept, *held]) == list(range(80))
        assert not set(groups[kept]) & set(groups[held])
        assert set(y[kept]) == set(y)
    assert sides or groups.max() < 2 * n_classes


def test_a_hold_out_has_its_share_and_a_class_that_two_groups_hold():
    groups = np.arange(1000) // 10
    y = np.isin(np.arange(1000), [5, 700]).astype(LABEL)
    for seed in range(10):
        _, held = hold_out(
            HostOutcomes(y, None, None, np.arange(2), groups=groups), 0.2, np.array([seed], KEY)
        )
        assert (len(held.y), held.y.sum()) == (210, 1)


def test_the_validation_score_is_that_of_new_groups():
    X, y, customer = customers()
    model = GradientBoostingRegressor(n_estimators=60, learning_rate=0.3, min_samples_leaf=2, scoring="r2")
    model.set_params(early_stopping=True, validation_fraction=0.4, n_iter_no_change=60)
    assert model.fit(X, y).validation_score_[-1] > 0.9
    with pytest.warns(UserWarning, match="No round raised"):
        assert model.fit(X, y, groups=customer).validation_score_[-1] < 0


def test_every_stage_of_the_automatic_fit_takes_whole_groups(monkeypatch):
    X, y, customer = customers()
    cut_searches_short(monkeypatch)
    monkeypatch.setattr(automatic, "TRIAL_ROWS", 200)
    set_aside, sizes = boosting_fit.set_aside, []

    def checked(*arguments):
        sides = set_aside(*arguments)
        for side in sides:
            assert set(np.bincount(customer[side.table.rows])) == {0, 8}
        sizes.append(sum(side.table.n_rows for side in sides))
        return sides

    monkeypatch.setattr(boosting_fit, "set_aside", checked)
    GradientBoostingRegressor().fit(X, y, groups=customer)
    assert sizes == [200, 480, 480, 480, 480]


def test_a_group_lies_in_one_fold_of_the_levels_statistics():
    _, y, customer = customers()
    folds = amounts_of(HostOutcomes(y, None, None, None, groups=numbered(customer)), None, None).folds
    assert len(set(zip(customer, folds, strict=True))) == 60
    assert np.bincount(folds).tolist() == [96] * 5


def test_the_model_depends_on_neither_the_labels_of_groups_nor_the_back_end(backend):
    X, y, customer = customers(20)
    weights, y = (customer != customer[0]) * 1.0, X[:, 1] > 0
    expected = GradientBoostingClassifier(**STOPPED, backend="numpy")
    expected.fit(X[weights > 0], y[weights > 0], groups=customer[weights > 0])
    spellings = [pd.Series(customer).map("c{}".format).astype("category"), (-0.5 * customer).tolist()]
    spellings.append(pd.to_datetime(customer, unit="D").date)
    if backend == "cuda":
        X, y, spellings = to_device(X), to_device(y), [to_device(customer)]
    for groups in spellings:
        model = GradientBoostingClassifier(**STOPPED, backend=backend).fit(X, y, weights, groups=groups)
        assert model.fingerprint() == expected.fingerprint()
        assert np.array_equal(model.validation_score_, expected.validation_score_)


def test_a_warm_start_sets_rows_aside_only_under_the_same_groups():
    X, _, customer = customers()
    model = GradientBoostingRegressor(**STOPPED, warm_start=True).fit(X, X[:, 1], groups=customer)
    model.set_params(n_estimators=5).fit(X, X[:, 1], groups=customer)
    with pytest.raises(ValueError, match="may have learned from rows"):
        model.set_params(n_estimators=7).fit(X, X[:, 1], groups=customer // 2)


def test_one_group_gets_fixed_settings_and_cannot_stop_early():
    X, *_ = customers()
    model = GradientBoostingRegressor().fit(X, X[:, 1], groups=np.zeros(len(X)))
    assert model.score(X, X[:, 1]) > 0.9
    assert not hasattr(model, "validation_score_")
    with pytest.raises(ValueError, match="can spare none of these 1"):
        GradientBoostingRegressor(**STOPPED).fit(X, X[:, 1], groups=np.zeros(len(X)))


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([240, 240], "holds the groups' sizes"),
        (np.arange(479), "480 rows, but groups has 479"),
        (["a"] * 479 + [None], "groups contains NaN or another missing value in 1 of"),
        (np.zeros((480, 2)), "groups should be a 1d array"),
    ],
)
def test_bad_groups_are_refused_by_name(groups, message):
    X, y, _ = customers()
    with pytest.raises(ValueError, match=message):
        GradientBoostingRegressor().fit(X, y, groups=groups)
