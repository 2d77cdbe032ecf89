"""The model frame: the rows that a model uses, and its variables' values in them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from betahat.data.alignment import index_of, require_same_order
from betahat.data.columns import Column
from betahat.data.factor import Factor, coded_numbers
from betahat.data.table import Table
from betahat.design.expressions.plan import Plan
from betahat.design.expressions.values import Value, take
from betahat.design.variables import Encodable
from betahat.errors import BetahatError, DataError
from betahat.support.arrays import Array, Floats, Ints, Mask, Rows
from betahat.support.lazy import cached_property
from betahat.support.text import count

Result = TypeVar("Result")


class ResponsePlan(NamedTuple):
    """How to compute the response of new rows."""

    plan: Plan
    # For a factor, those of the rows used.
    levels: tuple[str, ...] | None
    is_logical: bool


@dataclass(frozen=True)
class RowCounts:
    """What is known of a model's rows without them."""

    rows: int
    # How many rows were left out for each reason.
    left_out: Mapping[str, int]
    is_weighted: bool
    # With several cluster variables, the fewest that any has.
    clusters: int | None
    # The variables of a matrix that have one value throughout.
    constants: tuple[str, ...] = ()
    # Only in a loaded model.
    response: ResponsePlan | None = None

    def __len__(self) -> int:
        return self.rows

    def __str__(self) -> str:
        left_out = "".join(f"; {rows:,} left out for {reason}" for reason, rows in self.left_out.items())
        return f"{count(self.rows, 'row')} used{left_out}"

    @property
    def counts(self) -> "RowCounts":
        return self

    def is_constant(self, label: str) -> bool:
        return label in self.constants


@dataclass(frozen=True, eq=False)
class Frame:
    """`sources` cover all the table's rows, and `rows` picks those in use. The rest are picked already."""

    table: Table
    sources: Mapping[str, Encodable]
    rows: Ints | None
    offset: Floats | None = None
    response: Value | None = None
    weights: Floats | None = None
    # A tuple holds two or more cluster variables.
    cluster: Column | tuple[Column, ...] | None = None
    # How many rows were left out for each reason.
    left_out: Mapping[str, int] = field(default_factory=dict)
    # How the response was computed, for rows that are to be scored.
    response_plan: Plan | None = None
    # Whether a bootstrap drew these rows, which the model's inputs then no longer describe.
    is_resample: bool = False
    # What orders the rows for a HAC covariance.
    time: Column | None = None

    def __len__(self) -> int:
        return self.table.height if self.rows is None else len(self.rows)

    @cached_property
    def counts(self) -> RowCounts:
        clusters = None if self.cluster is None else min(len(keys) for keys, _ in self.clusterings)
        return RowCounts(len(self), self.left_out, self.weights is not None, clusters)

    @cached_property
    def clusterings(self) -> list[tuple[Array, Ints]]:
        """For each cluster variable, its distinct numbers or labels, and each row's place among them."""
        return [_coded(column) for column in each_of(self.cluster)]

    @property
    def clusters(self) -> tuple[Array, Ints]:
        """The only clustering, for work that takes clusters to be independent of each other."""
        if len(self.clusterings) > 1:
            raise BetahatError(
                "This resamples or leaves out whole clusters, but with several cluster variables no group of "
                "rows is independent of the rest. Use a fit with one cluster variable."
            )
        return self.clusterings[0]

    def fold(self, work: Callable[["Frame"], Result], _merge: Callable[[Result, Result], Result]) -> Result:
        """As a stream's, with a single part."""
        return work(self)

    def is_constant(self, label: str) -> bool:
        x = self.sources[label][..., self.in_table(slice(None))].reshape(-1)
        return bool(x[0] == x[-1] != 0 and (x == x[0]).all())

    @property
    def full_offset(self) -> Floats:
        return np.zeros(len(self)) if self.offset is None else self.offset

    def plus_offset(self, values: Floats, rows: slice = slice(None)) -> Floats:
        return values if self.offset is None else values + self.offset[rows]

    @property
    def mask(self) -> Mask | None:
        """Which of the table's rows are in use, or None for all."""
        return None if self.rows is None else np.bincount(self.rows, minlength=self.table.height) > 0

    def in_table(self, rows: Rows) -> Rows:
        return rows if self.rows is None else self.rows[rows]

    def position(self, row: int) -> int:
        return row if self.rows is None else int(self.rows[row])

    def require_same_order(self, name: str, values: Any) -> None:
        """For an argument that has a value for each row in use, or for each of the table's."""
        if (index := self.table.index) is not None and index_of(values) is not None:
            is_for_used = self.rows is not None and len(values) == len(self)
            require_same_order({name: values}, index[self.rows] if is_for_used else index)

    def scatter(self, values: Floats) -> Floats:
        """Spread values of the rows in use over all the table's rows, with NaN between."""
        if self.rows is None:
            return values
        spread = np.full((*values.shape[:-1], self.table.height), np.nan)
        spread[..., self.rows] = values
        return spread

    def subset(self, rows: Ints) -> "Frame":
        return replace(
            self,
            rows=rows if self.rows is None else self.rows[rows],
            **{
                name: _taken(getattr(self, name), rows)
                for name in ("offset", "response", "weights", "cluster", "time")
            },
        )


def _taken(values: Any, rows: Ints) -> Any:
    if type(values) is tuple:
        return tuple(take(one, rows) for one in values)
    return None if values is None else take(values, rows)


def each_of(given: Any) -> tuple[Any, ...]:
    """The members of an argument such as `cluster`, which is None, one value or a tuple of them."""
    return given if isinstance(given, tuple) else () if given is None else (given,)


def _coded(column: Column) -> tuple[Array, Ints]:
    if not isinstance(column, Factor):
        return coded_numbers(column)
    used, codes = coded_numbers(column.codes)
    return np.array(column.levels, dtype=object)[used], codes


def leave_out(frame: Frame, rows: Mask, reason: str) -> Frame:
    if not rows.any():
        return frame
    left_out = {**frame.left_out, reason: frame.left_out.get(reason, 0) + int(rows.sum())}
    return replace(frame.subset(np.flatnonzero(~rows)), left_out=left_out)


def require_some_rows(counts: RowCounts) -> None:
    if not counts.rows:
        reasons = " and ".join(counts.left_out)
        raise DataError(
            f"No rows are left once those with {reasons} are left out."
            if reasons
            else "The data has no rows."
        )
