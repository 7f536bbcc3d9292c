"""Each command as the record of its flags."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Argument, Option

from gputree.cli.flags import AllRoles, ButWeight, OnlyOffset, Parameters, Reading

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

    roles: ButWeight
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
MODULES = {Demo: "demo", Train: "train"} | dict.fromkeys([Predict, Evaluate, Export], "apply")
MODULES |= {Show: "show", Explain: "show", Doctor: "doctor"}
