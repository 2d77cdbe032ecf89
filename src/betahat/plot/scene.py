"""What the figure of an effect shows: the rows of its fits, how they are split, and what is held."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.data.clock import Clock
from betahat.data.columns import joined
from betahat.data.factor import Factor
from betahat.errors import BetahatError, listing
from betahat.inference.predictors import check_predictors, factor_columns
from betahat.models.fit import Fit
from betahat.plot import canvas, facets, rates, reading, slices
from betahat.plot.facets import Cell, Facets, Split
from betahat.support.arrays import Floats, Mask
from betahat.support.lazy import cached_property


@dataclass(frozen=True)
class Scene:
    """What the panels of one effect share. The rows are those of each fit in turn."""

    fits: Mapping[str, Fit]
    # The predictor along the x axis, and each row's value of it or the position of its level.
    name: str
    x: Floats
    levels: Split | None
    is_log: bool
    response: slices.Response
    # The values at which the other predictors are held.
    held: Mapping[str, Any]
    facets: Facets
    clock: Clock | None
    # Which rows belong to each fit. A fit whose data lacks the scene's columns has no entry.
    rows: Mapping[str, Mask]
    # Which rows are drawn as data.
    shown: Mask
    # The range of every curve, if it is not that of the curve's rows.
    span: tuple[float, float] | None = None
    # For a response of categories, the levels drawn. It is one of the facets, and its settings are places.
    outcomes: Split | None = None

    @property
    def weights(self) -> Floats:
        return np.concatenate([self.fits[key].rows.response.full_weights for key in self.rows])

    def outcome(self, cell: Cell) -> int | None:
        return cell.settings[self.outcomes.name] if self.outcomes else None

    def settings(self, cell: Cell) -> dict[str, Any]:
        """The values of the predictors in a cell."""
        outcome = self.outcomes.name if self.outcomes else None
        return {name: value for name, value in {**self.held, **cell.settings}.items() if name != outcome}

    def cells(self) -> list[Cell]:
        cells = self.facets.cells(len(self.x))
        if not self.outcomes:
            return cells
        # Every row counts toward each outcome's share, and the first outcome's cell holds them all.
        first: dict[tuple[Any, ...], Cell] = {}
        return [
            cell._replace(rows=first.setdefault(tuple(self.settings(cell).values()), cell).rows)
            for cell in cells
        ]

    @cached_property
    def colours(self) -> list[str]:
        if self.outcomes and self.facets.by is self.outcomes:
            fit = next(iter(self.fits.values()))
            colours = canvas.colours(len(self.outcomes.labels), is_ordered=fit.family_instance.is_ordered)
            # If all the levels are drawn, each keeps its colour in whatever order they were named.
            is_whole = len(colours) == len(fit.levels)
            return [colours[place] for place in self.outcomes.settings] if is_whole else colours
        return canvas.colours(self.facets.colour_count if self.facets.by else len(self.fits))

    def lacks_level(self, key: str, cell: Cell) -> bool:
        """Whether the cell is at a level that only other fits have seen, where this one cannot predict."""
        if len(self.fits) == 1 or (rows := self.rows.get(key)) is None:
            return False
        return any(
            _has_levels(self.fits[key], split)
            and not (split.codes[rows] == split.settings.index(cell.settings[split.name])).any()
            for split in self.facets.every
        )


def _has_levels(fit: Fit, split: Split) -> bool:
    is_factor = not isinstance(split.settings[0], float) or split.name in factor_columns(fit)
    return is_factor and split.name in fit.predictors


def _pooled(
    fits: Mapping[str, Fit], names: Sequence[str]
) -> tuple[dict[str, Floats | Factor], dict[str, Mask]]:
    """The columns of the fits that have them all, end to end, and each such fit's rows there."""
    lead, *others = fits
    parts = {lead: [reading.axis_values(fits[lead], name) for name in names]}
    for key in (key for key in others if all(name in fits[key].rows.frame.table for name in names)):
        found = [reading.values_of(fits[key], name) for name in names]
        if all(
            isinstance(a, Factor) == isinstance(b, Factor) for a, b in zip(found, parts[lead], strict=True)
        ):
            parts[key] = found
    source = np.repeat(np.arange(len(parts)), [len(found[0]) for found in parts.values()])
    columns = {name: joined([found[k] for found in parts.values()]) for k, name in enumerate(names)}
    return columns, {key: source == k for k, key in enumerate(parts)}


def _without_repeats(x: Floats, y: Floats, rows: Sequence[Mask]) -> Mask:
    """The rows to draw: those of the largest fit, and of each other fit that has further points."""
    largest, *others = sorted(rows, key=lambda mask: -mask.sum())
    if not others:
        return largest
    # Each point is packed into one integer, as two float32s: undoing a logarithm changes the last digits.
    across = np.nan_to_num(x)
    points = (np.column_stack([across - across.min(), y]) + 0.0).astype(np.float32).view(np.uint64)[:, 0]
    shown = largest
    for mask in others:
        known, wanted = np.sort(points[shown]), np.sort(points[mask])
        if (known[known.searchsorted(wanted).clip(max=len(known) - 1)] != wanted).any():
            shown = shown | mask
    return shown


