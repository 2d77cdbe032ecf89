"""Least squares with absorbed effects, on columns less their projections on the groups (Frisch-Waugh-Lovell).

One pass sums the columns by level, which gives the projections. Then an encoder subtracts them from each run
of rows, so the ordinary solver and covariances serve. The intercept stays, as the mean of the effects.
"""

import operator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from betahat.design.design import Design
from betahat.design.encoder import Encoder
from betahat.design.frame import Frame
from betahat.design.model import Model
from betahat.estimation.least_squares import Solution, Target, least_squares
from betahat.estimation.panel.groups import Groups, run_length, summed, summing_jobs
from betahat.linalg.block import Block, Layout, add_all
from betahat.linalg.crossed import Crossed, too_weakly_connected
from betahat.linalg.pairs import Tabulator, pair_counts, tabulator
from betahat.support import parallel
from betahat.support.arrays import Floats

PRECISION = 1e-9
# A column is aliased if the effects and the earlier columns leave this share of its spread.
_ABSORBED_SHARE = 1e-7
# Weights further apart than this let the heavy rows' rounding reach the light rows' effects.
WIDE_WEIGHTS = 1e4
_MOST_REFINEMENTS = 12
_REFINEMENT_PRECISION = 1e-5


class WithinEncoder(Encoder):
    """Dense columns: the design's less their `projections`, and then times any `mixing`."""

    def __init__(
        self, design: Design, groups: Groups, projections: Floats, mixing: Floats | None = None
    ) -> None:
        self._plain, self._mixing = Encoder(design), mixing
        self.groups, self.projections = groups, np.ascontiguousarray(projections)
        width = design.width + 1 if mixing is None else mixing.shape[1]
        self.layout = Layout(width, np.arange(width), ())
        self._chunk_rows = run_length(design.width + 1)

    @staticmethod
    def plain(design: Design) -> "WithinEncoder":
        return WithinEncoder(design, Groups(()), np.empty((0, 0)))

    def encode(self, frame: Frame, rows: slice, response: Floats | None = None) -> Block:
        columns = _dense(self._plain.encode(frame, rows, response))
        self.groups.subtract(columns[1:-1], self.groups.codes(frame, rows), self.projections)
        return Block(self.layout, columns if self._mixing is None else self._mixing.T @ columns, ())


@dataclass(frozen=True, eq=False)
class Within:
    """A regression of the response less `levels` on the columns that `encoder` gives."""

    encoder: WithinEncoder
    solution: Solution
    # The response's projection, by level, with a mean of zero over the rows.
    levels: Floats
    crossed: Crossed | None
    # The response's norm, against which the residuals are rounded.
    magnitude: float


class _Tables(NamedTuple):
    crossed: Crossed
    sums: Floats
    squares: Floats
    # The least and the greatest weight.
    weights: tuple[float, float]

    def merged(self, other: "_Tables") -> "_Tables":
        weights = min(self.weights[0], other.weights[0]), max(self.weights[1], other.weights[1])
        return _Tables(
            self.crossed + other.crossed, self.sums + other.sums, self.squares + other.squares, weights
        )


def _tables(groups: Groups, target: Target, tabulate: Tabulator | None, model: Model) -> _Tables:
    (y, given), codes = target(model), groups.codes(model.frame)
    width = model.design.width + 1

    def add(run: slice, sums: Floats, squares: Floats) -> None:
        columns = _dense(model.block(run, y[run]))
        # The first column is all ones.
        groups.add_sums(sums, [x[run] for x in codes], columns[0] if given is None else given[run], columns)
        squares += np.vecdot(columns, columns if given is None else columns * given[run])

    def tabulated() -> list[Any]:
        if given is None:
            return pair_counts(codes, groups.sizes)
        return (tabulate or tabulator(codes, groups.sizes))(given)

    jobs = summing_jobs(add, len(y), [(sum(groups.sizes), width), (width,)])
    pairs, *parts = parallel.each(operator.call, [tabulated, *jobs], threaded=len(jobs) > 1)
    sums, squares = reduce(add_all, parts)
    extremes = (1.0, 1.0) if given is None else (given.min(initial=np.inf), given.max(initial=0.0))
    return _Tables(Crossed(groups.sizes, sums[:, 0].copy(), *pairs), sums, squares, extremes)


