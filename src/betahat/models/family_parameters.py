"""The members of the fits whose function takes `theta` or `power`.

Each such class binds them itself. On a common base they would mislead: lme4's theta is another thing.
"""

from betahat.models.fit import Fit


def theta(fit: Fit) -> float | None:
    """The negative binomial's theta, given or estimated; None for another family."""
    return fit.family_instance.parameters.get("theta")


def power(fit: Fit) -> float | None:
    """The power of the mean in Tweedie's variance, given or estimated; None for another family."""
    return fit.family_instance.parameters.get("power")
