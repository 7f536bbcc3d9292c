"""A model as one SELECT, in stages: the inputs, the summed scores, the probabilities and the prediction."""

from collections.abc import Sequence

from sklearn.base import BaseEstimator

from gputree.core.docstrings import documented
from gputree.data.schema import Schema
from gputree.export.deployed import deployed, offset_columns, refuse_to_raise_errors
from gputree.export.sql_arrays import ARRAYS
from gputree.export.sql_dialects import DIALECTS, Dialect
from gputree.export.sql_inputs import Inputs
from gputree.export.sql_results import calibration_stages, link_stages, result_columns, score_names
from gputree.export.sql_scores import by_cases, by_walks, summed
from gputree.export.sql_stages import Columns, Stage, chained, lookup_stages, passed_on
from gputree.model.fitted import FittedEnsemble

# Nodes times the columns that they add to. Beyond this, databases take minutes and gigabytes to plan.
MAX_CASES = 500_000
# An ensemble of more is walked through arrays.
MAX_QUICK_CASES = 2000
# In arrays, so many take up to about 600 MB of text, and databases hold 1 GB.
MAX_WALKED_CASES = 30_000_000
# From about here, PostgreSQL may compile a query for longer than it would run.
MIN_NODES_FOR_JIT_ADVICE = 100
SPELLING_WORDS = {
    ",": "decimal commas",
    "dmy": "days before months",
    "mdy": "months before days",
    "ymd": "years first",
}
JIT_ADVICE = "-- Run this first, or PostgreSQL may compile the query for minutes:\n-- SET jit = off;\n"


