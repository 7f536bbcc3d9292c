"""Trees for rare events: pruning by their probabilities, and true counts beside weighted shares."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.growth.pruning import losses_by_node
from tests.support import noisy_table, to_device

ROWS = np.arange(2000)
GROUPS = pd.DataFrame({"group": ROWS // 1000, "noise": np.random.default_rng(0).normal(size=2000)})
DEFAULTS = (np.where(ROWS < 1000, 1, 30) > ROWS % 100).astype(int)


def picture_words(model, **options):
    ax = gputree.plot_tree(model, **options)
    plt.close(ax.figure)
    return "\n".join(text.get_text() for text in ax.texts)


def all_forms(model, **options):
    return [
        gputree.export_text(model, **options),
        str(gputree.export_rules(model, **options)),
        "\n".join(gputree.explain_rows(model, GROUPS, **options)),
        gputree.export_graphviz(model, **options),
        picture_words(model, **options),
        picture_words(model, style="classic", **options),
        gputree.export_html(model, **options),
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("loss", ["log_loss", "brier"])
def test_pruning_by_probabilities_keeps_two_levels_of_risk(backend, loss):
    model = DecisionTreeClassifier(pruning="cv", pruning_loss=loss, max_depth=6, backend=backend).fit(
        GROUPS, DEFAULTS
    )
    assert model.tree_.value[1:, 0, 1].tolist() == [0.01, 0.3]
    grown = model.set_params(pruning=None, max_depth=2).fit(GROUPS, DEFAULTS)
    assert grown.prune(GROUPS.assign(noise=GROUPS["noise"][::-1].to_numpy()), DEFAULTS).get_n_leaves() == 2


def test_pruning_by_error_names_the_remedy_for_a_lone_leaf(gputree_command):
    for pruning in ("cv", "pessimistic"):
        model = DecisionTreeClassifier(pruning=pruning, pruning_loss="error")
        with pytest.warns(UserWarning, match="left one leaf.*pruning_loss='log_loss'"):
            assert model.fit(GROUPS[["group"]], DEFAULTS).get_n_leaves() == 1
    with pytest.warns(UserWarning, match="pruning_loss='log_loss'"):
        model.set_params(pruning=None).fit(GROUPS[["group"]], DEFAULTS).prune(GROUPS, DEFAULTS)
    with pytest.raises(ValueError, match="'pruning_loss' must be 'error'; got"):
        DecisionTreeRegressor(pruning_loss="brier").fit(GROUPS, DEFAULTS)
    GROUPS.assign(y=DEFAULTS).to_csv("a.csv", index=False)
    run = gputree_command("train a.csv --target y --pruning cv --json")
    assert json.loads(run.out)["leaves"] == 2


def test_the_losses_are_scikit_learns():
    X, signal = noisy_table(3000, 3)
    y, weights = np.digitize(signal, [-1, 1]), np.arange(3000) % 3 + 1.0
    model = DecisionTreeClassifier(max_depth=2).fit(X, y)
    tree, leaves, shares = model.tree_, model.apply(X), model.predict_proba(X)
    n_rows = tree.n_node_samples[leaves, None]
    smoothed = (shares * n_rows + tree.value[0]) / (n_rows + 1)
    for loss, expected in {
        "log_loss": metrics.log_loss(y, smoothed, sample_weight=weights) / np.log(2),
        "brier": np.average(np.square(shares - np.eye(3)[y]).sum(axis=1), weights=weights),
    }.items():
        assert losses_by_node(tree, leaves, y, weights, loss)[0][
            tree.feature < 0
        ].sum() / weights.sum() == pytest.approx(expected)


def test_a_weighted_share_is_named_and_stands_beside_the_true_counts(tmp_path):
    model = DecisionTreeClassifier(max_depth=1, class_weight="balanced").fit(GROUPS, DEFAULTS)
    model.save(tmp_path / "model")
    for text in all_forms(gputree.load(tmp_path / "model")):
        assert "300 of 1,000" in text
        assert "weighted 70" in text
        assert "% of 1,000" not in text
        assert "training" in text
    rule = gputree.export_rules(model)[1]
    assert (rule.confidence, rule.support, rule.n_correct) == (model.predict_proba(GROUPS)[-1, 1], 1000, 300)

    older = DecisionTreeClassifier()._adopt(model._fitted()._replace(class_rows=None))
    assert older.fingerprint() == model.fingerprint()
    for text in all_forms(older):
        assert "rows; weighted 70" in text
        assert "300 of" not in text
    assert gputree.export_rules(older)[1].n_correct is None


def test_weights_that_change_no_share_are_not_mentioned():
    plain, weighted = (
        DecisionTreeClassifier(max_depth=1).fit(GROUPS, DEFAULTS, own)
        for own in (None, GROUPS["group"] + 0.5)
    )
    assert gputree.export_text(weighted) == gputree.export_text(plain)


def test_a_forests_tree_and_a_weighted_mean_are_named_as_weighted():
    forest = gputree.RandomForestClassifier(1, max_depth=1, max_features=None, random_state=0).fit(
        GROUPS, DEFAULTS
    )
    assert "training rows; weighted" in gputree.export_text(forest.estimators_[0])
    assert "weighted mean of 1,000" in gputree.export_text(
        DecisionTreeRegressor(max_depth=1).fit(GROUPS, DEFAULTS, ROWS + 1)
    )


@pytest.mark.parametrize("parameters", [{}, {"pruning": "cv", "pruning_loss": "brier"}, {"ccp_alpha": 0.01}])
def test_the_counts_are_those_of_the_rows_in_each_node(backend, parameters):
    X, signal = noisy_table(500, 3)
    y, weights = np.digitize(signal, [-1, 1]), np.arange(500) % 4 * 0.3
    given = map(to_device, (X, y, weights)) if backend == "cuda" else (X, y, weights)
    model = DecisionTreeClassifier(max_depth=4, backend=backend, **parameters).fit(*given)
    for own in (model, model.prune(X[:99], y[:99])):
        expected = own.decision_path(X).T @ (np.eye(3)[y] * (weights > 0)[:, None])
        assert np.array_equal(own._fitted().class_rows, expected)


def test_the_sample_file_keeps_its_counts_and_scores():
    model = gputree.load(Path(__file__).with_name("model_files") / "v2-weighted.gtree")
    assert "of 490 training rows" in gputree.export_text(model)
    assert "On 1,000 held-out rows" in gputree.export_html(model)


@pytest.mark.parametrize("names", [["repaid", "lost"], {0: "repaid", 1: "lost"}])
def test_class_names(names):
    model = DecisionTreeClassifier(max_depth=1, class_weight="balanced").fit(GROUPS, DEFAULTS)
    for text in all_forms(model, class_names=names):
        assert "repaid" in text
        assert "lost" in text
    ax = gputree.plot_regions(model, GROUPS, class_names=names)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["repaid", "lost"]
    plt.close(ax.figure)
    assert gputree.export_rules(model, class_names=names)[1].prediction == 1
    with pytest.raises(ValueError, match="a name for each of the classes 0, 1"):
        gputree.export_text(model, class_names=["one"])


def test_plot_tree_takes_scikit_learns_arguments():
    model = DecisionTreeClassifier(max_depth=1).fit(GROUPS, DEFAULTS)
    plain, styled = (
        gputree.plot_tree(model),
        gputree.plot_tree(model, filled=True, rounded=False, fontsize=18),
    )
    boxes = [[patch for patch in ax.patches if hasattr(patch, "get_boxstyle")] for ax in (plain, styled)]
    assert [len({box.get_facecolor() for box in own}) for own in boxes] == [1, 3]
    assert [own[0].get_boxstyle().rounding_size > 0 for own in boxes] == [True, False]
    assert [ax.texts[0].get_size() for ax in (plain, styled)] == pytest.approx([9, 18])
    plt.close("all")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model", [DecisionTreeClassifier(), gputree.GradientBoostingClassifier(n_estimators=3)]
)
def test_a_shap_explanation_is_ready_for_its_plots(model):
    shap = pytest.importorskip("shap")
    X = GROUPS.assign(town=np.array(["Ulm", "Bonn", None])[ROWS % 3], day=pd.Timestamp("2024-01-31"))
    explanation = gputree.shap_explanation(model.fit(X, DEFAULTS), X[:30], class_names=["repaid", "lost"])
    assert np.array_equal(explanation.values, gputree.shap_values(model, X[:30])[0])
    assert explanation.feature_names == list(X)
    assert np.array_equal(explanation.data[:, :2], X.iloc[:30, :2])
    assert explanation.display_data[:3, 2:].tolist() == [
        [town, "2024-01-31"] for town in ("Ulm", "Bonn", "missing or unseen")
    ]
    if explanation.values.ndim == 3:
        assert list(explanation.output_names) == ["repaid", "lost"]
        explanation = explanation[:, :, 1]
    for plot, own in (
        (shap.plots.beeswarm, explanation),
        (shap.plots.scatter, explanation[:, "town"]),
        (shap.plots.bar, explanation),
    ):
        plot(own, show=False)
        plt.close("all")
    labels = shap.plots.waterfall(explanation[0], show=False).figure.axes[0].get_yticklabels()
    assert "Ulm = town" in [label.get_text() for label in labels]
    plt.close("all")
