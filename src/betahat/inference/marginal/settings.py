"""What a fit's predictors were in the rows used, and the values to which a user may set them."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from betahat.data.columns import Column, read_column, read_times
from betahat.data.factor import Factor
from betahat.data.table import as_result, free_name, is_single
from betahat.design.expressions.learners import known_levels
from betahat.design.expressions.values import as_factor, column as numbers, is_na
from betahat.design.model import Model
from betahat.errors import BetahatError, blaming, listing
from betahat.inference.predictors import check_predictors, factor_columns, in_rows
from betahat.models.fit import Fit

MAX_SETTINGS = 100_000


class Spread(NamedTuple):
    """Of a numeric predictor."""

    rows: float
    total: float
    low: float
    high: float
    is_binary: bool

    def merged(self, other: "Spread") -> "Spread":
        return Spread(
            self.rows + other.rows,
            self.total + other.total,
            min(self.low, other.low),
            max(self.high, other.high),
            self.is_binary and other.is_binary,
        )

    @property
    def mean(self) -> float:
        return self.total / self.rows


def used(model: Model, name: str) -> Column:
    frame = model.frame
    return frame.table.column(name)[frame.in_table(slice(None))]


def _spread(model: Model, name: str, counts_cases: bool) -> Spread:
    x, weights = numbers(used(model, name)), model.frame.weights if counts_cases else None
    if not (is_finite := np.isfinite(x)).all():
        x, weights = x[is_finite], None if weights is None else weights[is_finite]
    low, high = float(x.min(initial=np.inf)), float(x.max(initial=-np.inf))
    rows, total = (len(x), x.sum()) if weights is None else (weights.sum(), weights @ x)
    return Spread(float(rows), float(total), low, high, low >= 0 and high <= 1 and not x @ (1 - x))


class Predictors:
    """Each is a factor, with `levels`, or a number, with a `spread`."""

    def __init__(self, fit: Fit) -> None:
        model, as_levels = fit.model, factor_columns(fit)
        model.require_rows()
        self.names, self._some = fit.predictors, model.some_rows
        self.levels: dict[str, Column] = {}
        for name in self.names:
            if isinstance(values := used(self._some, name), Factor):
                values = in_rows(values)
                assert isinstance(values, Factor)
                self.levels[name] = Factor(np.arange(len(values.levels)), values.levels, values.kind)
            elif name in as_levels:
                self.levels[name] = np.unique(values[np.isfinite(values)]).astype(np.float64)
        others = [name for name in self.names if name not in self.levels]
        counts_cases = fit.weights_count_cases
        spreads = model.over(
            lambda part: [_spread(part, name, counts_cases) for name in others],
            lambda a, b: list(map(Spread.merged, a, b)),
        )
        self.spreads = dict(zip(others, spreads, strict=True))

    def choices(self, name: str) -> Column | None:
        """A factor's levels, or 0 and 1 if a number has just those."""
        if name in self.levels:
            return self.levels[name]
        spread = self.spreads[name]
        return np.array([0.0, 1.0]) if spread.is_binary and spread.low < spread.high else None

    def read_at(self, at: Any) -> dict[str, Column]:
        if not isinstance(at, Mapping | None):
            raise BetahatError(
                f'at must be a dict of values for some predictors, as in {{"x": [1, 2]}}; got {at!r}.'
            )
        return {
            name: self._read(check_predictors(name, self.names)[0], given)
            for name, given in (at or {}).items()
        }

    def _read(self, name: str, given: Any) -> Column:
        with blaming(f"the values of {name}"):
            values = read_values(given, levels := self.levels.get(name), self._some.frame.table.clock(name))
            if levels is not None and not isinstance(levels, Factor):
                _require_levels(self.labels(name, values), self.labels(name, levels))
            return values

    def labels(self, name: str, values: Column) -> list[str]:
        if isinstance(values, Factor) or not (clock := self._some.frame.table.clock(name)):
            return list(as_factor(values).labels())
        return list(clock.labels(values).labels())

    def shown(self, name: str, value: Column) -> str:
        """One value, for a sentence."""
        is_number = name in self.spreads and not self._some.frame.table.clock(name)
        return f"{numbers(value)[0]:.6g}" if is_number else self.labels(name, value)[0]

    def columns(self, settings: Mapping[str, Column], taken: Sequence[str]) -> dict[str, Any]:
        """For a table, under names that differ from those `taken`."""
        clocks = self._some.frame.table.clocks(list(settings))
        return {free_name(name, taken): as_result(values, clocks[name]) for name, values in settings.items()}


def _require_levels(given: Iterable[str], levels: Sequence[str]) -> None:
    if unseen := sorted(set(given) - set(levels)):
        raise BetahatError(
            f"the model has never seen the level {listing(map(repr, unseen))}. "
            f"It knows {listing(map(repr, levels))}"
        )


def read_values(given: Any, like: Column | None, clock: Any) -> Column:
    """One or more values for a predictor. If that is `like` a factor, they must be its levels."""
    given = [given] if is_single(given) else given
    values = read_times(given, "values", clock) if clock else read_column(given, "values")
    if not len(values) or is_na(values).any():
        raise BetahatError("there must be one or more values, and none missing")
    if isinstance(like, Factor):
        _require_levels(as_factor(values).occurring(), like.levels)
        return Factor(known_levels(values, like.levels).codes, like.levels, like.kind)
    return numbers(values)


def crossed(axes: Mapping[str, Column], most: int = MAX_SETTINGS) -> tuple[dict[str, Column], int]:
    """Every combination, the first varying fastest, and their number."""
    sizes = [len(axis) for axis in axes.values()]
    if (count := prod(sizes)) > most:
        raise BetahatError(
            f"There would be {count:,} combinations of {', '.join(axes)}, and the limit is {most:,}. "
            "Choose fewer variables, or fewer of their values with at."
        )
    places = np.unravel_index(np.arange(count), sizes or [1], order="F")
    return {name: axis[place] for (name, axis), place in zip(axes.items(), places, strict=False)}, count
