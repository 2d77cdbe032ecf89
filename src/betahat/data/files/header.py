"""Which of a file's first rows is the header, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from betahat.data.files.options import ReadOptions, option
from betahat.data.files.spellings import MISSING, marks_of
from betahat.errors import DataError

# This many rows settle a file's layout.
SAMPLE_ROWS = 100
# Rows of stripped cells, none of them empty throughout.
Rows: TypeAlias = Sequence[Sequence[str]]


def is_value(cell: str) -> bool:
    """Whether a cell looks like data rather than a name."""
    return bool(marks_of(cell) or cell in MISSING or re.match(r"\d+[-/.]\d+[-/.]\d+", cell))


def find_header(rows: Rows, options: ReadOptions) -> int:
    """The header's place among the rows. Those above it are titles."""
    if options.skip is not None:
        return 0
    filled = [sum(map(bool, row)) for row in rows]
    usual = sorted(filled[len(rows) // 2 :])[(len(rows) - 1) // 4]
    # A column of row names has no name of its own.
    named = [count + (not row[0] and count < usual) for count, row in zip(filled, rows, strict=True)]
    wide = [place for place, count in enumerate(named) if count > usual / 2]
    first_data = next((p for p in wide if filled[p] >= usual and any(map(is_value, rows[p]))), 0)
    # Rows of labels below the header may be fuller than it is.
    below_labels = first_data - options.skip_after_header
    return max(
        (place for place in wide if place < first_data),
        key=lambda place: (place < below_labels, min(named[place], usual)),
        default=wide[0],
    )


def check_header(header: Sequence[str], body: Rows, options: ReadOptions, path: str, line: int) -> None:
    """Refuse a header that looks like the row below it, unless the user has pointed to it."""
    values = [cell for cell in header if is_value(cell)]
    if options.skip is None and not all(re.fullmatch(r"(19|20)\d\d|NA", cell) for cell in values):
        pairs = zip(header, body[0] if body else header, strict=False)
        if all(is_value(name) == is_value(cell) for name, cell in pairs if name and cell):
            raise DataError(
                f"{path} seems to have no header: line {line} holds values such as {values[0]!r}. Add a row "
                f"of column names or, if these are the names, use {option('skip', line - 1)}."
            )


@dataclass(frozen=True)
class Header:
    line: int
    # A distinct label for every column.
    labels: tuple[str, ...]
    # The columns that a formula can name, with their places. A shared name has several.
    places: dict[str, tuple[int, ...]]


def name_columns(cells: Sequence[str], body: Rows, options: ReadOptions, line: int) -> Header:
    """Unnamed columns that are empty, or come first and name the rows, are not variables."""
    names = [re.sub(r"\s*[\r\n]\s*", " ", cell) for cell in cells]
    times, taken, seen = Counter(names), set(names), Counter[str]()
    labels, places = [], dict[str, tuple[int, ...]]()
    for place, name in enumerate(names):
        seen[name] += 1
        label = name
        if not name or times[name] > 1:
            label = f"{name}_{seen[name]}" if name else f"column_{place + 1}"
            while label in taken:
                label += "_"
            taken.add(label)
        if not name:
            filled = [row[place] for row in body if len(row) > place and row[place]]
            is_row_names = place == 0 and len(set(filled)) == len(filled)
            if is_row_names or not filled:
                labels.append(label if seen[name] > 1 else "")
                continue
        labels.append(label)
        key = name if name and not options.rename_duplicates else label
        places[key] = (*places.get(key, ()), place)
    return Header(line, tuple(labels), places)
