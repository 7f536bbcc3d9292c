"""The flags that come in groups: those of files, of columns' roles, and of the estimators' parameters."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, NamedTuple

from typer import BadParameter, Option

from gputree.files.options import FileOptions, Roles

AUTO = "auto"
NONE = "none"  # stands for None, which a flag has when it is not given


class Group(NamedTuple):
    """A command's field that stands for several flags."""

    flags: dict[str, Any]
    gather: Callable[..., Any]  # takes those that are given, by name


def flag(type_: Any, help_: str, metavar: str | None = None, *names: str, **more: Any) -> Any:
    """The annotation of a flag that is None unless it is given."""
    return Annotated[type_ | None, Option(*names, metavar=metavar, help=help_, **more)]


def _number(help_: str, *words: str, parse: Callable[[str], float] = float, type_: Any = Any) -> Any:
    """The annotation of a flag that takes a number, or one of some words."""

    def number_or_word(text: str) -> float | str:
        try:
            return text if text in words else parse(text)
        except ValueError:
            kind = "a whole number" if parse is int else "a number"
            raise BadParameter(f"{text!r} is not {' or '.join([kind, *words])}.") from None

    return Annotated[type_, Option(parser=number_or_word, metavar="|".join(["N", *words]), help=help_)]


def _count_or_share(text: str) -> float:
    return int(text) if text.lstrip("+-").isdigit() else float(text)


_whole = partial(_number, parse=int)
_amount = partial(_number, parse=_count_or_share)


FILE_FLAGS = {
    "separator": flag(str, "Between the cells of a text file.", "CHAR"),
    "encoding": flag(str, "Of a text file, such as cp1250.", "NAME"),
    "decimal": flag(str, "The decimal mark.", "point|comma"),
    "date_order": flag(str, "For dates like 01/02/24.", "dmy|mdy|ymd"),
    "first_year": flag(int, "The earliest that two digits stand for. The default is 1969.", "YEAR"),
    "na_value": flag(list[str], "Read such cells as missing. Repeatable.", "TEXT"),
    "sheet": flag(str, "A workbook's sheet.", "NAME"),
    "header_row": flag(int, "The row with the names. The first is 1, and 0 is none.", "N"),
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
    "quantile": flag(list[float], "For --loss quantile. Repeatable, in rising order."),
    "quantile_margin": _number("Is added to each quantile. Repeatable.", AUTO, type_=list[str]),
    "huber_delta": _number("For --loss huber, once or for each target.", AUTO, type_=list[str]),
    "tweedie_power": flag(float, "For --loss tweedie."),
    "top": flag(int, "The ranks of a query that NDCG counts."),
    "learning_rate": _number("Shrinks boosting's steps.", AUTO),
    "l1_regularization": flag(float, "Shrinks each leaf's sum of gradients."),
    "l2_regularization": _number("Joins each leaf's sum of hessians. The default suits any unit.", AUTO),
    "min_split_gain": flag(float, "What a split in boosting must gain."),
    "interaction_cst": flag(list[str], "May share a path. Repeatable. Or pairwise, no_interactions.", "A,B"),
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
ROLE_FLAGS = {
    "target": flag(list[str], "The column to predict. Boosting takes several. Models remember it.", "COLUMN"),
    "event": flag(str, "For survival: 1 if the event was seen at the --target time, else 0.", "COLUMN"),
    "groups": flag(str, "A ranker's queries, or rows that no holdout may part.", "COLUMN"),
    "offset": flag(str, "Boosting's offset. Models remember it.", "COLUMN"),
    "weight": flag(str, "The rows' weights.", "COLUMN"),
}

Reading = Annotated[FileOptions, Group(FILE_FLAGS, lambda **given: FileOptions(**given).checked())]
Parameters = Annotated[dict[str, Any], Group(PARAMETER_FLAGS, dict)]
AllRoles = Annotated[Roles, Group(ROLE_FLAGS, Roles)]
ButWeight = Annotated[Roles, Group({key: own for key, own in ROLE_FLAGS.items() if key != "weight"}, Roles)]
OnlyOffset = Annotated[Roles, Group({"offset": ROLE_FLAGS["offset"]}, Roles)]