@documented
def export_sql(
    model: BaseEstimator,
    table: str | Sequence[str],
    dialect: str = "duckdb",
    *,
    keep: Sequence[str] = (),
    leaves: bool = False,
    offset: str | Sequence[str] | None = None,
) -> str:
    """The model as one SELECT, which routes every row as `predict` does.

    Parameters
    ----------
    model : estimator
        A fitted gputree model, also inside scikit-learn's `CalibratedClassifierCV` (sigmoid or isotonic),
        `FixedThresholdClassifier` or `TunedThresholdClassifierCV`.
    table : str or list of str
        The table with the features' columns. Dots separate a schema from a name; a list gives the parts as
        they are.
    dialect : "duckdb", "sqlite" or "postgres"
        The database.
    keep : list of str
        Columns to select as well. SQL has no order of rows, so keep a key.
    leaves : bool
        Adds `leaf_N`, each row's leaf in tree N. This spells out every tree, so it suits small models.
    offset : str or list of str
        The column of a booster's offset, or one for each of more than two classes. A model that was fitted
        with an offset needs it.

    Returns
    -------
    str
        A query with the columns `keep`, `prediction` and, for classes, a `probability_LABEL` each. Several
        outputs have a `prediction_NAME` each, and labels a `probability_NAME` too.

    Examples
    --------
    >>> import gputree
    >>> import pandas as pd
    >>> X = pd.DataFrame({"age": [22, 25, 47, 61], "town": ["Ulm", "Bonn", "Ulm", "Bonn"]})
    >>> y = ["left", "left", "stayed", "stayed"]
    >>> model = gputree.DecisionTreeClassifier().fit(X, y)
    >>> import sqlite3
    >>> database = sqlite3.connect(":memory:")
    >>> _ = X.to_sql("customers", database)
    >>> database.execute(gputree.export_sql(model, "customers", "sqlite", keep=["age"])).fetchone()
    (22, 'left', 1.0, 0.0)
    >>> database.close()
    """
    if dialect not in DIALECTS:
        raise ValueError(f"dialect must be {' or '.join(map(repr, DIALECTS))}; got {dialect!r}.")
    whole, sql = deployed(model), DIALECTS[dialect]
    first = whole.members[0]
    refuse_to_raise_errors(first, "SQL")
    models = [member.parts for member in whole.members]
    n_results = len(first.parts.baseline) if whole.classes is None else len(whole.classes)
    n_nodes = sum(parts.n_nodes for parts in models)
    n_cases = sum(parts.n_nodes * parts.leaf_outputs for parts in models)
    is_walked = not leaves and isinstance(first.parts.model, FittedEnsemble) and n_cases > MAX_QUICK_CASES
    _check_size(n_cases, MAX_WALKED_CASES if is_walked else MAX_CASES, 0 if whole.outputs else n_results, sql)

    keep = [keep] if isinstance(keep, str) else list(keep)
    prefix = _free_prefix(first.parts.schema.display_names)
    kept = {f"{prefix}kept_{index}": f"t.{sql.identifier(name)}" for index, name in enumerate(keep)}
    offsets = {
        f"{prefix}kept_offset_{index}": f"CAST(t.{sql.identifier(name)} AS {sql.double})"
        for index, name in enumerate(offset_columns(first.parts, offset))
    }
    inputs, carried = Inputs(f"{prefix}kept_input_", sql, not is_walked), passed_on(*kept, *offsets)
    if is_walked:
        rows, walks, terms = by_walks(models, inputs, arrays := ARRAYS[dialect](sql))
        walking, found = [Stage(carried | rows), Stage(carried | walks, arrays.joins)], Columns()
    else:
        terms, of_trees = by_cases(models, inputs, leaves, sql)
        walking, found = [], {f"leaf_{number}": own for number, own in enumerate(of_trees)}
    sums = [total for pair in zip(models, terms, strict=True) for total in summed(*pair, list(offsets), sql)]

    given = kept | offsets | {alias: own for own, alias in inputs.alias_of.items()} or {"one": "1"}
    stages = [Stage(given), *lookup_stages(list(given), inputs.lookups, sql), *walking]
    stages.append(Stage(passed_on(*kept) | found | _named(sums)))
    passed = passed_on(*kept, *found)
    later = link_stages(first.parts.link, score_names(n_results), sql)
    for values in calibration_stages(whole, n_results, sql) if whole.is_calibrated else later:
        if whole.threshold and whole.threshold.is_on_scores:
            passed["log_odds"] = "log_odds" if "log_odds" in passed else "score_1"
        stages.append(Stage(passed | _named(values)))
    results = [
        *zip(keep, kept, strict=True),
        *result_columns(whole, score_names(n_results), "log_odds", sql),
        *((name, name) for name in found),
    ]
    sql.refuse_clashes([name for name, _ in results])
    stages.append(Stage({sql.identifier(name): expression for name, expression in results}))
    advice = JIT_ADVICE if dialect == "postgres" and n_nodes >= MIN_NODES_FOR_JIT_ADVICE else ""
    advice += _loading_advice(first.parts.schema) if dialect != "sqlite" else ""
    return advice + chained(stages, table.split(".") if isinstance(table, str) else table, sql)


def _loading_advice(schema: Schema) -> str:
    """A database guesses by itself when it loads a file, and the query cannot tell what it has guessed."""
    spellings = {own.spelling for own in schema.source.readings.values()}
    found = [words for spelling, words in SPELLING_WORDS.items() if spelling in spellings]
    return (
        f"-- The training file had {' and '.join(found)}. Say so when you load such a file.\n"
        if found
        else ""
    )


def _check_size(n_cases: int, limit: int, n_classes: int, sql: Dialect) -> None:
    if n_classes > sql.max_arguments:
        raise ValueError(
            f"{sql.name} can compare {sql.max_arguments} classes, and the model has {n_classes}."
        )
    if n_cases > limit:
        raise ValueError(
            f"The query would have up to {n_cases:,} cases, and the limit is {limit:,}. "
            "Train fewer or smaller trees, or export to ONNX."
        )


def _named(values: list[str]) -> Columns:
    return dict(zip(score_names(len(values)), values, strict=True))


def _free_prefix(names: Sequence[str]) -> str:
    prefix = ""
    while any(name.lower().startswith(f"{prefix}kept_") for name in names):
        prefix += "_"
    return prefix
