"""What every public function shares: the check of its keywords, and the cap on BLAS's threads."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np

from betahat.errors import BetahatError
from betahat.support import blas, cores
from betahat.support.spellings import keyword_hint

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class UnknownArgument(BetahatError, TypeError):
    """Python's own error for this is a TypeError."""


def check_keywords(label: str, given: Mapping[str, object], defaults: Mapping[str, object]) -> None:
    if unknown := [name for name in given if name not in defaults]:
        raise UnknownArgument(
            "\n".join(
                f"{label} has no argument named {name!r}. {keyword_hint(label, name, given[name], defaults)}"
                for name in unknown
            )
        )
    for name, value in given.items():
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
            if kwargs:
                check_keywords(function.__name__, kwargs, defaults)
            return blas.restoring(lambda: function(*args, **kwargs), cores.cap())

        return checked

    return decorate


def public(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Refuses an unknown keyword with a hint, and a switch that is neither True nor False."""
    return forwarding()(function)
