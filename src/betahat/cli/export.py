"""Writing a file's rows again, with new columns after them."""

import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, BinaryIO

import polars as pl

import betahat as bh
from betahat.data.files.table import FileTable
from betahat.data.table import free_name
from betahat.errors import BetahatError, DataError, UsageError, gist
from betahat.support.arrays import Floats
from betahat.support.atomic import replacing
from betahat.support.text import printable
from betahat.tables.grid import require_size
from betahat.tables.spreadsheets import (
    CELL_CHARACTERS,
    FORMULA,
    HARMLESS,
    SHEET_COLUMNS,
    SHEET_ROWS,
    write_text,
)

Parts = Iterable[tuple[FileTable, dict[str, Floats]]]


def writer(path: str | None) -> Callable[[Parts], None]:
    """Writes to standard output if there is no path."""
    ending = os.path.splitext(path or "")[1].lower()
    if ending in ("", ".csv", ".txt", ".tsv"):
        return partial(_write_text, path, ending)
    if ending in (".html", ".tex", ".md"):
        return partial(_write_formatted, str(path))
    if ending not in (".parquet", ".xlsx"):
        raise UsageError(
            f"--output writes .csv, .tsv, .xlsx, .parquet, .html, .tex and .md files, not {ending}"
        )
    return partial(_write_parquet if ending == ".parquet" else _write_workbook, str(path))


def _series(name: str, values: Floats) -> pl.Series:
    if values.dtype == object:  # Labels, which are text even in a part where all are missing.
        return pl.Series(name, values.tolist(), pl.String)
    return pl.Series(name, values, nan_to_null=True)


def _frames(
    parts: Parts, cells: Callable[[FileTable], pl.DataFrame]
) -> Iterator[tuple[FileTable, pl.DataFrame]]:
    names: list[str] = []
    for table, new in parts:
        frame = cells(table)
        if set(frame.columns) != set(names := names or frame.columns):
            raise DataError(
                f"{table.path} has other columns than the files before it, so they cannot make one table. "
                "Predict for it separately."
            )
        added = [_series(free_name(name, names), values) for name, values in new.items()]
        yield table, frame[names].hstack(added)


def _as_text(cells: pl.Series, *, for_terminal: bool) -> pl.Series:
    """Cells that a spreadsheet would not take for formulas, nor a terminal for commands."""
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cells
    cells = cells.cast(pl.String)
    is_formula = cells.str.contains(FORMULA) & ~cells.str.contains(HARMLESS)
    if is_formula.any():
        cells = ("'" + cells).zip_with(is_formula.fill_null(False), cells)
    return cells.map_elements(printable, pl.String) if for_terminal else cells


def _require_flat(frame: pl.DataFrame) -> None:
    for name, dtype in frame.schema.items():
        if dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
            raise DataError(f"Column {name!r} is of type {dtype}, which only a .parquet --output can hold.")


def _write_text(path: str | None, ending: str, parts: Parts) -> None:
    opened: AbstractContextManager[BinaryIO] = replacing(path) if path else nullcontext(sys.stdout.buffer)
    as_text = partial(_as_text, for_terminal=not path and sys.stdout.isatty())
    first: FileTable | None = None
    with opened as file:

        def write(columns: Iterable[pl.Series]) -> None:
            frame = pl.DataFrame({str(place): cells for place, cells in enumerate(columns)})
            for rows in frame.iter_slices(100_000):
                text = rows.write_csv(include_header=False, separator=separator, decimal_comma=has_commas)
                file.write(text.encode())

        for table, frame in _frames(parts, FileTable.as_written):
            _require_flat(frame)
            if first is None:
                # The input's cells stay as they were written, so the new ones follow its convention.
                first, has_commas = table, table.decimal == ","
                is_tabbed = ending == ".tsv" or (ending != ".csv" and table.separator == "\t")
                separator = "\t" if is_tabbed else ";" if has_commas or table.separator == ";" else ","
                write(as_text(pl.Series([name])) for name in frame.columns)
            elif (table.decimal == ",") != has_commas:
                raise DataError(
                    f"{first.path} and {table.path} have different decimal marks, which one text file "
                    "should not mix. Give a .parquet or .xlsx --output."
                )
            numbers = table.bare_numbers
            write(cells if cells.name in numbers else as_text(cells) for cells in frame)
        file.flush()


