"""The coefficients of `lm` or `glm` in many resamples at once, each as the fit's own rows with weights.

Newton's method starts from the fit, and for least squares its first step is exact. It works in columns that
are orthonormal in the fit, so each resample's equations are near the identity and lose no digits. A resample
that loses a column, is separated or converges badly is left to a fit of its own.
"""

from typing import Any

import numpy as np

from betahat.estimation.likelihood import WorkingRows
from betahat.estimation.resampling import Resampling
from betahat.inference.requirements import has_linear_predictor
from betahat.linalg.block import add_all
from betahat.models.fit import Fit
from betahat.models.linear import LinearPredictorFit
from betahat.support import parallel
from betahat.support.arrays import Array, Floats, Mask
from betahat.support.lazy import cached_property

# A row's products grow as the square of the columns, and a resample's equations as the cube.
_MOST_PRODUCT_COLUMNS, _MOST_COLUMNS = 40, 150
# Numbers in the products of one run of rows, and in all that are kept between passes.
_RUN_PRODUCTS, _KEPT_PRODUCTS = 200_000, 8_000_000
# So that a run's values for a batch of resamples stay in the cache.
_RUN_ROWS = 512
_MOST_STEPS = 12
# A step this short is the last, since it leaves an error of about its square.
_SHORT_STEP = 1e-4
_MOST_INFLATION = 1e6


class WeightedFits:
    """Each resample's sums come from the encoded rows, in which factors and splines are sparse."""

    # How many resamples are best solved together.
    batch = 8

    def __init__(self, fit: LinearPredictorFit) -> None:
        model, solution, self._family = fit.model, fit.predictor.solution, fit.family_instance
        self._predictor, self._root = fit.predictor, solution.root[:, fit.predictor.kept]
        self._link, self._y, self._weights = fit.rows.link, fit.rows.y, fit.rows.weights
        self._clusters = None if model.frame.cluster is None else model.frame.clusters[1]
        self._model, self._runs = model, model.chunks
        # With small weights, resamples differ far less than a fixed dispersion says.
        spread = min(fit.sigma, np.sqrt(fit.deviance / fit.nobs))
        self._short_step = np.inf if self._family.is_linear else _SHORT_STEP * spread
        if self._family.link.limits[0] is not None:
            # Under separation the gain fades, but each step still moves some row's link a long way.
            variances = fit.predictor.variance(model, solution.unscaled_covariance)
            self._short_step = min(self._short_step, _SHORT_STEP / np.sqrt(variances.max()))
            # Where the fit is all but separated itself, scores can round to zero, so no step is trusted.
            if (variances * fit.rows.response.full_weights).max() > _MOST_INFLATION:
                self._short_step = np.nan

    @staticmethod
    def of(fit: Fit, resampling: Resampling) -> "WeightedFits | None":
        """None unless the fit is the only maximum of a plain likelihood, and narrow enough to gain."""
        if not (resampling.repeats_rows and has_linear_predictor(fit) and fit.has_submodels):
            return None
        family, predictor, width = fit.family_instance, fit.predictor, fit.model.design.width
        is_plain = (
            fit.likelihood_name == LinearPredictorFit.likelihood_name and not family.estimates_parameter
        )
        is_finite = predictor.kept.any() and np.array_equal(predictor.kept, predictor.has_variance)
        if not (is_plain and is_finite and family.is_concave) or width > _MOST_COLUMNS:
            return None
        return (RowProducts if width <= _MOST_PRODUCT_COLUMNS else WeightedFits)(fit)

    @cached_property
    def _rows(self) -> WorkingRows:
        return WorkingRows(self._model, self._predictor.solution.basis)

    def _on(self, place: int) -> Any:
        """What the next two need of one run of rows."""
        return self._rows.block(self._runs[place])

    def _moves(self, block: Any, changes: Floats) -> Floats:
        """What each resample's changes add to the link."""
        return np.asarray(block.dot(self._root @ changes.T))

    def _sums(self, block: Any, information: Floats, score: Floats) -> list[Floats]:
        """Tables that add up over the runs, each with a first axis for the resamples."""
        each = map(block.moments, information, score)
        return [np.array(tables) for tables in zip(*each, strict=True)]

    def _equations(self, sums: list[Floats]) -> tuple[Floats, Floats]:
        """Each resample's information and score."""
        grams = np.array([self._rows.basis.layout.gram(moments) for moments in zip(*sums, strict=True)])
        return self._root.T @ grams @ self._root, grams[:, -1] @ self._root

    def _steps(self, counts: Array, changes: Floats | None) -> Floats:
        """Newton's, from the fit plus any `changes`. NaN where there is none to trust."""
        family, sums = self._family, list[Floats]()
        for place, run in enumerate(self._runs):
            block = self._on(place)
            eta = self._link[run] if changes is None else self._link[run] + self._moves(block, changes)
            mean, weights = family.link.mean(eta), None if self._weights is None else self._weights[run]
            score, information = family.derivatives(self._y[run], weights, eta, mean, observed=True)
            times = counts[:, run if self._clusters is None else self._clusters[run]].astype(np.float64)
            if family.is_constrained and changes is not None:
                times[[not family.accepts(*one) for one in zip(eta, mean.value, strict=True)]] = np.nan
            more = self._sums(block, times * information, np.multiply(times, score, out=times))
            sums = add_all(sums, more) if sums else more
        grams, scores = self._equations(sums)
        # A ridge the size of rounding keeps one singular resample from raising an error for all.
        sizes = np.maximum(np.trace(grams, axis1=1, axis2=2), 1.0)[:, None, None]
        inverses = np.linalg.inv(grams + 1e-15 * sizes * np.eye(scores.shape[1]))
        is_sound = (np.abs(inverses) * sizes).max(axis=(1, 2)) < _MOST_INFLATION
        return np.where(is_sound[:, None], np.vecdot(inverses, scores[:, None]), np.nan)

    def coefficients(self, counts: Array) -> tuple[Floats, Mask]:
        """For each row of `counts`; and which resamples need a fit of their own."""
        with np.errstate(all="ignore"):
            changes = self._steps(counts, None)
            lengths = np.linalg.norm(changes, axis=1)
            for _ in range(_MOST_STEPS):
                if not (is_open := lengths > self._short_step).any():
                    break
                changes[is_open] += (steps := self._steps(counts[is_open], changes[is_open]))
                lengths[is_open] = np.linalg.norm(steps, axis=1)
            moved = self._predictor.to_model(self._root @ changes.T).T
        return self._predictor.coefficients + moved, ~(lengths <= self._short_step)


