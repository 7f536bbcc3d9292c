"""Files whose right reading is known, and that were once misread or refused with the wrong advice."""

import bz2
import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gputree
from gputree.data.labels import as_vector, encode_classes
from gputree.data.schema import Kind
from gputree.files import delimited, reading
from gputree.files.options import FileOptions
from tests.test_files import read_column, saved, typed_column, written
from tests.test_later_files import files

TRAIN = "--target y --max-depth 3 --backend numpy --json"
DAYS = pd.date_range("2024-01-01", "2024-12-31")
BIRTHS = pd.date_range("1950-01-13", "1999-12-31", freq="97D")


def tree():
    return gputree.DecisionTreeRegressor(max_depth=3, backend="numpy")


def dated(days, spelling):
    return pd.DataFrame({"x": days.strftime(spelling), "y": days.year + days.day_of_year / 400}).to_csv(
        index=False
    )


def fingerprint_of(days):
    return tree().fit(pd.DataFrame({"x": days}), days.year + days.day_of_year / 400).fingerprint()


@pytest.mark.parametrize("mark", "/.")
def test_a_year_that_may_come_first_needs_its_order(tmp_path, mark):
    path = saved(tmp_path, dated(DAYS, mark.join(["%y", "%m", "%d"])))
    with pytest.raises(ValueError, match=r"only 365 if it is first.*--date-order"):
        typed_column(path)
    assert typed_column(path, "x", FileOptions(date_order="ymd"))[1] == list(DAYS)
    assert read_column(tmp_path, DAYS.strftime(mark.join(["%d", "%m", "%y"])), Kind.DATETIME) == list(DAYS)


def test_a_year_that_may_come_first_shows_across_files_of_one_day_each(gputree_command, tmp_path):
    files(tmp_path, **{f"days/{day}": f"x,y|24/01/{day},{day}.5" for day in (13, 20, 27)})
    assert "--date-order" in gputree_command("train days", TRAIN).err
    tree().fit(pd.DataFrame({"x": DAYS}), DAYS.day).save("model")
    assert "--date-order" in gputree_command("predict model days -o out.csv").err
    assert gputree_command("predict model days --date-order ymd").status == 0


def test_a_model_that_read_the_year_last_reads_it_so_in_a_few_later_rows(gputree_command, tmp_path):
    files(tmp_path, first=dated(DAYS, "%d/%m/%y"), second="x|15/01/19|15/02/24")
    gputree_command("train first -o model", TRAIN)
    assert gputree_command("predict model second").status == 0


@pytest.mark.parametrize("spelling", ["%d/%m/%y", "%m/%d/%y 00:00", "%d-%b-%y"])
def test_years_across_the_edge_of_their_century_need_the_first_year(gputree_command, tmp_path, spelling):
    files(tmp_path, first=dated(BIRTHS, spelling), second=dated(BIRTHS[:9], spelling))
    assert "--first-year" in gputree_command("train first", TRAIN).err
    run = gputree_command("train first --first-year 1930 -o model", TRAIN)
    assert json.loads(run.out)["fingerprint"] == fingerprint_of(BIRTHS)
    model = gputree.load("model")  # which remembers it
    assert (
        model.predict(gputree.scan("second")).tolist()
        == model.predict(pd.DataFrame({"x": BIRTHS[:9]})).tolist()
    )


@settings(max_examples=20)
@given(first=st.integers(1930, 2030), n_years=st.integers(1, 60))
def test_short_years_are_read_right_or_refused_unless_all_lie_before_1969(tmp_path, first, n_years):
    days = pd.to_datetime([f"{year}-03-28" for year in range(first, min(first + n_years, 2069))])
    try:
        found = read_column(tmp_path, days.strftime("%d %b %y"), Kind.DATETIME)
    except ValueError as error:
        found = "--first-year" in str(error)
    if days[-1].year >= 1969:
        assert found == (list(days) if first >= 1969 else True)


