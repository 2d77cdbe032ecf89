"""Text as dates and times, where the day may come before or after the month."""

import re
import zoneinfo
from collections.abc import Sequence
from contextlib import suppress

import polars as pl

from betahat.data.files.cells import AmbiguousCell, first
from betahat.data.files.options import option

_MONTHS = re.findall(
    r"\w+", "january february march april may june july august september october november december"
)
_NAME = "|".join([*_MONTHS, "sept", *(month[:3] for month in _MONTHS)])
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>[01]?[0-9]|2[0-3]):(?P<minute>[0-5][0-9])"
    r"(?::(?P<second>[0-5][0-9](?:\.[0-9]+)?))? ?(?P<half>[ap]m)?"
    r" ?(?P<zone>z|utc|gmt|(?P<sign>[-+])(?P<hours>[01][0-9]):?(?P<minutes>[0-5][0-9])?)?)?"
)
_DAY, _YEAR = "[0-9]{1,2}", "(?:[0-9]{4}|[0-9]{2})"
_FORMS = [
    *(f"{_YEAR}{mark}{_DAY}{mark}{_DAY}|{_DAY}{mark}{_DAY}{mark}{_YEAR}" for mark in ("-", "/", r"\.")),
    rf"{_DAY}\.?[- /]?(?:{_NAME})\.?,?[- /]?{_YEAR}",
    rf"(?:{_NAME})\.? {_DAY},? {_YEAR}",
]
DATE = f"(?i)^(?P<date>{'|'.join(_FORMS)}){_TIME}$"
# A time of day, or a time taken.
CLOCK = (
    r"(?i)^(?P<sign>-)?(?P<hour>[0-9]{1,6}):(?P<minute>[0-5][0-9])"
    r"(?::(?P<second>[0-5][0-9](?:[.,][0-9]+)?))?\s?(?P<half>[ap]m)?$"
)
_MEANINGS = {"dmy": "the day comes first", "mdy": "the month does", "ymd": "the year does"}


def _days(dates: pl.Series, order: str | None) -> tuple[pl.Series, str | None]:
    """Text as dates, and the order of day, month and year: as given, or as the dates show it."""
    a, b, c = dates.str.extract_groups(
        "([0-9]+|[a-z]+)[^0-9a-z]*([0-9]+|[a-z]+)[^0-9]*([0-9]+)"
    ).struct.unnest()
    # The name of a month, or a long year in front, leaves no choice.
    by_name = (
        pl.when(b.str.contains("[a-z]")).then(pl.lit("dmy")).when(a.str.contains("[a-z]")).then(pl.lit("mdy"))
    )
    fixed = pl.select(by_name.when(a.str.len_chars() == 4).then(pl.lit("ymd"))).to_series()
    numbers = {month[:3]: str(number) for number, month in enumerate(_MONTHS, 1)}
    a, b = (part.zip_with(~part.str.contains("[a-z]"), part.str.head(3).replace(numbers)) for part in (a, b))

    def read(way: str) -> pl.Series:
        year, month, day = ((a, b, c)[way.index(letter)] for letter in "ymd")
        text = year + "-" + month + "-" + day
        short, long = (text.str.to_date(f"{form}-%m-%d", strict=False, cache=False) for form in ("%y", "%Y"))
        return long.zip_with(year.str.len_chars() == 4, short)

    ways = {way: read(way) for way in _MEANINGS}
    known = pl.select(pl.coalesce(pl.when(fixed == way).then(days) for way, days in ways.items())).to_series()
    is_open = fixed.is_null() & dates.is_not_null()
    if (place := first(is_open)) is None:
        return known, order
    if order is None:
        tried = ["dmy", "mdy", *["ymd"] * (len(c[place]) < 4)]
        failures = {way: (is_open & ways[way].is_null()).sum() for way in tried}
        order, *others = (way for way in tried if failures[way] == min(failures.values()))
        if others and not failures[order]:
            remedies = ", or ".join(f"{option('dates', way)} if {_MEANINGS[way]}" for way in tried)
            raise AmbiguousCell(
                place, f"is a date that can be read in more than one way. Use {remedies}", is_text=True
            )
    return ways[order].zip_with(is_open, known), order


def _number(name: str) -> pl.Expr:
    return pl.col(name).str.replace(",", ".").cast(pl.Float64).fill_null(0)


def _since_midnight() -> pl.Expr:
    by_halves = _number("hour") % 12 + 12 * (pl.col("half") == "pm")
    seconds = 3600 * by_halves.fill_null(_number("hour")) + 60 * _number("minute") + _number("second")
    return (seconds * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))


