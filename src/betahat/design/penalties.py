"""Penalties as a caller may give them: a matrix, or a weight for each column or for some terms."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from betahat.data.table import read_matrix, read_vector
from betahat.design.design import Design
from betahat.design.labels import matching
from betahat.errors import BetahatError, did_you_mean, listing
from betahat.linalg.spectrum import Split, restricted
from betahat.support.arrays import Floats

# An additive fit holds about a dozen square matrices of this size, at 0.2 GB each.
MAX_ADDITIVE_COLUMNS = 5_000


def column_weights(
    given: Any, argument: str, width: int, groups: Callable[[], Mapping[str, Sequence[int]]], default: float
) -> Floats:
    """A weight for each column, from a vector or from a dict of weights by term."""
    weights: Floats = np.full(width, default)
    if isinstance(given, Mapping):
        known = groups()
        for name, weight in zip(map(str, given), read_vector(list(given.values()), argument), strict=True):
            if (label := matching(name, known)) not in known:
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


class Penalty(NamedTuple):
    """A weight for each term by its label, or else a matrix or its diagonal over named columns."""

    by_term: Mapping[str, float] | None
    omega: Floats | None = None
    names: tuple[str, ...] = ()

    def within(self, design: Design) -> "Penalty":
        """The penalty for an updated model, which has this design."""
        if self.by_term is not None:
            return Penalty(
                {label: weight for label, weight in self.by_term.items() if label in design.term_columns}
            )
        if design.names is self.names:
            return self
        if not set(design.names) <= set(self.names):
            raise BetahatError(
                "The penalty was given column by column, so no column can be added. Give it by term."
            )
        assert self.omega is not None
        place = {name: column for column, name in enumerate(self.names)}
        kept = np.array([place[name] for name in design.names], np.intp)
        return Penalty(None, _compact(restricted(self.omega, kept)), design.names)

    def matrix(self, design: Design) -> Floats:
        """Only its diagonal, if it is zero elsewhere."""
        return _as_matrix(self.by_term, design) if self.omega is None else self.omega


def read_penalty(given: Any, design: Design) -> Penalty:
    if isinstance(given, Penalty):
        return given
    matrix = _as_matrix(given, design)
    if not isinstance(given, Mapping):
        return Penalty(None, matrix, design.names)
    return Penalty({label: float(matrix[span[0]]) for label, span in design.term_columns.items()})


def _compact(matrix: Floats) -> Floats:
    is_diagonal = matrix.ndim == 2 and np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())
    return matrix.diagonal().copy() if is_diagonal else matrix


def _as_matrix(given: Any, design: Design) -> Floats:
    width = design.width
    given = given.toarray() if hasattr(given, "toarray") else given
    if given is None or not hasattr(given, "__len__") or isinstance(given, str):
        raise BetahatError(
            f'penalty must be a matrix, its diagonal, or a dict such as {{"g": 1}}; got {given!r}.'
        )
    if isinstance(given, Mapping) or not np.ndim(next(iter(np.asarray(given, dtype=object)), 0)):
        matrix = np.array(column_weights(given, "penalty", width, lambda: design.term_columns, default=0.0))
    elif (matrix := read_matrix(given, "penalty")).shape != (width, width):
        raise BetahatError(
            f"penalty must be {width:,} × {width:,}, a row for each of the model's columns"
            f"{' with the intercept' * design.terms.intercept}, but is {matrix.shape[1]:,} × {len(matrix):,}."
        )
    if not np.isfinite(matrix := _compact(matrix)).all():
        raise BetahatError("penalty must be finite. To force coefficients to zero, use lam=inf.")
    if matrix.ndim == 1:
        is_negative = matrix.min(initial=0.0) < 0
    elif (gaps := np.abs(matrix - matrix.T)).max() > 1e-10 * np.abs(matrix).max():
        row, column = (design.names[j] for j in np.unravel_index(gaps.argmax(), gaps.shape))
        raise BetahatError(f"penalty must be symmetric, but its two entries for {row} and {column} differ.")
    else:
        matrix = (matrix + matrix.T) / 2
        is_negative = matrix.diagonal().min() < 0 or Split.of(matrix).least < -1e-8
    if is_negative:
        raise BetahatError("penalty must be positive semidefinite, but it is negative for some coefficients.")
    return matrix
