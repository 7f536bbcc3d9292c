"""A file as users save it gives the model of the clean table, or a message that names what settles it."""

import csv
import gzip
import io
import json
import re
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest

from gputree import DecisionTreeRegressor
from gputree.data.schema import Kind
from gputree.files.evidence import Column, Request
from gputree.files.formats import read_file
from gputree.files.numbers import parse_numbers
from gputree.files.options import FileOptions
from gputree.files.parts import parts_of
from gputree.files.reading import read_all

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
    pytest.importorskip("xlsxwriter")
    pytest.importorskip("python_calamine")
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
    gputree_command("train", path, "--target y --pruning none -o m.gtree")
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
        (lambda stream: workbook(stream, sheets="ab"), "sheets 'a', 'b'", "--sheet B", CSV),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("--") else "",
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(
    gputree_command, tmp_path, content, message, flag, clean
):
    if callable(content):
        content = written(content)
    run = gputree_command("train", saved(tmp_path, content), "--target y")
    assert (run.status, run.out) == (2, "")
    assert message in run.err
    assert flag.split()[0] in run.err
    runs = [
        gputree_command(
            "train", saved(tmp_path, text), "--target y --pruning none --json", flags.replace("'", "")
        )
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


def typed_column(path, name="x", options=None, are_codes=False):
    """Its kind and its cells, as training reads them."""
    options, column = options or FileOptions(), Column.to_learn(name, are_codes)
    request = Request([column], lambda file: {name: name}, options, 1)
    partitions, plan, _ = read_all(parts_of([path], options), request)
    return plan.kinds[name], partitions.load(0, None)[name].to_pylist()


def read_column(tmp_path, cells, kind, separator=","):
    text = pd.DataFrame({"x": cells, "y": "k"}).to_csv(index=False, sep=separator)
    found, cells = typed_column(saved(tmp_path, text))
    assert found == kind
    return cells


def test_nested_objects_become_columns(tmp_path):
    file = read_file(saved(tmp_path, '{"home": {"town": "Ulm", "zip": 8}, "y": 1}\n'), FileOptions())
    assert file.table.to_pylist() == [{"home.town": "Ulm", "home.zip": "8", "y": "1"}]


def test_cells_over_several_lines(tmp_path):
    assert read_column(tmp_path, ["a,\r\nb", "c\nd", "e"], Kind.CATEGORY) == ["a,\nb", "c\nd", "e"]


@pytest.mark.parametrize("seed", range(4))
def test_notes_over_several_lines_come_back_as_the_csv_module_wrote_them(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("gputree.files.delimited.BLOCK_BYTES", 512)  # so that blocks end within cells
    rng, words = np.random.default_rng(seed), ["a", "b, c", '"d"', "\n", "\r\n", "\r"]
    notes = [f"<{''.join(rng.choice(words, 4))}>" for _ in range(300)]
    csv.writer(text := io.StringIO()).writerows([[*"abcdef", "note"], *([*"123456", own] for own in notes)])
    monkeypatch.setattr("gputree.files.delimited.table_of_rows", None)  # the slow way
    table = read_file(saved(tmp_path, text.getvalue()), FileOptions()).table
    assert table["note"].to_pylist() == [re.sub("\r\n?", "\n", own) for own in notes]


def test_long_whole_numbers_stay_exact_beside_a_marker_with_an_x():
    cells = pa.chunked_array([[str(2**53 + 1)], ["xx"]])  # the marker stays in the memory of the nulls
    assert parse_numbers(cells, "n", FileOptions(na_value=["xx"]), None)[0].to_pylist() == [2**53 + 1, None]


@pytest.mark.parametrize(
    "text", ["x\n1\n\n3\n\n", "x\r\n1\r\n\r\n3\r\n", 'x\n "1"\n\n3\n', "x\r\r\n1\r\r\n\r\r\n3\r\r\n"]
)
def test_an_empty_line_in_a_single_column_is_a_missing_value(tmp_path, text):
    assert typed_column(saved(tmp_path, text)) == (Kind.NUMBER, [1, None, 3])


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
