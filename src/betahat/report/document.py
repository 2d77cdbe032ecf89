"""From a result to the text of its page, and to a file."""

import os
from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from importlib.resources import files

import numpy as np
from jinja2 import Environment, StrictUndefined, Template

from betahat.errors import already_warned, choose
from betahat.plot.canvas import legible
from betahat.plot.selection import CRITERIA
from betahat.report.outline import Result, outline
from betahat.support.atomic import replacing
from betahat.support.calls import public

_MOST_NOTES = 50
_MOST_CHARACTERS = 2_000


def _shown(value: object) -> str:
    """Text cut to length, with control characters spelled out, since any of it may be the user's."""
    words = str(value)
    rest = len(words) - _MOST_CHARACTERS
    return legible(words[:_MOST_CHARACTERS]) + (f"… (cut: {rest:,} more characters)" if rest > 0 else "")


@cache
def _template() -> Template:
    folder = files("betahat.report")
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"shown": _shown, "kind": lambda block: type(block).__name__}
    style = (folder / "page.css").read_text(encoding="utf-8")
    digest = b64encode(sha256(style.encode()).digest()).decode()
    source = (folder / "page.html").read_text(encoding="utf-8")
    return environment.from_string(source, {"style": style, "style_digest": digest})


@public
def page(result: Result, *, source: str = "", warnings: Sequence[str] = (), criterion: str = "bic") -> str:
    """A result as one HTML page, with its tables and plots, that needs no other file.

    Args:
        result: A fit, or the result of `step`, `eliminate`, `regsubsets`, `glmnet` or `cv_glmnet`.
        source: A name for the data.
        warnings: Messages that the fit gave, to be shown at the top.
        criterion: What picks the best subset: "bic", "aic", "cp" or "adj_r_squared".

    Returns:
        The page's text.

    >>> "Murder" in bh.report.page(bh.lm("Life.Exp ~ Murder", bh.datasets.load("states")))
    True
    """
    choose("criterion", criterion, CRITERIA)
    with already_warned() as held, np.errstate(all="ignore"):
        content = outline(result, criterion)
    given = [warnings] if isinstance(warnings, str) else warnings
    notes = list(dict.fromkeys(map(str, (*given, *content.notes, *held))))
    if len(notes) > _MOST_NOTES:
        # The fit's own notes come last, and must outlast a flood of given ones.
        half = _MOST_NOTES // 2
        notes[half:-half] = [f"{len(notes) - 2 * half:,} more are not shown."]
    return _template().render(content._replace(notes=notes)._asdict(), source=str(source))


@public
def write(
    result: Result,
    path: str | os.PathLike[str],
    *,
    source: str = "",
    warnings: Sequence[str] = (),
    criterion: str = "bic",
) -> None:
    """Write a result's `page` to a file.

    Args:
        result: A fit, or the result of `step`, `eliminate`, `regsubsets`, `glmnet` or `cv_glmnet`.
        path: The file, which is replaced whole or not at all.
        source: A name for the data.
        warnings: Messages that the fit gave, to be shown at the top.
        criterion: What picks the best subset: "bic", "aic", "cp" or "adj_r_squared".

    >>> bh.report.write(bh.lm("Life.Exp ~ Murder", bh.datasets.load("states")), "life.html")
    """
    text = page(result, source=source, warnings=warnings, criterion=criterion)
    with replacing(path) as file:
        file.write(text.encode())
