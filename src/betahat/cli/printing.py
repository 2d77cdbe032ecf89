"""Results as tables to read, and as JSON."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import betahat as bh
from betahat.data.results import make_table
from betahat.inference.requirements import has_coefficients, has_random_effects, has_smooths
from betahat.models.fit import Fit
from betahat.support import text

_TYPES = {
    1: "each term after those before it",
    2: "each term after all that do not contain it",
    3: "each term after all the others",
}


def _strict(value: Any) -> Any:
    """The value without NaN or infinities, which JSON lacks."""
    match value:
        case float() if not math.isfinite(value):
            return None if math.isnan(value) else str(value)
        case dict():
            return {name: _strict(inner) for name, inner in value.items()}
        case list():
            return list(map(_strict, value))
    return value


def as_json(content: dict[str, Any]) -> str:
    return json.dumps(_strict(content), indent=2, allow_nan=False)


def coefficients_and_figures(fit: Fit) -> dict[str, Any]:
    coefficients = fit.tidy().to_dicts() if has_coefficients(fit) else []
    smooths = {"smooths": fit.smooths().to_dicts(), "lam": fit.lam} if has_smooths(fit) else {}
    random = (
        {"variances": fit.variances().to_dicts(), "groups": fit.groups, "singular": fit.singular}
        if has_random_effects(fit)
        else {}
    )
    return {"coefficients": coefficients, **smooths, **random, "fit": fit.glance().to_dicts()[0]}


def _tests_title(fits: Sequence[Fit], tests: Sequence[Mapping[str, Any]], kind: int) -> list[str]:
    measure = "deviance" if "deviance" in tests[0] else "variance"
    statistic = "F" if fits[-1].family_instance.estimates_dispersion else "chi-square"
    heading = f"Analysis of {measure}" if fits[-1].has_submodels else "Wald tests"
    if len(fits) > 1:
        heading = "Analysis of deviance" if any(map(has_smooths, fits)) else heading
        return [f"{heading}: {statistic} tests of each model against the one before it"]
    if kind == 1 and has_smooths(fits[0]):
        return [f"{heading}: {fits[0].formula}", f"{statistic} tests: {_TYPES[3]}"]
    return [f"{heading}: {fits[0].formula}", f"Type {kind} {statistic} tests: {_TYPES[kind]}"]


def tests_for_file(fits: Sequence[Fit], tests: Sequence[Mapping[str, Any]], kind: int) -> "bh.FormattedTable":
    title, *notes = _tests_title(fits, tests, kind)
    frame = make_table("polars", {name: [row[name] for row in tests] for name in tests[0]})
    return bh.table(frame, digits=6, title=title, notes=[*notes, str(fits[0].model.counts)])


def tests_table(fits: Sequence[Fit], tests: Sequence[Mapping[str, Any]], kind: int) -> str:
    title = _tests_title(fits, tests, kind)
    if len(fits) > 1:
        title += ["", *(f"{number}: {fit.formula}" for number, fit in enumerate(fits, 1))]
        tests = [{**row, "model": str(number)} for number, row in enumerate(tests, 1)]
    rows = ([*map(text.cell, row, row.values()), text.stars(row["p_value"])] for row in tests)
    first_is_text = isinstance(next(iter(tests[0].values())), str)
    table = text.Table([*tests[0], ""], rows, words=[0] * first_is_text + [len(tests[0])])
    return repr(text.Report((*title, "", table, "", str(fits[0].model.counts))))


def lasso_for_file(search: "bh.CrossValidation") -> "bh.FormattedTable":
    lams = {"lam_1se": search.lam_1se, "lam_min": search.lam_min}
    columns = {name: np.array(list(search.coef(lam).values())) for name, lam in lams.items()}
    return bh.table(make_table("polars", {"term": list(search.coef(search.lam_min)), **columns}))


def lasso_choices(search: "bh.CrossValidation", *, is_json: bool) -> str:
    """The coefficients at both of the usual lambdas."""
    simplest, best = search.coef(search.lam_1se), search.coef(search.lam_min)
    if is_json:
        coefficients = [{"term": name, "lam_1se": simplest[name], "lam_min": best[name]} for name in best]
        figures = {"lam_1se": search.lam_1se, "lam_min": search.lam_min, "nobs": search.path.nobs}
        return as_json({"path": search.tidy().to_dicts(), "coefficients": coefficients, "fit": figures})
    kept = [name for name in best if best[name] or simplest[name]]
    rows = ([name, text.number(simplest[name], 5), text.number(best[name], 5)] for name in kept)
    lines: list[text.Part] = ["Coefficients:", text.Table(["", "lam_1se", "lam_min"], rows)]
    if dropped := len(best) - len(kept):
        lines.append(f"Zero at both: {text.count(dropped, 'other column')}")
    return f"{search!r}\n\n{text.Report((*lines, '', str(search.path.model.counts)))!r}"
