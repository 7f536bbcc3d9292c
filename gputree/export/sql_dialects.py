"""How each database spells names and values, and turns a column into the numbers that a tree compares."""

import math
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.core.types import Array
from gputree.data.schema import Feature, Kind, Schema
from gputree.data.texts import MISSING_WORDS
from gputree.files.cells import SPREADSHEET_ERRORS, all_match, matches
from gputree.files.dates import LIKE_A_DATE
from gputree.files.formats import TYPED

FILE_SPACES = " \t\N{NO-BREAK SPACE}"
BOOLEAN_WORDS = (("true", "yes", "t", "y", "1"), ("false", "no", "f", "n", "0"))


class TextCells(NamedTuple):
    """How to read a column that a database has loaded from a file as text."""

    missing: tuple[str, ...]  # in lower case
    capitals: dict[str, str]  # those of their letters that are not ASCII, each with its small letter
    has_decimal_commas: bool
    is_trimmed: bool

    @classmethod
    def of(cls, schema: Schema, name: str) -> "TextCells":
        words = ["", *MISSING_WORDS, *(own.strip() for own in schema.na_values)]
        is_from_text = schema.source.form not in (None, TYPED)
        if is_from_text:
            words += SPREADSHEET_ERRORS
        reading = schema.source.readings.get(name)
        letters = sorted({own for word in words for own in word + word.upper() if not own.isascii()})
        return cls(
            tuple(dict.fromkeys(_lower(words))),
            {own: small for own, small in zip(letters, _lower(letters), strict=True) if own != small},
            reading is not None and reading.spelling == ",",
            is_from_text,
        )


def _lower(words: list[str]) -> list[str]:
    """Letter by letter, as files are read. Python's own has rules for some letters' neighbours."""
    return pc.utf8_lower(pa.array(words, pa.string())).to_pylist()


