"""A weight for each column, given one by one or by term."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from betahat.arrays import Floats
from betahat.data.table import read_vector
from betahat.errors import BetahatError, did_you_mean, listing
from betahat.formula.parser import parse_expression
from betahat.formula.syntax import Name, deparse


def _as_labelled(name: str, known: Mapping[str, object]) -> str:
    """A term's label may be typed with other spacing, in another order, or without its backticks."""
    if name in known or (name := name.strip()) in known:
        return name
    if (quoted := deparse(Name(name))) in known:
        return quoted
    with suppress(BetahatError):
        parts = sorted(deparse(parse_expression(name)).split(":"))
        return next((label for label in known if sorted(label.split(":")) == parts), name)
    return name


def column_weights(
    given: Any, argument: str, width: int, groups: Callable[[], Mapping[str, Sequence[int]]], default: float
) -> Floats:
    weights: Floats = np.full(width, default)
    if isinstance(given, Mapping):
        known = groups()
        for name, weight in zip(map(str, given), read_vector(list(given.values()), argument), strict=True):
            if (label := _as_labelled(name, known)) not in known:
                hint = did_you_mean(name, known) or f" Its terms are: {listing(known)}."
                raise BetahatError(f"{argument} names {name!r}, which is not a term of the model.{hint}")
            weights[list(known[label])] = weight
    elif given is not None and len(weights := read_vector(given, argument)) != width:
        raise BetahatError(
            f"{argument} needs {width:,} numbers, one for each column, but has {len(weights):,}."
        )
    if not (weights >= 0).all():
        raise BetahatError(
            f"{argument} may not be negative or missing, but has {weights[~(weights >= 0)][0]:g}."
        )
    return weights
