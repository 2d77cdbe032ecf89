"""The search for the bandwidth with the least criterion."""

from collections.abc import Callable
from math import ceil, exp, log

import numpy as np

from betahat.solvers.scalar import minimise
from betahat.solvers.smoothing.neighbours import Window
from betahat.solvers.smoothing.smoother import Sample, Smooth
from betahat.support import progress
from betahat.support.arrays import Floats

CRITERIA: dict[str, Callable[[Smooth], float]] = {"cv": Smooth.cv, "gcv": Smooth.gcv}
# From this many points the criterion is smooth and costly, so the search takes longer steps.
_MANY_POINTS = 5_000
# And from this many, the grid's steps grow as its span does.
_GRID_GROWS_FROM = 20_000
_MOST_GRID = 400
# At this many times the range of x, a local fit is all but the global one.
_WIDEST = 1e4


def _least_reach(sample: Sample) -> float:
    """The least at which half of the rows have a neighbour. Replicates have one at any reach.

    Below that, a criterion rests on a few close pairs, and is often least by chance.
    """
    gaps = np.diff(sample.points.x)
    nearest = np.minimum(np.append(np.inf, gaps), np.append(gaps, np.inf))
    nearest[np.bincount(sample.point_of_row) > 1] = 0
    median = np.quantile(nearest[sample.point_of_row], 0.5, method="lower")
    return float(1.01 * median if median else 0.99 * gaps.min())


def _log_reaches(sample: Sample, step: float) -> Floats:
    """A grid from the least reach to far beyond the data."""
    extent = np.ptp(sample.points.x)
    low, high = log(_least_reach(sample)), log(4 * extent)
    grid = np.linspace(low, high, ceil((high - low) / step) + 1)
    if len(grid) > _MOST_GRID:  # Remote points must not thin the grid where the rest lie.
        grid = np.append(grid[:_MOST_GRID], np.linspace(grid[_MOST_GRID], high, 20))
    return np.append(grid, log(_WIDEST * extent))


def tune(sample: Sample, window_for: Callable[[float], Window], name: str) -> dict[str, Floats]:
    """Each bandwidth tried, in order, with its edf and criterion: a grid, then Brent's search in dips."""
    is_large = (points := len(sample.points.x)) >= _MANY_POINTS
    step, most_dips, precision = (1.0, 2, 5e-3) if is_large else (0.15, 4, 1e-5)
    step *= min(1 + log(max(points / _GRID_GROWS_FROM, 1)) / 4, 2)
    sample = sample.ascending() if is_large else sample
    grid = _log_reaches(sample, step) - log(window_for(1.0).reach)
    tried: dict[float, tuple[float, float]] = {}
    with progress.task("ksmooth") as task:

        def criterion(power: float) -> float:
            task.show(len(tried), None)
            smooth = Smooth(sample, window_for(exp(power)))
            tried[exp(power)] = smooth.edf, (value := CRITERIA[name](smooth))
            return value

        on_grid = np.array([criterion(power) for power in grid])
        around, edges = np.pad(on_grid, 1, constant_values=np.inf), np.pad(grid, 1, mode="edge")
        dips = np.flatnonzero((on_grid <= around[:-2]) & (on_grid < around[2:]))
        for dip in dips[np.argsort(on_grid[dips])][:most_dips]:
            # A smooth dip falls no further between the grid's points than its higher side rises.
            floor = 2 * on_grid[dip] - on_grid[max(dip - 1, 0) : dip + 2].max()
            if is_large and floor > min(value for _, value in tried.values()):
                continue
            three = slice(start := min(max(dip - 1, 0), len(grid) - 3), start + 3)
            known = dict(zip(grid[three].tolist(), on_grid[three].tolist(), strict=True))
            low, high = edges[dip], edges[dip + 2]
            if not is_large:  # On few points it jumps and bends, so a dip may hold several minima.
                between = np.linspace(low, high, 9).tolist()[1:-1]
                known |= {power: criterion(power) for power in between if abs(power - grid[dip]) > precision}
            minimise(criterion, known, low, high, precision)
    table = np.array([(bandwidth, *tried[bandwidth]) for bandwidth in sorted(tried)])
    return dict(zip(("bandwidth", "edf", "criterion"), table.T, strict=True))
