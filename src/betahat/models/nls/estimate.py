"""The least squares estimate of a curve's parameters: passes over the rows, and restarts where one fails."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from betahat.errors import ConvergenceError, DataError, listing, spelled, worded
from betahat.linalg.factorize import quick_r_factor, r_factor
from betahat.models.nls.curve import Curve
from betahat.models.nls.self_start import MODELS, Points, condensed, guesses, standard_curve
from betahat.solvers.trust_region import MOST_STEPS, Linearised, Outcome, Problem, column_norms, minimise
from betahat.support import parallel, text
from betahat.support.arrays import Floats

# A chunk's Jacobian has about this many numbers, so that threads seldom queue for the interpreter lock.
_CHUNK_NUMBERS, _LEAST_CHUNK_ROWS = 320_000, 25_000
# With the Jacobian's columns at unit length, a singular value below this is no information.
_SINGULAR = 1e-9
_GRID_STARTS = 6
# With fewer rows than this, a self-starting model improves all its best guesses before it picks one.
THOROUGH_BELOW = 20_000
# How far a start on a breakpoint moves, as a share of its size.
_NUDGE = 1e-9


@dataclass(frozen=True, eq=False)
class Rows:
    """A curve with the values of its leaves: one for each row, or one for all."""

    curve: Curve
    leaves: Sequence[Floats]
    count: int
    env: Mapping[str, Any]

    @property
    def chunks(self) -> list[slice]:
        # A user's function may not be safe on threads, or may need all the rows.
        size = max(_CHUNK_NUMBERS // (len(self.curve.parameters) + 1), _LEAST_CHUNK_ROWS)
        return parallel.runs(self.count, size if self.curve.is_builtin else max(self.count, 1))

    def values(self, parameters: Floats, run: slice) -> list[Floats]:
        return self.curve.values(
            parameters, [leaf[run] if len(leaf) > 1 else leaf for leaf in self.leaves], self.env
        )

    def mean(self, parameters: Floats) -> Floats:
        def work(run: slice) -> Floats:
            return np.broadcast_to(self.values(parameters, run)[self.curve.result], run.stop - run.start)

        return np.concatenate(parallel.each(work, self.chunks))

    def looking_across_rows(self, parameters: Floats) -> str:
        """The name of a user's function whose value for a row depends on other rows, if there is one."""
        values = self.values(parameters, slice(None))
        for step, value in zip(self.curve.steps, values[len(values) - len(self.curve.steps) :], strict=True):
            if step.is_from_env and len(value) > 1:
                function = self.curve.user_function(
                    step, [values[place] for place in step.arguments], self.env
                )
                if not function.is_rowwise(value, ()):
                    return step.function
        return ""

    def value_and_gradient(self, parameters: Floats, run: slice) -> Floats:
        """A row for the derivative by each parameter, and a last one for the value."""
        values, out = self.values(parameters, run), np.empty((len(parameters) + 1, run.stop - run.start))
        out[-1] = values[self.curve.result]
        for guarded in (False, True):
            for row, derivative in zip(
                out, self.curve.gradient(values, self.env, guarded=guarded), strict=False
            ):
                row[:] = derivative
            if np.isfinite(out.reshape(-1) @ out.reshape(-1)):
                break
        return out


def make_problem(
    rows: Rows, y: Floats, weights: Floats | None, bounds: Floats, tolerance: float = 1e-15
) -> Problem:
    root = None if weights is None else np.sqrt(weights)

    def linearise(parameters: Floats) -> Linearised | None:
        def work(run: slice) -> Floats:
            out = rows.value_and_gradient(parameters, run)
            np.subtract(y[run], out[-1], out=out[-1])
            if root is not None:
                out *= root[run]
            return quick_r_factor(out)

        pieces = parallel.each(work, rows.chunks)
        triangle = pieces[0] if len(pieces) == 1 else r_factor(np.vstack(pieces))
        at = Linearised(parameters, triangle)
        return at if np.isfinite(triangle).all() and np.isfinite(at.rss) else None

    return Problem(
        linearise,
        bounds[0],
        bounds[1],
        len(y),
        float(np.linalg.norm(y if root is None else y * root)),
        tolerance,
    )


def _confounded(outcome: Outcome, names: Sequence[str]) -> list[str]:
    _, values, axes = np.linalg.svd(outcome.jacobian / column_norms(outcome.jacobian))
    null_space = axes[np.append(values, np.zeros(len(axes)))[: len(axes)] < _SINGULAR]
    return [
        name for name, share in zip(names, np.linalg.norm(null_space, axis=0), strict=True) if share > 1e-3
    ]


def off_breakpoints(rows: Rows, problem: Problem, start: Floats) -> list[Floats]:
    """The start or, where a derivative is infinite, undefined or all zero, points just to either side.

    Points at which the model is still not finite are left out.
    """
    if (at := problem.linearise(start)) and at.jacobian.any(axis=0).all():
        return [start]

    def faults(parameters: Floats) -> Floats:
        """A count for each derivative, and one for the value."""
        count, is_flat = np.zeros(len(start) + 1), np.ones(len(start) + 1, dtype=bool)
        for run in rows.chunks:
            out = rows.value_and_gradient(parameters, run)
            count += out.shape[1] - np.count_nonzero(np.isfinite(out), axis=1)
            is_flat &= ~out.any(axis=1)
        count[:-1] += is_flat[:-1]
        return count

    at_start, sides = faults(start), {}
    for direction in (1, -1):
        point, counts = start, at_start
        # Moving one parameter can bring out a fault in another.
        for _ in range(2):
            for place, sign in product(np.flatnonzero(counts[:-1]), (direction, -direction)):
                trial = point.copy()
                trial[place] = start[place] + sign * _NUDGE * (abs(start[place]) or 1.0)
                if (found := faults(trial := trial.clip(problem.lower, problem.upper))).sum() < counts.sum():
                    point, counts = trial, found
        if at := problem.linearise(point):
            sides[point.tobytes()] = at
    if len(sides) < 2:
        return [side.parameters for side in sides.values()]
    # A cusp can have a minimum on each side.
    return [
        side.parameters for side in sorted(sides.values(), key=lambda at: minimise(problem, at, None).rss)
    ]


