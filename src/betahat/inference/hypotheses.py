"""Each term's hypothesis as rows of weights on the coefficients.

Satterthwaite's denominator depends on the rows that state a hypothesis, so these are the customary ones.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from betahat.design.contrasts import contrast
from betahat.design.design import Coded, Design
from betahat.formula.terms import Term, contains
from betahat.inference.requirements import structure_of
from betahat.linalg.factorize import ordered_basis
from betahat.models.parametric import ParametricFit
from betahat.support.arrays import Floats, Ints


def _independent(columns: Floats, sizes: Floats) -> Ints:
    """Those that have more than a rounding error of `sizes` outside the span of the earlier ones."""
    return np.flatnonzero(ordered_basis(columns, 1e-9 * sizes).any(axis=0))


def after(fit: ParametricFit, term: Term, earlier: Sequence[Term]) -> Floats:
    """That a term adds nothing to some others: its rows in Doolittle's factor of X'X."""
    design, found = fit.model.design, structure_of(fit).decomposition
    first, tested = design.columns(earlier, intercept=True), design.columns([term])
    order, factor = np.append(first, tested), found.triangle.factor[:-1, :-1][found.kept[:-1]]
    if not found.kept[:-1].all():
        order = order[_independent(factor[:, order], found.magnitude[order])]
    is_tested = np.isin(order, tested)
    if not is_tested.any():
        return np.empty((0, design.width))
    axes, triangle = np.linalg.qr(factor[:, order])
    return np.asarray((axes / triangle.diagonal())[:, is_tested].T @ factor * found.kept[:-1])


def last(fit: ParametricFit, term: Term) -> Floats:
    """That a term's columns add nothing to all the others."""
    design = fit.model.design
    if structure_of(fit).decomposition.kept[:-1].all():
        return np.equal.outer(design.columns([term]), np.arange(design.width)).astype(np.float64)
    return after(fit, term, [other for other in design.terms.terms if other != term])


def _numeric(term: Sequence[Coded]) -> set[str]:
    return {member.variable.label for member in term if member.variable.levels is None}


def _coding(member: Coded) -> Floats:
    """A factor's columns, with a row for each level."""
    return contrast(member.contrast, len(member.variable.levels or ())).toarray()


def _of_marginal_means(design: Design, tested: Sequence[Coded]) -> Floats:
    """That each level of the term's factors is like the first, on average over the other factors' levels."""

    def compared(member: Coded) -> Floats:
        each = np.eye(len(member.variable.levels or member.suffixes))
        return each if len(member.suffixes) == len(each) else each[1:] - each[0]

    comparisons = {member.variable.label: compared(member) for member in tested}
    axes = {label: axis for axis, label in enumerate(comparisons)}
    shape = [len(rows) for rows in comparisons.values()]
    weights = np.zeros((*shape, design.width))
    columns = [design.columns([term]) for term in design.terms.terms]
    for term, places in zip(((), *design.coded), (design.columns([], intercept=True), *columns), strict=True):
        if _numeric(term) != _numeric(tested) or not len(places):
            continue
        # An axis for each of the tested variables, and a last one for the term's columns.
        product, absent = np.ones((*shape, 1)), dict(comparisons)
        for member in term:
            coding = np.eye(len(member.suffixes)) if member.variable.levels is None else _coding(member)
            rows = absent.pop(label := member.variable.label, None)
            factor = coding.mean(axis=0) if rows is None else _along(rows @ coding, axes[label], len(shape))
            product = (factor[..., :, None] * product[..., None, :]).reshape(*shape, -1)
        sums = (_along(rows.sum(axis=1)[:, None], axes[label], len(shape)) for label, rows in absent.items())
        weights[..., places] = reduce(np.multiply, sums, product)
    weights = weights.reshape(-1, design.width)
    return weights[_independent(weights.T, np.ones(len(weights)))]


def _along(rows: Floats, axis: int, count: int) -> Floats:
    return np.expand_dims(rows, [other for other in range(count) if other != axis])


def of_terms(fit: ParametricFit, kind: int) -> list[Floats]:
    """For tests of type 1, 2 or 3. The last needs a model with no aliased column."""
    design = fit.model.design
    terms = design.terms.terms
    if kind == 3:
        return [_of_marginal_means(design, term) for term in design.coded]
    if kind == 1:
        return [after(fit, term, terms[:place]) for place, term in enumerate(terms)]
    bases = {label for label, one in design.variables.items() if one.curve or len(one.suffixes) > 1}
    numeric = {term: _numeric(coded) - bases for term, coded in zip(terms, design.coded, strict=True)}

    def of_type_2(term: Term) -> Floats:
        # As in lmerTest, an interaction contains a term only if it adds nothing but factors and bases.
        relatives = [other for other in terms if contains(other, term) and numeric[other] == numeric[term]]
        rest = [other for other in terms if other != term and other not in relatives]
        return after(fit, term, rest) if relatives else last(fit, term)

    return list(map(of_type_2, terms))