class Dialect:
    """DuckDB's, from which the others differ."""

    name = "DuckDB"
    double = "DOUBLE"
    greatest = "GREATEST"
    exact_collation = '"binary"'
    ignores_case = True
    is_boolean = "typeof({}) = 'BOOLEAN'"
    is_text = "typeof({}) = 'VARCHAR'"
    max_name_bytes = max_columns = max_arguments = max_exact_nodes = 1 << 20
    # Keeps the planner from copying a subquery's expressions to every place that uses them.
    fence = ""
    counts = {
        Kind.DATE: "{} - DATE '1970-01-01'",
        Kind.DATETIME: "epoch_us({})",
        Kind.INSTANT: "epoch_us({})",
        Kind.TIME: "epoch_us(DATE '1970-01-01' + {})",
        Kind.DURATION: "epoch_us({})",
        Kind.FINE_DURATION: "CAST(epoch_us({}) AS DOUBLE) * 1000",
        Kind.BOOLEAN: "CAST({} AS INTEGER)",
    }
    types = {
        Kind.DATE: "DATE",
        Kind.DATETIME: "TIMESTAMP",
        Kind.INSTANT: "TIMESTAMPTZ",
        Kind.TIME: "TIME",
        Kind.DURATION: "INTERVAL",
        Kind.FINE_DURATION: "INTERVAL",
    }

    def identifier(self, name: str) -> str:
        if not name or "\0" in name or len(name.encode()) > self.max_name_bytes:
            raise ValueError(
                f"{self.name} cannot have a name like {name[:80]!r}. Rename it, and train again."
            )
        return '"' + name.replace('"', '""') + '"'

    def refuse_clashes(self, names: list[str]) -> None:
        for name, count in Counter(name.lower() if self.ignores_case else name for name in names).items():
            if count > 1:
                raise ValueError(f"To {self.name}, {count} columns of the query would all be named {name!r}.")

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
            return f"CAST('{'-Infinity' if value < 0 else 'Infinity'}' AS {self.double})"
        # Without an exponent DuckDB would read a decimal, which it does not round to the nearest double.
        return repr(value) if "e" in repr(value) else f"{value!r}e0".replace(".0e", "e")

    def category(self, column: str, feature: Feature, padded: list[str], text: TextCells) -> str:
        """Trimmed, unless it is among `padded`. Words like yes and no may have been loaded as booleans."""
        as_text, levels = f"CAST({column} AS TEXT)", np.asarray(feature.levels)
        level_of = {level.lower(): level for level in levels}
        # DuckDB may give such a boolean's text as the file had it.
        spellings = [
            f" WHEN lower({as_text}) IN {words} THEN {self.text(level_of[word])}"
            for words in BOOLEAN_WORDS
            if (word := next((own for own in words if own in level_of), None))
        ]
        plain = f"trim({as_text}, {self.text(FILE_SPACES if text.is_trimmed else ' ')})"
        if padded:
            is_padded = f"{as_text} COLLATE {self.exact_collation} IN ({', '.join(map(self.text, padded))})"
            plain = f"CASE WHEN {is_padded} THEN {as_text} ELSE {plain} END"
        if (
            text.is_trimmed
            and (words := {"true", "false"} & level_of.keys())
            and len(level_of) == len(levels)
        ):
            cases = "".join(f" WHEN '{word}' THEN {self.text(level_of[word])}" for word in sorted(words))
            plain = f"CASE lower({plain}){cases} ELSE {plain} END"
        if text.is_trimmed and _change_when_typed(levels):
            refusal = self.refusal("Load as text, since its levels keep their spelling: ", as_text)
            is_intact = f"{self.is_text.format(column)} OR {column} IS NULL"
            return f"CASE WHEN {is_intact} THEN {plain} ELSE CAST({refusal} AS TEXT) END"
        if not spellings or any(level.isdigit() for level in level_of):  # SQLite's booleans are integers
            return plain
        return (
            f"CASE WHEN {self.is_boolean.format(column)} THEN CASE{''.join(spellings)} END ELSE {plain} END"
        )

    def quantity(self, column: str, kind: Kind, text: TextCells) -> str:
        """A double, or NULL for a missing value. NaN would compare as the largest of all."""
        is_text, as_text = self.is_text.format(column), f"CAST({column} AS TEXT)"
        cases = [f"WHEN {is_text} AND {self._is_missing(as_text, text)} THEN NULL"]
        if kind == Kind.NUMBER and text.has_decimal_commas:
            cases.append(f"WHEN {is_text} THEN CAST({_with_points(as_text)} AS {self.double})")
        elif kind == Kind.BOOLEAN:
            cases.append(f"WHEN {is_text} THEN CAST(CAST({as_text} AS BOOLEAN) AS INTEGER)")
        elif kind in (Kind.DATE, Kind.DATETIME, Kind.INSTANT):  # it would guess the order of day and month
            refusal = self.refusal("Not a date like 2024-12-31: ", as_text)
            cases.append(f"WHEN {is_text} AND trim({as_text}) NOT LIKE '____-%' THEN {refusal}")
        if kind in (Kind.DATE, Kind.DATETIME):  # a month stands for its first day
            first_day = self.counts[kind].format(f"CAST(trim({as_text}) || '-01' AS {self.types[kind]})")
            cases.append(
                f"WHEN {is_text} AND trim({as_text}) LIKE '____-__' THEN CAST({first_day} AS {self.double})"
            )
        typed = f"CAST({column} AS {self.types[kind]})" if kind in self.types else column
        count = self.counts.get(kind, "{}").format(typed)
        number = f"CASE {' '.join(cases)} ELSE CAST({count} AS {self.double}) END"
        return f"NULLIF({number}, CAST('NaN' AS {self.double}))" if kind == Kind.NUMBER else number

    def values_column(self, place: int) -> str:
        return f"col{place}"

    def key(self, column: str, is_text: bool) -> str:
        """As a join compares it with the levels."""
        return column

    def refusal(self, message: str, cell: str) -> str:
        """A double that makes the query fail with the message."""
        return f"CAST({self.text(message)} || {cell} AS {self.double})"

    def _is_missing(self, cell: str, text: TextCells) -> str:
        """A database's `lower` may know only ASCII."""
        if text.capitals:
            capitals, small = "".join(text.capitals), "".join(text.capitals.values())
            cell = f"translate({cell}, {self.text(capitals)}, {self.text(small)})"
        return f"lower(trim({cell})) IN ({', '.join(map(self.text, text.missing))})"


def _change_when_typed(levels: Array) -> bool:
    """Whether a database might load them as numbers or dates, which it would then spell otherwise."""
    cells = pa.array(levels, pa.string())
    if all_match(cells, LIKE_A_DATE):
        return not all_match(cells, r"^\d{4}-\d\d-\d\d")
    return all_match(cells, r"^-?[\d.]+$") and pc.any(matches(cells, r"\.\d+0$|^0\d")).as_py()


