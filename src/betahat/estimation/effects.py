"""Wald tests of a model's columns, in orthonormal coordinates where nothing cancels."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from betahat.estimation.estimates import Estimates, wald_distance
from betahat.estimation.linear_predictor import LinearPredictor
from betahat.estimation.predictor import ParametricPredictor
from betahat.linalg.absorbed import Absorbed
from betahat.linalg.factorize import invert_upper
from betahat.linalg.low_rank import LowRank
from betahat.linalg.triangle import Triangle
from betahat.support.arrays import Floats, Ints


def complement(inner: Floats, kept: Ints) -> Floats:
    """Orthonormal rows that complete the orthonormal rows `inner` to a basis of the `kept` coordinates."""
    rest = np.zeros((len(kept) - len(inner), inner.shape[1]))
    rest[:, kept] = np.linalg.qr(inner[:, kept].T, mode="complete")[0].T[len(inner) :]
    return rest


class Effects(NamedTuple):
    """A fit's linear predictor along its orthonormalised columns, as R's `effects`, with its covariance."""

    triangle: Triangle
    values: Floats
    covariance: Floats
    # The columns whose coefficients are infinite, about which Wald's test can say nothing.
    infinite: Ints
    # The model's column for each of the triangle's, where those differ.
    owners: Ints | None = None

    @staticmethod
    def in_general(predictor: ParametricPredictor, estimates: Estimates, owners: Ints) -> "Effects":
        """For any coefficients, each of which belongs to one of the model's columns."""
        order = np.argsort(owners, kind="stable")
        order = order[~np.isnan(estimates.values[order])]
        unscaled = predictor.unscaled_covariance
        spread = np.sqrt(np.where(unscaled.diagonal() > 0, unscaled.diagonal(), 1.0))
        variances, axes = np.linalg.eigh(unscaled / np.outer(spread, spread))
        sizes, axes = np.sqrt(np.abs(variances[len(axes) - len(order) :])), axes[:, len(axes) - len(order) :]
        root = spread[:, None] * axes * sizes
        # An RQ factorisation makes the inverse of the triangle out of any root of the covariance.
        turn, flipped = np.linalg.qr(predictor.to_model(root)[order][::-1].T)
        factor = invert_upper(flipped.T[::-1, ::-1])
        whitening = (axes / sizes / spread[:, None] @ turn[:, ::-1]).T
        is_finite = np.isfinite(estimates.values[order])
        values = factor @ np.where(is_finite, estimates.values[order], 0.0)
        triangle = Triangle(np.pad(factor, (0, 1)), np.zeros(len(order)))
        covariance = np.pad(whitening @ estimates.covariance @ whitening.T, (0, 1))
        return Effects(
            triangle, np.append(values, 0.0), covariance, np.flatnonzero(~is_finite), owners[order]
        )

    def _places(self, columns: Ints) -> Ints:
        return columns if self.owners is None else np.flatnonzero(np.isin(self.owners, columns))

    @staticmethod
    def of(predictor: LinearPredictor, estimates: Estimates) -> "Effects":
        found = predictor.solution.decomposition
        factor = found.factor * found.kept
        infinite = np.flatnonzero(predictor.kept & ~predictor.has_variance)
        values = factor @ predictor.solution.working
        return Effects(found.triangle, values, factor @ estimates.covariance @ factor.T, infinite)

    def along(self, directions: Floats) -> float:
        return wald_distance(directions @ self.values, directions @ self.covariance @ directions.T)

    def beyond(self, columns: Ints) -> tuple[int, float]:
        """The degrees of freedom and chi-square for the hypothesis that these columns suffice."""
        triangle, columns = self.triangle, self._places(columns)
        if not len(others := np.setdiff1d(np.arange(len(triangle.kept)), columns)):
            return 0, 0.0
        if triangle.kept.all():
            directions = np.pad(triangle.dual([others]).directions(0), ((0, 0), (0, 1)))
        else:
            directions = complement(triangle.groups([columns]).directions(0), np.flatnonzero(triangle.kept))
        return len(directions), np.nan if np.isin(self.infinite, others).any() else self.along(directions)

    def in_turn(self, columns: Ints) -> tuple[int, float]:
        """The same for what some adjacent columns add to those before them."""
        columns = self._places(columns)
        kept = columns[self.triangle.kept[columns]]
        distance = wald_distance(self.values[kept], self.covariance[np.ix_(kept, kept)])
        return len(kept), np.nan if np.isin(self.infinite, columns).any() else distance


