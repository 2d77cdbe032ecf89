"""What the fits share whose coefficients a quadratic penalty has shrunk."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from betahat.design.model import Model
from betahat.errors import warn
from betahat.estimation.irls import EDGE_NOTE
from betahat.estimation.least_squares import Solution
from betahat.estimation.linear_predictor import LinearPredictor
from betahat.estimation.penalized import PenalisedSolution, RidgeProblem, Shrunk
from betahat.families.family import Family
from betahat.models import family_parameters, saved
from betahat.models.linear import LinearPredictorFit
from betahat.saving.codec import FLAG, NUMBER, Codec, array, optional, record
from betahat.support.arrays import Floats
from betahat.support.lazy import cached_property


class Outcome(NamedTuple):
    # One number, or one for each penalty by name.
    lam: Any
    deviance: float
    edf: float
    on_edge: bool


def concluded(problem: RidgeProblem, shrunk: Shrunk, lam: Any) -> tuple[Solution, Solution | None, Outcome]:
    """The fields of a `ShrunkFit`, after any warnings."""
    problem.likelihood.rows.release()
    for note in [EDGE_NOTE] * shrunk.on_edge + problem.likelihood.family.notes:
        warn(note)
    structure = None if len(problem.kept) == problem.likelihood.model.design.width else problem.structure
    return problem.solution(shrunk), structure, Outcome(lam, shrunk.deviance, shrunk.edf, shrunk.on_edge)


def saved_fields(model: Model, lam: Codec) -> saved.Fields:
    def solution(root: Floats, **fields: Any) -> Solution:
        return PenalisedSolution(shrunk_root=root, **fields)

    root = ("root", array("columns", ""))
    return {
        "solution": ("_solution", saved.solution(model, solution, covariance_root=root)),
        "structure": ("_structure", optional(saved.solution(model))),
        "result": ("_outcome", record(Outcome, lam=lam, deviance=NUMBER, edf=NUMBER, on_edge=FLAG)),
    }


@dataclass(frozen=True, eq=False, repr=False)
class ShrunkFit(LinearPredictorFit):
    """A fit with a quadratic penalty S. Its covariance is the Bayesian one: dispersion × (X'WX + S)⁻¹."""

    is_least_squares = False
    _default_residuals = "deviance"
    theta = cached_property(family_parameters.theta)
    power = cached_property(family_parameters.power)

    settings: Any
    _solution: Solution
    # Only if some column is aliased.
    _structure: Solution | None
    _outcome: Outcome

    @property
    def family_instance(self) -> Family:
        family: Family = self.settings.family
        return family

    @cached_property
    def predictor(self) -> LinearPredictor:
        return LinearPredictor(self._solution, self._structure or self._solution)

    @property
    def edf(self) -> float:
        """The effective degrees of freedom: the trace of the hat matrix."""
        return self._outcome.edf

    @property
    def df_model(self) -> float:
        return self.edf

    @property
    def deviance(self) -> float:
        """The deviance, without the penalty."""
        return self._outcome.deviance

    @property
    def merits(self) -> dict[str, float]:
        if not self.family_instance.is_linear:
            return super().merits
        total = np.float64(self.null_deviance)
        return super().merits | {
            "r_squared": float(1 - self.deviance / total),
            "adj_r_squared": float(1 - self.dispersion * self.df_null / total),
        }

    @property
    def notes(self) -> list[str]:
        return [EDGE_NOTE] * self._outcome.on_edge + super().notes

    def _glance(self) -> dict[str, float]:
        return self._named("edf") | super()._glance()
