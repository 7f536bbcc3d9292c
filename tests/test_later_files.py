"""A model reads a later file as it read its training file, however each of them is spelled."""

import gzip
import io
import json
import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor

N_ROWS, MARKER, NO_DAY = 60, -99.9, pd.Timestamp("1900-01-01")
ORDER_OF_DATES = {
    "%Y-%m-%d": None,
    "%d %B %Y": None,
    "%d.%m.%Y": "dmy",
    "%d/%m/%Y": "dmy",
    "%m/%d/%Y": "mdy",
    "%m/%d/%y": "mdy",
    "%y/%m/%d": "ymd",
}
TOWNS = ["Köln", "São Paulo", "New York", "NA"]


class Spelling(NamedTuple):
    form: str
    separator: str
    decimal: str
    is_grouped: bool
    dates: str
    encoding: str
    towns: str

    @property
    def is_text(self):
        return self.form not in ("parquet", "arrow")

    @property
    def layout(self):
        return self.separator if self.form in ("csv", "gzip") else self.is_text

    def number(self, value):
        if value != value:
            return ""
        text = f"{value:,}" if self.is_grouped else f"{value}"
        return text.removesuffix(".0").translate(str.maketrans(".,", ".," if self.decimal == "." else ",."))

    def town(self, name):
        if self.towns == "decomposed" and self.encoding != "cp1252":
            return unicodedata.normalize("NFD", name)
        return {"padded": f" {name} ", "no-break": name.replace(" ", "\xa0")}.get(self.towns, name)


def random_spelling(rng, towns):
    def one_of(*options):
        return options[rng.integers(len(options))]

    return Spelling(
        one_of("csv", "csv", "csv", "csv", "gzip", "json", "xlsx", "parquet", "arrow"),
        one_of(*",;\t|"),
        one_of(*".,"),
        one_of(True, False),
        one_of(*ORDER_OF_DATES),
        one_of("utf-8", "utf-8-sig", "utf-16", "cp1252"),
        one_of(*towns),
    )


def clean_table(rng):
    """The first eight rows have numbers and dates with two readings, and the others show which is meant."""
    is_doubtful = np.arange(N_ROWS) < 8
    days = np.where(is_doubtful, rng.integers(1, 13, N_ROWS), rng.integers(13, 29, N_ROWS))
    return pd.DataFrame(
        {
            "price": np.where(
                is_doubtful, rng.integers(1001, 9999, N_ROWS), rng.normal(5000, 3000, N_ROWS).round(2)
            ),
            "ratio": np.where(
                is_doubtful, rng.integers(100, 900, N_ROWS) * 10 + 3, rng.integers(1, 900, N_ROWS) * 10
            )
            / 1000,
            "day": pd.to_datetime(
                {"year": rng.integers(2001, 2012, N_ROWS), "month": rng.integers(1, 13, N_ROWS), "day": days}
            ),
            "town": rng.choice(TOWNS, N_ROWS),
            "code": np.resize(["7", "12", "007"], N_ROWS),
            "member": rng.random(N_ROWS) < 0.5,
            "y": rng.permutation(N_ROWS),
        }
    ).assign(price=lambda table: table["price"].mask(table.index % 9 == 8))


def write(table, spelling, path, rng):
    table = table.assign(town=table["town"].map(spelling.town), price=table["price"].fillna(MARKER))
    if spelling.is_text:
        numbers = {name: table[name].map(spelling.number) for name in ("price", "ratio")}
        table = table.assign(**numbers, day=table["day"].dt.strftime(spelling.dates))
    table, stream = table[rng.permutation(table.columns)], io.BytesIO()
    if spelling.form in ("csv", "gzip"):
        text = table.to_csv(index=False, sep=spelling.separator).encode(spelling.encoding)
        stream.write(gzip.compress(text) if spelling.form == "gzip" else text)
    elif spelling.form == "json":
        stream.write(table.to_json(orient="records", lines=True).encode())
    elif spelling.form == "xlsx":
        pytest.importorskip("python_calamine")
        table.to_excel(stream, index=False, engine=pytest.importorskip("xlsxwriter").__name__)
    else:
        (table.to_parquet if spelling.form == "parquet" else table.reset_index(drop=True).to_feather)(stream)
    path.write_bytes(stream.getvalue())
    return path


