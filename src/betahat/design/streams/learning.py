"""Learning a model's variables from streamed data, by the same functions that learn them in memory.

Those functions run on the first few rows. When one needs a summary of all rows, such as a mean, it raises
a question. One pass answers the questions of all the variables, and they are learned again from the start.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from betahat.data.clock import Clock
from betahat.data.factor import Factor
from betahat.data.streams.source import Source
from betahat.data.table import Table
from betahat.design.bases.numbers import Numbers, finite
from betahat.design.evaluation import Evaluated, check_subtracted, describe_all, learned
from betahat.design.expressions.learners import Training
from betahat.design.expressions.learning import Learner, present_values
from betahat.design.expressions.plan import Constant, Evaluator, Plan, Read, UserCall, columns_read
from betahat.design.expressions.results import Result
from betahat.design.expressions.user import Environment
from betahat.design.expressions.values import Value, as_factor, column, is_na
from betahat.design.frame import RowCounts, require_some_rows
from betahat.design.inputs import RESPONSE, Inputs, wanted
from betahat.design.streams.level_sample import LevelSample
from betahat.design.streams.numbers import ScatteredNumbers
from betahat.design.streams.stream import Stream
from betahat.design.variables import Variable, Variables
from betahat.errors import BetahatError, already_warned, blaming, warn
from betahat.formula.syntax import Call, Expression, names_in
from betahat.formula.terms import Terms
from betahat.support.arrays import Floats


class _Question(NamedTuple):
    """A summary of a plan's values: `work` finds it for one part, and `merge` combines two."""

    plan: Plan
    work: Callable[[Evaluator, Value], Any]
    merge: Callable[[Any, Any], Any]


class _Unanswered(Exception):
    def __init__(self, question: _Question) -> None:
        self.question = question


class _Asker(Learner):
    """Learns one variable. Its questions always come in the same order, so a list holds their answers."""

    has_all_rows = False

    def __init__(self, head: Table, env: Environment, answers: Sequence[Any]) -> None:
        super().__init__(head, env)
        self._answers = list(reversed(answers))

    def ask(self, question: _Question) -> Any:
        if not self._answers:
            raise _Unanswered(question)
        return self._answers.pop()

    def training(self, result: Result, name: str) -> Training:
        is_constant = isinstance(result.plan, Constant)
        return super().training(result, name) if is_constant else _Streamed(self, result, name)

    def _has_time_of_day(self, name: str, clock: Clock) -> bool:
        """The first rows may all be at midnight although later ones are not, so all rows are asked."""
        if (found := super()._has_time_of_day(name, clock)) or name not in self.table:
            return found
        plan = Read(name, "date", clock=clock.as_dates())
        return bool(self.ask(_Question(plan, lambda _, days: (column(days) % 1 > 0).any(), operator.or_)))

    def _user(self, node: Call) -> Result:
        result = super()._user(node)
        is_rowwise = isinstance(result.plan, UserCall) and result.plan.rowwise and not result.plan.curves
        if not is_rowwise and any(name in self.table for name in names_in(node)):
            raise BetahatError(
                f"what {node.function} gives for a row depends on the other rows, which needs them all in "
                "memory. On streamed data, use the formula's own mean, scale, ns and the like"
            )
        return result


