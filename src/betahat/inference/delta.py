"""Functions of a fit's coefficients, with standard errors by the delta method."""

import numpy as np

from betahat.data.results import DataFrame, make_table
from betahat.data.table import ColumnsTable
from betahat.design.expressions.learning import CONSTANTS, Learner
from betahat.design.expressions.values import column
from betahat.errors import BetahatError, FormulaError, did_you_mean, listing, probability
from betahat.estimation.estimates import critical_value
from betahat.formula.parser import parse_expression
from betahat.formula.syntax import names_in
from betahat.inference.marginal.quantities import Estimated, Solutions, warn_of_inestimable
from betahat.inference.requirements import require_coefficients
from betahat.inference.wald import with_numbered_names
from betahat.models.fit import Fit
from betahat.models.nls.curve import compile_curve
from betahat.models.parametric import ParametricFit
from betahat.support.arrays import Floats
from betahat.support.calls import public


@public
def delta(fit: Fit, *expressions: str, level: float = 0.95) -> DataFrame:
    """Estimate functions of the coefficients, with the fit's covariance.

    Args:
        fit: A fit with coefficients.
        *expressions: Arithmetic in the coefficients' names, such as "-x / (2 * I(x^2))" or "exp(x1 - x2)".
        level: The confidence level of the intervals.

    Returns:
        A table with a row for each expression: `term estimate std_error conf_low conf_high`.

    >>> fit = bh.lm("Life.Exp ~ Murder + Frost", bh.datasets.load("states"))
    >>> bh.delta(fit, "Murder / Frost")["estimate"].round().to_list()
    [57.0]
    """
    fit, level = require_coefficients(fit, "delta"), probability("level", level)
    if not expressions or not all(isinstance(expression, str) for expression in expressions):
        raise BetahatError('delta needs one or more expressions as strings, as in delta(fit, "x1 / x2").')
    with np.errstate(all="ignore"):
        rows = np.array([_linearised(fit, expression) for expression in expressions])
        found = Estimated.of(fit, np.column_stack([rows[:, 0], fit.estimates.working_gradients(rows[:, 1:])]))
    warn_of_inestimable(fit, list(expressions), found.estimate)
    results = found.columns(critical_value(level, found.df))
    return make_table(fit.model.library, {"term": list(expressions), **results})


def _linearised(fit: ParametricFit, expression: str) -> Floats:
    """The value, and its gradient by the model's coefficients."""
    names, env = tuple(fit.coef), fit.model.inputs.env
    known = f" They are: {listing(names, 12)}."
    try:
        node = parse_expression(with_numbered_names(expression, names))
    except FormulaError:
        raise FormulaError(f"{expression!r} is not an expression in the coefficients.{known}") from None
    numbers = {f"#{place}": place for place in range(len(names))}
    for name in names_in(node):
        if name not in numbers and name not in CONSTANTS:
            raise FormulaError(
                f"{expression!r} names {name!r}, which is not a coefficient."
                f"{did_you_mean(name, names) or known}"
            )
    if not (parameters := [name for name in names_in(node) if name in numbers]):
        raise FormulaError(f"{expression!r} uses no coefficient.{known}")
    places, curve = [numbers[name] for name in parameters], compile_curve(node, parameters, env)
    learner = Learner(ColumnsTable({}, 1), env)
    leaves = [column(learner.learn(leaf).value) for leaf in curve.leaves]

    def at(coefficients: Floats) -> Floats:
        values = curve.values(coefficients[places], leaves, env)
        if values[curve.result].size != 1:
            raise FormulaError(f"{expression!r} gives several values. Give each as an expression of its own.")
        row = np.zeros(1 + len(names))
        row[0] = values[curve.result].item() if np.isfinite(coefficients[places]).all() else np.nan
        row[1:][places] = np.hstack(curve.gradient(values, env, guarded=True))
        return row

    solutions = Solutions.of(fit, np.isin(np.arange(len(names)), places))
    row = at(solutions.one)
    if count := solutions.moves.shape[1]:
        # A second solution shows up a function that is flat only at the first, as a square is at zero.
        other = at(solutions.one + solutions.moves @ np.sqrt(np.arange(2, count + 2)))
        if not solutions.determine(np.array([row[1:], other[1:]])):
            row[0] = np.nan
    return row
