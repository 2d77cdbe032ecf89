"""The inner loop of branch and bound (Furnival and Wilson, 1974; Hofmann, Gatu and Kontoghiorghes, 2007).

A node is a subset, some of whose units are fixed and the others free. With the free ones in
order of what dropping them would cost, child j drops the j-th and fixes those before it. So the
children with the largest subtrees have the worst fits, and no subset below a child fits better
than it does: most subtrees are never entered. The smallest subsets below a child, which are the
fixed units alone or with one more, are the hardest to rule out that way, so they are computed.

Dropping a column is one step of a Cholesky factorisation of the inverse Gram matrix, and fixing
one is the same step on the Gram matrix. Only that step's column and the diagonal are computed, so
a node costs a few vector operations for each step above it, not an update of the whole matrix.
"""

from typing import NamedTuple

import numpy as np

from betahat.solvers.subsets.best import BestSubsets, limit, record
from betahat.support.arrays import Array, Floats, Ints
from betahat.support.jit import Kernel, each_row, helper

FREE, FIXED, DROPPED = 0, 1, 2
# A sum of squares that comes from subtracting gains may be off by this share of them.
_ROUNDING = 1e-8


class Cholesky(NamedTuple):
    """A Cholesky factorisation of `matrix` in progress. The other arrays have a row for each step."""

    matrix: Floats
    factor: Floats
    diagonal: Floats
    right_side: Floats

    @staticmethod
    def start(vectors: Floats, target: Floats) -> "Cholesky":
        steps = Cholesky(vectors @ vectors.T, *np.empty((3, len(vectors) + 1, len(vectors))))
        steps.diagonal[0], steps.right_side[0] = steps.matrix.diagonal(), vectors @ target
        return steps

    def copy(self) -> "Cholesky":
        return Cholesky(self.matrix, self.factor.copy(), self.diagonal.copy(), self.right_side.copy())


class Root(NamedTuple):
    """The top of a tree. `bounds` divides the free units' columns, which are all that the steps cover."""

    bounds: Ints
    # Each free unit's position among all the units, and a mask of the units in the root's subset.
    places: Ints
    members: Array
    units: int
    columns: int
    rss: float
    rss_without_free: float


class Workspace(NamedTuple):
    """The arrays of the depth-first search, made once. Most have an entry for each level of the tree."""

    members: Array
    is_dropped: Array
    # The node's free units, by falling cost of dropping them; those costs; and how many there are.
    order: Ints
    cost: Floats
    free: Ints
    # The place in `order` of the child being visited.
    cursor: Ints
    # The first column that is still free, and the numbers of columns dropped and fixed.
    firsts: Ints
    dropped: Ints
    fixed: Ints
    # How many units of `order` the fixing factorisation has already taken in.
    ready: Ints
    rss: Floats
    # The largest `limit` among the larger sizes that the children seen so far can reach.
    loosest: Floats
    # For each number of fixed columns: the sum of squares with those alone, less a margin for rounding.
    alone: Floats

    @staticmethod
    def below(root: Root) -> "Workspace":
        size = len(root.places)
        marks = np.empty(len(root.members), np.bool_), np.empty(size, np.bool_)
        tables = np.empty((size + 1, size), np.intp), np.empty((size + 1, size))
        levels = *np.empty((6, size + 1), np.intp), *np.empty((2, size + 1))
        return Workspace._make([*marks, *tables, *levels, np.empty(root.bounds[size] + 1)])


# Each level of helpers is optimised again in its caller, so the compiler is given only one.


@helper
def _take(steps: Cholesky, depth: int, start: int, stop: int, first: int) -> float:
    """Take a unit's steps from `depth`, for the columns from `first` on. Returns the sum of squares moved."""
    earlier, moved = steps.factor, 0.0
    for column in range(start, stop):
        new, source = earlier[depth, first:], steps.matrix[column, first:]
        for i in each_row(len(new)):
            new[i] = source[i]
        # Four earlier steps at a time, so that `new` is read and written less often.
        for t in range(0, depth - 3, 4):
            a, b = earlier[t, first:], earlier[t + 1, first:]
            c, d = earlier[t + 2, first:], earlier[t + 3, first:]
            wa, wb, wc, wd = a[column - first], b[column - first], c[column - first], d[column - first]
            for i in each_row(len(new)):
                new[i] -= (wa * a[i] + wb * b[i]) + (wc * c[i] + wd * d[i])
        for t in range(depth - depth % 4, depth):
            a, wa = earlier[t, first:], earlier[t, column]
            for i in each_row(len(new)):
                new[i] -= wa * a[i]
        scale = 1 / np.sqrt(steps.diagonal[depth, column])
        effect = steps.right_side[depth, column] * scale
        old_diagonal, diagonal = steps.diagonal[depth, first:], steps.diagonal[depth + 1, first:]
        old_side, side = steps.right_side[depth, first:], steps.right_side[depth + 1, first:]
        for i in each_row(len(new)):
            new[i] *= scale
            diagonal[i] = old_diagonal[i] - new[i] * new[i]
            side[i] = old_side[i] - effect * new[i]
        moved, depth = moved + effect * effect, depth + 1
    return moved


@helper
def _would_move(steps: Cholesky, depth: int, column: int) -> float:
    """The sum of squares that a single column's step would move, which needs no step."""
    side: float = steps.right_side[depth, column]
    diagonal: float = steps.diagonal[depth, column]
    return side * side / diagonal


