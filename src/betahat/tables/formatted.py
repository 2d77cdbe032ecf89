"""`table`, and its result."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from betahat.errors import BetahatError, choose, probability, whole_number
from betahat.inference.requirements import require_coefficients
from betahat.models.fit import Fit
from betahat.support.atomic import replacing
from betahat.support.calls import public
from betahat.tables import latex, markup, spreadsheets
from betahat.tables.fits import SideBySide
from betahat.tables.frames import frame_grid, is_frame
from betahat.tables.grid import MAX_DIGITS, Grid

_ENDINGS = (".html", ".tex", ".md", ".txt", ".xlsx", ".csv")


@public
def table(
    what: Any,
    *,
    exponentiate: bool = False,
    base_levels: bool | None = None,
    intervals: bool | None = None,
    level: float = 0.95,
    stars: bool = True,
    figures: str | Sequence[str] | None = None,
    digits: int = 4,
    title: str = "",
    notes: str | Sequence[str] = (),
) -> "FormattedTable":
    """Set out fits side by side, or any table, for a terminal, a notebook, a paper or a spreadsheet.

    Args:
        what: A fit, a list of fits, or a dict of them by name. Or a data frame, or a result with `tidy`,
            to which only `digits`, `title` and `notes` apply.
        exponentiate: Whether to show estimates and limits as ratios, of odds or of rates.
        base_levels: Whether each factor's base level has a row. By default it has among ratios.
        intervals: Whether fits side by side have intervals in place of standard errors. Ratios always have.
        level: The confidence level of the intervals.
        stars: Whether fits side by side have marks for small p-values.
        figures: The columns of `glance` to show at the foot. The default is the rows used, R² and AIC.
        digits: The number of significant digits.
        title: A caption.
        notes: A sentence, or several, to go under the table.

    Returns:
        A table that prints in a terminal and in a notebook, and has `save`.

    >>> fit = bh.glm("survived ~ sex", bh.datasets.load("titanic"), "binomial")
    >>> bh.table(fit, exponentiate=True, digits=2, figures="nobs")
    Term             Ratio    2.5%  97.5%  p-value
    ----------------------------------------------
    (Intercept)      2.7     2.2     3.3    <2e-16
    sexfemale        1      (base)
    sexmale          0.088   0.068   0.12   <2e-16
    ----------------------------------------------
    Observations  1309
    ----------------------------------------------
    Estimates and limits are exponentiated.
    """
    if (digits := whole_number("digits", digits)) > MAX_DIGITS:
        raise BetahatError(f"digits must be {MAX_DIGITS} at most, which is all that a number has.")
    if isinstance(what, Fit | Mapping | list | tuple):
        bases = _switch("base_levels", base_levels, exponentiate)
        intervals = _switch("intervals", intervals, exponentiate)
        if exponentiate and not intervals:
            raise BetahatError("A ratio is shown with its interval, as its standard error would mislead.")
        chosen = None if figures is None else _texts("figures", figures)
        level = probability("level", level)
        fits = SideBySide(_by_name(what), exponentiate, bases, intervals, level, stars, chosen, digits)
        flat = fits.flat()
        shown = flat if isinstance(what, Fit) else fits.stacked()
    else:
        if exponentiate or base_levels or intervals or level != 0.95 or figures is not None:
            raise BetahatError(
                "exponentiate, base_levels, intervals, level and figures apply to fits. "
                "Any other table is shown with the numbers that it has."
            )
        shown = flat = _of_result(what, digits)
    more = _texts("notes", notes)
    return FormattedTable(
        *(replace(grid, title=str(title or ""), notes=[*grid.notes, *more]) for grid in (shown, flat))
    )


def _switch(argument: str, given: bool | None, default: bool) -> bool:
    return bool(default if given is None else choose(argument, given, (True, False)))


def _texts(argument: str, given: Any) -> list[str]:
    texts = [given] if isinstance(given, str) else given
    if not (isinstance(texts, list | tuple) and all(isinstance(one, str) for one in texts)):
        raise BetahatError(f"{argument} must be text, or a list of texts; got {given!r}.")
    return list(texts)


def _by_name(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        fits = [given] if isinstance(given, Fit) else given
        given = {f"({number})": fit for number, fit in enumerate(fits, 1)}
    named = {str(name): require_coefficients(fit, "table") for name, fit in given.items()}
    if not named or len(named) < len(given):
        raise BetahatError("table needs one or more fits, with different names.")
    return named


def _of_result(given: Any, digits: int) -> Grid:
    if is_frame(given):
        return frame_grid(given, digits)
    if not hasattr(given, "tidy"):
        raise BetahatError(
            f"table takes fits, a data frame, or a result that has tidy(); got {type(given).__name__}."
        )
    return replace(frame_grid(given.tidy(), digits), notes=getattr(given, "notes", ()))


def ending_of(path: str | os.PathLike[str]) -> str:
    """That of a file which a table can be written to."""
    ending = os.path.splitext(path)[1].lower() if isinstance(path, str | os.PathLike) else ""
    if ending not in _ENDINGS:
        raise BetahatError(f"A table's file must end in one of {', '.join(_ENDINGS)}; got {str(path)!r}.")
    return ending


@dataclass(frozen=True, eq=False, repr=False)
class FormattedTable:
    """The result of `table`."""

    _shown: Grid
    # For spreadsheets, with one number in each cell.
    _flat: Grid

    def __repr__(self) -> str:
        return markup.as_text(self._shown)

    def _repr_html_(self) -> str:
        return self.to_html()

    def to_html(self) -> str:
        """The table as HTML, to go inside a page.

        Returns:
            One element, which holds its own styles.

        >>> "<td" in bh.table(bh.datasets.load("states")).to_html()
        True
        """
        return markup.as_html(self._shown)

    def to_latex(self) -> str:
        r"""The table as LaTeX, to go inside a document.

        Returns:
            The source. Its first line names the packages that it needs.

        >>> print(bh.table(bh.lm("y ~ 1", {"y": [1, 2, 6]})).to_latex().splitlines()[0])
        % Needs \usepackage{booktabs}
        """
        return latex.as_latex(self._shown)

    def to_markdown(self) -> str:
        """The table as Markdown.

        Returns:
            A table of pipes, as GitHub and Pandoc read it.

        >>> bh.table([bh.lm("y ~ 1", {"y": [1, 2, 6]})]).to_markdown().splitlines()[2]
        '| (Intercept)  |   3.000 |'
        """
        return markup.as_markdown(self._shown)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table, whole or not at all.

        Args:
            path: A file whose ending gives the format: .html, .tex, .md, .txt, .xlsx or .csv.

        >>> bh.table(bh.lm("Life.Exp ~ Murder", bh.datasets.load("states"))).save("murder.xlsx")
        """
        content: Callable[[], bytes] = {
            ".html": lambda: markup.as_page(self._shown).encode(),
            ".tex": lambda: self.to_latex().encode(),
            ".md": lambda: self.to_markdown().encode(),
            ".txt": lambda: f"{self!r}\n".encode(),
            ".xlsx": lambda: spreadsheets.as_workbook(self._flat),
            ".csv": lambda: spreadsheets.as_csv(self._flat).encode(),
        }[ending_of(path)]
        with replacing(path) as file:
            file.write(content())
