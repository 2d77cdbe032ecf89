"""The pieces of a printed summary. Each ends with an empty line, unless it has nothing to say."""

import json
import shlex
from collections.abc import Sequence

import numpy as np

from betahat.design.design import Design
from betahat.errors import listing, worded
from betahat.estimation.estimates import Estimates
from betahat.support import text
from betahat.support.arrays import Floats


def residuals(quartiles: Floats, is_weighted: bool) -> list[text.Part]:
    table = text.Table(["Min", "1Q", "Median", "3Q", "Max"], [list(map(text.number, quartiles))], words=())
    return ["Weighted residuals:" if is_weighted else "Residuals:", table, ""]


def coefficients(
    estimates: Estimates, shown: slice = slice(None), undetermined: Sequence[str] = ()
) -> list[text.Part]:
    if not (names := estimates.names[shown]):
        return ["No coefficients.", ""]
    tests = {name: column[shown] for name, column in estimates.tests().items()}
    letter = "z" if estimates.df == np.inf else "t"
    dfs = [[text.number(df)] for df in tests.pop("df")] if estimates.find_df else [[]] * len(names)
    header = [
        "",
        "Estimate",
        "Std. Error",
        *["df"] * bool(estimates.find_df),
        f"{letter} value",
        f"Pr(>|{letter}|)",
        "",
    ]
    rows = (
        [name, text.number(b, 5), text.number(se, 5), *df, text.number(t), text.p_value(p), text.stars(p)]
        for name, df, b, se, t, p in zip(names, dfs, *tests.values(), strict=True)
    )
    parts: list[text.Part] = ["Coefficients:", text.Table(header, rows, words=(0, len(header) - 1))]
    if (tests["p_value"] < 0.1).any():
        parts.append("Marks: *** p < 0.001, ** p < 0.01, * p < 0.05, . p < 0.1")
    if aliased := [
        name
        for name, b in zip(names, tests["estimate"], strict=True)
        if np.isnan(b) and name not in undetermined
    ]:
        parts.append(
            f"Not estimable, being aliased with earlier columns ({len(aliased):,}): {listing(aliased)}"
        )
    return [*parts, ""]


def notes(sentences: Sequence[str]) -> list[text.Part]:
    return [part for note in sentences for part in (text.Paragraph(note), "")]


def polynomial_coding(design: Design) -> list[text.Part]:
    """Explains the columns of ordered factors, which are easily taken for those of levels."""
    members = (member for term in design.coded for member in term if member.variable.ordered)
    labels = dict.fromkeys((one.variable.label for one in members if one.contrast == "poly"), "treatment")
    if not labels:
        return []
    remedy = worded(
        f"contrasts={json.dumps(labels, ensure_ascii=False)}",
        " ".join(f"--contrasts {shlex.quote(f'{label}=treatment')}" for label in labels),
    )
    subject = "is an ordered factor" if len(labels) == 1 else "are ordered factors"
    note = (
        f"{listing(labels)} {subject}, with polynomial coding: .L is the linear trend over the levels, "
        f".Q the quadratic, and so on. To compare each level with the first, use {remedy}."
    )
    return notes([note])
