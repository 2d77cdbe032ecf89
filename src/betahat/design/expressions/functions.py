"""The functions that a formula may call: their names, and how arguments are matched to them."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from betahat.design.expressions.learners import (
    LEARNERS,
    SUMMARIES,
)
from betahat.design.expressions.rowwise import OF_CONSTANTS, ROWWISE
from betahat.errors import FormulaError, listing
from betahat.formula.syntax import (
    Call,
    Expression,
    Keyword,
    deparse,
)

_PREFIXES = ("np.", "numpy.", "bh.", "splines::", "stats::", "base::")
_SPELLINGS = {
    "format.Date": "format",
    "as.ordered": "ordered",
    "as.double": "as.numeric",
    "ceil": "ceiling",
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
    "arcsinh": "asinh",
    "minimum": "pmin",
    "maximum": "pmax",
    "where": "ifelse",
    "power": "^",
    "isnan": "is.na",
}
# The arguments of the functions that `Learner` works out itself, as some of them are words and not values.
FORMS: dict[str, Callable[..., None]] = {
    "C": lambda object, contr=None, how_many=None, *, base=None, levels=None: None,
    "reorder": lambda x, by, fun=None, *, na_rm=None, order=None, decreasing=None: None,
    "polym": lambda x, *others, degree=None, raw=None: None,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {**ROWWISE, **OF_CONSTANTS, **SUMMARIES, **LEARNERS, **FORMS}


def builtin_name(function: str) -> str:
    for prefix in _PREFIXES:
        function = function.removeprefix(prefix)
    return _SPELLINGS.get(function, function)


@cache
def _signature(function: str) -> inspect.Signature:
    signature = inspect.signature(FUNCTIONS[function])
    parameters = [p for p in signature.parameters.values() if p.name[0] != "_"]
    return signature.replace(parameters=parameters)


def is_builtin(function: str) -> bool:
    return builtin_name(function) in ("cbind", *FUNCTIONS)


def match_arguments(function: str, node: Call) -> list[tuple[str, Expression]]:
    """Pair arguments with parameters as R does: by name or its unique start, then by position."""
    parameters = _signature(function).parameters
    spelt = {name.rstrip("_"): name for name, p in parameters.items() if p.kind != p.VAR_POSITIONAL}
    named: dict[str, Expression] = {}
    for given, argument in zip(node.names, node.arguments, strict=True):
        if given:
            key = "by" if (function, given) == ("reorder", "X") else given.lower().replace(".", "_")
            fits = [key] if key in spelt else [name for name in spelt if name.startswith(key)]
            if len(fits) != 1 or spelt[fits[0]] in named:
                raise FormulaError(
                    f"{given} is not an argument, or is given twice. There are: {listing(spelt)}"
                )
            named[spelt[fits[0]]] = argument
    unnamed = [argument for given, argument in zip(node.names, node.arguments, strict=True) if not given]
    matched: list[tuple[str, Expression]] = []
    for name, parameter in parameters.items():
        if parameter.kind == parameter.VAR_POSITIONAL:
            matched, unnamed = [("", argument) for argument in (*(a for _, a in matched), *unnamed)], []
        elif name in named:
            matched.append((name, named[name]))
        elif unnamed and parameter.kind != parameter.KEYWORD_ONLY:
            matched.append((name, unnamed.pop(0)))
        elif parameter.default is parameter.empty:
            raise FormulaError(f"the argument {name.rstrip('_')} is missing")
    if unnamed:
        raise FormulaError(f"the argument {deparse(unnamed[0])} is one too many")
    optional = {name for name, parameter in parameters.items() if parameter.default is None}
    return [(name, value) for name, value in matched if name not in optional or value != Keyword("NULL")]
