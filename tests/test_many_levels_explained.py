"""Words, pictures, SHAP and exports of columns that are split by their statistics, and of vector leaves."""

import re
import sqlite3
from contextlib import closing
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.calibration import CalibratedClassifierCV

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor, GradientBoostingClassifier
from tests import databases
from tests.shapley import sums_over_subsets
from tests.test_exports import as_table, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:.*training never saw")


def random_rows(seed, n_rows, n_shops):
    """Shop 0 is the commonest."""
    rng = np.random.default_rng(seed)
    shop, code = (n_shops * rng.random(n_rows) ** 2).astype(int), rng.integers(0, n_shops // 15, n_rows)
    kind, x = rng.integers(0, 4, n_rows), rng.normal(size=n_rows).round(1)
    frame = pd.DataFrame(
        {"shop": [f"s{own}" for own in shop], "x": x, "code": code, "kind": np.array(list("abcd"))[kind]}
    )
    signal = shop % 3 + code % 2 + (kind == 1) + x / 2 + rng.normal(size=n_rows) / 4
    return frame.mask(rng.random(frame.shape) < 0.05), signal


X, SIGNAL = random_rows(0, 3000, 600)
THREE = np.digitize(SIGNAL, [1, 2.2])
KNOWN = {name: set(X[name].dropna()) for name in X}
LATER = random_rows(1, 200, 750)[0]  # also with unseen shops and codes
COMMON = {"categorical_features": ["shop", "code", "kind"], "max_categories": 8, "backend": "numpy"}
FEW = {"n_estimators": 3, "max_depth": 3, "random_state": 0} | COMMON


@cache
def models():
    return {
        "tree": DecisionTreeClassifier(max_depth=5, **COMMON).fit(X, THREE),
        "regression": DecisionTreeRegressor(max_depth=5, **COMMON).fit(X, SIGNAL),
        "forest": gputree.RandomForestClassifier(**FEW | {"max_depth": 5}).fit(X, THREE),
        "by class": GradientBoostingClassifier(vector_leaves=False, **FEW).fit(X, THREE),
        "vectors": GradientBoostingClassifier(vector_leaves=True, **FEW).fit(X, THREE),
    }


def meets(condition, rows):
    cells = rows[condition.feature].to_numpy()
    if condition.categories is not None:
        known, admitted = KNOWN[condition.feature], set(condition.categories)
        return np.array([own in admitted if own in known else condition.missing for own in cells])
    low = -np.inf if condition.above is None else condition.above
    high = np.inf if condition.at_most is None else condition.at_most
    return np.where(
        np.isnan(cells),
        condition.missing,
        (cells > low) & (cells <= high) & ~np.bool_(condition.only_missing),
    )


def trees_of(model):
    members = getattr(model, "estimators_", [model])
    return [tree for part in members for tree in (part if hasattr(part, "shape") else [part])]


@pytest.mark.parametrize("name", ["tree", "regression", "forest", "vectors"])
def test_rules_route_as_predict_does(name):
    for tree in trees_of(models()[name])[:3]:
        leaves = tree.apply(LATER)
        for rule in gputree.export_rules(tree):
            is_met = np.all([meets(own, LATER) for own in rule.conditions], axis=0)
            assert np.array_equal(is_met, leaves == rule.leaf)


def test_a_long_set_is_shortened_to_its_commonest_levels():
    model = DecisionTreeRegressor(max_depth=1, **COMMON).fit(X, X["shop"].str[-1] > "3")
    rule = max(gputree.export_rules(model), key=lambda own: -own.conditions[0].missing)
    [condition], n_rows = rule.conditions, X["shop"].value_counts()
    listed, n_more = re.fullmatch(r"shop in \{(.*) and (\d+) more\}", str(condition)).groups()
    assert len(condition.categories) == 10 + int(n_more) > 255
    counts = n_rows[re.findall(r"s\d+", listed)].tolist()  # which the model has rounded
    assert counts == pytest.approx(n_rows[list(condition.categories)].nlargest(10).tolist(), rel=0.2)
    for text in (gputree.export_text(model), gputree.export_graphviz(model), *gputree.explain_rows(model, X)):
        assert "shop" in text
        assert len(re.findall(r"'s\d+'", text)) <= 255 * 2


def test_counts_are_those_of_apply_and_no_share_is_called_weighted():
    model = models()["tree"]
    leaves = model.apply(X)
    for rule in gputree.export_rules(model):
        own = THREE[leaves == rule.leaf]
        assert (rule.support, rule.n_correct) == (len(own), np.count_nonzero(own == rule.prediction))
    page = gputree.export_html(model)
    assert f"right class for {model.score(X, THREE):.1%}" in page
    for text in (gputree.export_text(model), page):
        assert ("out of fold" in text, "; weighted" in text) == (True, False)


def test_pictures_name_the_users_columns():
    model = models()["tree"]
    texts = [own.get_text() for own in gputree.plot_tree(model, max_depth=2, highlight=LATER[:1]).texts]
    assert any("shop" in text for text in texts)
    labels = gputree.plot_importances(models()["vectors"]).get_yticklabels()
    assert sorted(own.get_text() for own in labels) == sorted(X.columns)
    ax = gputree.plot_regions(models()["regression"], X, features=["shop", "kind"])
    shops = [own.get_text() for own in ax.get_xticklabels()]
    assert (len(shops), shops[0]) == (30, "s0")
    rows = pd.DataFrame({"shop": shops, "x": X["x"].median(), "code": X["code"].mode()[0], "kind": "a"})
    assert ax.collections[0].get_array()[0].tolist() == models()["regression"].predict(rows).tolist()


def test_importances_are_the_gains_of_the_users_columns():
    gains = np.zeros(4)
    for nodes in (tree.tree_ for tree in trees_of(models()["vectors"])):
        for node in np.flatnonzero(nodes.children_left >= 0):
            for child in (nodes.children_left[node], nodes.children_right[node]):
                step = (nodes.value[child] - nodes.value[node]).item()
                gains[nodes.feature[node]] += nodes.weighted_n_node_samples[child] * step**2
    assert models()["vectors"].feature_importances_ == pytest.approx(gains / gains.sum())


def shapley_sums(tree, rows, is_step):
    """Over all subsets of the user's columns."""
    nodes, names = tree.tree_, list(rows.columns)
    weight = nodes.n_node_samples if is_step else nodes.weighted_n_node_samples
    parent = {child: node for node in range(nodes.node_count)
              for child in (nodes.children_left[node], nodes.children_right[node])}  # fmt: skip
    leaves = []
    for rule in gputree.export_rules(tree):
        met, shares, node = np.ones((len(names), len(rows))), np.ones(len(names)), rule.leaf
        for condition in rule.conditions:
            met[names.index(condition.feature)] = meets(condition, rows)
        while node:
            shares[nodes.feature[parent[node]]] *= weight[node] / weight[parent[node]]
            node = parent[node]
        leaves.append((met, shares[:, None], nodes.value[rule.leaf, 0]))

    def worth(known):
        is_known = np.isin(range(len(names)), list(known))[:, None]
        return sum(
            np.outer(np.where(is_known, met, shares).prod(axis=0), value) for met, shares, value in leaves
        )

    return sums_over_subsets(worth, len(names))


@pytest.mark.parametrize("name", ["tree", "forest", "vectors"])
def test_a_columns_statistics_are_one_player_in_shap(name):
    model, rows = models()[name], LATER[:40]
    by_tree = [shapley_sums(tree, rows, name == "vectors") for tree in trees_of(model)[:9]]
    values, base = gputree.shap_values(model, rows)
    for ours, each in zip(
        (values, gputree.shap_interaction_values(model, rows)), zip(*by_tree, strict=True), strict=True
    ):
        if name == "vectors":  # a round has a tree for each class
            expected = sum(np.concatenate(each[first : first + 3], axis=-1) for first in (0, 3, 6))
        else:
            expected = np.mean(each, axis=0)
        assert ours == pytest.approx(expected, abs=1e-12)
    scores = model.decision_function(rows) if name == "vectors" else model.predict_proba(rows)
    assert values.sum(axis=1) + base == pytest.approx(scores)


def test_the_exports_route_as_predict_does(engine):
    assert_same(engine, models().values(), pa.Table.from_pandas(LATER))


def test_an_export_holds_a_level_once_and_only_if_a_split_tells_it_from_unseen_ones():
    calibrated = CalibratedClassifierCV(GradientBoostingClassifier(**FEW), cv=2).fit(X, THREE)
    assert gputree.export_sql(calibrated, "t").count("'s0'") == 1
    model = DecisionTreeRegressor(max_depth=1, **COMMON).fit(X, X["shop"].str[-1] > "7")
    [named] = [
        own.conditions[0].categories for own in gputree.export_rules(model) if not own.conditions[0].missing
    ]
    pytest.importorskip("onnx")
    for text in (gputree.export_sql(model, "t"), str(gputree.export_onnx(model))):
        assert sorted(re.findall(r"""['"](s\d+)['"]""", text)) == list(named)
    with pytest.raises(ValueError, match="unlike 'shop', 'code', 'kind'"):
        gputree.to_sklearn(model)


@pytest.fixture(params=["duckdb", "sqlite", "postgres"])
def walked(request, monkeypatch):
    """The results of a query that walks through arrays, however small the model."""
    monkeypatch.setattr("gputree.export.sql.MAX_QUICK_CASES", 0)
    server = [request.getfixturevalue("postgres")] if request.param == "postgres" else []

    def results(model, table, **options):
        query = gputree.export_sql(model, databases.TABLE, request.param, keep=["row"], **options)
        assert "walk_0" in query
        numbered = table.append_column("row", [np.arange(len(table))])
        with getattr(databases, f"in_{request.param}")(numbered, *server) as run:
            found = run(query)
        names = [name for name in found if name.startswith("probability_")] or ["prediction"]
        return np.array([found[name] for name in names]).T[np.argsort(found["row"])].squeeze()

    return results


@cache
def walked_classifiers():
    """The last has sets of over 32 bins."""
    calibrated = CalibratedClassifierCV(GradientBoostingClassifier(**FEW), cv=2).fit(X, SIGNAL > 2)
    subsets = gputree.ExtraTreesClassifier(
        **FEW | {"max_categories": 100, "max_depth": 24, "n_estimators": 1}
    )
    return [*list(models().values())[2:], calibrated, subsets.fit(X[:600], THREE[:600])]


def test_a_walk_gives_the_probabilities(walked):
    for model in walked_classifiers():
        found = walked(model, pa.Table.from_pandas(LATER))
        np.testing.assert_allclose(found, model.predict_proba(LATER), 1e-11, 1e-14)


@pytest.mark.parametrize("min_split_gain", [0, 1e9], ids=["splits", "lone leaves"])
def test_a_walk_on_thresholds_and_with_an_offset(walked, min_split_gain):
    rng = np.random.default_rng(0)
    cells = rng.choice([-np.inf, -1e300, 0, 1e-310, *rng.normal(size=150), np.inf, *[np.nan] * 9], (500, 2))
    model = gputree.GradientBoostingRegressor(
        n_estimators=33,
        max_depth=3,
        learning_rate=1,
        min_samples_leaf=1,
        min_split_gain=min_split_gain,
        backend="numpy",
    ).fit(as_table(cells), rng.normal(size=500) + 3 * np.isnan(cells[:, 0]))
    on = np.concatenate([tree.tree_.threshold for tree in trees_of(model)])
    values = np.unique([*on, *np.nextafter(on, np.inf), *cells.ravel()])
    table, offset = as_table(np.column_stack([values, rng.permutation(values)])), rng.random(len(values))
    found = walked(model, table.append_column("years", [offset]), offset="years")
    np.testing.assert_allclose(found, model.predict(table, offset), 0, 1e-12)


def test_columns_may_have_the_names_that_a_query_uses(walked):
    names = {"shop": "col0", "x": "bound", "code": "column1", "kind": "node"}
    model = GradientBoostingClassifier(**FEW | {"categorical_features": ["col0", "column1", "node"]})
    later = pa.Table.from_pandas(LATER.rename(columns=names))
    model.fit(X[:600].rename(columns=names), THREE[:600])
    np.testing.assert_allclose(walked(model, later), model.predict_proba(later), 1e-11)


def test_sqlite_walks_in_utf16_and_joins_more_than_64_lookups(monkeypatch):
    monkeypatch.setattr("gputree.export.sql.MAX_QUICK_CASES", 0)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.choice(list("abc"), (200, 70))).add_prefix("c")
    model = gputree.RandomForestRegressor(8, max_features=1, random_state=0, backend="numpy")
    assert model.fit(frame, rng.normal(size=200)).feature_importances_.all()
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("PRAGMA encoding = 'UTF-16'")
        frame.to_sql("t", database)
        found = database.execute(gputree.export_sql(model, "t", "sqlite")).fetchall()
    assert np.ravel(found) == pytest.approx(model.predict(frame))
