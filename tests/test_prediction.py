"""Every way in which the CPU predicts, against NumPy and a plain walk, and dicts against frames."""

import datetime
import gc
import math
import weakref
from decimal import Decimal
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gputree
from gputree.backends.cpu import digest
from gputree.backends.cpu.predict import plans, predictor
from gputree.backends.cpu.predict.descent import BLOCK_ROWS, Descent
from gputree.backends.cpu.predict.pieces import MAX_SPLITS, cut_into_pieces
from gputree.backends.cpu.predict.predictor import CpuPredictor
from gputree.backends.numpy.backend import NumpyBackend
from gputree.backends.protocol import Query
from gputree.backends.sparse_features import on_used_features
from gputree.core.bags import Bags, bootstrap_steps
from gputree.core.links import AVERAGE, EXPONENTIAL, IDENTITY, SOFTMAX
from gputree.data import small_tables
from gputree.data.sparse import SparseCells
from gputree.data.table import Table
from gputree.model.ensemble import ENSEMBLE_FIELDS, Ensemble
from gputree.model.ensemble_checks import check_ensemble
from gputree.model.tree import UNDEFINED
from tests.problems import AWKWARD_VALUES
from tests.test_cpu_backend import run_python

WAYS = "few rows", "walk", "descent"


def made_up_ensemble(rng, n_splits, n_levels, link=IDENTITY, n_columns=1, lopsidedness=0.0):
    """Trees with so many splits each, on features with so many levels, of which 0 stands for numbers.

    Values of all magnitudes make the sums depend on their order.
    """
    arrays = {name: [] for name in ENSEMBLE_FIELDS}
    pools = [AWKWARD_VALUES, np.arange(-3, 3) + 0.5, rng.normal(size=2000), [np.inf]]
    for index, n_left in enumerate(n_splits):
        arrays["node_count"].append(2 * n_left + 1)
        n_open = 1
        while n_open:
            n_open -= 1
            if n_left and (not n_open or rng.random() < 0.8 * (1 - lopsidedness)):
                n_open, n_left, feature = n_open + 2, n_left - 1, rng.integers(len(n_levels))
                branches = rng.random(n_levels[feature] + 1) < rng.choice([0, 0.1, 0.5, 1])
                pool = pools[2 if feature == 0 else feature % len(pools)]
                arrays["feature"].append(feature)
                arrays["threshold"].append(pool[rng.integers(len(pool))])
                arrays["missing_branch"].append(branches[0] if n_levels[feature] else rng.integers(2))
                arrays["category_count"].append(len(branches) if n_levels[feature] else 0)
                arrays["category_branch"].extend(branches if n_levels[feature] else [])
                continue
            columns = [n_columns - 1 if n_columns == 2 else index % n_columns]
            if link == AVERAGE:
                columns = sorted(set(rng.integers(n_columns, size=3)))
            arrays["feature"].append(UNDEFINED)
            arrays["entry_count"].append(len(columns))
            arrays["entry_column"].extend(columns)
            arrays["entry_value"].extend(10 ** rng.uniform(-9, 0, len(columns)))
    arrays["impurity"] = np.zeros(len(arrays["feature"]))
    arrays["leaf_rows"] = arrays["leaf_weight"] = np.ones(len(arrays["entry_count"]))
    typed = {name: np.array(arrays[name], dtype) for name, (dtype, _) in ENSEMBLE_FIELDS.items()}
    ensemble = Ensemble(**typed, baseline=rng.random(n_columns) * (link != AVERAGE), link=link)
    check_ensemble(ensemble, np.array([own and own + 1 for own in n_levels]), n_columns)
    return ensemble


def made_up_rows(rng, ensemble, n_levels, n_rows, float_type=np.float64):
    """On the thresholds, just beside them, and missing."""
    features, columns = ensemble.feature[ensemble.feature >= 0], []
    for feature, own in enumerate(n_levels):
        with np.errstate(over="ignore"):
            near = np.append(ensemble.threshold[features == feature], AWKWARD_VALUES).astype(float_type)
            values = np.concatenate([near, np.nextafter(near, np.inf), np.nextafter(near, -np.inf)])
        columns.append(rng.integers(own, size=n_rows) if own else rng.choice(values, n_rows))
    X = np.column_stack(columns).astype(float_type)
    X[rng.random(X.shape) < 0.1] = np.nan
    return X


