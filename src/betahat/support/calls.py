"""What every public function shares: the check of its keywords, and the cap on BLAS's threads."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np

from betahat.errors import BetahatError, did_you_mean, listing
from betahat.support import blas, cores

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# What R, statsmodels and scikit-learn call our arguments. The first that a function has is offered.
_ELSEWHERE = {
    "lam lambda_ s": "lam lambdas",
    "nfolds foldid cv": "folds",
    "random_state": "seed",
    "sample_weight": "weights",
    "cov_type": "vcov",
    "l1_ratio": "alpha",
    "nvmax": "max_size",
    "size hidden_layer_sizes": "hidden",
    "maxit max_iter": "max_steps",
    "k": "criterion",
    "type": "kind scale",
    "interval": "kind",
    "typ": "type",
    "newx exog data": "newdata",
    "conf_level": "level",
}
_REMEDIES = {
    "na_action missing": "Rows that lack a value are always left out.",
    "offset exposure": "Write it in the formula, as in y ~ x + offset(log(t)).",
    "se_fit interval": "fit.interval() gives standard errors and bands.",
}


class UnknownArgument(BetahatError, TypeError):
    """Python's own error for this is a TypeError."""


def _hint(name: str, known: Collection[str]) -> str:
    renamed = " ".join(ours for theirs, ours in _ELSEWHERE.items() if name in theirs.split())
    hints = [f" Did you mean {word!r}?" for word in renamed.split() if word in known]
    hints += [f" {remedy}" for theirs, remedy in _REMEDIES.items() if name in theirs.split()]
    return hints[0] if hints else did_you_mean(name, known) or f" It takes: {listing(known, 20)}."


def check_keywords(label: str, given: Mapping[str, object], defaults: Mapping[str, object]) -> None:
    for name, value in given.items():
        if name not in defaults:
            raise UnknownArgument(f"{label} has no argument named {name!r}.{_hint(name, defaults)}")
        # Text such as "FALSE" would count as true.
        if isinstance(defaults[name], bool) and not (isinstance(value, int | np.bool_) and value in (0, 1)):
            raise BetahatError(f"{name} must be True or False; got {value!r}.")


def defaults_of(function: Callable[..., object]) -> dict[str, object]:
    """Each argument that can be given by name, with its default."""
    parameters = inspect.signature(function).parameters.values()
    named = (one for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY))
    return {one.name: one.default for one in named if one.name != "self"}


def forwarding(
    *targets: Callable[..., object],
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Like `public`, for a function that hands its other keywords to `targets`."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        defaults = {name: value for one in (function, *targets) for name, value in defaults_of(one).items()}

        @wraps(function)
        def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            check_keywords(function.__name__, kwargs, defaults)
            return blas.restoring(lambda: function(*args, **kwargs), cores.cap())

        return checked

    return decorate


def public(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Refuses an unknown keyword with a hint, and a switch that is neither True nor False."""
    return forwarding()(function)
