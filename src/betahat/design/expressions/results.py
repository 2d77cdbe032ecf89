"""What learning an expression gives, and how results that are times are brought to one unit."""

from collections.abc import Sequence
from typing import NamedTuple

from betahat.data.clock import Clock
from betahat.design.expressions.learners import (
    LEARNERS,
    Categorize,
    LevelNumbers,
)
from betahat.design.expressions.plan import (
    Constant,
    Learned,
    Plan,
)
from betahat.design.expressions.rowwise import COMPARISONS
from betahat.design.expressions.text import OF_LABELS
from betahat.design.expressions.times import CHOOSING, Recount, common_clocks
from betahat.design.expressions.values import (
    Value,
    is_text,
    labels,
)
from betahat.errors import DataError

LABELLING = ("factor", "as.factor", "ordered", "as.character", "droplevels", *OF_LABELS)
CALENDAR = ("as.Date", "format", "weekdays", "months")
# Arguments on the scale of the function's first argument, so dates if that holds dates.
_ON_SCALE_OF_X = ("table", "knots", "boundary_knots", "breaks", "center")


class Result(NamedTuple):
    """A learned expression: its plan, its value on the training rows and, for times, their unit."""

    plan: Plan
    value: Value
    clock: Clock | None = None


def constant(value: Value, clock: Clock | None = None) -> Result:
    return Result(Constant(value), value, clock)


def categorized(x: Result, learned: Categorize | LevelNumbers) -> Result:
    value = learned(x.value)
    return constant(value) if isinstance(x.plan, Constant) else Result(Learned(learned, x.plan, ""), value)


def recounted(result: Result, clock: Clock) -> Result:
    if result.clock == clock:
        return result
    value = (recount := Recount(result.clock, clock))(result.value)
    is_constant = isinstance(result.plan, Constant)
    return Result(Constant(value) if is_constant else Learned(recount, result.plan, ""), value, clock)


def in_one_unit(function: str, results: Sequence[Result], names: Sequence[str]) -> Sequence[Result]:
    """Convert the times among some arguments to one unit and zone. Text is read as a time beside one."""
    first = next(result.clock for result in results if result.clock)
    if function in LEARNERS or function == "%in%":
        if function in LABELLING or not (first := results[0].clock):  # type: ignore[assignment]
            return results
        return [
            recounted(result, first)
            if result.clock or (is_text(result.value) and name in _ON_SCALE_OF_X)
            else result
            for result, name in zip(results, names, strict=True)
        ]
    if function not in (*COMPARISONS, *CHOOSING, "+", "-", "/", "%%", "%/%"):
        return results
    timed = [result.clock for result in results if result.clock]
    if (
        function in (*COMPARISONS, "c", "ifelse", "pmin", "pmax")
        and len({clock.is_moment for clock in timed}) > 1
    ):
        raise DataError("dates cannot stand beside durations or times of day")
    columns = [result for result in results if not isinstance(result.plan, Constant)] or results
    zones = [result.clock.zone for result in columns if result.clock]
    clocks = common_clocks([result.clock for result in results], zones)
    for_text = None if function == "ifelse" else next(filter(None, clocks))
    return [
        recounted(result, target)
        if (target := clock or (for_text if is_text(result.value) else None))
        else result
        for result, clock in zip(results, clocks, strict=True)
    ]


def on_calendar(function: str, results: Sequence[Result], names: Sequence[str]) -> Result:
    """The first argument of a calendar function, as days in its zone or in the one that `tz` names."""
    x = results[0]
    if function == "as.Date" and x.clock is None:
        return x
    if x.clock == Clock("time") and function == "format" and "format" in names:
        return recounted(x, Clock("days"))
    if x.clock is None or not x.clock.is_moment:
        raise DataError("dates or timestamps are needed. For text, use as.Date first")
    if "tz" in names and x.clock.kind == "timestamp":
        zone = "".join(labels(results[names.index("tz")].value)) or x.clock.zone
        return recounted(x._replace(clock=Clock("timestamp", x.clock.zone or "UTC")), Clock("date", zone))
    return recounted(x, x.clock.as_dates())
