"""What the model is, how well it fits as a whole, and what its reader must be told."""

import numpy as np

from betahat.design.model import Model
from betahat.errors import listing
from betahat.estimation.irls import EDGE_NOTE
from betahat.models import summary
from betahat.models.fit import ModelFit, ParametricFit
from betahat.models.glm import GeneralizedLinearFit
from betahat.models.ksmooth import SmoothFit
from betahat.models.linear import FamilyFit, LinearPredictorFit
from betahat.models.lm import LinearFit
from betahat.models.nls.fit import NonlinearFit
from betahat.models.nnet import NetworkFit
from betahat.models.penalized import PenalizedFit
from betahat.plot import reading
from betahat.report.blocks import Block, Fact, Facts, Text, absent, warnings_of
from betahat.report.numbers import amount, number, p_value, score
from betahat.support.text import count

_LOWER = "Lower is better, among models of the same response and rows."
# The columns of `glance`, in the order of the page.
_FIGURES = {
    "r_squared": ("R²", number, "The share of the variation that the model accounts for."),
    "adj_r_squared": ("Adjusted R²", number, "The same, allowing for the number of coefficients."),
    "sigma": ("Residual standard error", number, "The typical distance of a row from the fit."),
    "statistic": ("F statistic", number, "Tests all the terms together."),
    "p_value": ("p-value of F", p_value, "Small if the terms together do better than chance."),
    "lam": ("Penalty λ", number, "A larger one shrinks the coefficients more."),
    "bandwidth": ("Bandwidth", number, "A larger one gives a smoother curve."),
    "edf": ("Effective degrees of freedom", number, "How many free coefficients the fit is worth."),
    "deviance": ("Deviance", number, "The misfit that the model leaves."),
    "null_deviance": ("Null deviance", number, "The misfit without any predictor."),
    "dispersion": ("Dispersion", number, "The factor by which the family's variance is multiplied."),
    "df_residual": ("Residual degrees of freedom", amount, "The rows used, less the coefficients."),
    "aic": ("AIC", score, _LOWER),
    "bic": ("BIC", score, "Like AIC, but harder on large models."),
    "gcv": ("GCV", number, "An estimate of the mean squared error in new rows."),
    "loocv": ("Leave-one-out error", number, "The mean squared error of each row, predicted from the rest."),
    "train_loss": ("Training loss", number, "The loss in the rows that the network learned from."),
    "validation_loss": ("Validation loss", number, "The loss in the rows that were held back."),
    "parameters": ("Parameters", amount, "The network's weights and biases."),
}


def data_facts(model: Model) -> list[Fact]:
    counts, weights = model.counts, model.inputs.weights
    facts = [Fact("Rows used", amount(counts.rows))]
    if counts.left_out:
        facts.append(Fact("Rows left out", amount(sum(counts.left_out.values()))))
    if counts.is_weighted:
        facts.append(Fact("Weights", weights if isinstance(weights, str) else "Given for each row"))
    return facts


def _method_lines(fit: ModelFit) -> list[str]:
    if isinstance(fit, NetworkFit):
        return [line.replace("->", "→") for line in (*fit._layer_lines(), *fit._ending_lines())]
    if isinstance(fit, SmoothFit):
        return list(fit._report().lines[2:])
    if isinstance(fit, NonlinearFit):
        return [f"Converged in {count(fit.iterations, 'step')}"]
    if not isinstance(fit, LinearPredictorFit):
        return []
    lines = summary.covariance_lines(fit._vcov_kind, fit._counts)
    if isinstance(fit, PenalizedFit) and isinstance(fit._settings.lam, str):
        lines.append(f"The penalty was chosen by {fit._settings.lam}")
    return lines + summary.part_lines(fit._model.design)


def model(fit: ModelFit) -> list[Block]:
    facts = [Fact("Response", fit._model.response_label), Fact("Predictors", amount(len(fit._predictors)))]
    facts += data_facts(fit._model)
    if isinstance(fit, FamilyFit):
        facts += [Fact("Family", fit.family), Fact("Link", fit.link)]
        facts += [Fact("A success is", fit._success)] if fit._success else []
    lines = [line.removesuffix(".") + "." for line in _method_lines(fit)]
    return [Facts(facts), *([Text(" ".join(lines))] if lines else [])]


def figures(fit: ModelFit) -> list[Block]:
    table = fit.glance()
    names = [name for name in _FIGURES if name in reading.column_names(table)]
    values = {name: float(own[0]) for name, own in zip(names, reading.numbers(table, *names), strict=True)}
    facts = {
        name: Fact(label, write(values[name]), meaning)
        for name, (label, write, meaning) in _FIGURES.items()
        if not np.isnan(values.get(name, np.nan))
    }
    if isinstance(fit, FamilyFit):
        if not fit._estimates_dispersion:
            del facts["dispersion"]
        if fit.null_deviance > 0:
            share = number(max(1 - fit.deviance / fit.null_deviance, 0.0))
            facts = {
                "": Fact("Deviance explained", share, "The share of the null deviance that is removed.")
            } | facts
    else:
        facts["deviance"] = facts["deviance"]._replace(name="Residual sum of squares")
    blocks: list[Block] = [Facts(list(facts.values()))]
    if isinstance(fit, LinearFit) and not len(fit._model.constant_columns):
        blocks.append(
            absent("The model has no intercept, so R² is measured about zero, and tends to be high.")
        )
    return blocks


def is_exact(fit: ModelFit) -> bool:
    return isinstance(fit, ParametricFit) and bool(warnings_of(fit._warn_if_perfect))


def notes(fit: ModelFit) -> list[str]:
    """What the fit itself knows to be amiss, in the words of the warnings that it gave."""
    found = list(fit._notes) if isinstance(fit, NonlinearFit) else []
    if isinstance(fit, GeneralizedLinearFit):
        found += ([fit._separation_note] if fit._separation else []) + [EDGE_NOTE] * fit._on_edge
    if isinstance(fit, PenalizedFit) and fit._shrunk.on_edge:
        found.append(EDGE_NOTE)
    if isinstance(fit, LinearPredictorFit):
        found += [*map(str, warnings_of(fit._warn_if_too_wide)), *fit._variance_notes]
        if aliased := fit._model.design.named(np.isnan(fit.coef)):
            found.append(
                f"Aliased, and so without an estimate ({len(aliased):,}): {listing(aliased, 20)}. "
                "The data cannot tell such a column from a combination of earlier ones."
            )
    return found
