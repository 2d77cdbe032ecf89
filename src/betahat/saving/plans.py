"""The saved form of a model's variables: their plans, with all that they learned from the data."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from betahat.data.clock import Clock, time_zone
from betahat.data.factor import Factor
from betahat.design.bases import polynomials, splines
from betahat.design.bases.polynomials import Polynomial
from betahat.design.bases.public import Curve
from betahat.design.bases.splines import Spline
from betahat.design.contrasts import CONTRASTS, ContrastMatrix, from_columns
from betahat.design.expressions.learners import (
    Arranged,
    Categorize,
    Contrasted,
    Cut,
    LevelNumbers,
    Standardize,
)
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
VECTOR, MATRIX = array(""), array("", "")
# The inputs of a smooth or a grouping are saved as plain variables, and named there by their labels.
INPUTS = converted(TEXTS, lambda inputs: [one.label for one in inputs], tuple)
_FACTOR_KINDS = ("text", "logical", "factor", "ordered")


def _kind(cls: type, check: Callable[[Any], object] | None = None, /, **fields: Any) -> tuple[type, Codec]:
    """A class and its codec, for `tagged`. `check` raises if what was read could not have been written."""

    def make(**values: Any) -> Any:
        made = cls(**values)
        if check:
            check(made)
        return made

    return cls, record(make, **fields)


def _check_spline(spline: Spline) -> None:
    low, high = spline.boundary
    is_sound = low < high and bool(np.isfinite([high - low, *spline.knots]).all())
    is_sound &= spline.degree == 3 if spline.natural else 0 < spline.degree <= splines.MAX_DEGREE
    require(is_sound and len(spline.knots) <= splines.MAX_KNOTS, "a spline's knots or degree are impossible")


def _check_polynomial(poly: Polynomial) -> None:
    degree = poly.width
    is_whole = (len(poly.centres), len(poly.norms)) in ((0, 0), (degree, degree + 1)) and all(poly.norms)
    require(is_whole and 0 < degree <= polynomials.MAX_DEGREE, "a polynomial's recurrence is incomplete")


def _check_factor(factor: Categorize) -> None:
    levels = len(factor.levels or ())
    require(factor.labels is None or len(factor.labels) == levels, "levels and labels differ in number")


def _check_cut(cut: Cut) -> None:
    intervals = len(cut.breaks) - 1
    require(intervals > 0 and (cut.labels is None or len(cut.labels) == intervals), "a cut lacks breaks")
    require(all(low < high for low, high in pairwise(cut.breaks)), "a cut's breaks are out of order")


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
_CURVES = {
    "spline": _kind(
        Spline, _check_spline, knots=NUMBERS, boundary=NUMBERS, degree=COUNT, intercept=FLAG, natural=FLAG
    ),
    "polynomial": _kind(
        Polynomial, _check_polynomial, degree=("width", COUNT), centres=NUMBERS, norms=NUMBERS
    ),
}
_CURVE = tagged(lambda: _CURVES)
_LEVELS = optional(TEXTS)


def _contrast_matrix(levels: tuple[str, ...], columns: Any, names: tuple[str, ...]) -> ContrastMatrix:
    require(len(columns) == len(names), "contrasts and their names differ in number")
    return from_columns(levels, columns, names)


def contrast_codec(*other_kinds: str) -> Codec:
    """A contrast's name, or its matrix."""
    name = one_of((*CONTRASTS, *other_kinds))
    matrix = record(_contrast_matrix, levels=TEXTS, columns=MATRIX, names=TEXTS)
    return Codec(
        lambda kind: (name if isinstance(kind, str) else matrix).write(kind),
        lambda kind, sizes: (name if isinstance(kind, str) else matrix).read(kind, sizes),
    )


_TRANSFORMS = {
    # These two are kinds of "factor", so they come before it.
    "contrast": _kind(Contrasted, ordered=FLAG, contrast=contrast_codec()),
    "level order": _kind(Arranged, ordered=FLAG, order=TEXTS),
    **_CURVES,
    "scale": _kind(Standardize, centre=NUMBER, scale=NUMBER),
    "factor": _kind(
        Categorize, _check_factor, ordered=FLAG, levels=_LEVELS, labels=_LEVELS, first=optional(TEXT)
    ),
    "time": _kind(Recount, source=optional(_CLOCK), target=_CLOCK),
    "level numbers": _kind(LevelNumbers, levels=_LEVELS),
    "cut": _kind(
        Cut, _check_cut, breaks=NUMBERS, labels=_LEVELS, right=FLAG, include_lowest=FLAG, ordered=FLAG
    ),
}


def _write_numbers(values: Any) -> dict[str, Any]:
    # A float would not hold every long identifier, so integers are written as text.
    if values.dtype.kind in "iu":
        return {"integers": [str(value) for value in values.tolist()]}
    return {"rows": MATRIX.write(values)} if values.ndim == 2 else {"values": VECTOR.write(values)}


