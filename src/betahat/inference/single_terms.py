"""The effect of dropping or adding one term at a time."""

from collections.abc import Sequence

import numpy as np

from betahat.data.results import DataFrame, make_table
from betahat.design import preparing
from betahat.design.model import Model
from betahat.errors import BetahatError, FormulaError, already_warned, listing, warn
from betahat.estimation.estimates import joint_test
from betahat.formula.reading import update_terms
from betahat.formula.terms import Term, Terms, label, merge_terms
from betahat.inference import mixed, robust
from betahat.inference.requirements import has_random_effects, require_submodels, require_terms, require_test
from betahat.inference.term_moves import Walk
from betahat.models.fit import Fit
from betahat.models.parametric import ParametricFit
from betahat.support import progress as progress_bar
from betahat.support.arrays import Floats
from betahat.support.calls import public


def read_scope(fit: ParametricFit, scope: str | Sequence[str]) -> Terms:
    """A scope is a formula or a list of terms. A dot is the fit's terms or, if it has none, every column."""
    if not isinstance(scope, str | list | tuple) or not all(isinstance(part, str) for part in scope):
        raise FormulaError(f'A scope must be a formula such as "~ . + x", or a list of terms; got {scope!r}.')
    terms = fit.model.design.terms
    text = scope if isinstance(scope, str) else " + ".join(scope)
    return update_terms(
        terms, text if "~" in text else f"~ {text}", () if terms.terms else fit.model.inputs.table.names
    )


@public
def drop1(
    fit: Fit, scope: str | Sequence[str] | None = None, *, test: str | None = None, progress: bool = True
) -> DataFrame:
    """Test terms by dropping each in turn.

    Args:
        fit: A fit with terms.
        scope: The terms to drop, as a formula or a list. The default is all that no other term contains.
        test: As in `anova`.
        progress: Whether a long call shows a bar.

    Returns:
        A table with a first row `<none>`, and for each term its `df`, `aic`, `statistic` and `p_value`.
        An `lmer` has `df_denominator` in place of `aic`.

    >>> fit = bh.lm("Life.Exp ~ Murder + Frost", bh.datasets.load("states"))
    >>> bh.drop1(fit)["aic"].round(1).to_list()
    [-17.4, 28.9, -14.6]
    """
    fit = require_terms(fit, "drop1")
    require_test(fit, test)
    terms = fit.model.design.terms
    dropped = terms.droppable()
    if scope is not None:
        present = {frozenset(term): term for term in terms.terms}
        wanted = read_scope(fit, scope).terms
        if absent := [label(term) for term in wanted if frozenset(term) not in present]:
            raise FormulaError(
                f"The model has no term {listing(absent)}. Its terms are: {listing(terms.labels)}."
            )
        dropped = [present[frozenset(term)] for term in wanted]
    if has_random_effects(fit):
        with progress_bar.task("drop1", progress):
            return mixed.dropping_table(fit, dropped)
    if not fit.has_submodels:
        return robust.dropping_table(fit, dropped)
    with progress_bar.task("drop1", progress):
        models, walk = fit.submodels, Walk(fit, fit.model)
        # Without a term the others may be coded anew. A term within another only gives up its columns.
        recoded = set(terms.droppable()) if walk.is_recoded else set()
        drops = [
            np.subtract(walk.models.deviance(walk.columns_after(term)), (fit.df_model, fit.test_deviance))
            * (-1, 1)
            if term in recoded
            else models.last(models.design.columns([term]))[:2]
            for term in dropped
        ]
    df, change = np.array(drops).reshape(-1, 2).T
    with np.errstate(divide="ignore", invalid="ignore"):
        tests = fit.estimates.joint_test(change / fit.test_dispersion, np.maximum(df, 0))
        if fit.estimates.is_robust:
            tests = robust.dropping(fit, dropped, recoded)
    return _table(fit, dropped, -df, change, tests)


