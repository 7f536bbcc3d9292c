"""A model as one SELECT, in stages: the inputs, the summed scores, the probabilities and the prediction."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from gputree.core.links import AVERAGE, EXPONENTIAL, MAX_EXP_ARGUMENT, SOFTMAX
from gputree.export.checks import offset_columns, refuse_to_raise_errors
from gputree.export.sql_dialects import DIALECTS, Dialect
from gputree.export.sql_trees import Input, TreeCases
from gputree.model.additive import Additive, additive
from gputree.model.fitted import FittedModel
from gputree.model.tree import NO_CHILD

# Nodes times the columns that they add to. Beyond this, databases take minutes and gigabytes to plan.
MAX_CASES = 500_000
# Databases limit an expression's depth to 1,000, and each plus sign adds one.
MAX_TERMS = 250

Stage = dict[str, str]  # expressions by their quoted names


def export_sql(
    model: Any,
    table: str | Sequence[str],
    dialect: str = "duckdb",
    *,
    keep: Sequence[str] = (),
    leaves: bool = False,
    offset: str | Sequence[str] | None = None,
) -> str:
    """A SELECT over `table` with the columns `keep`, `prediction` and, for classes, `probability_LABEL`.

    `dialect` is "duckdb", "sqlite" or "postgres". Dots in `table` separate a schema from a name; a list gives
    the parts as they are. `leaves=True` adds `leaf_N`, each row's leaf in tree N. `offset` names
    the column of a booster's offset, or one for each of more than two classes.
    """
    if dialect not in DIALECTS:
        raise ValueError(f"dialect must be {' or '.join(map(repr, DIALECTS))}; got {dialect!r}.")
    parts, sql = additive(model), DIALECTS[dialect]
    refuse_to_raise_errors(model, "SQL")
    keep = [keep] if isinstance(keep, str) else list(keep)
    n_columns = len(parts.baseline)
    if (n_cases := parts.n_nodes * (n_columns if parts.link == AVERAGE else 1)) > MAX_CASES:
        raise ValueError(
            f"The query would have up to {n_cases:,} cases, and the limit is {MAX_CASES:,}. "
            "Train fewer or smaller trees, or export to ONNX."
        )
    if n_columns > sql.max_arguments:
        raise ValueError(
            f"{sql.name} can compare {sql.max_arguments} classes, and the model has {n_columns}."
        )

    trees = [tree for tree, _ in parts.trees()]
    used = np.unique(
        np.concatenate([tree.feature[tree.children_left != NO_CHILD] for tree in trees])
    ).tolist()
    names = parts.schema.display_names
    _refuse_clashes([names[index] for index in used], sql)
    aliases = {index: sql.identifier(names[index]) for index in used}
    inputs = {
        index: Input(parts.schema.features[index], f"t.{alias}", alias, sql)
        for index, alias in aliases.items()
    }
    prefix = _free_prefix(names)
    kept = {f"{prefix}kept_{index}": f"t.{sql.identifier(name)}" for index, name in enumerate(keep)}
    offsets = {
        f"{prefix}kept_offset_{index}": f"CAST(t.{sql.identifier(name)} AS {sql.double})"
        for index, name in enumerate(offset_columns(model, offset))
    }
    cases = [TreeCases(tree, inputs) for tree in trees]
    found = {
        f"leaf_{index}": own.expression(list(map(str, range(tree.node_count))))
        for index, (tree, own) in enumerate(zip(trees, cases, strict=True) if leaves else ())
    }
    passed = {name: name for name in (*kept, *found)}

    columns = [f"score_{column}" for column in range(n_columns)]
    stages = [
        kept | offsets | {own.alias: own.prepared for own in inputs.values()} or {"one": "1"},
        {name: name for name in kept}
        | found
        | dict(zip(columns, _sums(parts, cases, list(offsets), sql), strict=True)),
        *(passed | dict(zip(columns, stage, strict=True)) for stage in _link(parts, columns, sql)),
    ]
    results = [
        *zip(keep, kept, strict=True),
        *_results(parts, columns, sql),
        *((name, name) for name in found),
    ]
    _refuse_clashes([name for name, _ in results], sql)
    stages.append({sql.identifier(name): expression for name, expression in results})
    if (widest := max(map(len, stages))) > sql.max_columns:
        raise ValueError(f"The query needs {widest:,} columns, and {sql.name} allows {sql.max_columns:,}.")

    source = ".".join(map(sql.identifier, table.split(".") if isinstance(table, str) else table))
    query = f"{_select(stages[0])}\nFROM {source} AS t"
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

    terms = [[as_double(sql.number(start))] * (start != 0) for start in parts.baseline.tolist()]
    for column, name in enumerate(offsets, len(terms) - len(offsets)):
        terms[column].append(name)
    for (tree, first_column), own in zip(parts.trees(), cases, strict=True):
        for column, values in enumerate(tree.value[:, 0].T * parts.unit, first_column):
            distinct, index = np.unique(
                np.where(tree.children_left == NO_CHILD, values, 0), return_inverse=True
            )
            spelled = np.array([sql.number(value) for value in distinct.tolist()], object)
            terms[column].append(as_double(own.expression(spelled[index].tolist())))
    sums = [_sum(own or [as_double("0")]) for own in terms]
    if parts.link == AVERAGE and not isinstance(parts.model, FittedModel):
        return [f"({total}) / {sql.number(parts.n_trees * parts.unit)}" for total in sums]
    return sums


def _sum(terms: list[str]) -> str:
    while len(terms) > MAX_TERMS:
        terms = [f"({_sum(terms[first : first + MAX_TERMS])})" for first in range(0, len(terms), MAX_TERMS)]
    return "\n  + ".join(terms)


def _link(parts: Additive, scores: list[str], sql: Dialect) -> list[list[str]]:
    """The stages from sums to predictions."""

    def exp(score: str) -> str:  # PostgreSQL raises on an underflow
        limit = int(MAX_EXP_ARGUMENT)
        beyond = f"WHEN {score} < -{limit} THEN -{limit} WHEN {score} > {limit} THEN {limit}"
        return f"exp(CASE {beyond} ELSE {score} END)"

    if parts.link == SOFTMAX:
        highest, total = f"{sql.greatest}({', '.join(scores)})", _sum(scores).replace("\n ", "")
        return [
            [f"{score} - {highest}" for score in scores],
            list(map(exp, scores)),
            [f"{s} / ({total})" for s in scores],
        ]
    return [list(map(exp, scores))] if parts.link == EXPONENTIAL else []


def _results(parts: Additive, scores: list[str], sql: Dialect) -> list[tuple[str, str]]:
    if parts.model.classes is None:
        return [("prediction", scores[0])]
    pairs = list(zip(parts.model.classes.tolist(), scores, strict=True))
    prediction = sql.literal(pairs[0][0])
    if len(pairs) > 1:
        winners = "".join(f"\n    WHEN {score} THEN {sql.literal(label)}" for label, score in pairs)
        prediction = f"CASE {sql.greatest}({', '.join(scores)}){winners} END"
    return [("prediction", prediction), *((f"probability_{label}", score) for label, score in pairs)]


def _free_prefix(names: Sequence[str]) -> str:
    prefix = ""
    while any(name.lower().startswith(f"{prefix}kept_") for name in names):
        prefix += "_"
    return prefix


def _refuse_clashes(names: list[str], sql: Dialect) -> None:
    for name, count in Counter(name.lower() if sql.ignores_case else name for name in names).items():
        if count > 1:
            raise ValueError(f"To {sql.name}, {count} columns of the query would all be named {name!r}.")
