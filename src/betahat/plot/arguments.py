"""Checks of what a plotting function is given."""

from typing import Any

import numpy as np

from betahat.data.clock import Clock
from betahat.data.columns import read_times
from betahat.errors import BetahatError, blaming
from betahat.models import fit as contract

Limits = tuple[float, float]


def _drawn_by(given: object) -> tuple[str, str] | None:
    """The function that draws a result that is not a fit, and how to get a fit from it."""
    if isinstance(given, contract.Fit):  # The figures of fits are spared these imports.
        return None
    from betahat.models.net.cross_validation import CrossValidation
    from betahat.models.net.path import Path
    from betahat.selection.stepwise import Selection
    from betahat.selection.subsets_result import Subsets

    functions: dict[type, tuple[str, str]] = {
        Path: ("plot.path", ""),
        CrossValidation: ("plot.path", ""),
        Subsets: ("plot.subsets", ", or take a fit from its best()"),
        Selection: ("plot.steps", ", or take its fit from .fit"),
    }
    return functions.get(type(given))


def refuse_other_results(given: object, caller: str) -> None:
    """Name the right function for a result that has one of its own."""
    function, other_way = _drawn_by(given) or (caller, "")
    if function != caller:
        raise BetahatError(f"{caller} cannot draw a {type(given).__name__}. Use {function}{other_way}.")


def require_result(given: object, caller: str, makers: str) -> None:
    refuse_other_results(given, caller)
    if not _drawn_by(given):
        raise BetahatError(f"{caller} takes the result of {makers}; got {type(given).__name__}.")


def require_fit(given: object, caller: str) -> contract.Fit:
    refuse_other_results(given, caller)
    return contract.require_fit(given, caller)


def limits(name: str, given: Any, is_log: bool, clock: Clock | None = None) -> Limits | None:
    """The two ends of an axis."""
    if given is None:
        return None
    with blaming(name):
        ends = read_times(list(np.atleast_1d(given)), name, clock) if clock else np.asarray(given)
    if ends.shape != (2,) or ends.dtype.kind not in "iuf" or not -np.inf < ends[0] < ends[1] < np.inf:
        raise BetahatError(f"{name} must be two {clock.noun if clock else 'numbers'}, rising; got {given!r}.")
    if is_log and ends[0] <= 0:
        raise BetahatError(f'{name} must be above zero on a log axis. For linear axes, give log="".')
    return float(ends[0]), float(ends[1])


def require_positive(name: str, values: Any) -> None:
    if count := int(np.count_nonzero(values <= 0)):
        raise BetahatError(f"{name} is zero or less in {count:,} of the rows, so its axis cannot be a log.")
