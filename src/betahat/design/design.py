"""The columns that a model's terms stand for: their coding, order and names, as in R."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, compress, product
from math import prod
from typing import NamedTuple

import numpy as np

from betahat.arrays import Ints, Mask
from betahat.design.contrasts import suffixes
from betahat.design.variables import Variable, Variables
from betahat.errors import BetahatError, listing, warn
from betahat.formula.terms import Term, Terms, label

INTERCEPT = "(Intercept)"
# A fit holds several square matrices of this size, at 0.8 GB each.
MAX_COLUMNS = 10_000


class Coded(NamedTuple):
    """A variable as one term uses it. `contrast` is "" unless it is a factor."""

    variable: Variable
    contrast: str

    @property
    def suffixes(self) -> tuple[str, ...]:
        levels = self.variable.levels
        return self.variable.suffixes if levels is None else suffixes(self.contrast, levels)


@dataclass(frozen=True, eq=False)
class Design:
    terms: Terms
    variables: Variables
    contrasts: Mapping[str, str]
    coded: tuple[tuple[Coded, ...], ...]
    names: tuple[str, ...]
    # Term k has the columns from bounds[k] up to bounds[k + 1].
    bounds: tuple[int, ...]

    @property
    def width(self) -> int:
        return len(self.names)

    @cached_property
    def _places(self) -> dict[frozenset[str], int]:
        return {frozenset(term): place for place, term in enumerate(self.terms.terms)}

    def named(self, columns: Mask) -> list[str]:
        return list(compress(self.names, columns))

    def columns(self, terms: Iterable[Term], *, intercept: bool = False) -> Ints:
        """The columns of `terms`, in that order, after the intercept's if it is wanted."""
        places = (self._places[frozenset(term)] for term in terms)
        chosen = [column for place in places for column in range(*self.bounds[place : place + 2])]
        return np.array([0] * (intercept and self.terms.intercept) + chosen, dtype=np.intp)


def _code(terms: Terms, variables: Variables, contrasts: Mapping[str, str]) -> list[tuple[Coded, ...]]:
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
            kind = ""
            if variable.levels is not None:
                rest = members - {variable.label}
                kind = "dummy"
                if rest in earlier or any(rest <= other for other in earlier):
                    default = "poly" if variable.ordered else "treatment"
                    kind = "dummy" if needs_intercept else contrasts.get(variable.label, default)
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
    seen: set[str] = set()
    for place, name in enumerate(names):
        if name in seen:
            names[place] = next(new for k in range(1, len(names) + 1) if (new := f"{name}.{k}") not in taken)
            taken.add(names[place])
        seen.add(name)
    return names


def make_design(
    terms: Terms, variables: Variables, contrasts: Mapping[str, str], most_columns: int = MAX_COLUMNS
) -> Design:
    coded = _code(terms, variables, contrasts)
    endings = [[member.suffixes for member in term] for term in coded]
    widths = [prod(map(len, term)) for term in endings]
    bounds = tuple(accumulate(widths, initial=int(terms.intercept)))
    if bounds[-1] > most_columns:
        width, widest = max(zip(widths, terms.terms, strict=True))
        raise BetahatError(
            f"The model is too wide for memory: it has {bounds[-1]:,} columns, "
            f"and the limit is {most_columns:,}. "
            f"The widest term is {label(widest)}, with {width:,}. Drop terms, or merge levels."
        )
    names = [INTERCEPT] * terms.intercept
    for term, ending in zip(terms.terms, endings, strict=True):
        pieces = [[name + suffix for suffix in own] for name, own in zip(term, ending, strict=True)]
        # The first variable varies fastest.
        names += (":".join(reversed(parts)) for parts in product(*reversed(pieces)))
    used = {name: variables[name] for name in (*terms.variables, *terms.offsets)}
    return Design(terms, used, contrasts, tuple(coded), tuple(_unique(names)), bounds)