def made_up_case(seed, n_rows):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    n_levels = pick([0], [0] * 7, [0] * 7, [0, 1, 7, 8, 0, 9, 255], [3, 64])
    link, n_columns = pick(
        (IDENTITY, 1), (EXPONENTIAL, 1), (SOFTMAX, 2), (SOFTMAX, 3), (AVERAGE, 1), (AVERAGE, 5)
    )
    sizes = pick([0], [0, 1, 2, 30], [0, 3, MAX_SPLITS, MAX_SPLITS + 1], [5, 700])
    n_splits = rng.choice(sizes, 36 if max(sizes) < 100 else pick(3, 6))
    ensemble = made_up_ensemble(rng, n_splits, n_levels, link, n_columns, pick(0, 0.3))
    X = made_up_rows(rng, ensemble, n_levels, pick(*n_rows), pick(np.float32, np.float64))
    layout = pick("C", "F", "sparse")
    if layout != "sparse":
        return ensemble, table_of(np.asarray(X, order=layout))
    fills = np.where(np.array(n_levels) > 0, 0.0, rng.choice([0, 0, np.nan, 0.3], len(n_levels)))
    rows, columns = np.nonzero(rng.random(X.shape) < 0.4)
    matrix = sparse.csr_array((X[rows, columns], (rows, columns)), X.shape)
    table = Table(SparseCells(matrix, fills), *X.shape, X.dtype)
    return ensemble, pick(table, table.take_rows(rng.permutation(len(X))))


def table_of(X):
    return Table(X, *X.shape, X.dtype)


def predicted(way, ensemble, table, query, n_threads=2):
    pieces = cut_into_pieces(ensemble) if way == "descent" else None
    descent = Descent.of(ensemble, pieces) if way == "descent" else None
    with (
        patch.object(predictor, "_has_few_rows", return_value=way == "few rows"),
        patch.object(predictor, "WALKS_PER_TASK", (1, 10_000)),
        patch.object(predictor, "DESCENTS_PER_TASK", (1, 10_000)),
        patch.object(plans.Plan, "descent_for", return_value=descent),
    ):
        return CpuPredictor(n_threads).predict_ensemble(ensemble, table, query)


def check_case(seed, n_rows, n_threads=2):
    ensemble, table = made_up_case(seed, n_rows)
    rng = np.random.default_rng(seed)
    offsets = rng.normal(size=(table.n_rows, 1)) if seed % 3 == 0 else None
    query = Query(ensemble.link, offsets=offsets)
    expected = NumpyBackend().predict_ensemble(ensemble, table, query)
    for way in WAYS:
        assert predicted(way, ensemble, table, query, n_threads).tobytes() == expected.tobytes(), way
    tree = ensemble.tree(0)
    assert np.array_equal(
        CpuPredictor(n_threads).predict(tree, table, None), NumpyBackend().predict(tree, table, None)
    )
    if ensemble.link == AVERAGE:
        bags = Bags(rng.integers(2**63, size=len(ensemble)).astype(np.uint64), bootstrap_steps(1.0))
        query = Query(AVERAGE, bags=bags)
        expected = NumpyBackend().predict_ensemble(ensemble, table, query)
        assert np.array_equal(predicted("walk", ensemble, table, query, n_threads), expected, equal_nan=True)


@pytest.mark.parametrize("seed", range(40))
def test_every_way_gives_numpys_bits(seed):
    check_case(seed, [1, 37, BLOCK_ROWS, BLOCK_ROWS + 1, 2 * BLOCK_ROWS + 77])


def check_shap(n_rows):
    frame, signal = people(100)
    model = gputree.RandomForestClassifier(n_estimators=2, max_depth=4, backend="numpy", n_jobs=1)
    pairs = gputree.shap_interaction_values(model.fit(frame, signal.round() % 3), frame[:n_rows])
    assert np.array_equal(
        gputree.shap_interaction_values(model.set_params(backend="cpu"), frame[:n_rows]), pairs
    )
    values, base = gputree.shap_values(model, frame[:n_rows])
    assert values.sum(axis=1) + base == pytest.approx(model.predict_proba(frame[:n_rows]))
    assert np.array_equal(gputree.shap_values(model, frame[n_rows - 1 : n_rows])[0], values[-1:])


