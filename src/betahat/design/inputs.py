"""What a model takes from its caller besides the terms: weights, a subset, clusters and times."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from betahat.data.alignment import require_same_order
from betahat.data.columns import Column, read_column
from betahat.data.streams.source import Source
from betahat.data.table import Table, is_single
from betahat.design.expressions.user import Environment
from betahat.design.expressions.values import Value
from betahat.design.frame import each_of
from betahat.errors import (
    BetahatError,
    DataError,
    FormulaError,
    listing,
    setting,
    spelled,
    whole_number,
)
from betahat.formula.parser import parse_expression
from betahat.formula.syntax import Call, Expression, Name, Sum, call, children, deparse, names_in, walk
from betahat.formula.terms import Terms
from betahat.support.arrays import Floats

# The keys of what is evaluated besides the variables. No label starts with a space.
RESPONSE, WEIGHTS, CLUSTER, SUBSET, TIME = " response", " weights", " cluster", " subset", " time"
# The covariance has a term for each subset of the cluster variables.
MAX_CLUSTER_VARIABLES = 6
CLUSTERS = (CLUSTER, *(f"{CLUSTER} {place}" for place in range(2, MAX_CLUSTER_VARIABLES + 1)))
_ARITHMETIC = ("*", "/", "^", "%%", "%/%", ":")


class Serial(NamedTuple):
    """What a HAC covariance takes: the rows' order, and how far apart their errors may be correlated."""

    time: Any
    lag: int | None


def read_serial(vcov: str, lag: int | None, time: Any) -> Serial | None:
    if isinstance(vcov, str) and vcov == "HAC":
        return Serial(time, None if lag is None else whole_number(spelled("lag"), lag, 0))
    if lag is not None or time is not None:
        raise BetahatError(
            f"{spelled('lag')} and {spelled('time')} apply only with {setting('vcov', 'HAC')}."
        )
    return None


@dataclass(frozen=True, eq=False)
class Inputs:
    """All that a model takes from the caller, apart from its terms."""

    table: Table | Source
    env: Environment
    # Each is an expression, or a value for every row of the table.
    weights: str | Column | None = None
    cluster: str | Column | tuple[str | Column, ...] | None = None
    subset: str | Column | None = None
    # Stands in for the formula's response, after `refit`.
    response: Value | None = None
    # The knots given for smooths. It is None unless the model may have smooths.
    knots: Mapping[str, Floats] | None = None
    serial: Serial | None = None

    @property
    def time(self) -> Any:
        return self.serial.time if self.serial else None

    @property
    def is_table_alone(self) -> bool:
        """Whether no argument has a value for each row."""
        given = self.weights, self.cluster, self.subset, self.response, self.serial
        return all(one is None for one in given)

    @property
    def has_independent_units(self) -> bool:
        """Whether the rows, or else the clusters, are taken to be independent of each other."""
        return not (self.serial or isinstance(self.cluster, tuple))

    def require_independent_units(self, what: str) -> None:
        if not self.has_independent_units:
            kept = "over time" if self.serial else "within each of several cluster variables"
            raise BetahatError(
                f"{what} would lose the correlation {kept}, which this fit allows for. "
                "Use the fit's own tests and intervals."
            )

    def require_same_order(self, expressions: Iterable[Expression | Value]) -> None:
        """For the entries of `env` that the expressions read."""
        if self.env:
            names = (
                name for given in expressions if isinstance(given, Expression) for name in names_in(given)
            )
            read = {f"env[{name!r}]": self.env.get(name) for name in names if name not in self.table}
            require_same_order(read, self.table.index)


def per_row(given: Any, name: str) -> str | Column | None:
    """Snapshot an argument such as `weights`: an array, or an expression, which may start with R's ~."""
    if isinstance(given, str):
        return given.lstrip().removeprefix("~").lstrip() if given.lstrip().startswith("~") else given
    return None if given is None else read_column(given, name)


def not_a_mask(label: str) -> DataError:
    return DataError(
        f"The {label} must be true or false for each row. Positions could count from 0 or from 1, so make a "
        "mask of them: np.isin(np.arange(len(data)), positions) counts from 0. A mask uses each row once; to "
        "repeat rows, as a bootstrap does, pass those rows as the data."
    )


def _summands(text: str, table: Table | Source) -> list[str]:
    """The variables of "firm + year" or "firm,year". A column's name, or "year + 1", is one variable."""
    if text in table:
        return [text]
    names = [name.strip() for name in text.split(",")]
    if all(name in table for name in names):
        return names
    node = parse_expression(text)
    if isinstance(node, Sum) and "-" not in node.signs and all(map(names_in, node.parts)):
        return [deparse(part) for part in node.parts]
    return [text]


