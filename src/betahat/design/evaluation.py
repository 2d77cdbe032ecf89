"""From a table to a model frame: evaluating the variables, and finding the rows that lack nothing."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from betahat.data.alignment import require_same_order
from betahat.data.columns import Column, read_column
from betahat.data.factor import Factor
from betahat.data.streams.source import Source
from betahat.data.table import Table, is_single
from betahat.design.expressions.learners import known_levels
from betahat.design.expressions.learning import Learner
from betahat.design.expressions.plan import Constant, Evaluator, Plan, Read, columns_read
from betahat.design.expressions.user import Environment
from betahat.design.expressions.values import Value, as_column, column, is_na, length, take, unusable_rows
from betahat.design.frame import Frame, ResponsePlan, each_of, leave_out, require_some_rows
from betahat.design.variables import Encodable, Variable, Variables, describe, undefined_rows
from betahat.errors import (
    BetahatError,
    DataError,
    FormulaError,
    blaming,
    listing,
    row_name,
    setting,
    spelled,
    warn,
    whole_number,
)
from betahat.formula.parser import parse_expression
from betahat.formula.syntax import Call, Expression, Name, Sum, call, children, deparse, names_in, walk
from betahat.formula.terms import Terms
from betahat.support import parallel
from betahat.support.arrays import Floats, Mask
from betahat.support.text import count, r_number

_THREADS_FROM_ROWS = 100_000
# The keys of what is evaluated besides the variables. No label starts with a space.
RESPONSE, WEIGHTS, CLUSTER, SUBSET, TIME = " response", " weights", " cluster", " subset", " time"
# The covariance has a term for each subset of the cluster variables.
MAX_CLUSTER_VARIABLES = 6
_CLUSTERS = (CLUSTER, *(f"{CLUSTER} {place}" for place in range(2, MAX_CLUSTER_VARIABLES + 1)))
_ARITHMETIC = ("*", "/", "^", "%%", "%/%", ":")


class Serial(NamedTuple):
    """What a HAC covariance takes: the rows' order, and how far apart their errors may be correlated."""

    time: Any
    lag: int | None


def read_serial(vcov: str, lag: int | None, time: Any) -> Serial | None:
    if isinstance(vcov, str) and vcov == "HAC":
        return Serial(time, None if lag is None else whole_number(spelled("lag"), lag, 0))
    if lag is not None or time is not None:
        raise BetahatError(
            f"{spelled('lag')} and {spelled('time')} apply only with {setting('vcov', 'HAC')}."
        )
    return None


@dataclass(frozen=True, eq=False)
class Inputs:
    """All that a model takes from the caller, apart from its terms."""

    table: Table | Source
    env: Environment
    # Each is an expression, or a value for every row of the table.
    weights: str | Column | None = None
    cluster: str | Column | tuple[str | Column, ...] | None = None
    subset: str | Column | None = None
    # Stands in for the formula's response, after `refit`.
    response: Value | None = None
    # The knots given for smooths. It is None unless the model may have smooths.
    knots: Mapping[str, Floats] | None = None
    serial: Serial | None = None

    @property
    def time(self) -> Any:
        return self.serial.time if self.serial else None

    @property
    def is_table_alone(self) -> bool:
        """Whether no argument has a value for each row."""
        given = self.weights, self.cluster, self.subset, self.response, self.serial
        return all(one is None for one in given)

    @property
    def has_independent_units(self) -> bool:
        """Whether the rows, or else the clusters, are taken to be independent of each other."""
        return not (self.serial or isinstance(self.cluster, tuple))

    def require_independent_units(self, what: str) -> None:
        if not self.has_independent_units:
            kept = "over time" if self.serial else "within each of several cluster variables"
            raise BetahatError(
                f"{what} would lose the correlation {kept}, which this fit allows for. "
                "Use the fit's own tests and intervals."
            )

    def require_same_order(self, expressions: Iterable[Expression | Value]) -> None:
        """For the entries of `env` that the expressions read."""
        if self.env:
            names = (
                name for given in expressions if isinstance(given, Expression) for name in names_in(given)
            )
            read = {f"env[{name!r}]": self.env.get(name) for name in names if name not in self.table}
            require_same_order(read, self.table.index)


def per_row(given: Any, name: str) -> str | Column | None:
    """Snapshot an argument such as `weights`: an array, or an expression, which may start with R's ~."""
    if isinstance(given, str):
        return given.lstrip().removeprefix("~").lstrip() if given.lstrip().startswith("~") else given
    return None if given is None else read_column(given, name)


