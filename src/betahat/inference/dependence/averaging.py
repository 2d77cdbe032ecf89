"""A linear predictor's mean prediction with some predictors set, recomputing only the terms that use them."""

from collections.abc import Mapping, Sequence

import numpy as np

from betahat.data.columns import Column
from betahat.data.factor import Factor
from betahat.design.evaluation import new_frame
from betahat.design.expressions.plan import columns_read
from betahat.design.model import Model
from betahat.design.variations import only_columns
from betahat.estimation.least_squares import Solution
from betahat.families.family import Family
from betahat.linalg.block import add_all
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property

_NUMBERS_AT_ONCE = 100_000


class Averager:
    """Splits the model's columns into those that move with the predictors and those that stay.

    Moving columns often take few patterns: `ns(x) * g` has one for each level of g. Then only one
    row of each pattern is encoded, for all the settings together.
    """

    def __init__(self, model: Model, solution: Solution, family: Family, names: Sequence[str]) -> None:
        self._model, self._family = model, family
        design, frame = model.design, model.frame
        reads = {label: columns_read(variable.plan) for label, variable in design.variables.items()}
        changed = {label for label, own in reads.items() if set(own) & set(names)}
        moving = [term for term in design.terms.terms if changed & set(term)]
        self._columns = design.columns(moving)
        self._offsets = [label for label in design.terms.offsets if label in changed]
        self._variables = {
            label: design.variables[label]
            for label in (*(v for term in moving for v in term), *self._offsets)
        }
        self._moving = model.with_design(only_columns(design, self._columns))
        self._others = sorted({name for label in self._variables for name in reads[label]} - set(names))
        self._first, self._pattern = _patterns(
            [frame.table.column(name)[frame.in_table(slice(None))] for name in self._others], len(frame)
        )

        self._staying = solution.coefficients.copy()
        self._slopes = np.append(self._staying[self._columns], 0.0)
        self._staying[self._columns] = 0.0
        self._base = model.by_row(lambda rows: model.block(rows).dot(self._staying))
        for label in set(design.terms.offsets) - changed:
            self._base += frame.sources[label].reshape(-1)[frame.in_table(slice(None))]

    def _settings(self, settings: Mapping[str, Column], count: int) -> Model:
        """The moving columns' model, on each pattern under each setting."""
        model, patterns = self._model, len(self._first)
        rows = np.tile(self._first if model.frame.rows is None else model.frame.rows[self._first], count)
        values = {name: column[np.repeat(np.arange(count), patterns)] for name, column in settings.items()}
        table = model.frame.table.edited([*self._others, *settings], rows, values)
        return self._moving.with_frame(new_frame(self._variables, self._offsets, table, model.inputs.env))

    def __call__(self, settings: Mapping[str, Column], count: int) -> Floats:
        """For each of `count` settings, the predictions' sum and then its gradient by the coefficients."""
        step = max(_NUMBERS_AT_ONCE // len(self._first), 1)
        parts = []
        for start in range(0, count, step):
            some = {name: column[start : start + step] for name, column in settings.items()}
            parts.append(np.column_stack(self._totals(some, min(step, count - start))))
        return np.vstack(parts)

    def _totals(self, settings: Mapping[str, Column], count: int) -> tuple[Floats, Floats]:
        moved, patterns = self._settings(settings, count), len(self._first)
        shifts = moved.by_row(lambda run: moved.block(run).dot(self._slopes))
        shifts = moved.frame.scatter(shifts + (0.0 if moved.frame.offset is None else moved.frame.offset))
        totals, gradients, masses = self._sums(shifts.reshape(count, patterns))
        used = moved.frame.in_table(slice(None))
        amounts, setting = masses.reshape(-1)[used], np.repeat(np.arange(count), patterns)[used]
        own = moved.total(lambda run: moved.block(run).group_sums(amounts[run], setting[run], count))
        gradients[:, self._columns] = own[:, :-1]
        return totals, gradients

    @cached_property
    def _column_sums(self) -> Floats:
        model = self._model
        return model.total(lambda run: (block := model.block(run)).weighted_sums(np.ones((1, len(block)))))

    def _sums(self, shifts: Floats) -> tuple[Floats, Floats, Floats]:
        """By setting, the sums of the mean, of its slope times each column, and of its slope by pattern."""
        model, (count, patterns) = self._model, shifts.shape
        if self._family.link.name == "identity":
            # The slope is one everywhere, so no row need be visited for each setting.
            sizes = np.bincount(self._pattern, minlength=patterns).astype(np.float64)
            totals = self._base.sum() + shifts @ sizes
            return totals, np.tile(self._column_sums, (count, 1)), np.tile(sizes, (count, 1))

        def work(run: slice) -> list[Floats]:
            pattern = self._pattern[run]
            eta = shifts.take(pattern, axis=1)
            eta += self._base[run]
            mean, slope = self._family.link.mean(eta)[:2]
            if patterns <= 32:
                masses = slope @ (pattern[:, None] == np.arange(patterns)).astype(np.float64)
            else:
                masses = np.array([np.bincount(pattern, row, patterns) for row in slope])
            return [mean.sum(axis=1), model.block(run).weighted_sums(slope), masses]

        size = max(_NUMBERS_AT_ONCE // count, 2_000, patterns // 8)
        totals, gradients, masses = parallel.fold(work, parallel.runs(len(self._base), size), add_all)
        return totals, gradients, masses


def _patterns(columns: Sequence[Column], rows: int) -> tuple[Ints, Ints]:
    """One row of each distinct combination of values, and each row's combination."""
    codes = np.zeros(rows, dtype=np.intp)
    for column in columns:
        if not isinstance(column, Factor) and len(np.unique(column[:2_000])) > 1_000:
            return np.arange(rows), np.arange(rows)
        own = (
            column.codes.astype(np.intp) + 1
            if isinstance(column, Factor)
            else np.unique(column, return_inverse=True)[1]
        )
        codes = codes * (own.max() + 1) + own
        codes = (
            np.unique(codes, return_inverse=True)[1]
            if codes.max() > rows
            else (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
        )
    first = np.empty(codes.max() + 1, dtype=np.intp)
    first[codes] = np.arange(rows)
    return first, codes
