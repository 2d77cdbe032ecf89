"""One sheet of a workbook as cells. They are spelled out as text, so that one set of rules types them."""

import datetime
from collections import Counter
from typing import Any, TypeAlias

import polars as pl
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from betahat.data.files.cells import Cells
from betahat.data.files.header import SAMPLE_ROWS, Header, check_header, find_header, is_value, name_columns
from betahat.data.files.numbers import Marks
from betahat.data.files.options import ReadOptions, option
from betahat.errors import DataError, NoRows, listing

# The first row and column of each merged range, and the last.
Merged: TypeAlias = list[tuple[tuple[int, int], tuple[int, int]]]


def _text(cell: object, decimal: str) -> str | None:
    match cell:
        case str():
            return cell or None
        case bool():
            return "TRUE" if cell else "FALSE"
        case float():
            return repr(cell).removesuffix(".0").replace(".", decimal)
        case datetime.timedelta():
            minutes, seconds = divmod(abs(cell).total_seconds(), 60)
            clock = f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
            return "-" * (cell.days < 0) + clock
        case CellError():
            return cell.value
    return str(cell)


def _sheet_name(book: CalamineWorkbook, wanted: str | int | None, path: str) -> str:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if wanted is None:
        shown = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        if len(shown) > 1:
            shown = [name for name in shown if book.get_sheet_by_name(name, load_merged_cells=False).start]
        if not shown:
            raise NoRows(f"{path} is empty.")
        if len(shown) > 1:
            raise DataError(
                f"{path} has several sheets: {listing(map(repr, names))}. "
                f"Choose one, as in {option('sheet', shown[0])}."
            )
        return shown[0]
    known: dict[str | int, str] = {key: name for at, name in enumerate(names, 1) for key in (at, str(at))}
    known.update(zip(names, names, strict=True))
    if wanted not in known:
        raise DataError(f"{path} has no sheet {wanted!r}. Its sheets are {listing(map(repr, names))}.")
    return known[wanted]


def _sheet(path: str, options: ReadOptions) -> tuple[list[list[Any]], Merged]:
    try:
        with open(path, "rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        name = _sheet_name(book, options.sheet, path)
        try:
            sheet = book.get_sheet_by_name(name, load_merged_cells=True)
            merged = sheet.merged_cell_ranges
        except MergedCellsNotSupported:  # An OpenDocument file.
            sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
        cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except CalamineError as error:
        raise DataError(f"{path} cannot be read as a workbook: {error}.") from None
    # A cell merged down a column shows its value on every row, but stores it on the first alone.
    for (top, column), (bottom, _) in merged:
        for row in cells[top + 1 : bottom + 1]:
            if column < len(row):
                row[column] = cells[top][column]  # type: ignore[assignment]
    left = sheet.start[1] if sheet.start else 0
    shifted = [((top, a - left), (bottom, b - left)) for (top, a), (bottom, b) in merged if a >= left]
    return [row[left:] for row in cells], shifted


def _stripped(row: list[str | None]) -> list[str]:
    return [(cell or "").strip() for cell in row]


def _names(rows: list[list[str | None]], at: int, merged: Merged) -> tuple[list[str], int]:
    """The names in a header that merged cells may spread over rows and columns, and its last row."""

    def names_parts(row: int) -> bool:
        """Whether a row fills just the columns under merged cells, as the lower half of a header does."""
        spanned = {c for (top, a), (_, b) in merged if top == row - 1 and a < b for c in range(a, b + 1)}
        cells = _stripped(rows[row]) if row < len(rows) else []
        is_under = bool(spanned) and spanned == {column for column, cell in enumerate(cells) if cell}
        return is_under and (len(spanned) < len(cells) or (row > at and not any(map(is_value, cells))))

    crossing = [(start[0], end[0]) for start, end in merged if start[0] <= at <= end[0]]
    top = min([at - names_parts(at), *(start for start, _ in crossing)])
    bottom = max([at + names_parts(at + 1), *(end for _, end in crossing)])
    band = [_stripped(row) for row in rows[top : bottom + 1]]
    for (row, a), (_, b) in merged:
        if top <= row < top + len(band):
            for column in range(a + 1, min(b + 1, len(band[0]))):
                if any(cells[column] for cells in rows[bottom + 1 :][:SAMPLE_ROWS]):
                    band[row - top][column] = band[row - top][a]
    parts = [list(dict.fromkeys(filter(None, column))) or [""] for column in zip(*band, strict=True)]
    times = Counter(words[-1] for words in parts)
    return [" ".join(words) if times[words[-1]] > 1 else words[-1] for words in parts], bottom


def read_workbook(path: str, options: ReadOptions, *, top_only: bool = False) -> tuple[Cells, Header, Marks]:
    """With `top_only`, the cells are just those of the rows that settle the header."""
    stored, merged = _sheet(path, options)
    rows, filled = list[list[str | None]](), list[int]()
    for at, cells in enumerate(stored):
        rows.append(row := [_text(cell, options.decimal or ".") for cell in cells])
        if at >= (options.skip or 0) and any(cell and cell.strip() for cell in row):
            filled.append(at)
            if top_only and len(filled) > SAMPLE_ROWS + options.skip_last + options.skip_after_header:
                break
    filled = filled[: max(len(filled) - options.skip_last, 0)]
    if not filled:
        raise NoRows(f"{path} is empty in the sheet and rows to be read.")
    at = filled[find_header([_stripped(rows[at]) for at in filled[:SAMPLE_ROWS]], options)]
    names, bottom = _names(rows, at, merged)
    start, end = bottom + 1 + options.skip_after_header, filled[-1] + 1
    body = [_stripped(rows[at]) for at in filled[: 2 * SAMPLE_ROWS + start] if at >= start][:SAMPLE_ROWS]
    if bottom == at:
        check_header(names, body, options, path, at + 1)
    frame = pl.DataFrame(
        rows[start:end], schema={str(at): pl.String for at in range(len(names))}, orient="row"
    )
    data = stored[start:end]
    texts = frozenset(at for at in range(len(names)) if all(isinstance(row[at], str) for row in data))
    return (
        Cells(path, "excel", frame, start + 1, text_columns=texts).without_empty_rows(),
        name_columns(names, body, options, at + 1),
        # A sheet's own numbers have no commas, so one in its text is as much in doubt as in a file of commas.
        Marks.of(body, ",", options),
    )
