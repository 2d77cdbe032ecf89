"""A smooth as the formula writes it: its variables, and its settings with mgcv's defaults."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from betahat.data.table import read_vector
from betahat.design.expressions.learning import Learner
from betahat.design.expressions.plan import Constant
from betahat.design.expressions.values import Value, column, labels
from betahat.errors import FormulaError, blaming, listing, whole_number
from betahat.formula.syntax import Call, Expression, Keyword, Number, Text, deparse
from betahat.formula.terms import Terms, label
from betahat.support.arrays import Floats

BASES = ("tp", "cr", "cc", "ps", "re")
_SETTINGS = {"s": ("k", "bs", "by", "sp", "fx", "m")} | dict.fromkeys(
    ("te", "ti"), ("k", "bs", "by", "sp", "fx", "m", "d")
)
_OTHER_BASES = {
    "ts": 'For shrinkage to nothing, use "tp" with select.',
    "cs": 'For shrinkage to nothing, use "cr" with select.',
    "fs": 'For a curve in each group, write s(x, by = g) + s(g, bs = "re").',
    "cp": 'For a cycle, use "cc".',
}
_OTHER_SETTINGS = {
    "id": " Each smooth chooses its own smoothness. To make several share one, give them the same sp.",
    "df": " The degrees of freedom are chosen, up to k - 1. To fix them at 4, write k = 5, fx = TRUE.",
}


class Written(NamedTuple):
    """A call of s, te or ti."""

    function: str
    arguments: tuple[Expression, ...]
    by: Expression | None
    settings: Mapping[str, Expression]

    @property
    def name(self) -> str:
        """mgcv's label."""
        return f"{self.function}({','.join(map(deparse, self.arguments))})"

    @property
    def inputs(self) -> tuple[Expression, ...]:
        return self.arguments if self.by is None else (*self.arguments, self.by)


class MarginSettings(NamedTuple):
    """One factor of a tensor product, or the whole of s(). None stands for the basis's default."""

    labels: tuple[str, ...]
    basis: str
    size: int | None
    order: int | None
    is_penalised: bool
    # NaN if it is to be chosen.
    lam: float


def _written(node: Expression, env: Mapping[str, Any]) -> Written | None:
    if not isinstance(node, Call) or callable(env.get(node.function)):
        return None
    if (function := node.function.removeprefix("mgcv::")) not in _SETTINGS:
        return None
    arguments = tuple(value for name, value in zip(node.names, node.arguments, strict=True) if not name)
    settings = {name: value for name, value in zip(node.names, node.arguments, strict=True) if name}
    with blaming(deparse(node)):
        if unknown := [name for name in settings if name not in _SETTINGS[function]]:
            advice = _OTHER_SETTINGS.get(unknown[0], "")
            raise FormulaError(
                f"{unknown[0]} is not an argument. There are: {listing(_SETTINGS[function])}.{advice}"[:-1]
            )
        for one in (*arguments, settings.get("by")):
            if isinstance(one, Text):
                raise FormulaError(f"{deparse(one)} is text. Name a variable without quotes")
            if isinstance(one, Number):
                raise FormulaError(f"{deparse(one)} is no variable. Settings go by name, as in s(x, k = 5)")
        if len(settings) + len(arguments) < len(node.names) or len(set(arguments)) < len(arguments):
            raise FormulaError("an argument is given twice")
        if not arguments:
            raise FormulaError("a variable is needed")
    given = {name: value for name, value in settings.items() if value not in (Keyword("NA"), Keyword("NULL"))}
    return Written(function, arguments, given.pop("by", None), given)


def _inner_first(smooths: Mapping[str, Written]) -> list[str]:
    """Of two smooths, the first keeps the columns that they share, so s(x) must come before s(x, z)."""
    order: list[str] = []
    for name, written in smooths.items():
        inner = set(written.arguments)
        outer = (place for place, other in enumerate(order) if inner < set(smooths[other].arguments))
        order.insert(next(outer, len(order)), name)
    return order


