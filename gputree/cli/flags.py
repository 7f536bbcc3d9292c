"""The flags of every command that reads a table, and those that are the estimators' parameters."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Annotated, Any

from typer import BadParameter, Option

from gputree.files.options import FileOptions

Command = Callable[..., None]

AUTO = "auto"
NONE = "none"  # stands for None, which a flag has when it is not given


def flag(type_: Any, help_: str, metavar: str | None = None, *names: str, **more: Any) -> Any:
    """The annotation of a flag that is None unless it is given."""
    return Annotated[type_ | None, Option(*names, metavar=metavar, help=help_, **more)]


def _number(help_: str, *words: str, parse: Callable[[str], float] = float) -> Any:
    """The annotation of a flag that takes a number, or one of some words."""

    def number_or_word(text: str) -> float | str:
        try:
            return text if text in words else parse(text)
        except ValueError:
            kind = "a whole number" if parse is int else "a number"
            raise BadParameter(f"{text!r} is not {' or '.join([kind, *words])}.") from None

    return Annotated[Any, Option(parser=number_or_word, metavar="|".join(["N", *words]), help=help_)]


def _count_or_share(text: str) -> float:
    return int(text) if text.lstrip("+-").isdigit() else float(text)


_whole = partial(_number, parse=int)
_amount = partial(_number, parse=_count_or_share)


def flag_of(parameter: str) -> str:
    return f"--{parameter.replace('_', '-')}"


def as_flags(parameters: dict[str, Any]) -> str:
    """The flags that give these values."""

    def words(name: str, value: Any) -> str:
        if isinstance(value, bool):
            return flag_of(name if value else f"no_{name}")
        return f"{flag_of(name)} {NONE if value is None else value}"

    return " ".join(words(name, value) for name, value in parameters.items())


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
    "max_depth": _whole("Levels of splits.", AUTO, NONE),
    "max_leaf_nodes": flag(int, "The most leaves. Alone, it lifts boosting's limit on depth."),
    "min_samples_split": _amount("Rows, or share of rows, to split a node."),
    "min_samples_leaf": _amount("Rows, or share of rows, in each leaf.", AUTO),
    "min_weight_fraction_leaf": flag(float, "Share of the weight in each leaf."),
    "min_impurity_decrease": flag(float, "The least that a split must gain."),
    "max_features": _amount("Tried in each node: a count, a share or a rule.", "sqrt", "log2", AUTO, NONE),
    "max_features_per_tree": _amount("Drawn per boosted tree, in the same way.", "sqrt", "log2"),
    "class_weight": flag(str, "balanced, or for a forest balanced_subsample.", "RULE"),
    "multiway": flag(bool, "One branch per category.", None, "--multiway"),
    "max_categories": _whole("A column of more levels is split by their statistics.", AUTO),
    "handle_unknown": flag(str, "For unseen categories: missing or error.", "RULE"),
    "pruning": flag(str, "cv, best, significance, pessimistic or none. Without a limit, cv.", "METHOD"),
    "pruning_loss": flag(str, "What cv and best minimise for classes: log_loss, brier or error.", "NAME"),
    "ccp_alpha": flag(float, "The price of a leaf, in impurity."),
    "significance_level": flag(float, "For --pruning significance."),
    "confidence": flag(float, "For --pruning pessimistic."),
    "n_estimators": _whole("A forest's trees, or rounds of boosting. auto finds its settings.", AUTO),
    "bootstrap": flag(bool, "Whether a forest's trees draw their rows."),
    "max_samples": _amount("Rows, or share of rows, to draw."),
    "oob_score": flag(bool, "Score a forest out of bag.", None, "--oob-score"),
    "loss": flag(str, "squared_error, absolute_error, huber, quantile, poisson, gamma, tweedie.", "NAME"),
    "quantile": flag(float, "For --loss quantile."),
    "huber_delta": _number("For --loss huber. By default it follows the target's spread.", AUTO),
    "tweedie_power": flag(float, "For --loss tweedie."),
    "learning_rate": _number("Shrinks boosting's steps.", AUTO),
    "l1_regularization": flag(float, "Shrinks each leaf's sum of gradients."),
    "l2_regularization": _number("Joins each leaf's sum of hessians. The default suits any unit.", AUTO),
    "min_split_gain": flag(float, "What a split in boosting must gain."),
    "interaction_cst": flag(
        list[str], "Columns that may share a path. Repeatable. Or pairwise, no_interactions.", "A,B"
    ),
    "vector_leaves": flag(bool, "Whether one boosted tree serves all classes."),
    "subsample": _number("Share of rows for each boosted tree.", AUTO),
    "early_stopping": flag(bool, "Whether to keep boosting's best round."),
    "scoring": flag(str, "What validation measures, such as roc_auc.", "NAME"),
    "validation_fraction": _number("Share of rows for early stopping.", AUTO),
    "n_iter_no_change": _whole("Rounds that early stopping waits.", AUTO),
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
