"""A tree as a picture, on Matplotlib axes or in a notebook."""

import io
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gputree.core.docstrings import documented
from gputree.estimators.access import leaves_of, table_for
from gputree.estimators.base import BaseModel
from gputree.explain.canvas import FONT_SIZE
from gputree.explain.describer import Describer
from gputree.explain.outline import outline
from gputree.explain.tree_styles import STYLES, Boxes, Look
from gputree.model.fitted import FittedModel
from gputree.model.tree import paths_to

MAX_NODES = 1000
PREVIEW_DEPTH, PREVIEW_NODES = 3, 120


@documented
def plot_tree(
    model: BaseModel,
    *,
    max_depth: int | None = 4,
    style: str = "boxes",
    highlight: Any = None,
    feature_names: Sequence[str] | None = None,
    class_names: Any = None,
    filled: bool = False,
    rounded: bool | None = None,
    fontsize: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the tree from left to right, with a mark where it goes on. It needs only Matplotlib.

    Parameters
    ----------
    model : estimator
        A fitted tree, or one of an ensemble's `estimators_`.
    style : "boxes" or "classic"
        A box with a bar for each node, or rectangles for decisions, circles for chance and triangles for
        outcomes.
    highlight : table of one row
        Its path is marked, and shown to its end.
    filled : bool
        Tints each box by its class or its mean.
    rounded : bool or None
        Whether boxes have round corners. None leaves it to the style.
    fontsize : float
        In points. The whole picture scales with it, as far as `ax` has room.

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
    >>> ax = gputree.plot_tree(model, highlight=X[:1], filled=True)
    >>> ax.figure.savefig("tree.png")
    """
    if style not in STYLES:
        raise ValueError(f"style must be 'boxes' or 'classic'; got {style!r}.")
    if fontsize is not None and not fontsize > 0:
        raise ValueError(f"fontsize must be above 0; got {fontsize!r}.")
    describer, path = Describer(model, feature_names, class_names), []
    if highlight is not None:
        table = table_for(model, highlight)
        if table.n_rows != 1:
            raise ValueError(f"highlight takes a table of one row, such as X[:1]; got {table.n_rows:,} rows.")
        path = paths_to(describer.tree, leaves_of(model, table))[0].tolist()
    canvas = STYLES[style](
        describer, outline(describer, max_depth, path, MAX_NODES), path, Look(filled, rounded)
    ).draw()
    if ax is None:
        import matplotlib.pyplot as plt

        scale = (fontsize or FONT_SIZE) / FONT_SIZE
        ax = plt.figure(figsize=[scale * side for side in canvas.inches]).add_axes((0, 0, 1, 1))
    return canvas.draw_on(ax, fontsize)


def preview_svg(model: FittedModel) -> str:
    describer = Describer(model)
    outlines = (outline(describer, depth) for depth in range(1, PREVIEW_DEPTH + 1))
    shown = next(outlines)
    for deeper in outlines:
        if len(deeper) > PREVIEW_NODES:
            break
        shown = deeper
    canvas, svg = Boxes(describer, shown, [], Look()).draw(), io.StringIO()
    figure = Figure(figsize=canvas.inches)
    canvas.draw_on(figure.add_axes((0, 0, 1, 1)))
    figure.savefig(svg, format="svg")
    return svg.getvalue()[svg.getvalue().index("<svg") :]