def test_a_rows_shap_values_do_not_depend_on_its_block():
    check_shap(75)


def test_every_way_stays_in_bounds():
    code = (
        "from tests.checked_routines import install; install()\n"
        "from tests.test_prediction import check_case, check_shap\n"
        "check_shap(11)\n"
        "for seed in range(6): check_case(seed, [1, 9], n_threads=1)\n"
        "check_case(26, [513], n_threads=1); check_case(51, [513], n_threads=1); print('done')"
    )
    assert run_python(code, NUMBA_DISABLE_JIT="1").stdout == "done\n"


def plainly_walked(ensemble, row):
    score = ensemble.baseline[0]
    for tree in map(ensemble.tree, range(len(ensemble))):
        node = 0
        while tree.children_left[node] >= 0:
            value = float(row[tree.feature[node]])
            if math.isnan(value):
                node = tree.missing_child[node]
            elif tree.category_count[node]:
                entry = tree.category_count[:node].sum() + 1 + int(value)
                node = tree.children_left[node] + tree.category_branch[entry]
            else:
                node = tree.children_left[node] + (value > tree.threshold[node])
        score += tree.value[node, 0, 0]
    return score


@pytest.mark.parametrize("float_type", [np.float32, np.float64])
@pytest.mark.parametrize("n_levels", [[0, 0], [0, 0, 20]])
def test_every_way_follows_a_plain_walk_with_many_thresholds(n_levels, float_type):
    rng = np.random.default_rng(0)
    ensemble = made_up_ensemble(rng, [900, 40, 0, 1200], n_levels)
    assert len(set(ensemble.threshold[ensemble.feature[ensemble.feature >= 0] == 0])) > 2 * 254
    X = made_up_rows(rng, ensemble, n_levels, 30, float_type)
    expected = [plainly_walked(ensemble, row) for row in X]
    for way in WAYS:
        assert predicted(way, ensemble, table_of(X), Query(IDENTITY))[:, 0].tolist() == expected


def test_every_threshold_of_a_feature_is_told_from_its_neighbours():
    rng = np.random.default_rng(1)
    stumps = made_up_ensemble(rng, [1] * 700, [0])
    values = np.append(stumps.threshold, [np.nan, -np.inf, np.inf])
    table = table_of(np.append(values, np.nextafter(values, np.inf))[:, None])
    by_way = [predicted(way, stumps, table, Query(IDENTITY)) for way in WAYS]
    assert len(np.unique(by_way[0])) > 500
    assert np.array_equal(by_way[2], by_way[0])


def test_a_long_chain_of_splits_is_walked():
    rng = np.random.default_rng(2)
    for n_splits, has_pieces in (MAX_SPLITS, True), (MAX_SPLITS + 1, False):
        chains = made_up_ensemble(rng, [n_splits] * 2, [0, 0], lopsidedness=1)
        assert (cut_into_pieces(chains) is not None) == has_pieces
        table = table_of(made_up_rows(rng, chains, [0, 0], 20_000))
        assert (plans.Plan(chains).descent_for(table) is not None) == has_pieces


def test_a_descent_is_prepared_once_enough_rows_have_walked_and_goes_with_the_model():
    rng = np.random.default_rng(3)
    ensemble = made_up_ensemble(rng, [30] * 50, [0] * 3)
    table = table_of(made_up_rows(rng, ensemble, [0] * 3, 200))
    with patch.object(plans, "cut_into_pieces", wraps=cut_into_pieces) as cutting:
        first = CpuPredictor(1).predict_ensemble(ensemble, table, Query(IDENTITY))
        assert cutting.call_count == 0
        for _ in range(20):
            assert np.array_equal(CpuPredictor(1).predict_ensemble(ensemble, table, Query(IDENTITY)), first)
        assert cutting.call_count == 1
    plan = weakref.ref(plans.plan_of(ensemble))
    del ensemble
    gc.collect()
    assert plan() is None


