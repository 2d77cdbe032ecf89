"""A grid as CSV and as a workbook: numbers in full, and text that is never taken for a formula."""

import csv
import io
import math
import re
from functools import cache
from typing import Any

from betahat.errors import BetahatError
from betahat.support import text
from betahat.tables.grid import Cell, Grid

SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 1_048_576, 16_384, 32_767
# Text in a CSV file that a spreadsheet would run, and the part of that which is only a signed number.
FORMULA = r"^(\s*[-+=@＝＋－＠]|[\t\r])"
HARMLESS = r"(?i)^\s*(-+|\++|[-+]([$€£¥₹]?[\d.,\s']+(e[-+]?\d+)?[%$€£]?|inf))\s*$"
_WIDEST_COLUMN = 60


def _csv_cell(cell: Cell) -> str | float:
    if cell.value is not None:
        return cell.value if abs(cell.value) < math.inf else cell.text
    is_formula = re.search(FORMULA, cell.text) and not re.search(HARMLESS, cell.text)
    return "'" + cell.text if is_formula else cell.text


def as_csv(grid: Grid) -> str:
    written = io.StringIO()
    csv.writer(written).writerows(map(_csv_cell, row) for row in (map(Cell, grid.header), *grid.rows))
    return written.getvalue()


def write_text(sheet: Any, row: int, column: int, words: str, style: Any = None) -> Any:
    """The library makes formulas and links of some text, and even `write_string` takes <r>...</r> for XML."""
    if words.startswith("<r>") and words.endswith("</r>"):
        return sheet.write_rich_string(row, column, "<", "r", words[2:], *[style] * (style is not None))
    return sheet.write_string(row, column, words, style)


def _number_format(cell: Cell) -> str:
    """That which shows the digits that the other formats do."""
    decimals = re.search(r"\.\d+", cell.text)
    digits = "0" + re.sub(r"\d", "0", decimals[0] if decimals else "")
    return digits + "E+00" if "e" in cell.text else digits


def as_workbook(grid: Grid) -> bytes:
    from xlsxwriter import Workbook

    sections = [[list(map(Cell, grid.header))], *grid.sections]
    columns = list(zip(*sections[0], *grid.rows, strict=True))
    texts = [grid.title, *grid.notes, *(cell.text for column in columns for cell in column)]
    if len(columns) > SHEET_COLUMNS or max(map(len, texts)) > CELL_CHARACTERS:
        raise BetahatError(
            f"A sheet holds {SHEET_COLUMNS:,} columns at most, and {CELL_CHARACTERS:,} characters in a cell. "
            "Write a .csv file."
        )
    written = io.BytesIO()
    with Workbook(written, {"in_memory": True}) as book:
        sheet, line = book.add_worksheet(), 2 if grid.title else 0
        style = cache(lambda **properties: book.add_format(properties))
        if grid.title:
            write_text(sheet, 0, 0, grid.title, style(bold=True))
        sheet.freeze_panes(line + 1, 0)
        for place, column in enumerate(columns):
            sheet.set_column(place, place, min(max(text.width(x.text) for x in column) + 3, _WIDEST_COLUMN))
        for section in sections:
            for row in section:
                look = {"bold": section is sections[0], "bottom": int(row is section[-1])}
                for place, (cell, is_words) in enumerate(zip(row, grid.is_words, strict=True)):
                    # A sheet has no infinity, and keeps 15 digits of a whole number.
                    limit = 1e15 if isinstance(cell.value, int) else math.inf
                    if cell.value is not None and abs(cell.value) < limit:
                        shown = style(num_format=_number_format(cell), **look)
                        sheet.write_number(line, place, cell.value, shown)
                    elif cell.text:
                        side = "left" if is_words else "right"
                        write_text(sheet, line, place, cell.text, style(align=side, **look))
                    else:
                        sheet.write_blank(line, place, None, style(**look))
                line += 1
        for place, note in enumerate(grid.notes, line + 1):
            write_text(sheet, place, 0, note)
    return written.getvalue()
