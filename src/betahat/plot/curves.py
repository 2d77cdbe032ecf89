"""Fitted curves over the data."""

from collections.abc import Mapping, Sequence
from typing import Any, Final

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from betahat.errors import BetahatError, choose, listing, probability
from betahat.models.fit import Fit
from betahat.plot import canvas, facets, marks, reading, slices, summaries
from betahat.plot.facets import Cell, Facets
from betahat.plot.sampling import sampling
from betahat.plot.scene import Scene, read_scene
from betahat.support.arrays import Floats
from betahat.support.calls import public

_MOST_EFFECTS = 12
_MOST_BOXES = 40
_DASHES: Final = ("-", "--", ":", "-.")
_MARKERS = "os^D"


def _read_fits(given: Fit | Mapping[Any, Fit]) -> dict[str, Fit]:
    named = given if isinstance(given, Mapping) else {"": given}
    if not named:
        raise BetahatError('There is no fit to draw. Give one, or a dict such as {"additive": fit}.')
    return {str(name): reading.require_fit(fit) for name, fit in named.items()}


def _dodge(place: int, count: int) -> float:
    return 0.7 * ((place + 0.5) / count - 0.5)


def _box_places(ax: Axes, scene: Scene) -> Floats:
    """On the axis's scale: each value of x or, if there are many, the middles of twenty equal bins."""
    everywhere = ax.xaxis.get_transform().transform(scene.x[np.isfinite(scene.x)])
    places = summaries.few_values(everywhere, len(scene.levels.labels) if scene.levels else _MOST_BOXES)
    if places is None:
        edges = summaries.bin_edges(everywhere, 20)
        places = (edges[1:] + edges[:-1]) / 2
    return places


def _draw_boxes(ax: Axes, scene: Scene, cell: Cell, places: Floats, colour: str) -> None:
    scale = ax.xaxis.get_transform()
    x, y = summaries.finite(scale.transform(scene.x[cell.rows]), scene.response.values[cell.rows])
    rows = summaries.groups(np.searchsorted((places[1:] + places[:-1]) / 2, x), len(places))
    gap, count = np.diff(places).min() if len(places) > 1 else 1.0, scene.facets.colour_count
    centres, half = places + gap * _dodge(cell.colour, count), 0.3 * gap / count
    left, middle, right = (scale.inverted().transform(centres + step) for step in (-half, 0, half))
    marks.boxes(ax, middle, [y[own] for own in rows], right - left, colour)


def _positions(scene: Scene, cell: Cell) -> Floats:
    x, count = scene.x[cell.rows], scene.facets.colour_count
    if scene.levels is None:
        return x
    # Steps of the golden ratio spread points evenly, and the same way each time.
    jitter = (np.arange(len(x)) * 0.6180339887) % 1 - 0.5
    return x + _dodge(cell.colour, count) + 0.5 * jitter / count


def _draw_data(axes: Sequence[Axes], scene: Scene, cells: Sequence[Cell], kind: str) -> None:
    y, total = scene.response.values, len(scene.x)
    if (shown := scene.shown) is not None:
        cells, total = [cell._replace(rows=cell.rows[shown[cell.rows]]) for cell in cells], int(shown.sum())
    if kind == "points" and total > marks.MOST_POINTS:
        by_panel = ([cell for cell in cells if cell.panel == place] for place in range(len(axes)))
        pairs = [
            (np.hstack([_positions(scene, cell) for cell in own]), np.hstack([y[cell.rows] for cell in own]))
            for own in by_panel
        ]
        marks.bins(axes, pairs)
        return
    places = _box_places(axes[0], scene) if kind == "boxes" else None
    for cell in cells:
        colour = scene.colours[cell.colour] if scene.facets.by else canvas.GREY
        if places is not None:
            _draw_boxes(axes[cell.panel], scene, cell, places, colour)
        else:
            marks.points(axes[cell.panel], _positions(scene, cell), y[cell.rows], total, colour)


def _draw_fits(ax: Axes, scene: Scene, cell: Cell, interval: str | None, level: float) -> None:
    count = len(scene.fits)
    for k, (key, fit) in enumerate(scene.fits.items()):
        if scene.lacks_level(key, cell):
            continue
        colour, style = (scene.colours[cell.colour], k) if scene.facets.by else (scene.colours[k], 0)
        rows = scene.rows[key] if key in scene.rows else np.ones(len(scene.x), dtype=bool)
        if scene.levels is None:
            # A curve stops where its own rows do.
            own = scene.x[cell.rows[rows[cell.rows]]]
            own = own[np.isfinite(own)]
            seen = own if len(own) and np.ptp(own) else scene.x[rows]
            x = slices.grid_over(fit, scene.name, seen, scene.is_log)
            newdata = {**scene.held, **cell.settings, scene.name: x}
            marks.curve(ax, slices.predicted(fit, newdata, x, interval, level), colour, _DASHES[style])
        else:
            places = np.arange(len(scene.levels.labels))
            places = places[np.isin(places, scene.x[rows])] if key in scene.rows else places
            x = places + _dodge(cell.colour * count + k, scene.facets.colour_count * count)
            newdata = {
                **scene.held,
                **cell.settings,
                scene.name: [scene.levels.settings[j] for j in places.tolist()],
            }
            marks.bars(ax, slices.predicted(fit, newdata, x, interval, level), colour, _MARKERS[style])


