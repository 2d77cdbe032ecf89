"""Exact best subsets by branch and bound: the outer loop, which deals with collinearity and threads."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np

from betahat.linalg.projection import Groups, bounds_of
from betahat.linalg.triangle import Triangle
from betahat.solvers.subsets.best import BestSubsets, limit
from betahat.solvers.subsets.tree import DROPPED, FIXED, FREE, Cholesky, Root, Workspace, search
from betahat.support import parallel
from betahat.support.arrays import Array

# The inner loop works with an inverse Gram matrix, so it is accurate only up to this variance inflation.
_MOST_INFLATION = 1e5
# Nodes in a thread's first and longest turn. Between turns the threads share what they found.
_FIRST_TURN, _LONGEST_TURN = 1_000, 20_000
_UNCOMPILED_TURN = 100


def branch_and_bound(units: Groups, best: BestSubsets, report: Callable[[int], None]) -> None:
    """Fill `best`. `report` is told of progress, in subsets visited.

    Units that are aliased, or nearly so, are branched on here, where each node gets a QR
    factorisation of its own. Once none of them is free, the inner loop takes over.
    """
    whole = Triangle(np.vstack([units.vectors, units.target]).T, units.tolerance)
    widths = np.diff(units.bounds)
    waiting = [np.full(len(units), FREE, dtype=np.int8)]
    while waiting:
        state = waiting.pop()
        report(1)
        fixed, free = np.flatnonzero(state == FIXED), np.flatnonzero(state == FREE)
        triangle = whole.select(units.rows(np.concatenate([fixed, free])))
        start = int(widths[fixed].sum())
        kept = triangle.kept
        if (~kept[:start] & np.repeat(widths[fixed] == 1, widths[fixed])).any():
            continue  # Each subset below has a column that adds nothing.
        fewest = int(kept[:start].sum())
        if triangle.rss > max(
            limit(best, size, fewest) for size in range(len(fixed), len(fixed) + len(free) + 1)
        ):
            continue
        inverse, corner = triangle.inverse[start:], triangle.factor[start:-1, start:-1]
        inflation = np.vecdot(inverse, inverse) * np.vecdot(corner.T, corner.T)
        inflation[~kept[start:]] = np.inf
        if inflation.max(initial=0.0) > _MOST_INFLATION:
            worst = np.repeat(free, widths[free])[inflation.argmax()]
            for choice in (FIXED, DROPPED):
                waiting.append(state.copy())
                waiting[-1][worst] = choice
            continue
        dual = Groups(inverse, triangle.effects, bounds_of(widths[free]), np.zeros(len(inverse)))
        # The units that are fixed first go first, so that the inner loop can skip their columns.
        order = np.argsort(-dual.explained()[1], kind="stable")
        rows, effects = dual.rows(order), triangle.effects[start:]
        root = Root(
            bounds_of(widths[free[order]]),
            free[order],
            state != DROPPED,
            len(fixed) + len(free),
            triangle.rank,
            triangle.rss,
            triangle.rss + float(effects @ effects),
        )
        steps = Cholesky.start(inverse[rows], triangle.effects), Cholesky.start(corner.T[rows], effects)
        _share_out(root, steps, best, report)


def _share_out(
    root: Root, steps: tuple[Cholesky, Cholesky], best: BestSubsets, report: Callable[[int], None]
) -> None:
    """Search the tree below `root` in turns, dealing its open subtrees (tasks) out to the threads."""
    size = len(root.places)
    tasks = np.full((1, size), FREE, dtype=np.int8)
    turn = _FIRST_TURN

    def work(job: tuple[BestSubsets, Array]) -> tuple[Array, int]:
        found, given = job
        # A stop leaves at most one task for each free unit at each level.
        stack = np.empty((len(given) + size * (size + 1) // 2 + 1, size), dtype=np.int8)
        stack[: len(given)] = given
        count, visited = search(
            root, steps[0].copy(), steps[1].copy(), Workspace.below(root), found, stack, len(given), budget
        )
        return stack[:count], visited

    while len(tasks):
        threads = min(parallel.thread_count(), len(tasks)) if search.runs_compiled else 1
        budget = turn if search.runs_compiled else _UNCOMPILED_TURN
        copies = [best, *(deepcopy(best) for _ in range(threads - 1))]
        results = parallel.each(work, [(copies[k], tasks[k::threads]) for k in range(threads)])
        for other in copies[1:]:
            best.merge(other)
        tasks = np.concatenate([left for left, _ in results])
        # Small subtrees go last, to be taken first: that keeps the list short, and tightens the bounds early.
        tasks = tasks[np.argsort(-np.count_nonzero(tasks == FREE, axis=1), kind="stable")]
        report(sum(visited for _, visited in results))
        turn = min(2 * turn, _LONGEST_TURN)
