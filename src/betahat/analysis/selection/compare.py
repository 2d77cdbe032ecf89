"""Several fits to the same rows, side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from betahat import progress as progress_bar
from betahat.analysis.nesting import require_same_rows
from betahat.arrays import Floats, Ints
from betahat.calls import public
from betahat.data.results import DataFrame
from betahat.errors import BetahatError, already_warned, warn
from betahat.models.fit import Fit
from betahat.models.folds import assign_folds
from betahat.models.linear_predictor import LinearPredictorFit


@public
def compare(
    fits: Mapping[str, Fit],
    folds: Any = None,
    seed: int | np.random.Generator | None = None,
    *,
    progress: bool = True,
) -> DataFrame:
    """A row for each named fit, with its criteria and its leave-one-out error.

    `folds`, a count or a label for each row, adds the cross-validated error. Both errors are mean
    weighted squared errors on the response scale.
    """
    if not (isinstance(fits, Mapping) and fits and all(isinstance(fit, Fit) for fit in fits.values())):
        raise BetahatError(
            "compare needs a dict of fits from lm, glm, penalized, nls, nnet or ksmooth, "
            'as in compare({"small": fit1, "large": fit2}).'
        )
    models: list[Any] = list(fits.values())
    first, *others = models
    for other in others:
        require_same_rows(first, other)
    if len({fit._is_discrete for fit in models}) > 1:
        warn(
            "Some of these likelihoods are probabilities and some densities, "
            "so their aic and bic cannot be compared."
        )
    with progress_bar.task("compare", progress), np.errstate(divide="ignore", invalid="ignore"):
        clustered = _clustered(models)
        fold = None if folds is None else assign_folds(folds, (clustered or first)._frame, seed)
        rows = [fit._merits() for fit in models]
        for fit, row in zip(models, rows, strict=True):
            if clustered and "loocv" in row and fit._census.clusters is None:
                can = isinstance(fit, LinearPredictorFit) and not fit._model.is_streamed
                row["loocv"] = fit._cluster_error(clustered._model) if can else np.nan
        figures = {name: np.array([row.get(name, np.nan) for row in rows], dtype=float) for name in _FIGURES}
        columns = {name: figures[name] for name in _FIGURES[:5]} | {
            "cp": _mallows(figures, first.nobs),
            "loocv": figures["loocv"],
        }
        if fold is not None:
            columns["cv_error"] = np.array([_cross_validated(name, fit, fold) for name, fit in fits.items()])
    return first._table({"model": [str(name) for name in fits], **columns})


_FIGURES = ("df", "r_squared", "adj_r_squared", "aic", "bic", "rss", "loocv")


def _clustered(fits: list[Any]) -> Any:
    """A fit with clusters, if there is one. Every model is then scored with whole clusters left out."""
    found = [fit for fit in fits if fit._census.clusters is not None]
    for fit in found[1:]:
        if not fit._model.is_streamed:
            pairs = np.unique([fit._frame.clusters[1], found[0]._frame.clusters[1]], axis=1).shape[1]
            if not pairs == fit._census.clusters == found[0]._census.clusters:
                raise BetahatError("The fits have different clusters. Give them the same cluster=.")
    return found[0] if found else None


def _mallows(figures: Mapping[str, Floats], rows: int) -> Floats:
    df, rss = figures["df"], figures["rss"]
    largest = np.where(np.isnan(rss + df), -1, df).argmax()
    variance = rss[largest] / (rows - df[largest]) if df[largest] < rows else np.nan
    return np.asarray(rss / variance - rows + 2 * df)


def _cross_validated(name: str, fit: Fit, fold: Ints) -> float:
    predicted = np.empty(fit.nobs)
    with progress_bar.task("compare") as task, already_warned():
        for k in range(count := int(fold.max()) + 1):
            task.show(k, count)
            predicted[fold == k] = fit._held_out(np.flatnonzero(fold != k), np.flatnonzero(fold == k))
    if np.isnan(predicted).any():
        warn(
            f"{name} cannot predict some rows from the other folds, which lack their level, "
            "so its cv_error is NaN."
        )
    weights = fit._prior_weights
    return float(np.mean((fit._y - predicted) ** 2 * (1.0 if weights is None else weights)))
