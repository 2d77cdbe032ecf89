"""A model's variables: learned from the training rows, and evaluated again on any others."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod
from typing import TypeAlias

import numpy as np

from betahat.data.factor import Factor
from betahat.design.bases.public import Curve
from betahat.design.contrasts import Contrast, Entries, contrast
from betahat.design.expressions.learners import known_levels
from betahat.design.expressions.plan import Apply, Constant, Evaluator, Plan, Read, steps
from betahat.design.expressions.values import Expansion, NamedColumns, Value, is_na, is_number, numeric
from betahat.errors import BetahatError, DataError, blaming, listing
from betahat.support.arrays import Array, Floats, Ints, Mask
from betahat.support.lazy import cached_property

# Plain text with more distinct values than this is checked for being numbers in disguise.
_FEW_LEVELS = 20
# What these give is meant as text, even if it spells numbers.
_WRITE_TEXT = ("format", "paste", "paste0", "substr")

# What the encoder reads: level codes, the x of a basis, or one or more columns of numbers.
Encodable: TypeAlias = Array


@dataclass(frozen=True, eq=False)
class Variable:
    """A factor has `levels`, a basis has a `curve`, and anything else is plain numbers."""

    label: str
    plan: Plan
    suffixes: tuple[str, ...] = ("",)
    curve: Curve | None = None
    levels: tuple[str, ...] | None = None
    ordered: bool = False
    # A smooth is made of other variables, whose values the frame holds in place of its own.
    inputs: tuple["Variable", ...] = ()

    @property
    def stem(self) -> str:
        """What its columns' names start with."""
        return self.label

    @cached_property
    def is_one_number(self) -> bool:
        return self.levels is None and self.curve is None and not self.inputs and self.suffixes == ("",)

    @cached_property
    def bare_column(self) -> str | None:
        """The column of numbers that it is, if the data had nothing else to teach about it."""
        plan = self.plan
        if self.is_one_number and isinstance(plan, Read) and not (plan.missing or plan.clock):
            return plan.name if plan.kind == "number" else None
        return None

    # In a block, each row lies in one cell (a level, or an interval between knots) and has a few raw
    # values there. The model's columns are linear combinations of the raw values.

    @property
    def extent(self) -> tuple[int, int]:
        """How many cells it has, and how many values in each."""
        if self.levels is not None:
            return len(self.levels), 1
        return (1, len(self.suffixes)) if self.curve is None else self.curve.extent

    @property
    def sums_to_one(self) -> bool:
        """Whether each row's raw values sum to one, as a factor's indicators and a spline's do."""
        return self.levels is not None or (self.curve is not None and self.curve.mixing is not None)

    @property
    def is_sparse(self) -> bool:
        """Whether it has cells."""
        return self.sums_to_one

    def mixing(self, coding: Contrast) -> Entries:
        """The matrix from its raw values to its columns. `coding` is a factor's contrast."""
        if self.curve is not None and self.curve.mixing is not None:
            return Entries.of(self.curve.mixing)
        return contrast(coding or "dummy", prod(self.extent))

    def located(self, source_of: Callable[[str], Encodable]) -> tuple[Ints | None, Floats | None]:
        """Some rows' cells and raw values. Plain numbers have no cells, and a factor has no values."""
        source = source_of(self.label)
        if self.levels is not None:
            return source, None
        values = source.astype(np.float64, copy=False)
        return (None, np.atleast_2d(values)) if self.curve is None else self.curve.locate(values)

    def source(self, value: Value) -> Encodable:
        """Check that a value is of this variable's kind, and keep what the encoder reads of it."""
        if isinstance(value, Expansion):
            return value.x
        if self.levels is not None:
            return known_levels(value, self.levels).codes
        numbers = value if isinstance(value, np.ndarray) else numeric(value)
        if (width := len(np.atleast_2d(numbers))) != len(self.suffixes):
            raise DataError(f"the model was fitted with {len(self.suffixes)} columns, but there are {width}")
        return numbers

    def evaluate(self, evaluator: Evaluator) -> Value:
        """The value on new data."""
        if isinstance(self.plan, Constant):
            raise BetahatError(
                f"{self.label} is a list of values for the fit's own rows, so it has none for new data."
            )
        with blaming(self.label):
            return evaluator.value(self.plan)


def describe(
    label: str, plan: Plan, value: Value, used: Mask | None, *, is_grouping: bool = False
) -> tuple[Variable, Encodable]:
    """The variable that a training value makes, in the rows that are `used`. Any labels may name groups."""
    if isinstance(value, Factor):
        present = value if used is None else value[np.flatnonzero(used)]
        levels = present.occurring() if is_grouping else _levels(label, plan, present)
        variable = Variable(label, plan, levels=levels, ordered=value.kind == "ordered")
        return variable, value.with_levels(levels).codes
    if isinstance(value, Expansion):
        return Variable(label, plan, _numbered(value.curve.width), value.curve), value.x
    if isinstance(value, NamedColumns):
        return Variable(label, plan, value.names if len(value.names) > 1 else ("",)), value.columns
    return Variable(label, plan, _numbered(len(value)) if value.ndim == 2 else ("",)), value


def _numbered(width: int) -> tuple[str, ...]:
    return tuple(map(str, range(1, width + 1))) if width > 1 else ("",)


def _levels(label: str, plan: Plan, factor: Factor) -> tuple[str, ...]:
    if factor.kind == "logical":  # R keeps both levels, and a constant one is merely aliased.
        return factor.levels
    levels = factor.occurring()
    if len(levels) == 1:
        raise DataError(
            f"{label} has only one level, {levels[0]!r}, in the rows used, so it has no effect to estimate. "
            "Drop it from the formula."
        )
    is_formatted = any(isinstance(step, Apply) and step.function in _WRITE_TEXT for step in steps(plan))
    if factor.kind == "text" and len(levels) > _FEW_LEVELS and not is_formatted:
        words = [level for level in levels if not is_number(level)]
        if 10 * len(words) <= len(levels):
            others = f" but for {listing(map(repr, words))}. Correct those cells" if words else ". Convert it"
            raise DataError(
                f"{label} is text, yet its {len(levels):,} distinct values are numbers{others}, "
                f"or write factor({label}) if each value is a level."
            )
    return levels


def undefined_rows(evaluator: Evaluator, plan: Plan, value: Value, unusable: Mask) -> Mask:
    """Those of the `unusable` rows that are not merely missing."""
    return unusable & ~(is_na(value) & evaluator.lacks_input(plan))


Variables: TypeAlias = Mapping[str, Variable]
