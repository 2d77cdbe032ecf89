"""What follows from an additive model's Bayesian covariance: degrees of freedom, and tests of its smooths."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from betahat.estimation.penalized import ridge_root
from betahat.estimation.smoothing.chi_squares import weighted_tail
from betahat.linalg.factorize import r_factor
from betahat.support.arrays import Floats, Ints, Mask
from betahat.support.lazy import cached_property

_EPSILON = float(np.finfo(np.float64).eps)


class SmoothTest(NamedTuple):
    ref_df: float
    # On the scale of a chi-square.
    statistic: float
    p_value: float


NO_TEST = SmoothTest(0.0, np.nan, np.nan)


@dataclass(frozen=True, eq=False)
class Posterior:
    """At dispersion one, in coordinates that equal the coefficients where those are penalised."""

    # The model's column for each coordinate, and the matrix from coordinates to those columns' coefficients.
    kept: Ints
    directions: Floats
    # X'WX, and an upper triangle that times its own transpose is (X'WX + diag(ridge))⁻¹.
    gram: Floats
    root: Floats
    coordinates: Floats
    ridge: Floats
    # The penalties whose lambdas were chosen, times those, and the Hessian of -2 REML by their logarithms.
    weights: Floats
    hessian: Floats | None
    # The dispersion at which REML is least, where REML estimates one.
    reml_dispersion: float

    @cached_property
    def _covariance(self) -> Floats:
        return self.root @ self.root.T

    @cached_property
    def edfs(self) -> Floats:
        """The diagonal of F, the matrix that shrinks the unpenalised estimates."""
        return np.maximum(1 - self._covariance.diagonal() * self.ridge, 0.0)

    @cached_property
    def ref_dfs(self) -> Floats:
        """That of 2F - F², which allows for the bias of smoothing."""
        return np.maximum(1 - self._covariance**2 @ self.ridge * self.ridge, 0.0)

    def within(self, columns: slice) -> Ints:
        """The coordinates of a run of the model's columns."""
        return np.arange(*self.kept.searchsorted([columns.start, columns.stop]))

    def corrected_edf(self, dispersion: float) -> float:
        """With the uncertainty of REML's lambdas (Wood, Pya and Säfken, 2016, section 4)."""
        edf = float(self.edfs.sum())
        if self.hessian is None or not (len(self.hessian) and dispersion > 0):
            return edf
        curvatures, axes = np.linalg.eigh(self.hessian / 2)
        # A lambda that is as good as infinite has a flat criterion, and no effect.
        is_curved = curvatures > 1e-7
        root, extra = self.root, 0.0
        whitened = root.T @ self.gram @ root
        for change in (axes[:, is_curved] / np.sqrt(curvatures[is_curved])).T @ self.weights:
            move = (change * self.coordinates) @ root
            turn = np.triu((root.T * change) @ root)
            turn[np.diag_indices_from(turn)] /= 2
            extra += move @ whitened @ move / dispersion + np.sum(turn * (whitened @ turn))
        return min(edf + float(extra), float(self.ref_dfs.sum()))

    def test(self, term: Ints, is_random: Mask, dispersion: float, df: float) -> SmoothTest:
        """That a term is zero. `is_random` marks the coordinates of random effects."""
        if not (len(term) and dispersion > 0):
            return NO_TEST
        if self.ridge[term].all():
            return self._test_of_variance(term, is_random, dispersion, df)
        return self._test_of_curve(term, dispersion, df)

    @cached_property
    def _inverse_directions(self) -> Floats:
        return np.asarray(np.linalg.inv(self.directions))

    @cached_property
    def _model_gram(self) -> Floats:
        return np.asarray(self._inverse_directions.T @ self.gram @ self._inverse_directions)

    def _test_of_curve(self, term: Ints, dispersion: float, df: float) -> SmoothTest:
        """Wald's, on the fitted values, with a pseudo-inverse of fractional rank (Wood, 2013a)."""
        rows = _root(self._model_gram[term[:, None], term]) @ self.directions[term]
        axes, spreads, _ = np.linalg.svd(rows @ self.root, full_matrices=False)
        most = int(np.count_nonzero(spreads**2 > _EPSILON**0.9 * spreads[0] ** 2))
        rank = max(min(float(self.ref_dfs[term].sum()), most), 1.0)
        whole, share = int(rank), rank % 1
        z = (rows @ self.coordinates @ axes / spreads)[: whole + (share > 0)] / np.sqrt(dispersion)
        if not share:
            return SmoothTest(rank, float(z @ z), weighted_tail(np.ones(whole), float(z @ z), df))
        # The last two directions share 1 + `share` degrees of freedom. Their product's sign is arbitrary,
        # so the p-value is the mean for both signs. mgcv's is too, but it prints one sign's statistic.
        middle = float(z[:-1] @ z[:-1] + share * z[-1] ** 2)
        crossed = float(np.sqrt(2 * share * (1 - share)) * z[-1] * z[-2])
        larger = (1 + share + np.sqrt(1 - share**2)) / 2
        weights = np.append(np.ones(whole - 1), [larger, 1 + share - larger])
        return SmoothTest(
            rank, middle, sum(weighted_tail(weights, middle + way * crossed, df) for way in (-1, 1)) / 2
        )

    def _metric_root(self, term: Ints, is_other: Mask) -> Floats:
        """A root of the covariance by which the statistic measures a term: with no other random effect, Vp.

        Any metric gives a valid test. In mgcv's, the rows are weighted by the covariance that the other
        random effects give them.
        """
        if not is_other.any():
            return self.root[term]
        rest = np.flatnonzero(~is_other)
        shared = self.gram[rest] @ self._inverse_directions[:, is_other] / np.sqrt(self.ridge[is_other])
        root = ridge_root(self.gram[rest[:, None], rest] + shared @ shared.T, self.ridge[rest])
        return root[rest.searchsorted(term)]

    def _test_of_variance(self, term: Ints, is_random: Mask, dispersion: float, df: float) -> SmoothTest:
        """For a term that its penalties can shrink to nothing (Wood, 2013b)."""
        others = self.ridge * is_random
        others[term] = 0.0
        triangle = r_factor(self._metric_root(term, others > 0).T)
        rows = np.linalg.solve(triangle.T, self._covariance[term]).T
        # Under the hypothesis it varies with the noise, and with any other random effects.
        variances = np.linalg.eigvalsh(rows.T @ (self.gram @ rows + others[:, None] * rows))
        if not (len(variances) and variances[-1] > 0):
            return NO_TEST
        variances = variances[variances > _EPSILON**0.8 * variances[-1]]
        statistic = float(np.square(np.linalg.solve(triangle.T, self.coordinates[term])).sum() / dispersion)
        return SmoothTest(len(variances), statistic, weighted_tail(variances, statistic, df))


def _root(gram: Floats) -> Floats:
    """Rows whose Gram matrix this is."""
    scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    sizes, axes = np.linalg.eigh(gram / scale / scale[:, None])
    return np.asarray((axes * np.sqrt(np.maximum(sizes, 0.0))).T[sizes > 1e-13 * sizes[-1]] * scale)
