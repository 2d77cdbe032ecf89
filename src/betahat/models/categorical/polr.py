"""Cumulative link models for ordered categories."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from betahat.data.factor import Factor
from betahat.design.inputs import read_serial
from betahat.design.preparing import prepare
from betahat.errors import (
    DataError,
    FormulaError,
    choose,
    listing,
    worded,
)
from betahat.families.categorical import CumulativeLinks
from betahat.models.categorical.fit import CATEGORY_LINKS, CategoricalFit, CategoricalSettings
from betahat.models.categorical.likelihood import OrdinalLayout
from betahat.support import progress as progress_bar
from betahat.support.calls import public


@public
def polr(
    formula: Any,
    data: Any,
    *,
    link: str = "logit",
    weights: Any = None,
    subset: Any = None,
    vcov: str = "classical",
    cluster: Any = None,
    lag: int | None = None,
    time: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    env: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> "OrdinalFit":
    """Fit a proportional odds or other cumulative link model, as R's `MASS::polr` does.

    The link of the probability of level k or a lower one is the threshold ζₖ less X b.

    Args:
        formula: As in `lm`. The response is a categorical, whose levels are in order, or numbers.
        data: As in `lm`.
        link: "logit", "probit", "cloglog" or "cauchit".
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
        The fit, whose coefficients are the slopes and then the thresholds.

    >>> list(bh.polr("ordered(passengerClass) ~ sex", bh.datasets.load("titanic")).coef)
    ['sexmale', '1st|2nd', '2nd|3rd']
    """
    settings = CategoricalSettings(
        OrdinalFit, choose("link", "logit" if link == "logistic" else link, CATEGORY_LINKS), vcov
    )
    with progress_bar.task("polr", progress):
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
        if isinstance(value := model.response_as_given, Factor) and value.kind == "text":
            label, levels = model.response_label, listing(map(repr, value.occurring()))
            raise DataError(
                f"The response {label} is plain text, which has no order. "
                f"{worded('Make it a categorical, or', 'In the formula,')} write "
                f"ordered({label}, levels = c(...)) with its levels from low to high. They are {levels}."
            )
        if not (model.design.terms.intercept or model.matrix_names):
            raise FormulaError("The thresholds stand for the intercept. Take the 0 or -1 out of the formula.")
        if not model.design.terms.intercept:
            model = model.recoded(replace(model.design.terms, intercept=True))
        fit: OrdinalFit = settings.fit(model)
        return fit


@dataclass(frozen=True, eq=False, repr=False)
class OrdinalFit(CategoricalFit):
    """The result of `polr`."""

    title = "Ordinal model"
    _family_class = CumulativeLinks
    _layout_class = OrdinalLayout

    @staticmethod
    def _size(columns: int, links: int) -> int:
        return columns - 1 + links

    def _heading(self) -> str:
        return f"Link: {self.link}; levels: {' < '.join(self.levels)}. A positive slope favours higher levels"