def _refine(
    model: Model, groups: Groups, target: Target, tables: _Tables, means: Floats, projections: Floats
) -> None:
    """Iterative refinement in place, until no level's effect moves, however little its weight.

    The weighted residuals cancel within a level, so they are summed in two parts. The leading parts are
    multiples of one power of two, and add up exactly (Rump, Ogita and Oishi, 2008).
    """
    crossed, total = tables.crossed, tables.crossed.totals[: groups.sizes[0]].sum()
    if crossed.loses_links():
        raise too_weakly_connected()
    typical = np.sqrt(tables.squares[1:] / total)
    # By Cauchy's inequality, no sum of weighted residuals is greater.
    bound = np.ldexp(4.0, np.frexp(total * typical)[1])[:, None]

    def residual_sums(part: Model) -> list[Floats]:
        (y, weights), codes = target(part), groups.codes(part.frame)

        def add(run: slice, leading: Floats, trailing: Floats) -> None:
            its, ones = [x[run] for x in codes], np.ones(run.stop - run.start)
            residuals = _dense(part.block(run, y[run]))[1:] - means[1:, None]
            groups.subtract(residuals, its, projections)
            residuals *= 1.0 if weights is None else weights[run]
            rounded = (residuals + bound) - bound
            groups.add_sums(leading, its, ones, rounded)
            groups.add_sums(trailing, its, ones, residuals - rounded)

        return summed(add, len(y), projections.shape, projections.shape)

    for _ in range(_MOST_REFINEMENTS):
        sums = np.add(*model.over(residual_sums, add_all))
        change = crossed.solve(sums, crossed.explained(sums), _REFINEMENT_PRECISION)
        projections += change
        allowed = PRECISION * (np.abs(projections).max(axis=0) + 1e-4 * typical)
        if (np.abs(change) <= allowed).all():
            return
    raise too_weakly_connected()


def _dense(block: Block) -> Floats:
    return block.toarray() if block.cells else block.dense


def regress_within(model: Model, groups: Groups, target: Target, tabulate: Tabulator | None = None) -> Within:
    """For rows in memory, a caller that has a way to `tabulate` their pairs of levels may pass it."""
    if not groups.sizes:
        encoder = WithinEncoder.plain(model.design)
        solution = least_squares(replace(model, encoder=encoder), target)
        return Within(encoder, solution, np.empty(0), None, solution.decomposition.magnitude[-1])
    target = model.remembered(target)
    tables = model.over(partial(_tables, groups, target, tabulate), _Tables.merged)
    crossed, sums, squares, (lightest, heaviest) = tables
    totals = np.ones(groups.sizes[0]) @ sums[: groups.sizes[0]]
    means, centred = totals / totals[0], np.maximum(squares - totals**2 / totals[0], 1e-12 * squares)
    projections = crossed.solve(sums[:, 1:] - sums[:, :1] @ means[None, 1:], centred[1:], PRECISION)
    if len(groups.sizes) > 1 and (crossed.was_slow or heaviest > WIDE_WEIGHTS * lightest):
        _refine(model, groups, target, tables, means, projections)
    encoder = WithinEncoder(model.design, groups, projections[:, :-1])
    levels = projections[:, -1].copy()

    def within(part: Model) -> tuple[Floats, Floats | None]:
        y, weights = target(part)
        return part.by_row(
            lambda run: groups.less(y[run].copy(), groups.codes(part.frame, run), levels)
        ), weights

    floor = np.append(_ABSORBED_SHARE * np.sqrt(centred[:-1]), 0.0)
    solution = least_squares(replace(model, encoder=encoder), within, floor)
    return Within(encoder, solution, levels, crossed, squares[-1] ** 0.5)