@Kernel
def search(
    root: Root,
    dropping: Cholesky,
    fixing: Cholesky,
    arrays: Workspace,
    best: BestSubsets,
    tasks: Array,
    count: int,
    budget: int,
) -> tuple[int, int]:
    """Work through the first `count` rows of `tasks`, last first, for about `budget` nodes.

    A task marks each unit as free, fixed or dropped. What is left undone goes back as more tasks.
    Returns how many there are then, and how many nodes were visited.
    """
    size, bounds = len(root.places), root.bounds
    members, is_dropped, order, cost, free, cursor, firsts, dropped, fixed, ready, rss, loosest, alone = (
        arrays
    )
    alone[0] = root.rss_without_free * (1 - _ROUNDING)
    columns_outside, visited = root.columns - bounds[size], 0

    while count > 0 and visited < budget:
        count -= 1
        free[0], firsts[0], dropped[0], fixed[0], rss[0], top_units = 0, 0, 0, 0, root.rss, root.units
        for unit in range(size):
            start, stop = bounds[unit], bounds[unit + 1]
            is_dropped[unit] = tasks[count, unit] == DROPPED
            if is_dropped[unit]:
                rss[0] += _take(dropping, dropped[0], start, stop, 0)
                dropped[0] += stop - start
                top_units -= 1
            elif tasks[count, unit] == FIXED:
                alone[fixed[0] + stop - start] = alone[fixed[0]] - _take(fixing, fixed[0], start, stop, 0)
                fixed[0] += stop - start
            else:
                order[0, free[0]] = unit
                free[0] += 1
        level, is_new = 0, True

        while level >= 0:
            units, depth = top_units - level, dropped[level]
            if is_new:
                is_new, visited = False, visited + 1
                if rss[level] <= limit(best, units, root.columns - depth):
                    for place in range(len(members)):
                        members[place] = root.members[place]
                    for unit in range(size):
                        members[root.places[unit]] = not is_dropped[unit]
                    record(best, rss[level], members, units, root.columns - depth)
                # The parent's order is nearly right, which suits an insertion sort.
                for place in range(free[level]):
                    unit = order[level, place]
                    start, stop = bounds[unit], bounds[unit + 1]
                    unit_cost = (
                        _take(dropping, depth, start, stop, start)
                        if stop > start + 1
                        else _would_move(dropping, depth, start)
                    )
                    while place > 0 and cost[level, place - 1] < unit_cost:
                        cost[level, place] = cost[level, place - 1]
                        order[level, place] = order[level, place - 1]
                        place -= 1
                    cost[level, place], order[level, place] = unit_cost, unit
                cursor[level], ready[level], loosest[level] = free[level], 0, -np.inf
                held = bounds[size] - depth
            else:
                is_dropped[order[level, cursor[level]]] = False
                held = fixed[level + 1]

            # Find the next child that could improve on some size. `held` counts the columns it would fix.
            j, beyond, is_worthy = cursor[level], loosest[level], False
            while j > 0 and not is_worthy:
                j -= 1
                held -= bounds[order[level, j] + 1] - bounds[order[level, j]]
                least, columns, later = units - free[level] + j, columns_outside + held, free[level] - j - 1
                child = rss[level] + cost[level, j]
                if later >= 2:
                    beyond = max(beyond, limit(best, least + 2, columns + 2))
                smallest = limit(best, least, columns)
                next_up = limit(best, least + 1, columns + 1) if later else -np.inf
                is_worthy = child <= beyond
                if is_worthy or child <= max(smallest, next_up):
                    at = fixed[level]
                    for place in range(ready[level], j):
                        start, stop = bounds[order[level, place]], bounds[order[level, place] + 1]
                        alone[at + stop - start] = alone[at] - _take(fixing, at, start, stop, firsts[level])
                        at += stop - start
                    ready[level] = size
                    is_worthy = is_worthy or max(child, alone[held]) <= smallest
                    if not is_worthy and child <= next_up:
                        gain = 0.0
                        for place in range(j + 1, free[level]):
                            start, stop = bounds[order[level, place]], bounds[order[level, place] + 1]
                            gain = max(
                                gain,
                                _take(fixing, held, start, stop, start)
                                if stop > start + 1
                                else _would_move(fixing, held, start),
                            )
                        is_worthy = alone[held] - gain <= next_up
            if not is_worthy:
                level -= 1
                continue

            unit, later = order[level, j], free[level] - j - 1
            cursor[level], loosest[level], is_dropped[unit], first = j, beyond, True, unit
            for place in range(later):
                order[level + 1, place] = order[level, j + 1 + place]
                first = min(first, order[level + 1, place])
            free[level + 1], fixed[level + 1], firsts[level + 1] = later, held, bounds[first]
            if visited >= budget:
                for other in range(size):
                    tasks[count, other] = DROPPED if is_dropped[other] else FIXED
                for place in range(later):
                    tasks[count, order[level + 1, place]] = FREE
                count += 1
                continue
            start, stop = bounds[unit], bounds[unit + 1]
            rss[level + 1] = rss[level] + _take(dropping, depth, start, stop, bounds[first])
            dropped[level + 1] = depth + stop - start
            level, is_new = level + 1, True
    return count, visited
