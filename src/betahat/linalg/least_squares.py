"""Least squares from passes over blocks of rows, as accurate as a QR of the whole matrix.

A pass sums the Gram matrix of the working columns, and its Cholesky factor shows how much each
column amplifies rounding errors. Usually none does, and one pass is all. Otherwise the offending
columns are replaced by their residuals on the earlier ones and the pass is repeated: this is
Cholesky QR with reorthogonalisation (Yamamoto, Nakatsukasa, Yanagisawa and Fukaya, 2015), applied
only to the columns that need it, so that factors and splines stay sparse.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import isfinite
from typing import TypeAlias

import numpy as np

from betahat.errors import BetahatError
from betahat.linalg import extended
from betahat.linalg.absorbed import Absorbed
from betahat.linalg.basis import Basis
from betahat.linalg.block import Block
from betahat.linalg.factorize import invert_upper, ordered_cholesky
from betahat.linalg.triangle import Triangle
from betahat.support.arrays import Floats, Ints, Mask
from betahat.support.lazy import cached_property

# A column is aliased when its residual on the earlier ones is this share of its own spread, ...
ALIAS_SHARE = 1e-9
# ... or is no more than rounding in the sum of the columns that reproduce it.
_ROUNDING = 1e-14
_EPSILON = float(np.finfo(np.float64).eps)
# A Gram matrix cannot measure a residual below this share of its column.
_RESOLUTION = 3e-5
_MOST_PASSES = 40
_SLIGHT_RIDGE = 0.01

# Sums `Block.moments` over all rows, in the working columns of a basis.
Pass: TypeAlias = Callable[[Basis], list[Floats]]


class Overflow(BetahatError):
    """The squares of a column's values do not fit in a float."""

    def __init__(self, column: int) -> None:
        super().__init__(column)
        self.column = column


@dataclass(frozen=True, eq=False)
class Decomposition:
    """The R factor of weighted [X y], in the well-conditioned working columns of `basis`."""

    basis: Basis
    # The triangle or, if a large factor can be absorbed and no column is weak, the Gram matrix.
    system: Floats | Absorbed
    tolerance: Floats
    # Each model column's norm about its mean, if there is an intercept, and about zero.
    spread: Floats
    magnitude: Floats

    @property
    def absorbed(self) -> Absorbed | None:
        return self.system if isinstance(self.system, Absorbed) else None

    @cached_property
    def factor(self) -> Floats:
        """A root of the Gram matrix. Under a recoding it is turned so that `triangle` is still triangular."""
        if not (gram := self.absorbed):
            return np.asarray(self.system)
        if self.basis.recoding:
            root = np.linalg.cholesky(np.asarray(gram)).T
            turn, upper = np.linalg.qr(self.basis.model_factor(root))
            return np.asarray((turn * np.sign(upper.diagonal())).T @ root)
        if not len(gram.aliased):
            return np.linalg.cholesky(np.asarray(gram)).T
        return ordered_cholesky(np.asarray(gram), np.append(np.where(self.kept[:-1], 0.0, np.inf), 0.0))

    @cached_property
    def inverse(self) -> Floats:
        return np.linalg.inv(self.factor) if self.basis.recoding else invert_upper(self.factor)

    @cached_property
    def kept(self) -> Mask:
        """The columns that have a coefficient: neither the aliased ones nor the response."""
        kept: Mask = self.system.diagonal() != 0
        kept[-1] = False
        if self.absorbed:
            kept[self.absorbed.aliased] = False
        return kept

    @cached_property
    def rank(self) -> int:
        return int(np.count_nonzero(self.kept))

    @property
    def rss(self) -> float:
        return self.absorbed.rss if self.absorbed else float(self.factor[-1, -1] ** 2)

    @property
    def slopes(self) -> Floats:
        """The regression of the last working column on the others, and a zero."""
        return self.absorbed.coefficients if self.absorbed else self.inverse[:, :-1] @ self.factor[:-1, -1]

    def explained(self, *, intercept: bool) -> float:
        """The sum of squares that the columns explain, beyond any intercept."""
        if not (gram := self.absorbed):
            return float(np.sum(self.triangle.effects[int(intercept) :] ** 2))
        products = gram[-1] - (gram[0] * (gram[0][-1] / gram[0][0]) if intercept else 0.0)
        return float(products @ gram.coefficients)

    def annihilators(self, columns: Ints) -> Floats:
        """The combinations of model columns that give these columns' residuals on the earlier ones."""
        if self.absorbed and np.isin(columns, self.absorbed.aliased).all():
            return self.absorbed.relations(columns)
        diagonal = columns, np.arange(len(columns))
        above = self.factor[:, columns]
        above[diagonal] = 0.0
        steps = -self.inverse @ above
        steps[diagonal] = 1.0
        return self.basis.to_model(steps)

    def reweighted(self, gram: Floats | Absorbed, rows: float = np.inf) -> "Decomposition | None":
        """The same kept columns under other weights, unless their `gram` is too ill-conditioned for that."""
        scale = np.sqrt(gram.diagonal())
        if (
            isinstance(gram, Absorbed)
            and not len(self.basis.replaced)
            and (self.absorbed or self.kept[:-1].all())
        ):
            sizes = np.append(scale[:-1], 1.0)
            predictors = replace(gram, aliased=np.flatnonzero(~self.kept[:-1])).without_response()
            if _is_sound(predictors, sizes, _RESOLUTION * sizes, rows):
                return replace(self, system=predictors)
        if self.basis.recoding:
            return None
        gram = np.array(gram)
        gram[-1] = gram[:, -1] = 0.0
        gram[-1, -1] = 1.0
        floor = np.where(self.kept, _RESOLUTION * scale, np.inf)
        floor[-1] = 0.0
        basis, factor = self.basis.only(self.kept), ordered_cholesky(gram, floor)
        found = Decomposition(basis, factor, self.tolerance, self.spread, self.magnitude)
        is_sound = found.rank == self.rank and not np.count_nonzero(_is_weak(found.inverse, scale, rows))
        return found if is_sound else None

    @cached_property
    def triangle(self) -> Triangle:
        factor = self.basis.model_factor(self.factor)
        return Triangle(np.triu(factor) if self.basis.recoding else factor, self.tolerance[:-1])


