"""Wald tests of linear hypotheses about the coefficients."""

import re
from typing import Any

import numpy as np

from betahat.data.results import DataFrame, make_table
from betahat.design.labels import matching, spacing_pattern
from betahat.errors import BetahatError, FormulaError, did_you_mean, listing
from betahat.estimation.estimates import joint_test, wald_distance
from betahat.formula.parser import parse_expression
from betahat.formula.syntax import Call, Expression, Name, Number, Sum, deparse
from betahat.inference.marginal.quantities import Solutions
from betahat.inference.requirements import has_smooths, is_aliased, require_coefficients
from betahat.models.fit import Fit
from betahat.models.parametric import ParametricFit
from betahat.support.arrays import Floats
from betahat.support.calls import public

_LOW_RANK = "The covariance has too low a rank for so many hypotheses: there are too few clusters."


@public
def wald(fit: Fit, *hypotheses: str) -> DataFrame:
    """Test linear hypotheses about the coefficients jointly, with the fit's covariance.

    Args:
        fit: A fit with coefficients.
        *hypotheses: Equations such as "x1 = x2" or "2 * x1 + x3 = 1". Without "=", one is "= 0". A term's
            label says that all its coefficients are zero.

    Returns:
        One row with `df statistic p_value`. The statistic is F, or chi-square where the dispersion is fixed.
        An `lmer` adds Satterthwaite's `df_denominator`.

    >>> fit = bh.lm("Life.Exp ~ Murder + Frost", bh.datasets.load("states"))
    >>> bh.wald(fit, "Murder = 50 * Frost")["p_value"].round(2).item()
    0.74
    """
    fit = require_coefficients(fit, "wald")
    if not hypotheses or not all(isinstance(hypothesis, str) for hypothesis in hypotheses):
        raise BetahatError(
            'wald needs one or more hypotheses as strings, as in wald(fit, "x1 = x2", "x3 = 0").'
        )
    found = _of_large_factor(fit, hypotheses)
    figures = _figures(fit, *found) if found else _in_general(fit, hypotheses)
    return make_table(fit.model.library, {name: np.array([value]) for name, value in figures.items()})


def _figures(fit: ParametricFit, df: int, chi_square: float) -> dict[str, Any]:
    statistic, p_value = fit.estimates.joint_test(chi_square, df)
    return {"df": df, "statistic": statistic, "p_value": p_value}


def tested(fit: ParametricFit, weights: Floats, departure: Floats) -> dict[str, Any]:
    """The figures of the test, with arguments as for `chi_square_of`."""
    estimates, df, chi_square = fit.estimates, len(weights), chi_square_of(fit, weights, departure)
    if estimates.find_df is None:
        return _figures(fit, df, chi_square)
    denominator = estimates.joint_df(estimates.working_gradients(weights))
    statistic, p_value = joint_test(chi_square, df, denominator)
    return {"df": df, "df_denominator": denominator, "statistic": statistic, "p_value": p_value}


def _of_large_factor(fit: ParametricFit, hypotheses: tuple[str, ...]) -> tuple[int, float] | None:
    """The test of whole terms, if that is what is asked, without a restriction for each level."""
    terms = fit.model.design.term_columns
    labels = [matching(_without_zero(hypothesis), terms) for hypothesis in hypotheses]
    is_terms = len(set(labels) & set(terms)) == len(labels) and not set(labels) <= set(fit.coef)
    if not (is_terms and fit.predictor.low_rank and np.isfinite(fit.estimates.std_errors).all()):
        return None
    tested = np.concatenate([terms[label] for label in labels])
    df, chi_square = fit.effects.beyond(np.setdiff1d(fit.owners, tested))
    if np.isnan(chi_square):
        raise BetahatError(_LOW_RANK)
    return df, chi_square


def _without_zero(hypothesis: str) -> str:
    return re.sub(r"\s*==?\s*0$", "", hypothesis.strip())


def _in_general(fit: ParametricFit, hypotheses: tuple[str, ...]) -> dict[str, Any]:
    rows = np.vstack([_restrictions(fit, hypothesis) for hypothesis in hypotheses])
    weights, constants = rows[:, :-1], rows[:, -1]
    solutions = Solutions.of(fit, used := np.asarray(weights.any(axis=0)))
    if not (np.isfinite((estimates := solutions.one)[used]).all() and solutions.determine(weights)):
        unknown = np.flatnonzero(used & ~np.isfinite(np.asarray(fit.coef)))
        names = listing(list(fit.coef)[column] for column in unknown)
        raise BetahatError(f"The hypothesis depends on {names}, for which there is no finite estimate.")
    if np.linalg.matrix_rank(weights / np.linalg.norm(weights, axis=1, keepdims=True)) < len(weights):
        raise BetahatError(
            "The hypotheses repeat or contradict each other. Drop those that follow from the rest."
        )

    with np.errstate(over="ignore", invalid="ignore"):  # A hypothesis may lie any distance away.
        return tested(fit, weights, weights[:, used] @ estimates[used] + constants)


