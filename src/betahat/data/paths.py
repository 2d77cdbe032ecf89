"""Paths as data: one file, a folder or a pattern, held in memory or streamed."""

import glob
import os
import re
from typing import Any

from betahat.calls import forwarding
from betahat.data.files.options import ReadOptions
from betahat.data.files.reader import read_file
from betahat.data.files.source import FilePath, identify
from betahat.data.streams.source import Source
from betahat.data.table import Table
from betahat.errors import BetahatError, DataError

# One file is streamed from these sizes on. Below them, memory is both ample and faster.
STREAM_TEXT_BYTES = 512_000_000
STREAM_PARQUET_CELLS = 50_000_000
_GZIP_RATIO = 4
MAX_FILES = 100_000


@forwarding(ReadOptions)
def read(path: FilePath, *, stream: bool | None = None, **options: Any) -> Table | Source:
    """Open a file, a folder or a pattern such as "sales/*.parquet", for use as any function's data.

    A path can be given as the data itself; this is for setting options. With `stream=True` the rows are
    read a part at a time, which is the default for folders, patterns and large files. The other options
    settle what a file leaves in doubt, and the error that a doubt raises names the one to use.
    """
    if not isinstance(stream, bool | None):
        raise BetahatError(f"stream must be True, False or None; got {stream!r}.")
    chosen, many = ReadOptions(**options), _many(path)
    if many is None and not (stream or (stream is None and _is_large(path, chosen))):
        return read_file(path, chosen)
    from betahat.data.streams.files import FilesSource

    source = FilesSource(*(many or ([os.fsdecode(path)], os.fsdecode(path))), chosen)
    return source.in_memory() if stream is False else source


def opened_in_memory(path: FilePath) -> Table:
    """One file of any size. Several may be more than memory holds, so the user must ask for that."""
    if isinstance(opened := read(path, stream=None if _many(path) else False), Source):
        raise opened.not_in_memory()
    return opened


def files_named(path: str) -> list[str]:
    return many[0] if (many := _many(path)) else [path]


def _is_large(given: FilePath, options: ReadOptions) -> bool:
    path, kind = identify(given, options)
    if kind == "parquet":
        from betahat.data.files.parquet import shape

        rows, columns = shape(path)
        return rows * len(columns) > STREAM_PARQUET_CELLS
    return (
        kind == "text"
        and os.path.getsize(path) * (_GZIP_RATIO if path.endswith(".gz") else 1) > STREAM_TEXT_BYTES
    )


def _many(given: FilePath) -> tuple[list[str], str] | None:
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
    # Spark, Arrow and Dask keep their own records under names that start with an underscore.
    files = {
        os.path.normpath(one)
        for found in (matches, *inside)
        for one in found
        if os.path.isfile(one)
        and not any(re.match("_[^=]*$", part) for part in os.path.relpath(one, root or ".").split(os.sep))
    }
    if not files:
        raise DataError(
            f"The folder {path!r} holds no file." if matches == [path] else f"No file matches {path!r}."
        )
    if len(files) > MAX_FILES:
        raise DataError(
            f"{path!r} stands for {len(files):,} files, and the limit is {MAX_FILES:,}. Merge them."
        )
    return sorted(files, key=_with_numbers_in_order), root


def _with_numbers_in_order(path: str) -> tuple[list[str | int], str]:
    """So that part.2 comes before part.10."""
    return [
        int(piece) if place % 2 else piece for place, piece in enumerate(re.split("([0-9]+)", path))
    ], path
