"""A generalised linear model's deviance and its derivatives, each from one pass over the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from betahat.arrays import Floats
from betahat.linalg.block import add_all
from betahat.models.glm.response import Response
from betahat.models.glm.working_rows import WorkingRows
from betahat.models.model import Model
from betahat.models.solve import part
from betahat.solvers.families import Family
from betahat.solvers.newton import Point, Scales

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Likelihood:
    rows: WorkingRows
    response: Response
    # The gain that ends the search, as a share of the dispersion.
    tolerance: float = 1e-9
    # The weight of a logarithmic barrier that keeps eta off the family's edges.
    barrier: float = 0.0

    @property
    def model(self) -> Model:
        return self.response.model

    @property
    def family(self) -> Family:
        return self.response.family

    @property
    def is_canonical(self) -> bool:
        return self.family.is_canonical

    def on(self, part: Model) -> "Likelihood":
        """The likelihood of one part of the rows."""
        if part is self.model:
            return self
        return Likelihood(WorkingRows(part, self.rows.basis, keeps=False), self.response.on(part))

    def over(
        self, work: Callable[["Likelihood"], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return self.model.over(lambda part: work(self.on(part)), merge)

    def largest(self, rule: Callable[["Likelihood"], Floats]) -> float:
        return self.model.largest(lambda part: rule(self.on(part)))

    def from_working(self, coefficients: Floats) -> Floats:
        """The argument of `at` that comes nearest to these coefficients of the working columns."""
        return coefficients

    def eta(self, coefficients: Floats) -> Floats:
        offset = self.model.frame.offset
        return self.rows.dot(coefficients) + (0.0 if offset is None else offset)

    def loglik(self, deviance: Floats) -> Floats:
        """The log-likelihood of any fit with this deviance; NaN for a quasi family."""
        if self.family.is_quasi:
            return np.full_like(deviance, np.nan)
        with np.errstate(all="ignore"):
            return np.asarray(self.family.distribution.loglik(deviance, *self.response.loglik_sums))

    def information(self, eta: Floats) -> Floats:
        """Each row's expected information: the working weights."""
        response = self.response
        return self.family.derivatives(
            response.y, response.weights, eta, self.family.link.mean(eta)
        ).information

    def pearson(self, eta: Floats) -> Floats:
        """Each row's residual over its standard deviation at dispersion one."""
        mean, response = self.family.link.mean(eta), self.response
        return (response.y - mean.value) * np.sqrt(
            response.full_weights / self.family.distribution.variance(mean)
        )

    def at(self, coefficients: Floats, *, observed: bool) -> Point:
        barrier = self.barrier
        deviance, moments, least = self.over(lambda own: own._sums(coefficients, observed, barrier), _merge)
        gram = self.rows.basis.layout.compact_gram(moments) if moments else np.empty((1, 0))
        return Point(coefficients, deviance, gram[-1], gram, least)

    def _sums(self, coefficients: Floats, observed: bool, barrier: float) -> "_Sums":
        family, offset = self.family, self.model.frame.offset
        every_y, every_weight = self.response.y, self.response.weights

        def work(rows: slice) -> _Sums:
            block, y, weights = self.rows.block(rows), every_y[rows], part(every_weight, rows)
            eta = block.dot(coefficients)
            if offset is not None:
                eta += offset[rows]
            mean = family.link.mean(eta)
            deviance = family.deviance(y, weights, eta, mean)
            if not (deviance < np.inf and family.accepts(eta, mean.value)):
                return _INVALID
            score, information = family.derivatives(y, weights, eta, mean, observed=observed)
            for edge, inward in family.edges if barrier else ():
                weight, room = barrier * (family.escapes(y) == 0), inward * (eta - edge)
                deviance -= 2 * float(weight @ np.log(room))
                score, information = score + inward * weight / room, information + weight / room**2
            least = float(information.min(initial=np.inf))
            return _Sums(deviance, block.moments(information, score, signed=least < 0), least)

        return self.model.fold(work, _merge)

    @property
    def signal(self) -> float:
        return self.response.totals.signal

    @property
    def unit(self) -> float:
        """For counts, a change in deviance that the lightest row would notice."""
        return min(self.response.totals.lightest, self.signal / max(len(self.model.data), 1))

    def dispersion_near(self, deviance: float) -> float:
        """A rough dispersion, as the unit in which changes of deviance are judged."""
        estimated = (
            abs(deviance) / max(len(self.model.data), 1) if self.family.estimates_dispersion else np.inf
        )
        return min(estimated, self.unit) if self.family.distribution.is_discrete else estimated

    def scales(self, deviance: float) -> Scales:
        size, stall = abs(deviance), 1e-22 * self.signal
        rounded = self.signal if self.family.distribution.is_discrete else (size * self.signal) ** 0.5
        return Scales(
            self.tolerance * self.dispersion_near(size), stall, 1e-13 * size + 1e-15 * rounded + stall
        )


class _Sums(NamedTuple):
    deviance: float
    moments: list[Floats]
    least_information: float


_INVALID = _Sums(np.inf, [], 0.0)


def _merge(total: _Sums, more: _Sums) -> _Sums:
    if not (total.moments and more.moments):
        return _INVALID
    least = min(total.least_information, more.least_information)
    return _Sums(total.deviance + more.deviance, add_all(total.moments, more.moments), least)
