"""Groups of rows that have an effect each, but no columns: absorbed effects and random ones.

A grouping reads plain variables. Numbers stay numbers, so a million identifiers need no labels.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from betahat.data.factor import MISSING, coded_numbers
from betahat.data.table import Table
from betahat.design.evaluation import new_frame
from betahat.design.expressions.learners import treating_unseen, unseen_levels
from betahat.design.expressions.plan import Evaluator, Read
from betahat.design.expressions.values import as_factor, is_na
from betahat.design.frame import Frame
from betahat.design.model import Model
from betahat.design.variables import Variable
from betahat.errors import DataError, blaming, row_name, setting
from betahat.formula.terms import Term
from betahat.support.arrays import Array, Ints, Mask
from betahat.support.text import count

# The code of a row that was not among those from which the levels were learned, and has not been looked up.
_UNCODED = -2


def _coded(columns: Sequence[Array]) -> tuple[tuple[Array, ...], Ints]:
    """The distinct combinations in order, as an array for each column, and each row's place among them."""
    first, codes = coded_numbers(columns[0])
    levels = [first]
    for column in columns[1:]:
        values, inner = coded_numbers(column)
        pairs, codes = coded_numbers(codes * len(values) + inner)
        levels = [*(earlier[pairs // len(values)] for earlier in levels), values[pairs % len(values)]]
    return tuple(levels), codes


def _labels(variable: Variable, x: Array) -> Iterable[str]:
    if variable.levels is not None:
        return np.array(variable.levels, dtype=object)[x.astype(np.intp)]
    if isinstance(plan := variable.plan, Read) and plan.clock and plan.clock.is_moment:
        return plan.clock.labels(plan.clock.days(x)).labels()
    return as_factor(x).labels()


@dataclass(frozen=True, eq=False)
class Grouping:
    name: str
    inputs: tuple[Variable, ...]
    # For each input, its number or its factor's code at each level.
    levels: tuple[Array, ...]
    # The codes of all a table's rows, for as long as the table lives.
    _found: "WeakKeyDictionary[Table, Ints]" = field(default_factory=WeakKeyDictionary, init=False)
    # The same for the rows that a frame uses.
    _picked: "WeakKeyDictionary[Frame, Ints]" = field(default_factory=WeakKeyDictionary, init=False)

    def __len__(self) -> int:
        return len(self.levels[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return Grouping, (self.name, self.inputs, self.levels)

    @staticmethod
    def learn(model: Model, term: Term, joint: str) -> "Grouping":
        """From the rows used. `joint` goes between the inputs' names."""
        inputs, name = tuple(model.design.variables[label] for label in term), joint.join(term)
        if wide := [one.label for one in inputs if one.curve is not None or len(one.suffixes) > 1]:
            raise DataError(f"{wide[0]} has several columns, so it cannot name groups.")

        def coded(part: Model) -> tuple[tuple[Array, ...], Ints]:
            frame = part.frame
            with blaming(name):
                return _coded(
                    [frame.sources[label].reshape(-1)[frame.in_table(slice(None))] for label in term]
                )

        if model.is_streamed:
            levels = model.over(
                lambda part: coded(part)[0], lambda a, b: _coded(list(map(np.append, a, b)))[0]
            )
            return Grouping(name, inputs, levels)
        levels, codes = coded(model)
        if (frame := model.frame).rows is not None:
            everywhere = np.full(frame.table.height, _UNCODED, np.intp)
            everywhere[frame.rows] = codes
            codes = everywhere
        return Grouping(name, inputs, levels).knowing({frame.table: codes})

    def knowing(self, found: dict[Table, Ints]) -> "Grouping":
        self._found.update(found)
        return self

    def only(self, kept: Mask) -> "Grouping":
        places = np.append(np.where(kept, kept.cumsum() - 1, MISSING), [_UNCODED, MISSING])
        # These are held for as long as the fit is, so they are made small.
        places = places.astype(np.min_scalar_type(-len(places)))
        found = {table: places[codes] for table, codes in self._found.items()}
        return replace(self, levels=tuple(x[kept] for x in self.levels)).knowing(found)

    def codes(self, frame: Frame, rows: slice = slice(None)) -> Ints:
        """Each row's level, or -1 if it has none that is known."""
        if (codes := self._picked.get(frame)) is None:
            self._picked[frame] = codes = self._pick(frame)
        return codes[rows]

    def _pick(self, frame: Frame) -> Ints:
        picked = frame.in_table(slice(None))
        if (known := self._found.get(frame.table)) is not None:
            codes = known[picked]
            if codes.min(initial=0) > _UNCODED:
                return codes.astype(np.intp, copy=False)
        self._found[frame.table] = known = self._look_up(
            [frame.sources[one.label].reshape(-1) for one in self.inputs]
        )
        return known[picked]

    def _look_up(self, columns: Sequence[Array]) -> Ints:
        if len(columns) == 1:
            places = self.levels[0].searchsorted(columns[0]).clip(max=len(self) - 1)
            return np.where(self.levels[0][places] == columns[0], places, MISSING)
        is_whole = np.isfinite(columns).all(axis=0)
        joint = _coded(
            [np.append(known, x[is_whole]) for known, x in zip(self.levels, columns, strict=True)]
        )[1]
        places, codes = np.full(joint.max() + 1, MISSING), np.full(len(columns[0]), MISSING)
        places[joint[: len(self)]] = np.arange(len(self))
        codes[is_whole] = places[joint[len(self) :]]
        return codes

    def labels(self, joint: str) -> list[str]:
        parts = (_labels(one, x) for one, x in zip(self.inputs, self.levels, strict=True))
        return list(map(joint.join, zip(*parts, strict=True)))


def on_grouped(
    model: Model, table: Table, labels: Iterable[str], groupings: Sequence[Grouping], remedy: str
) -> Model:
    """The model in new data, of which it reads these variables and the groupings' inputs.

    A row whose group is missing or unseen is left out, unless that is an error or it joins the "population".
    """
    design, env, is_error = model.design, model.inputs.env, unseen_levels.get() == "error"
    with treating_unseen("missing" if unseen_levels.get() == "missing" else "error"):
        frame = new_frame(
            {label: design.variables[label] for label in labels}, design.terms.offsets, table, env
        )
    sources, evaluator = dict(frame.sources), Evaluator(table, env)
    values = {one: one.evaluate(evaluator) for grouping in groupings for one in grouping.inputs}
    for variable, value in values.items():
        with blaming(variable.label), treating_unseen("missing"):
            sources[variable.label] = variable.source(evaluator.check_length(value))
    frame = replace(frame, sources=sources)
    for grouping in groupings if is_error else ():
        is_given = ~np.any([is_na(values[one]) for one in grouping.inputs], axis=0)[
            frame.in_table(slice(None))
        ]
        if (unseen := (grouping.codes(frame) < 0) & is_given).any():
            row = frame.position(int(unseen.argmax()))
            level = ", ".join(repr(as_factor(values[one]).labels()[row]) for one in grouping.inputs)
            raise DataError(
                f"The model has no effect for {grouping.name} = {level}, in {row_name(row)}: "
                f"{count(int(unseen.sum()), 'row')} in all. Drop those rows, fit again with them, or predict "
                f"with {setting('unseen', remedy)}."
            )
    new = model.with_frame(frame)
    if unseen_levels.get() == "population":
        return new
    is_known = np.all([grouping.codes(new.frame) >= 0 for grouping in groupings], axis=0)
    return new if is_known.all() else new.subset(np.flatnonzero(is_known))
