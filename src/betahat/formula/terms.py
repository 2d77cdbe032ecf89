"""A formula's terms, in R's order and under R's labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

from betahat.formula.bars import PARTS, Sides
from betahat.formula.syntax import (
    Call,
    Expression,
    Formula,
    Name,
    Number,
    Sum,
    call,
    deparse,
)
from betahat.support.lazy import cached_property

# Operators that need parentheses within a term, because they bind less tightly than the colon.
_LOOSE = ("<", "<=", ">", ">=", "==", "!=", "&", "!", "%%", "%/%")

# The labels of the variables that a term multiplies.
Term: TypeAlias = tuple[str, ...]


def label(term: Term) -> str:
    return ":".join(term)


def contains(larger: Term, smaller: Term) -> bool:
    """Whether `smaller` is marginal to `larger`, as a is to a:b."""
    return len(smaller) < len(larger) and set(smaller) <= set(larger)


class Pin(NamedTuple):
    """A term that a subset search chose from a larger model: its coding there, and the columns chosen."""

    codings: Mapping[str, Any]
    # Each column, as the pairs of variable and suffix in its name.
    columns: frozenset[frozenset[tuple[str, str]]]


class RandomTerm(NamedTuple):
    """As (x | g/h): the columns that vary, and the groupings in which they do."""

    node: Expression
    varying: "Terms"
    groups: tuple[Term, ...]
    is_correlated: bool
    expressions: Mapping[str, Expression]


@dataclass(frozen=True)
class Terms:
    """A formula with its operators and its dot expanded."""

    response: Expression | None
    terms: tuple[Term, ...]
    intercept: bool
    offsets: tuple[str, ...]
    # Every variable that the formula mentions by its label, also those that it subtracts.
    expressions: Mapping[str, Expression]
    pins: Mapping[frozenset[str], Pin] = field(default_factory=dict)
    # As in fixest's y ~ x | absorbed | instrumented ~ instruments. The instrumented are among `terms` too.
    absorbed: tuple[Term, ...] = ()
    instrumented: tuple[Term, ...] = ()
    instruments: tuple[Term, ...] = ()
    random: tuple[RandomTerm, ...] = ()

    @cached_property
    def parts(self) -> list[str]:
        """Those of `PARTS` that it has."""
        return [part for part in PARTS if getattr(self, part)]

    @property
    def has_bars(self) -> bool:
        """Whether it has absorbed effects or instruments."""
        return bool(self.absorbed or self.instrumented)

    @cached_property
    def groupings(self) -> tuple[str, ...]:
        """The variables that name groups."""
        groups = (*self.absorbed, *(group for term in self.random for group in term.groups))
        return tuple(dict.fromkeys(variable for group in groups for variable in group))

    @cached_property
    def side_variables(self) -> tuple[str, ...]:
        """Those that only the `parts` use."""
        terms = (*self.instruments, self.groupings, *(term.varying.variables for term in self.random))
        return tuple(dict.fromkeys(name for term in terms for name in term if name not in self.variables))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(map(label, self.terms))

    @cached_property
    def variables(self) -> tuple[str, ...]:
        used = {variable for term in self.terms for variable in term}
        return tuple(variable for variable in self.expressions if variable in used)

    @cached_property
    def bare_columns(self) -> tuple[str, ...]:
        """The names of the response and the `variables`, if the formula holds nothing else."""
        nodes = [self.response, *self.expressions.values()]
        names = tuple(node.name for node in nodes if isinstance(node, Name))
        return names if len(names) == len(nodes) == len(self.variables) + 1 and not self.parts else ()

    def with_terms(self, terms: Iterable[Term]) -> "Terms":
        return replace(self, terms=tuple(sorted(terms, key=len)))

    def relabelled(self) -> "Terms":
        """The terms as their own formula would label them: variables in order of first appearance."""
        order = dict.fromkeys(variable for term in (*self.terms, self.offsets) for variable in term)
        return merge_terms(
            replace(self, terms=(), expressions={name: self.expressions[name] for name in order}),
            self,
            self.terms,
        )

    def droppable(self) -> list[Term]:
        """The terms that no other term contains."""
        interactions = [term for term in self.terms if len(term) > 1]
        if not interactions:
            return list(self.terms)
        return [term for term in self.terms if not any(contains(other, term) for other in interactions)]

    def addable(self, scope: Iterable[Term]) -> list[Term]:
        """The terms of `scope` that are absent, and contain no other absent term of it."""
        present = set(map(frozenset, self.terms))
        absent = [term for term in scope if frozenset(term) not in present]
        return [term for term in absent if len(term) == 1 or not any(contains(term, t) for t in absent)]

    def right_side(self) -> Expression:
        """Up to any bar."""
        parts: list[Expression] = [
            self._product(term) for term in self.terms if term not in self.instrumented
        ]
        parts += [term.node for term in self.random]
        parts += [self.expressions[offset] for offset in self.offsets]
        if not parts:
            return Number(float(self.intercept))
        signs = ["+"] * len(parts)
        if not self.intercept:
            parts.append(Number(1.0))
            signs.append("-")
        return Sum(tuple(parts), tuple(signs))

    def sides(self) -> Sides:
        def total(terms: Sequence[Term], joint: str = ":") -> Expression | None:
            return (
                Sum(tuple(self._product(term, joint) for term in terms), ("+",) * len(terms))
                if terms
                else None
            )

        return Sides(
            self.right_side(), total(self.absorbed, "^"), total(self.instrumented), total(self.instruments)
        )

    def _product(self, term: Term, joint: str = ":") -> Expression:
        nodes = (self.expressions[variable] for variable in term)
        guarded = (call("(", n) if isinstance(n, Call) and n.function in _LOOSE else n for n in nodes)
        return reduce(lambda left, right: call(joint, left, right), guarded)

    def __str__(self) -> str:
        main, *others = self.sides()
        rest = (f" {mark} {deparse(side)}" for mark, side in zip("||~", others, strict=True) if side)
        return str(Formula(self.response, main)) + "".join(rest)


def merge_terms(base: Terms, other: Terms, added: Iterable[Term]) -> Terms:
    """`base` with some of `other`'s terms after its own."""
    expressions = {**base.expressions, **other.expressions}
    place = {variable: place for place, variable in enumerate(expressions)}
    reordered = (tuple(sorted(term, key=place.__getitem__)) for term in added)
    return replace(base, expressions=expressions).with_terms([*base.terms, *reordered])
