"""The groups whose effects are absorbed, and the rows that those effects would fit perfectly."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from betahat.design.frame import Frame, leave_out, require_some_rows
from betahat.design.grouping import Grouping
from betahat.design.model import Model
from betahat.estimation.response import Response
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints, Mask
from betahat.support.lazy import cached_property

_THREADS_FROM_ROWS = 100_000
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
        return np.split(table, np.cumsum(self.sizes))[:-1]

    def sums(self, codes: Sequence[Ints], values: Floats | None) -> Floats:
        """D' values."""
        return np.concatenate(
            [np.bincount(x, values, size) for x, size in zip(codes, self.sizes, strict=True)]
        )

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
    while (newly := (counts[0] > 0) & ((counts[0] == 1) | (np.abs(counts[1]) == counts[0]))).any():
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


def _touches(groups: Groups, codes: Sequence[Ints], levels: Mask) -> Mask:
    return np.asarray(groups.spread(codes, levels))  # type: ignore[arg-type]


def _without(groups: Groups, lost: Mask, part: Model) -> Frame:
    return leave_out(part.frame, _touches(groups, groups.codes(part.frame), lost), PERFECT)
