"""The ranker, against scikit-learn's NDCG, finite differences and plain loops."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GroupKFold, cross_val_score

from gputree import GradientBoostingRanker
from gputree.core import queries
from gputree.core.queries import Queries
from gputree.data.groups import numbered

FEW_ROUNDS = {"n_estimators": 4, "max_depth": 2, "backend": "numpy"}


def searches(n_rows=600, n_queries=30, seed=0):
    """Column 1 tells the order within a query, and column 0 only how generous the query's judge is."""
    rng = np.random.default_rng(seed)
    query = rng.integers(n_queries, size=n_rows)
    X = np.column_stack([rng.normal(size=n_queries)[query], rng.normal(size=n_rows)])
    return X, np.digitize(X[:, 1] + rng.normal(size=n_rows) / 2, [0, 1]) + 5.0 * (X[:, 0] > 0), query


def scikit_learns_ndcg(y, scores, query, top, weights=None):
    """It refuses a query of one row, so each gets one more, irrelevant and last."""
    rows = [np.flatnonzero(query == own) for own in np.unique(query)]
    each = [ndcg_score([[*y[own], 0]], [[*scores[own], -1e9]], k=top) for own in rows]
    return np.average(each, weights=None if weights is None else [weights[own].mean() for own in rows])


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(1, 50), st.booleans())
def test_ndcg_is_scikit_learns_with_ties_lone_rows_and_equal_labels(seed, top, is_weighted):
    rng = np.random.default_rng(seed)
    query = numbered((6 * rng.random(50) ** 4).astype(int))
    y = rng.integers(4, size=50) * rng.choice([0, 1, 1e-9, 1e9], 6)[query]
    scores, weights = rng.normal(size=50).round(seed % 3), rng.random(50) if is_weighted else None
    expected = scikit_learns_ndcg(y, scores, query, top, weights)
    assert queries.mean_ndcg(y, query, weights, top, scores) == pytest.approx(expected, abs=1e-10)


def test_the_derivatives_are_finite_differences_of_the_pairs_loss(monkeypatch):
    monkeypatch.setattr(queries, "MIN_LEADERS", 4)
    rng = np.random.default_rng(0)
    query = rng.permutation(np.repeat([0, 1, 2, 3], [9, 3, 1, 4]))
    y, scores = np.where(query == 3, 2.0, rng.integers(4, size=17)), rng.normal(size=17)
    pairs = []  # the more relevant row, the other, and the pair's weight at these scores
    for rows in (np.flatnonzero(query == own) for own in range(4)):
        discount = dict.fromkeys(rows, 0.0) | dict(
            zip(sorted(rows, key=lambda row: -scores[row]), 1 / np.log2([2, 3, 4, 5]), strict=False)
        )
        best = np.sort(y[rows])[::-1][:3] @ (1 / np.log2([2, 3, 4]))[: len(rows)]
        own = [
            (high, low, (y[high] - y[low]) * abs(discount[high] - discount[low]) / best)
            for high, low in combinations(sorted(rows, key=lambda row: -y[row]), 2)
        ]
        own = [(high, low, weight / (0.125 + abs(scores[high] - scores[low]))) for high, low, weight in own]
        if pull := 2 * sum(weight / (1 + np.exp(scores[high] - scores[low])) for high, low, weight in own):
            pairs += [(high, low, weight * np.log2(1 + pull) / pull) for high, low, weight in own]

    def loss(at):
        return sum(weight * np.logaddexp(0, at[low] - at[high]) for high, low, weight in pairs)

    up, down = (np.array([loss(scores + step) for step in size * np.eye(17)]) for size in (1e-4, -1e-4))
    hessians, negative_gradients = Queries(y, query, None, 3).derivatives(scores)
    np.testing.assert_allclose(negative_gradients, (down - up) / 2e-4, atol=1e-8)
    np.testing.assert_allclose(hessians, (up - 2 * loss(scores) + down) / 1e-8, atol=1e-6)
    assert hessians[query == 0].any()
    assert not hessians[query >= 2].any()


def test_the_default_model_learns_the_order_within_queries_and_not_their_level():
    X, y, query = searches(1200, 60)
    model = GradientBoostingRanker().fit(X, y, groups=query)
    X_new, y_new, new_query = searches(seed=1)
    best = scikit_learns_ndcg(y_new, X_new[:, 1], new_query, 10)
    assert model.score(X_new, y_new, groups=new_query) > best - 0.01
    assert np.corrcoef(model.predict(X_new), X_new[:, 1])[0, 1] > 0.85
    plain = GradientBoostingRanker(**model.chosen_params_).fit(X, y, groups=query)
    assert plain.fingerprint() == model.fingerprint()


