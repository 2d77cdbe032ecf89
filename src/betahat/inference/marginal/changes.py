"""The change in a fit's predictions as one predictor changes, summed over some rows with its gradient.

A number's derivative is a central difference, whose steps are powers of two so that they are exact. The
gradients by the coefficients are exact. For X b, only the columns that read the predictor are encoded again.
"""

import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from betahat.data.columns import Column
from betahat.design.expressions.values import column as numbers
from betahat.design.model import Model
from betahat.estimation.linear_predictor import LinearPredictor
from betahat.estimation.predictor import Predictor
from betahat.families.family import Family
from betahat.inference.dependence.averaging import Averager, Moving, is_plain
from betahat.inference.marginal.settings import Spread, used
from betahat.support import parallel
from betahat.support.arrays import Floats

_ROWS_AT_ONCE = 32_768


class Change(NamedTuple):
    name: str
    # The levels, each to be compared with the first; or a number's spread, and its step as a share of that.
    levels: Column | None
    spread: Spread | None = None
    share: float = 2.0**-20

    def steps(self, x: Floats) -> Floats:
        """Near zero a positive variable's step shrinks with it, since log or sqrt may come next."""
        assert self.spread is not None
        size = np.full(len(x), self.spread.high - self.spread.low or 1.0)
        if self.spread.low >= 0:
            size = np.where(x > 0, np.minimum(size, 8 * x), size)
        return np.asarray(np.ldexp(1.0, np.frexp(np.maximum(size * self.share, 1e-14 * np.abs(x)))[1]))


class Changer(NamedTuple):
    """It may be sent to another process, so it holds no fit."""

    predictor: Predictor
    family: Family
    names: Sequence[str]
    # Whether a row counts as often as its weight says.
    counts_cases: bool

    def cases(self, model: Model) -> Floats:
        weights = model.frame.weights
        return weights if self.counts_cases and weights is not None else np.ones(len(model.frame))

    def edited(self, model: Model, values: Mapping[str, Column]) -> Model:
        return self.predictor.on(model, model.frame.table.edited(self.names, model.frame.rows, values))

    def sums(self, model: Model, changes: Sequence[Change], cases: Floats) -> list[Floats]:
        """For each change, a row for each contrast, and for each outcome within that."""
        if self.counts_cases or not is_plain(predictor := self.predictor):
            return [self._in_general(model, change, cases) for change in changes]
        numeric = [change for change in changes if change.levels is None]
        derivatives = iter(_derivatives(model, predictor, self.family, numeric) if numeric else ())
        found: list[Floats] = []
        for name, levels, *_ in changes:
            if levels is None:
                found.append(next(derivatives)[None])
            else:
                totals = Averager(model, predictor.solution, self.family, [name]).totals({name: levels})
                found.append(totals[1:] - totals[0])
        return found

    def _in_general(self, model: Model, change: Change, cases: Floats) -> Floats:
        name, levels = change.name, change.levels
        if levels is not None:
            first, *others = (self.edited(model, {name: levels[k : k + 1]}) for k in range(len(levels)))
            return np.vstack([self._difference(first, other, cases) for other in others])
        steps = change.steps(x := numbers(used(model, name)))
        below, above = (self.edited(model, {name: x + way * steps}) for way in (-1, 1))
        return self._difference(below, above, cases / (2 * steps))

    def _difference(self, low: Model, high: Model, amounts: Floats) -> Floats:
        """The weighted sum over the rows. It is NaN unless every row has both predictions."""
        predictor, is_whole = self.predictor, len(low.frame) == len(high.frame) == len(amounts)
        if not is_whole:
            high, amounts = low, np.zeros(len(low.frame))
        elif predictor.has_limits:  # A row that is separated either way adds nothing.
            link = np.atleast_2d(predictor.link(low))
            rows = np.flatnonzero(~(np.isinf(link) & (link == predictor.link(high))).all(axis=0))
            low, high, amounts, is_whole = low.subset(rows), high.subset(rows), amounts[rows], bool(len(rows))
        groups = np.zeros(len(amounts), np.intp)
        below, above = (predictor.linearised(one, self.family, groups, 1, amounts) for one in (low, high))
        return np.atleast_2d((above - below)[..., 0, :]) * (1.0 if is_whole else np.nan)


def _derivatives(
    model: Model, predictor: LinearPredictor, family: Family, changes: Sequence[Change]
) -> Floats:
    solution = predictor.solution
    movers = [Moving(model, [change.name]) for change in changes]

    def work(run: slice) -> Floats:
        piece, whole = model.subset(np.arange(run.start, run.stop)), slice(0, run.stop - run.start)
        frame, sums = piece.frame, np.zeros((len(changes), 1 + len(solution.coefficients)))
        slope: Floats = np.ones(len(frame))
        bends = np.zeros((len(changes), len(frame)))
        if is_curved := family.link.name != "identity":
            block = piece.block(whole)
            eta = block.dot(solution.coefficients) + frame.full_offset
            mean = family.link.mean(eta)
            slope = mean.slope
        for change, moving, row, bend in zip(changes, movers, sums, bends, strict=True):
            x = numbers(used(piece, change.name))
            steps, b = change.steps(x), np.append(solution.coefficients[moving.columns], 0.0)
            amounts = slope / (2 * steps)
            for way in (-1, 1):
                moved = moving.on(
                    frame.table.edited(
                        [*moving.others, change.name], frame.rows, {change.name: x + way * steps}
                    )
                )
                if len(moved.frame) < len(frame):
                    row[:] = np.nan
                    break
                columns = moved.block(whole)
                bend += way * (columns.dot(b) + moved.frame.full_offset) * amounts
                row[1 + moving.columns] += way * columns.weighted_sums(amounts[None])[0, :-1]
            row[0] += bend.sum()
        if is_curved:
            sums[:, 1:] += block.weighted_sums(bends * family.link.bend(eta, mean.value))
        return sums

    runs = parallel.runs(len(model.frame), _ROWS_AT_ONCE)
    # Users' functions need not be safe on threads.
    sums = (
        reduce(operator.add, map(work, runs)) if model.inputs.env else parallel.fold(work, runs, operator.add)
    )
    return np.column_stack([sums[:, 0], sums[:, 1:] @ solution.basis.matrix()])
