"""Files as one table, whose rows are those of each file in turn."""

import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from typing import Any

import polars as pl

from betahat.arrays import Ints
from betahat.data.columns import Column, joined
from betahat.data.files.batches import TextBatches
from betahat.data.files.codes import KeptCodes
from betahat.data.files.options import ReadOptions, option, spelled
from betahat.data.files.parquet import ParquetBatches
from betahat.data.files.reader import Spellings, read_file
from betahat.data.files.source import identify
from betahat.data.results import Columns, DataFrame, make_table
from betahat.data.streams.local import LocalSource, placed
from betahat.data.streams.source import changed, kind_in_words, require_kinds
from betahat.data.table import Table
from betahat.errors import DataError, NoRows, in_part, listing


class _Workbook:
    """A sheet has a million rows at most, so it is one part."""

    def __init__(self, path: str, options: ReadOptions, spellings: Spellings) -> None:
        self._spellings = spellings
        self.path, self._options, self._kinds = path, options, dict[str, Any]()
        self.names = read_file(path, options).names

    def expecting(self, kinds: Mapping[str, Any]) -> "_Workbook":
        other = copy(self)
        other._kinds = {**self._kinds, **kinds}
        return other

    def batches(self, names: Sequence[str]) -> Iterator[Table]:
        table = read_file(self.path, self._options, self._spellings).expecting(self._kinds)
        for name in names:  # Here and in order, since the first spelling of a level counts.
            table.column(name)
        yield table


File = TextBatches | ParquetBatches | _Workbook


def _opened(
    given: str, options: ReadOptions, root: str, spellings: Spellings, codes: KeptCodes
) -> File | None:
    """None for a file without rows."""
    path, kind = identify(given, options)
    if not os.path.getsize(path) and path.lower().endswith((".parquet", ".pq", ".xlsx", ".gz")):
        raise DataError(f"{path} has no bytes, so it has been cut short. Restore it, or remove it.")
    try:
        if kind == "parquet":
            file = ParquetBatches(path, options, root, codes)
            return file if file.rows else None
        return (TextBatches if kind == "text" else _Workbook)(path, options, spellings)
    except NoRows:
        return None


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _require_columns(path: str, own: Sequence[str], names: Sequence[str]) -> None:
    for name in set(names) - set(own):
        raise DataError(
            f"{path} has no column named {name!r}, which other files have. Give them all the same columns."
        )


def _type_remedy(name: str) -> str:
    return (
        f"Give it one type throughout, take it as text with {option('factors', [name])}, "
        f"or name stray words with {spelled('missing')}."
    )


class FilesSource(LocalSource):
    is_opaque = is_lazy = False
    type_remedy = staticmethod(_type_remedy)

    def __init__(self, paths: Sequence[str], root: str, options: ReadOptions) -> None:
        self._stamps = {
            path: _stamp(path) for path in (os.path.abspath(identify(path, options)[0]) for path in paths)
        }
        self._options = options
        self._spellings: Spellings = {}
        self.declared_missing = tuple(options.missing)
        codes = KeptCodes()
        self._files = [
            file for path in self._stamps if (file := _opened(path, options, root, self._spellings, codes))
        ]
        if not self._files:
            raise DataError(f"There are no rows of data in {root or 'the files'}.")
        super().__init__(list(dict.fromkeys(name for file in self._files for name in file.names)))
        stored = [file for file in self._files if isinstance(file, ParquetBatches)]
        if len(stored) == len(self._files):
            self._rows = sum(file.rows for file in stored)
        self._has_fixed_types = self._rows is not None and all(
            file.types == stored[0].types for file in stored
        )

    def __repr__(self) -> str:
        files = self._files[0].path if len(self._files) == 1 else f"{len(self._files):,} files"
        return f"Streamed data from {files}, with the columns {listing(self.names, 20)}"

    @property
    def remedy(self) -> str:
        return f"To hold it in memory, use {option('stream', False)}."

    @property
    def identity(self) -> Hashable:
        return tuple(self._stamps.items()), self._options

    def expecting(self, kinds: Mapping[str, Any]) -> "FilesSource":
        other = copy(self)
        other._files, other._heads = [file.expecting(kinds) for file in self._files], {}
        return other

    def _require_unchanged(self, path: str) -> None:
        if _stamp(path) != self._stamps[path]:
            raise changed(path)

    def _parts_of(self, file: File, names: Sequence[str]) -> Iterator[Table]:
        try:
            self._require_unchanged(file.path)
            yield from file.batches(names)
        except NoRows:
            pass
        except DataError:
            self._require_unchanged(file.path)
            raise
        self._require_unchanged(file.path)

    def parts(self, names: Sequence[str]) -> Iterator[Table]:
        for file in self._files:
            _require_columns(file.path, file.names, names)
        for number, file in enumerate(self._files):
            yield from placed(self._parts_of(file, names), file.path, number)

    def whole_rows(self, names: Sequence[str]) -> Iterator[Table]:
        """As `parts`, but with the cells of every column. A line of text has them in any case."""
        for number, file in enumerate(self._files):
            _require_columns(file.path, file.names, names)
            own, wanted = (file.afresh(), file.names) if isinstance(file, ParquetBatches) else (file, names)
            yield from placed(self._parts_of(own, wanted), file.path, number)

    def in_memory(self) -> Table:
        tables = (table for file in self._files for table in self._whole(file))
        return _Joined(list(tables), self.names)

    def _whole(self, file: File) -> Iterator[Table]:
        if isinstance(file, ParquetBatches):
            yield from placed(file.afresh().batches(file.names), file.path, 0)
        else:
            with suppress(NoRows):
                yield from placed(iter([read_file(file.path, self._options, self._spellings)]), file.path, 0)


class _Joined(Table):
    """Several files in memory. As in one, a column's faults count only if it is used."""

    library = "polars"

    def __init__(self, tables: Sequence[Any], names: Sequence[str]) -> None:
        super().__init__(tables, names, sum(table.height for table in tables))
        self.declared_missing = tables[0].declared_missing if tables else ()

    def expecting(self, kinds: Mapping[str, Any]) -> "_Joined":
        tables = [table.expecting(kinds) for table in self._native]
        for table, old in zip(tables, self._native, strict=True):
            table.place = old.place
        return _Joined(tables, self.names)

    def whole_rows(self, names: Sequence[str]) -> Iterator[Table]:
        yield from self._native

    def is_date(self, name: str) -> bool:
        return any(name in table and table.is_date(name) for table in self._native)

    def _read(self, place: int, name: str) -> Column:
        own, kind = self.names[place], ""
        for table in self._native:
            _require_columns(table.place.name, table.names, [own])
            with in_part(table.place.name, table.place.first_row):
                require_kinds(table, {own: (kind := kind or kind_in_words(table, own))}, _type_remedy)
        return joined([table.column(own) for table in self._native])

    def to_polars(self) -> pl.DataFrame:
        frame: pl.DataFrame = pl.concat([table.to_polars() for table in self._native], how="diagonal_relaxed")
        return frame

    def _beside(self, rows: Ints | None, extra: Columns) -> DataFrame:
        frame = self.to_polars()
        return (frame if rows is None else frame[rows]).hstack(make_table("polars", extra))