def _not_a_mask(label: str) -> DataError:
    return DataError(
        f"The {label} must be true or false for each row. Positions could count from 0 or from 1, so make a "
        "mask of them: np.isin(np.arange(len(data)), positions) counts from 0. A mask uses each row once; to "
        "repeat rows, as a bootstrap does, pass those rows as the data."
    )


def _summands(text: str, table: Table | Source) -> list[str]:
    """The variables of "firm + year" or "firm,year". A column's name, or "year + 1", is one variable."""
    if text in table:
        return [text]
    names = [name.strip() for name in text.split(",")]
    if all(name in table for name in names):
        return names
    node = parse_expression(text)
    if isinstance(node, Sum) and "-" not in node.signs and all(map(names_in, node.parts)):
        return [deparse(part) for part in node.parts]
    return [text]


def _cluster_variables(given: Any, table: Table | Source) -> list[Any]:
    """A list holds several variables, unless it has a label for each row."""
    if isinstance(given, str):
        return _summands(str(per_row(given, "cluster")), table)
    if not isinstance(given, list | tuple) or (isinstance(table, Table) and len(given) == table.height):
        return [] if given is None else [given]
    is_short = 0 < len(given) <= MAX_CLUSTER_VARIABLES
    is_several = given and all(
        is_short or one in table if isinstance(one, str) else hasattr(one, "__len__") for one in given
    )
    return list(given) if is_several else [given]


def read_inputs(
    table: Table | Source,
    env: Mapping[str, Any] | None,
    weights: Any,
    cluster: Any,
    subset: Any = None,
    serial: Serial | None = None,
) -> Inputs:
    if weights is None and cluster is None and subset is None and serial is None:
        return Inputs(table, Environment(env))
    if len(variables := _cluster_variables(cluster, table)) > MAX_CLUSTER_VARIABLES:
        raise BetahatError(
            f"cluster takes {MAX_CLUSTER_VARIABLES} variables at most; got {len(variables):,}."
        )
    if isinstance(table, Source) and (serial or len(variables) > 1):
        what = (
            "A HAC covariance needs the rows in order"
            if serial
            else "Several cluster variables need a sum for each combination"
        )
        raise BetahatError(f"{what}, which streamed data does not keep. Read the data into memory.")
    given = {"weights": weights, "subset": subset, "time": serial and serial.time}
    require_same_order(
        given | {key[1:]: one for key, one in zip(_CLUSTERS, variables, strict=False)}, table.index
    )
    weights, subset, time = map(per_row, given.values(), given)
    cluster = _one_or_several([per_row(one, "cluster") for one in variables])
    if isinstance(subset, np.ndarray):  # A mask has become a factor.
        raise _not_a_mask("subset")
    serial = Serial(time, serial.lag) if serial else None
    return Inputs(table, Environment(env), weights, cluster, subset, serial=serial)


def _one_or_several(values: Sequence[Any]) -> Any:
    return tuple(values) if len(values) > 1 else next(iter(values), None)


class Evaluated(NamedTuple):
    label: str
    plan: Plan
    value: Value
    unusable: Mask | None


def learned(learner: Learner, label: str, given: Expression | Value) -> Evaluated:
    with blaming(label):
        if isinstance(given, Expression):
            plan, value, _ = learner.learn(given)
            if isinstance(plan, Constant) and length(value) == 1:
                raise FormulaError("there is one value, not one for each row")
        else:
            plan, value = Constant(given), given
        return Evaluated(label, plan, learner.check_length(value), unusable_rows(value))


def _undefined(evaluator: Evaluator, item: Evaluated) -> Mask:
    assert item.unusable is not None
    return undefined_rows(evaluator, item.plan, item.value, item.unusable)


def _describe_undefined(evaluator: Evaluator, item: Evaluated, rows: Mask) -> str:
    first = np.flatnonzero(rows)[:1]
    inputs = []
    for name in columns_read(item.plan):
        if name in evaluator.table and name != item.label:
            cell = evaluator.table.column(name)[first]
            inputs.append(
                f"{name} = {cell.labels()[0]!r}"
                if isinstance(cell, Factor)
                else f"{name} = {r_number(cell[0])}"
            )
    what = "undefined" if is_na(item.value)[first[0]] else "infinite"
    if isinstance(item.value, Factor) and item.value.kind != "logical":
        what = "undefined (outside its levels or breaks)"
    others = int(rows.sum()) - 1
    return (
        f"{item.label} is {what} in {row_name(int(first[0]))}"
        + (f", where {listing(inputs)}" if inputs else "")
        + (f", and in {count(others, 'more row')}" if others else "")
    )


