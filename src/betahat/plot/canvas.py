"""Figures, panels, colours and text. Style is set on each artist, so global settings stay as they are."""

import textwrap
import unicodedata
from collections.abc import Sequence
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
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, ScalarFormatter

from betahat.data.clock import Clock, time_zone
from betahat.errors import BetahatError
from betahat.support.text import printable

# Okabe and Ito's colours, without the yellow that is faint on white.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED = PALETTE[:2]
GREY = "#666666"
SMALL = 8.5
WIDTH, HEIGHT = 5.6, 3.8
CARD_WIDTH, CARD_HEIGHT = 3.5, 2.7
# The most levels that are all named on the axis of a `Card`.
CARD_LEVELS = 16
_JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"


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


class Card(Sheet):
    """A report's figure: one panel that is legible at a phone's width, and so grows only downward."""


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


def card() -> Axes:
    return _styled(Card((CARD_WIDTH, CARD_HEIGHT), layout="constrained").add_subplot())


def panels(
    count: int, columns: int | None = None, *, share_x: bool = False, share_y: bool = False
) -> list[Axes]:
    """The axes of a new figure, row by row."""
    columns = columns or (count if count <= 3 else ceil(sqrt(count)))
    rows = ceil(count / columns)
    width, height = (3.4, 2.7) if columns <= 2 else (2.5, 2.1) if columns <= 4 else (1.8, 2.0)
    size = (max(columns * width + 0.5, WIDTH), max(rows * height + 0.6, 3.3))
    figure = Sheet(size, layout="constrained")
    grid = list(figure.subplots(rows, columns, sharex=share_x, sharey=share_y, squeeze=False).flat)
    for place in range(count, len(grid)):
        grid[place].remove()
        grid[place - columns].tick_params(labelbottom=True)
    return [_styled(ax) for ax in grid[:count]]


def stacked(width: float, heights: Sequence[float], *, share_x: bool = True) -> list[Axes]:
    """The axes of a new figure, one above the other."""
    # Each x axis needs room for its own ticks.
    figure = Sheet((width, sum(heights) + 0.7 + 0.35 * len(heights) * (not share_x)), layout="constrained")
    grid = figure.subplots(len(heights), sharex=share_x, height_ratios=heights, squeeze=False)
    return [_styled(ax) for ax in grid.flat]


def figure_of(ax: Axes) -> Figure:
    """The whole figure, even if the axes are in a subfigure."""
    return ax.figure.figure


def colours(count: int, *, is_ordered: bool = False) -> list[str]:
    if count <= (1 if is_ordered else len(PALETTE)):
        return list(PALETTE[:count])
    # The yellow end is too faint for a level that may be the one of most interest.
    end = 0.8 if is_ordered else 0.9
    return list(map(to_hex, colormaps["viridis"]([end * k / (count - 1) for k in range(count)])))


def legible(words: str) -> str:
    """The text with its control characters spelled out. Spaces and the joiners of some scripts stay."""
    if words.isprintable():
        return words
    return "".join(c if c in _JOINERS or unicodedata.category(c) == "Zs" else printable(c) for c in words)


def plain(words: str, width: int = 48) -> str:
    """Text wrapped to a width, whose dollar signs do not start mathematics."""
    return textwrap.fill(legible(words), width, max_lines=4, placeholder="…").replace("$", r"\$")


def shortened(words: str, width: int = 44) -> str:
    """Text cut to one line. The middle goes, since names of columns tend to differ at their ends."""
    if len(words := legible(words)) > width:
        words = f"{words[: width // 2 - 1]}…{words[-width // 2 :]}"
    return words.replace("$", r"\$")


def label(ax: Axes, x: str, y: str, *, width: int = 40) -> None:
    ax.set_xlabel(plain(x, width), fontsize=SMALL + 1)
    ax.set_ylabel(plain(y, 34), fontsize=SMALL + 1)


def title(ax: Axes, words: str, width: int = 48) -> None:
    """Name a panel, once its data is drawn and its ticks are set."""
    if words:
        ax.set_title(plain(words, width), fontsize=SMALL + 1, loc="left", y=_title_height(ax))


def _title_height(ax: Axes) -> float | None:
    """None has matplotlib search for a clear place in every pass, which only a power of ten calls for."""
    formatter = ax.yaxis.get_major_formatter()
    formatter.format_ticks(list(ax.get_yticks()))
    return 1.0 if isinstance(ax.figure, Sheet) and not formatter.get_offset() else None


def headnote(owner: Axes | Figure, words: str) -> None:
    """Small print above the panels, if there is any. The words must be `plain`."""
    if words and isinstance(owner, Axes):
        owner.set_title(words, fontsize=SMALL, color=GREY, y=_title_height(owner))
    elif words and isinstance(owner, Figure):
        owner.suptitle(words, fontsize=SMALL, color=GREY)


