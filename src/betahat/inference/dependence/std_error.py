"""The standard error and p-value of a covariance between residuals.

To first order the covariance is a sum over the rows of a known *loading* times the row's Pearson residual.
The loadings are orthogonal to the reduced model's columns, so the sum is tested as a regression slope is.
"""

from dataclasses import replace

import numpy as np

from betahat.design.model import Model
from betahat.estimation.estimates import two_sided_p
from betahat.estimation.least_squares import Solution, least_squares
from betahat.estimation.linear_predictor import LinearPredictor
from betahat.estimation.sandwich import cluster_sums
from betahat.inference.dependence.subject import Reduced, Subject
from betahat.support.arrays import Floats, Ints, Mask

# With less than this between its leverage and 1, a row's residual says nothing of its variance.
_LEAST_SLACK = 1e-9


def fitted_from_sums(solution: Solution, sums: Floats, model: Model) -> Floats:
    """X (X'WX)⁻¹ s in the model's rows, for each row s of `sums`, which are by the working columns."""
    root, diagonal = solution.halves
    slopes = root @ (root.T @ sums.T) + np.reshape(diagonal, (-1, 1)) * sums.T
    return model.by_row(lambda run: solution.basis.convert(model.block(run)).dot(slopes), (len(sums),))


class _Projection:
    """The hat matrix of a model's columns under some weights, applied without being formed."""

    def __init__(self, model: Model, weights: Floats) -> None:
        # Only the decomposition is needed, so any response will do.
        solution = least_squares(
            model, lambda _: (np.arange(len(weights), dtype=np.float64) % 2, weights), recode=True
        )
        self._model, self._weights, self._solution = model, weights, solution
        self._root, diagonal = solution.halves
        self._diagonal = np.broadcast_to(diagonal, len(self._root))

    def apply(self, amounts: Floats) -> Floats:
        """amounts X (X'WX)⁻¹ X', for a matrix with a column for each row of data."""
        model, convert = self._model, self._solution.basis.convert
        sums = model.total(lambda run: convert(model.block(run)).weighted_sums(amounts[:, run]))
        return fitted_from_sums(self._solution, sums, model)

    def leverage(self) -> Floats:
        def work(run: slice) -> Floats:
            block = self._solution.basis.convert(self._model.block(run))
            # The diagonal belongs to a factor's indicators, which are their own squares.
            return np.asarray(np.square(block.dot(self._root)).sum(axis=0) + block.dot(self._diagonal))

        return self._weights * self._model.by_row(work)

    def explained_by_cluster(self, loadings: Floats) -> Floats:
        """The sum of squares that the columns explain of each cluster's loadings, with zeros elsewhere."""
        predictor = LinearPredictor(self._solution, self._solution)
        batches = cluster_sums(self._model, predictor, loadings * np.sqrt(self._weights))
        return np.concatenate(
            [np.square(s @ self._root).sum(axis=1) + s**2 @ self._diagonal for s in batches]
        )


def covariance_test(
    subject: Subject, reduced: Reduced, rest: Model, amounts: Floats, cov: Floats, fold: Ints | None
) -> tuple[Floats, Floats]:
    """The standard error and p-value of each `cov`, which is its row of `amounts` times the residuals.

    `reduced` must be linear in the columns of `rest`. If `fold` is given, `cov` came from cross-fitted
    residuals, while `reduced` was fitted to all the rows.
    """
    if np.abs(subject.y - reduced.means).max() <= 1e-14 * np.abs(subject.y).max():  # Only rounding is left.
        return np.full(len(cov), np.nan), np.full(len(cov), np.nan)
    rest = rest.with_frame(replace(rest.frame, cluster=subject.frame.cluster))
    prior = np.ones(len(subject.y)) if subject.weights is None else subject.weights
    is_glm, means = reduced.working_weights is not None, reduced.means
    weights = prior if reduced.working_weights is None else reduced.working_weights
    spread = np.sqrt((subject.variance(means) if is_glm else 1.0) / prior) * (weights > 0)
    root, whole = np.sqrt(weights), _Projection(rest, weights)
    residuals, loadings = np.where(spread > 0, (subject.y - means) / spread, 0.0), amounts * spread
    if fold is not None:
        # A row's error also enters the predictions for the other folds.
        pulls = loadings * root
        for k in range(fold.max() + 1):
            others = _Projection(rest, weights * (fold != k))
            loadings -= root * (fold != k) * others.apply(pulls * (fold == k))
    loadings -= root * whole.apply(loadings * root)
    residuals -= root * whole.apply((residuals * root)[None])[0]
    # What the first order misses, as when a GLM extrapolates to a fold, counts as noise.
    missed = np.square(cov - loadings @ residuals)
    leverage = whole.leverage()
    is_binary = subject.family.distribution.name == "binomial" and np.all((prior == 1) & (subject.y % 1 == 0))
    if is_glm and is_binary and subject.frame.cluster is None:
        found = [_score_variance(row, means, spread, leverage) for row in loadings]
    else:
        found = [
            _cautious_variance(row, residuals, leverage, weights > 0, whole, subject) for row in loadings
        ]
    variance, df, skewness = np.transpose(found)
    std_error = np.sqrt(variance + missed)
    return std_error, np.array([*map(_p_value, cov / std_error, df, skewness)])


