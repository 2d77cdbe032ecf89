"""From a formula's text to its terms, with any absorbed effects, instruments and random effects."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeAlias

from betahat.errors import FormulaError, warn
from betahat.formula.algebra import Expansion, members
from betahat.formula.bars import PARTS, Sides, crossings_in
from betahat.formula.parser import parse_formula, require_text
from betahat.formula.syntax import (
    DOT,
    Call,
    Expression,
    Number,
    Sum,
    call,
    deparse,
    names_in,
    substitute,
    walk,
)
from betahat.formula.terms import RandomTerm, Terms, label

_Expanded: TypeAlias = tuple[Terms, list[str]]


def _after_warnings(terms: Terms, warnings: list[str]) -> Terms:
    for message in warnings:
        warn(message)
    return terms


def _is_random(node: Expression) -> bool:
    return isinstance(node, Call) and node.function == "("


def names_random_effects(node: Expression) -> bool:
    """Whether a right side has a term such as (1 | g). It needs no data."""
    match node:
        case Call("(", (Call("|" | "||"),)):
            return True
        case Call("(", parts) | Sum(parts):
            return any(map(names_random_effects, parts))
    return False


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


def _expand(response: Expression | None, sides: Sides, columns: Sequence[str]) -> _Expanded:
    if sides.absorbed is None and sides.instrumented is None:
        return _expand_side(response, sides.main, columns)
    named = {name for side in sides[1:] if side for name in names_in(side)}
    terms, warnings = _expand_side(response, sides.main, [name for name in columns if name not in named])
    crossings = crossings_in(sides.absorbed or Number(0))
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
    expansion = Expansion([name for name in columns if name not in in_response])
    masks = expansion.terms(predictors)
    expressions = expansion.expressions
    variables = list(expressions)
    terms = sorted((members(mask, variables) for mask in masks), key=len)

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
    return _expand(parsed.response, Sides.of(parsed.predictors), columns)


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
    response, sides = old.response, Sides.of(parsed.predictors)
    if parsed.response is not None and old.response is not None:
        response = substitute(parsed.response, DOT, old.response)
    updated: list[Any] = [
        before if side is None else substitute(side, DOT, call("(", before or Number(0)))
        for side, before in zip(sides, old.sides(), strict=True)
    ]
    sides = Sides(sides.main if columns else updated[0], *updated[1:])
    new = require_only(_after_warnings(*_expand(response, sides, columns)), [*allowed, *old.parts])
    present = set(map(frozenset, new.terms))
    return replace(new, pins={term: pin for term, pin in old.pins.items() if term in present})
