"""What a formula's operators mean: its terms, in R's order and under R's labels.

The algebra is Wilkinson and Rogers's (1973). While it is worked out, a term is a bit mask over
the variables in order of first appearance, which is also their order within a label.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from operator import or_
from typing import Any, NamedTuple, TypeAlias

from betahat.errors import FormulaError, warn
from betahat.formula.parser import parse_formula, require_text
from betahat.formula.syntax import (
    DOT,
    Call,
    Expression,
    Formula,
    Keyword,
    Name,
    Number,
    Sum,
    Text,
    call,
    deparse,
    names_in,
    substitute,
)
from betahat.support.lazy import cached_property

MAX_TERMS = 50_000
# The limit on the terms made while expanding, repeats included, so that no formula takes long.
_MOST_WORK = 10_000_000
# Longer bit masks are slower: a term counts once more for each so many variables.
_VARIABLES_FOR_A_STEP = 2_000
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

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(map(label, self.terms))

    @cached_property
    def variables(self) -> tuple[str, ...]:
        used = {variable for term in self.terms for variable in term}
        return tuple(variable for variable in self.expressions if variable in used)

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
        parts: list[Expression] = [self._product(term) for term in self.terms]
        parts += [self.expressions[offset] for offset in self.offsets]
        if not parts:
            return Number(float(self.intercept))
        signs = ["+"] * len(parts)
        if not self.intercept:
            parts.append(Number(1.0))
            signs.append("-")
        return Sum(tuple(parts), tuple(signs))

    def _product(self, term: Term) -> Expression:
        nodes = (self.expressions[variable] for variable in term)
        guarded = (call("(", n) if isinstance(n, Call) and n.function in _LOOSE else n for n in nodes)
        return reduce(lambda left, right: call(":", left, right), guarded)

    def __str__(self) -> str:
        return str(Formula(self.response, self.right_side()))


class _Expansion:
    """Expands the right side of a formula into terms, each a bit mask over the variables."""

    def __init__(self, dot: Sequence[str]) -> None:
        self.expressions: dict[str, Expression] = {}
        self.intercept = True
        self.warnings: list[str] = []
        self._bits: dict[str, int] = {}
        self._dot = dot
        self._subtracting = False
        self._work = 0

    def _spend(self, terms: int) -> None:
        self._work += terms * (1 + len(self._bits) // _VARIABLES_FOR_A_STEP)
        if self._work > _MOST_WORK:
            raise _too_many_terms()

    def terms(self, node: Expression) -> list[int]:
        found = self._terms(node)
        self._spend(len(found))
        return found

    def _terms(self, node: Expression) -> list[int]:
        match node:
            case Name("."):
                return self._distinct(self._variable(Name(name)) for name in self._dot)
            case Name():
                return [self._variable(node)]
            case Sum(parts, signs):
                return self._sum(parts, signs)
            case Number(0 | 1 as value):
                self.intercept = bool(value) != self._subtracting
                return []
            case Number() | Text() | Keyword():
                raise FormulaError(
                    f"{deparse(node)} cannot be a term. Arithmetic goes inside I(), as in I(2 * x), "
                    "and a column's name in `backticks`."
                )
            case Call("(" | "+", (inner,)):
                return self.terms(inner)
            case Call("-", (inner,)):
                return self._sum((inner,), ("-",))
            case Call("^", (base, exponent)):
                return self._power(base, exponent)
            case Call(":" | "*" | "/" | "%in%" as operator, (left, right)):
                return self._combine(operator, self.terms(left), self.terms(right), node)
            case Call("|"):
                raise FormulaError(
                    f"Random and absorbed effects, as in {deparse(node)}, are not supported. "
                    "Add a group with + factor(g), or write I(a | b) for a logical or."
                )
        return [self._variable(node)]

    def _variable(self, node: Expression) -> int:
        text = deparse(node)
        if text not in self._bits:
            self._bits[text] = 1 << len(self._bits)
            self.expressions[text] = node
        return self._bits[text]

    def _sum(self, parts: Sequence[Expression], signs: Sequence[str]) -> list[int]:
        total: dict[int, None] = {}
        for part, sign in zip(parts, signs, strict=True):
            self._subtracting ^= sign == "-"
            terms = self.terms(part)
            self._subtracting ^= sign == "-"
            if sign == "+":
                total.update(dict.fromkeys(terms))
                _limit(total)
            else:
                for term in terms:
                    total.pop(term, None)
        return list(total)

    def _combine(self, operator: str, left: list[int], right: list[int], node: Expression) -> list[int]:
        if operator != "*" and not (left and right):
            raise FormulaError(
                f"Each side of {operator} needs a variable in {deparse(node)}. Arithmetic goes inside I()."
            )
        if operator == "/":
            outer = reduce(or_, left)
            return self._distinct([*left, *(outer | term for term in right)])
        if operator == "%in%":
            outer = reduce(or_, right)
            return self._distinct(term | outer for term in left)
        crossed = self._crossed(left, right)
        return crossed if operator == ":" else self._distinct([*left, *right, *crossed])

    def _power(self, base: Expression, exponent: Expression) -> list[int]:
        if not (isinstance(exponent, Number) and exponent.value.is_integer() and exponent.value >= 1):
            whole = deparse(call("^", base, exponent))
            raise FormulaError(f"^ crosses terms and needs a whole number. For a power write I({whole}).")
        terms = factors = self.terms(base)
        if len(factors) == 1 and base != DOT:
            whole = deparse(call("^", base, exponent))
            self.warnings.append(
                f"{whole} means just {deparse(base)} in a formula. For a power write I({whole})."
            )
        for _ in range(min(int(exponent.value), len(factors)) - 1):
            terms = self._crossed(factors, terms)
        return terms

    def _crossed(self, left: list[int], right: list[int]) -> list[int]:
        self._spend(len(left) * len(right))
        return self._distinct(one | other for one in left for other in right)

    @staticmethod
    def _distinct(terms: Iterable[int]) -> list[int]:
        seen: dict[int, None] = {}
        for term in terms:
            seen[term] = None
            _limit(seen)
        return list(seen)


def _too_many_terms() -> FormulaError:
    return FormulaError(
        f"The formula expands past the limit of {MAX_TERMS:,} terms, or makes the same ones too often. "
        "Cross fewer variables, or lower the power."
    )


def _limit(terms: Collection[int]) -> None:
    if len(terms) > MAX_TERMS:
        raise _too_many_terms()


def _members(mask: int, variables: Sequence[str]) -> Term:
    members = []
    while mask:
        lowest = mask & -mask
        members.append(variables[lowest.bit_length() - 1])
        mask ^= lowest
    return tuple(members)


_Expanded: TypeAlias = tuple[Terms, list[str]]


def _after_warnings(terms: Terms, warnings: list[str]) -> Terms:
    for message in warnings:
        warn(message)
    return terms


def _expand(response: Expression | None, predictors: Expression, columns: Sequence[str]) -> _Expanded:
    in_response = () if response is None else names_in(response)
    expansion = _Expansion([name for name in columns if name not in in_response])
    masks = expansion.terms(predictors)
    expressions = expansion.expressions
    variables = list(expressions)
    terms = sorted((_members(mask, variables) for mask in masks), key=len)

    offsets = [
        text for text, node in expressions.items() if isinstance(node, Call) and node.function == "offset"
    ]
    for term in terms if offsets else ():
        if len(term) > 1 and any(variable in offsets for variable in term):
            raise FormulaError(f"An offset cannot be part of an interaction, as it is in {label(term)}.")
    offsets = [offset for offset in offsets if (offset,) in terms]
    left_out = {(offset,) for offset in offsets}
    if response is not None and (as_term := (deparse(response),)) in terms:
        expansion.warnings.append(
            f"The response {label(as_term)} is also on the right of the formula, and is left out there."
        )
        left_out.add(as_term)
    kept = tuple(term for term in terms if term not in left_out)
    found = Terms(response, kept, expansion.intercept, tuple(offsets), expressions)
    found.right_side()  # Terms that cannot be written out are refused now, and not in a summary.
    return found, expansion.warnings


@lru_cache(maxsize=64)
def _read(formula: str, columns: tuple[str, ...]) -> _Expanded:
    parsed = parse_formula(formula)
    return _expand(parsed.response, parsed.predictors, columns)


def read_terms(formula: str, columns: tuple[str, ...]) -> Terms:
    """Expand a formula, in which a dot stands for the `columns` that the response does not use."""
    return _after_warnings(*_read(require_text(formula), columns))


def update_terms(old: Terms, formula: str, columns: Sequence[str] = ()) -> Terms:
    """Expand a formula in which a dot is the same side of `old` or, on the right, any `columns`."""
    parsed = parse_formula(formula)
    response = old.response
    if parsed.response is not None and old.response is not None:
        response = substitute(parsed.response, DOT, old.response)
    predictors = (
        parsed.predictors if columns else substitute(parsed.predictors, DOT, call("(", old.right_side()))
    )
    new = _after_warnings(*_expand(response, predictors, columns))
    present = set(map(frozenset, new.terms))
    return replace(new, pins={term: pin for term, pin in old.pins.items() if term in present})


def merge_terms(base: Terms, other: Terms, added: Iterable[Term]) -> Terms:
    """`base` with some of `other`'s terms after its own."""
    expressions = {**base.expressions, **other.expressions}
    place = {variable: place for place, variable in enumerate(expressions)}
    reordered = (tuple(sorted(term, key=place.__getitem__)) for term in added)
    return replace(base, expressions=expressions).with_terms([*base.terms, *reordered])
