"""The same data, parameters and seed give the same model on every back end, with either engine."""

import zlib
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import gputree
from gputree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
)
from gputree.backends.cpu import tuning as cpu
from gputree.backends.cpu.predict import predictor
from gputree.backends.cuda import tuning as cuda
from gputree.growth.stepwise import StepwiseEngine
from tests.problems import CRITERIA, ENSEMBLES, WEIGHTS, random_ensemble, random_problem
from tests.support import noisy_table

SIZES = [(1, 1), (2, 3), (40, 70), (150, 35), (300, 1), (700, 6), (1500, 9), (2500, 3)]

# Budgets that make small tables take the paths of large ones.
CPU_IN_PIECES = {
    "min_task_cells": 40,
    "min_thread_cells": 40,
    "max_task_cells": 3000,
    "max_task_rows": 400,
    "tile_bytes": 15_000,
    "piece_rows": 33,
    "compact_bytes": 8000,
    "node_budget_bytes": 4000,
    "batch_budget_bytes": 100_000,
    "max_wave_nodes": 3,
    "boosting_subtree_rows": 60,
    "max_unscreened_rows": 4,
    "max_copied_columns": 4,
    "min_lane_features": 1,
    "min_lane_bins": 1,
    "lane_rows": (3, 100),
}
CUDA_IN_PIECES = {
    "upload_chunk_bytes": 3000,
    "pinned_bytes": 12_000,
    "sort_group_bytes": 9000,
    "bin_block_rows": 50,
    "min_count_rows": 300,
    "max_tile_words": 3,
    "tile_bytes": 45_000,
    "search_bytes": cuda.SEARCH_STATIC_BYTES + 7000,
    "one_block_nodes": 2,
    "least_copied_bytes": 0,
    "medium_rows": 200,
    "batch_budget_bytes": 100_000,
    "node_budget_bytes": 0,
    "scratch_budget_bytes": 3000,
    "rounds_per_wait": 2,
}
BUDGETS = {
    "default": (cpu.Tuning(), cuda.Tuning(), 32 << 20),
    "in pieces": (
        cpu.Tuning(small_cells_per_entry=0.1, max_waited_cells=0, **CPU_IN_PIECES),
        cuda.Tuning(**CUDA_IN_PIECES),
        32 << 20,
    ),
    "few buffers": (
        cpu.Tuning(
            histogram_budget_bytes=30_000,
            drawn_budget_bytes=9000,
            small_cells_per_entry=0.02,
            boosting_buffers=0,
            least_column_fill=0.5,
            min_band_features=1,
            **CPU_IN_PIECES,
        ),
        cuda.Tuning(histogram_budget_bytes=50_000, medium_rows=20, tile_bytes=5000, search_bytes=5000),
        70_000,
    ),
    "one buffer": (
        cpu.Tuning(
            histogram_budget_bytes=0, histogram_budget_share=0, boosting_buffers=0, small_cells_per_entry=0
        ),
        cuda.Tuning(histogram_budget_bytes=0, medium_rows=50, tile_bytes=0, search_bytes=0),
        200_000,
    ),
    "no histograms": (
        cpu.Tuning(small_cells_per_entry=1e9, min_thread_cells=1, least_column_fill=0),
        cuda.Tuning(medium_rows=10**9, blocks_per_multiprocessor=1),
        32 << 20,
    ),
}


@contextmanager
def budgets(name):
    for_cpu, for_cuda, for_numpy = BUDGETS[name]
    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(cpu, "TUNING", for_cpu))
        patches.enter_context(mock.patch.object(cuda, "TUNING", for_cuda))
        patches.enter_context(mock.patch("gputree.backends.numpy.grower.HISTOGRAM_BUDGET_BYTES", for_numpy))
        if name != "default":
            patches.enter_context(
                mock.patch.multiple("gputree.data.table", CHUNK_CELLS=900, MIN_COLUMN_RUN=50)
            )
            patches.enter_context(mock.patch("gputree.core.threads.SPAN_ROWS", 130))
            patches.enter_context(mock.patch.object(predictor, "WALKS_PER_TASK", (50, 200)))
        yield


def outputs(model, X):
    rows = model.tree_.n_node_samples if hasattr(model, "tree_") else model._model.ensemble.leaf_rows
    methods = [
        name for name in ("apply", "predict", "predict_proba", "decision_function") if hasattr(model, name)
    ]
    out_of_bag = [value for name, value in vars(model).items() if name.startswith("oob_")]
    histories = [getattr(model, name, 0) for name in ("train_score_", "validation_score_")]
    return [rows, *histories, *(getattr(model, name)(X) for name in methods), *out_of_bag]


def stepwise_engine():
    return mock.patch("gputree.estimators.training.choose_engine", lambda own, *_: StepwiseEngine(own))


