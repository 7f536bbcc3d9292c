"""How each database spells names and values, and turns a column into the numbers that a tree compares."""

import math
from decimal import Decimal
from fractions import Fraction
from typing import Any

from gputree.core.types import Array
from gputree.data.schema import Kind
from gputree.files.cells import MISSING_WORDS

BOOLEAN_WORDS = {1: ("true", "t", "yes", "y"), 0: ("false", "f", "no", "n")}


class Dialect:
    """DuckDB's, from which the others differ."""

    name = "DuckDB"
    double = "DOUBLE"
    greatest = "GREATEST"
    exact_collation = '"binary"'
    ignores_case = True
    boolean_type = "BOOLEAN"  # as `typeof` names it
    max_name_bytes = max_columns = max_arguments = 1 << 20
    # Keeps the planner from copying a subquery's expressions to every place that uses them.
    fence = ""
    counts = {
        Kind.DATE: "CAST({} AS DATE) - DATE '1970-01-01'",
        Kind.DATETIME: "epoch_us({})",
        Kind.INSTANT: "epoch_us({})",
        Kind.TIME: "epoch_us(DATE '1970-01-01' + {})",
        Kind.DURATION: "epoch_us({})",
        Kind.BOOLEAN: "CAST({} AS INTEGER)",
    }

    def identifier(self, name: str) -> str:
        if not name or "\0" in name or len(name.encode()) > self.max_name_bytes:
            raise ValueError(
                f"{self.name} cannot have a name like {name[:80]!r}. Rename it, and train again."
            )
        return '"' + name.replace('"', '""') + '"'

    def literal(self, value: Any) -> str:
        if isinstance(value, bool | int):
            return str(value).upper()
        return self.number(value) if isinstance(value, float) else self.text(str(value))

    def text(self, value: str) -> str:
        if "\0" in value:
            raise ValueError(f"SQL text cannot hold the NUL character of {value[:80]!r}.")
        return "'" + value.replace("'", "''") + "'"

    def number(self, value: float) -> str:
        if math.isinf(value):
            return f"CAST('{'-' * (value < 0)}Infinity' AS {self.double})"
        # Without an exponent DuckDB would read a decimal, which it does not round to the nearest double.
        return repr(value) if "e" in repr(value) else f"{value!r}e0".replace(".0e", "e")

    def category(self, column: str, levels: Array) -> str:
        """Where all levels are words like yes and no, the column may hold the database's own booleans."""
        as_text = f"CAST({column} AS TEXT)"
        spellings = [
            f" WHEN {truth} THEN {self.text(level)}"
            for truth, words in BOOLEAN_WORDS.items()
            for level in levels
            if level.lower() in words
        ]
        if not (self.boolean_type and 0 < len(spellings) == len(levels)):
            return as_text
        as_level = f"CASE CAST(CAST({column} AS BOOLEAN) AS INTEGER){''.join(spellings)} END"
        return f"CASE typeof({column}) WHEN '{self.boolean_type}' THEN {as_level} ELSE {as_text} END"

    def quantity(self, column: str, kind: Kind) -> str:
        """A double, or NULL for a missing value. NaN would compare as the largest of all."""
        number = f"CAST({self.counts.get(kind, '{}').format(column)} AS {self.double})"
        return f"NULLIF({number}, CAST('NaN' AS {self.double}))" if kind == Kind.NUMBER else number


class Postgres(Dialect):
    name = "PostgreSQL"
    double = "DOUBLE PRECISION"
    exact_collation = '"C"'
    ignores_case = False
    boolean_type = ""  # no `typeof`; a boolean's text is true or false
    max_name_bytes, max_columns = 63, 1600
    fence = " OFFSET 0"
    counts = Dialect.counts | dict.fromkeys(
        (Kind.DATETIME, Kind.INSTANT, Kind.TIME, Kind.DURATION), "EXTRACT(EPOCH FROM {}) * 1000000"
    )

    def text(self, value: str) -> str:
        # What a backslash means in plain text depends on a setting.
        return "E" + super().text(value.replace("\\", "\\\\")) if "\\" in value else super().text(value)

    def number(self, value: float) -> str:
        return super().number(value) if math.isinf(value) else repr(value).removesuffix(".0")


def _microseconds(text: str) -> str:
    """SQLite's own functions round to milliseconds, so the fraction is read apart from the rest."""
    whole = f"strftime('%s', substr({text}, 1, 19) || ltrim(substr({text}, 20), '.0123456789'))"
    fraction = f"CASE substr({text}, 20, 1) WHEN '.' THEN CAST(substr({text}, 20, 7) AS REAL) ELSE 0 END"
    return f"{whole} * 1000000 + CAST(round(1000000 * {fraction}) AS INTEGER)"


class Sqlite(Dialect):
    """Dates are ISO 8601 text. The shell imports every cell as text, so text is read as in a file."""

    name = "SQLite"
    double = "REAL"
    greatest = "max"
    exact_collation = "BINARY"
    boolean_type = "integer"
    max_columns, max_arguments = 2000, 100
    fence = " LIMIT -1 OFFSET 0"
    counts = {
        Kind.NUMBER: "CASE WHEN CAST({0} AS REAL) = {0} THEN {0} END",
        Kind.BOOLEAN: "CASE WHEN lower({0}) IN ('true', 'false') THEN lower({0}) = 'true' "
        "WHEN CAST({0} AS REAL) = {0} THEN {0} END",
        Kind.DATE: "strftime('%s', substr({0}, 1, 10)) / 86400",
        Kind.DATETIME: _microseconds("{0}"),
        Kind.INSTANT: _microseconds("{0}"),
        Kind.TIME: _microseconds("('1970-01-01 ' || {0})"),
    }

    def number(self, value: float) -> str:
        """SQLite may misread a decimal by one bit, so this is arithmetic that it cannot get wrong."""
        if math.isinf(value):
            return "-9e999" if value < 0 else "9e999"
        decimal = Decimal(repr(value))
        if decimal == Decimal(value) and abs(value) < 1e15 and "e" not in repr(value):
            return repr(value)
        places = -int(decimal.as_tuple().exponent)
        if 0 < places <= 18 and abs(digits := int(decimal.scaleb(places))) < 2**53:
            return f"({digits} / {10**places}.0)"
        fraction, exponent = math.frexp(value)
        exponent -= 53
        steps = [62] * (abs(exponent) // 62) + [abs(exponent) % 62]
        scaling = "".join(f" {'*' if exponent > 0 else '/'} {1 << step}" for step in steps)
        return f"({int(Fraction(fraction) * 2**53)} * 1.0{scaling})"

    def quantity(self, column: str, kind: Kind) -> str:
        if kind not in self.counts:
            raise ValueError(f"SQLite has no type for the {kind} in {column}. Train on it as a number.")
        missing = ", ".join(map(self.text, ("", *MISSING_WORDS)))
        # SQLite would take other text as 0 or NULL. It cannot raise from a query, except through a bad path.
        refusal = f"json_extract('0', 'Not a {kind}: ' || {column})"
        otherwise = f"CASE WHEN lower(trim({column})) NOT IN ({missing}) THEN {refusal} END"
        return f"CAST(coalesce({self.counts[kind].format(column)}, {otherwise}) AS REAL)"


DIALECTS = {"duckdb": Dialect(), "sqlite": Sqlite(), "postgres": Postgres()}
