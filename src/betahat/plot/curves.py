"""Figures of a fit's predictions along one predictor, over the data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Final

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from betahat.errors import BetahatError, choose, listing, probability
from betahat.inference.predictors import absorbed_columns
from betahat.inference.requirements import has_random_effects
from betahat.models.fit import Fit
from betahat.plot import arguments, canvas, categories, facets, marks, rates, reading, slices, summaries
from betahat.plot.arguments import require_fit
from betahat.plot.facets import Cell
from betahat.plot.sampling import sampling
from betahat.plot.scene import Scene, predictor_owners, read_scene
from betahat.support.arrays import Floats
from betahat.support.calls import public

_MOST_EFFECTS = 12
_MOST_BOXES = 40
_DASHES: Final = ("-", "--", ":", "-.")
_MARKERS = "os^D"


def _box_places(ax: Axes, scene: Scene) -> Floats:
    """Where boxes stand, on the axis's scale: at each value of x or, of many, amid twenty equal bins."""
    everywhere = ax.xaxis.get_transform().transform(scene.x[np.isfinite(scene.x)])
    places = summaries.few_values(everywhere, len(scene.levels.labels) if scene.levels else _MOST_BOXES)
    if places is None:
        edges = summaries.bin_edges(everywhere, 20)
        places = (edges[1:] + edges[:-1]) / 2
    return places


def _draw_boxes(ax: Axes, scene: Scene, cell: Cell, places: Floats, colour: str) -> None:
    scale = ax.xaxis.get_transform()
    x, y = summaries.finite(scale.transform(scene.x[cell.rows]), scene.response.values[cell.rows])
    gap, count = np.diff(places).min() if len(places) > 1 else 1.0, scene.facets.colour_count
    centres, half = places + gap * marks.dodge(cell.colour, count), 0.3 * gap / count
    left, middle, right = (scale.inverted().transform(centres + step) for step in (-half, 0, half))
    marks.boxes(ax, middle, y, np.searchsorted((places[1:] + places[:-1]) / 2, x), right - left, colour)


def _positions(scene: Scene, cell: Cell) -> Floats:
    """Where a cell's points stand along the x axis. At a level they are jittered."""
    x, count = scene.x[cell.rows], scene.facets.colour_count
    if scene.levels is None:
        return x
    # Steps of the golden ratio spread points evenly, and the same way each time.
    jitter = (np.arange(len(x)) * 0.6180339887) % 1 - 0.5
    return x + marks.dodge(cell.colour, count) + 0.5 * jitter / count


def _draw_shares(axes: Sequence[Axes], scene: Scene, cells: Sequence[Cell]) -> None:
    weights, count = scene.weights, scene.facets.colour_count
    # Cells that differ only in the outcome have the same rows, which are binned once.
    alike: dict[tuple[Any, ...], dict[Any, Cell]] = {}
    for cell in cells:
        alike.setdefault(tuple(scene.settings(cell).values()), {})[scene.outcome(cell)] = cell
    for outcomes in alike.values():
        rows = next(iter(outcomes.values())).rows
        x, y = scene.x[rows], scene.response.values[rows]
        bands = categories.shares(x, y, weights[rows], list(outcomes), is_level=bool(scene.levels))
        for cell, band in zip(outcomes.values(), bands, strict=True):
            # At a level, the share stands just beside its estimates.
            shift = marks.dodge(cell.colour, count) + 0.33 / count if scene.levels else 0.0
            marks.rings(axes[cell.panel], band.x + shift, band.y, scene.colours[cell.colour])


def _within(scene: Scene, ylim: arguments.Limits | None) -> tuple[Scene, str]:
    """The scene with any yes-or-no rows that lie beyond the y axis moved to its edges, and a note of that."""
    y = scene.response.values
    if ylim is None or scene.outcomes or scene.response.is_log or not np.isin(y, (0, 1)).all():
        return scene, ""
    (low, high), inset = ylim, 0.02 * (ylim[1] - ylim[0])
    if not (beyond := [str(value) for value in (0, 1) if not low <= value <= high]):
        return scene, ""
    moved = np.where(y > high, high - inset, np.where(y < low, low + inset, y))
    note = f"Rows that are {' or '.join(beyond)} are drawn at the edge"
    return replace(scene, response=scene.response._replace(values=moved)), note


