"""What several kinds of fit store alike."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from betahat.linalg.basis import Basis
from betahat.linalg.least_squares import Decomposition
from betahat.models import sandwich
from betahat.models.model import Model
from betahat.models.model_fit import STORED_QUANTILES, ModelFit
from betahat.models.saving.codec import (
    COUNT,
    FLAG,
    NUMBER,
    TEXT,
    Codec,
    array,
    converted,
    one_of,
    optional,
    record,
    require,
    sequence,
    upper_triangle,
)
from betahat.models.solve import Solution
from betahat.solvers.families import read_family

Fields = dict[str, Codec | tuple[str, Codec]]

# The model's columns and the response.
EACH, SQUARE = array("columns"), array("columns", "columns")

FAMILY = converted(
    record(SimpleNamespace, name=TEXT, link=TEXT),
    lambda family: SimpleNamespace(name=family.name, link=family.link.name),
    lambda own: read_family(own.name, own.link),
)
QUARTILES: Fields = {"residual_quartiles": ("_residual_quartiles", array(5))}
QUANTILES: Fields = {"residual_quantiles": ("_stored_quantiles", array(STORED_QUANTILES))}


def word_or_number(words: Any) -> Codec:
    word = one_of(words)
    return Codec(
        lambda value: value if isinstance(value, str) else NUMBER.write(value),
        lambda value, sizes: (word if isinstance(value, str) and value in words else NUMBER).read(
            value, sizes
        ),
    )


def tuning(first: str) -> tuple[str, Codec]:
    table = record(dict, **dict.fromkeys((first, "edf", "criterion"), array("tried")))
    return "_tuning", optional(converted(table, lambda own: SimpleNamespace(**own), dict))


# A share of the rows. A table of rows is not saved.
VALIDATION = converted(
    optional(NUMBER), lambda given: given if isinstance(given, float) else None, lambda share: share
)
# Text, because other readers of JSON round long integers.
SEED = converted(TEXT, str, lambda text: abs(int(text)))


def solution(model: Model, make: Callable[..., Solution] = Solution, **more: Any) -> Codec:
    def basis(shift: Any, replaced: Any, recipes: Any) -> Basis:
        require(
            len(set(replaced)) == len(replaced) and all(own < len(shift) for own in replaced),
            "a column is out of range",
        )
        return Basis(
            model.encoder.layout,
            shift,
            np.array(replaced, np.intp),
            recipes.reshape(len(shift), len(replaced)),
        )

    def decomposition(factor: Any, **fields: Any) -> Decomposition:
        return Decomposition(system=factor, **fields)

    found = record(
        decomposition,
        basis=record(basis, shift=EACH, replaced=sequence(COUNT), recipes=array("columns", "")),
        triangle=("factor", upper_triangle("columns")),
        tolerance=EACH,
        spread=EACH,
        magnitude=EACH,
    )
    return record(
        make,
        coefficients=EACH,
        working_coefficients=("working", EACH),
        total_weight=NUMBER,
        decomposition=found,
        **more,
    )


LINEAR_PREDICTOR: Fields = {
    "vcov": ("_vcov_kind", one_of(sandwich.KINDS)),
    "robust_covariance": ("_robust_vcov", optional(SQUARE)),
    "loglik": NUMBER,
    **QUANTILES,
}
FAMILY_FIT: Fields = {
    "family": ("_family", FAMILY),
    "success": ("_success", TEXT),
    "dispersion": NUMBER,
    "null_deviance": NUMBER,
    "perfect": ("_is_perfect", FLAG),
    **LINEAR_PREDICTOR,
}


def fit_codec(kind: type[ModelFit], model: Model, fields: Fields) -> Codec:
    """A fit is opened by setting just these attributes."""

    def opened(**attributes: Any) -> ModelFit:
        fit = object.__new__(kind)
        fit.__dict__.update(attributes, _model=model)
        return fit

    return record(opened, **fields)
