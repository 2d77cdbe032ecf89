"""What a linear model stores, besides its design."""

from betahat.models.lm import LinearFit
from betahat.models.model import Model
from betahat.models.saving.codec import Codec
from betahat.models.saving.fields import LINEAR_PREDICTOR, QUARTILES, Fields, fit_codec, solution


def codec(model: Model) -> Codec:
    fields: Fields = {"solution": ("_least_squares", solution(model)), **LINEAR_PREDICTOR, **QUARTILES}
    return fit_codec(LinearFit, model, fields)
