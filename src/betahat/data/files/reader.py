"""Reading a whole file, whatever its format."""

from betahat.data.files.cells import Cells
from betahat.data.files.foreign import read_foreign
from betahat.data.files.header import Header
from betahat.data.files.numbers import Marks
from betahat.data.files.options import ReadOptions
from betahat.data.files.parquet import header_of, read_feather, read_parquet
from betahat.data.files.source import Format
from betahat.data.files.table import FileTable, Reading, Spellings
from betahat.data.files.text import TextFile
from betahat.data.files.totals import check_totals
from betahat.errors import NoRows, listing


def require_rows(cells: Cells, header: Header) -> None:
    if not cells.height:
        names = listing(map(repr, header.labels), 4)
        raise NoRows(f"{cells.path} has no rows of data below its header: {names}.")


def check_rows(cells: Cells, reading: Reading, *, is_whole: bool) -> None:
    """Check the last rows of a file, or all of them."""
    if is_whole:
        require_rows(cells, reading.header)
    if not cells.has_types:
        check_totals(cells, reading.header, reading.options, reading.marks.decimal, is_whole=is_whole)


def read_as(kind: Format, path: str, options: ReadOptions, spellings: Spellings) -> FileTable:
    separator = None
    if kind == "excel":
        from betahat.data.files.workbook import read_workbook

        cells, header, marks = read_workbook(path, options)
    elif kind == "text":
        text = TextFile(path, options)
        cells, header, marks, separator = text.whole(), text.header, text.marks, text.separator
    else:
        read = {"parquet": read_parquet, "Feather": read_feather}.get(kind)
        cells = read(path) if read else read_foreign(path, kind)
        header, marks = header_of(cells.frame.columns), Marks(options.decimal)
    reading = Reading(path, header, options, marks, spellings=spellings)
    check_rows(cells, reading, is_whole=True)
    return FileTable(cells, reading, separator)