def is_cheap(rows: float, width: int) -> bool:
    """Whether one more pass takes only milliseconds."""
    return rows * width**2 < 1e7


def _most_amplification(rows: float, width: int) -> float:
    """The factor by which rounding errors may grow: 13 digits remain if passes are cheap, else 10."""
    return 1e3 if is_cheap(rows, width) else 1e6


def _is_weak(inverse: Floats, scale: Floats, rows: float) -> Mask:
    """The columns that amplify rounding too much."""
    return np.asarray((scale * scale).dot(inverse * inverse) > _most_amplification(rows, len(scale)))


def _is_sound(gram: Absorbed, scale: Floats, floor: Floats, rows: float) -> bool:
    """Whether, in any order of the columns, none would be weak and no pivot below `floor`."""
    if (variances := gram.inverse_diagonal()) is None:
        return False
    return bool(
        variances @ scale**2 <= _most_amplification(rows, len(scale)) and (variances * floor**2 < 1).all()
    )


def _sizes(basis: Basis, scale: Floats, sums: Floats | None) -> tuple[Floats, Floats]:
    """The spread and magnitude, from the centred columns' norms and any products with the intercept."""
    spread = scale
    if sums is not None:  # The shift came from a sample, and may be far from the mean.
        spread = np.sqrt(np.abs(np.square(scale) - np.square(sums / scale[0])))
        spread[0] = scale[0]
    return spread, scale + np.abs(basis.shift) * scale[0]


def _recoded(moments: list[Floats], basis: Basis, rows: int, least: Floats | float) -> Decomposition | None:
    """With a large factor eliminated in treatment coding, unless any column is weak or aliased."""
    if (recoding := basis.model.recoding) is None:
        return None
    basis = replace(basis, recoding=recoding)
    gram, scale = basis.layout.compact_gram(moments), basis.layout.scale(moments)
    if not (isinstance(gram, Absorbed) and np.isfinite(scale.sum())):
        return None
    norms, sums = scale.copy(), gram[0].copy()
    weights = np.append(max(sums[0] - gram.level_squares.sum(), 0.0), gram.level_squares)
    sums[gram.levels], norms[gram.levels] = recoding.sums(weights), np.sqrt(recoding.squares(weights))
    spread, magnitude = _sizes(basis, norms, sums)
    tolerance = np.maximum(_tolerance(basis, spread, magnitude), least)
    is_sound = _is_sound(gram, scale, np.maximum(tolerance, _RESOLUTION * scale), rows)
    return Decomposition(basis, gram, tolerance, spread, magnitude) if is_sound else None


