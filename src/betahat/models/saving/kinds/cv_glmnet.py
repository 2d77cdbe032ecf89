"""What a cross-validated elastic net stores, besides its design."""

from betahat.models.model import Model
from betahat.models.net.cross_validation import CrossValidation
from betahat.models.saving.codec import Codec, record
from betahat.models.saving.kinds import glmnet


def codec(model: Model) -> Codec:
    each = glmnet.BY_LAMBDA
    return record(CrossValidation, path=glmnet.codec(model), estimate=each, std_error=each)
