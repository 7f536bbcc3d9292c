"""A table read in parts gives the model of the same table in memory."""

import csv
import io
import json
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.files.options import FileOptions
from gputree.files.parts import _row_bounds
from tests.support import noisy_table

N_ROWS = 3000
X, SIGNAL = noisy_table(N_ROWS, 2)
ROWS = np.arange(N_ROWS)
FRAME = pd.DataFrame(
    {
        "size": X[:, 0].round(5),
        "rare": np.where(ROWS % 997 == 996, ROWS, 0),
        "town": np.where(ROWS < 900, None, np.array(["Bonn", 'a "b",\nc', "Ulm"])[ROWS % 3 * (ROWS > 2000)]),
        "shop": [f"s{row % 290}" for row in ROWS],
        "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(ROWS % 50 * np.where(ROWS < 1500, 24, 7), "h"),
    }
)
LABELS = np.where(ROWS > 2950, "late", np.where(SIGNAL + ROWS % 3 > 1, "stay", "go"))
MODELS = {
    "tree": DecisionTreeClassifier(max_depth=7),
    "pruned": DecisionTreeClassifier(max_depth=2, pruning="cv", class_weight={"late": 0}),
    "forest": gputree.RandomForestClassifier(n_estimators=25, max_depth=3, oob_score=True, random_state=0),
    "boosting": gputree.GradientBoostingClassifier(
        n_estimators=4, max_depth=3, early_stopping=True, random_state=0
    ),
}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr("gputree.core.hashing.MAX_SAMPLE_ROWS", 400)
    monkeypatch.setattr("gputree.files.parts.PART_CELLS", 4000)
    monkeypatch.setattr("gputree.files.parts.PART_BYTES", 30_000)
    monkeypatch.setattr("gputree.data.table.CHUNK_CELLS", 900)


def write(table, folder, layout):
    if layout == "one csv":
        (folder / "all.csv").write_text("A title\n" + table.to_csv(index=False, sep=";", decimal=","))
        return folder / "all.csv"
    (folder / "_SUCCESS").touch()
    for number, (start, stop) in enumerate([(0, 700), (700, 700), (700, 701), (701, N_ROWS)]):
        if layout == "parquet":
            table[start:stop].to_parquet(folder / f"{number}.parquet", row_group_size=300)
        elif stop > start:
            table[start:stop].iloc[:, :: (-1) ** number].to_csv(folder / f"{number}.csv.gz", index=False)
    return folder if layout == "parquet" else folder / "*.gz"


@pytest.mark.parametrize(
    ("name", "layout"),
    [*((name, "parquet") for name in MODELS), ("tree", "one csv"), ("tree", "gzipped csv")],
)
def test_a_scan_gives_the_same_model_and_predictions(tmp_path, backend, name, layout):
    scan = gputree.scan(write(FRAME.assign(y=LABELS, note="x"), tmp_path, layout), "Y", drop="note")
    model = MODELS[name].set_params(backend=backend)
    expected = (
        model.fit(FRAME, LABELS).fingerprint(),
        model.predict_proba(FRAME),
        getattr(model, "oob_score_", 0),
    )
    assert len(scan.parts) >= 3
    assert model.fit(scan).fingerprint() == expected[0]
    assert np.array_equal(model.predict_proba(scan), expected[1])
    assert getattr(model, "oob_score_", 0) == expected[2]


