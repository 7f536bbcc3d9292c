"""A model's trees as the data from which the report's script draws them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gputree.core.links import AVERAGE
from gputree.core.types import Array
from gputree.estimators.base import BaseModel
from gputree.explain.conditions import Condition, merged
from gputree.explain.describer import Describer, count_of_rows
from gputree.explain.given_rows import GivenRows
from gputree.explain.outline import percent, rounded, verdict
from gputree.explain.report_levels import PageLevels
from gputree.model.additive import additive
from gputree.model.fitted import FittedModel
from gputree.model.tree import levels_of, summed_upwards

# The page holds this many nodes. A larger tree is cut off, and later trees are left out.
MAX_NODES, MAX_MEMBER_NODES = 60_000, 12_000
# A booster may have thousands of trees, which nobody reads.
MAX_TREES = 100
MAX_SHARES_SHOWN = 8


def trees_for_page(
    model: BaseModel, names: list[str], labels: list[str], given: GivenRows | None, first: int
) -> tuple[list[dict[str, Any]], dict[int, dict[str, Any]]]:
    """The tree `first`, and as many from the start as there is room for.

    Also, by categorical feature, the levels that the conditions name.
    """
    parts, room, members = additive(model), MAX_NODES, {}
    learned, most = parts.model, MAX_NODES if parts.n_members == 1 else MAX_MEMBER_NODES
    for index in dict.fromkeys([first, *range(min(parts.n_members, MAX_TREES))]):
        member = learned if isinstance(learned, FittedModel) else learned.member(index)
        levels = [level for level in levels_of(member.tree.children_right) if level.stop <= most]
        if (room := room - levels[-1].stop) < 0:
            break
        members[index] = member, levels
    trees = [member.tree for member, _ in members.values()]
    sums: Sequence[Array | None] = (
        given.sums_by_node(model, trees, len(labels)) if given else [None] * len(trees)
    )
    found = []
    named = PageLevels(parts.schema.features, names)
    for (index, (member, levels)), own_sums in zip(members.items(), sums, strict=True):
        label, column = f"Tree {index}", None
        if not isinstance(learned, FittedModel) and parts.link != AVERAGE and labels:
            column = learned.ensemble.member_column(index)
            label += f", for {labels[column]}"
        describer = Describer(member, names)
        describer.has_weights |= not member.step and model.get_params().get("class_weight") is not None
        nodes = _nodes(describer, levels[-1].stop, named)
        for node, own in enumerate(nodes):
            own.append(
                "" if own_sums is None else _on_given_rows(describer, node, own_sums[node], labels, column)
            )
        found.append(
            {
                "index": index,
                "label": label,
                "nodes": nodes,
                "size": member.tree.node_count,
                "depth": len(levels) - 1,
            }
        )
    return sorted(found, key=lambda tree: tree["index"]), named.by_feature()


def _nodes(describer: Describer, n_shown: int, named: PageLevels) -> list[list[Any]]:
    """Each node as the list that `readNode` in report.js names. It adds to `named`."""
    tree = describer.tree
    n_below = summed_upwards(tree, np.ones(tree.node_count, int)) - 1
    # For nodes yet to come: their parent, their condition, and the merged conditions above them.
    waiting: dict[int, tuple[int, Condition | None, dict[int, Condition]]] = {0: (-1, None, {})}
    nodes = []
    for node in range(n_shown):
        parent, condition, so_far = waiting.pop(node)
        feature, words, merged_words = int(tree.feature[parent]), ["All rows"], None
        if condition is not None:
            words = named.words(condition, feature)
            if feature in so_far:
                condition = merged(so_far[feature], condition)
                merged_words = named.words(condition, feature)
            so_far = so_far | {feature: condition}
        children = describer.children(node)
        is_cut = bool(children) and children[-1] >= n_shown
        if not is_cut:
            for child, own in zip(children, describer.branches(node), strict=True):
                waiting[child] = node, own, so_far
        place = [parent, feature, words, merged_words, int(n_below[node]) if is_cut else 0]
        nodes.append([*place, int(tree.n_node_samples[node]), *_outcome(describer, node)])
    return nodes


def _outcome(describer: Describer, node: int) -> list[Any]:
    """The mean or the class, the words for the training rows, and the mean's words or the classes' shares."""
    prediction, basis = verdict(describer, node)
    if describer.model.classes is None:
        return [describer.prediction(node), basis, prediction]
    shares, label = describer.row_shares(node), describer.label(node)
    largest = np.argsort(-shares, kind="stable")[: min(np.count_nonzero(shares), MAX_SHARES_SHOWN)]
    return [label, basis, [[own, round(float(shares[own]), 4)] for own in sorted(largest.tolist())]]


def _on_given_rows(
    describer: Describer, node: int, sums: Array, labels: list[str], column: int | None
) -> str:
    """`column` is the class that a boosted tree is for."""
    if not (n_rows := int(sums.sum() if labels else sums[0])):
        return "no rows"
    if not labels:
        return f"mean {rounded(sums[1] / n_rows)} of {count_of_rows(n_rows)}"
    label = describer.label(node) if column is None else column
    words = f"{percent(sums[label] / n_rows)} of {count_of_rows(n_rows)}"
    return words if column is None else f"{words} are {labels[column]}"