def chi_square_of(fit: ParametricFit, weights: Floats, departure: Floats) -> float:
    """For rows of weights on the coefficients, whose sums depart so far from the hypothesis."""
    # Orthonormal restrictions on the working columns keep an ill-conditioned model's test accurate.
    directions, triangle = np.linalg.qr(fit.estimates.working_gradients(weights).T)
    departure = np.linalg.solve(triangle.T, departure)
    covariance = directions.T @ fit.estimates.compact_covariance @ directions
    distance = wald_distance(departure, covariance)
    if np.isnan(distance) and (covariance.diagonal() > 0).all():
        raise BetahatError(_LOW_RANK)
    return distance


def with_numbered_names(text: str, names: tuple[str, ...]) -> str:
    """Names can hold any character, so each is swapped for its number before the parser sees it."""
    squeezed = "".join(text.split())
    found = sorted((name for name in names if "".join(name.split()) in squeezed), key=len, reverse=True)
    # An exact spelling goes first, since two levels may differ only in their spaces.
    patterns = [(name, spell(name)) for spell in (re.escape, spacing_pattern) for name in found]
    patterns.sort(key=lambda pair: -len("".join(pair[0].split())))
    either = "|".join(f"(`{pattern}`|{pattern})" for _, pattern in patterns) or "(?!)"
    return re.sub(
        rf"(?<![\w.])(?:{either})(?![\w.])",
        lambda match: f"`#{names.index(patterns[(match.lastindex or 1) - 1][0])}`",
        text,
    )


def _restrictions(fit: ParametricFit, hypothesis: str) -> Floats:
    """Rows of weights, each followed by a constant, whose sums are zero under the hypothesis."""
    names = tuple(fit.coef)
    whole = _without_zero(hypothesis)
    terms = fit.model.design.term_columns
    if has_smooths(fit):
        smooths = {name: term for term in fit.smooth_terms for name in (term.name, term.variable.label)}
        if matching(whole, smooths) in smooths:
            raise BetahatError(
                f"{whole} is a smooth, whose test must allow for its penalty. anova(fit) gives that test."
            )
    if fit.structure is not None and whole not in names and (label := matching(whole, terms)) in terms:
        columns = np.flatnonzero(np.isin(fit.owners, terms[label]))
        kept = columns[~is_aliased(fit)[columns]]
        return np.equal.outer(kept if len(kept) else columns, np.arange(len(names) + 1)).astype(np.float64)

    numbered = with_numbered_names(hypothesis, names)
    try:
        sides = [parse_expression(side) for side in re.split("==?", numbered)]
    except FormulaError:
        sides = []
    if not 1 <= len(sides) <= 2:
        raise FormulaError(
            f"{hypothesis!r} is not one equation in the coefficients, which are: {listing(names, 12)}."
            + " Give each hypothesis as an argument of its own." * ("," in numbered)
        )
    row = _linear(Sum(tuple(sides), ("+", "-")[: len(sides)]), names, hypothesis)
    if not row[:-1].any() or not np.isfinite(row).all():
        raise FormulaError(f"{hypothesis!r} does not restrict any coefficient.")
    return row[None]


def _linear(node: Expression, names: tuple[str, ...], hypothesis: str) -> Floats:
    def of(part: Expression) -> Floats:
        return _linear(part, names, hypothesis)

    row = np.zeros(len(names) + 1)
    match node:
        case Number(value):
            row[-1] = value
            return row
        case Name(name) if re.fullmatch(r"#[0-9]{1,9}", name) and int(name[1:]) < len(names):
            row[int(name[1:])] = 1.0
            return row
        case Sum(parts, signs):
            return sum(
                (of(part) * (1 if sign == "+" else -1) for part, sign in zip(parts, signs, strict=True)), row
            )
        case Call("(" | "+" | "-" as operator, (inner,)):
            return -of(inner) if operator == "-" else of(inner)
        case Call("*" | "/" as operator, (one, other)):
            left, right = of(one), of(other)
            if not right[:-1].any() and (operator == "*" or right[-1]):
                return np.asarray(left * right[-1] if operator == "*" else left / right[-1])
            if operator == "*" and not left[:-1].any():
                return np.asarray(right * left[-1])
            raise FormulaError(f"{hypothesis!r} is not linear in the coefficients.")
    hint = did_you_mean(deparse(node), names) if isinstance(node, Name) else ""
    what = f"names {deparse(node)!r}, which is" if isinstance(node, Name) else "has a part that is"
    raise FormulaError(
        f"{hypothesis!r} {what} not a coefficient.{hint or f' They are: {listing(names, 12)}.'}"
    )
