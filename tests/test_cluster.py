"""A cluster changes the time and never the model. The workers are real processes."""

import itertools
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import wait
from sklearn.base import clone

import gputree
from benchmarks.cluster import bytes_between_workers
from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.backends.cluster import link, shard
from gputree.backends.cluster.grower import ClusterScores
from gputree.backends.cluster.partitions import ClusterPartitions
from gputree.backends.cluster.shards import Shards
from tests.clusters import count_fetched_bytes, emulate_gpu, forget_gpu, local_cluster
from tests.problems import CRITERIA, ENSEMBLES, WEIGHTS, random_ensemble, random_problem
from tests.support import cut_searches_short, emulated_gpu, noisy_table
from tests.test_joint_models import Job, job_of, learned
from tests.test_scan import FRAME, LABELS, MODELS, N_ROWS, SIGNAL, write

# More rows than the cut-point sample holds, and a value that it misses.
TALL, TALL_SIGNAL = noisy_table(230_000, 4)
TALL[-3:, 1] = 0.25
BOOSTING_SHAPE = {"n_estimators": 5, "max_depth": 4, "subsample": 0.7, "random_state": 0}
BOOSTING = gputree.GradientBoostingRegressor(**BOOSTING_SHAPE)
VECTORS = gputree.GradientBoostingClassifier(**BOOSTING_SHAPE, vector_leaves=True)
FOREST = gputree.RandomForestClassifier(n_estimators=3, max_depth=6, max_features=1, random_state=0)


@pytest.fixture(scope="module")
def shared_client():
    with local_cluster(3) as client:
        yield client


@pytest.fixture
def client(shared_client):
    shared_client.wait_for_workers(3, timeout=60)
    with dask.config.set({"dataframe.convert-string": False}):
        yield shared_client


def frame_in(lengths, frame=FRAME):
    bounds = np.cumsum([0, *lengths])
    return dd.from_delayed([dask.delayed(frame[a:b]) for a, b in itertools.pairwise(bounds)], frame[:0])


def test_one_two_and_three_workers_and_files_give_the_model_of_memory(client, tmp_path, monkeypatch):
    model, y = DecisionTreeClassifier(max_depth=11), np.digitize(TALL_SIGNAL, [0, 1])
    frame = pd.DataFrame(TALL, columns=list("abcd"))
    frame.assign(y=y).to_parquet(tmp_path / "tall.parquet", row_group_size=70_000)
    monkeypatch.setattr("gputree.files.parts.PART_CELLS", 1)
    expected = model.fit(frame, y).fingerprint()
    assert model.fit(gputree.scan(tmp_path, "y")).fingerprint() == expected
    workers, placed, place = link.Link(client).workers(), [], Shards._place
    monkeypatch.setattr(Shards, "_place", lambda *own: [place(*own), placed.append(len(own[0].handles))])
    for n_workers, lengths in enumerate([[230_000], [60_000, 0, 1, 169_999], [46_000] * 5], 1):
        monkeypatch.setattr(link.Link, "some_workers", lambda _, n=n_workers: dict(list(workers.items())[:n]))
        X = frame_in(lengths, frame.assign(y=y))
        assert model.fit(X[list("abcd")], X["y"]).fingerprint() == expected
    assert placed == [1, 2, 3]


@pytest.mark.parametrize("name", MODELS)
def test_text_dates_and_a_class_that_most_partitions_lack(client, monkeypatch, name):
    monkeypatch.setattr("gputree.core.hashing.MAX_SAMPLE_ROWS", 400)
    model, weights = MODELS[name].set_params(backend="cpu"), np.arange(N_ROWS) % 4 * (np.arange(N_ROWS) > 800)
    expected = model.fit(FRAME, LABELS, weights).fingerprint(), getattr(model, "oob_score_", 0)
    model.fit(frame_in([700, 0, 1, 1299, 1000]), da.from_array(LABELS, 1100), da.from_array(weights))
    assert (model.fingerprint(), getattr(model, "oob_score_", 0)) == expected


