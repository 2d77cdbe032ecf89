"""Files as one table, whose rows are those of each file in turn."""

import os
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from copy import copy
from itertools import product
from typing import Any

import polars as pl

from betahat.data.clock import Clock
from betahat.data.columns import Column, joined
from betahat.data.files.dates import zone_of
from betahat.data.files.describing import Described
from betahat.data.files.options import ReadOptions, option
from betahat.data.files.parquet import partition_keys
from betahat.data.files.source import Format, identify
from betahat.data.files.table import FileTable, LoadedFiles, Spellings
from betahat.data.streams.batches import Batches, ParquetBatches, TextBatches, WholeFile
from betahat.data.streams.codes import KeptCodes
from betahat.data.streams.local import LocalSource
from betahat.data.streams.source import changed, kind_in_words, placed, require_kinds
from betahat.data.table import Table, first_clock
from betahat.errors import DataError, NoRows, in_part, spelled
from betahat.support.text import count

_NEVER_EMPTY = (".parquet", ".pq", ".feather", ".xlsx", ".gz", ".bz2", ".xz", ".zip", ".dta", ".sav", ".rds")


def _opened(
    path: str, kind: Format, options: ReadOptions, keys: list[pl.Expr], spellings: Spellings, codes: KeptCodes
) -> Batches | None:
    """None for a file without rows."""
    if not os.path.getsize(path) and path.lower().endswith(_NEVER_EMPTY):
        raise DataError(f"{path} has no bytes, so it has been cut short. Restore it, or remove it.")
    try:
        if kind == "parquet":
            file = ParquetBatches(path, options, keys, codes)
            return file if file.rows else None
        if kind == "text":
            return TextBatches(path, options, spellings)
        return WholeFile(path, kind, options, spellings)
    except NoRows:
        return None


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _require_in(path: str, present: Sequence[str], name: str) -> None:
    if name not in present:
        raise DataError(
            f"{path} has no column named {name!r}, which other files have. Give them all the same columns."
        )


def _type_remedy(name: str) -> str:
    return (
        f"Give it one type throughout, take it as text with {option('factors', [name])}, "
        f"or name stray words with {spelled('missing')}."
    )


def _refuse_unwritten_levels(stored: Sequence[ParquetBatches], options: ReadOptions) -> None:
    for file, name in product(stored, options.factors):
        if name in file.types and file.types[name].is_float():
            raise DataError(
                f"{file.path} stores {name!r} as decimal numbers, and other files hold it as text, "
                "so one level could be both 1 and 1.0. "
                f"Leave it out of {spelled('factors')}, and write factor({name})."
            )


def _zone_throughout(parts: Iterable[FileTable], name: str) -> str | None:
    """The zone of timestamps written with offsets. One part cannot show it, since summer's offset differs."""
    offsets = [found for part in parts if (found := part.offsets(name)) is not None]
    return zone_of(offsets) if offsets else None