def _with_points(cell: str) -> str:
    """A point that cannot be between thousands is left to be the decimal mark."""
    respelled = f"replace(replace({cell}, '.', ''), ',', '.')"
    is_grouped = f"({cell} LIKE '%_.___' AND ltrim({cell}, '-') NOT LIKE '0%')"
    return f"CASE WHEN {cell} LIKE '%,%' OR {is_grouped} THEN {respelled} ELSE {cell} END"


class Postgres(Dialect):
    name = "PostgreSQL"
    double = "DOUBLE PRECISION"
    exact_collation = '"C"'
    ignores_case = False
    is_boolean = "pg_typeof({}) = 'boolean'::regtype"
    is_text = "pg_typeof({}) IN ('text'::regtype, 'varchar'::regtype)"
    max_name_bytes, max_columns = 63, 1600
    fence = " OFFSET 0"
    counts = Dialect.counts | dict.fromkeys(
        (Kind.DATETIME, Kind.INSTANT, Kind.TIME, Kind.DURATION), "EXTRACT(EPOCH FROM {}) * 1000000"
    )
    counts[Kind.FINE_DURATION] = "EXTRACT(EPOCH FROM {}) * 1000000000"

    def values_column(self, place: int) -> str:
        return f"column{place + 1}"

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
    is_boolean = "typeof({}) = 'integer'"
    is_text = "typeof({}) = 'text'"
    max_columns, max_arguments = 2000, 100
    # SQLite compares each operand of exact arithmetic with all before it, so larger models get decimals.
    max_exact_nodes = 4000
    fence = " LIMIT -1 OFFSET 0"
    counts = {
        # As a REAL, an integer above 2^53 would not equal itself.
        Kind.NUMBER: "CASE WHEN CAST({0} AS NUMERIC) = {0} THEN CAST({0} AS NUMERIC) END",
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

    def quantity(self, column: str, kind: Kind, text: TextCells) -> str:
        if kind not in self.counts:
            raise ValueError(f"SQLite has no type for the {kind} in {column}. Train on it as a number.")
        cell = column
        if kind == Kind.NUMBER and text.has_decimal_commas:
            cell = f"(CASE WHEN {self.is_text.format(column)} THEN {_with_points(column)} ELSE {column} END)"
        refusal = self.refusal(f"Not a {kind}: ", column)  # SQLite would take other text as 0 or NULL
        otherwise = f"CASE WHEN NOT {self._is_missing(column, text)} THEN {refusal} END"
        if kind in (Kind.DATE, Kind.DATETIME):  # a month stands for its first day
            first_day = f"strftime('%s', {column} || '-01') {'/ 86400' if kind == Kind.DATE else '* 1000000'}"
            otherwise = f"CASE WHEN {column} LIKE '____-__' THEN {first_day} END, {otherwise}"
        return f"CAST(coalesce({self.counts[kind].format(cell)}, {otherwise}) AS REAL)"

    values_column = Postgres.values_column

    def key(self, column: str, is_text: bool) -> str:
        """The plus drops its affinity, with which SQLite would scan all levels for each row."""
        return f"+{column}" if is_text else f"+CAST({column} AS NUMERIC)"

    def refusal(self, message: str, cell: str) -> str:
        """SQLite cannot raise from a query, except through a bad path."""
        return f"json_extract('0', {self.text(message)} || {cell})"

    def _is_missing(self, cell: str, text: TextCells) -> str:
        """SQLite has no `translate`, so a pattern lists each letter's cases."""

        def in_any_case(letter: str) -> str:
            capitals = "".join(own for own, small in text.capitals.items() if small == letter)
            return f"[{letter}{capitals}]" if capitals or letter in "*?[" else letter

        tests = [super()._is_missing(cell, text._replace(capitals={}))] + [
            f"lower(trim({cell})) GLOB {self.text(''.join(map(in_any_case, word)))}"
            for word in text.missing
            if not set(word).isdisjoint(text.capitals.values())
        ]
        return f"({' OR '.join(tests)})"


DIALECTS = {"duckdb": Dialect(), "sqlite": Sqlite(), "postgres": Postgres()}
