"""The commands, as a user runs them."""

import csv
import io
import json
import subprocess
import sys
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import gputree
from tests.support import noisy_table, real_table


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
    assert (summary["fingerprint"], summary["train"]["rows"]) == (expected.fingerprint(), 200)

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
    _, total, *contributions = gputree_command("explain m.gtree data.csv --row 3").out.splitlines()
    usual, reached = (float(word.rstrip(",:")) for word in total.split() if word[-2:-1].isdigit())
    assert usual + sum(float(line.split()[0]) for line in contributions) == pytest.approx(reached, abs=0.005)


def test_evaluate_gives_scikit_learns_scores(gputree_command, frame):
    gputree_command("train data.csv --target label --max-depth 3 -o classes.gtree")
    scores, model = (
        json.loads(gputree_command("evaluate classes.gtree data.csv --json").out),
        gputree.load("classes.gtree"),
    )
    y, predicted, stay = frame["label"], model.predict(frame), model.predict_proba(frame)[:, 1]
    assert scores["confusion_matrix"] == metrics.confusion_matrix(y, predicted).tolist()
    ks = stats.ks_2samp(stay[y == "go"], stay[y == "stay"]).statistic
    assert [scores[name] for name in ("accuracy", "auc", "ks", "log_loss")] == pytest.approx(
        [metrics.accuracy_score(y, predicted), metrics.roc_auc_score(y, stay), ks, metrics.log_loss(y, stay)]
    )
    frame.assign(label=np.resize(["go", "new"], 200)).to_csv("other.csv", index=False)
    run = gputree_command("evaluate classes.gtree other.csv")
    assert "'new', which the model never predicts" in run.err
    assert run.out.splitlines()[-2].split() == ["stay", "0", "0", "0"]

    known = frame.dropna(subset="size")
    model = gputree.DecisionTreeRegressor(max_depth=2).fit(known[["age", "debt"]], known["size"])
    model.save("quantity.gtree")
    scores = json.loads(gputree_command("evaluate quantity.gtree data.parquet --json").out)
    errors = known["size"] - model.predict(known)
    assert [scores[name] for name in ("rows", "rmse", "mae", "r2")] == pytest.approx(
        [len(known), np.sqrt(np.mean(errors**2)), errors.abs().mean(), model.score(known, known["size"])]
    )


def test_train_reports_columns_identifiers_and_the_baseline(gputree_command, frame):
    more = {
        "CustomerID": np.random.default_rng(0).permutation(999)[:200],
        "mail": [f"{n}@x" for n in range(200)],
    }
    frame.assign(**more, zip=np.resize(["01067", "80331"], 200)).to_csv("d.csv")
    run = gputree_command("train d.csv --target label --holdout 0.5")
    report = {
        line.split("  ")[1]: line.split("  ")[-1].strip() for line in run.err.splitlines() if line[0] == " "
    }
    assert [name for name in report if "identifier" in report[name]] == [
        "(unnamed column 1)",
        "CustomerID",
        "mail",
    ]
    assert report["age"] == f"number, {frame['age'].isna().sum()} missing"
    assert "2 categories (codes, such as '01067'" in report["zip"]
    assert "Choosing classification" in run.err
    assert "(always the commonest class: 0." in run.out.split("Held-out accuracy")[1].splitlines()[0]
    summary = json.loads(gputree_command("train d.csv --target label --use mail --numeric zip --json").out)
    assert (summary["columns"]["mail"], summary["columns"]["zip"]) == ("category", "number")
    assert summary["train"]["baseline_accuracy"] == frame["label"].value_counts(normalize=True).max()


def test_predict_keeps_rows_without_values_and_names_unseen_ones(gputree_command, tmp_path):
    table = pd.DataFrame({"colour": [" red", " blue", None], "size": [1, 1, 1]})
    gputree.DecisionTreeRegressor().fit(table, [1, 2, 3]).save("m.gtree")
    (tmp_path / "d.csv").write_text("SIZE,Colour\n1,blue\n,\n\n1,pink\n1,red\n,\n")
    run = gputree_command("predict m.gtree d.csv")
    assert run.out.split()[1:] == ["2", "3", "3", "1"]
    assert "holds 'pink', which training never saw" in run.err


@pytest.mark.parametrize("holdout", [0, 0.25])
def test_rows_of_weight_0_count_as_absent(gputree_command, holdout):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=200), "w": rng.integers(0, 3, 200)})
    table["y"] = np.where(np.arange(200) % 9, table["x"] + rng.normal(size=200) > 0, np.nan)
    table.to_csv("all.csv", index=False)
    table[table["w"] > 0].to_csv("some.csv", index=False)
    flags = f"--target y --weight w --max-depth 2 --holdout {holdout} --json"
    runs = [gputree_command("train", name, flags) for name in ("all.csv", "some.csv")]
    with_zeros, without = (json.loads(run.out) | {"seconds": 0} for run in runs)
    assert with_zeros == without
    assert f"Left out {(table.dropna()['w'] == 0).sum()} of 177 rows, whose weight is 0." in runs[0].err
    assert "weight is 0" not in runs[1].err


