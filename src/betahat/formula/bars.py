"""The syntax of fixest's bars: y ~ terms | absorbed | instrumented ~ instruments."""

from typing import NamedTuple

from betahat.errors import FormulaError
from betahat.formula.syntax import (
    Call,
    Expression,
    Keyword,
    Name,
    Number,
    Sum,
    Text,
    deparse,
)

# What a formula may have besides terms and offsets, each with the message for a model that cannot take it.
PARTS = {
    "absorbed": "Only lm and glm take absorbed effects, as in y ~ x | g, and Firth's method does not. "
    "Add the group as a term with + factor(g), or write I(a | b) for a logical or. "
    "A random effect in lmer or glmer needs parentheses, as in y ~ x + (1 | g).",
    "instrumented": "Only lm takes instruments.",
    "random": "A random effect, as in (1 | g), needs lmer or glmer. "
    'In gam, it is s(g, bs = "re"). For a fixed effect of each group, write + factor(g), '
    "or absorb it in lm or glm with y ~ x | g. A logical or is I(a | b).",
}


class Sides(NamedTuple):
    main: Expression
    absorbed: Expression | None = None
    instrumented: Expression | None = None
    instruments: Expression | None = None

    @staticmethod
    def of(node: Expression) -> "Sides":
        match node:
            case Call("~", (Call("|", (rest, instrumented)), instruments)):
                return Sides.of(rest)._replace(instrumented=instrumented, instruments=instruments)
            case Call("|", (main, absorbed)):
                return Sides(main, absorbed)
        return Sides(node)


def crossings_in(node: Expression) -> list[list[Expression]]:
    """The absorbed effects, each with the variables that it crosses."""
    match node:
        case Number(0):
            return []
        case Sum(parts, signs):
            found: dict[frozenset[Expression], list[Expression]] = {}
            for part, sign in zip(parts, signs, strict=True):
                named = {frozenset(one): one for one in crossings_in(part)}
                found = (
                    found | named if sign == "+" else {key: found[key] for key in found if key not in named}
                )
            return list(found.values())
        case Call("(", (inner,)) if not (isinstance(inner, Call) and inner.function in ("|", "||")):
            return crossings_in(inner)
        case Call("^" | ":", (left, right)):
            return [
                list(dict.fromkeys(one + other))
                for one in crossings_in(left)
                for other in crossings_in(right)
            ]
        case Call("[" | "*" | "/" | "(" | "offset") | Number() | Text() | Keyword() | Name("."):
            raise FormulaError(
                f"{deparse(node)} cannot be absorbed. After the bar, name columns of groups, joined by + or "
                "crossed by ^. For a slope in each group, write x:factor(g) before the bar."
            )
    return [[node]]
