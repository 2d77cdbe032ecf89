"""Terms that follow curves, jumps and interactions: splines, and more chosen as in Friedman's MARS."""

import numpy as np

from betahat.support.arrays import Floats

_MOST_SPLINE_TERMS = 120
_MOST_CHOSEN_TERMS = 100
# The search looks at this many rows, and tries hinges and products in this many columns.
_MOST_ROWS = 10_000
_MOST_COLUMNS = 30
# The quantiles at which a hinge may bend.
_HINGES = (0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97)


def _knots(values: Floats, shares: Floats) -> Floats:
    knots = np.unique(np.quantile(values, shares, method="lower"))
    return np.asarray(knots[(values.min() < knots) & (knots < values.max())])


def _hinge(values: Floats, knot: float, side: int) -> Floats:
    """The distance from the knot, on one side of it or, for the side 0, on both."""
    return np.where((values - knot) * side < 0, 0.0, values - knot)


def _splines(columns: Floats) -> list[Floats]:
    """A cubic spline in each column, as rich as the rows allow."""
    curved = [values for values in columns if len(np.unique(values[:_MOST_ROWS])) > 2]
    count = min(min(columns.shape[1] // 8, _MOST_SPLINE_TERMS) // max(len(curved), 1), 20)
    shares = np.linspace(0, 1, max(count, 2))
    return [
        term
        for values in curved
        for term in [values**2, values**3][:count]
        + [_hinge(values, knot, 1 if knot > 0 else -1) ** 3 for knot in _knots(values, shares)]
    ]


def adaptive_terms(columns: Floats, targets: Floats) -> list[Floats]:
    """A constant, splines in the columns, and the steps and products of hinges that explain any target.

    Both arrays have a column for each row of data.
    """
    from scipy.linalg import orth

    columns = columns[np.ptp(columns, axis=1) > 0]
    columns = (columns - columns.mean(axis=1, keepdims=True)) / columns.std(axis=1, keepdims=True)
    terms = [np.ones(columns.shape[1]), *columns, *_splines(columns)]
    if not len(columns):
        return terms
    rows = np.sort(np.random.default_rng(0).permutation(columns.shape[1])[:_MOST_ROWS])
    columns = columns[np.argsort(-np.abs(columns @ targets[0]))[:_MOST_COLUMNS]]
    sample, order = columns[:, rows], columns[:, rows].argsort(axis=1)
    is_gap = np.diff(np.take_along_axis(sample, order, axis=1), append=np.inf) > 0
    recipes = [(j, 0.0, 0) for j in range(len(columns))] + [
        (j, knot, side)
        for j, x in enumerate(sample)
        for knot in _knots(x, np.array(_HINGES))
        for side in (-1, 1)
    ]
    hinges = np.array([_hinge(sample[j], knot, side) for j, knot, side in recipes])
    # The rows of `span` are an orthonormal basis of the terms so far, in the sampled rows.
    span, squares = orth(np.array([term[rows] for term in terms]).T).T, hinges**2
    most = min(len(span) + _MOST_CHOSEN_TERMS, (len(span) + len(rows)) // 3)

    def unexplained(factor: Floats) -> Floats:
        """For `factor` times each hinge, the sum of squares that the terms so far leave; or infinity."""
        whole = squares @ factor**2
        left = whole - np.square((span * factor) @ hinges.T).sum(axis=0)
        return np.where(left > 1e-8 * whole, left, np.inf)

    # Each new term is a step, or an earlier term (its parent) times a hinge.
    parents = [terms[0], *columns]
    factors = np.array([parent[rows] for parent in parents])
    sizes = np.array([*map(unexplained, factors)])
    for target in targets[:, rows]:
        left = target - (span @ target) @ span
        while len(span) < most and left @ left > 1e-20 * (target @ target):
            gains = np.square((factors * left) @ hinges.T) / np.where(sizes > 1e-8, sizes, np.inf)
            parent, hinge = np.unravel_index(gains.argmax(), gains.shape)
            source, knot, side = recipes[hinge]
            # The residuals' running sum peaks where they jump.
            column, place = np.unravel_index(
                np.abs(left[order].cumsum(axis=1) * is_gap).argmax(), order.shape
            )
            candidates = (
                parents[parent] * _hinge(columns[source], knot, side),
                1.0 * (columns[column] > sample[column, order[column, place]]),
            )
            new = np.array([candidate[rows] for candidate in candidates])
            new -= (new @ span.T) @ span
            norms = np.linalg.norm(new, axis=1, keepdims=True)
            new /= np.where(norms > 1e-5, norms, np.inf)
            best = np.abs(new @ left).argmax()
            # A term too many costs little, and one too few biases the test, so the bar is low.
            bar = 0.7 * np.log(gains.size) * (left @ left) / (len(rows) - len(span))
            if (new[best] @ left) ** 2 < bar:
                break
            span = np.vstack([span, new[best]])
            left -= new[best] * (new[best] @ left)
            sizes -= np.square((factors * new[best]) @ hinges.T)
            terms.append(candidates[best])
            parents.append(terms[-1])
            factors = np.vstack([factors, terms[-1][rows]])
            sizes = np.vstack([sizes, unexplained(factors[-1])])
    return terms
