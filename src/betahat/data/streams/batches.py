"""One file, read a part at a time. Only its layout is held, and each call of `batches` reads it again."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import polars as pl

from betahat.data.factor import Factor
from betahat.data.files import parquet
from betahat.data.files.cells import Cells
from betahat.data.files.header import Header
from betahat.data.files.numbers import Marks
from betahat.data.files.options import Known, ReadOptions
from betahat.data.files.reader import check_rows, read_as, require_rows
from betahat.data.files.source import Format
from betahat.data.files.table import FileTable, Reading, Spellings
from betahat.data.files.text import TextFile
from betahat.data.streams.codes import KeptCodes, as_bytes
from betahat.data.streams.local import frames_of


class Batches(ABC):
    _kind: Format = "text"

    def __init__(self, reading: Reading) -> None:
        self.reading, self.path, self.names = reading, reading.path, tuple(reading.header.places)

    def expecting(self, kinds: Mapping[str, Known]) -> Self:
        other = copy(self)
        other.reading = self.reading.expecting(kinds)
        return other

    @abstractmethod
    def batches(self, names: Sequence[str]) -> Iterator[FileTable]:
        """Tables of the named columns. Where a batch has no value in a column, that column is NaN."""

    def whole_rows(self, names: Sequence[str]) -> Iterator[FileTable]:
        """The same, with the cells of every column."""
        return self.batches(names)

    def in_memory(self) -> Iterator[FileTable]:
        """All the rows and columns, which get their types when they are first asked for."""
        reading = self.reading
        yield read_as(self._kind, self.path, reading.options, reading.spellings).expecting(reading.kinds)


class TextBatches(Batches):
    def __init__(self, path: str, options: ReadOptions, spellings: Spellings) -> None:
        self._text = text = TextFile(path, options)
        super().__init__(Reading(path, text.header, options, text.marks, spellings=spellings))

    def batches(self, names: Sequence[str]) -> Iterator[FileTable]:
        readers = {name: self.reading.reader(name) for name in names}
        rows = 0
        for cells, is_last in self._text.parts():
            if is_last:
                check_rows(cells, self.reading, is_whole=not rows)
            if cells.height:
                rows += cells.height
                table = FileTable(cells, self.reading, self._text.separator, readers)
                table.typed_columns = {name: reader.read(cells) for name, reader in readers.items()}
                yield table


class WholeFile(Batches):
    """A sheet, or another program's file, is one part."""

    def __init__(self, path: str, kind: Format, options: ReadOptions, spellings: Spellings) -> None:
        self._kind = kind
        if kind == "excel":
            from betahat.data.files.workbook import read_workbook

            cells, header, marks = read_workbook(path, options, top_only=True)
            super().__init__(Reading(path, header, options, marks, spellings=spellings))
            require_rows(cells, header)
        else:
            super().__init__(read_as(kind, path, options, spellings).reading)

    def batches(self, names: Sequence[str]) -> Iterator[FileTable]:
        for table in self.in_memory():
            for name in names:  # Here and in order, since the first spelling of a level counts.
                table.column(name)
            yield table


class ParquetBatches(Batches):
    """Only the columns wanted are read."""

    def __init__(self, path: str, options: ReadOptions, keys: Sequence[pl.Expr], codes: KeptCodes) -> None:
        """`keys` are the columns that its folders' names give."""
        self._codes = codes
        self.rows, stored = parquet.shape(path)
        self._keys = [key for key in keys if key.meta.output_name() not in stored]
        schema = {**stored, **pl.select(self._keys).schema} if self._keys else stored
        self.types = {name: dtype for name, dtype in schema.items() if parquet.is_variable(name)}
        super().__init__(Reading(path, parquet.header_of(tuple(self.types)), options, Marks(options.decimal)))

    def batches(self, names: Sequence[str]) -> Iterator[FileTable]:
        if self.reading.kinds:  # The kept codes are those of text as it is stored.
            yield from self._read(names, names)
            return
        codes = self._codes
        kept = [name for name in names if (self.path, name) in codes]
        kept = kept[len(kept) == len(names) :]  # One column must be read, to divide the rows.
        is_wanted = self.rows <= codes.room
        texts = (name for name in names if self.types[name] == pl.String and (self.path, name) not in codes)
        parts: dict[str, list[Factor | None]] = {name: [] for name in texts if is_wanted}
        start = 0
        for table in self._read([name for name in names if name not in kept], names):
            rows = slice(start, start := start + table.height)
            table.typed_columns = {name: codes.values(self.path, name, rows) for name in kept}
            for name, coded in parts.items():
                coded.append(as_bytes(table.column(name)))
            yield table
        for name, coded in parts.items():
            codes.keep(self.path, name, coded)

    def whole_rows(self, names: Sequence[str]) -> Iterator[FileTable]:
        return self.in_memory()

    def in_memory(self) -> Iterator[FileTable]:
        return self._read(self.names, self.names)

    def _read(self, read: Sequence[str], names: Sequence[str]) -> Iterator[FileTable]:
        labels = (*read, *(name for name in names if name not in read))
        line, options = 1, self.reading.options
        reading = replace(
            self.reading,
            header=Header(0, labels, {name: (labels.index(name),) for name in names}),
            options=replace(
                options,
                factors=[name for name in options.factors if name in names],
                numbers=[name for name in options.numbers if name in names],
            ),
        )
        with parquet.reading(self.path):
            for frame in frames_of(parquet.scan(self.path).with_columns(self._keys), read):
                yield FileTable(Cells(self.path, "parquet", frame, line), reading, None)
                line += frame.height
