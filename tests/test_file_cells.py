"""A file's cells become the numbers, dates, codes and missing values that they spell."""

import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputree import DecisionTreeRegressor
from gputree.data.schema import Kind
from gputree.files.options import FileOptions
from tests.test_files import read_column, saved, typed_column, workbook, written


def test_clock_times_and_zones(tmp_path):
    times = read_column(tmp_path, ["12:05 AM", "12:05 pm", "1:02:03.25 PM", "23:59"], Kind.TIME)
    assert list(map(str, times)) == ["00:05:00", "12:05:00", "13:02:03.250000", "23:59:00"]
    spellings = [
        "31.12.2024 23:30 +01:00",
        "2024-12-31T22:30:00Z",
        "Dec 31, 2024, 5:00 PM -0530",
        "2024/12/31 22:30 UTC",
    ]
    assert set(read_column(tmp_path, spellings, Kind.INSTANT)) == {pd.Timestamp("2024-12-31 22:30", tz="UTC")}


@pytest.mark.parametrize("month", ["2024-03", "03/2024", "Mar 2024"])
def test_a_month_stands_for_its_first_day(tmp_path, month):
    assert read_column(tmp_path, [month], Kind.DATETIME) == [pd.Timestamp("2024-03-01")]


def test_codes_that_are_equal_as_numbers_stay_apart(gputree_command, tmp_path):
    path = saved(tmp_path, "version,y\n1.1,old\n1.10,new\n")
    gputree_command("train", path, "--target y --pruning none --categorical version -o m.gtree")
    assert gputree_command("predict m.gtree", path).out.split() == ['"prediction"', '"old"', '"new"']


def test_a_number_for_missing_is_kept_for_prediction(gputree_command, tmp_path):
    path = saved(tmp_path, "x,y\n-999.0,b\n1,a\n2,b\n-999,b\n")
    run = gputree_command("train", path, "--target y --na-value -999 --max-depth 1 -o m.gtree")
    assert "2 missing" in run.err
    assert gputree_command("predict m.gtree", path).out.split()[1:] == ['"b"', '"a"', '"b"', '"b"']


@given(
    numbers=st.lists(st.decimals(-(10**9), 10**9, places=3).map(float), min_size=1, max_size=4),
    spelling=st.sampled_from(["{}", "{:,}", "{:,.3f}", "{:+.3f}"]),
    marks=st.sampled_from([".,", ",.", ", "]),
    separator=st.sampled_from(";\t"),
)
def test_numbers_are_read_right_or_called_ambiguous(tmp_path, numbers, spelling, marks, separator):
    cells = [spelling.format(number).translate(str.maketrans(".,", marks)) for number in numbers]
    try:
        found = read_column(tmp_path, cells, Kind.NUMBER, separator)
    except ValueError as error:
        found = numbers if "may have decimals or thousands" in str(error) else error
    assert found == numbers


@pytest.mark.parametrize(
    ("cells", "marker"),
    [
        *(
            (pa.array(["a", " Unknown", "b", ""], text), "unknown")
            for text in (pa.string(), pa.large_string())
        ),
        (pa.array(["a", "unknown", "b", "#N/A"]).dictionary_encode(), "unknown"),
        (pa.array([1, -999.9, 2, 3], pa.float32()), "-999.9"),
        (pa.array([1, 1e30, 2, 3], pa.float32()), "1e30"),
        (pa.array(["1", "-999.9", "2", "3"]).cast(pa.decimal128(6, 2)), "-999.9"),
        (pa.array([1, -999, 2, 3]).dictionary_encode(), "-999"),
    ],
)
def test_what_stands_for_missing_in_a_typed_file(tmp_path, cells, marker):
    path = saved(
        tmp_path, written(lambda stream: pyarrow.feather.write_feather(pa.table({"x": cells}), stream))
    )
    options, expected = FileOptions(na_value=[marker]), cells.to_pylist()
    expected[1] = None
    assert (
        typed_column(path, "x", options)[1] == typed_column(path, "x", options, are_codes=True)[1] == expected
    )


@pytest.mark.parametrize("form", ["csv", "decimal", "uint64"])
def test_codes_too_long_for_a_float_stay_apart(gputree_command, tmp_path, form):
    codes = ["18441000301234567890", "18441000301234567891"]
    table = pd.DataFrame({"x": codes, "y": codes})
    if form == "csv":
        path = saved(tmp_path, table.to_csv(index=False))
    else:
        type_ = pd.ArrowDtype(pa.uint64() if form == "uint64" else pa.decimal128(20, 0))
        path = saved(tmp_path, written(table.astype("string[pyarrow]").astype(type_).to_parquet))
    gputree_command(
        "train", path, "--target y --pruning none --task classification --categorical x -o m.gtree"
    )
    assert gputree_command("predict m.gtree", path).out.replace('"', "").split()[1:] == codes


