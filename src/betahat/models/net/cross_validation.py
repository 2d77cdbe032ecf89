"""Choosing the elastic net's lambda by cross-validation."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from betahat.data.results import DataFrame, make_table
from betahat.design.folds import Folds, read_folds
from betahat.design.model import Model
from betahat.errors import choose
from betahat.estimation.estimates import Coefficients
from betahat.models.net.job import Job, read_job, require_variation
from betahat.models.net.path import BY_LAMBDA, Path, trace
from betahat.models.net.problem import from_moments
from betahat.saving.codec import Codec, record
from betahat.support import parallel, progress as progress_bar, text
from betahat.support.arrays import Floats, Ints, read_only
from betahat.support.calls import public

# As in R: with fewer rows in a fold, the standard error comes from the rows and not from the folds.
_FEWEST_GROUPED = 3
# As in R: a held-out probability is kept this far from 0 and 1.
_LEAST_PROBABILITY = 1e-5
_MOST_FOLD_SUMS = 50_000_000


@public
def cv_glmnet(
    formula: Any,
    data: Any,
    family: str = "gaussian",
    *,
    folds: Any = 10,
    seed: int | np.random.Generator | None = None,
    link: str | None = None,
    theta: float | None = None,
    power: float | None = None,
    alpha: float = 1.0,
    lambdas: ArrayLike | None = None,
    nlambda: int = 100,
    lambda_min_ratio: float | None = None,
    penalty_factor: ArrayLike | Mapping[str, float] | None = None,
    standardize: bool = True,
    intercept: bool = True,
    weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    rescale: bool = True,
    contrasts: Mapping[str, str] | None = None,
    env: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> "CrossValidation":
    """Fit a `glmnet` path, and cross-validate the deviance at each lambda, as R's `cv.glmnet` does.

    Args:
        formula: R's formula, such as "y ~ x + g"; or a matrix X, dense or from `scipy.sparse`.
        data: A pandas, polars or pyarrow table, a dict of arrays or a file's path; with a matrix, y.
        family: Any of `glm`'s, such as "gaussian", "binomial" or "poisson".
        folds: A count, a column's name, or a label for each row.
        seed: Fixes the random folds that a count gives.
        link: The link function, if not the family's usual one.
        theta: The negative binomial's parameter, which that family needs here.
        power: Tweedie's parameter, between 1 and 2, which that family needs here.
        alpha: 1 for the lasso, 0 for ridge regression, or a mixture between.
        lambdas: The lambdas to solve at, in place of the default path.
        nlambda: The most lambdas in the default path, which ends early once the deviance levels off.
        lambda_min_ratio: Its last lambda over its first: 1e-4, or 0.01 with more columns than rows.
        penalty_factor: A factor for each column, or {"term": factor}. 0 is no penalty, and inf keeps it out.
        standardize: Whether the penalty applies to the coefficients of columns with unit variance.
        intercept: Whether to fit an intercept, which is never penalised.
        weights: A column, an expression or an array of the rows' weights.
        subset: As in `lm`.
        offset: With a matrix, an array that is added to the linear predictor. A formula has offset().
        rescale: Whether to scale the penalty factors and the ridge term as R does.
        contrasts: For some factors, a coding: "treatment", "sum", "helmert" or "poly".
        env: Values and functions that the formula names, besides the data's columns.
        progress: Whether a long call shows a bar.

    Returns:
        The path on all the rows, with each lambda's held-out error, `lam_min` and `lam_1se`.

    >>> cv = bh.cv_glmnet("Life.Exp ~ .", bh.datasets.load("states"), folds=5, seed=1)
    >>> round(cv.lam_min, 3), round(cv.lam_1se, 3)
    (0.025, 0.122)
    """
    with progress_bar.task("cv_glmnet", progress), np.errstate(all="ignore"):
        job = read_job(**locals()).complete()
        chosen = read_folds(folds, job.predictors.model, seed)
        is_grouped = len(chosen.model.data) >= _FEWEST_GROUPED * chosen.size
        with job.solving():
            if is_grouped and job.uses_gram and chosen.size * job.predictors.width**2 <= _MOST_FOLD_SUMS:
                path, errors, weights = _from_sums(job, chosen)
            else:
                path, errors, weights = _from_rows(job, chosen.of(chosen.model), is_grouped)
        estimate = np.average(errors, axis=0, weights=weights)
        variance = np.average((errors - estimate) ** 2, axis=0, weights=weights) / (len(errors) - 1)
    return CrossValidation(path, read_only(estimate), read_only(np.sqrt(variance)))


def _from_sums(job: Job, folds: Folds) -> tuple[Path, Floats, Floats]:
    """One pass gives each fold's sums of products, and those give every fit and every error."""
    sums, shift = job.predictors.moments(folds)
    sums = sums[sums[:, 0, 0] > 0]  # By chance, a fold of a few streamed rows can be empty.
    whole = sums.sum(axis=0)
    path = trace(job, from_moments(job.settings, whole, shift, whole))

    def error(held_out: Floats) -> Floats:
        coefs = from_moments(job.settings, whole - held_out, shift, whole).coefficients(path.lambdas)
        residual = np.column_stack([-coefs, np.ones(len(coefs))])
        residual[:, 0] += residual @ shift
        return np.asarray(np.maximum(np.vecdot(residual @ held_out, residual), 0.0) / held_out[0, 0])

    return path, np.array(parallel.each(error, list(sums), threaded=len(whole) > 30)), sums[:, 0, 0]


