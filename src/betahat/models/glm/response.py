"""A response as a family needs it: numbers in its range, and weights that include any trials."""

from dataclasses import dataclass, replace

import numpy as np

from betahat.arrays import Floats, Ints, Mask
from betahat.data.factor import Factor
from betahat.design.expressions.values import numeric
from betahat.design.frame import leave_out
from betahat.errors import DataError, listing, row_name, warn
from betahat.models.model import Model
from betahat.solvers.exponential import Binomial
from betahat.solvers.families import Family
from betahat.text import r_number


@dataclass(frozen=True, eq=False)
class Response:
    y: Floats
    weights: Floats | None
    # The totals of cbind(successes, failures), which `weights` include.
    trials: Floats | None = None
    # In words, what a binomial model gives the probability of.
    success: str = ""

    @property
    def full_weights(self) -> Floats:
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @property
    def average(self) -> float:
        return float(np.average(self.y, weights=self.weights)) if len(self.y) else 0.0

    def subset(self, rows: Ints) -> "Response":
        return Response(self.y[rows], None if self.weights is None else self.weights[rows])


def read_response(model: Model, family: Family) -> tuple[Model, Response]:
    """The response, and the model without any rows that have no trials."""
    value, weights = model.frame.response, model.frame.weights
    assert value is not None
    if not isinstance(family.distribution, Binomial):
        response = Response(model.numeric_response(), weights)
    elif isinstance(value, Factor):
        success = _success_level(value, model.response_label)
        y = (value.codes == value.levels.index(success)).astype(np.float64)
        return model, Response(y, weights, success=f"{model.response_label} = {success}")
    elif len(counts := np.atleast_2d(numeric(value))) == 2:
        _require(
            counts.min(axis=0) < 0, counts.min(axis=0), model, "must hold counts of successes and failures"
        )
        trials = counts.sum(axis=0)
        if not trials.all():
            return read_response(
                replace(model, frame=leave_out(model.frame, trials == 0, "no trials")), family
            )
        total = trials if weights is None else trials * weights
        response = Response(counts[0] / trials, total, trials, "the first column of the response")
    else:
        response = Response(model.numeric_response(), weights, success="a response of 1")
    _check(response, model, family)
    return model, response


def _success_level(factor: Factor, label: str) -> str:
    levels = factor.levels if len(factor.levels) == 2 and factor.kind != "text" else factor.occurring()
    if len(levels) != 2:
        raise DataError(
            f"A binomial response needs two levels, but {label} has {len(levels)}: "
            f'{listing(map(repr, levels))}. Say which is the success, as in I({label} == "{levels[-1]}").'
        )
    return levels[1]


def _require(faulty: Mask, values: Floats, model: Model, rule: str, remedy: str = "") -> None:
    if faulty.any():
        row = int(faulty.argmax())
        raise DataError(
            f"The response {model.response_label} {rule}, but {row_name(model.frame.position(row))} "
            f"has {r_number(values[row])}.{remedy}"
        )


def _check(response: Response, model: Model, family: Family) -> None:
    y, distribution = response.y, family.distribution
    is_binomial = isinstance(distribution, Binomial)
    if distribution.outside(np.array([y.min(), y.max()])).any():
        remedy = " Code it 0/1, make it a factor, or write cbind(successes, failures)." if is_binomial else ""
        rule = f"must be {distribution.support} for the {family.name} family"
        _require(distribution.outside(y), y, model, rule, remedy)
    if not family.estimates_dispersion and (y != np.rint(y)).any():
        trials = response.weights if response.trials is None else response.trials
        counts = y * trials if is_binomial and trials is not None else y
        if (np.abs(counts - np.rint(counts)) > 1e-3).any():
            hint = (
                "Give the numbers of trials as weights, or use" if is_binomial else "If it is no count, use"
            )
            warn(
                f"The response {model.response_label} does not come to whole counts, so the {family.name} "
                f'variance may not hold. {hint} family="quasi{family.name}".'
            )
