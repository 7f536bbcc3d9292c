"""How good a model is, beside the baseline, on whichever rows it has been scored."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gputree.core.joint_losses import Ndcg
from gputree.estimators.base import BaseModel
from gputree.explain.conditions import printable
from gputree.explain.describer import Describer, count_of_rows
from gputree.explain.given_rows import GivenRows
from gputree.explain.outline import rounded
from gputree.explain.output_scores import shown_outputs
from gputree.explain.scores import MAX_CLASSES_SHOWN, SCORES, kept_validation_score
from gputree.model.fitted import FittedEnsemble, FittedModel, fitted
from gputree.model.tree import NO_CHILD

MEANINGS = {
    "accuracy": "Share of rows that get the right class",
    "auc": "Chance that a row of a class is ranked above another row; 1 is best",
    "ks": "Widest gap between the classes' distributions of scores; 1 is best",
    "log_loss": "Error of the probabilities; lower is better",
    "rmse": "Typical error, with more weight on large ones",
    "mae": "Mean size of the error",
    "r2": "Share of the variation that is explained; 1 is best",
    "coverage": "Share of rows at or below their prediction",
    "exact_match": "Share of rows that get every label right",
    "interval_coverage": "Share of rows from the lowest quantile to the highest",
    "interval_width": "Mean distance from the lowest quantile to the highest",
    "ndcg": "Relevance of each query's leading rows, over the most that it could be; 1 is best",
    "concordance": "Chance that of two rows, the one with the earlier event has the higher risk; 1 is best",
}
# What each kind of row is.
HELD_OUT = "These rows were set aside before training, so they show what to expect of new rows."
OUT_OF_BAG = "Each row is predicted only by the trees that did not learn from it, so it stands for a new row."
VALIDATION = "The model did not learn from these rows: they were only scored after each round."
CHOOSING = "These rows were set aside to choose the number of rounds, so they are no independent test."
GIVEN = "The page's author supplied these rows. If the model learned from any of them, the scores flatter it."
LIKE_TRAINING = (
    "These are as many rows as the training table had. If they are the same, the model has learned from "
    "them, and their scores, charts and figures in the tree flatter it."
)
UNWEIGHTED = "The weights count in these scores. The charts and the other figures count each row once."
TRAINING = "The model learned from these rows, so their scores flatter it."
FIXED_BASELINES = {"auc": 0.5, "ks": 0.0, "r2": 0.0}


class Panel(NamedTuple):
    title: str
    summary: str
    rows: list[tuple[str, str, str, str]]  # a score's name and meaning, the model's and the baseline's
    about: str = ""  # its kind of row
    is_unseen: bool = True
    is_doubtful: bool = False


def score_panels(model: BaseModel, given: GivenRows | None) -> list[Panel]:
    """Rows that are known to be unseen come first. The training rows count only if there are no others."""
    learned, panels = fitted(model), []
    n_held_out = 0
    if held_out := learned.schema.holdout_scores:
        n_held_out = int(held_out["rows"] or 0)
        title = _title(n_held_out, "held-out ", learned.schema.weight)
        panels.append(_panel(title, held_out, learned.schema.has_offset)._replace(about=HELD_OUT))
    if isinstance(learned, FittedEnsemble):
        panels += _ensemble_panels(model, learned)
        n_trained = learned.draws.n_rows
    else:
        n_trained = int(learned.tree.n_node_samples[0])
    if given:
        panel = _panel(_title(len(given.y), "given ", given.weight), given.scores, given.has_offset)
        is_alike = len(given.y) in (n_trained, n_trained + n_held_out)
        about = (LIKE_TRAINING if is_alike else GIVEN) + (f" {UNWEIGHTED}" if given.weight else "")
        panels.append(panel._replace(about=about, is_doubtful=is_alike))
    if not panels and isinstance(learned, FittedModel) and not learned.step:
        panels.append(_training_panel(model, learned)._replace(about=TRAINING, is_unseen=False))
    return panels


def _title(n_rows: int, kind: str, weight: str | None) -> str:
    return f"On {count_of_rows(n_rows, kind)}" + (f", weighted by {printable(weight)}" if weight else "")


def confusion_of(given: GivenRows, labels: list[str]) -> dict[str, Any] | None:
    if not 0 < len(given.scores.get("classes", ())) <= MAX_CLASSES_SHOWN:
        return None
    actual = [*labels, *map(printable, given.scores["classes"][len(labels) :])]
    counts = [own[: len(labels)] for own in given.scores["confusion_matrix"]]
    return {"predicted": labels, "rows": list(zip(actual, counts, strict=True))}


def _ensemble_panels(model: BaseModel, learned: FittedEnsemble) -> list[Panel]:
    if (out_of_bag := learned.out_of_bag) and math.isfinite(out_of_bag.score):
        n_rows = int(np.count_nonzero(~np.isnan(out_of_bag.predictions[:, 0])))
        title = f"On {count_of_rows(n_rows, 'training ')}, out of bag"
        name = "r2" if learned.classes is None else "accuracy"
        scores = {name: out_of_bag.score, "baseline_accuracy": out_of_bag.baseline}
        return [_panel(title, scores)._replace(about=OUT_OF_BAG)]
    if not learned.history:
        return []
    before = learned.history.validation_score[0]
    after, has_chosen = kept_validation_score(model)
    name, meaning = model.scoring if isinstance(model.scoring, str) else "custom", "Higher is better"
    if name == "loss" and model.loss == Ndcg.name:
        name = f"NDCG at {model.top}"
    elif name == "loss":
        name, meaning = "Loss", f"The one that training lowers: {printable(model.loss).replace('_', ' ')}"
        before, after = -before, -after
    title = "On the validation rows that chose the model" if has_chosen else "On the held-out validation rows"
    summary = (
        f"Boosting took {'the loss' if name == 'Loss' else name} from {rounded(before)} to {rounded(after)}."
    )
    rows = [(name, meaning, rounded(after), rounded(before))]
    return [Panel(title, summary, rows, CHOOSING if has_chosen else VALIDATION)]


def _training_panel(model: BaseModel, learned: FittedModel) -> Panel:
    tree, title = learned.tree, "On the training rows"
    leaves, weight = tree.children_left == NO_CHILD, tree.weighted_n_node_samples
    describer = Describer(model)
    if describer.has_weights:
        title += ", weighted" if learned.class_rows is None else " that have a weight above 0"
    if (
        learned.classes is None and describer.is_out_of_fold
    ):  # its impurities are of other rows than its counts
        return Panel(title, "This tree can be scored only on rows that are given.", [])
    if learned.classes is None:
        with np.errstate(all="ignore"):
            explained = 1 - (tree.impurity[leaves] @ (weight[leaves] / weight[0])) / tree.impurity[0]
        return _panel(title, {"r2": explained if np.isfinite(explained) else None})
    counts = tree.value[:, 0] * weight[:, None] if learned.class_rows is None else learned.class_rows
    correct = counts[np.arange(tree.node_count), tree.value[:, 0].argmax(axis=1)][leaves].sum()
    scores = {"accuracy": correct / counts[0].sum(), "baseline_accuracy": counts[0].max() / counts[0].sum()}
    return _panel(title, scores)


def _panel(title: str, scores: Mapping[str, Any], has_offset: bool = False) -> Panel:
    def shown(key: str, value: float | None) -> str:
        if value is None:
            return "\N{EN DASH}"
        if key in ("accuracy", "exact_match", "coverage", "interval_coverage"):
            return f"{value:.1%}"
        return f"{value:z.3f}" if key in (*FIXED_BASELINES, "ndcg", "concordance") else rounded(value)

    each, keys = shown_outputs(scores)
    rows = {
        key: (
            name,
            MEANINGS.get(key, "Lower is better")
            + (" (mean over the outputs)" if each and key in each[0] else ""),
            shown(key, scores[key]),
            shown(key, scores.get(f"baseline_{key}", FIXED_BASELINES.get(key))),
        )
        for key, (name, _) in SCORES.items()
        if key in scores
    }
    by_output = [
        (
            f"{SCORES[key][0]}: {printable(own['name'])}",
            MEANINGS.get(key, "") if own is each[0] and key not in rows else "",
            shown(key, own[key]),
            shown(key, own.get(f"baseline_{key}", FIXED_BASELINES.get(key))),
        )
        for own in each
        for key in keys
    ]
    summary = ""
    if "exact_match" in rows:
        each_right, all_right = rows["accuracy"][2], rows["exact_match"][2]
        summary = f"The model gets {each_right} of the labels right, and all in {all_right} of the rows."
    elif "interval_coverage" in rows:
        summary = f"{rows['interval_coverage'][2]} of the rows lie from the lowest quantile to the highest."
        if outputs := scores.get("outputs"):
            summary += f" The aim is {float(outputs[-1]['name']) - float(outputs[0]['name']):.1%}."
    elif "accuracy" in rows:
        summary = f"The model predicts the right class for {rows['accuracy'][2]} of the rows."
        if scores.get("baseline_accuracy") is not None:
            trivial = "The offset alone" if has_offset else "Always predicting the commonest class"
            summary += f" {trivial} gets {rows['accuracy'][3]}."
    elif "ndcg" in rows:
        trivial = "The offset alone" if has_offset else "A random order"
        summary = (
            f"Over the first {int(scores['top']):,} ranks of {int(scores['queries']):,} queries, the model's "
            f"order reaches an NDCG of {rows['ndcg'][2]}. {trivial} reaches {rows['ndcg'][3]}."
        )
    elif scores.get("concordance") is not None:
        summary = (
            f"In {scores['concordance']:.1%} of the pairs of rows that can be compared, the one with the "
            f"earlier event has the higher risk. {'The offset alone' if has_offset else 'Chance'} gets "
            f"{scores['baseline_concordance']:.1%}."
        )
    elif "coverage" in rows:  # a quantile is not meant to lie near the mean
        summary = f"{rows['coverage'][2]} of the rows lie at or below their prediction."
    elif scores.get("r2") is not None:
        summary = _explained(scores["r2"], scores["baseline_r2"] if has_offset else None)
        summary += " That is on average over the targets." if each else ""
    if len(each) < len(scores.get("outputs", ())):
        summary += f" The table lists the first {len(each)} of the {len(scores['outputs']):,} outputs."
    return Panel(title, summary, [*rows.values(), *by_output])


def _explained(r2: float, by_offset: float | None) -> str:
    if by_offset is None:
        if r2 < 0:
            return "The model's squared error is larger than that of always predicting the mean."
        return f"The model explains {r2:.1%} of the variation, and the mean alone none."
    if r2 <= by_offset:
        return "The model's squared error is no smaller than that of the offset alone."
    share = (r2 - by_offset) / (1 - by_offset)
    return f"The model explains {share:.1%} of the variation that the offset leaves."
