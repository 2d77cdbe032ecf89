"""Text as dates and times, where the day may come before or after the month."""

import re

import polars as pl

from betahat.data.files.doubt import Doubt, first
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
_MEANINGS = {"dmy": "the day comes first", "mdy": "the month does", "ymd": "the year does"}


def _days(dates: pl.Series, order: str | None) -> tuple[pl.Series, str | None]:
    """Dates without times, and their order if they had to show it."""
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
            raise Doubt(
                place, f"is a date that can be read in more than one way. Use {remedies}", is_text=True
            )
    return ways[order].zip_with(is_open, known), order


def to_dates(cells: pl.Series, order: str | None) -> tuple[pl.Series, str | None]:
    """Cells that all match DATE as dates, or as times in UTC, with the order of day and month."""
    parts = cells.str.to_lowercase().str.extract_groups(DATE).struct.unnest()
    # Times share few dates.
    dates = parts["date"].drop_nulls().unique(maintain_order=True)
    try:
        days, order = _days(dates, order)
    except Doubt as doubt:
        doubt.place = first(parts["date"] == dates[doubt.place]) or 0
        raise
    days = parts["date"].replace_strict(dates, days, default=None, return_dtype=pl.Date)
    if (place := first(days.is_null() & cells.is_not_null())) is not None:
        raise Doubt(
            place, f"is not a date{f' in the order {order}' * bool(order)}. Mend the cell", is_text=True
        )
    # For these years, spreadsheets and R choose different centuries.
    is_short = ~parts["date"].str.contains("[0-9]{4}")
    if (place := first(is_short & days.dt.year().is_between(2030, 2069))) is not None:
        raise Doubt(place, "has a year that could be in either century. Write it in full", is_text=True)
    if parts["hour"].null_count() == len(cells):
        return days, order
    place = first(parts["zone"].is_null() & parts["hour"].is_not_null())
    if place is not None and parts["sign"].is_not_null().any():
        raise Doubt(place, "has no time zone, but other cells have. Give it one", is_text=True)

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64).fill_null(0)

    hour = (
        pl.when(pl.col("half").is_null())
        .then(number("hour"))
        .otherwise(number("hour") % 12 + 12 * (pl.col("half") == "pm"))
    )
    ahead = (60 * number("hours") + number("minutes")) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    seconds = 60 * (60 * hour + number("minute") - ahead) + number("second")
    since = (seconds * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))
    zone = "UTC" if parts["zone"].is_not_null().any() else None
    return days.cast(pl.Datetime("us", zone)) + parts.select(since).to_series(), order
