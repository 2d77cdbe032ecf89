"""An expression after learning: every step acts on each row alone, so any rows can be put through it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from betahat.arrays import Mask
from betahat.data.table import Table
from betahat.design.bases.public import Curve
from betahat.design.expressions.learners import Transform, transform
from betahat.design.expressions.rowwise import ROWWISE, bind_columns
from betahat.design.expressions.user import UserFunction
from betahat.design.expressions.values import Value, column, is_na, length
from betahat.errors import DataError, FormulaError, did_you_mean, listing


@dataclass(frozen=True, eq=False)
class Read:
    name: str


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
    transform: Transform
    argument: "Plan"
    argument_text: str


@dataclass(frozen=True, eq=False)
class UserCall:
    function: str
    arguments: tuple["Plan", ...]
    names: tuple[str, ...]
    curves: tuple[Curve, ...]
    rowwise: bool


Plan: TypeAlias = Read | Constant | Apply | Learned | UserCall


def unknown_column(name: str, table: Table, kind: type[Exception] = FormulaError) -> Exception:
    hint = did_you_mean(name, table.names) or f" The columns are: {listing(table.names, 12)}."
    return kind(f"The data has no column named {name!r}.{hint}")


def apply(function: str, values: Sequence[Value], names: Sequence[str]) -> Value:
    if function == "cbind":
        return bind_columns(list(values), list(names))
    if function == "sum":
        total = values[0]
        for sign, value in zip(names[1:], values[1:], strict=True):
            total = ROWWISE[sign](total, value)
        return total
    pairs = list(zip(names, values, strict=True))
    return ROWWISE[function](*(value for name, value in pairs if not name), **{n: v for n, v in pairs if n})


def steps(plan: Plan) -> list[Plan]:
    inner = (plan.argument,) if isinstance(plan, Learned) else getattr(plan, "arguments", ())
    return [plan, *(step for argument in inner for step in steps(argument))]


def columns_read(plan: Plan) -> list[str]:
    return list(dict.fromkeys(step.name for step in steps(plan) if isinstance(step, Read)))


@dataclass(frozen=True)
class Evaluator:
    table: Table
    env: Mapping[str, Any]

    def value(self, plan: Plan) -> Value:
        match plan:
            case Constant(value):
                return value
            case Read(name):
                if name not in self.table:
                    raise unknown_column(name, self.table)
                return self.table.column(name)
            case Learned(learned, argument, text):
                return transform(learned, self.value(argument), text)
            case Apply(function, arguments, names):
                return apply(function, [self.value(argument) for argument in arguments], names)
        return self.check_length(self.user_function(plan).run(plan.curves)[0])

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
            case Constant() | Read():
                missing = is_na(self.value(plan))
                return missing if isinstance(plan, Read) else np.array([missing.any()])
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
