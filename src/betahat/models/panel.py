"""Models with absorbed effects or instruments, which `lm` and `glm` fit from fixest's formulas."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from betahat.data.results import DataFrame, make_table
from betahat.design.grouping import Grouping
from betahat.design.model import Model
from betahat.design.streams.stream import Stream
from betahat.errors import BetahatError, listing, setting, spelled, warn
from betahat.estimation import sandwich
from betahat.estimation.effects import Effects
from betahat.estimation.least_squares import Solution
from betahat.estimation.linear_predictor import LinearPredictor
from betahat.estimation.panel.estimate import Outcome, estimate_panel
from betahat.estimation.panel.groups import Groups
from betahat.estimation.panel.perfect_rows import learn_groups
from betahat.estimation.panel.predictor import PanelPredictor
from betahat.estimation.panel.within import WithinEncoder
from betahat.estimation.predictor import ParametricPredictor
from betahat.estimation.resampling import Resampling
from betahat.estimation.response import Response, read_response
from betahat.families.family import GAUSSIAN, Family
from betahat.models import family_parameters, saved, summary
from betahat.models.linear import TermsFit
from betahat.saving.codec import (
    COUNT,
    FLAG,
    NUMBER,
    TEXT,
    Codec,
    array,
    converted,
    optional,
    record,
    require,
    sequence,
)
from betahat.saving.groupings import grouping_codec
from betahat.support import text
from betahat.support.arrays import Floats, Ints, Mask
from betahat.support.lazy import cached_property, figure

# Staiger and Stock's (1997) rule for a first stage's F.
_WEAK = 10.0


class PanelSettings(NamedTuple):
    family: Family = GAUSSIAN
    vcov: str = "classical"
    is_from_glm: bool = False
    # In a bootstrap's sample, the groupings that lie within the clusters that were drawn.
    copied: tuple[str, ...] = ()

    def fit(self, model: Model) -> "PanelFit":
        family = self.family
        if self.vcov in ("HC2", "HC3"):
            raise BetahatError(
                f"{self.vcov} needs leverages, which absorbed effects and instruments do not give. "
                f"Use {setting('vcov', 'HC1')}."
            )
        if family.estimates_parameter:
            raise BetahatError(
                f"With absorbed effects, give {spelled(*family.parameters)}, or use the Poisson family with "
                "clusters, whose estimates hold whatever the variance."
            )
        if isinstance(model.data, Stream) and not family.is_linear:
            raise BetahatError(
                "A glm with absorbed effects needs all the rows in memory, but the data is read "
                f"a part at a time. {model.data.source.remedy}"
            )
        with model.solving():
            # Any numbers suit a linear model, so it needs no pass to check them.
            groups, response = learn_groups((Response if family.is_linear else read_response)(model, family))
            sandwich.check_kind(self.vcov, response.model)
            predictor, outcome, predicted, is_perfect = estimate_panel(response, groups, self.copied)
        kind = AbsorbedGeneralizedFit if self.is_from_glm else PanelFit
        known = {"_is_perfect": is_perfect} if family.is_linear else {}
        fit = kind(response.model, self, predictor, outcome, predicted, known=known)
        for note in fit._absorption_notes + fit._instrument_notes:
            warn(note)
        return fit


@dataclass(frozen=True, eq=False, repr=False)
class PanelFit(TermsFit):
    """The result of `lm` with absorbed effects or instruments. Its covariances follow fixest."""

    title = "Linear model"
    has_wald_tests = True
    _cluster_correction = "HC1"
    theta = cached_property(family_parameters.theta)
    power = cached_property(family_parameters.power)

    settings: PanelSettings
    _predictor: PanelPredictor
    _outcome: Outcome
    # With instruments, the same on the predicted columns. A loaded fit has its covariance instead.
    _predicted: PanelPredictor | None = None

    @property
    def predictor(self) -> PanelPredictor:
        return self._predictor

    @property
    def _scoring_predictor(self) -> ParametricPredictor:
        return self._predicted or self._predictor

    @property
    def family_instance(self) -> Family:
        return self.settings.family

    @property
    def _column_coefficients(self) -> Floats:
        return self._predictor.inner.coefficients

    def _inestimable_rows(self, model: Model) -> Mask:
        return np.isnan(self.predictor.link(model))

    @cached_property
    def population(self) -> "PanelFit":
        if not self._groups.sizes:
            return self
        _ = self.estimates, self.loglik  # They come from the residuals, which need each row's own effects.
        return replace(self, _predictor=self._predictor.averaged(self.model), known=self.known.copy())

    @property
    def resampling(self) -> Resampling:
        nested = tuple(one.name for one in self._groups.groupings if sandwich.is_nested(self.model, one))
        return replace(super().resampling, refit=self.settings._replace(copied=nested).fit)

    @property
    def _groups(self) -> Groups:
        return self._predictor.groups

    @property
    def _as_written(self) -> list[Grouping]:
        names = list(map("^".join, self.model.design.terms.absorbed))
        return sorted(self._groups.groupings, key=lambda one: names.index(one.name))

    @property
    def _names(self) -> tuple[str, ...]:
        return self.model.design.names[self._predictor.shown]

    @property
    def owners(self) -> Ints:
        return np.arange(self.model.design.width)[self._predictor.shown]

    @property
    def structure(self) -> Solution:
        return self._predictor.inner.structure

    @property
    def effects(self) -> Effects:
        return Effects.of(self._predictor.inner, self.estimates)

    @property
    def rank(self) -> int:
        """The number of coefficients that are not aliased, without the absorbed effects."""
        return self.structure.decomposition.rank - bool(self.model.design.terms.absorbed)

    @property
    def df_model(self) -> int:
        return self.rank + self._outcome.absorbed

    @property
    def _sandwich_rank(self) -> float:
        """Effects that are nested in clusters do not count, since the number of clusters allows for them."""
        groupings = self._groups.groupings
        apart = [
            one
            for one in groupings
            if not (one.name in self.settings.copied or sandwich.is_nested(self.model, one))
        ]
        if len(apart) == len(groupings):
            return self.df_model
        return self.rank + 1 + sum(len(one) - 1 for one in apart)

    @property
    def deviance(self) -> float:
        """The misfit. With instruments, it is that of the response on the instrumented terms themselves."""
        return self._outcome.deviance

    @figure
    def loglik(self) -> float:
        """The log-likelihood; NaN for a quasi family or two-stage least squares, which maximise none."""
        return np.nan if self._instrumented else float(self.response.loglik(np.array(self.deviance)))

    @property
    def adj_r_squared(self) -> float:
        """R², allowing for the number of coefficients and effects."""
        rows = self.nobs - self.model.design.terms.intercept
        return 1 - (1 - self.r_squared) * rows / self.df_residual if self.df_residual > 0 else np.nan

    @property
    def within_r_squared(self) -> float:
        """For a linear model, the share that the terms explain of what the absorbed effects leave."""
        squares = self._outcome.within_squares
        return 1 - self.deviance / squares if squares and self._groups.sizes else np.nan

    def fixef(self) -> DataFrame:
        """The absorbed effects. In each connected set, the first level of all but the largest factor is zero.

        Returns:
            A table with the columns `group level estimate`.

        >>> data = {"g": ["a", "a", "b", "b"], "x": [0, 1, 0, 1], "y": [1, 3, 5, 7]}
        >>> bh.lm("y ~ x | g", data).fixef()["estimate"].round().to_list()
        [1.0, 5.0]
        """
        if not self._groups.sizes:
            raise BetahatError("The model has no absorbed effects. They follow a bar, as in y ~ x | firm.")
        effects = dict(zip(self._groups.groupings, self._predictor.effects(), strict=True))
        pairs = [(one, effects[one]) for one in self._as_written]
        columns: dict[str, Any] = {
            "group": [one.name for one, _ in pairs for _ in range(len(one))],
            "level": [label for one, _ in pairs for label in one.labels("_")],
            "estimate": np.concatenate([its for _, its in pairs]),
        }
        return make_table(self.model.library, columns)

    @property
    def _instrumented(self) -> list[str]:
        design = self.model.design
        return [design.names[column] for column in design.columns(design.terms.instrumented)]

    def _instrument_tests(self) -> dict[str, Any]:
        names, tests = self._instrumented, self._outcome.tests
        if tests is None:
            raise BetahatError("The model has no instruments. They come last, as in y ~ x | price ~ tax.")
        labels = {"test": ["weak"] * len(names) + ["wu_hausman", "sargan"], "term": [*names, None, None]}
        return labels | dict(zip(("statistic", "df", "p_value"), tests.copy(), strict=True))

    def instruments(self) -> DataFrame:
        """Tests of the instruments, which assume errors that are independent and alike in spread.

        Returns:
            A table with the columns `test term statistic df p_value`. "weak" is each first stage's F, which
            should be well above 10. "wu_hausman" asks whether least squares would differ. "sargan" asks
            whether the instruments agree, and needs more of them than instrumented terms.

        >>> fit = bh.lm("Life.Exp ~ Frost | Murder ~ Illiteracy", bh.datasets.load("states"))
        >>> fit.instruments()["test"].to_list()
        ['weak', 'wu_hausman', 'sargan']
        """
        return make_table(self.model.library, self._instrument_tests())

    @property
    def has_bands(self) -> bool:  # type: ignore[override]
        """Whether `interval` works, which it does not with absorbed effects."""
        return not self._groups.sizes

    @property
    def _why_no_bands(self) -> str:
        return (
            "A band would need the standard errors of the absorbed effects, which are not found. emmeans "
            "gives intervals at their mean. For a group's own, write it as a term, as in + factor(firm)."
        )

    def _profile_limits(self, level: float) -> dict[str, Floats]:
        raise BetahatError('Absorbed effects and instruments have no profile intervals. Use method="wald".')

    def _draw(self, random: np.random.Generator, nsim: int) -> Floats:
        if self._instrumented:
            raise BetahatError(
                f"The model does not say how its errors depend on {listing(self._instrumented)}, "
                "so it cannot be simulated. bootstrap resamples its rows."
            )
        return super()._draw(random, nsim)

    @property
    def _absorption_notes(self) -> list[str]:
        aliased = [name for name, b in self.coef.items() if b != b]
        if not (aliased and self._groups.sizes):
            return []
        why = "which the absorbed effects and the earlier terms determine"
        return [f"There is no estimate for {listing(aliased)}, {why}."]

    @property
    def _instrument_notes(self) -> list[str]:
        if (tests := self._outcome.tests) is None:
            return []
        return [
            f"The instruments of {name} are weak: the first stage's F is {text.number(f, 3)}, not {_WEAK:g}. "
            "The estimates lean toward those of least squares, and the tests are unreliable."
            for name, f in zip(self._instrumented, tests[0], strict=False)
            if f < _WEAK
        ]

    @property
    def notes(self) -> list[str]:
        return self._absorption_notes + self._instrument_notes + super().notes

    @property
    def details(self) -> list[str]:
        absorbed = [f"{one.name} ({len(one):,})" for one in self._as_written]
        return (
            self._heading
            + [f"Absorbed effects: {', '.join(absorbed)}"] * bool(absorbed)
            + [f"Two-stage least squares for {listing(self._instrumented)}"] * bool(self._instrumented)
            + super().details
        )

    @property
    def merits(self) -> dict[str, float]:
        """Two-stage least squares maximises no likelihood, so it has no AIC to compare."""
        shares = self._named("r_squared adj_r_squared") if self.family_instance.is_linear else {}
        return shares | ({"df": self.df_model} if self._instrumented else super().merits)

    def _glance(self) -> dict[str, float]:
        if self.family_instance.is_linear:
            return self._named(
                "r_squared adj_r_squared within_r_squared sigma loglik aic bic deviance df_residual nobs"
            )
        return self._named("null_deviance df_null loglik aic bic deviance df_residual nobs dispersion")

    @property
    def _heading(self) -> list[str]:
        """The first of the `details`, which go under the title."""
        return []

    def _summary(self) -> list[text.Part]:
        number, family, df = text.number, self.family_instance, f"on {self.df_residual:,} degrees of freedom"
        heading = self._heading
        parts: list[text.Part] = [
            *heading,
            "",
            *summary.coefficients(self.estimates),
            *summary.polynomial_coding(self.model.design),
        ]
        if self._instrumented:
            rows = (
                [f"{test} {term or ''}".strip(), number(statistic), f"{its_df:g}", text.p_value(p)]
                for test, term, statistic, its_df, p in zip(*self._instrument_tests().values(), strict=True)
                if its_df
            )
            parts += ["Instruments:", text.Table(["", "Statistic", "df", "p-value"], rows), ""]
        parts += [*summary.notes(self.notes), *self.details[len(heading) :]]
        if not family.is_linear:
            return [*parts, *self._deviance_lines()]
        within = f", within: {number(self.within_r_squared)}" * bool(self._groups.sizes)
        return [
            *parts,
            f"Residual standard error: {number(self.sigma)} {df}",
            f"R-squared: {number(self.r_squared)}, adjusted: {number(self.adj_r_squared)}{within}",
        ]

    @classmethod
    def _saved_form(cls, model: Model) -> Codec:
        dense = replace(model, encoder=WithinEncoder.plain(model.design))

        def predictor(
            solution: Solution, groupings: Any, projections: Floats, levels: Floats, components: Any
        ) -> PanelPredictor:
            groups = Groups(groupings)
            require(len(levels) == sum(groups.sizes), "the effects do not match their levels")
            require(
                [len(sets) - groups.sizes[0] for sets in components] == list(groups.sizes[1:]),
                "a set is cut short",
            )
            encoder = WithinEncoder(
                model.design, groups, projections.reshape(len(levels), model.design.width - 1)
            )
            return PanelPredictor(LinearPredictor(solution, solution), encoder, levels, components)

        def opened(family: Family, vcov: str, outcome: Outcome, known: Any, **parts: Any) -> PanelFit:
            settings = PanelSettings(family, vcov, cls is AbsorbedGeneralizedFit)
            return cls(model, settings, predictor(**parts), outcome, known=known)

        whole_numbers = converted(array(""), np.asarray, lambda x: x.astype(np.intp))
        outcome = record(
            Outcome, deviance=NUMBER, absorbed=COUNT, within_squares=NUMBER, tests=optional(array(3, ""))
        )
        parts: saved.Fields = {
            "family": ("family_instance", saved.FAMILY),
            **saved.VCOV,
            "outcome": ("_outcome", outcome),
            "solution": ("structure", saved.solution(dense)),
            "groupings": ("_groups.groupings", sequence(grouping_codec(model))),
            "projections": ("_predictor.encoder.projections", converted(array(""), np.ravel, np.asarray)),
            "levels": ("_predictor.levels", array("")),
            "components": ("_predictor.components", sequence(whole_numbers)),
        }
        figures: saved.Fields = {
            "dispersion": NUMBER,
            "null_deviance": NUMBER,
            "success": TEXT,
            "perfect": ("_is_perfect", FLAG),
        }
        return saved.form(opened, parts, figures | saved.PARAMETRIC)


@dataclass(frozen=True, eq=False, repr=False)
class AbsorbedGeneralizedFit(PanelFit):
    """The result of `glm` with absorbed effects."""

    title = "Generalised linear model"
    is_least_squares = False
    _default_residuals = "deviance"

    @property
    def _classical_scale(self) -> float:
        """With fixest's small-sample correction."""
        if self.family_instance.is_linear or self.df_residual <= 0:
            return self.dispersion
        return self.dispersion * (self.nobs - 1) / self.df_residual

    @property
    def _heading(self) -> list[str]:
        given = "".join(f", {name}: {x:g}" for name, x in self.family_instance.parameters.items())
        return [self._family_line(given)]
