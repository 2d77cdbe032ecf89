"""What linear and generalised linear mixed models share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, Self

import numpy as np

from betahat.data.results import DataFrame, make_table
from betahat.design.model import Model
from betahat.design.new_data import UNSEEN
from betahat.errors import BetahatError, listing
from betahat.estimation.estimates import critical_value
from betahat.estimation.least_squares import Solution
from betahat.estimation.mixed.estimate import (
    FittedBlock,
    MixedPredictor,
    NewGroupsPredictor,
    PopulationPredictor,
)
from betahat.estimation.mixed.prediction_error import GroupSums, PredictionError, of_fixed, with_new_groups
from betahat.estimation.mixed.profile import Surface, Variance
from betahat.estimation.predictor import ParametricPredictor
from betahat.estimation.resampling import Resampling, Simulated
from betahat.models import summary
from betahat.models.parametric import ParametricFit
from betahat.support import progress as progress_bar, text
from betahat.support.arrays import Floats
from betahat.support.calls import public
from betahat.support.lazy import cached_property, figure


@dataclass(frozen=True, eq=False, repr=False)
class MixedFit(ParametricFit):
    """A fit with random effects. Its coefficients are the fixed effects."""

    has_wald_tests = True
    unseen_choices = (*UNSEEN, "population")

    _solution: Solution
    _blocks: Sequence[FittedBlock]
    # -2 log-likelihood, or the REML criterion.
    _criterion: float
    # Whether its predictions have the groups' effects.
    _is_conditional: bool = field(default=True, kw_only=True)
    # Without them, whether its bands are for rows in new groups, and not for the mean over the groups.
    _is_in_new_groups: bool = field(default=False, kw_only=True)

    @cached_property
    def _fixed(self) -> PopulationPredictor:
        return PopulationPredictor(self._solution, self._solution)

    @cached_property
    def predictor(self) -> ParametricPredictor:
        if self._is_in_new_groups:
            return NewGroupsPredictor(self._fixed, self._blocks)
        return MixedPredictor(self._fixed, self._blocks) if self._is_conditional else self._fixed

    @cached_property
    def population(self) -> Self:
        known = {name: x for name, x in self.known.items() if name != "_residual_quantiles"}
        return replace(self, _is_conditional=False, known=known)

    @property
    def _sum_of_terms(self) -> Self:
        return self.population

    @property
    def structure(self) -> Solution:
        return self._solution

    @property
    def by_maximum_likelihood(self) -> Self:
        """The fit whose likelihood can be compared with that of other fixed effects: not one by REML."""
        return self

    @property
    def rank(self) -> int:
        """The number of fixed effects that are not aliased."""
        return self._solution.decomposition.rank

    @property
    def df_model(self) -> int:
        """The fixed effects, and the variances and correlations of the random ones."""
        return self.rank + sum(len(one.block.directions) for one in self._blocks)

    @property
    def df_residual(self) -> float:
        return self.nobs - self._parameters

    @property
    def loglik(self) -> float:
        """The log-likelihood, with the random effects integrated out. Under REML it is the restricted one."""
        return -self._criterion / 2

    @property
    def test_deviance(self) -> float:
        return self._criterion

    @property
    def resampling(self) -> Resampling:
        return Simulated(
            self.model, self.settings.fit, lambda random: self._draw(random, 1)[0], self.response.replaced
        )

    @property
    def groups(self) -> dict[str, int]:
        """The number of levels of each grouping."""
        return {one.block.grouping.name: len(one.block.grouping) for one in self._blocks}

    def _variance_rows(self) -> list[tuple[str, str | None, str | None, float]]:
        rows: list[tuple[str, str | None, str | None, float]] = []
        for one in self._blocks:
            group, names = one.block.grouping.name, one.block.names
            covariance = one.covariance * self.dispersion
            spreads = np.sqrt(covariance.diagonal())
            with np.errstate(all="ignore"):
                correlations = (covariance / spreads / spreads[:, None]).clip(-1.0, 1.0)
            for its in one.block.sets:
                places = range(its.start, its.stop)
                rows += [(group, names[a], None, spreads[a]) for a in places]
                rows += [(group, names[a], names[b], correlations[a, b]) for a, b in combinations(places, 2)]
        return rows + [("Residual", None, None, self.sigma)] * self.family_instance.estimates_dispersion

    def _surface(self) -> Surface:
        """The likelihood around its maximum."""
        raise NotImplementedError

    def _profile_limits(self, level: float) -> dict[str, Floats]:
        critical = critical_value(level, np.inf)
        self.model.require_rows()
        with self.model.solving():
            low, high = self._surface().of_fixed(self._names, critical)
        return {"conf_low": low, "conf_high": high}

    def _variance_limits(self, level: float) -> dict[str, Floats]:
        critical = critical_value(level, np.inf)
        self.model.require_rows()
        places = {
            (one.block.grouping.name, name): (k, a)
            for k, one in enumerate(self._blocks)
            for a, name in enumerate(one.block.names)
        }
        wanted = {}
        for group, term, other, _ in self._variance_rows():
            found = [places[group, name] for name in (term, other) if name]
            which = Variance(found[0][0], tuple(a for _, a in found)) if found else Variance()
            wanted[which] = f"the {'correlation' if other else 'variance'} for {group}"
        with self.model.solving():
            low, high = self._surface().of_variances(wanted, critical)
        return {"conf_low": low, "conf_high": high}

    @public
    def variances(self, level: float | None = None, *, progress: bool = True) -> DataFrame:
        """The random effects' standard deviations and correlations, and any residual standard deviation.

        Args:
            level: The confidence level of profile intervals, if they are wanted. As in lme4, they are from
                the likelihood, also for a fit by REML.
            progress: Whether a long call shows a bar.

        Returns:
            A table with the columns `group term other estimate`, and with `level`, `conf_low conf_high`. A
            row with `other` is a correlation.

        >>> data = {"g": list("aabbcc"), "y": [1, 3, 5, 7, 9, 11]}
        >>> bh.lmer("y ~ 1 + (1 | g)", data).variances()["estimate"].round(2).to_list()
        [3.87, 1.41]
        """
        *labels, estimates = map(list, zip(*self._variance_rows(), strict=True))
        columns: dict[str, Any] = dict(zip(("group", "term", "other"), labels, strict=True))
        with progress_bar.task("variances", progress):
            limits = {} if level is None else self._variance_limits(level)
        return make_table(self.model.library, columns | {"estimate": np.array(estimates)} | limits)

    def ranef(self) -> DataFrame:
        """The conditional modes of the random effects, and their standard deviations given the estimates.

        Returns:
            A table with the columns `group level term estimate std_error`.

        >>> data = {"g": list("aabbcc"), "y": [1, 3, 5, 7, 12, 14]}
        >>> bh.lmer("y ~ 1 + (1 | g)", data).ranef()["estimate"].round(2).to_list()
        [-4.84, -0.97, 5.81]
        """
        labels: dict[str, Any] = {"group": [], "level": [], "term": []}
        estimates, variances = [], []
        for one in self._blocks:
            grouping, names, whitening = one.block.grouping, one.block.names, one.block.whitening
            labels["group"] += [grouping.name] * one.modes.size
            labels["level"] += grouping.labels(":") * len(names)
            labels["term"] += [name for name in names for _ in range(len(grouping))]
            estimates.append((whitening @ one.modes).ravel())
            variances.append(
                np.einsum("ab,bcl,ac->al", whitening, one.conditional_covariance, whitening).ravel()
            )
        std_errors = np.sqrt(np.maximum(np.concatenate(variances), 0.0) * self.dispersion)
        return make_table(
            self.model.library, labels | {"estimate": np.concatenate(estimates), "std_error": std_errors}
        )

    @property
    def r_squared(self) -> float:
        """NaN, since no one share is right: it depends on whether the groups' effects count as explaining."""
        return np.nan

    @property
    def singular(self) -> bool:
        """Whether a variance is zero or a correlation is ±1, so that fewer effects would fit as well."""
        return any(one.singular_sets for one in self._blocks)

    @property
    def notes(self) -> list[str]:
        notes = []
        for one in self._blocks:
            for its in one.singular_sets:
                names, variances = one.block.names[its], one.covariance.diagonal()[its]
                zeros = [name for name, variance in zip(names, variances, strict=True) if not variance]
                if len(zeros) == 1:
                    what = f"the variance of {zeros[0]} is zero"
                elif zeros:
                    what = f"the variances of {listing(zeros)} are zero"
                else:
                    how = "correlated" if len(names) == 2 else "dependent"
                    what = f"the effects of {listing(names)} are perfectly {how}"
                notes.append(
                    f"The fit is singular: for {one.block.grouping.name}, {what}. That is the best fit "
                    "to this data, and a model with fewer random effects may fit as well."
                )
        return notes + self.family_instance.notes + super().notes

    @public
    def predict(
        self,
        newdata: Any = None,
        random: bool = True,
        *,
        scale: str = "response",
        unseen: str = "error",
        progress: bool = True,
    ) -> Floats:
        """The mean of the response in each row, in its own groups or in typical ones.

        Args:
            newdata: A table, a file's path, a record or a list of records. The default is the rows used.
            random: Whether to add the groups' effects. Without them, new data needs no groups.
            scale: "response", or "link" for the linear predictor.
            unseen: For a group that the fit has never seen: "error"; "population", to give it effects of
                zero; or "missing", to give its rows NaN.
            progress: Whether a long call shows a bar.

        Returns:
            An array with a value for each row.

        >>> fit = bh.lmer("y ~ 1 + (1 | g)", {"g": list("aabbcc"), "y": [1, 3, 5, 7, 9, 11]})
        >>> fit.predict({"g": ["a", "z"]}, unseen="population").round(2)
        array([2.25, 6.  ])
        """
        fit = self if random else self.population
        return ParametricFit.predict(fit, newdata, scale=scale, unseen=unseen, progress=progress)

    @figure
    def _group_sums(self) -> GroupSums:
        self.model.require_rows()
        conditional = replace(self, _is_conditional=True, _is_in_new_groups=False)
        weights_in = conditional._for_parts(lambda rows: rows.working_weights)
        return GroupSums.of(self.model, self._solution, self._blocks, weights_in)

    @cached_property
    def _prediction_error(self) -> PredictionError:
        is_naive = self._find_df is None
        return PredictionError(
            self._group_sums, self._blocks, self._solution, self.estimates, self.dispersion, is_naive
        )

    def _link_variance(self, model: Model, new_weights: Floats | float | None) -> tuple[Floats, Any]:
        if self._is_conditional:
            spread = self._prediction_error.spread(model)
        else:
            between = () if self._find_df else self._prediction_error.between
            spread = of_fixed(model, self._solution, self.estimates, between)
            for one in self._prediction_error.blocks if self._is_in_new_groups else ():
                spread = with_new_groups(spread, model, one, self.dispersion)
        whole = (
            spread if new_weights is None else spread.plus(self.dispersion / new_weights, self.df_residual)
        )
        return spread.variance, whole.df

    @public
    def interval(
        self,
        newdata: Any = None,
        kind: str = "confidence",
        level: float = 0.95,
        *,
        random: bool = True,
        scale: str = "response",
        back_transform: bool = False,
        weights: Any = None,
        unseen: str = "error",
        progress: bool = True,
    ) -> DataFrame:
        """A prediction with a band around it, for each row.

        Args:
            newdata: As in `predict`.
            kind: "confidence" for the mean; "prediction" for a new response with normal errors; or
                "empirical" for a new response, from the quantiles of the residuals.
            level: The share of cases that the band is to cover.
            random: Whether the band is for the row's own groups. If not, a confidence band is for a typical
                group, and the others are for a response in a new group.
            scale: "response", or "link" for the linear predictor and its standard error.
            back_transform: Whether to undo a log or sqrt that is written around the response.
            weights: The new rows' weights, for a prediction band, as for `lm`.
            unseen: As in `predict`. With "population", the band has the variance between groups too.
            progress: Whether a long call shows a bar.

        Returns:
            A table with the columns `fit`, `std_error` (of `fit`, as a guess at the groups' mean), `lower`
            and `upper`.

        >>> fit = bh.lmer("y ~ 1 + (1 | g)", {"g": list("aabbcc"), "y": [1, 3, 5, 7, 9, 11]})
        >>> fit.interval({"g": "a"})["std_error"].round(2).item()
        0.98
        """
        fit = self if random else self.population
        if not (random and self._is_conditional):
            if kind == "prediction":
                known = fit.known | {"_group_sums": self._group_sums}
                fit = replace(fit, _is_in_new_groups=True, known=known)
        elif kind == "empirical" and unseen == "population":
            raise BetahatError(
                "The residuals within groups would give too narrow a band in a new one. Use random=False."
            )
        else:  # A worker on streamed rows cannot start the pass that this needs.
            _ = self._prediction_error
        return ParametricFit.interval(
            fit,
            newdata,
            kind,
            level,
            scale=scale,
            back_transform=back_transform,
            weights=weights,
            unseen=unseen,
            progress=progress,
        )

    def _means_to_draw(self, random: np.random.Generator, nsim: int) -> Floats:
        """Each draw has new random effects."""
        frame, links = self.model.frame, np.tile(self.population.rows.link, (nsim, 1))
        for one in self._blocks:
            codes, columns = one.block.grouping.codes(frame), one.block.columns(frame)
            for column in self.sigma * one.root.T @ columns:
                links += random.standard_normal((nsim, len(one.block.grouping))).take(codes, axis=1) * column
        return self.family_instance.inverse_link(links)

    def _glance(self) -> dict[str, float]:
        return self._named(
            "sigma " * self.family_instance.estimates_dispersion + "loglik aic bic df_residual nobs"
        )

    def _variance_table(self) -> text.Table:
        rows = (
            [group, f"{term} with {other}" if other else term or "", *(["", shown] if other else [shown, ""])]
            for group, term, other, estimate in self._variance_rows()
            for shown in [text.number(estimate, 3 if other else 5)]
        )
        return text.Table(["Group", "Term", "Std. Dev.", "Correlation"], rows, words=(0, 1))

    def _brief(self) -> list[text.Part]:
        return [self.coef.table, "", self._variance_table()]

    def _summary(self) -> list[text.Part]:
        groups = ", ".join(f"{name} ({levels:,})" for name, levels in self.groups.items())
        return [
            *self.details,
            "",
            "Random effects:",
            self._variance_table(),
            "",
            *summary.coefficients(self.estimates),
            *summary.polynomial_coding(self.model.design),
            *summary.notes(self.notes),
            f"Log-likelihood: {text.number(self.loglik, 6)}, AIC: {text.number(self.aic, 6)}",
            f"Groups: {groups}",
        ]
