"""Frames, dicts, files and Dask collections are read rightly by default, and identifiers stay private."""

import datetime
import hashlib
import itertools
import json
import mmap
import os
import warnings
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor, GradientBoostingRegressor, export_rules
from gputree.model.file import MAGIC, PREFIX

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS = np.arange(200)
MAILS = [f"person{row}@example.org" for row in ROWS]
PEOPLE = pd.DataFrame({"mail": MAILS, "age": ROWS % 2})
NOISE = np.random.default_rng(0).normal(size=len(ROWS))


def tree(**parameters):
    return DecisionTreeRegressor(backend="numpy", **parameters)


def one_column(cells):
    return pd.DataFrame({"c": cells})


def in_every_form(frame):
    """A small frame, dicts, and a table that takes the way of large ones."""
    return frame, frame.to_dict("records"), pa.Table.from_pandas(frame)


def in_two_files(frame, folder, form):
    folder.mkdir()
    for name, part in (("a", frame[:90]), ("b", frame[90:])):
        getattr(part, f"to_{form}")(folder / name, index=False)
    return gputree.scan(folder)


def notices_of(call, *arguments):
    with warnings.catch_warnings(record=True, action="always") as caught:
        return call(*arguments), [str(own.message) for own in caught]


@pytest.mark.parametrize("form", ["frame", "objects", "csv", "parquet"])
def test_an_identifier_is_left_out_and_not_saved(tmp_path, form):
    X = {"frame": PEOPLE, "objects": PEOPLE.to_numpy()}.get(form)
    X = in_two_files(PEOPLE, tmp_path / "parts", form) if X is None else X
    with pytest.warns(UserWarning, match="Leaving out column ('mail'|0), whose texts seldom repeat"):
        model = tree(handle_unknown="error").fit(X, NOISE)
    assert (model.n_features_in_, model.get_n_leaves(), model.feature_importances_[0]) == (2, 2, 0)
    model.save(tmp_path / "model")
    assert b"example.org" not in (tmp_path / "model").read_bytes()
    expected = model.predict(X).tolist()
    later = PEOPLE.assign(mail="new@example.org")
    for table in [later.to_numpy()] if form == "objects" else in_every_form(later):
        assert gputree.load(tmp_path / "model").predict(table).tolist() == expected


def test_an_identifier_keeps_its_place_in_shap_values_and_a_warm_start(tmp_path):
    model = GradientBoostingRegressor(n_estimators=1, warm_start=True, backend="numpy")
    with pytest.warns(UserWarning, match="Leaving out"):
        model.fit(PEOPLE, NOISE)
    model.set_params(n_estimators=2).fit(in_two_files(PEOPLE, tmp_path / "parts", "csv"), NOISE)
    values, _ = gputree.shap_values(model, PEOPLE)
    assert (values.shape, values.any(axis=0).tolist()) == (PEOPLE.shape, [False, True])


@pytest.mark.parametrize("placeholder", ["", "Unknown", None])
def test_an_identifier_is_one_also_where_many_rows_lack_it(placeholder):
    with pytest.warns(UserWarning, match="Leaving out"):
        assert tree().fit(one_column(MAILS[:50] + [placeholder] * 150), NOISE).get_n_leaves() == 1


def test_distinct_values_stay_if_they_are_numbers_or_said_to_be_categories(tmp_path, gputree_command):
    typed = PEOPLE.astype({"mail": "category"})
    for model, X in (
        (tree(), typed),
        (tree(), in_two_files(typed, tmp_path / "parquet", "parquet")),
        (tree(categorical_features=["mail"]), PEOPLE),
        (tree(categorical_features=["mail"]), in_two_files(PEOPLE, tmp_path / "csv", "csv")),
        (tree(), pd.DataFrame({"id": 20240101 + ROWS})),
    ):
        assert model.fit(X, ROWS % 7).score(X, ROWS % 7) == 1
    PEOPLE.assign(y=ROWS % 7).to_csv("a.csv", index=False)
    run = gputree_command("train a.csv --target y --pruning none --use mail --backend numpy -o model")
    assert (gputree.load("model").score(PEOPLE, ROWS % 7), "Leaving out" in run.err) == (1, False)


