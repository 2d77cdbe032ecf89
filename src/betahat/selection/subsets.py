"""Best subsets: from a formula to the units that the searches take."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import combinations, compress, pairwise
from math import comb
from typing import Any

import numpy as np

from betahat.design.labels import matching
from betahat.design.model import Model
from betahat.design.preparing import prepare
from betahat.errors import (
    BetahatError,
    choose,
    did_you_mean,
    listing,
    setting,
    spelled,
    warn,
    whole_number,
    worded,
)
from betahat.estimation.least_squares import compressed
from betahat.linalg.projection import Groups
from betahat.linalg.triangle import Triangle
from betahat.selection.subsets_result import Subset, Subsets, Unit
from betahat.solvers.subsets import by_projection
from betahat.solvers.subsets.best import BestSubsets, record
from betahat.solvers.subsets.branch_and_bound import branch_and_bound
from betahat.support import progress as progress_bar
from betahat.support.arrays import Floats, Mask
from betahat.support.calls import public

MAX_PREDICTORS = 50_000
MAX_NBEST = 1_000
# Past these an exhaustive search would take days.
MAX_ENUMERATED = 10**12
MAX_BRANCHED = 300
# Branch and bound branches on each aliased column in turn, at a cost that multiplies.
_MOST_ALIASED = 6
_ENUMERATE_FROM_UNITS = 40
_ENUMERATE_WITHIN_SECONDS = 20.0

Search = Callable[[Groups, BestSubsets, Callable[[int], None]], None]


@public
def regsubsets(
    formula: Any,
    data: Any,
    *,
    max_size: int | None = None,
    nbest: int = 1,
    force_in: str | Iterable[str] = (),
    method: str = "exhaustive",
    unit: str = "column",
    weights: Any = None,
    subset: Any = None,
    contrasts: Mapping[str, str] | None = None,
    env: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Subsets:
    """For each size, find the subsets of predictors with the least residual sum of squares.

    Args:
        formula: The largest model. Or a matrix X, which gets an intercept unless it has a constant column.
        data: A table or a file's path; with a matrix, the response.
        max_size: The largest size, counting those in `force_in`. The default is all.
        nbest: How many subsets to keep of each size.
        force_in: The names of terms or columns that every subset must have.
        method: "exhaustive", which is exact, or "forward" or "backward", which may miss the best.
        unit: What enters or leaves at once, and what a size counts: a "column" or a whole "term".
        weights: A column, an expression or an array of weights.
        subset: As in `lm`.
        contrasts: The coding of each factor, by name.
        env: Values and functions for names in the formula that are not columns.
        progress: Whether a long call shows a bar.

    Returns:
        The subsets, with `tidy()` for their figures, and `best()` and `fit(size)` for their linear models.

    >>> found = bh.regsubsets("Life.Exp ~ Murder + Frost + Area", bh.datasets.load("states"))
    >>> found.tidy()["terms"].to_list()
    ['Murder', 'Murder + Frost', 'Murder + Frost + Area']
    """
    choose("method", method, ("exhaustive", "forward", "backward"))
    choose("unit", unit, ("column", "term"))
    if (nbest := whole_number("nbest", nbest)) > MAX_NBEST:
        raise BetahatError(f"nbest may be {MAX_NBEST:,} at most.")
    force_in = () if force_in is None else force_in
    names = [force_in] if isinstance(force_in, str) or not isinstance(force_in, Iterable) else list(force_in)
    if not all(isinstance(name, str) for name in names):
        raise BetahatError(f"force_in must be the names of terms or columns; got {force_in!r}.")
    with progress_bar.task("regsubsets", progress) as task:
        model = prepare(
            formula,
            data,
            weights,
            subset,
            contrasts=contrasts,
            env=env,
            most_columns=MAX_PREDICTORS,
            streams=True,
        )
        if model.matrix_names and not len(model.constant_columns):  # As in R's leaps.
            model = model.recoded(replace(model.design.terms, intercept=True))
        forced, free = _split(model, unit, names)
        most = len(forced) + len(free) if max_size is None else whole_number("max_size", max_size)
        if most < len(forced):
            raise BetahatError(f"max_size is {most}, but force_in alone has {len(forced)} {unit}s.")
        whole = compressed(model)
        with model.solving():
            return _search(model, whole, forced, free, most - len(forced), nbest, method, task)


def _split(model: Model, unit: str, force_in: list[str]) -> tuple[list[Unit], list[Unit]]:
    """The forced units and the free ones."""
    design = model.design
    terms = [
        Unit(label, np.arange(*span))
        for label, span in zip(design.terms.labels, pairwise(design.bounds), strict=True)
    ]
    columns = [Unit(design.names[j], np.array([j])) for j in range(design.bounds[0], design.width)]
    constant = model.constant_columns.tolist()
    units = [one for one in (terms if unit == "term" else columns) if one.columns[0] not in constant]
    if not units:
        raise BetahatError("The formula has no predictors to choose among.")
    named = {one.label: one.columns for one in (*columns, *terms)} if force_in else {}
    chosen = np.zeros(design.width, dtype=bool)
    for name in force_in:
        label = matching(name, named)
        if label not in named:
            hint = did_you_mean(str(name), named) or f" Its terms are: {listing(design.terms.labels)}."
            raise BetahatError(f"force_in names {name!r}, which is not in the model.{hint}")
        chosen[named[label]] = True
    is_forced = [bool(force_in) and bool(chosen[one.columns].any()) for one in units]
    return [*compress(units, is_forced)], [*compress(units, np.logical_not(is_forced))]


def _search(
    model: Model,
    whole: Triangle,
    forced: list[Unit],
    free: list[Unit],
    most: int,
    nbest: int,
    method: str,
    task: progress_bar.Task,
) -> Subsets:
    rows, constant = len(model.data), model.constant_columns
    null = whole.select(constant).rss
    # The search sees only what the intercept and the forced units leave unexplained.
    given = whole.groups([np.concatenate([constant, *(one.columns for one in forced)])])
    held = given.directions(0)
    units = whole.groups([one.columns for one in free]).after(held)
    is_wide = model.design.width >= rows
    rank = rows if is_wide else whole.rank
    if is_wide and method == "backward":
        raise BetahatError(
            f"Backward search starts from all {model.design.width:,} columns, "
            f"which {rows:,} rows cannot fit. "
            'Use method="forward", or an exhaustive search with max_size.'
        )
    if is_wide or not whole.kept.all():
        aliased = ~whole.kept if not is_wide else np.zeros(model.design.width, dtype=bool)
        units, free = _without_repeats(model, units, free, aliased)

    # Each subset keeps a degree of freedom for error.
    most = max(min(most, len(free), rank - len(held), rows - 1 - len(held)), 0)
    by_columns = method == "exhaustive" and not units.are_single
    best = BestSubsets.empty(len(free), most, nbest, len(units.vectors) if by_columns else None)
    record(best, float(units.target @ units.target), np.zeros(len(free), dtype=bool), 0, 0)
    visited = 0

    def report(more: int) -> None:
        nonlocal visited
        visited += more
        task.show(visited, None)

    if most:
        greedy: dict[str, Search] = {"forward": by_projection.forward, "backward": by_projection.backward}
        aliased_count = len(units.vectors) - (rank - len(held))
        search = greedy.get(method) or _exact_search(units, most, is_wide or aliased_count > _MOST_ALIASED)
        search(units, best, report)

    def subsets(part: slice) -> tuple[Subset, ...]:
        return tuple(
            Subset(tuple(sorted(chosen) if forced else chosen), rss, len(held) + columns)
            for rss, members, columns in best.entries(part)
            if (chosen := [*forced, *compress(free, members)])
        )

    by_size, by_width = subsets(slice(most + 1)), subsets(slice(most + 1, None))
    variance = np.nan if is_wide else max(whole.rss, whole.rounding) / (rows - rank)
    return Subsets(model, method, by_size, by_width, null, variance, whole.rounding)


def _exact_search(units: Groups, most: int, lacks_bounds: bool) -> Search:
    """Branch and bound, or trying every subset where that is quick or aliasing leaves no useful bounds."""
    is_quick = by_projection.enumeration_seconds(units, most) < _ENUMERATE_WITHIN_SECONDS
    is_small_share = len(units) >= _ENUMERATE_FROM_UNITS and is_quick
    if not (lacks_bounds or is_small_share or len(units) > MAX_BRANCHED):
        return branch_and_bound
    if comb(len(units), min(most, len(units) // 2)) > MAX_ENUMERATED:
        reach = next(size for size in range(most) if comb(len(units), size + 1) > MAX_ENUMERATED)
        raise BetahatError(
            f"With {len(units):,} predictors{', many of them aliased in these rows,' * lacks_bounds} "
            f"every subset must be tried, and there are over {MAX_ENUMERATED:.0e}. "
            f"Set {spelled('max_size')} so that at most {reach} are chosen, "
            f"or use {setting('method', worded('forward', 'lasso'))}."
        )
    return by_projection.every_subset


def _without_repeats(
    model: Model, units: Groups, free: list[Unit], aliased: Mask
) -> tuple[Groups, list[Unit]]:
    """Leave out the columns that could add nothing new: constants, and multiples of an earlier column.

    Any other aliased column stays, because it may do alone what takes several of the others.
    """
    singles = np.flatnonzero(np.diff(units.bounds) == 1)
    vectors, tolerance = units.vectors[units.bounds[singles]], units.tolerance[units.bounds[singles]]
    norms = np.linalg.norm(vectors, axis=1)
    is_repeat = norms <= tolerance
    vectors = vectors / np.where(is_repeat, np.inf, norms)[:, None]
    # Multiples have the same size along any direction, so sorting by one brings them together.
    keys: Floats = np.abs(vectors @ np.random.default_rng(0).normal(size=vectors.shape[1]))
    order = np.argsort(keys)
    for run in np.split(order, np.flatnonzero(np.diff(keys[order]) > 1e-8) + 1):
        for first, later in combinations(sorted(run[~is_repeat[run]]), 2):
            if not (is_repeat[first] or is_repeat[later]):
                apart = vectors[later] - (vectors[later] @ vectors[first]) * vectors[first]
                is_repeat[later] = np.linalg.norm(apart) * norms[later] <= tolerance[later]
    kept = np.setdiff1d(np.arange(len(free)), singles[is_repeat])
    repeats = [free[k].label for k in singles[is_repeat]]
    if repeats:
        warn(
            f"Left out of the search, being constant or a multiple of an earlier column: {listing(repeats)}."
        )
    if others := [name for name in model.design.named(aliased) if name not in repeats]:
        warn(f"These columns are aliased with earlier ones, so no subset has them all: {listing(others)}.")
    return units.only(kept), [free[k] for k in kept]
