"""What a formula's operators mean, by Wilkinson and Rogers's (1973) algebra.

While it is worked out, a term is a bit mask over the variables in order of first appearance, which is also
their order within a label.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from operator import or_

from betahat.errors import FormulaError
from betahat.formula.syntax import (
    DOT,
    Call,
    Expression,
    Keyword,
    Name,
    Number,
    Sum,
    Text,
    call,
    deparse,
)
from betahat.formula.terms import Term

MAX_TERMS = 50_000
# The limit on the terms made while expanding, repeats included, so that no formula takes long.
_MOST_WORK = 10_000_000
# Longer bit masks are slower: a term counts once more for each so many variables.
_VARIABLES_FOR_A_STEP = 2_000


class Expansion:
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


def members(mask: int, variables: Sequence[str]) -> Term:
    found = []
    while mask:
        lowest = mask & -mask
        found.append(variables[lowest.bit_length() - 1])
        mask ^= lowest
    return tuple(found)
