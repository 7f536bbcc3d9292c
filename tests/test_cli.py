"""The commands, as a user runs them."""

import csv
import io
import json
import subprocess
import sys
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import gputree
from gputree.cli.app import main
from tests.support import noisy_table, real_table

pytest.importorskip("duckdb")


class Run(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def gputree_command(capfd, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        words = [
            word for part in arguments for word in (part.split() if isinstance(part, str) else [str(part)])
        ]
        monkeypatch.setattr(sys, "argv", ["gputree", *words])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Run(stopped.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def frame(tmp_path):
    X, signal = noisy_table(200, 3)
    frame = pd.DataFrame(X.round(2), columns=["age", "debt", "size"]).assign(
        label=np.where(signal > 0, "stay", "go")
    )
    frame.to_csv(tmp_path / "data.csv", index=False)
    frame.to_parquet(tmp_path / "data.parquet")
    return frame


@pytest.mark.parametrize("data", ["data.csv", "data.parquet"])
def test_train_predict_and_show_agree_with_the_library(gputree_command, frame, data):
    flags = (
        "--criterion entropy --max-depth 4 --min-samples-leaf 0.02 --max-features 2 --class-weight balanced"
    )
    summary = json.loads(gputree_command("train", data, "--target label -o m.gtree --json", flags).out)
    X = frame.drop(columns="label")
    parameters = {"max_depth": 4, "min_samples_leaf": 0.02, "max_features": 2, "class_weight": "balanced"}
    expected = gputree.DecisionTreeClassifier(criterion="entropy", random_state=0, **parameters).fit(
        X, frame["label"]
    )
    assert (summary["fingerprint"], summary["train_rows"]) == (expected.fingerprint(), 200)

    predicted = pd.read_csv(io.StringIO(gputree_command("predict m.gtree", data, "--proba --keep label").out))
    assert list(predicted) == ["label", "prediction", "probability_go", "probability_stay"]
    assert predicted["prediction"].tolist() == expected.predict(X).tolist()
    assert predicted.iloc[:, 2:].to_numpy() == pytest.approx(expected.predict_proba(X))
    assert gputree_command("predict m.gtree", data, "-o out.parquet").out == ""
    assert pd.read_parquet("out.parquet").equals(predicted[["prediction"]])
    assert gputree_command("show m.gtree").out == gputree.export_text(expected)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("forest --oob-score", gputree.RandomForestClassifier(oob_score=True)),
        ("extra --bootstrap --max-samples 50", gputree.ExtraTreesClassifier(bootstrap=True, max_samples=50)),
        (
            "boosting --learning-rate 0.3 --subsample 0.5",
            gputree.GradientBoostingClassifier(learning_rate=0.3, subsample=0.5),
        ),
    ],
)
def test_ensembles_train_and_show_their_trees(gputree_command, frame, flags, expected):
    run = gputree_command("train data.csv --target label --n-estimators 30 -o m.gtree --model", flags)
    expected.set_params(n_estimators=30, random_state=0).fit(frame.drop(columns="label"), frame["label"])
    assert gputree.load("m.gtree").fingerprint() == expected.fingerprint()
    assert ("Out-of-bag" in run.out) == ("oob" in flags)
    assert "30 trees" in gputree_command("show m.gtree").out
    third = expected.estimators_[2, 0] if "boosting" in flags else expected.estimators_[2]
    assert gputree_command("show m.gtree --tree 2").out == gputree.export_text(third)
    assert "--tree N" in gputree_command("show m.gtree --rules").err


def test_held_out_rows_take_no_part_in_training(gputree_command, frame):
    summary = json.loads(gputree_command("train data.csv --target label --holdout 0.3 -o m.gtree --json").out)
    assert (
        summary["train_rows"],
        summary["holdout_rows"],
        gputree.load("m.gtree").tree_.n_node_samples[0],
    ) == (140, 60, 140)
    assert summary["holdout_score"] < 0.9 < summary["train_score"]


@pytest.mark.parametrize(
    ("target", "flags", "task"),
    [("size", "", "regression"), ("debt", "", "classification"), ("debt", "--task regression", "regression")],
)
def test_the_task_follows_from_the_target(gputree_command, frame, target, flags, task):
    run = gputree_command("train data.csv --drop label --target", target, flags)
    assert f"Task: {task} of {target}" in run.out
    assert f"Leaving out {frame[target].isna().sum()} of 200 rows" in run.err


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , "),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", ",\n"),
        lambda text: text.replace("\n", "\n\n", 5) + ",,,\n",
        lambda text: text.replace(",,", ",n/a,").replace("\n,", "\n?,"),
        lambda text: text.replace("label", "LABEL"),
        lambda text: "\ufeff" + text,
        lambda text: "Customers in May\n\n" + text,
        lambda text: "Customers in May,,,\n,,,\n" + text,
    ],
)
def test_a_file_saved_another_way_gives_the_same_model(gputree_command, frame, tmp_path, respell):
    (tmp_path / "other[1].csv").write_bytes(respell((tmp_path / "data.csv").read_text()).encode())
    runs = [
        gputree_command("train", name, "--target label --json") for name in ("data.parquet", "other[1].csv")
    ]
    assert json.loads(runs[0].out)["fingerprint"] == json.loads(runs[1].out)["fingerprint"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"x,y\n", "has no rows"),
        (b"x,x,y\n1,2,3\n", "more than one column named 'x'"),
        (b"x,y\n1,0\nca. 900,1\n3,1\n", "holds numbers in 2 rows but text in 1, first in row 2: 'ca. 900'"),
        (b"x,y\n1,0.5\n2,oops\n3,1.5\n", "Column 'y' holds numbers in 2 rows but text in 1"),
        (b"x;y\n1,5;0\n2,5;1\n", "first in row 1: '1,5'"),
        (b"x;y\n950;0\n1.250;1\n", "decimals or thousands"),
        (b"x,y\n1,0\n2,1,7\n3,1\n", "as many cells"),
        (b"x,z,y\n1,1,0\n2,1\n3,1,1\n", "as many cells"),
        (b"x,y\n1,gr\xfcn\n2,rot\n", "UTF-8"),
        (b"x,y\n1,\n2,\n", "has no values"),
        (b"x,y\n01/02/2024,0\n03/02/2024,1\n", "must be written like 2024-12-31"),
        (b"x,y\n31.12.2024,0\n1.1.2025,1\n", "must be written like 2024-12-31"),
        (b"x,y\n1 Feb 2024,0\n3 Feb 2024,1\n", "must be written like 2024-12-31"),
        (b"x,y\n2024-02-30,0\n2024-02-03,1\n", "impossible"),
        (b"x,y\n$5,0\n$7.50,1\n", "without units"),
        (b"x,y\n5%,0\n7%,1\n", "without units"),
        (b"PAR1 and no more", "not a readable Parquet file"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(gputree_command, tmp_path, content, message):
    (tmp_path / "bad.csv").write_bytes(content)
    run = gputree_command("train bad.csv --target y")
    assert (run.status, run.out) == (2, "")
    assert message in run.err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train nowhere.csv --target label", "nowhere.csv: No such file"),
        ("train data.csv --target lable", "has no column 'lable'. It has 'age'"),
        ("train data.csv --target label --drop height", "has no column 'height'"),
        ("train data.csv --target label --holdout 20", "such as 0.2"),
        ("train data.csv --target label --max-depth 0", "max_depth"),
        ("train data.csv --target label --min-samples-leaf few", "min-samples-leaf"),
        ("train data.csv --target label --backend cuda", "no driver"),
        ("train data.csv --target label -o data.csv", "would overwrite"),
        ("train data.csv --target label -o no/m.gtree", "does not exist"),
        ("train data.csv --target label --task regression", "holds text"),
        ("predict m.gtree data.csv --proba", "needs a classifier"),
        ("predict m.gtree data.csv -o m.gtree", "would overwrite"),
        ("predict data.csv m.gtree", "not a gputree model"),
        ("show .", "Is a directory"),
        ("show m.gtree -o tree.gif", "must end in .svg"),
        ("show m.gtree --rules -o tree.png", "goes with no other option"),
        ("explain m.gtree data.csv --row 200", "rows 0 to 199"),
        ("train data.csv --target label --learning-rate 0.3", "needs --model boosting, not tree"),
        ("train data.csv --target label --model forest --pruning cv", "needs --model tree"),
        ("show m.gtree --tree 1", "from 0 to 0"),
        ("train data.csv --target size --increasing label", "categories have no order"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(gputree_command, frame, tmp_path, command, message):
    gputree_command("train data.csv --target size --drop label -o m.gtree")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with mock.patch("gputree.backends.cuda.device.why_unusable", lambda: "no driver."):
        run = gputree_command(command)
    assert (run.status, run.out) == (2, "")
    assert message in run.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_labels_stay_text_and_never_become_formulas(gputree_command, tmp_path):
    (tmp_path / "d.csv").write_text("id,x,y\n007,1,=1+1\n-5,2,@home\n-x,3,NA\n")
    gputree_command("train d.csv --target y --drop id -o m.gtree")
    rows = list(csv.reader(io.StringIO(gputree_command("predict m.gtree d.csv --keep id").out)))
    assert rows == [["id", "prediction"], ["007", "'=1+1"], ["-5", "'@home"], ["'-x", "NA"]]


def test_text_codes_and_dates_in_a_csv_file_train_as_in_a_frame(gputree_command, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "country": rng.choice(["NA", "DE", "FR", None], 300),
            "code": rng.choice(["007", "7", "12"], 300),
            "shop": rng.integers(0, 9, 300),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, 300), "D"),
            "seen": pd.Timestamp("2024-01-01", tz="CET") + pd.to_timedelta(rng.integers(0, 999, 300), "h"),
            "price": rng.integers(0, 9, 300),
        }
    )
    y = rng.normal(size=300)
    frame.assign(y=y).to_csv(tmp_path / "d.csv", index=False)
    summary = json.loads(
        gputree_command("train d.csv --target y --categorical shop --decreasing price -o m.gtree --json").out
    )
    parameters = {"categorical_features": ["country", "code", "shop"], "monotonic_cst": {"price": -1}}
    expected = gputree.DecisionTreeRegressor(**parameters).fit(frame, y)
    assert summary["fingerprint"] == expected.fingerprint()
    rows = frame[frame["code"] == "7"]  # by themselves, these codes would be read as numbers
    rows.to_csv(tmp_path / "some.csv", index=False)
    assert (
        list(map(float, gputree_command("predict m.gtree some.csv").out.split()[1:]))
        == expected.predict(rows).tolist()
    )