class FilesSource(Described, LocalSource):
    is_opaque = is_lazy = False
    type_remedy = staticmethod(_type_remedy)

    def __init__(self, paths: Sequence[str], root: str, options: ReadOptions) -> None:
        kinds = {os.path.abspath(path): kind for path, kind in (identify(one, options) for one in paths)}
        self._stamps = {path: _stamp(path) for path in kinds}
        self._options, self.declared_missing = options, tuple(options.missing)
        shared: tuple[Spellings, KeptCodes] = {}, KeptCodes()
        keys = dict(zip(kinds, partition_keys(list(kinds), root), strict=True))
        opened = (_opened(path, kind, options, keys[path], *shared) for path, kind in kinds.items())
        self.files = [file for file in opened if file]
        if not self.files:
            raise DataError(f"There are no rows of data in {root or 'the files'}.")
        super().__init__(list(dict.fromkeys(name for file in self.files for name in file.names)))
        stored = [file for file in self.files if isinstance(file, ParquetBatches)]
        if len(stored) == len(self.files):
            self._rows = sum(file.rows for file in stored)
        else:
            _refuse_unwritten_levels(stored, options)
        self._has_fixed_types = self._rows is not None and all(
            file.types == stored[0].types for file in stored
        )

    def _sample(self) -> tuple[str, Table]:
        with closing(self.whole_rows(())) as parts:
            if (first := next(parts, None)) is None:
                raise DataError("The data has no rows.")
        files = self.files[0].path if len(self.files) == 1 else count(len(self.files), "file")
        rows = "" if self._rows is None else f"{count(self._rows, 'row')}, "
        title = f"{files}: {rows}read a part at a time. The types are those of the first part."
        return title, first.with_every_column()

    def _require_column(self, name: str) -> None:
        for file in self.files:
            _require_in(file.path, file.names, name)

    def to_polars(self) -> pl.DataFrame:
        """All the rows, in memory."""
        return self.in_memory().to_polars()

    @property
    def remedy(self) -> str:
        return f"To hold it in memory, use {option('stream', False)}."

    @property
    def identity(self) -> Hashable:
        return tuple(self._stamps.items()), self._options

    def expecting(self, kinds: Mapping[str, Any]) -> "FilesSource":
        other = copy(self)
        other.files, other.first_values = [file.expecting(kinds) for file in self.files], {}
        return other

    def _whole_clock(self, name: str, first: Clock | None) -> Clock | None:
        if not (first and first.zone) or all(isinstance(file, ParquetBatches) for file in self.files):
            return first
        return Clock(first.kind, _zone_throughout(self.parts([name]), name) or first.zone)

    def _require_unchanged(self, path: str) -> None:
        if _stamp(path) != self._stamps[path]:
            raise changed(path)

    def _watched(self, path: str, tables: Iterator[FileTable]) -> Iterator[FileTable]:
        try:
            self._require_unchanged(path)
            yield from tables
        except NoRows:
            pass
        except DataError:
            self._require_unchanged(path)
            raise
        self._require_unchanged(path)

    def _tables(
        self, names: Sequence[str], read: Callable[[Batches], Iterator[FileTable]]
    ) -> Generator[FileTable, None, None]:
        for name in names:
            self._require_column(name)
        for number, file in enumerate(self.files):
            yield from placed(self._watched(file.path, read(file)), file.path, number)

    def parts(self, names: Sequence[str]) -> Generator[FileTable, None, None]:
        return self._tables(names, lambda file: file.batches(names))

    def whole_rows(self, names: Sequence[str]) -> Generator[FileTable, None, None]:
        """As `parts`, but with the cells of every column."""
        return self._tables(names, lambda file: file.whole_rows(names))

    def in_memory(self) -> "_Joined":
        return _Joined(list(self._tables((), lambda file: file.in_memory())), self.names)


class _Joined(LoadedFiles):
    """Several files in memory. As in one, a column's faults count only if it is used."""

    def __init__(self, tables: Sequence[Any], names: Sequence[str]) -> None:
        super().__init__(tables, names, sum(table.height for table in tables))
        if not tables:
            raise DataError("The data has no rows.")
        self.declared_missing = tables[0].declared_missing

    def _sample(self) -> tuple[str, Table]:
        files = count(len({table.path for table in self._native}), "file")
        return f"{files}: {count(self.height, 'row')}", self

    def expecting(self, kinds: Mapping[str, Any]) -> "_Joined":
        tables = [table.expecting(kinds) for table in self._native]
        for table, old in zip(tables, self._native, strict=True):
            table.place = old.place
        return _Joined(tables, self.names)

    def whole_rows(self, names: Sequence[str]) -> Iterator[Table]:
        yield from self._native

    def clock(self, name: str) -> Clock | None:
        if name not in self._clocks:
            first = first_clock(self._native, name)
            self._clocks[name] = first and Clock(
                first.kind, _zone_throughout(self._native, name) or first.zone
            )
        return self._clocks[name]

    def _read(self, place: int, name: str) -> Column:
        label, kind = self.names[place], ""
        for table in self._native:
            _require_in(table.place.name, table.names, label)
            with in_part(table.place.name, table.place.first_row):
                require_kinds(table, {label: (kind := kind or kind_in_words(table, label))}, _type_remedy)
        return joined([table.column(label) for table in self._native])

    def to_polars(self) -> pl.DataFrame:
        frames = [table.to_polars() for table in self._native]
        # polars joins no timestamps whose zones differ, as those of winter's and summer's files do.
        for name in self.names:
            if len({getattr(frame.schema.get(name), "time_zone", None) for frame in frames} - {None}) > 1:
                times = (pl.selectors.by_name(name, require_all=False) & pl.selectors.datetime()).dt
                zone = _zone_throughout(self._native, name) or "UTC"
                frames = [frame.with_columns(times.convert_time_zone(zone)) for frame in frames]
        frame: pl.DataFrame = pl.concat(frames, how="diagonal_relaxed")
        return frame
