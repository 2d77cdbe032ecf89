"""The change in a fit's predictions as one predictor changes, summed over some rows with its gradient.

A number's derivative is a central difference, whose steps are powers of two so that they are exact. The
gradients by the coefficients are exact. For X b, only the columns that read the predictor are encoded again.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from betahat.data.columns import Column
from betahat.design.expressions.plan import Apply, Constant, Plan, UserCall, columns_read, steps
from betahat.design.expressions.values import column as numbers
from betahat.design.model import Model
from betahat.estimation.linear_predictor import LinearPredictor
from betahat.estimation.predictor import Predictor
from betahat.families.family import Family
from betahat.inference.dependence.averaging import Averager, Moving, is_plain
from betahat.inference.marginal.settings import Spread, used
from betahat.inference.requirements import has_coefficients
from betahat.linalg.block import add_all
from betahat.models.fit import Fit
from betahat.support import parallel
from betahat.support.arrays import Floats

_ROWS_AT_ONCE = 32_768


class Change(NamedTuple):
    name: str
    # The levels, each to be compared with the first; or a number's spread, and its step as a share of that.
    levels: Column | None
    spread: Spread | None = None
    bend_scale: float = np.inf
    share: float = 2.0**-20

    def steps(self, x: Floats) -> Floats:
        assert self.spread is not None
        size: Floats | float = self.spread.high - self.spread.low or 1.0
        if self.bend_scale < np.inf:
            near = max(self.bend_scale, float(self.spread.low < 0))
            size = np.minimum(size, np.where(x == 0, 1.0, 8 * np.abs(x) + near))
        return np.asarray(np.ldexp(1.0, np.frexp(np.maximum(size * self.share, 1e-14 * np.abs(x)))[1]))


def _singular_argument(step: Plan) -> Plan | None:
    """The argument at whose zero a function has no derivative."""
    if not isinstance(step, Apply):
        return None
    if step.function == "^":
        power = step.arguments[1]
        is_whole = isinstance(power, Constant) and np.isin(numbers(power.value), range(10)).all()
        return None if is_whole else step.arguments[0]
    if step.function in ("log", "log2", "log10", "log1p", "sqrt", "/"):
        return step.arguments[step.function == "/"]
    return None


def bend_scale(fit: Fit, name: str) -> float:
    """Over what distance from zero the formula may bend sharply: 0 for log(x), 1 for log(x + 1).

    There a step must be short. Elsewhere a short one would only lose digits.
    """
    if not has_coefficients(fit) or fit.structure is None:
        return 0.0
    scale = np.inf
    for step in (step for plan in fit.predictor.plans(fit.model) for step in steps(plan)):
        argument = step if isinstance(step, UserCall) else _singular_argument(step)
        if argument is not None and name in columns_read(argument):
            functions = {one.function for one in (step, *steps(argument)) if isinstance(one, Apply)}
            scale = min(scale, float(bool(functions & {"+", "-", "log1p"})))
    return scale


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
            quick = self._of_bare_columns(model, changes, cases)
            return [
                quick[change.name] if change.name in quick else self._in_general(model, change, cases)
                for change in changes
            ]
        movers = [Moving(model, [change.name]) for change in changes]
        numeric = [pair for pair in zip(changes, movers, strict=True) if pair[0].levels is None]

        def work(run: slice) -> list[Floats]:
            piece = model.subset(np.arange(run.start, run.stop)) if len(runs) > 1 else model
            derivatives = iter(_derivatives(piece, predictor, self.family, numeric) if numeric else ())
            found: list[Floats] = []
            for (name, levels, *_), moving in zip(changes, movers, strict=True):
                if levels is None:
                    found.append(next(derivatives)[None])
                else:
                    totals = Averager(piece, predictor.solution, self.family, moving).totals({name: levels})
                    found.append(totals[1:] - totals[0])
            return found

        runs = parallel.runs(len(model.frame), _ROWS_AT_ONCE)
        # Users' functions need not be safe on threads.
        return reduce(add_all, map(work, runs)) if model.inputs.env else parallel.fold(work, runs, add_all)

    def _of_bare_columns(self, model: Model, changes: Sequence[Change], cases: Floats) -> dict[str, Floats]:
        movers = {one.name: Moving(model, [one.name]) for one in changes if one.levels is None}
        bare = {name: moving.columns[0] for name, moving in movers.items() if moving.is_bare}
        found = self.predictor.column_slopes(model, self.family, np.array([*bare.values()], np.intp), cases)
        return {} if found is None else dict(zip(bare, found, strict=True))

    def _in_general(self, model: Model, change: Change, cases: Floats) -> Floats:
        name, levels = change.name, change.levels
        if levels is not None:
            first, *others = (self.edited(model, {name: levels[k : k + 1]}) for k in range(len(levels)))
            return np.vstack([self._difference(first, other, cases, cases) for other in others])
        steps = change.steps(x := numbers(used(model, name)))
        below, above = (self.edited(model, {name: x + way * steps}) for way in (-1, 1))
        return self._difference(below, above, cases / (2 * steps), cases / change.share)

    def _difference(self, low: Model, high: Model, amounts: Floats, unitless: Floats) -> Floats:
        """The weighted sum over the rows. It is NaN unless every row has both predictions.

        Whether the data determines it is judged on the link scale, with weights free of the predictor's unit.
        """
        predictor, is_whole = self.predictor, len(low.frame) == len(high.frame) == len(amounts)
        rows = np.arange(len(low.frame))
        if not is_whole:
            high = low
        elif predictor.has_limits:  # A row that is separated either way adds nothing.
            link = np.atleast_2d(predictor.link(low))
            rows = np.flatnonzero(~(np.isinf(link) & (link == predictor.link(high))).all(axis=0))
            low, high, is_whole = low.subset(rows), high.subset(rows), bool(len(rows))
        groups = np.zeros(len(rows), np.intp)

        def total(family: Family | None, weights: Floats) -> Floats:
            below, above = (
                predictor.linearised(one, family, groups, 1, weights[rows]) for one in (low, high)
            )
            return np.atleast_2d((above - below)[..., 0, :])

        found = total(self.family, amounts)
        if isinstance(predictor, LinearPredictor) and not predictor.has_variance.all():
            width = 1 + len(predictor.solution.working)
            found = np.hstack([found[:, :width], total(None, unitless)[:, width:]])
        return found * (1.0 if is_whole else np.nan)


def _derivatives(
    model: Model, predictor: LinearPredictor, family: Family, changes: Sequence[tuple[Change, Moving]]
) -> Floats:
    solution, frame, whole = predictor.solution, model.frame, slice(0, len(model.frame))
    sums = np.zeros((len(changes), 1 + len(solution.coefficients)))
    slope: Floats = np.ones(len(frame))
    if is_curved := family.link.name != "identity":
        block = model.block(whole)
        eta = block.dot(solution.coefficients) + frame.full_offset
        mean = family.link.mean(eta)
        slope, bend = mean.slope, family.link.bend(eta, mean.value)
    total_slope = slope.sum()
    for (change, moving), row in zip(changes, sums, strict=True):
        b = np.append(solution.coefficients[moving.columns], 0.0)
        if moving.is_bare:
            rates = b[0]
            row[0], row[1 + moving.columns] = rates * total_slope, total_slope
        else:
            x = numbers(used(model, change.name))
            step, names, rates = change.steps(x), [*moving.others, change.name], 0.0
            for signed in (-step, step):
                moved = moving.on(frame.table.edited(names, frame.rows, {change.name: x + signed}))
                if len(moved.frame) < len(frame):
                    row[:] = np.nan
                    break
                columns = moved.block(whole)
                rates += (columns.dot(b) + moved.frame.full_offset) / (2 * signed)
                row[1 + moving.columns] += columns.weighted_sums((slope / (2 * signed))[None])[0, :-1]
            row[0] += np.sum(rates * slope)
        if is_curved:
            row[1:] += block.weighted_sums((rates * slope * bend)[None])[0]
    return np.column_stack([sums[:, 0], solution.basis.working_gradients(sums[:, 1:])])
