"""Numbers and tables as text."""

import html
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


def r_number(value: float) -> str:
    """Write a number as R does in a name: 15 digits at most, in the shorter of the two notations."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    mantissa, exponent = f"{value + 0.0:.14e}".split("e")
    mantissa = mantissa.rstrip("0").rstrip(".")
    decimals = max(len(mantissa.partition(".")[2]) - int(exponent), 0)
    return min(f"{value + 0.0:.{decimals}f}", f"{mantissa}e{exponent}", key=len)


def number(value: float, digits: int = 4) -> str:
    """A number for a report, to `digits` significant digits; whole digits are never rounded away."""
    if not math.isfinite(value):
        return r_number(value)
    if 10 ** (digits - 1) <= abs(value) < 1e10:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}" if value else "0"


def p_value(value: float) -> str:
    return "<2e-16" if value < 2e-16 else number(value, 3)


def cell(column: str, value: str | float | None) -> str:
    """A cell of a result table, in the form that suits its column."""
    if isinstance(value, str):
        return value
    if value is None or math.isnan(value):
        return ""
    if column.startswith("df") and float(value).is_integer():
        return f"{value:.0f}"
    return p_value(value) if column == "p_value" else number(value, 6)


def stars(value: float) -> str:
    marks = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
    return next((mark for limit, mark in marks if value < limit), "")


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def printable(text: str) -> str:
    """Spell out control characters, so that a name in the data cannot command a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> list[str]:
    """Lines of a table whose first `labels` columns are flush left and the others flush right."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if place < labels else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]


def preformatted(text: str) -> str:
    return f"<pre>{html.escape(text)}</pre>"


@dataclass(frozen=True, repr=False)
class Report:
    """Lines of text that show as they are in a terminal and in a notebook."""

    lines: tuple[str, ...]

    def __repr__(self) -> str:
        return "\n".join(map(printable, self.lines))

    def __contains__(self, text: str) -> bool:
        return text in repr(self)

    def _repr_html_(self) -> str:
        return preformatted(repr(self))


class Printable(ABC):
    """A result that shows itself as a report."""

    @abstractmethod
    def _report(self) -> Report: ...

    def summary(self) -> Report:
        """An account of the result, as `print` shows it.

        Returns:
            A report that prints in a terminal and in a notebook.

        >>> fit = bh.lm("Life.Exp ~ Murder + Area", bh.datasets.load("states"))
        >>> "Chosen: Life.Exp ~ Murder" in bh.step(fit).summary()
        True
        """
        return self._report()

    def __repr__(self) -> str:
        return repr(self._report())

    def _repr_html_(self) -> str:
        return self._report()._repr_html_()