@pytest.mark.parametrize(
    ("contents", "flags"),
    [
        ({"d/a": 'x,tags,y|"4,282","1,2",0|950,"2,3",1'}, "--drop tags"),
        ({"d/a": 'x,tags,y|"4,282",1,0|950,2,1', "d/b": 'x,tags,y|7,"1,2",0'}, ""),
    ],
)
def test_between_commas_no_other_column_brings_a_decimal_comma(gputree_command, tmp_path, contents, flags):
    files(tmp_path, **contents)
    run = gputree_command("train d", TRAIN, flags)
    assert "'x' is ambiguous" in run.err
    assert "--decimal" in run.err


@pytest.mark.parametrize(
    "text",
    [
        "5.1,3.5,setosa|4.9,3.0,setosa|7.0,3.2,other",
        "39;State;yes|50;Self;no|38;Private;no",
        "2024-01-05,Ulm,yes|2024-01-06,Bonn,no",
        "x,s,e|b,s,p|x,y,e",
    ],
)
def test_a_file_without_a_header_is_refused_until_its_columns_are_numbered(gputree_command, tmp_path, text):
    files(tmp_path, first=text)
    last_cell = text.split("|")[0].replace(";", ",").split(",")[-1]
    assert "--header-row 0" in gputree_command("train first --target", last_cell).err
    with pytest.raises(ValueError, match="--header-row 0"):
        tree().fit(gputree.scan("first"), [0, 1])
    for row, target in enumerate(["2", last_cell]):
        run = gputree_command(
            f"train first --target {target} --header-row {row} --max-depth 2 --json -o {row}"
        )
        assert json.loads(run.out)["train"]["rows"] == text.count("|") + 1 - row
    assert gputree_command("predict 1 first").status == 0  # the model's names vouch for the header
    assert "Training used --header-row 0" in gputree_command("predict 0 first").err
    frame = pd.read_csv("first", header=None, sep=None, engine="python")
    assert gputree.load("0").predict(frame).tolist() == frame[2].tolist()


@pytest.mark.parametrize("names", ["2019,2020,y", "2020,1990,y", "0,1,y", "1,2,y", "q1,2024 Q2,y", "inf,a,y"])
def test_years_and_positions_are_names(tmp_path, names):
    model = tree().fit(gputree.scan(saved(tmp_path, f"{names}\n5,6,1\n7,8,2\n"), "y"))
    assert ",".join(model.feature_names_in_) + ",y" == names


