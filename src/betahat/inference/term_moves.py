"""Moving among the models that some terms can make, one term at a time and always on the same rows."""

from collections.abc import Callable, Sequence
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from betahat.design.design import code_terms
from betahat.design.model import Model
from betahat.design.variations import every_coding
from betahat.errors import already_warned
from betahat.estimation.submodels import Submodels
from betahat.formula.terms import Term, Terms
from betahat.models.parametric import ParametricFit
from betahat.support.arrays import Floats, Ints

# Lower is better. It is given ranks and deviances, and must rise with the deviance.
Score = Callable[[Floats, Floats], Floats]


class Move(NamedTuple):
    term: Term
    rank: int
    deviance: float
    score: float


class Walk:
    """`model` holds every term that may enter. One fit of it answers for all the smaller models."""

    def __init__(self, fit: ParametricFit, model: Model) -> None:
        self._start, self.model = fit, model
        self.terms: Terms = model.design.terms.with_terms(fit.model.design.terms.terms)
        # Dropping a term can change how another is coded, so each coding that may come up gets columns.
        design = every_coding(model.design, self.terms)
        self.is_recoded = design is not model.design
        with already_warned():
            wider = model.with_design(design) if self.is_recoded else model
            self.models = fit.submodels if wider is fit.model else fit.submodels.within(wider)
        self._spans = dict(zip(design.coded, map(range, design.bounds, design.bounds[1:]), strict=True))
        self._term_spans = dict(zip(model.design.terms.terms, self._spans.values(), strict=False))
        self.columns = self._columns(self.terms)
        # In a matrix, a constant column stands for the intercept.
        constant = model.constant_columns.tolist()
        self._constant = {term for term, span in self._term_spans.items() if span.start in constant}
        self.rank, self.deviance = self.models.deviance(self.columns)

    def _columns(self, terms: Terms) -> Ints:
        if self.is_recoded:
            design = self.model.design
            spans = [self._spans[coded] for coded in code_terms(terms, design.variables, design.contrasts)]
        else:
            spans = [self._term_spans[term] for term in terms.terms]
        spans.sort(key=attrgetter("start"))
        return np.fromiter(chain(range(terms.intercept), *spans), np.intp)

    def droppable(self) -> list[Term]:
        return [term for term in self.terms.droppable() if term not in self._constant]

    def _toggled(self, term: Term) -> Terms:
        others = [other for other in self.terms.terms if other != term]
        return self.terms.with_terms(others if term in self.terms.terms else [*others, term])

    def columns_after(self, term: Term) -> Ints:
        """The columns of the model that lacks this term if the current one has it, and the reverse."""
        if self.is_recoded:
            return self._columns(self._toggled(term))
        span = self._term_spans[term]
        start, stop = self.columns.searchsorted([span.start, span.stop]).tolist()
        added = np.arange(span.start, span.stop if start == stop else 0)
        return np.concatenate([self.columns[:start], added, self.columns[stop:]])

    def _outlook(self, drops: Sequence[Term], adds: Sequence[Term]) -> tuple[Floats, Floats]:
        """The rank after each move, and a deviance that it cannot get below."""
        if self.is_recoded:
            exact = [self.models.deviance(self.columns_after(term), self.columns) for term in (*drops, *adds)]
            ranks, deviances = np.array(exact).T
            return ranks, deviances
        leaving, joining = ([self._term_spans[term] for term in some] for some in (drops, adds))
        return self.models.bounds(self.columns, leaving, joining)

    def best_move(
        self, drops: Sequence[Term], adds: Sequence[Term], score: Score, to_beat: float
    ) -> Move | None:
        """The move with the lowest score, if that is below `to_beat`. As in R, an aliased term goes first."""
        moves = [*drops, *adds]
        if not moves:
            return None
        ranks, deviances = self._outlook(drops, adds)
        is_idle = ranks == self.rank
        if self.is_recoded:  # Another coding can span another space of the same rank.
            is_idle &= np.isclose(deviances, self.deviance, rtol=1e-7, atol=0)
        if is_idle[: len(drops)].any():
            term = drops[np.flatnonzero(is_idle[: len(drops)])[-1]]
            return Move(term, self.rank, self.deviance, np.nan)
        hopes = score(ranks, deviances)
        hopes = np.where(is_idle | np.isnan(hopes), np.inf, hopes)
        best = None
        for k in np.argsort(hopes, kind="stable").tolist():
            # Among moves that differ only by rounding, the first in the formula wins.
            margin = 0.0 if best is None else 1e-10 * abs(to_beat) * (1 if k < moves.index(best.term) else -1)
            if not hopes[k] < to_beat + abs(margin):
                break
            rank, deviance = self.models.deviance(self.columns_after(moves[k]), self.columns)
            if (value := float(score(np.array(rank), np.array(deviance)))) < to_beat + margin:
                best, to_beat = Move(moves[k], rank, deviance, value), value
        return best

    def under(self, columns: Ints) -> tuple[Submodels, float]:
        """The models, and the current one's deviance, as tests within the model of `columns` see them."""
        models = self.models.under(columns)
        return models, self.deviance if models is self.models else models.deviance(self.columns)[1]

    def take(self, move: Move) -> None:
        self.columns, self.terms = self.columns_after(move.term), self._toggled(move.term)
        self.rank, self.deviance = move.rank, move.deviance

    def fit(self) -> ParametricFit:
        """An ordinary fit of the current terms."""
        start = self._start.model
        if self.terms.terms == start.design.terms.terms and len(start.data) == len(self.model.data):
            return self._start
        fit: ParametricFit = self._start.settings.fit(self.model.recoded(self.terms.relabelled()))
        return fit
