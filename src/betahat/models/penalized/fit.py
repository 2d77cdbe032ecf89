"""Linear and generalised linear models with a quadratic penalty."""

from collections.abc import Mapping
from copy import deepcopy
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from betahat import progress as progress_bar, text
from betahat.arrays import Floats
from betahat.calls import public
from betahat.data.results import DataFrame
from betahat.data.table import Table
from betahat.errors import BetahatError, DataError, generator, listing, probability, warn
from betahat.models import sandwich
from betahat.models.estimable import broken_relations
from betahat.models.folds import held_out, lost_validation
from betahat.models.glm.climb import EDGE_NOTE
from betahat.models.glm.family_fit import FamilyFit
from betahat.models.glm.likelihood import Likelihood
from betahat.models.glm.response import read_response
from betahat.models.glm.starts import set_up
from betahat.models.glm.working_rows import WorkingRows
from betahat.models.model import Model
from betahat.models.penalized.penalty import read_penalty
from betahat.models.penalized.problem import Problem, Shrunk
from betahat.models.penalized.tuning import CRITERIA, tune
from betahat.models.preparing import prepare
from betahat.models.solve import Solution
from betahat.solvers.families import Family, read_family


class Settings(NamedTuple):
    family: Family
    # A matrix, or weights by the labels of terms.
    penalty: Any
    lam: float | str
    validation: Table | float | None
    seed: int


