"""The tables of coefficients and of tests."""

import numpy as np

from betahat.design.design import INTERCEPT, contrast_of
from betahat.errors import listing
from betahat.inference.anova import anova
from betahat.models.fit import ModelFit, ParametricFit
from betahat.models.glm import GeneralizedLinearFit
from betahat.models.linear import FamilyFit, LinearPredictorFit
from betahat.models.lm import LinearFit
from betahat.models.penalized import PenalizedFit
from betahat.plot import reading
from betahat.report import numbers, overview
from betahat.report.blocks import Block, Column, Grid, absent, hint
from betahat.report.numbers import amount, column, p_value
from betahat.support.arrays import Floats, Ints
from betahat.support.parallel import serial_blas

# This much of `_work` takes some seconds.
_MOST_WORK = 2.5e8
_MOST_OF_A_TERM = 60
_RATIOS = {"logit": ("Odds ratio", "odds"), "log": ("Ratio", "mean")}


def _shown(fit: ParametricFit, statistic: Floats) -> Ints:
    """Each term's strongest column comes before any term's second, so that a large factor hides nothing."""
    if len(statistic) <= numbers.MOST_ROWS:
        return np.arange(len(statistic))
    weakness, turns = -np.nan_to_num(np.abs(statistic)), np.zeros(len(statistic))
    weakness[np.isinf(fit.coef)] = -np.inf
    if isinstance(fit, LinearPredictorFit):
        for columns in map(list, fit._model.design.term_columns.values()):
            turns[columns] = weakness[columns].argsort().argsort()
    rows = numbers.first_rows(np.lexsort((weakness, turns)).argsort())
    return rows[turns[rows] < _MOST_OF_A_TERM]


def _reading_hints(fit: LinearPredictorFit) -> list[str]:
    design = fit._model.design
    variables = [design.variables[label] for label in design.terms.variables]
    scale = (
        f"the response on the {fit.link} scale"
        if isinstance(fit, FamilyFit) and fit.link != "identity"
        else ""
    )
    hints = [
        f"An estimate is the change in {scale or fit._model.response_label} for one more unit of its column, "
        "with the other columns unchanged."
    ]
    references = [
        f"{own.label} = {own.levels[0]}"
        for own in variables
        if own.levels and contrast_of(own, design.contrasts) == "treatment"
    ]
    if references and design.terms.intercept and not design.terms.pins:
        hints.append(f"Levels are compared with {listing(references, 12)}.")
    if any(own.curve is not None for own in variables) or any(len(term) > 1 for term in design.terms.terms):
        hints.append(
            "The columns of a curve or an interaction act together: read those from the effect plots."
        )
    return hints


def _ratios(fit: ModelFit, names: list[str], limits: Floats) -> list[Block]:
    rows = [k for k, name in enumerate(names) if name != INTERCEPT and not np.isnan(limits[0, k])]
    if not (isinstance(fit, FamilyFit) and fit.link in _RATIOS and rows):
        return []
    (heading, what), ratios = _RATIOS[fit.link], np.exp(limits[:, rows])
    columns = map(column, (heading, "95% from", "95% to"), ratios)
    return [
        hint(f"The same estimates as factors that multiply the {what}. A ratio of 1 means no change."),
        Grid([Column("Coefficient", [names[k] for k in rows]), *columns]),
    ]


def coefficients(fit: ModelFit) -> list[Block]:
    if not isinstance(fit, ParametricFit):
        return [absent(f"A {fit._title.lower()} has no coefficients to read or test. See the effect plots.")]
    if not (names := list(fit.coef)):
        return [absent("The model has no coefficients.")]
    table = np.array(
        reading.numbers(fit.tidy(), "estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
    )
    rows = _shown(fit, table[2])
    estimate, error, statistic, p, low, high = table[:, rows]
    columns = [
        Column("Coefficient", [names[row] + " (aliased)" * bool(np.isnan(table[0, row])) for row in rows]),
        column("Estimate", estimate),
        column("Standard error", error, is_minor=True),
        column("95% from", low),
        column("95% to", high),
        column("t" if np.isfinite(fit._df_tests) else "z", statistic, is_minor=True),
        column("p-value", p, p_value),
    ]
    hints: list[str] = _reading_hints(fit) if isinstance(fit, LinearPredictorFit) and fit.terms else []
    if isinstance(fit, PenalizedFit):
        hints.append("The standard errors treat the penalty as a known prior, so the tests are approximate.")
    which = "the most significant of each term. tidy() gives them all"
    return [
        *([hint(" ".join(hints))] if hints else []),
        *numbers.cut(len(rows), len(names), "coefficients", which),
        Grid(columns),
        *_ratios(fit, [names[row] for row in rows], np.array([estimate, low, high])),
    ]


def _work(fit: LinearFit | GeneralizedLinearFit) -> float:
    """A rough cost of the tests. A GLM is fitted again for each term, and a linear model only factored."""
    design, terms = fit._model.design, len(fit.terms)
    factoring = design.width**3 / 50
    if isinstance(fit, LinearFit):
        return factoring * (1 + terms - len(design.terms.droppable()))
    # Factors and splines are sparse, and streamed rows are read again at each step.
    dense = min(design.width, 4 * terms)
    each_row = (10 + dense + dense**2 / 100) * (10 if fit._model.is_streamed else 1)
    return terms * (fit.nobs * each_row + factoring / 2)


def tests(fit: LinearFit | GeneralizedLinearFit) -> list[Block]:
    if not fit.terms:
        return [absent("The model has no predictor, so there is no term to test.")]
    if overview.is_exact(fit) or (fit._estimates_dispersion and not fit.df_residual):
        return [absent("The fit passes through every row, which leaves no error to test the terms against.")]
    if is_glm := isinstance(fit, GeneralizedLinearFit):
        fit._model.require_rows()
    if _work(fit) > _MOST_WORK:
        return [
            absent(
                "For a model this large the tests would take too long here. anova(fit, type=2) gives them."
            )
        ]
    with serial_blas:  # On busy cores, a wide QR on BLAS's threads can take many times as long.
        table = anova(fit, type=2)
    found = np.array(reading.numbers(table, "df", "deviance" if is_glm else "sumsq", "statistic", "p_value"))
    rows = numbers.first_rows(found[3, : len(fit.terms)])
    df, fall, statistic, p = found[:, rows]
    columns = [
        Column("Term", [fit.terms[row] for row in rows]),
        column("Degrees of freedom", df, amount),
        column("Deviance" if is_glm else "Sum of squares", fall),
        *([column("F", statistic)] if fit._estimates_dispersion else []),
        column("p-value", p, p_value),
    ]
    kind = "F tests" if fit._estimates_dispersion else "chi-square tests of the likelihood ratio"
    if not fit._is_classical:
        kind = "Wald tests, with the fit's robust covariance"
    words = (
        f"Does each term add to the others, apart from those that contain it? These are type 2 {kind}. "
        "A small p-value says that chance alone would seldom add so much, not that the effect is large."
    )
    return [
        hint(words),
        *numbers.cut(len(rows), len(fit.terms), "terms", "the most significant"),
        Grid(columns),
    ]
