"""A mixed model's variances, and a plot of each term's random effects."""

from typing import TYPE_CHECKING

from matplotlib.axes import Axes

from betahat.plot import canvas
from betahat.plot.estimates import MOST_PANELS, Caterpillar, caterpillars
from betahat.report import numbers
from betahat.report.blocks import Block, Column, Gallery, Grid, Picture, Text, hint
from betahat.report.pictures import picture
from betahat.tables.frames import columns_of

if TYPE_CHECKING:
    from betahat.models.mixed.fit import MixedFit


def _tables(fit: "MixedFit") -> list[Block]:
    rows = list(zip(*columns_of(fit.variances()).values(), strict=False))
    spreads = [(group, term or "", estimate) for group, term, other, estimate in rows if not other]
    pairs = [(group, f"{term} with {other}", estimate) for group, term, other, estimate in rows if other]
    grids: list[Block] = []
    for heading, part in (("Standard deviation", spreads), ("Correlation", pairs)):
        if part:
            groups, terms, estimates = zip(*part, strict=True)
            labels = [Column("Group", groups, is_text=True), Column("Term", terms, is_text=True)]
            values = (float("nan") if value is None else value for value in estimates)
            grids.append(Grid([*labels, numbers.column(heading, values)]))
    return grids


def _picture(one: Caterpillar) -> Picture | Text:
    def draw(ax: Axes) -> None:
        canvas.figure_of(ax).set_figheight(one.inches)
        one.draw(ax)

    caption = f"How each {one.group} departs in {one.term}."
    return picture(f"the effects of {one.term} by {one.group}", draw, caption)


def variances_and_plots(fit: "MixedFit") -> list[Block]:
    found = caterpillars(fit)
    pictures = [_picture(one) for one in found[:MOST_PANELS]]
    return [
        hint(
            "The coefficients are those of a typical group. A standard deviation says how far the groups "
            "depart from them, in the same units."
        ),
        *_tables(fit),
        hint("Each group's estimate is shrunk toward zero, and more so if the group has few rows."),
        *numbers.cut(len(pictures), len(found), "terms", "the first"),
        Gallery(pictures),
    ]
