"""`pruning="best"` against a list of all subtrees, and cross-validation on a large table."""

import itertools

import numpy as np
import pytest
from sklearn.base import clone

from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.core.hashing import mix
from gputree.estimators import pruned
from tests.support import noisy_table
from tests.test_pruning import children


def subtrees(tree, node, max_leaves):
    """The leaves of each."""
    found, below = [[node]], children(tree, node)
    if 0 < len(below) <= max_leaves:
        parts = [subtrees(tree, child, max_leaves - len(below) + 1) for child in below]
        found += [
            own for own in map(sum, itertools.product(*parts), itertools.repeat([])) if len(own) <= max_leaves
        ]
    return found


def losses_as_leaves(model, X, y, weights, loss):
    """For each node, from the rows that pass it."""
    tree, losses = model.tree_, []
    for node, passes in enumerate(model.decision_path(X).toarray().T.astype(bool)):
        value, targets = tree.value[node, 0], y[passes]
        if isinstance(model, DecisionTreeRegressor):
            own = (targets - value[0]) ** 2
        elif loss == "error":
            own = targets != value.argmax()
        elif loss == "brier":
            own = ((np.eye(len(value))[targets] - value) ** 2).sum(axis=1)
        else:
            own = -np.log((value * len(targets) + tree.value[0, 0]) / (len(targets) + 1))[targets]
        losses.append(weights[passes] @ own)
    return np.array(losses)


SETTINGS = {
    "plain": {},
    "limited": {"max_depth": 3, "min_samples_leaf": 4},
    "multiway": {"multiway": True, "categorical_features": [3]},
    "monotonic": {"monotonic_cst": [1, -1, 0, 0]},
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("loss", ["squared_error", "error", "brier", "log_loss"])
@pytest.mark.parametrize(("seed", "max_leaves"), [(0, 4), (1, 6), (2, 7)])
def test_no_subtree_has_less_loss_or_the_same_with_fewer_leaves(setting, loss, seed, max_leaves):
    X, y = noisy_table(120, 4, seed)
    X[:, 3] = np.arange(120) % 3
    y += X[:, 3] == 1
    weights = np.random.default_rng(seed).random(120) + 0.2 if seed else np.ones(120)
    whole = DecisionTreeRegressor(backend="numpy", **SETTINGS[setting])
    if loss != "squared_error":
        y = np.digitize(y, [0.5] if setting == "monotonic" else [-0.5, 1])
        whole = DecisionTreeClassifier(backend="numpy", pruning_loss=loss, **SETTINGS[setting])
    costs = losses_as_leaves(whole.fit(X, y, weights), X, y, weights, loss)
    every = [(costs[leaves].sum(), len(leaves)) for leaves in subtrees(whole.tree_, 0, max_leaves)]
    least = min(every)[0]
    fewest = min(n_leaves for cost, n_leaves in every if cost <= least * (1 + 1e-9))

    best = clone(whole).set_params(pruning="best", max_leaf_nodes=max_leaves).fit(X, y, weights)
    found = losses_as_leaves(best, X, y, weights, loss)[best.tree_.children_left < 0]
    assert (found.sum(), len(found)) == (pytest.approx(least), fewest)


def test_a_split_that_gains_nothing_is_kept_only_for_those_below_it():
    X = np.array(list(itertools.product([0, 1], repeat=2)) * 5)
    y = X[:, 0] ^ X[:, 1]
    model = DecisionTreeClassifier(pruning="best", max_leaf_nodes=9)
    assert (model.fit(X, y).get_n_leaves(), model.score(X, y)) == (4, 1)
    assert model.set_params(max_leaf_nodes=2).fit(X, y).get_n_leaves() == 1
    with pytest.warns(UserWarning, match="pruning='best' with the default"):
        model.set_params(pruning_loss="error").fit(X, y)
    with pytest.raises(ValueError, match="needs max_leaf_nodes"):
        model.set_params(max_leaf_nodes=None).fit(X, y)


@pytest.mark.parametrize("constraints", [None, [1, 0, 0]])
def test_statistics_of_a_noise_column_win_no_leaves(constraints):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 2, (3000, 2)), rng.integers(0, 1000, 3000)])
    y = X[:, 0] + X[:, 1] / 2 + rng.normal(size=3000)
    model = DecisionTreeRegressor(pruning="best", max_leaf_nodes=4, max_depth=3, categorical_features=[2])
    assert model.set_params(monotonic_cst=constraints).fit(X, y).feature_importances_[2] == 0


def test_a_large_table_is_cross_validated_on_one_fold(monkeypatch):
    monkeypatch.setattr(pruned, "MAX_ROWS_FOR_ALL_FOLDS", 999)
    X, y = noisy_table(1000, 3)
    model = DecisionTreeRegressor(min_samples_leaf=30, backend="numpy")
    alphas = np.unique(model.cost_complexity_pruning_path(X, y).ccp_alphas)
    held_out = (
        np.argsort(np.argsort(mix(np.arange(1000, dtype=np.uint64) ^ mix(np.zeros(1, np.uint64))))) < 200
    )
    losses = []
    for alpha in [*np.sqrt(alphas[:-1] * alphas[1:]), 1e9]:
        fitted = clone(model).set_params(ccp_alpha=max(alpha, 1e-300)).fit(X[~held_out], y[~held_out])
        losses.append((fitted.predict(X[held_out]) - y[held_out]) ** 2)
    best = min(losses, key=np.mean)
    chosen = alphas[np.mean(losses, axis=1) <= best.mean() + best.std() / np.sqrt(200)][-1]
    expected = clone(model).set_params(ccp_alpha=chosen).fit(X, y)
    assert 1 < expected.get_n_leaves() < model.fit(X, y).get_n_leaves()
    assert model.set_params(pruning="cv").fit(X, y).fingerprint() == expected.fingerprint()
