"""Splitting rows by a variable, for colours and for panels."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from betahat.data.clock import Clock
from betahat.data.columns import read_times
from betahat.data.factor import Factor, level_name
from betahat.errors import BetahatError, blaming, listing
from betahat.plot import canvas, summaries
from betahat.support.arrays import Floats, Ints

_MOST_PANELS = 48
MOST_COLOURS = 16
_FEW_NUMBERS = 6


class Split(NamedTuple):
    """The rows, divided into groups by one variable."""

    name: str
    # The value at which each group is predicted.
    settings: Sequence[Any]
    labels: Sequence[str]
    # Each row's group, or -1 for none.
    codes: Ints


def setting(values: Factor, level: str) -> str | bool:
    return level == "TRUE" if values.kind == "logical" else level


def short_number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def split(
    name: str,
    values: Floats | Factor,
    chosen: Any = None,
    *,
    is_level: bool = False,
    clock: Clock | None = None,
) -> Split:
    """Group rows by level or by value. Of many numbers three are taken, and rows go with the nearest.

    With `is_level`, each number is a group of its own however many there are.
    """
    if isinstance(values, Factor):
        levels = values.occurring()
        if chosen is not None:
            wanted = tuple(dict.fromkeys(map(level_name, np.atleast_1d(chosen).tolist())))
            if not wanted or not set(wanted) <= set(levels):
                raise BetahatError(f"at gives {name} as {chosen!r}, but its levels are: {listing(levels)}.")
            levels = wanted
        settings = [setting(values, level) for level in levels]
        return Split(name, settings, levels, values.with_levels(levels).codes.astype(np.intp))
    present = values[np.isfinite(values)]
    points = few = np.unique(present) if is_level else summaries.few_values(present, _FEW_NUMBERS)
    if chosen is not None:
        with blaming(f"at, for {name}"):
            points = read_times(chosen, name, clock) if clock else np.atleast_1d(chosen)
        if not len(points) or points.dtype.kind not in "iuf" or not np.isfinite(points).all():
            raise BetahatError(f"at must give {name} {clock.noun if clock else 'numbers'}; got {chosen!r}.")
        if is_level and few is not None and not np.isin(points, few).all():
            known = listing(map(clock.text if clock else level_name, few.tolist()))
            raise BetahatError(f"at gives {name} as {chosen!r}, but its levels are: {known}.")
    elif points is None:
        points = np.quantile(present, [1 / 6, 1 / 2, 5 / 6], method="lower")
    points = np.unique(points).astype(np.float64)
    codes = np.searchsorted((points[1:] + points[:-1]) / 2, values)
    belongs = np.isfinite(values) if few is None else points[codes] == values
    label = clock.text if clock else level_name if is_level else short_number
    return Split(name, points.tolist(), [label(x) for x in points.tolist()], np.where(belongs, codes, -1))


def read_facet(facet: Any, columns: Sequence[str]) -> tuple[list[str], int | None]:
    """The variables and, if they are written as "rows ~ columns", how many of them run down."""
    names, down = [] if facet is None else list(facet) if isinstance(facet, list | tuple) else [facet], None
    if isinstance(facet, str) and facet.count("~") == 1 and facet not in columns:
        left, right = (
            [name for part in side.split("+") if (name := part.strip().strip("`")) not in ("", ".")]
            for side in facet.split("~")
        )
        names, down = left + right, len(left)
    if len(names) > 3:
        raise BetahatError(f"facet takes up to three variables; got {len(names)}.")
    return names, down


def _settings(splits: Sequence[Split]) -> list[tuple[str, ...]]:
    return list(product(*([f"{by.name} = {name}" for name in by.labels] for by in splits)))


def _grid(down: Sequence[Split], across: Sequence[Split]) -> list[Axes]:
    """Panels whose columns are named along the top, and whose rows at the right."""
    rows, columns = (
        ["\n".join(canvas.shortened(part, 24) for part in parts) for parts in _settings(splits)]
        for splits in (down, across)
    )
    axes = canvas.panels(len(rows) * len(columns), len(columns), share_x=True, share_y=True)
    for ax, title in zip(axes, columns, strict=False):
        ax.set_title(title, fontsize=canvas.SMALL)
    for ax, title in zip(axes[len(columns) - 1 :: len(columns)], rows if down else (), strict=False):
        style: dict[str, Any] = {"rotation": -90, "va": "center", "fontsize": canvas.SMALL}
        ax.annotate(title, (1, 0.5), (8, 0), "axes fraction", "offset points", **style)
    return axes


class Cell(NamedTuple):
    """The rows of one colour in one panel."""

    panel: int
    colour: int
    settings: dict[str, Any]
    rows: Ints


class Facets(NamedTuple):
    """The split that gives the colours, and those that give the panels."""

    by: Split | None
    splits: Sequence[Split]
    # In a grid, how many of the splits make its rows.
    down: int | None = None

    @property
    def colour_count(self) -> int:
        return len(self.by.labels) if self.by else 1

    @property
    def every(self) -> list[Split]:
        return [*self.splits, *([self.by] if self.by else [])]

    def cells(self, rows: int) -> list[Cell]:
        splits = self.every
        if self.by and self.colour_count > MOST_COLOURS:
            raise BetahatError(
                f"{self.by.name} has {self.colour_count:,} levels, too many to tell apart by colour. "
                f"Use at most {MOST_COLOURS}."
            )
        codes = np.zeros(rows, dtype=np.intp)
        for part in splits:
            codes = np.where((codes < 0) | (part.codes < 0), -1, codes * len(part.labels) + part.codes)
        names = [part.name for part in splits]
        settings = [
            dict(zip(names, row, strict=True)) for row in product(*(part.settings for part in splits))
        ]
        groups = summaries.groups(codes, len(settings))
        return [Cell(*divmod(k, self.colour_count), settings[k], group) for k, group in enumerate(groups)]

    def panels(self, ax: Axes | None) -> list[Axes]:
        """Titled panels on common scales. The last of several variables runs across."""
        if not self.splits:
            return [canvas.panel(ax)]
        if ax is not None:
            raise BetahatError("facet makes several panels, so it cannot draw in one ax. Leave out either.")
        if (count := prod(len(part.labels) for part in self.splits)) > _MOST_PANELS:
            raise BetahatError(f"facet makes {count:,} panels; the most is {_MOST_PANELS}. Use fewer levels.")
        if self.down is not None:
            return _grid(self.splits[: self.down], self.splits[self.down :])
        titles = _settings(self.splits)
        columns = len(self.splits[-1].labels) if len(self.splits) > 1 else None
        axes = canvas.panels(len(titles), columns, share_x=True, share_y=True)
        for titled, parts in zip(axes, titles, strict=True):
            lines = [parts[0]]
            for part in parts[1:]:
                lines[-1:] = [f"{lines[-1]}, {part}"] if len(lines[-1] + part) <= 30 else [lines[-1], part]
            titled.set_title("\n".join(canvas.shortened(line, 32) for line in lines), fontsize=canvas.SMALL)
        return axes


def label_outer(axes: Sequence[Axes], x: str, y: str) -> None:
    """Name the axes along the bottom and the left of a grid."""
    grid = axes[0].get_gridspec()
    columns = grid.ncols if grid and len(axes) > 1 else 1
    for place, ax in enumerate(axes):
        canvas.label(ax, x * (place + columns >= len(axes)), y * (place % columns == 0))
