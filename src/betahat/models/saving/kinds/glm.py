"""What a generalised linear model stores, besides its design."""

from betahat.models.glm.fit import GeneralizedLinearFit
from betahat.models.glm.separation import Separation
from betahat.models.model import Model
from betahat.models.saving.codec import COUNT, FLAG, NUMBER, Codec, array, optional, record
from betahat.models.saving.fields import EACH, FAMILY_FIT, Fields, fit_codec, solution


def codec(model: Model) -> Codec:
    fields: Fields = {
        **FAMILY_FIT,
        "estimates": ("_estimates", array(model.design.width)),
        "deviance": NUMBER,
        "iterations": COUNT,
        "on_edge": ("_on_edge", FLAG),
        "separation": ("_separation", optional(record(Separation, direction=EACH, threshold=NUMBER))),
        "rows_not_separated": ("_overlap", COUNT),
        "solution": ("_solution", solution(model)),
        "structure": ("_distinct_structure", optional(solution(model))),
    }
    return fit_codec(GeneralizedLinearFit, model, fields)
