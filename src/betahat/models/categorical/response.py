"""A response of categories, and the rows of a fit to one."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from betahat.data.factor import Factor, sorted_levels
from betahat.design.expressions.learners import known_levels
from betahat.design.expressions.values import as_factor
from betahat.design.model import Model
from betahat.errors import DataError, blaming, listing
from betahat.estimation.fitted_rows import FittedRows
from betahat.estimation.response import Response, Totals
from betahat.families.categorical import CategoricalFamily
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property

MAX_LEVELS = 100


def _as_factor(model: Model) -> Factor:
    value, label = model.frame.response, model.response_label
    assert value is not None
    if not (isinstance(value, Factor) or (isinstance(value, np.ndarray) and value.ndim == 1)):
        raise DataError(
            f"The response {label} must be one column of categories. For a table of counts, give each "
            "count a row, and pass the counts as weights."
        )
    # Making a factor of a million measurements would take long, only to be refused.
    if isinstance(value, np.ndarray) and len(np.unique(value[:2_000])) > MAX_LEVELS:
        raise _too_many(label)
    return as_factor(value)


def _too_many(label: str) -> DataError:
    return DataError(
        f"The response {label} has over {MAX_LEVELS} levels, which is the limit. "
        "Merge levels with cut() or, if it is a measurement, use lm, glm or rq."
    )


def level_weights(model: Model, levels: tuple[str, ...] | None) -> dict[str, float]:
    """The total weight of each level, in their order. Given `levels`, each must occur."""
    label = model.response_label

    def work(part: Model) -> Counter[str]:
        factor = _as_factor(part)
        sums = np.bincount(factor.codes, part.frame.weights, len(factor.levels))
        return Counter(
            {level: total for level, total in zip(factor.levels, sums.tolist(), strict=True) if total}
        )

    def merged(one: Counter[str], other: Counter[str]) -> Counter[str]:
        if len(total := one + other) > MAX_LEVELS:
            raise _too_many(label)
        return total

    found = merged(model.over(work, merged, predictors=False), Counter())
    if levels is None:
        value = model.some_rows.frame.response
        order = value.levels if isinstance(value, Factor) else sorted_levels(list(found), by_value=True)
        levels = tuple(level for level in order if level in found)
    if absent := [level for level in levels if level not in found]:
        raise DataError(
            f"The response {label} has no rows of {listing(map(repr, absent))} among those to be fitted, "
            "as can happen to a rare level in a fold. Use fewer folds, or merge levels."
        )
    if len(levels) < 2:
        raise DataError(
            f"The response {label} has only one level, {levels[0]!r}, so there is nothing to model."
        )
    return {level: found[level] for level in levels}


class CategoricalResponse(Response):
    """Its `y` is the place of each row's level, from zero."""

    family: CategoricalFamily

    @cached_property
    def codes(self) -> Ints:
        with blaming(f"the response {self.model.response_label}"):
            return known_levels(_as_factor(self.model), self.family.levels).codes.astype(np.intp, copy=False)

    @cached_property
    def _values(self) -> tuple[Floats, None]:
        return self.codes.astype(np.float64), None

    def totals_here(self) -> Totals:
        """From the levels' weights, which spares two arrays as long as the data."""
        weights = self.model.frame.weights
        sums = np.bincount(self.codes, weights).astype(np.float64)
        places = np.arange(len(sums), dtype=np.float64)
        return Totals(
            float(sums.sum()),
            float(sums @ places),
            self.family.distribution.signal(places, sums),
            1.0 if weights is None else float(weights.min(initial=np.inf)),
            float(places[sums > 0].min(initial=np.inf)),
            float(places.max(initial=-np.inf)),
        )

    def replaced(self, y: Any) -> Model:
        """The levels keep their order, also where `y` is plain text."""
        model = super().replaced(y)
        factor = Factor(CategoricalResponse(model, self.family).codes, self.family.levels, "factor")
        return model.with_frame(replace(model.frame, response=factor))


class CategoricalRows(FittedRows):
    response: CategoricalResponse

    @property
    def leverage(self) -> None:
        return None

    @property
    def scores(self) -> Floats:
        return self.response.family.scores(self.response.codes, self.link) * self.response.full_weights

    def residuals(self, kind: str) -> Floats:
        """One for each level and row, except that a deviance residual is one size for the row."""
        response, weights = self.response, self.response.full_weights
        if kind == "deviance":
            return np.sqrt(weights * np.maximum(response.family.losses(self.y, self.link), 0.0))
        if kind == "working":
            raise DataError('A model of categories has no working residuals. Use kind="response".')
        residuals: Floats = (response.codes == np.arange(len(self.means))[:, None]) - self.means
        return (
            residuals if kind == "response" else residuals * np.sqrt(weights / np.maximum(self.means, 1e-300))
        )
