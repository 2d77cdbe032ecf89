"""What the figures read from a fit, whatever its kind."""

from typing import Any

import numpy as np

from betahat.data.clock import Clock
from betahat.data.factor import Factor, level_name
from betahat.data.opening import as_table
from betahat.data.results import DataFrame
from betahat.data.table import Table
from betahat.design.expressions.plan import columns_read, unknown_column
from betahat.design.expressions.values import as_factor, column, is_na
from betahat.errors import BetahatError, DataError
from betahat.formula.parser import parse_formula
from betahat.formula.syntax import Call, Expression, Name, deparse, walk
from betahat.inference.predictors import columns_in, factor_columns
from betahat.models.fit import Fit
from betahat.support.arrays import Floats, Ints


def numbers(table: DataFrame, *names: str) -> list[Floats]:
    """Columns of a result, from any data-frame library."""
    read = as_table(table)
    return [column(read.column(name)) for name in names]


def column_names(table: DataFrame) -> tuple[str, ...]:
    return as_table(table).names


def result_column(result: Table, name: str, clock: Clock | None) -> Floats | Factor:
    """With any times counted as `clock` counts them."""
    return clock.adopt(result.column(name), result.clock(name)) if clock else result.column(name)


def data_of(fit: Fit | None, options: dict[str, Any]) -> Table:
    """A fit's own or, for an estimator, that which was given."""
    return fit.rows.frame.table if fit else as_table(options["data"])


def _named_column(table: Table, name: str) -> Floats | Factor:
    if not isinstance(name, str):
        raise BetahatError(f"A variable is given by its column's name; got {name!r}.")
    if name not in table:
        raise unknown_column(name, table)
    return table.column(name)


def values_of(fit: Fit, name: str) -> Floats | Factor:
    """Any column of the fit's data, in the rows used."""
    return _named_column(fit.rows.frame.table, name)[fit.rows.frame.in_table(slice(None))]


def row_names(table: Table, positions: Ints, labels: str | None = None) -> list[str]:
    """The rows' entries in the column `labels`, or in a pandas index, or else their numbers from 1."""
    if labels is not None:
        values = _named_column(table, labels)[positions]
        if (clock := table.clock(labels)) and not isinstance(values, Factor):
            return ["NA" if np.isnan(value) else clock.text(value) for value in values.tolist()]
        return [level_name(value) for value in (values.labels() if isinstance(values, Factor) else values)]
    if table.index is None:
        return [str(position + 1) for position in positions.tolist()]
    index = table.index[positions]
    levels = (index.get_level_values(k).astype(str) for k in range(index.nlevels))
    return [", ".join(map(str, parts)) for parts in zip(*levels, strict=True)]


def settings_of(table: DataFrame) -> dict[str, list[str]]:
    """As text, the columns of a table of estimates that say what each one is of."""
    read = as_table(table)
    found = {}
    for name in read.names[: read.names.index("estimate")]:
        found[name] = row_names(read, np.arange(len(table)), name)
        if not (isinstance(values := read.column(name), Factor) or read.clock(name)):
            short = [min(f"{x:.6g}", full, key=len) for x, full in zip(values, found[name], strict=True)]
            can_round = len(set(short)) == len(set(found[name])) and (values % 1).any()
            found[name] = short if can_round else found[name]
    return found


def term_columns(fit: Fit) -> list[tuple[list[str], Ints]]:
    """For each term, the predictors that it reads and its columns."""
    if not fit.population.predictor.is_additive:
        return []
    design, known = fit.model.design, set(fit.predictors)
    reads = {
        label: [name for name in columns_read(variable.plan) if name in known]
        for label, variable in design.variables.items()
    }
    return [
        ([name for label in term for name in reads[label]], design.columns([term]))
        for term in design.terms.terms
    ]


def partners(fit: Fit) -> dict[str, list[str]]:
    """For each predictor, the others that share a term with it, and so change its effect."""
    found: dict[str, dict[str, None]] = {name: {} for name in fit.predictors}
    for read, _ in term_columns(fit):
        for name in read:
            found[name] |= dict.fromkeys(other for other in read if other != name)
    return {name: list(others) for name, others in found.items()}


def random_groupings(fit: Fit) -> list[set[str]]:
    """For each grouping with random effects, the columns that make it and are not fixed predictors too."""
    design, only_random = fit.model.design, set(fit.predictors) - set(fit.population.predictors)
    return [columns_in(design, [one]) & only_random for term in design.terms.random for one in term.groups]


def group_columns(fit: Fit) -> set[str]:
    return set[str]().union(*random_groupings(fit))


def clock_of(fit: Fit, name: str) -> Clock | None:
    """How a column of the fit's data counts time, if it holds times."""
    return fit.rows.frame.table.clock(name)


def axis_values(fit: Fit, name: str) -> Floats | Factor:
    """The values of a column that places or splits the rows, and so must not be all missing."""
    if is_na(values := values_of(fit, name)).all():
        raise DataError(f"{name} is missing in all the rows used, so there is nothing to draw by it.")
    return values


def as_modelled(fit: Fit | None, name: str, values: Floats | Factor) -> Floats | Factor:
    """Numbers as levels, if the formula makes a factor of them."""
    return as_factor(values) if fit and name in factor_columns(fit) else values


def display_name(node: Expression) -> str:
    return node.name if isinstance(node, Name) else deparse(node)


def outcome_name(fit: Fit) -> str:
    """What a response of categories is called: its column, also in a call such as `ordered(y)`."""
    node = fit.model.design.terms.response or Name("y")
    names = {part.name for part in walk(node) if isinstance(part, Name)} & set(fit.model.inputs.table.names)
    return names.pop() if len(names) == 1 and names.isdisjoint(fit.predictors) else display_name(node)


def logged(node: Expression) -> Expression | None:
    """What this is the logarithm of, if it is one."""
    match node:
        case Call(function, (inner,)) if function.removeprefix("np.") in ("log", "log2", "log10"):
            return inner
    return None


def logged_response(fit: Fit) -> Call | None:
    """The response, if it is a logarithm. A function of that name from `env` may be anything."""
    node, env = fit.model.design.terms.response, fit.model.inputs.env
    return node if isinstance(node, Call) and logged(node) and node.function not in env else None


def on_log_axis(fit: Fit | None, name: str, values: Floats | Factor) -> bool:
    """Whether the formula takes this column's logarithm, and every value has one."""
    if fit is None or isinstance(values, Factor) or fit.model.matrix_names is not None:
        return False
    if Name(name) not in map(logged, walk(parse_formula(fit.formula).predictors)):
        return False
    return not (values <= 0).any() and clock_of(fit, name) in (None, Clock("days"))


def has_other_errors(fit: Fit) -> bool:
    """Whether its family or link is not that of least squares, so that its kinds of residual differ."""
    return not fit.family_instance.is_linear
