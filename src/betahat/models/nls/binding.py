"""A nonlinear formula bound to data: its parameters, and the values of its parts that hold none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from betahat.data.factor import Factor
from betahat.data.opening import as_table
from betahat.data.table import Table
from betahat.design.evaluation import evaluate_weights
from betahat.design.expressions.learners import LevelNumbers
from betahat.design.expressions.learning import CONSTANTS, Learner
from betahat.design.expressions.plan import Constant, Evaluator, Learned, Plan
from betahat.design.expressions.results import Result
from betahat.design.expressions.values import as_factor, column, is_na, length, take, unusable_rows
from betahat.design.frame import Frame
from betahat.design.inputs import Inputs
from betahat.design.model import Model
from betahat.design.preparing import Updated, build
from betahat.design.rounding import without_rounding
from betahat.errors import DataError, FormulaError, blaming, did_you_mean, listing, spelled, worded
from betahat.formula.syntax import Call, Expression, Formula, Name, children, deparse, names_in, walk
from betahat.formula.terms import Terms
from betahat.models.nls.curve import Curve, compile_curve
from betahat.models.nls.estimate import Rows
from betahat.models.nls.learning import LearnerOfRows, learns_from_rows, refuse_users_summaries
from betahat.models.nls.parameters import indexed_name, vectors_in
from betahat.models.nls.self_start import MODELS, arguments_of, spelled_out
from betahat.support.arrays import Floats, Ints, Mask

MAX_PARAMETERS = 500


@dataclass(frozen=True, eq=False)
class Binding:
    formula: Formula
    curve: Curve
    # One for each of the curve's leaves.
    plans: tuple[Plan, ...]

    @property
    def levels(self) -> dict[str, tuple[str, ...]]:
        """For each index such as Vm[g], the levels in the order of the vector's members."""
        return {
            deparse(leaf): plan.transform.levels or ()
            for leaf, plan in zip(self.curve.leaves, self.plans, strict=True)
            if indexed_name(leaf) in self.curve.vectors
            and isinstance(plan, Learned)
            and isinstance(plan.transform, LevelNumbers)
        }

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


def _learn(learner: Learner, curve: Curve, leaf: Expression) -> Plan:
    if indexed_name(leaf) not in curve.vectors:
        return learner.learn(leaf).plan
    plan, value, _ = learner.learn(index := children(leaf)[1])
    with blaming(deparse(leaf)):
        return Learned(LevelNumbers(as_factor(value).levels), plan, deparse(index))


def _by_levels_used(
    learner: Learner, leaf: Expression, plan: Plan, members: int, frame: Frame
) -> tuple[Plan, Floats]:
    """An index's plan and values, counting only the levels that the rows in use have."""
    assert isinstance(plan, Learned)
    name, index = map(deparse, children(leaf))
    factor = as_factor(value := learner.value(plan.argument))
    levels = (factor if len(factor) == 1 else factor[frame.in_table(slice(None))]).occurring()
    if not isinstance(value, Factor) and levels != tuple(map(str, range(1, len(levels) + 1))):
        raise DataError(
            f"Numbers in {deparse(leaf)} are places, and must run 1, 2 and so on, but they are "
            f"{listing(levels)}. For a parameter at each of them, write {name}[factor({index})]."
        )
    if len(levels) != members:
        raise DataError(
            f"{deparse(leaf)} needs a start for each level in the rows used, {listing(levels)}. "
            f"That is {len(levels)}, but {spelled('start')} has {members} for {name}."
        )
    numbers = LevelNumbers(levels)
    return replace(plan, transform=numbers), column(numbers(factor.with_levels(levels)))


def _response_model(formula: Formula, inputs: Inputs, missing: Mask) -> Model:
    given = Updated(Terms(formula.response, (), False, (), {}), None, {}, None)
    return build(given, inputs, None, within=~missing if missing.any() else None)