def test_rows_without_a_target_are_left_out(tmp_path):
    y, weights = np.where(ROWS % 7, SIGNAL, np.nan), ROWS % 4
    with pytest.warns(UserWarning, match="Leaving out 429 of 3,000 rows"):
        model = DecisionTreeRegressor(max_depth=4).fit(
            gputree.scan(write(FRAME.assign(y=y), tmp_path, "parquet"), "y"), None, weights
        )
    known = ROWS % 7 > 0
    assert (
        model.fingerprint()
        == DecisionTreeRegressor(max_depth=4).fit(FRAME[known], y[known], weights[known]).fingerprint()
    )


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("x,y\nlow,1\n", "b.csv: Column 'x' holds text, first in row 1"),
        ("x,y\n3,high\n", "b.csv: Column 'y' holds text"),
        ("z,y\n3,1\n", "has no column 'x'"),
        ("x,z,y\n3,3,1\n", "does not have the columns of"),
    ],
)
def test_files_that_disagree_are_refused(tmp_path, second, message):
    (tmp_path / "a.csv").write_text("x,y\n1,0\n2,1\n")
    (tmp_path / "b.csv").write_text(second)
    with pytest.raises(ValueError, match=message):
        DecisionTreeRegressor().fit(gputree.scan(tmp_path, "y"))


def test_an_absent_or_changed_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="no file matches"):
        gputree.scan(tmp_path / "*.csv")
    scan = gputree.scan(write(FRAME, tmp_path, "parquet"))
    model = DecisionTreeRegressor(max_depth=1).fit(scan, SIGNAL)
    os.utime(tmp_path / "3.parquet", (0, 0))
    with pytest.raises(ValueError, match=r"3\.parquet has changed"):
        model.predict(scan)


def test_the_model_keeps_what_stood_for_missing(tmp_path):
    pd.DataFrame({"x": [-999, 1, 2, -999], "y": [2, 1, 2, 2]}).to_parquet(path := tmp_path / "a.parquet")
    DecisionTreeRegressor().fit(gputree.scan(path, "y", na_value="-999.0")).save(tmp_path / "model")
    assert (model := gputree.load(tmp_path / "model")).get_n_leaves() == 2
    assert model.predict(gputree.scan(path)).tolist() == [2, 1, 2, 2]


@pytest.mark.parametrize("layout", ["parquet", "one csv", "gzipped csv"])
def test_the_commands_give_in_parts_what_they_give_on_one_small_file(gputree_command, tmp_path, layout):
    table = FRAME.assign(y=np.where(ROWS % 11, LABELS, None), row=ROWS, UserId=ROWS * 7 % N_ROWS)
    table.to_feather(tmp_path / "whole.arrow")
    (folder := tmp_path / "parts").mkdir()
    results = []
    for data in (tmp_path / "whole.arrow", write(table, folder, layout)):
        train = gputree_command("train", data, "--target y --max-depth 6 --holdout 0.2 --json -o model")
        predict = gputree_command("predict model", data, "--proba --keep shop")
        gputree_command("predict model", data, "-o out.parquet")
        results.append(
            [
                json.loads(train.out) | {"seconds": 0},
                [line for line in train.err.splitlines() if not line.startswith("Read")],
                predict.out,
                pd.read_parquet("out.parquet")["prediction"].tolist(),
                gputree_command("evaluate model", data).out,
                gputree_command("explain model", data, "--row 2500").out,
            ]
        )
    assert results[0] == results[1]
    assert (train.err.count("identifier"), len(results[0][3])) == (2, N_ROWS)
    assert all(results[0])


def test_a_totals_row_is_noticed_at_the_end_of_a_file_in_parts(gputree_command, tmp_path):
    table = pd.DataFrame({"a": np.arange(30_000) % 7, "b": np.arange(30_000) % 5})
    (tmp_path / "a.csv").write_text(table.to_csv(index=False) + f"{table.a.sum()},{table.b.sum()}\n")
    assert (
        "Row 30,001, the last of a.csv, looks like a totals row"
        in gputree_command("train a.csv --target b").err
    )
    assert "Read 30,000 rows" in gputree_command("train a.csv --target b --max-depth 1 --skip-footer 1").err
    assert (
        DecisionTreeRegressor().fit(gputree.scan("a.csv", "b", skip_footer=1)).tree_.n_node_samples[0]
        == 30_000
    )


