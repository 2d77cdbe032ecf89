"""The null model, against which a fit's deviance is measured."""

import operator

import numpy as np

from betahat.design.variations import only_columns
from betahat.estimation.response import Response


def null_deviance(response: Response) -> float:
    """With only the offset and, if the model has one, the intercept."""
    model, family = response.model, response.family
    constant = model.constant_columns
    if len(constant) and model.design.terms.offsets:
        from betahat.estimation.maximum import maximise

        null = response.on(model.with_design(only_columns(model.design, constant)))
        return maximise(null).finite.optimum.deviance
    if len(constant) and response.totals.low == response.totals.high:
        return 0.0

    def deviance(part: Response) -> float:
        eta = level if (offset := part.model.frame.offset) is None else offset
        return family.deviance(part.y, part.weights, eta, family.link.mean(eta))

    with np.errstate(all="ignore"):
        level = family.link.eta(np.array([response.average])) if len(constant) else np.zeros(1)
        return float(response.over(deviance, operator.add))
