"""A nonlinear formula as a program, which gives its value and, run backward, its gradient."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betahat.design.expressions.advice import instead_of
from betahat.design.expressions.functions import builtin_name, is_builtin, match_arguments
from betahat.design.expressions.rowwise import ROWWISE
from betahat.design.expressions.user import UserFunction
from betahat.design.expressions.values import call_with, column, length, numeric
from betahat.errors import DataError, FormulaError, blaming, worded
from betahat.formula.syntax import Call, Expression, Name, Number, Sum, deparse, names_in
from betahat.models.nls.derivatives import partials
from betahat.models.nls.parameters import Vectors, indexed_name, vectors_in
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
    # A leaf such as Vm[g] stands for each row's place in the vector, from 1, and a step "[" picks by it.
    vectors: Vectors

    @property
    def is_builtin(self) -> bool:
        return not any(step.is_from_env for step in self.steps)

    @staticmethod
    def user_function(step: Step, arguments: Sequence[Floats], env: Mapping[str, Any]) -> UserFunction:
        if step.function not in env:
            raise FormulaError(f"The function {step.function} is no longer in env.")
        return UserFunction(env[step.function], step.names, arguments, [len(x) == 1 for x in arguments])

    def _run(self, step: Step, arguments: Sequence[Floats], env: Mapping[str, Any]) -> Floats:
        if step.function == "[":
            return np.concatenate([[np.nan], *arguments[1:]])[np.nan_to_num(arguments[0]).astype(np.intp)]
        if not step.is_from_env:
            value = call_with(ROWWISE[step.function], zip(step.names, arguments, strict=True))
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
            exact = None if step.is_from_env else partials(step.function, step.names)
            for k, argument in enumerate(step.arguments):
                if not count <= argument < first:
                    if exact:
                        inner = exact[k](values[place], *arguments)
                    elif step.function == "[":
                        inner = 1.0 * (arguments[0] == k)
                    else:
                        inner = _central_difference(partial(self._run, step, env=env), arguments, k)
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
    vectors = vectors_in(expression, parameters)
    unknowns = {*parameters, *vectors}

    # A place is a kind (0 for a parameter, 1 for a leaf, 2 for a step) and a number within that kind.
    def add(function: str, arguments: Sequence[int], names: Sequence[str], is_from_env: bool = False) -> int:
        return (
            3 * steps.setdefault(Step(function, tuple(arguments), tuple(names), is_from_env), len(steps)) + 2
        )

    def leaf(node: Expression) -> int:
        return 3 * leaves.setdefault(node, len(leaves)) + 1

    def pick(node: Call, members: Sequence[str]) -> int:
        places, index = [place(Name(member)) for member in members], node.arguments[1]
        if unknowns.intersection(names_in(index)):
            raise FormulaError(f"An index cannot hold a parameter, as it does in {deparse(node)}.")
        if not isinstance(index, Number):
            return add("[", [leaf(node), *places], [""] * (len(places) + 1))
        if index.value not in range(1, len(places) + 1):
            raise FormulaError(f"The index in {deparse(node)} must be from 1 to {len(places)}, as in start.")
        return places[int(index.value) - 1]

    def place(node: Expression) -> int:
        if unknowns.isdisjoint(names_in(node)):
            return leaf(node)
        if isinstance(node, Name):
            if node.name in vectors:
                raise FormulaError(f"{node.name} is a vector of parameters, so it needs an index everywhere.")
            return 3 * parameters.index(node.name)
        if isinstance(node, Sum):
            total = place(node.parts[0])
            for sign, part in zip(node.signs[1:], node.parts[1:], strict=True):
                total = add(sign, (total, place(part)), ("", ""))
            return total
        assert isinstance(node, Call)
        if (name := indexed_name(node)) in vectors:
            return pick(node, vectors[name])
        if callable(env.get(node.function)):
            return add(
                node.function, [place(argument) for argument in node.arguments], node.names, is_from_env=True
            )
        if (function := builtin_name(node.function)) not in ROWWISE or function == "[":
            raise FormulaError(
                f"{node.function} cannot take a parameter, as it does in {deparse(node)}."
                f"{'' if is_builtin(function) else instead_of(function, [*ROWWISE, *env])} "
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
    return Curve(tuple(parameters), tuple(leaves), program, flat(result), vectors)
