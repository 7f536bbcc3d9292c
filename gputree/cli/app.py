"""Commands and flags. Each command imports its work when it runs, which keeps `--help` quick."""

import io
import os
import sys
import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from gputree import __version__
from gputree.cli.console import notice
from gputree.cli.file_flags import with_file_flags
from gputree.files.options import FileOptions

app = typer.Typer(
    help="Train decision trees on large tables, on a GPU or CPU.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Task(StrEnum):
    auto = "auto"
    classification = "classification"
    regression = "regression"


class Family(StrEnum):
    tree = "tree"
    forest = "forest"
    extra = "extra"
    boosting = "boosting"


class Style(StrEnum):
    boxes = "boxes"
    classic = "classic"


def _count_or_share(text: str) -> int | float:
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _count_share_or_rule(text: str) -> int | float | str:
    return text if text[:1].isalpha() else _count_or_share(text)


Data = Annotated[
    Path,
    Argument(
        metavar="DATA", help="Parquet, Arrow, CSV, JSON Lines or xlsx: a file, a folder, a quoted glob, or -."
    ),
]
Model = Annotated[Path, Argument(metavar="MODEL", help="A file written by 'gputree train'.")]
Backend = Annotated[str, Option(metavar="NAME", help="auto, cuda, cpu or numpy.")]
Picture = Annotated[
    Path | None,
    Option(
        "--output", "-o", metavar="FILE", help="Draw to .svg, .png or .pdf; show also writes .html and .dot."
    ),
]
PictureStyle = Annotated[Style, Option(help="The picture's style.")]
MaxDepth = Annotated[int | None, Option(min=0, help="Levels of splits to show. Pictures default to 4.")]
Member = Annotated[int | None, Option(min=0, metavar="N", help="One tree of an ensemble. The first is 0.")]
Weight = Annotated[str | None, Option(metavar="COLUMN", help="The column of the rows' weights.")]
Offset = Annotated[
    str | None, Option(metavar="COLUMN", help="Boosting adds it to each row's score. Models remember it.")
]
AsJson = Annotated[bool, Option("--json", help="Print the results as JSON.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gputree {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    backend: Backend = "auto",
    rows: Annotated[int, Option(min=100, help="Training rows of the generated table.")] = 2_000_000,
) -> None:
    """Train on a real table and on a large generated one. Downloads nothing."""
    from gputree.cli.demo import run_demo

    run_demo(backend, rows)


@app.command()
@with_file_flags
def train(
    context: typer.Context,
    reading: FileOptions,
    data: Data,
    target: Annotated[str, Option(metavar="COLUMN", help="The column to predict.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="MODEL", help="Where to save the model.")
    ] = None,
    model: Annotated[
        Family | None, Option(help="One tree (the default), a random forest, extra trees or boosting.")
    ] = None,
    task: Annotated[
        Task, Option(help="auto: text, booleans and up to 20 whole numbers are classes.")
    ] = Task.auto,
    drop: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Leave a column out. Repeatable.")
    ] = None,
    categorical: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Read its numbers as codes. Repeatable.")
    ] = None,
    numeric: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Read its codes as numbers. Repeatable.")
    ] = None,
    use: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="It is no identifier. Repeatable.")
    ] = None,
    holdout: Annotated[
        float | None, Option(metavar="FRACTION", help="Score on this share of rows, unseen.")
    ] = None,
    weight: Weight = None,
    offset: Offset = None,
    validation: Annotated[
        Path | None, Option(metavar="FILE", help="Score each round of boosting on it.")
    ] = None,
    warm_start: Annotated[
        Path | None, Option(metavar="MODEL", help="Go on from this ensemble, up to --n-estimators.")
    ] = None,
    backend: Backend = "auto",
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Train on this Dask cluster, whose workers can open DATA.")
    ] = None,
    criterion: Annotated[
        str | None,
        Option(metavar="NAME", help="gini, entropy, gain_ratio, misclassification, ks, half_sum_squares."),
    ] = None,
    max_depth: Annotated[int | None, Option(help="Levels of splits.")] = None,
    max_leaf_nodes: Annotated[int | None, Option(help="Leaves, grown best first.")] = None,
    min_samples_split: Annotated[
        Any, Option(parser=_count_or_share, metavar="N", help="Rows, or share of rows, to split a node.")
    ] = None,
    min_samples_leaf: Annotated[
        Any, Option(parser=_count_or_share, metavar="N", help="Rows, or share of rows, in each leaf.")
    ] = None,
    min_weight_fraction_leaf: Annotated[
        float | None, Option(help="Share of the weight in each leaf.")
    ] = None,
    min_impurity_decrease: Annotated[float | None, Option(help="The least that a split must gain.")] = None,
    max_features: Annotated[
        Any,
        Option(
            parser=_count_share_or_rule, metavar="N", help="Drawn per node: a count, a share, sqrt or log2."
        ),
    ] = None,
    class_weight: Annotated[
        str | None, Option(metavar="RULE", help="balanced, or for a forest balanced_subsample.")
    ] = None,
    multiway: Annotated[bool | None, Option("--multiway", help="One branch per category.")] = None,
    handle_unknown: Annotated[
        str | None, Option(metavar="RULE", help="For unseen categories: missing or error.")
    ] = None,
    increasing: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Predictions rise with it. Repeatable.")
    ] = None,
    decreasing: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Predictions fall with it. Repeatable.")
    ] = None,
    pruning: Annotated[str | None, Option(metavar="METHOD", help="cv, significance or pessimistic.")] = None,
    ccp_alpha: Annotated[float | None, Option(help="The price of a leaf, in impurity.")] = None,
    significance_level: Annotated[float | None, Option(help="For --pruning significance.")] = None,
    confidence: Annotated[float | None, Option(help="For --pruning pessimistic.")] = None,
    n_estimators: Annotated[int | None, Option(help="A forest's trees, or rounds of boosting.")] = None,
    bootstrap: Annotated[bool | None, Option(help="Whether a forest's trees draw their rows.")] = None,
    max_samples: Annotated[
        Any, Option(parser=_count_or_share, metavar="N", help="Rows, or share of rows, to draw.")
    ] = None,
    oob_score: Annotated[bool | None, Option("--oob-score", help="Score a forest out of bag.")] = None,
    loss: Annotated[
        str | None,
        Option(
            metavar="NAME", help="squared_error, absolute_error, huber, quantile, poisson, gamma, tweedie."
        ),
    ] = None,
    quantile: Annotated[float | None, Option(help="For --loss quantile.")] = None,
    huber_delta: Annotated[float | None, Option(help="For --loss huber.")] = None,
    tweedie_power: Annotated[float | None, Option(help="For --loss tweedie.")] = None,
    learning_rate: Annotated[float | None, Option(help="Shrinks boosting's steps.")] = None,
    l1_regularization: Annotated[float | None, Option(help="Shrinks each leaf's sum of gradients.")] = None,
    l2_regularization: Annotated[float | None, Option(help="Joins each leaf's sum of hessians.")] = None,
    min_split_gain: Annotated[float | None, Option(help="What a split in boosting must gain.")] = None,
    interaction_cst: Annotated[
        list[str] | None,
        Option(
            metavar="A,B", help="Columns that may share a path. Repeatable. Or pairwise, no_interactions."
        ),
    ] = None,
    subsample: Annotated[float | None, Option(help="Share of rows for each boosted tree.")] = None,
    early_stopping: Annotated[
        bool | None, Option("--early-stopping", help="Keep boosting's best round.")
    ] = None,
    scoring: Annotated[
        str | None, Option(metavar="NAME", help="What validation measures, such as roc_auc.")
    ] = None,
    validation_fraction: Annotated[float | None, Option(help="Share of rows for --early-stopping.")] = None,
    n_iter_no_change: Annotated[int | None, Option(help="Rounds that --early-stopping waits.")] = None,
    max_bins: Annotated[int | None, Option(help="Bins per column, 2 to 255.")] = None,
    n_jobs: Annotated[int | None, Option(help="Threads. The default is every core.")] = None,
    random_state: Annotated[
        int | None, Option(min=0, help="Seeds --holdout and every other draw. The default is 0.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train a model on a file."""
    from gputree.cli.train import Run, run_train
    from gputree.cli.training_table import ColumnFlags

    # The estimators' parameters are read from the context, under their own names.
    given = {name: value for name, value in context.params.items() if value is not None}
    given.pop("interaction_cst", None)
    if interaction_cst:
        is_rule = interaction_cst in (["pairwise"], ["no_interactions"])
        groups = [[name.strip() for name in group.split(",")] for group in interaction_cst]
        given["interaction_cst"] = interaction_cst[0] if is_rule else groups
    if both := set(increasing or []) & set(decreasing or []):
        raise ValueError(f"{both.pop()!r} cannot be both --increasing and --decreasing.")
    directions = dict.fromkeys(increasing or [], 1) | dict.fromkeys(decreasing or [], -1)
    columns = ColumnFlags(
        target,
        task.value,
        drop or [],
        categorical or [],
        numeric or [],
        use or [],
        directions,
        weight,
        offset,
    )
    family = model.value if model else None
    run_train(
        Run(data, reading, output, family, holdout, scheduler, validation, warm_start, as_json),
        columns,
        given,
    )


@app.command()
@with_file_flags
def predict(
    reading: FileOptions,
    model: Model,
    data: Data,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="CSV or .parquet. The default is standard output."),
    ] = None,
    proba: Annotated[bool, Option("--proba", help="Add each class's probability.")] = False,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Copy a column of DATA. Repeatable.")
    ] = None,
    offset: Offset = None,
) -> None:
    """Write a prediction for each row of a file."""
    from gputree.cli.predict import run_predict

    run_predict(model, data, reading, output, proba, keep or [], offset)