@pytest.mark.parametrize("way", WAYS[1:])
def test_a_wide_sparse_table_is_read_by_its_entries(way):
    rng, n_rows, n_features = np.random.default_rng(4), 3000, 20_000
    ensemble = made_up_ensemble(rng, [60] * 20, [0] * n_features)
    places = rng.integers(n_rows, size=60_000), rng.integers(n_features, size=60_000)
    cells = SparseCells.of(sparse.coo_array((rng.normal(size=60_000), places), (n_rows, n_features)))
    table = Table(cells, n_rows, n_features, np.dtype(float))
    on_used, narrower = on_used_features(ensemble, table)
    assert on_used_features(ensemble, table)[0] is on_used
    with patch.object(SparseCells, "dense", side_effect=AssertionError):
        scores = predicted(way, on_used, narrower, Query(IDENTITY))
    some = np.arange(0, n_rows, 7)
    expected = NumpyBackend().predict_ensemble(ensemble, table.take_rows(some), Query(IDENTITY))
    assert len(np.unique(expected)) > 5
    assert np.array_equal(scores[some], expected)


def people(n_rows):
    rng = np.random.default_rng(5)
    frame = pd.DataFrame({
        "age": rng.integers(18, 80, n_rows),
        "income": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
        "town": rng.choice(np.array(["Ulm", "Köln", "", "Bonn", None], object), n_rows),
        "member": rng.random(n_rows) < 0.5,
        "branch": rng.integers(5, size=n_rows),
        "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n_rows), "D"),
    })  # fmt: skip
    signal = frame.age / 20 + frame.income.fillna(2) + frame.town.str.len().fillna(9) / 2 + frame.member
    return frame, signal + frame.branch % 2 + frame.since.dt.month / 6


@pytest.fixture(scope="module", params=["with dates", "plain"])
def model_and_rows(request):
    frame, y = people(400)
    frame = frame if request.param == "with dates" else frame.drop(columns="since")
    model = gputree.GradientBoostingRegressor(
        n_estimators=10, categorical_features=["town", "branch"], min_samples_leaf=3, backend="numpy"
    )
    return model.fit(frame, y).set_params(backend="cpu"), frame


def outcome(model, X):
    try:
        return model.predict(X).tolist()
    except (TypeError, ValueError) as error:
        return type(error), str(error)


def outcome_through_arrow(model, frame):
    with patch.object(small_tables, "MAX_FRAME_CELLS", 0):
        return outcome(model, frame)


ODD_CELLS = [
    *(None, np.nan, pd.NA, pd.NaT, True, 3, 2.0, 2.5, -np.inf, 2**53 + 1, 2**70, 10**80, Decimal("1.5")),
    *(np.float32(0.1), np.float64(3), np.int64(1), np.int8(2), np.True_, np.str_("Ulm")),
    *("Ulm", "Paris", "", "3", datetime.date(2021, 1, 1), datetime.datetime(2021, 1, 1, 12)),
]


def test_a_short_frame_reads_times_with_a_zone_as_a_long_one_would():
    texts = [f"1969-12-31T23:59:59.99999{digit}Z" for digit in range(10)] + ["1970-01-01 00:00:00Z", None]
    model = gputree.DecisionTreeRegressor(backend="numpy").fit(pd.DataFrame({"at": texts}), np.arange(12))
    odd = ["1970-01-01T01:29:59.999994+01:30", "1969-12-31T22:59:59.9999945-01", "1970-02-30T00:00:00Z"]
    odd += [
        "1970-01-01T24:00:00Z",
        "1970-01-01T00:00:00+00:99",
        "1970-01-01T00:00:00+24:00",
        "1970-01-01",
        "",
    ]
    for text in [*texts, *odd]:
        row = pd.DataFrame({"at": [text]})
        assert outcome(model, row) == outcome_through_arrow(model, row)
    with patch("gputree.data.inputs.read_column", side_effect=AssertionError):
        assert model.predict(pd.DataFrame({"at": [odd[0], None]})).tolist() == [4, 11]


@pytest.mark.parametrize("handle_unknown", ["missing", "error"])
def test_a_dict_and_a_short_frame_give_what_a_long_frame_would(model_and_rows, handle_unknown):
    model, frame = model_and_rows
    model.set_params(handle_unknown=handle_unknown)
    kinds_of_outcome = set()
    for name in frame.columns[:5] if "since" not in frame else ["since"]:
        for cell in ODD_CELLS:
            row = frame.iloc[:1].to_dict("records")[0] | {name: cell}
            expected = outcome_through_arrow(model, pd.DataFrame([row]))
            assert outcome(model, row) == outcome(model, [row]) == expected, (name, cell)
            assert outcome(model, pd.DataFrame([row])) == expected, (name, cell)
            kinds_of_outcome.add(type(expected))
    assert kinds_of_outcome == {list, tuple}