def to_times(cells: pl.Series) -> pl.Series:
    """Cells that all match CLOCK as times of day or, if some cannot be that, as durations."""
    parts = cells.str.to_lowercase().str.extract_groups(CLOCK).struct.unnest()
    is_long = parts["hour"].cast(pl.Int64) > 23
    is_short = parts["second"].is_null() & parts["half"].is_null() & cells.is_not_null()
    is_open = (parts["hour"].cast(pl.Int64) > 24).any() or parts["second"].is_not_null().any()
    if is_open and (place := first(is_short)) is not None:
        problem = "may be hours and minutes, or minutes and seconds. Write all three, as in 0:45:30"
        raise AmbiguousCell(place, problem, is_text=True)
    since = parts.select(pl.when(cells.is_not_null()).then(_since_midnight())).to_series()
    if is_long.any() or parts["sign"].is_not_null().any():
        return since.zip_with(parts["sign"].is_null(), -since)
    return since.dt.total_nanoseconds().cast(pl.Time)


def _daily_ends(offsets: pl.DataFrame) -> pl.DataFrame:
    """The first and last moment of each day with each offset, which show when the clocks changed."""
    at = pl.col("at")
    days = offsets.drop_nulls().group_by("ahead", day=at.dt.date()).agg(first=at.min(), last=at.max())
    return pl.concat([days.select("ahead", at=end) for end in ("first", "last")])


def zone_of(parts: Sequence[pl.DataFrame]) -> str:
    """A time zone that has all the offsets that `to_dates` found in a column's parts, or else UTC."""
    offsets = _daily_ends(pl.concat(parts))
    examples = offsets.unique("ahead").rows()
    hours = examples[0][0].total_seconds() / 3600
    if len(examples) == 1 and hours.is_integer():
        candidates = [f"Etc/GMT{-hours:+.0f}" if hours else "UTC"]
    else:
        candidates = sorted(zoneinfo.available_timezones())
    for zone in candidates:
        with suppress(pl.exceptions.PolarsError, zoneinfo.ZoneInfoNotFoundError):
            if all(at.astimezone(zoneinfo.ZoneInfo(zone)).utcoffset() == ahead for ahead, at in examples):
                local = offsets["at"].dt.convert_time_zone(zone).dt
                if (local.base_utc_offset() + local.dst_offset() == offsets["ahead"]).all():
                    return zone
    return "UTC"


def to_dates(cells: pl.Series, order: str | None) -> tuple[pl.Series, str | None, pl.DataFrame | None]:
    """Cells that match DATE as dates or timestamps, the order of day and month, and any offsets from UTC."""
    parts = cells.str.to_lowercase().str.extract_groups(DATE).struct.unnest()
    # Times share few dates.
    dates = parts["date"].drop_nulls().unique(maintain_order=True)
    try:
        days, order = _days(dates, order)
    except AmbiguousCell as ambiguous:
        ambiguous.place = first(parts["date"] == dates[ambiguous.place]) or 0
        raise
    days = parts["date"].replace_strict(dates, days, default=None, return_dtype=pl.Date)
    if (place := first(days.is_null() & cells.is_not_null())) is not None:
        raise AmbiguousCell(
            place, f"is not a date{f' in the order {order}' * bool(order)}. Mend the cell", is_text=True
        )
    # For these years, spreadsheets and R choose different centuries.
    is_short = ~parts["date"].str.contains("[0-9]{4}")
    if (place := first(is_short & days.dt.year().is_between(2030, 2069))) is not None:
        raise AmbiguousCell(
            place, "has a year that could be in either century. Write it in full", is_text=True
        )
    if parts["hour"].null_count() == len(cells):
        return days, order, None
    place = first(parts["zone"].is_null() & parts["hour"].is_not_null())
    if place is not None and parts["sign"].is_not_null().any():
        raise AmbiguousCell(place, "has no time zone, but other cells have. Give it one", is_text=True)
    clocks = days.cast(pl.Datetime("us")) + parts.select(_since_midnight()).to_series()
    if parts["zone"].is_null().all():
        return clocks, order, None
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    minutes = sign * (60 * _number("hours") + _number("minutes"))
    ahead = parts.select(pl.duration(minutes=minutes.cast(pl.Int64), time_unit="us")).to_series()
    moments = (clocks - ahead).dt.replace_time_zone("UTC")
    offsets = _daily_ends(pl.DataFrame({"at": moments, "ahead": ahead}))
    return moments.dt.convert_time_zone(zone_of([offsets])), order, offsets
