"""A response as a family needs it: numbers in its range, and weights that include any trials."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from betahat.data.factor import Factor
from betahat.design.expressions.values import numeric
from betahat.design.frame import Frame, leave_out, require_some_rows
from betahat.design.model import Model
from betahat.design.preparing import with_response
from betahat.errors import DataError, listing, row_name, setting, warn
from betahat.families.distributions import Binomial, Distribution, Sums, add_sums
from betahat.families.family import Family
from betahat.families.series import WithSeries
from betahat.support.arrays import Floats, Ints, Mask
from betahat.support.lazy import cached_property
from betahat.support.text import r_number

Result = TypeVar("Result")


class Totals(NamedTuple):
    weight: float
    weighted_sum: float
    # The size against which the deviance is rounded.
    signal: float
    lightest: float
    low: float
    high: float

    def merged(self, other: "Totals") -> "Totals":
        sums = (one + more for one, more in zip(self[:3], other[:3], strict=True))
        return Totals(
            *sums, min(self.lightest, other.lightest), min(self.low, other.low), max(self.high, other.high)
        )  # type: ignore[call-arg]


class Response:
    """A model's response under a family. Its arrays are for rows in memory, and its totals for any."""

    def __init__(self, model: Model, family: Family) -> None:
        self.model, self.family = model, family

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in self.__dict__.items() if name not in ("_values", "full_weights")
        }

    def on(self, part: Model) -> "Response":
        return self if part is self.model else type(self)(part, self.family)

    def under(self, distribution: Distribution) -> "Response":
        """The same response with another value of the distribution's parameter."""
        other = Response(self.model, replace(self.family, distribution=distribution))
        # The totals of counts do not depend on it.
        kept = ("_values", "full_weights", *["totals"] * distribution.is_discrete)
        vars(other).update({name: value for name, value in vars(self).items() if name in kept})
        return other

    def replaced(self, y: Any) -> Model:
        """The model with another response. Shares of successes keep the numbers of trials."""
        if (trials := self.trials) is not None and np.shape(y) == trials.shape:
            self.model.frame.require_same_order("y", y)
            successes = trials * np.asarray(y)
            y = np.column_stack([successes, trials - successes])
        return with_response(self.model, y)

    def subset(self, rows: Ints) -> "Response":
        return self.on(self.model.subset(rows))

    def over(self, work: Callable[["Response"], Result], merge: Callable[[Result, Result], Result]) -> Result:
        """A pass that needs no predictor."""
        return self.model.over(lambda part: work(self.on(part)), merge, predictors=False)

    @cached_property
    def _values(self) -> tuple[Floats, Floats | None]:
        value = self.model.frame.response
        assert value is not None
        if isinstance(self.family.distribution, Binomial):
            if isinstance(value, Factor):
                return (value.codes == 1).astype(np.float64), None
            if (counts := numeric(value)).ndim == 2 and len(counts) == 2:
                least, trials = counts.min(axis=0), counts.sum(axis=0)
                _require(least < 0, least, self.model, "must hold counts of successes and failures")
                return counts[0] / np.where(trials > 0, trials, 1.0), trials
        return self.model.numeric_response(), None

    @property
    def y(self) -> Floats:
        return self._values[0]

    @property
    def trials(self) -> Floats | None:
        """The totals of cbind(successes, failures), which `weights` include."""
        return self._values[1]

    @property
    def weights(self) -> Floats | None:
        return self.model.frame.weights if self.trials is None else self.full_weights

    @cached_property
    def full_weights(self) -> Floats:
        given = [factor for factor in (self.trials, self.model.frame.weights) if factor is not None]
        return reduce(np.multiply, given) if given else np.ones(len(self.y))

    def totals_here(self) -> Totals:
        y, weights = self.y, self.weights
        sums = (len(y), np.add.reduce(y)) if weights is None else (weights.sum(), weights @ y)
        return Totals(
            float(sums[0]),
            float(sums[1]),
            self.family.distribution.signal(y, self.full_weights),
            1.0 if weights is None else float(weights.min(initial=np.inf)),
            y.item(y.argmin()) if len(y) else np.inf,
            y.item(y.argmax()) if len(y) else -np.inf,
        )

    @cached_property
    def totals(self) -> Totals:
        with np.errstate(all="ignore"):
            return self.over(lambda part: part.totals_here(), Totals.merged)

    @property
    def average(self) -> float:
        return self.totals.weighted_sum / (self.totals.weight or 1.0)

    @cached_property
    def _loglik_sums(self) -> Sums:
        if self.family.name == "gaussian" and not self.model.counts.is_weighted:
            return 0.0, len(self.model.data)  # This spares a pass.

        def work(part: Response) -> Sums:
            trials = part.full_weights if part.trials is None else part.trials
            return part.family.distribution.loglik_sums(part.y, part.full_weights, trials)

        return self.over(work, add_sums)

    def loglik(self, deviance: Floats) -> Floats:
        """The log-likelihood of any fit with this deviance; NaN for a quasi family."""
        if self.family.is_quasi:
            return np.full_like(deviance, np.nan)
        with np.errstate(all="ignore"):
            return np.asarray(self.family.distribution.loglik(deviance, *self._loglik_sums))

    @cached_property
    def saturated_loglik(self) -> Callable[[float], float] | None:
        """As a function of the dispersion, or None where that is -n/2 × its logarithm plus a constant."""
        distribution = self.family.distribution
        if self.family.is_quasi or not isinstance(distribution, WithSeries):
            return None
        (grid,) = self.over(lambda part: (distribution.grid(part.y, part.full_weights),), add_sums)
        return partial(distribution.saturated_loglik, grid)

    def information(self, eta: Floats) -> Floats:
        """Each row's expected information: the working weights of IRLS."""
        return self.family.derivatives(self.y, self.weights, eta, self.family.link.mean(eta)).information

    def pearson(self, eta: Floats) -> Floats:
        """Each row's residual over its standard deviation at dispersion one."""
        family, y, weights = self.family, self.y, self.full_weights

        def work(rows: slice) -> Floats:
            mean = family.link.mean(eta[rows])
            # The variance itself may underflow where a row is fitted exactly.
            squares = family.distribution.over_variance(misses := y[rows] - mean.value, mean) * misses
            return np.copysign(np.sqrt(weights[rows] * squares), misses)

        return self.model.by_row(work)

    @property
    def success(self) -> str:
        """In words, what a binomial model gives the probability of."""
        if not isinstance(self.family.distribution, Binomial):
            return ""
        some = self.on(self.model.some_rows)
        if isinstance(value := some.model.frame.response, Factor):
            return f"{self.model.response_label} = {value.levels[1]}"
        return "a response of 1" if some.trials is None else "the first column of the response"


