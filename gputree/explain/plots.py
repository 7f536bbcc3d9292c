"""A model's regions over two features, and its features' importances."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator

from gputree.backends.local import in_one_order, on_host
from gputree.core.docstrings import documented
from gputree.core.types import Array
from gputree.data.labels import as_vector
from gputree.data.names import find_features
from gputree.data.schema import Feature, Kind
from gputree.data.table import Table
from gputree.estimators.access import known_target, table_for, values_of
from gputree.estimators.base import BaseModel
from gputree.explain.conditions import Wording, decoded, spelled
from gputree.explain.describer import class_names_of, names_of
from gputree.explain.level_sets import by_rows
from gputree.explain.outline import (
    CLASS_COLOURS,
    MAX_LEVELS_SHOWN,
    OTHER_COLOUR,
    class_colours,
    percent,
    short,
)
from gputree.model.fitted import FittedEnsemble, FittedModel, fitted
from gputree.model.tree import UNDEFINED

MAX_POINTS = 5000
MAX_CATEGORY_TICKS = 30
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


@documented
def plot_importances(
    model: BaseModel,
    *,
    max_features: int = 20,
    feature_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw bars for the most important features, the largest on top.

    Parameters
    ----------
    max_features : int
        How many to show.

    Returns
    -------
    matplotlib.axes.Axes
        The axes. `ax.figure.savefig(path)` saves the picture.

    Examples
    --------
    >>> import gputree
    >>> import pandas as pd
    >>> X = pd.DataFrame({"age": [22, 25, 47, 61], "town": ["Ulm", "Bonn", "Ulm", "Bonn"]})
    >>> y = ["left", "left", "stayed", "stayed"]
    >>> model = gputree.DecisionTreeClassifier().fit(X, y)
    >>> [label.get_text() for label in gputree.plot_importances(model).get_yticklabels()]
    ['age', 'town']
    """
    names, importances = names_of(fitted(model).schema, feature_names), model.feature_importances_
    order = np.argsort(-importances, kind="stable")[:max_features]
    ax = ax or plt.subplots(figsize=(6.4, 0.9 + 0.27 * len(order)), layout="constrained")[1]
    bars = ax.barh(np.arange(len(order)), importances[order], color=CLASS_COLOURS[0])
    ax.bar_label(bars, [percent(share) for share in importances[order]], padding=3)
    ax.set_yticks(np.arange(len(order)), [short(names[feature]) for feature in order], **AS_TEXT)
    ax.set(
        xlabel="Share of the fall in impurity",
        xticks=[],
        xlim=(0, 1.12 * (importances.max() or 1)),
        ylim=(len(order) - 0.4, -0.6),
    )
    ax.spines[["top", "right", "bottom"]].set_visible(False)
    return ax