def test_validation_and_score_are_the_ndcg_at_top_of_the_rows_that_have_a_weight():
    (X, y, query), (X_val, y_val, query_val) = searches(), searches(200, 12, seed=1)
    weights, offset = np.arange(200) % 4, np.cos(np.arange(200)) / 9
    model = GradientBoostingRanker(**FEW_ROUNDS, top=3)
    validation = {"X_val": X_val, "y_val": y_val, "sample_weight_val": weights, "offset_val": offset}
    model.fit(X, y, offset=0.0, groups=query, groups_val=query_val.astype(str), **validation)
    kept = weights > 0
    expected = [
        scikit_learns_ndcg(y_val[kept], scores[kept], query_val[kept], 3, weights[kept])
        for scores in (offset, *model.staged_predict(X_val, offset))
    ]
    np.testing.assert_allclose(model.validation_score_, expected)
    assert model.score(X_val, y_val, weights, offset, groups=query_val) == pytest.approx(expected[-1])


def test_queries_may_be_interleaved_and_the_unit_of_relevance_changes_nothing():
    X, y, query = searches()
    together = np.argsort(query, kind="stable")
    model = GradientBoostingRanker(**FEW_ROUNDS)
    expected = model.fit(X, y, groups=query).fingerprint()
    assert model.fit(X[together], 1024 * y[together], groups=query[together]).fingerprint() == expected


def test_a_tree_takes_whole_queries():
    X, y, _ = searches()
    model = GradientBoostingRanker(**FEW_ROUNDS, subsample=0.5).fit(X, y, groups=np.arange(600) % 12)
    n_rows = {int(tree.tree_.n_node_samples[0]) for tree in model.estimators_[:, 0]}
    assert len(n_rows) > 1
    assert n_rows <= set(range(50, 600, 50))


def test_one_query_is_enough_for_the_automatic_fit():
    X, y, _ = searches(300, 1)
    assert GradientBoostingRanker().fit(X, y, groups=["all"] * 300).score(X, y, groups=[0] * 300) > 0.95


def test_a_validation_that_cannot_rank_never_chooses_the_rounds():
    x, query = np.arange(300.0)[:, None] % 10, np.r_[[0] * 10, 1:291]
    model = GradientBoostingRanker().fit(x, x[:, 0], groups=query)
    assert not hasattr(model, "validation_score_")
    assert model.predict(x[9:10]) > model.predict(x[:1])
    with pytest.raises(ValueError, match="No validation query has two rows of different relevance"):
        model.fit(x, x[:, 0], groups=query, X_val=x[:50], y_val=x[:50, 0], groups_val=np.arange(50))


def test_scikit_learn_routes_the_queries_to_fit_and_score():
    X, y, query = searches()
    model, folds = GradientBoostingRanker(**FEW_ROUNDS), GroupKFold(2)
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_val_score(model, X, y, cv=folds, params={"groups": query})
    expected = [
        model.fit(X[a], y[a], groups=query[a]).score(X[b], y[b], groups=query[b])
        for a, b in folds.split(X, y, query)
    ]
    assert found.tolist() == expected


X, Y, QUERY = searches(60, 6)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"groups": None}, "A ranker needs groups="),
        ({"groups": np.arange(60)}, "No query has two rows of different relevance"),
        ({"y": QUERY}, "No query has two rows of different relevance"),
        ({"y": Y - 1}, "A relevance must be at least 0, but y holds -1"),
        ({"y": pd.Series(Y).mask(Y == 0)}, "y contains NaN"),
        ({"y": None}, "requires y to be passed"),
        ({"X_val": X, "y_val": Y}, "X_val and groups_val go together"),
        ({"X_val": X, "y_val": Y, "groups_val": QUERY[1:]}, "X_val has 60 rows, but groups_val has 59"),
        ({"group": [30, 30]}, r"pass 'groups' to fit. It takes a label for each row"),
    ],
)
def test_what_cannot_be_ranked_is_refused_by_name(changed, message):
    with pytest.raises((ValueError, TypeError), match=message):
        GradientBoostingRanker().fit(**{"X": X, "y": Y, "groups": QUERY} | changed)
