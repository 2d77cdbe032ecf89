"""Sources whose parts are read in this process, and worked on by its threads."""

from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import reduce
from itertools import islice
from typing import Any, TypeVar

import polars as pl

from betahat.data.files.parquet import READ_ERRORS
from betahat.data.libraries import PolarsTable
from betahat.data.results import DataFrame
from betahat.data.streams.source import Source, part_rows, placed
from betahat.data.table import Table
from betahat.errors import DataError, already_warned, gist
from betahat.support import parallel, progress

Result = TypeVar("Result")

_MOST_THREADS = 8


class LocalSource(Source):
    # For the progress bar: known in advance, or from the last pass.
    _rows: int | None = None
    # Whether the first part shows the types of all.
    _has_fixed_types = True

    def _fold(
        self, names: Sequence[str], work: Callable[[Table], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        threads, rows = min(parallel.thread_count(), _MOST_THREADS), 0

        def counted(task: progress.Task, parts: Iterator[Table]) -> Iterator[Table]:
            nonlocal rows
            for table in parts:
                task.show_pass(rows, self._rows, f"pass {self.passes}", "row")
                rows += table.height
                yield table

        with (
            progress.task("betahat") as task,
            closing(self.parts(names)) as parts,
            parallel.in_order(work, counted(task, parts), threads, threads) as results,
        ):
            total = reduce(merge, results)
        self._rows = rows
        return total

    def _mapped(self, names: Sequence[str], work: Callable[[Table], DataFrame]) -> DataFrame:
        from polars.io.plugins import register_io_source

        with already_warned(), closing(self.parts(names)) as parts:
            shown = islice(parts, 1 if self._has_fixed_types else None)
            if not (empties := [pl.DataFrame(work(table)).clear() for table in shown]):
                raise DataError("The data has no rows.")
            schema = pl.concat(empties, how="diagonal_relaxed").schema

        def frames(columns: list[str] | None, predicate: Any, most: int | None, _: object) -> Iterator[Any]:
            for table in self.parts(names):
                frame = pl.DataFrame(work(table))[:most]
                most = None if most is None else most - frame.height
                frame = _conformed(frame, schema, table)
                frame = frame if predicate is None else frame.filter(predicate)
                yield frame if columns is None else frame.select(columns)
                if most == 0:
                    return

        return register_io_source(frames, schema=schema)


def _conformed(frame: pl.DataFrame, schema: pl.Schema, table: Table) -> pl.DataFrame:
    """A lazy table fixes its types in advance, and may not round a later value to fit them."""
    for name, wanted in schema.items():
        if (column := frame[name]).dtype != wanted:
            cast = column.cast(wanted, strict=False)
            if not cast.cast(column.dtype, strict=False).equals(column):
                raise DataError(
                    f"{table.place.name}: Column {name!r} is of type {column.dtype} here, but {wanted} where "
                    "the data begins. Give it one type throughout."
                )
            frame = frame.with_columns(cast)
    return frame.select(schema.names())


def frames_of(frame: pl.LazyFrame, names: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Some columns, a part at a time. There is at least one part."""
    # A name such as ^x$ would be taken for a pattern, so columns are picked by position.
    stored = frame.collect_schema().names()
    frame = frame.select(pl.nth([stored.index(name) for name in names]))
    found = iter(frame.collect_batches(chunk_size=part_rows(len(names))))
    first = next(found, None)
    yield frame.clear().collect() if first is None else first
    yield from found


@contextmanager
def _querying() -> Iterator[None]:
    try:
        yield
    except READ_ERRORS as error:
        raise DataError(f"The lazy table cannot be read: {gist(error)}.") from error


class LazySource(LocalSource):
    """A polars LazyFrame, whose query runs once for each pass."""

    remedy = "To hold it in memory, call its collect() first."

    def __init__(self, frame: pl.LazyFrame) -> None:
        self._frame = frame
        with _querying():
            super().__init__(frame.collect_schema().names())

    @property
    def identity(self) -> Hashable:
        return id(self._frame)

    def parts(self, names: Sequence[str]) -> Generator[Table, None, None]:
        with _querying():
            yield from placed(
                (PolarsTable(part, is_unshared=True) for part in frames_of(self._frame, names)), "", 0
            )
