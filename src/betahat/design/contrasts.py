"""How a factor's levels become columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from betahat.data.factor import level_name
from betahat.errors import BetahatError, DataError, blaming, choose, did_you_mean, listing, worded
from betahat.formula.syntax import Name, deparse
from betahat.support.arrays import Floats, Ints

CONTRASTS = ("treatment", "sum", "helmert", "poly")
MAX_POLYNOMIAL_LEVELS = 500
MAX_MATRIX_LEVELS = 1_000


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


@dataclass(frozen=True)
class ContrastMatrix:
    """A contrast given by its numbers. Each column has a name, and an entry for each level."""

    levels: tuple[str, ...]
    columns: tuple[tuple[float, ...], ...]
    names: tuple[str, ...]

    def resized(self, width: int) -> "ContrastMatrix":
        """Its first columns or, as in R, all of them and then others that are orthonormal to them."""
        if width >= len(self.levels):
            raise DataError(f"{len(self.levels)} levels have {len(self.levels) - 1} contrasts at most")
        if width <= (given := len(self.names)):
            return replace(self, columns=self.columns[:width], names=self.names[:width])
        spanned = np.column_stack([np.ones(len(self.levels)), *self.columns])
        if np.linalg.matrix_rank(spanned) <= given:
            raise DataError("the contrasts and a constant must be linearly independent")
        others = np.linalg.qr(spanned, mode="complete")[0].T[given + 1 : width + 1]
        names = () if self.names == _numbers(given) else (*self.names, *[""] * len(others))
        return from_columns(self.levels, np.vstack([self.columns, others]), names)


# One of CONTRASTS, "dummy" for every level, or a matrix.
Contrast: TypeAlias = str | ContrastMatrix


def _numbers(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(1, count + 1)))


def _limit_levels(levels: tuple[str, ...]) -> None:
    if len(levels) > MAX_MATRIX_LEVELS:
        raise DataError(
            f"a contrast matrix may have {MAX_MATRIX_LEVELS:,} levels at most. "
            "To choose the reference level, use relevel"
        )


def from_columns(levels: tuple[str, ...], columns: Floats, names: Sequence[str] = ()) -> ContrastMatrix:
    _limit_levels(levels)
    if columns.ndim != 2 or not 0 < len(columns) < len(levels) == columns.shape[1]:
        raise DataError(
            f"a contrast matrix needs a row for each of the {len(levels)} levels ({listing(levels)}), "
            f"and fewer columns than rows, but its shape is {columns.T.shape}"
        )
    if not np.isfinite(columns).all():
        raise DataError("a contrast matrix must hold finite numbers")
    return ContrastMatrix(levels, tuple(map(tuple, columns.tolist())), tuple(names) or _numbers(len(columns)))


def in_full(kind: Contrast, levels: tuple[str, ...]) -> ContrastMatrix:
    _limit_levels(levels)
    return from_columns(levels, contrast(kind, len(levels)).toarray().T, suffixes(kind, levels))


def named_contrast(name: str, levels: tuple[str, ...], base: int | None = None) -> Contrast:
    """`base` is the place of the reference level, counted from one."""
    kind = choose("The contrast", name.removeprefix("contr.").lower(), (*CONTRASTS, "sas"))
    if base is None and kind != "sas":
        return kind
    if base is not None and (kind != "treatment" or base > len(levels)):
        raise DataError(f"base is for treatment contrasts, and lies between 1 and {len(levels)}")
    _limit_levels(levels)
    others = np.delete(np.arange(len(levels)), (base or len(levels)) - 1)
    return from_columns(levels, np.eye(len(levels))[others], [levels[place] for place in others])


def suffixes(kind: Contrast, levels: tuple[str, ...]) -> tuple[str, ...]:
    """What follows a factor's name in its columns' names. The kind "dummy" keeps every level."""
    if isinstance(kind, ContrastMatrix):
        if kind.levels != levels:
            raise DataError(
                f"A contrast was made for the levels {listing(kind.levels)}, but the rows used have "
                f"{listing(levels)}. Give one for those, or choose the reference level with relevel."
            )
        return kind.names
    if kind in ("dummy", "treatment"):
        return levels[kind == "treatment" :]
    if kind == "poly":
        return tuple((".L", ".Q", ".C")[k - 1] if k < 4 else f"^{k}" for k in range(1, len(levels)))
    return _numbers(len(levels) - 1)


def contrast(kind: Contrast, count: int) -> Entries:
    """The contrast matrix of a factor, with a row for each of its `count` levels."""
    if isinstance(kind, ContrastMatrix):
        return Entries.of(np.array(kind.columns).T)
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


def _read_matrix(given: Any, levels: tuple[str, ...]) -> ContrastMatrix:
    """From rows, a table or a dict of columns. As in R, a lone vector is completed and a matrix is not."""
    names = list(given if isinstance(given, Mapping) else getattr(given, "columns", ()))
    try:
        rows = np.array([given[name] for name in names], float).T if names else np.array(given, float)
    except (TypeError, ValueError):
        raise DataError(f"a contrast is one of {listing(CONTRASTS)}, or a matrix of numbers") from None
    index = getattr(given, "index", None)
    if hasattr(index, "dtype") and list(index) != list(range(len(rows))):  # type: ignore[arg-type]
        if sorted(labels := list(map(level_name, index))) != sorted(levels):  # type: ignore[arg-type]
            raise DataError(f"the index must hold the levels, which are {listing(levels)}")
        rows = rows[[labels.index(level) for level in levels]]
    if rows.ndim == 1:
        return from_columns(levels, rows[None]).resized(len(levels) - 1)
    return from_columns(levels, rows.T, names if all(isinstance(name, str) for name in names) else ())


def read_contrasts(given: Mapping[str, Any] | None, variables: Mapping[str, Any]) -> dict[str, Contrast]:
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
        read = named_contrast if isinstance(kind, str) else _read_matrix
        with blaming(f"contrasts[{name!r}]"):
            chosen[label] = read(kind, variables[label].levels)
    return chosen
