"""The model frame: the rows that a model uses, and its variables' values in them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from betahat import parallel
from betahat.arrays import Floats, Ints, Mask, Rows
from betahat.data.columns import Column, read_column
from betahat.data.factor import Factor
from betahat.data.table import Table
from betahat.design.expressions.learners import known_levels
from betahat.design.expressions.learning import Learner
from betahat.design.expressions.plan import Constant, Evaluator, Plan, columns_read
from betahat.design.expressions.user import Environment
from betahat.design.expressions.values import Value, as_factor, column, is_na, length, take, unusable_rows
from betahat.design.variables import Source, Variable, Variables, describe, undefined_rows
from betahat.errors import DataError, FormulaError, blaming, listing, row_name, warn
from betahat.formula.parser import parse_expression
from betahat.formula.syntax import Call, Expression, Name, Sum, deparse, names_in, walk
from betahat.formula.terms import Terms
from betahat.text import count, r_number

_THREADS_FROM_ROWS = 100_000


@dataclass(frozen=True, eq=False)
class Inputs:
    """All that a model takes from the caller, apart from its terms."""

    table: Table
    env: Environment
    # Each is an expression, or a value for every row of the table.
    weights: str | Column | None = None
    cluster: str | Column | None = None
    # Stands in for the formula's response, after `refit`.
    response: Value | None = None
    # The only rows that may be used, when models are to be compared.
    allowed: Mask | None = None


def per_row(given: Any, name: str) -> str | Column | None:
    """Snapshot an argument such as `weights`, which is an expression or an array."""
    return given if given is None or isinstance(given, str) else read_column(given, name)


@dataclass(frozen=True, eq=False)
class Frame:
    """`sources` cover all the table's rows, and `rows` picks those in use. The rest are picked already."""

    table: Table
    sources: Mapping[str, Source]
    rows: Ints | None
    offset: Floats | None = None
    response: Value | None = None
    weights: Floats | None = None
    cluster: Factor | None = None
    # How many rows were left out for each reason.
    left_out: Mapping[str, int] = field(default_factory=dict)
    # How the response was computed, for rows that are to be scored.
    response_plan: Plan | None = None

    def __len__(self) -> int:
        return self.table.height if self.rows is None else len(self.rows)

    @property
    def mask(self) -> Mask | None:
        """Which of the table's rows are in use, or None for all."""
        return None if self.rows is None else np.bincount(self.rows, minlength=self.table.height) > 0

    def in_table(self, rows: Rows) -> Rows:
        return rows if self.rows is None else self.rows[rows]

    def position(self, row: int) -> int:
        return row if self.rows is None else int(self.rows[row])

    def scatter(self, values: Floats) -> Floats:
        """Spread values of the rows in use over all the table's rows, with NaN between."""
        if self.rows is None:
            return values
        spread = np.full((*values.shape[:-1], self.table.height), np.nan)
        spread[..., self.rows] = values
        return spread

    def subset(self, rows: Ints) -> "Frame":
        def part(values: Any) -> Any:
            return None if values is None else take(values, rows)

        return replace(
            self,
            rows=rows if self.rows is None else self.rows[rows],
            **{name: part(getattr(self, name)) for name in ("offset", "response", "weights", "cluster")},
        )


class _Evaluated(NamedTuple):
    label: str
    plan: Plan
    value: Value
    unusable: Mask | None


def _evaluate(learner: Learner, label: str, given: Expression | Value) -> _Evaluated:
    with blaming(label):
        if isinstance(given, Expression):
            plan, value = learner.learn(given)
            if isinstance(plan, Constant) and length(value) == 1:
                raise FormulaError("there is one value, not one for each row")
        else:
            plan, value = Constant(given), given
        return _Evaluated(label, plan, learner.check_length(value), unusable_rows(value))


def _undefined(evaluator: Evaluator, item: _Evaluated) -> Mask:
    assert item.unusable is not None
    return undefined_rows(evaluator, item.plan, item.value, item.unusable)


def _describe_undefined(evaluator: Evaluator, item: _Evaluated, rows: Mask) -> str:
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


def _expression(given: str | Column, table: Table) -> Expression | Column:
    if not isinstance(given, str):
        return given
    return Name(given) if given in table else parse_expression(given)


def evaluate_weights(given: str | Column, table: Table, env: Environment) -> Floats:
    with np.errstate(all="ignore"), blaming("weights"):
        return column(_evaluate(Learner(table, env), "weights", _expression(given, table)).value)


def _evaluate_all(terms: Terms, inputs: Inputs, learner: Learner) -> dict[str, _Evaluated]:
    """Every variable by its label, and the response, weights and cluster under names that no label has."""
    table = inputs.table
    wanted: dict[str, tuple[str, Expression | Value]] = {}
    if terms.response is not None:
        wanted[" response"] = (
            deparse(terms.response),
            terms.response if inputs.response is None else inputs.response,
        )
    wanted |= {label: (label, terms.expressions[label]) for label in (*terms.variables, *terms.offsets)}
    if isinstance(inputs.cluster, str) and isinstance(_expression(inputs.cluster, table), Sum):
        raise FormulaError("cluster takes one column. Clustering in two ways at once is not supported.")
    for role, given in (("weights", inputs.weights), ("cluster", inputs.cluster)):
        if given is not None:
            wanted[" " + role] = (
                f"{role} ({given})" if isinstance(given, str) else role,
                _expression(given, table),
            )
    for label in terms.expressions.keys() - wanted.keys():
        for name in names_in(terms.expressions[label]):  # A misspelt name may not be subtracted in silence.
            if name not in table:
                learner.learn(Name(name))

    # Users' functions need not be safe on threads.
    threaded = table.height >= _THREADS_FROM_ROWS and not any(
        isinstance(node, Call) and node.function in inputs.env
        for _, given in wanted.values()
        if isinstance(given, Expression)
        for node in walk(given)
    )
    evaluated = parallel.each(
        lambda pair: _evaluate(learner, *pair), list(wanted.values()), threaded=threaded
    )
    return dict(zip(wanted, evaluated, strict=True))


