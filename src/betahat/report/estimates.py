"""The tables of coefficients and of tests."""

from typing import TYPE_CHECKING

import numpy as np

from betahat.design.design import INTERCEPT, contrast_of
from betahat.errors import listing
from betahat.inference.anova import anova
from betahat.inference.requirements import has_coefficients, is_aliased
from betahat.models.fit import Fit
from betahat.models.parametric import ParametricFit
from betahat.models.registry import noun_for
from betahat.plot import reading
from betahat.report import numbers
from betahat.report.blocks import Block, Column, Grid, absent, hint
from betahat.report.numbers import amount, column, p_value
from betahat.support.arrays import Floats, Ints
from betahat.support.parallel import serial_blas

if TYPE_CHECKING:
    from betahat.models.panel import PanelFit

# This much of `_work` takes some seconds.
_MOST_WORK = 2.5e8
_MOST_OF_A_TERM = 60
_RATIOS = {"logit": ("Odds ratio", "odds"), "log": ("Ratio", "mean")}
_OF_INSTRUMENTS = {"weak": "First stage's F for {}", "wu_hausman": "Wu-Hausman", "sargan": "Sargan"}


def _is_linear(fit: Fit) -> bool:
    """Whether its coefficients multiply the model's columns, in one linear predictor or several."""
    return fit.population.predictor.is_additive or bool(fit.levels)


def _labels(fit: ParametricFit) -> dict[str, list[str]]:
    """The columns that name the coefficients."""
    if fit.levels and "outcome" in reading.column_names(table := fit.tidy()):
        return {"Outcome": list(table["outcome"]), "Coefficient": list(table["term"])}
    return {"Coefficient": list(fit.coef)}


def _label_columns(labels: dict[str, list[str]], rows: Ints) -> list[Column]:
    return [Column(heading, [names[row] for row in rows], is_text=True) for heading, names in labels.items()]


def _shown(fit: ParametricFit, statistic: Floats) -> Ints:
    """The coefficients that the table has room for. Terms take turns, so a large factor hides no other."""
    if len(statistic) <= numbers.MOST_ROWS:
        return np.arange(len(statistic))
    weakness, turns = -np.nan_to_num(np.abs(statistic)), np.zeros(len(statistic))
    weakness[np.isinf(fit.coef)[: len(statistic)]] = -np.inf
    if _is_linear(fit):
        for columns in map(list, fit.model.design.term_columns.values()):
            of_term = np.isin(fit.owners[: len(statistic)], columns)
            turns[of_term] = weakness[of_term].argsort().argsort()
    rows = numbers.first_rows(np.lexsort((weakness, turns)).argsort())
    return rows[turns[rows] < _MOST_OF_A_TERM]


def _reading_hints(fit: ParametricFit, has_outcomes: bool) -> list[str]:
    design, link = fit.model.design, fit.family_instance.link.name
    variables = [design.variables[label] for label in design.terms.variables]
    scale = fit.model.response_label if link == "identity" else f"the response on the {link} scale"
    if has_outcomes:
        scale = f"the log odds of its outcome against {fit.levels[0]}"
    hints = [
        f"An estimate is the change in {scale} for one more unit of its column, "
        "with the other columns unchanged."
    ]
    if fit.levels and not has_outcomes:
        hints.append(
            "A positive one favours higher levels. "
            f"Thresholds, such as {fit.family_instance.link_names[0]}, part the levels on that scale."
        )
    references = [
        f"{variable.label} = {variable.levels[0]}"
        for variable in variables
        if variable.levels and contrast_of(variable, design.contrasts) == "treatment"
    ]
    if references and design.terms.intercept and not design.terms.pins:
        hints.append(f"Levels are compared with {listing(references, 12)}.")
    has_curves = any(variable.curve is not None for variable in variables)
    if has_curves or any(len(term) > 1 for term in design.terms.terms):
        hints.append(
            "The columns of a curve or an interaction act together: read those from the effect plots."
        )
    return hints


def _ratios(fit: ParametricFit, labels: dict[str, list[str]], rows: Ints, limits: Floats) -> list[Block]:
    if not (_is_linear(fit) and (link := fit.family_instance.link.name) in _RATIOS):
        return []
    # Thresholds belong to the intercept's column.
    is_slope = (np.array(fit.model.design.names)[fit.owners[rows]] != INTERCEPT) & ~np.isnan(limits[0])
    if not is_slope.any():
        return []
    (heading, what), ratios = _RATIOS[link], np.exp(limits[:, is_slope])
    if fit.levels:
        what += f" of the outcome against {fit.levels[0]}" if "Outcome" in labels else " of a higher level"
    columns = map(column, (heading, "95% from", "95% to"), ratios)
    return [
        hint(f"The same estimates as factors that multiply the {what}. A ratio of 1 means no change."),
        Grid([*_label_columns(labels, rows[is_slope]), *columns]),
    ]


