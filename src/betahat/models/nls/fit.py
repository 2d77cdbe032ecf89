"""Nonlinear least squares."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, NoReturn

import numpy as np

from betahat.data.opening import as_table
from betahat.design.expressions.values import Value
from betahat.design.inputs import read_inputs, read_serial
from betahat.design.model import Model
from betahat.design.preparing import inherited
from betahat.errors import BetahatError, DataError, listing, row_name, warn
from betahat.estimation import sandwich
from betahat.estimation.estimates import Coefficients
from betahat.formula.parser import parse_formula
from betahat.formula.syntax import DOT, Call, Formula, call, deparse, names_in, substitute
from betahat.models import saved, summary
from betahat.models.nls.binding import Binding, bind, self_starting
from betahat.models.nls.curve import compile_curve
from betahat.models.nls.estimate import (
    THOROUGH_BELOW,
    Rows,
    make_problem,
    off_breakpoints,
    search,
    self_starts,
)
from betahat.models.nls.parameters import bounds_by_name, read_bounds, read_start, vectors_in
from betahat.models.nls.predictor import CurvePredictor
from betahat.models.nls.profile import profile_limits
from betahat.models.nls.self_start import MODELS, arguments_of, spelled_out
from betahat.models.parametric import ParametricFit
from betahat.saving.codec import COUNT, FLAG, NUMBER, TEXT, Codec, array, converted, mapping, optional, record
from betahat.saving.plans import PLAN, TEXTS
from betahat.solvers.trust_region import Outcome
from betahat.support import parallel, progress as progress_bar, text
from betahat.support.arrays import Floats
from betahat.support.calls import public
from betahat.support.lazy import cached_property, figure


class _Updated(NamedTuple):
    """What `update` passes as the formula, with any response from `refit`."""

    formula: Formula
    response: Value | None


@public
def nls(
    formula: Any,
    data: Any,
    *,
    start: Mapping[str, float | Sequence[float]] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    weights: Any = None,
    subset: Any = None,
    vcov: str = "classical",
    cluster: Any = None,
    lag: int | None = None,
    time: Any = None,
    env: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> "NonlinearFit":
    """Fit a formula whose right side is arithmetic in columns and parameters, by least squares.

    Args:
        formula: Such as "y ~ a * exp(-b * x)", or a self-starting model such as "y ~ SSlogis(x, A, m, s)".
        data: As in `lm`. The rows must fit in memory.
        start: A first guess for each parameter, by name. A self-starting model needs none. A parameter
            for each level, as in Vm[g], takes a list, and its members are Vm1, Vm2 and so on.
        bounds: For some parameters, a lower and an upper bound, either of which may be None.
        weights: As in `lm`.
        subset: As in `lm`.
        vcov: As in `lm`.
        cluster: As in `lm`.
        lag: As in `lm`.
        time: As in `lm`.
        env: As in `lm`.
        progress: Whether a long call shows a bar.

    Returns:
        The fit, whose covariance and bands come from the model's tangent plane at the estimate.

    >>> data = {"x": [0, 1, 2, 3, 4], "y": [8.1, 3.9, 2.1, 0.9, 0.5]}
    >>> round(bh.nls("y ~ a * 2^(-x / half)", data, start={"a": 5, "half": 2}).coef["half"], 2)
    0.98
    """
    with progress_bar.task("nls", progress):
        given = formula if isinstance(formula, _Updated) else _Updated(parse_formula(formula), None)
        inputs = replace(
            read_inputs(as_table(data), env, weights, cluster, subset, read_serial(vcov, lag, time)),
            response=given.response,
        )
        first = read_start(start, given.formula.predictors)
        binding, model = bind(given.formula, inputs, list(first))
        limits = read_bounds(bounds, binding.curve.parameters, binding.curve.vectors)
        for name, (low, high) in zip(binding.curve.parameters, limits.T, strict=True):
            if not low <= first.get(name, low) <= high:
                raise BetahatError(f"The start of {name}, {first[name]:g}, lies outside its bounds.")
        return CurveSettings(binding, limits, first, vcov).fit(model)


class CurveSettings(NamedTuple):
    binding: Binding
    bounds: Floats
    # In a fit, the estimates, from which later fits start.
    start: Mapping[str, float]
    vcov: str

    def fit(self, model: Model) -> "NonlinearFit":
        sandwich.check_kind(self.vcov, model)
        outcome = _least_squares(model, self.binding, self.start, self.bounds)
        fit = NonlinearFit(model, self._replace(start=_by_name(self.binding, outcome)), outcome)
        for note in fit._bound_notes:
            warn(note)
        return fit


def _by_name(binding: Binding, outcome: Outcome) -> Coefficients:
    return Coefficients(binding.curve.parameters, outcome.parameters)


def _require_finite(rows: Rows, model: Model, start: Floats) -> None:
    for run in rows.chunks:
        if (faulty := ~np.isfinite(rows.value_and_gradient(start, run))).any():
            row, names = int(faulty.any(axis=0).argmax()), rows.curve.parameters
            what = (
                "The model"
                if faulty[-1, row]
                else f"The model's derivative by {names[faulty[:, row].argmax()]}"
            )
            at = listing(f"{name} = {value:g}" for name, value in zip(names, start, strict=True))
            raise DataError(
                f"{what} is not finite in {row_name(model.frame.position(run.start + row))} at the start, "
                f"{at}. Choose another start, or leave such rows out of the data."
            )


def _found_starts(
    model: Model, binding: Binding, rows: Rows, given: Mapping[str, float], bounds: Floats
) -> Iterator[Floats]:
    if not (self_start := self_starting(binding.formula)) or list(binding.curve.parameters) != self_start[1]:
        return
    node = binding.formula.predictors
    assert isinstance(node, Call)
    x = rows.leaves[binding.curve.leaves.index(spelled_out(arguments_of(node)[0]))]
    starts = self_starts(
        self_start[0], np.broadcast_to(x, rows.count), model.numeric_response(), model.frame.weights, bounds
    )
    for place, start in enumerate(starts):
        if not place and given.keys() < set(self_start[1]):
            start = np.array(
                [given.get(name, value) for name, value in zip(self_start[1], start, strict=True)]
            )
        if not place and rows.count < THOROUGH_BELOW:
            _require_finite(rows, model, start)
        yield start


def _least_squares(model: Model, binding: Binding, start: Mapping[str, float], bounds: Floats) -> Outcome:
    rows, names = binding.rows(model), binding.curve.parameters
    if rows.count < len(names):
        raise DataError(f"The model has {len(names)} parameters but only {text.count(rows.count, 'row')}.")
    with np.errstate(all="ignore"), parallel.blas_for(rows.count, len(names) + 1):
        problem = make_problem(rows, model.numeric_response(), model.frame.weights, bounds)
        given = []
        if start.keys() >= set(names):
            first = np.array([start[name] for name in names])
            if not (given := off_breakpoints(rows, problem, first)):
                _require_finite(rows, model, first)
        outcome = search(problem, chain(given, _found_starts(model, binding, rows, start, bounds)), names)
        if (starting := self_starting(binding.formula)) and list(names) == starting[1]:
            preferred = MODELS[starting[0]].preferred(outcome.parameters)
            is_allowed = preferred is not outcome.parameters and (preferred == preferred.clip(*bounds)).all()
            if is_allowed and (mirror := problem.linearise(preferred)):
                outcome = outcome._replace(parameters=preferred, jacobian=mirror.jacobian)
    return outcome


@dataclass(frozen=True, eq=False, repr=False)
class NonlinearFit(ParametricFit):
    """The result of `nls`."""

    title = "Nonlinear least squares"

    settings: CurveSettings
    _outcome: Outcome

    @figure
    def _looks_across_rows(self) -> str:
        return self.settings.binding.looking_across_rows(self.model, self._outcome.parameters)

    @cached_property
    def predictor(self) -> CurvePredictor:
        outcome = self._outcome
        return CurvePredictor(
            self.settings.binding, outcome.parameters, outcome.jacobian, self._looks_across_rows
        )

    @property
    def _names(self) -> tuple[str, ...]:
        return tuple(self.settings.binding.curve.parameters)

    @property
    def _sum_of_terms(self) -> NoReturn:
        raise BetahatError(
            "A nonlinear model is one curve in its parameters, and not a sum of terms. "
            "Use predict, or plot.effects."
        )

    @property
    def formula(self) -> str:
        return str(self.settings.binding.formula)

    @property
    def terms(self) -> list[str]:
        """The names of the parameters."""
        return list(self._names)

    @property
    def iterations(self) -> int:
        """The number of Levenberg-Marquardt steps."""
        return self._outcome.steps

    @property
    def deviance(self) -> float:
        return self._outcome.rss

    @property
    def df_model(self) -> int:
        return len(self._names)

    def _profile_limits(self, level: float) -> dict[str, Floats]:
        estimates, model = self.estimates, self.model
        critical, rows = estimates.profile_critical_value(level), self.settings.binding.rows(model)
        if self._is_perfect or not self.dispersion > 0:
            return estimates.limits(level)
        with np.errstate(all="ignore"), parallel.blas_for(rows.count, self.df_model + 1):
            problem = make_problem(rows, model.numeric_response(), model.frame.weights, self.settings.bounds)
            low, high = profile_limits(
                problem,
                self._outcome,
                self._names,
                critical * estimates.std_errors,
                self.dispersion,
                critical,
            )
        return {"conf_low": low, "conf_high": high}

    def _arguments(self, formula: str | None, data: Any, changes: dict[str, Any]) -> dict[str, Any]:
        """The search starts from the present estimates, so `start` need name only new parameters."""
        old, new = self.settings.binding.formula, parse_formula(". ~ ." if formula is None else formula)
        assert old.response is not None
        response = old.response if new.response is None else substitute(new.response, DOT, old.response)
        right = (
            old.predictors
            if new.predictors == DOT
            else substitute(new.predictors, DOT, call("(", old.predictors))
        )
        curve, typed = self.settings.binding.curve, changes.pop("start", None)
        given, kept = read_start(typed, right), set(names_in(right)) - set(typed or ())
        # A vector that is given anew may have another length, so none of its old members is kept.
        kept.update(*(members for name, members in vectors_in(right, self.coef).items() if name in kept))
        # What is given keeps its old place in the table.
        start = {name: value for name, value in self.coef.items() if name in kept or name in given} | given
        if (self_start := self_starting(Formula(response, right))) and right != old.predictors:
            start = {name: value for name, value in given.items() if name in self_start[1]}
        held = bounds_by_name(self.settings.bounds, curve.parameters, curve.vectors)
        bounds = {name: pair for name, pair in held.items() if name in start or name in names_in(right)}
        start |= {
            name: float(np.clip(start[name], *bounds[name]))
            for name in bounds.keys() & start.keys() - given.keys()
        }
        arguments, refitted = inherited(self.model, response, data, changes)
        return arguments | {
            "formula": _Updated(Formula(response, right), refitted),
            "start": start,
            "bounds": bounds,
            "vcov": self.settings.vcov,
        }

    @property
    def merits(self) -> dict[str, float]:
        r_squared = self._explained_share
        adjusted = 1 - (1 - r_squared) * (self.nobs - 1) / (self.df_residual or np.nan)
        return super().merits | {"r_squared": r_squared, "adj_r_squared": adjusted, "rss": self.deviance}

    def _glance(self) -> dict[str, float]:
        return self._named("sigma loglik aic bic deviance df_residual nobs iterations")

    @property
    def _bound_notes(self) -> list[str]:
        held = np.array(self._names)[(self._outcome.parameters == self.settings.bounds).any(axis=0)]
        note = (
            f"The estimate lies on a bound for {listing(held)}, so standard errors and tests are unreliable."
        )
        return [note] if len(held) else []

    @property
    def notes(self) -> list[str]:
        return self._bound_notes + super().notes

    @property
    def details(self) -> list[str]:
        indexed = self.settings.binding.levels.items()
        keys = (f"The members of {label} are for {listing(levels, 12)}" for label, levels in indexed)
        return [*keys, *super().details, f"Converged in {text.count(self.iterations, 'step')}"]

    def _summary(self) -> list[text.Part]:
        return [
            "",
            *summary.coefficients(self.estimates),
            *summary.notes(self.notes),
            f"Residual standard error: {text.number(self.sigma)} on {self.df_residual:,} degrees of freedom",
            *self.details,
        ]

    @classmethod
    def _saved_form(cls, model: Model) -> Codec:
        def stored(binding: Binding) -> dict[str, Any]:
            leaves = dict(zip(map(deparse, binding.curve.leaves), binding.plans, strict=True))
            return {"formula": str(binding.formula), "parameters": binding.curve.parameters, "parts": leaves}

        def bound(fields: dict[str, Any]) -> Binding:
            formula = parse_formula(fields["formula"])
            curve = compile_curve(spelled_out(formula.predictors), fields["parameters"], model.inputs.env)
            return Binding(formula, curve, tuple(fields["parts"][deparse(leaf)] for leaf in curve.leaves))

        def names(values: Any, sizes: Any) -> Any:
            sizes["parameters"] = len(values)
            return TEXTS.read(values, sizes)

        def opened(curve: Binding, result: Outcome, bounds: Floats, vcov: str, known: Any) -> NonlinearFit:
            settings = CurveSettings(curve, bounds, _by_name(curve, result), vcov)
            return cls(model, settings, result, known=known)

        curve = saved.by_key(formula=TEXT, parameters=Codec(TEXTS.write, names), parts=mapping(PLAN))
        outcome = record(
            partial(Outcome, converged=True),
            parameters=array("parameters"),
            rss=NUMBER,
            jacobian=array("", "parameters"),
            steps=COUNT,
        )
        parts: saved.Fields = {
            "curve": ("settings.binding", converted(curve, stored, bound)),
            "result": ("_outcome", outcome),
            "bounds": ("settings.bounds", array(2, "parameters")),
            **saved.VCOV,
        }
        figures: saved.Fields = {
            "looks_across_rows": ("_looks_across_rows", TEXT),
            "perfect": ("_is_perfect", FLAG),
            "robust_covariance": ("_robust_covariance", optional(array("parameters", "parameters"))),
        }
        return saved.form(opened, parts, figures | {"loglik": NUMBER} | saved.QUANTILES)
