"""A file's columns, found by name and read as some kind."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc

from gputree.data.columns import moments_as_levels
from gputree.data.inputs import listing
from gputree.data.schema import Feature, Kind
from gputree.files.cells import (
    MISSING_WORDS,
    all_match,
    as_categories,
    cleaned,
    matches,
    sample_of,
    without_markers,
)
from gputree.files.dates import LIKE_A_DATE, MOMENTS, parse_moments
from gputree.files.numbers import LIKE_A_NUMBER, WHOLE_NUMBER, WITH_A_UNIT, fitting_marks, parse_numbers
from gputree.files.options import FileOptions

# Whole numbers beside this many different texts, which fill this share of the cells, are codes.
MIN_CODE_TEXTS, MIN_CODE_SHARE = 20, 0.1
IP_ADDRESS = r"^(25[0-5]|2[0-4]\d|1?\d?\d)(\.(25[0-5]|2[0-4]\d|1?\d?\d)){3}$"
WHOLE_OR_BOOLEAN = r"^([+-]?\d+([.,]0)?|true|false)$"


@dataclass(frozen=True)
class FileTable:
    name: str
    table: pa.Table
    options: FileOptions
    is_text: bool  # its cells stay text until they are asked for as some kind
    separator: str | None
    encoding: str
    fractions: frozenset[str] = frozenset()  # cells like 1.125 that a workbook or JSON stored as numbers
    categories: frozenset[str] = frozenset()  # columns known to be so from more than this file
    part_of: str | None = None  # the name of the whole file

    @property
    def names(self) -> list[str]:
        return self.table.column_names

    def find(self, wanted: Sequence[str]) -> list[str]:
        """The file's names for some columns. Case and outer spaces count only to tell columns apart."""
        exact, loose = set(self.names), {_folded(name): name for name in self.names}
        for key, count in Counter(map(_folded, self.names)).items():
            if count > 1:
                del loose[key]
        if absent := [name for name in wanted if name not in exact and _folded(name) not in loose]:
            hint = " If those are not its names, see --header-row and --separator." * bool(self.separator)
            raise ValueError(
                f"{self.name} has no column {listing(absent)}. It has {listing(self.names)}.{hint}"
            )
        found = [name if name in exact else loose[_folded(name)] for name in wanted]
        if len(set(found)) < len(set(wanted)):
            raise ValueError(
                f"{self.name} has one column for several of {listing(wanted)}, which differ only in case."
            )
        return found

    def names_without(self, left_out: Sequence[str | None]) -> list[str]:
        if not (names := [name for name in self.names if name not in left_out]):
            raise ValueError(f"{self.name} has no column left to learn from.")
        return names

    def kind_of(self, name: str) -> Kind | None:
        """What most of the cells are; reading then refuses the others. None in a typed file."""
        if not self.is_text:
            return None
        if name in self.categories:
            return Kind.CATEGORY
        cells = self._sample(name)
        if not len(cells):
            return Kind.NUMBER
        if len(worded := cells.filter(matches(cells, r"[\pL\pN]"))):  # a dash says nothing of the kind
            cells = worded
        # Where one word stands for "unknown", most rows may hold it but most values are still numbers.
        distinct = cells.unique()

        def is_mostly(pattern: str) -> bool:
            among_distinct = (
                len(distinct) >= MIN_CODE_TEXTS and pc.mean(matches(distinct, pattern)).as_py() > 0.8
            )
            return among_distinct or pc.mean(matches(cells, pattern)).as_py() > 0.5

        for kind in (Kind.INSTANT, Kind.TIME):
            if is_mostly(MOMENTS[kind][0]):
                return kind
        if is_mostly(LIKE_A_DATE):
            return Kind.DATETIME
        if is_mostly(WITH_A_UNIT) and _are_measured(cells, distinct):
            return Kind.NUMBER
        if all_match(cells, IP_ADDRESS):
            return Kind.CATEGORY
        return Kind.NUMBER if is_mostly(LIKE_A_NUMBER) and not self.code_in(name) else Kind.CATEGORY

    def holds_fractions(self, name: str) -> bool:
        """Such a column is numbers whatever other parts hold, since codes are whole."""
        cells = self._sample(name) if self.kind_of(name) == Kind.NUMBER else None
        return cells is not None and not all_match(cells.filter(matches(cells, LIKE_A_NUMBER)), WHOLE_NUMBER)

    def code_in(self, name: str) -> str | None:
        """A cell that shows whole numbers to be codes: one like 007, or like 'PC 17599' among many."""
        cells, column = self._sample(name), self.table[name]
        is_number = matches(cells, LIKE_A_NUMBER)
        texts = cells.filter(pc.invert(is_number))
        if not (pc.any(is_number).as_py() and all_match(cells.filter(is_number), WHOLE_NUMBER)):
            return None
        if len(texts.unique()) >= MIN_CODE_TEXTS and len(texts) >= MIN_CODE_SHARE * len(cells):
            return texts[0].as_py()
        column = pc.ascii_ltrim_whitespace(column)
        padded = column.filter(pc.and_(pc.starts_with(column, "0"), pc.greater(pc.binary_length(column), 1)))
        return next(iter(padded.filter(matches(padded, r"^0\d+\s*$"))[:1].to_pylist()), None)

    def read(self, name: str, kind: Kind | None) -> pa.ChunkedArray:
        column, options = self.table[name], self.options
        if kind == Kind.CATEGORY and _is_wide(column.type):
            return without_markers(column, options.na_value).cast(pa.string())
        if kind is None or (
            not pa.types.is_string(column.type) and not pa.types.is_large_string(column.type)
        ):
            return without_markers(column, options.na_value)
        if kind == Kind.CATEGORY:
            return (as_categories if self.is_text else without_markers)(column, options.na_value)
        if kind == Kind.DURATION:
            raise ValueError(
                f"Column {name!r} is a duration, which text has no form for. Use a Parquet file."
            )
        if kind in MOMENTS:
            return parse_moments(cleaned(column, self._missing_words), name, kind, options.date_order)
        column = self._with_fourth_decimals(column)
        numbers = parse_numbers(
            column, name, options.na_value, options.decimal, partial(self._decimal_mark, name)
        )
        return without_markers(numbers, options.na_value)

    def read_classes(self, name: str) -> pa.ChunkedArray:
        """A column known to hold categories: whole numbers if all are, else text, as for 3+ or 1.10."""
        as_numbers = self.kind_of(name) == Kind.NUMBER and all_match(
            cleaned(pa.chunked_array([self.table[name].unique()]), self._missing_words), WHOLE_OR_BOOLEAN
        )
        if as_numbers and not _outgrows_floats(numbers := self.read(name, Kind.NUMBER)):
            return numbers
        if _is_wide(self.table[name].type) and not _outgrows_floats(numbers := self.read(name, None)):
            return numbers
        return self.read(name, Kind.CATEGORY)

    def read_as(self, name: str, feature: Feature) -> pa.ChunkedArray:
        """A column as a model learned it, so that a code like 007 stays text."""
        if feature.levels is None or not len(feature.levels):
            return self.read(name, feature.kind)
        if feature.levels.dtype != object:
            return self.read(name, Kind.NUMBER)
        column = self.read(name, Kind.CATEGORY)
        if not self.is_text:
            return column
        # Levels from a frame may have outer spaces, and its booleans are in lower case.
        column, levels = column.cast(pa.string()), pa.array(feature.levels, pa.string())
        if set(feature.levels) <= {"true", "false"}:
            column = pc.utf8_lower(column)
        column = moments_as_levels(column, feature.levels)
        spelled = levels.take(pc.index_in(column, pc.utf8_trim_whitespace(levels)))
        if self.fractions:  # saved models may hold them with a fourth decimal
            spelled = pc.coalesce(
                spelled, levels.take(pc.index_in(self._with_fourth_decimals(column), levels))
            )
        return pc.if_else(pc.is_in(column, levels), column, pc.coalesce(spelled, column))

    @property
    def may_end_in_totals(self) -> bool:
        return self.is_text and self.options.skip_footer is None

    @property
    def _missing_words(self) -> tuple[str, ...]:
        return *MISSING_WORDS, *self.options.na_value

    def _with_fourth_decimals(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """A fourth decimal shows that the mark does not group thousands."""
        if not self.fractions:
            return cells
        is_fraction = pc.is_in(cells, self._fraction_cells)
        return pc.if_else(is_fraction, pc.binary_join_element_wise(cells, "0", ""), cells)

    @cached_property
    def _fraction_cells(self) -> pa.Array:
        return pa.array(list(self.fractions))

    def _sample(self, name: str) -> pa.ChunkedArray:
        """Cells that are not missing, from the whole column if a sample has too few."""
        cells = cleaned(sample_of(self.table[name]), self._missing_words).drop_null()
        if len(cells) < MIN_CODE_TEXTS:
            cells = sample_of(cleaned(self.table[name], self._missing_words).drop_null())
        return cells

    def _decimal_mark(self, name: str, cells: pa.ChunkedArray) -> str | None:
        """For cells like 1.250: the mark of the file's other numbers or, between commas, the point."""
        expects_point = self.separator in (",", None) and not pc.any(pc.match_substring(cells, ",")).as_py()
        if len(self._evident_marks) != 1:
            return "." if expects_point and not self._evident_marks else None
        [(mark, witness)] = self._evident_marks.items()
        if expects_point and mark == ",":  # nothing tells the number 1,2 from the list 1,2
            warnings.warn(
                f"Column {name!r} is read with points between thousands, since column {witness!r} seems to "
                "have decimal commas. Name the decimal mark with --decimal point or --decimal comma.",
                stacklevel=1,
            )
        return mark

    @cached_property
    def _evident_marks(self) -> dict[str, str]:
        """The decimal marks that columns of numbers show, each with one such column."""
        fitting = {
            name: fitting_marks(self._with_fourth_decimals(self._sample(name)))
            for name in self.names
            if self.is_text
        }
        return {
            marks[0]: name
            for name, marks in fitting.items()
            if len(marks) == 1 and self.kind_of(name) == Kind.NUMBER
        }


def _are_measured(cells: pa.ChunkedArray, distinct: pa.Array) -> bool:
    """Many values, or fractions that seldom recur. A few sizes like 500ml are sound categories."""
    has_fractions = pc.any(matches(distinct, r"\d[.,]\d")).as_py()
    return len(distinct) >= MIN_CODE_TEXTS or (has_fractions and 2 * len(distinct) > len(cells))


def _is_wide(type_: pa.DataType) -> bool:
    """Whether it holds whole numbers that need not fit int64."""
    return pa.types.is_uint64(type_) or (pa.types.is_decimal(type_) and not type_.scale)


def _outgrows_floats(whole_numbers: pa.ChunkedArray) -> bool:
    """Whether, as categories, they would be rounded, so that neighbours merge."""
    limit = 2**63 if pa.types.is_integer(whole_numbers.type) else 2**53
    return any(abs(end or 0) >= limit for end in pc.min_max(whole_numbers).as_py().values())


def _folded(name: str) -> str:
    return name.strip().casefold()
