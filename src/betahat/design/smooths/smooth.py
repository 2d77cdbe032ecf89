"""A learned smooth: the columns that it makes of its inputs, and its penalties, which are all diagonal."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from betahat.data.table import free_name
from betahat.design.contrasts import Contrast, Entries
from betahat.design.design import Design
from betahat.design.expressions.plan import Apply
from betahat.design.smooths.cubic import Cubic
from betahat.design.smooths.thin_plate import ThinPlate
from betahat.design.variables import Encodable, Variable
from betahat.linalg.block import row_products
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property

Margin: TypeAlias = Cubic | ThinPlate

# A spline with more knots than this beyond its columns is encoded densely, or its tables would be huge.
_SPARE_KNOTS = 3


@dataclass(frozen=True, eq=False)
class Smooth:
    """A product of margins, times any further inputs: numbers, or the indicators of a factor's levels.

    A random effect has no margins.
    """

    # mgcv's label, without the `by` variable.
    name: str
    margins: tuple[Margin, ...]
    # From the products of several margins' columns to the smooth's.
    rotation: Floats | None
    # penalty × column, for one level of `by`.
    penalties: Floats
    # A smoothing parameter for each penalty, or NaN if it is to be chosen.
    lams: Floats
    # Whether the last input is the `by` variable.
    has_by: bool


def has_levels(variable: Variable) -> bool:
    """As in mgcv, a logical input multiplies a smooth as 0 or 1."""
    return variable.levels not in (None, ("FALSE", "TRUE"))


def split_points(margins: Sequence[Margin], sources: Sequence[Encodable]) -> Iterator[tuple[Margin, Floats]]:
    """Each margin with its own inputs' values."""
    start = 0
    for margin in margins:
        values = sources[start : (start := start + margin.dimension)]
        yield (
            margin,
            (values[0].reshape(1, -1) if len(values) == 1 else np.vstack(values)).astype(
                np.float64, copy=False
            ),
        )


@dataclass(frozen=True, eq=False)
class SmoothVariable(Variable):
    smooth: Smooth = field(kw_only=True)

    @staticmethod
    def of(label: str, smooth: Smooth, inputs: Sequence[Variable]) -> "SmoothVariable":
        numbers = range(1, smooth.penalties.shape[1] + 1)
        return SmoothVariable(
            label,
            Apply("cbind", tuple(variable.plan for variable in inputs), ("",) * len(inputs)),
            tuple(
                f"{name}.{number}"
                for name in curve_names(smooth.name, smooth.has_by, inputs)
                for number in numbers
            ),
            inputs=tuple(inputs),
            smooth=smooth,
        )

    @property
    def stem(self) -> str:
        return ""

    @property
    def multipliers(self) -> tuple[Variable, ...]:
        return self.inputs[sum(margin.dimension for margin in self.smooth.margins) :]

    @cached_property
    def _sparse_margin(self) -> Cubic | None:
        margins = self.smooth.margins
        if len(margins) == 1 and isinstance(margin := margins[0], Cubic):
            return margin if len(margin.knots) <= margin.width + _SPARE_KNOTS else None
        return None

    @cached_property
    def _copies(self) -> int:
        return prod(len(one.levels or ()) for one in self.multipliers if has_levels(one))

    @property
    def extent(self) -> tuple[int, int]:
        if margin := self._sparse_margin:
            return self._copies * (len(margin.knots) + 1), 4
        return self._copies, self.smooth.penalties.shape[1] if self.smooth.margins else 1

    @property
    def is_sparse(self) -> bool:
        return self.extent[0] > 1

    def mixing(self, coding: Contrast) -> Entries:
        one = Entries.of(margin.mixing if (margin := self._sparse_margin) else np.eye(self.extent[1]))
        # The first level of an ordered `by` has no columns.
        kept = np.arange(len(self.suffixes) // one.shape[1])[:, None]
        return Entries(
            (one.rows + (kept + self._copies - len(kept)) * one.shape[0]).ravel(),
            (one.columns + kept * one.shape[1]).ravel(),
            np.tile(one.values, len(kept)),
            (prod(self.extent), len(self.suffixes)),
        )

    def located(self, source_of: Callable[[str], Encodable]) -> tuple[Ints | None, Floats | None]:
        sources, smooth = [source_of(one.label) for one in self.inputs], self.smooth
        cells, values, step = None, None, 1
        pairs = list(split_points(smooth.margins, sources))
        if sparse := self._sparse_margin:
            (cells, values), step = sparse.locate(pairs[0][1]), len(sparse.knots) + 1
        elif pairs:
            values = row_products([margin.columns(points) for margin, points in pairs])
            values = values if smooth.rotation is None else smooth.rotation.T @ values
        for variable, source in zip(
            self.multipliers, sources[len(sources) - len(self.multipliers) :], strict=True
        ):
            if has_levels(variable):
                codes: Ints = np.multiply(source, step, dtype=np.intp)
                cells = codes if cells is None else cells + codes
                step *= len(variable.levels or ())
            else:
                values = source.reshape(1, -1) * (1.0 if values is None else values)
        return cells, values


def curve_names(name: str, has_by: bool, inputs: Sequence[Variable]) -> list[str]:
    """mgcv's label for each curve. An ordered `by` has none for its first level: the rest are differences."""
    if not has_by:
        return [name]
    by = inputs[-1]
    levels = (by.levels or ())[by.ordered :] if has_levels(by) else ("",)
    return [f"{name}:{by.label}{level}" for level in levels]


class SmoothTerm(NamedTuple):
    """A row of the table of smooths: a smooth, or its curve for one level of `by`."""

    name: str
    variable: SmoothVariable
    columns: slice
    # The level of a factor `by`.
    level: str | None


def smooth_terms(design: Design) -> list[SmoothTerm]:
    found = []
    for (member, *_), start in zip(design.coded, design.bounds, strict=False):
        if isinstance(variable := member.variable, SmoothVariable):
            smooth, by = variable.smooth, variable.inputs[-1]
            names, width = curve_names(smooth.name, smooth.has_by, variable.inputs), smooth.penalties.shape[1]
            levels = (by.levels or ())[-len(names) :] if smooth.has_by and has_levels(by) else [None]
            for place, (name, level) in enumerate(zip(names, levels, strict=True)):
                columns = slice(start + place * width, start + (place + 1) * width)
                found.append(SmoothTerm(name, variable, columns, level))
    return found


class Penalties(NamedTuple):
    names: tuple[str, ...]
    # penalty × column of the model
    weights: Floats
    # NaN for those to be chosen.
    lams: Floats


def penalties_of(design: Design, *, select: bool) -> Penalties:
    """With `select`, a further penalty holds what a smooth's others leave free (Marra and Wood, 2011)."""
    names: list[str] = []
    rows, lams = [], []
    for name, variable, columns, _ in smooth_terms(design):
        weights, given = list(variable.smooth.penalties), variable.smooth.lams.tolist()
        if select and weights and (free := ~variable.smooth.penalties.any(axis=0)).any():
            weights, given = [*weights, free], [*given, np.nan]
        for number, weight in enumerate(weights, 1):
            names.append(free_name(name + str(number) * (len(weights) > 1), names))
            rows.append(np.zeros(design.width))
            rows[-1][columns] = weight
        lams += given
    return Penalties(tuple(names), np.array(rows).reshape(len(rows), design.width), np.array(lams))
