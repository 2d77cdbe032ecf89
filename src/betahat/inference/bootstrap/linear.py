"""A linear model's coefficients in many resamples at once: the counts times the rows' products.

The columns are first made orthonormal, so each resample's normal equations are near the identity and lose
no digits. They are solved for the change in the coefficients, from the residuals.
"""

import numpy as np

from betahat.estimation.resampling import Resampling
from betahat.inference.requirements import has_linear_predictor
from betahat.models.fit import Fit
from betahat.models.linear import LinearPredictorFit
from betahat.support import parallel
from betahat.support.arrays import Array, Floats, Mask

# A row's products grow as the square of the columns. Beyond this many, fitting again costs less.
_MOST_COLUMNS = 40
# Numbers in the products of one run of rows, and in all that are kept between batches.
_RUN_PRODUCTS, _KEPT_PRODUCTS = 200_000, 8_000_000


class RowProducts:
    def __init__(self, fit: LinearPredictorFit) -> None:
        self._model, self._predictor = fit.model, fit.predictor
        self._root = fit.predictor.solution.root[:, fit.predictor.kept]
        self._residuals, self._weights = fit.rows.residuals("response"), fit.rows.weights
        frame, rank = fit.model.frame, self._root.shape[1]
        self._clusters = None if frame.cluster is None else frame.clusters[1]
        self._pairs = np.triu_indices(rank, m=rank + 1)
        self._runs = parallel.runs(len(frame), _RUN_PRODUCTS // len(self._pairs[0]))
        is_small = len(frame) * len(self._pairs[0]) <= _KEPT_PRODUCTS
        self._kept = parallel.each(self._products, self._runs) if is_small else None

    @staticmethod
    def of(fit: Fit, resampling: Resampling) -> "RowProducts | None":
        """None unless the fit is plain least squares, and narrow enough to gain."""
        if not (resampling.repeats_rows and has_linear_predictor(fit) and fit.has_submodels):
            return None
        is_narrow = fit.model.design.width <= _MOST_COLUMNS and fit.predictor.kept.any()
        return RowProducts(fit) if fit.family_instance.is_linear and is_narrow else None

    def _products(self, run: slice) -> Floats:
        working = self._predictor.solution.basis.convert(self._model.block(run)).toarray()
        columns = np.vstack([self._root[:-1].T @ working[:-1], self._residuals[run]])
        if self._weights is not None:
            columns *= np.sqrt(self._weights[run])
        return np.vstack([column * columns[place:] for place, column in enumerate(columns[:-1])])

    def coefficients(self, counts: Array) -> tuple[Floats, Mask]:
        """For each row of `counts`; and which resamples are near singular, and so need a fit of their own."""
        (first, second), rank = self._pairs, self._root.shape[1]
        sums = np.zeros((len(counts), len(first)))
        for place, run in enumerate(self._runs):
            times = counts[:, run if self._clusters is None else self._clusters[run]].astype(np.float64)
            sums += times @ (self._kept[place] if self._kept else self._products(run)).T
        tables = np.empty((len(counts), rank + 1, rank + 1))
        tables[:, first, second] = tables[:, second, first] = sums
        grams, scores = tables[:, :-1, :-1], tables[:, :-1, -1:]
        # With the eigenvalues' mean at most one, the least is over a third of their product.
        means = np.maximum(np.trace(grams, axis1=1, axis2=2) / rank, 1.0)
        is_doubtful = ~(np.linalg.det(grams / means[:, None, None]) > 1e-6)
        grams[is_doubtful] = np.eye(rank)
        changes = self._predictor.to_model(self._root @ np.linalg.solve(grams, scores)[..., 0].T)
        return self._predictor.coefficients + changes.T, is_doubtful
