"""The elastic net along a path of lambdas."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from betahat.data.alignment import require_same_order
from betahat.data.results import DataFrame, make_table
from betahat.data.table import read_vector
from betahat.design.design import INTERCEPT
from betahat.design.model import Model
from betahat.design.new_data import UNSEEN, columns_needed
from betahat.design.variations import with_constant, without_constant
from betahat.errors import BetahatError, DataError, choose, worded
from betahat.estimation.estimates import Coefficients
from betahat.families.family import Family
from betahat.models.net.job import Job, read_job, read_lambdas
from betahat.models.net.predictors import FormulaPredictors, MatrixPredictors, Predictors, WithOffset
from betahat.models.net.problem import Net, Settings
from betahat.models.saved import FAMILY
from betahat.saving.codec import FLAG, NUMBER, Codec, array, converted, record, require
from betahat.support import progress as progress_bar, text
from betahat.support.arrays import Floats, Ints, read_only
from betahat.support.calls import public
from betahat.support.lazy import cached_property

BY_LAMBDA = converted(array("lambdas"), lambda values: values, read_only)


@public
def glmnet(
    formula: Any,
    data: Any,
    family: str = "gaussian",
    *,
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
) -> "Path":
    """Fit the lasso, ridge regression or the elastic net along a path of lambdas, as R's `glmnet` does.

    It minimises the mean deviance over two, plus lambda * sum(factor * (alpha |b| + (1 - alpha) b² / 2)).

    Args:
        formula: R's formula, such as "y ~ x + g"; or a matrix X, dense or from `scipy.sparse`.
        data: A pandas, polars or pyarrow table, a dict of arrays or a file's path; with a matrix, y.
        family: Any of `glm`'s, such as "gaussian", "binomial" or "poisson".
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
        The path, which can also be solved at any other lambda.

    >>> bh.glmnet("Life.Exp ~ Murder + Income", bh.datasets.load("states")).coef(0.3)
    (Intercept)    72.3679
    Murder       -0.201855
    Income               0
    """
    with progress_bar.task("glmnet", progress), np.errstate(all="ignore"):
        job, net = read_job(**locals()).posed()
        with job.solving():
            return trace(job, net)


def _levelled_off(ratios: Floats, family: Family) -> Ints:
    """The lengths at which R would end a path of its own choosing, given the shares of deviance explained."""
    late = ratios[4:]
    if family.name == "poisson":
        is_flat = late - ratios[:-4] < 1e-4 * late
    else:
        is_flat = late - ratios[3:-1] < 1e-5 * (late if family.name == "gaussian" else 1)
    return np.flatnonzero(is_flat | (late > 0.999)) + 5


def trace(job: Job, net: Net) -> "Path":
    """Solve at the lambdas given, or else down the default path."""
    lambdas = job.lambdas
    if lambdas is None:
        if not net.largest_lambda > 0:
            raise DataError(
                "No penalised column is related to the response, so there is no path."
                + worded(" Give lambdas=.", "")
            )
        lambdas = job.default_lambdas(net.largest_lambda)
    coefs, ratios = np.empty((len(lambdas), job.predictors.width + 1)), np.zeros(len(lambdas))
    count, null = 0, net.null.losses[0]
    with progress_bar.task("glmnet") as task:
        for b, losses in net.follow(lambdas):
            new = slice(count, count := count + len(b))
            task.show(count, len(lambdas))
            net.to_user(b, coefs[new])
            ratios[new] = np.maximum(1 - losses / null, 0.0) if null > 0 else 0.0
            if job.lambdas is None and len(ends := _levelled_off(ratios[:count], job.settings.family)):
                count = ends[0]
                break
    lambdas, coefs, dev_ratio = (read_only(values[:count]) for values in (lambdas, coefs, ratios))
    return Path(lambdas, coefs, dev_ratio, job.predictors.detached(), net.settings, net)


@dataclass(frozen=True, eq=False, repr=False)
class Path(text.Printable):
    """The result of `glmnet`. `coefs` has a row for each of the falling `lambdas`, the intercept first."""

    lambdas: Floats
    coefs: Floats
    dev_ratio: Floats
    _columns: Predictors
    settings: Settings
    # None in a saved path.
    _net: Net | None

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the columns of `coefs`."""
        return (INTERCEPT, *self._columns.names)

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return len(self.model.data)

    @property
    def model(self) -> Model:
        """The rows and the response and, for a formula, its terms."""
        return self._columns.model

    @property
    def predictors(self) -> tuple[str, ...]:
        """The columns of the data that the formula's right side reads."""
        return tuple(columns_needed(self.model))

    @property
    def path(self) -> "Path":
        """The path itself, so that code can take a `Path` or a `CrossValidation` alike."""
        return self

    @property
    def spreads(self) -> Floats:
        """Each column's standard deviation, by which `standardize` divides it. The divisor is n."""
        if self._net is None:
            raise BetahatError("A saved path does not keep its columns' standard deviations. Fit it again.")
        return self._net.scaling.spread.copy()

    @property
    def is_of_matrix(self) -> bool:
        """Whether the path was fitted to a matrix, and so has no formula."""
        return not isinstance(self._columns, FormulaPredictors)

    def _solved_at(self, lam: float) -> Floats:
        if len(lams := read_lambdas(lam, "lam")) != 1:
            raise BetahatError("lam must be one number. The whole path is in coefs.")
        above = int(np.count_nonzero(self.lambdas >= lams[0])) - 1
        if above >= 0 and self.lambdas[above] == lams[0]:
            return np.array(self.coefs[above])
        if self._net is None:
            raise BetahatError(
                "A saved path has coefficients only at its own lambdas, since others need the data. "
                f"The nearest is {float(self.lambdas[np.abs(self.lambdas - lams[0]).argmin()])!r}."
            )
        start = None if above < 0 else (float(self.lambdas[above]), self._net.to_solver(self.coefs[above]))
        with np.errstate(all="ignore"):
            return np.asarray(self._net.coefficients(lams, start)[0])

    @public
    def coef(self, lam: float) -> Coefficients:
        """The coefficients at any lambda: solved there, not interpolated.

        Args:
            lam: A number that is not negative. A loaded path has only its `lambdas`.

        Returns:
            The coefficients by name, in the columns' units.

        >>> states = bh.datasets.load("states")
        >>> path = bh.glmnet("Life.Exp ~ Murder + Frost", states, lambdas=[0.5, 0.1])
        >>> path.coef(0.2)
        (Intercept)    72.5698
        Murder       -0.229219
        Frost                0
        """
        return Coefficients(self.names, self._solved_at(lam))

    @public
    def predict(
        self,
        newdata: Any,
        lam: float,
        *,
        scale: str = "response",
        offset: ArrayLike | None = None,
        unseen: str = "error",
    ) -> Floats:
        """Predict new rows at any lambda.

        Args:
            newdata: A table with the formula's columns, or a matrix if the path was fitted to one.
            lam: A number that is not negative.
            scale: "response" for means, or "link" for linear predictors.
            offset: The new rows' offset, if the path was fitted to a matrix with one.
            unseen: For a level that the path has never seen, "error", or "missing" to give its rows NaN.

        Returns:
            One number for each row.

        >>> states = bh.datasets.load("states")
        >>> path = bh.glmnet("Life.Exp ~ Murder + Frost", states, lambdas=[0.5, 0.1])
        >>> path.predict({"Murder": [5], "Frost": [100]}, 0.1).round(2)
        array([71.52])
        """
        choose("scale", scale, ("response", "link"))
        if offset is not None:
            if not (self.is_of_matrix and self.model.design.terms.offsets):
                raise BetahatError("offset= is for a path that was fitted to a matrix with an offset.")
            require_same_order({"newdata": newdata, "offset": offset})
            newdata = WithOffset(newdata, read_vector(offset, "offset"))
        mean = np.asarray if scale == "link" else self.settings.family.checked_means
        with np.errstate(all="ignore"):
            found: Floats = self._columns.predict(
                newdata, self._solved_at(lam), mean, choose("unseen", unseen, UNSEEN)
            )
        return found

    def save(self, path: str | PathLike[str]) -> None:
        """Write the path as JSON. `load` gives it back, to predict at its `lambdas`.

        Args:
            path: The file to write.

        >>> states = bh.datasets.load("states")
        >>> path = bh.glmnet("Life.Exp ~ Murder + Frost", states, lambdas=[0.5, 0.1])
        >>> path.save("path.json")
        >>> bh.load("path.json").lambdas
        array([0.5, 0.1])
        """
        self._write(path, "glmnet", self)

    def _write(self, path: str | PathLike[str], kind: str, result: Any) -> None:
        """Save `result`, with the model as its formula gives it: without the constant that a path adds."""
        from betahat.saving.file import write

        model = self.model
        if isinstance(self._columns, FormulaPredictors) and not self._columns.has_intercept:
            model = model.with_design(without_constant(model.design))
        form = result._saved_form(model)
        write(path, kind, model, str(model.design.terms), columns_needed(model), lambda: form.write(result))

    @classmethod
    def _saved_form(cls, model: Model) -> Codec:
        def opened(lambdas: Any, coefs: Any, dev_ratio: Any, settings: Settings, is_of_matrix: bool) -> Path:
            width, design = coefs.shape[1] - 1, with_constant(model.design)
            is_sound = len(lambdas) and (is_of_matrix or width == design.width - 1)
            require(is_sound, "the coefficients do not match the columns")
            predictors = (
                MatrixPredictors(model, width, None)
                if is_of_matrix
                else FormulaPredictors(model.with_design(design), width, model.design.terms.intercept)
            )
            return cls(lambdas, read_only(coefs), dev_ratio, predictors, settings, None)

        flags = dict.fromkeys(("standardize", "intercept", "rescale"), FLAG)
        settings = record(
            Settings, family=FAMILY, alpha=NUMBER, penalty_factors=("factors", array("")), **flags
        )
        return record(
            opened,
            lambdas=BY_LAMBDA,
            coefficients=("coefs", array("lambdas", "")),
            dev_ratio=BY_LAMBDA,
            settings=settings,
            of_matrix=("is_of_matrix", FLAG),
        )

    @property
    def df(self) -> Ints:
        """At each lambda, how many coefficients besides the intercept are not zero."""
        return np.asarray(np.count_nonzero(self.coefs[:, 1:], axis=1), dtype=np.int64)

    def tidy(self) -> DataFrame:
        """The path as a table.

        Returns:
            For each `lam`: `df`, the non-zero slopes, and `dev_ratio`, the share of deviance explained.

        >>> states = bh.datasets.load("states")
        >>> path = bh.glmnet("Life.Exp ~ Murder + Frost", states, lambdas=[0.5, 0.1])
        >>> path.tidy()["df"].to_list()
        [1, 2]
        """
        columns = {"lam": self.lambdas.copy(), "df": self.df, "dev_ratio": self.dev_ratio.copy()}
        return make_table(self.model.library, columns)

    @property
    def title(self) -> str:
        """The kind of penalty, the family and the number of columns, in one line."""
        settings = self.settings
        kind = {1.0: "Lasso", 0.0: "Ridge"}.get(settings.alpha, f"Elastic net (alpha = {settings.alpha:g})")
        return f"{kind} path, {settings.family.label}: {text.count(self._columns.width, 'column')}"

    def _report(self) -> text.Report:
        shown = np.unique(np.linspace(0, len(self.lambdas) - 1, 12).round().astype(int)).tolist()
        rows = (
            [text.number(self.lambdas[k]), str(self.df[k]), text.number(self.dev_ratio[k])] for k in shown
        )
        more = [f"{len(shown)} of {len(self.lambdas)} lambdas shown; tidy() has all."] * (
            len(shown) < len(self.lambdas)
        )
        table = text.Table(["lam", "df", "dev_ratio"], rows, words=())
        return text.Report((self.title, str(self.model.counts), "", table, *more))
