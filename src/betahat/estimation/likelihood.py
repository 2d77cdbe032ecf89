"""The objective of IRLS: a deviance and its derivatives from one pass over the rows, and any penalty."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from betahat.design.model import Model
from betahat.estimation.irls import Point, Tolerances
from betahat.estimation.least_squares import part
from betahat.estimation.response import Response
from betahat.families.family import Family
from betahat.linalg.basis import Basis
from betahat.linalg.block import Block, add_all
from betahat.support.arrays import Floats
from betahat.support.lazy import cached_property

Result = TypeVar("Result")

_NUMBERS_WHILE_FITTING = 50_000_000
_NUMBERS_AT_REST = 5_000_000


class WorkingRows:
    """A model's rows in the working columns of a basis, kept between passes as far as a budget allows.

    Fits to other responses, and to fewer columns, share them.
    """

    def __init__(self, model: Model, basis: Basis, *, keeps: bool = True) -> None:
        self._keeps = keeps and not model.is_streamed
        self.model = model
        self.basis = basis
        self._clear()

    def _clear(self) -> None:
        layout = self.basis.layout
        # Dense columns, but for a smooth's, are gathered again faster than fresh memory can be had for them.
        is_kept = self._keeps and (
            layout.parts
            or len(self.model.data) * layout.width <= _NUMBERS_AT_REST
            or any(variable.inputs for variable in self.model.design.variables.values())
        )
        # One large array gets huge pages, which many small ones would not. Unused pages cost nothing.
        rows = min(len(self.model.data), _NUMBERS_WHILE_FITTING // layout.numbers_per_row) if is_kept else 0
        self._store: tuple[dict[int, Block], Floats] = {}, np.empty((rows, layout.numbers_per_row))

    def block(self, rows: slice) -> Block:
        kept, memory = self._store
        block = kept.get(rows.start)
        if block is None:
            block = self.basis.convert(self.model.block(rows))
            if rows.stop <= len(memory):
                is_whole = len(block) == len(memory) and not self.is_large
                block = kept[rows.start] = block if is_whole else block.moved_to(memory[rows])
        return block

    @cached_property
    def only_block(self) -> Block | None:
        """For sums and products, if there are so few rows that they make one block."""
        if not self._keeps or self.is_large or len(chunks := self.model.chunks) > 1:
            return None
        return self.block(chunks[0]).dense_if_small() if self.basis.layout.parts else None

    @property
    def is_large(self) -> bool:
        return self._store[1].size > _NUMBERS_AT_REST

    def release(self) -> None:
        """Give back the memory, unless it is little."""
        if self.is_large:
            self._clear()

    def dot(self, coefficients: Floats) -> Floats:
        return self.model.by_row(lambda rows: self.block(rows).dot(coefficients))

    def quadratic(self, form: Sequence[Floats]) -> Floats:
        return self.model.by_row(lambda rows: self.block(rows).quadratic(form))

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkingRows, (self.model, self.basis)


@dataclass(frozen=True, eq=False)
class Likelihood:
    rows: WorkingRows
    response: Response
    # The gain that ends the search, as a share of the dispersion.
    tolerance: float = 1e-9
    # The weight of a logarithmic barrier that keeps eta off the family's edges.
    barrier: float = 0.0

    @cached_property
    def model(self) -> Model:
        return self.response.model

    @cached_property
    def family(self) -> Family:
        return self.response.family

    def with_barrier(self, weight: float, deviance: float) -> "Likelihood":
        return replace(self, barrier=weight * self.dispersion_near(deviance), tolerance=weight / 100)

    def on(self, part: Model) -> "Likelihood":
        """The likelihood of one part of the rows."""
        if part is self.model:
            return self
        return Likelihood(WorkingRows(part, self.rows.basis, keeps=False), self.response.on(part))

    def over(
        self, work: Callable[["Likelihood"], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return self.model.over(lambda part: work(self.on(part)), merge)

    def largest(self, rule: Callable[["Likelihood"], Floats]) -> float:
        return self.model.largest(lambda part: rule(self.on(part)))

    def from_working(self, coefficients: Floats) -> Floats:
        """The argument of `at` that comes nearest to these coefficients of the working columns."""
        return coefficients

    def eta(self, coefficients: Floats) -> Floats:
        offset = self.model.frame.offset
        return self.rows.dot(coefficients) + (0.0 if offset is None else offset)

    def at(self, coefficients: Floats, *, observed: bool) -> Point:
        barrier = self.barrier
        deviance, moments, least = (
            self.over(lambda rows: rows.sums(coefficients, observed, barrier), _merge)
            if self.model.is_streamed
            else self.sums(coefficients, observed, barrier)
        )
        gram = self.rows.basis.layout.compact_gram(moments) if moments else np.empty((1, 0))
        return Point(coefficients, deviance, gram[-1], gram, least)

    def sums(self, coefficients: Floats, observed: bool, barrier: float) -> "_Sums":
        family, offset = self.family, self.model.frame.offset
        every_y, every_weight = self.response.y, self.response.weights

        def work(rows: slice) -> _Sums:
            block = self.rows.block(rows) if (only := self.rows.only_block) is None else only
            y, weights = every_y[rows], part(every_weight, rows)
            eta = block.dot(coefficients)
            if offset is not None:
                eta += offset[rows]
            mean = family.link.mean(eta)
            deviance = family.deviance(y, weights, eta, mean)
            if not (deviance < np.inf and family.accepts(eta, mean.value)):
                return _INVALID
            score, information = family.derivatives(y, weights, eta, mean, observed=observed)
            for edge, inward in family.edges if barrier else ():
                weight, room = barrier * (family.escapes(y) == 0), inward * (eta - edge)
                deviance -= 2 * float(weight @ np.log(room))
                score, information = score + inward * weight / room, information + weight / room**2
            least = information.item(information.argmin()) if len(y) else np.inf
            return _Sums(deviance, block.moments(information, score, signed=least < 0), least)

        return self.model.fold(work, _merge)

    @cached_property
    def signal(self) -> float:
        return self.response.totals.signal

    @cached_property
    def unit(self) -> float:
        """For counts, a change in deviance that the lightest row would notice."""
        return min(self.response.totals.lightest, self.signal / max(len(self.model.data), 1))

    def dispersion_near(self, deviance: float) -> float:
        """A rough dispersion, as the unit in which changes of deviance are judged."""
        if not self.family.estimates_dispersion:
            return self.unit
        estimated = abs(deviance) / max(len(self.model.data), 1)
        return min(estimated, self.unit) if self.family.distribution.is_discrete else estimated

    def tolerances(self, deviance: float) -> Tolerances:
        size, stall = abs(deviance), 1e-22 * self.signal
        rounded = self.signal if self.family.distribution.is_discrete else (size * self.signal) ** 0.5
        return Tolerances(
            self.tolerance * self.dispersion_near(size), stall, 1e-13 * size + 1e-15 * rounded + stall
        )


@dataclass(frozen=True, eq=False)
class PenalisedLikelihood(Likelihood):
    """The deviance plus a penalty, in coordinates in which that is diagonal.

    There a huge penalty cannot swamp the rest. The working coefficients are `span` times the coordinates.
    """

    span: Floats = field(kw_only=True)
    ridge: Floats = field(kw_only=True)

    def from_working(self, coefficients: Floats) -> Floats:
        nearest = np.linalg.lstsq(self.span, coefficients)[0]
        # A huge penalty would make much of the rounding in a coordinate that should be zero.
        is_rounding = (self.ridge > 0) & (np.abs(nearest) <= 1e-9 * np.abs(nearest).max(initial=0.0))
        return np.where(is_rounding, 0.0, nearest)

    def at(self, coefficients: Floats, *, observed: bool) -> Point:
        point = super().at(self.span @ coefficients, observed=observed)
        if point.deviance == np.inf:
            return point._replace(coefficients=coefficients)
        score, information = point.score @ self.span, self.span.T @ np.asarray(point.information) @ self.span
        shrinkage, least = self.ridge * coefficients, point.least_row_information
        return Point(
            coefficients,
            point.deviance + float(shrinkage @ coefficients),
            score - shrinkage,
            information + np.diag(self.ridge),
            least,
            Point(coefficients, point.deviance, score, information, least),
        )


class _Sums(NamedTuple):
    deviance: float
    moments: list[Floats]
    least_information: float


_INVALID = _Sums(np.inf, [], 0.0)


def _merge(total: _Sums, more: _Sums) -> _Sums:
    if not (total.moments and more.moments):
        return _INVALID
    least = min(total.least_information, more.least_information)
    return _Sums(total.deviance + more.deviance, add_all(total.moments, more.moments), least)