def _complete_rows(learner: Learner, items: Sequence[_Evaluated], allowed: Mask | None) -> Mask | None:
    """The rows that lack nothing, or None for all. An undefined value in one of them is an error."""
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
    if not complete.any():
        worst = sorted(faulty, key=lambda fault: -int(fault[1].sum()))
        raise DataError(
            f"No rows are left: each of the {len(complete):,} lacks a value that the model uses. Missing: "
            f"{listing(f'{int(unusable.sum()):,} in {item.label}' for item, unusable, _ in worst)}."
        )
    return complete


def _offset(values: Sequence[Value]) -> Floats | None:
    return np.asarray(sum(map(column, values))) if values else None


def learn_frame(terms: Terms, inputs: Inputs) -> tuple[Variables, Frame]:
    """Evaluate a model on its training data. Knots are learned from all rows, levels from complete ones."""
    table = inputs.table
    if not table.height:
        raise DataError("The data has no rows.")
    learner = Learner(table, inputs.env)
    with np.errstate(all="ignore"):
        items = _evaluate_all(terms, inputs, learner)
        used = _complete_rows(learner, list(items.values()), inputs.allowed)
    variables, sources = {}, {}
    for label in terms.variables:
        variables[label], sources[label] = describe(label, items[label].plan, items[label].value, used)
    for label in terms.offsets:
        variables[label], sources[label] = Variable(label, items[label].plan), column(items[label].value)

    roles: dict[str, Any] = {}
    if response := items.get(" response"):
        roles = {"response": response.value, "response_plan": response.plan}
    for role, convert in (("weights", column), ("cluster", as_factor)):
        if item := items.get(" " + role):
            with blaming(item.label):
                roles[role] = convert(item.value)
    frame = Frame(table, sources, None, _offset([sources[label] for label in terms.offsets]), **roles)
    if used is not None:
        frame = leave_out(frame, ~used, "missing values")
    if frame.weights is not None:
        if (negative := frame.weights < 0).any():
            row = int(negative.argmax())
            raise DataError(
                f"The {items[' weights'].label} may not be negative, but {row_name(frame.position(row))} "
                f"has {r_number(frame.weights[row])}."
            )
        frame = leave_out(frame, frame.weights == 0, "zero weight")
    return variables, frame


def leave_out(frame: Frame, rows: Mask, reason: str) -> Frame:
    if not rows.any():
        return frame
    if rows.all():
        raise DataError(f"No rows are left once those with {reason} are left out.")
    left_out = {**frame.left_out, reason: frame.left_out.get(reason, 0) + int(rows.sum())}
    return replace(frame.subset(np.flatnonzero(~rows)), left_out=left_out)


def new_frame(variables: Variables, offsets: Sequence[str], table: Table, env: Environment) -> Frame:
    """Evaluate learned variables on new data, keeping the rows in which all can be computed."""
    evaluator = Evaluator(table, env)
    unusable = np.zeros(table.height, dtype=bool)
    sources = {}
    with np.errstate(all="ignore"):
        for label, variable in variables.items():
            value = variable.evaluate(evaluator)
            with blaming(label):
                sources[label] = variable.source(evaluator.check_length(value))
            item = _Evaluated(label, variable.plan, value, unusable_rows(value))
            if item.unusable is not None:
                unusable |= item.unusable
                if (undefined := _undefined(evaluator, item)).any():
                    warn(f"{_describe_undefined(evaluator, item, undefined)}, so the result there is NaN.")
    frame = Frame(table, sources, None, _offset([sources[label] for label in offsets]))
    return frame.subset(np.flatnonzero(~unusable)) if unusable.any() else frame


def with_responses(frame: Frame, training: Frame, label: str, inputs: Inputs) -> Frame:
    """A frame of new data with its response and weights, without the rows that lack them."""
    assert training.response_plan is not None
    if not isinstance(inputs.weights, str | None):
        raise DataError("To score new rows, the weights must be a column or an expression, not an array.")
    evaluator, rows = (
        Evaluator(frame.table, inputs.env),
        np.arange(frame.table.height)[frame.in_table(slice(None))],
    )
    with np.errstate(all="ignore"), blaming(label):
        value = Variable(label, training.response_plan).evaluate(evaluator)
        if isinstance(own := training.response, Factor):
            levels = own.levels if len(own.levels) == 2 else own.occurring()
            value = replace(
                known_levels(value, levels), kind="logical" if own.kind == "logical" else "factor"
            )
        item = _Evaluated(label, training.response_plan, value, unusable_rows(value))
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
    if lacking.all():
        raise DataError("The new data has no row with all that the model uses.")
    return leave_out(frame, lacking, "missing values")