def footnote(owner: Axes | Figure, words: str) -> None:
    """A line of small print below the panels."""
    style: dict[str, Any] = {"fontsize": SMALL - 1, "color": GREY, "ha": "right"}
    if isinstance(owner, Axes):
        # Hung from the axis's name, so that it clears tick labels of any height.
        place = ("axes fraction", owner.xaxis.label)
        words = plain(words, int(12 * owner.get_position().width * figure_of(owner).get_figwidth()) + 10)
        owner.annotate(words, (1, 0), (0, -4), place, "offset points", va="top", **style)
    else:
        room = 0.18 / owner.get_figheight()
        owner.set_layout_engine("constrained", rect=(0, room, 1, 1 - room))
        owner.text(0.99, 0.04 / owner.get_figheight(), words, va="bottom", **style)


def legend(owner: Axes | Figure, entries: Sequence[tuple[Artist, str]], title: str = "") -> None:
    """A key where it hides nothing: to the right of the panels, or below a card."""
    # Some versions of matplotlib drop a label that starts with an underscore.
    names = [" " * name.startswith("_") + shortened(name, 28) for _, name in entries]
    sheet, columns, inches = owner.figure, ceil(len(entries) / 16), 0.5 + 0.06 * max(map(len, names))
    place: dict[str, Any] = {"loc": "outside right center"}
    if isinstance(sheet, Card):
        owner, columns = sheet, min(max(int(CARD_WIDTH / (inches + 0.1)), 1), len(names))
        place = {"loc": "outside lower center", "columnspacing": 1.0, "handlelength": 1.5}
        sheet.set_figheight(sheet.get_figheight() + 0.18 * (ceil(len(names) / columns) + bool(title)) + 0.1)
    elif isinstance(owner, Axes):
        place = {"loc": "center left", "bbox_to_anchor": (1.01, 0.5)}
    if type(sheet) is Sheet:
        sheet.set_figwidth(sheet.get_figwidth() + columns * inches)
    owner.legend(
        [handle for handle, _ in entries],
        names,
        title=plain(title, 20) or None,
        frameon=False,
        fontsize=SMALL,
        title_fontsize=SMALL,
        ncols=columns,
        **place,
    )


def _compact(value: float, _: object = None) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1e12:
            return f"{value / size:g}{suffix}"
    return f"{value:g}".replace("-", "−")


def ticks(axis: Axis, clock: Clock | None = None) -> None:
    """Set ticks few and short enough for a narrow panel, or dates given a clock. Draw the data first."""
    if clock and clock.kind != "days":
        _time_ticks(axis, clock)
        return
    low, high = sorted(axis.get_view_interval())
    if axis.get_scale() == "log":
        steps = (1.0,) if high > 300 * low else (1.0, 3.0) if high > 30 * low else (1.0, 2.0, 5.0)
        axis.set_major_locator(LogLocator(subs=steps, numticks=7) if high > 6 * low else MaxNLocator(5))
        axis.set_minor_locator(NullLocator())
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


def _time_ticks(axis: Axis, clock: Clock) -> None:
    """Tables and matplotlib both count time in days since 1970, so the values need no converting."""
    zone = time_zone(clock.zone or "UTC")
    locator = AutoDateLocator(zone, minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
    axis.set_major_locator(locator)
    if clock.is_moment:
        axis.set_major_formatter(ConciseDateFormatter(locator, zone))  # type: ignore[no-untyped-call]
    else:
        axis.set_major_formatter(FuncFormatter(lambda days, _: clock.text(days).removesuffix(":00")))
    axis.get_offset_text().set_fontsize(SMALL)


def level_ticks(ax: Axes, levels: Sequence[str]) -> None:
    """Name the positions 0, 1, ... on the x axis, turning and thinning names that would collide."""
    inches = ax.get_position().width * figure_of(ax).get_figwidth()
    names = [shortened(level, 18) for level in levels]
    is_crowded = (max(map(len, names)) + 1) * len(names) > 13 * inches
    room = int(13 * inches / len(names)) - 1
    if is_crowded and all(len(word) <= room for level in levels for word in legible(level).split()):
        names, is_crowded = [plain(level, max(room, 2)) for level in levels], False
    step = ceil(len(names) / (CARD_LEVELS if isinstance(ax.figure, Card) else 6 * inches))
    # Slanted names take less height than upright ones, but need more room between them.
    is_slanted = is_crowded and len(names) <= 3.5 * inches
    turn: dict[str, Any] = {"rotation": 90 * is_crowded}
    if is_slanted:
        turn = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(0, len(names), step), names[::step], **turn)
    if is_crowded and isinstance(sheet := ax.figure, Card):
        sheet.set_figheight(
            sheet.get_figheight() + (0.03 if is_slanted else 0.06) * max(map(len, names[::step]))
        )
    ax.set_xlim(-0.6, len(names) - 0.4)
    ax.grid(False, axis="x")


def row_ticks(ax: Axes, names: Sequence[str]) -> None:
    """Name the positions 0, 1, ... from the top down. The names must be `shortened`."""
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.4, -0.6)