def read_response(model: Model, family: Family) -> Response:
    """The response, checked. Its model lacks any rows that have no trials."""
    response = Response(model, family.before_fitting)
    if isinstance(family.distribution, Binomial):
        if isinstance(value := model.some_rows.frame.response, Factor):
            return response.on(_with_two_levels(model, value))
        if response.on(model.some_rows).trials is not None and not response.totals.lightest:
            response = response.on(model.changed(partial(_with_trials, family)))
            require_some_rows(response.model.counts)
    with np.errstate(all="ignore"):
        response.totals, has_fractions = response.over(
            _checked, lambda a, b: (a[0].merged(b[0]), a[1] or b[1])
        )
    if has_fractions:
        is_binomial = isinstance(family.distribution, Binomial)
        quasi = "quasibinomial" if is_binomial else "quasipoisson"
        hint = "Give the numbers of trials as weights, or use" if is_binomial else "If it is no count, use"
        warn(
            f"The response {model.response_label} does not come to whole counts, so the {family.name} "
            f"variance may not hold. {hint} {setting('family', quasi)}."
        )
    return response


def _with_trials(family: Family, part: Model) -> Frame:
    return leave_out(part.frame, Response(part, family).full_weights == 0, "no trials")


def _with_two_levels(model: Model, value: Factor) -> Model:
    """Declared, so that the second is the success in any of the rows. A stream's are so already."""
    levels, label = value.levels if model.is_streamed else value.outcomes(), model.response_label
    if len(levels) != 2:
        raise DataError(
            f"A binomial response needs two levels, but {label} has {len(levels)}: "
            f'{listing(map(repr, levels))}. Say which is the success, as in I({label} == "{levels[-1]}").'
        )
    if value.levels == levels and value.kind != "text":
        return model
    return model.with_frame(replace(model.frame, response=replace(value.with_levels(levels), kind="factor")))


def _require(faulty: Mask, values: Floats, model: Model, rule: str, remedy: str = "") -> None:
    if faulty.any():
        row = int(faulty.argmax())
        raise DataError(
            f"The response {model.response_label} {rule}, but {row_name(model.frame.position(row))} "
            f"has {r_number(values[row])}.{remedy}"
        )


def _checked(response: Response) -> tuple[Totals, bool]:
    """The totals of rows in memory, and whether some of their counts are not whole."""
    y, family, totals = response.y, response.family, response.totals_here()
    distribution = family.distribution
    is_binomial = isinstance(distribution, Binomial)
    if np.count_nonzero(distribution.outside(np.array([totals.low, totals.high]))):
        remedy = " Code it 0/1, make it a factor, or write cbind(successes, failures)." if is_binomial else ""
        rule = f"must be {distribution.support} for the {family.name} family"
        _require(distribution.outside(y), y, response.model, rule, remedy)
    if family.estimates_dispersion or not np.count_nonzero(y != np.rint(y)):
        return totals, False
    trials = response.weights if response.trials is None else response.trials
    counts = y * trials if is_binomial and trials is not None else y
    return totals, bool((np.abs(counts - np.rint(counts)) > 1e-3).any())
