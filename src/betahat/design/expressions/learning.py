"""Evaluate an expression on the training data, and keep what it learns there as a plan."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from betahat.data.clock import Clock
from betahat.data.columns import clock_of
from betahat.data.factor import Factor, logical
from betahat.design.bases.numbers import HeldNumbers, Numbers, finite
from betahat.design.contrasts import Contrast, ContrastMatrix, from_columns, in_full, named_contrast
from betahat.design.expressions.advice import instead_of
from betahat.design.expressions.functions import FORMS, FUNCTIONS, builtin_name, match_arguments
from betahat.design.expressions.learners import (
    LEARNERS,
    Arranged,
    Categorize,
    Contrasted,
    Cut,
    LevelNumbers,
    Training,
    is_ordered,
    transform,
)
from betahat.design.expressions.ordering import SCORES, level_scores
from betahat.design.expressions.plan import (
    Apply,
    Constant,
    Evaluator,
    Learned,
    Plan,
    Read,
    UserCall,
    apply,
    kind_of,
    unknown_column,
)
from betahat.design.expressions.results import (
    CALENDAR,
    LABELLING,
    Result,
    categorized,
    constant,
    in_one_unit,
    on_calendar,
    recounted,
)
from betahat.design.expressions.rowwise import COMPARISONS, OF_CONSTANTS, ROWWISE, column_names
from betahat.design.expressions.text import OF_LABELS
from betahat.design.expressions.times import resulting_clock
from betahat.design.expressions.user import from_python
from betahat.design.expressions.values import (
    Value,
    as_factor,
    call_with,
    column,
    flag,
    is_na,
    is_number,
    length,
    numeric,
    scalar,
    size,
    take,
    width,
)
from betahat.errors import DataError, FormulaError, blaming, listing, row_name, whole_number, worded
from betahat.formula.syntax import (
    EMPTY,
    Call,
    Expression,
    Keyword,
    Name,
    Number,
    Sum,
    Text,
    deparse,
    names_in,
)
from betahat.support.arrays import Floats

# The limit on the values in all of a formula's constants, such as seq(1, 1e6).
MAX_CONSTANT_VALUES = 10_000_000

_KEYWORDS: dict[str, Value] = {
    "TRUE": logical(np.array([True])),
    "FALSE": logical(np.array([False])),
    "NA": logical(np.array([False]), np.array([True])),
}
CONSTANTS: dict[str, Value] = {
    "T": _KEYWORDS["TRUE"],
    "F": _KEYWORDS["FALSE"],
    **dict.fromkeys(["pi", "np.pi"], np.array([np.pi])),
    **dict.fromkeys(["NaN", "np.nan"], np.array([np.nan])),
    "np.inf": np.array([np.inf]),
}


def _word(node: Expression) -> str:
    """An argument that names a function, with or without quotes."""
    return node.value if isinstance(node, Text) else deparse(node)


def present_values(evaluator: Evaluator, plan: Plan, value: Value) -> Floats:
    """A summary skips missing values, but may not pass over undefined ones in silence."""
    if not isinstance(plan, Read | Constant) and (rows := is_na(value) & ~evaluator.lacks_input(plan)).any():
        raise DataError(f"the argument is undefined in {row_name(int(rows.argmax()))}")
    values = column(value)
    return values[~np.isnan(values)] if np.isnan(values.sum()) else values


class _Held(Training):
    def __init__(self, evaluator: Evaluator, result: Result, name: str) -> None:
        self._evaluator, self._plan, self.value, self.name = evaluator, result.plan, result.value, name

    def finite(self) -> Numbers:
        return HeldNumbers(finite(column(self.value)))

    def present(self) -> Numbers:
        return HeldNumbers(present_values(self._evaluator, self._plan, self.value))

    def folded(self, work: Callable[[Value], Any], merge: Callable[[Any, Any], Any] | None) -> Any:
        return work(self.value)

    def with_every_level(self) -> Value:
        return self.value


class Learner(Evaluator):
    """Turns expressions into plans by evaluating them on the training table."""

    is_new = False
    has_all_rows: ClassVar[bool] = True
    _constant_values = 0

    def _make_room(self, values: int) -> None:
        self._constant_values += values
        if self._constant_values > MAX_CONSTANT_VALUES:
            raise FormulaError(
                f"the formula's constants pass the limit of {MAX_CONSTANT_VALUES:,} values. "
                + worded("Give long vectors through env=", "Long vectors need Python")
            )

    def learn(self, node: Expression, *, setting: bool = False) -> Result:
        """`setting` marks an argument such as knots, where an array from `env` is never a column."""
        match node:
            case Name(name):
                return self._name(name, setting)
            case Number(value):
                return constant(np.array([value]))
            case Text(text):
                return constant(Factor(np.zeros(1, np.intp), (text,), "text", is_literal=True))
            case Keyword(word):
                if word not in _KEYWORDS:
                    raise FormulaError(f"{word} is not a value")
                return constant(_KEYWORDS[word])
        with blaming(deparse(node)):
            if isinstance(node, Sum):
                return self._sum([self.learn(part, setting=setting) for part in node.parts], node.signs)
            return self._call(node, setting)

    def _sum(self, parts: Sequence[Result], signs: Sequence[str]) -> Result:
        if not any(part.clock for part in parts):
            return self._rowwise("sum", parts, signs)
        # A step at a time, since the unit may change on the way.
        total = parts[0]
        for sign, part in zip(signs[1:], parts[1:], strict=True):
            total = self._rowwise(sign, in_one_unit(sign, [total, part], ("x", "y")), ("x", "y"))
        return total

    def _name(self, name: str, setting: bool) -> Result:
        if name in self.table or (name in self.env and not callable(self.env[name])):
            value, clock = self._column(name), self._clock(name)
            is_column = name in self.table or (
                length(value) == self.table.height > 1 and self.has_all_rows and not setting
            )
            if clock:
                if clock.is_moment and not self._has_time_of_day(name, clock):
                    clock = clock.as_dates()
                value = clock.counted(column(value))
            kind = "date" if clock and clock.is_moment else kind_of(value)
            missing = self.table.declared_missing if name in self.table else ()
            return Result(Read(name, kind, missing, clock) if is_column else Constant(value), value, clock)
        if name in CONSTANTS:
            return constant(CONSTANTS[name])
        raise unknown_column(name, self.table)

    def _has_time_of_day(self, name: str, clock: Clock) -> bool:
        return clock.has_time_of_day(column(self._column(name)))

    def _column(self, name: str) -> Value:
        return (
            self.table.column(name) if name in self.table else from_python(self.env[name], f"env[{name!r}]")
        )

    def _clock(self, name: str) -> Clock | None:
        if name in self.table:
            return self.table.clock(name)
        value = self._column(name)
        is_one_column = isinstance(value, np.ndarray) and value.ndim == 1
        return clock_of(self.env[name]) if is_one_column else None

    def _call(self, node: Call, setting: bool) -> Result:
        if callable(self.env.get(node.function)):
            return self._user(node)
        function = builtin_name(node.function)
        if function == "cbind" and node.arguments:
            pairs = zip(node.names, node.arguments, strict=True)
            names = [
                name or (argument.name if isinstance(argument, Name) else "") for name, argument in pairs
            ]
            return self._rowwise(function, [self.learn(argument) for argument in node.arguments], names)
        if function not in FUNCTIONS:
            raise FormulaError(
                f"There is no function named {node.function!r}."
                f"{instead_of(function, [*FUNCTIONS, *self.env])} "
                + worded(
                    f"A function of your own goes in env={{{node.function!r}: function}}.",
                    "Your own functions need Python.",
                )
            )
        if function == "[":
            return self._indexed(node.arguments, setting)
        if function == "polym" or (function == "poly" and self._has_several_variables(node)):
            return self._polym(match_arguments("polym", node))
        matched = match_arguments(function, node)
        if function in FORMS:
            return (self._contrasted if function == "C" else self._reordered)(dict(matched))
        names = [name for name, _ in matched]
        has_settings = function in LEARNERS or function in ("%in%", "quantile", *CALENDAR)
        results = [
            self.learn(argument, setting=setting or function in OF_CONSTANTS or (has_settings and place > 0))
            for place, (_, argument) in enumerate(matched)
        ]
        fixed = 0 if function in OF_CONSTANTS else 1 if has_settings else len(results)
        for (_, argument), result in zip(matched[fixed:], results[fixed:], strict=True):
            if not isinstance(result.plan, Constant):
                raise FormulaError(f"{deparse(argument)} must be a constant, not a column")
        if function in CALENDAR:
            result = self._rowwise(function, [on_calendar(function, results, names), *results[1:]], names)
            return result._replace(clock=Clock("date") if function == "as.Date" else None)
        if any(result.clock for result in results):
            results = list(in_one_unit(function, results, names))
            if function in LABELLING:
                results = [self._labelled(result) for result in results]
        elif function in (*COMPARISONS, "%in%"):
            _refuse_words_beside_numbers(results)
        if function in OF_LABELS:
            results = [
                categorized(result, Categorize(ordered=False))
                if name in ("", "x") and not isinstance(result.value, Factor)
                else result
                for name, result in zip(names, results, strict=True)
            ]
        if function in ROWWISE:
            return self._rowwise(function, results, names)
        given = [
            (name, self.training(result, deparse(argument)))
            if function not in OF_CONSTANTS and name in ("", "x")
            else (name, result.value)
            for (name, argument), result in zip(matched, results, strict=True)
        ]
        if function == "c":
            self._make_room(sum(size(result.value) for result in results))
        found = call_with(FUNCTIONS[function], given)
        if isinstance(found, Cut) and (clock := results[1].clock) and clock.is_moment:
            # As in R, an interval of dates includes its start, and is named after it.
            starts = tuple(map(clock.text, clock.days(np.array(found.breaks[:-1]))))
            named = found.labels if "labels_" in names else starts
            found = replace(found, labels=named, right=found.right and "right" in names)
        if function in LEARNERS:
            (plan, x, _), text = results[0], deparse(matched[0][1])
            value = transform(found, x, text)
            if not isinstance(plan, Constant):
                result = Result(Learned(found, plan, text), value)
                return self._rowwise("trunc", [result], ["x"]) if function == "as.integer" else result
            found = np.trunc(numeric(value)) if function == "as.integer" else value
        if function != "c":
            self._make_room(size(found))
        return constant(found, resulting_clock(function, [result.clock for result in results]))

    def _setting(self, node: Expression) -> Value:
        result = self.learn(node, setting=True)
        if not isinstance(result.plan, Constant):
            raise FormulaError(f"{deparse(node)} must be a constant, not a column")
        return result.value

    def _whole(self, given: Mapping[str, Expression], name: str) -> int | None:
        return whole_number(name, scalar(self._setting(given[name]), name)) if name in given else None

    def _indexed(self, arguments: Sequence[Expression], setting: bool) -> Result:
        """x[, j] for columns of a matrix, and k[j] for entries of a constant."""
        x, index = self.learn(arguments[0], setting=setting), arguments[1:]
        is_entry = len(index) == 1 and isinstance(x.plan, Constant) and width(x.value) == 1
        if not (is_entry or index[:-1] == (EMPTY,)) or index[-1] == EMPTY:
            raise FormulaError("brackets take columns, as in scale(x)[, 1]. Rows are chosen by subset")
        places, count = self._setting(index[-1]), length(x.value) if is_entry else width(x.value)
        every = np.arange(1.0, count + 1)
        if isinstance(places, Factor) or not np.isin(np.abs(chosen := column(places)), every).all():
            raise DataError(f"the places are numbered from 1 to {count}")
        chosen = np.setdiff1d(every, -chosen) if (chosen < 0).all() else chosen
        if not len(chosen) or (chosen < 0).any():
            raise DataError("the places must be all positive or all negative, and leave something")
        if is_entry:
            return constant(take(x.value, chosen.astype(np.intp) - 1), x.clock)
        return self._rowwise("[", [x, *map(constant, chosen[:, None])], [""] * (len(chosen) + 1))

    def _has_several_variables(self, node: Call) -> bool:
        """In poly(x, 2), the second argument is the degree."""
        unnamed = [argument for name, argument in zip(node.names, node.arguments, strict=True) if not name]
        has_degree = any(name and "degree".startswith(name) for name in node.names)
        reads_column = any(name in self.table for other in unnamed[1:] for name in names_in(other))
        return len(unnamed) > 1 and (has_degree or reads_column)

    def _polym(self, matched: Sequence[tuple[str, Expression]]) -> Result:
        settings, bases = {name: argument for name, argument in matched if name}, []
        for name, argument in matched:
            if not name and isinstance(argument, Number):
                raise FormulaError(f"with several variables, write degree = {deparse(argument)}")
            if not name:
                bases.append(
                    self._call(Call("stats::poly", (argument, *settings.values()), ("x", *settings)), False)
                )
        return self._rowwise("poly products", bases, [""] * len(bases))

    def _factor(self, x: Expression, levels: Expression | None = None) -> tuple[Result, tuple[str, ...]]:
        """A factor, and those of its levels that occur."""
        result = self._call(Call("base::factor", (x, levels or Keyword("NULL")), ("x", "levels")), False)
        return result, as_factor(self.training(result, deparse(x)).with_every_level()).occurring()

    def _contrasted(self, given: Mapping[str, Expression]) -> Result:
        x, levels = self._factor(given["object"], given.get("levels"))
        node, base, kept = given.get("contr"), self._whole(given, "base"), self._whole(given, "how_many")
        contrast: Contrast
        if node is None:
            is_plain = base is not None or kept is None or not is_ordered(x.value)
            contrast = named_contrast("treatment" if is_plain else "poly", levels, base)
        elif isinstance(node, Text) or (isinstance(node, Name) and node.name not in self.env):
            contrast = named_contrast(_word(node), levels, base)
        elif base is not None:
            raise FormulaError("base is for treatment contrasts, as in C(g, base = 2)")
        elif isinstance(node, Call) and builtin_name(node.function).startswith("contr."):
            contrast = self._numbered_contrast(node, levels)
        else:
            matrix = self._setting(node)
            contrast = from_columns(levels, np.atleast_2d(numeric(matrix)), column_names(matrix))
        if kept is not None or isinstance(contrast, ContrastMatrix):
            contrast = in_full(contrast, levels).resized(kept or len(levels) - 1)
        return categorized(x, Contrasted(is_ordered(x.value), contrast=contrast))

    def _numbered_contrast(self, node: Call, levels: tuple[str, ...]) -> Contrast:
        """A call such as contr.treatment(3, base = 2), which names its columns by number."""
        given = {
            name or place: value
            for name, place, value in zip(node.names, ("n", "base"), node.arguments, strict=False)
        }
        if (
            len(given) < len(node.arguments)
            or not set(given) <= {"n", "base"}
            or self._whole(given, "n") != len(levels)
        ):
            raise FormulaError(f"write {node.function}({len(levels)}), with the number of levels")
        numbers = tuple(map(str, range(1, len(levels) + 1)))
        contrast = named_contrast(builtin_name(node.function), numbers, self._whole(given, "base"))
        return replace(in_full(contrast, numbers), levels=levels)

    def _reordered(self, given: Mapping[str, Expression]) -> Result:
        if (summary := _word(given.get("fun", Name("mean")))) not in SCORES:
            raise FormulaError(f"FUN must be one of {listing(SCORES)}")
        x, levels = self._factor(given["x"])
        flags = {
            name: flag(self._setting(given[name]), name)
            for name in ("na_rm", "order", "decreasing")
            if name in given
        }
        places = categorized(x, LevelNumbers(levels))
        by = places if summary == "length" else self.learn(given["by"])
        column(by.value)  # A matrix is refused.
        pairs = self.training(self._rowwise("cbind", [places, by], ["", ""]), "")
        scores = level_scores(pairs, len(levels), summary, skip_missing=flags.get("na_rm", False))
        ranks = np.argsort(-scores if flags.get("decreasing") else scores, kind="stable")
        order = tuple(levels[rank] for rank in ranks)
        return categorized(x, Arranged(flags.get("order", is_ordered(x.value)), order=order))

    def _labelled(self, result: Result) -> Result:
        """Dates and times of day as the text that names their levels."""
        if result.clock and result.clock.is_moment:
            return self._rowwise("format.Date", [recounted(result, result.clock.as_dates())], [""])
        return self._rowwise("format.hms", [result], [""]) if result.clock == Clock("time") else result

    def training(self, result: Result, name: str) -> Training:
        return _Held(self, result, name)

    def _rowwise(self, function: str, results: Sequence[Result], names: Sequence[str]) -> Result:
        if function in COMPARISONS and function not in ("==", "!="):
            results = self._by_level_order(results)
        plans, values, clocks = zip(*results, strict=True)
        is_constant = all(isinstance(plan, Constant) for plan in plans)
        lengths = {length(value) for plan, value, _ in results if isinstance(plan, Constant)} - {1}
        if function != "%in%" and len(lengths) > is_constant:
            raise DataError(
                f"a vector of {max(lengths)} values cannot be recycled along the others. "
                "To test for one of several values, use %in%"
            )
        if is_constant:
            widths = [width(value) for value in values]
            self._make_room((sum(widths) if function == "cbind" else max(widths)) * max(map(length, values)))
        value = apply(function, values, names)
        plan = Constant(value) if is_constant else Apply(function, plans, tuple(names))
        return Result(plan, value, resulting_clock(function, clocks))

    def _by_level_order(self, results: Sequence[Result]) -> Sequence[Result]:
        """Compare an ordered factor by its levels' places, which new data may not carry."""
        for result in results:
            if isinstance(result.value, Factor) and result.value.kind == "ordered":
                places = LevelNumbers(as_factor(self.training(result, "").with_every_level()).levels)
                return [
                    constant(places(side))
                    if isinstance(plan, Constant)
                    else Result(Learned(places, plan, ""), places(side))
                    for plan, side, _ in results
                ]
        return results

    def _user(self, node: Call) -> Result:
        results = [self.learn(argument) for argument in node.arguments]
        plan = UserCall(
            node.function, tuple(result.plan for result in results), node.names, (), rowwise=False
        )
        function = self.user_function(plan, [result.value for result in results])
        value, curves = function.run(None)
        if length(value) != self.table.height or all(isinstance(step, Constant) for step in plan.arguments):
            # Anything but a value for each row is a summary, such as a choice of knots.
            return constant(value)
        return Result(replace(plan, curves=curves, rowwise=function.is_rowwise(value, curves)), value)


def _refuse_words_beside_numbers(results: Sequence[Result]) -> None:
    """Plain numbers have no unit, so a quoted date cannot be placed among them."""
    texts = [value for _, value, _ in results if isinstance(value, Factor)]
    if (
        len(texts) == 1
        and texts[0].is_literal
        and (words := [w for w in texts[0].levels if not is_number(w)])
    ):
        raise DataError(f"{words[0]!r} is not a number, and what it is compared with is no date or time")
