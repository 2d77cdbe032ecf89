"""What the model is, how well it fits as a whole, and what its reader must be told."""

from itertools import compress

import numpy as np

from betahat.design.model import Model
from betahat.errors import listing
from betahat.inference.requirements import (
    has_coefficients,
    has_linear_predictor,
    has_random_effects,
    is_aliased,
)
from betahat.models.fit import Fit
from betahat.plot import reading
from betahat.report.blocks import Block, Fact, Facts, Text, absent
from betahat.report.numbers import amount, number, p_value, score

_LOWER = "Lower is better, among models of the same response and rows."
_NOT_SHOWN = ("nobs", "df", "df_null", "loglik", "iterations", "steps", "best_step")
# The columns of `glance`, in the order of the page.
_FIGURES = {
    "explained": ("Deviance explained", number, "The share of the null deviance that is removed."),
    "r_squared": ("R²", number, "The share of the variation that the model accounts for."),
    "adj_r_squared": ("Adjusted R²", number, "The same, allowing for the number of coefficients."),
    "within_r_squared": ("Within R²", number, "The share that the terms explain of what the effects leave."),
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


def model(fit: Fit) -> list[Block]:
    predictors = set(fit.predictors) - reading.group_columns(fit)
    facts = [Fact("Response", fit.model.response_label), Fact("Predictors", amount(len(predictors)))]
    facts += data_facts(fit.model)
    if has_random_effects(fit):
        facts += [Fact(f"Groups by {name}", amount(levels)) for name, levels in fit.groups.items()]
    if has_linear_predictor(fit) and not fit.is_least_squares:
        facts += [Fact("Family", fit.family), Fact("Link", fit.link)]
        facts += [Fact("A success is", fit.success)] if fit.success else []
    if fit.levels:
        facts += [Fact("Levels", listing(fit.levels, 12)), Fact("Link", fit.family_instance.link.name)]
    lines = [line.replace("->", "→").removesuffix(".") + "." for line in fit.details + fit.model.design.notes]
    return [Facts(facts), *([Text(" ".join(lines))] if lines else [])]


def figures(fit: Fit) -> list[Block]:
    table = fit.glance()
    names = [name for name in reading.column_names(table) if name not in _NOT_SHOWN]
    values = {name: float(x[0]) for name, x in zip(names, reading.numbers(table, *names), strict=True)}
    if not fit.family_instance.estimates_dispersion:
        values.pop("dispersion", None)
    if values.get("null_deviance", 0) > 0:
        values["explained"] = max(1 - fit.deviance / values["null_deviance"], 0.0)
    # A figure that only one kind of model has is shown last, under its name in `glance`.
    labels = _FIGURES | {name: (name, amount, "") for name in values if name not in _FIGURES}
    for name in ("explained", "deviance", "null_deviance"):
        label, write, meaning = labels[name]
        label, meaning = (
            words.lower().replace("deviance", fit.family_instance.deviance_name).capitalize()
            for words in (label, meaning)
        )
        labels[name] = label, write, meaning
    if fit.levels:  # Nothing is shrunk, so `edf` is a plain count.
        labels["edf"] = ("Coefficients", amount, "How many were estimated.")
    if has_random_effects(fit):
        # Each test has degrees of freedom of its own.
        values.pop("df_residual", None)
        labels["aic"] = (*labels["aic"][:2], f"{_LOWER} Under REML they need the same fixed effects too.")
    if fit.is_least_squares:
        labels["deviance"] = ("Residual sum of squares", *labels["deviance"][1:])
    facts = [
        Fact(label, write(values[name]), meaning)
        for name, (label, write, meaning) in labels.items()
        if not np.isnan(values.get(name, np.nan))
    ]
    if "r_squared" in values and has_linear_predictor(fit) and not len(fit.model.constant_columns):
        warning = "The model has no intercept, so R² is measured about zero, and tends to be high."
        return [Facts(facts), absent(warning)]
    return [Facts(facts)]


def notes(fit: Fit) -> list[str]:
    """The fit's notes, and one on any aliased columns."""
    if not (has_coefficients(fit) and fit.structure is not None):
        return fit.notes
    if not (aliased := list(compress(fit.coef, is_aliased(fit)))):
        return fit.notes
    return [
        *fit.notes,
        f"Aliased, and so without an estimate ({len(aliased):,}): {listing(aliased, 20)}. "
        "The data cannot tell such a column from a combination of earlier ones.",
    ]
