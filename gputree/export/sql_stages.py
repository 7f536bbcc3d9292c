"""A query as a chain of SELECTs, each of which reads the one before as `t`."""

from collections.abc import Sequence
from typing import NamedTuple

from gputree.export.sql_dialects import Dialect
from gputree.export.sql_inputs import Lookup

# SQLite joins up to 64 tables.
MAX_JOINS = 32

Columns = dict[str, str]  # expressions by their quoted names


class Stage(NamedTuple):
    columns: Columns
    joins: str = ""


def passed_on(*names: str) -> Columns:
    return {name: name for name in names}


def lookup_stages(names: list[str], lookups: dict[str, Lookup], sql: Dialect) -> list[Stage]:
    """Given the columns so far."""
    stages, keys = [], list(lookups)
    for first in range(0, len(keys), MAX_JOINS):
        columns, joins = {name: f"t.{name}" for name in names}, ""
        for number, key in enumerate(keys[first : first + MAX_JOINS]):
            lookup, table = lookups[key], f"levels_{number}"
            own = [f"{table}.{sql.values_column(place)}" for place in range(len(lookup.columns) + 1)]
            for (alias, codes), column in zip(lookup.columns.items(), own[1:], strict=True):
                columns[alias] = f"coalesce({column}, {codes.otherwise})"
            rows = ",\n  ".join(lookup.rows(sql))
            matches = f"{own[0]} = {sql.key(f't.{key}', lookup.is_text)}"
            joins += f"\nLEFT JOIN (VALUES\n  {rows}\n) AS {table} ON {matches}"
        stages.append(Stage(columns, joins))
        names = list(columns)
    return stages


def chained(stages: list[Stage], table: Sequence[str], sql: Dialect) -> str:
    if (widest := max(len(stage.columns) for stage in stages)) > sql.max_columns:
        raise ValueError(f"The query needs {widest:,} columns, and {sql.name} allows {sql.max_columns:,}.")
    prefix = "step" if table[-1].lower().startswith("stage") else "stage"
    sources = [".".join(map(sql.identifier, table))]
    sources += [f"{prefix}_{number}" for number in range(1, len(stages))]
    *inner, last = stages
    # Side by side, since SQLite's parser allows little nesting.
    named = ",\n".join(
        f"{name} AS (\n{_select(stage.columns)}\nFROM {source} AS t{stage.joins}{sql.fence}\n)"
        for stage, source, name in zip(inner, sources, sources[1:], strict=False)
    )
    return f"{_select(last.columns)}\nFROM (\nWITH {named}\nSELECT * FROM {sources[-1]}\n) AS scores"


def _select(columns: Columns) -> str:
    return "SELECT\n  " + ",\n  ".join(
        text if text == name else f"{text} AS {name}" for name, text in columns.items()
    )
