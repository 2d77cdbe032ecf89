"""What the numbers in a column of times mean.

A table holds every time in days: a moment since 1970, in UTC if it has a zone and as written if it has none.
So the parts of a stream agree. A formula counts in the unit of a `Clock`, which its plan keeps.
"""

import datetime as dt
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal
from zoneinfo import ZoneInfo

import numpy as np

from betahat.data.factor import Factor, coded_numbers, merged
from betahat.errors import DataError
from betahat.support.arrays import Array, Floats

DAY = 86_400.0
EPOCH = dt.datetime(1970, 1, 1)
# The days of the years 1 to 9999, less a margin for zones.
_CALENDAR = -719_160, 2_932_894


def seconds(days: Floats) -> Floats:
    """Days as seconds. Rounding to the microsecond removes the error of holding them as days."""
    whole = np.trunc(days)
    return np.asarray(whole * DAY + np.round((days - whole) * DAY, 6))


def time_zone(name: str) -> dt.tzinfo:
    """From a name such as Europe/Berlin, or an offset such as +01:00."""
    try:
        if name == "UTC" or name.startswith(("+", "-")):
            return dt.datetime.strptime(name.replace("UTC", "Z"), "%z").tzinfo or dt.UTC
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise DataError(f"the time zone {name!r} is not known. Use a name such as Europe/Berlin") from None


def zone_name(zone: dt.tzinfo | None) -> str | None:
    """The name that zoneinfo, pytz or dateutil has for a zone, or else its offset."""
    if zone is None:
        return None
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None) or getattr(zone, "_filename", None):
        return str(name).rpartition("zoneinfo/")[2]
    if (offset := zone.utcoffset(None)) is None:
        return str(zone)
    return EPOCH.replace(tzinfo=zone).strftime("%z") if offset else "UTC"


def _offsets(moments: Floats, zone: str, *, are_local: bool) -> Floats:
    """The seconds by which a zone is ahead of UTC. Only on a day when that changes is each row looked up."""
    rules = time_zone(zone)

    def look_up(values: Floats) -> Floats:
        stamps = ((EPOCH + dt.timedelta(seconds=value)).replace(tzinfo=rules) for value in values.tolist())
        local = stamps if are_local else map(rules.fromutc, stamps)
        return np.array([(stamp.utcoffset() or dt.timedelta()).total_seconds() for stamp in local])

    days, codes = coded_numbers(np.floor(np.nan_to_num(moments) / DAY).clip(*_CALENDAR))
    first, last = look_up(days * DAY), look_up((days + 1) * DAY)
    offsets, changing = first[codes], (first != last)[codes]
    distinct, places = np.unique(np.floor(moments[changing]), return_inverse=True)
    offsets[changing] = look_up(distinct)[places]
    return offsets


def labelled(values: Floats, write: Callable[[float], str], kind: Literal["text", "factor"]) -> Factor:
    """Each distinct number as text. A factor's levels keep the numbers' order."""
    distinct, codes = coded_numbers(values)
    return merged(codes, [write(value) for value in distinct.tolist()], kind)


def moment(since_1970: float) -> dt.datetime:
    try:
        return EPOCH + dt.timedelta(seconds=since_1970)
    except (OverflowError, ValueError):
        raise DataError("a date is too far from the present to be written") from None