def _cluster_variables(given: Any, table: Table | Source) -> list[Any]:
    """A list holds several variables, unless it has a label for each row."""
    if isinstance(given, str):
        return _summands(str(per_row(given, "cluster")), table)
    if not isinstance(given, list | tuple) or (isinstance(table, Table) and len(given) == table.height):
        return [] if given is None else [given]
    is_short = 0 < len(given) <= MAX_CLUSTER_VARIABLES
    is_several = given and all(
        is_short or one in table if isinstance(one, str) else hasattr(one, "__len__") for one in given
    )
    return list(given) if is_several else [given]


def read_inputs(
    table: Table | Source,
    env: Mapping[str, Any] | None,
    weights: Any,
    cluster: Any,
    subset: Any = None,
    serial: Serial | None = None,
) -> Inputs:
    if weights is None and cluster is None and subset is None and serial is None:
        return Inputs(table, Environment(env))
    if len(variables := _cluster_variables(cluster, table)) > MAX_CLUSTER_VARIABLES:
        raise BetahatError(
            f"cluster takes {MAX_CLUSTER_VARIABLES} variables at most; got {len(variables):,}."
        )
    if isinstance(table, Source) and (serial or len(variables) > 1):
        what = (
            "A HAC covariance needs the rows in order"
            if serial
            else "Several cluster variables need a sum for each combination"
        )
        raise BetahatError(f"{what}, which streamed data does not keep. Read the data into memory.")
    given = {"weights": weights, "subset": subset, "time": serial and serial.time}
    require_same_order(
        given | {key[1:]: one for key, one in zip(CLUSTERS, variables, strict=False)}, table.index
    )
    weights, subset, time = map(per_row, given.values(), given)
    cluster = one_or_several([per_row(one, "cluster") for one in variables])
    if isinstance(subset, np.ndarray):  # A mask has become a factor.
        raise not_a_mask("subset")
    serial = Serial(time, serial.lag) if serial else None
    return Inputs(table, Environment(env), weights, cluster, subset, serial=serial)


def one_or_several(values: Sequence[Any]) -> Any:
    return tuple(values) if len(values) > 1 else next(iter(values), None)


def as_expression(given: str | Column, table: Table | Source) -> Expression | Column:
    if not isinstance(given, str):
        return given
    return Name(given) if given in table else parse_expression(given)


def names_read(given: object) -> list[str]:
    """The names that an argument such as `weights` may stand for or read, if it is text."""
    if not isinstance(given, str):
        return []
    with suppress(FormulaError):  # A column's name need not be an expression.
        return list(dict.fromkeys([given, *names_in(parse_expression(given))]))
    return [given]


def wanted(terms: Terms, inputs: Inputs) -> dict[str, tuple[str, Expression | Value]]:
    """All that is to be evaluated, each with the label that messages give it."""
    found: dict[str, tuple[str, Expression | Value]] = {}
    if terms.response is not None:
        given = terms.response if inputs.response is None else inputs.response
        found[RESPONSE] = deparse(terms.response), given
    labels = (*terms.variables, *terms.offsets, *terms.side_variables)
    found |= {label: (label, terms.expressions[label]) for label in labels}
    clusters = dict(zip(CLUSTERS, each_of(inputs.cluster), strict=False))
    for role, argument in {
        WEIGHTS: inputs.weights,
        **clusters,
        SUBSET: inputs.subset,
        TIME: inputs.time,
    }.items():
        if argument is not None:
            label = f"{role.split()[0]} ({argument})" if isinstance(argument, str) else role[1:]
            found[role] = label, as_expression(argument, inputs.table)
    for role in clusters:
        if isinstance(cluster := found[role][1], Expression):
            _refuse_combined_ids(cluster, inputs)
    return found


def _refuse_combined_ids(cluster: Expression, inputs: Inputs) -> None:
    """Arithmetic on two IDs merges clusters, as 2 * 3 is 3 * 2. On one, as in year %/% 10, that is meant."""

    def is_column(name: str) -> bool:
        return name in inputs.table or not is_single(inputs.env.get(name))

    for node in walk(cluster):
        operator = node.function if isinstance(node, Call) else ""
        joins_names = operator in ("&", "|", "%in%") and all(isinstance(x, Name) for x in children(node))
        is_combined = isinstance(node, Sum) or operator in _ARITHMETIC or joins_names
        if is_combined and len(names := list(filter(is_column, names_in(node)))) > 1:
            raise FormulaError(
                f"cluster takes one column for each variable, but {deparse(node)} computes with "
                f"{listing(names)}, which can give different groups one value. "
                "For a cluster for each combination, write "
                f"{deparse(call('interaction', *map(Name, names)))}. "
                f"To cluster in several ways at once, write {setting('cluster', ' + '.join(names))}."
            )
