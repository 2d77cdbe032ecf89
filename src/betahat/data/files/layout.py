"""How a text file is laid out, judged from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from betahat.data.files.header import (
    SAMPLE_ROWS,
    Header,
    Rows,
    check_header,
    find_header,
    is_value,
    name_columns,
)
from betahat.data.files.options import ReadOptions, option
from betahat.data.files.source import TextSource, decoded, not_text
from betahat.data.files.spellings import marks_of
from betahat.errors import DataError, NoRows

# In order of preference: a tab is seldom there by chance, and a space often.
_SEPARATORS = "\t;|, "
# Stands for the separator of a file with one column.
NO_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class Layout:
    separator: str
    header: Header
    # The lines above the first row of data.
    lines_above: int
    sample: Rows


def records(text: str, separator: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of lines up to its end."""
    if separator == " ":
        text = re.sub(r"(?m)^ +| +(?=\r?$)", "", text.replace("\t", " "))
    elif '" ' in text:
        text = re.sub(rf'" +(?={re.escape(separator)}|\r|\n|$)', '"', text)
    is_padded = separator == " " or ' "' in text
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=is_padded, strict=strict
    )
    for row in reader:
        yield reader.line_num, row


def without_last(data: bytes, rows: int, separator: str) -> bytes:
    """Text without its last rows. Empty ones do not count."""
    padding = b" \t\r\n" + separator.encode()
    for _ in range(min(rows, len(data))):
        data = data[: data.rstrip(padding).rfind(b"\n") + 1]
    return data


class _Split:
    """The first lines, as one separator would divide them."""

    def __init__(self, text: str, separator: str, options: ReadOptions) -> None:
        self.separator, self.rows, self.lines = separator, list[list[str]](), list[tuple[int, int]]()
        start, ends = 1, []
        # A fault here is met again, and reported, when the rows are read.
        with suppress(csv.Error):
            for end, row in records(text, separator, strict=False):
                if any(cells := [cell.strip() for cell in row]):
                    self.rows.append(cells)
                    self.lines.append((start, end))
                ends.append(end)
                start = end + 1
                if len(self.rows) == SAMPLE_ROWS + options.skip_after_header:
                    break
        self.place = find_header(self.rows, options) if self.rows else 0
        # The last line of the header, or of the rows to leave out below it.
        self.end = 0
        if self.rows:
            self.end = ends[ends.index(self.lines[self.place][1]) :][: options.skip_after_header + 1][-1]
        self.names = self.rows[self.place] if self.rows else []
        self.body = [row for row, (line, _) in zip(self.rows, self.lines, strict=True) if line > self.end]
        widths = Counter(map(len, self.body or [self.names]))
        self.width = max(widths, key=lambda width: (widths[width], width == len(self.names)))
        self.fitting = widths[self.width]
        self.has_row_names = self.width == len(self.names) + 1 and self._has_row_names(text)

    def _has_row_names(self, text: str) -> bool:
        """R's write.table leaves the row names out of the header. A ragged file must not pass for that."""
        first = [row[0] for row in self.body]
        if len(set(first)) < len(first) or not any(row[-1] for row in self.body):
            return False
        line = next(islice(io.StringIO(text, newline=""), self.lines[-len(self.body)][0] - 1, None))
        is_counted = len(first) > 2 and first == [str(number + 1) for number in range(len(first))]
        return line.startswith('"') or (len(self.names) > 1 and (is_counted or self.separator in " \t"))

    def score(self) -> tuple[bool, bool, int] | None:
        """How well the separator fits, for ranking against the others. None if it cannot be the one."""
        is_whole = self.has_row_names or len(self.names) == self.width
        is_whole &= not any(re.search("[\t;]", name) for name in self.names)
        is_wordy = is_whole and not any(map(is_value, self.names))
        is_possible = len(self.names) + self.has_row_names > 1
        if self.separator == " ":
            # One column of names would split at its spaces too.
            is_possible &= is_whole and any(is_value(cell) for row in self.body for cell in row)
            is_possible &= is_wordy or self.width > 2
        elif self.separator == "," and len(self.rows) > 1 and len(self.rows[0]) == 1:
            # So would one column of numbers with decimal commas.
            is_possible &= not all(
                marks_of(",".join(row)) or is_value(row[0]) & (len(row) == 1) for row in self.rows[1:]
            )
        if not is_possible:
            return None
        return is_wordy, is_wordy and self.separator != " ", self.fitting * (self.width > 1)


def _first_lines(source: TextSource, options: ReadOptions) -> str:
    skip, head, lines = options.skip or 0, [], 0
    wanted = 3 * (SAMPLE_ROWS + options.skip_after_header)
    for block in source.blocks(1 << 15):
        head.append(block)
        if (lines := lines + block.count(b"\n")) > skip + options.skip_last + wanted:
            break
    data = without_last(b"".join(head), options.skip_last, options.separator or ",")
    if b"\0" in data:
        raise not_text(source.path, "it holds NUL bytes")
    return "".join(list(io.StringIO(decoded(data, source.path, 1), newline=""))[skip:][:wanted])


def find_layout(source: TextSource, options: ReadOptions) -> Layout:
    text, skip = _first_lines(source, options), options.skip or 0
    splits = [_Split(text, mark, options) for mark in options.separator or _SEPARATORS if mark in text]
    possible = [split for split in splits if options.separator or split.score()]
    best = max(possible or [_Split(text, NO_SEPARATOR, options)], key=lambda split: split.score() or ())
    if not text.strip(_SEPARATORS + "\r\n") or not best.rows:
        raise NoRows(
            f"{source.path} is empty{', but for the rows skipped' * bool(skip or options.skip_last)}."
        )
    start, end = skip + best.lines[best.place][0], skip + best.end
    if re.match(r"\s*(\[\s*)?\{\s*\"|\s*<(!doctype|html|\?xml|table)", text, re.IGNORECASE):
        raise DataError(f"{source.path} holds JSON, HTML or XML. Save the table as CSV, Excel or Parquet.")
    if (named := sum(map(bool, best.names))) > best.width and best.fitting == len(best.body) > 1:
        below = skip + best.lines[best.place + 1][0]
        remedy = (
            "Give each row a cell for every column"
            if any(map(is_value, best.body[0]))
            else f"If line {below} is the header, use {option('skip', below - 1)}"
        )
        raise DataError(
            f"In {source.path}, line {start} has {named} cells, but those below have {best.width}. {remedy}."
        )
    check_header(best.names, best.body, options, source.path, start)
    names = [""] * best.has_row_names + best.names
    while len(names) > best.width and not names[-1]:
        names.pop()
    if not any(any(row[len(names) :]) for row in best.body):
        names += [""] * (best.width - len(names))
    if best.separator == NO_SEPARATOR and any(mark in names[0] for mark in "\t;,") and '"' not in text:
        raise DataError(
            f"In {source.path}, the columns of line {start} cannot be told apart. "
            f"Name the separator, as in {option('separator', ';')}."
        )
    return Layout(best.separator, name_columns(names, best.body, options, start), end, best.body)
