"""Nonlinear least squares."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, Self

import numpy as np

from betahat import parallel, progress as progress_bar, text
from betahat.arrays import Floats, read_only
from betahat.calls import public
from betahat.data.opening import as_table
from betahat.data.results import DataFrame
from betahat.data.table import Table
from betahat.design.evaluation import read_inputs
from betahat.design.expressions.plan import Plan
from betahat.errors import BetahatError, DataError, listing, row_name, warn
from betahat.formula.parser import parse_formula
from betahat.formula.syntax import DOT, Call, Formula, call, names_in, substitute
from betahat.lazy import cached_property, figure
from betahat.linalg.factorize import invert_upper, r_factor
from betahat.models import summary
from betahat.models.coefficients import Coefficients
from betahat.models.curve_fit import CurveFit
from betahat.models.model import Model
from betahat.models.nls.binding import Binding, bind, read_bounds, read_start, self_starting
from betahat.models.nls.estimate import (
    THOROUGH_BELOW,
    Rows,
    make_problem,
    off_breakpoints,
    search,
    self_starts,
)
from betahat.models.nls.self_start import MODELS, arguments_of, spelled_out
from betahat.models.normal_errors import NormalErrors
from betahat.solvers.trust_region import Outcome, column_norms


@public
def nls(
    formula: str,
    data: Any,
    *,
    start: Mapping[str, float] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> "NonlinearFit":
    """Fit a formula whose right side is arithmetic in columns and parameters, by least squares.

    `start` names the parameters and gives each a first guess; a self-starting model needs none.
    `bounds` maps a parameter to its lower and upper bound, either of which may be None.
    """
    with progress_bar.task("nls", progress):
        inputs = read_inputs(as_table(data), env, weights, None)
        first = read_start(start)
        binding, model = bind(parse_formula(formula), inputs, list(first))
        limits = read_bounds(bounds, binding.curve.parameters)
        for name, (low, high) in zip(binding.curve.parameters, limits.T, strict=True):
            if not low <= first.get(name, low) <= high:
                raise BetahatError(f"The start of {name}, {first[name]:g}, lies outside its bounds.")
        return _fit_curve(model, binding, first, limits)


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


def _fit_curve(model: Model, binding: Binding, start: Mapping[str, float], bounds: Floats) -> "NonlinearFit":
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
    fit = NonlinearFit(model, _binding=binding, _bounds=bounds, _outcome=outcome)
    for note in fit._notes:
        warn(note)
    return fit


class NonlinearFit(CurveFit, NormalErrors):
    """The result of `nls`. Its covariance and bands come from the model's tangent plane at the estimate."""

    _title = "Nonlinear least squares"
    _binding: Binding
    _bounds: Floats
    _outcome: Outcome

    def _fit(self, model: Model) -> Self:
        return _fit_curve(model, self._binding, self.coef, self._bounds)  # type: ignore[return-value]

    @public
    def update(
        self,
        formula: str | None = None,
        data: Any = None,
        *,
        start: Mapping[str, float] | None = None,
        progress: bool = True,
    ) -> Self:
        """Fit again from the present estimates. `start` gives any new parameters theirs."""
        old, new = self._binding.formula, parse_formula(formula if formula is not None else ". ~ .")
        assert old.response is not None
        response = old.response if new.response is None else substitute(new.response, DOT, old.response)
        right = (
            old.predictors
            if new.predictors == DOT
            else substitute(new.predictors, DOT, call("(", old.predictors))
        )
        used = names_in(right)
        first = {name: value for name, value in self.coef.items() if name in used} | read_start(start)
        if (self_start := self_starting(Formula(response, right))) and right != old.predictors:
            first = {name: value for name, value in read_start(start).items() if name in self_start[1]}
        binding, model = bind(Formula(response, right), self._model.inputs_for(response, data), list(first))
        held = {name: pair for name, pair in zip(self.coef, self._bounds.T, strict=True) if name in used}
        with progress_bar.task("update", progress):
            return _fit_curve(model, binding, first, read_bounds(held, binding.curve.parameters))  # type: ignore[return-value]

    @property
    def formula(self) -> str:
        return str(self._binding.formula)

    @property
    def terms(self) -> list[str]:
        """The names of the parameters."""
        return list(self._binding.curve.parameters)

    @cached_property
    def coef(self) -> Coefficients:
        return Coefficients(self._binding.curve.parameters, self._outcome.parameters)

    @property
    def iterations(self) -> int:
        return self._outcome.steps

    @property
    def deviance(self) -> float:
        return self._outcome.rss

    @property
    def df_residual(self) -> int:
        return self.nobs - len(self.coef)

    @cached_property
    def _root(self) -> Floats:
        return invert_upper(r_factor(self._outcome.jacobian))

    @cached_property
    def vcov(self) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return read_only(self.sigma**2 * (self._root @ self._root.T))

    @property
    def _std_errors(self) -> Floats:
        return self.sigma * column_norms(self._root.T)

    @property
    def _correlation(self) -> Floats:
        """Not from `vcov`, which can overflow."""
        unit_rows = self._root / column_norms(self._root.T)[:, None]
        return unit_rows @ unit_rows.T

    def _profile_limits(self, level: float) -> dict[str, Floats]:
        raise BetahatError('A nonlinear fit has no profile intervals. Use method="wald".')

    def _not_rowwise(self, model: Model) -> str:
        if self._binding.curve.is_builtin:
            return ""
        with np.errstate(all="ignore"):
            return self._binding.rows(model).looking_across_rows(self._outcome.parameters)

    @figure
    def _looks_across_rows(self) -> str:
        return self._not_rowwise(self._model)

    def _on(self, table: Table | None) -> Model:
        if table is None:
            return self._model
        model = self._binding.on(self._model, table)
        # In the fit's own rows or in the new ones, a function that looks at other rows gives itself away.
        if function := self._looks_across_rows or self._not_rowwise(model):
            raise BetahatError(
                f"What {function} gives for a row depends on the other rows, "
                "so the model cannot be used on new data."
            )
        return model

    def _checked(self, model: Model, values: Floats) -> Floats:
        if (faulty := ~np.isfinite(np.atleast_2d(values)[0])).any():
            row = row_name(model.frame.position(int(faulty.argmax())))
            warn(f"The model is infinite or undefined in {row}, so the result there is NaN.")
        return np.where(faulty, np.nan, values)

    def _mean(self, model: Model) -> Floats:
        with np.errstate(all="ignore"):
            return self._checked(model, self._binding.rows(model).mean(self._outcome.parameters))

    def _with_variance(self, model: Model) -> Floats:
        """The mean and, by the delta method, its variance at dispersion one."""
        rows = self._binding.rows(model)

        def work(run: slice) -> Floats:
            out = rows.value_and_gradient(self._outcome.parameters, run)
            return np.array([out[-1], np.sum((self._root.T @ out[:-1]) ** 2, axis=0)])

        with np.errstate(all="ignore"):
            return self._checked(model, np.hstack(parallel.each(work, rows.chunks)))

    def _with_std_error(self, model: Model) -> Floats:
        mean, variance = self._with_variance(model)
        return np.array([mean, self.sigma * np.sqrt(variance)])

    def _average(self, table: Table) -> tuple[float, Floats]:
        rows = self._binding.rows(self._on(table))
        totals = sum(
            rows.value_and_gradient(self._outcome.parameters, run).sum(axis=1) for run in rows.chunks
        )
        means = np.asarray(totals) / rows.count
        return float(means[-1]), means[:-1] @ self._root

    @property
    def _working_vcov(self) -> Floats:
        """The working coefficients are those in which the Jacobian is orthonormal."""
        return self.sigma**2 * np.eye(len(self._root))

    @property
    def _plans(self) -> Iterable[Plan]:
        return self._binding.plans

    def _influence(self) -> dict[str, Floats]:
        weights = self._prior_weights
        return self._influence_of(self._with_variance(self._model)[1] * (1.0 if weights is None else weights))

    def _merits(self) -> dict[str, float]:
        total = self.deviance / (1 - self._r_squared) if self._r_squared < 1 else np.inf
        adjusted = 1 - self.sigma**2 * (self.nobs - 1) / total
        figures = {"df": len(self.coef), "adj_r_squared": adjusted, "aic": self.aic, "bic": self.bic}
        return super()._merits() | figures | {"rss": self.deviance}

    def glance(self) -> DataFrame:
        names = "sigma loglik aic bic deviance df_residual nobs iterations"
        return self._row(**{name: getattr(self, name) for name in names.split()})

    @property
    def _notes(self) -> list[str]:
        is_held = (self._outcome.parameters == self._bounds).any(axis=0)
        held = [name for name, at_bound in zip(self.coef, is_held, strict=True) if at_bound]
        note = (
            f"The estimate lies on a bound for {listing(held)}, so standard errors and tests are unreliable."
        )
        return [note] if held else []

    def summary(self) -> text.Report:
        lines = [
            f"{self._title}: {self.formula}",
            "",
            *summary.coefficient_lines(list(self.coef), self._tests(), "t"),
            *summary.note_lines(self._notes),
            f"Residual standard error: {text.number(self.sigma)} on {self.df_residual:,} degrees of freedom",
            f"Converged in {text.count(self.iterations, 'step')}",
        ]
        return text.Report((*lines, *summary.row_lines(self._census)))