def test_show_and_explain_offer_words_and_pictures(gputree_command, frame, tmp_path):
    gputree_command("train data.csv --target label --max-depth 2 -o m.gtree")
    model = gputree.load("m.gtree")
    assert gputree_command("show m.gtree --rules").out == f"{gputree.export_rules(model)}\n"
    assert f"{model.feature_importances_[0]:.1%}  age" in gputree_command("show m.gtree --importances").out
    explained = gputree_command("explain m.gtree data.csv --row 3 -o row.svg --style classic").out
    assert explained.splitlines()[0] == gputree.explain_rows(model, frame)[3]
    assert f"  age: {frame['age'][3]}" in explained
    for flags in ("-o tree.png", "-o tree.dot", "--importances -o bars.pdf"):
        gputree_command("show m.gtree", flags)
    starts = [(tmp_path / name).read_bytes()[:4] for name in ("row.svg", "tree.png", "tree.dot", "bars.pdf")]
    assert starts == [b"<?xm", b"\x89PNG", b"digr", b"%PDF"]


def test_adult_needs_no_preprocessing(gputree_command):
    run = gputree_command("train", real_table("adult"), "--target income --pruning cv --holdout 0.3 --json")
    summary = json.loads(run.out)
    assert summary["holdout_score"] >= 0.85
    assert summary["leaves"] < 150


