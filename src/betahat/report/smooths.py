"""The table of smooths, and a plot of each."""

from typing import TYPE_CHECKING

import numpy as np

from betahat.estimation.term_parts import term_parts
from betahat.inference.requirements import has_smooths
from betahat.plot import reading, sampling
from betahat.plot.term_panels import MOST_PANELS, panel_of
from betahat.report import numbers
from betahat.report.blocks import Block, Column, Gallery, Grid, hint
from betahat.report.diagnostics import how_shown
from betahat.report.numbers import column, p_value
from betahat.report.pictures import picture

if TYPE_CHECKING:
    from betahat.models.gam import AdditiveFit


def table(fit: "AdditiveFit") -> list[Block]:
    smooths = fit.smooths()
    names = list(smooths["term"])
    found = np.array(reading.numbers(smooths, "edf", "ref_df", "statistic", "p_value"))
    rows = numbers.first_rows(found[-1])
    edf, ref_df, statistic, p = found[:, rows]
    columns = [
        Column("Smooth", [names[row] for row in rows], is_text=True),
        column("edf", edf),
        column("Reference df", ref_df, is_minor=True),
        column("F" if fit.family_instance.estimates_dispersion else "Chi-square", statistic, is_minor=True),
        column("p-value", p, p_value),
    ]
    words = (
        "The effective degrees of freedom (edf) say how much a smooth bends: a straight line has 1. "
        "The p-value tests whether it is zero everywhere."
    )
    return [
        hint(words),
        *numbers.cut(len(rows), len(names), "smooths", "the most significant"),
        Grid(columns),
    ]


def plots(fit: "AdditiveFit") -> list[Block]:
    fit.model.require_rows()
    view = sampling.in_sample(fit)
    assert has_smooths(view)
    parts = [part for part in term_parts(fit.model.design) if part.smooth]
    panels = [panel for part in parts[:MOST_PANELS] if (panel := panel_of(view, part)).is_drawable]
    words = "Each plot shows what one smooth adds to the linear predictor. A curve has a 95% band"
    words += ", and its points are partial residuals." if fit.family_instance.is_linear else "."
    if any(len(panel.axes) > 1 and not panel.is_random for panel in panels):
        words += " A surface is blank far from the data."
    if any(panel.is_random for panel in panels):
        words += " Random effects lie near their line if they are normal."
    pictures = [picture(panel.part.name, panel.draw, f"The smooth {panel.part.name}.") for panel in panels]
    return [
        hint(words),
        *numbers.cut(len(panels), len(parts), "smooths", "the first that have at most two variables"),
        *how_shown(view, has_rows=fit.family_instance.is_linear),
        Gallery(pictures),
    ]