def search(
    problem: Problem, starts: Iterable[Floats], names: Sequence[str], most_steps: int = MOST_STEPS
) -> Outcome:
    """The first search that ends at a proper minimum.

    How steps are measured decides which valley a far start falls into, so each start gets three ways.
    """
    failures: list[Outcome] = []
    for start in starts:
        if (at := problem.linearise(start.clip(problem.lower, problem.upper))) is None:
            continue
        for scale in (None, 1 / np.where(start == 0, 1.0, np.abs(start)), np.ones(len(start))):
            outcome = minimise(problem, at, scale, most_steps)
            if outcome.converged and not _confounded(outcome, names):
                # A minimum that is worse than where a failed search got to is not the one wanted.
                if all(
                    outcome.rss <= other.rss * (1 + 1e-6) + problem.noise(other.rss) for other in failures
                ):
                    return outcome
            else:
                failures.append(outcome)
    if not failures:
        raise ConvergenceError(
            f"The model is not finite at any starting values found for it. "
            f"Pass {worded('start=', '--start')}."
        )
    best = min(failures, key=lambda outcome: outcome.rss)
    reached = listing(f"{name} = {value:.6g}" for name, value in zip(names, best.parameters, strict=True))
    if confounded := _confounded(best, names):
        problem_text = "cannot be told apart" if len(confounded) > 1 else "has no effect on the fit"
        raise ConvergenceError(
            f"{listing(confounded)} {problem_text} at {reached}. Rewrite the model with fewer parameters "
            "or, if the data should determine them, try another start."
        )
    raise ConvergenceError(
        f"The fit did not converge in {best.steps:,} steps; it had reached {reached}. The data may not "
        f"determine every parameter. Try another {spelled('start')}, {spelled('bounds')}, or a simpler model."
    )


def _improved_guesses(name: str, points: Points, bounds: Floats, thorough: bool) -> Iterator[Floats]:
    """Starting values, best first: grid points improved on a few points that stand for the data."""
    rows = Rows(standard_curve(name), [points.x], len(points.x), {})
    problem = make_problem(rows, points.y, points.weights, bounds, tolerance=1e-3)
    improved = []
    for guess in guesses(name, points, _GRID_STARTS):
        if (at := problem.linearise(guess.clip(*bounds))) is not None:
            improved.append(outcome := minimise(problem, at, None, 150))
            if outcome.converged and not thorough:
                yield improved.pop().parameters
    yield from (outcome.parameters for outcome in sorted(improved, key=lambda outcome: outcome.rss)[:2])


def self_starts(name: str, x: Floats, y: Floats, weights: Floats | None, bounds: Floats) -> Iterator[Floats]:
    """Starting values for a self-starting model, best first."""
    model, points = MODELS[name], condensed(x, y, weights)
    count = len(model.parameters.split())
    if (distinct := len(np.unique(points.x))) < count:
        raise DataError(
            f"{name} has {count} parameters, but its input has only {text.count(distinct, 'distinct value')}."
        )
    low, high = points.x[[0, -1]]
    size = max(high, -low)
    is_far = size > 2 * (high - low)
    if model.from_standard and (is_far or not 0.1 < size < 1e4):
        origin, unit = (low, high - low) if is_far and model.may_shift else (0.0, size)
        yield from _by_standard_input(name, x, y, weights, origin, unit)
    yield from _improved_guesses(name, points, bounds, len(x) < THOROUGH_BELOW)


def _by_standard_input(
    name: str, x: Floats, y: Floats, weights: Floats | None, origin: float, unit: float
) -> Iterator[Floats]:
    """Estimates in (x - origin) / unit, restated for x.

    Far from zero, one parameter is exponential in another, and no search can follow so curved a valley.
    """
    model, curve, standard_x = MODELS[name], standard_curve(name), (x - origin) / unit
    assert model.from_standard
    unbounded = np.tile([[-np.inf], [np.inf]], len(curve.parameters))
    standard, given = (
        make_problem(Rows(curve, [values], len(x), {}), y, weights, unbounded) for values in (standard_x, x)
    )
    rounding = (1e-11 * given.response_norm) ** 2
    for guess in _improved_guesses(
        name, condensed(standard_x, y, weights), unbounded, len(x) < THOROUGH_BELOW
    ):
        if not (at := standard.linearise(guess)):
            continue
        best = minimise(standard, at, None)
        restated = given.linearise(model.from_standard(best.parameters, origin, unit))
        if restated and restated.rss <= best.rss + 1e3 * given.noise(best.rss) + rounding:
            yield restated.parameters
        elif best.converged and not _confounded(best, curve.parameters):
            shifted = f"(x {'-' if origin > 0 else '+'} {abs(origin):.12g})" if origin else "x"
            raise DataError(
                f"The parameters of {name} are too extreme for floating point in these units. "
                f"Write {shifted} / {unit:.3g} in place of its input x, which gives the same curve."
            )
