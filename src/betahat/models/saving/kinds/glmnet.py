"""What an elastic net's path stores, besides its design."""

from typing import Any

from betahat.arrays import read_only
from betahat.design.variations import with_constant, without_constant
from betahat.models.model import Model
from betahat.models.net.path import Path
from betahat.models.net.predictors import FormulaPredictors, MatrixPredictors
from betahat.models.net.problem import Settings
from betahat.models.saving.codec import FLAG, NUMBER, Codec, array, converted, record, require
from betahat.models.saving.fields import FAMILY

BY_LAMBDA = converted(array("lambdas"), lambda values: values, read_only)
_SETTINGS = record(
    Settings,
    family=FAMILY,
    alpha=NUMBER,
    penalty_factors=("factors", array("")),
    standardize=FLAG,
    intercept=FLAG,
    rescale=FLAG,
)


def model_of(path: Path) -> Model:
    """As its formula has it. The path's own design starts with a constant in any case."""
    model = path._predictors.model
    is_added = isinstance(path._predictors, FormulaPredictors) and not path._predictors.has_intercept
    return model.with_design(without_constant(model.design)) if is_added else model


def codec(model: Model) -> Codec:
    def opened(lambdas: Any, coefs: Any, dev_ratio: Any, _settings: Settings, _is_of_matrix: bool) -> Path:
        width, design = coefs.shape[1] - 1, with_constant(model.design)
        require(
            len(lambdas) and (_is_of_matrix or width == design.width - 1),
            "the coefficients do not match the columns",
        )
        predictors = (
            MatrixPredictors(model, width, None)
            if _is_of_matrix
            else FormulaPredictors(model.with_design(design), width, model.design.terms.intercept)
        )
        return Path(lambdas, read_only(coefs), dev_ratio, predictors, _settings, None)

    return record(
        opened,
        lambdas=BY_LAMBDA,
        coefficients=("coefs", array("lambdas", "")),
        dev_ratio=BY_LAMBDA,
        settings=("_settings", _SETTINGS),
        of_matrix=("_is_of_matrix", FLAG),
    )
