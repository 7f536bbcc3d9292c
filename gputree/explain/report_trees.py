"""A model's trees as the data from which the report's script draws them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gputree.core.joint_losses import Ndcg
from gputree.core.links import AVERAGE
from gputree.core.types import Array
from gputree.estimators.base import BaseModel
from gputree.explain.conditions import Condition, merged, printable
from gputree.explain.describer import Describer, count_of_rows
from gputree.explain.given_rows import GivenRows
from gputree.explain.outline import class_colours, percent, rounded, verdict
from gputree.explain.report_columns import PageColumns
from gputree.model.additive import additive
from gputree.model.fitted import FittedEnsemble, FittedModel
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

    Also the columns that they split on.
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
        given.sums_by_node(model, trees, len(labels), [*members]) if given else [None] * len(trees)
    )
    found, outputs = [], parts.schema.outputs
    mark = "had the event" if getattr(learned, "hazard", None) else ""
    columns = PageColumns(parts.schema.features, names)
    for (index, (member, levels)), own_sums in zip(members.items(), sums, strict=True):
        tree: dict[str, Any] = {"index": index, "label": f"Tree {index}", "colours": []}
        column, tree["step"] = None, member.step and printable(member.step)
        if isinstance(learned, FittedEnsemble) and parts.link != AVERAGE:
            column = learned.ensemble.member_column(index)
            tree["step"] = sum_name(model, learned, column, labels)
            if labels:
                colours = class_colours(learned)
                tree["colours"] = colours if len(labels) == 2 else [None, colours[column]]
                tree["label"] += f", for {labels[column]}"
            elif outputs:
                tree["label"] += f", for {printable(outputs.title(column))}"
                if outputs.answers:
                    mark = printable(f"have {outputs.answers[1]} for {outputs.title(column)}")
        describer = Describer(member, names)
        describer.has_weights |= not member.step and model.get_params().get("class_weight") is not None
        on_given = None if own_sums is None else _OnGivenRows(own_sums, labels, column, mark)
        tree["nodes"] = _nodes(describer, levels[-1].stop, columns, on_given)
        found.append(tree | {"size": member.tree.node_count, "depth": len(levels) - 1})
    return sorted(found, key=lambda tree: tree["index"]), columns.by_feature()


def is_ranker(model: BaseModel) -> bool:
    return getattr(model, "loss", None) == Ndcg.name


def sum_name(model: BaseModel, learned: FittedEnsemble, column: int, labels: list[str]) -> str:
    """What a booster's steps add up to."""
    if learned.hazard:
        return "the logarithm of the risk"
    return "the ranking score" if is_ranker(model) else printable(learned.score_name(column, labels))


class _OnGivenRows(NamedTuple):
    sums: Array  # by node
    labels: list[str]
    column: int | None  # the class that a boosted tree is for
    mark: str  # if the targets are 0 or 1, what those of 1 are

    def words(self, describer: Describer, node: int, is_cut: bool) -> str:
        sums, labels, column = self.sums[node], self.labels, self.column
        if not (n_rows := int(sums.sum() if labels else sums[0])):
            return "no rows"
        rows = count_of_rows(n_rows)
        if is_cut:
            return rows
        if self.mark:
            return f"{percent(sums[1] / n_rows)} of {rows} {self.mark}"
        if not labels:
            return f"mean {rounded(sums[1] / n_rows)} of {rows}"
        words = f"{percent(sums[describer.label(node) if column is None else column] / n_rows)} of {rows}"
        return words if column is None else f"{words} are {labels[column]}"


def _nodes(
    describer: Describer, n_shown: int, columns: PageColumns, on_given: _OnGivenRows | None
) -> list[list[Any]]:
    """Each node as the list that `readNode` in report.js names. It adds to `columns`."""
    tree = describer.tree
    n_below = summed_upwards(tree, np.ones(tree.node_count, int)) - 1
    # For nodes yet to come: their parent, their condition, and the merged conditions above them.
    waiting: dict[int, tuple[int, Condition | None, dict[int, Condition]]] = {0: (-1, None, {})}
    nodes = []
    for node in range(n_shown):
        parent, condition, so_far = waiting.pop(node)
        feature, words, merged_words = int(tree.feature[parent]), ["All rows"], None
        if condition is not None:
            words = columns.condition(condition, feature)
            if feature in so_far:
                condition = merged(so_far[feature], condition)
                merged_words = columns.condition(condition, feature)
            so_far = so_far | {feature: condition}
        children = describer.children(node)
        is_cut = bool(children) and children[-1] >= n_shown
        if not is_cut:
            for child, own in zip(children, describer.branches(node), strict=True):
                waiting[child] = node, own, so_far
        place = [parent, feature, words, merged_words, int(n_below[node]) if is_cut else 0]
        n_rows = int(tree.n_node_samples[node])
        # A branch that is cut off gets no figure that could be read as its answer.
        outcome = [0, count_of_rows(n_rows), []] if is_cut else _outcome(describer, node)
        nodes.append([*place, n_rows, *outcome, on_given.words(describer, node, is_cut) if on_given else ""])
    return nodes


def _outcome(describer: Describer, node: int) -> list[Any]:
    """The mean or the class, the words for the training rows, and the mean's words or the classes' shares."""
    prediction, basis = verdict(describer, node)
    if describer.model.classes is None:
        return [describer.prediction(node), basis, prediction]
    shares, label = describer.row_shares(node), describer.label(node)
    largest = np.argsort(-shares, kind="stable")[: min(np.count_nonzero(shares), MAX_SHARES_SHOWN)]
    return [label, basis, [[own, round(float(shares[own]), 4)] for own in sorted(largest.tolist())]]
