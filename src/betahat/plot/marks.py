"""What goes inside a panel: points or bins, boxes, curves with bands, and names of rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from betahat.data.clock import Clock
from betahat.data.factor import Factor
from betahat.plot import canvas, summaries
from betahat.plot.canvas import BLUE, GREY, RED
from betahat.plot.summaries import Band
from betahat.support.arrays import Floats, Ints

MOST_POINTS = 5_000
# The darkest is light enough for a coloured line to show on it.
_GREYS = LinearSegmentedColormap.from_list("density", ["#dedede", "#606060"])
DOTTED: dict[str, Any] = {"color": "black", "linewidth": 0.7, "linestyle": ":"}


def points(ax: Axes, x: Floats, y: Floats, total: int, colour: str = GREY) -> None:
    """A scatter. The more points the whole figure has, in `total`, the smaller and fainter they are."""
    size, alpha = np.interp(np.log10(total + 1), [2, 3.7], [16, 6]), min(0.75, 4 / (total + 1) ** 0.33)
    ax.scatter(*summaries.finite(x, y), s=float(size), color=colour, alpha=alpha, linewidths=0)


def bins(axes: Sequence[Axes], pairs: Sequence[tuple[Floats, Floats]]) -> None:
    """Each panel's rows as bins, shaded by the logarithm of their counts. The grid and shades are shared."""
    x_scale, y_scale = axes[0].xaxis.get_transform(), axes[0].yaxis.get_transform()
    pairs = [summaries.finite(x_scale.transform(x), y_scale.transform(y)) for x, y in pairs]
    if not (filled := [pair for pair in pairs if len(pair[0])]):
        return
    x_edges, y_edges = (
        summaries.bin_edges(np.concatenate([summaries.outline(pair[k]) for pair in filled]), count)
        for k, count in enumerate((60, 44) if len(axes) == 1 else (40, 30))
    )
    tables = [summaries.density(x, y, x_edges, y_edges) for x, y in pairs]
    shades = LogNorm(1, max(int(np.max(tables)), 10))
    edges = x_scale.inverted().transform(x_edges), y_scale.inverted().transform(y_edges)
    for ax, counts in zip(axes, tables, strict=True):
        mesh = ax.pcolormesh(*edges, np.ma.masked_equal(counts, 0), cmap=_GREYS, norm=shades, rasterized=True)
        mesh.sticky_edges.x.clear()
        mesh.sticky_edges.y.clear()


def cloud(ax: Axes, x: Floats, y: Floats) -> None:
    """The rows as points or, if there are many, as bins."""
    if len(x) <= MOST_POINTS:
        points(ax, x, y, len(x))
    else:
        bins([ax], [(x, y)])


def boxes(ax: Axes, places: Floats, y: Floats, codes: Ints, width: ArrayLike, colour: str = GREY) -> None:
    """A box at each place that has rows. `codes` holds each row's place, or -1 for none."""
    # Whiskers are measured on the axis's scale, or a log axis would show outliers on one side only.
    scale = ax.yaxis.get_transform()
    groups = summaries.groups(np.where(np.isfinite(y), codes, -1), len(places))
    values = [scale.transform(y[rows]) for rows in groups]
    filled = np.flatnonzero([len(group) for group in values])
    if not len(filled):
        return
    line = {"color": colour, "linewidth": 0.8}
    ax.bxp(
        [summaries.box(values[k], scale.inverted().transform) for k in filled],
        places[filled],
        widths=np.broadcast_to(width, len(places))[filled],
        manage_ticks=False,
        patch_artist=True,
        showcaps=False,
        boxprops={"facecolor": (colour, 0.15), "edgecolor": colour, "linewidth": 0.8},
        whiskerprops=line,
        medianprops=line | {"linewidth": 1.3},
        flierprops={"marker": ".", "markersize": 4, "mfc": colour, "mec": "none", "alpha": 0.4},
        zorder=1.5,
    )


def curve(ax: Axes, band: Band, colour: str = BLUE, style: Any = "-") -> Line2D:
    if band.lower is not None and band.upper is not None:
        ax.fill_between(band.x, band.lower, band.upper, color=colour, alpha=0.2, linewidth=0, zorder=2)
    return ax.plot(band.x, band.y, color=colour, linestyle=style, linewidth=1.7, zorder=3)[0]


def bars(ax: Axes, band: Band, colour: str = BLUE, marker: str = "o") -> Line2D:
    """Separate estimates, each with its interval."""
    if band.lower is not None and band.upper is not None:
        ax.vlines(band.x, band.lower, band.upper, color=colour, linewidth=1.3, zorder=3)
    return ax.plot(band.x, band.y, marker, color=colour, markersize=5.5, mec="white", mew=0.5, zorder=3)[0]


def estimates(ax: Axes, bands: Sequence[Band], colours: Sequence[str], at_levels: bool) -> list[Line2D]:
    """Each group's curve or, at levels or a lone value, its bars."""
    lines = []
    for k, (band, colour) in enumerate(zip(bands, colours, strict=True)):
        if at_levels:
            lines.append(bars(ax, band._replace(x=band.x + dodge(k, len(bands), 0.6)), colour))
        else:
            lines.append((curve if np.ptp(band.x) else bars)(ax, band.at(band.x.argsort()), colour))
    return lines


