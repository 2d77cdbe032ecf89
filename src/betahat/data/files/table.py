"""A file's cells as a table, whose columns get their types when they are first asked for."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeAlias

from betahat.data.columns import Column, clock_of
from betahat.data.files.describing import Described
from betahat.data.files.header import Header
from betahat.data.files.options import Known, ReadOptions, option
from betahat.data.results import Columns, DataFrame, make_table
from betahat.data.table import Table
from betahat.errors import DataError, did_you_mean, listing, spelled
from betahat.support.arrays import Ints
from betahat.support.text import count

if TYPE_CHECKING:
    import polars as pl

    from betahat.data.files.cells import Cells
    from betahat.data.files.numbers import Marks
    from betahat.data.files.values import ColumnReader, Values

# For each column, the first way in which each level was spelled. Files that make one table share it.
Spellings: TypeAlias = dict[str, dict[str | None, str | None]]

# Cells that a number would alter, and dates that can be read in only one way.
_CODE = r"^([0+]\d+|\d{16,}|\d+[eE]\d+)$"
_PLAIN_DATE = r"^\d{4}-\d\d-\d\d([ T][\d:.]+)?$"


@dataclass(frozen=True)
class Reading:
    """All that decides how a file's cells become columns."""

    path: str
    header: Header
    options: ReadOptions
    marks: "Marks"
    kinds: Mapping[str, Known] = field(default_factory=dict)
    spellings: Spellings = field(default_factory=dict)

    def __post_init__(self) -> None:
        for kind in ("factors", "numbers"):
            for name in getattr(self.options, kind):
                self._places(name, f", which {spelled(kind)} names")

    def _places(self, name: str, why: str = "") -> tuple[int, ...]:
        if name not in (known := self.header.places):
            raise DataError(f"{self.path} has no column {name!r}{why}.{did_you_mean(name, known)}")
        return known[name]

    def expecting(self, kinds: Mapping[str, Known]) -> "Reading":
        return replace(self, kinds={**self.kinds, **kinds})

    def reader(self, name: str, place: int | None = None) -> "ColumnReader":
        from betahat.data.files.values import ColumnReader

        places = self._places(name) if place is None else (place,)
        if len(places) > 1:
            labels = listing(self.header.labels[at] for at in places)
            raise DataError(
                f"In {self.path}, columns {listing(at + 1 for at in places)} of the header (line "
                f"{self.header.line}) are all named {name!r}. Rename them, or use "
                f"{option('rename_duplicates', True)} to call them {labels}."
            )
        known = self.kinds.get(name)
        met = {} if known else self.spellings.setdefault(name, {})
        return ColumnReader(name, places[0], self.options, self.marks, known, met)


class LoadedFiles(Described, Table):
    """One or several files whose rows are in memory."""

    library = "polars"

    @abstractmethod
    def to_polars(self) -> "pl.DataFrame": ...

    def _beside(self, rows: Ints | None, extra: Columns) -> DataFrame:
        frame = self.to_polars()
        return (frame if rows is None else frame[rows]).hstack(make_table("polars", extra))


class FileTable(LoadedFiles):
    """One file, or one part of a streamed file."""

    def __init__(
        self, cells: "Cells", reading: Reading, separator: str | None, names: Iterable[str] | None = None
    ) -> None:
        super().__init__(None, reading.header.places if names is None else names, cells.height)
        self._cells, self.reading = cells, reading
        # The columns that have been given their types.
        self.typed_columns: dict[str, Values] = {}
        self.path, self.format, self.has_types = cells.path, cells.format, cells.has_types
        self.declared_missing = tuple(reading.options.missing)
        # The separator is None unless the file is text.
        self.separator, self.decimal = separator, reading.marks.decimal

    def expecting(self, kinds: Mapping[str, Known]) -> "FileTable":
        """The table with some columns read as a fitted model knows them."""
        return FileTable(self._cells, self.reading.expecting(kinds), self.separator, self.names)

    def with_every_column(self) -> "FileTable":
        return FileTable(self._cells, self.reading, self.separator)

    def _sample(self) -> tuple[str, Table]:
        return f"{self.path}: {count(self.height, 'row')}", self

    def line(self, position: int) -> int:
        """The file's line, or the sheet's row, on which a row starts."""
        return self._cells.line(position)

    def offsets(self, name: str) -> "pl.DataFrame | None":
        """The offsets from UTC, if the column holds timestamps that were written with them."""
        return self._typed(name).offsets if name in self else None

    @property
    def bare_numbers(self) -> set[str]:
        """Columns in which the parser has already found nothing but plain numbers."""
        pairs = zip(self.reading.header.labels, self._cells.frame.dtypes, strict=True)
        return {label for label, dtype in pairs if dtype.is_numeric()}

    def as_written(self) -> "pl.DataFrame":
        """The rows as text, or as their format stores them, with the columns that are not variables too."""
        frame = self._cells.written
        return frame.rename(dict(zip(frame.columns, self.reading.header.labels, strict=True)))

    def whole_rows(self, names: Iterable[str]) -> Iterator["FileTable"]:
        """The table as one part, for callers that also take streamed files."""
        yield self

    def to_polars(self) -> "pl.DataFrame":
        """The variables with their types. One that is in doubt stays as it was written."""
        import polars as pl

        header = self.reading.header
        places = (place for name in self.names for place in header.places[name])
        return pl.DataFrame({header.labels[place]: self._series(place) for place in places})

    def as_typed(self) -> "pl.DataFrame":
        """Every column, with its type if that loses nothing of what was written."""
        import polars as pl

        def series(place: int, written: pl.Series) -> pl.Series:
            if self.has_types or (typed := self._series(place)).dtype == pl.String:
                return written
            cells = written.str.strip_chars().filter(typed.is_not_null())
            if not len(cells):  # Such as NA throughout, which may be a word.
                return written
            if typed.dtype.is_temporal():
                return typed if cells.str.contains(_PLAIN_DATE).all() else written
            is_faithful = (
                not cells.str.contains(_CODE).any() and cells.n_unique() == typed.drop_nulls().n_unique()
            )
            return typed if is_faithful else written

        written = self.as_written()
        return pl.DataFrame({cells.name: series(place, cells) for place, cells in enumerate(written)})

    def _series(self, place: int) -> "pl.Series":
        """A column that is in doubt stays as it was written."""
        label = self.reading.header.labels[place]
        try:
            is_variable = label in self
            return (
                self._typed(label) if is_variable else self.reading.reader(label, place).read(self._cells)
            ).series()
        except DataError:
            return self._cells.written.to_series(place)

    def _typed(self, name: str) -> "Values":
        if name not in self.typed_columns:
            self.typed_columns[name] = self.reading.reader(name).read(self._cells)
        return self.typed_columns[name]

    def _read(self, place: int, name: str) -> Column:
        typed = self._typed(self.names[place])
        self._clocks[self.names[place]] = clock_of(typed.values) if typed.values.dtype.is_temporal() else None
        return typed.column(f"In {self.path}, {name[0].lower()}{name[1:]}")
