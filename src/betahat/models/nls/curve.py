"""A nonlinear formula as a program, which gives its value and, run backward, its gradient."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betahat.design.expressions.learning import builtin_name, match_arguments
from betahat.design.expressions.plan import apply
from betahat.design.expressions.rowwise import ROWWISE
from betahat.design.expressions.user import UserFunction
from betahat.design.expressions.values import column, length, numeric
from betahat.errors import DataError, FormulaError, blaming, did_you_mean, worded
from betahat.formula.syntax import Call, Expression, Name, Sum, deparse, names_in
from betahat.models.nls.derivatives import partials
from betahat.support.arrays import Floats

# The cube root of the rounding unit balances a central difference's two errors.
_RELATIVE_STEP = 6e-6


class Step(NamedTuple):
    function: str
    # The places of its arguments among the values so far, and their keywords.
    arguments: tuple[int, ...]
    names: tuple[str, ...]
    is_from_env: bool = False


@dataclass(frozen=True, eq=False)
class Curve:
    """The values are the parameters, then the `leaves`, which hold no parameter, then the steps' results."""

    parameters: tuple[str, ...]
    leaves: tuple[Expression, ...]
    steps: tuple[Step, ...]
    result: int

    @property
    def is_builtin(self) -> bool:
        return not any(step.is_from_env for step in self.steps)

    @staticmethod
    def user_function(step: Step, arguments: Sequence[Floats], env: Mapping[str, Any]) -> UserFunction:
        if step.function not in env:
            raise FormulaError(f"The function {step.function} is no longer in env.")
        return UserFunction(env[step.function], step.names, arguments, [len(x) == 1 for x in arguments])

    def _run(self, step: Step, arguments: Sequence[Floats], env: Mapping[str, Any]) -> Floats:
        if not step.is_from_env:
            value = apply(step.function, arguments, step.names)
            return value if isinstance(value, np.ndarray) else numeric(value)
        with blaming(step.function):
            value = self.user_function(step, arguments, env).run(None)[0]
            if length(value) not in (1, *map(len, arguments)):
                raise DataError(f"there are {length(value):,} values, not one for each row")
            return column(value)

    def values(self, parameters: Floats, leaves: Sequence[Floats], env: Mapping[str, Any]) -> list[Floats]:
        values = [*parameters[..., None], *leaves]
        for step in self.steps:
            values.append(self._run(step, [values[place] for place in step.arguments], env))
        return values

    def gradient(
        self, values: Sequence[Floats], env: Mapping[str, Any], *, guarded: bool
    ) -> list[Floats | float]:
        """The result's derivative by each parameter.

        If `guarded`, zero times anything is zero, as in the branch of an ifelse that was not taken.
        """
        count = len(self.parameters)
        first = count + len(self.leaves)
        adjoints: dict[int, Floats | float] = {self.result: 1.0}
        for place in range(len(values) - 1, first - 1, -1):
            if (outer := adjoints.pop(place, None)) is None:
                continue
            step = self.steps[place - first]
            arguments = [values[argument] for argument in step.arguments]
            exact = None if step.is_from_env else partials(step.function, len(arguments))
            for k, argument in enumerate(step.arguments):
                if not count <= argument < first:
                    run = partial(self._run, step, env=env)
                    inner = (
                        exact[k](values[place], *arguments)
                        if exact
                        else _central_difference(run, arguments, k)
                    )
                    chained = _chain(outer, inner, guarded)
                    adjoints[argument] = adjoints[argument] + chained if argument in adjoints else chained
        return [adjoints.get(place, 0.0) for place in range(count)]


def _chain(outer: Floats | float, inner: Floats | float, guarded: bool) -> Floats | float:
    if guarded:
        return np.where((outer == 0) | (inner == 0), 0.0, outer * inner)
    if isinstance(inner, float) and inner == 1:
        return outer
    return inner if isinstance(outer, float) and outer == 1 else outer * inner


def _central_difference(
    function: Callable[[Sequence[Floats]], Floats], arguments: Sequence[Floats], k: int
) -> Floats:
    x = arguments[k]
    size = np.maximum(np.abs(x), 1e-3 * np.abs(x).mean())
    width = _RELATIVE_STEP * np.where(size > 1e-12, size, 1e-3)

    def at(moved: Floats) -> Floats:
        return function([*arguments[:k], moved, *arguments[k + 1 :]])

    above, below = at(x + width), at(x - width)
    slope = (above - below) / ((x + width) - (x - width))
    if np.isfinite(slope).all():
        return slope
    # At the edge of the function's domain, one side must do.
    return np.where(
        np.isfinite(slope), slope, np.where(np.isfinite(above), above - at(x), at(x) - below) / width
    )


def compile_curve(expression: Expression, parameters: Sequence[str], env: Mapping[str, Any]) -> Curve:
    leaves: dict[Expression, int] = {}
    steps: dict[Step, int] = {}

    # A place is a kind (0 for a parameter, 1 for a leaf, 2 for a step) and a number within that kind.
    def add(function: str, arguments: Sequence[int], names: Sequence[str], is_from_env: bool = False) -> int:
        return (
            3 * steps.setdefault(Step(function, tuple(arguments), tuple(names), is_from_env), len(steps)) + 2
        )

    def place(node: Expression) -> int:
        if not set(names_in(node)) & set(parameters):
            return 3 * leaves.setdefault(node, len(leaves)) + 1
        if isinstance(node, Name):
            return 3 * parameters.index(node.name)
        if isinstance(node, Sum):
            total = place(node.parts[0])
            for sign, part in zip(node.signs[1:], node.parts[1:], strict=True):
                total = add(sign, (total, place(part)), ("", ""))
            return total
        assert isinstance(node, Call)
        if callable(env.get(node.function)):
            return add(
                node.function, [place(argument) for argument in node.arguments], node.names, is_from_env=True
            )
        if (function := builtin_name(node.function)) not in ROWWISE:
            raise FormulaError(
                f"{node.function} cannot take a parameter, as it does in {deparse(node)}."
                f"{did_you_mean(function, [*ROWWISE, *env])} "
                + worded("Supply a function of your own with env=.", "Your own functions need Python.")
            )
        with blaming(deparse(node)):
            names, arguments = zip(*match_arguments(function, node), strict=True)
        places = [place(argument) for argument in arguments]
        return places[0] if function in ("(", "I") else add(function, places, names)

    result = place(expression)
    starts = (0, len(parameters), len(parameters) + len(leaves))

    def flat(coded: int) -> int:
        return starts[coded % 3] + coded // 3

    program = tuple(step._replace(arguments=tuple(map(flat, step.arguments))) for step in steps)
    return Curve(tuple(parameters), tuple(leaves), program, flat(result))
