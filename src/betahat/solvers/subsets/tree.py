"""The inner loop of branch and bound (Furnival and Wilson, 1974; Hofmann, Gatu and Kontoghiorghes, 2007).

A node is a subset, some of whose units are fixed and the others free. With the free ones in
order of what dropping them would cost, child j drops the j-th and fixes those before it. So the
children with the largest subtrees have the worst fits, and no subset below a child fits better
than it does: most subtrees are never entered.

Dropping a column is one step of a Cholesky factorisation of the inverse Gram matrix. Only that
step's column and the diagonal are computed, so a node costs a few vector operations for each
column dropped above it, not an update of the whole matrix.
"""

from typing import NamedTuple

import numpy as np

from betahat.arrays import Array, Floats, Ints
from betahat.jit import Kernel, each_row, helper
from betahat.solvers.subsets.board import Board, limit, record

FREE, FIXED, DROPPED = 0, 1, 2


class Root(NamedTuple):
    """The top of a tree. The matrix and the coefficients cover the free units' columns only."""

    inverse_gram: Floats
    coefficients: Floats
    bounds: Ints
    # Each free unit's place on the board, and all the units of the subset there.
    places: Ints
    members: Array
    rss: float
    units: int
    columns: int


class Path(NamedTuple):
    """A row of each for every column dropped on the way to a node."""

    cholesky: Floats
    diagonal: Floats
    coefficients: Floats


@helper
def _drop_column(root: Root, path: Path, depth: int, column: int, first: int) -> float:
    """Take the step from `depth`, for the columns from `first` on. Returns the rise in the sum of squares."""
    new, source = path.cholesky[depth, first:], root.inverse_gram[column, first:]
    for i in each_row(len(new)):
        new[i] = source[i]
    for t in range(0, depth - 3, 4):
        a, b, c, d = (
            path.cholesky[t, first:],
            path.cholesky[t + 1, first:],
            path.cholesky[t + 2, first:],
            path.cholesky[t + 3, first:],
        )
        at = column - first
        wa, wb, wc, wd = a[at], b[at], c[at], d[at]
        for i in each_row(len(new)):
            new[i] -= (wa * a[i] + wb * b[i]) + (wc * c[i] + wd * d[i])
    for t in range(depth - depth % 4, depth):
        a, wa = path.cholesky[t, first:], path.cholesky[t, column]
        for i in each_row(len(new)):
            new[i] -= wa * a[i]
    scale = 1 / np.sqrt(path.diagonal[depth, column])
    effect: float = path.coefficients[depth, column] * scale
    old_diagonal, diagonal = path.diagonal[depth, first:], path.diagonal[depth + 1, first:]
    old_coefficients, coefficients = path.coefficients[depth, first:], path.coefficients[depth + 1, first:]
    for i in each_row(len(new)):
        new[i] *= scale
        diagonal[i] = old_diagonal[i] - new[i] * new[i]
        coefficients[i] = old_coefficients[i] - effect * new[i]
    return effect * effect


@helper
def _drop_unit(root: Root, path: Path, depth: int, unit: int, first: int) -> float:
    rise = 0.0
    for column in range(root.bounds[unit], root.bounds[unit + 1]):
        rise += _drop_column(root, path, depth + column - root.bounds[unit], column, first)
    return rise


@Kernel
def search(root: Root, board: Board, tasks: Array, count: int, budget: int) -> tuple[int, int]:
    """Work through the first `count` rows of `tasks`, last first, for about `budget` nodes.

    A task marks each unit as free, fixed or dropped. What is left undone goes back as more tasks.
    Returns how many there are then, and how many nodes were visited.
    """
    size, width, bounds = len(root.places), len(root.coefficients), root.bounds
    path = Path(np.empty((width + 1, width)), np.empty((width + 1, width)), np.empty((width + 1, width)))
    for column in range(width):
        path.diagonal[0, column] = root.inverse_gram[column, column]
        path.coefficients[0, column] = root.coefficients[column]
    members = np.empty(len(root.members), np.bool_)
    # For each level of the path: the free units in order, and the costs of dropping them.
    order, cost = np.empty((size + 1, size), np.intp), np.empty((size + 1, size))
    free, cursor = np.empty(size + 1, np.intp), np.empty(size + 1, np.intp)
    depths, fixed_columns = np.empty(size + 1, np.intp), np.empty(size + 1, np.intp)
    rss, loosest = np.empty(size + 1), np.empty(size + 1)
    state = np.empty(size, np.int8)
    visited = 0

    while count > 0 and visited < budget:
        count -= 1
        free[0], depths[0], rss[0], top_units = 0, 0, root.rss, root.units
        for unit in range(size):
            state[unit] = tasks[count, unit]
            if state[unit] == FREE:
                order[0, free[0]] = unit
                free[0] += 1
            elif state[unit] == DROPPED:
                rss[0] += _drop_unit(root, path, depths[0], unit, 0)
                depths[0] += bounds[unit + 1] - bounds[unit]
                top_units -= 1
        level, is_new = 0, True

        while level >= 0:
            depth, units = depths[level], top_units - level
            if is_new:
                is_new, visited = False, visited + 1
                if rss[level] <= limit(board, units, root.columns - depth):
                    for place in range(len(members)):
                        members[place] = root.members[place]
                    for unit in range(size):
                        members[root.places[unit]] = state[unit] != DROPPED
                    record(board, rss[level], members, units, root.columns - depth)
                # The parent's order is nearly right, which suits an insertion sort.
                for place in range(free[level]):
                    unit = order[level, place]
                    column = bounds[unit]
                    if bounds[unit + 1] == column + 1:
                        own = path.coefficients[depth, column] ** 2 / path.diagonal[depth, column]
                    else:
                        own = _drop_unit(root, path, depth, unit, column)
                    while place > 0 and cost[level, place - 1] < own:
                        cost[level, place], order[level, place] = (
                            cost[level, place - 1],
                            order[level, place - 1],
                        )
                        place -= 1
                    cost[level, place], order[level, place] = own, unit
                cursor[level], fixed_columns[level], loosest[level] = (
                    free[level],
                    root.columns - depth,
                    -np.inf,
                )
            else:
                state[order[level, cursor[level]]] = FREE

            # The next child that could improve on any size in its subtree.
            j, columns, bound = cursor[level] - 1, fixed_columns[level], loosest[level]
            while j >= 0:
                unit = order[level, j]
                columns -= bounds[unit + 1] - bounds[unit]
                bound = max(bound, limit(board, units - free[level] + j, columns))
                if rss[level] + cost[level, j] <= bound:
                    break
                j -= 1
            cursor[level], fixed_columns[level], loosest[level] = j, columns, bound
            if j < 0:
                level -= 1
                continue

            unit, later = order[level, j], free[level] - j - 1
            state[unit] = DROPPED
            first = unit
            for place in range(later):
                order[level + 1, place] = order[level, j + 1 + place]
                first = min(first, order[level + 1, place])
            if visited >= budget:
                for other in range(size):
                    tasks[count, other] = DROPPED if state[other] == DROPPED else FIXED
                for place in range(later):
                    tasks[count, order[level + 1, place]] = FREE
                count += 1
                continue
            rss[level + 1] = rss[level] + _drop_unit(root, path, depth, unit, bounds[first])
            free[level + 1], depths[level + 1] = later, depth + bounds[unit + 1] - bounds[unit]
            level, is_new = level + 1, True
    return count, visited