@dataclass(frozen=True)
class Clock:
    """The unit and time zone in which a column of times is counted.

    A date counts the days of its zone's calendar, and a timestamp the seconds since 1970 in UTC.
    A time of day counts seconds. A length of time is in "days" or "seconds". Saved format 1 had only the
    kind "any", in which all of these are days in UTC.
    """

    kind: Literal["date", "timestamp", "time", "days", "seconds", "any"]
    zone: str | None = None

    @property
    def is_moment(self) -> bool:
        return self.kind in ("date", "timestamp")

    @property
    def in_seconds(self) -> bool:
        return self.kind in ("timestamp", "time", "seconds")

    @property
    def noun(self) -> str:
        return "dates" if self.is_moment else "times of day" if self.kind == "time" else "durations"

    def local(self, days: Floats) -> Floats:
        """A table's days as the zone's calendar and clocks show them."""
        if self.zone in (None, "UTC"):
            return days
        return ((moments := seconds(days)) + _offsets(moments, self.zone, are_local=False)) / DAY

    def _universal(self, days: Floats) -> Floats:
        if self.zone in (None, "UTC"):
            return days
        return ((moments := seconds(days)) - _offsets(moments, self.zone, are_local=True)) / DAY

    def has_time_of_day(self, days: Floats) -> bool:
        """Whether any of a table's moments is not a midnight. The first few usually tell."""
        return any((self.local(some) % 1 > 0).any() for some in (days[:100], days))

    def counted(self, days: Floats) -> Floats:
        """A table's days in this clock's unit."""
        return seconds(days) if self.in_seconds else self.local(days)

    def days(self, counted: Floats) -> Floats:
        return counted / DAY if self.in_seconds else self._universal(counted)

    def adopt(self, values: Array | Factor, found: "Clock | None") -> Floats:
        """A column whose clock is `found`, or text, in the days that a table with this clock would hold.

        A moment without a zone is taken to be in this one.
        """
        if isinstance(values, Factor):
            present = values.with_levels(values.occurring())
            return present.spread([self._parse(level) for level in present.levels], np.nan)
        if found is None:
            if self.is_moment and not np.isnan(values).all():
                raise DataError(
                    f"dates are needed, but there is the number {values[np.isnan(values).argmin()]:.15g}. "
                    'Give dates, or text such as "2024-01-31"'
                )
            return values / (DAY if self.in_seconds else 1.0)
        if found.is_moment != self.is_moment:
            raise DataError(f"{self.noun} are needed, but there are {found.noun}")
        if self.zone is None:
            return found.local(values) if self.kind == "date" else values
        return values if found.zone else self._universal(values)

    def _parse(self, text: str) -> float:
        if not self.is_moment:
            if not (parts := re.fullmatch(r"(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?", text.strip())):
                raise DataError(f"{text!r} is not a time written as 08:30 or 08:30:15")
            return (3600 * int(parts[1]) + 60 * int(parts[2]) + float(parts[3] or 0)) / DAY
        stamp = parse_moment(text)
        if stamp.tzinfo is None or (self.kind == "date" and self.zone is None):
            stamp = stamp.replace(tzinfo=time_zone(self.zone) if self.zone else dt.UTC)
        return (stamp - EPOCH.replace(tzinfo=dt.UTC)) / dt.timedelta(days=1)

    def text(self, days: float) -> str:
        """One of a table's values, for people to read."""
        if self.is_moment:
            return str(moment(round(self.local(np.array([days]))[0] * DAY))).removesuffix(" 00:00:00")
        return time_text(round(days * DAY)) if self.kind == "time" else f"{days:.4g} days"

    def labels(self, days: Floats) -> Factor:
        """A table's values as levels, in order."""
        if self.is_moment:
            return labelled(seconds(self.local(days)), _moment_text, "factor")
        return labelled(seconds(days), time_text, "factor")

    def as_result(self, days: Floats) -> Array:
        """A table's values in a form that every library takes, and that `adopt` reads back."""
        if self.is_moment:
            return np.asarray(np.rint(seconds(self.local(days)) * 1e6).astype("datetime64[us]"))
        return self.counted(days)

    def as_dates(self) -> "Clock":
        return replace(self, kind="date")


def parse_moment(text: str) -> dt.datetime:
    """Year first, with an optional time and offset."""
    padded = re.sub(
        r"^(\d{4})[-/](\d\d?)[-/](\d\d?)", lambda ymd: "{}-{:0>2}-{:0>2}".format(*ymd.groups()), text.strip()
    )
    try:
        return dt.datetime.fromisoformat(padded)
    except ValueError:
        raise DataError(f"{text!r} is not a date written as 2024-01-31 or 2024-01-31 08:30") from None


def _moment_text(since_1970: float) -> str:
    text = moment(round(since_1970, 3)).isoformat(" ", "milliseconds")
    return text.removesuffix(".000").removesuffix(" 00:00:00")


def time_text(since_midnight: float) -> str:
    minutes, second = divmod(abs(since_midnight), 60)
    text = f"{'-' * (since_midnight < 0)}{minutes // 60:02.0f}:{minutes % 60:02.0f}:{second:09.6f}"
    return text.removesuffix(".000000")
