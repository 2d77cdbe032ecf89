"""Learning the groups, without the rows that their effects would fit perfectly."""

import operator
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from betahat.design.frame import Frame, leave_out, require_some_rows
from betahat.design.grouping import Grouping
from betahat.design.model import Model
from betahat.errors import DataError
from betahat.estimation.panel.groups import THREADS_FROM_ROWS, Groups
from betahat.estimation.response import Response
from betahat.linalg.pairs import pair_counts
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints, Mask

_PASSES_BEFORE_UNRAVELLING = 3
# With so many rows for each level, a sample links most of the levels that all the rows do.
_SAMPLED_PER_LEVEL = 3
_PERFECT = "an absorbed effect that fits them perfectly"


def learn_groups(response: Response) -> tuple[Groups, Response]:
    """The groups, and the response in the rows that tell anything of the coefficients."""
    model = response.model
    learn = partial(Grouping.learn, model, joint="^")
    groups = Groups.of(parallel.each(learn, model.design.terms.absorbed, threaded=_is_large(model)))
    while groups.sizes:
        groups, response = _without_perfect_levels(groups, response)
        if (rows := _separated(groups, response)) is None:
            break
        response = response.on(response.model.with_frame(leave_out(response.model.frame, rows, _PERFECT)))
    return groups, response


def _is_large(model: Model) -> bool:
    return not model.is_streamed and len(model.data) >= THREADS_FROM_ROWS


def _without_perfect_levels(groups: Groups, response: Response) -> tuple[Groups, Response]:
    """A level with one row, or whose responses all lie at one end of their range, is fitted perfectly.

    Leaving its rows out can make other levels so (Correia, 2015).
    """
    model = response.model
    require_some_rows(model.counts)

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
    if counts[0].all():
        return groups, response
    model = model.changed(partial(_without, groups, lost))
    if not len(model.data):
        raise DataError(
            "No rows are left: each is alone in its level of an absorbed effect, or is fitted exactly by it. "
            "After the bar, name columns of groups. For an instrument z of x, write y ~ 1 | x ~ z."
        )
    groups = Groups.of(map(Grouping.only, groups.groupings, (its > 0 for its in groups.split(counts[0]))))
    if _is_large(model):  # Each of these is kept once it is found.
        jobs: list[Any] = [lambda: model.counts, partial(groups.codes, model.frame)]
        parallel.each(operator.call, jobs)
    return groups, response.on(model)


def _unravelled(model: Model, groups: Groups, lost: Mask, counts: Floats) -> Mask:
    """The levels that have one row, or come to have as such rows go. A chain of them takes just one pass.

    It sums the codes of each level's rows. Once a level has one row left, those sums are that row's codes.
    """

    def work(part: Model) -> Floats:
        codes = groups.codes(part.frame)
        is_left = ~_touches(groups, codes, lost)
        levels = (x + float(span.start) for x, span in zip(codes, groups.spans, strict=True))
        return np.array([groups.sums(codes, x * is_left) for x in levels])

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
    return leave_out(part.frame, _touches(groups, groups.codes(part.frame), lost), _PERFECT)


def _separated(groups: Groups, response: Response) -> Mask | None:
    """The rows that the effects of some two groupings together fit perfectly, by running off to infinity.

    Write a direction of the effects as a[g] - b[h]. It does no harm to a row that cannot escape if a = b,
    and to one that can if a >= b or a <= b. Let each such inequality be an arc between two levels. All can be
    strict but those on a cycle. So a row is separated if its levels are not strongly connected.
    """
    family = response.family
    if not (family.distribution.has_mass_at_ends and len(groups.sizes) > 1):
        return None
    ways, factors = (
        family.escapes(response.y),
        zip(groups.codes(response.model.frame), groups.sizes, strict=True),
    )
    separated = np.zeros(len(ways), dtype=bool)
    for (ones, first), (others, second) in combinations(factors, 2):
        step = max(len(ways) // (_SAMPLED_PER_LEVEL * (first + second)), 1)
        # Once a sample's sets are merged, few rows are left that join two.
        sets = _strong_sets(ones[::step], first + others[::step], ways[::step], first + second)
        rows = np.flatnonzero(sets[:first].take(ones) != sets[first:].take(others))
        if step > 1 and len(rows):
            tails, heads = sets[ones[rows]], sets[first + others[rows]]
            sets = _strong_sets(tails, heads, ways[rows], len(sets))
            rows = rows[sets[tails] != sets[heads]]
        separated[rows] = True
    return separated if separated.any() else None


def _strong_sets(ones: Ints, others: Ints, ways: Floats, count: int) -> Ints:
    from scipy.sparse.csgraph import connected_components

    there, back = ways >= 0, ways <= 0
    arcs = np.append(ones[there], others[back]), np.append(others[there], ones[back])
    return np.asarray(connected_components(pair_counts(arcs, (count, count))[0], connection="strong")[1])