def _draw(axes: Sequence[Axes], scene: Scene, data: str | None, interval: str | None, level: float) -> None:
    cells = scene.facets.cells(len(scene.x))
    for ax in axes:
        ax.set(
            xscale="log" if scene.is_log else "linear", yscale="log" if scene.response.is_log else "linear"
        )
    if data is not None:
        _draw_data(axes, scene, cells, data)
    for cell in cells:
        _draw_fits(axes[cell.panel], scene, cell, interval, level)
    for ax in axes:
        if scene.levels is None:
            canvas.ticks(ax.xaxis, scene.clock)
        else:
            canvas.level_ticks(ax, scene.levels.labels)
        canvas.compact_ticks(ax.yaxis)


def _key(scene: Scene) -> list[tuple[Artist, str]]:
    def handle(colour: str, style: int = 0) -> Line2D:
        if scene.levels is None:
            return Line2D([], [], color=colour, linestyle=_DASHES[style])
        return Line2D([], [], color=colour, linestyle="none", marker=_MARKERS[style])

    by, several = scene.facets.by, list(scene.fits) if len(scene.fits) > 1 else []
    key: list[tuple[Artist, str]] = [
        (handle(scene.colours[k]), name) for k, name in enumerate(by.labels if by else several)
    ]
    return key + [(handle("black", k), name) for k, name in enumerate(several if by else [])]


def _caption(scene: Scene) -> str:
    tables = [fit.rows.frame.table for fit in scene.fits.values()]
    parts = (
        slices.setting_text(name, value, next(filter(None, (table.clock(name) for table in tables)), None))
        for name, value in scene.held.items()
    )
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
    interval: str | None = "confidence",
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """One fit, or a dict of them, along `x`: a colour for each value of `by`, a panel for each of `facet`.

    Other predictors are held at their median or commonest level. `at` gives them other values, and
    chooses the values of `by` and `facet` and the levels of `x`. `data` is "points", "boxes" or None, and
    `interval` is "confidence", "prediction", "empirical" or None.
    """
    if not (data is None or (isinstance(data, str) and data in ("points", "boxes"))):
        given = repr(data) if isinstance(data, str | bool) else f"a {type(data).__name__}"
        raise BetahatError(
            f'data says how the fit\'s own rows are drawn: "points", "boxes" or None; got {given}. '
            "The plot needs no table. To fit other rows first, use fit.update(data=...)."
        )
    if interval is not None:
        choose("interval", interval, ("confidence", "prediction", "empirical"))
    if not isinstance(at, Mapping | None):
        raise BetahatError(f'at must be a dict such as {{"age": 30}}; got {at!r}.')
    fits = _read_fits(fit)
    for own in fits.values():
        if interval == "prediction" and own.family_instance.name != "gaussian":
            raise BetahatError(
                f"A prediction band needs normal errors, which a {own.family_instance.name} model has not. "
                'Use interval="confidence" for the mean.'
            )
    if by is not None and len(fits) > len(_DASHES):
        raise BetahatError(f"With by, at most {len(_DASHES)} fits can be told apart. Use facet={by!r}.")
    scene = read_scene(fits, x, by, facets.facet_names(facet), at or {})
    axes = scene.facets.panels(ax)
    figure, is_single = canvas.figure_of(axes[0]), not scene.facets.splits
    _draw(axes, scene, data, interval, probability("level", level))
    facets.label_outer(axes, x, scene.response.name)
    if scene.held:
        inches = axes[0].get_position().width * figure.get_figwidth() if is_single else figure.get_figwidth()
        caption = canvas.plain(_caption(scene), int(14 * inches))
        (axes[0].set_title if is_single else figure.suptitle)(
            caption, fontsize=canvas.SMALL, color=canvas.GREY
        )
    if key := _key(scene):
        canvas.legend(axes[0] if is_single else figure, key, by or "")
    return figure


@public
@sampling()
def effects(fit: Fit, *, level: float = 0.95) -> Figure:
    """A panel for each of the first dozen predictors, on a common scale, with the others held fixed."""
    fit = reading.require_fit(fit)
    if not (names := list(fit.predictors)):
        raise BetahatError("The model has no predictor, so there is no effect to draw. Add one.")
    if len(names) == 1:
        return effect(fit, names[0], level=level)
    shown = names[:_MOST_EFFECTS]
    typical = {name: slices.typical(fit, name) for name in names}
    axes, response = canvas.panels(len(shown), share_y=True), slices.response_of(fit)
    facets.label_outer(axes, "", response.name)
    for ax, name in zip(axes, shown, strict=True):
        values = reading.values_of(fit, name)
        levels = slices.as_drawn(fit, name, values)
        x = np.zeros(0) if levels else np.asarray(values)
        is_log = levels is None and reading.on_log_axis(fit, name, values)
        clock = fit.rows.frame.table.clock(name)
        scene = Scene({"": fit}, name, x, levels, is_log, response, typical, Facets(None, []), clock)
        _draw([ax], scene, None, "confidence", probability("level", level))
        marks.rug(ax, x)
        ax.set_xlabel(canvas.plain(name, 30))
    figure = canvas.figure_of(axes[0])
    part = f" (the first {len(shown)} of {len(names):,} are shown)" * (len(shown) < len(names))
    caption = f"Other predictors at their median or commonest level{part}"
    figure.suptitle(caption, fontsize=canvas.SMALL, color=canvas.GREY)
    return figure
