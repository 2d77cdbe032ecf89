"""What `bh.read` gives, as its user sees it: the columns, their types and their first values."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from betahat.data.factor import Factor
from betahat.data.streams.source import kind_in_words
from betahat.data.table import Table
from betahat.errors import DataError
from betahat.support import text

_MOST_COLUMNS = 40
_FIRST_ROWS = 4
_MOST_CHARACTERS = 20
_TYPES = {"numbers": "number", "dates": "date", "true or false": "logical", "text": "text", "": "missing"}


class _Entry(NamedTuple):
    type: str
    values: str = ""
    fault: str = ""


def _first_values(table: Table, name: str) -> list[str]:
    if isinstance(column := table.column(name)[:_FIRST_ROWS], Factor):
        return ["NA" if code < 0 else column.levels[code] for code in column.codes]
    clock = table.clock(name)
    write = clock.text if clock else "{:.6g}".format if column.dtype.kind == "f" else str
    return ["NA" if np.isnan(value) else write(value) for value in column.tolist()]


def _shortened(value: str) -> str:
    return value if len(value) <= _MOST_CHARACTERS else value[: _MOST_CHARACTERS - 3] + "..."


class Described(text.Printable):
    names: tuple[str, ...]

    @abstractmethod
    def _sample(self) -> tuple[str, Table]:
        """Words on where the data is and how large, and the rows that show its types."""

    def _require_column(self, name: str) -> None:
        """Raise any fault of a column that the sample cannot show."""

    def _entry(self, table: Table, name: str) -> _Entry:
        try:
            self._require_column(name)
            values = ", ".join(map(_shortened, _first_values(table, name)))
            return _Entry(_TYPES[kind_in_words(table, name)], values)
        except DataError as error:
            return _Entry("unusable", fault=str(error))

    @property
    def types(self) -> dict[str, str]:
        """By column: "number", "date", "logical", "text", "missing" throughout, or "unusable"."""
        table = self._sample()[1]
        return {name: self._entry(table, name).type for name in self.names}

    def _report(self) -> text.Report:
        try:
            title, table = self._sample()
        except DataError as error:
            return text.Report((str(error),))
        entries = {name: self._entry(table, name) for name in self.names[:_MOST_COLUMNS]}
        rows = ([name, entry.type, entry.values] for name, entry in entries.items())
        lines: list[text.Part] = [title, "", text.Table(["Column", "Type", "First values"], rows, range(3))]
        if rest := len(self.names) - len(entries):
            lines.append(f"and {text.count(rest, 'more column')}, which .names and .types list")
        faults = (line for entry in entries.values() if entry.fault for line in ("", entry.fault))
        return text.Report((*lines, *faults))