class RowProducts(WeightedFits):
    """With few columns, one matrix product gives all the resamples' sums: weights times rows' products."""

    batch = 64

    def __init__(self, fit: LinearPredictorFit) -> None:
        super().__init__(fit)
        self._pairs, rows = np.triu_indices(self._root.shape[1]), len(self._y)
        most = _RUN_PRODUCTS // len(self._pairs[0])
        self._runs = parallel.runs(rows, most if self._family.is_linear else min(most, _RUN_ROWS))
        is_small = rows * len(self._pairs[0]) <= _KEPT_PRODUCTS
        self._kept = parallel.each(self._products, self._runs) if is_small else None

    def _products(self, run: slice) -> tuple[Floats, Floats]:
        """The orthonormal columns, and the product of each pair of them."""
        columns = self._predictor.solution.basis.convert(self._model.block(run)).toarray()[:-1]
        columns = self._root[:-1].T @ columns
        return columns, np.vstack([column * columns[place:] for place, column in enumerate(columns)])

    def _on(self, place: int) -> Any:
        return self._kept[place] if self._kept else self._products(self._runs[place])

    def _moves(self, block: Any, changes: Floats) -> Floats:
        return np.asarray(changes @ block[0])

    def _sums(self, block: Any, information: Floats, score: Floats) -> list[Floats]:
        return [information @ block[1].T, score @ block[0].T]

    def _equations(self, sums: list[Floats]) -> tuple[Floats, Floats]:
        (first, second), (products, scores) = self._pairs, sums
        grams = np.empty((*scores.shape, scores.shape[1]))
        grams[:, first, second] = grams[:, second, first] = products
        return grams, scores
