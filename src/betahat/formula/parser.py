"""Text to expression tree, by precedence climbing with R's table of operators."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, NoReturn

from betahat.errors import FormulaError
from betahat.formula.syntax import (
    EMPTY,
    IDENTIFIER,
    KEYWORDS,
    MAX_DEPTH,
    Call,
    Expression,
    Formula,
    Name,
    Number,
    Sum,
    Text,
    call,
)
from betahat.support.text import printable

MAX_LENGTH = 1_000_000

_TOKEN = re.compile(
    rf"""\s*(?:\#[^\n]*\s*)*(?:
      (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)L?
    | (?P<name>{IDENTIFIER}(?:::{IDENTIFIER})?)
    | (?P<backticked>`(?:[^`\\]|\\.)*`)
    | (?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    | (?P<operator>\*\*|\|\||%in%|%/%|%%|[<>=!]=|[-+*/^:~()\[\],=<>!&|])
    | (?P<end>\Z)
    | (?P<stray>.)
    )""",
    re.VERBOSE | re.DOTALL,
)
_SURROGATE = re.compile(r"[\ud800-\udfff]")

_SUM, _POWER, _COMPARISON = 5, 10, 4
_INFIX = {
    "|": 1,
    "||": 1,
    "&": 2,
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], _COMPARISON),
    **dict.fromkeys("+-", _SUM),
    **dict.fromkeys("*/", 6),
    **dict.fromkeys(["%in%", "%%", "%/%"], 7),
    ":": 8,
    "^": _POWER,
}
_PREFIX = {"!": 3, "+": 9, "-": 9}
_ADVICE = {
    "$": "Write the column's name alone; the table is the data argument",
    "%": "The operators with % are %in%, %% and %/%",
    **dict.fromkeys("\"'`", "This quote is never closed"),
}


class _Token(NamedTuple):
    kind: str
    text: str
    place: int


