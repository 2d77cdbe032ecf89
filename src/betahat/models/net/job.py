"""The arguments of an elastic net, checked, and the problems that they pose."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from betahat.data.table import read_vector
from betahat.design.penalties import column_weights
from betahat.errors import BetahatError, DataError, listing, probability, spelled, whole_number
from betahat.estimation.response import Response, read_response
from betahat.estimation.wild_rows import FAR, tame_range, wild_message
from betahat.families.family import Family, read_family
from betahat.models.net.predictors import Predictors, read_predictors
from betahat.models.net.problem import Net, Settings, from_moments, from_rows
from betahat.solvers.net.follow import FEW_ACTIVE, MOST_GRAM_COLUMNS
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property

MAX_LAMBDAS = 10_000
# A pass over sparse columns costs about this many of a dense factorisation's operations for each row.
_ROW_COST = 10_000
# With fewer numbers than this, BLAS keeps to one thread by itself.
_FEWEST_THREADED = 5_000


@dataclass(frozen=True, eq=False)
class Job:
    """What `glmnet` was asked, checked."""

    predictors: Predictors
    response: Response
    settings: Settings
    lambdas: Floats | None
    nlambda: int
    lambda_min_ratio: float | None

    def complete(self) -> "Job":
        """Without the rows that have missing values. `read_job` leaves that undone for least squares."""
        if not self.settings.family.is_linear:
            return self
        predictors = self.predictors.complete()
        if len(predictors.model.data) == len(self.response.model.data):
            return self
        predictors, response = _with_response(predictors, self.settings.family)
        return replace(self, predictors=predictors, response=response)

    def posed(self) -> tuple["Job", Net]:
        """The complete job, and its problem."""
        # The sums of squares show any value that is not finite, which spares a pass to look for one.
        with self.solving():
            try:
                return self, self.net()
            except DataError:
                if (rest := self.complete()) is self:
                    raise
            return rest, rest.net()

    def default_lambdas(self, largest: float) -> Floats:
        is_tall = len(self.response.model.data) >= self.predictors.width
        ratio = self.lambda_min_ratio or (1e-4 if is_tall else 1e-2)
        return np.asarray(largest * ratio ** np.linspace(0, 1, self.nlambda))

    @property
    def uses_gram(self) -> bool:
        rows, width = len(self.response.model.data), len(self.settings.factors)
        # Sparse columns cost more by the row, and their dense Gram matrix by the cube of its width.
        is_wasteful = self.predictors.is_sparse and width > FEW_ACTIVE and width**3 > _ROW_COST * rows
        return self.settings.family.is_linear and width <= min(rows, MOST_GRAM_COLUMNS) and not is_wasteful

    def solving(self) -> AbstractContextManager[None]:
        """BLAS's threads cost more than they gain on the solver's products, unless X is dense and large."""
        rows, width = len(self.response.model.data), self.predictors.width
        is_large = min(rows, width) > MOST_GRAM_COLUMNS and not self.predictors.is_sparse
        return nullcontext() if is_large or rows * width <= _FEWEST_THREADED else parallel.serial_blas

    @cached_property
    def matrix(self) -> Any:
        return self.predictors.matrix()

    @cached_property
    def offset(self) -> Floats:
        offset = self.predictors.model.frame.offset
        return np.zeros(len(self.response.y)) if offset is None else offset

    def net(self, rows: Ints | None = None) -> Net:
        """The problem on all the rows used, or on some of them."""
        if rows is None and self.uses_gram:
            sums, shift = self.predictors.moments(None)
            return from_moments(self.settings, sums[0], shift, sums[0])
        used = slice(None) if rows is None else rows
        matrix = self.matrix if rows is None else self.matrix[:, rows]
        net = from_rows(
            self.settings, matrix, self.response.y[used], self.response.full_weights[used], self.offset[used]
        )
        if rows is None and self.settings.family.distribution.has_mass_at_ends:
            return replace(net, wild=self._wild_columns(net.scaling.spread))
        return net

    def _wild_columns(self, spread: Floats) -> dict[int, str]:
        """Only a column whose spread dwarfs the gaps between its first few values is searched."""
        matrix, frame, is_sparse = self.matrix, self.response.model.frame, self.predictors.is_sparse
        if is_sparse:
            places = np.minimum(matrix.indptr[:-1, None] + np.arange(8), matrix.indptr[1:, None] - 1)
            first = matrix.data[places] if matrix.nnz else 0.0 * places
        else:
            first = matrix[:, :8]
        gaps = np.abs(np.diff(first))
        least = np.where(gaps > 0, gaps, 1.0).min(axis=1, initial=np.inf)
        found = {}
        for j in np.flatnonzero(spread * len(frame) ** 0.5 > FAR * least).tolist():
            x = matrix[[j]].toarray()[0] if is_sparse else matrix[j]
            if message := wild_message(self.predictors.names[j], x, tame_range(x), frame):
                found[j + 1] = message
        return found


def require_variation(response: Response, where: str) -> None:
    family = response.family
    distribution, low, high = family.distribution, response.totals.low, response.totals.high
    if distribution.has_mass_at_ends and (high == distribution.low or low == distribution.high):
        what = "only one class" if distribution.high == 1 else "only zeros"
        raise DataError(f"The response has {what}{where}, so no {family.name} model can be fitted.")


def _with_response(predictors: Predictors, family: Family) -> tuple[Predictors, Response]:
    response = read_response(predictors.model, family)
    require_variation(response, "")
    return predictors.on(response.model), response


def read_job(
    formula: Any,
    data: Any,
    family: Any,
    link: str | None,
    theta: float | None,
    power: float | None,
    alpha: float,
    lambdas: ArrayLike | None,
    nlambda: int,
    lambda_min_ratio: float | None,
    penalty_factor: ArrayLike | Mapping[str, float] | None,
    standardize: bool,
    intercept: bool,
    rescale: bool,
    **others: Any,
) -> Job:
    """It takes all the arguments of `glmnet` or `cv_glmnet` by name."""
    family = read_family(family, link, theta=theta, power=power)
    if family.estimates_parameter:
        (name,) = family.parameters
        raise BetahatError(
            f"The elastic net does not estimate the {family.name} family's {name}. "
            f"Give {spelled(name)}, such as the estimate from glm."
        )
    if not (isinstance(alpha, Real) and 0 <= alpha <= 1):
        raise BetahatError(f"alpha must lie between 0 (ridge) and 1 (lasso); got {alpha!r}.")
    given = None if lambdas is None else np.sort(read_lambdas(lambdas, "lambdas"))[::-1].copy()
    if max(whole_number("nlambda", nlambda), 0 if given is None else len(given)) > MAX_LAMBDAS:
        raise BetahatError(f"A path may have {MAX_LAMBDAS:,} lambdas at most.")
    rest = (others[name] for name in ("weights", "subset", "offset", "contrasts", "env"))
    predictors, allows_intercept = read_predictors(formula, data, family.is_linear, *rest)
    predictors, response = _with_response(predictors if family.is_linear else predictors.complete(), family)
    if not predictors.width:
        raise BetahatError("The elastic net needs at least one predictor.")
    sizes = np.append(predictors.sizes(), max(-response.totals.low, response.totals.high))
    if ((sizes > 0) & (sizes < 1e-140)).any():
        raise DataError("Some values are too small to be squared. Rescale them.")
    factors = column_weights(
        penalty_factor, "penalty_factor", predictors.width, predictors.groups, default=1.0
    )
    if rescale:  # As in R, where a column that is kept out counts as 1.
        factors = factors * (len(factors) / (np.where(np.isinf(factors), 1.0, factors).sum() or len(factors)))
    settings = Settings(
        family, float(alpha), factors, bool(standardize), bool(intercept and allows_intercept), bool(rescale)
    )
    ratio = None if lambda_min_ratio is None else probability("lambda_min_ratio", lambda_min_ratio)
    return Job(predictors, response, settings, given, int(nlambda), ratio)


def read_lambdas(given: ArrayLike, argument: str) -> Floats:
    values = read_vector(given, argument)
    if not (len(values) and ((values >= 0) & (values < np.inf)).all()):
        raise BetahatError(
            f"{argument} must be finite and may not be negative; got {listing(values.tolist()) or 'none'}."
        )
    return values