def ranges(ax: Axes, heights: Floats | Ints, figures: Floats, colour: str) -> None:
    """Bars that lie across the panel. `figures` holds the estimates, their lower limits and upper ones."""
    estimate, low, high = figures
    ax.hlines(heights, low, high, color=colour, linewidth=1.4)
    ax.plot(np.where(np.isinf(estimate), np.nan, estimate), heights, "o", color=colour, markersize=4.5)


def surface(ax: Axes, x: Floats, y: Floats, heights: Floats, name: str = "", **colouring: Any) -> None:
    """Filled contours, with their scale beside them."""
    scale = canvas.figure_of(ax).colorbar(ax.contourf(x, y, heights, levels=12, **colouring), ax=ax)
    scale.set_label(canvas.plain(name, 34), fontsize=canvas.SMALL + 1)
    scale.ax.tick_params(labelsize=canvas.SMALL)


def rings(ax: Axes, x: Floats, y: Floats, colour: str) -> Line2D:
    """Observed shares, which are hollow so as not to pass for estimates."""
    return ax.plot(x, y, "o", color=colour, markersize=4.5, mfc="none", mew=0.9, alpha=0.8, zorder=2.5)[0]


def normal_quantiles(ax: Axes, values: Floats, name: str) -> Floats:
    """Draw the values against normal quantiles, with the line y = x, and return them in order."""
    ordered = np.sort(values[np.isfinite(values)])
    ranks = summaries.ranks_to_draw(len(ordered))
    scores = summaries.normal_scores(ranks, len(ordered))
    points(ax, scores, ordered[ranks], min(len(ranks), 300))
    ax.plot(scores[[0, -1]], scores[[0, -1]], color=RED, linewidth=1.2)
    canvas.label(ax, "Normal quantile", name)
    return ordered


def dodge(place: int, count: int, width: float = 0.7) -> float:
    """The shift of one of `count` marks that share a position, so that they stand side by side."""
    return width * ((place + 0.5) / count - 0.5)


def zero_line(ax: Axes) -> None:
    ax.axhline(0, **DOTTED)


def rug(ax: Axes, x: Floats) -> None:
    """Ticks along the x axis: every value or, of many, the percentiles."""
    x = x[np.isfinite(x)]
    ticks = x if len(x) <= 200 else np.quantile(summaries.sample(x), np.linspace(0, 1, 101))
    ax.vlines(ticks, 0, 0.025, transform=ax.get_xaxis_transform(), color=GREY, linewidth=0.6)


def trend_on(ax: Axes, x: Floats, y: Floats, weights: Floats | None = None) -> Band:
    """The trend, smoothed on the scale of the x axis, which may be logarithmic."""
    scale = ax.xaxis.get_transform()
    smooth = summaries.trend(scale.transform(x), y, weights)
    return smooth._replace(x=scale.inverted().transform(smooth.x))


def scatter_with_trend(
    ax: Axes,
    x: Floats | Factor,
    y: Floats,
    weights: Floats | None = None,
    clock: Clock | None = None,
    averaged: Floats | None = None,
) -> None:
    """The rows and their smooth or, for a factor, a box and a mean for each level.

    The smooth and the means are those of `averaged`, if it is given.
    """
    averaged = y if averaged is None else averaged
    if isinstance(x, Factor):
        x = x.with_levels(x.occurring())
        places = np.arange(len(x.levels), dtype=float)
        boxes(ax, places, y, x.codes, 0.6)
        # A binary response's boxes look alike even where their means differ.
        groups = summaries.groups(x.codes, len(places))
        means = [np.average(averaged[k], weights=None if weights is None else weights[k]) for k in groups]
        bars(ax, Band(places, np.array(means)), RED, "D")
        canvas.level_ticks(ax, x.levels)
    else:
        cloud(ax, x, y)
        curve(ax, trend_on(ax, x, averaged, weights), RED)
        canvas.ticks(ax.xaxis, clock)
    canvas.ticks(ax.yaxis)


def name_points(ax: Axes, x: Floats, y: Floats, names: Sequence[str]) -> None:
    """Ring some points, and write their names toward the middle of the panel, clear of each other."""
    ax.scatter(x, y, s=22, facecolors="none", edgecolors="black", linewidths=0.7, zorder=4)
    ax.autoscale_view()
    shares = ax.transLimits.transform(np.column_stack([x, y]))
    # The line ends under the name and at the point's centre. Cutting it short would take a slow search.
    leader = {"arrowstyle": "-", "linewidth": 0.4, "patchA": None, "shrinkA": 0, "shrinkB": 0}
    taken: list[tuple[float, float]] = []
    for k in np.argsort(-np.abs(shares[:, 1] - 0.5)):
        if not (names[k] and np.isfinite(shares[k]).all()):
            continue
        across, up = shares[k]
        inward, height = (-1 if up > 0.5 else 1), up
        obstacles = [*taken, *np.delete(shares, k, axis=0)]
        while any(abs(across - a) < 0.35 and abs(height - b) < 0.055 for a, b in obstacles):
            height += inward * 0.02
        taken.append((across, height))
        is_right = across > 0.5
        ax.annotate(
            canvas.shortened(names[k], 16),
            (x[k], y[k]),
            (across + (-0.035 if is_right else 0.035), height),
            textcoords="axes fraction",
            ha="right" if is_right else "left",
            va="center",
            bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.75, "pad": 0.6},
            fontsize=canvas.SMALL - 1,
            arrowprops=leader | {"relpos": (int(is_right), 0.5)},
            in_layout=False,
        )
