"""The expression tree of a formula, and its text as R would print it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from betahat.errors import FormulaError
from betahat.support.text import r_number

MAX_DEPTH = 100
MAX_SIZE = 1_000_000
# Levels that writing out terms, a dot or a self-starting model may add to those that were typed.
_ADDED_DEPTH = 20


@dataclass(frozen=True, slots=True)
class Name:
    name: str


@dataclass(frozen=True, slots=True)
class Number:
    value: float


@dataclass(frozen=True, slots=True)
class Text:
    value: str


@dataclass(frozen=True, slots=True)
class Keyword:
    """TRUE, FALSE, NA or NULL."""

    word: str


@dataclass(frozen=True, slots=True)
class _Branch:
    """A node with children. It refuses to grow too deep or too large, as repeated substitution could."""

    depth: int = field(init=False, compare=False, repr=False)
    size: int = field(init=False, compare=False, repr=False)

    def _measure(self, parts: tuple["Expression", ...]) -> None:
        depth, size = 1 + bool(parts), 1 + len(parts)
        for part in parts:
            if isinstance(part, _Branch):
                depth, size = max(depth, part.depth + 1), size + part.size - 1
        if depth > MAX_DEPTH + _ADDED_DEPTH or size > MAX_SIZE:
            raise FormulaError(
                f"Written out, the formula is past the limit of {MAX_DEPTH} levels of nesting, "
                f"or of {MAX_SIZE:,} names, values and operators."
            )
        object.__setattr__(self, "depth", depth)
        object.__setattr__(self, "size", size)


@dataclass(frozen=True, slots=True)
class Call(_Branch):
    """A function, an operator or parentheses. `names` holds each argument's name, or ""."""

    function: str
    arguments: tuple["Expression", ...]
    names: tuple[str, ...]

    def __post_init__(self) -> None:
        self._measure(self.arguments)


@dataclass(frozen=True, slots=True)
class Sum(_Branch):
    """A run of + and -, kept flat so that a formula of 10,000 terms is not 10,000 deep."""

    parts: tuple["Expression", ...]
    signs: tuple[str, ...]

    def __post_init__(self) -> None:
        self._measure(self.parts)


Expression: TypeAlias = Name | Number | Text | Keyword | Call | Sum

DOT = Name(".")
# An index that is left out, as the first is in x[, 1].
EMPTY = Keyword("")
KEYWORDS: dict[str, Expression] = {
    "TRUE": Keyword("TRUE"),
    "True": Keyword("TRUE"),
    "FALSE": Keyword("FALSE"),
    "False": Keyword("FALSE"),
    "NA": Keyword("NA"),
    "NULL": Keyword("NULL"),
    "None": Keyword("NULL"),
    "Inf": Number(float("inf")),
}
IDENTIFIER = r"(?:[^\W\d]|\.(?!\d))[\w.]*"

_TIGHT_OPERATORS = frozenset([":", "^", "/", "%%", "%/%"])
_SPACED_OPERATORS = frozenset(["*", "%in%", "<", "<=", ">", ">=", "==", "!=", "&", "|", "||", "~"])
_R_RESERVED = frozenset(["if", "else", "repeat", "while", "function", "for", "next", "break", "in", "NaN"])
_plain_name = re.compile(rf"(?!_){IDENTIFIER}").fullmatch


@dataclass(frozen=True, slots=True)
class Formula:
    response: Expression | None
    predictors: Expression

    def __str__(self) -> str:
        left = "" if self.response is None else deparse(self.response) + " "
        return f"{left}~ {deparse(self.predictors)}"


def call(function: str, *arguments: Expression) -> Call:
    return Call(function, arguments, ("",) * len(arguments))


def children(node: Expression) -> tuple[Expression, ...]:
    return node.arguments if isinstance(node, Call) else node.parts if isinstance(node, Sum) else ()


def walk(node: Expression) -> Iterator[Expression]:
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(children(node))


def names_in(node: Expression) -> list[str]:
    """The names that an expression reads, each once, in order of appearance."""
    return list(dict.fromkeys(part.name for part in walk(node) if isinstance(part, Name)))


def substitute(node: Expression, old: Expression, new: Expression) -> Expression:
    if isinstance(node, Call):
        return Call(node.function, tuple(substitute(part, old, new) for part in node.arguments), node.names)
    if isinstance(node, Sum):
        return Sum(tuple(substitute(part, old, new) for part in node.parts), node.signs)
    return new if node == old else node


def _quoted(text: str, quote: str) -> str:
    for plain, escaped in (("\\", "\\\\"), (quote, "\\" + quote), ("\n", "\\n"), ("\t", "\\t")):
        text = text.replace(plain, escaped)
    return quote + text + quote


def deparse(node: Expression) -> str:
    """The text by which R names an expression. The tree keeps its parentheses, so none are added."""
    match node:
        case Name(name):
            is_plain = _plain_name(name) and name not in KEYWORDS and name not in _R_RESERVED
            return name if is_plain else _quoted(name, "`")
        case Number(value):
            return r_number(value)
        case Text(value):
            return _quoted(value, '"')
        case Keyword(word):
            return word
        case Sum(parts, signs):
            rest = (f" {sign} {deparse(part)}" for sign, part in zip(signs[1:], parts[1:], strict=True))
            return deparse(parts[0]) + "".join(rest)
        case Call("(", (inner,)):
            return f"({deparse(inner)})"
        case Call("[", (indexed, *places)):
            return f"{deparse(indexed)}[{', '.join(map(deparse, places))}]"
        case Call("+" | "-" | "!" as operator, (operand,)):
            return operator + deparse(operand)
        case Call(operator, (left, right)) if operator in _TIGHT_OPERATORS:
            return f"{deparse(left)}{operator}{deparse(right)}"
        case Call(operator, (left, right)) if operator in _SPACED_OPERATORS:
            return f"{deparse(left)} {operator} {deparse(right)}"
    pairs = zip(node.names, map(deparse, node.arguments), strict=True)
    return f"{node.function}({', '.join(f'{name} = {text}' if name else text for name, text in pairs)})"
