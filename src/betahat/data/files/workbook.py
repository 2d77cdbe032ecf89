"""One sheet of a workbook as cells. They are spelled out as text, so that one set of rules types them."""

import datetime
from collections.abc import Iterator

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
from betahat.data.files.header import SAMPLE_ROWS, Header, check_header, find_header, name_columns
from betahat.data.files.numbers import Marks
from betahat.data.files.options import ReadOptions, option
from betahat.errors import DataError, NoRows, listing


def _text(cell: object, decimal: str) -> str | None:
    match cell:
        case str():
            return cell or None
        case bool():
            return "TRUE" if cell else "FALSE"
        case float():
            return repr(cell).removesuffix(".0").replace(".", decimal)
        case datetime.timedelta():
            return _text(cell / datetime.timedelta(days=1), decimal)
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


def _rows(path: str, options: ReadOptions) -> Iterator[list[str | None]]:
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
    for (top, column), (bottom, last_column) in merged:
        for row in cells[top + 1 : bottom + 1]:
            if column == last_column < len(row):
                row[column] = cells[top][column]  # type: ignore[assignment]
    left = sheet.start[1] if sheet.start else 0
    return ([_text(cell, options.decimal or ".") for cell in row[left:]] for row in cells)


def read_workbook(path: str, options: ReadOptions, *, top_only: bool = False) -> tuple[Cells, Header, Marks]:
    """With `top_only`, the cells are just those of the rows that settle the header."""
    rows, filled = list[list[str | None]](), list[int]()
    for at, row in enumerate(_rows(path, options)):
        rows.append(row)
        if at >= (options.skip or 0) and any(cell and cell.strip() for cell in row):
            filled.append(at)
            if top_only and len(filled) > SAMPLE_ROWS + options.skip_last:
                break
    filled = filled[: max(len(filled) - options.skip_last, 0)]
    if not filled:
        raise NoRows(f"{path} is empty in the sheet and rows to be read.")
    sample = [[(cell or "").strip() for cell in rows[at]] for at in filled[:SAMPLE_ROWS]]
    place = find_header(sample, options)
    (names, *body), line = sample[place:], filled[place] + 1
    check_header(names, body, options, path, line)
    schema = {str(at): pl.String for at in range(len(names))}
    frame = pl.DataFrame(rows[line : filled[-1] + 1], schema=schema, orient="row")
    marks = Marks.of(body, "", options)
    return (
        Cells(path, "excel", frame, line + 1).without_empty_rows(),
        name_columns(names, body, options, line),
        marks,
    )