def flags_of(options):
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())


def settled(attempt, spelling, may_refuse):
    """Gives each flag that a refusal names its true value."""
    true_values, options = {"decimal": spelling.decimal, "date_order": ORDER_OF_DATES[spelling.dates]}, {}
    if spelling.dates == "%y/%m/%d":  # by itself, the year is taken to be last
        options["date_order"] = "ymd"
    while True:
        try:
            return attempt(options)
        except ValueError as error:
            named = re.search("--(decimal|date-order)", str(error))
            if not (may_refuse and named and "is ambiguous" in str(error)):
                raise
            name = named[1].replace("-", "_")
            assert name not in options
            options[name] = true_values[name]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("seed", range(30))
def test_a_table_in_two_spellings_gets_the_clean_predictions(gputree_command, tmp_path, seed):
    rng = np.random.default_rng(seed)
    table = clean_table(rng)
    first, second = (
        random_spelling(rng, ["plain"]),
        random_spelling(rng, ["plain", "padded", "no-break", "decomposed"]),
    )
    is_doubtful = rng.random() < 0.6
    if rng.random() < 0.3 or (is_doubtful and first.layout == second.layout):
        second = first._replace(towns=second.towns)  # no reader could tell such a pair apart otherwise
    # Between commas, nothing tells a point for thousands in a file that has no other.
    if (
        is_doubtful
        and second.layout in (",", True)
        and second.decimal == ","
        and second.layout != first.layout
    ):
        second = second._replace(is_grouped=False)
    later = table[:8] if is_doubtful else table
    expected = DecisionTreeRegressor().fit(table.drop(columns="y"), table["y"])
    paths = write(table, first, tmp_path / "first", rng), write(later, second, tmp_path / "second", rng)
    marker = first.number(MARKER)

    def command(*arguments):
        if (run := gputree_command(*arguments)).status:
            raise ValueError(run.err)
        return run

    def train_on_scan(options):
        return DecisionTreeRegressor().fit(gputree.scan(paths[0], "y", na_value=marker, **options))

    settled(
        lambda own: command(
            "train", paths[0], "--target y --pruning none -o model --na-value", marker, flags_of(own)
        ),
        first,
        False,
    )
    models = gputree.load("model"), settled(train_on_scan, first, False)
    assert models[0].fingerprint() == models[1].fingerprint()
    may_refuse = is_doubtful and second.is_text and first.layout != second.layout
    run = settled(lambda own: command("predict model", paths[1], flags_of(own)), second, may_refuse)
    wanted = expected.predict(later).tolist()
    assert (list(map(float, run.out.split()[1:])), run.err) == (wanted, "")
    for model in models:
        assert (
            settled(
                lambda own, model=model: model.predict(gputree.scan(paths[1], **own)), second, may_refuse
            ).tolist()
            == wanted
        )


def files(tmp_path, **contents):
    for name, content in contents.items():
        if isinstance(content, pd.DataFrame):
            content.to_parquet(tmp_path / name)
        else:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.replace("|", "\n").encode()
            )


DAYS = pd.DataFrame({"d": [NO_DAY, pd.Timestamp("2020-01-01")], "y": ["b", "a"]})
ODD_LEVELS = pd.DataFrame({"c": ["#N/A", "", "x"], "y": ["a", "b", "c"]})