def test_explain_prints_a_date_without_a_time(gputree_command):
    pd.DataFrame({"day": ["30.01.2021", "30.06.2021"], "y": ["a", "b"]}).to_csv("d.csv", index=False)
    gputree_command("train d.csv --target y --max-depth 1 -o m.gtree")
    assert gputree_command("explain m.gtree d.csv --row 0").out.endswith("  day: 2021-01-30\n")


def test_titanic_becomes_a_report_and_a_query(gputree_command, tmp_path):
    duckdb = pytest.importorskip("duckdb")
    pd.read_parquet(real_table("titanic")).to_csv("titanic.csv", index=False)
    run = gputree_command("train titanic.csv --target survived --pruning cv --holdout 0.3 -o m.gtree --json")
    assert json.loads(run.out)["holdout"]["accuracy"] > 0.75
    assert not {"PassengerId", "Name", "Ticket", "Cabin"} & set(json.loads(run.out)["columns"])
    gputree_command("show m.gtree -o report.html")
    assert "What predicts Survived" in (tmp_path / "report.html").read_text()
    gputree_command("export m.gtree -o q.sql --table titanic --keep PassengerId")
    rows = duckdb.sql(
        "CREATE TABLE titanic AS FROM 'titanic.csv';" + (tmp_path / "q.sql").read_text()
    ).fetchall()
    expected = (
        gputree_command("predict m.gtree titanic.csv --keep PassengerId").out.replace('"', "").split()[1:]
    )
    assert [f"{row[0]},{row[1]}" for row in rows] == expected


def test_held_out_rows_take_no_part_in_training(gputree_command, frame):
    summary = json.loads(
        gputree_command("train data.csv --target label --holdout 0.3 --pruning none -o m.gtree --json").out
    )
    assert (
        summary["train"]["rows"],
        summary["holdout"]["rows"],
        gputree.load("m.gtree").tree_.n_node_samples[0],
    ) == (140, 60, 140)
    assert summary["holdout"]["accuracy"] < 0.9 < summary["train"]["accuracy"]


@pytest.mark.parametrize(
    ("target", "flags", "task"),
    [("size", "", "regression"), ("debt", "", "classification"), ("debt", "--task regression", "regression")],
)
def test_the_task_follows_from_the_target(gputree_command, frame, target, flags, task):
    run = gputree_command("train data.csv --drop label --target", target, flags)
    assert f"Task: {task} of {target}" in run.out
    assert f"Leaving out {frame[target].isna().sum()} of 200 rows" in run.err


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
        ("predict m.gtree data.csv -o out.XLSX", "writes CSV or Parquet"),
        ("predict m.gtree data.csv -o out.csv.gz", "writes CSV or Parquet"),
        ("predict data.csv m.gtree", "not a gputree model"),
        ("show .", "Is a directory"),
        ("show m.gtree -o tree.gif", "must end in .svg"),
        ("show m.gtree --rules -o tree.png", "goes with no other option"),
        ("explain m.gtree data.csv --row 200", "rows 0 to 199"),
        ("train data.csv --target label --learning-rate 0.3", "needs --model boosting, not tree"),
        ("train data.csv --target label --model forest --pruning cv", "needs --model tree"),
        ("export m.gtree -o model.pmml", "must end in .sql or .onnx"),
        ("export m.gtree -o q.sql --dialect oracle", "'duckdb' or 'sqlite' or 'postgres'"),
        ("evaluate m.gtree data.csv --target label", "holds text"),
        ("predict m.gtree data.csv --ragged-rows skip", "a row for every row"),
        ("predict m.gtree data.csv --decimal dot", "point or comma"),
        ("show m.gtree --tree 1", "from 0 to 0"),
        ("train data.csv --target size --increasing label", "categories have no order"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(gputree_command, frame, tmp_path, command, message):
    gputree_command("train data.csv --target size --drop label -o m.gtree")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with mock.patch("gputree.backends.cuda.opening.why_unusable", lambda near=None: "no driver."):
        run = gputree_command(command)
    assert (run.status, run.out) == (2, "")
    assert message in run.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_labels_stay_text_and_never_become_formulas(gputree_command, tmp_path):
    (tmp_path / "d.csv").write_text("id,x,y\n007,1,=1+1\n-5,2,@home\n-x,3,NA\n")
    gputree_command("train d.csv --target y --drop id --pruning none -o m.gtree")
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
        gputree_command(
            "train d.csv --target y --categorical shop --decreasing price -o m.gtree --json", "--pruning none"
        ).out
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
    assert summary["holdout"]["accuracy"] >= 0.85
    assert summary["leaves"] < 150


def test_labels_that_look_alike_get_a_warning(gputree_command, tmp_path):
    (tmp_path / "d.csv").write_text("x,y\n1,yes\n2,no\n3,Yes.\n")
    assert "'Yes.', 'yes' in column 'y' look alike" in gputree_command("train d.csv --target y").err


def test_a_word_for_missing_among_categories_gets_a_warning(gputree_command, tmp_path):
    (tmp_path / "d.csv").write_text("sex,y\nmale,a\nNA,b\n")
    assert "'NA' counts as a value of 'sex'" in gputree_command("train d.csv --target y").err
    assert "Warning" not in gputree_command("train d.csv --target y --na-value NA").err


def test_a_model_without_names_takes_columns_in_order(gputree_command, tmp_path):
    gputree.DecisionTreeRegressor().fit([[0, 0], [0, 1]], [5, -7]).save("m.gtree")
    (tmp_path / "named.csv").write_text("p,q\n0,1\n0,0\n")
    (tmp_path / "bare.csv").write_text("0.5,1\n0,0\n")
    assert gputree_command("predict m.gtree named.csv").out.split() == ['"prediction"', "-7", "5"]
    assert "must hold the columns' names" in gputree_command("predict m.gtree bare.csv").err


def test_doctor_says_why_a_back_end_is_unavailable(gputree_command):
    with mock.patch("gputree.backends.cuda.opening.why_unusable", lambda near=None: "no driver."):
        run = gputree_command("doctor")
    assert run.status == 0
    assert "cuda   unavailable: no driver.\ncpu    works" in run.out


@pytest.mark.usefixtures("cuda")
def test_doctor_checks_cuda_and_notices_a_back_end_that_disagrees(gputree_command):
    def statuses(run):
        return run.status, [finding["status"] for finding in json.loads(run.out)["backends"].values()]

    assert statuses(gputree_command("doctor --json")) == (0, ["works"] * 3)
    with mock.patch("gputree.backends.cpu.grow.workspace.xlog2x_table", lambda: np.zeros(9999)):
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
        gputree_command(
            "train", data, "--target Cover_Type --holdout 0.2 --pruning none -o cover.gtree --json"
        ).out
    )
    assert summary["holdout"]["accuracy"] >= 0.935
    gputree_command("predict cover.gtree", data, "--keep Cover_Type -o out.csv")
    predicted = pd.read_csv("out.csv")
    assert (predicted["prediction"] == predicted["Cover_Type"]).mean() == pytest.approx(
        0.8 + 0.2 * summary["holdout"]["accuracy"]
    )


