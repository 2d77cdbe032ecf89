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
    walk,
)
from betahat.support.lazy import cached_property

MAX_TERMS = 50_000
# The limit on the terms made while expanding, repeats included, so that no formula takes long.
_MOST_WORK = 10_000_000
# Longer bit masks are slower: a term counts once more for each so many variables.
_VARIABLES_FOR_A_STEP = 2_000
# Operators that need parentheses within a term, because they bind less tightly than the colon.
_LOOSE = ("<", "<=", ">", ">=", "==", "!=", "&", "!", "%%", "%/%")

# What a formula may have besides terms and offsets, each with the message for a model that cannot take it.
PARTS = {
    "absorbed": "Only lm and glm take absorbed effects, as in y ~ x | g, and Firth's method does not. "
    "Add the group as a term with + factor(g), or write I(a | b) for a logical or.",
    "instrumented": "Only lm takes instruments.",
    "random": "A random effect, as in (1 | g), needs lmer or glmer. For a fixed effect of each group, write "
    "+ factor(g), or absorb it in lm or glm with y ~ x | g. A logical or is I(a | b).",
}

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

    @property
    def parts(self) -> list[str]:
        """Those of `PARTS` that it has."""
        return [part for part in PARTS if getattr(self, part)]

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

    def sides(self) -> "_Sides":
        def total(terms: Sequence[Term], joint: str = ":") -> Expression | None:
            return (
                Sum(tuple(self._product(term, joint) for term in terms), ("+",) * len(terms))
                if terms
                else None
            )

        return _Sides(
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


class _Sides(NamedTuple):
    main: Expression
    absorbed: Expression | None = None
    instrumented: Expression | None = None
    instruments: Expression | None = None

    @staticmethod
    def of(node: Expression) -> "_Sides":
        match node:
            case Call("~", (Call("|", (rest, instrumented)), instruments)):
                return _Sides.of(rest)._replace(instrumented=instrumented, instruments=instruments)
            case Call("|", (main, absorbed)):
                return _Sides(main, absorbed)
        return _Sides(node)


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
            case Call("(", (Call("|" | "||"),)):
                pass
            case Call("(" | "+", (inner,)):
                return self.terms(inner)
            case Call("-", (inner,)):
                return self._sum((inner,), ("-",))
            case Call("^", (base, exponent)):
                return self._power(base, exponent)
            case Call(":" | "*" | "/" | "%in%" as operator, (left, right)):
                return self._combine(operator, self.terms(left), self.terms(right), node)
            case Call("|" | "||"):
                raise FormulaError(
                    f"{deparse(node)} has a bar too many. Absorbed effects follow one, as in y ~ x | g + h; "
                    "a random effect goes in parentheses, as in (1 | g); and a logical or is I(a | b)."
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


def _is_random(node: Expression) -> bool:
    return isinstance(node, Call) and node.function == "("


def random_term(node: Expression) -> RandomTerm:
    match node:
        case Call("(", (Call("|" | "||" as bar, (left, right)),)):
            varying, groups = (_expand_side(None, side, ())[0] for side in (left, right))
            is_plain = not (varying.random or varying.offsets or groups.random or groups.offsets)
            if is_plain and groups.terms and (varying.terms or varying.intercept):
                expressions = {**varying.expressions, **groups.expressions}
                # lme4 names a nested grouping from the inside out.
                is_nested = any(isinstance(part, Call) and part.function == "/" for part in walk(right))
                names = tuple(term[::-1] if is_nested else term for term in groups.terms)
                return RandomTerm(node, varying, names, bar == "|", expressions)
    raise FormulaError(f"{deparse(node)} is no random effect. Write (1 | g), (x | g) or (1 | g/h).")


def _crossings(node: Expression) -> list[list[Expression]]:
    """The absorbed effects, each with the variables that it crosses."""
    match node:
        case Number(0):
            return []
        case Sum(parts, signs):
            found: dict[frozenset[Expression], list[Expression]] = {}
            for part, sign in zip(parts, signs, strict=True):
                named = {frozenset(one): one for one in _crossings(part)}
                found = (
                    found | named if sign == "+" else {key: found[key] for key in found if key not in named}
                )
            return list(found.values())
        case Call("(", (inner,)) if not (isinstance(inner, Call) and inner.function in ("|", "||")):
            return _crossings(inner)
        case Call("^" | ":", (left, right)):
            return [
                list(dict.fromkeys(one + other)) for one in _crossings(left) for other in _crossings(right)
            ]
        case Call("[" | "*" | "/" | "(" | "offset") | Number() | Text() | Keyword() | Name("."):
            raise FormulaError(
                f"{deparse(node)} cannot be absorbed. After the bar, name columns of groups, joined by + or "
                "crossed by ^. For a slope in each group, write x:factor(g) before the bar."
            )
    return [[node]]


def _expand(response: Expression | None, sides: _Sides, columns: Sequence[str]) -> _Expanded:
    if sides.absorbed is None and sides.instrumented is None:
        return _expand_side(response, sides.main, columns)
    named = {name for side in sides[1:] if side for name in names_in(side)}
    terms, warnings = _expand_side(response, sides.main, [name for name in columns if name not in named])
    crossings = _crossings(sides.absorbed or Number(0))
    terms = replace(
        terms,
        intercept=terms.intercept or bool(crossings),
        absorbed=tuple(tuple(map(deparse, one)) for one in crossings),
        expressions={**terms.expressions, **{deparse(node): node for one in crossings for node in one}},
    )
    if sides.instrumented is None or sides.instruments is None:
        return terms, warnings
    instrumented, instruments = (
        _expand_side(None, side, ())[0] for side in (sides.instrumented, sides.instruments)
    )
    exogenous, inside = (set(map(frozenset, one.terms)) for one in (terms, instrumented))
    if not inside or any(one.offsets or one.random for one in (instrumented, instruments)):
        raise FormulaError("Instruments are written as plain terms, as in y ~ x | price ~ tax + tariff.")
    if twice := [term for term in (*terms.terms, *instruments.terms) if frozenset(term) in inside]:
        raise FormulaError(
            f"{label(twice[0])} is instrumented, so it cannot also be a plain term or an instrument."
        )
    return replace(
        terms,
        terms=instrumented.terms + terms.terms,
        instrumented=instrumented.terms,
        instruments=tuple(term for term in instruments.terms if frozenset(term) not in exogenous),
        expressions={**instrumented.expressions, **terms.expressions, **instruments.expressions},
    ), warnings


def _expand_side(response: Expression | None, predictors: Expression, columns: Sequence[str]) -> _Expanded:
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
    random = []
    for name in [name for name, node in expressions.items() if _is_random(node)]:
        if crossed := [term for term in terms if len(term) > 1 and name in term]:
            raise FormulaError(
                f"A random effect cannot be part of an interaction, as it is in {label(crossed[0])}."
            )
        node = expressions.pop(name)
        if (name,) in terms:
            random.append(random_term(node))
            left_out.add((name,))
            expressions |= random[-1].expressions
    kept = tuple(term for term in terms if term not in left_out)
    found = Terms(response, kept, expansion.intercept, tuple(offsets), expressions, random=tuple(random))
    found.right_side()  # Terms that cannot be written out are refused now, and not in a summary.
    return found, expansion.warnings


@lru_cache(maxsize=64)
def _read(formula: str, columns: tuple[str, ...]) -> _Expanded:
    parsed = parse_formula(formula)
    return _expand(parsed.response, _Sides.of(parsed.predictors), columns)


def require_only(terms: Terms, allowed: Collection[str]) -> Terms:
    for part in terms.parts:
        if part not in allowed:
            raise FormulaError(PARTS[part])
    return terms


def read_terms(formula: str, columns: tuple[str, ...], allowed: Collection[str] = ()) -> Terms:
    """Expand a formula, in which a dot stands for the `columns` that the response does not use."""
    return require_only(_after_warnings(*_read(require_text(formula), columns)), allowed)


def update_terms(
    old: Terms, formula: str, columns: Sequence[str] = (), allowed: Collection[str] = ()
) -> Terms:
    """Expand a formula in which a dot is the same side of `old` or, before any bar, any `columns`.

    A side that it lacks stays as it was.
    """
    parsed = parse_formula(formula)
    response, sides = old.response, _Sides.of(parsed.predictors)
    if parsed.response is not None and old.response is not None:
        response = substitute(parsed.response, DOT, old.response)
    updated: list[Any] = [
        before if side is None else substitute(side, DOT, call("(", before or Number(0)))
        for side, before in zip(sides, old.sides(), strict=True)
    ]
    sides = _Sides(sides.main if columns else updated[0], *updated[1:])
    new = require_only(_after_warnings(*_expand(response, sides, columns)), [*allowed, *old.parts])
    present = set(map(frozenset, new.terms))
    return replace(new, pins={term: pin for term, pin in old.pins.items() if term in present})


def merge_terms(base: Terms, other: Terms, added: Iterable[Term]) -> Terms:
    """`base` with some of `other`'s terms after its own."""
    expressions = {**base.expressions, **other.expressions}
    place = {variable: place for place, variable in enumerate(expressions)}
    reordered = (tuple(sorted(term, key=place.__getitem__)) for term in added)
    return replace(base, expressions=expressions).with_terms([*base.terms, *reordered])
