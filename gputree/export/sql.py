"""A model as one SELECT, in stages: the inputs, the summed scores, the probabilities and the prediction."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from gputree.core.docstrings import documented
from gputree.core.links import AVERAGE
from gputree.data.schema import Schema
from gputree.export.cells import named_bins
from gputree.export.deployed import deployed, offset_columns, refuse_to_raise_errors
from gputree.export.sql_dialects import DIALECTS, Dialect
from gputree.export.sql_results import calibration_stages, link_stages, result_columns, score_names, sum_of
from gputree.export.sql_trees import Input, TreeCases
from gputree.model.additive import Additive
from gputree.model.fitted import FittedModel
from gputree.model.tree import NO_CHILD

# Nodes times the columns that they add to. Beyond this, databases take minutes and gigabytes to plan.
MAX_CASES = 500_000
# From about here, PostgreSQL may compile a query for longer than it would run.
MIN_NODES_FOR_JIT_ADVICE = 100
SPELLING_WORDS = {
    ",": "decimal commas",
    "dmy": "days before months",
    "mdy": "months before days",
    "ymd": "years first",
}
JIT_ADVICE = "-- Run this first, or PostgreSQL may compile the query for minutes:\n-- SET jit = off;\n"

Stage = dict[str, str]  # expressions by their quoted names


@documented
def export_sql(
    model: Any,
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
        Adds `leaf_N`, each row's leaf in tree N.
    offset : str or list of str
        The column of a booster's offset, or one for each of more than two classes. A model that was fitted
        with an offset needs it.

    Returns
    -------
    str
        A query with the columns `keep`, `prediction` and, for classes, a `probability_LABEL` each.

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
    n_nodes = sum(member.parts.n_nodes for member in whole.members)
    n_results = 1 if whole.classes is None else len(whole.classes)
    _check_size(n_nodes * (n_results if first.parts.link == AVERAGE else 1), n_results, sql)

    keep, prefix = (
        [keep] if isinstance(keep, str) else list(keep),
        _free_prefix(first.parts.schema.display_names),
    )
    kept = {f"{prefix}kept_{index}": f"t.{sql.identifier(name)}" for index, name in enumerate(keep)}
    offsets = {
        f"{prefix}kept_offset_{index}": f"CAST(t.{sql.identifier(name)} AS {sql.double})"
        for index, name in enumerate(offset_columns(first.parts, offset))
    }
    inputs, sums, found = Stage(), list[str](), Stage()
    for member in whole.members:
        cases = _tree_cases(member.parts, inputs, f"{prefix}kept_input_", sql)
        sums += _sums(member.parts, cases, list(offsets), sql)
        for own in cases if leaves else ():
            found[f"leaf_{len(found)}"] = own.expression(list(map(str, range(own.tree.node_count))))

    stages = [kept | offsets | inputs or {"one": "1"}, {name: name for name in kept} | found | _named(sums)]
    passed = {name: name for name in (*kept, *found)}
    later = link_stages(first.parts.link, score_names(n_results), sql)
    for values in calibration_stages(whole, n_results, sql) if whole.is_calibrated else later:
        if whole.threshold and whole.threshold.is_on_scores:
            passed["log_odds"] = "log_odds" if "log_odds" in passed else "score_1"
        stages.append(passed | _named(values))
    results = [
        *zip(keep, kept, strict=True),
        *result_columns(whole, score_names(n_results), "log_odds", sql),
        *((name, name) for name in found),
    ]
    _refuse_clashes([name for name, _ in results], sql)
    stages.append({sql.identifier(name): expression for name, expression in results})
    advice = JIT_ADVICE if dialect == "postgres" and n_nodes >= MIN_NODES_FOR_JIT_ADVICE else ""
    advice += _loading_advice(first.parts.schema) if dialect != "sqlite" else ""
    return advice + _nested(stages, table.split(".") if isinstance(table, str) else table, sql)


def _loading_advice(schema: Schema) -> str:
    """A database guesses by itself when it loads a file, and the query cannot tell what it has guessed."""
    spellings = {own.spelling for own in schema.source.readings.values()}
    found = [words for spelling, words in SPELLING_WORDS.items() if spelling in spellings]
    return (
        f"-- The training file had {' and '.join(found)}. Say so when you load such a file.\n"
        if found
        else ""
    )


def _check_size(n_cases: int, n_classes: int, sql: Dialect) -> None:
    if n_cases > MAX_CASES:
        raise ValueError(
            f"The query would have up to {n_cases:,} cases, and the limit is {MAX_CASES:,}. "
            "Train fewer or smaller trees, or export to ONNX."
        )
    if n_classes > sql.max_arguments:
        raise ValueError(
            f"{sql.name} can compare {sql.max_arguments} classes, and the model has {n_classes}."
        )


def _tree_cases(parts: Additive, prepared: Stage, spare_name: str, sql: Dialect) -> list[TreeCases]:
    """Adds the features that the trees use to `prepared`. Another fold may have given one other bins."""
    trees, names = [tree for tree, _ in parts.trees()], parts.schema.display_names
    used = np.unique(
        np.concatenate([tree.feature[tree.children_left != NO_CHILD] for tree in trees])
    ).tolist()
    _refuse_clashes([names[index] for index in used], sql)
    named = named_bins(parts.schema, trees)
    inputs = {index: Input(parts.schema, index, named[index], sql) for index in used}
    for own in inputs.values():
        if prepared.get(own.alias, own.prepared) != own.prepared:
            own.alias = f"{spare_name}{len(prepared)}"
        prepared[own.alias] = own.prepared
    return [TreeCases(tree, inputs) for tree in trees]


def _named(values: list[str]) -> Stage:
    return dict(zip(score_names(len(values)), values, strict=True))


def _nested(stages: list[Stage], table: Sequence[str], sql: Dialect) -> str:
    if (widest := max(map(len, stages))) > sql.max_columns:
        raise ValueError(f"The query needs {widest:,} columns, and {sql.name} allows {sql.max_columns:,}.")
    query = f"{_select(stages[0])}\nFROM {'.'.join(map(sql.identifier, table))} AS t"
    for number, stage in enumerate(stages[1:], 1):
        query = f"{_select(stage)}\nFROM (\n{query}{sql.fence}\n) AS stage_{number}"
    return query


def _select(stage: Stage) -> str:
    return "SELECT\n  " + ",\n  ".join(
        text if text == name else f"{text} AS {name}" for name, text in stage.items()
    )


def _sums(parts: Additive, cases: list[TreeCases], offsets: list[str], sql: Dialect) -> list[str]:
    def as_double(expression: str) -> str:
        return f"CAST({expression} AS {sql.double})"

    spell = sql.number if parts.n_nodes <= sql.max_exact_nodes else repr
    terms = [[as_double(sql.number(start))] if start else [] for start in parts.baseline.tolist()]
    for column, name in enumerate(offsets, len(terms) - len(offsets)):
        terms[column].append(name)
    for (tree, first_column), own in zip(parts.trees(), cases, strict=True):
        for column, values in enumerate(tree.value[:, 0].T * parts.unit, first_column):
            distinct, index = np.unique(
                np.where(tree.children_left == NO_CHILD, values, 0), return_inverse=True
            )
            spelled = np.array([spell(value) for value in distinct.tolist()], object)
            terms[column].append(as_double(own.expression(spelled[index].tolist())))
    sums = [sum_of(own or [as_double("0")], "\n  + ") for own in terms]
    if parts.link == AVERAGE and not isinstance(parts.model, FittedModel):
        return [f"({total}) / {sql.number(parts.n_trees * parts.unit)}" for total in sums]
    return sums


def _free_prefix(names: Sequence[str]) -> str:
    prefix = ""
    while any(name.lower().startswith(f"{prefix}kept_") for name in names):
        prefix += "_"
    return prefix


def _refuse_clashes(names: list[str], sql: Dialect) -> None:
    for name, count in Counter(name.lower() if sql.ignores_case else name for name in names).items():
        if count > 1:
            raise ValueError(f"To {sql.name}, {count} columns of the query would all be named {name!r}.")
