"""Multinomial logistic regression."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from betahat.design.inputs import read_serial
from betahat.design.preparing import prepare
from betahat.errors import (
    FormulaError,
    listing,
)
from betahat.families.categorical import BaselineLogits
from betahat.models.categorical.fit import CategoricalFit, CategoricalSettings
from betahat.models.categorical.likelihood import MultinomialLayout
from betahat.support import progress as progress_bar
from betahat.support.calls import public


@public
def multinom(
    formula: Any,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    vcov: str = "classical",
    cluster: Any = None,
    lag: int | None = None,
    time: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    env: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> "MultinomialFit":
    """Fit a multinomial logistic regression, as R's `nnet::multinom` does.

    Args:
        formula: As in `lm`. The response is a factor, text or numbers, and its first level is the base.
        data: As in `lm`.
        weights: How many cases each row stands for: a column, an expression or an array.
        subset: As in `lm`.
        vcov: "classical", "HC0", "HC1" or "HAC".
        cluster: A column or an array of groups, within which responses may be correlated; or a list of them.
        lag: As in `lm`.
        time: As in `lm`.
        contrasts: As in `lm`.
        env: As in `lm`.
        progress: Whether a long call shows a bar.

    Returns:
        The fit, with a set of coefficients for each level but the first.

    >>> fit = bh.multinom("passengerClass ~ sex", bh.datasets.load("titanic"))
    >>> fit.levels, fit.predict({"sex": "male"}).round(2)
    (('1st', '2nd', '3rd'), array([[0.21, 0.2 , 0.58]]))
    """
    with progress_bar.task("multinom", progress):
        model = prepare(
            formula,
            data,
            weights,
            subset,
            cluster=cluster,
            serial=read_serial(vcov, lag, time),
            contrasts=contrasts,
            env=env,
            streams=True,
        )
        if model.design.terms.offsets:
            raise FormulaError(
                "multinom takes no offset, since it is not clear which outcomes it would shift."
            )
        fit: MultinomialFit = CategoricalSettings(MultinomialFit, "logit", vcov).fit(model)
        return fit


@dataclass(frozen=True, eq=False, repr=False)
class MultinomialFit(CategoricalFit):
    """The result of `multinom`. A coefficient's name is its outcome, a colon, and its column."""

    title = "Multinomial logistic model"
    _family_class = BaselineLogits
    _layout_class = MultinomialLayout

    @staticmethod
    def _size(columns: int, links: int) -> int:
        return columns * links

    def _heading(self) -> str:
        return f"Log odds of {listing(self.levels[1:])}, each against {self.levels[0]}"