def test_text_in_parts_is_kept_whole_where_mapping_rewinds_a_file(tmp_path, monkeypatch):
    def map_as_windows_does(descriptor, *arguments, **keywords):
        os.lseek(descriptor, 0, os.SEEK_SET)
        return mmap.mmap(descriptor, *arguments, **keywords)

    windows = SimpleNamespace(mmap=map_as_windows_does, ACCESS_READ=mmap.ACCESS_READ)
    monkeypatch.setattr("gputree.files.reading.mmap", windows)
    monkeypatch.setattr("gputree.files.parts.PART_BYTES", 300)
    pd.DataFrame({"x": ROWS, "y": ROWS // 9}).to_csv(tmp_path / "a.csv", index=False)
    assert len((scan := gputree.scan(tmp_path / "a.csv", "y")).parts) > 3
    assert tree().fit(scan).fingerprint() == tree().fit(ROWS[:, None], ROWS // 9).fingerprint()


@pytest.fixture
def shuffled():
    """Its rows come out in another order each time."""
    frame = pd.DataFrame({"x": ROWS % 50, "key": ROWS % 3, "y": ROWS % 50 * 1.0, "offset": NOISE})
    frame = frame.assign(total=frame["y"] + frame["offset"], weight=ROWS % 50 < 25)
    table = pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=3)
    table = table.map_partitions(lambda part: part.sample(frac=1)).shuffle("key", shuffle_method="disk")
    return frame, table


def test_columns_of_one_dask_frame_are_scored_together(shuffled):
    frame, table = shuffled
    X, y, weights = table[["x"]], table["y"], table["weight"]
    model = tree().fit(frame[["x"]], frame["y"] * frame["weight"])
    assert model.score(X, y, weights) == model.score(table, y, weights) == 1
    assert model.prune(X, y, weights).get_n_leaves() >= 25
    assert DecisionTreeClassifier(backend="numpy").fit(frame[["x"]], frame["y"]).score(X, y) == 1


def test_a_boosters_dask_columns_are_computed_together(shuffled):
    frame, table = shuffled

    def fit(rows):
        validation = {"X_val": rows[["x"]], "y_val": rows["total"], "offset_val": rows["offset"]}
        return GradientBoostingRegressor(n_estimators=2, backend="numpy").fit(
            frame[["x"]], frame["total"], offset=frame["offset"], **validation
        )

    def answers(rows):
        model, X, offset = fit(rows), rows[["x"]], rows["offset"]
        predicted = [*model.staged_predict(X, offset), model.predict(X, offset)]
        return [*model.validation_score_, model.score(X, rows["total"], offset=offset), *np.std(predicted, 1)]

    assert answers(table) == pytest.approx(answers(frame), rel=1e-9)


def test_rows_shuffled_on_disk_are_not_paired_with_an_array(shuffled):
    frame, table = shuffled
    model = tree().fit(frame[["x"]], frame["y"])
    for y in (table["y"].to_dask_array(), table["y"].compute()):
        with pytest.raises(ValueError, match=r"another order each time.*persist\(\)"):
            model.score(table[["x"]], y)
    table = table.persist()
    assert model.score(table[["x"]], table["y"].to_dask_array()) == 1


@pytest.mark.parametrize(
    ("labels", "later"), [([2019, 2020, 2021], 2018), ([2019, 2020, 2021], "a"), (None, 7)]
)
def test_a_lacking_label_is_named(tmp_path, labels, later):
    X = pd.DataFrame(np.eye(3), columns=labels)
    model, renamed = tree().fit(X, [0, 1, 2]), X.iloc[:, ::-1].rename(columns={X.columns[0]: later})
    renamed.to_csv(tmp_path / "a.csv", index=False)
    for table in (renamed, renamed.iloc[0].to_dict(), gputree.scan(tmp_path / "a.csv")):
        with pytest.raises(ValueError, match=f"(lacks:|has no column) '?{X.columns[0]}"):
            model.predict(table)


PRICES = [f"{cents / 100:.2f}" for cents in range(100, 299)]
DAYS = pd.date_range("2024-01-01", periods=200)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*PRICES, "?"], r"numbers as text, but also '\?'"),
        ([*map(str, ROWS[1:] % 40), " "], "numbers as text, but also ' '"),
        ([f"${price}" for price in [*PRICES, "9"]], r"numbers as text, such as '\$9'"),
        ([*DAYS[1:].astype(str), "soon"], "dates as text, but also 'soon'"),
        (DAYS.strftime("%d.%m.%Y"), "dates as text, such as '31.05.2024'"),
    ],
)
def test_numbers_and_dates_that_stayed_text_are_refused(tmp_path, cells, message):
    X = one_column(cells)
    for table in (X, in_two_files(X, tmp_path / "parts", "parquet")):
        with pytest.raises(ValueError, match=f"Column 'c' holds {message}"):
            tree().fit(table, ROWS)
    assert tree(max_depth=1).fit(X.astype("category"), ROWS).get_n_leaves() == 2


