"""Each command as the record of its flags. Those of files, roles and parameters come in groups."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from typer import Argument, BadParameter, Option

from gputree.files.options import FileOptions, Roles

AUTO = "auto"
WHOLE = "a whole number"
NONE = "none"  # stands for None, which a flag has when it is not given


class Group(NamedTuple):
    """A command's field that stands for several flags."""

    flags: dict[str, Any]
    gather: Callable[..., Any]  # takes those that are given, by name


def flag(type_: Any, help_: str, metavar: str | None = None, **more: Any) -> Any:
    """The annotation of a flag that is None unless it is given."""
    type_ = list[str] if type_ == Sequence[str] else type_
    help_ += " Repeatable." if get_origin(type_) is list else ""
    return Annotated[type_ | None, Option(metavar=metavar, help=help_, **more)]


def _number(help_: str, *words: str, noun: str = "a number", type_: Any = Any) -> Any:
    """The annotation of a flag that takes a number, or one of some words."""

    def parse(text: str) -> float | str:
        with suppress(ValueError):
            is_whole = noun == WHOLE or text.lstrip("+-").isdigit()
            return text if text in words else int(text) if is_whole else float(text)
        raise BadParameter(f"{text!r} is not {' or '.join([noun, *words])}.")

    return Annotated[type_, Option(parser=parse, metavar="|".join(["N", *words]), help=help_)]


def _flags_of(record: type, **more: Any) -> dict[str, Any]:
    hints = record.__annotations__.items()
    return {name: flag(*get_args(hint), **more) for name, hint in hints if get_origin(hint) is Annotated}


FILE_FLAGS, ROLE_FLAGS = _flags_of(FileOptions), _flags_of(Roles, metavar="COLUMN")
PARAMETER_FLAGS = {
    "backend": flag(str, "auto (the default), cuda, cpu or numpy.", "NAME"),
    "criterion": flag(str, "gini, entropy, gain_ratio, misclassification, ks, half_sum_squares.", "NAME"),
    "max_depth": _number("Levels of splits.", AUTO, NONE, noun=WHOLE),
    "max_leaf_nodes": flag(int, "The most leaves. Alone, it lifts boosting's limit on depth."),
    "min_samples_split": _number("Rows, or share of rows, to split a node."),
    "min_samples_leaf": _number("Rows, or share of rows, in each leaf.", AUTO),
    "min_weight_fraction_leaf": flag(float, "Share of the weight in each leaf."),
    "min_impurity_decrease": flag(float, "The least that a split must gain."),
    "max_features": _number("Tried in each node: a count, a share or a rule.", "sqrt", "log2", AUTO, NONE),
    "max_features_per_tree": _number("Drawn per boosted tree, in the same way.", "sqrt", "log2"),
    "class_weight": flag(str, "balanced, or for a forest balanced_subsample.", "RULE"),
    "multiway": flag(bool, "One branch per category."),
    "max_categories": _number("More levels are split by their statistics.", AUTO, noun=WHOLE),
    "handle_unknown": flag(str, "For unseen categories: missing or error.", "RULE"),
    "pruning": flag(str, "cv, best, significance, pessimistic or none. Without a limit, cv.", "METHOD"),
    "pruning_loss": flag(str, "What cv and best minimise for classes: log_loss, brier or error.", "NAME"),
    "ccp_alpha": flag(float, "The price of a leaf, in impurity."),
    "significance_level": flag(float, "For --pruning significance."),
    "confidence": flag(float, "For --pruning pessimistic."),
    "n_estimators": _number("Trees, or boosted rounds. auto finds its settings.", AUTO, noun=WHOLE),
    "bootstrap": flag(bool, "Whether a forest's trees draw their rows."),
    "max_samples": _number("Rows, or share of rows, to draw."),
    "oob_score": flag(bool, "Score a forest out of bag."),
    "loss": flag(str, "squared_error, absolute_error, huber, quantile, poisson, gamma, tweedie.", "NAME"),
    "quantile": flag(list[float], "For --loss quantile, in rising order."),
    "quantile_margin": _number("Is added to each quantile. Repeatable.", AUTO, type_=list[str]),
    "huber_delta": _number("For --loss huber, once or for each target.", AUTO, type_=list[str]),
    "tweedie_power": flag(float, "For --loss tweedie."),
    "top": flag(int, "The ranks of a query that NDCG counts."),
    "learning_rate": _number("Shrinks boosting's steps.", AUTO),
    "l1_regularization": flag(float, "Shrinks each leaf's sum of gradients."),
    "l2_regularization": _number("Joins each leaf's sum of hessians. The default suits any unit.", AUTO),
    "min_split_gain": flag(float, "What a split in boosting must gain."),
    "interaction_cst": flag(list[str], "May share a path. Or pairwise, or no_interactions.", "A,B"),
    "vector_leaves": flag(bool, "Whether one boosted tree serves all classes."),
    "subsample": _number("Share of rows for each boosted tree.", AUTO),
    "early_stopping": flag(bool, "Whether to keep boosting's best round."),
    "scoring": flag(str, "What validation measures, such as roc_auc.", "NAME"),
    "validation_fraction": _number("Share of rows for early stopping.", AUTO),
    "n_iter_no_change": _number("Rounds that early stopping waits.", AUTO, noun=WHOLE),
    "max_bins": flag(int, "Bins per column, 2 to 255."),
    "n_jobs": flag(int, "Threads. The default is every core."),
    "random_state": flag(int, "Seeds --holdout and every other draw. The default is 0.", min=0),
}

