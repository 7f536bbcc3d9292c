"""Pictures, judged by where their parts land once rendered."""

import re
import xml.etree.ElementTree as ElementTree
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.patches import Circle, FancyBboxPatch, Polygon, Rectangle

from gputree import DecisionTreeClassifier, DecisionTreeRegressor, plot_importances, plot_regions, plot_tree
from gputree.explain.tree_styles import HIGHLIGHT

RNG = np.random.default_rng(0)
ODD_NAME = r"cost in $\oops$ <b>"
X = pd.DataFrame(
    {
        ODD_NAME: RNG.normal(size=400),
        "a very long name of a column " * 3: RNG.choice([f"level {index}" for index in range(12)], 400),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(0, 99, 400), "D"),
    }
)
SIGNAL = X[ODD_NAME] + RNG.normal(size=400)
MODELS = {
    "two classes": lambda: DecisionTreeClassifier().fit(X, np.where(SIGNAL > 0, r"$\yes$", "_no")),
    "many classes": lambda: DecisionTreeClassifier(multiway=True, max_depth=2).fit(X, (3 * SIGNAL).round()),
    "regression": lambda: DecisionTreeRegressor().fit(X, SIGNAL),
    "one leaf": lambda: DecisionTreeClassifier().fit(X, ["only"] * 400),
}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def parts(ax, kind):
    return [patch for patch in ax.patches if type(patch) is kind]


@pytest.mark.parametrize("own_axes", [False, True])
@pytest.mark.parametrize("style", ["boxes", "classic"])
@pytest.mark.parametrize("name", MODELS)
def test_nothing_overlaps_or_leaves_the_picture(name, style, own_axes):
    ax = plot_tree(
        MODELS[name](), max_depth=3, style=style, ax=plt.subplots(figsize=(12, 14))[1] if own_axes else None
    )
    ax.figure.canvas.draw()
    boxes, texts = (
        [part.get_window_extent().padded(-0.5) for part in group]
        for group in (parts(ax, FancyBboxPatch), ax.texts)
    )
    for group in (boxes, texts):
        assert not any(one.overlaps(other) for one, other in combinations(group, 2))
    for inner, outers in [(text, [box for box in boxes if box.overlaps(text)] + [ax.bbox]) for text in texts]:
        assert all(outer.contains(*inner.min) and outer.contains(*inner.max) for outer in outers)


def test_boxes_show_class_shares_and_where_the_tree_goes_on():
    model = MODELS["two classes"]()
    ax = plot_tree(model, max_depth=1)
    assert len(parts(ax, FancyBboxPatch)) == 3
    assert [text.get_text() for text in ax.texts].count("splits further") == 2
    whole, first, _ = parts(ax, Rectangle)[2:5]  # after the legend's two
    assert first.get_width() / whole.get_width() == pytest.approx(model.tree_.value[0, 0, 0])


def test_a_highlighted_path_is_shown_to_its_end():
    model = MODELS["regression"]()
    boxes = parts(plot_tree(model, max_depth=1, highlight=X[7:8]), FancyBboxPatch)
    assert (
        sum(to_hex(box.get_edgecolor()) == HIGHLIGHT for box in boxes) == model.decision_path(X[7:8]).nnz > 3
    )


def test_the_classic_shapes():
    ax = plot_tree(DecisionTreeClassifier().fit([[0], [0], [1]], ["a", "b", "b"]), style="classic")
    assert [len(parts(ax, kind)) for kind in (FancyBboxPatch, Circle, Polygon)] == [1, 1, 3]


def test_too_large_a_picture_is_refused():
    x = np.arange(1024)[:, None]
    with pytest.raises(ValueError, match="max_depth of 8 or less"):
        plot_tree(
            DecisionTreeRegressor(categorical_features=None).fit(np.hstack([x // 32, x % 32]), x[:, 0]),
            max_depth=None,
        )


@pytest.mark.parametrize("estimator", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_regions_show_the_predictions_with_the_rows_on_top(estimator):
    points = RNG.normal(size=(300, 2))
    y = (points[:, 0] * points[:, 1] > 0) * 1
    model = estimator(max_depth=4).fit(points, y)
    mesh, dots = plot_regions(model, points, y).collections
    corners = mesh.get_coordinates()
    cells = [
        np.searchsorted(edges, values) - 1
        for edges, values in zip((corners[0, :, 0], corners[:, 0, 1]), points.T, strict=True)
    ]
    assert np.array_equal(mesh.get_array()[cells[1], cells[0]], model.predict(points))
    assert np.array_equal(dots.get_offsets(), points)


def test_regions_name_categories_and_dates():
    ax = plot_regions(MODELS["two classes"](), X, features=["day", 1])
    ax.figure.canvas.draw()
    assert all(re.fullmatch(r"202\d-\d\d-\d\d", label.get_text()) for label in ax.get_xticklabels())
    assert ax.get_yticklabels()[0].get_text() == "level 0"
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"$\yes$", "_no"]


def test_importances_are_sorted_bars():
    model = MODELS["regression"]()
    ax = plot_importances(model, max_features=2)
    ax.figure.canvas.draw()
    assert [bar.get_width() for bar in ax.patches] == sorted(model.feature_importances_)[:0:-1]
    assert ax.get_yticklabels()[0].get_text() == ODD_NAME


def test_a_fitted_tree_shows_itself_in_a_notebook():
    assert "image/svg+xml" not in DecisionTreeClassifier()._repr_mimebundle_()
    svg = ElementTree.fromstring(MODELS["two classes"]()._repr_mimebundle_()["text/html"])
    assert svg.tag.endswith("svg")
    assert not [element for element in svg.iter() if element.tag.endswith("}b")]
    assert not plt.get_fignums()
