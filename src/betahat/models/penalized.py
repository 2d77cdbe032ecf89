"""Linear and generalised linear models with a quadratic penalty."""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from betahat.data.results import DataFrame, make_table
from betahat.data.table import Table
from betahat.design.folds import (
    LOST,
    FixedSeed,
    Validation,
    fixed_seed,
    held_out,
    read_validation,
    require_validation,
)
from betahat.design.inputs import read_serial
from betahat.design.model import Model
from betahat.design.new_data import scored_on
from betahat.design.penalties import Penalty, read_penalty
from betahat.design.preparing import prepare
from betahat.errors import BetahatError, DataError, generator, listing
from betahat.estimation import sandwich
from betahat.estimation.family_parameter import Round, estimate_parameter
from betahat.estimation.likelihood import Likelihood, WorkingRows
from betahat.estimation.linear_predictor import broken_relations
from betahat.estimation.penalized import PenalisedProblem
from betahat.estimation.penalized_levels import AbsorbedProblem, TooWeak
from betahat.estimation.response import Response, read_response
from betahat.estimation.starts import set_up
from betahat.estimation.tuning import CRITERIA, Problem, gcv, tune
from betahat.estimation.wild_rows import WildRows, despite_wild_rows
from betahat.families.distributions import Distribution
from betahat.families.family import Family, read_family
from betahat.models import saved
from betahat.models.fit import Search
from betahat.models.shrunk import ShrunkFit, concluded, saved_fields
from betahat.saving.codec import NUMBER, Codec, array, mapping, record
from betahat.support import progress as progress_bar, text
from betahat.support.arrays import Floats
from betahat.support.calls import public

# Lambda is chosen again until the family's parameter moves by less than this.
_SETTLED = 1e-3
_MOST_TUNINGS = 8


