"""Small fits that launch every CUDA kernel, for compute-sanitizer to watch."""

import sys
from dataclasses import replace
from importlib import import_module
from unittest import mock

import numpy as np
import scipy.sparse

from gputree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    GradientBoostingSurvival,
    RandomForestClassifier,
    shap_interaction_values,
    shap_values,
)
from gputree.backends.cluster.exchange import Share, pack, search_packets
from gputree.backends.cuda import tuning
from gputree.backends.draws import draw_for_buffers
from gputree.backends.local import open_local_backend
from gputree.core.bags import Bags
from gputree.core.records import NO_BUFFER, Frontier, HistogramJobs
from gputree.data.generated import two_classes
from gputree.estimators.parameters import resolve_limits


def _squared_error(y, scores):
    y, scores = (own.get() if hasattr(own, "get") else own for own in (y, scores))
    return scores - y, 1.0


def run_fits(to_device) -> int:
    """Compare each fit with the reference, and return their number."""
    X, y = two_classes(3000, n_features=9)
    X[:, 8] = X[:, 8].round()
    quantity, weights = y + X[:, 0], np.abs(X[:, 7]) + 0.1
    X[::7, 4] = np.nan
    weights[::11] = 0
    beyond_the_sample = np.zeros((200_001, 1), np.uint8)
    beyond_the_sample[:20, 0] = np.arange(20)
    one_hot = np.eye(12)[np.digitize(X[:, 0], np.linspace(-2, 2, 11))]
    few = {"n_estimators": 2, "max_depth": 4, "random_state": 0}
    fits = [
        (DecisionTreeClassifier(max_depth=7), X, y, None),
        (DecisionTreeClassifier(max_depth=6, criterion="entropy"), X, (quantity * 5).astype(int), weights),
        (DecisionTreeRegressor(max_depth=7, max_features=2, random_state=0), X, quantity, None),
        (DecisionTreeRegressor(max_depth=6), X, quantity, weights),
        (DecisionTreeClassifier(max_depth=5, categorical_features=[8]), X, y + (X[:, 8] == 1), None),
        (
            DecisionTreeRegressor(max_depth=3, categorical_features=[8], multiway=True),
            X,
            quantity + X[:, 8] % 2,
            weights,
        ),
        (
            DecisionTreeClassifier(max_depth=5, criterion="gain_ratio", categorical_features=[8]),
            X,
            y,
            weights,
        ),
        (RandomForestClassifier(class_weight="balanced_subsample", **few), X, y, None),
        (ExtraTreesRegressor(bootstrap=True, max_features=2, **few), X, quantity, None),
        (GradientBoostingClassifier(subsample=0.5, **few), X, y + (X[:, 8] == 1), weights),
        (GradientBoostingClassifier(vector_leaves=True, **few), X, y + (X[:, 8] == 1), weights),
        (GradientBoostingRegressor(early_stopping=True, monotonic_cst={0: 1}, **few), X, quantity, None),
        (GradientBoostingRegressor(loss="poisson", max_leaf_nodes=5, **few), X, np.abs(quantity), None),
        (
            GradientBoostingRegressor(loss="huber", l1_regularization=0.5, interaction_cst="pairwise", **few),
            X,
            quantity,
            weights,
        ),
        (GradientBoostingClassifier(early_stopping=True, scoring="roc_auc", **few), one_hot, y, weights),
        (
            GradientBoostingRegressor(early_stopping=True, **few),
            scipy.sparse.csr_array(one_hot),
            quantity,
            None,
        ),
        (DecisionTreeRegressor(max_leaf_nodes=20), X, quantity, None),
        (GradientBoostingRegressor(loss=_squared_error, **few), X, quantity, None),
        (DecisionTreeClassifier(max_depth=2, class_weight="balanced"), X, (quantity * 40).astype(int), None),
        (DecisionTreeClassifier(max_depth=1), beyond_the_sample, beyond_the_sample[:, 0] > 9, None),
    ]
    for model, table, target, weight in fits:
        fingerprint = model.set_params(backend="numpy").fit(table, target, weight).fingerprint()
        predictions = model.predict(table)
        assert model.set_params(backend="cuda").fit(table, target, weight).fingerprint() == fingerprint
        assert np.array_equal(model.predict(table), predictions)
        if model.categorical_features == "from_dtype" and not scipy.sparse.issparse(table):
            table, target = to_device(table), to_device(target)
            assert (
                model.fit(table, target, None if weight is None else to_device(weight)).fingerprint()
                == fingerprint
            )
            assert np.array_equal(model.predict(table).get(), predictions)
    with mock.patch.object(tuning, "TUNING", tuning.Tuning(batch_budget_bytes=0)):  # a class at a time
        boosters = [GradientBoostingClassifier(backend=name, **few) for name in ("cuda", "numpy")]
        assert len({own.fit(X[:300], np.arange(300) % 3).fingerprint() for own in boosters}) == 1
    lives, queries = np.column_stack([y, np.abs(quantity)])[:300], {"groups": X[:300, 8]}
    for kind, target, given in (
        (GradientBoostingRanker, y[:300], queries),
        (GradientBoostingSurvival, lives, {}),
    ):
        boosters = [
            kind(backend=name, early_stopping=True, subsample=0.8, **few) for name in ("cuda", "numpy")
        ]
        assert len({own.fit(X[:300], target, **given).fingerprint() for own in boosters}) == 1
    for depth in (3, 40):  # with the paths in shared memory, and beyond it
        tree = DecisionTreeRegressor(max_depth=depth, backend="cuda").fit(X[:300], quantity[:300])
        values, base = shap_values(tree, to_device(X[:200]))
        assert np.allclose(values.sum(axis=1) + base, tree.predict(X[:200]))
        pairs = shap_interaction_values(tree, to_device(X[:200]))
        assert np.array_equal(pairs, shap_interaction_values(tree.set_params(backend="numpy"), X[:200]))
    assert np.array_equal(_exchanged_splits("cuda", X, y, weights), _exchanged_splits("numpy", X, y, weights))
    assert _grown_as_if_large("cuda") == _grown_as_if_large("numpy")
    return len(fits)