def _tokens(source: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(source):
        kind = str(match.lastgroup)
        text = match[kind]
        if kind == "operator":
            kind = text = "^" if text == "**" else text
        yield _Token(kind, text, match.start(str(match.lastgroup)))
        if kind == "stray":  # Parsing ends here, and each further open quote would be read to the end.
            return


def _unquote(text: str) -> str:
    return re.sub(r"\\(.)", lambda m: {"n": "\n", "t": "\t"}.get(m[1], m[1]), text[1:-1], flags=re.DOTALL)


class _Parser:
    def __init__(self, source: str) -> None:
        if len(source) > MAX_LENGTH:
            raise FormulaError(
                f"A formula may have {MAX_LENGTH:,} characters at most. Use . for all columns."
            )
        self._source = source
        self._tokens = list(_tokens(source))
        self._position = 0
        self._nesting = 0
        if broken := _SURROGATE.search(source):
            self._fail("This is not a Unicode character", _Token("stray", broken[0], broken.start()))

    @property
    def _next(self) -> _Token:
        return self._tokens[self._position]

    def _take(self) -> _Token:
        self._position += 1
        return self._tokens[self._position - 1]

    def _accept(self, kind: str) -> bool:
        found = self._next.kind == kind
        self._position += found
        return found

    def _fail(self, problem: str, token: _Token) -> NoReturn:
        start = max(token.place - 60, 0)
        before, after = (
            printable(re.sub(r"\s", " ", part))
            for part in (self._source[start : token.place], self._source[token.place : token.place + 30])
        )
        raise FormulaError(
            f"{problem}, at character {token.place + 1} of the formula:\n"
            f"  {before}{after}\n  {' ' * len(before)}^"
        )

    def _unexpected(self, wanted: str) -> NoReturn:
        token = self._next
        if token.text in _ADVICE:
            self._fail(_ADVICE[token.text], token)
        found = "the end" if token.kind == "end" else repr(token.text)
        follows_value = self._position and self._tokens[self._position - 1].kind in ("name", "number")
        hint = " (a name with spaces goes in `backticks`)" if follows_value and token.kind == "name" else ""
        self._fail(f"Expected {wanted} but found {found}{hint}", token)

    def _expect(self, kind: str, wanted: str) -> None:
        if not self._accept(kind):
            self._unexpected(wanted)

    def formula(self) -> Formula:
        response = None if self._next.kind == "~" else self._above(0)
        self._expect("~", "~, as in y ~ x,")
        right = self._above(0)
        if isinstance(right, Call) and right.function == "|" and self._accept("~"):  # Instruments follow.
            return Formula(response, call("~", right, self.expression()))
        self._expect("end", "an operator")
        return Formula(response, right)

    def expression(self) -> Expression:
        node = self._above(0)
        self._expect("end", "an operator")
        return node

    def _shallow(self, node: Expression, start: _Token) -> Expression:
        self._limit_depth(node.depth if isinstance(node, Call | Sum) else 1, start)
        return node

    def _limit_depth(self, depth: int, token: _Token) -> None:
        if depth > MAX_DEPTH:
            self._fail(f"The formula is nested past the limit of {MAX_DEPTH} levels", token)

    def _above(self, precedence: int) -> Expression:
        """An expression whose operators all bind more tightly than `precedence`."""
        self._nesting += 1
        start = self._next
        self._limit_depth(self._nesting, start)
        node = self._shallow(self._operand(), start)
        while self._accept("["):
            node = self._shallow(self._indexed(node), start)
        while (binding := _INFIX.get(self._next.kind, 0)) > precedence:
            if binding == _SUM:
                node = self._shallow(self._sum(node), start)
                continue
            operator = self._take().kind
            node = self._shallow(call(operator, node, self._above(binding - (binding == _POWER))), start)
            if binding == _COMPARISON == _INFIX.get(self._next.kind):
                self._fail("Comparisons cannot be chained; join them with &", self._next)
        self._nesting -= 1
        return node

    def _sum(self, first: Expression) -> Sum:
        parts, signs = [first], ["+"]
        while self._next.kind in ("+", "-"):
            signs.append(self._take().kind)
            parts.append(self._above(_SUM))
        return Sum(tuple(parts), tuple(signs))

    def _operand(self) -> Expression:
        kind, text, _ = self._next
        if kind not in ("name", "number", "backticked", "text", "(", "[", *_PREFIX):
            self._unexpected("a name or a value")
        self._take()
        if kind == "name":
            return self._call(text, ")") if self._accept("(") else KEYWORDS.get(text) or Name(text)
        if kind == "number":
            return Number(float(text))
        if kind == "backticked":
            return Name(_unquote(text))
        if kind == "text":
            return Text(_unquote(text))
        if kind == "[":
            return self._call("c", "]")
        if kind == "(":
            inner = self._above(0)
            self._expect(")", "a closing )")
            return call("(", inner)
        return call(kind, self._above(_PREFIX[kind]))

    def _indexed(self, node: Expression) -> Call:
        places: list[Expression] = []
        while not places or self._accept(","):
            places.append(EMPTY if self._next.kind in (",", "]") else self._above(0))
        self._expect("]", "a comma or a closing ]")
        return call("[", node, *places)

    def _call(self, function: str, closer: str) -> Call:
        arguments, names = [], []
        while not self._accept(closer):
            name = ""
            if self._next.kind == "name" and self._tokens[self._position + 1].kind == "=":
                name = self._take().text
                self._take()
            names.append(name)
            arguments.append(self._above(0))
            if self._next.kind != closer:
                self._expect(",", f"a comma or a closing {closer}")
        return Call(function, tuple(arguments), tuple(names))


def require_text(source: str) -> str:
    if not isinstance(source, str):
        raise FormulaError(f'The formula must be a string such as "y ~ x"; got a {type(source).__name__}.')
    return source


def parse_formula(source: str) -> Formula:
    return _Parser(require_text(source)).formula()


@lru_cache(maxsize=256)
def parse_expression(source: str) -> Expression:
    return _Parser(source).expression()
