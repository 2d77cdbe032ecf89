"""Times in formulas: changes of unit, the clock of a result, and the calendar in English."""

import datetime as dt
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from betahat.data.clock import DAY, EPOCH, Clock, labelled, moment, parse_moment, seconds
from betahat.data.factor import Factor
from betahat.design.expressions.values import Value, column, flag, is_text, labels
from betahat.errors import DataError

_WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
_MONTHS = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
]
# The strftime codes allowed. Names of days and months are written here, so the locale has no effect.
_DATE_CODES, _TIME_CODES = set("CDFGUVWYdegjmuwyAaBbh"), set("HIMRSTp")
# Functions whose value is one of their arguments, or lies among them.
CHOOSING = ("(", "I", "c", "seq", ":", "ifelse", "pmin", "pmax", "min", "max", "mean", "median", "quantile")


@dataclass(frozen=True)
class Recount:
    """Converts times from the unit and zone of `source` to those of `target`. No `source` means text."""

    source: Clock | None
    target: Clock

    def __call__(self, x: Value) -> Value:
        if self.source is None:
            return self.target.counted(self.target.adopt(x if isinstance(x, Factor) else column(x), None))
        return self.target.counted(self.target.adopt(self.source.days(column(x)), self.source))


def common_clocks(clocks: Sequence[Clock | None], zones: Sequence[str | None]) -> list[Clock | None]:
    """Clocks in which these times can be combined: in seconds if any is, and in the first of `zones`."""
    if not any(clock and clock.in_seconds for clock in clocks):
        return list(clocks)
    zone = next(filter(None, zones), None)
    return [
        Clock("seconds")
        if clock == Clock("days")
        else Clock("timestamp", clock.zone or zone)
        if clock and clock.is_moment
        else clock
        for clock in clocks
    ]


def resulting_clock(function: str, clocks: Sequence[Clock | None]) -> Clock | None:
    """The clock of a function's result, given those of its arguments, which are all in one unit."""
    if not (timed := [clock for clock in clocks if clock]):
        return None
    moments = [clock for clock in timed if clock.is_moment]
    length = Clock("seconds" if timed[0].in_seconds else "days")
    if function in ("+", "-"):
        if len(timed) == 2 and timed[0].kind == timed[1].kind:
            return length
        return (moments or timed)[0]
    if function in ("*", "abs") or (function == "/" and clocks[0]):
        return length if len(timed) == 1 and not moments else None
    return timed[0] if function in CHOOSING else None


def _pattern(given: Value) -> str:
    if not is_text(given) or len(texts := labels(given)) != 1:
        raise DataError('the format must be one text, such as "%Y-%m"')
    return texts[0]


def _written(stamp: dt.datetime, code: str) -> str:
    if code in "Aa":
        return _WEEKDAYS[stamp.weekday()][: None if code == "A" else 3]
    if code in "Bbh":
        return _MONTHS[stamp.month - 1][: None if code == "B" else 3]
    return ("AM", "PM")[stamp.hour >= 12] if code == "p" else stamp.strftime("%" + code)


def format_days(x: Value, format: Value | None = None, *, tz: Value | None = None) -> Value:
    """Days of a calendar as text. The plan has already applied `tz`, here and in `as_date`."""
    if format is None:
        return replace(Clock("date").labels(column(x)), kind="text")
    return _formatted(x, _pattern(format))


def _formatted(x: Value, pattern: str) -> Value:
    codes = set(re.findall("%(.?)", pattern)) - {"%"}
    if unknown := codes - _DATE_CODES - _TIME_CODES:
        known = " ".join(f"%{code}" for code in sorted(_DATE_CODES | _TIME_CODES))
        raise DataError(f"%{min(unknown)} is not among the codes of a format, which are {known}")
    # Rows are written once for each value that the codes can tell apart.
    step = 1 if codes & set("ST") else 60 if codes & set("MR") else 3600 if codes & _TIME_CODES else DAY
    moments = np.floor(seconds(column(x)) / step)

    def write(steps: float) -> str:
        stamp = moment(steps * step)
        return re.sub("%(.)", lambda code: _written(stamp, code[1]), pattern)

    return labelled(moments if codes & _DATE_CODES else moments % (DAY / step), write, "text")


def weekdays(x: Value, abbreviate: Value | None = None) -> Value:
    return _formatted(x, "%a" if flag(abbreviate, "abbreviate") else "%A")


def months(x: Value, abbreviate: Value | None = None) -> Value:
    return _formatted(x, "%b" if flag(abbreviate, "abbreviate") else "%B")


def _parsed(text: str, pattern: str) -> dt.datetime:
    numbered = text
    if re.search("%[Bbh]", pattern):
        for number, name in enumerate(_MONTHS, 1):
            numbered = re.sub(f"(?i){name}|{name[:3]}", f"<{number}>", numbered)
    try:
        return dt.datetime.strptime(numbered, re.sub("%[Bbh]", "<%m>", pattern).replace("%F", "%Y-%m-%d"))
    except (ValueError, re.error):
        raise DataError(f"{text!r} is not a date written as {pattern}") from None


def as_date(
    x: Value, format: Value | None = None, *, origin: Value | None = None, tz: Value | None = None
) -> Value:
    """Whole days since 1970, from days of a calendar or from text."""
    if not (isinstance(x, Factor) and is_text(x)):
        if format is not None:
            raise DataError("a format is for text. For numbers such as 20240131, use as.character first")
        return np.floor(column(x)) + (0.0 if origin is None else column(as_date(origin)))
    x = x.with_levels(x.occurring())
    stamps = (parse_moment(text) if format is None else _parsed(text, _pattern(format)) for text in x.levels)
    return x.spread([float(stamp.toordinal() - EPOCH.toordinal()) for stamp in stamps], np.nan)
