"""Stepwise search by a criterion, and backward elimination by tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import log
from numbers import Real
from typing import Any

import numpy as np

from betahat.data.results import DataFrame, degrees_column, make_table
from betahat.errors import BetahatError, FormulaError, already_warned, choose, listing, probability, worded
from betahat.estimation.estimates import joint_test
from betahat.formula.terms import Term, label, merge_terms
from betahat.inference import robust
from betahat.inference.requirements import require_submodels
from betahat.inference.single_terms import read_scope, widened
from betahat.inference.term_moves import Move, Walk
from betahat.models.fit import Fit
from betahat.models.parametric import ParametricFit
from betahat.support import progress as progress_bar, text
from betahat.support.arrays import Floats
from betahat.support.calls import public

Scope = str | Sequence[str] | None
Scopes = Scope | tuple[Scope, Scope] | dict[str, Scope]


@dataclass(frozen=True, eq=False, repr=False)
class Selection(text.Printable):
    """The chosen `fit`, and the `history` of the steps that led to it."""

    fit: ParametricFit
    title: str
    # The columns of `history`.
    steps: Mapping[str, Sequence[Any]]

    @property
    def history(self) -> DataFrame:
        """A table with a row for each step."""
        columns: dict[str, Any] = {
            name: list(values) if name in ("action", "term") else np.array(values, float)
            for name, values in self.steps.items()
        }
        return make_table(self.fit.model.library, columns | {"df": degrees_column(columns["df"])})

    def _report(self) -> text.Report:
        rows = [list(map(text.cell, self.steps, row)) for row in zip(*self.steps.values(), strict=True)]
        words = range(1 + ("action" in self.steps))
        table = text.Table(list(self.steps), rows, words) if rows else "No term was dropped."
        return text.Report(
            (f"{self.title}, on {self.fit.nobs:,} rows", "", table, "", f"Chosen: {self.fit.formula}")
        )


def _columns(names: str, rows: list[tuple[Any, ...]]) -> dict[str, Sequence[Any]]:
    return {name: tuple(row[k] for row in rows) for k, name in enumerate(names.split())}


def _penalty(criterion: str | float, rows: int) -> float:
    if isinstance(criterion, Real) and 0 <= float(criterion) < np.inf:
        return float(criterion)
    if not (isinstance(criterion, str) and criterion.lower() in ("aic", "bic")):
        raise BetahatError(f'criterion must be "aic", "bic" or a penalty of zero or more; got {criterion!r}.')
    return 2.0 if criterion.lower() == "aic" else log(rows)


def _lacking(fit: ParametricFit, wanted: Sequence[Term]) -> list[Term]:
    present = set(map(frozenset, fit.model.design.terms.terms))
    return [term for term in wanted if frozenset(term) not in present]


def _limits(fit: ParametricFit, scope: Scopes) -> tuple[set[frozenset[str]], Scope]:
    """The terms that must stay, and the upper scope."""
    if isinstance(scope, dict) and set(scope) <= {"lower", "upper"}:  # R's list(lower = , upper = ).
        scope = scope.get("lower"), scope.get("upper")
    # A list of two plain labels is one scope of two terms, and not a pair of scopes.
    is_labels = isinstance(scope, list) and all(isinstance(s, str) and "~" not in s for s in scope)
    if is_labels or not isinstance(scope, tuple | list) or len(scope) != 2:
        return set(), scope  # type: ignore[return-value]
    lower = () if scope[0] is None else read_scope(fit, scope[0]).terms
    if absent := list(map(label, _lacking(fit, lower))):
        raise FormulaError(
            f"The lower scope has {listing(absent)}, which the fit lacks. Start from a fit that has it."
        )
    return set(map(frozenset, lower)), scope[1]


@public
def step(
    fit: Fit,
    scope: Scopes = None,
    *,
    direction: str | None = None,
    criterion: str | float = "aic",
    progress: bool = True,
) -> Selection:
    """Drop or add the term that lowers the criterion most, until none does.

    Args:
        fit: The fit to start from.
        scope: The largest formula, or the smallest and the largest, as a pair or as "lower" and "upper".
        direction: "backward" (the default without a scope), "forward", or "both" (the default with one).
        criterion: "aic", "bic", or a penalty for each parameter.
        progress: Whether a long call shows a bar.

    Returns:
        The chosen `fit`, and a `history` with the columns `action term df deviance criterion`.

    >>> bh.step(bh.lm("Life.Exp ~ Murder + Frost + Area", bh.datasets.load("states"))).fit.formula
    'Life.Exp ~ Murder + Frost'
    """
    fit = require_submodels(fit, "step")
    direction = direction or ("backward" if scope is None else "both")
    choose("direction", direction, ("backward", "forward", "both"))
    _penalty(criterion, fit.nobs)
    if np.isnan(fit.loglik):
        raise BetahatError(
            "This fit has no likelihood, so it has no AIC. "
            f"Use {worded('eliminate()', '--method eliminate')}, which goes by F tests."
        )
    kept, upper = _limits(fit, scope)
    if direction == "forward" and upper is None:
        raise BetahatError('A forward search needs a scope to add from, as in step(fit, "~ a + b + c").')
    with progress_bar.task("step", progress) as task, np.errstate(divide="ignore", invalid="ignore"):
        model = fit.model
        if upper is not None:
            new = _lacking(fit, (wider := read_scope(fit, upper)).terms)
            if new and direction != "backward":
                model = widened(fit, merge_terms(model.design.terms, wider, new))
        walk, penalty = Walk(fit, model), _penalty(criterion, len(model.data))

        def score(rank: Floats, deviance: Floats) -> Floats:
            return walk.models.criterion(deviance, rank, penalty)

        value = float(score(np.array(walk.rank), np.array(walk.deviance)))
        is_perfect = walk.deviance <= walk.models.rounding or walk.rank >= len(model.data)
        if is_perfect and fit.family_instance.estimates_dispersion:
            raise BetahatError(
                "The starting model fits perfectly, so its AIC is not finite. Start from a smaller one."
            )
        rows: list[tuple[Any, ...]] = [("start", "", np.nan, walk.deviance, value)]
        while True:
            task.show(len(rows), None)
            drops: list[Term] = [] if direction == "forward" else walk.droppable()
            drops = [term for term in drops if frozenset(term) not in kept] if kept else drops
            adds = [] if direction == "backward" else walk.terms.addable(model.design.terms.terms)
            if not (move := walk.best_move(drops, adds, score, value - 1e-12 * abs(value))):
                break
            value = value if np.isnan(move.score) else move.score
            action = "drop" if move.term in drops else "add"
            rows.append((action, label(move.term), abs(move.rank - walk.rank), move.deviance, value))
            walk.take(move)
        name = criterion.upper() if isinstance(criterion, str) else f"a penalty of {penalty:g}"
        steps = _columns("action term df deviance criterion", rows)
        return Selection(walk.fit(), f"Stepwise search ({direction}) by {name}", steps)


def _weakest_by_wald(walk: Walk, alpha: float) -> tuple[Move | None, tuple[Any, ...]]:
    terms = walk.droppable()
    with already_warned():
        statistic, p_value = robust.dropping(walk.fit(), terms, set(terms) if walk.is_recoded else set())
    moves = [
        Move(term, *walk.models.deviance(walk.columns_after(term), walk.columns), np.nan) for term in terms
    ]
    # An aliased term goes first, and one that cannot be tested stays.
    weakness = np.where([move.rank == walk.rank for move in moves], np.inf, np.nan_to_num(p_value))
    if not (weakness > alpha).any():
        return None, ()
    weakest = int(weakness.argmax())
    return moves[weakest], (statistic[weakest], p_value[weakest])


@public
def eliminate(fit: Fit, alpha: float = 0.05, *, progress: bool = True) -> Selection:
    """Drop the term with the largest p-value, as `drop1` gives it, until all are at most `alpha`.

    Args:
        fit: The fit to start from.
        alpha: The level of the tests.
        progress: Whether a long call shows a bar.

    Returns:
        The chosen `fit`, and a `history` with the columns `term df statistic p_value`.

    >>> bh.eliminate(bh.lm("Life.Exp ~ Murder + Frost + Area", bh.datasets.load("states")), 0.01).fit.formula
    'Life.Exp ~ Murder'
    """
    fit = require_submodels(fit, "eliminate")
    probability("alpha", alpha)
    is_estimated = fit.family_instance.estimates_dispersion
    if is_estimated and not (fit.df_residual and fit.deviance > fit.submodels.rounding):
        raise BetahatError(
            "The starting model fits perfectly, so no term can be tested. Start from a smaller one."
        )
    with progress_bar.task("eliminate", progress) as task, np.errstate(divide="ignore", invalid="ignore"):
        walk = Walk(fit, fit.model)

        def test(rank: Floats | int, deviance: Floats | float) -> tuple[Floats, Floats]:
            df, df_error = np.maximum(walk.rank - rank, 0), fit.nobs - walk.rank if is_estimated else np.inf
            return joint_test((deviance - walk.deviance) / dispersion, df, df_error)

        rows: list[tuple[Any, ...]] = []
        while True:
            task.show(len(rows), None)
            if not fit.estimates.is_robust:
                walk.models, walk.deviance = walk.under(walk.columns)
                dispersion = walk.models.dispersion(walk.columns)
                move = walk.best_move(walk.droppable(), [], lambda *model: -test(*model)[1], -alpha)
                figures = test(move.rank, move.deviance) if move else ()
            else:
                move, figures = _weakest_by_wald(walk, alpha)
            if not move:
                break
            rows.append((label(move.term), walk.rank - move.rank, *map(float, figures)))
            walk.take(move)
        steps = _columns("term df statistic p_value", rows)
        return Selection(walk.fit(), f"Backward elimination at {alpha:g}", steps)