Reading = Annotated[FileOptions, Group(FILE_FLAGS, lambda **given: FileOptions(**given).checked())]
Parameters = Annotated[dict[str, Any], Group(PARAMETER_FLAGS, dict)]
AllRoles = Annotated[Roles, Group(ROLE_FLAGS, Roles)]
OnlyOffset = Annotated[Roles, Group({"offset": ROLE_FLAGS["offset"]}, Roles)]
Task = StrEnum("Task", ["auto", "classification", "regression", "ranking"])
Family = StrEnum("Family", ["tree", "forest", "extra", "boosting"])
Style = StrEnum("Style", ["boxes", "classic"])

FORMATS = "Parquet, Arrow, CSV, JSON Lines or xlsx: a file, a folder, a quoted glob, or -."
Data = Annotated[Path, Argument(metavar="DATA", help=FORMATS)]
Model = Annotated[Path, Argument(metavar="MODEL", help="A file written by 'gputree train'.")]
AsJson = Annotated[bool, Option("--json", help="Print the results as JSON.")]
Names = list[str] | None
Keep = Annotated[Names, Option(metavar="COLUMN", help="Copy a column of the table too. Repeatable.")]
PICTURES = "Draw to .svg, .png or .pdf; show also writes .html and .dot."
Picture = Annotated[Path | None, Option("--output", "-o", metavar="FILE", help=PICTURES)]
PictureStyle = Annotated[Style, Option(help="The picture's style.")]
MaxDepth = Annotated[int | None, Option(min=0, help="Levels of splits to show. Pictures default to 4.")]
Member = Annotated[int | None, Option(min=0, metavar="N", help="One tree of an ensemble. The first is 0.")]
ClassNames = Annotated[Names, Option(metavar="NAME", help="Once for each class, in their order.")]


class Demo(NamedTuple):
    """Train on a real table and on a large generated one. Downloads nothing."""

    backend: Annotated[str, Option(metavar="NAME", help="auto, cuda, cpu or numpy.")] = "auto"
    rows: Annotated[int, Option(min=100, help="Training rows of the generated table.")] = 2_000_000


