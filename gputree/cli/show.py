"""`gputree show` and `explain`."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import gputree
from gputree.cli.app import notice
from gputree.cli.apply import parts_for, write_output
from gputree.cli.commands import Explain, Show
from gputree.cli.training_summary import size_in_words, size_of
from gputree.core.atomic_file import replacing
from gputree.core.links import EXPONENTIAL
from gputree.core.types import Array
from gputree.estimators.base import BaseModel
from gputree.estimators.scans import offset_column
from gputree.explain.conditions import printable
from gputree.explain.describer import class_names_of
from gputree.explain.outline import percent, rounded
from gputree.files.options import Roles
from gputree.files.parts import Scan
from gputree.model.additive import additive
from gputree.model.fitted import FittedModel, fitted

PICTURE_FORMATS = ("svg", "png", "pdf")
MAX_CONTRIBUTIONS_SHOWN = 10


def run_show(flags: Show) -> None:
    output, max_depth, class_names = flags.output, flags.max_depth, flags.class_name or None
    if flags.rules and (flags.importances or output or max_depth is not None):
        raise ValueError(
            "--rules prints every rule, and goes with no other option. To save them, add > FILE."
        )
    if flags.roles.pairs() and not flags.data:
        raise ValueError("--target, --event, --groups, --offset and --weight name columns of --data FILE.")
    model = gputree.load(flags.model)
    if output and output.suffix.lower() == ".html":
        return _write_report(model, output, flags)
    if flags.data:
        raise ValueError("--data is for a report: add -o report.html. 'gputree evaluate' prints the scores.")
    if flags.tree is None and not (hasattr(model, "tree_") or flags.rules or flags.importances or output):
        print(f"{type(model).__name__}. {size_in_words(size_of(model))}. --tree N shows one.\n")
        return _show_importances(model, flags)
    if flags.importances:
        return _show_importances(model if flags.tree is None else _one_tree(model, flags.tree), flags)
    tree = _one_tree(model, flags.tree)
    if output is None:
        notice("Counts and shares are those of the training rows.")
    if flags.rules:
        print(gputree.export_rules(tree, class_names=class_names))
    elif output is None:
        print(gputree.export_text(tree, max_depth=max_depth, class_names=class_names), end="")
    elif output.suffix.lower() == ".dot":
        write_output(output, gputree.export_graphviz(tree, max_depth=max_depth, class_names=class_names))
    else:
        _draw_tree(tree, output, flags, None)


def _write_report(model: BaseModel, output: Path, flags: Show) -> None:
    given = {"--max-depth": flags.max_depth is not None, "--importances": flags.importances}
    if ignored := " and ".join(flag for flag in given if given[flag]):
        notice(f"Ignoring {ignored}: a report has its own layout, with a folding tree and the importances.")
    rows, tree = flags.data and Scan(flags.data, flags.reading, flags.roles), flags.tree or 0
    write_output(output, gputree.export_html(model, rows, class_names=flags.class_name or None, tree=tree))
    notice(f"Wrote {output}: a report to open in a browser.")


def _show_importances(model: BaseModel, flags: Show) -> None:
    if flags.max_depth is not None:
        notice("Ignoring --max-depth: importances count every level.")
    if flags.output:
        return _draw(partial(gputree.plot_importances, model), flags.output)
    shares, names = model.feature_importances_, fitted(model).schema.display_names
    for feature in np.argsort(-shares, kind="stable"):
        print(f"{shares[feature]:6.1%}  {printable(names[feature])}")


def _one_tree(model: BaseModel, index: int | None) -> BaseModel:
    """Of an ensemble, with a notice of its part in the whole."""
    n_trees = additive(model).n_members
    if hasattr(model, "tree_") and not index:
        return model
    if index is None or index >= n_trees:
        raise ValueError(f"Choose one of the model's trees with --tree N, from 0 to {n_trees - 1:,}.")
    tree = model.estimators_[np.unravel_index(index, model.estimators_.shape)]
    part = "The model averages them all."
    if isinstance(member := fitted(tree), FittedModel) and member.step:
        part = f"Its values are steps: a starting value and all steps add up to {printable(member.step)}."
    notice(f"Tree {index:,} is one of {n_trees:,}, and not the model. {part}")
    return tree


def _draw_tree(tree: BaseModel, output: Path, flags: Show | Explain, row: pa.Table | None) -> None:
    given: dict[str, Any] = {"style": flags.style.value, "class_names": flags.class_name or None}
    given |= {} if flags.max_depth is None else {"max_depth": flags.max_depth}
    _draw(partial(gputree.plot_tree, tree, highlight=row, **given), output)


def _draw(plot: Callable[[], Any], output: Path) -> None:
    import matplotlib.pyplot as plt

    if (picture_format := output.suffix.lower()[1:]) not in PICTURE_FORMATS:
        raise ValueError(f"A picture's name must end in .svg, .png or .pdf, a report's in .html: {output}.")
    plt.switch_backend("agg")
    figure = plot().figure
    with replacing(output) as stream:
        figure.savefig(stream, format=picture_format, dpi=150)
    plt.close(figure)


def run_explain(flags: Explain) -> None:
    model, column, place = gputree.load(flags.model), flags.roles.offset, flags.row
    is_whole_ensemble = flags.tree is None and not flags.output and not hasattr(model, "tree_")
    if is_whole_ensemble or column:  # one tree's path needs no offset
        column = offset_column(model, column)
    for X, offsets, _ in parts_for(model, Scan(flags.data, flags.reading, Roles(offset=column))):
        if place < len(X):
            row, offset = X.slice(place, 1), {key: own[[place]] for key, own in offsets.items()}
            break
        place -= len(X)
    else:
        n_rows = flags.row - place
        raise ValueError(f"--row {flags.row} is past the end: {flags.data} has the rows 0 to {n_rows - 1:,}.")
    if is_whole_ensemble:
        return _explain_ensemble(model, row, offset, flags.class_name or None)
    tree = _one_tree(model, flags.tree)
    if flags.output:
        _draw_tree(tree, flags.output, flags, row)
    print(gputree.explain_rows(tree, row, class_names=flags.class_name or None)[0])
    for feature in dict.fromkeys(tree.tree_.feature[tree.decision_path(row).indices[:-1]].tolist()):
        print(f"  {_cell(row, feature)}")


def _explain_ensemble(model: BaseModel, row: pa.Table, offset: dict[str, Array], class_names: Any) -> None:
    """It has no single path, so its SHAP values say why: those of the predicted class, or of each output."""
    values, base = (part[0] for part in gputree.shap_values(model, row))
    base, learned = base + sum(offset.values(), np.zeros(1)).item(), fitted(model)
    [prediction], at_offset = model.predict(row, **offset), " at this offset" * bool(offset)
    scale = "value's logarithm" if additive(model).link == EXPONENTIAL else "value"
    if outputs := learned.schema.outputs:
        scale = "logarithm of the odds" if outputs.answers else scale
        for column, answer in enumerate(map(printable if outputs.answers else rounded, prediction.tolist())):
            print(f"{printable(outputs.title(column))}: {answer}")
            _print_contributions(row, values[:, column], base[column], scale + at_offset)
        return
    if learned.classes is None:
        print(f"value: {rounded(prediction)}")
    else:
        [shares] = model.predict_proba(row, **offset)
        scale = "score" if hasattr(model, "decision_function") else "probability"
        best, names = shares.argmax(), class_names_of(model.classes_, class_names)
        print(f"class: {printable(names[best])} ({percent(shares[best])})")
        if values.ndim == 2:
            values, base = values[:, best], base[best]
        else:
            values, base, scale = (2 * best - 1) * values, (2 * best - 1) * base, "logarithm of its odds"
    _print_contributions(row, values, base, scale + at_offset)


def _print_contributions(row: pa.Table, values: Array, base: float, scale: str) -> None:
    print(f"The {scale} is usually {rounded(base)}, and these lead to {rounded(base + values.sum())}:")
    order = np.argsort(-np.abs(values), kind="stable")[: np.count_nonzero(values)]
    for feature in order[:MAX_CONTRIBUTIONS_SHOWN].tolist():
        print(f"  {values[feature]:+10.4g}  {_cell(row, feature)}")
    if len(rest := order[MAX_CONTRIBUTIONS_SHOWN:]):
        print(f"  {values[rest].sum():+10.4g}  {len(rest):,} more features")


def _cell(row: pa.Table, feature: int) -> str:
    value = row.column(feature)[0].as_py()
    value = str(value).removesuffix(" 00:00:00") if isinstance(value, datetime) else value
    words = "missing" if value is None or value != value else printable(value)
    return f"{printable(row.column_names[feature])}: {words}"
