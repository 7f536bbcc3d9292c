"""How each database holds arrays, and follows all trees through them for one row. Indices begin at 1."""

from collections.abc import Sequence

import numpy as np

from gputree.core.types import Array
from gputree.export.sql_dialects import Dialect
from gputree.export.sql_results import sum_of

# What a step or a value calls the node that a tree has reached.
NODE = "node"
# DuckDB keeps a list for each step and each of 2,048 rows, so it takes this many trees at a time.
BLOCK_TREES = 32


def _listed(values: Array) -> str:
    return ",".join(map(repr, values.tolist()))


class DuckdbArrays:
    def __init__(self, sql: Dialect) -> None:
        self._sql = sql
        self._constants: list[str] = []

    @property
    def joins(self) -> str:
        """For the stage that has the walks. Within a comprehension, a constant would be parsed anew."""
        named = ",\n  ".join(f"{own} AS array_{number}" for number, own in enumerate(self._constants))
        return f"\nCROSS JOIN (SELECT\n  {named}\n) AS arrays" if named else ""

    def element(self, values: Array, index: str) -> str:
        """Of a constant array of whole numbers or doubles."""
        type_ = self._sql.double if values.dtype.kind == "f" else "BIGINT"
        return f"{self._constant(_listed(values), type_)}[{index}]"

    def row(self, cells: list[str], highest: int) -> str:
        """An array of a row's whole numbers, from 0 to `highest`."""
        return f"ARRAY[{', '.join(cells)}]"

    def cell(self, row: str, index: str, highest: int) -> str:
        return f"{row}[{index}]"

    def rank(self, value: str, thresholds: Array) -> str:
        """How many of them lie below a value that is not NULL."""
        listed = f"CAST('[{_listed(thresholds)}]' AS DOUBLE[])"
        name = "threshold" if value.lower() == '"bound"' else "bound"  # it would hide the column
        return f"len([1 FOR {name} IN {listed} IF {name} < {value}])"

    def walk(self, roots: Array, steps: Sequence[str], values: Sequence[str]) -> str:
        """Takes each root through the steps, and holds the `total` of each value at their ends."""
        blocks = np.split(roots, range(BLOCK_TREES, len(roots), BLOCK_TREES))
        constant, nodes = self._constant(",".join(f"[{_listed(own)}]" for own in blocks), "BIGINT[]"), "roots"
        for step in steps:
            nodes = f"[{step}\n    FOR {NODE} IN {nodes}]"
        sums = ", ".join(f"list_sum([{value} FOR {NODE} IN leaves])" for value in values)
        return f"[[[{sums}]\n    FOR leaves IN [{nodes}]][1] FOR roots IN {constant}]"

    def total(self, walk: str, place: int) -> str:
        return f"list_sum([sums[{place}] FOR sums IN {walk}])"

    def _constant(self, listed: str, type_: str) -> str:
        self._constants.append(f"CAST('[{listed}]' AS {type_}[])")
        return f"array_{len(self._constants) - 1}"


class PostgresArrays(DuckdbArrays):
    def element(self, values: Array, index: str) -> str:
        type_ = self._sql.double if values.dtype.kind == "f" else "BIGINT"
        return f"(CAST('{{{_listed(values)}}}' AS {type_}[]))[{index}]"

    def rank(self, value: str, thresholds: Array) -> str:
        """The function counts the bounds that are at most its value."""
        bounds = f"CAST('{{{_listed(-thresholds[::-1])}}}' AS {self._sql.double}[])"
        return f"({len(thresholds)} - width_bucket(-{value}, {bounds}))"

    def walk(self, roots: Array, steps: Sequence[str], values: Sequence[str]) -> str:
        depths = [f"depth_0 AS ({self._nodes(roots)})"] + [
            f"depth_{above + 1} AS (SELECT {step} AS {NODE} FROM depth_{above}{self._sql.fence})"
            for above, step in enumerate(steps)
        ]
        sums = self._totals([f"sum({value})" for value in values])
        return "(WITH " + ",\n    ".join(depths) + f"\n    SELECT {sums} FROM depth_{len(steps)})"

    def total(self, walk: str, place: int) -> str:
        return f"{walk}[{place}]"

    def _nodes(self, roots: Array) -> str:
        return f"SELECT unnest(CAST('{{{_listed(roots)}}}' AS BIGINT[])) AS {NODE}"

    def _totals(self, sums: list[str]) -> str:
        return f"ARRAY[{', '.join(sums)}]"


class SqliteArrays(PostgresArrays):
    """An array is text with one width for all its elements, as a blob, in which `substr` need not count."""

    TOTAL_WIDTH = 27

    def element(self, values: Array, index: str) -> str:
        texts = list(map(repr, values.tolist()))
        width = max(map(len, texts))
        blob = "CAST('" + "".join(text.rjust(width) for text in texts) + "' AS BLOB)"
        return self._piece(blob, index, width, "REAL" if values.dtype.kind == "f" else "INTEGER")

    def row(self, cells: list[str], highest: int) -> str:
        texts = [f"printf('%{len(str(highest))}d', {cell})" for cell in cells]
        return f"CAST({sum_of(texts, ' || ')} AS BLOB)"

    def cell(self, row: str, index: str, highest: int) -> str:
        return self._piece(row, index, len(str(highest)), "INTEGER")

    def rank(self, value: str, thresholds: Array) -> str:
        def search(low: int, high: int) -> str:
            """Each CASE has up to eight branches, since SQLite's parser allows little nesting."""
            cases, step = "", (high - low) // 8
            while low < high:
                middle = min(low + step, high - 1)
                bound = self._sql.number(float(thresholds[middle]))
                cases += f" WHEN {value} <= {bound} THEN {search(low, middle)}"
                low = middle + 1
            return f"CASE{cases} ELSE {low} END" if cases else str(low)

        return search(0, len(thresholds))

    def total(self, walk: str, place: int) -> str:
        return self._piece(walk, str(place), self.TOTAL_WIDTH, "REAL")

    def _nodes(self, roots: Array) -> str:
        return f"SELECT value AS {NODE} FROM json_each('[{_listed(roots)}]')"

    def _totals(self, sums: list[str]) -> str:
        texts = [f"printf('%!{self.TOTAL_WIDTH}.18e', {own})" for own in sums]
        return f"CAST({sum_of(texts, ' || ')} AS BLOB)"

    def _piece(self, blob: str, index: str, width: int, type_: str) -> str:
        n_bytes = f"length(CAST('{'0' * width}' AS BLOB))"  # a database may be in UTF-16
        return f"CAST(substr({blob}, ({index} - 1) * {n_bytes} + 1, {n_bytes}) AS {type_})"


ARRAYS = {"duckdb": DuckdbArrays, "sqlite": SqliteArrays, "postgres": PostgresArrays}