@pytest.mark.parametrize("other", ["192.168.10.101", "192.168.100.101", '"1,2,3"'])
def test_addresses_and_lists_do_not_show_the_decimal_mark(tmp_path, other):
    path = saved(tmp_path, f"other;ratio\n{other};1.250\n")
    with pytest.raises(ValueError, match="ambiguous"):
        typed_column(path, "ratio")
    assert "." not in other or typed_column(path, "other")[0] == Kind.CATEGORY


@pytest.mark.parametrize("cells", [("1.250", "2.500"), ('"4,282"', "950")])
def test_a_column_that_may_be_lists_does_not_decide_the_decimal_mark(gputree_command, tmp_path, cells):
    path = saved(tmp_path, 'tags,ratio,y\n"1,2",{},0\n"2,3",{},1\n'.format(*cells))
    assert "Column 'ratio' is ambiguous" in gputree_command("train", path, "--target y").err
    assert gputree_command("train", path, "--target y --decimal comma --backend numpy").status == 0


@pytest.mark.parametrize(
    "cells",
    [
        ["Marathon 2023", "Marketing 2023"],
        ["3 Decks 24", "5 Junior 24"],
        ["Sunset 2024-01", "Monitor 2024-01"],
    ],
)
def test_words_that_begin_like_months_or_weekdays_are_text(tmp_path, cells):
    assert read_column(tmp_path, cells, Kind.CATEGORY) == cells


def test_names_of_months(tmp_path):
    days = pd.date_range("2024-01-01", periods=12, freq="MS")
    assert read_column(tmp_path, days.strftime("%A, %d %B %Y"), Kind.DATETIME) == list(days)
    assert read_column(tmp_path, ["Sept. 2024", "1. Juni 2024"], Kind.DATETIME) == [days[8], days[5]]


def test_of_three_short_numbers_between_slashes_the_last_is_the_year(tmp_path):
    assert read_column(tmp_path, ["24/01/15"], Kind.DATETIME) == [pd.Timestamp("2015-01-24")]
    path = saved(tmp_path, "x\n24/01/15\n")
    assert typed_column(path, "x", FileOptions(date_order="ymd"))[1] == [pd.Timestamp("2024-01-15")]


@pytest.mark.parametrize(
    "spelling", ["{}.5kg", "{}kg", "{}.5°C", "{}.5 miles", "USD {}.50", "1.{}m", "{},5 km/h"]
)
def test_measurements_with_units_are_refused(tmp_path, spelling):
    for n_rows in (40, 3) if "5" in spelling else (40,):
        with pytest.raises(ValueError, match="without units"):
            read_column(tmp_path, [spelling.format(20 + row) for row in range(n_rows)], Kind.NUMBER)


@pytest.mark.parametrize(
    "cells",
    [
        *([spelling.format(row) for row in range(40)] for spelling in ("{}A", "{}G", "{}.0L", "v1.{}")),
        ["36 months", "60 months"],
        ["0", "1", "0", "2", "3+", "0"],
        ["0.5kg", "1kg", "2.5kg"] * 3,
    ],
)
def test_codes_and_a_few_sizes_are_categories(tmp_path, cells):
    assert read_column(tmp_path, cells, Kind.CATEGORY) == cells


@pytest.mark.parametrize("form", ["json", "xlsx"])
def test_a_documents_numbers_keep_their_spelling(gputree_command, tmp_path, form):
    table = pd.DataFrame({"income": [1.125, 2.375], "text": ["1,5", "2,5"]})
    content = (
        table.to_json(orient="records") if form == "json" else written(lambda to: workbook(to, frame=table))
    )
    assert typed_column(path := saved(tmp_path, content), "income")[1] == [1.125, 2.375]
    assert typed_column(path, "income", are_codes=True)[1] == ["1.125", "2.375"]
    # Saved models may hold such levels with a fourth decimal.
    for levels in (["1.125", "2.375"], ["1.1250", "2.3750"]):
        DecisionTreeRegressor().fit(pd.DataFrame({"income": levels}), [1, 2]).save("m.gtree")
        assert gputree_command("predict m.gtree", path, "--keep income").out.split()[1:] == [
            '"1.125",1',
            '"2.375",2',
        ]


def test_versions_are_categories_but_grouped_thousands_are_not(tmp_path):
    versions = ["2.10.1", "2.9.0", "3.0.0", "3.1"]
    assert read_column(tmp_path, versions, Kind.CATEGORY) == versions
    assert read_column(tmp_path, ["2.100.000", "1.250"], Kind.NUMBER, ";") == [2_100_000, 1250]
