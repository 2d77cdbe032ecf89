"""What the figure of an effect shows: the rows of its fits, how they are split, and what is held."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from betahat.data.clock import Clock
from betahat.data.columns import joined
from betahat.data.factor import Factor
from betahat.errors import BetahatError, did_you_mean, listing
from betahat.models.fit import Fit
from betahat.plot import canvas, facets, reading, slices
from betahat.plot.facets import Cell, Facets, Split
from betahat.support.arrays import Floats, Mask


@dataclass(frozen=True)
class Scene:
    """What the panels of one effect share. The rows are those of each fit in turn."""

    fits: Mapping[str, Fit]
    name: str
    # For a predictor with levels, these are their positions.
    x: Floats
    levels: Split | None
    is_log: bool
    response: slices.Response
    held: Mapping[str, Any]
    facets: Facets
    clock: Clock | None
    # The rows of each fit, for those that have the scene's columns, and the rows to draw as data.
    rows: Mapping[str, Mask] = field(default_factory=dict)
    shown: Mask | None = None

    @property
    def colours(self) -> list[str]:
        return canvas.colours(self.facets.colour_count if self.facets.by else len(self.fits))

    def lacks_level(self, key: str, cell: Cell) -> bool:
        """Whether the cell is at a level that only other fits have seen, where this one cannot predict."""
        if len(self.fits) == 1 or (rows := self.rows.get(key)) is None:
            return False
        return any(
            _has_levels(self.fits[key], own)
            and not (own.codes[rows] == own.settings.index(cell.settings[own.name])).any()
            for own in self.facets.every
        )


def _has_levels(fit: Fit, split: Split) -> bool:
    is_factor = not isinstance(split.settings[0], float) or split.name in reading.factor_columns(fit)
    return is_factor and split.name in fit.predictors


def _pooled(
    fits: Mapping[str, Fit], names: Sequence[str]
) -> tuple[dict[str, Floats | Factor], dict[str, Mask]]:
    """The columns of the fits that have them all, end to end, and each such fit's rows there."""
    lead, *others = fits
    parts = {lead: [reading.axis_values(fits[lead], name) for name in names]}
    for key in (key for key in others if all(name in fits[key].rows.frame.table for name in names)):
        own = [reading.values_of(fits[key], name) for name in names]
        if all(isinstance(a, Factor) == isinstance(b, Factor) for a, b in zip(own, parts[lead], strict=True)):
            parts[key] = own
    source = np.repeat(np.arange(len(parts)), [len(own[0]) for own in parts.values()])
    columns = {name: joined([own[k] for own in parts.values()]) for k, name in enumerate(names)}
    return columns, {key: source == k for k, key in enumerate(parts)}


def _without_repeats(x: Floats, y: Floats, rows: Sequence[Mask]) -> Mask:
    """The rows of the largest fit, and of each other one that has points of its own."""
    largest, *others = sorted(rows, key=lambda own: -own.sum())
    if not others:
        return largest
    # Each point as one integer. It is rounded, since a response that was logged comes back only nearly.
    across = np.nan_to_num(x)
    points = (np.column_stack([across - across.min(), y]) + 0.0).astype(np.float32).view(np.uint64)[:, 0]
    shown = largest
    for own in others:
        known, wanted = np.sort(points[shown]), np.sort(points[own])
        if (known[known.searchsorted(wanted).clip(max=len(known) - 1)] != wanted).any():
            shown = shown | own
    return shown


def read_scene(
    fits: Mapping[str, Fit], name: str, by: str | None, facet: Sequence[str], at: Mapping[str, Any]
) -> Scene:
    first = next(iter(fits.values()))
    # Reversed, so that a predictor's values come from the first fit that has it.
    owners = {own: fit for fit in reversed([*fits.values()]) for own in fit.predictors}
    varied = [name, *facet, *([] if by is None else [by])]
    for own in (name, *(own for own in at if own not in varied)):
        if not isinstance(own, str) or own not in owners:
            hint = did_you_mean(str(own), owners) or f" The predictors are: {listing(owners)}."
            raise BetahatError(f"The model has no predictor {own!r}.{hint}")
    if len(set(map(str, varied))) < len(varied):
        raise BetahatError(f"The predictor, by and facet must all differ; got {listing(varied)}.")
    responses = [slices.response_of(fit) for fit in fits.values()]
    if len(names := dict.fromkeys(response.name for response in responses)) > 1:
        raise BetahatError(f"The fits have different responses, {listing(names)}. Draw each by itself.")

    def split(own: str, values: Floats | Factor) -> Split:
        is_level = any(own in reading.factor_columns(fit) for fit in fits.values())
        clock = owners.get(own, first).rows.frame.table.clock(own)
        return facets.split(own, values, at.get(own), is_level=is_level, clock=clock)

    held = {}
    for own in (own for own in owners if own not in varied):
        if own not in at:
            held[own] = slices.typical(owners[own], own)
            continue
        settings = split(own, reading.values_of(owners[own], own)).settings
        if len(settings) > 1:
            raise BetahatError(f"at gives {own} several values. Name it in by or facet, or give one.")
        held[own] = settings[0]

    columns, rows = _pooled(fits, varied)
    values = columns[name]
    owner = next((fit for fit in fits.values() if name in reading.factor_columns(fit)), owners[name])
    levels = slices.as_drawn(owner, name, values)
    if name in at:
        if levels is None or np.ndim(at[name]) == 0:
            raise BetahatError(f"{name} runs along the x axis, so at cannot hold it. Set the axis's limits.")
        levels = facets.split(name, values, at[name], is_level=True, clock=owner.rows.frame.table.clock(name))
    x = np.asarray(values) if levels is None else np.where(levels.codes < 0, np.nan, levels.codes)
    y = np.concatenate([own.values for key, own in zip(fits, responses, strict=True) if key in rows])
    is_log = levels is None and any(reading.on_log_axis(fit, name, values) for fit in fits.values())
    layout = Facets(
        None if by is None else split(by, columns[by]), [split(own, columns[own]) for own in facet]
    )
    response, shown = responses[0]._replace(values=y), _without_repeats(x, y, [*rows.values()])
    if name in at:
        shown = shown & np.isfinite(x)
    clock = first.rows.frame.table.clock(name)
    return Scene(fits, name, x, levels, is_log, response, held, layout, clock, rows, shown)
