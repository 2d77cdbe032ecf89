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
    """`design` with more columns after its own, for each other way in which a term may come to be coded.

    That cannot happen in a model with an intercept, as long as each term comes with its margins.
    """
    terms = design.terms
    members = [frozenset(term) for term in terms.terms]
    present, starting = {frozenset(), *members}, set(map(frozenset, start.terms))

    def codings(member: Coded, own: frozenset[str]) -> list[Coded]:
        if not member.contrast or own in terms.pins:
            return [member]
        rest = own - {member.variable.label}
        comes_with_rest = rest in present and (not rest or own not in starting or rest in starting)
        never_meets_rest = bool(rest) and not any(
            rest <= other != own and len(other) <= len(own) for other in members
        )
        if never_meets_rest or (comes_with_rest and terms.intercept):
            return [member]
        return [
            Coded(member.variable, kind) for kind in ("dummy", contrast_of(member.variable, design.contrasts))
        ]

    extra = [
        coding
        for term, own in zip(design.coded, members, strict=True)
        for coding in product(*(codings(member, own) for member in term))
        if coding != term
    ]
    if not extra:
        return design
    with already_warned():  # The names repeat, but nobody sees them.
        return assemble(terms, design.variables, design.contrasts, [*design.coded, *extra], MAX_COLUMNS)


def pinned_terms(design: Design, columns: Ints) -> Terms:
    """The terms whose model has just these of the design's columns, besides any intercept."""
    places = np.searchsorted(design.bounds, columns, side="right") - 1
    chosen = sorted(set(places.tolist()) - {-1})
    terms = design.terms.with_terms(design.terms.terms[place] for place in chosen)
    pins = {}
    for place, natural in zip(chosen, code_terms(terms, design.variables, design.contrasts), strict=True):
        coded, picks = design.coded[place], columns[places == place] - design.bounds[place]
        every = name_parts(coded)
        if coded != natural or len(picks) < len(every):
            codings = {member.variable.label: member.contrast for member in coded}
            pins[frozenset(codings)] = Pin(codings, frozenset(frozenset(every[pick]) for pick in picks))
    return replace(terms, pins=pins)


def only_columns(design: Design, columns: Ints) -> Design:
    """A design for fitting alone, whose terms no longer describe it."""
    places = np.searchsorted(design.bounds, columns, side="right") - 1
    chosen = sorted(set(places.tolist()) - {-1})
    own = [columns[places == place] - design.bounds[place] for place in chosen]
    intercept = bool((places < 0).any())
    return replace(
        design,
        terms=replace(design.terms, intercept=intercept),
        coded=tuple(design.coded[place] for place in chosen),
        names=tuple(design.names[column] for column in columns),
        bounds=tuple(accumulate(map(len, own), initial=int(intercept))),
        picks={
            k: design.picks[place][own[k]] if place in design.picks else own[k]
            for k, place in enumerate(chosen)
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
