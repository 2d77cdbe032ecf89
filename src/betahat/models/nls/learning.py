"""R's nls, unlike its lm, picks its rows first, so that mean(x) or scale(x) learns from those alone."""

from collections.abc import Iterable

from betahat.design.expressions.functions import builtin_name
from betahat.design.expressions.learners import LEARNERS, SUMMARIES, Training
from betahat.design.expressions.learning import Learner
from betahat.design.expressions.plan import Constant
from betahat.design.expressions.results import Result
from betahat.design.expressions.values import take
from betahat.errors import FormulaError
from betahat.formula.syntax import Call, Expression, names_in, walk
from betahat.support.arrays import Ints


class LearnerOfRows(Learner):
    """It still gives a value for each row of the table."""

    def __init__(self, learner: Learner, rows: Ints) -> None:
        super().__init__(learner.table, learner.env)
        self._rows = rows

    def training(self, result: Result, name: str) -> Training:
        if not isinstance(result.plan, Constant):
            value = take(result.value, self._rows)
            result = result._replace(plan=Constant(value), value=value)
        return super().training(result, name)


def _calls(expressions: Iterable[Expression]) -> Iterable[Call]:
    return (node for expression in expressions for node in walk(expression) if isinstance(node, Call))


def learns_from_rows(expressions: Iterable[Expression]) -> bool:
    return any(builtin_name(node.function) in (*SUMMARIES, *LEARNERS) for node in _calls(expressions))


def refuse_users_summaries(expressions: Iterable[Expression], learner: Learner) -> None:
    """A user's function that takes no parameter is given the rows outside a subset too."""
    for node in _calls(expressions):
        takes_column = callable(learner.env.get(node.function)) and any(
            name in learner.table for name in names_in(node)
        )
        if takes_column and not getattr(learner.learn(node).plan, "rowwise", False):
            raise FormulaError(
                f"What {node.function} gives depends on all its rows, so nls cannot take a subset. "
                "Filter the data first, which for nls gives R's result."
            )
