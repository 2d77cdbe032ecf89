"""A Parquet file, read a part at a time and only in the columns wanted."""

import os
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace

import polars as pl

from betahat.data.factor import Factor
from betahat.data.files.cells import Cells
from betahat.data.files.codes import KeptCodes, as_bytes
from betahat.data.files.header import Header
from betahat.data.files.numbers import Marks
from betahat.data.files.options import Known, ReadOptions
from betahat.data.files.reader import FileTable, Reading
from betahat.data.streams.local import READ_ERRORS, frames_of
from betahat.errors import DataError, gist


class ParquetBatches:
    def __init__(
        self, path: str, options: ReadOptions, root: str | None = None, codes: KeptCodes | None = None
    ) -> None:
        """Folders below `root` that are named as in year=2024 give columns."""
        self.path, self._options = path, options
        self._codes = codes
        self._kinds: Mapping[str, Known] = {}
        folders = (
            os.path.dirname(os.path.relpath(path, root or ".")).split(os.sep) if root is not None else []
        )
        keys = {folder.partition("=")[0] for folder in folders if "=" in folder}
        self._has_keys = bool(keys)
        try:
            stored = pl.scan_parquet(path, glob=False, hive_partitioning=False)
            self.rows: int = stored.select(pl.len()).collect().item()
            schema, wanted = self._scan().collect_schema(), keys.union(stored.collect_schema())
        except READ_ERRORS as error:
            raise self._damaged(error) from None
        # pandas stores its row labels under such names.
        self.types = {
            name: own
            for name, own in schema.items()
            if name in wanted and not name.startswith("__index_level_")
        }
        self.names = tuple(self.types)

    def _scan(self) -> pl.LazyFrame:
        return pl.scan_parquet(self.path, glob=False, hive_partitioning=self._has_keys)

    def _damaged(self, error: BaseException) -> DataError:
        return DataError(
            f"{self.path} cannot be read as Parquet, and may be damaged or cut short: {gist(error)}."
        )

    def afresh(self) -> "ParquetBatches":
        """The file without kept codes, so that its tables have every cell as it is stored."""
        other = copy(self)
        other._codes = None
        return other

    def expecting(self, kinds: Mapping[str, Known]) -> "ParquetBatches":
        other = self.afresh()
        other._kinds = {**self._kinds, **kinds}
        return other

    def batches(self, names: Iterable[str]) -> Iterator[FileTable]:
        names, codes = list(names), self._codes
        if codes is None:
            yield from self._read(names, names)
            return
        kept = [name for name in names if (self.path, name) in codes]
        kept = kept[len(kept) == len(names) :]  # One column must be read, to divide the rows.
        is_wanted = self.rows <= codes.room
        texts = (name for name in names if self.types[name] == pl.String and (self.path, name) not in codes)
        parts: dict[str, list[Factor | None]] = {name: [] for name in texts if is_wanted}
        start = 0
        for table in self._read([name for name in names if name not in kept], names):
            rows = slice(start, start := start + table.height)
            table._values = {name: codes.values(self.path, name, rows) for name in kept}
            for name, own in parts.items():
                own.append(as_bytes(table.column(name)))
            yield table
        for name, own in parts.items():
            codes.keep(self.path, name, own)

    def _read(self, read: list[str], names: list[str]) -> Iterator[FileTable]:
        header = Header(0, tuple(self.names), {name: (place,) for place, name in enumerate(self.names)})
        Reading(self.path, header, self._options, Marks(self._options.decimal))  # Checks the options' names.
        labels, line = (*read, *(name for name in names if name not in read)), 1
        header = Header(0, labels, {name: (labels.index(name),) for name in names})
        options = replace(self._options, factors=[name for name in self._options.factors if name in names])
        reading = Reading(self.path, header, options, Marks(options.decimal), self._kinds)
        try:
            for frame in frames_of(self._scan(), read):
                yield FileTable(Cells(self.path, "parquet", frame, line), reading, None)
                line += frame.height
        except READ_ERRORS as error:
            raise self._damaged(error) from None
