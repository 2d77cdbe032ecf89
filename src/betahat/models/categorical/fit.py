"""What the fits share whose response is a category."""

from dataclasses import dataclass
from itertools import compress
from math import log
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from betahat.design.model import Model
from betahat.errors import (
    BetahatError,
    SeparationWarning,
    choose,
    listing,
    warn,
)
from betahat.estimation import sandwich
from betahat.estimation.estimates import critical_value, logit_limits, std_errors_from
from betahat.estimation.least_squares import Solution
from betahat.estimation.submodels import RefittedSubmodels, Submodels
from betahat.families.categorical import CategoricalFamily, Multinomial
from betahat.families.links import LINKS
from betahat.models import saved, summary
from betahat.models.categorical.likelihood import Layout
from betahat.models.categorical.maximum import Maximum, maximise
from betahat.models.categorical.predictor import CategoricalPredictor
from betahat.models.categorical.response import CategoricalResponse, CategoricalRows, level_weights
from betahat.models.parametric import ParametricFit
from betahat.saving.codec import COUNT, NUMBER, Codec, array, one_of, optional, require
from betahat.saving.plans import TEXTS
from betahat.support import text
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property, figure

# The information is a square matrix of this size, and is summed for each pair of outcomes.
MAX_COEFFICIENTS = 5_000
CATEGORY_LINKS = ("logit", "probit", "cloglog", "cauchit")


class CategoricalSettings(NamedTuple):
    result: "type[CategoricalFit]"
    link: str
    vcov: str = "classical"
    # Those of a fit, which every later fit of its model must have.
    levels: tuple[str, ...] | None = None

    def family(self, levels: tuple[str, ...]) -> CategoricalFamily:
        return self.result._family_class(Multinomial(), LINKS[self.link], levels=levels)

    def fit(self, model: Model) -> Any:
        sandwich.check_kind(choose("vcov", self.vcov, ("classical", "HC0", "HC1", "HAC")), model)
        weights = level_weights(model, self.levels)
        family = self.family(tuple(weights))
        if (count := self.result._size(model.design.width, len(weights) - 1)) > MAX_COEFFICIENTS:
            raise BetahatError(
                f"The model has {count:,} coefficients, and the limit is {MAX_COEFFICIENTS:,}. "
                "Drop terms, or merge levels."
            )
        maximum = maximise(self.result._layout_class, family, model)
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
            "link": one_of(CATEGORY_LINKS),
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
