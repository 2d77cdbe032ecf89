"""The command that gives a model's marginal means, their contrasts, or its slopes."""

import csv
from typing import Any

import betahat as bh
from betahat.cli.invocation import Invocation
from betahat.cli.modelling import fit_formula, write_table
from betahat.cli.printing import as_json
from betahat.data.factor import Factor
from betahat.errors import UsageError
from betahat.inference.predictors import check_predictors
from betahat.models.fit import Fit
from betahat.support.spellings import CONTRAST_KINDS


def effects(invocation: Invocation) -> str:
    arguments = invocation.arguments
    if arguments.means:
        invocation.refuse(["slopes"], "together with --means")
    else:
        invocation.refuse(["compare"], "without --means")
    if not arguments.compare:
        invocation.refuse(["adjust"], "without --compare")
    typed = _typed_values(arguments.at or [])
    fit = fit_formula(invocation)
    options: dict[str, Any] = invocation.given("by", "level") | {
        "at": {name: _values(fit, name, typed[name]) for name in typed}
    }
    response = fit.model.response_label
    notes = [f"{100 * options.get('level', 0.95):g}% confidence intervals.", *fit.details, *fit.notes]
    # For each table: its rows, its title and its notes.
    found: dict[str, tuple[Any, str, list[str]]] = {}
    if arguments.means:
        means = bh.emmeans(fit, arguments.means, **options)
        found["means"] = means.tidy(), f"Marginal means of {response}", means.notes + notes
        if kind := arguments.compare:
            adjust = arguments.adjust or CONTRAST_KINDS[kind]
            title = f"{'Ratios' if means.is_ratio else 'Differences'} between marginal means of {response}"
            more = [f"Adjustment of p-values and intervals for many comparisons: {adjust}."]
            is_odds = means.is_ratio and fit.family_instance.link.name == "logit"
            more += ["The ratios are of odds."] * is_odds
            found["contrasts"] = means.contrast(kind, adjust), title, means.notes + notes + more
    else:
        found["slopes"] = bh.slopes(fit, arguments.slopes, **options), f"Average slopes of {response}", notes
    tables = [bh.table(rows, title=title, notes=notes) for rows, title, notes in found.values()]
    write_table(invocation, lambda: tables[-1])
    if arguments.json:
        return as_json({name: rows.to_dicts() for name, (rows, _, _) in found.items()})
    return "\n\n".join([*map(repr, tables), str(fit.model.counts)])


def _typed_values(texts: list[str]) -> dict[str, list[str]]:
    """What followed each --at. The values are a line of CSV, so a level with a comma goes in quotes."""
    typed: dict[str, list[str]] = {}
    for text in texts:
        name, _, values = map(str.strip, text.partition("="))
        if not (name and values and values.isprintable()):
            raise UsageError(f"--at: {text!r} is not of the form COL=VALUE or COL=VALUE,VALUE")
        typed.setdefault(name, []).extend(map(str.strip, next(csv.reader([values], skipinitialspace=True))))
    return typed


def _values(fit: Fit, name: str, texts: list[str]) -> list[str] | list[float]:
    """Levels and dates stay as they were typed, so that 007 is not 7."""
    check_predictors(name, fit.predictors)
    table = fit.model.some_rows.frame.table
    if isinstance(table.column(name), Factor) or table.clock(name):
        return texts
    try:
        return [float(text) for text in texts]
    except ValueError:
        raise UsageError(
            f"--at: {name} takes numbers, not {','.join(texts)!r}. Give each column its own --at"
        ) from None