@app.command()
@with_file_flags
def evaluate(
    reading: FileOptions,
    model: Model,
    data: Data,
    target: Annotated[str | None, Option(metavar="COLUMN", help="The default is the model's.")] = None,
    weight: Weight = None,
    offset: Offset = None,
    as_json: AsJson = False,
) -> None:
    """Score a model on a file that holds the true values."""
    from gputree.cli.evaluate import run_evaluate

    run_evaluate(model, data, reading, target, weight, offset, as_json)


@app.command()
def export(
    model: Model,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A name ending in .sql or .onnx.")],
    table: Annotated[
        str | None, Option(metavar="NAME", help="The query's table. The default is data.")
    ] = None,
    dialect: Annotated[
        str | None, Option(metavar="NAME", help="duckdb (the default), sqlite or postgres.")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Select a column too. Repeatable.")
    ] = None,
    offset: Offset = None,
) -> None:
    """Write a model as a SQL query or for ONNX."""
    from gputree.cli.export import run_export

    run_export(model, output, table, dialect, keep or [], offset)


@app.command()
def show(
    model: Model,
    rules: Annotated[bool, Option("--rules", help="Print a rule for each leaf.")] = False,
    importances: Annotated[bool, Option("--importances", help="Show the features' importances.")] = False,
    output: Picture = None,
    max_depth: MaxDepth = None,
    style: PictureStyle = Style.boxes,
    tree: Member = None,
) -> None:
    """Print a model's tree, draw it, or write a report."""
    from gputree.cli.show import run_show

    run_show(model, tree, rules, importances, output, max_depth, style.value)


@app.command()
@with_file_flags
def explain(
    reading: FileOptions,
    model: Model,
    data: Data,
    row: Annotated[int, Option(min=0, metavar="N", help="The row to explain. The first is 0.")],
    output: Picture = None,
    max_depth: MaxDepth = None,
    style: PictureStyle = Style.boxes,
    tree: Member = None,
    offset: Offset = None,
) -> None:
    """Say why a row gets its prediction, or draw its path."""
    from gputree.cli.show import run_explain

    run_explain(model, tree, data, reading, row, output, max_depth, style.value, offset)


@app.command()
def doctor(as_json: AsJson = False) -> None:
    """Check which back ends work here, each on small fits against NumPy."""
    from gputree.cli.doctor import run_doctor

    if not run_doctor(as_json):
        raise typer.Exit(1)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the terminal cannot show
    try:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: notice(f"Warning: {message}")
                app(prog_name="gputree")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        notice(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
        sys.exit(2)
    except (ValueError, RuntimeError, MemoryError, ImportError) as error:
        notice(f"Error: {str(error) or 'out of memory.'}")
        sys.exit(2)
