"""A file as users save it gives the model of the clean table, or a message that names what settles it."""

import gzip
import io
import json
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputree import DecisionTreeRegressor
from gputree.data.schema import Kind
from gputree.files.options import FileOptions
from gputree.files.reading import read_file

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "income": np.where(RNG.random(150) < 0.1, np.nan, RNG.normal(2000, 3000, 150).round(2)),
        "größe": RNG.integers(1, 3_000_000, 150),
        "town": RNG.choice(["Köln", "Paris, TX", 'the "Hub"', "NA", None], 150),
        "code": RNG.choice(["007", "7", "12"], 150),
        "day": pd.Timestamp("2023-11-01") + pd.to_timedelta(RNG.integers(0, 99, 150), "D"),
        "member": RNG.random(150) < 0.5,
        "y": RNG.normal(size=150).round(3),
    }
)
CSV = FRAME.to_csv(index=False)
LINES = CSV.splitlines(keepends=True)


def respelled(number="{}", marks=".,", missing="", **options):
    def spell(value):
        return missing if value != value else number.format(value).translate(str.maketrans(".,", marks))

    numbers = {name: FRAME[name].map(spell) for name in ("income", "größe", "y")}
    return FRAME.assign(**numbers).to_csv(index=False, **options)


def written(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


def workbook(stream, start=0, sheets=("data",), frame=FRAME):
    with pd.ExcelWriter(stream, engine="xlsxwriter") as writer:
        for sheet in sheets:
            frame.to_excel(writer, sheet_name=sheet, index=False, startrow=start, startcol=start)
            for row in np.flatnonzero(frame["income"].isna()) if start else ():
                writer.sheets[sheet].write_formula(start + 1 + row, start, "=1/0", None, "#DIV/0!")
            if start:
                writer.sheets[sheet].write(0, 0, "Customers in May")


def arrow_stream(stream):
    with pa.ipc.new_stream(stream, (table := pa.table(FRAME)).schema) as writer:
        writer.write(table)


FORMS = {
    "csv": lambda: CSV,
    "parquet": lambda: written(FRAME.to_parquet),
    "arrow": lambda: written(FRAME.to_feather),
    "arrow stream": lambda: written(arrow_stream),
    "gzip": lambda: gzip.compress(CSV.encode()),
    "gzipped tabs": lambda: gzip.compress(respelled(sep="\t").encode()),
    "json lines": lambda: FRAME.to_json(orient="records", lines=True, date_format="iso"),
    "json with words": lambda: (
        FORMS["json lines"]().replace('"income":null', '"income":"n/a"').replace('"town":null,', "")
    ),
    "json list": lambda: FRAME.to_json(orient="records", indent=1, date_format="iso"),
    "xlsx": lambda: written(workbook),
    "xlsx with a title and errors": lambda: written(lambda stream: workbook(stream, start=2)),
    "semicolons": lambda: respelled(sep=";"),
    "tabs": lambda: respelled(sep="\t"),
    "bars": lambda: respelled(sep="|"),
    "decimal commas": lambda: respelled(marks=",.", sep=";"),
    "quoted decimal commas": lambda: respelled(marks=",."),
    "thousands": lambda: respelled("{:,}"),
    "thousands with points": lambda: respelled("{:,}", ",.", sep=";"),
    "thousands with spaces": lambda: respelled("{:,}", ",\N{NARROW NO-BREAK SPACE}", sep="\t"),
    "thousands with apostrophes": lambda: respelled("{:,}", ".'", sep=";"),
    "byte-order mark": lambda: CSV.encode("utf-8-sig"),
    "windows-1252": lambda: CSV.encode("cp1252"),
    "utf-16": lambda: respelled(sep="\t").encode("utf-16"),
    "utf-16 big-endian": lambda: ("\ufeff" + CSV).encode("utf-16-be"),
    "windows line ends": lambda: CSV.replace("\n", "\r\n"),
    "old mac line ends": lambda: CSV.replace("\n", "\r"),
    "mixed line ends": lambda: CSV.replace("\n", "\r\n", 40),
    "blank rows": lambda: "\n" + CSV.replace("\n", "\n\n", 5) + ",,,,,,\n\n",
    "rows of spaces and separators": lambda: "".join([*LINES[:9], "  \n,,,,,,\n,\n", *LINES[9:]]),
    "title": lambda: "Customers in May\n\n" + CSV,
    "titles with separators": lambda: "Customers, May,,,,,\nMade:,2024-06-01\n,,,,,,\n" + CSV,
    "excel's hint": lambda: "sep=;\n" + respelled(sep=";"),
    "spaces around values": lambda: (
        respelled(sep="\t").replace("\t", " , ").replace("Paris, TX", '"Paris, TX"')
    ),
    "spaces in a regular file": lambda: respelled(sep=";").replace(";", "; "),
    "trailing separator": lambda: CSV.replace("\n", ",\n"),
    "trailing separator below the header": lambda: LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"),
    "trailing separator in the header": lambda: CSV.replace("\n", ",\n", 1),
    "every cell quoted": lambda: respelled(quoting=1),
    "names in another case": lambda: CSV.replace(",y\n", ", Y \n"),
    "upper-case booleans": lambda: CSV.replace("True", "TRUE").replace("False", "FALSE"),
    **{
        f"missing as {word}": lambda word=word: respelled(missing=word)
        for word in ("NA", "n/a", "?", "#DIV/0!", "NaN")
    },
    **{
        f"dates as {spelling}": lambda spelling=spelling: respelled(date_format=spelling)
        for spelling in (
            "%d.%m.%Y",
            "%m/%d/%y",
            "%d/%m/%Y 00:00",
            "%Y/%m/%d",
            "%d-%b-%Y",
            "%A, %B %d, %Y",
            "%d %b %y",
        )
    },
}
DEPTH = 6


def saved(tmp_path, content):
    (path := tmp_path / "data[1]").write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("form", FORMS)
def test_a_file_saved_another_way_gives_the_same_model(gputree_command, tmp_path, form):
    run = gputree_command("train", saved(tmp_path, FORMS[form]()), f"--target y --max-depth {DEPTH} --json")
    expected = DecisionTreeRegressor(max_depth=DEPTH).fit(FRAME.drop(columns="y"), FRAME["y"])
    assert run.status == 0, run.err
    assert json.loads(run.out)["fingerprint"] == expected.fingerprint()
    assert list(json.loads(run.out)["columns"]) == list(expected.feature_names_in_)


@pytest.mark.parametrize("form", ["csv", "gzipped tabs", "parquet", "json lines"])
def test_standard_input(gputree_command, tmp_path, monkeypatch, form):
    path = saved(tmp_path, FORMS[form]())
    gputree_command("train", path, "--target y -o m.gtree")
    expected = gputree_command("predict m.gtree", path).out
    with path.open() as stream:
        monkeypatch.setattr(sys, "stdin", stream)
        assert gputree_command("predict m.gtree -").out == expected != ""
        assert "would overwrite" in gputree_command("predict m.gtree - -o", path).err


@pytest.mark.parametrize(
    ("content", "message", "flag", "clean"),
    [
        (
            "x,y\n01/02/2024,0\n03/01/2024,1\n",
            "'x' is ambiguous, first in row 1",
            "--date-order dmy",
            "x,y\n2024-02-01,0\n2024-01-03,1\n",
        ),
        (
            "x,y\n01/02/2024,0\n03/01/2024,1\n",
            "'01/02/2024'",
            "--date-order mdy",
            "x,y\n2024-01-02,0\n2024-03-01,1\n",
        ),
        (
            "x,y\n24-01-15,0\n24-02-20,1\n",
            "ambiguous",
            "--date-order ymd",
            "x,y\n2024-01-15,0\n2024-02-20,1\n",
        ),
        (
            "x,y\n1,0\nsome,1\n3,0\n",
            "'x' holds numbers in 2 rows but text in 1, first in row 2",
            "--na-value 'some'",
            "x,y\n1,0\n,1\n3,0\n",
        ),
        (
            "x;y\n950;0\n1.250;1\n",
            "'x' is ambiguous, first in row 2",
            "--decimal comma",
            "x,y\n950,0\n1250,1\n",
        ),
        ('x,y\n950,0\n"1,250",1\n', "decimals or thousands", "--decimal point", "x,y\n950,0\n1250,1\n"),
        ("c,y\na,1\nb,2\nTotal,3\n", "Row 3, the last", "--skip-footer 1", "c,y\na,1\nb,2\n"),
        ("c,y\na,1\nb,2\nSum,3\n", "column 'c' holds 'Sum'", "--skip-footer 0", "c,y\nSum,3\na,1\nb,2\n"),
        (
            "x,y\n1,2\n2,2\n3,2\n4,2\n5,3\n15,11\n",
            "sum of column 'x', 'y'",
            "--skip-footer 1",
            "x,y\n1,2\n2,2\n3,2\n4,2\n5,3\n",
        ),
        ("x,y\n1,0\n2,1\n\nSource: us\n", "Row 3", "--skip-footer 1", "x,y\n1,0\n2,1\n"),
        (
            "x,x,y\n1,2,0\n1,3,1\n",
            "named 'x': columns 1 and 2",
            "--number-duplicates",
            "a,b,y\n1,2,0\n1,3,1\n",
        ),
        ("y,x\n0,1\n1\n0,3\n", "ends before column 'x'", "--ragged-rows fill", "x,y\n1,0\n,1\n3,0\n"),
        ("x,y\n1,0\n2,1,7\n3,1\n", "Row 2 of", "--ragged-rows skip", "x,y\n1,0\n3,1\n"),
        ("a,b\nx,y\n1,0\n3,1\n", "no column 'y'", "--header-row 2", "x,y\n1,0\n3,1\n"),
        ("x:y\n1:0\n3:1\n", "no column 'y'", "--separator :", "x,y\n1,0\n3,1\n"),
        (
            "x,y\n1,あ\n2,、\n".encode("shift_jis"),
            "is not Parquet",
            "--encoding shift_jis",
            "x,y\n1,あ\n2,、\n",
        ),
        (written(lambda stream: workbook(stream, sheets="ab")), "sheets 'a', 'b'", "--sheet B", CSV),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("--") else "",
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(
    gputree_command, tmp_path, content, message, flag, clean
):
    run = gputree_command("train", saved(tmp_path, content), "--target y")
    assert (run.status, run.out) == (2, "")
    assert message in run.err
    assert flag.split()[0] in run.err
    runs = [
        gputree_command("train", saved(tmp_path, text), "--target y --json", flags.replace("'", ""))
        for text, flags in ((content, flag), (clean, ""))
    ]
    assert json.loads(runs[0].out)["fingerprint"] == json.loads(runs[1].out)["fingerprint"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"x,y\n", "has no rows"),
        (b"x,y\n1,\n2,\n", "has no values"),
        (b"x,y\n1,0.5\n2,oops\n3,1.5\n", "Column 'y' holds numbers in 2 rows but text in 1"),
        (b"x;y\n1,5;0\n2.5;1\n3,5;1\n", "one decimal mark"),
        (
            b"x,y\n" + b"".join(b"%d.5,0\nunknown,1\nunknown,0\n" % n for n in range(30)),
            "--na-value 'unknown'",
        ),
        (b"x,y\n" + b"1,0\n" * 9000 + b"few,1\n", "row 9,001: 'few'"),
        (b"x,y\n2024-02-30,0\n2024-02-03,1\n", "impossible date"),
        (b"x,y\n13/02/2024,0\n02/13/2024,1\n", "different orders"),
        (b"x,y\n25:00,0\n11:00,1\n", "impossible time"),
        (b"x,y\n2024-02-03,0\nsoon,1\n2024-02-04,1\n", "row 2: 'soon'"),
        (b"x,y\n1,0\n2,1\nx,y\n3,1\n", "repeats the header"),
        (b"x,y\n1,0\n-,1\n-,0\n", "--na-value '-'"),
        (b'{"x": {"0": 1, "1": 2}, "y": {"0": 0, "1": 1}}', "orient='records'"),
        (b"x,y\n$5,0\n$7.50,1\n", "without units"),
        (b"x,y\n5%,0\n7%,1\n", "without units"),
        (b"x,y\n5 kg,0\n7 kg,1\n", "without units"),
        (b"x,y\n1,a,0\n2,b,1\n", "--header-row"),
        (b'x,y\n1,"a\n2,b\n3,b\n4,a\n', "line 2"),
        (b'{"x": 1, "y": 0}\n{"x": 2, \n', "Line 2"),
        (b"PAR1 and no more", "not a readable Parquet file"),
        (b"PK\x03\x04 and no more", "not a readable workbook"),
        (gzip.compress(CSV.encode())[:99], "not a readable gzip file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_could_be_misread_is_refused(gputree_command, tmp_path, content, message):
    run = gputree_command("train", saved(tmp_path, content), "--target y")
    assert (run.status, run.out) == (2, "")
    assert message in run.err


def read_column(tmp_path, cells, kind, separator=","):
    text = pd.DataFrame({"x": cells, "y": "k"}).to_csv(index=False, sep=separator)
    file = read_file(saved(tmp_path, text), FileOptions())
    assert file.kind_of("x") == kind
    return file.read("x", kind).to_pylist()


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


def test_nested_objects_become_columns(tmp_path):
    file = read_file(saved(tmp_path, '{"home": {"town": "Ulm", "zip": 8}, "y": 1}\n'), FileOptions())
    assert file.table.to_pylist() == [{"home.town": "Ulm", "home.zip": "8", "y": "1"}]


def test_codes_that_are_equal_as_numbers_stay_apart(gputree_command, tmp_path):
    path = saved(tmp_path, "version,y\n1.1,old\n1.10,new\n")
    gputree_command("train", path, "--target y --categorical version -o m.gtree")
    assert gputree_command("predict m.gtree", path).out.split() == ['"prediction"', '"old"', '"new"']


def test_a_number_for_missing_is_kept_for_prediction(gputree_command, tmp_path):
    path = saved(tmp_path, "x,y\n-999.0,b\n1,a\n2,b\n-999,b\n")
    run = gputree_command("train", path, "--target y --na-value -999 --max-depth 1 -o m.gtree")
    assert "2 missing" in run.err
    assert gputree_command("predict m.gtree", path).out.split()[1:] == ['"b"', '"a"', '"b"', '"b"']


def test_cells_over_several_lines(tmp_path):
    assert read_column(tmp_path, ["a,\r\nb", "c\nd", "e"], Kind.CATEGORY) == ["a,\nb", "c\nd", "e"]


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
    file, expected = read_file(path, FileOptions(na_value=[marker])), cells.to_pylist()
    expected[1] = None
    assert file.read("x", None).to_pylist() == file.read_classes("x").to_pylist() == expected


@pytest.mark.parametrize("form", ["csv", "decimal", "uint64"])
def test_codes_too_long_for_a_float_stay_apart(gputree_command, tmp_path, form):
    codes = ["18441000301234567890", "18441000301234567891"]
    table = pd.DataFrame({"x": codes, "y": codes})
    if form == "csv":
        path = saved(tmp_path, table.to_csv(index=False))
    else:
        type_ = pd.ArrowDtype(pa.uint64() if form == "uint64" else pa.decimal128(20, 0))
        path = saved(tmp_path, written(table.astype("string[pyarrow]").astype(type_).to_parquet))
    gputree_command("train", path, "--target y --task classification --categorical x -o m.gtree")
    assert gputree_command("predict m.gtree", path).out.replace('"', "").split()[1:] == codes


@pytest.mark.parametrize("other", ["192.168.10.101", "192.168.100.101", '"1,2,3"'])
def test_addresses_and_lists_do_not_show_the_decimal_mark(tmp_path, other):
    file = read_file(saved(tmp_path, f"other,ratio\n{other},1.250\n"), FileOptions())
    assert file.read("ratio", Kind.NUMBER).to_pylist() == [1.25]
    assert "." not in other or file.kind_of("other") == Kind.CATEGORY


@pytest.mark.filterwarnings("default")
def test_a_column_that_may_be_lists_is_named_when_it_decides_the_decimal_mark(gputree_command, tmp_path):
    path = saved(tmp_path, 'tags,ratio,y\n"1,2",1.250,0\n"2,3",2.500,1\n')
    warning = "Warning: Column 'ratio' is read with points between thousands, since column 'tags'"
    assert warning in gputree_command("train", path, "--target y").err
    assert "Warning" not in gputree_command("train", path, "--target y --decimal point").err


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
    file = read_file(saved(tmp_path, "x\n24/01/15\n"), FileOptions(date_order="ymd"))
    assert file.read("x", Kind.DATETIME).to_pylist() == [pd.Timestamp("2024-01-15")]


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
        ["0.5kg", "1kg", "2.5kg"] * 3,
    ],
)
def test_codes_and_a_few_sizes_are_categories(tmp_path, cells):
    assert read_column(tmp_path, cells, Kind.CATEGORY) == cells


@pytest.mark.parametrize(
    "text", ["x\n1\n\n3\n\n", "x\r\n1\r\n\r\n3\r\n", 'x\n "1"\n\n3\n', "x\r\r\n1\r\r\n\r\r\n3\r\r\n"]
)
def test_an_empty_line_in_a_single_column_is_a_missing_value(tmp_path, text):
    assert read_file(saved(tmp_path, text), FileOptions()).read("x", Kind.NUMBER).to_pylist() == [1, None, 3]


@pytest.mark.parametrize(
    "text",
    [
        'a,y,n\n1,0,"abc\n2,1,def\n',
        'a,y,n\n1,0,"abc\n2,1,"def"\n3,1,g\n',
        'a,n,y\n1,"abc,0\n2,"d",1\n',
        'n\n"a\nb',
    ],
)
def test_an_open_quotation_mark_swallows_no_row(tmp_path, text):
    with pytest.raises(ValueError, match=r"line 2 of .* is not closed"):
        read_file(saved(tmp_path, text), FileOptions())


@pytest.mark.parametrize("text", ['a,n\n1,b\n2,"c,d\n', 'a,n\n1,"b,\nc" \n2,d\n', 'a,n\n1,"b\n2,c"\n2,d\n'])
def test_odd_quotes_that_lose_no_row_are_read(tmp_path, text):
    assert read_file(saved(tmp_path, text), FileOptions()).table["a"].to_pylist() == ["1", "2"]


@pytest.mark.parametrize("form", ["json", "xlsx"])
def test_a_documents_numbers_keep_their_spelling(gputree_command, tmp_path, form):
    table = pd.DataFrame({"income": [1.125, 2.375], "text": ["1,5", "2,5"]})
    content = (
        table.to_json(orient="records") if form == "json" else written(lambda to: workbook(to, frame=table))
    )
    file = read_file(path := saved(tmp_path, content), FileOptions())
    assert file.read("income", Kind.NUMBER).to_pylist() == [1.125, 2.375]
    assert file.read_classes("income").to_pylist() == ["1.125", "2.375"]
    # Saved models may hold such levels with a fourth decimal.
    for levels in (["1.125", "2.375"], ["1.1250", "2.3750"]):
        DecisionTreeRegressor().fit(pd.DataFrame({"income": levels}), [1, 2]).save("m.gtree")
        assert gputree_command("predict m.gtree", path, "--keep income").out.split()[1:] == [
            '"1.125",1',
            '"2.375",2',
        ]


@pytest.mark.parametrize(
    "cells",
    [["poor", "good", "average"], ["tall", "Average", "short", "Average"], ["total", "partial", "total"]],
)
def test_a_category_in_the_last_row_is_no_totals_label(tmp_path, cells):
    assert read_column(tmp_path, cells, Kind.CATEGORY) == cells


@pytest.mark.parametrize("cells", [["Ann", "Bob", "Average"], ["a", "Total", "b", "Total", "Total"]])
def test_a_totals_label_is_refused_also_below_subtotals(tmp_path, cells):
    with pytest.raises(ValueError, match="looks like a totals row"):
        read_column(tmp_path, cells, Kind.CATEGORY)
