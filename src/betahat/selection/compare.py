"""Several fits to the same rows, side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from betahat.data.results import DataFrame, degrees_column, make_table
from betahat.design.folds import assign_folds
from betahat.design.model import Model
from betahat.errors import BetahatError, warn
from betahat.inference.held_out import cross_validated_losses
from betahat.inference.nesting import require_same_rows
from betahat.inference.requirements import has_linear_predictor
from betahat.models.fit import Fit, require_fit
from betahat.support import progress as progress_bar
from betahat.support.arrays import Floats, Ints
from betahat.support.calls import public

_FIGURES = ("df", "r_squared", "adj_r_squared", "aic", "bic", "rss", "loocv")


@public
def compare(
    fits: Mapping[str, Fit],
    folds: Any = None,
    seed: int | np.random.Generator | None = None,
    *,
    progress: bool = True,
) -> DataFrame:
    """Set fits of any kinds side by side, with their criteria and held-out errors.

    The errors are weighted means of the family's own loss: squared error, deviance or the check loss.
    If a fit has clusters, whole clusters are left out. A REML fit's `aic` and `bic` are those of its fit by
    maximum likelihood, and a held-out row whose group is in no other fold gets no random effect.

    Args:
        fits: Fits to the same rows, by name.
        folds: A count, a column's name, or a label for each row. It adds the cross-validated error.
        seed: A whole number or a NumPy generator, for random folds.
        progress: Whether a long call shows a bar.

    Returns:
        A table with the columns `model df r_squared adj_r_squared aic bic cp loocv`, and `cv_error` with
        `folds`. A figure that does not apply is NaN.

    >>> line = bh.lm("Life.Exp ~ Murder", bh.datasets.load("states"))
    >>> bh.compare({"line": line, "curve": line.update(". ~ ns(Murder, 4)")})["loocv"].round(2).to_list()
    [0.74, 0.86]
    """
    if not (isinstance(fits, Mapping) and fits):
        raise BetahatError('compare needs a dict of fits, as in compare({"small": fit1, "large": fit2}).')
    first, *others = every = [require_fit(fit, "Each entry in the dict of fits") for fit in fits.values()]
    for other in others:
        require_same_rows(first, other)
    if len({fit.family_instance.distribution.is_discrete for fit in every}) > 1:
        warn(
            "Some of these likelihoods are probabilities and some densities, "
            "so their aic and bic cannot be compared."
        )
    with progress_bar.task("compare", progress), np.errstate(divide="ignore", invalid="ignore"):
        clustered = _clustered([fit.model for fit in every])
        fold = None if folds is None else assign_folds(folds, (clustered or first.model).frame, seed)
        rows = [_merits(fit, clustered) for fit in every]
        figures = {name: np.array([row.get(name, np.nan) for row in rows], dtype=float) for name in _FIGURES}
        columns = {name: figures[name] for name in _FIGURES[:5]} | {"df": degrees_column(figures["df"])}
        columns |= {"cp": _mallows(figures, first.nobs), "loocv": figures["loocv"]}
        if fold is not None:
            if len(losses := dict.fromkeys(fit.family_instance.loss_name for fit in every)) > 1:
                warn(f"The fits are scored by {' and '.join(losses)}, so their cv_error cannot be compared.")
            columns["cv_error"] = np.array([_cross_validated(name, fit, fold) for name, fit in fits.items()])
    return make_table(first.model.library, {"model": [str(name) for name in fits], **columns})


def _clustered(models: Sequence[Model]) -> Model | None:
    """A model with clusters, if there is one. Every fit is then scored with those left out whole."""
    found = [model for model in models if model.counts.clusters is not None]
    if several := [model for model in found if isinstance(model.inputs.cluster, tuple)]:
        return several[0]  # It has no clusters to leave out, so there is no loocv, and folds must be given.
    for model in found[1:]:
        if not model.is_streamed:
            pairs = np.unique([model.frame.clusters[1], found[0].frame.clusters[1]], axis=1).shape[1]
            if not pairs == model.counts.clusters == found[0].counts.clusters:
                raise BetahatError("The fits have different clusters. Give them the same cluster=.")
    return found[0] if found else None


def _merits(fit: Fit, clustered: Model | None) -> dict[str, float]:
    """The fit's figures. Its `loocv` leaves out whole clusters if any of the fits has them."""
    merits = fit.merits
    if clustered is not None and isinstance(clustered.inputs.cluster, tuple):
        return merits | {"loocv": np.nan}
    if clustered is None or "loocv" not in merits or fit.model.counts.clusters is not None:
        return merits
    if fit.model.is_streamed or not has_linear_predictor(fit):
        return merits | {"loocv": np.nan}
    frame = replace(fit.model.frame, cluster=clustered.frame.cluster)
    with_clusters = replace(fit, model=fit.model.with_frame(frame), known=fit.known.copy())
    return merits | {"loocv": with_clusters.merits["loocv"]}


def _mallows(figures: Mapping[str, Floats], rows: int) -> Floats:
    """Mallows' Cp, with the variance estimated from the largest least squares fit."""
    df, rss = figures["df"], figures["rss"]
    largest = np.where(np.isnan(rss + df), -1, df).argmax()
    variance = rss[largest] / (rows - df[largest]) if df[largest] < rows else np.nan
    return np.asarray(rss / variance - rows + 2 * df)


def _cross_validated(name: str, fit: Fit, fold: Ints) -> float:
    losses = cross_validated_losses(fit, fold)
    if np.isnan(losses).any():
        warn(
            f"{name} cannot predict some rows from the other folds, which lack their level, "
            "so its cv_error is NaN."
        )
    return float(np.mean(losses * fit.rows.response.full_weights))
