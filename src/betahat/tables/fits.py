"""Fits side by side, as grids."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from betahat.errors import BetahatError, listing
from betahat.models.parametric import ParametricFit
from betahat.support import text
from betahat.support.lazy import cached_property
from betahat.tables.coefficients import (
    Key,
    Line,
    coefficient_lines,
    figures_of,
    groups_of,
    merged_keys,
    smooth_lines,
    variance_lines,
)
from betahat.tables.grid import Cell, Grid, Row, number_cell, require_size

_USUAL_FIGURES = ("nobs", "r_squared", "adj_r_squared", "aic")
_FIGURE_LABELS = {
    "nobs": "Observations",
    "r_squared": "R²",
    "adj_r_squared": "Adjusted R²",
    "aic": "AIC",
    "bic": "BIC",
    "loglik": "Log-likelihood",
    "deviance": "Deviance",
}
# Only differences of these mean anything, so their leading digits are not enough.
_TO_ONE_DECIMAL = ("aic", "bic", "loglik")


@dataclass(frozen=True, eq=False)
class SideBySide:
    fits: Mapping[str, ParametricFit]
    exponentiate: bool
    base_levels: bool
    intervals: bool
    level: float
    stars: bool
    figures: Sequence[str] | None
    digits: int

    @cached_property
    def _sections(self) -> list[list[dict[Key, Line]]]:
        """The coefficients, the smooths and the variances of each fit."""
        fits = self.fits.values()
        coefficients = [
            coefficient_lines(fit, self.level, self.exponentiate, self.base_levels) for fit in fits
        ]
        require_size(len(set().union(*coefficients)), len(Line._fields) * len(fits))
        return [coefficients, list(map(smooth_lines, fits)), list(map(variance_lines, fits))]

    @cached_property
    def _labels(self) -> list[str]:
        has_outcomes = any(outcome for lines in self._sections[0] for outcome, _ in lines)
        return ["Outcome"] * has_outcomes + ["Term"]

    def _label(self, key: Key) -> list[Cell]:
        return [Cell(part) for part in key[-len(self._labels) :]]

    @cached_property
    def _footer(self) -> list[tuple[str, list[Cell]]]:
        """Each figure's label, and its cell for each fit."""
        found = list(map(figures_of, self.fits.values()))
        known = list(dict.fromkeys(name for figures in found for name in figures))
        if unknown := [name for name in self.figures or () if name not in known]:
            raise BetahatError(f"No fit has the figure {unknown[0]!r}. They have: {listing(known, 30)}.")

        def cell(name: str, value: float) -> Cell:
            if name in _TO_ONE_DECIMAL and math.isfinite(value):
                return Cell(f"{value:.1f}", value)
            return number_cell(name, value, self.digits)

        rows = [
            (_FIGURE_LABELS.get(name, name), [cell(name, figures.get(name, math.nan)) for figures in found])
            for name in (_USUAL_FIGURES if self.figures is None else self.figures)
        ]
        groups = list(map(groups_of, self.fits.values()))
        rows = [
            (f"Groups by {name}", [cell("nobs", counts.get(name, math.nan)) for counts in groups])
            for name in dict.fromkeys(name for counts in groups for name in counts)
        ] + rows
        responses = [Cell(fit.model.response_label) for fit in self.fits.values()]
        rows = [("Response", responses)] * (len(set(responses)) > 1) + rows
        return [(label, cells) for label, cells in rows if any(cell.text for cell in cells)]

    @property
    def _notes(self) -> list[str]:
        lines = [line for lines in self._sections[0] for line in lines.values()]
        notes = ["Estimates and limits are exponentiated."] * self.exponentiate
        if self.exponentiate and any(self._sections[-1]):
            notes.append("Standard deviations and correlations are not.")
        notes += ["NA: cannot be estimated."] * any(math.isnan(line.estimate) for line in lines)
        if len(self.fits) > 1 and any(fit.settings._asdict().get("reml") for fit in self.fits.values()):
            notes.append(
                "Under REML, likelihoods and AICs compare only REML fits with the same fixed effects."
            )
        owners: dict[str, list[str]] = {}
        for name, fit in self.fits.items():
            for note in (*fit.details, *fit.notes):
                owners.setdefault(note.removesuffix(".") + ".", []).append(name)
        return notes + [
            note if len(names) == len(self.fits) else f"{', '.join(names)}: {note}"
            for note, names in owners.items()
        ]

    def _estimate(self, line: Line) -> Cell:
        cell = number_cell("estimate", line.estimate, self.digits)
        return cell if cell.text else Cell("NA")

    def _grid(self, header: list[str], rows_of: Callable[[Line | None], list[Row]], notes: list[str]) -> Grid:
        """`rows_of` gives a fit's cells for one coefficient: one row or several, all of one width."""
        width, sections = len(header) // len(self.fits), list[list[Row]]()
        for section in self._sections:
            rows: list[Row] = []
            for key in merged_keys(section):
                stacked = zip(*(rows_of(lines.get(key)) for lines in section), strict=True)
                for place, pieces in enumerate(stacked):
                    cells = [cell for piece in pieces for cell in piece]
                    if any(cell.text for cell in cells):
                        rows.append(self._label(("", "") if place else key) + cells)
            sections.append(rows)
        sections.append(
            [
                self._label(("", label)) + [one for cell in cells for one in (cell, *[Cell()] * (width - 1))]
                for label, cells in self._footer
            ]
        )
        is_words = [True] * len(self._labels) + [False] * len(header)
        return Grid(self._labels + header, list(filter(None, sections)), is_words, notes + self._notes)

    def flat(self) -> Grid:
        """A row for each coefficient, and a number in each cell."""
        tail = 50 * (1 - self.level)
        columns = {
            "estimate": "exp(Estimate)" if self.exponentiate else "Estimate",
            "std_error": "Std. Error",
            "conf_low": f"{tail:g}%",
            "conf_high": f"{100 - tail:g}%",
            "p_value": "p-value",
        }
        if self.exponentiate:  # It belongs to the logarithm, and would mislead beside a ratio.
            del columns["std_error"]
            if all(fit.family_instance.link.name in ("log", "logit") for fit in self.fits.values()):
                columns["estimate"] = "Ratio"

        def rows_of(line: Line | None) -> list[Row]:
            if line is None:
                return [[Cell()] * len(columns)]
            others = [number_cell(name, getattr(line, name), self.digits) for name in list(columns)[1:]]
            return [[self._estimate(line), Cell("(base)") if line.is_base else others[0], *others[1:]]]

        prefixes = [f"{name}: " for name in self.fits] if len(self.fits) > 1 else [""]
        return self._grid([prefix + label for prefix in prefixes for label in columns.values()], rows_of, [])

    def _uncertainty(self, line: Line) -> Cell:
        if line.is_base:
            return Cell("(base)")
        if math.isnan(line.std_error):
            return Cell()
        if not self.intervals:
            return Cell("(" + text.number(line.std_error, self.digits), line.std_error, ")")
        low, high = (text.number(limit, self.digits) for limit in (line.conf_low, line.conf_high))
        return Cell(f"[{low}, {high}", line.conf_low, "]")

    def stacked(self) -> Grid:
        """A column for each fit, with each estimate above its standard error or its interval."""

        def rows_of(line: Line | None) -> list[Row]:
            if line is None:
                return [[Cell()], [Cell()]]
            mark = text.stars(line.p_value).strip(".") * self.stars
            return [[self._estimate(line)._replace(mark=mark)], [self._uncertainty(line)]]

        key = f"{100 * self.level:g}% confidence intervals" if self.intervals else "Standard errors"
        marks = " *** p < 0.001, ** p < 0.01, * p < 0.05." * self.stars
        return self._grid(list(self.fits), rows_of, [f"{key} are in brackets.{marks}"])