def test_codes_and_words_that_only_some_files_show(gputree_command, tmp_path):
    for name, rows in {"a": "7,NA,1\n8,NA,2\n", "b": "007,DE,3+\n", "c": ""}.items():
        (tmp_path / f"{name}.csv").write_text("code,land,y\n" + rows)
    train = "train *.csv --target y --pruning none --task classification"
    assert "code  3 categories (codes, such as '007'" in gputree_command(train).err
    notices = gputree_command(train, "--categorical code").err
    assert "code  3 categories\n  land  2 categories\n" in notices
    assert "Classes of 'y': '1', '2', '3+'" in notices


def test_an_output_among_the_inputs_is_refused(gputree_command, tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,0\n2,1\n")
    gputree_command("train . --target y --pruning none -o _model")
    assert "would overwrite an input" in gputree_command("predict _model . -o a.csv").err


@pytest.mark.parametrize("order", "CF")
def test_a_memory_mapped_array_is_binned_in_chunks(tmp_path, order):
    mapped = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.int64, (100_000, 40), order == "F")
    mapped[:] = np.random.default_rng(0).integers(0, 1000, mapped.shape)
    model, y = DecisionTreeClassifier(max_depth=2), mapped[:, 0] > 300
    expected = model.fit(np.array(mapped), y).fingerprint()
    tracemalloc.start()
    model.fit(np.load(tmp_path / "X.npy", "r"), y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.fingerprint() == expected
    assert peak_bytes < 0.7 * mapped.nbytes  # histograms take most of it


def test_folders_as_dask_and_spark_write_them(tmp_path):
    table = pd.DataFrame(
        {"year": 1 + ROWS // 250, "land": np.where(ROWS % 250 < 99, "a/b", "c"), "y": SIGNAL}
    )
    table.rename_axis("__null_dask_index__").reset_index().to_parquet(
        tmp_path, partition_cols=["year", "land"]
    )
    (tmp_path / "_temporary").mkdir()
    table.to_parquet(tmp_path / "_temporary" / "a.parquet")
    (tmp_path / "year=1" / "empty.parquet").touch()
    expected = DecisionTreeRegressor().fit(table[["year", "land"]], SIGNAL)
    for path in (tmp_path, tmp_path / "**" / "*.parquet"):
        model = DecisionTreeRegressor().fit(scan := gputree.scan(path, "y"))
        assert model.fingerprint() == expected.fingerprint()
        assert np.array_equal(model.predict(scan), expected.predict(table))


def test_a_stray_quotation_mark_does_not_move_a_cut_into_a_cell(tmp_path):
    rows = [f'{row},"first\nsecond ""{row % 3}""\nthird"\n' for row in range(9000)]
    (tmp_path / "a.csv").write_text('x,note\n0,5" nail\n' + "".join(rows))
    parts = gputree.scan(tmp_path / "a.csv").parts
    assert len(parts) > 5
    assert sum(len(part.load(FileOptions()).table) for part in parts) == 9001


@pytest.mark.parametrize("seed", range(12))
def test_cuts_fall_where_the_csv_module_ends_a_row(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("gputree.files.parts.PART_BYTES", 240)
    rng = np.random.default_rng(seed)
    pieces = rng.choice(["a", "b c", " ", '""', ",", "\n", "7\n"], 4, replace=False)

    def cell():
        quoted = f'"{"".join(rng.choice(pieces, rng.integers(0, 5)))}"'
        return rng.choice([quoted, f" {quoted}", "x", '5" nail', 'x"', 'x""'], p=[0.5, *[0.1] * 5])

    rows = ["a,b\n", *["1,2\n"] * 100, *(f"{cell()},{cell()}\n" for _ in range(1500))]
    (tmp_path / "a.csv").write_bytes("".join(rows).encode())
    assert len(list(csv.reader(io.StringIO("".join(rows)), skipinitialspace=True))) == len(rows)
    bounds = _row_bounds(tmp_path / "a.csv", 4, ",")
    assert len(bounds) > 20
    assert set(bounds) <= set(np.cumsum(list(map(len, rows))))


@pytest.mark.parametrize("closing", ["", '9,end"\n'])
def test_a_quoted_cell_that_runs_across_a_cut_is_never_read_as_rows(tmp_path, monkeypatch, closing):
    monkeypatch.setattr("gputree.files.parts.PART_BYTES", 1 << 20)
    rows = "1,some text\n" * 20_000
    (tmp_path / "a.csv").write_text(f'x,note\n{rows}2,"open\n{rows * 9}{closing}{rows}')
    with pytest.raises(ValueError, match="quotation mark"):
        DecisionTreeRegressor().fit(gputree.scan(tmp_path / "a.csv", "x"))


def test_predict_tells_of_a_columns_unseen_levels_once_for_all_parts(gputree_command, tmp_path):
    DecisionTreeRegressor().fit(pd.DataFrame({"a": ["x", "y"], "b": ["x", "y"]}), [1, 2]).save("m.gtree")
    (tmp_path / "a.csv").write_text("a,b\n" + "".join(f"p{row},q{row}\n" for row in range(9000)))
    assert len(gputree.scan("a.csv").parts) > 2
    run = gputree_command("predict m.gtree a.csv")
    assert [line[:19] for line in run.err.splitlines()] == ["Warning: Column 'a'", "Warning: Column 'b'"]


@pytest.mark.parametrize("form", ["json lines", "csv"])
def test_a_large_file_with_a_byte_order_mark(tmp_path, form):
    table = pd.DataFrame({"a;b;c": ROWS.repeat(4), "y": 1})
    text = (
        table.to_csv(index=False, quoting=1) if form == "csv" else table.to_json(orient="records", lines=True)
    )
    (tmp_path / "a").write_text("\n" * (form == "csv") + text, "utf-8-sig")
    parts = gputree.scan(tmp_path / "a").parts
    assert [int(cell) for part in parts for cell in part.load(FileOptions()).table["a;b;c"].to_pylist()] == [
        *ROWS.repeat(4)
    ]


@pytest.mark.parametrize("separator", ",;")
def test_a_header_far_down_a_file_in_parts(gputree_command, tmp_path, separator):
    table = pd.DataFrame({"x": ROWS.repeat(4) % 77, "y": ROWS.repeat(4) % 2})
    (tmp_path / "a.csv").write_text("A note\n" * 119 + table.to_csv(index=False, sep=separator))
    assert "Read 12,000 rows" in gputree_command("train a.csv --target y --max-depth 1 --header-row 120").err


def test_folders_named_with_leading_zeros(gputree_command, tmp_path):
    table = pd.DataFrame({"x": 1, "month": [f"{month:02}" for month in range(1, 13)], "y": np.arange(12) / 2})
    for month, rows in table.groupby("month"):
        (folder := tmp_path / "parts" / f"month={month}").mkdir(parents=True)
        rows[["x", "y"]].to_csv(folder / "a.csv", index=False)
    expected = DecisionTreeRegressor().fit(table[["x", "month"]], table["y"])
    assert DecisionTreeRegressor().fit(gputree.scan("parts", "y")).fingerprint() == expected.fingerprint()
    assert "month  number" in gputree_command("train parts --target y --numeric month").err


def test_prediction_notices_a_row_of_sums_in_a_scan_as_in_the_command(gputree_command, tmp_path):
    table = pd.DataFrame({"a": np.arange(30_000) % 7, "b": np.arange(30_000) % 5})
    (tmp_path / "a.csv").write_text(table.to_csv(index=False) + f"{table.a.sum()},{table.b.sum()}\n")
    (model := DecisionTreeRegressor().fit(table, table.a)).save("model")
    assert "Row 30,001, the last of a.csv, looks like" in gputree_command("predict model a.csv").err
    with pytest.raises(ValueError, match=r"Row 30,001, the last of .*a\.csv, looks like a totals row"):
        model.predict(gputree.scan("a.csv"))
    assert len(model.predict(gputree.scan("a.csv", skip_footer=0))) == 30_001


def test_long_codes_in_only_some_typed_files(tmp_path):
    for name, codes in {"a": [1, 2], "b": [2**64 - 1, 2**64 - 2]}.items():
        pd.DataFrame({"x": np.array(codes, np.uint64)}).to_feather(tmp_path / name)
    model = DecisionTreeRegressor(categorical_features=["x"]).fit(
        scan := gputree.scan(tmp_path), [1, 2, 3, 4]
    )
    assert model.predict(scan).tolist() == [1, 2, 3, 4]


def test_a_report_weighs_its_scores_as_the_scan_says(gputree_command):
    model = DecisionTreeClassifier(max_depth=2).fit(table := FRAME[["size", "rare"]], LABELS)
    weights = np.where(model.predict(table) == LABELS, 1, 1 + ROWS % 7)
    table.assign(y=LABELS, share=weights).to_csv("rows.csv", index=False)
    weighted, plain = (f"<b>{model.score(table, LABELS, own):.1%}</b>" for own in (weights, None))
    page = gputree.export_html(model, gputree.scan("rows.csv", target="y", weight="share"))
    assert ("weighted by share" in page, weighted in page, plain in page) == (True, True, False)
    model.save("model")
    assert gputree_command("show model -o report.html --data rows.csv --target y --weight share").status == 0
    assert weighted in Path("report.html").read_text("utf-8")


@pytest.mark.filterwarnings("ignore:Leaving out")
@pytest.mark.parametrize(
    ("name", "target", "roles"),
    [
        ("DecisionTreeClassifier", "label", {}),
        ("RandomForestRegressor", "y", {}),
        ("GradientBoostingClassifier", "label", {"offset": "start"}),
        ("GradientBoostingRegressor", ["y", "start"], {}),
        ("GradientBoostingRanker", "y", {"groups": "query"}),
        ("GradientBoostingSurvival", "y", {"event": "seen"}),
    ],
)
def test_score_takes_what_belongs_to_the_rows_from_a_scan(tmp_path, name, target, roles):
    table = pd.DataFrame(
        {"size": X[:, 0], "label": LABELS == "go", "y": np.abs(SIGNAL), "share": 1 + ROWS % 3}
    )
    table = table.assign(start=ROWS % 5 / 4, query=ROWS // 9, seen=ROWS % 4 > 0)[:400]
    gaps = table.astype({"label": object}).mask(np.outer(ROWS[:400] < 7, table.columns.isin(["label", "y"])))
    gaps.to_csv(path := tmp_path / "a.csv", index=False)
    unused = {*table} - {"size", *np.ravel(target), *roles.values()}
    model = getattr(gputree, name)(max_depth=2, **{} if "Tree" in name else {"n_estimators": 3})
    model.fit(gputree.scan(path, target, drop=list(unused), **roles))
    known = table[7:]
    y = known[["seen", "y"] if "event" in roles else target]
    others = {role: known[column] for role, column in roles.items() if role != "event"}
    assert model.score(gputree.scan(path)) == pytest.approx(model.score(known, y, **others))
    weighted = pytest.approx(model.score(known, y, known["share"], **others))
    assert model.score(gputree.scan(path, target, weight="share", **roles)) == weighted
    assert model.score(gputree.scan(path), sample_weight=table["share"]) == weighted
    with pytest.raises(ValueError, match="needs both X and y"):
        model.score(known)
    if "event" in roles:
        with pytest.raises(ValueError, match="cannot also be the --event"):
            gputree.export_html(model, gputree.scan(path, ["seen", "y"]))


def test_codes_that_categorical_features_does_not_list_are_numbers(tmp_path):
    (path := tmp_path / "codes.csv").write_text("zip,plan,y\n007,a,0\n12,a,0\n500,a,1\n")
    model = gputree.DecisionTreeClassifier(categorical_features=["plan"]).fit(gputree.scan(path, target="y"))
    assert model.predict(pd.DataFrame({"zip": [8, 499], "plan": "a"})).tolist() == [0, 1]
