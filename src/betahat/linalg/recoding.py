"""A large factor in sum or Helmert coding, solved in treatment coding, whose columns share no row.

With an intercept in the first column, both codings span the same space. The level effects are zero and
then the treatment coefficients. Their mean goes to the intercept, and sums or running sums give the rest.
Coefficients run along the first axis.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.support.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Recoding:
    columns: Ints
    is_helmert: bool

    @property
    def levels(self) -> int:
        return len(self.columns) + 1

    @property
    def _steps(self) -> Floats:
        """Helmert's column j sets a level, with weight j, against the j before it."""
        return np.arange(1.0, self.levels)

    def effects(self, values: Floats) -> Floats:
        """The contrast matrix times `values`, along their last axis."""
        if not self.is_helmert:
            return np.concatenate([values, -values.sum(axis=-1, keepdims=True)], axis=-1)
        return _padded(self._steps * values, 1, 0) - _padded(values[..., ::-1].cumsum(-1)[..., ::-1], 0, 1)

    def to_model(self, working: Floats) -> Floats:
        model, effects, steps = working.copy(), _padded(working[self.columns].T, 1, 0), self._steps
        mean = effects.mean(axis=-1, keepdims=True)
        model[0] += mean[..., 0]
        if self.is_helmert:
            model[self.columns] = ((effects[..., 1:] - effects.cumsum(-1)[..., :-1] / steps) / (steps + 1)).T
        else:
            model[self.columns] = (effects[..., :-1] - mean).T
        return model

    def to_working(self, model: Floats) -> Floats:
        working, effects = model.copy(), self.effects(model[self.columns].T).T
        working[0] += effects[0]
        working[self.columns] = effects[1:] - effects[0]
        return working

    def working_gradients(self, gradients: Floats) -> Floats:
        """Rows times the matrix of `to_model`."""
        working, by_column = gradients.copy(), gradients[:, self.columns]
        if self.is_helmert:
            by_effect = self.effects(by_column / (self._steps * (self._steps + 1)))
        else:
            by_effect = _padded(by_column, 0, 1) - by_column.sum(axis=1, keepdims=True) / self.levels
        working[:, self.columns] = by_effect[:, 1:] + gradients[:, :1] / self.levels
        return working

    def sums(self, by_level: Floats) -> Floats:
        """`by_level` times the contrast matrix."""
        if not self.is_helmert:
            return by_level[..., :-1] - by_level[..., -1:]
        return np.asarray(self._steps * by_level[..., 1:] - by_level.cumsum(-1)[..., :-1])

    def squares(self, weights: Floats) -> Floats:
        """The model's columns' sums of squares, from each level's weight."""
        if not self.is_helmert:
            return np.asarray(weights[:-1] + weights[-1])
        return np.asarray(self._steps**2 * weights[1:] + weights.cumsum()[:-1])

    def variances(self, separate: Floats, shared: Any = None) -> Floats:
        """The model's, if the levels' working coefficients have covariance diag(separate) + shared'shared."""
        # Each effect's variance, and its covariances with the sum of the earlier effects and of all.
        alone = np.append(0.0, separate[self.columns])
        with_earlier, with_all = np.zeros(self.levels), alone.copy()
        if shared is not None:
            rows = shared.tocsr()[:, self.columns].sorted_indices()
            running = np.append(0.0, rows.data.cumsum())
            earlier = running[:-1] - np.repeat(running[rows.indptr[:-1]], np.diff(rows.indptr))
            alone += np.bincount(rows.indices + 1, rows.data**2, self.levels)
            with_earlier += np.bincount(rows.indices + 1, rows.data * earlier, self.levels)
            with_all[1:] += rows.sum(axis=1) @ rows
        variances, steps = np.zeros(len(separate)), self._steps
        variances[0] = with_all.sum() / self.levels**2
        if self.is_helmert:
            of_mean = (alone + 2 * with_earlier).cumsum()[:-1] / steps**2
            variances[self.columns] = (alone[1:] - 2 * with_earlier[1:] / steps + of_mean) / (steps + 1) ** 2
        else:
            variances[self.columns] = (alone - 2 * with_all / self.levels)[:-1] + variances[0]
        return variances


def _padded(values: Floats, before: int, after: int) -> Floats:
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(before, after)])