class Train(NamedTuple):
    """Train a model on a file, to predict its --target."""

    roles: AllRoles
    parameters: Parameters
    reading: Reading
    data: Data
    output: Annotated[Path | None, Option("--output", "-o", metavar="MODEL", help="Where to save it.")] = None
    model: Annotated[Family | None, Option(help="One tree (the default), or an ensemble.")] = None
    task: Annotated[Task, Option(help="auto: text and up to 20 whole numbers are classes.")] = Task.auto
    holdout: Annotated[float | None, Option(metavar="FRACTION", help="Score on this share, unseen.")] = None
    validation: Annotated[Path | None, Option(metavar="FILE", help="Score each boosted round on it.")] = None
    warm_start: Annotated[Path | None, Option(metavar="MODEL", help="Add trees to this ensemble.")] = None
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Train on this Dask cluster.")] = None
    drop: Annotated[Names, Option(metavar="COLUMN", help="Leave a column out. Repeatable.")] = None
    categorical: Annotated[Names, Option(metavar="COLUMN", help="Its numbers are codes. Repeatable.")] = None
    numeric: Annotated[Names, Option(metavar="COLUMN", help="Its codes are numbers. Repeatable.")] = None
    use: Annotated[Names, Option(metavar="COLUMN", help="It is no identifier. Repeatable.")] = None
    increasing: Annotated[Names, Option(metavar="COLUMN", help="Answers rise with it. Repeatable.")] = None
    decreasing: Annotated[Names, Option(metavar="COLUMN", help="Answers fall with it. Repeatable.")] = None
    as_json: AsJson = False
    verbose: Annotated[bool, Option("--verbose", help="Name the back end and the engine.")] = False


class Predict(NamedTuple):
    """Write a prediction for each row of a file."""

    roles: OnlyOffset
    reading: Reading
    model: Model
    data: Data
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="CSV or .parquet.")] = None
    proba: Annotated[bool, Option("--proba", help="Add each class's probability.")] = False
    at_time: Annotated[list[float] | None, Option(metavar="T", help="Add the chance to outlast it.")] = None
    keep: Keep = None


class Evaluate(NamedTuple):
    """Score a model on a file that holds the true values."""

    roles: AllRoles
    reading: Reading
    model: Model
    data: Data
    as_json: AsJson = False


class Export(NamedTuple):
    """Write a model as a SQL query or for ONNX."""

    roles: OnlyOffset
    model: Model
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A name ending in .sql or .onnx.")]
    table: Annotated[str | None, Option(metavar="NAME", help="The query's. The default is data.")] = None
    dialect: Annotated[str | None, Option(metavar="NAME", help="duckdb (default), sqlite, postgres.")] = None
    keep: Keep = None


class Show(NamedTuple):
    """Print a model's tree, draw it, or write a report."""

    roles: AllRoles
    reading: Reading
    model: Model
    rules: Annotated[bool, Option("--rules", help="Print a rule for each leaf.")] = False
    importances: Annotated[bool, Option("--importances", help="Show the features' importances.")] = False
    output: Picture = None
    max_depth: MaxDepth = None
    style: PictureStyle = Style.boxes
    tree: Member = None
    data: Annotated[Path | None, Option(metavar="FILE", help="Score the model on it in the report.")] = None
    class_name: ClassNames = None


class Explain(NamedTuple):
    """Say why a row gets its prediction, or draw its path."""

    roles: OnlyOffset
    reading: Reading
    model: Model
    data: Data
    row: Annotated[int, Option(min=0, metavar="N", help="The row to explain. The first is 0.")]
    output: Picture = None
    max_depth: MaxDepth = None
    style: PictureStyle = Style.boxes
    tree: Member = None
    class_name: ClassNames = None


class Doctor(NamedTuple):
    """Check which back ends work here, each on small fits against NumPy."""

    as_json: AsJson = False


# The module that does each one's work.
MODULES = {Demo: "doctor", Train: "train"} | dict.fromkeys([Predict, Evaluate, Export], "apply")
MODULES |= {Show: "show", Explain: "show", Doctor: "doctor"}
