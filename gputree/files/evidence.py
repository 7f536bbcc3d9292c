"""What is asked of some files, and the evidence that each of their parts gives when it is read."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.data.schema import Feature, Kind, LevelType, Reading, Source
from gputree.data.survey import PartColumn
from gputree.files.cells import Clue
from gputree.files.formats import FileTable
from gputree.files.kinds import Sample, code_in, kind_of
from gputree.files.options import FileOptions

# Beside those of `Roles`. A kept column is handed on as it is stored.
FEATURE, KEPT = "feature", "keep"
MOMENT_LEVELS = {LevelType[kind.name]: kind for kind in (Kind.DATETIME, Kind.INSTANT, Kind.TIME)}


class Column(NamedTuple):
    """One that is asked for."""

    name: str
    role: str = FEATURE
    kind: Kind | None = None  # None: as its cells show, or as a typed file has it
    feature: Feature | None = None  # whose levels it should match
    is_categorical: bool | None = None  # None leaves it to its kind
    remedy: str = ""  # ends a message about its cells

    @classmethod
    def to_learn(cls, name: str, is_categorical: bool | None, kind: Kind | None = None) -> "Column":
        if is_categorical:
            return cls(name, is_categorical=True)
        remedy = f" --drop {name!r} leaves the column out, and --categorical {name!r} reads it as categories."
        return cls(name, FEATURE, kind, None, is_categorical, remedy)

    @classmethod
    def like(cls, name: str, feature: Feature, role: str = FEATURE) -> "Column":
        if feature.levels is None or not len(feature.levels):
            return cls(name, role, feature.kind)
        kind = MOMENT_LEVELS.get(feature.level_type, Kind.CATEGORY)
        return cls(name, role, kind if feature.levels.dtype == object else Kind.NUMBER, feature)

    @property
    def key(self) -> str:
        """Its name in the table that is read. A model's feature may be asked for in another role too."""
        return self.name if self.role == FEATURE else f"{self.name} (as --{self.role})"

    def kind_in(self, sample: Sample) -> Kind:
        """Codes are numbers only if all are whole, so that 1.1 and 1.10 stay apart."""
        are_no_codes = self.role == FEATURE and self.is_categorical is False
        kind = Kind.NUMBER if are_no_codes and code_in(sample) else kind_of(sample)
        if self.role == FEATURE and not self.is_categorical:
            return kind
        is_number = kind == Kind.NUMBER and (sample.are_whole or not self.is_categorical)
        return Kind.NUMBER if is_number else Kind.CATEGORY


class Request(NamedTuple):
    """What the flags and the model say, before any cell is seen."""

    columns: Sequence[Column]
    locate: Callable[[FileTable], Mapping[str, str]]  # gives a file's own name for each column's key
    options: FileOptions  # with the model's markers
    n_threads: int
    saved: Source | None = None  # of the model's training files; None in training
    saved_markers: Collection[str] = ()
    surveyed: Collection[str] = ()  # the features whose levels and gaps are wanted
    needs_table: bool = True  # or else a Parquet file gives only the columns that have something to show

    def of(self, keys: Collection[str]) -> "Request":
        return self._replace(columns=[column for column in self.columns if column.key in keys])

    def trained(self, column: Column) -> Reading:
        return (self.saved or Source()).readings.get(column.name, Reading(None, None, {}))


class Tally(NamedTuple):
    """The last three are of numbers only."""

    n_missing: int
    ends_with_gap: bool
    total: float = 0.0
    n_nonzero: int = 0
    last: float = 0.0


class Seen(NamedTuple):
    """A column in one part."""

    kind: Kind | None  # that it was read as
    sample: Sample | None = None  # if its kind is open
    error: str | None = None  # then its values are nulls. Another kind may still fit.
    clue: Clue | None = None  # if it was parsed
    spelling: str | None = None  # that it was read by
    tally: Tally | None = None
    levels: PartColumn | None = None


class Evidence(NamedTuple):
    """Of one part."""

    path: str
    file: FileTable  # without its cells
    n_rows: int
    columns: dict[str, Seen]  # by key
    unused_marks: Collection[str] = ()  # the decimal marks that its other columns show


def tally_of(cells: pa.ChunkedArray) -> Tally:
    if not (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
        return Tally(cells.null_count, not cells[-1].is_valid)
    numbers = cells.cast(pa.float64(), safe=False)
    total = pc.sum(numbers, min_count=0).as_py()
    n_missing = cells.null_count if total == total else pc.sum(cells.is_null(nan_is_null=True)).as_py()
    n_nonzero = int(np.count_nonzero(numbers.drop_null().to_numpy() != 0))
    return Tally(n_missing, not cells[-1].is_valid, total, n_nonzero, numbers[-1].as_py() or 0.0)


def seen_in(evidence: Sequence[Evidence], key: str) -> list[Seen]:
    return [part.columns[key] for part in evidence if key in part.columns]
