"""The columns that a model's terms stand for: their coding, order and names, as in R."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, count, product
from math import prod
from typing import NamedTuple

import numpy as np

from betahat.design.contrasts import Contrast, suffixes
from betahat.design.expressions.learners import Contrasted
from betahat.design.expressions.plan import Learned
from betahat.design.variables import Variable, Variables
from betahat.errors import BetahatError, listing, warn
from betahat.formula.terms import Term, Terms, label
from betahat.support.arrays import Ints, Mask
from betahat.support.lazy import cached_property

INTERCEPT = "(Intercept)"
# A fit holds several square matrices of this size, at 0.8 GB each.
MAX_COLUMNS = 10_000


class Coded(NamedTuple):
    """A variable as one term uses it. `contrast` is "" unless it is a factor."""

    variable: Variable
    contrast: Contrast

    @property
    def suffixes(self) -> tuple[str, ...]:
        levels = self.variable.levels
        return self.variable.suffixes if levels is None else suffixes(self.contrast, levels)


@dataclass(frozen=True, eq=False)
class Design:
    """The model matrix's columns: how each term is coded, what they are named, and where they lie."""

    terms: Terms
    variables: Variables
    contrasts: Mapping[str, Contrast]
    coded: tuple[tuple[Coded, ...], ...]
    names: tuple[str, ...]
    # Term k has the columns from bounds[k] up to bounds[k + 1].
    bounds: tuple[int, ...]
    # For each term that is only partly in the model (see `Pin`), by its place: the columns that are.
    picks: Mapping[int, Ints]

    @property
    def width(self) -> int:
        return len(self.names)

    @cached_property
    def _places(self) -> dict[frozenset[str], int]:
        return {frozenset(term): place for place, term in enumerate(self.terms.terms)}

    @cached_property
    def term_columns(self) -> dict[str, Sequence[int]]:
        """The columns of each term by its label, and the intercept's."""
        intercept: dict[str, Sequence[int]] = {INTERCEPT: range(1)} if self.terms.intercept else {}
        return intercept | dict(zip(self.terms.labels, map(range, self.bounds, self.bounds[1:]), strict=True))

    @property
    def notes(self) -> list[str]:
        """What a summary must say of the columns."""
        labels = [label(term) for term in self.terms.terms if frozenset(term) in self.terms.pins]
        return [f"Of {listing(labels)}, the model has only the columns shown."] if labels else []

    def named(self, columns: Mask) -> list[str]:
        return list(compress(self.names, columns))

    def columns(self, terms: Iterable[Term], *, intercept: bool = False) -> Ints:
        """The columns of `terms`, in that order, after the intercept's if it is wanted."""
        places = (self._places[frozenset(term)] for term in terms)
        chosen = [column for place in places for column in range(*self.bounds[place : place + 2])]
        return np.array([0] * (intercept and self.terms.intercept) + chosen, dtype=np.intp)


def contrast_of(factor: Variable, contrasts: Mapping[str, Contrast]) -> Contrast:
    default: Contrast = "poly" if factor.ordered else "treatment"
    if isinstance(factor.plan, Learned) and isinstance(factor.plan.transform, Contrasted):
        default = factor.plan.transform.contrast
    return contrasts.get(factor.label, default)


def code_terms(
    terms: Terms, variables: Variables, contrasts: Mapping[str, Contrast]
) -> list[tuple[Coded, ...]]:
    """A factor takes contrasts where an earlier term holds the rest of its term, else all its levels.

    That is Chambers and Hastie's (1992) rule. Without an intercept, the first factor that would take
    contrasts stands in for it.
    """
    earlier: set[frozenset[str]] = {frozenset()}
    needs_intercept = not terms.intercept
    coded = []
    for term in terms.terms:
        members, row = frozenset(term), []
        for variable in (variables[name] for name in term):
            kind: Contrast = ""
            if variable.levels is not None:
                rest = members - {variable.label}
                kind = "dummy"
                if rest in earlier or any(rest <= other for other in earlier):
                    kind = "dummy" if needs_intercept else contrast_of(variable, contrasts)
                if members in terms.pins:
                    kind = terms.pins[members].codings.get(variable.label, kind)
                needs_intercept = False
            row.append(Coded(variable, kind))
        earlier.add(members)
        coded.append(tuple(row))
    return coded


