"""A tree in Graphviz's DOT language."""

from collections.abc import Sequence
from typing import Any

from gputree.explain.conditions import printable
from gputree.explain.describer import Describer
from gputree.explain.outline import captions, class_colours, outline

TINT = "40"  # an alpha channel, which keeps black text readable


def export_graphviz(
    model: Any,
    *,
    feature_names: Sequence[str] | None = None,
    class_names: Any = None,
    max_depth: int | None = None,
) -> str:
    """DOT source with each node's outcome, and exact conditions on the edges."""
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
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'
