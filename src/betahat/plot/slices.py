"""A fit's predictions along one predictor, with the others held fixed."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from betahat.data.factor import Factor, level_name
from betahat.data.opening import as_table
from betahat.data.table import ColumnsTable
from betahat.design.expressions.learners import Categorize
from betahat.design.expressions.plan import Learned, Plan, columns_read, steps
from betahat.design.response_scales import undo
from betahat.formula.syntax import Call, Name
from betahat.inference.predictors import absorbed_columns, factor_columns, plausible_grid
from betahat.models.fit import Fit
from betahat.plot import facets, rates, reading, summaries
from betahat.plot.summaries import Band
from betahat.support.arrays import Floats

_GRID = 200
# Each effect holds every other predictor, so the figures of one fit share their medians.
_typical: WeakKeyDictionary[Fit, dict[str, Any]] = WeakKeyDictionary()


class Response(NamedTuple):
    """The response as it is drawn: one written as a logarithm is in its original units, on a log axis."""

    name: str
    values: Floats
    is_log: bool
    # Whether the offset is taken out, of the predictions too.
    is_rate: bool = False


def _unlogged(fit: Fit, values: Floats) -> Floats:
    if not (node := reading.logged_response(fit)):
        return values
    with np.errstate(over="ignore"):
        return undo(node, fit.model.inputs.env).value(values)


def response_name(fit: Fit) -> str:
    """The name of what `predict` gives."""
    name = reading.display_name(fit.model.design.terms.response or Name("y"))
    if fit.levels:
        return f"P({reading.outcome_name(fit)})"
    if fit.family_instance.distribution.high != 1:
        return name
    response = fit.model.some_rows.frame.response
    if isinstance(response, Factor) and response.kind != "logical":
        return f"P({fit.response.success})"
    if name.startswith("cbind("):
        return "Share of successes"
    is_wrapped = isinstance(given := fit.model.design.terms.response, Call) and given.function == "I"
    return f"P{name[1:]}" if is_wrapped else f"P({name})"


def target_name(fit: Fit) -> str:
    """The same, but it says of a number whether its mean or a quantile is predicted."""
    family, name = fit.family_instance, response_name(fit)
    return name if fit.levels or family.distribution.high == 1 else f"{family.target.capitalize()} of {name}"


def response_of(fit: Fit, *, as_rate: bool = False, exposure: Mapping[str, Any] | None = None) -> Response:
    """With `as_rate`, any offset is taken out or, given an `exposure`, made that of the exposure."""
    log, y = reading.logged_response(fit), fit.rows.y
    if fit.levels:
        return Response(response_name(fit), y, False)
    name = reading.display_name(log.arguments[0]) if log else response_name(fit)
    is_log = bool(log) or (fit.family_instance.link.name == "log" and bool(y.min() > 0))
    if not (as_rate and rates.has_rate(fit)):
        return Response(name, _unlogged(fit, y), is_log)
    offset = fit.rows.frame.full_offset
    if exposure:
        offset = offset - rates.offset_held(fit, exposure)
        name += f", adjusted to the {' and '.join(exposure)} held"
    else:
        name = rates.rate_name(fit, name)
    return Response(name, _unlogged(fit, rates.without(fit, y, offset)), is_log, not exposure)


def effective_predictors(fit: Fit) -> list[str]:
    """The predictors with effects that are not absorbed or random, less exposures unless it has no others."""
    exposures, absorbed = rates.exposures(fit), absorbed_columns(fit)
    names = [name for name in fit.population.predictors if name not in absorbed]
    return [name for name in names if name not in exposures] or names


def typical(fit: Fit, name: str) -> Any:
    """The commonest level, or a median that occurs in the data and so suits `factor(x)` too."""
    if name not in (known := _typical.setdefault(fit, {})):
        cases = fit.rows.weights if fit.weights_count_cases else None
        if isinstance(values := reading.values_of(fit, name), Factor):
            present = ~values.missing
            commonest = np.bincount(values.codes[present], None if cases is None else cases[present]).argmax()
            known[name] = facets.setting(values, values.levels[commonest])
        else:
            known[name] = float(np.nanquantile(values, 0.5, method="inverted_cdf", weights=cases))
    return known[name]


def setting_text(fit: Fit, name: str, value: Any) -> str:
    if not isinstance(value, float):
        return f"{name} = {level_name(value)}"
    clock = reading.clock_of(fit, name)
    return f"{name} = {clock.text(value) if clock else facets.short_number(value)}"


def _is_factor_of(plan: Plan, name: str) -> bool:
    return any(
        isinstance(step, Learned) and isinstance(step.transform, Categorize) and name in columns_read(step)
        for step in steps(plan)
    )


def as_drawn(fit: Fit, name: str, values: Floats | Factor) -> facets.Split | None:
    """The levels of a predictor that has no values between them, such as x in `factor(x)`."""
    if isinstance(values, Factor):
        return facets.split(name, values)
    # factor(x + 1) has a level for each value of x, so x is drawn as levels. With factor(x > 5) it is not.
    variables = fit.model.design.variables.values()
    counts = [len(term.levels) for term in variables if term.levels and _is_factor_of(term.plan, name)]
    most = 1_000 if name in factor_columns(fit) else max([2, *counts])
    if summaries.few_values(values[np.isfinite(values)], most) is None:
        return None
    return facets.split(name, values, is_level=most > 2, clock=reading.clock_of(fit, name))


def grid_over(
    fit: Fit,
    name: str,
    values: Floats,
    is_log: bool,
    points: int = _GRID,
    ends: tuple[float, float] | None = None,
) -> Floats:
    low, high = ends or (float(np.nanmin(values)), float(np.nanmax(values)))
    grid = (np.geomspace if is_log else np.linspace)(low, high, points)
    return plausible_grid(fit, name, grid, values)


def predicted(
    fit: Fit,
    newdata: Mapping[str, Any],
    x: Floats,
    interval: str | None,
    level: float,
    is_rate: bool,
    outcome: int | None = None,
) -> Band:
    """The fit at the rows of `newdata`, to be drawn at `x`, with a band if it has one.

    For a response of categories, `outcome` is the place of the level whose probability is wanted.
    """
    given = as_table(newdata)
    clocks = {name: reading.clock_of(fit, name) for name in given.names}
    values = {name: given.column(name) for name in given.names}
    # A group that the plot does not name is left missing, and so has effects of zero.
    unnamed = dict.fromkeys(reading.group_columns(fit) - set(values), np.full(given.height, np.nan))
    table = ColumnsTable(values | unnamed, given.height, clocks=clocks)
    unseen = "population" if unnamed else "error"
    if outcome is not None:
        if interval is None:
            return Band(x, fit.predict(table)[:, outcome])
        names = (f"{part}_{fit.levels[outcome]}" for part in ("fit", "lower", "upper"))
        return Band(x, *reading.numbers(fit.interval(table, interval, level), *names))
    if interval is None or not fit.has_bands:
        columns = [fit.predict(table, unseen=unseen)]
    else:
        band = fit.interval(table, interval, level, unseen=unseen)
        columns = reading.numbers(band, "fit", "lower", "upper")
    if is_rate:
        offset = rates.offset_in(fit, table)
        columns = [rates.without(fit, values, offset) for values in columns]
    return Band(x, *(_unlogged(fit, values) for values in columns))