def decompose(
    one_pass: Pass,
    basis: Basis,
    rows: int,
    least: Floats | float = 0.0,
    *,
    recode: bool = False,
    held: Mask | None = None,
) -> Decomposition:
    """Repeat `one_pass` until the working columns are well conditioned, or known to be aliased.

    `recode` allows a basis whose determinant is not one, so it does not suit REML or Jeffreys's prior.
    A penalty will determine the `held` columns, so they may be given a slight ridge if a large factor can
    then be eliminated.
    """
    aliased = np.zeros(basis.model.width, dtype=bool)
    for attempt in range(_MOST_PASSES):
        moments = one_pass(basis)
        if recode and attempt == 0 and (found := _recoded(moments, basis, rows, least)):
            return found
        gram, scale = basis.layout.compact_gram(moments), basis.layout.scale(moments)
        if not isfinite(sum(scale.tolist())):
            raise Overflow(int(np.argmin(np.isfinite(scale))))
        if attempt == 0:
            spread, magnitude = _sizes(basis, scale, gram[0] if np.count_nonzero(basis.shift) else None)
        tolerance = np.maximum(_tolerance(basis, spread, magnitude), least)
        resolution = _RESOLUTION * scale
        floor = np.maximum(tolerance, resolution)
        floor[aliased] = np.inf
        if attempt == 0 and isinstance(gram, Absorbed):
            tried = gram.with_aliases()
            if held is not None and (len(tried.aliased) or not _is_sound(tried, scale, floor, rows)):
                tried = gram.plus_diagonal(
                    _SLIGHT_RIDGE * held * np.where(scale, scale**2, 1.0)
                ).with_aliases()
            if _is_sound(tried, scale, floor, rows):
                return Decomposition(basis, tried, tolerance, spread, magnitude)
        factor = ordered_cholesky(np.asarray(gram), floor)
        result = Decomposition(basis, factor, tolerance, spread, magnitude)

        skipped = factor.diagonal() == 0
        weak = _is_weak(result.inverse, scale, rows)
        if np.count_nonzero(skipped):
            aliased |= skipped & (resolution <= tolerance)
            aliased[-1] = False
            weak |= skipped & ~aliased & (resolution > tolerance)
            # A column that has turned out to be aliased may not be part of another's recipe.
            weak[basis.replaced[basis.recipes[aliased].any(axis=0) & ~aliased[basis.replaced]]] = True
        # No float64 coefficients could bring the response's residual below its rounding.
        weak[-1] &= scale[-1] > 32 * tolerance[-1]
        if not np.count_nonzero(weak):
            return result
        columns = np.flatnonzero(weak)
        recipes = result.annihilators(columns)
        recipes[aliased] = 0.0
        basis = basis.replacing(columns, recipes)
    raise BetahatError("The model's columns are too close to dependent to be solved. Centre or drop some.")


def alias_tolerance(spread: Floats, magnitude: Floats) -> Floats:
    return np.asarray(np.maximum(ALIAS_SHARE * spread, _ROUNDING * magnitude))


def _tolerance(basis: Basis, spread: Floats, magnitude: Floats) -> Floats:
    summed = magnitude
    if len(basis.replaced):
        summed = magnitude.copy()
        summed[basis.replaced] = magnitude @ np.abs(basis.recipes)
    tolerance = alias_tolerance(spread, summed)
    # The response is never aliased: it is only fitted exactly, to the last bit.
    tolerance[-1] = _EPSILON / 16 * summed[-1]
    return tolerance


def exact_score(block: Block, weights: Floats | None, recipes: Floats) -> Floats:
    """The products of the columns `block @ recipes` with the last of them, in extended precision."""
    leading, correction = extended.product(recipes.T, block.dense)
    main, rest = (part[-1] * (1.0 if weights is None else weights) for part in (leading, correction))
    head, tail = extended.product(leading, main[:, None])
    return np.asarray(head[:, 0] + (tail[:, 0] + leading @ rest + correction @ (main + rest)))