def _score_variance(
    loadings: Floats, means: Floats, spread: Floats, leverage: Floats
) -> tuple[float, float, float]:
    """For a 0/1 response: the variance, degrees of freedom and skewness, as in Rao's score test.

    They follow from the means, since residuals estimate them badly when events are rare.
    """
    variance = np.sum(loadings**2 / np.maximum(1 - leverage, _LEAST_SLACK), where=spread > 0)
    return variance, np.inf, np.sum(loadings**3 * (1 - 2 * means) / spread, where=spread > 0) / variance**1.5


def _cautious_variance(
    loadings: Floats, residuals: Floats, leverage: Floats, used: Mask, whole: _Projection, subject: Subject
) -> tuple[float, float, float]:
    """The robust variance or the classical, whichever is less significant; its df; and no skewness.

    The robust one allows for leverage and clusters, with Satterthwaite's degrees of freedom. It is too
    small when rare large errors happen to miss the rows with large loadings, and the classical one is not.
    """
    squares = loadings**2
    total, cov = squares.sum(), loadings @ residuals
    errors = residuals - loadings * (cov / total)
    scores, explained = loadings * errors, squares * leverage
    df_classical = used.sum() - leverage.sum() - 1
    classical = total * (errors @ errors) / df_classical
    kurtosis = used.sum() * np.sum(errors**4) / (errors @ errors) ** 2
    heavy_tails = np.fmax(kurtosis - 3, 0) * (squares @ squares) / total**2
    if subject.frame.cluster is not None:
        scores, squares = np.array([np.bincount(subject.frame.clusters[1], row) for row in (scores, squares)])
        explained = np.asarray(whole.explained_by_cluster(loadings))
    matters = squares > _LEAST_SLACK * total / len(squares)
    scores, squares, explained = scores[matters], squares[matters], explained[matters]
    slack = np.maximum(1 - explained / squares - squares / total, _LEAST_SLACK)
    # As in HC3, leverage counts twice, but only that on this slope: fixed effects would double the variance.
    robust = np.sum(scores**2 / slack / np.maximum(1 - squares / total, _LEAST_SLACK))
    df = total**2 / np.sum(squares**2 / slack)
    if df < 1e-6:  # The estimate rests on one row or cluster, which shows nothing of its variance.
        return np.nan, np.nan, 0.0
    df = max(df, 1.0) if subject.frame.cluster is None else df
    # The classical variance may exceed the robust one only by as much as chance could explain.
    classical = min(classical, robust + 2 * classical * np.sqrt(2 / df + heavy_tails))
    choices = (robust, df, 0.0), (classical, df_classical, 0.0)
    return max(choices, key=lambda choice: (_p_value(cov / np.sqrt(choice[0]), *choice[1:]), choice[0]))


def _p_value(statistic: float, df: float, skewness: float) -> float:
    """Two-sided, by t. On the side of a long tail, by the gamma distribution of that skewness if more."""
    from scipy import special

    p_value = float(two_sided_p(np.asarray(statistic), df))
    if statistic * skewness <= 0 or abs(skewness) < 1e-4:
        return p_value
    shape = 4 / skewness**2
    return max(p_value, 2 * float(special.gammaincc(shape, shape + abs(statistic) * np.sqrt(shape))))