def _draw_data(axes: Sequence[Axes], scene: Scene, cells: Sequence[Cell], kind: str) -> None:
    y, total = scene.response.values, int(scene.shown.sum())
    cells = [cell._replace(rows=cell.rows[scene.shown[cell.rows]]) for cell in cells]
    if scene.outcomes:
        _draw_shares(axes, scene, cells)
        return
    if kind == "points" and total > marks.MOST_POINTS:
        panels = [[cell for cell in cells if cell.panel == place] for place in range(len(axes))]
        across = [np.hstack([_positions(scene, cell) for cell in panel]) for panel in panels]
        up = [np.hstack([y[cell.rows] for cell in panel]) for panel in panels]
        marks.bins(axes, list(zip(across, up, strict=True)))
        return
    places = _box_places(axes[0], scene) if kind == "boxes" else None
    for cell in cells:
        colour = scene.colours[cell.colour] if scene.facets.by else canvas.GREY
        if places is not None:
            _draw_boxes(axes[cell.panel], scene, cell, places, colour)
        else:
            marks.points(axes[cell.panel], _positions(scene, cell), y[cell.rows], total, colour)


def _draw_fits(ax: Axes, scene: Scene, cell: Cell, bands: Mapping[str, str | None], level: float) -> None:
    count, is_rate = len(scene.fits), scene.response.is_rate
    for k, (key, fit) in enumerate(scene.fits.items()):
        if scene.lacks_level(key, cell):
            continue
        colour, style = (scene.colours[cell.colour], k) if scene.facets.by else (scene.colours[k], 0)
        rows = scene.rows[key] if key in scene.rows else np.ones(len(scene.x), dtype=bool)
        settings = scene.settings(cell)
        if scene.levels is None:
            # A curve spans the rows of its cell, unless they have fewer than two values.
            seen = scene.x[cell.rows[rows[cell.rows]]]
            seen = seen[np.isfinite(seen)]
            seen = seen if len(seen) and np.ptp(seen) else scene.x[rows]
            settings[scene.name] = x = slices.grid_over(fit, scene.name, seen, scene.is_log, ends=scene.span)
        else:
            places = np.arange(len(scene.levels.labels))
            places = places[np.isin(places, scene.x[rows])] if key in scene.rows else places
            x = places + marks.dodge(cell.colour * count + k, scene.facets.colour_count * count)
            settings[scene.name] = [scene.levels.settings[j] for j in places.tolist()]
        band = slices.predicted(fit, settings, x, bands.get(key), level, is_rate, scene.outcome(cell))
        if scene.levels is None:
            marks.curve(ax, band, colour, _DASHES[style])
        else:
            marks.bars(ax, band, colour, _MARKERS[style])


def _draw(
    axes: Sequence[Axes],
    scene: Scene,
    data: str | None,
    bands: Mapping[str, str | None],
    level: float,
    ylim: arguments.Limits | None = None,
) -> None:
    cells = scene.cells()
    for ax in axes:
        ax.set_xscale("log" if scene.is_log else "linear")
        ax.set_yscale("log" if scene.response.is_log else "linear")
    if data is not None:
        _draw_data(axes, scene, cells, data)
    for cell in cells:
        _draw_fits(axes[cell.panel], scene, cell, bands, level)
    for ax in axes:
        if scene.span:
            ax.set_xlim(scene.span)
        if ylim:
            ax.set_ylim(ylim)
        if scene.levels is None:
            canvas.ticks(ax.xaxis, scene.clock)
        else:
            canvas.level_ticks(ax, scene.levels.labels)
        canvas.ticks(ax.yaxis)


def _legend_entries(scene: Scene, has_data: bool) -> list[tuple[Artist, str]]:
    def handle(colour: str, style: int = 0) -> Line2D:
        if scene.levels is None:
            return Line2D([], [], color=colour, linestyle=_DASHES[style])
        return Line2D([], [], color=colour, linestyle="none", marker=_MARKERS[style])

    by, several = scene.facets.by, list(scene.fits) if len(scene.fits) > 1 else []
    key: list[tuple[Artist, str]] = [
        (handle(scene.colours[k]), name) for k, name in enumerate(by.labels if by else several)
    ]
    key += [(handle("black", k), name) for k, name in enumerate(several if by else [])]
    if scene.outcomes and has_data:
        ring = Line2D([], [], color=canvas.GREY, linestyle="none", marker="o", markersize=4.5, mfc="none")
        key.append((ring, "Observed share"))
    return key


def _as_asked(fit: Fit, names: Sequence[Any], facet: Any) -> Fit:
    """Absorbed effects are at their mean and random ones at zero, unless the plot names their groups."""
    grouped = absorbed_columns(fit) | set(fit.predictors) - set(fit.population.predictors)
    if not grouped:
        return fit
    names = [*names, *facets.read_facet(facet, fit.rows.frame.table.names)[0]]
    named, groupings = {name for name in grouped if name in names}, reading.random_groupings(fit)
    for name in sorted(named):
        if (its := [sorted(one - named) for one in groupings if name in one]) and all(its):
            raise BetahatError(
                f"{name} makes a group only together with {listing(its[0])}. "
                "Name that too, in at, by or facet."
            )
    return fit if named else fit.population


