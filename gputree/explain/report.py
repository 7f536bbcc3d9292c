"""One self-contained page: a model's trees, rules, importances and columns."""

from collections.abc import Sequence
from dataclasses import fields
from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import Environment

from gputree.core.links import AVERAGE
from gputree.core.version import VERSION
from gputree.data.schema import Feature
from gputree.explain.conditions import Condition, Describer, Wording, merged, names_of, printable
from gputree.explain.outline import OTHER_COLOUR, class_colours, percent, rounded
from gputree.model.additive import Additive, additive
from gputree.model.fitted import FittedModel
from gputree.model.tree import levels_of

# The page holds this many nodes. A larger tree is cut off, and later trees are left out.
MAX_NODES, MAX_MEMBER_NODES = 60_000, 12_000
MAX_LEVELS_LISTED, MAX_LEVELS_IN_SCHEMA, MAX_SHARES_SHOWN = 60, 12, 8


def export_html(model: Any, *, title: str | None = None, feature_names: Sequence[str] | None = None) -> str:
    """A page that needs no network: a folding tree, its rules, the importances and the columns."""
    parts = additive(model)
    schema, classes = parts.schema, parts.model.classes
    names, importances = names_of(schema, feature_names), model.feature_importances_
    columns = [
        {"name": printable(names[index]), "share": importances[index], "kind": _kind(schema.features[index])}
        for index in np.argsort(-importances, kind="stable")
    ]
    defaults = {own.name: own.default for own in fields(model)}
    folder = files("gputree.explain").joinpath("page")
    template = Environment(autoescape=True).from_string(folder.joinpath("report.html").read_text("utf-8"))
    return template.render(
        title=printable(
            title or (f"What predicts {schema.target}" if schema.target else type(model).__name__)
        ),
        estimator=type(model).__name__,
        parameters={
            name: printable(value)
            for name, value in model._parameters().items()
            if name not in ("verbose", "n_jobs", "backend", "categorical_features")
            and repr(value) != repr(defaults[name])
        },
        parts=parts,
        is_boosting=parts.link != AVERAGE,
        fingerprint=model.fingerprint(),
        version=VERSION,
        columns=columns,
        percent=percent,
        data={
            "classes": []
            if classes is None or parts.link != AVERAGE
            else list(map(printable, classes.tolist())),
            "colours": [] if classes is None else class_colours(parts.model),
            "otherColour": OTHER_COLOUR,
            "trees": _trees(parts, names),
        },
        style=folder.joinpath("report.css").read_text("utf-8"),
        script=folder.joinpath("report.js").read_text("utf-8"),
    )


def _kind(feature: Feature) -> str:
    if feature.levels is None:
        return str(feature.kind)
    shared = f" in {feature.n_bins} bins" * (feature.n_bins < len(feature.levels))
    first = _listed(feature.levels.tolist(), MAX_LEVELS_IN_SCHEMA)
    return f"{len(feature.levels):,} categories{shared}: {first}"


def _listed(levels: Sequence[Any], most: int = MAX_LEVELS_LISTED) -> str:
    return ", ".join(map(repr, levels[:most])) + f" and {len(levels) - most:,} more" * (len(levels) > most)


def _trees(parts: Additive, names: list[str]) -> list[dict[str, Any]]:
    trees, room, classes = [], MAX_NODES, parts.model.classes
    most = MAX_NODES if parts.n_trees == 1 else MAX_MEMBER_NODES
    for index, (tree, column) in enumerate(parts.trees()):
        n_shown = max(level.stop for level in levels_of(tree.children_right) if level.stop <= most)
        if (room := room - n_shown) < 0:
            break
        label = f"Tree {index}"
        if classes is not None and parts.link != AVERAGE:
            label += f", for {printable(classes[column])}"
        member = FittedModel(
            tree, parts.schema, classes if parts.link == AVERAGE else None, parts.model.backend
        )
        trees.append({"label": label, "nodes": _nodes(Describer(member, names), n_shown)})
    return trees


def _nodes(describer: Describer, n_shown: int) -> list[list[Any]]:
    """Each node as the list that `readNode` in report.js names."""
    tree, wording = describer.tree, Wording(_listed)
    # For nodes yet to come: their parent, their condition, and the merged conditions above them.
    waiting: dict[int, tuple[int, Condition | None, dict[int, Condition]]] = {0: (-1, None, {})}
    nodes = []
    for node in range(n_shown):
        parent, condition, so_far = waiting.pop(node)
        feature, words, merged_words = int(tree.feature[parent]), "All rows", ""
        if condition is not None:
            words = condition.words(wording)
            if feature in so_far:
                condition = merged(so_far[feature], condition)
                merged_words = condition.words(wording)
            so_far = so_far | {feature: condition}
        children = describer.children(node)
        if children and children[-1] < n_shown:
            waiting |= {
                child: (node, own, so_far)
                for child, own in zip(children, describer.branches(node), strict=True)
            }
        value = tree.value[node, 0]
        if describer.model.classes is None:
            outcome: list[Any] = [float(value[0]), rounded(value[0])]
        else:
            largest = np.argsort(-value, kind="stable")[: min(np.count_nonzero(value), MAX_SHARES_SHOWN)]
            outcome = [
                [[int(label), round(float(value[label]), 4)] for label in largest],
                percent(value.max()),
            ]
        nodes.append(
            [parent, feature, words, merged_words, int(tree.n_node_samples[node]), bool(children), *outcome]
        )
    return nodes