def _expression(given: str | Column, table: Table | Source) -> Expression | Column:
    if not isinstance(given, str):
        return given
    return Name(given) if given in table else parse_expression(given)


def names_read(given: object) -> list[str]:
    """The names that an argument such as `weights` may stand for or read, if it is text."""
    if not isinstance(given, str):
        return []
    with suppress(FormulaError):  # A column's name need not be an expression.
        return list(dict.fromkeys([given, *names_in(parse_expression(given))]))
    return [given]


def evaluate_weights(given: str | Column, table: Table, env: Environment) -> Floats:
    with np.errstate(all="ignore"), blaming("weights"):
        return column(learned(Learner(table, env), "weights", _expression(given, table)).value)


def wanted(terms: Terms, inputs: Inputs) -> dict[str, tuple[str, Expression | Value]]:
    """All that is to be evaluated, each with the label that messages give it."""
    found: dict[str, tuple[str, Expression | Value]] = {}
    if terms.response is not None:
        given = terms.response if inputs.response is None else inputs.response
        found[RESPONSE] = deparse(terms.response), given
    labels = (*terms.variables, *terms.offsets, *terms.side_variables)
    found |= {label: (label, terms.expressions[label]) for label in labels}
    clusters = dict(zip(_CLUSTERS, each_of(inputs.cluster), strict=False))
    for role, argument in {
        WEIGHTS: inputs.weights,
        **clusters,
        SUBSET: inputs.subset,
        TIME: inputs.time,
    }.items():
        if argument is not None:
            label = f"{role.split()[0]} ({argument})" if isinstance(argument, str) else role[1:]
            found[role] = label, _expression(argument, inputs.table)
    for role in clusters:
        if isinstance(cluster := found[role][1], Expression):
            _refuse_combined_ids(cluster, inputs)
    return found


def _refuse_combined_ids(cluster: Expression, inputs: Inputs) -> None:
    """Arithmetic on two IDs merges clusters, as 2 * 3 is 3 * 2. On one, as in year %/% 10, that is meant."""

    def is_column(name: str) -> bool:
        return name in inputs.table or not is_single(inputs.env.get(name))

    for node in walk(cluster):
        operator = node.function if isinstance(node, Call) else ""
        joins_names = operator in ("&", "|", "%in%") and all(isinstance(x, Name) for x in children(node))
        is_combined = isinstance(node, Sum) or operator in _ARITHMETIC or joins_names
        if is_combined and len(names := list(filter(is_column, names_in(node)))) > 1:
            raise FormulaError(
                f"cluster takes one column for each variable, but {deparse(node)} computes with "
                f"{listing(names)}, which can give different groups one value. "
                "For a cluster for each combination, write "
                f"{deparse(call('interaction', *map(Name, names)))}. "
                f"To cluster in several ways at once, write {setting('cluster', ' + '.join(names))}."
            )


def check_subtracted(terms: Terms, learner: Learner) -> None:
    """A misspelt name may not be subtracted in silence."""
    for label in terms.expressions.keys() - {*terms.variables, *terms.offsets, *terms.side_variables}:
        for name in names_in(terms.expressions[label]):
            if name not in learner.table:
                learner.learn(Name(name))


def _learn_all(terms: Terms, inputs: Inputs, learner: Learner) -> dict[str, Evaluated]:
    pairs = wanted(terms, inputs)
    check_subtracted(terms, learner)
    inputs.require_same_order(given for _, given in pairs.values())
    # Users' functions need not be safe on threads.
    threaded = learner.table.height >= _THREADS_FROM_ROWS and not any(
        isinstance(node, Call) and node.function in inputs.env
        for _, given in pairs.values()
        if isinstance(given, Expression)
        for node in walk(given)
    )
    # A cluster is often a variable too, and two threads would each read its column.
    first = [pair for key, pair in pairs.items() if key not in _CLUSTERS]
    items = iter(parallel.each(lambda pair: learned(learner, *pair), first, threaded=threaded))
    return {key: learned(learner, *pair) if key in _CLUSTERS else next(items) for key, pair in pairs.items()}