@public
def penalized(
    formula: Any,
    data: Any,
    family: str = "gaussian",
    *,
    penalty: Any,
    lam: float | str,
    link: str | None = None,
    theta: float | None = None,
    power: float | None = None,
    validation: Any = None,
    seed: int | np.random.Generator | None = None,
    weights: Any = None,
    subset: Any = None,
    vcov: str = "classical",
    cluster: Any = None,
    lag: int | None = None,
    time: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    env: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> "PenalizedFit":
    """Minimise the deviance plus `lam` × b'Ωb, as ridge regression does.

    Args:
        formula: As in `glm`.
        data: As in `lm`.
        family: As in `glm`.
        penalty: The matrix Ω, its diagonal, or a dict of weights for some terms, with 0 for the others.
        lam: A number from 0 to infinity; or "gcv", "loocv" or "validation", to choose it.
        link: As in `glm`.
        theta: As in `glm`.
        power: As in `glm`.
        validation: For lam="validation", a table to score or a share of the rows to hold out.
        seed: A whole number or a NumPy generator, for the rows that are held out.
        weights: As in `glm`.
        subset: As in `lm`.
        vcov: As in `glm`.
        cluster: As in `glm`. Whole clusters are then left out to choose `lam`.
        lag: As in `lm`.
        time: As in `lm`.
        contrasts: As in `lm`.
        env: As in `lm`.
        progress: Whether a long call shows a bar.

    Returns:
        The fit, which adds `lam`, `edf` and `tuning`.

    >>> states = bh.datasets.load("states")
    >>> fit = bh.penalized("Life.Exp ~ poly(Murder, 5)", states, penalty={"poly(Murder, 5)": 1}, lam=1)
    >>> round(fit.edf, 2)
    3.5
    """
    chosen = read_family(family, link, theta=theta, power=power)
    if not ((isinstance(lam, Real) and float(lam) >= 0) or (isinstance(lam, str) and lam in CRITERIA)):
        raise BetahatError(
            f"lam must be a number that is not negative, or one of {listing(map(repr, CRITERIA))}; "
            f"got {lam!r}."
        )
    if (lam == "validation") != (validation is not None):
        raise BetahatError('lam="validation" and validation=, a table or a share of the rows, go together.')
    with progress_bar.task("penalized", progress):
        model = prepare(
            formula,
            data,
            weights,
            subset,
            cluster=cluster,
            serial=read_serial(vcov, lag, time),
            contrasts=contrasts,
            env=env,
            streams=True,
        )
        settings = PenalizedSettings(
            chosen,
            read_penalty(penalty, model.design),
            lam if isinstance(lam, str) else float(lam),
            read_validation(validation, model),
            fixed_seed(seed) if isinstance(validation, Real) else FixedSeed(0),
            vcov,
        )
        # A penalty that an update has left without columns is no fault, but one that was given so is.
        return settings.fit(model, is_given=not isinstance(penalty, Penalty))


def _can_eliminate(model: Model, penalty: Floats) -> bool:
    """Whether there is a large factor, and a diagonal penalty that spares the intercept."""
    is_diagonal = penalty.ndim == 1 and bool(model.encoder.layout.absorbable)
    return is_diagonal and not (model.design.terms.intercept and penalty[0])


def _problem(response: Response, penalty: Floats, wild: WildRows | None, *, eliminates: bool) -> Problem:
    """If `eliminates`, a large factor is eliminated where the model allows it."""
    likelihood, first = set_up(
        response, held=np.append(penalty > 0, False) if eliminates else None, wild=wild
    )
    if eliminates and (gram := first.decomposition.absorbed):
        return AbsorbedProblem(likelihood, first, gram, penalty)
    return PenalisedProblem(likelihood, first, penalty)


def _with_best_parameter(problem: Problem, lam: float) -> Problem:
    """The problem under the family's parameter that is most likely, given the means that it leads to."""

    def refit(earlier: Problem, distribution: Distribution) -> Round[Problem]:
        shrunk = (problem := earlier.under(distribution)).solve(lam)
        return Round(problem, problem.likelihood, shrunk.working, shrunk.deviance + shrunk.penalty)

    return estimate_parameter(refit(problem, problem.likelihood.family.distribution), refit).found


class PenalizedSettings(NamedTuple):
    family: Family
    penalty: Penalty
    lam: float | str
    validation: Validation
    seed: FixedSeed
    vcov: str = "classical"

    def fit(self, model: Model, *, is_given: bool = False) -> "PenalizedFit":
        penalty = self.penalty.within(model.design)
        matrix, response = penalty.matrix(model.design), read_response(model, self.family)
        lam = self.lam if is_given or matrix.any() else 0.0
        settings = self._replace(penalty=penalty, lam=lam)
        sandwich.check_kind(self.vcov, response.model)
        matrix = matrix if lam != 0 else np.zeros(len(matrix))

        def search(wild: WildRows | None) -> PenalizedFit:
            if _can_eliminate(model, matrix):
                with suppress(TooWeak):
                    return settings._solved(response, matrix, wild, eliminates=True)
            return settings._solved(response, matrix, wild, eliminates=False)

        with model.solving():
            return despite_wild_rows(response, search)

    def _solved(
        self, response: Response, matrix: Floats, wild: WildRows | None, *, eliminates: bool
    ) -> "PenalizedFit":
        problem, lam, tried = self._settled(
            _problem(response, matrix, wild, eliminates=eliminates), matrix, wild
        )
        if not (shrunk := problem.solve(lam)).is_accurate:
            raise TooWeak
        settings = self._replace(family=problem.likelihood.family)
        return PenalizedFit(response.model, settings, *concluded(problem, shrunk, lam), tried)

    def _settled(
        self, problem: Problem, matrix: Floats, wild: WildRows | None
    ) -> tuple[Problem, float, dict[str, Floats] | None]:
        """The problem under any estimate of the family's parameter, its lambda, and the lambdas tried."""
        for _ in range(_MOST_TUNINGS):
            lam, tried = self.lam, None
            if isinstance(lam, str):
                tried = self._tuned(problem, matrix, wild)
                # Of equally good values, the one that penalises most.
                lam = float(tried["lam"][::-1][tried["criterion"][::-1].argmin()])
            if not (self.family.estimates_parameter and (before := problem.likelihood.family.with_parameter)):
                break
            problem = _with_best_parameter(problem, lam)
            after = problem.likelihood.family.with_parameter
            if tried is None or (after and abs(after.position - before.position) < _SETTLED):
                break
        return problem, float(lam), tried

    def _tuned(self, problem: Problem, matrix: Floats, wild: WildRows | None) -> dict[str, Floats]:
        response = problem.likelihood.response
        if self.lam != "validation":
            return tune(problem, str(self.lam), None)
        if isinstance(validation := require_validation(self.validation), Table):
            scored = read_response(scored_on(response.model, validation), self.family).model
        else:
            training, scored = held_out(response.model, validation, generator(self.seed.value))
            problem = _problem(
                response.on(training), matrix, wild, eliminates=isinstance(problem, AbsorbedProblem)
            )
        # A row that no lambda lets the model predict cannot help to choose one.
        if not (structure := problem.structure).decomposition.kept[:-1].all():
            scored = scored.where(lambda part: ~broken_relations(structure, part)[0])
        if not len(scored.data):
            raise DataError("The model cannot predict any of the validation rows.")
        rows = WorkingRows(scored, problem.likelihood.rows.basis)
        return tune(problem, "validation", Likelihood(rows, response.on(scored)))


@dataclass(frozen=True, eq=False, repr=False)
class PenalizedFit(ShrunkFit):
    """The result of `penalized`. Its covariance is the Bayesian one: dispersion × (X'WX + lam Ω)⁻¹."""

    title = "Penalised model"

    settings: PenalizedSettings
    _tried: dict[str, Floats] | None

    @property
    def lam(self) -> float:
        """The weight of the penalty, given or chosen."""
        return float(self._outcome.lam)

    @property
    def tuning(self) -> DataFrame:
        """Each `lam` tried, with its `edf` and `criterion`. For a given lam, that one with its GCV."""
        with np.errstate(all="ignore"):
            lam, edf, value = np.array([[self.lam], [self.edf], [gcv(self.nobs, self.deviance, self.edf)]])
        given = {"lam": lam, "edf": edf, "criterion": value}
        return make_table(self.model.library, deepcopy(self._tried or given))

    @property
    def search(self) -> Search | None:
        return Search("lam", str(self.settings.lam), self.lam, self._tried) if self._tried else None

    @property
    def notes(self) -> list[str]:
        how = f", chosen by {self.settings.lam}" if self._tried else ""
        note = (
            f"lam: {text.number(self.lam)}{how}; effective degrees of freedom: {text.degrees(self.edf)}. "
            "The standard errors treat the penalty as a prior and lam as known, so the tests are approximate."
        )
        return [note, *super().notes]

    def _glance(self) -> dict[str, float]:
        return self._named("lam") | super()._glance()

    def _arguments(self, formula: str | None, data: Any, changes: dict[str, Any]) -> dict[str, Any]:
        keeps = changes.get("lam", self.settings.lam) == "validation"
        return super()._arguments(formula, data, changes) | ({} if keeps else {"validation": None})

    @classmethod
    def _saved_form(cls, model: Model) -> Codec:
        by_term, by_column = mapping(NUMBER), array(model.design.width, model.design.width)
        penalty = Codec(
            lambda given: (
                {"matrix": by_column.write(np.diag(given.omega) if given.omega.ndim == 1 else given.omega)}
                if given.by_term is None
                else {"terms": by_term.write(given.by_term)}
            ),
            lambda stored, sizes: (
                Penalty(by_term.read(stored["terms"], sizes))
                if "terms" in stored
                else Penalty(None, by_column.read(stored["matrix"], sizes), model.design.names)
            ),
        )

        def opened(settings: PenalizedSettings, vcov: str, known: Any, **parts: Any) -> PenalizedFit:
            is_lost = settings.lam == "validation" and settings.validation is None
            settings = settings._replace(vcov=vcov, validation=LOST if is_lost else settings.validation)
            return cls(model, settings, *parts.values(), known=known)

        settings = record(
            PenalizedSettings,
            family=saved.FAMILY,
            penalty=penalty,
            lam=saved.word_or_number(CRITERIA),
            validation=saved.VALIDATION,
            seed=saved.SEED,
        )
        parts: saved.Fields = {
            "settings": settings,
            **saved.VCOV,
            **saved_fields(model, NUMBER),
            "tuning": saved.tuning("lam"),
        }
        return saved.form(opened, parts, saved.OF_FAMILY)