class _Streamed(Training):
    def __init__(self, asker: _Asker, result: Result, name: str) -> None:
        self._asker, self._plan, self.value, self.name = asker, result.plan, result.value, name

    def _numbers(self, chosen: Callable[[Evaluator, Value], Floats]) -> Numbers:
        column(self.value)  # Text is refused here, and not after a pass.
        ask, plan = self._asker.ask, self._plan
        return ScatteredNumbers(
            lambda work, merge: ask(_Question(plan, lambda *part: work(chosen(*part)), merge))
        )

    def finite(self) -> Numbers:
        return self._numbers(lambda _, value: finite(column(value)))

    def present(self) -> Numbers:
        plan = self._plan
        return self._numbers(lambda evaluator, value: present_values(evaluator, plan, value))

    def folded(self, work: Callable[[Value], Any], merge: Callable[[Any, Any], Any] | None) -> Any:
        if merge is None:
            raise BetahatError("this needs all the rows in memory. On streamed data, order by the mean")
        return self._asker.ask(_Question(self._plan, lambda _, value: work(value), merge))

    def with_every_level(self) -> Value:
        plan, name = self._plan, self.name

        def work(evaluator: Evaluator, value: Value) -> LevelSample:
            return LevelSample.of(
                evaluator.table, columns_read(plan), {name: as_factor(value)}, ~is_na(value)
            )

        level_sample = self._asker.ask(_Question(plan, work, LevelSample.merged))
        return Evaluator(level_sample.table, self._asker.env).value(plan)


def _answers(source: Source, env: Environment, questions: Sequence[tuple[str, _Question]]) -> list[Any]:
    def work(table: Table) -> list[Any]:
        evaluator, found = Evaluator(table, env), []
        for label, question in questions:
            with blaming(label), already_warned(), np.errstate(all="ignore"):
                found.append(question.work(evaluator, evaluator.value(question.plan)))
        return found

    def merge(these: list[Any], those: list[Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            return [
                other if one is None else one if other is None else question.merge(one, other)
                for (_, question), one, other in zip(questions, these, those, strict=True)
            ]

    names = [name for _, question in questions for name in columns_read(question.plan)]
    return source.fold(names, work, merge) or [None] * len(questions)


def _learn_plans(terms: Terms, inputs: Inputs, source: Source) -> dict[str, Evaluated]:
    pairs = wanted(terms, inputs)
    for label, given in pairs.values():
        if not isinstance(given, Expression):
            raise BetahatError(
                f"With streamed data, {label} must be a column or an expression, not an array."
            )
    head = source.head([name for _, given in pairs.values() for name in names_in(given)])  # type: ignore[arg-type]
    check_subtracted(terms, Learner(head, inputs.env))
    answers: dict[str, list[Any]] = {key: [] for key in pairs}
    items: dict[str, Evaluated] = {}
    while len(items) < len(pairs):
        asked = {}
        for key in (key for key in pairs if key not in items):
            try:
                with already_warned() as warnings, np.errstate(all="ignore"):
                    items[key] = learned(_Asker(head, inputs.env, answers[key]), *pairs[key])
            except _Unanswered as stop:
                asked[key] = pairs[key][0], stop.question
            else:
                for warning in warnings:
                    warn(str(warning))
        if asked:
            for key, answer in zip(asked, _answers(source, inputs.env, list(asked.values())), strict=True):
                answers[key].append(answer)
    return {key: items[key] for key in pairs}


def learn_stream(terms: Terms, inputs: Inputs, within: Stream | None = None) -> tuple[Variables, Stream]:
    """As `learn_frame`, for data that is not in memory."""
    source = inputs.table
    assert isinstance(source, Source)
    planned = {
        key: Variable(item.label, item.plan) for key, item in _learn_plans(terms, inputs, source).items()
    }
    names = [name for variable in planned.values() for name in columns_read(variable.plan)]
    names = list(dict.fromkeys([*names, *(within.names if within else ())]))
    unknown = RowCounts(0, {}, False, None), source.head(names)
    stream = Stream(source, inputs.env, planned, terms.offsets, tuple(names), within, (), *unknown).counted()
    require_some_rows(stream.counts)
    with already_warned():
        items = replace(stream, within=None).evaluate(stream.level_sample)[0]
    variables = describe_all(terms, items, None)[0]
    if RESPONSE in items and isinstance(response := items[RESPONSE].value, Factor):
        planned[RESPONSE] = replace(planned[RESPONSE], levels=response.outcomes())
    return variables, replace(stream, variables=planned | variables)
