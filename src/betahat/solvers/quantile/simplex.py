"""The simplex method for the check loss, with Barrodale and Roberts's (1973) long steps.

A vertex fits as many rows exactly as there are columns: its basis. It is optimal if each of those rows'
dual values lies between (tau - 1) and tau times its weight (Koenker, 2005, theorem 2.1). Ties are broken
as if an infinitesimal multiple of a random `jitter` were added to the response, so no step stalls.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from betahat.support.arrays import Floats, Ints, Mask

_ROUNDING = 16 * np.finfo(np.float64).eps
# Far below any residual that is not a tie, and far enough above underflow to be divided by.
_INFINITESIMAL = 1e-200
# After this many steps, the updated edges and residuals are computed afresh.
_MOST_UPDATES = 50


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
    # An array row for each edge along which the loss does not rise, unless a tied row resists.
    flat_edges: Floats

    def settled(self, residuals: Floats, lengths: Floats) -> Floats:
        """The residuals, changed in place to zero where they are only rounding."""
        residuals[np.abs(residuals) <= self.rounding * lengths] = 0.0
        return residuals


def nearest_basis(program: Program, coefficients: Floats) -> Ints:
    """Independent rows with small residuals: the smallest, or else by Gram-Schmidt with pivoting."""
    x = program.x
    distances = np.abs(program.y - coefficients.dot(x))
    basis: Ints = distances.argpartition(len(x) - 1)[: len(x)]
    if abs(np.linalg.det(x[:, basis] / program.lengths[basis])) > 1e-6:
        return basis
    nearness = 1 / (distances / (distances.mean() or 1.0) + 1e-12) ** 2
    unexplained = program.lengths**2 * (1 - 1e-10)
    axes = np.zeros((len(x), len(x)))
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


def _entering(residuals: Floats, moves: Floats, weights: Floats, descent: float) -> int:
    """The row at which the loss stops falling, as `moves` times a growing step is added to the residuals.

    Each row that crosses zero takes its weighted move from the rate of `descent`.
    """
    # Negative in the rows that cross, and the more so the sooner.
    rates, count = moves / residuals, 256
    while True:
        if count < len(rates):
            first = rates.argpartition(count)[:count]
            first = first[rates[first].argsort()]
        else:
            first = rates.argsort()
        place = np.add.accumulate(np.abs(moves[first] * weights[first])).searchsorted(descent)
        if place < len(first) and rates[first[place]] < 0:
            return int(first[place])
        if (crossing := np.count_nonzero(rates[first] < 0)) < len(first):  # Rounding has left some descent.
            return int(first[crossing - 1])
        count *= 8


def _corner(program: Program, basis: Ints, precision: float) -> tuple[Vertex, Floats, Floats]:
    """The vertex, its residuals with ties broken, and its edges: each moves one row of the basis by 1."""
    x, y, jitter, _, lengths = program
    corner, exact = x[:, basis], y[basis]
    edges = np.linalg.inv(corner)
    coefficients = exact.dot(edges)
    coefficients += (exact - coefficients.dot(corner)).dot(edges)
    errors = lengths[basis].dot(np.abs(edges))
    rounding = precision * sqrt(errors.dot(errors)) * sqrt(coefficients.dot(coefficients))
    vertex = Vertex(coefficients, jitter[basis].dot(edges), rounding, edges[:0])
    residuals = vertex.settled(y - coefficients.dot(x), lengths)
    residuals[basis] = np.inf  # So that no edge crosses them.
    if np.count_nonzero(residuals) < len(y):
        ties = _INFINITESIMAL * (jitter - vertex.jitter_coefficients.dot(x))
        residuals = np.where(residuals == 0, ties, residuals)
    return vertex, residuals, edges


def simplex(program: Program, tau: float, basis: Ints) -> tuple[Vertex, Mask]:
    """The optimal vertex, and the rows that count as below it."""
    x, _, _, weights, lengths = program
    basis, coarseness = basis.copy(), 1.0
    visited: set[frozenset[int]] = set()
    # The check loss of r is (tau - 1/2) r + |r| / 2. The first part pulls alike at every vertex.
    steady_pull, pull_rounding = (tau - 0.5) * x.dot(weights), _ROUNDING * weights.dot(lengths)
    while True:
        if (key := frozenset(basis.tolist())) in visited:
            # Only residuals on the verge of counting as ties can lead back to a vertex.
            coarseness *= 8
            visited.clear()
        visited.add(key)
        vertex, residuals, edges = _corner(program, basis, coarseness * _ROUNDING)
        halves = weights / 2
        resistances, halves[basis] = halves[basis], 0.0
        for updates in range(_MOST_UPDATES):
            # The loss falls at these rates if a row leaves the basis, on the side to which it is pulled.
            pulls = edges.dot(steady_pull + x.dot(np.copysign(halves, residuals)))
            descents, sizes = np.abs(pulls) - resistances, np.sqrt(np.vecdot(edges, edges))
            noise = (coarseness * pull_rounding) * sizes + (coarseness * 2e-11) * resistances
            leaving = ((descents - noise) / sizes).argmax()
            if descents[leaving] <= noise[leaving]:
                if updates:  # Only a vertex that was computed afresh is proved optimal.
                    break
                is_below = residuals < 0
                is_below[basis] = pulls >= 0
                ways = np.where(pulls < 0, -1.0, 1.0)[:, None] * edges
                return vertex._replace(flat_edges=ways[descents >= -noise]), is_below
            edge = edges[leaving] * (-1.0 if pulls[leaving] > 0 else 1.0)
            moves = edge.dot(x)
            entering = _entering(residuals, moves, weights, descents[leaving] - noise[leaving] / 2)

            left, basis[leaving] = basis[leaving], entering
            halves[left], resistances[leaving], halves[entering] = resistances[leaving], halves[entering], 0.0
            residuals[left] = 0.0
            residuals -= residuals[entering] / moves[entering] * moves
            residuals[entering] = np.inf
            edge /= moves[entering]
            edges -= edges.dot(x[:, entering])[:, None] * edge
            edges[leaving] = edge
