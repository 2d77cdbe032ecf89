"""The pieces of a printed summary."""

import textwrap
from collections.abc import Sequence

import numpy as np

from betahat.errors import listing
from betahat.estimation.estimates import Estimates
from betahat.support import text
from betahat.support.arrays import Floats


def residual_lines(quartiles: Floats, is_weighted: bool) -> list[str]:
    table = text.table(["Min", "1Q", "Median", "3Q", "Max"], [list(map(text.number, quartiles))], 0)
    return ["Weighted residuals:" if is_weighted else "Residuals:", *table, ""]


def coefficient_lines(estimates: Estimates) -> list[str]:
    if not (names := estimates.names):
        return ["No coefficients.", ""]
    tests, letter = estimates.tests(), "z" if estimates.df == np.inf else "t"
    header = ["", "Estimate", "Std. Error", f"{letter} value", f"Pr(>|{letter}|)", "   "]
    rows = (
        [name, text.number(b, 5), text.number(se, 5), text.number(t), text.p_value(p), text.stars(p).ljust(3)]
        for name, b, se, t, p in zip(names, *tests.values(), strict=True)
    )
    lines = ["Coefficients:", *text.table(header, rows)]
    if (tests["p_value"] < 0.1).any():
        lines.append("Marks: *** p < 0.001, ** p < 0.01, * p < 0.05, . p < 0.1")
    if aliased := [name for name, b in zip(names, estimates.values, strict=True) if np.isnan(b)]:
        lines.append(
            f"Not estimable, being aliased with earlier columns ({len(aliased):,}): {listing(aliased)}"
        )
    return [*lines, ""]


def note_lines(notes: Sequence[str]) -> list[str]:
    return [line for note in notes for line in (*textwrap.wrap(note, 100), "")]
