"""Plans: expressions in which all that was learned from the training data, such as a mean, is fixed.

Every step of a plan acts on each row alone, so it can be evaluated on new data or on part of a stream.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from betahat.data.clock import Clock
from betahat.data.factor import Factor, logical, merged
from betahat.data.files.options import Known
from betahat.data.streams.source import Source
from betahat.data.table import Table
from betahat.design.bases.public import Curve
from betahat.design.expressions.learners import Categorize, Transform, transform
from betahat.design.expressions.rowwise import ROWWISE, bind_columns
from betahat.design.expressions.user import UserFunction
from betahat.design.expressions.values import (
    Value,
    as_column,
    as_factor,
    call_with,
    column,
    is_na,
    is_text,
    length,
    numeric,
    width,
)
from betahat.errors import BetahatError, DataError, FormulaError, did_you_mean, listing
from betahat.support.arrays import Mask


@dataclass(frozen=True, eq=False)
class Read:
    """A column, and the kind that it had in training: "number", "date", or that of a `Factor`."""

    name: str
    kind: str
    # What was declared missing in a file, and so is in new files too.
    missing: tuple[str, ...] = ()
    # For times, the unit and zone in which the model counts them.
    clock: Clock | None = None


@dataclass(frozen=True, eq=False)
class Constant:
    value: Value


@dataclass(frozen=True, eq=False)
class Apply:
    """A built-in function. `names` holds the Python keyword of each argument, or ""."""

    function: str
    arguments: tuple["Plan", ...]
    names: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Learned:
    """A function such as `scale` or `ns`, with what it learned. `argument_text` is for messages."""

    transform: Transform
    argument: "Plan"
    argument_text: str


@dataclass(frozen=True, eq=False)
class UserCall:
    """A function from `env`, with the bases it built and whether it treats each row alone."""

    function: str
    arguments: tuple["Plan", ...]
    names: tuple[str, ...]
    curves: tuple[Curve, ...]
    rowwise: bool


Plan: TypeAlias = Read | Constant | Apply | Learned | UserCall


def unknown_column(name: str, table: Table | Source) -> FormulaError:
    hint = did_you_mean(name, table.names) or f" The columns are: {listing(table.names, 12)}."
    return FormulaError(f"The data has no column named {name!r}.{hint}")


def require_columns(names: Iterable[str], table: Table | Source) -> None:
    for name in names:
        if name not in table:
            raise unknown_column(name, table)


def kind_of(value: Value) -> str:
    return value.kind if isinstance(value, Factor) else "number"


def _of_kind(value: Value, name: str, kind: str) -> Value:
    """Convert a column of new data to the kind that it had in training, or refuse if that is ambiguous."""
    if kind_of(value) == kind:
        return value
    if kind not in ("number", "logical"):
        factor = as_factor(value)
        return merged(factor.codes, factor.levels, kind)  # type: ignore[arg-type]
    numbers = (
        np.full(length(value), np.nan) if is_na(value).all() else None if is_text(value) else numeric(value)
    )
    if numbers is None or (kind == "logical" and (numbers * (1 - numbers) != 0)[~np.isnan(numbers)].any()):
        wanted = "numbers" if kind == "number" else "true or false"
        levels = as_factor(value).levels
        found = (
            f"{listing(map(repr, levels), 4)} as text"
            if is_text(value)
            else f"{listing(levels, 4)} as numbers"
        )
        raise DataError(f"{name} held {wanted} when the model was fitted, but now has {found}")
    return numbers if kind == "number" else logical(numbers == 1, np.isnan(numbers))


def apply(function: str, values: Sequence[Value], names: Sequence[str]) -> Value:
    if function == "cbind":
        return bind_columns(list(values), list(names))
    if len(values) > 1 and len(widths := set(map(width, values)) - {1}) > 1:
        raise DataError(f"matrices of {min(widths)} and {max(widths)} columns cannot be combined")
    if function == "sum":
        total = values[0]
        for sign, value in zip(names[1:], values[1:], strict=True):
            total = ROWWISE[sign](total, value)
        return total
    result: Value = call_with(ROWWISE[function], zip(names, values, strict=True))
    return result


def steps(plan: Plan) -> list[Plan]:
    inner = (plan.argument,) if isinstance(plan, Learned) else getattr(plan, "arguments", ())
    return [plan, *(step for argument in inner for step in steps(argument))]


def columns_read(plan: Plan) -> list[str]:
    return list(dict.fromkeys(step.name for step in steps(plan) if isinstance(step, Read)))


def columns_known(plans: Iterable[Plan], levels: Mapping[str, tuple[str, ...]]) -> dict[str, Known]:
    """What training showed of each column, by which a new file is read."""
    reads = (
        step for plan in plans for step in steps(plan) if isinstance(step, Read) and step.kind != "logical"
    )
    kinds: dict[str, Any] = {"number": "number", "date": "date"}
    return {
        read.name: Known(kinds.get(read.kind, "factor"), read.missing, levels.get(read.name, ()))
        for read in reads
    }


@dataclass(frozen=True)
class Evaluator:
    """Computes the values of plans on one table."""

    table: Table
    env: Mapping[str, Any]
    is_new: ClassVar[bool] = True

    def value(self, plan: Plan) -> Value:
        match plan:
            case Constant(value):
                return value
            case Read(name, kind):
                return _of_kind(self._as_counted(plan), name, "number" if kind == "date" else kind)
            case Learned(Categorize() as learned, Read() as read):  # factor() takes numbers or text.
                return learned(self._as_counted(read))
            case Learned(learned, argument, text):
                return transform(learned, self.value(argument), text)
            case Apply(function, arguments, names):
                return apply(function, [self.value(argument) for argument in arguments], names)
        if plan.function not in self.env:
            raise FormulaError(f"the function {plan.function} is no longer in env")
        call = self.user_function(plan)
        value = self.check_length(call.run(plan.curves)[0])
        # What a function does with a missing or extreme value may show only on new data.
        if self.is_new and not (plan.rowwise and call.is_rowwise(value, plan.curves)):
            raise BetahatError(
                f"what {plan.function} gives for a row depends on the other rows, so the model cannot be "
                "used on new data. Use the formula's own functions, such as mean and scale, whose results "
                "are remembered, or compute the column beforehand"
            )
        return value

    def _as_counted(self, read: Read) -> Value:
        """A column in the unit and zone that it had in training."""
        value, found, clock = self._column(read.name), self._clock(read.name), read.clock
        if clock and clock.kind == "any":
            return (
                Clock("timestamp").adopt(as_factor(value), None)
                if read.kind == "date" and is_text(value)
                else value
            )
        if clock:
            return clock.counted(clock.adopt(as_column(value), found))
        if found is None or is_na(value).all():
            return value
        if read.kind == "number":
            raise DataError(f"{read.name} held numbers when the model was fitted, but now has {found.noun}")
        return found.labels(column(value))

    def _clock(self, name: str) -> Clock | None:
        return self.table.clock(name)

    def _column(self, name: str) -> Value:
        if name in self.table:
            return self.table.column(name)
        if name in self.env:
            raise FormulaError(
                f"{name} came from env with a value for each row, so new data needs it as a column"
            )
        raise unknown_column(name, self.table)

    def user_function(self, plan: UserCall, values: Sequence[Value] | None = None) -> UserFunction:
        values = [self.value(argument) for argument in plan.arguments] if values is None else values
        constant = [isinstance(argument, Constant) for argument in plan.arguments]
        return UserFunction(self.env[plan.function], plan.names, values, constant)

    def check_length(self, value: Value) -> Value:
        if length(value) != self.table.height:
            raise DataError(f"there are {self.table.height:,} rows, but {length(value):,} values")
        return value

    def lacks_input(self, plan: Plan) -> Mask:
        """The rows in which a missing result is owed to a missing value, or to a written NA.

        In any other row, the expression itself is undefined.
        """
        match plan:
            case Constant(value):
                return np.array([is_na(value).any()])
            case Read(name):
                return is_na(self._column(name))
            case Learned(_, argument):
                return self.lacks_input(argument)
            case Apply("is.na" | "%in%"):
                return np.zeros(1, dtype=bool)
            case Apply("ifelse", (test, yes, no)):
                condition = column(self.value(test))
                chosen = np.where(condition != 0, self.lacks_input(yes), self.lacks_input(no))
                return np.where(np.isnan(condition), self.lacks_input(test), chosen)
        lacking = np.zeros(1, dtype=bool)
        for argument in plan.arguments:
            lacking = lacking | self.lacks_input(argument)
        return lacking
