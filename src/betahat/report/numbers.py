"""Numbers as the page writes them, and results' tables as columns of text."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from betahat.report.blocks import Column, Text, absent
from betahat.support import text
from betahat.support.arrays import Floats, Ints

MOST_ROWS = 250
_MINUS = "\N{MINUS SIGN}"
_NONE = "\N{EN DASH}"


def number(value: float) -> str:
    if math.isnan(value):
        return _NONE
    if math.isinf(value):
        return "∞" if value > 0 else f"{_MINUS}∞"
    written = text.number(value)
    if written.lstrip("-").isdigit():
        written = f"{int(written):,}"
    return written.replace("-", _MINUS)


def amount(value: float) -> str:
    """A number that is often whole, such as degrees of freedom, and then has no decimals."""
    is_whole = float(value).is_integer() and abs(value) < 1e12
    return f"{value:,.0f}".replace("-", _MINUS) if is_whole else number(value)


def score(value: float) -> str:
    """A criterion such as AIC, whose differences matter however large it is."""
    return f"{value:,.2f}".replace("-", _MINUS) if abs(value) < 1e12 else number(value)


def p_value(value: float) -> str:
    return _NONE if math.isnan(value) else "<0.0001" if value < 1e-4 else f"{value:.4f}"


def share(part: float) -> str:
    return "under 0.1%" if 0 < part < 0.001 else "over 99.9%" if 0.999 < part < 1 else f"{part:.1%}"


def column(
    heading: str, values: Iterable[float], write: Callable[[float], str] = number, *, is_minor: bool = False
) -> Column:
    return Column(heading, [write(float(value)) for value in values], is_minor)


def interval_columns(heading: str, figures: Iterable[Floats]) -> list[Column]:
    """`figures` holds the estimates, their standard errors and their two limits."""
    names = (heading, "Standard error", "95% from", "95% to")
    return [column(name, x, is_minor=name == names[1]) for name, x in zip(names, figures, strict=True)]


def first_rows(priority: Floats | Ints, most: int = MOST_ROWS) -> Ints:
    """The rows that a table has room for, those of the lowest `priority`, in their own order."""
    return np.sort(np.argsort(priority, kind="stable")[:most])


def cut(shown: int, total: int, nouns: str, which: str) -> list[Text]:
    return [absent(f"Of the {total:,} {nouns}, {shown:,} are shown: {which}.")] if shown < total else []
