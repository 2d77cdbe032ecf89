"""A linear predictor's mean prediction with some predictors set, recomputing only the terms that use them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeGuard

import numpy as np

from betahat.data.columns import Column
from betahat.data.factor import Factor
from betahat.data.table import Table
from betahat.design.evaluation import new_frame
from betahat.design.expressions.plan import Read, columns_read
from betahat.design.model import Model
from betahat.design.variations import only_columns
from betahat.estimation.least_squares import Solution
from betahat.estimation.linear_predictor import LinearPredictor
from betahat.estimation.predictor import Predictor
from betahat.estimation.term_parts import column_sums
from betahat.families.family import Family
from betahat.inference.marginal.settings import used
from betahat.linalg.block import Block, Cells, add_all
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property

_NUMBERS_AT_ONCE = 100_000
_MANY_PATTERNS = 1_000


def is_plain(predictor: Predictor) -> TypeGuard[LinearPredictor]:
    """Whether it is just X b, with finite coefficients. A subclass may add to that."""
    return type(predictor) is LinearPredictor and bool(predictor.has_variance.all())


class Moving:
    """The columns and offsets of a model that read some predictors, and the `others` that they read too."""

    def __init__(self, model: Model, names: Sequence[str]) -> None:
        design = model.design
        reads = {label: columns_read(variable.plan) for label, variable in design.variables.items()}
        changed = {label for label in reads if set(reads[label]) & set(names)}
        terms = [term for term in design.terms.terms if changed & set(term)]
        self.columns = design.columns(terms)
        self.offsets = [label for label in design.terms.offsets if label in changed]
        self._variables = {
            label: design.variables[label] for label in (*(v for term in terms for v in term), *self.offsets)
        }
        self._variables |= {one.label: one for smooth in self._variables.values() for one in smooth.inputs}
        self._whole = model
        # Whether the predictors do no more than choose the levels of factors.
        self.picks_levels = not self.offsets and all(
            design.variables[label].levels is not None and set(reads[label]) <= set(names)
            for label in changed
        )
        plans = [variable.plan for variable in self._variables.values()]
        # Whether the one column that moves is the predictor itself.
        self.is_bare = not self.offsets and len(self.columns) == len(plans) == 1 and type(plans[0]) is Read
        self.others = sorted({name for label in self._variables for name in reads[label]} - set(names))

    @cached_property
    def _model(self) -> Model:
        return self._whole.with_design(only_columns(self._whole.design, self.columns))

    def on(self, table: Table) -> Model:
        return self._model.with_frame(new_frame(self._variables, self.offsets, table, self._model.inputs.env))


class Averager:
    """Sums the predictions under each *setting*, which gives the named predictors one value in all rows.

    The model's columns that use those predictors *move* with the setting. The rest are summed only once.
    Rows that agree in the other data that the moving columns read form a *pattern*: `ns(x) * g` has
    one for each level of g. Only one row of each pattern is encoded, for all the settings together.
    """

    def __init__(self, model: Model, solution: Solution, family: Family, moving: Moving) -> None:
        self._model, self._family, self._basis = model, family, solution.basis
        design, frame, self._moving = model.design, model.frame, moving
        self._columns, self._others = moving.columns, moving.others
        self._first, self._pattern = patterns_of([used(model, name) for name in self._others], len(frame))

        staying = solution.coefficients.copy()
        self._slopes = np.append(staying[self._columns], 0.0)
        staying[self._columns] = 0.0
        self._base = model.by_row(lambda rows: model.block(rows).dot(staying))
        for label in set(design.terms.offsets) - set(self._moving.offsets):
            self._base += frame.sources[label].reshape(-1)[frame.in_table(slice(None))]

    def _settings(self, settings: Mapping[str, Column], count: int, firsts: Ints) -> Model:
        """The moving columns' model, on each of some rows under each setting."""
        model, patterns = self._model, len(firsts)
        rows = np.tile(firsts if model.frame.rows is None else model.frame.rows[firsts], count)
        values = {name: column[np.repeat(np.arange(count), patterns)] for name, column in settings.items()}
        return self._moving.on(model.frame.table.edited([*self._others, *settings], rows, values))

    def totals(self, settings: Mapping[str, Column]) -> Floats:
        """A row for each setting: the predictions' sum and then its gradient by the working coefficients."""
        count = len(next(iter(settings.values())))
        step = max(4 * _NUMBERS_AT_ONCE // len(self._first), 1)
        parts = []
        for start in range(0, count, step):
            some = {name: column[start : start + step] for name, column in settings.items()}
            parts.append(self._batch(some, min(step, count - start)))
        totals, gradients = map(np.concatenate, zip(*parts, strict=True))
        return np.column_stack([totals, self._basis.working_gradients(gradients)])

    def _relabelled(self, settings: Mapping[str, Column], count: int) -> list[Block] | None:
        """The patterns' block under each setting, from one encoding, if a setting only shifts their cells."""
        if not self._moving.picks_levels or len(self._first) < _MANY_PATTERNS:
            return None
        one = self._settings(settings, count, self._first[:1])
        if len(one.encoder.layout.dense) > 1 or len(one.frame) < count:
            return None
        every = self._settings({name: column[:1] for name, column in settings.items()}, 1, self._first)
        block = every.block(slice(0, len(self._first)))
        parts = list(zip(block.cells, one.block(slice(0, count)).cells, strict=True))
        return [
            replace(
                block, cells=tuple(Cells(a.starts + (b.starts[k] - b.starts[0]), a.values) for a, b in parts)
            )
            for k in range(count)
        ]

    def _batch(self, settings: Mapping[str, Column], count: int) -> tuple[Floats, Floats]:
        if blocks := self._relabelled(settings, count):
            totals, gradients, slope_sums = self._sums(np.array([one.dot(self._slopes) for one in blocks]))
            for block, gradient, amounts in zip(blocks, gradients, slope_sums, strict=True):
                gradient[self._columns] = block.weighted_sums(amounts[None])[0, :-1]
            return totals, gradients
        moved, patterns = self._settings(settings, count, self._first), len(self._first)
        shifts = moved.by_row(lambda run: moved.block(run).dot(self._slopes))
        shifts = moved.frame.scatter(moved.frame.plus_offset(shifts))
        totals, gradients, slope_sums = self._sums(shifts.reshape(count, patterns))
        kept = moved.frame.in_table(slice(None))
        amounts, setting = slope_sums.reshape(-1)[kept], np.repeat(np.arange(count), patterns)[kept]
        moving = moved.total(lambda run: moved.block(run).group_sums(amounts[run], setting[run], count))
        gradients[:, self._columns] = moving[:, :-1]
        return totals, gradients

    def _sums(self, shifts: Floats) -> tuple[Floats, Floats, Floats]:
        """By setting, the sums of the mean, of its slope times each column, and of its slope by pattern."""
        model, (count, patterns) = self._model, shifts.shape
        if self._family.link.name == "identity":
            # The slope is one everywhere, so no row need be visited for each setting.
            sizes = np.bincount(self._pattern, minlength=patterns).astype(np.float64)
            totals = self._base.sum() + shifts @ sizes
            return totals, np.tile(column_sums(model), (count, 1)), np.tile(sizes, (count, 1))

        rows = len(self._base)
        is_by_row = patterns == rows and (self._pattern == np.arange(rows)).all()
        is_shared = patterns == 1 and count * rows <= 10 * _NUMBERS_AT_ONCE
        if rows >= _MANY_PATTERNS and (is_by_row or is_shared):
            # No shift need be looked up, and a setting at a time keeps the arrays in the cache.
            totals, slopes = np.empty(count), np.empty((count, rows))
            for k, shift in enumerate(shifts):
                mean, slopes[k] = self._family.link.mean(shift + self._base)[:2]
                totals[k] = mean.sum()
            gradients = model.total(lambda run: model.block(run).weighted_sums(slopes[:, run]))
            return totals, gradients, slopes if is_by_row else slopes.sum(axis=1, keepdims=True)

        def work(run: slice) -> list[Floats]:
            pattern = self._pattern[run]
            eta = shifts.take(pattern, axis=1)
            eta += self._base[run]
            mean, slope = self._family.link.mean(eta)[:2]
            if patterns <= 32:
                slope_sums = slope @ (pattern[:, None] == np.arange(patterns)).astype(np.float64)
            else:
                slope_sums = np.array([np.bincount(pattern, row, patterns) for row in slope])
            return [mean.sum(axis=1), model.block(run).weighted_sums(slope), slope_sums]

        size = max(_NUMBERS_AT_ONCE // count, 2_000, patterns // 8)
        totals, gradients, slope_sums = parallel.fold(work, parallel.runs(len(self._base), size), add_all)
        return totals, gradients, slope_sums


def patterns_of(columns: Sequence[Column], rows: int) -> tuple[Ints, Ints]:
    """One row of each distinct combination of values, and each row's combination."""
    codes = np.zeros(rows, dtype=np.intp)
    for column in columns:
        if isinstance(column, Factor):
            levels = column.codes.astype(np.intp) + 1
        elif len(np.unique(column[:2_000])) > 1_000:
            return np.arange(rows), np.arange(rows)
        else:
            levels = np.unique(column, return_inverse=True)[1]
        codes = codes * (levels.max() + 1) + levels
        # Number the combinations from zero: by counting where they are few, since that is faster.
        if codes.max() > rows:
            codes = np.unique(codes, return_inverse=True)[1]
        else:
            codes = (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
    first = np.empty(codes.max() + 1, dtype=np.intp)
    first[codes] = np.arange(rows)
    return first, codes