def _bands(fits: Mapping[str, Fit], interval: Any) -> dict[str, str | None]:
    """The kind of band for each fit that is to have one."""
    given = interval if isinstance(interval, Mapping) else dict.fromkeys(fits, interval)
    bands: dict[str, str | None] = {}
    for key, kind in ((str(key), kind) for key, kind in given.items() if kind is not None):
        if key not in fits:
            raise BetahatError(f"interval names {key!r}, but the fits are: {listing(map(repr, fits))}.")
        bands[key] = choose("interval", kind, ("confidence", "prediction", "empirical"))
        if kind == "prediction" and (family := fits[key].family_instance).name != "gaussian":
            raise BetahatError(
                f"A prediction band needs normal errors, which a {family.name} model has not. "
                f'Use interval="confidence" for the {family.target}.'
            )
    return bands


def _with_axes(scene: Scene, log: str | None, xlim: Any, has_data: bool) -> Scene:
    """The scene on the scales and over the range that the user chose."""
    if log is not None:
        choose("log", log, ("", "x", "y", "xy"))
        scene = replace(scene, is_log="x" in log, response=scene.response._replace(is_log="y" in log))
        if "y" in log and has_data and not scene.outcomes:
            arguments.require_positive(scene.response.name, scene.response.values[scene.shown])
    if scene.levels is not None and (scene.is_log or xlim is not None):
        raise BetahatError(f"{scene.name} is drawn as levels, so it has no log or xlim. Pick levels with at.")
    if scene.is_log:
        arguments.require_positive(scene.name, scene.x)
    return replace(scene, span=arguments.limits("xlim", xlim, scene.is_log, scene.clock))


def _groups_note(scene: Scene) -> str:
    """Which random effects the curves leave out."""
    named = {scene.name, *scene.held, *(split.name for split in scene.facets.every)}
    mixed = [fit for fit in scene.fits.values() if has_random_effects(fit)]
    if not any(map(reading.group_columns, mixed)):
        return "In a typical group" * bool(mixed)
    unnamed = {name for fit in mixed for name in reading.group_columns(fit)} - named
    return f"For a typical {listing(sorted(unnamed))}" if unnamed else ""


def _caption(scene: Scene, bands: Mapping[str, str | None]) -> str:
    # A rate does not depend on the exposure, though the band for a new response does.
    is_idle = scene.response.is_rate and set(bands.values()) <= {"confidence"}
    idle = set.intersection(*(set(rates.exposures(fit)) for fit in scene.fits.values())) if is_idle else ()
    if not (held := {name: value for name, value in scene.held.items() if name not in idle}):
        return ""
    owners = predictor_owners(scene.fits)
    parts = (slices.setting_text(owners[name], name, value) for name, value in held.items())
    # Spaces that do not break keep each name on the same line as its value.
    return "At " + listing((part.replace(" ", "\N{NO-BREAK SPACE}") for part in parts), 10)


