"""The groups whose effects are absorbed, and passes over the rows that fill or read tables by level."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from betahat.design.frame import Frame
from betahat.design.grouping import Grouping
from betahat.linalg.block import add_all
from betahat.linalg.kernels import add_to_cells, subtract_cells
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints, spans
from betahat.support.lazy import cached_property

THREADS_FROM_ROWS = 100_000
_LEAST_STRETCH = 250_000


def run_length(width: int) -> int:
    """So many rows stay in the cache."""
    return min(max(300_000 // width, 512), 32_768)


def summing_jobs(
    add: Callable[..., None], rows: int, shapes: Sequence[tuple[int, ...]]
) -> list[Callable[[], list[Floats]]]:
    """Jobs for threads. Each makes tables of zeros, and calls `add(run, *tables)` on its runs of rows.

    The first table is level × column, and a job has enough rows to pay for one.
    """
    levels, step = shapes[0][0], run_length(shapes[0][1])

    def job(stretch: slice) -> list[Floats]:
        tables: list[Floats] = list(map(np.zeros, shapes))
        for start in range(stretch.start, stretch.stop, step):
            add(slice(start, min(start + step, stretch.stop)), *tables)
        return tables

    return [partial(job, stretch) for stretch in parallel.runs(rows, max(_LEAST_STRETCH, 5 * levels))]


def summed(add: Callable[..., None], rows: int, *shapes: tuple[int, ...]) -> list[Floats]:
    """The totals of those jobs' tables."""
    return parallel.fold(operator.call, summing_jobs(add, rows, shapes), add_all)


@dataclass(frozen=True, eq=False)
class Groups:
    """The largest grouping comes first. A table by level runs through the levels of each in turn."""

    groupings: tuple[Grouping, ...]

    @staticmethod
    def of(groupings: Iterable[Grouping]) -> "Groups":
        return Groups(tuple(sorted(groupings, key=len, reverse=True)))

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.groupings))

    @cached_property
    def spans(self) -> list[slice]:
        return spans(self.sizes)

    def codes(self, frame: Frame, rows: slice = slice(None)) -> list[Ints]:
        return [grouping.codes(frame, rows) for grouping in self.groupings]

    def split(self, table: Floats) -> list[Floats]:
        return [table[span] for span in self.spans]

    def sums(self, codes: Sequence[Ints], values: Floats | None) -> Floats:
        """D' values."""
        pairs = list(zip(codes, self.sizes, strict=True))
        is_large = len(codes[0]) >= THREADS_FROM_ROWS
        return np.concatenate(
            parallel.each(lambda pair: np.bincount(pair[0], values, pair[1]), pairs, threaded=is_large)
        )

    def add_sums(self, table: Floats, codes: Sequence[Ints], amounts: Floats, columns: Floats) -> None:
        """Add D' (amounts × columns) to a table of level × column."""
        for its, x in zip(self.split(table), codes, strict=True):
            add_to_cells(its.reshape(-1), x, amounts, columns)

    def subtract(self, columns: Floats, codes: Sequence[Ints], table: Floats) -> None:
        """Take D table from the columns, in place."""
        for its, x in zip(self.split(table), codes, strict=True):
            subtract_cells(columns, its.reshape(-1), x)

    def less(self, values: Floats, codes: Sequence[Ints], effects: Floats) -> Floats:
        """values - D effects, in place."""
        self.subtract(values[None], codes, effects)
        return values