def _grown_as_if_large(backend_name):
    """With a copy in columns and levels that blocks share, and wide enough to spread its small nodes."""
    X, y = two_classes(1000, n_features=32)
    model = GradientBoostingClassifier(n_estimators=1, max_depth=10, min_samples_leaf=3, backend=backend_name)
    sizes = replace(tuning.TUNING, least_copied_bytes=0, one_block_nodes=0, medium_rows=500)
    with mock.patch.object(tuning, "TUNING", sizes):
        return model.fit(X, y).fingerprint()


def _exchanged_splits(backend_name, X, y, weights):
    """A root that is searched as on a cluster, once from its histogram and once from its rows."""
    model, root, key = DecisionTreeClassifier(max_features=3), np.zeros(1, int), np.zeros(1, np.uint64)
    examples = model._learn(X, y, weights + 1, lambda examples, parameters: examples)
    targets = examples.targets()
    rules = resolve_limits(model.get_params(), targets, examples.schema).search
    with open_local_backend(backend_name, 1) as backend:
        bins = backend.bin_table(examples.table, 255, np.zeros(X.shape[1], int))
        grower = backend.grower(bins, targets, rules, 1, 1)
        totals = grower.start_trees(Bags(key), rules)
        frontier = Frontier(0, root, root, key, key, totals, np.zeros((1, 2)), np.zeros((1, 0), int))
        drawn = draw_for_buffers(grower, frontier, root, rules)
        grower.build_histograms(HistogramJobs(root, root, root + NO_BUFFER), drawn)
        packet = pack(grower, Share(twice := root.repeat(2), root), np.array([len(y)]), None)
        splits = search_packets(backend, bins, targets.channels, rules, frontier[twice], drawn, [packet])
    return splits.feature, splits.bin, splits.score


if __name__ == "__main__":
    if "--emulate" in sys.argv:
        emulator = import_module("tests.emulator")
        with emulator.emulated_gpu():
            print(run_fits(emulator.to_device), "fits equal the reference")
    else:
        import_module("gputree.backends.cuda.cupy_device").CupyDevice.separate_parts = True
        print(run_fits(import_module("cupy").asarray), "fits equal the reference")
