"""What a penalised model stores, besides its design."""

from functools import partial

import numpy as np

from betahat.models.model import Model
from betahat.models.penalized import fit as penalized
from betahat.models.penalized.problem import PenalisedSolution, Shrunk
from betahat.models.penalized.tuning import CRITERIA
from betahat.models.saving.codec import FLAG, NUMBER, Codec, array, mapping, optional, record
from betahat.models.saving.fields import (
    FAMILY,
    FAMILY_FIT,
    SEED,
    VALIDATION,
    Fields,
    fit_codec,
    solution,
    tuning,
    word_or_number,
)


def codec(model: Model) -> Codec:
    by_term, by_column = mapping(NUMBER), array(model.design.width, model.design.width)
    penalty = Codec(
        lambda own: (
            {"terms": by_term.write(own)} if isinstance(own, dict) else {"matrix": by_column.write(own)}
        ),
        lambda own, sizes: (
            by_term.read(own["terms"], sizes) if "terms" in own else by_column.read(own["matrix"], sizes)
        ),
    )
    settings = record(
        penalized.Settings,
        family=FAMILY,
        penalty=penalty,
        lam=word_or_number(CRITERIA),
        validation=VALIDATION,
        seed=SEED,
    )
    # The coefficients and their covariance are the solution's.
    shrunk = record(
        partial(Shrunk, working=np.empty(0), root=np.empty(0)),
        lam=NUMBER,
        deviance=NUMBER,
        edf=NUMBER,
        on_edge=FLAG,
    )
    fields: Fields = {
        **FAMILY_FIT,
        "settings": ("_settings", settings),
        "result": ("_shrunk", shrunk),
        "tuning": tuning("lam"),
        "solution": (
            "_own_solution",
            solution(model, PenalisedSolution, covariance_root=("shrunk_root", array("columns", ""))),
        ),
        "structure": ("_distinct_structure", optional(solution(model))),
    }
    return fit_codec(penalized.PenalizedFit, model, fields)
