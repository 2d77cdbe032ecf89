"""The effect of dropping or adding one term at a time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from betahat import progress
from betahat.analysis.submodels import Submodels, require_terms, submodels, warn_if_robust
from betahat.arrays import Floats
from betahat.data.results import DataFrame
from betahat.errors import BetahatError, FormulaError, already_warned, listing, warn
from betahat.formula.terms import Term, Terms, label, merge_terms, update_terms
from betahat.models.distributions import joint_test
from betahat.models.fit import Fit
from betahat.models.glm.fit import GeneralizedLinearFit
from betahat.models.linear_predictor import LinearPredictorFit
from betahat.models.model import Model


def read_scope(terms: Terms, scope: str | Sequence[str]) -> Terms:
    """A scope is a formula, in which a dot is the fit's own terms, or a list of terms."""
    text = scope if isinstance(scope, str) else " + ".join(scope)
    return update_terms(terms, text if "~" in text else f"~ {text}")


def drop1(fit: Fit, scope: str | Sequence[str] | None = None) -> DataFrame:
    """Test each term that no other term contains, or each term of `scope`, by dropping it."""
    fit = require_terms(fit, "drop1")
    warn_if_robust(fit, "drop1")
    terms = fit._model.design.terms
    dropped = terms.droppable()
    if scope is not None:
        own = {frozenset(term): term for term in terms.terms}
        wanted = read_scope(terms, scope).terms
        if absent := [label(term) for term in wanted if frozenset(term) not in own]:
            raise FormulaError(
                f"The model has no term {listing(absent)}. Its terms are: {listing(terms.labels)}."
            )
        dropped = [own[frozenset(term)] for term in wanted]
    models = submodels(fit)
    with progress.task("drop1"):
        drops = [models.last(models.design.columns([term])) for term in dropped]
    df, change = np.array([drop[:2] for drop in drops]).reshape(-1, 2).T
    with np.errstate(divide="ignore", invalid="ignore"):
        test = joint_test(change / fit._dispersion, df, fit._df_dispersion)
    return _table(models, dropped, -df, change, test)


def add1(fit: Fit, scope: str | Sequence[str]) -> DataFrame:
    """Test each term of `scope` that could join the model, by adding it."""
    fit = require_terms(fit, "add1")
    warn_if_robust(fit, "add1")
    terms, upper = fit._model.design.terms, read_scope(fit._model.design.terms, scope)
    added = terms.addable(upper.terms)
    if not added:
        raise BetahatError(f"The scope {scope!r} has no term that the model lacks.")
    with progress.task("add1"):
        model = widened(fit, merge_terms(terms, upper, added))
        with already_warned():
            whole = submodels(fit._fit(model))
            if len(model.frame) < fit.nobs:
                fit = fit._fit(model.recoded(terms.terms))
        own = model.design.columns(terms.terms, intercept=True)
        drops = [whole.gain(model.design.columns([term]), own) for term in added]
        dispersion = [whole.dispersion(np.union1d(own, model.design.columns([term]))) for term in added]
    df, change, ranks, _ = np.array(drops).T
    with np.errstate(divide="ignore", invalid="ignore"):
        test = joint_test(change / dispersion, df, fit.nobs - ranks if fit._estimates_dispersion else np.inf)
    return _table(submodels(fit), added, df, -change, test)


def widened(fit: LinearPredictorFit, terms: Terms) -> Model:
    """The fit's model with more terms, on the same rows as far as the new terms allow."""
    model = fit._model.relearned(terms, replace(fit._model.same_inputs, allowed=fit._model.frame.mask))
    if len(model.frame) < fit.nobs:
        warn(
            "The new terms have missing values, so all models use "
            f"{len(model.frame):,} of the {fit.nobs:,} rows."
        )
    return model


def _table(
    models: Submodels, terms: list[Term], df: Floats, change: Floats, test: tuple[Floats, Floats]
) -> DataFrame:
    """`df` and `change` are what each term's model adds to the fit's rank and deviance."""
    fit = models.fit
    deviances = np.maximum(fit.deviance + np.append(0.0, change), 0.0)
    if isinstance(fit, GeneralizedLinearFit):
        sizes = {"deviance": deviances}
    else:
        sizes = {"sumsq": np.append(np.nan, np.abs(change)), "rss": deviances}
    return fit._table(
        {
            "term": ["<none>", *map(label, terms)],
            "df": np.append(np.nan, np.abs(df)),
            **sizes,
            "aic": models.criterion(deviances, fit.rank + np.append(0.0, df)),
            "statistic": np.append(np.nan, test[0]),
            "p_value": np.append(np.nan, test[1]),
        }
    )
