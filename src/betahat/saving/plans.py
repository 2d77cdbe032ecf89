"""How a model's variables are computed, with all that they learned from the data."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from betahat.data.clock import Clock, time_zone
from betahat.data.factor import Factor
from betahat.design.bases import polynomials, splines
from betahat.design.bases.polynomials import Polynomial
from betahat.design.bases.public import Curve
from betahat.design.bases.splines import Spline
from betahat.design.expressions.learners import Categorize, Cut, LevelNumbers, Standardize
from betahat.design.expressions.learning import MAX_CONSTANT_VALUES
from betahat.design.expressions.plan import Apply, Constant, Learned, Plan, Read, UserCall
from betahat.design.expressions.rowwise import ROWWISE
from betahat.design.expressions.times import Recount
from betahat.design.expressions.values import Expansion, NamedColumns, length, size
from betahat.design.variables import Variable
from betahat.saving.codec import (
    COUNT,
    FLAG,
    NUMBER,
    TEXT,
    Codec,
    array,
    converted,
    one_of,
    optional,
    record,
    require,
    sequence,
    tagged,
)

TEXTS, NUMBERS = sequence(TEXT), sequence(NUMBER)
_FACTOR_KINDS = ("text", "logical", "factor", "ordered")


def _spline(**fields: Any) -> Spline:
    spline = Spline(**fields)
    low, high = spline.boundary
    is_sound = (
        low < high
        and np.isfinite([high - low, *spline.knots]).all()
        and len(spline.knots) <= splines.MAX_KNOTS
    )
    is_sound &= spline.degree == 3 if spline.natural else 0 < spline.degree <= splines.MAX_DEGREE
    require(is_sound, "a spline's knots or degree are impossible")
    return spline


def _polynomial(**fields: Any) -> Polynomial:
    own = Polynomial(**fields)
    is_whole = (len(own.centres), len(own.norms)) in ((0, 0), (own.width, own.width + 1)) and all(own.norms)
    require(is_whole and 0 < own.width <= polynomials.MAX_DEGREE, "a polynomial's recurrence is incomplete")
    return own


def _categorize(**fields: Any) -> Categorize:
    own = Categorize(**fields)
    require(
        own.labels is None or len(own.labels) == len(own.levels or ()), "levels and labels differ in number"
    )
    return own


def _cut(**fields: Any) -> Cut:
    own = Cut(**fields)
    intervals = len(own.breaks) - 1
    require(intervals > 0 and (own.labels is None or len(own.labels) == intervals), "a cut lacks breaks")
    require(all(low < high for low, high in pairwise(own.breaks)), "a cut's breaks are out of order")
    return own


def _labels(codes: Any, **fields: Any) -> Factor:
    require(np.isin(codes, np.arange(-1, len(fields["levels"]))).all(), "a label has no level")
    return Factor(codes.astype(np.intp), **fields)


def _clock(**fields: Any) -> Clock:
    if (clock := Clock(**fields)).zone is not None:
        time_zone(clock.zone)
    return clock


_CLOCK = record(
    _clock, kind=one_of(("date", "timestamp", "time", "days", "seconds", "any")), zone=optional(TEXT)
)
_CURVES: Mapping[str, tuple[type, Codec]] = {
    "spline": (
        Spline,
        record(_spline, knots=NUMBERS, boundary=NUMBERS, degree=COUNT, intercept=FLAG, natural=FLAG),
    ),
    "polynomial": (Polynomial, record(_polynomial, degree=("width", COUNT), centres=NUMBERS, norms=NUMBERS)),
}
_CURVE = tagged(lambda: _CURVES)
_TRANSFORMS: Mapping[str, tuple[type, Codec]] = {
    **_CURVES,
    "scale": (Standardize, record(Standardize, centre=NUMBER, scale=NUMBER)),
    "factor": (
        Categorize,
        record(
            _categorize, ordered=FLAG, levels=optional(TEXTS), labels=optional(TEXTS), first=optional(TEXT)
        ),
    ),
    "time": (Recount, record(Recount, source=optional(_CLOCK), target=_CLOCK)),
    "level numbers": (LevelNumbers, record(LevelNumbers, levels=optional(TEXTS))),
    "cut": (
        Cut,
        record(_cut, breaks=NUMBERS, labels=optional(TEXTS), right=FLAG, include_lowest=FLAG, ordered=FLAG),
    ),
}


def _write_numbers(values: Any) -> dict[str, Any]:
    # A float would not hold every long identifier, so integers are written as text.
    if values.dtype.kind in "iu":
        return {"integers": [str(value) for value in values.tolist()]}
    return {"rows": array("", "").write(values)} if values.ndim == 2 else {"values": array("").write(values)}


def _read_numbers(stored: Any, sizes: Any) -> Any:
    if "integers" in stored:
        integers = [int(text) for text in TEXTS.read(stored["integers"], sizes)]
        return np.array(integers, dtype=np.uint64 if max(integers, default=0) >= 2**63 else np.int64)
    return (
        array("", "").read(stored["rows"], sizes)
        if "rows" in stored
        else array("").read(stored["values"], sizes)
    )


def _basis(curve: Curve, x: Any) -> Expansion:
    require(size(own := Expansion(curve, x)) <= MAX_CONSTANT_VALUES, "a constant is too large")
    return own


def _columns(columns: Any, names: tuple[str, ...]) -> NamedColumns:
    require(len(columns) == len(names), "columns and their names differ in number")
    return NamedColumns(columns, names)


_VALUES: Mapping[str, tuple[type, Codec]] = {
    "numbers": (np.ndarray, Codec(_write_numbers, _read_numbers)),
    "labels": (
        Factor,
        record(
            _labels, codes=array(""), levels=TEXTS, kind=one_of(_FACTOR_KINDS), literal=("is_literal", FLAG)
        ),
    ),
    "columns": (NamedColumns, record(_columns, columns=array("", ""), names=TEXTS)),
    "basis": (Expansion, record(_basis, curve=_CURVE, x=array(""))),
}


def _apply(function: str, arguments: tuple[Plan, ...], names: tuple[str, ...]) -> Apply:
    """Only a call that a formula could have made."""
    require(len(arguments) == len(names) > 0, f"{function} lacks arguments")
    if function == "sum":
        require(set(names) <= {"+", "-"}, "a sum lacks signs")
    elif function != "cbind":
        keywords = [name for name in names if name]
        require(len(set(keywords)) == len(keywords), f"{function} repeats an argument")
        inspect.signature(ROWWISE[function]).bind(*[None] * names.count(""), **dict.fromkeys(keywords))
    # A value for each row comes from a column, and stands beside single values only.
    by_row = arguments[:1] if function == "%in%" and names[0] == "x" else arguments
    constants = [own.value for own in by_row if isinstance(own, Constant)]
    require(len(constants) < len(by_row), f"{function} reads no column")
    require(all(length(own) == 1 for own in constants), f"{function} has a vector beside a column")
    return Apply(function, arguments, names)


def _learned(**fields: Any) -> Learned:
    require(not isinstance(fields["argument"], Constant), "a learned step reads no column")
    return Learned(**fields)


def _user_call(**fields: Any) -> UserCall:
    own = UserCall(**fields)
    require(len(own.arguments) == len(own.names), f"{own.function} lacks arguments")
    return own


@cache
def _steps() -> Mapping[str, tuple[type, Codec]]:
    plans, builtin = sequence(PLAN), one_of({*ROWWISE, "cbind", "sum"})
    return {
        "column": (
            Read,
            record(
                Read,
                name=TEXT,
                kind=one_of(("number", "date", *_FACTOR_KINDS)),
                missing=TEXTS,
                clock=optional(_CLOCK),
            ),
        ),
        "constant": (Constant, record(Constant, value=tagged(lambda: _VALUES))),
        "function": (Apply, record(_apply, function=builtin, arguments=plans, names=TEXTS)),
        "learned": (
            Learned,
            record(
                _learned, transform=tagged(lambda: _TRANSFORMS), argument=PLAN, text=("argument_text", TEXT)
            ),
        ),
        "user function": (
            UserCall,
            record(
                _user_call,
                function=TEXT,
                arguments=plans,
                names=TEXTS,
                bases=("curves", sequence(_CURVE)),
                rowwise=FLAG,
            ),
        ),
    }


PLAN = tagged(_steps)


def _curve_of(plan: Plan) -> Curve | None:
    """The basis that the plan leaves to the encoder."""
    match plan:
        case Learned(Spline() | Polynomial() as curve):
            return curve
        case Apply("(" | "I", (inner,)):
            return _curve_of(inner)
    return None


def _variable(label: str, plan: Any, **fields: Any) -> Variable:
    own = Variable(label, plan, **fields)
    require(
        own.curve is None or (own.levels is None and own.curve.width == len(own.suffixes)),
        "a basis has the wrong width",
    )
    require(isinstance(plan, Constant) or own.curve == _curve_of(plan), "a variable has two different bases")
    require(own.suffixes, "a variable has no columns")
    require(own.levels is None or len(set(own.levels)) == len(own.levels) > 0, "a factor's levels repeat")
    return own


def _without_rows(variable: Variable) -> Variable:
    """A variable that is a list of values for the fit's own rows predicts nothing, and they are data."""
    return replace(variable, plan=Constant(np.empty(0))) if isinstance(variable.plan, Constant) else variable


VARIABLE = converted(
    record(
        _variable,
        label=TEXT,
        plan=PLAN,
        suffixes=TEXTS,
        basis=("curve", optional(_CURVE)),
        levels=optional(TEXTS),
        ordered=FLAG,
    ),
    _without_rows,
    lambda variable: variable,
)
