"""Figures, panels, colours and text. Style is set on each artist, so global settings stay as they are."""

import textwrap
from collections.abc import Sequence
from datetime import UTC
from io import BytesIO
from math import ceil, sqrt
from typing import Any

from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_hex
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, ScalarFormatter

from betahat.errors import BetahatError

# Okabe and Ito's colours, without the yellow that is faint on white.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED = PALETTE[:2]
GREY = "#666666"
SMALL = 8.5
WIDTH, HEIGHT = 5.6, 3.8


class Sheet(Figure):
    """A figure outside pyplot, which is freed like any other object, yet can be shown."""

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()

    def show(self, warn: bool = True) -> None:
        """Open a window and, in a script, wait until it is closed."""
        from matplotlib import pyplot

        def itself(*_: Any, **__: Any) -> Figure:
            return self

        if self.canvas.manager is None or not pyplot.fignum_exists(self.canvas.manager.num):
            pyplot.figure(FigureClass=itself)  # type: ignore[arg-type]
        pyplot.show()
        if not pyplot.isinteractive():
            pyplot.close(self)


def _styled(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#ececec", linewidth=0.6)
    ax.set_axisbelow(True)
    ax.tick_params(labelsize=SMALL)
    return ax


def panel(ax: Axes | None, width: float = WIDTH, height: float = HEIGHT) -> Axes:
    """The caller's axes, or those of a new figure."""
    if ax is None:
        return _styled(Sheet((width, height), layout="constrained").add_subplot())
    if not isinstance(ax, Axes):
        raise BetahatError(f"ax must be one matplotlib Axes; got {type(ax).__name__}.")
    return ax


def panels(
    count: int, columns: int | None = None, *, share_x: bool = False, share_y: bool = False
) -> list[Axes]:
    """The axes of a new figure, row by row."""
    columns = columns or (count if count <= 3 else ceil(sqrt(count)))
    rows = ceil(count / columns)
    width, height = (3.4, 2.7) if columns <= 2 else (2.5, 2.1)
    size = (max(columns * width + 0.5, WIDTH), max(rows * height + 0.6, 3.3))
    figure = Sheet(size, layout="constrained")
    grid = list(figure.subplots(rows, columns, sharex=share_x, sharey=share_y, squeeze=False).flat)
    for place in range(count, len(grid)):
        grid[place].remove()
        grid[place - columns].tick_params(labelbottom=True)
    return [_styled(ax) for ax in grid[:count]]


def stacked(width: float, heights: Sequence[float]) -> list[Axes]:
    """The axes of a new figure, one above the other, with a common x axis."""
    figure = Sheet((width, sum(heights) + 0.7), layout="constrained")
    grid = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)
    return [_styled(ax) for ax in grid.flat]


def figure_of(ax: Axes) -> Figure:
    figure = ax.figure.figure
    assert isinstance(figure, Figure)
    return figure


def colours(count: int) -> list[str]:
    if count <= len(PALETTE):
        return list(PALETTE[:count])
    return [to_hex(colormaps["viridis"](0.9 * k / (count - 1))) for k in range(count)]


def plain(words: str, width: int = 48) -> str:
    """Text wrapped to a width, whose dollar signs do not start mathematics."""
    return textwrap.fill(words, width, max_lines=4, placeholder="…").replace("$", r"\$")


def shortened(words: str, width: int = 44) -> str:
    """Text on one line. Names of columns differ at their ends, so the middle goes."""
    if len(words) > width:
        words = f"{words[: width // 2 - 1]}…{words[-width // 2 :]}"
    return words.replace("$", r"\$")


def label(ax: Axes, x: str, y: str, title: str = "") -> None:
    ax.set_xlabel(plain(x, 40), fontsize=SMALL + 1)
    ax.set_ylabel(plain(y, 34), fontsize=SMALL + 1)
    if title:
        ax.set_title(plain(title), fontsize=SMALL + 1, loc="left")


def footnote(owner: Axes | Figure, words: str) -> None:
    """A line of small print below the panels."""
    style: dict[str, Any] = {"fontsize": SMALL - 1, "color": GREY, "ha": "right"}
    if isinstance(owner, Axes):
        owner.annotate(words, (1, 0), (0, -34), "axes fraction", "offset points", va="top", **style)
    else:
        room = 0.18 / owner.get_figheight()
        owner.set_layout_engine("constrained", rect=(0, room, 1, 1 - room))
        owner.text(0.99, 0.04 / owner.get_figheight(), words, va="bottom", **style)


def legend(owner: Axes | Figure, entries: Sequence[tuple[Artist, str]], title: str = "") -> None:
    """A key to the right of the panels, where it hides nothing."""
    place: dict[str, Any] = (
        {"loc": "center left", "bbox_to_anchor": (1.01, 0.5)}
        if isinstance(owner, Axes)
        else {"loc": "outside right center"}
    )
    key = owner.legend(
        [handle for handle, _ in entries],
        # Some versions of matplotlib drop a label that starts with an underscore.
        [" " * name.startswith("_") + shortened(name, 28) for _, name in entries],
        title=plain(title, 20) or None,
        frameon=False,
        fontsize=SMALL,
        title_fontsize=SMALL,
        ncols=ceil(len(entries) / 16),
        **place,
    )
    if isinstance(sheet := owner.figure, Sheet):
        widest = max(len(text.get_text()) for text in key.get_texts())
        sheet.set_figwidth(sheet.get_figwidth() + ceil(len(entries) / 16) * (0.5 + 0.06 * widest))


def _compact(value: float, _: object = None) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1e12:
            return f"{value / size:g}{suffix}"
    return f"{value:g}".replace("-", "−")


def compact_ticks(axis: Axis) -> None:
    """Once the data is drawn: few enough ticks, with short enough labels, for a narrow panel."""
    low, high = sorted(axis.get_view_interval())
    if axis.get_scale() == "log":
        steps = (1.0,) if high > 300 * low else (1.0, 3.0) if high > 30 * low else (1.0, 2.0, 5.0)
        axis.set_major_locator(LogLocator(subs=steps, numticks=7) if high > 6 * low else MaxNLocator(5))
        axis.set_minor_formatter(NullFormatter())
        axis.set_major_formatter(FuncFormatter(_compact))
        return
    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], min_n_ticks=3))
    if high - low >= 1e4 and high - low > 1e-3 * abs(high):
        axis.set_major_formatter(FuncFormatter(_compact))
    elif max(-low, high) < 1e-2:
        formatter = ScalarFormatter(useMathText=True)
        formatter.set_powerlimits((-3, 6))
        axis.set_major_formatter(formatter)
        axis.get_offset_text().set_fontsize(SMALL)


def date_ticks(axis: Axis) -> None:
    """Name days since 1970, which is how matplotlib counts too, as dates."""
    locator = AutoDateLocator(UTC, minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator, UTC))  # type: ignore[no-untyped-call]
    axis.get_offset_text().set_fontsize(SMALL)


def level_ticks(ax: Axes, levels: Sequence[str]) -> None:
    """Name the positions 0, 1, ... on the x axis, turning and thinning names that would collide."""
    inches = ax.get_position().width * figure_of(ax).get_figwidth()
    names = [shortened(level, 18) for level in levels]
    is_crowded = (max(map(len, names)) + 1) * len(names) > 13 * inches
    step = ceil(len(names) / (6 * inches))
    ax.set_xticks(range(0, len(names), step), names[::step], rotation=90 * is_crowded)
    ax.set_xlim(-0.6, len(names) - 0.4)
    ax.grid(False, axis="x")