@documented
def plot_regions(
    model: BaseModel,
    X: Any,
    y: Any = None,
    *,
    features: Sequence[str | int] | None = None,
    feature_names: Sequence[str] | None = None,
    class_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the prediction over two features, with exact borders, and up to 5,000 rows of `X` on top.

    Any other features are held at their median or commonest value.
    Of a column of many levels, the 30 commonest are drawn.

    Parameters
    ----------
    y : array of shape (rows,)
        Colours the rows by their true classes or values.
    features : two names or positions
        By default, the two most important.

    Returns
    -------
    matplotlib.axes.Axes
        The axes. `ax.figure.savefig(path)` saves the picture.

    Examples
    --------
    >>> import gputree
    >>> import pandas as pd
    >>> X = pd.DataFrame({"age": [22, 25, 47, 61], "town": ["Ulm", "Bonn", "Ulm", "Bonn"]})
    >>> y = ["left", "left", "stayed", "stayed"]
    >>> model = gputree.DecisionTreeClassifier().fit(X, y)
    >>> gputree.plot_regions(model, X, y, features=["age", "town"]).get_xlabel()
    'age'
    """
    learned = fitted(model)
    names, described = names_of(learned.schema, feature_names), learned.schema.features
    if features is None:
        features = np.sort(np.argsort(-model.feature_importances_, kind="stable")[:2]).tolist()
    pair = find_features(features, names, len(described), "features")
    if len(pair) != 2 or pair[0] == pair[1]:
        raise ValueError(f"plot_regions needs two different features; got {list(features)}.")
    X, y = in_one_order(X, y)
    if learned.schema.outputs:
        raise ValueError("A map shows one prediction, and this model has several. Fit a model of one output.")
    if y is not None and getattr(learned, "hazard", None):
        raise ValueError("A map of risks cannot colour rows by their events and times. Leave y out.")
    table = table_for(model, on_host(X))
    rows = np.sort(np.random.default_rng(0).permutation(table.n_rows)[:MAX_POINTS])
    cells = table.take_rows(rows).read(slice(None)).astype(np.float64)

    axes = [_Axis.of(names[index], described[index]) for index in pair]
    edges = [
        _edges(cells[:, index], _thresholds(learned, index), own.feature)
        for index, own in zip(pair, axes, strict=True)
    ]
    grid = np.tile(
        [_typical(column, feature) for column, feature in zip(cells.T, described, strict=True)],
        (len(edges[0]) - 1, 1),
    )
    grid[:, pair[0]], values = axes[0].cells(edges[0]), []
    for value in axes[1].cells(edges[1]):
        grid[:, pair[1]] = value
        predicted = values_of(model, Table(grid, len(grid), len(described), grid.dtype))
        values.append(predicted[:, 0] if learned.classes is None else predicted.argmax(axis=1))

    ax = ax or plt.subplots(figsize=(7, 5), layout="constrained")[1]
    truth = (
        None
        if y is None
        else known_target(model, as_vector(on_host(y), "y", table.n_rows), learned.classes)[rows]
    )
    colouring = _paint(ax, learned, edges, np.array(values), class_names_of(learned.classes, class_names))
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, (2, len(rows)))
    points = [
        own.places(cells[:, index]) + _is_discrete(own.feature) * shift
        for index, own, shift in zip(pair, axes, jitter, strict=True)
    ]
    colours = {"color": "black"} if truth is None else {"c": truth, **colouring}
    ax.scatter(
        points[0], points[1], s=18 if len(rows) < 1000 else 7, edgecolors="#333333", linewidths=0.3, **colours
    )
    ax.set(xlim=edges[0][[0, -1]], ylim=edges[1][[0, -1]])
    for axis, own in zip((ax.xaxis, ax.yaxis), axes, strict=True):
        _label(axis, own.name, own.feature)
    if len(described) > 2:
        ax.set_title("Other features held at their median or commonest value", size="small")
    return ax


class _Axis(NamedTuple):
    """A feature as it is drawn. Of many levels, only the commonest are."""

    name: str
    feature: Feature
    positions: Array | None = None  # of those levels among all

    @classmethod
    def of(cls, name: str, feature: Feature) -> "_Axis":
        if feature.statistics is None or feature.n_bins <= MAX_CATEGORY_TICKS:
            return cls(short(name), feature)
        positions = by_rows(feature)[:MAX_CATEGORY_TICKS]
        drawn = replace(feature, levels=np.asarray(feature.levels)[positions]).with_a_bin_for_each_level()
        return cls(f"{short(name)} (the {len(positions)} commonest of {feature.n_bins:,})", drawn, positions)

    def cells(self, edges: Array) -> Array:
        return _inside(edges, self.feature) if self.positions is None else self.positions

    def places(self, cells: Array) -> Array:
        """NaN for a level that is not drawn."""
        if self.positions is None:
            return cells
        is_level = cells[:, None] == self.positions
        return np.where(is_level.any(axis=1), is_level.argmax(axis=1), np.nan)


def _paint(
    ax: Axes, model: FittedModel | FittedEnsemble, edges: list[Array], values: Array, class_names: list[str]
) -> dict[str, Any]:
    """Draw the regions and their key, and return how points are to be coloured alike."""
    classes = model.classes
    if classes is None:
        colouring: dict[str, Any] = {"cmap": "viridis", "norm": Normalize(values.min(), values.max())}
        ax.figure.colorbar(
            ax.pcolormesh(*edges, values, alpha=0.6, rasterized=True, **colouring), ax=ax, label="Prediction"
        )
        return colouring
    colours = class_colours(model)
    colouring = {
        "cmap": ListedColormap([OTHER_COLOUR, *colours]),
        "norm": Normalize(-1.5, len(colours) - 0.5),
    }
    ax.pcolormesh(*edges, values, alpha=0.25, rasterized=True, **colouring)
    named = [index for index, colour in enumerate(colours) if colour != OTHER_COLOUR]
    handles, labels = (
        [Patch(color=colours[index]) for index in named],
        [short(class_names[index]) for index in named],
    )
    legend = ax.legend(handles, [""] * len(named), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for text, label in zip(legend.get_texts(), labels, strict=True):  # a legend would drop a label like "_a"
        text.set(text=label, **AS_TEXT)
    return colouring


def _thresholds(model: FittedModel | FittedEnsemble, feature: int) -> Array:
    if isinstance(model, FittedModel):
        return model.tree.threshold[model.tree.feature == feature]
    features = model.ensemble.feature
    return model.ensemble.threshold[features[features != UNDEFINED] == feature]


def _is_discrete(feature: Feature) -> bool:
    return feature.kind in (Kind.CATEGORY, Kind.BOOLEAN)


def _edges(column: Array, thresholds: Array, feature: Feature) -> Array:
    if _is_discrete(feature):
        return np.arange(3 if feature.kind == Kind.BOOLEAN else max(feature.n_bins, 1) + 1) - 0.5
    finite = column[np.isfinite(column)]
    lowest, highest = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    margin = 0.04 * (highest - lowest) or max(abs(lowest), 1.0) / 2
    return np.unique(
        [
            lowest - margin,
            *thresholds[(thresholds >= lowest - margin) & (thresholds <= highest + margin)],
            highest + margin,
        ]
    )


def _inside(edges: Array, feature: Feature) -> Array:
    """A value in each cell. A cell includes its upper edge."""
    if feature.kind == Kind.CATEGORY and not feature.n_bins:
        return np.array([np.nan])
    return edges[1:] - 0.5 * _is_discrete(feature)


def _typical(column: Array, feature: Feature) -> float:
    present = np.sort(column[~np.isnan(column)])
    if not len(present):
        return np.nan
    return float(
        np.bincount(present.astype(int)).argmax()
        if feature.kind == Kind.CATEGORY
        else present[len(present) // 2]
    )


def _bin_in_words(levels: Array) -> str:
    return short(Wording(short).listed(levels[:MAX_LEVELS_SHOWN], len(levels)))


def _label(axis: Axis, name: str, feature: Feature) -> None:
    axis.set_label_text(name, **AS_TEXT)
    slanted: dict[str, Any] = {"rotation": 30, "ha": "right"} if isinstance(axis, XAxis) else {}
    if feature.kind == Kind.BOOLEAN:
        axis.set_ticks([0, 1], ["false", "true"])
    elif feature.levels is not None:
        bins = range(0, feature.n_bins, max(feature.n_bins - 1, 0) // MAX_CATEGORY_TICKS + 1)
        labels = [_bin_in_words(feature.levels[feature.bins == bin_]) for bin_ in bins]
        axis.set_ticks(list(bins), labels, **AS_TEXT, **slanted)
    elif feature.kind != Kind.NUMBER:
        axis.set_major_locator(MaxNLocator(4, integer=True))
        axis.set_major_formatter(
            FuncFormatter(
                lambda value, _: str(spelled(decoded(value, feature.kind), feature.kind)).split(".")[0]
            )
        )
