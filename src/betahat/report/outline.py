"""Which sections the page of each kind of result has."""

from typing import NamedTuple, TypeAlias

from betahat.errors import BetahatError
from betahat.inference.requirements import has_coefficients, has_instruments, has_random_effects, has_smooths
from betahat.models.fit import Fit
from betahat.models.net.cross_validation import CrossValidation
from betahat.models.net.path import Path
from betahat.report import estimates, marginal, nets, overview, random_effects, rows, searches, smooths
from betahat.report.blocks import Section, section
from betahat.report.diagnostics import diagnostics
from betahat.report.effects import effects
from betahat.selection.stepwise import Selection
from betahat.selection.subsets_result import Subsets

Result: TypeAlias = Fit | Selection | Subsets | Path | CrossValidation


class Outline(NamedTuple):
    title: str
    formula: str
    notes: list[str]
    sections: list[Section]


def _of_fit(fit: Fit, search: Section | None = None) -> Outline:
    sections = [
        section("Model", overview.model, fit),
        *([search] if search else []),
        section("How well it fits", overview.figures, fit),
        *([section("Tuning", searches.tuning, fit, tuned)] if (tuned := fit.search) else []),
        section("Coefficients", estimates.coefficients, fit),
    ]
    if has_instruments(fit):
        sections.append(section("Instruments", estimates.instruments, fit))
    if has_random_effects(fit):
        sections.append(section("Random effects", random_effects.variances_and_plots, fit))
    if has_smooths(fit):
        sections.append(section("Smooths", smooths.table, fit))
        sections.append(section("Shapes of the smooths", smooths.plots, fit))
    if has_coefficients(fit) and (fit.has_submodels or fit.has_wald_tests or fit.takes_smooths):
        sections.append(section("Tests of terms", estimates.tests, fit))
    sections += [
        *marginal.sections(fit),
        section("Effects", effects, fit),
        section("Diagnostics", diagnostics, fit),
        section("Rows left out", rows.left_out, fit.model),
    ]
    notes = overview.notes(fit) + [searches.AFTER_SELECTION] * bool(search)
    return Outline(fit.title, fit.formula, notes, sections)


def _of_net(result: Path | CrossValidation) -> Outline:
    path = result.path
    title, model = path.title.partition(" path,")[0], path.model
    sections = [
        section("Model", nets.model, path),
        section("Choice of penalty", nets.choice, result)
        if isinstance(result, CrossValidation)
        else section("Path", nets.path_taken, path),
        section("Coefficients", nets.coefficients, result),
        section("Rows left out", rows.left_out, model),
    ]
    formula = "" if path.is_of_matrix else str(model.design.terms)
    return Outline(f"{title} path" if result is path else f"{title}, cross-validated", formula, [], sections)


def outline(result: Result, criterion: str) -> Outline:
    if isinstance(result, Fit):
        return _of_fit(result)
    if isinstance(result, Selection):
        return _of_fit(result.fit, section("Search", searches.steps, result))
    if isinstance(result, Subsets):
        return _of_fit(result.best(criterion), section("Search", searches.subsets, result, criterion))
    if isinstance(result, Path | CrossValidation):
        return _of_net(result)
    raise BetahatError(
        "A report takes a fit, or the result of step, eliminate, regsubsets, glmnet or cv_glmnet; "
        f"got {type(result).__name__}."
    )
