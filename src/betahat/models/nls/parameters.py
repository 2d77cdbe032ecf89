"""The parameters' names, starts and bounds. A vector, as in Vm[g], has the members Vm1, Vm2 and so on."""

from collections.abc import Collection, Mapping, Sequence
from itertools import count, takewhile
from typing import Any

import numpy as np

from betahat.data.table import read_vector
from betahat.errors import BetahatError, listing
from betahat.formula.syntax import Call, Expression, Name, names_in, walk
from betahat.support.arrays import Floats

Vectors = Mapping[str, Sequence[str]]


def indexed_name(node: Expression) -> str:
    """Vm for Vm[g], and "" for anything else."""
    match node:
        case Call("[", (Name(name), _)):
            return name
    return ""


def _indexed_names(expression: Expression) -> set[str]:
    return {name for name in map(indexed_name, walk(expression)) if name}


def vectors_in(expression: Expression, parameters: Collection[str]) -> Vectors:
    """The members of each vector of parameters that the expression indexes."""
    if not (indexed := _indexed_names(expression)):
        return {}
    free, vectors = set(parameters) - set(names_in(expression)), {}
    # The longer name comes first, since b11 is the first member of b1 if there is such a vector.
    for name in sorted(indexed, key=len, reverse=True):
        if members := list(takewhile(free.__contains__, (f"{name}{place}" for place in count(1)))):
            vectors[name], free = members, free - set(members)
    return vectors


def read_start(start: Any, expression: Expression) -> dict[str, float]:
    """A value for each parameter, and for each member of a vector."""
    if not isinstance(start, Mapping | None):
        raise BetahatError(f'start must be a dict such as {{"a": 1, "b": 0.5}}; got {start!r}.')
    indexed, used = _indexed_names(expression), names_in(expression)
    first: dict[str, float] = {}
    for key, given in (start or {}).items():
        name, values = str(key), read_vector(given, "start")
        if not (len(values) and np.isfinite(values).all()):
            raise BetahatError("Every value in start must be a finite number.")
        if name not in indexed and len(values) > 1:
            raise BetahatError(
                f"start has {len(values)} values for {name}, but the formula does not index it. "
                f"For a value at each level of a factor g, write {name}[g]."
            )
        for place, value in enumerate(values.tolist(), 1):
            member = f"{name}{place}" if name in indexed else name
            if member in first or (member != name and member in used):
                raise BetahatError(f"The name {member} would stand for two things. Rename one of them.")
            first[member] = value
    return first


def read_bounds(bounds: Any, parameters: Sequence[str], vectors: Vectors) -> Floats:
    """A row of lower bounds and a row of upper ones. A member's own bounds override its vector's."""
    if not isinstance(bounds, Mapping | None):
        raise BetahatError(f'bounds must be a dict such as {{"a": (0, None)}}; got {bounds!r}.')
    limits = np.tile([[-np.inf], [np.inf]], len(parameters))
    for name, pair in sorted((bounds or {}).items(), key=lambda item: item[0] not in vectors):
        if name not in parameters and name not in vectors:
            raise BetahatError(
                f"bounds names {name!r}, which is not among the parameters: {listing(parameters)}."
            )
        given = read_vector(pair, f"The bounds of {name}")
        if len(given) != 2 or given[0] >= given[1]:
            raise BetahatError(
                f"The bounds of {name} must be a lower one and a greater upper one; got {pair!r}."
            )
        for member in vectors.get(name, [name]):
            limits[:, parameters.index(member)] = np.where(np.isnan(given), [-np.inf, np.inf], given)
    return limits


def bounds_by_name(limits: Floats, parameters: Sequence[str], vectors: Vectors) -> dict[str, Floats]:
    """The reverse of `read_bounds`. Bounds that all members share are their vector's."""
    named = dict(zip(parameters, limits.T, strict=True))
    for name, members in vectors.items():
        if all(np.array_equal(named[member], named[members[0]]) for member in members):
            for member in members:
                named[name] = named.pop(member)
    return {name: pair for name, pair in named.items() if np.isfinite(pair).any()}