def _rows_at_any_weight(formula: Formula, model: Model, missing: Mask) -> Ints:
    """The rows in use and, as in R, those of zero weight."""
    inputs, table = model.inputs, model.frame.table
    if inputs.weights is not None:
        weights = evaluate_weights(inputs.weights, table, inputs.env)
        model = _response_model(formula, replace(inputs, weights=weights + 1), missing)
    return np.arange(table.height)[model.frame.in_table(slice(None))]


def _with_learned_response(model: Model, learned: Result) -> Model:
    frame = model.frame
    assert frame.rows is not None
    if unusable_rows(response := take(learned.value, frame.rows)) is not None:
        raise DataError(f"{model.response_label} is infinite or undefined in some of the rows used.")
    return model.with_frame(replace(frame, response=response, response_plan=learned.plan))


def bind(formula: Formula, inputs: Inputs, start: Sequence[str]) -> tuple[Binding, Model]:
    if formula.response is None:
        raise FormulaError(f"The formula needs a response on its left, as in y {formula}.")
    expression, self_start = spelled_out(formula.predictors), self_starting(formula)
    used, table = names_in(expression), as_table(inputs.table)
    parameters = self_start[1] if self_start and set(start) <= set(self_start[1]) else list(start)
    vectors = vectors_in(expression, parameters)
    for name in start:
        if name not in used and not any(name in members for members in vectors.values()):
            raise FormulaError(
                f"{spelled('start')} names {name!r}, which the formula's right side lacks."
                f"{did_you_mean(name, used)}"
            )
    if unknown := [
        name
        for name in used
        if not (
            name in parameters or name in vectors or name in table or name in inputs.env or name in CONSTANTS
        )
    ]:
        is_indexed = unknown[0] in map(indexed_name, walk(expression))
        guess, flag = ("[1, 1]", f"{unknown[0]}1=1,{unknown[0]}2=1") if is_indexed else (1, f"{unknown[0]}=1")
        raise FormulaError(
            f"There is no start for {listing(unknown)}, and no such column."
            f"{did_you_mean(unknown[0], table.names)} "
            "Give each parameter a first guess, as in "
            + worded(f"start={{{unknown[0]!r}: {guess}}}.", f"--start {flag}.")
        )
    if not 0 < len(parameters) <= MAX_PARAMETERS:
        raise FormulaError(
            f"nls needs between 1 and {MAX_PARAMETERS} parameters, named in {worded('start=', '--start')}."
        )
    inputs.require_same_order([formula.response, expression])
    curve, learner = compile_curve(expression, parameters, inputs.env), Learner(table, inputs.env)
    parts = [formula.response, *curve.leaves]
    with np.errstate(all="ignore"):
        binding = Binding(formula, curve, tuple(_learn(learner, curve, leaf) for leaf in curve.leaves))
        if inputs.subset is not None:
            refuse_users_summaries(parts, learner)
    sources, missing = _evaluate(binding, learner)
    model = _response_model(formula, inputs, missing)
    if model.frame.rows is not None and learns_from_rows(parts):
        learner = LearnerOfRows(learner, _rows_at_any_weight(formula, model, missing))
        with np.errstate(all="ignore"):
            binding = Binding(formula, curve, tuple(_learn(learner, curve, leaf) for leaf in curve.leaves))
            if inputs.response is None:
                model = _with_learned_response(model, learner.learn(formula.response))
        sources = _evaluate(binding, learner)[0]
    plans = list(binding.plans)
    for place, leaf in enumerate(curve.leaves):
        if (vector := indexed_name(leaf)) in vectors:
            with np.errstate(all="ignore"):
                plans[place], sources[deparse(leaf)] = _by_levels_used(
                    learner, leaf, plans[place], len(vectors[vector]), model.frame
                )
    binding = replace(binding, plans=tuple(plans))
    columns = {label: x for label, x in sources.items() if len(x) == table.height}
    with np.errstate(all="ignore"):
        frame = without_rounding(replace(model.frame, sources=columns))
    assert isinstance(frame, Frame)
    return binding, model.with_frame(replace(frame, sources={**sources, **frame.sources}))
