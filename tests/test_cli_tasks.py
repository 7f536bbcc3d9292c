"""Groups, several targets and quantiles, ranking and survival, through the commands and through `scan`."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import gputree
from gputree import (
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    GradientBoostingSurvival,
)
from tests.support import cut_searches_short

RNG = np.random.default_rng(0)
N_ROWS = 240
X = pd.DataFrame({"size": RNG.normal(size=N_ROWS).round(2), "town": RNG.choice(["Ulm", "Bonn"], N_ROWS)})
SIGNAL = X["size"] + (X["town"] == "Ulm") + RNG.normal(size=N_ROWS) / 2
KNOWN = pd.DataFrame(
    {
        "price": SIGNAL.round(2),
        "rent": (5 - 2 * SIGNAL).round(2),
        "sold": np.where(SIGNAL > 0, "yes", "no"),
        "let": np.where(X["size"] < 0.5, "yes", "no"),
        "grade": SIGNAL.clip(0, 3).round().astype(int),
        "days": np.ceil(100 * np.exp(-SIGNAL)),
        "died": RNG.random(N_ROWS) < 0.7,
        "query": [f"q{number}" for number in RNG.integers(0, 30, N_ROWS)],
        "share": RNG.integers(1, 4, N_ROWS),
        "start": RNG.normal(size=N_ROWS).round(1),
    }
)
SAME = {"n_estimators": 4, "max_depth": 2, "backend": "numpy"}
BOOST = "--model boosting --n-estimators 4 --max-depth 2 --backend numpy"
# The estimator, the flags that are no roles, and the roles.
TASKS = {
    "targets": (GradientBoostingRegressor(**SAME), "", {"target": ["price", "rent"], "weight": "share"}),
    "labels": (GradientBoostingClassifier(**SAME), "", {"target": ["sold", "let"]}),
    "quantiles": (
        GradientBoostingRegressor(loss="quantile", quantile=[0.1, 0.9], **SAME),
        "--loss quantile --quantile 0.1 --quantile 0.9",
        {"target": ["price"]},
    ),
    "ranking": (
        GradientBoostingRanker(top=3, **SAME),
        "--task ranking --top 3",
        {"target": ["grade"], "groups": "query"},
    ),
    "survival": (
        GradientBoostingSurvival(**SAME),
        "",
        {"target": ["days"], "event": "died", "offset": "start"},
    ),
    "groups": (
        GradientBoostingClassifier(early_stopping=True, **SAME),
        "--early-stopping",
        {"target": ["sold"], "groups": "query"},
    ),
}


def named_in(roles):
    return [(role, name) for role, names in roles.items() for name in np.ravel(names).tolist()]


def write(roles, path, rows=slice(None)):
    """With a first row that lacks all but its features, and is left out."""
    table = X.join(KNOWN[[name for _, name in named_in(roles)]])[rows]
    pd.concat([X[:1], table.astype(object)]).to_csv(path, index=False)


def arguments_of(roles, rows=slice(None), suffix=""):
    names = [roles["event"], *roles["target"]] if "event" in roles else roles["target"]
    arguments = {"X": X[rows], "y": KNOWN[rows][names].squeeze(axis=1)}
    for role, keyword in {"weight": "sample_weight", "offset": "offset", "groups": "groups"}.items():
        arguments |= {keyword: KNOWN[rows][roles[role]]} if role in roles else {}
    return {name + suffix: value for name, value in arguments.items()}


def train(gputree_command, task, more=""):
    _, flags, roles = TASKS[task]
    write(roles, "a.csv")
    named = " ".join(f"--{role} {name}" for role, name in named_in(roles))
    run = gputree_command("train a.csv -o model", BOOST, flags, named, more)
    assert run.status == 0, run.err
    return run.out


def printed(run):
    assert run.status == 0, run.err
    return pd.read_csv(io.StringIO(run.out))


@pytest.mark.filterwarnings("ignore:Leaving out 1 of")
@pytest.mark.parametrize("task", TASKS)
def test_the_commands_and_a_scan_give_the_model_of_the_frame(gputree_command, task):
    twin, _, roles = TASKS[task]
    summary = json.loads(train(gputree_command, task, "--json"))
    from_scan = twin.fit(gputree.scan("a.csv", **roles)).fingerprint()
    assert summary["fingerprint"] == from_scan == twin.fit(**arguments_of(roles)).fingerprint()

    X.join(KNOWN).to_parquet("b.parquet")
    expected = twin.predict(X, *[KNOWN["start"]] * ("offset" in roles))
    found = printed(gputree_command("predict model b.parquet"))
    assert found.to_numpy().ravel().tolist() == pytest.approx(expected.ravel().tolist())
    assert np.array_equal(twin.predict(gputree.scan("b.parquet", **roles)), expected)
    weight = "--weight share" * ("weight" in roles)
    scores = json.loads(gputree_command("evaluate model b.parquet --json", weight).out)
    assert summary["train"].items() <= scores.items()
    for command in (
        "evaluate model a.csv",
        "explain model b.parquet --row 3",
        "show model",
        "show model --tree 1",
        "export model -o model.sql",
        "show model -o report.html --data a.csv",
    ):
        run = gputree_command(command)
        assert run.status == 0, run.err
    assert "town" in Path("model.sql").read_text()


@pytest.mark.parametrize("task", TASKS)
def test_a_holdout_a_validation_file_and_a_warm_start(gputree_command, task):
    twin, _, roles = TASKS[task]
    assert "Held-out" in train(gputree_command, task, "--holdout 0.25")
    run = gputree_command("train a.csv --warm-start model --n-estimators 6 --backend numpy --json")
    assert run.status == 0, run.err
    whole = json.loads(train(gputree_command, task, "--holdout 0.25 --n-estimators 6 --json"))
    assert task == "groups" or json.loads(run.out)["holdout"] == whole["holdout"]  # that one stops early

    write(roles, "later.csv", rows := slice(100, None))
    summary = json.loads(train(gputree_command, task, "--validation later.csv --json"))
    validation = arguments_of(roles if task != "groups" else {"target": ["sold"]}, rows, "_val")
    twin.fit(**arguments_of(roles), **validation)
    assert summary["validation_score"] == twin.validation_score_[twin.n_estimators_]


def test_the_flags_that_an_automatic_fit_of_quantiles_prints_fit_it_again(gputree_command, monkeypatch):
    cut_searches_short(monkeypatch)
    X.assign(y=SIGNAL).to_csv("a.csv", index=False)
    command = f"train a.csv --target y --model boosting --backend numpy {TASKS['quantiles'][1]}"
    chosen = gputree_command(command, "-o model").out.split("Chosen: ")[1].splitlines()[0]
    assert chosen.count("--quantile-margin") == 2
    again = json.loads(gputree_command(command, chosen, "--json").out)
    assert again["fingerprint"] == gputree.load("model").fingerprint()


def test_a_holdout_parts_no_group(gputree_command):
    """Each customer has a label of its own, which only a model that has seen the customer can know."""
    customer = RNG.permutation(np.arange(600) // 10)
    table = pd.DataFrame({"x": customer / 2, "customer": customer, "y": RNG.integers(0, 2, 60)[customer]})
    table.to_csv("a.csv", index=False)
    command = f"train a.csv --target y --holdout 0.3 {BOOST} --max-depth 9 --min-samples-leaf 1 --json"
    grouped, mixed = (
        json.loads(gputree_command(command, "--learning-rate 1", flag, "customer").out)["holdout"]
        for flag in ("--groups", "--drop")
    )
    assert grouped["rows"] % 10 == 0
    assert grouped["accuracy"] < 0.75 < 0.95 < mixed["accuracy"]


def test_scores_and_columns_of_the_new_tasks(gputree_command):
    train(gputree_command, "ranking")
    scores = KNOWN.assign(score=gputree.load("model").predict(X))
    queries = [own for _, own in scores.groupby("query")]
    ndcg = np.mean([metrics.ndcg_score([own["grade"]], [own["score"]], k=3) for own in queries])
    assert json.loads(gputree_command("evaluate model a.csv --json").out)["ndcg"] == pytest.approx(ndcg)

    train(gputree_command, "targets")
    X.assign(A=KNOWN["price"], RENT=KNOWN["rent"], price=KNOWN["price"]).to_csv("b.csv", index=False)
    for flags in ("", "--target A --target rent", "--target Rent --target price"):
        scores = json.loads(gputree_command("evaluate model b.csv --json", flags).out)
        assert scores["r2"] == pytest.approx(gputree.load("model").score(X, KNOWN[["price", "rent"]]))

    train(gputree_command, "labels")
    found = printed(gputree_command("predict model a.csv --proba"))
    assert list(found) == ["prediction_sold", "prediction_let", "probability_sold", "probability_let"]
    assert ((found["probability_let"] > 0.5) == (found["prediction_let"] == "yes")).all()

    train(gputree_command, "survival")
    X.assign(start=0).to_csv("b.csv", index=False)
    found = printed(gputree_command("predict model b.csv --at-time 30 --at-time 365.5"))
    expected = gputree.load("model").predict_survival_function(X, [30, 365.5], np.zeros(N_ROWS))
    assert found[["survival_30", "survival_365.5"]].to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--target COLUMN"),
        ("--target price --target rent --model forest", "A second --target needs --model boosting"),
        ("--target price --target price", "'price' cannot also be the --target"),
        ("--target price --groups query", "--groups needs --model boosting"),
        ("--target grade --task ranking", "needs --groups"),
        ("--target grade --task ranking --groups query --model tree", "needs --model boosting"),
        ("--target grade --model boosting --top 3", "--top needs a ranking"),
        ("--target days --event died --task regression", "goes with no other --task"),
        ("--target days --target price --event died", "--event goes with one --target"),
        ("--target days --event sold", "such as 1 and 0 for yes and no"),
        ("--target days --event grade", "'grade'"),
        ("--target price --event died", "negative time"),
        ("--target price --model boosting --groups gaps", "Column 'gaps' contains NaN"),
    ],
)
def test_a_mistake_gets_one_message(gputree_command, flags, message):
    X.join(KNOWN).assign(gaps=KNOWN["query"].mask(SIGNAL > 1)).to_csv("a.csv", index=False)
    run = gputree_command("train a.csv --backend numpy", flags)
    assert run.status == 2
    assert message in run.err.split("Error: ")[1]


def test_a_role_is_not_given_twice_or_to_a_model_without_it(tmp_path):
    X.join(KNOWN[["price", "share"]]).to_csv(path := tmp_path / "a.csv", index=False)
    with pytest.raises(ValueError, match="cannot be passed as well"):
        gputree.DecisionTreeRegressor().fit(gputree.scan(path, "price", weight="share"), None, KNOWN["share"])
    with pytest.raises(ValueError, match="Only a booster"):
        gputree.DecisionTreeRegressor().fit(gputree.scan(path, "price", groups="share"))
    with pytest.raises(ValueError, match="Only GradientBoostingSurvival"):
        GradientBoostingRegressor(**SAME).fit(gputree.scan(path, "price", event="share"))


@pytest.mark.parametrize("marker", [-999, [-999.0], "-999"])
def test_a_scans_marker_may_be_a_number(tmp_path, marker):
    (path := tmp_path / "a.csv").write_text("x,y\n1,a\n2,b\n-999,b\n")
    model = gputree.DecisionTreeClassifier().fit(gputree.scan(path, "y", na_value=marker))
    assert (model.get_n_leaves(), model.predict({"x": -5}).tolist()) == (2, ["a"])
