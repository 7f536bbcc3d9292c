"""One self-contained page: how good a model is, its trees, its rules and its columns."""

from collections.abc import Sequence
from dataclasses import fields
from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import Environment

from gputree.core.docstrings import documented
from gputree.core.links import AVERAGE, EXPONENTIAL, LOGISTIC, SOFTMAX, SORTED, linked
from gputree.core.version import VERSION
from gputree.data.schema import Feature
from gputree.estimators.access import own_parameters
from gputree.estimators.base import BaseModel
from gputree.explain.conditions import printable
from gputree.explain.describer import Describer, class_names_of, names_of
from gputree.explain.given_rows import read_given_rows
from gputree.explain.outline import OTHER_COLOUR, class_colours, percent, rounded
from gputree.explain.report_charts import charts_of
from gputree.explain.report_scores import confusion_of, score_panels
from gputree.explain.report_trees import is_ranker, sum_name, trees_for_page
from gputree.model.additive import Additive, additive
from gputree.model.fitted import FittedEnsemble, FittedModel

MAX_LEVELS_IN_SCHEMA = 12
MAX_OUTPUTS_NAMED = 6
UNLISTED_PARAMETERS = ("verbose", "n_jobs", "backend", "categorical_features")


@documented
def export_html(
    model: BaseModel,
    X: Any = None,
    y: Any = None,
    *,
    title: str | None = None,
    feature_names: Sequence[str] | None = None,
    class_names: Any = None,
    offset: Any = None,
    groups: Any = None,
    tree: int = 0,
) -> str:
    """A report on one page: how good the model is, its trees, its rules and its columns.

    The page works offline, on a phone and on paper. Given `X` and `y`, it scores the model on them, with
    charts, and shows each leaf's rate there. They should be rows that the model did not learn from.

    Parameters
    ----------
    title : str
        The heading. By default it names the target.
    groups : array of shape (rows,)
        For a ranker, each row's query.
    tree : int
        The tree of an ensemble at which the page opens.

    Returns
    -------
    str
        The page. Save it in UTF-8.

    Examples
    --------
    >>> import gputree
    >>> import pandas as pd
    >>> X = pd.DataFrame({"age": [22, 25, 47, 61], "town": ["Ulm", "Bonn", "Ulm", "Bonn"]})
    >>> y = ["left", "left", "stayed", "stayed"]
    >>> model = gputree.DecisionTreeClassifier().fit(X, y)
    >>> from pathlib import Path
    >>> page = gputree.export_html(model, X, y, title="Who leaves?")
    >>> _ = Path("report.html").write_text(page, "utf-8")
    >>> "On 4 given rows" in page
    True
    """
    parts = additive(model)
    if not 0 <= tree < parts.n_members:
        raise ValueError(f"tree must be from 0 to {parts.n_members - 1:,}; got {tree}.")
    schema, classes = parts.schema, parts.model.classes
    names, labels = names_of(schema, feature_names), _class_labels(parts, class_names)
    colours = [] if classes is None else class_colours(parts.model)
    given = None if X is None and y is None else read_given_rows(model, X, y, offset, groups)
    trees, on_page = trees_for_page(model, names, labels, given, tree)
    used = set(schema.owners[np.unique(parts.splits().feature)].tolist())
    importances, defaults = model.feature_importances_, {own.name: own.default for own in fields(model)}
    folder = files("gputree.explain").joinpath("page")
    template = Environment(autoescape=True).from_string(folder.joinpath("report.html").read_text("utf-8"))
    return template.render(
        title=printable(title or _title(model, parts)),
        target=_predicted(model, parts),
        n_used=len(used),
        labels=labels,
        n_rows=_training_rows(model, parts),
        estimator=type(model).__name__,
        parameters={
            name: printable(value)
            for name, value in own_parameters(model).items()
            if name not in UNLISTED_PARAMETERS and repr(value) != repr(defaults[name])
        },
        parts=parts,
        step=getattr(parts.model, "step", None),
        boosting=_boosting(model, parts, labels),
        panels=score_panels(model, given),
        confusion=given and confusion_of(given, labels),
        charts=charts_of(given, labels, colours) if given else [],
        is_out_of_fold=isinstance(parts.model, FittedModel) and Describer(model).is_out_of_fold,
        has_given=given is not None,
        has_offset=schema.has_offset or offset is not None,
        fingerprint=model.fingerprint(),
        version=VERSION,
        columns=[
            {
                "index": index,
                "name": printable(names[index]),
                "share": importances[index],
                "is_used": index in used,
                **_kind(schema.features[index], on_page.get(index, {}).get("levels", [])),
            }
            for index in np.argsort(-importances, kind="stable")
        ],
        percent=percent,
        count="{:,}".format,
        data={
            "classes": labels if parts.link == AVERAGE else [],
            "colours": colours,
            "otherColour": OTHER_COLOUR,
            "features": on_page,
            "trees": trees,
            "firstTree": tree,
            "isEnsemble": parts.n_members > 1,
        },
        style=folder.joinpath("report.css").read_text("utf-8"),
        script="\n".join(folder.joinpath(name).read_text("utf-8") for name in ("form.js", "report.js")),
    )