def _from_rows(job: Job, fold: Ints, is_grouped: bool) -> tuple[Path, Floats, Floats]:
    family, response = job.settings.family, job.response
    tests = [np.flatnonzero(fold == k) for k in range(fold.max() + 1)]
    for k in range(len(tests)):
        require_variation(
            response.subset(np.flatnonzero(fold != k)), f" outside fold {k + 1} of {len(tests)}"
        )
    path, weights, matrix = trace(job, job.net()), response.full_weights, job.matrix

    def deviances(k: int) -> Floats:
        test = tests[k]
        coefs = job.net(np.flatnonzero(fold != k)).coefficients(path.lambdas)
        eta = coefs[:, 1:] @ matrix[:, test] + coefs[:, :1] + job.offset[test]
        if family.distribution.high == 1:
            eta = eta.clip(*family.link.eta(np.array([_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY])))
        rows = np.nan_to_num(
            2 * family.half_deviances(response.y[test], eta, family.link.mean(eta)), nan=np.inf, posinf=np.inf
        )
        return np.average(rows, axis=1, weights=weights[test])[None] if is_grouped else rows.T

    errors = parallel.each(deviances, range(len(tests)), threaded=len(fold) * job.predictors.width > 100_000)
    sizes = np.bincount(fold, weights) if is_grouped else weights[np.concatenate(tests)]
    return path, np.concatenate(errors), sizes.astype(np.float64)


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(text.Printable):
    """The result of `cv_glmnet`: the `path` on all rows, and the held-out error at each of its lambdas."""

    path: Path
    estimate: Floats
    std_error: Floats

    @property
    def min_index(self) -> int:
        """The place of `lam_min` in the path."""
        return int(self.estimate.argmin())

    @property
    def one_se_index(self) -> int:
        """The place of `lam_1se` in the path."""
        return int(np.argmax(self.estimate <= self.estimate[self.min_index] + self.std_error[self.min_index]))

    @property
    def lam_min(self) -> float:
        """The lambda with the least error."""
        return float(self.path.lambdas[self.min_index])

    @property
    def lam_1se(self) -> float:
        """The largest lambda whose error is within one standard error of the least."""
        return float(self.path.lambdas[self.one_se_index])

    def _lam(self, lam: float | str | None) -> float:
        if isinstance(lam, str):
            lam = getattr(self, choose("lam", lam.replace("lambda.", "lam_"), ("lam_min", "lam_1se")))
        return self.lam_1se if lam is None else lam

    def glance(self) -> DataFrame:
        """The chosen lambdas as a table.

        Returns:
            One row, with `lam_min`, `lam_1se` and `nobs`.

        >>> states = bh.datasets.load("states")
        >>> cv = bh.cv_glmnet("Life.Exp ~ Murder + Frost", states, lambdas=[0.5, 0.1], seed=1)
        >>> cv.glance()["lam_min"].to_list()
        [0.1]
        """
        figures = {"lam_min": self.lam_min, "lam_1se": self.lam_1se, "nobs": self.path.nobs}
        return make_table(
            self.path.model.library, {name: np.array([value]) for name, value in figures.items()}
        )

    @public
    def coef(self, lam: float | str | None = None) -> Coefficients:
        """The coefficients on all the rows, at one lambda.

        Args:
            lam: A number, "lam_min" or, by default, "lam_1se".

        Returns:
            The coefficients by name, in the columns' units.

        >>> states = bh.datasets.load("states")
        >>> cv = bh.cv_glmnet("Life.Exp ~ Murder + Frost", states, lambdas=[0.5, 0.1], seed=1)
        >>> cv.coef("lam_min")
        (Intercept)      73.0223
        Murder         -0.268435
        Frost        -0.00156184
        """
        return self.path.coef(self._lam(lam))

    @public
    def predict(
        self,
        newdata: Any,
        lam: float | str | None = None,
        *,
        scale: str = "response",
        offset: Any = None,
        unseen: str = "error",
    ) -> Floats:
        """Predict new rows at one lambda.

        Args:
            newdata: A table with the formula's columns, or a matrix if the path was fitted to one.
            lam: A number, "lam_min" or, by default, "lam_1se".
            scale: "response" for means, or "link" for linear predictors.
            offset: The new rows' offset, if the path was fitted to a matrix with one.
            unseen: For a level that the path has never seen, "error", or "missing" to give its rows NaN.

        Returns:
            One number for each row.

        >>> states = bh.datasets.load("states")
        >>> cv = bh.cv_glmnet("Life.Exp ~ Murder + Frost", states, lambdas=[0.5, 0.1], seed=1)
        >>> cv.predict({"Murder": [5], "Frost": [100]}).round(2)
        array([71.52])
        """
        return self.path.predict(newdata, self._lam(lam), scale=scale, offset=offset, unseen=unseen)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the result as JSON, for `load`.

        Args:
            path: The file to write.

        >>> states = bh.datasets.load("states")
        >>> cv = bh.cv_glmnet("Life.Exp ~ Murder + Frost", states, lambdas=[0.5, 0.1], seed=1)
        >>> cv.save("cv.json")
        >>> bh.load("cv.json").lam_min
        0.1
        """
        self.path._write(path, "cv_glmnet", self)

    @classmethod
    def _saved_form(cls, model: Model) -> Codec:
        return record(cls, path=Path._saved_form(model), estimate=BY_LAMBDA, std_error=BY_LAMBDA)

    def tidy(self) -> DataFrame:
        """The held-out errors as a table.

        Returns:
            For each `lam`, the mean held-out deviance as `estimate`, and its `std_error`.

        >>> states = bh.datasets.load("states")
        >>> cv = bh.cv_glmnet("Life.Exp ~ Murder + Frost", states, lambdas=[0.5, 0.1], seed=1)
        >>> np.round(cv.tidy()["estimate"].to_numpy(), 2)
        array([1.01, 0.75])
        """
        columns = {"lam": self.path.lambdas, "estimate": self.estimate, "std_error": self.std_error}
        return make_table(self.path.model.library, {name: values.copy() for name, values in columns.items()})

    def _report(self) -> text.Report:
        rows = (
            [
                name,
                *map(text.number, (self.path.lambdas[k], self.estimate[k], self.std_error[k])),
                str(self.path.df[k]),
            ]
            for name, k in (("lam_min", self.min_index), ("lam_1se", self.one_se_index))
        )
        table = text.Table(["", "lam", "mean deviance", "std_error", "df"], rows)
        return text.Report((f"{self.path.title}, cross-validated on {self.path.nobs:,} rows", "", table))