def _in_subset(item: Evaluated) -> Mask:
    """As in R, a row whose condition is missing is left out."""
    if not (isinstance(item.value, Factor) and item.value.kind == "logical"):
        raise _not_a_mask(item.label)
    return np.asarray(item.value.codes == item.value.levels.index("TRUE"))


def in_subset(inputs: Inputs) -> Mask:
    assert isinstance(inputs.table, Table)
    assert inputs.subset is not None
    with np.errstate(all="ignore"):
        return _in_subset(
            learned(Learner(inputs.table, inputs.env), "subset", _expression(inputs.subset, inputs.table))
        )


def complete_rows(
    learner: Evaluator, evaluated: Mapping[str, Evaluated], allowed: Mask | None
) -> Mask | None:
    """The rows of any subset that lack nothing, or None for all. An undefined value in one is an error."""
    if SUBSET in evaluated:
        allowed = _in_subset(evaluated[SUBSET]) & (True if allowed is None else allowed)
    items = evaluated.values()
    faulty = [(item, item.unusable, _undefined(learner, item)) for item in items if item.unusable is not None]
    if not faulty:
        return allowed
    complete = np.ones(learner.table.height, dtype=bool) if allowed is None else allowed.copy()
    for _, unusable, undefined in faulty:
        complete &= ~unusable | undefined
    for item, _, undefined in faulty:
        if (rows := undefined & complete).any():
            raise DataError(
                f"{_describe_undefined(learner, item, rows)}. "
                "Leave such rows out of the data, or change the term."
            )
    return complete


def _nothing_left(items: Iterable[Evaluated], rows: int) -> DataError:
    counts = {item.label: int(item.unusable.sum()) for item in items if item.unusable is not None}
    worst = sorted(counts, key=lambda label: -counts[label])
    return DataError(
        f"No rows are left: each of the {rows:,} lacks a value that the model uses."
        + f" Missing: {listing(f'{counts[label]:,} in {label}' for label in worst)}." * bool(counts)
    )


def _offset(values: Sequence[Value]) -> Floats | None:
    return np.asarray(sum(map(column, values))) if values else None


@lru_cache(maxsize=64)
def _bare_variables(labels: tuple[str, ...], names: tuple[str, ...]) -> tuple[Plan, Variables]:
    """The response's plan and the variables, where each is a column of numbers."""
    response, *plans = (Read(name, "number") for name in names)
    return response, dict(zip(labels, map(Variable, labels, plans), strict=True))


def learn_frame(terms: Terms, inputs: Inputs, allowed: Mask | None = None) -> tuple[Variables, Frame]:
    """Evaluate a model on its training data, or on the rows of it that are `allowed`.

    Knots are learned from all rows, and levels from complete ones.
    """
    table = inputs.table
    assert isinstance(table, Table)
    if not table.height:
        raise DataError("The data has no rows.")
    is_bare = allowed is None and inputs.is_table_alone and not table.declared_missing
    if is_bare and (columns := table.finite_numbers(terms.bare_columns)):
        plan, bare = _bare_variables(terms.variables, terms.bare_columns)
        numbers = dict(zip(bare, columns[1:], strict=True))
        return dict(bare), Frame(table, numbers, None, response=columns[0], response_plan=plan)
    learner = Learner(table, inputs.env)
    with np.errstate(all="ignore"):
        items = _learn_all(terms, inputs, learner)
        used = complete_rows(learner, items, allowed)
    if SUBSET in items and not _in_subset(items[SUBSET]).any():
        raise DataError(f"No rows are left: the {items[SUBSET].label} holds for none.")
    if used is not None and not used.any():
        raise _nothing_left(items.values(), table.height)
    variables, sources = describe_all(terms, items, used)
    frame = assemble(table, items, sources, terms.offsets, used)
    require_some_rows(frame.counts)
    return variables, frame


def describe_all(
    terms: Terms, items: Mapping[str, Evaluated], used: Mask | None
) -> tuple[dict[str, Variable], dict[str, Encodable]]:
    variables, sources = {}, {}
    for label in (*terms.variables, *terms.side_variables):
        is_grouping = label in terms.groupings and label not in terms.variables
        variables[label], sources[label] = describe(
            label, items[label].plan, items[label].value, used, is_grouping=is_grouping
        )
    for label in terms.offsets:
        variables[label], sources[label] = Variable(label, items[label].plan), column(items[label].value)
    return variables, sources


