"""The groups whose effects are absorbed, and the rows that those effects would fit perfectly."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from betahat.design.frame import Frame, leave_out, require_some_rows
from betahat.design.grouping import Grouping
from betahat.design.model import Model
from betahat.estimation.response import Response
from betahat.linalg.kernels import add_to_cells, subtract_cells
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints, Mask
from betahat.support.lazy import cached_property

_THREADS_FROM_ROWS = 100_000
_LEAST_STRETCH = 250_000
_PASSES_BEFORE_UNRAVELLING = 3
PERFECT = "an absorbed effect that fits them perfectly"


@dataclass(frozen=True, eq=False)
class Groups:
    """The largest grouping comes first. A table by level runs through the levels of each in turn."""

    groupings: tuple[Grouping, ...]

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.groupings))

    def codes(self, frame: Frame, rows: slice = slice(None)) -> list[Ints]:
        return [grouping.codes(frame, rows) for grouping in self.groupings]

    def split(self, table: Floats) -> list[Floats]:
        return [table[start:stop] for start, stop in pairwise(accumulate(self.sizes, initial=0))]

    def sums(self, codes: Sequence[Ints], values: Floats | None) -> Floats:
        """D' values."""
        pairs = list(zip(codes, self.sizes, strict=True))
        is_large = len(codes[0]) >= _THREADS_FROM_ROWS
        return np.concatenate(
            parallel.each(lambda pair: np.bincount(pair[0], values, pair[1]), pairs, threaded=is_large)
        )

    def stretches(self, rows: int) -> list[slice]:
        """Runs of rows for threads, each long enough to pay for its own table by level."""
        return parallel.runs(rows, max(_LEAST_STRETCH, 5 * sum(self.sizes)))

    def add_sums(self, table: Floats, codes: Sequence[Ints], amounts: Floats, columns: Floats) -> None:
        """Add D' (amounts × columns) to a table of level × column."""
        for its, x in zip(self.split(table), codes, strict=True):
            add_to_cells(its.reshape(-1), x, amounts, columns)

    def subtract(self, columns: Floats, codes: Sequence[Ints], table: Floats) -> None:
        """Take D table from the columns, in place."""
        for its, x in zip(self.split(table), codes, strict=True):
            subtract_cells(columns, its.reshape(-1), x)

    def spread(self, codes: Sequence[Ints], table: Floats) -> Floats:
        """D table."""
        first, *others = (its.take(x, axis=0) for its, x in zip(self.split(table), codes, strict=True))
        for more in others:
            first += more
        return first


def learn_groups(response: Response) -> tuple[Groups, Response]:
    """The groups, and the response in the rows that tell anything of the coefficients.

    A level with one row, or whose responses all lie at one end of their range, is fitted perfectly. Leaving
    its rows out can make other levels so (Correia, 2015).
    """
    model = response.model
    is_large = not model.is_streamed and len(model.data) >= _THREADS_FROM_ROWS
    learned = parallel.each(
        lambda term: Grouping.learn(model, term, "^"), model.design.terms.absorbed, threaded=is_large
    )
    groups = Groups(tuple(sorted(learned, key=len, reverse=True)))
    if not learned:
        return groups, response

    def tally(lost: Mask, newly: Mask | None, part: Model) -> Floats:
        """By level, the rows and the sum of their ways of escape: of all, or of those `newly` lost."""
        codes, family = groups.codes(part.frame), response.family
        ways = family.escapes(response.on(part).y) if family.distribution.has_mass_at_ends else None
        if newly is not None:
            rows = np.flatnonzero(_touches(groups, codes, newly))
            rows = rows[~_touches(groups, [x[rows] for x in codes], lost)]
            codes, ways = [x[rows] for x in codes], None if ways is None else ways[rows]
        counts = groups.sums(codes, None)
        return np.array([counts, 0 * counts if ways is None else groups.sums(codes, ways)])

    lost = np.zeros(sum(groups.sizes), dtype=bool)
    counts = model.over(partial(tally, lost, None), operator.add)
    passes = 0
    while (newly := (counts[0] > 0) & ((counts[0] == 1) | (np.abs(counts[1]) == counts[0]))).any():
        if (passes := passes + 1) > _PASSES_BEFORE_UNRAVELLING:
            newly |= _unravelled(model, groups, lost, counts[0])
        counts = counts - model.over(partial(tally, lost, newly), operator.add)
        lost = lost | newly
    if not lost.any():
        return groups, response
    model = model.changed(partial(_without, groups, lost))
    require_some_rows(model.counts)
    kept = (
        grouping.only(its > 0)
        for grouping, its in zip(groups.groupings, groups.split(counts[0]), strict=True)
    )
    return Groups(tuple(sorted(kept, key=len, reverse=True))), response.on(model)


def _unravelled(model: Model, groups: Groups, lost: Mask, counts: Floats) -> Mask:
    """The levels that have one row, or come to have as such rows go. A chain of them takes just one pass.

    It sums the codes of each level's rows. Once a level has one row left, those sums are that row's codes.
    """
    starts = list(accumulate(groups.sizes, initial=0))

    def work(part: Model) -> Floats:
        codes = groups.codes(part.frame)
        is_left = ~_touches(groups, codes, lost)
        return np.array(
            [
                groups.sums(codes, np.where(is_left, x + float(start), 0.0))
                for x, start in zip(codes, starts, strict=False)
            ]
        )

    sums, left = model.over(work, operator.add).astype(np.int64).tolist(), counts.astype(np.int64).tolist()
    lone = np.flatnonzero(counts == 1).tolist()
    for level in lone:  # The list grows meanwhile.
        row = [its[level] for its in sums] if left[level] else []
        for member in row:
            left[member] -= 1
            for its, code in zip(sums, row, strict=True):
                its[member] -= code
            if left[member] == 1:
                lone.append(member)
    return np.bincount(lone, minlength=len(lost)) > 0


def _touches(groups: Groups, codes: Sequence[Ints], levels: Mask) -> Mask:
    touches = np.zeros(len(codes[0]), dtype=bool)
    for its, x in zip(groups.split(levels), codes, strict=True):  # type: ignore[arg-type]
        if its.any():
            touches |= its.take(x)
    return touches


def _without(groups: Groups, lost: Mask, part: Model) -> Frame:
    return leave_out(part.frame, _touches(groups, groups.codes(part.frame), lost), PERFECT)