@public
def penalized(
    formula: Any,
    data: Any,
    family: str = "gaussian",
    *,
    penalty: Any,
    lam: float | str,
    link: str | None = None,
    validation: Any = None,
    seed: int | np.random.Generator | None = None,
    weights: Any = None,
    vcov: str = "classical",
    cluster: Any = None,
    contrasts: Mapping[str, str] | None = None,
    env: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> "PenalizedFit":
    """Minimise the deviance plus `lam` * b'Ωb. `penalty` is Ω, its diagonal, or a weight for some terms.

    `lam` is a number from 0 to infinity, or "gcv", "loocv" or "validation". `validation` is a table
    to score, or a share of the rows to hold out at random while choosing. The rest is as in `glm`.
    """
    chosen = read_family(family, link)
    if not ((isinstance(lam, Real) and float(lam) >= 0) or (isinstance(lam, str) and lam in CRITERIA)):
        raise BetahatError(
            f"lam must be a number that is not negative, or one of {listing(map(repr, CRITERIA))}; "
            f"got {lam!r}."
        )
    if (lam == "validation") != (validation is not None):
        raise BetahatError('lam="validation" and validation=, a table or a share of the rows, go together.')
    with progress_bar.task("penalized", progress):
        model = prepare(
            formula, data, weights=weights, cluster=cluster, contrasts=contrasts, env=env, streams=True
        )
        matrix = read_penalty(penalty, model.design)
        if isinstance(penalty, Mapping):  # By label, so that it still applies after an update.
            design = model.design
            penalty = {label: float(matrix[own[0], own[0]]) for label, own in design.term_columns.items()}
        if validation is not None:
            is_share = isinstance(validation, Real)
            validation = (
                float(probability("validation", validation)) if is_share else model.new_table(validation)
            )
        settings = Settings(
            chosen,
            penalty if isinstance(penalty, Mapping) else matrix,
            lam if isinstance(lam, str) else float(lam),
            validation,
            int(generator(seed).integers(2**63)) if isinstance(validation, Real) else 0,
        )
        return _fit_penalized(model, settings, sandwich.default_kind(vcov, cluster, "HC0"), matrix)


def _fit_penalized(model: Model, settings: Settings, vcov: str, matrix: Floats) -> "PenalizedFit":
    family, lam, tuning = settings.family, settings.lam, None
    response = read_response(model, family)
    sandwich.check_kind(vcov, response.model)
    with model.solving():
        problem = Problem(*set_up(response), matrix * (lam != 0))
        if isinstance(lam, str):
            tuning = _tuned(problem, settings, matrix)
            # Of equally good values, the one that penalises most.
            lam = float(tuning["lam"][::-1][tuning["criterion"][::-1].argmin()])
        shrunk = problem.solve(lam)
    problem.likelihood.rows.rest()
    fit = PenalizedFit(
        problem.likelihood,
        vcov,
        _settings=settings,
        _distinct_structure=None if problem.structure.decomposition.kept[:-1].all() else problem.structure,
        _own_solution=problem.solution(shrunk),
        _shrunk=shrunk,
        _tuning=tuning,
    )
    if shrunk.on_edge:
        warn(EDGE_NOTE)
    return fit


def _tuned(problem: Problem, settings: Settings, matrix: Floats) -> dict[str, Floats]:
    response, validation = problem.likelihood.response, settings.validation
    if settings.lam != "validation":
        return tune(problem, str(settings.lam), None)
    if validation is None:
        raise lost_validation()
    if isinstance(validation, Table):
        scored = read_response(response.model.scored_on(validation), settings.family).model
    else:
        training, scored = held_out(response.model, validation, generator(settings.seed))
        problem = Problem(*set_up(response.on(training)), matrix)
    # A row that no lambda lets the model predict cannot help to choose one.
    if not (structure := problem.structure).decomposition.kept[:-1].all():
        scored = scored.where(lambda part: ~broken_relations(structure, part)[0])
    if not len(scored.data):
        raise DataError("The model cannot predict any of the validation rows.")
    rows = WorkingRows(scored, problem.likelihood.rows.basis)
    return tune(problem, "validation", Likelihood(rows, response.on(scored)))


class PenalizedFit(FamilyFit):
    """The result of `penalized`. Its covariance is the Bayesian one: dispersion × (X'WX + lam Ω)⁻¹."""

    _title = "Penalised model"
    _settings: Settings
    _own_solution: Solution
    _shrunk: Shrunk
    _tuning: dict[str, Floats] | None

    def _fit(self, model: Model) -> Self:
        penalty = self._settings.penalty
        if isinstance(penalty, Mapping):
            penalty = {label: penalty[label] for label in penalty if label in model.design.term_columns}
        elif (names := model.design.names) != (own := self._model.design.names):
            if not set(names) <= set(own):
                raise BetahatError(
                    "The penalty was given column by column, so no column can be added. Give it by term."
                )
            kept = [own.index(name) for name in names]
            penalty = penalty[np.ix_(kept, kept)]
        matrix = read_penalty(penalty, model.design)
        # Without its penalised columns a model has nothing left to tune.
        settings = self._settings._replace(penalty=penalty, lam=self._settings.lam if matrix.any() else 0.0)
        return _fit_penalized(model, settings, self._vcov_kind, matrix)  # type: ignore[return-value]

    @property
    def _solution(self) -> Solution:
        return self._own_solution

    @property
    def lam(self) -> float:
        return self._shrunk.lam

    @property
    def edf(self) -> float:
        """The effective degrees of freedom: the trace of the hat matrix."""
        return self._shrunk.edf

    @property
    def _df_model(self) -> float:
        return self.edf

    @property
    def deviance(self) -> float:
        """The deviance, without the penalty."""
        return self._shrunk.deviance

    @property
    def tuning(self) -> DataFrame:
        """Each `lam` tried, with its `edf` and `criterion`. For a given lam, that one with its GCV."""
        gcv = self.nobs * self.deviance / self.df_residual**2 if self.df_residual > 0 else np.inf
        if self._tuning is None:
            return self._row(lam=self.lam, edf=self.edf, criterion=gcv)
        return self._table(deepcopy(self._tuning))

    def _merits(self) -> dict[str, float]:
        if not self._family.is_linear:
            return super()._merits()
        total = np.float64(self.null_deviance)
        adjusted = 1 - self.dispersion * self.df_null / total
        return super()._merits() | {
            "r_squared": float(1 - self.deviance / total),
            "adj_r_squared": float(adjusted),
        }

    def _profile_limits(self, level: float) -> dict[str, Floats]:
        raise BetahatError('A penalised fit has no profile intervals. Use method="wald".')

    def glance(self) -> DataFrame:
        return self._glance("lam", "edf")

    def summary(self) -> text.Report:
        how = f", chosen by {self._settings.lam}" if isinstance(self._settings.lam, str) else ""
        note = (
            f"lam: {text.number(self.lam)}{how}; effective degrees of freedom: {text.number(self.edf)}. "
            "The standard errors treat the penalty as a prior and lam as known, so the tests are approximate."
        )
        return self._summary([note] + [EDGE_NOTE] * self._shrunk.on_edge)