def test_a_list_of_dicts_gives_what_its_frame_does(model_and_rows):
    model, frame = model_and_rows
    model.set_params(handle_unknown="missing")
    rows = frame.iloc[:40].to_dict("records")
    assert outcome(model, rows) == outcome(model, frame)[:40]
    rows[0] = {"note": "first", **dict(reversed(rows[0].items()))}
    rows[7]["town"] = "Paris"
    del rows[0]["age"], rows[3]["town"], rows[5]["member"]
    assert outcome(model, rows) == outcome_through_arrow(model, pd.DataFrame(rows))
    model.set_params(handle_unknown="error")
    with pytest.raises(ValueError, match="'town' holds 'Paris', first at position 7"):
        model.predict(rows)
    with pytest.raises(ValueError, match="lacks: 'age'"):
        model.predict(rows[:1])
    with pytest.raises(TypeError, match=r"'income' holds .*str"):
        model.predict([rows[1], rows[2] | {"income": "much"}])
    with pytest.raises(ValueError, match="one value for each name"):
        model.predict([rows[1] | {"note": [1, 2]}])


def in_polars(frame):
    return pytest.importorskip("polars").from_pandas(frame)


@pytest.mark.parametrize("library", [pd.DataFrame, in_polars])
def test_short_frames_of_any_column_types_give_what_long_ones_do(model_and_rows, library):
    model, frame = model_and_rows
    model.set_params(handle_unknown="missing")
    short = frame.iloc[:20]
    for changed in (
        short,
        short[short.columns[::-1]].assign(note="x"),
        short.astype({"town": "category", "age": "Int16", "income": "float32", "member": "boolean"}),
        short.assign(age=pd.Timestamp("2020-01-01")),
        short.assign(town=np.nan),
        short.drop(columns="age"),
    ):
        assert outcome(model, library(changed)) == outcome_through_arrow(model, library(changed))


@pytest.mark.parametrize("library", [pd.DataFrame, in_polars])
def test_small_frames_of_numbers_give_what_large_ones_do(library):
    frame, y = people(300)
    frame = frame[["age", "income", "member", "branch"]]
    model = gputree.DecisionTreeRegressor(backend="numpy").fit(frame, y)
    for changed in (
        frame.astype({"age": "uint64", "income": "float32", "member": "int8"}),
        frame.astype({"member": float, "age": "Int32"}).mask(frame.branch == 1),
        frame[frame.columns[::-1]].assign(note="x"),
        frame.assign(income="much"),
    ):
        assert outcome(model, library(changed)) == outcome_through_arrow(model, library(changed))


@pytest.mark.parametrize("name", ["DecisionTree", "RandomForest", "GradientBoosting"])
def test_one_dict_and_one_array_row_answer_as_a_table_does(name):
    frame, signal = people(200)
    y = np.array(["low", "middle", "high"])[np.digitize(signal, np.quantile(signal, [0.3, 0.6]))]
    array = np.asfortranarray(frame[["age", "income", "branch"]].to_numpy())
    for X, rows in (frame, frame.to_dict("records")), (array, array[:, None]):
        few_trees = {} if name == "DecisionTree" else {"n_estimators": 3}
        model = getattr(gputree, f"{name}Classifier")(backend="numpy", **few_trees).fit(X, y)
        for method in model.predict, model.predict_proba, model.apply:
            expected = method(X)[:10]
            model.set_params(backend="cpu")
            assert np.array_equal(np.concatenate([method(row) for row in rows[:10]]), expected)
            model.set_params(backend="numpy")


def test_compiled_kernels_are_keyed_on_all_that_they_import_and_nothing_else():
    module, read = "gputree.backends.cpu.predict.descent", digest._source

    def digest_after_changing(changed):
        with patch.object(digest, "_source", lambda name: read(name) + "#" * (name == f"gputree.{changed}")):
            return digest.source_digest.__wrapped__(module)

    before = digest.source_digest(module)
    for changed in "backends.cpu.predict.descent", "backends.cpu.table.cells", "core.hashing":
        assert digest_after_changing(changed) != before
    assert digest_after_changing("backends.cpu.backend") == before
