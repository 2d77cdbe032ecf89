"""A plot as a picture inside the page.

Pictures are SVG with real text, so the browser's fonts show the scripts that matplotlib's font lacks.
"""

import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from threading import Lock

from matplotlib import style
from matplotlib.axes import Axes

from betahat.errors import BetahatError, already_warned, warn
from betahat.plot import canvas
from betahat.report.blocks import Picture, Text, absent

_SETTINGS = {
    "svg.fonttype": "none",
    # The same result then gives the same page.
    "svg.hashsalt": "betahat",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
}
_MOST_VECTOR_MARKS = 400
_DPI = 200
_settings_lock = Lock()


@contextmanager
def _report_settings() -> Iterator[None]:
    """matplotlib takes these only from its global settings, so they are borrowed for one picture."""
    with _settings_lock, style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from|Matplotlib currently does not support")
        yield


def _rasterize_crowds(ax: Axes) -> None:
    for marks in ax.collections:
        marks.set_rasterized(
            marks.get_rasterized()
            or max(len(marks.get_paths()), len(marks.get_offsets())) > _MOST_VECTOR_MARKS  # type: ignore[arg-type]
        )
    for line in ax.lines:
        line.set_rasterized(len(line.get_xydata()) > _MOST_VECTOR_MARKS)  # type: ignore[arg-type]


def picture(name: str, draw: Callable[[Axes], object], caption: str, alt: str = "") -> Picture | Text:
    """What `draw` puts in a panel, or a sentence that says why it cannot. `name` fits after "the plot of"."""
    image = BytesIO()
    try:
        with _report_settings(), already_warned() as held:
            draw(ax := canvas.card())
            _rasterize_crowds(ax)
            figure = canvas.figure_of(ax)
            if engine := figure.get_layout_engine():  # Left to savefig, the layout costs a second drawing.
                engine.execute(figure)
                figure.set_layout_engine(None)
            figure.savefig(
                image, format="svg", dpi=_DPI, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
            )
    except BetahatError as error:
        return absent(f"There is no plot of {name}. {error}")
    for warning in held:  # Say where, since it may count points of the plot and not the user's rows.
        warn(f"In the plot of {name}: {warning}")
    width, height = (round(100 * inches) for inches in figure.get_size_inches())
    address = "data:image/svg+xml;base64," + b64encode(image.getvalue()).decode()
    return Picture(address, width, height, alt or f"Plot of {name}.", caption)