@pytest.mark.parametrize(
    ("training", "flags", "later"),
    [
        ("d,y|24/01/15,a|15/01/24,b", "--date-order ymd", None),
        ("d,y|01/02/2024,a|02/01/2024,b", "--date-order mdy", None),
        ("x,y|1.250,a|12,b", "--decimal comma", None),
        ('x,y|1.250,a|"980,5",b', "", "x,y|1.250,a"),
        ("x;y|1.250;a|2.5;b", "", "x;tags;y|1.250;1,2;a"),
        ("x;z;y|1.250;1.5;a|2.5;1.5;b", "", "x;z;y|1.250;1,5;b"),
        ("x;z;y|1.250;1,5;a|2.5;1,5;b", "", "x;z;y|1.250;1,5;a"),
        ("x;y|-99,9;b|1,5;a|2,5;b", "--na-value -99,9", "x,y|-99.9,b|1.5,a"),
        (
            "x;y|-99,9;b|1,5;a|2,5;b",
            "--na-value -99,9",
            pd.DataFrame({"x": np.float32([-99.9, 1.5]), "y": ["b", "a"]}),
        ),
        ("x;y|9.999;a|1,5;a|2,5;b", "--na-value 9.999", "x,y|9999,a|9.9990,b"),
        ("d,y|1900-01-01,b|2020-01-01,a|2021-01-01,b", "--na-value 1900-01-01", "d,y|01.01.1900,b"),
        ("d,y|1900-01-01,b|2020-01-01,a|2021-01-01,b", "--na-value 1900-01-01", DAYS),
        (ODD_LEVELS, "", ODD_LEVELS.to_csv(index=False)),
        ("c,y|São Paulo,a|x,b|x,b", "", "c,y|Sa\u0303o\xa0 Paulo ,a"),
        ("c,y|São Paulo,a|x,b|x,b", "", pd.DataFrame({"c": [" Sa\u0303o Paulo"], "y": "a"})),
        ("c;y|0,50;a|1,5;b|1,5;b", "--categorical c", pd.DataFrame({"c": [0.5, 1.5], "y": ["a", "b"]})),
        ("c,y|1.50,a|10.00,b|10.00,b", "--categorical c", "c,y|1.5,a|10,b"),
        ("c,y|1,a|3+,b|3+,b", "--categorical c", pd.DataFrame({"c": [1], "y": "a"})),
        (DAYS.assign(d=DAYS["d"][::-1].tolist()), "--categorical d", "d,y|01.01.2020,b|01.01.1900,a"),
        ('{"x":"1.250","y":"a"}|{"x":2.5,"y":"b"}|{"x":1.5,"y":"c"}', "--decimal comma", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_later_file_scores_as_the_training_file(gputree_command, tmp_path, training, flags, later):
    files(tmp_path, first=training, second=training if later is None else later)
    assert gputree_command("train first --target y --pruning none -o model", flags).status == 0
    run = gputree_command("evaluate model second --json")
    assert (run.err, json.loads(run.out)["accuracy"]) == ("", 1.0)
    predicted = gputree_command("predict model second").out.replace('"', "").split()[1:]
    assert gputree.load("model").predict(gputree.scan("second")).tolist() == predicted


@pytest.mark.parametrize(
    ("training", "flags", "later", "remedy"),
    [
        ("x;y|1.250;a|2,5;b", "", "x,y|1.250,a", "--decimal comma"),
        ("x,y|1.250,a|2.5,b", "", "x;tags;y|1.250;1,2;a", "--decimal point"),
        ("d,y|24/01/15,a|15/01/24,b", "--date-order ymd", "d;y|24/01/15;a", "--date-order ymd"),
        ("d,y|13.01.2024,a|01.02.2024,b", "", "d,y|02/01/2024,b", "--date-order mdy"),
        (
            "c,y|Łódź,a|x,b|x,b".replace("|", "\n").encode("cp1250"),
            "--encoding cp1250",
            None,
            "--encoding cp1250",
        ),
        ("p,q|x,y|1,a|2,b", "--header-row 2", None, "--header-row 2"),
        ("x,y|1,a|2,b|Total,", "--skip-footer 1", None, "--skip-footer 1"),
        (pd.DataFrame({"c": ["", None, "x"], "y": ["a", "b", "c"]}), "", "c,y|,b", "--na-value="),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_ambiguous_pair_names_the_flag_that_settles_it(
    gputree_command, tmp_path, training, flags, later, remedy
):
    files(tmp_path, first=training, second=later or training)
    gputree_command("train first --target y --pruning none -o model", flags)
    run = gputree_command("evaluate model second")
    assert run.status == 2
    assert re.split("[ =]", remedy)[0] in run.err
    assert not flags or f"Training used {flags}" in run.err.replace("'", "")
    assert json.loads(gputree_command("evaluate model second --json", remedy).out)["accuracy"] == 1.0


def test_a_frame_has_the_markers_of_the_training_file(gputree_command, tmp_path):
    files(
        tmp_path, first="x,d,y|-999,2020-01-01,1|1,2020-01-01,0|2,2020-01-01,1|1,1900-01-01,2|1,2021-01-01,2"
    )
    gputree_command("train first --target y --pruning none --na-value -999 --na-value 1900-01-01 -o model")
    table = pd.read_csv("first", parse_dates=["d"])
    assert gputree.load("model").predict(table).tolist() == table["y"].tolist()


def test_bands_are_categories(gputree_command, tmp_path):
    files(
        tmp_path,
        first="s,y|<100,a|<100,a|<100,a|100<=X<500,b|>=1000,a|no known savings,b",
        lab="s,y|<0.5,a|0.7,b|0.9,b",
    )
    assert "s  4 categories" in gputree_command("train first --target y").err
    assert "'<0.5'" in gputree_command("train lab --target y").err


def test_a_file_without_evidence_takes_the_spelling_of_the_others(tmp_path):
    files(tmp_path, **{"parts/a": "x,d,y|1.250,01/02/2024,1", "parts/b": 'x,d,y|"980,5",01/13/2024,2'})
    clean = pd.DataFrame({"x": [1250, 980.5], "d": pd.to_datetime(["2024-01-02", "2024-01-13"])})
    for name in clean:
        scan = gputree.scan(tmp_path / "parts", "y", drop=clean.columns.drop(name))
        expected = DecisionTreeRegressor().fit(clean[[name]], [1, 2])
        assert DecisionTreeRegressor().fit(scan).fingerprint() == expected.fingerprint()
        assert expected.predict(scan).tolist() == [1, 2]
    files(tmp_path, **{"parts/c": "x,d,y|1,13/01/2024,2"})
    with pytest.raises(ValueError, match=r"'d' is ambiguous.*That is in .*a\."):
        DecisionTreeRegressor().fit(gputree.scan(tmp_path / "parts", "y"))


def test_a_later_file_between_training_and_a_contradicting_neighbour_is_refused(gputree_command, tmp_path):
    files(tmp_path, first="x,y|1.25,a|1250,b", **{"later/a": "x,y|1.250,a", "later/b": 'x,y|"1.250,5",b'})
    gputree_command("train first --target y --pruning none -o model")
    assert "'x' is ambiguous" in gputree_command("predict model later").err


def test_classes_are_matched_as_levels_are(gputree_command, tmp_path):
    files(tmp_path, first="x,y|1,café|2,thé", second="x,y|1,cafe\u0301|2,the\u0301")
    gputree_command("train first --target y --model boosting --n-estimators 1 -o model")
    assert gputree_command("train second --target y --warm-start model --n-estimators 2").status == 0
    files(tmp_path, first=DAYS.assign(x=[1, 2], y=DAYS["d"].dt.date), second="x,y|1,01.01.1900|2,01.01.2020")
    gputree_command("train first --target y --pruning none --drop d -o model")
    assert "Accuracy  1.0000" in gputree_command("evaluate model second").out


def test_a_large_file_has_one_kind_and_one_spelling_in_all_its_parts(gputree_command, tmp_path, monkeypatch):
    monkeypatch.setattr("gputree.files.parts.PART_BYTES", 3000)
    rows = np.arange(1000)
    days = pd.to_datetime({"year": 2024, "month": 1 + rows % 12, "day": 1 + rows // 40})
    table = pd.DataFrame(
        {"code": np.where(rows < 999, (rows % 5).astype(str), "007"), "day": days, "y": rows // 40}
    )
    table.to_csv("a.csv", index=False, date_format="%m/%d/%Y")
    expected = DecisionTreeClassifier().fit(table[["code", "day"]], table["y"])
    assert len((scan := gputree.scan("a.csv", "y")).parts) > 4
    assert DecisionTreeClassifier().fit(scan).fingerprint() == expected.fingerprint()
    expected.save("model")
    assert (
        list(map(int, gputree_command("predict model a.csv").out.split()[1:]))
        == expected.predict(table).tolist()
    )

    halves = [
        table[500:].to_csv(index=False, date_format=own, header="m" in own[:2])
        for own in ("%m/%d/%Y", "%d/%m/%Y")
    ]
    (tmp_path / "b.csv").write_text("".join(halves))
    for command in ("train b.csv --target y", "predict model b.csv -o out.csv"):
        assert "different orders" in gputree_command(command).err
