"""The tests of a fit's instruments."""

import numpy as np

from betahat.models.panel import PanelFit
from betahat.plot import reading
from betahat.report.blocks import Block, Column, Grid, hint
from betahat.report.numbers import amount, column, p_value

_NAMES = {"weak": "First stage's F for {}", "wu_hausman": "Wu-Hausman", "sargan": "Sargan"}


def tests(fit: PanelFit) -> list[Block]:
    table = fit.instruments()
    names = [_NAMES[test].format(term) for test, term in zip(table["test"], table["term"], strict=True)]
    found = np.array(reading.numbers(table, "df", "statistic", "p_value"))
    rows = np.flatnonzero(found[0])
    df, statistic, p = found[:, rows]
    columns = [
        Column("Test", [names[row] for row in rows], is_text=True),
        column("Degrees of freedom", df, amount),
        column("Statistic", statistic),
        column("p-value", p, p_value),
    ]
    words = (
        "A first stage's F should be well above 10. A small p-value says, for Wu-Hausman, that least squares "
        "would give other estimates, and for Sargan, that the instruments disagree. "
        "These tests assume independent errors of equal spread."
    )
    return [hint(words), Grid(columns)]
