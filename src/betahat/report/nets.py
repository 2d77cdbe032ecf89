"""The parts of a page for an elastic net: a path, or its cross-validation."""

import numpy as np

from betahat import plot
from betahat.models.net.cross_validation import CrossValidation
from betahat.models.net.path import Path
from betahat.report import numbers, overview
from betahat.report.blocks import Block, Column, Fact, Facts, Gallery, Grid, Picture, Text, hint
from betahat.report.numbers import amount, column
from betahat.report.pictures import picture

NO_TESTS = (
    "An elastic net has no standard errors, tests, diagnostics or effect plots. "
    "For those, fit the chosen columns without a penalty."
)
_LAMBDAS_SHOWN = 15


def model(path: Path) -> list[Block]:
    settings = path.settings
    facts = [
        Fact("Family", settings.family.label),
        Fact("Link", settings.family.link.name),
        Fact("Columns", amount(len(path.names) - 1)),
        Fact("Alpha (1 is the lasso, 0 ridge)", f"{settings.alpha:g}"),
    ]
    return [Facts([*overview.data_facts(path.model), *facts])]


def _figures(path: Path, rows: list[int]) -> list[Column]:
    return [
        column("λ", path.lambdas[rows]),
        column("Non-zero coefficients", path.df[rows], amount),
        column("Deviance explained", path.dev_ratio[rows]),
    ]


def _coefficient_picture(path: Path) -> Picture | Text:
    return picture(
        "the path",
        lambda ax: plot.path(path, ax=ax),
        "The coefficients shrink toward zero as the penalty λ grows. The first to enter are named. "
        "Each is in its own column's units, so size does not show importance.",
        "Plot of each coefficient against the penalty λ.",
    )


def path_taken(path: Path) -> list[Block]:
    rows = np.unique(np.linspace(0, len(path.lambdas) - 1, _LAMBDAS_SHOWN).round().astype(int)).tolist()
    return [
        Text("A path holds a model for each penalty λ, and does not choose one. Cross-validation does."),
        Gallery([_coefficient_picture(path)]),
        *numbers.cut(len(rows), len(path.lambdas), "values of λ", "evenly spaced along the path"),
        Grid(_figures(path, rows)),
    ]


def _rules(result: CrossValidation) -> dict[str, int]:
    return {"1 SE rule": result.one_se_index, "Least error": result.min_index}


def choice(result: CrossValidation) -> list[Block]:
    rows = list(_rules(result).values())
    drawn = picture(
        "the cross-validation",
        lambda ax: plot.path(result, ax=ax),
        "The error in rows that were held out, at each penalty λ.",
        f"Plot of the cross-validated error against the penalty λ. It is least at {result.lam_min:.3g}.",
    )
    columns = [
        Column("Rule", list(_rules(result))),
        *_figures(result.path, rows),
        column("Held-out deviance", result.estimate[rows]),
        column("Standard error", result.std_error[rows], is_minor=True),
    ]
    words = (
        "The 1 SE rule takes the simplest model whose error is within one standard error of the least. "
        "Predictions use it unless told otherwise."
    )
    return [hint(words), Grid(columns, chosen=0), Gallery([drawn, _coefficient_picture(result.path)])]


def coefficients(result: Path | CrossValidation) -> list[Block]:
    path = result.path
    at = {"At the least λ": -1} if isinstance(result, Path) else _rules(result)
    is_used = path.coefs != 0
    entry, used = is_used.argmax(axis=0), np.flatnonzero(is_used[list(at.values())].any(axis=0))
    rows = used[np.argsort(entry[used], kind="stable")][: numbers.MOST_ROWS]
    columns = [
        Column("Coefficient", [path.names[row] for row in rows]),
        *(column(name, path.coefs[k, rows]) for name, k in at.items()),
        column("Enters at λ", np.where(rows > 0, path.lambdas[entry[rows]], np.nan)),
    ]
    words = "In the order in which they enter as the penalty falls, and in the data's own units."
    if zeros := len(path.names) - 1 - np.count_nonzero(used):
        words += f" Those that are zero are not listed ({zeros:,})."
    return [
        hint(f"{words} {NO_TESTS}"),
        *numbers.cut(len(rows), len(used), "non-zero coefficients", "the first to enter"),
        Grid(columns),
    ]
