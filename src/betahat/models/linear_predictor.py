"""What the fits share whose mean depends on the data through X b: covariance, bands and influence."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from betahat.arrays import Floats, Ints, Mask, read_only
from betahat.data.results import DataFrame
from betahat.data.table import Table
from betahat.design.matrix import matrix_table
from betahat.errors import listing, row_name, warn
from betahat.lazy import cached_property, figure
from betahat.models import sandwich
from betahat.models.coefficients import Coefficients
from betahat.models.estimable import inestimable_rows
from betahat.models.folds import left_out_shifts
from betahat.models.model import Model
from betahat.models.normal_errors import FULL_LEVERAGE, WaldFit
from betahat.models.solve import Solution
from betahat.text import count


class LinearPredictorFit(WaldFit):
    _vcov_kind: str
    _streams = True

    def __init__(self, model: Model, vcov: str, **parts: object) -> None:
        super().__init__(model, _vcov_kind=vcov, **parts)

    @property
    @abstractmethod
    def _solution(self) -> Solution:
        """The weighted least squares problem that the fit solves, at its final weights."""

    @figure
    def _distinct_structure(self) -> Solution | None:
        """One with other weights, if the solution lacks some column and so may not show why."""
        return None

    @property
    def _structure(self) -> Solution:
        """One with any positive weights, which shows which columns are aliased."""
        return self._distinct_structure or self._solution

    @property
    @abstractmethod
    def _working_weights(self) -> Floats | None: ...

    @property
    def rank(self) -> int:
        """The number of coefficients that are not aliased."""
        return self._structure.decomposition.rank

    @property
    def _df_model(self) -> float:
        return self.rank

    @property
    def df_residual(self) -> float:
        return self.nobs - self._df_model

    @property
    def _kept(self) -> Mask:
        return self._structure.decomposition.kept[:-1]

    @property
    def _estimates(self) -> Floats:
        return self._solution.coefficients[:-1]

    @cached_property
    def coef(self) -> Coefficients:
        return Coefficients(self._model.design.names, np.where(self._kept, self._estimates, np.nan))

    @property
    def _has_std_error(self) -> Mask:
        return np.isfinite(self.coef) & self._solution.decomposition.kept[:-1]

    def _warn_if_too_wide(self) -> None:
        width = self._model.design.width
        if width > self.nobs or (not self.df_residual and self._estimates_dispersion):
            warn(
                f"The model has {count(width, 'column')} but only {count(self.nobs, 'row')}: fitting "
                f"{count(self.rank, 'coefficient')} leaves {self.df_residual:,} degrees of freedom for error."
            )

    def model_matrix(self) -> DataFrame:
        """The model's columns in the rows used."""
        return matrix_table(self._model.design, self._model.encoder, self._model.frame)

    # Covariance

    @property
    def _is_classical(self) -> bool:
        return self._vcov_kind == "classical" and self._census.clusters is None

    @cached_property
    def _df_tests(self) -> float:
        clusters = self._census.clusters
        return super()._df_tests if clusters is None or not self._estimates_dispersion else clusters - 1

    @property
    def _scores(self) -> Floats:
        weights = self._working_weights
        return self._residuals("working") * (1.0 if weights is None else weights)

    @cached_property
    def _working_vcov(self) -> Floats:
        """The covariance of the working columns' coefficients, in which nothing cancels badly."""
        robust, unscaled = self._robust_vcov, self._solution.unscaled_covariance
        if robust is None:
            return self._dispersion * unscaled
        return sandwich.less_rounding(robust, unscaled, self._dispersion)

    @figure
    def _robust_vcov(self) -> Floats | None:
        if self._is_classical:
            return None
        bread = self._solution.unscaled_covariance
        if not self.df_residual:
            return np.full_like(bread, np.nan)
        scores = self._model.remembered(self._for_parts(lambda own: own._scores))
        # Scores are squared against squared columns, which could leave the range of a float.
        size = float(np.abs(scores(self._model.some_rows)).max(initial=0.0)) or 1.0
        meat = sandwich.meat(
            self._model,
            self._solution.basis,
            self._vcov_kind,
            self._df_model,
            lambda part: scores(part) / size,
            lambda part: self._on_rows(part)._leverage,
        )
        bread = bread * size
        return bread @ meat @ bread

    def _variances(self, computed: Floats) -> Floats:
        return np.where(computed >= 0, computed, np.where(self._is_classical & (computed < 0), 0.0, np.nan))

    @property
    def _variance_notes(self) -> list[str]:
        lacking = self._model.design.named(self._has_std_error & np.isnan(self._std_errors))
        if not lacking or np.isnan(self._working_vcov).any():
            return []
        why = (
            "the rows that determine it are fitted exactly"
            if self._census.clusters is None
            else "the model fits each cluster's total exactly"
        )
        return [f"The robust variance of {listing(lacking)} is zero, since {why}, so there is no test."]

    @cached_property
    def vcov(self) -> Floats:
        to_model = self._solution.basis.to_model
        matrix = to_model(to_model(self._working_vcov).T)[:-1, :-1]
        matrix = (matrix + matrix.T) / 2
        np.fill_diagonal(matrix, self._variances(matrix.diagonal()))
        lacking = ~self._has_std_error | np.isnan(matrix.diagonal())
        matrix[lacking] = matrix[:, lacking] = np.nan
        return read_only(matrix)

    @cached_property
    def _std_errors(self) -> Floats:
        if not self._is_classical:
            return read_only(np.sqrt(self.vcov.diagonal()))
        variances = self._dispersion * self._solution.unscaled_variances
        return read_only(np.where(self._has_std_error, np.sqrt(variances), np.nan))

    # Rows

    @cached_property
    def _training_link(self) -> Floats:
        return read_only(self._model.joined(self._for_parts(lambda own: own._link(own._model)[0])))

    def _link(self, model: Model, *, std_error: bool = False) -> Floats:
        """The linear predictor in the rows of `model` and, below it, perhaps its standard error."""
        solution, offset = self._solution, model.frame.offset
        form = solution.basis.layout.quadratic_form(self._working_vcov) if std_error else None

        def work(rows: slice) -> Floats:
            block = solution.basis.convert(model.block(rows))
            link = block.dot(solution.working) + (0.0 if offset is None else offset[rows])
            return (
                link[None]
                if form is None
                else np.array([link, np.sqrt(self._variances(block.quadratic(form)))])
            )

        with np.errstate(over="ignore", invalid="ignore"):
            out = model.by_row(work, (1 + std_error,))
            if (overflown := np.isinf(out[0])).any():
                row = row_name(model.frame.position(int(overflown.argmax())))
                warn(f"The result overflows in {row}, so it is NaN.")
                out[:, overflown] = np.nan
            self._take_limits(model, out)
            if model is not self._model:
                out[:, inestimable_rows(self._structure, model)] = np.nan
        return out

    def _take_limits(self, model: Model, link: Floats) -> None:
        """Write in what infinite coefficients make of the rows. Most fits have none."""

    def _with_std_error(self, model: Model) -> Floats:
        return self._link(model, std_error=True)

    def _influence(self) -> dict[str, Floats]:
        return self._influence_of(self._leverage)

    def _mean_and_slope(self, eta: Floats) -> tuple[Floats, Floats]:
        return eta, np.ones_like(eta)

    def _average(self, table: Table) -> tuple[float, Floats]:
        model, basis, eta = self._on(table), self._solution.basis, self._predict(table, is_link=True)
        if np.isnan(eta).any():
            return np.nan, np.full(basis.layout.width, np.nan)
        slope = self._mean_and_slope(eta)[1] if np.isfinite(eta).all() else np.full(len(eta), np.nan)
        gradient = model.total(lambda run: basis.convert(model.block(run)).weighted_sums(slope[None, run]))[
            0
        ] / len(eta)
        return float(self._means(eta).mean()), gradient

    def _predict(self, table: Table | None, is_link: bool) -> Floats:
        if table is None:
            eta = self._training_link.copy()
        else:
            model = self._model.on(table)
            eta = model.frame.scatter(self._link(model)[0])
        return eta if is_link else self._means(eta)

    @cached_property
    def _leverage(self) -> Floats:
        model, basis, weights = self._model, self._solution.basis, self._working_weights
        form = basis.layout.quadratic_form(self._solution.unscaled_covariance)
        leverage = model.by_row(lambda rows: basis.convert(model.block(rows)).quadratic(form))
        leverage *= 1.0 if weights is None else weights
        leverage[leverage > FULL_LEVERAGE] = 1.0
        return read_only(np.maximum(leverage, 0.0))

    def _merits(self) -> dict[str, float]:
        return {"df": self._df_model, "aic": self.aic, "bic": self.bic}

    def _least_squares_merits(self) -> dict[str, float]:
        """Leaving out a row divides its residual by one minus its leverage."""
        if self._census.clusters is not None:
            return {
                "rss": self.deviance,
                "loocv": np.nan if self._model.is_streamed else self._cluster_error(self._model),
            }

        def errors(own: LinearPredictorFit) -> float:
            slack = np.where(own._leverage < 1, 1 - own._leverage, np.nan)
            return float(np.sum((own._residuals("pearson") / slack) ** 2))

        return {"rss": self.deviance, "loocv": self._total(errors) / self.nobs}

    def _cluster_error(self, clustered: Model) -> float:
        """The mean weighted squared error with each of a model's clusters left out in turn."""
        model, solution, residuals = self._model, self._solution, self._residuals("response")
        weights = np.ones(self.nobs) if self._prior_weights is None else self._prior_weights
        model = model.with_frame(replace(model.frame, cluster=clustered.frame.cluster))
        shifts = left_out_shifts(model, solution.basis, solution.root, weights * residuals, weights)
        return float(np.mean(weights * (residuals + shifts) ** 2))

    def _means(self, eta: Floats) -> Floats:
        return eta

    def _held_out(self, training: Ints, test: Ints) -> Floats:
        fit = self._fit(self._model.with_frame(replace(self._frame.subset(training), cluster=None)))
        return fit._means(fit._link(self._model.subset(test))[0])
