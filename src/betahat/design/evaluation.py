"""From a table to a model frame: evaluating the variables, and finding the rows that lack nothing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from betahat.data.columns import Column
from betahat.data.factor import Factor
from betahat.data.table import Table
from betahat.design.expressions.learners import known_levels
from betahat.design.expressions.learning import Learner
from betahat.design.expressions.plan import Constant, Evaluator, Plan, Read, columns_read
from betahat.design.expressions.user import Environment
from betahat.design.expressions.values import Value, as_column, column, is_na, length, take, unusable_rows
from betahat.design.frame import Frame, ResponsePlan, leave_out, require_some_rows
from betahat.design.inputs import (
    CLUSTERS,
    RESPONSE,
    SUBSET,
    TIME,
    WEIGHTS,
    Inputs,
    as_expression,
    not_a_mask,
    one_or_several,
    wanted,
)
from betahat.design.variables import Encodable, Variable, Variables, describe, undefined_rows
from betahat.errors import (
    DataError,
    FormulaError,
    blaming,
    listing,
    row_name,
    warn,
)
from betahat.formula.syntax import Call, Expression, Name, names_in, walk
from betahat.formula.terms import Terms
from betahat.support import parallel
from betahat.support.arrays import Floats, Mask
from betahat.support.text import count, r_number

_THREADS_FROM_ROWS = 100_000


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


def evaluate_weights(given: str | Column, table: Table, env: Environment) -> Floats:
    with np.errstate(all="ignore"), blaming("weights"):
        return column(learned(Learner(table, env), "weights", as_expression(given, table)).value)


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
    first = [pair for key, pair in pairs.items() if key not in CLUSTERS]
    items = iter(parallel.each(lambda pair: learned(learner, *pair), first, threaded=threaded))
    return {key: learned(learner, *pair) if key in CLUSTERS else next(items) for key, pair in pairs.items()}


def _in_subset(item: Evaluated) -> Mask:
    """As in R, a row whose condition is missing is left out."""
    if not (isinstance(item.value, Factor) and item.value.kind == "logical"):
        raise not_a_mask(item.label)
    return np.asarray(item.value.codes == item.value.levels.index("TRUE"))


def in_subset(inputs: Inputs) -> Mask:
    assert isinstance(inputs.table, Table)
    assert inputs.subset is not None
    with np.errstate(all="ignore"):
        return _in_subset(
            learned(Learner(inputs.table, inputs.env), "subset", as_expression(inputs.subset, inputs.table))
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
    for role, convert in {WEIGHTS: column, TIME: _times, **dict.fromkeys(CLUSTERS, as_column)}.items():
        if item := items.get(role):
            with blaming(item.label):
                roles[role[1:]] = convert(item.value)
    roles["cluster"] = one_or_several([roles.pop(role[1:]) for role in CLUSTERS if role in items])
    frame = Frame(table, sources, None, _offset([sources[label] for label in offsets]), **roles)
    if used is not None:
        if SUBSET in items:
            frame = leave_out(frame, ~_in_subset(items[SUBSET]), "the subset")
        frame = leave_out(frame, ~used[frame.in_table(slice(None))], "missing values")
    if frame.cluster is not None:
        with blaming(" or ".join(items[role].label for role in CLUSTERS if role in items)):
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