def assert_same_as_reference(problem, budget, sample_rows, variants):
    """A variant has parameters, and may ask for the `stepwise` engine or for another `form` of the table."""
    with mock.patch("gputree.core.hashing.MAX_SAMPLE_ROWS", sample_rows):
        reference = problem.fit(backend="numpy")
        expected = outputs(reference, problem.X)
        for variant in variants:
            parameters = dict(variant)
            X = parameters.pop("form", lambda same: same)(problem.X)
            with budgets(budget), stepwise_engine() if parameters.pop("stepwise", False) else nullcontext():
                model = problem._replace(X=X).fit(**parameters)
                assert model.backend_ == variant["backend"]
                assert model.fingerprint() == reference.fingerprint(), variant
                for ours, theirs in zip(outputs(model, X), expected, strict=True):
                    np.testing.assert_array_equal(ours, theirs)


def variants_of(backend, seed):
    """Each engine, and on a CPU each in turn with several numbers of threads."""
    if backend == "numpy":
        return [{"backend": backend}]
    if backend == "cuda":
        return [{"backend": backend}] + [{"backend": backend, "stepwise": True}] * (seed % 3 == 0)
    return [
        {"backend": backend, "n_jobs": 1},
        {"backend": backend, "n_jobs": [2, 5][seed // 3 % 2]},
        {"backend": backend, "n_jobs": [1, 2, 5][seed % 3], "stepwise": True},
    ]


def cases(backend, *names):
    """Seeds and kinds of weights. They differ from test to test, so that no two check the same problem."""
    first = zlib.crc32(repr((backend, names)).encode())
    count = {"numpy": 1, "cpu": 2 * len(WEIGHTS), "cuda": len(WEIGHTS)}[backend]
    return [(seed, list(WEIGHTS)[seed % len(WEIGHTS)]) for seed in range(first, first + count)]


@pytest.mark.parametrize("budget", BUDGETS)
@pytest.mark.parametrize("criterion", CRITERIA)
def test_every_tree_is_the_reference_one(backend, criterion, budget):
    for seed, weights in cases(backend, criterion, budget):
        problem = random_problem(seed, criterion, weights, SIZES)
        assert_same_as_reference(problem, budget, [200_000, 100][seed % 5 % 2], variants_of(backend, seed))


@pytest.mark.filterwarnings("ignore:.*every tree's bag", "ignore:No round raised")
@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("budget", BUDGETS)
@pytest.mark.parametrize("family", [*ENSEMBLES, "boosting with a budget"])
def test_every_ensemble_is_the_reference_one(backend, family, budget):
    for seed, weights in cases(backend, family, budget):
        sizes = SIZES[2:-1] if "boosting" in family else SIZES[:-1]
        problem = random_ensemble(seed, family.split()[0], seed % 7 < 3, weights, sizes)
        if "budget" in family:
            problem.parameters["max_leaf_nodes"] = [2, 5, 12, 31, 90][seed % 5]
            problem.parameters["max_features_per_tree"] = [None, 0.5, 1][seed // 2 % 3]
        assert_same_as_reference(problem, budget, 200_000, variants_of(backend, seed))


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("task", ["two classes", "three classes", "squared_error", "poisson"])
def test_hundreds_of_rounds(backend, task):
    X, signal = noisy_table(300, n_features=3)
    settings = {
        "n_estimators": 250,
        "max_depth": 2,
        "learning_rate": 0.3,
        "subsample": 0.8,
        "random_state": 0,
    }
    if "classes" in task:
        model, y = (
            GradientBoostingClassifier(**settings),
            np.digitize(signal, [0, 2][: 1 + ("three" in task)]),
        )
    else:
        model, y = GradientBoostingRegressor(loss=task, **settings), signal.clip(0).round()
    assert len({model.set_params(backend=name).fit(X, y).fingerprint() for name in ("numpy", backend)}) == 1


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize(
    ("criterion", "weighted"),
    [
        *((own, False) for own in CRITERIA if own != "gain_ratio"),
        ("gain_ratio", True),
        ("squared_error", True),
    ],
)
def test_a_table_larger_than_the_sample(backend, criterion, weighted):
    """Reaches shared-memory tiles, carries, counts beyond the logarithm table and a second binning."""
    X, signal = noisy_table(230_000, n_features=5)
    X[[17, 100_001, 200_003], 3] = 40, 41, 42
    weights = np.random.default_rng(0).random(len(X)) if weighted else None
    estimator, y = (
        (DecisionTreeRegressor, signal)
        if criterion == "squared_error"
        else (DecisionTreeClassifier, signal > 0)
    )
    models = [
        estimator(criterion=criterion, max_depth=4, backend=name).fit(X, y, weights)
        for name in ("numpy", backend)
    ]
    assert models[0].fingerprint() == models[1].fingerprint()


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_thousand_classes(backend, class_weight):
    X, signal = noisy_table(3100, n_features=2)
    y = signal.argsort().argsort() % 1000
    models = [
        DecisionTreeClassifier(max_depth=5, class_weight=class_weight, backend=name).fit(X, y)
        for name in ("numpy", backend)
    ]
    assert models[1].predict_proba(X).shape == (3100, 1000)
    assert models[0].fingerprint() == models[1].fingerprint()


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("multiway", [False, True])
@pytest.mark.parametrize("n_classes", [0, 2, 12])
def test_categories_that_fill_every_bin(backend, multiway, n_classes):
    """255 levels and missing: masks and branch numbers use their last bit, and large nodes are searched."""
    rng = np.random.default_rng(0)
    X = rng.integers(0, [256, 7, 3000], (20_000, 3)).astype(float)
    signal = np.sin(X).sum(axis=1) + rng.normal(size=len(X))
    X[X == 0] = np.nan
    estimator = DecisionTreeClassifier if n_classes else DecisionTreeRegressor
    y = signal.argsort().argsort() * n_classes // len(X) if n_classes else signal
    parameters = {"max_depth": 2, "multiway": multiway, "categorical_features": [0, 1, 2]}
    models = [estimator(backend=name, **parameters).fit(X, y) for name in ("numpy", backend)]
    assert 0 in models[0].tree_.feature
    assert models[0].fingerprint() == models[1].fingerprint()
    assert np.array_equal(models[0].apply(X), models[1].apply(X))


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("pruning", ["cv", "best", "significance", "pessimistic"])
def test_pruned_trees(backend, pruning):
    X, signal = noisy_table(500, n_features=4)
    parameters = {
        "pruning": pruning,
        "categorical_features": [1],
        "max_leaf_nodes": 9 if pruning == "best" else None,
    }
    models = [
        DecisionTreeClassifier(backend=name, **parameters).fit(X, signal > 0) for name in ("numpy", backend)
    ]
    assert models[0].fingerprint() == models[1].fingerprint()


def test_the_fingerprint_tells_models_apart():
    X, y = np.arange(8.0).reshape(-1, 1), np.arange(8) >= 3
    others = [(X, y), (X + 1, y), (X, ~y), (X, np.where(y, "b", "a")), (np.hstack([X, X]), y), (X[1:], y[1:])]
    assert len({DecisionTreeClassifier().fit(*data).fingerprint() for data in others}) == len(others)


def test_whole_numbers_that_are_looked_up_get_the_bins_of_a_search(monkeypatch):
    monkeypatch.setattr("gputree.core.hashing.MAX_SAMPLE_ROWS", 300)
    monkeypatch.setattr("gputree.backends.cpu.table.binning.MIN_ROWS_FOR_LOOKUP", 0)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "rare": -rng.geometric(0.2, 4000),
            "far": 2**40 + rng.integers(0, 900, 4000),
            "narrow": rng.integers(-128, 128, 4000).astype(np.int8),
            "fraction": rng.random(4000),
            "text": rng.choice(["a", "b", None], 4000),
        }
    )
    y, weights = rng.normal(size=4000), np.arange(4000) % 5
    fits = [DecisionTreeRegressor(backend=name).fit(frame, y, weights) for name in ("cpu", "numpy")]
    assert fits[0].fingerprint() == fits[1].fingerprint()


@pytest.mark.parametrize("n_features", [16, 35])
def test_close_rows_counted_in_blocks_give_the_same_sums(n_features):
    X, y = noisy_table(7000, 2 * n_features)
    for model in (
        DecisionTreeRegressor(max_depth=3),
        gputree.GradientBoostingClassifier(n_estimators=2, max_depth=2),
    ):
        fits = [
            model.set_params(backend=name, n_jobs=1).fit(X[:, ::2], y > 0).fingerprint()
            for name in ("cpu", "numpy")
        ]
        assert fits[0] == fits[1]


@pytest.mark.parametrize("n_features", [54, 64, 65, 110])
@pytest.mark.parametrize("heaviest", [1, 31, 32, 200])
def test_padded_rows_and_weights_of_a_byte_change_nothing(n_features, heaviest):
    rng = np.random.default_rng(n_features)
    X, weights = rng.integers(5, size=(600, n_features)), rng.choice([1, heaviest], 600)
    cpu_model, reference = (
        RandomForestClassifier(n_estimators=2, max_depth=6, random_state=0, backend=name).fit(
            X, (X[:, 0] + X[:, -1]) % 3, weights
        )
        for name in ("cpu", "numpy")
    )
    assert cpu_model.fingerprint() == reference.fingerprint()