@pytest.mark.filterwarnings("ignore:.*in every tree's bag")
@pytest.mark.parametrize("seed", range(18))
def test_random_problems(client, seed):
    sizes, weight_kind = [(5, 2), (400, 3), (2500, 7)], list(WEIGHTS)[seed % 4]
    if seed < 12:
        problem = random_problem(seed, CRITERIA[seed % 6], weight_kind, sizes)
    else:
        problem = random_ensemble(seed, ENSEMBLES[seed % 3], seed % 2, weight_kind, sizes)
    spread = problem._replace(X=da.from_array(problem.X, (len(problem.X) // 4 + 1, 2)))
    backend = "numpy" if seed % 5 == 0 else "cpu"
    assert spread.fit(backend=backend).fingerprint() == problem.fit(backend="numpy").fingerprint()


@pytest.mark.parametrize("task", ["ranking", "queries across partitions", "survival"])
def test_queries_are_paired_on_the_workers_if_they_can_be_and_times_on_the_client(client, monkeypatch, task):
    job, relayed = job_of("survival" if task == "survival" else "ranking"), []
    if task == "ranking":
        job.given["groups"] = np.arange(400) // 100 * 7 + np.arange(400) % 7
    stopped, weights = {"early_stopping": True, "subsample": 0.7}, np.arange(400) % 5
    expected = learned(job.fit(weights, **stopped))
    relay = ClusterScores._relay_derivatives
    monkeypatch.setattr(ClusterScores, "_relay_derivatives", lambda own: relayed.append(relay(own)))
    given = {name: da.from_array(own, 150) for name, own in job.given.items()}
    spread = Job(job.model, frame_in([100, 0, 200, 100], job.X), da.from_array(job.y, 150), given)
    assert learned(spread.fit(weights, backend="cpu", **stopped)) == expected
    assert bool(relayed) == (task != "ranking")


def loss_with_a_cost_for_each_row(y, scores):
    costs = 1.0 + np.arange(3000) % 5
    return costs * (scores - y), costs


@pytest.mark.parametrize("loss", ["quantile", "huber", "tweedie", loss_with_a_cost_for_each_row])
def test_losses_offsets_and_a_warm_start(client, loss):
    X, y, offset = TALL[:3000], np.abs(TALL_SIGNAL[:3000]), np.cos(np.arange(3000))
    weights = y * (np.arange(3000) % 9 > 0)
    model = gputree.GradientBoostingRegressor(
        loss=loss, max_depth=3, interaction_cst="pairwise", backend="cpu"
    )
    expected, spread = (
        clone(model).set_params(n_estimators=3).fit(X, y, weights, offset=offset),
        da.from_array(X, (700, -1)),
    )
    for n_rounds in (1, 3):
        model.set_params(n_estimators=n_rounds, warm_start=True).fit(
            spread, y, weights, offset=da.from_array(offset)
        )
    assert model.fingerprint() == expected.fingerprint()


def test_the_automatic_fit(client, monkeypatch):
    cut_searches_short(monkeypatch)
    frame = pd.DataFrame(TALL[:3000]).add_prefix("x").assign(town=(np.arange(3000) % 41).astype(str))
    model, y = gputree.GradientBoostingClassifier(backend="cpu"), np.digitize(TALL_SIGNAL[:3000], [-1, 1])
    expected = model.fit(frame, y).fingerprint(), model.validation_score_.tolist()
    model.fit(frame_in([1000, 2000], frame), y)
    assert (model.fingerprint(), model.validation_score_.tolist()) == expected


def test_a_feature_that_is_constant_in_each_shard_may_vary_in_the_node(client):
    X, signal = noisy_table(9000, 2, missing=0)
    frame = pd.DataFrame(np.column_stack([np.ones((9000, 9)), np.arange(9000) // 3000, X.round()]))
    frame, y = frame.add_prefix("x"), signal + 3 * (np.arange(9000) >= 6000)
    model = gputree.RandomForestRegressor(2, max_depth=5, max_features=2, random_state=0)
    expected = model.fit(frame, y).fingerprint()
    assert model.fit(frame_in([3000] * 3, frame), y).fingerprint() == expected


def test_statistics_of_levels_with_offsets_and_a_warm_start(client):
    X, y, offset = FRAME[["size", "shop"]], np.arange(N_ROWS) % 290 % 7, np.cos(np.arange(N_ROWS))
    model = gputree.GradientBoostingRegressor(n_estimators=3, loss="poisson", max_depth=3, backend="cpu")
    expected = clone(model).fit(X, y, offset=offset)
    for n_rounds in (1, 3):
        model.set_params(n_estimators=n_rounds, warm_start=True)
        model.fit(frame_in([700, 1, 1299, 1000], X), y, offset=offset)
    assert model.fingerprint() == expected.fingerprint()
    assert model.feature_importances_[1] > 0.5


def test_workers_with_gpus(client, monkeypatch):
    monkeypatch.setattr("gputree.backends.selection.MIN_CELLS_FOR_GPU", 1)
    X, signal = TALL[:4000].round(1), TALL_SIGNAL[:4000]
    fits = [(DecisionTreeClassifier(max_depth=7), signal > 0), (DecisionTreeRegressor(max_depth=6), signal)]
    fits += [(BOOSTING, signal), (FOREST, signal > 0), (clone(BOOSTING).set_params(loss="huber"), signal)]
    fits += [(clone(VECTORS).set_params(n_estimators=2), np.digitize(signal, [0, 1]))]
    expected = [model.fit(X, y).fingerprint() for model, y in fits]
    with emulated_gpu():
        pass  # skips without g++
    client.run(emulate_gpu)
    try:
        found = [model.fit(da.from_array(X, (900, -1)), y).fingerprint() for model, y in fits]
    finally:
        devices = client.run(forget_gpu)
    assert (found, fits[0][0].backend_) == (expected, "cuda")
    for launched, used_bytes in devices.values():
        assert {"bin_cells", "copy_rows", "copy_histograms", "search_nodes"} <= launched
        assert used_bytes == 0


def test_prediction_is_lazy_and_by_partition(client):
    model = MODELS["boosting"].set_params(backend="cpu").fit(FRAME, LABELS)
    X = frame_in([1000, 0, 2000])
    for method in (model.predict, model.predict_proba, model.decision_function, model.apply):
        assert np.array_equal(method(X).compute(), method(FRAME))
    assert model.score(X, da.from_array(LABELS)) == model.score(FRAME, LABELS)
    tree = DecisionTreeRegressor(max_depth=2).fit(TALL[:99], TALL_SIGNAL[:99])
    unusable = da.from_delayed(dask.delayed(int)("not an array"), (5, 4), float)
    answers = tree.predict(da.concatenate([da.from_array(TALL[:7]), unusable]))
    assert answers.chunks == ((7, 5),)
    expected = tree.predict(TALL[:7])
    tree.fit(TALL[:9], np.zeros(9))
    assert np.array_equal(answers[:7].compute(), expected)
    with pytest.raises(ValueError, match="lacks: 'town'"):
        model.predict(X.drop(columns="town"))


def test_two_fits_share_a_cluster_and_leave_nothing_on_it(client):
    X, signal = TALL[:20_000], TALL_SIGNAL[:20_000]
    fits = [(BOOSTING, signal), (FOREST, signal > 0)]
    fits += [(clone(VECTORS).set_params(n_estimators=2), np.digitize(signal, [0, 1]))]
    expected = [model.fit(X, y).fingerprint() for model, y in fits]
    spread = da.from_array(X, (3000, -1))
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda fit: fit[0].fit(spread, fit[1]).fingerprint(), fits)) == expected
    deadline = time.monotonic() + 20
    while any(client.run(lambda: len(shard._SHARDS)).values()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_command_line_trains_on_a_scheduler(client, gputree_command, tmp_path):
    data = write(FRAME.assign(y=np.where(np.arange(N_ROWS) % 9, SIGNAL, np.nan)), tmp_path, "gzipped csv")
    local, spread = (
        gputree_command("train", data, "--target y --max-depth 5 --holdout 0.2 --json", flag)
        for flag in ("", f"--scheduler {client.scheduler.address}")
    )
    assert json.loads(local.out) | {"seconds": 0} == json.loads(spread.out) | {"seconds": 0}
    assert local.err == spread.err


def test_the_traffic_follows_its_formula(client):
    X, model = np.random.default_rng(0).normal(size=(90_000, 6)), DecisionTreeClassifier(max_depth=8)
    client.run(count_fetched_bytes)
    model.fit(da.from_array(X, (30_000, -1)), X.sum(axis=1) > 0)
    measured = sum(client.run(count_fetched_bytes).values())
    assert measured == pytest.approx(bytes_between_workers(model, 3), rel=0.05)


def test_a_shuffled_frame_keeps_its_targets(client):
    table = frame_in([1000] * 3, FRAME[["size"]].assign(y=FRAME["size"] > 0))
    shuffled = table.map_partitions(lambda part: part.sample(frac=1)).shuffle("y", shuffle_method="disk")
    assert (
        DecisionTreeClassifier(max_depth=1)
        .fit(shuffled[["size"]], shuffled["y"])
        .score(FRAME, FRAME["size"] > 0)
        > 0.99
    )


def test_workers_that_are_threads():
    model, X, y = DecisionTreeRegressor(max_depth=3), TALL[:900], TALL_SIGNAL[:900]
    with local_cluster(2, processes=False):
        assert model.fit(da.from_array(X, (300, -1)), y).fingerprint() == model.fit(X, y).fingerprint()


def test_mistakes_are_named(client):
    model = DecisionTreeRegressor()
    with pytest.raises(ValueError, match="X has 3,000 rows, but y has 2,999"):
        model.fit(frame_in([1000, 2000]), SIGNAL[1:])
    with pytest.raises(ValueError, match="X has no rows"):
        model.fit(frame_in([0, 0]), SIGNAL[:0])
    with pytest.raises(RuntimeError, match="CUDA back end is not usable"):
        model.set_params(backend="cuda").fit(frame_in([3000]), SIGNAL)


def at_exchange(monkeypatch, number, act):
    """Call `act` on the last shard's worker and process, between an exchange's counting and its search."""
    answers, exchanges = Shards.answers, itertools.count(1)

    def watched(shards, then=None):
        def interrupted():
            if next(exchanges) == number:
                worker = shards.handles[-1].worker
                act(worker, shards.link.client.run(os.getpid, workers=[worker])[worker])
            return then()

        return answers(shards, then and interrupted)

    monkeypatch.setattr(Shards, "answers", watched)


def kill(worker, process):
    os.kill(process, signal.SIGKILL)


@pytest.mark.parametrize(("model", "number"), [(DecisionTreeRegressor(max_depth=9), 5), (BOOSTING, 11)])
def test_a_killed_worker_changes_nothing(client, monkeypatch, model, number):
    X, y = TALL[-30_000:], TALL_SIGNAL[-30_000:]
    expected, before = model.fit(X, y).fingerprint(), set(client.nthreads())
    at_exchange(monkeypatch, number, kill)
    assert model.fit(da.from_array(X, (4000, -1)), y).fingerprint() == expected
    assert len(before - set(client.nthreads())) == 1


@pytest.mark.parametrize("n_killed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_vector_leaves_with_weights_and_offsets(client, monkeypatch, n_killed):
    X, y = TALL[:3000], np.digitize(TALL_SIGNAL[:3000], [-1, 0, 1, 2])
    given = {"sample_weight": np.arange(3000) % 4 / 3, "offset": np.random.default_rng(0).random((3000, 5))}
    expected, before = VECTORS.fit(X, y, **given).fingerprint(), set(client.nthreads())
    if n_killed:
        at_exchange(monkeypatch, 14, kill)
    assert VECTORS.fit(da.from_array(X, (700, -1)), y, **given).fingerprint() == expected
    assert len(before - set(client.nthreads())) == n_killed


@pytest.mark.parametrize("n_killed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("loss", ["squared_error", "quantile", "log_loss"])
def test_several_outputs_from_the_columns_of_one_frame(client, monkeypatch, loss, n_killed):
    frame = pd.DataFrame(TALL[:1500], columns=list("abcd")).assign(
        y=TALL_SIGNAL[:1500], w=np.arange(1500) % 4
    )
    frame = frame.assign(z=frame.y.abs(), up=frame.y > 0, far=frame.y.abs() > 1)
    model = clone(VECTORS if loss == "log_loss" else BOOSTING).set_params(
        loss=loss, n_estimators=2, max_depth=2
    )
    targets = {"squared_error": ["y", "z"], "quantile": "y", "log_loss": ["up", "far"]}[loss]
    if loss == "quantile":
        model.set_params(quantile=[0.1, 0.9])
    expected = model.fit(frame[list("abcd")], frame[targets], frame.w).predict(frame)
    if n_killed:
        at_exchange(monkeypatch, 14, kill)
    parts = frame_in([700, 1, 799], frame)
    model.fit(parts[list("abcd")], parts[targets], parts.w)
    np.testing.assert_array_equal(model.predict(parts).compute(), expected)


def test_a_partition_that_cannot_be_made_again_is_an_error(client, monkeypatch):
    pieces = [
        client.scatter([piece], [worker])
        for piece, worker in zip(np.split(TALL[:900], 3), client.nthreads(), strict=True)
    ]
    X = da.concatenate(
        [da.from_delayed(dask.delayed(piece), (300, 4), float) for [piece] in pieces]
    ).persist()
    wait(X)
    at_exchange(monkeypatch, 2, kill)
    with pytest.raises(RuntimeError, match="a partition is lost, and Dask cannot make it again"):
        DecisionTreeRegressor().fit(X, TALL_SIGNAL[:900])


def test_a_partition_that_comes_back_with_other_rows_is_an_error(client, monkeypatch, tmp_path):
    def draw(folder):
        rows = np.random.default_rng().normal(size=(300, 2))
        (folder / str(rows[0, 0])).touch()
        return rows

    # If other workers have copies of all that is lost, Dask makes nothing again, and no error is due.
    for attempt in range(4):
        (folder := tmp_path / str(attempt)).mkdir()
        draws = [dask.delayed(draw, pure=False)(folder) for _ in range(9)]
        X = da.concatenate([da.from_delayed(own, (300, 2), float) for own in draws])
        client.wait_for_workers(3)
        with monkeypatch.context() as patches:
            at_exchange(patches, 2, kill)
            try:
                DecisionTreeRegressor().fit(X, TALL_SIGNAL[:2700])
            except RuntimeError as error:
                assert "again with other rows" in str(error)  # noqa: PT017
                return
        assert len(list(folder.iterdir())) == len(draws)
    pytest.fail("No partition was ever lost.")


def test_other_rows_are_an_error_also_before_any_shard_has_them(client, monkeypatch):
    original = ClusterPartitions.map

    def remade_after_its_first_use(partitions, *arguments):
        results = original(partitions, *arguments)
        partitions.futures[0] = client.submit(np.roll, partitions.futures[0], 1, axis=0)
        return results

    monkeypatch.setattr(ClusterPartitions, "map", remade_after_its_first_use)
    with pytest.raises(RuntimeError, match="again with other rows"):
        DecisionTreeRegressor(max_depth=1).fit(da.from_array(TALL[:900], (300, -1)), TALL_SIGNAL[:900])


def test_a_frozen_worker_is_an_error(client, monkeypatch):
    frozen = []

    def freeze(worker, process):
        # Not sooner, since a new worker is silent while it imports its libraries.
        monkeypatch.setattr(link, "PATIENCE_SECONDS", 3.0)
        frozen.append(process)
        os.kill(process, signal.SIGSTOP)

    at_exchange(monkeypatch, 2, freeze)
    try:
        with pytest.raises(RuntimeError, match=r"the worker tcp://\S+ does not answer"):
            DecisionTreeRegressor().fit(da.from_array(TALL[:900], (300, -1)), TALL_SIGNAL[:900])
    finally:
        for process in frozen:
            os.kill(process, signal.SIGCONT)


def test_a_partition_that_no_worker_may_make_is_an_error(client, monkeypatch):
    monkeypatch.setattr(link, "PATIENCE_SECONDS", 3.0)
    tied = client.submit(np.ones, (5, 2), resources={"absent": 1})
    with pytest.raises(RuntimeError, match="no worker can run its tasks"):
        DecisionTreeRegressor().fit(da.from_delayed(tied, (5, 2), float), np.ones(5))
