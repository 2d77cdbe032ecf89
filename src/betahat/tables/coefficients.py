"""What a table shows of one fit: its coefficients, base levels, smooths, variances and figures."""

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from betahat.data.table import free_name
from betahat.design.contrasts import contrast
from betahat.design.design import Design
from betahat.inference.requirements import has_random_effects, has_smooths
from betahat.models.parametric import ParametricFit
from betahat.tables.frames import columns_of

# The outcome, which is "" unless the fit has several, and the term.
Key: TypeAlias = tuple[str, str]
_VARIANCE_COLUMNS = ("group", "term", "other", "estimate")


class Line(NamedTuple):
    estimate: float
    std_error: float = math.nan
    conf_low: float = math.nan
    conf_high: float = math.nan
    p_value: float = math.nan
    is_base: bool = False


def _base_levels(design: Design) -> dict[str, str]:
    """For each factor that is coded against one of its levels: its first column's name, and that level's."""
    found = {}
    for term, start in zip(design.coded, design.bounds, strict=False):
        variable, coding = term[0]
        if len(term) > 1 or variable.levels is None or variable.inputs or coding == "poly":
            continue
        entries = contrast(coding, len(variable.levels))
        absent = np.setdiff1d(np.arange(len(variable.levels)), entries.rows)
        if len(absent) == 1 and len(entries.rows) == entries.shape[1] and (entries.values == 1).all():
            found[design.names[start]] = free_name(variable.stem + variable.levels[absent[0]], design.names)
    return found


def coefficient_lines(fit: ParametricFit, level: float, exponentiate: bool, bases: bool) -> dict[Key, Line]:
    tidy = columns_of(fit.tidy(level, exponentiate))
    before = _base_levels(fit.model.design) if bases else {}
    lines = {}
    for place, term in enumerate(tidy["term"]):
        outcome = tidy["outcome"][place] if "outcome" in tidy else ""
        if term in before:
            lines[outcome, before[term]] = Line(int(exponentiate), is_base=True)
        figures = (_number(tidy[name][place]) for name in Line._fields[:-1])
        lines[outcome, term] = Line._make([*figures, False])
    return lines


def smooth_lines(fit: ParametricFit) -> dict[Key, Line]:
    """A smooth has no one coefficient, so it is shown by its effective degrees of freedom and its test."""
    if not has_smooths(fit):
        return {}
    smooths = columns_of(fit.smooths())
    return {
        ("", f"{term}, edf"): Line(_number(edf), p_value=_number(p_value))
        for term, edf, p_value in zip(smooths["term"], smooths["edf"], smooths["p_value"], strict=True)
    }


def variance_lines(fit: ParametricFit) -> dict[Key, Line]:
    """A mixed model's standard deviations and correlations."""
    if not has_random_effects(fit):
        return {}
    lines, table = {}, columns_of(fit.variances())
    for group, term, other, estimate in zip(*map(table.__getitem__, _VARIANCE_COLUMNS), strict=True):
        label = f"Correlation of {term} and {other}" if other else f"SD of {term}"
        lines["", f"{label} by {group}" if term else "Residual SD"] = Line(_number(estimate))
    return lines


def groups_of(fit: ParametricFit) -> dict[str, int]:
    return fit.groups if has_random_effects(fit) else {}


def figures_of(fit: ParametricFit) -> dict[str, float]:
    return {name: _number(values[0]) for name, values in columns_of(fit.glance()).items()}


def _number(value: float | None) -> float:
    return math.nan if value is None else value


def merged_keys(fits: Iterable[dict[Key, Line]]) -> list[Key]:
    """Every fit's keys. A new one goes before the next that is known, so a factor's levels stay together."""
    merged: list[Key] = []
    for lines in fits:
        before: dict[Key, list[Key]] = {key: [] for key in merged}
        waiting: list[Key] = []
        for key in lines:
            if key in before:
                before[key], waiting = waiting, []
            else:
                waiting.append(key)
        merged = [key for known in merged for key in (*before[known], known)] + waiting
    outcomes = {outcome: place for place, outcome in enumerate(dict.fromkeys(key[0] for key in merged))}
    return sorted(merged, key=lambda key: outcomes[key[0]])
