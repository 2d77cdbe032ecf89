"""Predictions for rows from the same model fitted to other rows."""

from dataclasses import replace

import numpy as np

from betahat.errors import already_warned
from betahat.models.fit import Fit
from betahat.support import progress
from betahat.support.arrays import Floats, Ints


def held_out_link(fit: Fit, training: Ints, test: Ints) -> Floats:
    """On the link scale. The rows are positions among those used."""
    # Predictions need no covariance, and the training rows may be a single cluster.
    model = fit.model.with_frame(replace(fit.model.frame.subset(training), cluster=None))
    trained: Fit = fit.settings.fit(model)
    return trained.predictor.link(fit.model.subset(test))


def cross_validated_link(fit: Fit, fold: Ints) -> Floats:
    """Each row's link from the other folds; NaN if those cannot predict it."""
    link = np.empty_like(fit.rows.link)
    with progress.task("folds") as task, already_warned():
        for k in range(count := int(fold.max()) + 1):
            task.show(k, count)
            link[..., fold == k] = held_out_link(fit, np.flatnonzero(fold != k), np.flatnonzero(fold == k))
    return link
