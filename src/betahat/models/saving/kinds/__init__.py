"""A module for each kind of result. Only the one in use is imported, since each loads its own solver."""

from importlib import import_module

from betahat.models.model import Model
from betahat.models.saving.codec import Codec, require

_BY_CLASS = {
    "LinearFit": "lm",
    "GeneralizedLinearFit": "glm",
    "PenalizedFit": "penalized",
    "NonlinearFit": "nls",
    "NetworkFit": "nnet",
    "SmoothFit": "ksmooth",
    "Path": "glmnet",
    "CrossValidation": "cv_glmnet",
}


def kind_of(result: object) -> str:
    return next(_BY_CLASS[own.__name__] for own in type(result).__mro__ if own.__name__ in _BY_CLASS)


def codec_of(kind: str, model: Model) -> Codec:
    require(kind in _BY_CLASS.values(), "its kind is not known")
    codec: Codec = import_module(f"{__name__}.{kind}").codec(model)
    return codec