def test_labels_that_look_alike_get_a_warning(gputree_command, tmp_path):
    (tmp_path / "d.csv").write_text("x,y\n1,yes\n2,no\n3,Yes.\n")
    assert "'Yes.', 'yes' in column 'y' look alike" in gputree_command("train d.csv --target y").err


def test_a_model_without_names_takes_columns_in_order(gputree_command, tmp_path):
    gputree.DecisionTreeRegressor().fit([[0, 0], [0, 1]], [5, -7]).save("m.gtree")
    (tmp_path / "named.csv").write_text("p,q\n0,1\n0,0\n")
    (tmp_path / "bare.csv").write_text("0.5,1\n0,0\n")
    assert gputree_command("predict m.gtree named.csv").out.split() == ['"prediction"', "-7", "5"]
    assert "must hold the columns' names" in gputree_command("predict m.gtree bare.csv").err


def test_doctor_says_why_a_back_end_is_unavailable(gputree_command):
    with mock.patch("gputree.backends.cuda.device.why_unusable", lambda: "no driver."):
        run = gputree_command("doctor")
    assert run.status == 0
    assert "cuda   unavailable: no driver.\ncpu    works" in run.out


@pytest.mark.usefixtures("cuda")
def test_doctor_checks_cuda_and_notices_a_back_end_that_disagrees(gputree_command):
    def statuses(run):
        return run.status, [finding["status"] for finding in json.loads(run.out)["backends"].values()]

    assert statuses(gputree_command("doctor --json")) == (0, ["works"] * 3)
    with mock.patch("gputree.backends.cpu.grower.xlog2x_table", lambda: np.zeros(9999)):
        assert statuses(gputree_command("doctor --json")) == (1, ["works", "broken", "works"])


def test_demo(gputree_command):
    output = gputree_command("demo --rows 20000").out
    scores = [float(line.split()[2]) for line in output.splitlines() if "Held-out accuracy" in line]
    assert scores[0] > 0.9
    assert scores[1] > 0.65
    assert "|--- worst" in output


def test_help_loads_no_numerical_library():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "gputree", "--help"], capture_output=True, text=True
    )
    assert "train" in run.stdout
    assert "numpy" not in run.stderr


def test_covertype_scores_as_an_exact_tree_does(gputree_command):
    data = real_table("covertype")
    summary = json.loads(
        gputree_command("train", data, "--target Cover_Type --holdout 0.2 -o cover.gtree --json").out
    )
    assert summary["holdout_score"] >= 0.935
    gputree_command("predict cover.gtree", data, "--keep Cover_Type -o out.csv")
    predicted = pd.read_csv("out.csv")
    assert (predicted["prediction"] == predicted["Cover_Type"]).mean() == pytest.approx(
        0.8 + 0.2 * summary["holdout_score"]
    )
