"""The part of a tree that a picture shows, with the words and colours of its nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gputree.core.links import AVERAGE
from gputree.explain.conditions import Condition, printable
from gputree.explain.describer import Describer, count_of_rows
from gputree.explain.text import check_max_depth
from gputree.model.fitted import FittedEnsemble, FittedModel

# Okabe and Ito's palette, which colour-blind readers can tell apart.
CLASS_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#6a3d9a")
OTHER_COLOUR = "#9aa0a6"
MAX_LEVELS_SHOWN = 8
MAX_LABEL_LENGTH = 40


@dataclass(eq=False)
class Shown:
    node: int
    depth: int
    condition: Condition | None  # of the branch that leads here
    children: list["Shown"] = field(default_factory=list)
    goes_on: bool = False  # it has children that are not shown


def outline(
    describer: Describer, max_depth: int | None, path: Sequence[int] = (), max_nodes: int | None = None
) -> list[Shown]:
    """The nodes down to `max_depth`, and along `path` to its end, with parents before their children."""
    check_max_depth(max_depth)
    shown, on_path = [Shown(0, 0, None)], set(path)
    for entry in shown:
        children = describer.children(entry.node)
        if max_depth is not None and entry.depth >= max_depth and entry.node not in on_path:
            entry.goes_on = bool(children)
            continue
        branches = zip(children, describer.branches(entry.node), strict=True)
        entry.children = [Shown(child, entry.depth + 1, condition) for child, condition in branches]
        shown += entry.children
        if max_nodes and len(shown) > max_nodes:
            raise ValueError(
                f"A picture holds at most {max_nodes:,} nodes. Pass a max_depth of {entry.depth} or less."
            )
    return shown


def class_colours(model: FittedModel | FittedEnsemble) -> list[str]:
    """The commonest classes get a colour each, and any others grey."""
    if isinstance(model, FittedModel):
        shares = model.tree.value[0, 0]
    else:  # any numbers in the order of the shares will do
        shares = (
            model.ensemble.tree(0).value[0, 0] if model.ensemble.link == AVERAGE else model.ensemble.baseline
        )
    commonest = np.sort(np.argsort(-shares, kind="stable")[: len(CLASS_COLOURS)])
    colour_of = dict(zip(commonest.tolist(), CLASS_COLOURS, strict=False))
    return [colour_of.get(index, OTHER_COLOUR) for index in range(len(shares))]


def short(value: Any) -> str:
    text = printable(value)
    return text if len(text) <= MAX_LABEL_LENGTH else text[: MAX_LABEL_LENGTH - 1] + "…"


def rounded(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def verdict(describer: Describer, node: int) -> tuple[str, str]:
    """A node's prediction, and what that rests on."""
    if describer.model.classes is not None:
        label = describer.label(node)
        return short(describer.class_names[label]), describer.basis(node, label).words(percent, is_brief=True)
    n_rows, value = int(describer.tree.n_node_samples[node]), describer.prediction(node)
    if describer.model.step:
        return f"{'+' if value > 0 else ''}{rounded(value)}", count_of_rows(n_rows)
    if describer.is_out_of_fold:
        return rounded(value), count_of_rows(n_rows)
    mean = "weighted mean" if describer.has_weights else "mean"
    return rounded(value), f"{mean} of {count_of_rows(n_rows)}" if n_rows else count_of_rows(0)


def captions(describer: Describer) -> list[str]:
    """What a reader of the tree alone has to be told."""
    lines = ["Figures are of the training rows."]
    if describer.is_out_of_fold:
        lines.append("Predictions were estimated out of fold, so they may differ from those rows' own.")
    if describer.model.step:
        lines.append(
            f"One step of a boosted model: each value is added to {printable(describer.model.step)}."
        )
    return lines


def percent(share: float) -> str:
    """Never rounds a few exceptions away."""
    return ">99%" if 0.995 <= share < 1 else "<1%" if 0 < share <= 0.005 else f"{share:.0%}"