def coefficients(fit: Fit) -> list[Block]:
    if not has_coefficients(fit):
        noun = noun_for(fit, is_first=True)
        return [absent(f"{noun} has no coefficients to read or test. See the effect plots.")]
    # The columns of smooths come last, and mean nothing singly.
    if not (names := list(fit.coef)[: len(fit.tidy())]):
        return [absent("The model has no coefficients.")]
    table = {key: x[: len(names)] for key, x in (fit.estimates.tests() | fit.estimates.limits(0.95)).items()}
    rows = _shown(fit, table["statistic"])
    dfs = [table.pop("df")[rows]] if "df" in table else []
    estimate, error, statistic, p, low, high = (values[rows] for values in table.values())
    labels = _labels(fit)
    for row in np.flatnonzero(is_aliased(fit)):
        labels["Coefficient"][row] += " (aliased)"
    columns = [
        *_label_columns(labels, rows),
        *numbers.interval_columns("Estimate", (estimate, error, low, high)),
        *(column("df", df, is_minor=True) for df in dfs),
        column("t" if dfs or np.isfinite(fit.estimates.df) else "z", statistic, is_minor=True),
        column("p-value", p, p_value),
    ]
    hints: list[str] = _reading_hints(fit, "Outcome" in labels) if _is_linear(fit) and fit.terms else []
    which = "the most significant of each term. tidy() gives them all"
    return [
        *([hint(" ".join(hints))] if hints else []),
        *numbers.cut(len(rows), len(names), "coefficients", which),
        Grid(columns),
        *_ratios(fit, labels, rows, np.array([estimate, low, high])),
    ]


def _work(fit: ParametricFit) -> float:
    """A rough cost of the tests. A GLM is fitted again for each term, and a linear model only factored."""
    design, terms = fit.model.design, len(fit.terms)
    factoring = len(fit.coef) ** 3 / 50
    if fit.takes_smooths:  # Its tests need only the covariance.
        return factoring
    if fit.is_least_squares or not fit.has_submodels:
        return factoring * (1 + terms - len(design.terms.droppable()))
    # Factors and splines are sparse, and streamed rows are read again at each step.
    dense = min(design.width, 4 * terms)
    each_row = (10 + dense + dense**2 / 100) * (10 if fit.model.is_streamed else 1)
    # Each pair of outcomes has its own cross-products.
    outcomes = len(fit.coef) // design.width
    each_row *= max(outcomes * (outcomes + 1) // 2, 1)
    return terms * (fit.nobs * each_row + factoring / 2)


def tests(fit: ParametricFit) -> list[Block]:
    if not fit.terms:
        return [absent("The model has no predictor, so there is no term to test.")]
    if fit.estimates.is_perfect or (fit.family_instance.estimates_dispersion and not fit.df_residual):
        return [absent("The fit passes through every row, which leaves no error to test the terms against.")]
    if (is_glm := not fit.is_least_squares) and fit.has_submodels:
        fit.model.require_rows()
    if _work(fit) > _MOST_WORK:
        words = "For a model this large the tests would take too long here. anova(fit, type=2) gives them."
        return [absent(words)]
    with serial_blas:  # On busy cores, a wide QR on BLAS's threads can take many times as long.
        table = anova(fit, type=2)
    falls = ["deviance" if is_glm else "sumsq"] * fit.has_submodels
    found = np.array(reading.numbers(table, "df", *falls, "statistic", "p_value"))
    # A smooth with `by` has a row for each level.
    terms = list(table["term"]) if fit.takes_smooths else fit.terms
    rows = numbers.first_rows(found[-1, : len(terms)])
    df, *fall, statistic, p = found[:, rows]
    denominators = reading.numbers(table, *{"df_denominator"}.intersection(reading.column_names(table)))
    is_f, is_wald = fit.family_instance.estimates_dispersion, fit.estimates.is_robust or not fit.has_submodels
    columns = [
        Column("Term", [terms[row] for row in rows]),
        column("Degrees of freedom", df, amount),
        *(column("Denominator df", values[rows], is_minor=True) for values in denominators),
        *(column("Deviance" if is_glm else "Sum of squares", values) for values in fall),
        # The statistic of a likelihood-ratio test is the deviance itself.
        *([column("F" if is_f else "Chi-square", statistic)] if is_f or is_wald else []),
        column("p-value", p, p_value),
    ]
    kind = "F tests" if is_f else "chi-square tests of the likelihood ratio"
    if is_wald:
        kind = "Wald tests" + ", with the fit's robust covariance" * fit.estimates.is_robust
    words = (
        f"Does each term add to the others, apart from those that contain it? These are type 2 {kind}. "
        "A small p-value says that chance alone would seldom add so much, not that the effect is large."
    )
    return [hint(words), *numbers.cut(len(rows), len(terms), "terms", "the most significant"), Grid(columns)]


def instruments(fit: "PanelFit") -> list[Block]:
    table = fit.instruments()
    names = [
        _OF_INSTRUMENTS[test].format(term) for test, term in zip(table["test"], table["term"], strict=True)
    ]
    found = np.array(reading.numbers(table, "df", "statistic", "p_value"))
    rows = np.flatnonzero(found[0])
    df, statistic, p = found[:, rows]
    columns = [
        Column("Test", [names[row] for row in rows], is_text=True),
        column("Degrees of freedom", df, amount),
        column("Statistic", statistic),
        column("p-value", p, p_value),
    ]
    words = (
        "A first stage's F should be well above 10. A small p-value says, for Wu-Hausman, that least squares "
        "would give other estimates, and for Sargan, that the instruments disagree. "
        "These tests assume independent errors of equal spread."
    )
    return [hint(words), Grid(columns)]