def _write_formatted(path: str, parts: Parts) -> None:
    frames, rows = [], 0
    for _, frame in _frames(parts, FileTable.as_written):
        _require_flat(frame)
        require_size(rows := rows + frame.height, frame.width)
        frames.append(frame)
    bh.table(pl.concat(frames, how="vertical_relaxed"), digits=6).save(path)


def _write_parquet(path: str, parts: Parts) -> None:
    # A column's type is known only once every part has been seen.
    with replacing(path) as file, tempfile.TemporaryDirectory() as folder:
        pieces, types = [], dict[str, set[pl.DataType]]()
        for number, (_, frame) in enumerate(_frames(parts, FileTable.as_typed)):
            frame.write_parquet(piece := os.path.join(folder, str(number)), compression="lz4")
            pieces.append(pl.scan_parquet(piece, glob=False))
            for cells in frame:
                types.setdefault(cells.name, set()).update([cells.dtype] * (cells.null_count() < len(cells)))
        common = _common(types)
        try:
            pl.concat([scan.cast(common) for scan in pieces], how="vertical_relaxed").sink_parquet(file)
        except pl.exceptions.PolarsError as error:
            raise DataError(f"{path} cannot be written: {gist(error)}.") from None


def _common(types: dict[str, set[pl.DataType]]) -> dict[Any, Any]:
    """Left to polars, a date or TRUE in one part would become a number to match another."""
    return {
        name: next(iter(dtypes)) if len(dtypes) == 1 else pl.String
        for name, dtypes in types.items()
        if len(dtypes) == 1 or not all(dtype.is_numeric() for dtype in dtypes)
    }


def _write_workbook(path: str, parts: Parts) -> None:
    from xlsxwriter import Workbook

    with replacing(path) as file, Workbook(file, {"constant_memory": True}) as book:
        sheet, line = book.add_worksheet(), 0
        sheet.add_write_handler(str, write_text)
        sheet.add_write_handler(float, _write_float)
        sheet.freeze_panes(1, 0)
        formats = {pl.Date: "yyyy-mm-dd", pl.Datetime: "yyyy-mm-dd hh:mm:ss", pl.Time: "hh:mm:ss"}
        for _, frame in _frames(parts, FileTable.as_typed):
            _require_flat(frame)
            if line + 1 + frame.height > SHEET_ROWS or frame.width > SHEET_COLUMNS:
                raise BetahatError(
                    f"A sheet holds {SHEET_ROWS:,} rows and {SHEET_COLUMNS:,} columns at most. "
                    "Give a .csv or .parquet --output."
                )
            if not line:
                for place, dtype in enumerate(frame.dtypes):
                    if shown := formats.get(dtype.base_type()):
                        sheet.set_column(place, place, len(shown) + 1, book.add_format({"num_format": shown}))
                sheet.write_row(0, 0, frame.columns)
            for row in zip(*(_for_sheet(cells).to_list() for cells in frame), strict=True):
                sheet.write_row(line := line + 1, 0, row)


def _write_float(sheet: Any, row: int, column: int, value: float, *_: object) -> Any:
    """A sheet has no infinity, and the library would write the formula =1/0. None leaves it the rest."""
    return sheet.write_string(row, column, "Inf" if value > 0 else "-Inf") if math.isinf(value) else None


def _for_sheet(cells: pl.Series) -> pl.Series:
    """A sheet keeps 15 digits of a number, has no zones or dates before March 1900, and cuts long text."""
    if cells.dtype in (pl.Date, pl.Datetime) and (
        getattr(cells.dtype, "time_zone", None) or not cells.dt.year().is_between(1901, 9999).all()
    ):
        return cells.cast(pl.String)
    if cells.dtype.is_integer() and (cells.cast(pl.Float64).abs() >= 1e15).any():
        return cells.cast(pl.String)
    if cells.dtype == pl.String and (cells.str.len_chars() > CELL_CHARACTERS).any():
        raise DataError(f"Column {cells.name!r} holds text too long for a sheet. Give a .csv --output.")
    return cells.fill_nan(None) if cells.dtype.is_float() else cells
