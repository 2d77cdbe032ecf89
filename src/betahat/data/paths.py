"""Paths as data: one file, a folder or a pattern, held in memory or streamed."""

import glob
import os
import re
from pathlib import Path
from typing import Any

from betahat.data.files.options import ReadOptions
from betahat.data.files.source import FilePath, Format, identify, is_compressed
from betahat.data.streams.source import Source
from betahat.data.table import Table
from betahat.errors import BetahatError, DataError
from betahat.support.calls import forwarding

# One file is streamed from these sizes on. Below them, memory is both ample and faster.
STREAM_TEXT_BYTES = 512_000_000
STREAM_PARQUET_CELLS = 50_000_000
_COMPRESSION_RATIO = 4
# Counting a Parquet file's cells takes as long as reading a small one, which is therefore taken to fit.
_CELLS_IN_A_BYTE = 1_000
MAX_FILES = 100_000
# The records of Spark, Arrow and Dask, Excel's lock files, editors' backups, and the files of Windows itself.
_IS_NOT_DATA = re.compile(r"_[^=]*|~\$.*|.*~|thumbs\.db|desktop\.ini", re.IGNORECASE).fullmatch
# Tables whose log says which of their files are live.
_LOGS = {"_delta_log": "a Delta", "metadata/*.metadata.json": "an Iceberg", ".hoodie": "a Hudi"}


@forwarding(ReadOptions)
def read(path: FilePath, *, stream: bool | None = None, **options: Any) -> Table | Source:
    """Open a file, a folder or a pattern such as "sales/*.parquet", for use as any function's data.

    A path can be given as the data itself; this is for setting options. They settle what a file leaves in
    doubt, and the error that it raises then names the one to use.

    Args:
        path: Delimited text, which may be compressed; a workbook; or a Parquet, Feather, Stata, SPSS, SAS
            or RDS file.
        stream: Whether to read a part at a time. By default folders, patterns and large files are.
        sheet: A workbook's sheet, by name or by number from 1.
        skip: The number of lines above the header.
        skip_after_header: The number of rows, of labels or units, between the header and the data.
        skip_last: The number of rows to leave off the end.
        separator: One character, "tab" or "space".
        decimal: The decimal mark, "." or ",".
        dates: The order of day, month and year: "dmy", "mdy" or "ymd".
        missing: More spellings of a missing value.
        factors: Columns to take as levels.
        numbers: Columns to take as numbers, though they are stored as text or have value labels.
        encoding: The text's encoding, such as "cp1252", if it is not UTF-8.
        case: "merge" or "keep", for levels that differ only by case.
        keep_totals: Whether a row that looks like totals is an observation.
        keep_na: Whether NA and NULL are levels in a column of text.
        rename_duplicates: Whether two columns named x become x_1 and x_2.
        **options: Any of the above from `sheet` on, by name.

    Returns:
        A table with `names`, `types` and `to_polars()`. Print it to see how each column was read.

    >>> from pathlib import Path
    >>> _ = Path("sales.csv").write_text("shop,gain\\nname,dollars\\nNorth,$12.50\\nSouth,($3.00)\\n")
    >>> bh.read("sales.csv", skip_after_header=1).to_polars()["gain"].to_list()
    [12.5, -3.0]
    """
    if not isinstance(stream, bool | None):
        raise BetahatError(f"stream must be True, False or None; got {stream!r}.")
    chosen, many = ReadOptions(**options), _listed(path)
    if many is None and not stream:
        name, kind = identify(path, chosen)
        if stream is False or not _is_large(name, kind):
            from betahat.data.files.reader import read_as

            return read_as(kind, name, chosen, {})
    from betahat.data.streams.files import FilesSource

    source = FilesSource(*(many or ([os.fsdecode(path)], os.fsdecode(path))), chosen)
    return source.in_memory() if stream is False else source


def opened_in_memory(path: FilePath) -> Table:
    """One file of any size. Several may be more than memory holds, so the user must ask for that."""
    if isinstance(opened := read(path, stream=None if _listed(path) else False), Source):
        raise opened.not_in_memory()
    return opened


def files_named(path: str) -> list[str]:
    return many[0] if (many := _listed(path)) else [path]


def _is_large(path: str, kind: Format) -> bool:
    size = os.path.getsize(path)
    if kind == "parquet" and size * _CELLS_IN_A_BYTE > STREAM_PARQUET_CELLS:
        from betahat.data.files.parquet import shape

        rows, columns = shape(path)
        return rows * len(columns) > STREAM_PARQUET_CELLS
    if kind != "text" or size * _COMPRESSION_RATIO <= STREAM_TEXT_BYTES:
        return False
    return size > STREAM_TEXT_BYTES or is_compressed(path)


def _listed(given: FilePath) -> tuple[list[str], str] | None:
    """The files of a folder or a pattern in order, and the folder that they lie in. None for one file."""
    if not isinstance(given, str | os.PathLike):
        return None
    path = os.path.expanduser(os.fsdecode(given))
    if os.path.isdir(path):
        root, matches = path, [path]
    elif os.path.exists(path) or "://" in path or "\0" in path or not (wild := re.search(r"[*?[]", path)):
        return None
    else:
        root, matches = os.path.dirname(path[: wild.start()]), glob.glob(path, recursive=True)
    inside = (
        glob.glob(os.path.join(glob.escape(one), "**"), recursive=True)
        for one in matches
        if os.path.isdir(one)
    )
    files = {
        os.path.normpath(one)
        for found in (matches, *inside)
        for one in found
        if os.path.isfile(one) and not any(map(_IS_NOT_DATA, os.path.relpath(one, root or ".").split(os.sep)))
    }
    if not files:
        raise DataError(
            f"The folder {path!r} holds no file." if matches == [path] else f"No file matches {path!r}."
        )
    if len(files) > MAX_FILES:
        raise DataError(
            f"{path!r} stands for {len(files):,} files, and the limit is {MAX_FILES:,}. Merge them."
        )
    _refuse_logged_tables(files)
    return sorted(files, key=_with_numbers_in_order), root


def _refuse_logged_tables(files: set[str]) -> None:
    folders = {Path(os.path.abspath(os.path.dirname(file))) for file in files if file.endswith(".parquet")}
    for folder in sorted({above for inner in folders for above in (inner, *inner.parents)}):
        for log, kind in _LOGS.items():
            if glob.glob(log, root_dir=folder):
                raise DataError(
                    f"{folder} is {kind} table, whose files also hold rows that were deleted or replaced. "
                    "Open it with a reader of that format, such as polars.scan_delta or scan_iceberg, and "
                    "give that as the data, or export it to Parquet."
                )


def _with_numbers_in_order(path: str) -> tuple[list[str | int], str]:
    """So that part.2 comes before part.10."""
    return [
        int(piece) if place % 2 else piece for place, piece in enumerate(re.split("([0-9]+)", path))
    ], path
