"""Whether two fits may be compared by a test: the same rows, and one column space within the other."""

import operator
from collections.abc import Sequence

import numpy as np

from betahat.design.design import Coded
from betahat.design.model import Model
from betahat.design.streams.stream import Stream
from betahat.design.variables import Variable
from betahat.errors import BetahatError
from betahat.estimation.least_squares import Solution, least_squares
from betahat.inference.requirements import has_smooths
from betahat.models.fit import Fit
from betahat.models.parametric import ParametricFit
from betahat.support.arrays import Floats

# A test vector counts as inside a column space if no more than this share of it lies outside.
_OUTSIDE = 1e-6


def _family(fit: Fit) -> str:
    return f"{fit.family_instance.label} with the {fit.family_instance.link.name} link"


def require_same_family(one: Fit, other: Fit) -> None:
    if _family(one) != _family(other):
        raise BetahatError(
            f"The models are not nested: one is {_family(one)}, and the other {_family(other)}."
        )


def _agree(one: Floats | None, other: Floats | None, absent: float) -> bool:
    one, other = (np.array(absent) if values is None else values for values in (one, other))
    return np.array_equal(one, other) or bool(np.allclose(one, other, rtol=1e-12, atol=0))


def reading_both(one: Model, other: Model) -> Model:
    """`one`, in each part of which `other` can be evaluated too."""
    if not (isinstance(one.data, Stream) and isinstance(other.data, Stream)):
        _ = one.frame, other.frame
        return one
    if one.data.source.identity != other.data.source.identity:
        raise BetahatError(
            "The models were fitted to different streamed data, or to different lazy tables of it. "
            "Give both the same one."
        )
    return one.reading(*other.data.names)


def require_same_rows(one: Fit, other: Fit) -> None:
    advice = "Fit them to the same rows: first drop those that lack any value that either uses."
    if one.nobs != other.nobs:
        raise BetahatError(
            f"The models were fitted to different rows, {one.nobs} and {other.nobs} of them. {advice}"
        )

    def check(part: Model) -> None:
        first, second = one.response.on(part), other.response.on(other.model.in_part(part.frame.table))
        ones, others = first.model.frame, second.model.frame
        if ones.table.height == others.table.height and not np.array_equal(ones.rows, others.rows):  # type: ignore[arg-type]
            raise BetahatError(
                f"The models were fitted to different rows, although {one.nobs} each. {advice}"
            )
        if not _agree(first.y, second.y, 0.0):
            labels = " and ".join(fit.formula.partition(" ~")[0] for fit in (one, other))
            raise BetahatError(
                f"The models' responses, {labels}, have different values, or were fitted to different rows."
            )
        if not _agree(first.weights, second.weights, 1.0):
            raise BetahatError("The models have different weights, so their deviances cannot be compared.")

    reading_both(one.model, other.model).over(check, lambda *_: None)


def require_comparable(small: ParametricFit, large: ParametricFit) -> None:
    require_same_family(small, large)
    if small.likelihood_name != large.likelihood_name:
        raise BetahatError(
            f"One fit maximises {small.likelihood_name} and another {large.likelihood_name}, "
            "so no test compares them. Fit them in the same way."
        )
    require_same_rows(small, large)
    require_nested(small, large)


def require_nested(small: ParametricFit, large: ParametricFit) -> None:
    inner, outer = small.model.design.terms, large.model.design.terms
    if set(map(frozenset, inner.absorbed)) != set(map(frozenset, outer.absorbed)):
        raise BetahatError(
            "The models must have the same absorbed effects. To test some groups' effects, write them "
            "before the bar, as in + factor(firm)."
        )
    if inner.has_bars or outer.has_bars:
        if not repeats(large.model, small.model):
            raise BetahatError("For a Wald test, the smaller model's terms must be among the larger one's.")
        return
    if small.structure is not None and large.structure is not None:
        # A smooth's label does not settle its columns.
        is_repeated = not (has_smooths(small) or has_smooths(large)) and repeats(large.model, small.model)
        is_nested = is_repeated or _spans(large.model, small.model, small.structure)
    else:  # Between nonlinear models, only what nesting implies can be checked.
        gain = small.deviance - large.deviance
        is_nested = abs(gain) <= 1e-8 * small.deviance or (gain > 0 and small.df_residual > large.df_residual)
    if not is_nested:
        raise BetahatError(
            f"The models are not nested: {large.formula} cannot reproduce every fit of {small.formula}, "
            "so no test compares them. Compare their aic instead."
        )


def repeats(large: Model, small: Model) -> bool:
    """Whether the large model has each of the small one's columns, or a curve in it. That spares a pass."""

    def columns(term: Sequence[Coded]) -> frozenset[object]:
        return frozenset((member.variable.label, member.contrast) for member in term)

    def has_same_values(variable: Variable, label: str) -> bool:
        return np.array_equal(small.frame.sources[variable.label], large.frame.sources[label])

    def is_repeated(variable: Variable) -> bool:
        other = one.variables.get(variable.label)
        is_alike = other is not None and (variable.curve, variable.levels) == (other.curve, other.levels)
        return is_alike and has_same_values(variable, variable.label)

    def is_line_of_curve(term: Sequence[Coded]) -> bool:
        """With the intercept, every polynomial and every spline holds a straight line."""
        variable = term[0].variable
        is_number = len(term) == 1 and variable.curve is None and variable.levels is None
        if not (is_number and one.terms.intercept):
            return False
        alone = (other[0].variable for other in one.coded if len(other) == 1)
        return any(other.curve and has_same_values(variable, other.label) for other in alone)

    one, other = large.design, small.design
    if one.picks or one.terms.offsets != other.terms.offsets:
        return False
    if large.is_streamed or small.is_streamed:  # The same formula in the same source has the same values.
        return not large.inputs.env and set(other.names) <= set(one.names)
    present = set(map(columns, one.coded))
    rest = [term for term in other.coded if columns(term) in present or not is_line_of_curve(term)]
    labels = {member.variable.label for term in rest for member in term}
    labels.update(other.terms.offsets, other.terms.groupings)
    return (
        one.terms.intercept >= other.terms.intercept
        and present.issuperset(map(columns, rest))
        and all(is_repeated(other.variables[label]) for label in labels)
    )


def _spans(large: Model, smaller: Model, solution: Solution) -> bool:
    """Regress a random vector of the small model's column space on the large model's columns."""
    model = reading_both(large, smaller)
    # Random coefficients of orthonormal columns give every direction the same chance to show.
    random = np.random.default_rng(0).normal(size=smaller.design.width)
    direction = solution.decomposition.inverse[:, :-1] @ random

    def vectors(part: Model) -> Floats:
        """The random vector, what the small model's offset has beyond the large one's, and that offset."""
        inner = smaller.in_part(part.frame.table)
        vector = inner.by_row(lambda rows: solution.basis.convert(inner.block(rows)).dot(direction))
        one, other = inner.frame.full_offset, part.frame.full_offset
        return np.array([vector, one - other, one])

    found, mixture = model.remembered(vectors), np.array([1.0, 0.0, 0.0])
    if smaller.design.terms.offsets or model.design.terms.offsets:
        size, shift, offset = np.sqrt(model.over(lambda part: np.sum(found(part) ** 2, axis=1), operator.add))
        mixture[1] = (size or 1.0) / shift if shift > 1e-12 * offset else 0.0
    solved = least_squares(model, lambda part: (mixture @ found(part), None))
    last = solved.decomposition.triangle.factor[:, -1]
    return bool(abs(last[-1]) <= _OUTSIDE * np.linalg.norm(last))
