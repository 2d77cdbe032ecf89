"""Multinomial logistic regression, and cumulative link models for ordered categories."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from math import log
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from betahat.data.factor import Factor
from betahat.design.evaluation import read_serial
from betahat.design.model import Model
from betahat.design.preparing import prepare
from betahat.errors import (
    BetahatError,
    ConvergenceError,
    DataError,
    FormulaError,
    SeparationWarning,
    choose,
    listing,
    setting,
    warn,
    worded,
)
from betahat.estimation import sandwich
from betahat.estimation.estimates import critical_value, logit_limits, std_errors_from
from betahat.estimation.least_squares import Solution
from betahat.estimation.submodels import RefittedSubmodels, Submodels
from betahat.families.categorical import BaselineLogits, CategoricalFamily, CumulativeLinks, Multinomial
from betahat.families.links import LINKS
from betahat.models import saved, summary
from betahat.models.categorical.likelihood import Layout, MultinomialLayout, OrdinalLayout
from betahat.models.categorical.maximum import Maximum, maximise
from betahat.models.categorical.predictor import CategoricalPredictor
from betahat.models.categorical.response import CategoricalResponse, CategoricalRows, level_weights
from betahat.models.parametric import ParametricFit
from betahat.saving.codec import COUNT, NUMBER, Codec, array, one_of, optional, require
from betahat.saving.plans import TEXTS
from betahat.support import progress as progress_bar, text
from betahat.support.arrays import Floats, Ints
from betahat.support.calls import public
from betahat.support.lazy import cached_property, figure

# The information is a square matrix of this size, and is summed for each pair of outcomes.
MAX_COEFFICIENTS = 5_000
_LINKS = ("logit", "probit", "cloglog", "cauchit")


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
        OrdinalFit, choose("link", "logit" if link == "logistic" else link, _LINKS), vcov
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


class CategoricalSettings(NamedTuple):
    result: "type[CategoricalFit]"
    link: str
    vcov: str = "classical"
    # Those of a fit, which every later fit of its model must have.
    levels: tuple[str, ...] | None = None

    def family(self, levels: tuple[str, ...]) -> CategoricalFamily:
        return self.result._family_class(Multinomial(), LINKS[self.link], levels=levels)

    def _refuse_separation(self, model: Model, levels: tuple[str, ...]) -> None:
        """Cauchy tails near their limits too slowly to prove separation, which no link changes."""
        found = maximise(self.result._layout_class, self._replace(link="logit").family(levels), model)
        if len(infinite := np.array(found.layout.labels(model.design)["term"])[found.infinite != 0]):
            raise ConvergenceError(
                f"Separation: these coefficients are infinite: {listing(infinite, 20)}. The cauchit link "
                f"cannot reach that limit. Use {setting('link', 'logit')}, merge levels or drop terms."
            ) from None

    def fit(self, model: Model) -> Any:
        sandwich.check_kind(choose("vcov", self.vcov, ("classical", "HC0", "HC1", "HAC")), model)
        weights = level_weights(model, self.levels)
        family = self.family(tuple(weights))
        if (count := self.result._size(model.design.width, len(weights) - 1)) > MAX_COEFFICIENTS:
            raise BetahatError(
                f"The model has {count:,} coefficients, and the limit is {MAX_COEFFICIENTS:,}. "
                "Drop terms, or merge levels."
            )
        try:
            maximum = maximise(self.result._layout_class, family, model)
        except ConvergenceError:
            if self.link == "cauchit":
                self._refuse_separation(model, family.levels)
            raise
        fit = self.result(
            model, self._replace(levels=family.levels), maximum, np.array(list(weights.values()))
        )
        for note in fit._separation_notes:
            warn(note, SeparationWarning)
        return fit


@dataclass(frozen=True, eq=False, repr=False)
class CategoricalFit(ParametricFit):
    """A fit whose response is a category. Its predictions have a column for each of its `levels`."""

    has_submodels = True
    is_least_squares = False
    weights_count_cases = True
    _rows_class = CategoricalRows
    _family_class: ClassVar[type[CategoricalFamily]]
    _layout_class: ClassVar[type[Layout]]

    settings: CategoricalSettings
    _maximum: Maximum
    _level_weights: Floats

    @staticmethod
    def _size(columns: int, links: int) -> int:
        raise NotImplementedError

    @property
    def _sum_of_terms(self) -> NoReturn:
        raise BetahatError(
            "A model of categories has a linear predictor for each level or cut point, and not one sum of "
            'terms. Use predict with scale="link", or plot.effects.'
        )

    @cached_property
    def predictor(self) -> CategoricalPredictor:
        return CategoricalPredictor(self._maximum)

    @property
    def family_instance(self) -> CategoricalFamily:
        return self._maximum.layout.family

    @cached_property
    def response(self) -> CategoricalResponse:
        return CategoricalResponse(self.model, self.family_instance)

    @property
    def structure(self) -> Solution:
        return self._maximum.layout.structure

    @property
    def owners(self) -> Ints:
        return self._maximum.layout.owners

    def _labels(self) -> dict[str, list[str]]:
        return self._maximum.layout.labels(self.model.design)

    @cached_property
    def _names(self) -> tuple[str, ...]:
        return tuple(map(":".join, zip(*self._labels().values(), strict=True)))

    @property
    def iterations(self) -> int:
        """The number of Newton steps taken on all the rows."""
        return self._maximum.iterations

    @property
    def df_model(self) -> int:
        return len(self._maximum.layout.free)

    @property
    def deviance(self) -> float:
        """Minus twice the log-likelihood."""
        return float(self._maximum.deviance)

    @property
    def loglik(self) -> float:
        return -self.deviance / 2

    @property
    def bic(self) -> float:
        """Schwarz's criterion. As in R, a row counts as many cases as its weight."""
        return self.deviance + log(self._level_weights.sum()) * self.df_model

    @figure
    def null_deviance(self) -> float:
        """The deviance with only the offset and, if the model has them, the intercepts."""
        design, weights = self.model.design, self._level_weights
        if design.terms.offsets:
            return self.submodels.deviance(design.columns([], intercept=True))[1]
        shares = weights / weights.sum() if len(self.model.constant_columns) else 1 / len(weights)
        return float(-2 * np.sum(weights * np.log(shares)))

    @property
    def r_squared(self) -> float:
        return 1 - self.deviance / self.null_deviance

    @property
    def submodels(self) -> Submodels:
        kind, family = self._layout_class, self.family_instance

        def fitted(model: Model) -> tuple[int, float]:
            found = maximise(kind, family, model)
            return len(found.layout.free), found.deviance

        self.model.require_rows()
        return RefittedSubmodels(self.model, fitted, (self.df_model, self.deviance))

    def _band(self, model: Model, level: float, new_weights: Floats | float | None) -> dict[str, Floats]:
        """Each level's band is built on the logit of its probability, so it stays between 0 and 1."""
        if new_weights is not None:
            raise BetahatError(
                'A category has no prediction band. Use kind="confidence" for its probability.'
            )
        family, estimates, eta = self.family_instance, self.estimates, self.predictor.link(model)
        chances, units = family.inverse_link(eta), np.eye(len(self.levels))[:, :, None]
        variances = [
            self.predictor.variance_of(model, family.pull_back(eta, unit), estimates.covariance)
            for unit in units
        ]
        std_error = std_errors_from(np.array(variances), is_robust=estimates.is_robust)
        rest = np.array([np.delete(chances, k, axis=0).sum(axis=0) for k in range(len(chances))])
        lower, upper = logit_limits(chances, rest, critical_value(level, estimates.df) * std_error)
        return {"fit": chances, "std_error": std_error, "lower": lower, "upper": upper}

    def _empirical_margins(self, level: float) -> Floats:
        raise BetahatError('A category has no empirical band. Use kind="confidence" for its probability.')

    def _draw(self, random: np.random.Generator, nsim: int) -> Any:
        if self.model.counts.is_weighted:
            raise BetahatError(
                "A weighted row stands for several cases, so no one level can be drawn for it."
            )
        below = np.cumsum(self.rows.means, axis=0)[:-1]
        uniform = random.random((nsim, below.shape[1]))
        return np.array(self.levels, dtype=object)[sum(uniform >= edge for edge in below)]

    @property
    def _undetermined(self) -> list[str]:
        return list(compress(self._names, np.isnan(self._maximum.infinite)))

    @property
    def _separation_notes(self) -> list[str]:
        infinite = list(compress(self._names, np.abs(self._maximum.infinite) == 1))
        kinds = {"infinite": infinite, "undetermined, even in sign": self._undetermined}
        found = ". These are ".join(f"{kind}: {listing(some, 20)}" for kind, some in kinds.items() if some)
        note = (
            "Separation: some levels never occur in some rows' circumstances, so these coefficients are "
            f"{found}. Predictions take their limits, and drop1() still applies. "
            "To get finite ones, merge levels or drop terms."
        )
        return [note] if found else []

    @property
    def notes(self) -> list[str]:
        return self._separation_notes + super().notes

    def _glance(self) -> dict[str, float]:
        return {"edf": self.df_model} | self._named("null_deviance loglik aic bic deviance df_residual nobs")

    def _summary(self) -> list[text.Part]:
        return [
            self._heading(),
            "",
            *summary.coefficients(self.estimates, undetermined=self._undetermined),
            *summary.polynomial_coding(self.model.design),
            *summary.notes(self.notes),
            *self.details,
            f"Null deviance: {text.number(self.null_deviance, 5)}",
            f"Residual deviance: {text.number(self.deviance, 5)}, with {self.df_model:,} coefficients",
            f"AIC: {text.number(self.aic, 5)}",
        ]

    def _heading(self) -> str:
        raise NotImplementedError

    @classmethod
    def _saved_form(cls, model: Model) -> Codec:
        def opened(
            link: str,
            vcov: str,
            levels: Any,
            level_weights: Floats,
            structure: Solution,
            known: Any,
            **found: Any,
        ) -> Any:
            require(len(set(levels)) == len(levels) == len(level_weights) > 1, "the levels do not match")
            settings = CategoricalSettings(cls, link, vcov, levels)
            maximum = Maximum(cls._layout_class(settings.family(levels), structure), **found)
            is_whole = len(maximum.working) == len(maximum.layout.metric)
            require(
                is_whole and len(maximum.infinite) == len(maximum.layout.owners),
                "the coefficients do not match",
            )
            return cls(model, settings, maximum, level_weights, known=known)

        square = array("working", "working")
        found = {
            "working": array("working"),
            "covariance": square,
            "infinite": array(""),
            "deviance": NUMBER,
            "iterations": COUNT,
        }
        parts: saved.Fields = {
            "link": one_of(_LINKS),
            **saved.VCOV,
            "levels": TEXTS,
            "level_weights": ("_level_weights", array("")),
            "structure": saved.solution(model),
            **{key: (f"_maximum.{key}", codec) for key, codec in found.items()},
        }
        return saved.form(
            opened,
            parts,
            {"null_deviance": NUMBER, "robust_covariance": ("_robust_covariance", optional(square))},
        )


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