def _read_numbers(stored: Any, sizes: Any) -> Any:
    if "integers" in stored:
        integers = [int(text) for text in TEXTS.read(stored["integers"], sizes)]
        return np.array(integers, dtype=np.uint64 if max(integers, default=0) >= 2**63 else np.int64)
    return MATRIX.read(stored["rows"], sizes) if "rows" in stored else VECTOR.read(stored["values"], sizes)


def _check_basis(basis: Expansion) -> None:
    require(size(basis) <= MAX_CONSTANT_VALUES, "a constant is too large")


def _check_columns(matrix: NamedColumns) -> None:
    require(len(matrix.columns) == len(matrix.names), "columns and their names differ in number")


_VALUES: Mapping[str, tuple[type, Codec]] = {
    "numbers": (np.ndarray, Codec(_write_numbers, _read_numbers)),
    "labels": (
        Factor,
        record(_labels, codes=VECTOR, levels=TEXTS, kind=one_of(_FACTOR_KINDS), literal=("is_literal", FLAG)),
    ),
    "columns": _kind(NamedColumns, _check_columns, columns=MATRIX, names=TEXTS),
    "basis": _kind(Expansion, _check_basis, curve=_CURVE, x=VECTOR),
}


def _check_apply(call: Apply) -> None:
    """Allow only a call that a formula could have made."""
    function, arguments, names = call.function, call.arguments, call.names
    require(len(arguments) == len(names) > 0, f"{function} lacks arguments")
    if function == "sum":
        require(set(names) <= {"+", "-"}, "a sum lacks signs")
    elif function != "cbind":
        keywords = [name for name in names if name]
        require(len(set(keywords)) == len(keywords), f"{function} repeats an argument")
        inspect.signature(ROWWISE[function]).bind(*[None] * names.count(""), **dict.fromkeys(keywords))
    # Some argument must read a column, and the constants beside it must be single values.
    by_row = arguments[:1] if function == "%in%" and names[0] == "x" else arguments
    constants = [argument.value for argument in by_row if isinstance(argument, Constant)]
    require(len(constants) < len(by_row), f"{function} reads no column")
    require(all(length(value) == 1 for value in constants), f"{function} has a vector beside a column")


def _check_learned(step: Learned) -> None:
    require(not isinstance(step.argument, Constant), "a learned step reads no column")


def _check_user_call(call: UserCall) -> None:
    require(len(call.arguments) == len(call.names), f"{call.function} lacks arguments")


PLAN: Codec = tagged(lambda: _STEPS)
_PLANS, _COLUMN_KIND = sequence(PLAN), one_of(("number", "date", *_FACTOR_KINDS))
_STEPS: Mapping[str, tuple[type, Codec]] = {
    "column": _kind(Read, name=TEXT, kind=_COLUMN_KIND, missing=TEXTS, clock=optional(_CLOCK)),
    "constant": _kind(Constant, value=tagged(lambda: _VALUES)),
    "function": _kind(
        Apply, _check_apply, function=one_of({*ROWWISE, "cbind", "sum"}), arguments=_PLANS, names=TEXTS
    ),
    "learned": _kind(
        Learned,
        _check_learned,
        transform=tagged(lambda: _TRANSFORMS),
        argument=PLAN,
        text=("argument_text", TEXT),
    ),
    "user function": _kind(
        UserCall,
        _check_user_call,
        function=TEXT,
        arguments=_PLANS,
        names=TEXTS,
        bases=("curves", sequence(_CURVE)),
        rowwise=FLAG,
    ),
}


def _curve_of(plan: Plan) -> Curve | None:
    """The basis that the plan leaves to the encoder."""
    match plan:
        case Learned(Spline() | Polynomial() as curve):
            return curve
        case Apply("(" | "I", (inner,)):
            return _curve_of(inner)
    return None


def _variable(label: str, plan: Any, **fields: Any) -> Variable:
    variable = Variable(label, plan, **fields)
    require(
        variable.curve is None
        or (variable.levels is None and variable.curve.width == len(variable.suffixes)),
        "a basis has the wrong width",
    )
    require(
        isinstance(plan, Constant) or variable.curve == _curve_of(plan), "a variable has two different bases"
    )
    require(variable.suffixes, "a variable has no columns")
    require(
        variable.levels is None or len(set(variable.levels)) == len(variable.levels) > 0,
        "a factor's levels repeat",
    )
    return variable


def _without_rows(variable: Variable) -> Variable:
    """Empty a variable that was typed out as a value for each row: it is data, and cannot predict."""
    return replace(variable, plan=Constant(np.empty(0))) if isinstance(variable.plan, Constant) else variable


VARIABLE = converted(
    record(
        _variable,
        label=TEXT,
        plan=PLAN,
        suffixes=TEXTS,
        basis=("curve", optional(_CURVE)),
        levels=_LEVELS,
        ordered=FLAG,
    ),
    _without_rows,
    lambda variable: variable,
)