@public
@sampling()
def effect(
    fit: Fit | Mapping[Any, Fit],
    x: str,
    *,
    by: str | None = None,
    facet: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    data: str | None = "points",
    interval: str | Mapping[Any, str | None] | None = "confidence",
    level: float = 0.95,
    log: str | None = None,
    xlim: Sequence[Any] | None = None,
    ylim: Sequence[float] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the prediction along one predictor, with the others at their median or commonest level.

    A model with an offset is drawn as a rate, such as claims / holders. A response of categories gets
    a colour for each level's probability or, with `by`, a panel, and its data is the observed shares.
    A mixed model's random effects are zero, but for the groups that `x`, `by`, `facet` or `at` name.

    Args:
        fit: A fitted model, or a dict of fits with the same response.
        x: The predictor.
        by: A column whose values get a colour each.
        facet: Up to three columns whose values get a panel each. "a ~ b + c" makes a grid, with a row
            for each value of a.
        at: Values at which to hold other predictors, and lists of values for `by`, `facet` and the
            levels of `x` or of a response of categories.
        data: How the rows are drawn: "points", "boxes" or None.
        interval: The band: "confidence", "prediction", "empirical" or None. A dict gives one to each fit
            that it names.
        level: The share of cases that the band is to cover.
        log: Which axes are logarithmic: "x", "y", "xy" or "". The default follows the formula and link.
        xlim: The two ends of the x axis. Every curve spans them, even beyond the data.
        ylim: The two ends of the y axis.
        ax: The axes to draw in. The default is a new figure.

    Returns:
        The figure.

    >>> fit = bh.lm("Life.Exp ~ Murder + Frost", bh.datasets.load("states"))
    >>> figure = bh.plot.effect(fit, "Murder", facet="Frost", at={"Frost": [50, 150]})
    >>> [ax.get_title() for ax in figure.axes]
    ['Frost = 50', 'Frost = 150']
    """
    if not (data is None or (isinstance(data, str) and data in ("points", "boxes"))):
        given = repr(data) if isinstance(data, str | bool) else f"a {type(data).__name__}"
        raise BetahatError(
            f'data says how the fit\'s rows are drawn: "points", "boxes" or None; got {given}. '
            "The plot needs no table. To fit other rows first, use fit.update(data=...)."
        )
    if not isinstance(at, Mapping | None):
        raise BetahatError(f'at must be a dict such as {{"age": 30}}; got {at!r}.')
    named = fit if isinstance(fit, Mapping) else {"": fit}
    if not (fits := {str(name): require_fit(given, "plot.effect") for name, given in named.items()}):
        raise BetahatError('There is no fit to draw. Give one, or a dict such as {"additive": fit}.')
    fits = {name: _as_asked(one, [x, by, *(at or ())], facet) for name, one in fits.items()}
    bands = _bands(fits, interval)
    if any(one.levels for one in fits.values()):
        if data == "boxes":
            raise BetahatError('Categories have no quartiles to draw as boxes. Use data="points" for shares.')
        if by is not None and ax is not None:
            raise BetahatError("With by, each level of the response gets a panel. Leave out by or ax.")
        if len(fits) > len(_DASHES):
            raise BetahatError(f"At most {len(_DASHES)} fits of categories can be told apart. Draw fewer.")
    if by is not None and len(fits) > len(_DASHES):
        raise BetahatError(f"With by, at most {len(_DASHES)} fits can be told apart. Use facet={by!r}.")
    scene = _with_axes(read_scene(fits, x, by, facet, at or {}), log, xlim, data is not None)
    heights = arguments.limits("ylim", ylim, scene.response.is_log)
    scene, note = _within(scene, heights if data == "points" else None)
    axes = scene.facets.panels(ax)
    figure, is_single = canvas.figure_of(axes[0]), not scene.facets.splits
    _draw(axes, scene, data, bands, probability("level", level), heights)
    facets.label_outer(axes, x, scene.response.name)
    caption = ". ".join(filter(None, [_caption(scene, bands), _groups_note(scene), note]))
    inches = figure.get_figwidth() * (axes[0].get_position().width if is_single else 1)
    owner = axes[0] if is_single else figure
    canvas.headnote(owner, canvas.plain(caption, int(14 * inches)))
    if key := _legend_entries(scene, data is not None):
        canvas.legend(owner, key, scene.facets.by.name if scene.facets.by else "")
    return figure


@public
@sampling()
def effects(fit: Fit, *, level: float = 0.95) -> Figure:
    """Plot the `effect` of each of the first twelve predictors, on a common scale.

    A panel's title names any predictors that interact with its own, since it shows just one value of each.

    Args:
        fit: A fitted model.
        level: The confidence level of the bands.

    Returns:
        The figure.

    >>> fit = bh.lm("Life.Exp ~ Murder + Frost", bh.datasets.load("states"))
    >>> [ax.get_xlabel() for ax in bh.plot.effects(fit).axes]
    ['Murder', 'Frost']
    """
    fit = require_fit(fit, "plot.effects").population
    if not (names := slices.effective_predictors(fit)):
        raise BetahatError("The model has no predictor, so there is no effect to draw. Add one.")
    if len(names) == 1:
        return effect(fit, names[0], level=level)
    shown = names[:_MOST_EFFECTS]
    axes = canvas.panels(len(shown), share_y=True)
    facets.label_outer(axes, "", slices.response_of(fit, as_rate=names[0] not in rates.exposures(fit)).name)
    partners = reading.partners(fit)
    for ax, name in zip(axes, shown, strict=True):
        scene = read_scene({"": fit}, name, None, [], {})
        _draw([ax], scene, None, {"": "confidence"}, probability("level", level))
        if scene.levels is None:
            marks.rug(ax, scene.x)
        ax.set_xlabel(canvas.plain(name, 30))
        if others := partners[name]:
            held = (slices.setting_text(fit, key, scene.held[key]) for key in others)
            ax.set_title(canvas.plain(f"Only at {listing(held, 3)}", 32), fontsize=canvas.SMALL)
    figure = canvas.figure_of(axes[0])
    if scene.outcomes:
        entries = _legend_entries(replace(scene, levels=None), has_data=False)
        canvas.legend(figure, entries, scene.outcomes.name)
    part = f" (the first {len(shown)} of {len(names):,} are shown)" * (len(shown) < len(names))
    caption = f"Other predictors at their median or commonest level{part}"
    caption += ", in a typical group" * has_random_effects(fit)
    if any(partners[name] for name in shown):
        caption += "\nA titled panel hides an interaction. To see it, use effect with by or facet"
    canvas.headnote(figure, caption)
    return figure