class AbsorbedEffects(NamedTuple):
    """The same tests with one large factor, from the working coefficients and their compact covariance."""

    gram: Absorbed
    values: Floats
    covariance: LowRank

    def beyond(self, columns: Ints) -> tuple[int, float]:
        tested = np.setdiff1d(np.arange(self.gram.width - 1), columns)
        is_tested = np.isin(self.gram.levels, tested)
        if self.covariance.recoding and not is_tested.all() and (is_tested.any() or 0 in tested):
            # This hypothesis depends on the coding.
            rows = self.covariance.working_gradients(np.equal.outer(tested, np.arange(self.gram.width)) * 1.0)
            return len(tested), wald_distance(rows @ self.values, rows @ self.covariance @ rows.T)
        values = self.values.copy()
        values[0] -= self.covariance.shift @ values
        return len(tested), _chi_square(values, self.covariance.of_model(), tested)

    def in_turn(self, columns: Ints) -> tuple[int, float]:
        gram, others = self.gram, self.gram.others[:-1]
        before, after = others[others < columns[0]], others[others > columns[-1]]
        if columns[0] == gram.levels.min():
            # Without the later columns, their share of the fit would fall to the earlier ones.
            places = np.searchsorted(others, before), np.searchsorted(others, after)
            on_before = np.linalg.solve(*(gram.within_levels[np.ix_(places[0], its)] for its in places))
            edge = gram.entries(gram.levels, after) - gram.entries(gram.levels, before) @ on_before
            values, sides = self.values.copy(), self.covariance.sides.copy()
            for array in (values, sides):
                array[gram.levels] += edge / gram.level_squares[:, None] @ array[after]
            return len(columns), _chi_square(values, replace(self.covariance, sides=sides), columns)
        products = gram.border[:-1].copy()
        if columns[0] > gram.levels.min():
            products[:, gram.levels], products[:, gram.others] = 0.0, gram.within_levels[:-1]
        rows = np.linalg.solve(np.linalg.cholesky(products[:, others]), products)[np.isin(others, columns)]
        return len(columns), wald_distance(rows @ self.values, rows @ self.covariance @ rows.T)


def _chi_square(values: Floats, covariance: LowRank, tested: Ints) -> float:
    """For the hypothesis that the `tested` values are zero."""
    separate, sides, shared = covariance.separate[tested], covariance.sides[tested], covariance.shared
    values, rank = values[tested], len(covariance.core)
    is_bare = covariance.outside_sides[tested] <= 0
    if is_bare.sum() > rank or (shared is not None and len(tested) > shared.shape[0]):
        return np.nan
    if shared is not None:
        shared = shared.tocsc()[:, tested]
        whole = sides @ covariance.core @ sides.T + (shared.T @ shared).toarray() + np.diag(separate)
        return wald_distance(values, whole)
    # Scaled by the diagonal, the covariance is the identity in all but the few directions of its sides.
    spread = np.sqrt(separate[~is_bare])
    scaled, (axes, upper) = values[~is_bare] / spread, np.linalg.qr(sides[~is_bare] / spread[:, None])
    along, sides = scaled @ axes, np.vstack([upper, sides[is_bare]])
    few = sides @ covariance.core @ sides.T + np.diag(np.append(np.ones(len(upper)), separate[is_bare]))
    return float(np.sum((scaled - axes @ along) ** 2)) + wald_distance(np.append(along, values[is_bare]), few)


def linear_effects(predictor: LinearPredictor, estimates: Estimates) -> Effects | AbsorbedEffects:
    solution, covariance = predictor.solution, estimates.compact_covariance
    gram, is_finite = solution.decomposition.absorbed, predictor.has_variance.all()
    if gram and isinstance(covariance, LowRank) and is_finite and gram.is_run:
        return AbsorbedEffects(gram, solution.working, covariance)
    return Effects.of(predictor, estimates)