@pytest.mark.parametrize("form", ["parts", "workbook"])
def test_numbered_columns_in_parts_and_in_a_workbook(tmp_path, monkeypatch, form):
    monkeypatch.setattr("gputree.files.parts.PART_BYTES", 300)
    frame = pd.DataFrame({"income": np.arange(200) + 0.5, "y": np.arange(200) // 9 + 7})
    content = frame.to_csv(index=False, header=False)
    if form == "workbook":
        monkeypatch.undo()
        content = written(
            lambda stream: frame.to_excel(stream, index=False, header=False, engine="xlsxwriter")
        )
    with pytest.raises(ValueError, match="--header-row 0"):
        tree().fit(gputree.scan(path := saved(tmp_path, content), "7"))
    model = tree().fit(gputree.scan(path, "1", header_row=0))
    assert model.fingerprint() == tree().fit(frame[["income"]], frame["y"]).fingerprint()


def test_times_with_points(tmp_path):
    cells = ["18.00.00", "9.05.30", "12.05.24", "23.59.59,5"]
    times = read_column(tmp_path, cells, Kind.TIME)
    assert list(map(str, times)) == ["18:00:00", "09:05:30", "12:05:24", "23:59:59.500000"]
    moments = read_column(tmp_path, ["31.12.2024 18.00.30", "30.12.2024 7.45"], Kind.DATETIME)
    assert moments == [pd.Timestamp("2024-12-31 18:00:30"), pd.Timestamp("2024-12-30 07:45")]
    assert read_column(tmp_path, ["18.30", "9.15"], Kind.NUMBER) == [18.3, 9.15]
    days = [f"{day}.05.24" for day in range(13, 24)]
    assert read_column(tmp_path, days, Kind.DATETIME)[0] == pd.Timestamp("2024-05-13")
    with pytest.raises(ValueError, match="impossible date"):
        read_column(tmp_path, [*days, "13.15.24"], Kind.DATETIME)


def test_signs_alone_are_no_formula(gputree_command, tmp_path):
    labels = ["+", "-", "+/-", "++", "+A1", "-1+1"]
    files(tmp_path, first="x,y|" + "|".join(f"{row},{label}" for row, label in enumerate(labels)))
    gputree_command("train first --target y --pruning none --backend numpy -o model")
    rows = list(csv.reader(io.StringIO(gputree_command("predict model first").out)))
    assert [row[0] for row in rows[1:]] == [*labels[:4], "'+A1", "'-1+1"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"% Iris\n\n@RELATION iris\n@attribute x numeric\n@data\n1,a\n", "is an ARFF file"),
        (b"+1 1:0.5 3:1\n-1 2:0.25\n", "is a LibSVM file"),
        (b"2 qid:1 1:0.5 # first\n0 qid:1 2:1e-3\n", "is a LibSVM file"),
        (b"x,y\n1,0\n2\0,1\n", "Line 3 of"),
        (b"x,y\n" + b"a,0\n" * 900 + b"b\0,1\n", "Line 902 of"),
        ("x,y\n1,0\n".encode("utf-16-le"), "NUL byte"),
        (bz2.compress(b"x,y\n1,0\n"), "is compressed with bzip2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(gputree_command, tmp_path, content, cause):
    run = gputree_command("train", saved(tmp_path, content), "--target y")
    assert (run.status, cause in run.err) == (2, True)


def test_only_a_part_whose_guess_was_wrong_is_parsed_again(tmp_path, monkeypatch):
    files(tmp_path, **{"d/a": "x;y|1.250;1", "d/b": "x;y|2,5;2", "d/c": "x;y|7,5;3", "d/d": "x;y|8;4"})
    read_part, paths = reading.read_part, []

    def counted(part, *arguments, **keywords):
        paths.append(Path(part.path).name)
        return read_part(part, *arguments, **keywords)

    monkeypatch.setattr(reading, "read_part", counted)
    model = tree().fit(gputree.scan(tmp_path / "d", "y"))
    assert "".join(paths) == "abcda"
    assert model.predict(pd.DataFrame({"x": [1250, 2.5, 7.5, 8]})).tolist() == [1, 2, 3, 4]


def test_a_marker_has_the_spelling_that_other_parts_show(tmp_path):
    files(tmp_path, **{"d/a": "x;y|9999;1|1;2", "d/b": "x;y|2,5;3"})
    model = tree().fit(gputree.scan(tmp_path / "d", "y", na_value="9.999"))
    assert model.fingerprint() == tree().fit(pd.DataFrame({"x": [np.nan, 1, 2.5]}), [1, 2, 3]).fingerprint()


@pytest.mark.parametrize("late", ["2.5", "", "NA", " 7 ", '"1e3"', "1,5", "1.250", "few"])
def test_numbers_that_are_converted_as_they_are_split_are_read_as_their_text(
    gputree_command, monkeypatch, late
):
    rows = [f"{row / 8};{row / 4};{row % 3}.10;{row // 9}.5" for row in range(900)]
    Path("a.csv").write_text("\n".join(["x;z;version;y", *rows[:800], f"{late};1;1.1;2", *rows[800:]]))
    runs = []
    for part_bytes, shows_a_point in ((6000, delimited._show_a_point), (10**6, lambda cells: False)):
        monkeypatch.setattr("gputree.files.parts.PART_BYTES", part_bytes)
        monkeypatch.setattr(delimited, "_show_a_point", shows_a_point)
        run = gputree_command("train a.csv --categorical version -o model", TRAIN)
        assert run.status == 2 * (late in ("1,5", "few"))
        kept = not run.status and gputree_command("predict model a.csv --keep z").out
        runs.append(kept and (json.loads(run.out)["fingerprint"], run.err, kept))
    assert runs[0] == runs[1]


def test_labels_that_rows_share_are_encoded_as_any_others():
    index = np.random.default_rng(0).integers(0, 4, 9000)
    y = np.array(["bb", "aa", "".join(["b", "b"]), "cc"], object)[index][::2]  # two objects are one label
    classes, labels = encode_classes(as_vector(y, "y", len(y)))
    assert (classes.tolist(), classes[labels].tolist()) == (["aa", "bb", "cc"], y.tolist())
    y[-1] = None
    with pytest.raises(ValueError, match="position 4,499"):
        as_vector(y, "y", len(y))
