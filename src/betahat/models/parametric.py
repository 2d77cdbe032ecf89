"""What fits with coefficients add to the contract: a covariance, tests, bands and simulation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import inf, log
from typing import Any, ClassVar, Self

import numpy as np

from betahat.data.columns import library_of
from betahat.data.results import DataFrame, make_table
from betahat.data.table import Table, free_name
from betahat.design import new_data
from betahat.design.matrix import matrix_table
from betahat.design.model import Model
from betahat.errors import BetahatError, choose, generator, listing, warn, whole_number, worded
from betahat.estimation import sandwich
from betahat.estimation.effects import AbsorbedEffects, Effects
from betahat.estimation.estimates import Coefficients, Estimates, critical_value, std_errors_from
from betahat.estimation.fitted_rows import FittedRows
from betahat.estimation.least_squares import Solution
from betahat.estimation.linear_predictor import inestimable_rows
from betahat.estimation.predictor import ParametricPredictor
from betahat.estimation.term_parts import TermValues, column_means, term_parts
from betahat.linalg.low_rank import LowRank
from betahat.models.fit import Fit
from betahat.models.registry import noun_for
from betahat.support import progress as progress_bar, text
from betahat.support.arrays import Floats, Ints, Mask, read_only
from betahat.support.calls import public
from betahat.support.lazy import cached_property, figure


@dataclass(frozen=True, eq=False, repr=False)
class ParametricFit(Fit):
    """A fit that has coefficients, and a covariance matrix for them."""

    has_bands = True
    # What it maximises. Only fits that agree in this can be tested against each other.
    likelihood_name: ClassVar[str] = "the likelihood"
    # The correction of a cluster covariance, unless `vcov` names one.
    _cluster_correction: ClassVar[str] = "HC0"
    # R centres the terms of lm and glm, and mgcv leaves those of gam as they are.
    _centres_terms: ClassVar[bool] = True

    @property
    def predictor(self) -> ParametricPredictor:
        raise NotImplementedError

    @property
    def _names(self) -> tuple[str, ...]:
        return self.model.design.names

    @property
    def structure(self) -> Solution | None:
        """Least squares on the model's columns, which shows the aliased ones; None if it has no terms."""
        return None

    @property
    def owners(self) -> Ints:
        """For each coefficient, the model's column that it belongs to."""
        return np.arange(len(self._names))

    @property
    def effects(self) -> Effects | AbsorbedEffects:
        """What Wald tests of terms need."""
        return Effects.in_general(self.predictor, self.estimates, self.owners)

    @property
    def test_deviance(self) -> float:
        """That whose differences test nested fits. `submodels` gives the same."""
        return self.deviance

    def nested_deviance(self, smaller: "ParametricFit", both: Model) -> float:
        """A nested fit's `test_deviance` under any penalty of this one, which `anova` tests.

        Args:
            smaller: A fit to the same rows that is nested in this one.
            both: This fit's model, reading also any streamed columns that the smaller one needs.

        Returns:
            The deviance, on the scale of this fit's `test_deviance`.

        >>> fit = bh.lm("y ~ x", {"x": [1, 2, 3], "y": [1, 2, 6]})
        >>> round(fit.nested_deviance(fit.update(". ~ 1"), fit.model))
        14
        """
        return smaller.test_deviance

    @property
    def test_dispersion(self) -> float:
        """What divides the differences of `test_deviance`."""
        return self.dispersion

    def _profile_limits(self, level: float) -> dict[str, Floats]:
        raise BetahatError(f'{noun_for(self, is_first=True)} has no profile intervals. Use method="wald".')

    @cached_property
    def coef(self) -> Coefficients:
        """The estimates by name; NaN for an aliased column."""
        return Coefficients(self._names, self.predictor.coefficients)

    @property
    def family(self) -> str:
        """The name of the response's family."""
        return self.family_instance.name

    @property
    def link(self) -> str:
        """The name of the link function."""
        return self.family_instance.link.name

    @property
    def vcov(self) -> Floats:
        """The covariance matrix of `coef`."""
        return self.estimates.vcov

    @property
    def df_residual(self) -> float:
        """The rows used, less the coefficients that were estimated."""
        return self.nobs - self.df_model

    @figure
    def dispersion(self) -> float:
        """1 where the family fixes it, as the binomial and Poisson do; otherwise Pearson's estimate."""
        return self._pearson_dispersion()

    def _pearson_dispersion(self) -> float:
        family = self.family_instance
        if not family.estimates_dispersion:
            return 1.0
        if self.df_residual <= 0:
            return np.nan
        if family.is_linear:
            return self.deviance / self.df_residual
        return float(self._total(lambda rows: np.sum(rows.residuals("pearson") ** 2)) / self.df_residual)

    @property
    def sigma(self) -> float:
        """The square root of the dispersion: for least squares, the residual standard error."""
        return float(np.sqrt(self.dispersion))

    @figure
    def loglik(self) -> float:
        """The log-likelihood; NaN for a quasi family, which has none."""
        return float(self.response.loglik(np.array(self.deviance)))

    @property
    def _parameters(self) -> float:
        family = self.family_instance
        return self.df_model + family.estimates_dispersion + family.estimates_parameter

    def _arguments(self, formula: str | None, data: Any, changes: dict[str, Any]) -> dict[str, Any]:
        """A parameter that is changed to None is estimated."""
        arguments, family = super()._arguments(formula, data, changes), self.family_instance
        if changes.keys() & family.parameters.keys():
            arguments["family"] = replace(family, estimates_parameter=True)
        return arguments

    @property
    def aic(self) -> float:
        """Akaike's information criterion, as R's `AIC`."""
        return 2 * (self._parameters - self.loglik)

    @property
    def bic(self) -> float:
        """Schwarz's Bayesian information criterion, as R's `BIC`."""
        return log(self.nobs) * self._parameters - 2 * self.loglik

    @property
    def merits(self) -> dict[str, float]:
        return {"df": self.df_model, "aic": self.aic, "bic": self.bic}

    # Terms

    @property
    def _sum_of_terms(self) -> Self:
        """The fit whose link `predict_terms` takes apart. A kind that has none raises an error."""
        return self

    @property
    def _column_coefficients(self) -> Floats:
        """One for each of the design's columns."""
        return self.predictor.coefficients

    def _inestimable_rows(self, model: Model) -> Mask:
        assert self.structure is not None
        return inestimable_rows(self.structure, model)

    def model_matrix(self) -> DataFrame:
        """The model's columns in the rows used.

        Returns:
            A table with a column for each of them. Random and absorbed effects have none.

        >>> bh.lm("y ~ g", {"g": ["a", "b", "b"], "y": [2, 4, 7]}).model_matrix().columns
        ['(Intercept)', 'gb']
        """
        model = self.model
        if self.structure is None:
            raise BetahatError("The model has parameters in place of terms, and so no model matrix.")
        return matrix_table(model.design, model.encoder, model.frame)

    @cached_property
    def term_centres(self) -> Floats:
        """What `predict_terms` takes from each column: its unweighted mean, or zero."""
        fit = self._sum_of_terms
        is_centred = self._centres_terms and fit.model.design.terms.intercept
        return fit._column_means() if is_centred else np.zeros(fit.model.design.width)

    def _column_means(self) -> Floats:
        return column_means(self.model)

    @public
    def predict_terms(self, newdata: Any = None, *, unseen: str = "error") -> DataFrame:
        """What each term adds to the linear predictor, as R's `predict(type = "terms")`.

        With an intercept, each term is centred at its mean in the rows used; those of a `gam` are not.

        Args:
            newdata: As in `predict`.
            unseen: As in `predict`.

        Returns:
            A table with a column for each term, and for each level's curve of a smooth. Its rows sum to
            the linear predictor, less a constant and any offset, random effects or absorbed effects.

        >>> fit = bh.lm("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 7]})
        >>> fit.predict_terms({"x": [0, 4]})["x"].round(2).to_list()
        [-5.0, 5.0]
        """
        fit = self._sum_of_terms
        if not (parts := term_parts(fit.model.design)):
            raise BetahatError("The model has no terms. Use predict.")
        terms, on = TermValues(parts, fit._column_coefficients, fit.term_centres), fit._on(unseen)
        if newdata is None:
            return fit._table_by_row(lambda rows: terms.table(rows.model), [])

        def on_new(table: Table) -> dict[str, Floats]:
            return terms.scattered(model := on(table), fit._inestimable_rows(model))

        data = new_data.open_new(fit.model, newdata, fit.predictor.plans(fit.model))
        library = data.library if library_of(newdata) else fit.model.library
        return new_data.table_by_rows(data, fit.predictors, on_new, library)

    # Covariance

    @property
    def _vcov_kind(self) -> str:
        kind: str = getattr(self.settings, "vcov", "classical")
        return self._cluster_correction if kind == "classical" and self.model.counts.clusters else kind

    @figure
    def _is_perfect(self) -> bool:
        is_estimated = self.family_instance.estimates_dispersion and self.df_residual > 0
        return bool(
            is_estimated and self.model.has_rows and self.deviance <= 1e-28 * self.response.totals.signal
        )

    @property
    def _scoring_predictor(self) -> ParametricPredictor:
        """That whose gradients weight the scores in the estimating equations."""
        return self.predictor

    @property
    def _sandwich_rank(self) -> float:
        """The number of coefficients in a robust covariance's small-sample correction."""
        return self.df_model

    @figure
    def _robust_covariance(self) -> Floats | LowRank | None:
        if self._vcov_kind == "classical":
            return None
        scores = self._for_parts(lambda rows: rows.scores)
        return sandwich.covariance(
            self.model,
            self._scoring_predictor,
            self._vcov_kind,
            self._sandwich_rank,
            scores,
            lambda part: np.asarray(self._rows_in(part).leverage),
        )

    @property
    def _classical_scale(self) -> float:
        """What multiplies the inverse information."""
        return self.dispersion

    @cached_property
    def _negative_part(self) -> Floats | None:
        """Only several cluster variables can give a covariance that is not positive semidefinite."""
        if not isinstance(self.model.inputs.cluster, tuple) or (robust := self._robust_covariance) is None:
            return None
        return sandwich.negative_part(np.asarray(robust), self.predictor)

    @property
    def _indefinite_notes(self) -> list[str]:
        if self._negative_part is None:
            return []
        outcome = (
            "Its negative eigenvalues are set to zero"
            if self.model.design.terms.absorbed
            else "What has a negative variance gets no standard error or test"
        )
        return [
            "The covariance from several cluster variables is not positive semidefinite, as happens with few "
            f"clusters or a coefficient for each. {outcome}, and the standard errors may be far too small. "
            "Compare them with those from each cluster variable alone."
        ]

    @cached_property
    def estimates(self) -> Estimates:
        predictor, dispersion, robust = self.predictor, self.dispersion, self._robust_covariance
        if robust is None:
            std_errors = np.sqrt(self._classical_scale) * predictor.unscaled_std_errors
        elif isinstance(robust, LowRank) and predictor.low_rank:  # A loaded penalised fit has none.
            robust = robust.less_rounding(predictor.low_rank, dispersion)
            std_errors = std_errors_from(robust.model_variances()[:-1], is_robust=True)
        else:
            robust = np.asarray(robust)
            for note in self._indefinite_notes:
                warn(note)
            if self._negative_part is not None and self.model.design.terms.absorbed:
                robust = robust - self._negative_part
            robust = sandwich.less_rounding(robust, predictor.unscaled_covariance, dispersion)
            variances = predictor.to_model(predictor.to_model(robust).T).diagonal()
            std_errors = std_errors_from(variances, is_robust=True)
        clusters = self.model.counts.clusters
        df = self.df_residual if clusters is None else clusters - 1
        scale = self._classical_scale

        # It must not hold the fit, whose rows would then outlive it until Python next looks for cycles.
        def covariance() -> Floats | LowRank:
            if robust is not None:
                return robust
            return (
                compact.scaled(scale)
                if (compact := predictor.low_rank)
                else scale * predictor.unscaled_covariance
            )

        return Estimates(
            self._names,
            predictor.coefficients,
            read_only(np.where(predictor.has_variance, std_errors, np.nan)),
            df if self.family_instance.estimates_dispersion else inf,
            covariance,
            predictor.to_model,
            robust is not None,
            self._is_perfect,
            self._find_df,
        )

    def _estimates_with(self, covariance: Floats, df: float, *, is_robust: bool = False) -> Estimates:
        """For a kind that finds the covariance of its working coefficients in a way of its own."""
        predictor, to_model = self.predictor, self.predictor.to_model
        variances = to_model(to_model(covariance).T).diagonal()
        std_errors = read_only(np.sqrt(np.where(predictor.has_variance, variances, np.nan)))
        return Estimates(
            self._names, predictor.coefficients, std_errors, df, lambda: covariance, to_model, is_robust
        )

    @property
    def _find_df(self) -> Callable[[Floats], Floats] | None:
        """As in `Estimates`."""
        return None

    @property
    def details(self) -> list[str]:
        clusters, kind = self.model.counts.clusters, self._vcov_kind
        inputs = self.model.inputs
        if kind == "HAC":
            order = f", in the order of {inputs.time}" if isinstance(inputs.time, str) else ""
            return [f"Standard errors: HAC (Newey-West), with lag {sandwich.lag_of(self.model):,}{order}"]
        if isinstance(inputs.cluster, tuple):
            names = " and ".join(one if isinstance(one, str) else "an array" for one in inputs.cluster)
            return [f"Standard errors: {kind}, clustered by {names}; the fewest clusters are {clusters:,}"]
        column = f" of {inputs.cluster}" if isinstance(inputs.cluster, str) else ""
        over = "" if clusters is None else f", over {clusters:,} clusters{column}"
        return [] if kind == "classical" else [f"Standard errors: {kind}{over}"]

    @figure
    def _lone_cluster_notes(self) -> list[str]:
        model = self.model
        if not (model.counts.clusters and model.has_rows) or model.is_streamed:
            return []
        lone = sandwich.rests_on_one_cluster(model, self.predictor, self.rows.working_weights)
        if not (lone := lone & np.isfinite(self.estimates.std_errors)).any():
            return []
        return [
            "These coefficients each rest on a single cluster, so their standard errors can be far too small "
            f"and their tests are unreliable: {listing(np.array(self._names)[lone])}."
        ]

    @property
    def notes(self) -> list[str]:
        return (self._indefinite_notes or self._zero_variance_notes) + self._lone_cluster_notes

    @property
    def _zero_variance_notes(self) -> list[str]:
        estimates = self.estimates
        lacking = self.predictor.has_variance & np.isnan(estimates.std_errors)
        if (
            not (estimates.is_robust and lacking.any())
            or np.isnan(estimates.compact_covariance.diagonal()).any()
        ):
            return []
        names, why = np.array(self._names)[lacking], "the rows that determine it are fitted exactly"
        if self.model.counts.clusters:
            why = "the model fits each cluster's total exactly"
        return [f"The robust variance of {listing(names)} is zero, since {why}, so there is no test."]

    @property
    def _tabulated(self) -> slice:
        """The coefficients that mean something singly, and so appear in tables."""
        return slice(None)

    def _table(self, columns: Mapping[str, Floats]) -> DataFrame:
        labelled: dict[str, Any] = {**self._labels(), **columns}
        return make_table(self.model.library, {name: x[self._tabulated] for name, x in labelled.items()})

    def _labels(self) -> dict[str, list[str]]:
        """The columns that name each coefficient in a table."""
        return {"term": list(self._names)}

    @public
    def tidy(self, level: float = 0.95, exponentiate: bool = False) -> DataFrame:
        """The coefficients, each with its Wald test and interval.

        Args:
            level: The confidence level of the intervals.
            exponentiate: Whether to give the estimates and limits as ratios, of odds or of rates. As in
                broom, the standard errors and tests stay as they are.

        Returns:
            A table with the columns `term estimate std_error statistic p_value conf_low conf_high`.

        >>> bh.lm("Life.Exp ~ Murder", bh.datasets.load("states")).tidy()["std_error"].round(3).to_list()
        [0.27, 0.033]
        """
        columns = self.estimates.tests() | self.estimates.limits(level)
        if exponentiate:
            with np.errstate(over="ignore"):
                columns |= {name: np.exp(columns[name]) for name in ("estimate", "conf_low", "conf_high")}
        return self._table(columns)

    def vcov_table(self) -> DataFrame:
        """The covariance matrix of `coef`, with names.

        Returns:
            A table with the column `term`, and then a column for each coefficient.

        >>> bh.lm("Life.Exp ~ Murder", bh.datasets.load("states")).vcov_table().columns
        ['term', '(Intercept)', 'Murder']
        """
        columns = dict(zip(self._names, self.vcov.copy(), strict=True))
        return make_table(self.model.library, {free_name("term", self._names): list(self._names), **columns})

    @public
    def confint(self, level: float = 0.95, method: str = "wald", *, progress: bool = True) -> DataFrame:
        """A confidence interval for each coefficient.

        Args:
            level: The confidence level.
            method: "wald", or "profile" for the profile likelihood.
            progress: Whether a long call shows a bar.

        Returns:
            A table with the columns `term conf_low conf_high`.

        >>> fit = bh.glm("survived ~ sex", bh.datasets.load("titanic"), "binomial")
        >>> fit.confint(method="profile")["conf_low"].round(2).to_list()
        [0.78, -2.7]
        """
        if choose("method", method, ("wald", "profile")) == "wald":
            limits = self.estimates.limits(level)
        else:
            with progress_bar.task("confint", progress):
                limits = self._profile_limits(level)
        return self._table(limits)

    def _link_variance(self, model: Model, new_weights: Floats | float | None) -> tuple[Floats, Any]:
        """That of each row's link, and the degrees of freedom of its band."""
        return self.predictor.variance(model, self.estimates.compact_covariance), self.estimates.df

    def _link_spread(
        self, model: Model, level: float, new_weights: Floats | float | None
    ) -> tuple[Floats, Floats, Floats]:
        """Each row's link, its standard error, and the multiples of that at which its band ends."""
        eta, (variance, df) = self.predictor.link(model), self._link_variance(model, new_weights)
        variance = np.where(np.isfinite(eta), variance, np.nan)
        sides = np.array([[-1.0], [1.0]]) * critical_value(level, df)
        return eta, std_errors_from(variance, is_robust=self.estimates.is_robust), sides

    def _link_band(self, model: Model, level: float) -> dict[str, Floats]:
        eta, std_error, sides = self._link_spread(model, level, None)
        lower, upper = eta + sides * std_error
        return {"fit": eta.copy(), "std_error": std_error, "lower": lower, "upper": upper}

    def _band(self, model: Model, level: float, new_weights: Floats | float | None) -> dict[str, Floats]:
        """By the delta method. It is built on the link scale, so it stays within the range of the mean."""
        family = self.family_instance
        if new_weights is not None and family.name != "gaussian":
            raise BetahatError(
                f"A prediction band needs normal errors, which a {family.name} model has not. "
                + worded(
                    'Use kind="confidence" for the mean, or simulate() for new responses.',
                    "Use --interval confidence for the mean.",
                )
            )
        eta, std_error, sides = self._link_spread(model, level, new_weights)
        fit = family.checked_means(eta)
        ends: Floats = eta + sides * std_error
        if not family.is_linear:
            with np.errstate(all="ignore"):
                std_error = std_error * np.abs(family.link.mean(eta).slope)
                ends = family.limits_of_mean(eta, ends)
        if new_weights is not None:
            ends = fit + sides * np.sqrt(std_error**2 + self.dispersion / new_weights)
        return {"fit": fit, "std_error": std_error, "lower": ends[0], "upper": ends[1]}

    def _influence(self, rows: FittedRows) -> dict[str, Floats]:
        if (leverage := rows.leverage) is None:
            return {}
        deviance, pearson = rows.residuals("deviance"), rows.residuals("pearson")
        with np.errstate(divide="ignore", invalid="ignore"):
            slack = np.where(leverage < 1, 1 - leverage, np.nan)
            without_row = self.deviance - np.nan_to_num(deviance * deviance / slack)
            return {
                "hat": leverage.copy(),
                "sigma": np.sqrt(np.maximum(without_row, 0.0) / (self.df_residual - 1 or np.nan)),
                "cooksd": (pearson / slack) ** 2 * leverage / (self.dispersion * self.df_model),
                "std_resid": deviance / np.sqrt(self.dispersion * slack),
            }

    @public
    def simulate(self, nsim: int = 1, seed: int | np.random.Generator | None = None) -> Floats:
        """Draw new responses for the rows used, from the fitted model.

        Args:
            nsim: How many sets of responses to draw.
            seed: A whole number or a NumPy generator, for draws that can be repeated.

        Returns:
            An array of shape (nsim, nobs), on the scale of `fitted`. Binomial responses are shares, and
            categories are labels.

        >>> bh.glm("y ~ 1", {"y": [1, 2, 6]}, "poisson").simulate(5, seed=1).shape
        (5, 3)
        """
        return self._draw(generator(seed), whole_number("nsim", nsim))

    def _draw(self, random: np.random.Generator, nsim: int) -> Floats:
        family = self.family_instance
        if family.is_quasi:
            raise BetahatError(
                f"The {family.name} family gives only a mean and a variance, so it cannot be simulated. "
                f'Fit with family="{family.distribution.name}" to simulate.'
            )
        if not self.dispersion > 0:
            raise BetahatError("The fit leaves no estimate of the dispersion, so it cannot be simulated.")
        response, shape = self.rows.response, (nsim, len(self.rows.frame))
        precision = response.full_weights / self.dispersion if response.trials is None else response.trials
        return family.distribution.draw(random, self._means_to_draw(random, nsim), precision, shape)

    def _means_to_draw(self, random: np.random.Generator, nsim: int) -> Floats:
        """Those of the simulated responses, by row or as draw × row."""
        return self.rows.means

    def _brief(self) -> list[text.Part]:
        return [self.coef.table]
