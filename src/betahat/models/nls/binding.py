"""A nonlinear formula bound to data: its parameters, and the values of its parts that hold none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.data.opening import as_table
from betahat.data.table import Table, read_vector
from betahat.design.evaluation import Inputs
from betahat.design.expressions.learning import CONSTANTS, Learner
from betahat.design.expressions.plan import Constant, Evaluator, Plan
from betahat.design.expressions.values import column, is_na, length, unusable_rows
from betahat.design.frame import Frame
from betahat.design.model import Model
from betahat.design.preparing import Updated, build
from betahat.design.rounding import without_rounding
from betahat.errors import BetahatError, FormulaError, blaming, did_you_mean, listing, spelled, worded
from betahat.formula.syntax import Call, Formula, Name, deparse, names_in
from betahat.formula.terms import Terms
from betahat.models.nls.curve import Curve, compile_curve
from betahat.models.nls.estimate import Rows
from betahat.models.nls.self_start import MODELS, arguments_of, spelled_out
from betahat.support.arrays import Floats, Mask

MAX_PARAMETERS = 500


@dataclass(frozen=True, eq=False)
class Binding:
    formula: Formula
    curve: Curve
    # One for each of the curve's leaves.
    plans: tuple[Plan, ...]

    def rows(self, model: Model) -> Rows:
        frame = model.frame
        sources = (frame.sources[deparse(leaf)] for leaf in self.curve.leaves)
        leaves = [x if frame.rows is None or len(x) < frame.table.height else x[frame.rows] for x in sources]
        return Rows(self.curve, leaves, len(frame), model.inputs.env)

    def looking_across_rows(self, model: Model, parameters: Floats) -> str:
        """The name of a user's function whose value for a row depends on other rows, if there is one."""
        if self.curve.is_builtin:
            return ""
        with np.errstate(all="ignore"):
            return self.rows(model).looking_across_rows(parameters)

    def on(self, model: Model, table: Table) -> Model:
        """The model in those rows of new data that lack nothing."""
        sources, missing = _evaluate(self, Evaluator(table, model.inputs.env))
        frame = Frame(table, sources, None)
        return model.with_frame(frame.subset(np.flatnonzero(~missing)) if missing.any() else frame)


def _evaluate(binding: Binding, evaluator: Evaluator) -> tuple[dict[str, Floats], Mask]:
    """An infinite or undefined part is kept, because only the curve's final value counts."""
    sources, missing = {}, np.zeros(evaluator.table.height, dtype=bool)
    for leaf, plan in zip(binding.curve.leaves, binding.plans, strict=True):
        with blaming(deparse(leaf)), np.errstate(all="ignore"):
            value = evaluator.value(plan)
            if isinstance(plan, Constant) and length(value) != 1:
                raise FormulaError("a list of values cannot stand beside the columns")
            sources[deparse(leaf)] = column(value)
            if not isinstance(plan, Constant) and unusable_rows(value) is not None:
                missing |= is_na(value) & evaluator.lacks_input(plan)
    return sources, missing


def self_starting(formula: Formula) -> tuple[str, list[str]] | None:
    """The model's name and parameters, if the right side is one self-starting model of plain names."""
    node = formula.predictors
    if not (isinstance(node, Call) and node.function in MODELS):
        return None
    names = [argument.name for argument in arguments_of(node)[1:] if isinstance(argument, Name)]
    return (node.function, names) if len(set(names)) == len(node.arguments) - 1 else None


def read_start(start: Any) -> dict[str, float]:
    if not isinstance(start, Mapping | None):
        raise BetahatError(f'start must be a dict such as {{"a": 1, "b": 0.5}}; got {start!r}.')
    values = read_vector(list((start or {}).values()), "start")
    if not np.isfinite(values).all():
        raise BetahatError("Every value in start must be a finite number.")
    return dict(zip(map(str, start or {}), values.tolist(), strict=True))


def read_bounds(bounds: Any, parameters: Sequence[str]) -> Floats:
    """A row of lower bounds and a row of upper ones."""
    if not isinstance(bounds, Mapping | None):
        raise BetahatError(f'bounds must be a dict such as {{"a": (0, None)}}; got {bounds!r}.')
    limits = np.tile([[-np.inf], [np.inf]], len(parameters))
    for name, pair in (bounds or {}).items():
        if name not in parameters:
            raise BetahatError(
                f"bounds names {name!r}, which is not among the parameters: {listing(parameters)}."
            )
        given = read_vector(pair, f"The bounds of {name}")
        if len(given) != 2 or given[0] >= given[1]:
            raise BetahatError(
                f"The bounds of {name} must be a lower one and a greater upper one; got {pair!r}."
            )
        limits[:, parameters.index(name)] = np.where(np.isnan(given), [-np.inf, np.inf], given)
    return limits


def bind(formula: Formula, inputs: Inputs, start: Sequence[str]) -> tuple[Binding, Model]:
    if formula.response is None:
        raise FormulaError(f"The formula needs a response on its left, as in y {formula}.")
    expression, self_start = spelled_out(formula.predictors), self_starting(formula)
    used, table = names_in(expression), as_table(inputs.table)
    parameters = self_start[1] if self_start and set(start) <= set(self_start[1]) else list(start)
    for name in start:
        if name not in used:
            raise FormulaError(
                f"{spelled('start')} names {name!r}, which the formula's right side lacks."
                f"{did_you_mean(name, used)}"
            )
    if unknown := [
        name
        for name in used
        if not (name in parameters or name in table or name in inputs.env or name in CONSTANTS)
    ]:
        raise FormulaError(
            f"There is no start for {listing(unknown)}, and no such column."
            f"{did_you_mean(unknown[0], table.names)} "
            "Give each parameter a first guess, as in "
            + worded(f"start={{{unknown[0]!r}: 1}}.", f"--start {unknown[0]}=1.")
        )
    if not 0 < len(parameters) <= MAX_PARAMETERS:
        raise FormulaError(
            f"nls needs between 1 and {MAX_PARAMETERS} parameters, named in {worded('start=', '--start')}."
        )
    inputs.require_same_order([formula.response, expression])
    curve, learner = compile_curve(expression, parameters, inputs.env), Learner(table, inputs.env)
    with np.errstate(all="ignore"):
        binding = Binding(formula, curve, tuple(learner.learn(leaf).plan for leaf in curve.leaves))
    sources, missing = _evaluate(binding, learner)
    allowed = ~missing if missing.any() else None
    model = build(
        Updated(Terms(formula.response, (), False, (), {}), None, {}, None), inputs, None, within=allowed
    )
    columns = {label: x for label, x in sources.items() if len(x) == table.height}
    with np.errstate(all="ignore"):
        frame = without_rounding(replace(model.frame, sources=columns))
    assert isinstance(frame, Frame)
    return binding, model.with_frame(replace(frame, sources={**sources, **frame.sources}))
