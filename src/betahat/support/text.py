"""Numbers, tables and reports, as text for a terminal and as HTML for a notebook."""

import html
import math
import re
import textwrap
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from betahat.support.spellings import Hinting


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
    return f"{value:#.{digits}g}".removesuffix(".") if value else "0"


def degrees(value: float) -> str:
    """Degrees of freedom, which have decimals only if they are effective ones."""
    if math.isfinite(value) and abs(value - round(value)) < 1e-9:
        return f"{round(value):,}"
    return f"{value:,.2f}" if 100 <= value < math.inf else number(value)


def p_value(value: float) -> str:
    return "<2e-16" if value < 2e-16 else number(value, 3)


def cell(column: str, value: str | float | None) -> str:
    """A cell of a result table, in the form that suits its column."""
    if isinstance(value, str):
        return value
    if value is None or math.isnan(value):
        return ""
    if column.startswith("df"):
        return degrees(value)
    return p_value(value) if column == "p_value" else number(value, 6)


def stars(value: float) -> str:
    marks = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
    return next((mark for limit, mark in marks if value < limit), "")


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def printable(text: str) -> str:
    """Spell out control characters, so that a name in the data cannot command a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def width(text: str) -> int:
    """The places that text takes in a terminal: two for a Chinese character, and none for an accent."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


def _on_the_point(numbers: Sequence[str]) -> list[str]:
    """Pad numbers on the right, so that their decimal points line up when they are flush right."""
    tails = [len(re.sub(r"^[^.e]*", "", number)) for number in numbers]
    longest = max(tails, default=0)
    return [number + " " * (longest - tail) for number, tail in zip(numbers, tails, strict=True)]


def _element(tag: str, text: str, style: str) -> str:
    return f'<{tag} style="{style}">{html.escape(printable(text))}</{tag}>'


class Table:
    """Cells of text. The columns at the places `words` are flush left, and the rest hold numbers."""

    def __init__(
        self, header: Sequence[str], rows: Iterable[Sequence[str]], words: Collection[int] = (0,)
    ) -> None:
        self._has_header, self._words = any(header), words
        columns = zip(*([printable(cell) for cell in row] for row in (header, *rows)), strict=True)
        self._columns = [
            [heading] * self._has_header + (cells if place in words else _on_the_point(cells))
            for place, (heading, *cells) in enumerate(columns)
        ]

    def lines(self) -> list[str]:
        padded = []
        for place, column in enumerate(self._columns):
            widest = max(map(width, column), default=0)
            pad = str.ljust if place in self._words else str.rjust
            padded.append([pad(cell, widest + len(cell) - width(cell)) for cell in column])
        return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]

    def html(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            # In a fixed-width font, the padding lines up the points as it does in a terminal.
            right = "text-align:right" + ";font-family:monospace;white-space:pre" * (tag == "td")
            styles = ("text-align:left" if place in self._words else right for place in range(len(cells)))
            elements = (_element(tag, *pair) for pair in zip(cells, styles, strict=True))
            return f"<tr>{''.join(elements)}</tr>"

        rows = list(zip(*self._columns, strict=True))
        head = f"<thead>{row('th', rows.pop(0))}</thead>" if self._has_header else ""
        body = "\n".join(row("td", cells) for cells in rows)
        return f'<table style="margin:0.3em 0">{head}<tbody>{body}</tbody></table>'


class Paragraph(str):
    """Sentences that a terminal shows wrapped. A plain string in a report stays on one line."""


Part: TypeAlias = str | Table


def _lines(part: Part) -> list[str]:
    if isinstance(part, Table):
        return part.lines()
    if isinstance(part, Paragraph):
        return textwrap.wrap(printable(part), 100, break_long_words=False, break_on_hyphens=False)
    return [printable(part)]


def _html(part: Part, *, is_title: bool) -> str:
    if isinstance(part, Table):
        return part.html()
    style = "font-weight:bold" if is_title else "max-width:60em" if part else "height:0.7em"
    return _element("div", part, style)


@dataclass(frozen=True, repr=False)
class Report:
    """Lines and tables, which show as text in a terminal and as HTML in a notebook. A title comes first."""

    parts: tuple[Part, ...]

    def __repr__(self) -> str:
        return "\n".join(line for part in self.parts for line in _lines(part))

    def __contains__(self, text: str) -> bool:
        return text in repr(self)

    def _repr_html_(self) -> str:
        body = "\n".join(_html(part, is_title=not place) for place, part in enumerate(self.parts))
        # The classes keep a notebook from reading dollar signs in names as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


class Printable(Hinting, ABC):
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