def split_smooths(terms: Terms, env: Mapping[str, Any]) -> tuple[Terms, Terms, dict[str, Written]]:
    """The terms with the smooths last, the terms with the smooths' inputs in their place, and the smooths."""
    calls = {name: _written(terms.expressions[name], env) for name in terms.variables}
    smooths = {name: written for name, written in calls.items() if written}
    for term in terms.terms:
        if len(term) > 1 and smooths.keys() & term:
            raise FormulaError(
                f"A smooth cannot be part of an interaction, as it is in {label(term)}. For a curve in each "
                "level of g, write g + s(x, by = g); for a surface, te(x, z)."
            )
    parametric = [term for term in terms.terms if term[0] not in smooths]
    inputs = {deparse(node): node for written in smooths.values() for node in written.inputs}
    plain = replace(
        terms,
        terms=tuple(dict.fromkeys([*parametric, *((name,) for name in inputs)])),
        expressions={name: node for name, node in terms.expressions.items() if name not in smooths} | inputs,
    )
    in_model = {term[0]: smooths[term[0]] for term in terms.terms if term[0] in smooths}
    ordered = (*parametric, *((name,) for name in _inner_first(in_model)))
    return replace(terms, terms=ordered), plain, smooths


def read_margins(written: Written, learner: Learner) -> list[MarginSettings]:
    def value(name: str) -> Value:
        plan, found, _ = learner.learn(written.settings[name], setting=True)
        if not isinstance(plan, Constant):
            raise FormulaError(f"{name} must be a constant, not a column")
        return found

    def for_each(name: str, default: Any) -> list[Any]:
        if name not in written.settings:
            return [default] * len(dimensions)
        given = list(labels(value(name))) if name == "bs" else column(value(name)).tolist()
        if name == "m" and given == [2, 2] and for_each("bs", None) == ["ps"]:
            return [2]  # mgcv's default in full: the orders of the basis and of the penalty.
        if len(given) not in (1, len(dimensions)):
            raise FormulaError(f"{name} takes one value" + ", or one for each margin" * is_tensor)
        return given * (len(dimensions) // len(given))

    names, is_tensor = list(map(deparse, written.arguments)), written.function != "s"
    dimensions = [1] * len(names) if is_tensor else [len(names)]
    if "d" in written.settings:
        dimensions = [whole_number("d", size) for size in column(value("d")).tolist()]
        if sum(dimensions) != len(names):
            raise FormulaError(f"d must add up to the {len(names)} variables")
    ends = np.cumsum(dimensions).tolist()
    margins = []
    for end, dimension, basis, size, order, is_fixed, lam in zip(
        ends,
        dimensions,
        for_each("bs", None),
        for_each("k", -1),
        for_each("m", np.nan),
        for_each("fx", False),
        for_each("sp", -1.0),
        strict=True,
    ):
        basis = _checked_basis(basis or ("cr" if is_tensor else "tp"), dimension, is_tensor)
        default = 5**dimension if is_tensor else None
        if not np.isnan(order) and basis != "tp" and order != 2:
            raise FormulaError('m can be other than 2 only with bs = "tp"')
        if lam == np.inf:
            raise FormulaError("sp must be finite")
        margins.append(
            MarginSettings(
                tuple(names[end - dimension : end]),
                basis,
                default if size == -1 else whole_number("k", size),
                None if np.isnan(order) else whole_number("m", order),
                not is_fixed,
                lam if lam >= 0 else np.nan,
            )
        )
    return margins


def _checked_basis(basis: str, dimension: int, is_tensor: bool) -> str:
    if basis not in BASES:
        advice = f" {_OTHER_BASES[basis][:-1]}" if basis in _OTHER_BASES else ""
        raise FormulaError(
            f"bs must be one of {listing(map(repr, BASES))}; got {basis!r}{'.' * bool(advice)}{advice}"
        )
    if basis == "re" and is_tensor:
        raise FormulaError(f"a random effect cannot be a margin. {_OTHER_BASES['fs'][:-1]}")
    if dimension > 1 and basis not in ("tp", "re"):
        if is_tensor:  # As in mgcv, where "cr" is the default even then.
            return "tp"
        raise FormulaError(f'the basis "{basis}" takes one variable. For several, use te(), or bs = "tp"')
    return basis


def read_knots(given: Any) -> dict[str, Floats]:
    """The argument `knots`: numbers for some variables, by their labels."""
    if not isinstance(given, Mapping | None):
        raise FormulaError('knots must be a dict, as in {"month": [0.5, 12.5]}.')
    knots = {str(name): np.sort(read_vector(values, "knots")) for name, values in (given or {}).items()}
    for name, values in knots.items():
        if not (len(values) > 1 and np.isfinite(values).all() and np.diff(values).all()):
            raise FormulaError(f"The knots of {name} must be two or more different finite numbers.")
    return knots
