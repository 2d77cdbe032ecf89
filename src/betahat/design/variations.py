"""Designs made from another: with more of its terms' columns, with fewer, or with a constant."""

from dataclasses import replace
from itertools import accumulate, product

import numpy as np

from betahat.design.design import (
    INTERCEPT,
    MAX_COLUMNS,
    Coded,
    Design,
    assemble,
    code_terms,
    contrast_of,
    name_parts,
)
from betahat.errors import already_warned
from betahat.formula.terms import Pin, Terms
from betahat.support.arrays import Ints


def every_coding(design: Design, start: Terms) -> Design:
    """`design` followed by the columns of every other coding that its terms may get in a stepwise search.

    A factor takes contrasts or all its levels, depending on which other terms are present. With an
    intercept, and each term accompanied by its margins, the coding never changes and nothing is added.
    """
    terms = design.terms
    members = [frozenset(term) for term in terms.terms]
    present, starting = {frozenset(), *members}, set(map(frozenset, start.terms))

    def codings(member: Coded, names: frozenset[str]) -> list[Coded]:
        if not member.contrast or names in terms.pins:
            return [member]
        rest = names - {member.variable.label}
        comes_with_rest = rest in present and (not rest or names not in starting or rest in starting)
        never_meets_rest = bool(rest) and not any(
            rest <= other != names and len(other) <= len(names) for other in members
        )
        if never_meets_rest or (comes_with_rest and terms.intercept):
            return [member]
        return [
            Coded(member.variable, kind) for kind in ("dummy", contrast_of(member.variable, design.contrasts))
        ]

    extra = [
        coding
        for term, names in zip(design.coded, members, strict=True)
        for coding in product(*(codings(member, names) for member in term))
        if coding != term
    ]
    if not extra:
        return design
    with already_warned():  # The names repeat, but nobody sees them.
        return assemble(terms, design.variables, design.contrasts, [*design.coded, *extra], MAX_COLUMNS)


def _by_term(design: Design, columns: Ints) -> dict[int, Ints]:
    """For the place of each term that has some of `columns`, their places within the term."""
    places = np.searchsorted(design.bounds, columns, side="right") - 1
    chosen = sorted(set(places.tolist()) - {-1})
    return {place: columns[places == place] - design.bounds[place] for place in chosen}


def pinned_terms(design: Design, columns: Ints) -> Terms:
    """The terms whose model has just these of the design's columns, besides any intercept."""
    chosen = _by_term(design, columns)
    terms = design.terms.with_terms(design.terms.terms[place] for place in chosen)
    pins = {}
    for place, natural in zip(chosen, code_terms(terms, design.variables, design.contrasts), strict=True):
        coded, picks = design.coded[place], chosen[place]
        every = name_parts(coded)
        if coded != natural or len(picks) < len(every):
            codings = {member.variable.label: member.contrast for member in coded}
            pins[frozenset(codings)] = Pin(codings, frozenset(frozenset(every[pick]) for pick in picks))
    return replace(terms, pins=pins)


def only_columns(design: Design, columns: Ints) -> Design:
    """The design with only these columns. It serves for fitting alone: its terms no longer describe it."""
    chosen, intercept = _by_term(design, columns), bool((columns < design.bounds[0]).any())
    return replace(
        design,
        terms=replace(design.terms, intercept=intercept),
        coded=tuple(design.coded[place] for place in chosen),
        names=tuple(design.names[column] for column in columns),
        bounds=tuple(accumulate(map(len, chosen.values()), initial=int(intercept))),
        picks={
            k: design.picks[place][picks] if place in design.picks else picks
            for k, (place, picks) in enumerate(chosen.items())
        },
    )


def with_constant(design: Design) -> Design:
    """The design with a column of ones first, but coded as it was."""
    if design.terms.intercept:
        return design
    bounds = tuple(bound + 1 for bound in design.bounds)
    return replace(
        design, terms=replace(design.terms, intercept=True), names=(INTERCEPT, *design.names), bounds=bounds
    )


def without_constant(design: Design) -> Design:
    """The inverse of `with_constant`, for a design that had no intercept."""
    bounds = tuple(bound - 1 for bound in design.bounds)
    return replace(
        design, terms=replace(design.terms, intercept=False), names=design.names[1:], bounds=bounds
    )