@pytest.mark.parametrize("pattern", ["{}", "{:03}", "A{}"])
def test_codes_stay_categories(pattern):
    X = one_column([pattern.format(row % 20) for row in ROWS])
    assert tree(max_depth=1).fit(X, ROWS % 2).score(X, ROWS % 2) == 1


STEPS = pd.Series(pd.date_range("2024-01-01", periods=200, freq="401s"))


@pytest.mark.parametrize(
    ("moments", "spelling"),
    [
        (pd.Series(DAYS), "%Y-%m-%d"),
        (pd.Series(pd.date_range("2024", periods=200, freq="MS")), " %Y-%m"),
        (STEPS, "%Y-%m-%dT%H:%M:%S.000000000"),
        (STEPS.dt.tz_localize("+01:00"), "%Y-%m-%d %H:%M:%S%z"),
        (STEPS.dt.time, "%H:%M:%S"),
    ],
)
def test_iso_text_is_dates(tmp_path, moments, spelling):
    texts = one_column([own.strftime(spelling) for own in moments[1:]] + [""])
    typed, y = one_column([*moments[1:], None]), ROWS // 50
    expected = tree().fit(typed[::2], y[::2])
    for X in (texts[::2], in_two_files(texts[::2], tmp_path / "parts", "parquet")):
        assert tree(categorical_features=None).fit(X, y[::2]).fingerprint() == expected.fingerprint()
    model = tree().fit(texts[::2], y[::2])
    for rows in (slice(None), slice(40, 60)):
        for table in in_every_form(texts[rows]):
            assert model.predict(table).tolist() == expected.predict(typed[rows]).tolist()
    for table in in_every_form(one_column([texts["c"][0], None, "2024-02-30", "x"])):
        with pytest.raises(ValueError, match="holds '2024-02-30' here, first at position 2"):
            model.predict(table)
    assert tree(max_depth=1).fit(texts.astype("category"), y)._schema.is_categorical.all()


MONTHS = pd.period_range("2021-01", periods=4, freq="M")


def test_periods_are_dates(tmp_path):
    X, y = one_column([*MONTHS, pd.NaT]), [0, 1, 2, 3, 4]
    model = tree().fit(X, y)
    assert model.fingerprint() == tree().fit(one_column(X["c"].dt.to_timestamp()), y).fingerprint()
    X.to_parquet(tmp_path / "a")
    for table in (*in_every_form(X), gputree.scan(tmp_path / "a")):
        assert model.predict(table).tolist() == y


@pytest.mark.parametrize(("cells", "named"), [(pd.Categorical(MONTHS), "from_dtype"), (MONTHS, ["c"])])
def test_periods_as_categories_are_printed_as_pandas_does(cells, named):
    model = tree(categorical_features=named).fit(one_column(cells), [1, 0, 0, 0])
    assert ("2021-01",) in {rule.conditions[0].categories for rule in export_rules(model)}
    for table in (*in_every_form(one_column(cells)), one_column(MONTHS.astype(str))):
        assert model.predict(table).tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("named", [None, ["c"]])
def test_durations_stay_apart_to_the_nanosecond(tmp_path, named):
    X = one_column(pd.to_timedelta([-1, 0, 1, 999, 1000, 1001, None], "ns"))
    y = list(range(len(X)))
    tree(categorical_features=named).fit(X, y).save(tmp_path / "model")
    model = gputree.load(tmp_path / "model")
    for table in in_every_form(X):
        assert model.predict(table).tolist() == y
    assert model.predict({"c": datetime.timedelta(microseconds=1)}).tolist() == [4]
    assert ("'0.999'" if named else "1000 nanoseconds") in gputree.export_text(model)


TOWNS = pd.DataFrame({"town": ["Köln", "New York", " Ulm", "Ulm", None], "shop": [1, 2, 3, 4, 5]})


def test_a_level_is_matched_as_from_a_file():
    model = tree(handle_unknown="error").fit(TOWNS[["town"]], range(5))
    later = pd.DataFrame({"town": [" Ko\u0308ln", "New York ", " Ulm", "Ulm ", None]})
    for table in in_every_form(later):
        assert model.predict(table).tolist() == [0, 1, 2, 3, 4]


