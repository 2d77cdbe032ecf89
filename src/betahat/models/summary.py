"""The pieces of a printed summary."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np

from betahat import text
from betahat.arrays import Floats
from betahat.design.design import Design
from betahat.design.frame import Census
from betahat.errors import listing
from betahat.formula.terms import label


def residual_lines(quartiles: Floats, census: Census) -> list[str]:
    table = text.table(["Min", "1Q", "Median", "3Q", "Max"], [list(map(text.number, quartiles))], 0)
    return ["Weighted residuals:" if census.is_weighted else "Residuals:", *table, ""]


def coefficient_lines(names: Sequence[str], tests: Mapping[str, Floats], letter: str) -> list[str]:
    if not names:
        return ["No coefficients.", ""]
    header = ["", "Estimate", "Std. Error", f"{letter} value", f"Pr(>|{letter}|)", "   "]
    rows = (
        [name, text.number(b, 5), text.number(se, 5), text.number(t), text.p_value(p), text.stars(p).ljust(3)]
        for name, b, se, t, p in zip(names, *tests.values(), strict=True)
    )
    lines = ["Coefficients:", *text.table(header, rows)]
    if (tests["p_value"] < 0.1).any():
        lines.append("Marks: *** p < 0.001, ** p < 0.01, * p < 0.05, . p < 0.1")
    if aliased := [name for name, b in zip(names, tests["estimate"], strict=True) if np.isnan(b)]:
        lines.append(
            f"Not estimable, being aliased with earlier columns ({len(aliased):,}): {listing(aliased)}"
        )
    return [*lines, ""]


def covariance_lines(kind: str, census: Census) -> list[str]:
    if census.clusters is not None:
        return [f"Standard errors: {kind}, over {census.clusters:,} clusters"]
    return [] if kind == "classical" else [f"Standard errors: {kind}"]


def row_lines(census: Census) -> list[str]:
    left_out = "".join(f"; {rows:,} left out for {reason}" for reason, rows in census.left_out.items())
    return [f"{text.count(census.rows, 'row')} used{left_out}"]


def note_lines(notes: Sequence[str]) -> list[str]:
    return [line for note in notes for line in (*textwrap.wrap(note, 100), "")]


def part_lines(design: Design) -> list[str]:
    labels = [label(term) for term in design.terms.terms if frozenset(term) in design.terms.pins]
    return [f"Of {listing(labels)}, the model has only the columns shown."] if labels else []