@public
def add1(
    fit: Fit, scope: str | Sequence[str], *, test: str | None = None, progress: bool = True
) -> DataFrame:
    """Test terms by adding each in turn.

    Args:
        fit: A fit with terms.
        scope: A formula such as "~ . + x", or a list of terms. Those whose margins are missing are skipped.
        test: As in `anova`.
        progress: Whether a long call shows a bar.

    Returns:
        A table like that of `drop1`.

    >>> fit = bh.lm("Life.Exp ~ Murder", bh.datasets.load("states"))
    >>> bh.add1(fit, "Frost + Area")["term"].to_list()
    ['<none>', 'Frost', 'Area']
    """
    fit = require_submodels(fit, "add1")
    require_test(fit, test)
    terms, upper = fit.model.design.terms, read_scope(fit, scope)
    added = terms.addable(upper.terms)
    if not added:
        raise BetahatError(f"The scope {scope!r} has no term that the model lacks.")
    with progress_bar.task("add1", progress):
        model = widened(fit, merge_terms(terms, upper, added))
        if len(model.data) < fit.nobs:
            with already_warned():
                fit = fit.settings.fit(model.recoded(terms))
        walk = Walk(fit, model)
        larger = [walk.columns_after(term) for term in walk.terms.addable(model.design.terms.terms)]
        outcomes = [
            (*models.deviance(columns, walk.columns), models.dispersion(columns), current)
            for columns, (models, current) in zip(larger, map(walk.under, larger), strict=True)
        ]
    ranks, deviances, dispersion, without = np.array(outcomes).T
    df, change = ranks - fit.df_model, without - deviances
    change[np.abs(change) <= 1e-12 * fit.test_deviance] = 0.0
    with np.errstate(divide="ignore", invalid="ignore"):
        tests = joint_test(
            fit.estimates.settled(change / dispersion, 2),
            np.maximum(df, 0),
            fit.nobs - ranks if fit.family_instance.estimates_dispersion else np.inf,
        )
        if fit.estimates.is_robust:
            with already_warned():
                fits = (
                    fit.settings.fit(model.recoded(model.design.terms.with_terms([*terms.terms, term])))
                    for term in added
                )
                tests = tuple(np.transpose([robust.between(fit, larger) for larger in fits]))
    return _table(fit, added, df, -change, tests)


def widened(fit: ParametricFit, terms: Terms) -> Model:
    """The fit's model with more terms, on the same rows as far as the new terms allow."""
    model = preparing.widened(fit.model, terms)
    if len(model.data) < fit.nobs:
        warn(
            "The new terms have missing values, so all models use "
            f"{len(model.data):,} of the {fit.nobs:,} rows."
        )
    return model


def _table(
    fit: ParametricFit, terms: list[Term], df: Floats, change: Floats, test: tuple[Floats, Floats]
) -> DataFrame:
    """`df` and `change` are what each term's model adds to the fit's rank and deviance."""
    deviances = np.maximum(fit.test_deviance + np.append(0.0, change), fit.submodels.least)
    ranks = fit.df_model + np.append(0.0, df)
    family, sizes = fit.family_instance, {"deviance": deviances}
    with np.errstate(divide="ignore", invalid="ignore"):
        aic = fit.submodels.criterion(deviances, ranks)
        if fit.is_least_squares:
            sizes = {"sumsq": np.append(np.nan, np.abs(change)), "rss": deviances}
        elif family.estimates_dispersion and family.name != "gaussian":  # R holds the dispersion here.
            aic = fit.aic + (deviances - fit.test_deviance) / fit.test_dispersion + 2 * (ranks - fit.df_model)
    columns = {"df": np.append(np.nan, np.abs(df)), **sizes, "aic": aic}
    columns |= {"statistic": np.append(np.nan, test[0]), "p_value": np.append(np.nan, test[1])}
    return make_table(fit.model.library, {"term": ["<none>", *map(label, terms)], **columns})
