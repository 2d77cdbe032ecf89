"""The effect of dropping or adding one term at a time."""

from collections.abc import Sequence

import numpy as np

from betahat import progress
from betahat.analysis.submodels import Drop, Submodels, require_terms, submodels, warn_if_robust
from betahat.data.results import DataFrame
from betahat.errors import BetahatError, FormulaError, listing, warn
from betahat.formula.terms import Term, Terms, label, merge_terms, update_terms
from betahat.models.distributions import joint_test
from betahat.models.fit import Fit
from betahat.models.linear_predictor import LinearPredictorFit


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
    return _table(models, fit.rank, fit.deviance, dropped, drops, direction=-1)


def add1(fit: Fit, scope: str | Sequence[str]) -> DataFrame:
    """Test each term of `scope` that could join the model, by adding it."""
    fit = require_terms(fit, "add1")
    warn_if_robust(fit, "add1")
    terms, upper = fit._model.design.terms, read_scope(fit._model.design.terms, scope)
    added = terms.addable(upper.terms)
    if not added:
        raise BetahatError(f"The scope {scope!r} has no term that the model lacks.")
    with progress.task("add1"):
        models = submodels(widened(fit, merge_terms(terms, upper, added)))
        own = models.design.columns(terms.terms, intercept=True)
        drops = [models.gain(models.design.columns([term]), own) for term in added]
        return _table(models, *models.deviance(own), added, drops, direction=1)


def widened(fit: LinearPredictorFit, terms: Terms) -> LinearPredictorFit:
    """A fit with more terms, on the same rows as far as the new terms allow."""
    model = fit._model.relearned(terms, fit._model.inputs)
    if len(model.frame) < fit.nobs:
        warn(
            f"The new terms have missing values, so all models use "
            f"{len(model.frame):,} of the {fit.nobs:,} rows."
        )
    return fit._fit(model)


def _table(
    models: Submodels, rank: int, deviance: float, terms: list[Term], drops: list[Drop], direction: int
) -> DataFrame:
    fit = models.fit
    df, change = np.array([(0, 0.0), *drops]).T
    ranks, deviances = rank + direction * df, np.maximum(deviance - direction * change, 0.0)
    df[0] = change[0] = np.nan
    df_residual = fit.nobs - np.maximum(ranks, rank)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic, p_value = joint_test(
            change / (np.minimum(deviances, deviance) / df_residual), df, df_residual
        )
    return fit._table(
        {
            "term": ["<none>", *map(label, terms)],
            "df": df,
            "sumsq": change,
            "rss": deviances,
            "aic": models.criterion(deviances, ranks),
            "statistic": statistic,
            "p_value": p_value,
        }
    )