@pytest.mark.parametrize(
    "cells", [[True, False], pd.to_datetime(["2024-01-01", "2024-01-02"]), [0.5, np.nan]]
)
def test_typed_categories_that_training_saw_get_no_notice(gputree_command, cells):
    table = pd.DataFrame({"x": cells, "y": ["a", "b"]})
    table.to_parquet("d.parquet")
    table.to_csv("d.csv", index=False)
    gputree_command("train d.parquet --target y --categorical x --pruning none -o m.gtree")
    for data in ("d.parquet", "d.csv"):
        run = gputree_command("predict m.gtree", data)
        assert (run.out.split()[1:], run.err) == (['"a"', '"b"'], "")


def test_a_flag_without_effect_gets_a_notice(gputree_command, frame):
    run = gputree_command("train data.csv --target label --categorical age --numeric AGE -o m.gtree")
    assert "Ignoring --numeric for 'age', which is also --categorical" in run.err
    run = gputree_command("show m.gtree -o r.html --max-depth 0 --importances")
    assert (run.status, "Ignoring --max-depth and --importances" in run.err) == (0, True)
    assert "Ignoring --max-depth" in gputree_command("show m.gtree --importances --max-depth 1").err
    assert "Ignoring" not in gputree_command("show m.gtree -o r.html").err


@pytest.mark.parametrize("category", [DeprecationWarning, FutureWarning, UserWarning])
def test_other_libraries_deprecations_stay_off_the_terminal(gputree_command, monkeypatch, category):
    monkeypatch.setattr("gputree.cli.app.app", lambda **_: sys.exit(warnings.warn("Soon.", category, 1)))
    assert gputree_command().err == ("Warning: Soon.\n" if category is UserWarning else "")


def test_a_tree_without_a_limit_is_pruned_and_beats_the_baseline_on_churn(gputree_command):
    rng = np.random.default_rng(0)
    churn = pd.DataFrame(rng.integers(0, 72, (1500, 4)), columns=["months", "fee", "calls", "age"])
    churn["plan"] = rng.choice(["monthly", "yearly"], len(churn))
    risk = np.where((churn["plan"] == "monthly") & (churn["months"] < 20), 0.7, 0.15)
    churn.assign(left=np.where(rng.random(len(churn)) < risk, "yes", "no")).to_csv("churn.csv", index=False)

    def train(flags=""):
        return json.loads(gputree_command("train churn.csv --target left --holdout 0.3 --json", flags).out)

    pruned, whole = train(), train("--pruning none")
    assert (
        whole["holdout"]["accuracy"] < pruned["holdout"]["baseline_accuracy"] < pruned["holdout"]["accuracy"]
    )
    assert (pruned["pruning"], pruned["leaves"], whole["train"]["accuracy"]) == ("cv", 3, 1)
    assert train("--max-depth 4")["pruning"] is None
