"""The search for the bandwidth with the least criterion."""

from collections.abc import Callable
from math import ceil, exp, log

import numpy as np

from betahat import progress
from betahat.arrays import Floats
from betahat.solvers.smoothing.neighbours import Window
from betahat.solvers.smoothing.smoother import Sample, Smooth

CRITERIA: dict[str, Callable[[Smooth], float]] = {"cv": Smooth.cv, "gcv": Smooth.gcv}
# From this many points the criterion is smooth and costly, so the search takes longer steps.
_MANY_POINTS = 5_000
_MOST_GRID = 200
# At this many times the range of x, a local fit is all but the global one.
_WIDEST = 1e4


def _log_reaches(x: Floats, step: float) -> Floats:
    """From a reach at which half of the gaps are too wide to cross, to one far beyond the data."""
    gaps, extent = np.diff(x), x[-1] - x[0]
    low, high = log(0.99 * np.median(gaps)), log(4 * extent)
    grid = np.linspace(low, high, ceil((high - low) / step) + 1)
    if len(grid) > _MOST_GRID:  # Remote points must not thin the grid where the rest lie.
        grid = np.append(grid[:_MOST_GRID], np.linspace(grid[_MOST_GRID], high, 20))
    return np.append(grid, log(_WIDEST * extent))


def tune(sample: Sample, window_for: Callable[[float], Window], name: str) -> dict[str, Floats]:
    """Each bandwidth tried, in order, with its edf and criterion: a grid, then Brent's search in dips."""
    from scipy.optimize import minimize_scalar

    is_large = len(sample.points.x) >= _MANY_POINTS
    step, most_dips, tolerance = (1.0, 2, 2e-3) if is_large else (0.15, 4, 1e-5)
    grid = _log_reaches(sample.points.x, step) - log(window_for(1.0).reach)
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
        ceiling = on_grid[on_grid < np.inf].max(initial=0.0)
        for dip in dips[np.argsort(on_grid[dips])][:most_dips]:
            minimize_scalar(
                lambda power: min(criterion(power), ceiling),
                bounds=edges[[dip, dip + 2]],
                options={"xatol": tolerance},
            )
    table = np.array([(bandwidth, *tried[bandwidth]) for bandwidth in sorted(tried)])
    return dict(zip(("bandwidth", "edf", "criterion"), table.T, strict=True))