def _unique(names: list[str]) -> list[str]:
    """Coefficients are looked up by name, so a repeated name gets a suffix."""
    taken = set(names)
    if len(taken) == len(names):
        return names
    repeated = [name for name, times in Counter(names).items() if times > 1]
    warn(f"More than one column is named {listing(repeated)}; the later ones end in .1, .2 and so on.")
    suffixes: dict[str, Iterator[int]] = {}
    for place, name in enumerate(names):
        if name in suffixes:
            names[place] = next(new for k in suffixes[name] if (new := f"{name}.{k}") not in taken)
            taken.add(names[place])
        suffixes.setdefault(name, count(1))
    return names


def _lone_factor(term: Sequence[Coded]) -> str:
    """The label of a term that is one factor, without any `factor()` around it."""
    label = term[0].variable.label if len(term) == 1 and term[0].variable.levels is not None else ""
    return re.sub(r"^(?:as\.)?factor\(([^,()]+)\)$", r"\1", label)


def assemble(
    terms: Terms,
    variables: Variables,
    contrasts: Mapping[str, Contrast],
    coded: Sequence[tuple[Coded, ...]],
    most_columns: int,
) -> Design:
    endings = [[member.suffixes for member in term] for term in coded]
    widths = [prod(map(len, term)) for term in endings]
    if (total := terms.intercept + sum(widths)) > most_columns:
        widest = ":".join(member.variable.label for member in coded[widths.index(max(widths))])
        raise BetahatError(
            f"The model is too wide for memory: it has {total:,} columns, and the limit is {most_columns:,}. "
            + (f"The widest term is {widest}, with {max(widths):,}. " if max(widths) > 1 else "")
            + "Drop terms, or merge levels."
            + (
                f" In lm and glm, a factor of any size can be absorbed instead, as in y ~ x | {factor}."
                if (factor := _lone_factor(coded[widths.index(max(widths))]))
                else ""
            )
        )
    names, bounds, picks = [INTERCEPT] * terms.intercept, [int(terms.intercept)], {}
    for place, term in enumerate(coded):
        if len(term) == 1 and not terms.pins:  # A quick way, for a factor with thousands of levels.
            names += map(term[0].variable.stem.__add__, term[0].suffixes)
            bounds.append(len(names))
            continue
        columns = name_parts(term)
        if terms.pins and (pin := terms.pins.get(frozenset(name for name, _ in columns[0]))):
            picks[place] = np.flatnonzero([frozenset(column) in pin.columns for column in columns])
            if len(picks[place]) < len(pin.columns):
                raise BetahatError(
                    f"This data lacks a level of {label(terms.terms[place])} that the model uses."
                )
            columns = [columns[pick] for pick in picks[place]]
        names += [":".join(map("".join, column)) for column in columns]
        bounds.append(len(names))
    used = {name: variables[name] for name in (*terms.variables, *terms.offsets, *terms.side_variables)}
    used |= {one.label: one for variable in used.values() for one in variable.inputs}
    return Design(terms, used, contrasts, tuple(coded), tuple(_unique(names)), tuple(bounds), picks)


def name_parts(term: Sequence[Coded]) -> list[tuple[tuple[str, str], ...]]:
    """Each column's pairs of variable and suffix. The first variable varies fastest."""
    pairs = [[(member.variable.label, suffix) for suffix in member.suffixes] for member in reversed(term)]
    return [column[::-1] for column in product(*pairs)]


def make_design(
    terms: Terms, variables: Variables, contrasts: Mapping[str, Contrast], most_columns: int = MAX_COLUMNS
) -> Design:
    return assemble(terms, variables, contrasts, code_terms(terms, variables, contrasts), most_columns)
