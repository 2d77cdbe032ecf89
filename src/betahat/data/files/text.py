"""Delimited text as cells. polars reads regular rows; csv reads the rest, or names the bad line."""

import csv
import re
from collections.abc import Iterator
from functools import partial
from typing import IO, TypeAlias

import numpy as np
import polars as pl

from betahat.data.files.cells import Cells
from betahat.data.files.layout import NO_SEPARATOR, find_layout, records, without_last
from betahat.data.files.numbers import Marks
from betahat.data.files.options import ReadOptions, option
from betahat.data.files.source import TextSource, decoded
from betahat.errors import DataError, spelled
from betahat.support.arrays import Array

Schema: TypeAlias = dict[str, type[pl.DataType]]

BLOCK_BYTES = 1 << 24
_INTEGER = re.compile(r"-?[0-9]*").fullmatch
_PLAIN = re.compile(r"(-?[0-9]+\.?[0-9]*([eE][-+]?[0-9]+)?)?").fullmatch


def _count(data: bytes | Array, character: str) -> int:
    """Several times as fast as `bytes.count`."""
    array, step = np.frombuffer(data, np.uint8), 1 << 18
    return sum(
        int(np.count_nonzero(array[at : at + step] == ord(character))) for at in range(0, len(array), step)
    )


class TextFile:
    def __init__(self, path: str, options: ReadOptions) -> None:
        self.path, self._options = path, options
        self._source = TextSource(path, options.encoding)
        layout = find_layout(self._source, options)
        self.header, self._separator, self._lines_above = layout.header, layout.separator, layout.lines_above
        self.separator = self._separator.replace(NO_SEPARATOR, ",")
        self.marks = Marks.of(layout.sample, self._separator, options)
        self._as_text: Schema = {str(place): pl.String for place in range(len(self.header.labels))}
        # Parsing numbers straight away saves a third of the time. One other cell sends it back to text.
        self._with_numbers = dict(self._as_text)
        if self.marks.trusts_points and not options.missing:
            for key, column in zip(self._as_text, zip(*layout.sample, strict=False), strict=False):
                if any(column) and all(map(_PLAIN, column)):
                    self._with_numbers[key] = pl.Int64 if all(map(_INTEGER, column)) else pl.Float64

    def whole(self) -> Cells:
        if self._source.is_plain and not self._options.skip_last:
            with open(self.path, "rb") as file:
                # The copy keeps the cells as they were written. NumPy makes it in a third of Python's time.
                data = np.fromfile(self.path, np.uint8)
                start = re.compile(rb"(?:[^\r\n]*\r?\n){%d}" % self._lines_above).match(data.data)
                if start and (cells := self._regular(data[start.end() :], self._lines_above + 1, file)):
                    return cells
        return self._cells(b"".join(block for block, _, _ in self._blocks()), self._lines_above + 1)

    def parts(self) -> Iterator[tuple[Cells, bool]]:
        """The cells of a block at a time, and whether they are the last."""
        for block, line, is_last in self._blocks():
            yield self._cells(block, line), is_last

    def _blocks(self) -> Iterator[tuple[bytes, int, bool]]:
        held, line, above = b"", self._lines_above + 1, self._lines_above
        for block in self._source.blocks(BLOCK_BYTES):
            if above:
                lines = re.split(rb"\r\n|\n|\r", block, maxsplit=above)
                block, above = lines[-1] if len(lines) > above else b"", above - len(lines) + 1
            # The rows to leave off must all lie in the last block.
            is_full = len(block) >= BLOCK_BYTES
            if held and is_full and without_last(block, self._options.skip_last + 1, self._separator):
                yield held, line, False
                held, line = b"", line + _count(held, "\n")
            held += block
        yield without_last(held, self._options.skip_last, self._separator), line, True

    def _cells(self, data: bytes, line: int) -> Cells:
        return (
            self._regular(data, line)
            or Cells(self.path, "text", self._by_csv(data, line), line).without_empty_rows()
        )

    def _regular(self, data: bytes | Array, line: int, file: IO[bytes] | None = None) -> Cells | None:
        # polars overlooks some quotes that are still open at the end, as in a file cut short.
        last = bytes(data[-4096:]).rstrip().rpartition(b"\n")[2]
        if (last.count(b'"') % 2 or b'""' in last) and _count(data, '"') % 2:
            return None
        for schema in [self._with_numbers, self._as_text][self._with_numbers == self._as_text :]:
            try:
                frame = self._by_polars(data, schema, file)
            except pl.exceptions.PolarsError:
                continue
            reparse = None if schema is self._as_text else partial(self._by_polars, data, self._as_text)
            cells = Cells(self.path, "text", frame, line, reparse=reparse)
            is_sound = self._is_regular(frame, data) and not self._may_hold_rows(frame, data)
            return cells.without_empty_rows() if is_sound else None
        return None

    def _by_polars(self, data: bytes | Array, schema: Schema, file: IO[bytes] | None = None) -> pl.DataFrame:
        """`file`, if given, holds `data` below its header, and spares a copy."""
        if file:
            file.seek(0)
        # polars judges the width, and whether the data is compressed, by the first line.
        first = f"{self._separator.join(schema)}\n".encode()
        # It also overlooks a surplus separator at the very end, unless a line end follows.
        end = b"\n" * (bytes(data[-1:]) == self._separator.encode())
        file = None if end else file
        return pl.read_csv(
            file or b"".join([first, memoryview(data), end]),  # type: ignore[arg-type]
            has_header=not file,
            skip_lines=self._lines_above if file else 0,
            separator=self._separator,
            schema=schema,
        )

    def _holds_rows(self, cell: str) -> bool:
        """Whether a quoted cell has a row's separators for each line break. In prose, spaces follow them."""
        prose = "" if self._separator in "\t " else r"(?! )"
        separators = len(re.findall(re.escape(self._separator) + prose, cell))
        breaks = len(re.findall(r"(\r?\n)+", cell))
        return 0 < breaks * (len(self._as_text) - 1) <= separators

    def _may_hold_rows(self, frame: pl.DataFrame, data: bytes | Array) -> bool:
        texts = [cells for cells in frame if cells.dtype == pl.String]
        # Such a cell has at least a byte for each column, and lengths are quicker to find than line breaks.
        texts = [cells for cells in texts if (cells.str.len_bytes() >= frame.width).any()]
        if not texts or _count(data, "\n") + (bytes(data[-1:]) != b"\n") <= frame.height:
            return False
        return any(
            any(map(self._holds_rows, cells.filter(cells.str.contains("\n", literal=True))))
            for cells in texts
        )

    def _is_regular(self, frame: pl.DataFrame, data: bytes | Array) -> bool:
        """polars fills short rows with nulls, and takes each of several spaces for a separator."""
        if self._separator == " ":
            return not any(column.has_nulls() for column in frame)
        if not frame.to_series(-1).has_nulls():
            return True
        lacking = frame.height * (frame.width - 1) - _count(data, self._separator)
        if lacking or _count(data, '"'):
            texts = (cells for cells in frame if cells.dtype == pl.String)
            lacking += int(
                sum(cells.str.count_matches(self._separator, literal=True).sum() for cells in texts)
            )
        if lacking:
            empty_lines = len(re.findall(rb"\n(?=\r?\n)", b"\n" + bytes(data)))
            # One inside a quoted cell is not a row.
            if any(cells.str.contains("\n\r?\n").any() for cells in frame if cells.dtype == pl.String):
                return False
            lacking -= empty_lines * (frame.width - 1)
        return not lacking

    def _by_csv(self, data: bytes, first_line: int) -> pl.DataFrame:
        width, rows, line = len(self._as_text), list[list[str] | list[None]](), first_line
        try:
            for end, row in records(decoded(data, self.path, first_line), self._separator, strict=True):
                if first_line + end > line + 1 and any(map(self._holds_rows, row)):
                    raise DataError(
                        f"In {self.path}, a quotation mark on line {line} makes one cell of all up to line "
                        f"{first_line + end - 1}, which look like rows. Remove the mark or, if it is one "
                        "cell, its line breaks."
                    )
                if len(row) == width or (len(row) > width and not "".join(row[width:]).strip()):
                    rows.append(row[:width])
                elif not "".join(row).strip():
                    rows.append([None] * width)
                elif len(row) < width and not any(self.header.labels[len(row) :]):
                    rows.append(row + [""] * (width - len(row)))
                else:
                    raise self._ragged(row, line, data.splitlines()[line - first_line :])
                line = first_line + end
        except csv.Error as error:
            raise DataError(
                f"In {self.path}, a cell that starts on line {line} has a quotation mark out of place or "
                f"never closed ({error}). Mend the line, or see whether the file was cut short."
            ) from None
        columns = zip(*rows, strict=True) if rows else [()] * width
        return pl.DataFrame(dict(zip(self._as_text, columns, strict=True)), schema=self._as_text)

    def _ragged(self, row: list[str], line: int, rest: list[bytes]) -> DataError:
        width = len(self._as_text)
        left = sum(bool(text.strip()) for text in rest)
        # The end may be left off only if no whole row would go with it, and it is not most of the file.
        is_short = left <= min(line - self._lines_above - 1, 10)
        last = b"\n".join(rest).decode(errors="replace") if is_short else ""
        if last and all(len(cells) < width for _, cells in records(last, self._separator, strict=False)):
            skip_last = option("skip_last", left + self._options.skip_last)
            remedy = f"The file may have been cut short. To leave off the end from there, use {skip_last}"
        else:
            remedy = (
                f"Give each row a cell for every column, and quote any cell that holds {self.separator!r}. "
                f"If the layout was misjudged, set {spelled('skip')} or {spelled('separator')}"
            )
        return DataError(
            f"In {self.path}, line {line} has {len(row)} cell{'s' * (len(row) > 1)}, but the header on line "
            f"{self.header.line} has {width}. {remedy}."
        )