def test_unseen_levels_get_one_notice_for_each_column(tmp_path, gputree_command):
    model = tree(categorical_features=["town", "shop"]).fit(TOWNS, range(5))
    later = pd.DataFrame({"town": ["Bonn", "Ulm", None, "Jena", "Bonn"], "shop": [1, 9, 9, 1, 1]})
    expected = [
        "Column 'shop' holds 9, which training never saw: routed as missing.",
        "Column 'town' holds 'Bonn', 'Jena', which training never saw: routed as missing.",
    ]
    later.to_csv("a.csv", index=False)
    for table in (*in_every_form(later), gputree.scan("a.csv")):
        assert notices_of(model.predict, table)[1] == expected
    model.predict(later.astype("category")[1:3].assign(shop=1))  # no row holds the unseen ones
    model.save("model")
    with warnings.catch_warnings(action="default"):
        told = gputree_command("predict model a.csv").err.splitlines()
    assert told == [f"Warning: {notice}" for notice in expected]


def as_first_released(model, path, **changes):
    """Saved without the keys that the first format lacks."""
    model.save(path)
    content = path.read_bytes()[:-32]
    end = PREFIX.size + PREFIX.unpack_from(content)[2]
    header = json.loads(content[PREFIX.size : end]) | changes
    lacking = {"source", "level_types", "left_out"} - changes.keys()
    encoded = json.dumps({key: value for key, value in header.items() if key not in lacking}).encode()
    content = PREFIX.pack(MAGIC, 1, len(encoded)) + encoded + content[end:]
    path.write_bytes(content + hashlib.sha256(content).digest())
    return gputree.load(path)


@pytest.mark.parametrize(
    ("levels", "cells", "changes"),
    [
        (["1", "2"], pd.to_timedelta([1, 2], "s").as_unit("s"), {}),
        (["1", "2"], pd.to_timedelta([1500, 2500], "ns"), {"level_types": [[0, "durations", False, None]]}),
        (["612", "613"], pd.Categorical(MONTHS[:2]), {}),
        (["1", "2"], [" 1", "2"], {}),
        ([False, True], [False, True], {}),
        (np.float32([0.1, 0.2]), np.float32([0.1, 0.2]), {}),
        ([1, 2], [1.0, 2.0], {}),
        (DAYS[:2], DAYS[:2].as_unit("s"), {}),
    ],
)
def test_the_levels_of_an_old_file_match_and_are_saved_so(tmp_path, levels, cells, changes):
    model = tree(categorical_features=["c"], handle_unknown="error").fit(one_column(levels), [0, 1])
    as_first_released(model, tmp_path / "model", **changes).save(tmp_path / "again")
    for name in ("model", "again"):
        assert gputree.load(tmp_path / name).predict(one_column(cells)).tolist() == [0, 1]


def test_an_old_files_decimals_match_though_they_were_cast_to_the_next_float(tmp_path):
    decimals = [Decimal(own) for own in ("0.3", "0.5", "0.7", "1.2")]
    stored = [0.30000000000000004, 0.5, 0.7000000000000001, 1.2000000000000002]
    model = tree(categorical_features=["c"], handle_unknown="error").fit(one_column(stored), range(4))
    as_first_released(model, tmp_path / "model").save(tmp_path / "again")
    for name, cells in itertools.product(["model", "again"], [decimals, stored]):
        assert gputree.load(tmp_path / name).predict(one_column(cells)).tolist() == [0, 1, 2, 3]


def test_the_markers_of_an_old_file_hold_in_frames_too(tmp_path):
    X = pd.DataFrame({"x": [1, 20, None, 20], "day": pd.to_datetime(["2020", "2020", "2020", None])})
    markers = ["-99,9", "9.999", "1900-01-01", "?"]
    model = as_first_released(tree().fit(X, range(4)), tmp_path / "model", na_values=markers)
    marked = X.fillna({"x": -99.9, "day": pd.Timestamp("1900-01-01")}).replace({1: 9.999})
    assert model.predict(marked).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(("n_alone", "is_left_out"), [(520, True), (480, False)])
def test_many_levels_are_an_identifier_if_most_rows_have_their_own(n_alone, is_left_out):
    numbers = np.where((rows := np.arange(1000)) < n_alone, rows, rows // 4 * 4)
    X = one_column([f"t{number}" for number in numbers])
    model, notices = notices_of(tree(max_depth=1).fit, X, numbers // 4 % 2)
    assert (model.get_n_leaves() == 1) == bool(notices) == is_left_out