def _responses(fits: Sequence[Fit], varied: Sequence[str], held: Mapping[str, Any]) -> list[slices.Response]:
    """Rates, unless an exposure varies or the fits' offsets differ. `held` is what the user holds."""
    responses = [slices.response_of(fit) for fit in fits]
    if len(names := dict.fromkeys(response.name for response in responses)) > 1:
        raise BetahatError(f"The fits have different responses, {listing(names)}. Draw each by itself.")
    exposures = rates.exposures(fits[0])
    offsets = {fit.model.design.terms.offsets if rates.has_rate(fit) else () for fit in fits}
    if len(offsets) > 1 or offsets == {()} or any(name in varied for name in exposures):
        return responses
    exposure = {name: held[name] for name in exposures if name in held}
    found = [slices.response_of(fit, as_rate=True, exposure=exposure) for fit in fits]
    return found if len({response.name for response in found}) == 1 else responses


def _outcomes(fit: Fit, name: str, chosen: Any, rows: int) -> Split:
    levels = facets.split(name, Factor(np.arange(len(fit.levels)), fit.levels, "factor"), chosen).labels
    if len(levels) > facets.MOST_COLOURS:
        raise BetahatError(
            f"{name} has {len(levels)} levels, too many to tell apart. Choose up to {facets.MOST_COLOURS}, "
            f'as in plot.effect(..., at={{"{name}": {list(levels[:2])}}}).'
        )
    return Split(name, [fit.levels.index(level) for level in levels], levels, np.zeros(rows, np.intp))


def predictor_owners(fits: Mapping[str, Fit]) -> dict[str, Fit]:
    """For each predictor, the first fit that has it."""
    return {column: fit for fit in reversed([*fits.values()]) for column in fit.predictors}


def read_scene(
    fits: Mapping[str, Fit], name: str, by: str | None, facet: Any, at: Mapping[str, Any]
) -> Scene:
    first = next(iter(fits.values()))
    owners = predictor_owners(fits)
    facet, down = facets.read_facet(facet, first.rows.frame.table.names)
    varied = [name, *facet, *([] if by is None else [by])]
    if len({fit.levels for fit in fits.values()}) > 1:
        raise BetahatError("The fits' responses differ in their levels or order. Draw each by itself.")
    outcome, chosen = reading.outcome_name(first), None
    if first.levels:
        if outcome in varied:
            raise BetahatError(f"{outcome} is the response, whose levels are drawn apart already.")
        at = dict(at)
        chosen = at.pop(outcome, None)
    for column in (name, *(column for column in at if column not in varied)):
        check_predictors([column], list(owners))
    if len(set(map(str, varied))) < len(varied):
        raise BetahatError(f"The predictor, by and facet must all differ; got {listing(varied)}.")

    def split(column: str, values: Floats | Factor) -> Split:
        is_level = any(column in factor_columns(fit) for fit in fits.values())
        clock = reading.clock_of(owners.get(column, first), column)
        return facets.split(column, values, at.get(column), is_level=is_level, clock=clock)

    held, groups = {}, {column for fit in fits.values() for column in reading.group_columns(fit)}
    groups -= {column for fit in fits.values() for column in {*fit.predictors} - reading.group_columns(fit)}
    for column in (column for column in owners if column not in varied):
        if column not in at:
            if column not in groups:
                held[column] = slices.typical(owners[column], column)
            continue
        settings = split(column, reading.values_of(owners[column], column)).settings
        if len(settings) > 1:
            raise BetahatError(f"at gives {column} several values. Name it in by or facet, or give one.")
        held[column] = settings[0]

    responses = _responses([*fits.values()], varied, {key: held[key] for key in at if key in held})
    columns, rows = _pooled(fits, varied)
    values = columns[name]
    owner = next((fit for fit in fits.values() if name in factor_columns(fit)), owners[name])
    levels = slices.as_drawn(owner, name, values)
    if name in at:
        if levels is None or np.ndim(at[name]) == 0:
            raise BetahatError(f"{name} runs along the x axis, so at cannot hold it. For a range, use xlim.")
        levels = facets.split(name, values, at[name], is_level=True, clock=reading.clock_of(owner, name))
    x = np.asarray(values) if levels is None else np.where(levels.codes < 0, np.nan, levels.codes)
    y = np.concatenate([one.values for key, one in zip(fits, responses, strict=True) if key in rows])
    is_log = levels is None and any(reading.on_log_axis(fit, name, values) for fit in fits.values())
    layout = Facets(
        None if by is None else split(by, columns[by]), [split(key, columns[key]) for key in facet], down
    )
    outcomes = _outcomes(first, outcome, chosen, len(x)) if first.levels else None
    if outcomes:
        # The outcomes take the colours or, if `by` has those, the panels.
        layout = layout._replace(splits=[*layout.splits, outcomes]) if by else layout._replace(by=outcomes)
    response, shown = responses[0]._replace(values=y), _without_repeats(x, y, [*rows.values()])
    if name in at:
        shown = shown & np.isfinite(x)
    clock = reading.clock_of(first, name)
    return Scene(fits, name, x, levels, is_log, response, held, layout, clock, rows, shown, outcomes=outcomes)
