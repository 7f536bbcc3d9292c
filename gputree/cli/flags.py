"""The flags of every command that reads a table, and those that are the estimators' parameters."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from gputree.files.options import FileOptions

Command = Callable[..., None]


def flag(type_: Any, help_: str, metavar: str | None = None, *names: str, **more: Any) -> Any:
    """The annotation of a flag that is None unless it is given."""
    return Annotated[type_ | None, Option(*names, metavar=metavar, help=help_, **more)]


def _count_share_or_rule(text: str) -> int | float | str:
    if text in ("sqrt", "log2"):
        return text
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _amount(help_: str) -> Any:
    return Annotated[Any, Option(parser=_count_share_or_rule, metavar="N", help=help_)]


FILE_FLAGS = {
    "separator": flag(str, "Between the cells of a text file.", "CHAR"),
    "encoding": flag(str, "Of a text file, such as cp1250.", "NAME"),
    "decimal": flag(str, "The decimal mark.", "point|comma"),
    "date_order": flag(str, "For dates like 01/02/24.", "dmy|mdy|ymd"),
    "na_value": flag(list[str], "Read such cells as missing. Repeatable.", "TEXT"),
    "sheet": flag(str, "A workbook's sheet.", "NAME"),
    "header_row": flag(int, "The row with the names. The first is 1.", "N"),
    "skip_footer": flag(int, "Rows at the end to leave out, such as totals.", "N"),
    "ragged_rows": flag(str, "For rows of another length.", "fill|skip"),
    "number_duplicates": flag(bool, "Call a repeated column 'x (2)'.", None, "--number-duplicates"),
}
PARAMETER_FLAGS = {
    "backend": flag(str, "auto (the default), cuda, cpu or numpy.", "NAME"),
    "criterion": flag(str, "gini, entropy, gain_ratio, misclassification, ks, half_sum_squares.", "NAME"),
    "max_depth": flag(int, "Levels of splits."),
    "max_leaf_nodes": flag(int, "Leaves, grown best first. Alone, it lifts boosting's depth of 6."),
    "min_samples_split": _amount("Rows, or share of rows, to split a node."),
    "min_samples_leaf": _amount("Rows, or share of rows, in each leaf."),
    "min_weight_fraction_leaf": flag(float, "Share of the weight in each leaf."),
    "min_impurity_decrease": flag(float, "The least that a split must gain."),
    "max_features": _amount("Drawn per node: a count, a share, sqrt or log2."),
    "max_features_per_tree": _amount("Drawn per boosted tree, in the same way."),
    "class_weight": flag(str, "balanced, or for a forest balanced_subsample.", "RULE"),
    "multiway": flag(bool, "One branch per category.", None, "--multiway"),
    "handle_unknown": flag(str, "For unseen categories: missing or error.", "RULE"),
    "pruning": flag(str, "cv, significance or pessimistic.", "METHOD"),
    "pruning_loss": flag(str, "What --pruning cv minimises for classes: log_loss, brier or error.", "NAME"),
    "ccp_alpha": flag(float, "The price of a leaf, in impurity."),
    "significance_level": flag(float, "For --pruning significance."),
    "confidence": flag(float, "For --pruning pessimistic."),
    "n_estimators": flag(int, "A forest's trees, or rounds of boosting."),
    "bootstrap": flag(bool, "Whether a forest's trees draw their rows."),
    "max_samples": _amount("Rows, or share of rows, to draw."),
    "oob_score": flag(bool, "Score a forest out of bag.", None, "--oob-score"),
    "loss": flag(str, "squared_error, absolute_error, huber, quantile, poisson, gamma, tweedie.", "NAME"),
    "quantile": flag(float, "For --loss quantile."),
    "huber_delta": flag(float, "For --loss huber. By default it follows the target's spread."),
    "tweedie_power": flag(float, "For --loss tweedie."),
    "learning_rate": flag(float, "Shrinks boosting's steps."),
    "l1_regularization": flag(float, "Shrinks each leaf's sum of gradients."),
    "l2_regularization": flag(float, "Joins each leaf's sum of hessians. The default suits any unit."),
    "min_split_gain": flag(float, "What a split in boosting must gain."),
    "interaction_cst": flag(
        list[str], "Columns that may share a path. Repeatable. Or pairwise, no_interactions.", "A,B"
    ),
    "vector_leaves": flag(bool, "Whether one boosted tree serves all classes."),
    "subsample": flag(float, "Share of rows for each boosted tree."),
    "early_stopping": flag(bool, "Keep boosting's best round.", None, "--early-stopping"),
    "scoring": flag(str, "What validation measures, such as roc_auc.", "NAME"),
    "validation_fraction": flag(float, "Share of rows for --early-stopping."),
    "n_iter_no_change": flag(int, "Rounds that --early-stopping waits."),
    "max_bins": flag(int, "Bins per column, 2 to 255."),
    "n_jobs": flag(int, "Threads. The default is every core."),
    "random_state": flag(int, "Seeds --holdout and every other draw. The default is 0.", min=0),
}
COLUMN_FLAGS = {
    "drop": flag(list[str], "Leave a column out. Repeatable.", "COLUMN"),
    "categorical": flag(list[str], "Read its numbers as codes. Repeatable.", "COLUMN"),
    "numeric": flag(list[str], "Read its codes as numbers. Repeatable.", "COLUMN"),
    "use": flag(list[str], "It is no identifier. Repeatable.", "COLUMN"),
    "increasing": flag(list[str], "Predictions rise with it. Repeatable.", "COLUMN"),
    "decreasing": flag(list[str], "Predictions fall with it. Repeatable.", "COLUMN"),
}


def with_flags(
    name: str, flags: dict[str, Any], gather: Callable[..., Any] = dict
) -> Callable[[Command], Command]:
    """Offer the flags in place of a command's parameter `name`, which gets those that are given."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            given = {key: value for key in flags if (value := arguments.pop(key)) not in (None, [])}
            command(**arguments, **{name: gather(**given)})

        parameters = [own for own in inspect.signature(command).parameters.values() if own.name != name]
        parameters += [
            inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for key, annotation in flags.items()
        ]
        run.__dict__["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {own.name: own.annotation for own in parameters}
        return run

    return decorate


with_file_flags = with_flags("reading", FILE_FLAGS, lambda **given: FileOptions(**given).checked())
