"""The simplex method for the check loss, with Barrodale and Roberts's (1973) long steps.

A vertex fits as many rows exactly as there are columns: its basis. It is optimal if each of those rows'
dual values lies between (tau - 1) and tau times its weight (Koenker, 2005, theorem 2.1). Ties are broken
as if an infinitesimal multiple of a random `jitter` were added to the response, so no step stalls.
"""

from typing import NamedTuple

import numpy as np

from betahat.support.arrays import Floats, Ints, Mask

_ROUNDING = 16 * np.finfo(np.float64).eps


class Program(NamedTuple):
    """The rows of a linear program. `x` has an array row for each column, and full rank."""

    x: Floats
    y: Floats
    jitter: Floats
    weights: Floats
    # The norm of each row of the model matrix.
    lengths: Floats


class Vertex(NamedTuple):
    coefficients: Floats
    # Those that fit the jitter in the same rows.
    jitter_coefficients: Floats
    # A bound on the rounding of a fitted value, for a row of length one.
    rounding: float
    # A column for each edge along which the loss does not rise, unless a tied row resists.
    flat_edges: Floats

    def settled(self, residuals: Floats, lengths: Floats) -> Floats:
        """The residuals, changed in place to zero where they are only rounding."""
        residuals[np.abs(residuals) <= self.rounding * lengths] = 0.0
        return residuals


def nearest_basis(program: Program, coefficients: Floats) -> Ints:
    """Independent rows with small residuals, by Gram-Schmidt with pivoting."""
    x, squares = program.x, program.lengths**2
    distances = np.abs(program.y - coefficients @ x)
    nearness = 1 / (distances / (distances.mean() or 1.0) + 1e-12) ** 2
    unexplained = squares * (1 - 1e-10)
    axes, basis = np.zeros((len(x), len(x))), np.empty(len(x), np.intp)
    for place in range(len(x)):
        scores = unexplained * nearness
        scores[basis[:place]] = -np.inf
        basis[place] = scores.argmax()
        axis = x[:, basis[place]]
        for _ in range(2):  # Projecting twice restores the orthogonality that cancellation costs.
            axis = axis - (axes @ axis) @ axes
        axes[place] = axis / np.sqrt(axis @ axis)
        unexplained -= (axes[place] @ x) ** 2
    return basis


def _weighted_select(steps: Floats, rises: Floats, needed: float) -> int:
    """The place at which the `rises`, in the order of their `steps`, add up to `needed`."""
    count = 256
    while True:
        first = np.argpartition(steps, count)[:count] if count < len(steps) else np.arange(len(steps))
        first = first[steps[first].argsort()]
        place = int(rises[first].cumsum().searchsorted(needed))
        if place < len(first) or len(first) == len(steps):
            return int(first[min(place, len(first) - 1)])
        count *= 8


def _entering(residuals: Floats, is_tied: Mask, moves: Floats, weights: Floats, descent: float) -> int:
    """The row at which the loss stops falling along an edge. A tied row's residual is its jitter's."""
    crossing = np.flatnonzero(np.sign(residuals) * moves > 0)
    rises, first = weights[crossing] * np.abs(moves[crossing]), is_tied[crossing]
    if first.any():
        if (at_once := rises[first].sum()) < descent and not first.all():
            descent, first = descent - at_once, ~first
        crossing, rises = crossing[first], rises[first]
    return int(crossing[_weighted_select(residuals[crossing] / moves[crossing], rises, descent)])


def simplex(program: Program, tau: float, basis: Ints) -> tuple[Vertex, Mask]:
    """The optimal vertex, and the rows that count as below it."""
    x, y, jitter, weights, lengths = program
    basis, precision = basis.copy(), _ROUNDING
    visited: set[bytes] = set()
    pull_rounding = _ROUNDING * (weights @ lengths)
    while True:
        if (key := np.sort(basis).tobytes()) in visited:
            # Only residuals on the verge of counting as ties can lead back to a vertex.
            precision *= 8
            visited.clear()
        visited.add(key)
        corner = x[:, basis].T
        edges = np.linalg.inv(corner)
        coefficients = edges @ y[basis]
        coefficients += edges @ (y[basis] - corner @ coefficients)
        errors = np.abs(edges) @ lengths[basis]
        rounding = precision * float(np.linalg.norm(errors) * np.linalg.norm(coefficients))
        vertex = Vertex(coefficients, edges @ jitter[basis], rounding, edges[:, :0])

        residuals = vertex.settled(y - coefficients @ x, lengths)
        is_tied = residuals == 0
        is_tied[basis] = False
        if is_tied.any():
            residuals = np.where(is_tied, jitter - vertex.jitter_coefficients @ x, residuals)
        residuals[basis] = 0.0
        pulls = weights * (tau - (is_below := residuals < 0))
        pulls[basis] = 0.0

        # Each row of the basis can leave it upward or downward. The loss falls at these rates if it does.
        duals, basis_weights = -(x @ pulls) @ edges, weights[basis]
        upward, downward = duals - tau * basis_weights, (tau - 1) * basis_weights - duals
        descents, edges = np.maximum(upward, downward), edges * np.where(upward > downward, -1.0, 1.0)
        sizes = np.linalg.norm(edges, axis=0)
        noise = precision / _ROUNDING * (pull_rounding * sizes + 1e-11 * basis_weights)
        if (descents <= noise).all():
            is_below[basis] = upward <= downward
            return vertex._replace(flat_edges=edges[:, descents >= -noise]), is_below
        leaving = np.where(descents > noise, descents / sizes, 0.0).argmax()
        descent = descents[leaving] - noise[leaving] / 2
        basis[leaving] = _entering(residuals, is_tied, edges[:, leaving] @ x, weights, descent)
