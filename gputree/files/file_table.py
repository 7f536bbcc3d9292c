"""A file's columns as they are stored, found by name."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from gputree.data.names import listing

# The forms of files that have no separator.
TYPED, DOCUMENT = "typed", "document"


@dataclass(frozen=True)
class FileTable:
    name: str
    table: pa.Table  # all text, unless the form is TYPED
    form: str = TYPED
    encoding: str = "utf_8"
    may_end_in_totals: bool = False
    fractions: pa.Array = None  # cells like 1.125 that a workbook or JSON stored as numbers

    @property
    def names(self) -> list[str]:
        return self.table.column_names

    def find(self, wanted: Sequence[str]) -> list[str]:
        """The file's names for some columns. Case and outer spaces count only to tell columns apart."""
        counts = Counter(map(_folded, self.names))
        exact, loose = set(self.names), {_folded(own): own for own in self.names if counts[_folded(own)] == 1}
        if absent := [name for name in wanted if name not in exact and _folded(name) not in loose]:
            hint = (
                " If those are not its names, see --header-row and --separator."
                if len(self.form) == 1
                else ""
            )
            raise ValueError(
                f"{self.name} has no column {listing(absent)}. It has {listing(self.names)}.{hint}"
            )
        found = [name if name in exact else loose[_folded(name)] for name in wanted]
        if len(set(found)) < len(set(wanted)):
            raise ValueError(
                f"{self.name} has one column for several of {listing(wanted)}, which differ only in case."
            )
        return found

    def number_cells(self, name: str) -> pa.ChunkedArray:
        """A fourth decimal shows that a stored number's mark does not group thousands."""
        cells = self.table[name]
        if not self.fractions:
            return cells
        return pc.if_else(pc.is_in(cells, self.fractions), pc.binary_join_element_wise(cells, "0", ""), cells)


def _folded(name: str) -> str:
    return name.strip().casefold()
