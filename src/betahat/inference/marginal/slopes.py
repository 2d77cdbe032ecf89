"""Average marginal effects."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from betahat.data.columns import Column
from betahat.data.factor import Factor
from betahat.data.results import DataFrame, make_table
from betahat.design.expressions.plan import Apply, UserCall, columns_read, require_columns, steps
from betahat.design.expressions.rowwise import COMPARISONS
from betahat.design.model import Model
from betahat.errors import BetahatError, already_warned, listing, probability, warn
from betahat.estimation.estimates import critical_value
from betahat.inference.dependence.averaging import patterns_of
from betahat.inference.marginal.changes import Change, Changer, bend_scale
from betahat.inference.marginal.quantities import TEST_COLUMNS, Estimated, warn_of_inestimable
from betahat.inference.marginal.settings import Predictors, crossed, used
from betahat.inference.predictors import (
    absorbed_columns,
    check_predictors,
    columns_in,
    require_unabsorbed,
    without_random_effects,
)
from betahat.inference.requirements import has_coefficients
from betahat.models.fit import Fit, require_fit
from betahat.support import progress as progress_bar
from betahat.support.arrays import Floats
from betahat.support.calls import public

MAX_GROUPS = 2_000
_ROUNDING = ("floor", "ceiling", "round", "trunc", "sign", "signif", "as.integer")
_JUMPING = {*COMPARISONS, *_ROUNDING, "%in%", "%%", "%/%"}
_RESULTS = ("term", "contrast", "outcome", *TEST_COLUMNS)

# For each group, by its labels or numbers: how many rows it has, and its sums as setting × contrast × column.
_Groups: TypeAlias = dict[tuple[Any, ...], tuple[float, Floats]]


@public
def slopes(
    fit: Fit,
    variables: str | Sequence[str] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
    progress: bool = True,
) -> DataFrame:
    """How the prediction changes with each predictor, averaged over the rows used, on the response scale.

    Args:
        fit: A fit.
        variables: The name of a column of the data, or a list of them. The default is every predictor.
        by: Columns of the data, within whose values the rows are averaged.
        at: For some predictors, a value or several to which all the rows are set first.
        level: The confidence level of the intervals.
        progress: Whether a long call shows a bar.

    Returns:
        A table with `term contrast`, any `by` and `at`, and `estimate std_error statistic p_value conf_low
        conf_high`. A number's row is a derivative. A factor's rows are differences from its first level, and
        a 0/1 variable's is 1 against 0.

    >>> fit = bh.glm("survived ~ sex * age", bh.datasets.load("titanic"), "binomial")
    >>> bh.slopes(fit, "sex")["estimate"].round(2).to_list()
    [-0.55]
    """
    fit, level = require_fit(fit, "slopes"), probability("level", level)
    require_unabsorbed(fit, variables)
    fit = without_random_effects(fit, variables, by)
    predictors = Predictors(fit)
    names = _in_terms(fit) if variables is None else check_predictors(variables, predictors.names)
    if not names:
        raise BetahatError("The model has no predictors, and so no slopes.")
    if not isinstance(by, str | list | tuple | None):
        raise BetahatError(f"by must be a column's name, or a list of them; got {by!r}.")
    within = [] if by is None else [by] if isinstance(by, str) else list(by)
    require_columns(within, fit.model.inputs.table)
    settings, count = crossed(predictors.read_at(at), MAX_GROUPS)
    within = [name for name in dict.fromkeys(within) if name not in settings]

    changes = [
        Change(name, predictors.choices(name), predictors.spreads.get(name), bend_scale(fit, name))
        for name in names
    ]
    # A derivative that depends on the step has met a jump, so a longer step is tried where there may be one.
    numeric = [one for one in changes if one.levels is None]
    checks = [one._replace(share=4 * one.share) for one in numeric if _may_jump(fit, one.name)]
    labels = [(one.name, label) for one in changes + checks for label in _contrasts(predictors, one)]
    with progress_bar.task("slopes", progress), np.errstate(all="ignore"), already_warned():
        groups = _sums(fit, changes + checks, within, settings, count)
    some = fit.model.reading(*within).some_rows
    keys = _in_order(some, within, list(groups))
    outcomes, shown = len(fit.levels) or 1, len(labels) - len(checks)
    # contrast × outcome × setting × group × column
    sums = np.array([total / rows for rows, total in map(groups.__getitem__, keys)])
    sums = sums.reshape(len(keys), count, len(labels), outcomes, -1).transpose(2, 3, 1, 0, 4)
    terms = [name for name, _ in labels[:shown]]
    pairs = zip((one.name for one in checks), sums[shown:], strict=True)
    stepped = {name for name, longer in pairs if _jumps(sums[terms.index(name)], longer)}
    lost = stepped | {one.name for one in numeric if _is_infinite(fit, one.name)}
    sums[[place for place, name in enumerate(terms) if name in lost]] = np.nan

    found = Estimated.of(fit, sums[:shown].reshape(-1, sums.shape[-1]))
    contrast, outcome, setting, group = np.indices((shown, *sums.shape[1:4])).reshape(4, -1)
    columns = {
        key: [labels[place][k] for place in contrast.tolist()] for k, key in enumerate(("term", "contrast"))
    }
    is_stepped = np.isin(columns["term"], list(stepped))
    warn_of_inestimable(fit, columns["term"], np.where(is_stepped, 0.0, found.estimate))
    if stepped:
        warn(
            f"The prediction changes with {listing(sorted(stepped))} in steps, so there is no slope, and the "
            "result is NaN. Compare some values with emmeans and at."
        )
    if fit.levels:
        columns["outcome"] = [fit.levels[place] for place in outcome.tolist()]
    values = {
        name: _column(its, used(some, name))[group]
        for name, its in zip(within, zip(*keys, strict=True), strict=True)
    }
    values |= {name: its[setting] for name, its in settings.items()}
    results = found.columns(critical_value(level, found.df), **found.tests(fit))
    return make_table(fit.model.library, columns | predictors.columns(values, _RESULTS) | results)


def _in_terms(fit: Fit) -> list[str]:
    """The predictors, less those that only an offset reads, and those whose effects are absorbed."""
    design = fit.model.design
    offsets, terms = columns_in(design, [design.terms.offsets]), columns_in(design, [design.terms.variables])
    left_out = (offsets - terms) | absorbed_columns(fit)
    return [name for name in fit.predictors if name not in left_out]


def _contrasts(predictors: Predictors, change: Change) -> list[str]:
    if change.levels is None:
        return ["dY/dX"]
    first, *others = predictors.labels(change.name, change.levels)
    if not others:
        raise BetahatError(f"{change.name} has only one level in the rows used, so nothing to compare.")
    return [f"{label} - {first}" for label in others]


def _may_jump(fit: Fit, name: str) -> bool:
    suspects = [one.plan for one in fit.model.design.variables.values() if one.levels is not None]
    for step in (step for plan in fit.predictor.plans(fit.model) for step in steps(plan)):
        if isinstance(step, UserCall) or (isinstance(step, Apply) and step.function in _JUMPING):
            suspects.append(step)
    return any(name in columns_read(plan) for plan in suspects)


def _jumps(short: Floats, long: Floats) -> bool:
    """Whether some row lies on a step, or every row on a flat."""
    return not short.any() or bool((np.abs(short - long)[..., 0] > 1e-3 * np.abs(short).max(axis=-1)).any())


def _is_infinite(fit: Fit, name: str) -> bool:
    """Whether a term that reads the predictor has an infinite coefficient."""
    if not (has_coefficients(fit) and fit.structure is not None):
        return False
    design = fit.model.design
    reading = (term for term in design.terms.terms if name in columns_in(design, [term]))
    return bool(np.isinf(np.asarray(fit.coef)[np.isin(fit.owners, design.columns(reading))]).any())


def _sums(
    fit: Fit, changes: Sequence[Change], by: Sequence[str], settings: Mapping[str, Column], count: int
) -> _Groups:
    changer = Changer(fit.predictor, fit.family_instance, fit.predictors, fit.weights_count_cases)

    def at(model: Model, place: int) -> Floats:
        setting = {name: values[place : place + 1] for name, values in settings.items()}
        moved = changer.edited(model, setting) if setting else model
        is_whole = len(moved.frame) == len(model.frame)
        sums = np.vstack(changer.sums(moved if is_whole else model, changes, changer.cases(model)))
        return sums if is_whole else sums * np.nan

    def work(part: Model) -> _Groups:
        columns = [used(part, name) for name in by]
        found: _Groups = {}
        firsts, patterns = patterns_of(columns, len(part.frame))
        _require_few(len(firsts) * count, by)
        runs = np.split(np.argsort(patterns, kind="stable"), np.bincount(patterns).cumsum()) if by else [None]
        labels = [(x[firsts].labels() if isinstance(x, Factor) else x[firsts]).tolist() for x in columns]
        with part.solving():
            for place, rows in enumerate(runs[: len(firsts)]):
                key, model = tuple(its[place] for its in labels), part if rows is None else part.subset(rows)
                if all(value is not None and value == value for value in key):
                    sums = np.array([at(model, k) for k in range(count)])
                    merge(found, {key: (changer.cases(model).sum(), sums)})
        return found

    def merge(these: _Groups, those: _Groups) -> _Groups:
        for key, (rows, sums) in those.items():
            these[key] = (these[key][0] + rows, these[key][1] + sums) if key in these else (rows, sums)
        _require_few(len(these) * count, by)
        return these

    if not (groups := fit.model.reading(*by).over(work, merge)):
        raise BetahatError(f"No row that was used has a value of {listing(by)}.")
    return groups


def _require_few(groups: int, by: Sequence[str]) -> None:
    if groups > MAX_GROUPS:
        raise BetahatError(
            f"There are more than {MAX_GROUPS:,} groups by {listing(by)}. For a number, use at."
        )


def _in_order(some: Model, by: Sequence[str], keys: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """By a factor's own levels, with the first column varying fastest."""
    ranks = [
        {level: place for place, level in enumerate(getattr(used(some, name), "levels", ()))} for name in by
    ]
    return sorted(
        keys, key=lambda key: [(its.get(x, len(its)), x) for its, x in zip(ranks, key, strict=True)][::-1]
    )


def _column(values: Sequence[Any], like: Column) -> Column:
    if not isinstance(values[0], str):
        return np.array(values)
    if isinstance(like, Factor) and like.kind == "logical":
        return Factor(np.array([like.levels.index(value) for value in values]), like.levels, like.kind)
    levels = {level: place for place, level in enumerate(dict.fromkeys(values))}
    return Factor(np.array([levels[value] for value in values]), tuple(levels), "factor")
