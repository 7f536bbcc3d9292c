"""A tree in Graphviz's DOT language."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

from gputree.core.docstrings import documented
from gputree.estimators.base import BaseModel
from gputree.explain.conditions import printable
from gputree.explain.describer import Describer
from gputree.explain.outline import captions, class_colours, outline

TINT = "40"  # an alpha channel, which keeps black text readable
LINE_CHARACTERS = 200
# Graphviz reads a quoted string of up to 16,384 bytes, and a character takes up to five.
STRING_CHARACTERS = 3000
ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"})


@documented
def export_graphviz(
    model: BaseModel,
    *,
    feature_names: Sequence[str] | None = None,
    class_names: Any = None,
    max_depth: int | None = None,
) -> str:
    """The tree in Graphviz's DOT language, with exact conditions on the edges.

    Parameters
    ----------
    model : estimator
        A fitted tree, or one of an ensemble's `estimators_`.

    Returns
    -------
    str
        Source for the program `dot`.

    Examples
    --------
    >>> import gputree
    >>> import pandas as pd
    >>> X = pd.DataFrame({"age": [22, 25, 47, 61], "town": ["Ulm", "Bonn", "Ulm", "Bonn"]})
    >>> y = ["left", "left", "stayed", "stayed"]
    >>> model = gputree.DecisionTreeClassifier().fit(X, y)
    >>> '0 -> 1 [label="age <= 36"];' in gputree.export_graphviz(model)
    True
    """
    describer = Describer(model, feature_names, class_names)
    colours = class_colours(describer.model)
    lines = [
        "digraph tree {",
        "  rankdir=LR;",
        f"  graph [label={_quoted(*captions(describer))}, fontname=Helvetica];",
        '  node [shape=box, style="rounded,filled", fontname=Helvetica];',
        "  edge [fontname=Helvetica];",
    ]
    for entry in outline(describer, max_depth):
        label = [describer.outcome(entry.node)]
        if entry.children:
            label.insert(0, printable(describer.names[describer.tree.feature[entry.node]]))
        if entry.goes_on:
            label.append("... splits further")
        colour = colours[describer.tree.value[entry.node, 0].argmax()] + TINT
        lines.append(f'  {entry.node} [label={_quoted(*label)}, fillcolor="{colour}"];')
        lines += [
            f"  {entry.node} -> {child.node} [label={_quoted(str(child.condition))}];"
            for child in entry.children
        ]
    return "\n".join([*lines, "}", ""])


def _quoted(*lines: str) -> str:
    """Graphviz acts on backslashes and HTML entities in a label, so neither may come from the data."""
    text = "\n".join(map(_wrapped, lines))
    pieces = [text[start : start + STRING_CHARACTERS] for start in range(0, len(text), STRING_CHARACTERS)]
    return '"' + '" + "'.join(piece.translate(ESCAPES) for piece in pieces) + '"'


def _wrapped(line: str) -> str:
    """A long list of levels becomes roughly a square, since Graphviz limits a label's width and height."""
    width = max(LINE_CHARACTERS, math.isqrt(2 * len(line)))
    return "\n".join(textwrap.wrap(line, width, drop_whitespace=False, break_on_hyphens=False))