def _times(value: Value) -> Column:
    if isinstance(times := as_column(value), Factor) and times.kind != "ordered":
        raise DataError("labels have no order in time. Give numbers, dates or an ordered factor")
    return times


def assemble(
    table: Table,
    items: Mapping[str, Evaluated],
    sources: Mapping[str, Encodable],
    offsets: Sequence[str],
    used: Mask | None,
) -> Frame:
    """The frame of the `used` rows, less those of zero weight."""
    roles: dict[str, Any] = {}
    if response := items.get(RESPONSE):
        roles = {"response": response.value, "response_plan": response.plan}
    for role, convert in {WEIGHTS: column, TIME: _times, **dict.fromkeys(_CLUSTERS, as_column)}.items():
        if item := items.get(role):
            with blaming(item.label):
                roles[role[1:]] = convert(item.value)
    roles["cluster"] = _one_or_several([roles.pop(role[1:]) for role in _CLUSTERS if role in items])
    frame = Frame(table, sources, None, _offset([sources[label] for label in offsets]), **roles)
    if used is not None:
        if SUBSET in items:
            frame = leave_out(frame, ~_in_subset(items[SUBSET]), "the subset")
        frame = leave_out(frame, ~used[frame.in_table(slice(None))], "missing values")
    if frame.cluster is not None:
        with blaming(" or ".join(items[role].label for role in _CLUSTERS if role in items)):
            _ = frame.clusterings
    if frame.weights is None:
        return frame
    if (negative := frame.weights < 0).any():
        row = int(negative.argmax())
        raise DataError(
            f"The {items[WEIGHTS].label} may not be negative, but {row_name(frame.position(row))} "
            f"has {r_number(frame.weights[row])}."
        )
    return leave_out(frame, frame.weights == 0, "zero weight")


def new_frame(variables: Variables, offsets: Sequence[str], table: Table, env: Environment) -> Frame:
    """Evaluate learned variables on new data, keeping the rows in which all can be computed."""
    names = [name for variable in variables.values() if (name := variable.bare_column)]
    if len(names) == len(variables) and not offsets and (columns := table.finite_numbers(names)):
        return Frame(table, dict(zip(variables, columns, strict=True)), None)
    evaluator = Evaluator(table, env)
    unusable = np.zeros(table.height, dtype=bool)
    sources = {}
    with np.errstate(all="ignore"):
        for label, variable in variables.items():
            if variable.inputs:
                continue
            value = variable.evaluate(evaluator)
            with blaming(label):
                sources[label] = variable.source(evaluator.check_length(value))
            if variable.levels is not None:
                unusable |= sources[label] < 0
            item = Evaluated(label, variable.plan, value, unusable_rows(value))
            if item.unusable is not None:
                unusable |= item.unusable
                if (undefined := _undefined(evaluator, item)).any():
                    warn(f"{_describe_undefined(evaluator, item, undefined)}, so the result there is NaN.")
    frame = Frame(table, sources, None, _offset([sources[label] for label in offsets]))
    return frame.subset(np.flatnonzero(~unusable)) if unusable.any() else frame


def with_responses(frame: Frame, learned: ResponsePlan, label: str, inputs: Inputs) -> Frame:
    """A frame of new data with its response and weights, without the rows that lack them."""
    if not isinstance(inputs.weights, str | None):
        raise DataError("To score new rows, the weights must be a column or an expression, not an array.")
    evaluator, rows = (
        Evaluator(frame.table, inputs.env),
        np.arange(frame.table.height)[frame.in_table(slice(None))],
    )
    with np.errstate(all="ignore"), blaming(label):
        value = Variable(label, learned.plan).evaluate(evaluator)
        if learned.levels is not None:
            value = replace(
                known_levels(value, learned.levels), kind="logical" if learned.is_logical else "factor"
            )
        item = Evaluated(label, learned.plan, value, unusable_rows(value))
        if item.unusable is not None and (undefined := _undefined(evaluator, item)).any():
            raise DataError(f"{_describe_undefined(evaluator, item, undefined)} of the new data.")
    frame = replace(frame, response=take(value, rows))
    lacking = is_na(take(value, rows))
    if inputs.weights is not None:
        frame = replace(
            frame, weights=(weights := evaluate_weights(inputs.weights, frame.table, inputs.env)[rows])
        )
        if (weights < 0).any():
            raise DataError("The weights of the new rows may not be negative.")
        lacking |= ~(weights > 0)
    return leave_out(frame, lacking, "missing values")
