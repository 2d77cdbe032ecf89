"""How a factor's levels become columns."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from betahat.errors import BetahatError, DataError, choose, did_you_mean, listing, worded
from betahat.formula.syntax import Name, deparse
from betahat.support.arrays import Floats, Ints

CONTRASTS = ("treatment", "sum", "helmert", "poly")
MAX_POLYNOMIAL_LEVELS = 500


class Entries(NamedTuple):
    """The non-zero entries of a matrix."""

    rows: Ints
    columns: Ints
    values: Floats
    shape: tuple[int, int]

    @staticmethod
    def of(matrix: Floats) -> "Entries":
        rows, columns = np.nonzero(matrix)
        return Entries(rows, columns, matrix[rows, columns], (len(matrix), matrix.shape[1]))

    def toarray(self) -> Floats:
        matrix = np.zeros(self.shape)
        matrix[self.rows, self.columns] = self.values
        return matrix


def suffixes(kind: str, levels: tuple[str, ...]) -> tuple[str, ...]:
    """What follows a factor's name in its columns' names. The kind "dummy" keeps every level."""
    if kind in ("dummy", "treatment"):
        return levels[kind == "treatment" :]
    if kind == "poly":
        return tuple((".L", ".Q", ".C")[k - 1] if k < 4 else f"^{k}" for k in range(1, len(levels)))
    return tuple(map(str, range(1, len(levels))))


def contrast(kind: str, count: int) -> Entries:
    """The contrast matrix of a factor, with a row for each of its `count` levels."""
    if kind in ("dummy", "treatment"):
        skipped = int(kind == "treatment")
        columns = np.arange(count - skipped)
        return Entries(columns + skipped, columns, np.ones(len(columns)), (count, len(columns)))
    columns = np.arange(count - 1)
    if kind == "sum":
        rows = np.concatenate([columns, np.full(count - 1, count - 1)])
        return Entries(rows, np.tile(columns, 2), np.repeat([1.0, -1.0], count - 1), (count, count - 1))
    if kind == "helmert":
        return Entries.of(np.diag(columns + 1.0, -1)[:, :-1] - np.triu(np.ones((count, count - 1))))
    return Entries.of(_orthogonal_polynomials(count))


def _orthogonal_polynomials(count: int) -> Floats:
    """R's `contr.poly`, by Arnoldi's process: the three-term recurrence drifts at high degrees."""
    if count > MAX_POLYNOMIAL_LEVELS:
        raise DataError(
            f"An ordered factor may have {MAX_POLYNOMIAL_LEVELS} levels at most, but one has {count:,}. "
            + worded('Give it "treatment" in contrasts=.', "Use --contrasts COL=treatment.")
        )
    x = np.arange(count) - (count - 1) / 2
    basis = np.empty((count, count))
    basis[0] = count**-0.5
    for degree in range(1, count):
        following = x * basis[degree - 1]
        for _ in range(2):
            following -= (basis[:degree] @ following) @ basis[:degree]
        basis[degree] = following / np.linalg.norm(following)
    return basis[1:].T


def read_contrasts(given: Mapping[str, str] | None, variables: Mapping[str, Any]) -> dict[str, str]:
    """The caller's `contrasts`, checked, and keyed by the factors' labels."""
    if not isinstance(given, Mapping | None):
        raise BetahatError(f'contrasts must be a dict such as {{"g": "sum"}}; got {given!r}.')
    factors = [label for label, variable in variables.items() if variable.levels is not None]
    chosen = {}
    for name, kind in (given or {}).items():
        label = name if name in factors else deparse(Name(str(name)))
        if label not in factors:
            hint = did_you_mean(str(name), factors) or f" Its factors are: {listing(factors) or 'none'}."
            raise BetahatError(f"contrasts names {name!r}, which is not a factor in the model.{hint}")
        chosen[label] = choose(f"The contrast of {name}", str(kind).removeprefix("contr."), CONTRASTS)
    return chosen
