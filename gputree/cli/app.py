"""Commands and flags. Each command imports its work when it runs, which keeps `--help` quick."""

import io
import os
import sys
import warnings
from contextlib import nullcontext
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from gputree import __version__
from gputree.cli.console import notice, showing_log
from gputree.cli.flags import COLUMN_FLAGS, PARAMETER_FLAGS, with_file_flags, with_flags
from gputree.data import UnseenLevels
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


Data = Annotated[
    Path,
    Argument(
        metavar="DATA", help="Parquet, Arrow, CSV, JSON Lines or xlsx: a file, a folder, a quoted glob, or -."
    ),
]
Model = Annotated[Path, Argument(metavar="MODEL", help="A file written by 'gputree train'.")]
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
Offset = Annotated[str | None, Option(metavar="COLUMN", help="Boosting's offset. Models remember it.")]
Target = Annotated[str | None, Option(metavar="COLUMN", help="The true values. The default is the model's.")]
ClassNames = Annotated[list[str] | None, Option(metavar="NAME", help="Once for each class, in their order.")]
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
    backend: Annotated[str, Option(metavar="NAME", help="auto, cuda, cpu or numpy.")] = "auto",
    rows: Annotated[int, Option(min=100, help="Training rows of the generated table.")] = 2_000_000,
) -> None:
    """Train on a real table and on a large generated one. Downloads nothing."""
    from gputree.cli.demo import run_demo

    run_demo(backend, rows)


@app.command()
@with_file_flags
@with_flags("parameters", PARAMETER_FLAGS)
@with_flags("columns", COLUMN_FLAGS)
def train(
    columns: dict[str, list[str]],
    parameters: dict[str, Any],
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
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Train on this Dask cluster, whose workers can open DATA.")
    ] = None,
    as_json: AsJson = False,
    verbose: Annotated[
        bool, Option("--verbose", help="Say which back end and engine grow the trees.")
    ] = False,
) -> None:
    """Train a model on a file."""
    from gputree.cli.train import Run, run_train
    from gputree.cli.training_table import ColumnFlags

    family = model.value if model else None
    run = Run(data, reading, output, family, holdout, scheduler, validation, warm_start, as_json)
    with showing_log() if verbose else nullcontext():
        run_train(run, ColumnFlags(target, task.value, weight, offset, **columns), parameters)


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
    target: Target = None,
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
@with_file_flags
def show(
    reading: FileOptions,
    model: Model,
    rules: Annotated[bool, Option("--rules", help="Print a rule for each leaf.")] = False,
    importances: Annotated[bool, Option("--importances", help="Show the features' importances.")] = False,
    output: Picture = None,
    max_depth: MaxDepth = None,
    style: PictureStyle = Style.boxes,
    tree: Member = None,
    data: Annotated[Path | None, Option(metavar="FILE", help="Score the model on it in the report.")] = None,
    target: Target = None,
    offset: Offset = None,
    class_name: ClassNames = None,
) -> None:
    """Print a model's tree, draw it, or write a report."""
    from gputree.cli.show import Scored, View, run_show

    if (target or offset) and not data:
        raise ValueError("--target and --offset name columns of --data FILE.")
    view = View(tree, output, max_depth, style.value, class_name or None)
    run_show(model, view, rules, importances, Scored(data, reading, target, offset) if data else None)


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
    class_name: ClassNames = None,
) -> None:
    """Say why a row gets its prediction, or draw its path."""
    from gputree.cli.explain import run_explain
    from gputree.cli.show import View

    run_explain(
        model, View(tree, output, max_depth, style.value, class_name or None), data, reading, row, offset
    )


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
                # What a library tells its callers about its future is of no use to ours.
                for category in (DeprecationWarning, PendingDeprecationWarning, FutureWarning):
                    warnings.simplefilter("ignore", category)
                warnings.simplefilter("ignore", UnseenLevels)  # of each part; the reader tells once for all
                # On Windows, Typer would expand a quoted glob, and "~" or "%x%" in a column's name.
                app(prog_name="gputree", windows_expand_args=False)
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