def _title(model: BaseModel, parts: Additive) -> str:
    has_subject = parts.schema.outputs or getattr(parts.model, "hazard", None)
    subject = parts.schema.target or (has_subject and _predicted(model, parts))
    return f"What predicts {subject}" if subject else type(model).__name__


def _predicted(model: BaseModel, parts: Additive) -> str:
    target = parts.schema.target and printable(parts.schema.target)
    if outputs := parts.schema.outputs:
        names = ", ".join(map(printable, outputs.names[:MAX_OUTPUTS_NAMED]))
        names += f" and {n_more:,} more" if (n_more := len(outputs.names[MAX_OUTPUTS_NAMED:])) else ""
        return f"the {outputs.kind} {names}" + (f" of {target}" if target else "")
    if getattr(parts.model, "hazard", None):
        return "the risk of an event"
    if is_ranker(model):
        return f"the order of a query's rows by {target or 'relevance'}"
    return target or ("a quantity" if parts.model.classes is None else "a class")


def _class_labels(parts: Additive, class_names: Any) -> list[str]:
    """A bare 0 or 1 would say nothing."""
    classes = parts.model.classes
    labels = class_names_of(classes, class_names)
    if class_names is None and classes is not None and not isinstance(classes[0], str):
        labels = [f"{parts.schema.target or 'class'} = {label.removesuffix('.0')}" for label in labels]
    return list(map(printable, labels))


def _training_rows(model: BaseModel, parts: Additive) -> int:
    """0 if they are not known. The trees of an ensemble may each have seen only some."""
    if isinstance(parts.model, FittedModel):
        return int(parts.model.tree.n_node_samples[0])
    if (
        getattr(model, "chosen_params_", {}).get("subsample", getattr(model, "subsample", None)) == 1
    ):  # without the rows that were set aside
        return int(parts.model.ensemble.part(0).leaf_rows.sum())
    return parts.model.draws.n_rows


def _boosting(model: BaseModel, parts: Additive, labels: list[str]) -> dict[str, Any] | None:
    if not isinstance(parts.model, FittedEnsemble) or parts.link == AVERAGE:
        return None
    baseline, link = (
        parts.baseline,
        "The sums are the predictions." if parts.schema.outputs else "The sum is the prediction.",
    )
    predicted = linked(parts.link, baseline[None].copy())[0]
    if parts.model.hazard:
        link = "The sum is the prediction, and the risk is exp(sum): a sum that is higher by 0.69 doubles it."
    elif is_ranker(model):
        link = "Within a query, the row with the highest sum comes first. Only the order of the sums counts."
    elif parts.link == LOGISTIC:
        link = "A label's probability is 1 / (1 + exp(-its sum)), so a sum above 0 means more than 50%."
    elif parts.link == SORTED:
        link = "The sums are the quantiles, once they are sorted so that none crosses another."
    elif parts.link == EXPONENTIAL:
        link = "The prediction is exp(sum), so each step multiplies it."
    elif parts.link == SOFTMAX and len(baseline) == 2:
        link = f"The probability of {labels[1]} is 1 / (1 + exp(-sum)), so a sum above 0 means more than 50%."
    elif parts.link == SOFTMAX:
        link = "A class's probability is exp(its sum), divided by the total of that over all classes."
    starts = [
        (
            sum_name(model, parts.model, column, labels),
            rounded(baseline[column]),
            percent(share) if labels or parts.link == LOGISTIC else rounded(share),
        )
        for column, share in enumerate(predicted)
        if column >= len(baseline) - parts.n_learned_scores
    ]
    noun = parts.schema.outputs.kind.removesuffix("s") if parts.schema.outputs else "class"
    return {"starts": starts, "link": link, "noun": noun}


def _kind(feature: Feature, named: list[str]) -> dict[str, Any]:
    if feature.levels is None or feature.is_left_out:
        left_out = (
            "left out as an identifier" if feature.statistics is None else "categories that no split uses"
        )
        return {"kind": left_out if feature.is_left_out else str(feature.kind), "n_more": 0}
    kind = f"{len(feature.levels):,} categories"
    if feature.n_bins < len(feature.levels):
        kind += f" in {feature.n_bins} bins"
    if named:
        kind += ": " if len(named) == len(feature.levels) else ", of which the rules name "
    return {
        "kind": kind + ", ".join(named[:MAX_LEVELS_IN_SCHEMA]),
        "n_more": max(len(named) - MAX_LEVELS_IN_SCHEMA, 0),
    }
