"""Predictions for rows from the same model fitted to other rows."""

from dataclasses import replace

import numpy as np

from betahat.errors import already_warned
from betahat.models.fit import Fit
from betahat.support import progress
from betahat.support.arrays import Floats, Ints


def _trained(fit: Fit, training: Ints) -> Fit:
    # Predictions need no covariance, and the training rows may be a single cluster.
    frame = replace(fit.model.frame.subset(training), cluster=None)
    trained: Fit = fit.settings.fit(fit.model.with_frame(frame))
    return trained


def held_out_link(fit: Fit, training: Ints, test: Ints) -> Floats:
    """On the link scale. The rows are positions among those used."""
    return _trained(fit, training).predictor.link(fit.model.subset(test))


def cross_validated_losses(fit: Fit, fold: Ints) -> Floats:
    """Each row's loss under the fit to the other folds; NaN if that cannot predict it."""
    losses = np.empty(len(fold))
    with progress.task("folds") as task, already_warned():
        for k in range(count := int(fold.max()) + 1):
            task.show(k, count)
            trained, test = _trained(fit, np.flatnonzero(fold != k)), np.flatnonzero(fold == k)
            link = trained.predictor.link(fit.model.subset(test))
            losses[test] = trained.family_instance.losses(fit.rows.y[test], link)
    return losses
