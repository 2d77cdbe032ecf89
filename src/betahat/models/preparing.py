"""From a caller's formula and data, or matrix and response, to a model."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from betahat.arrays import Mask
from betahat.data.opening import as_table, open_data, table_of_matrix
from betahat.data.streams.source import Source
from betahat.data.table import Table
from betahat.design.contrasts import read_contrasts
from betahat.design.design import MAX_COLUMNS, make_design
from betahat.design.encoder import Encoder
from betahat.design.evaluation import Inputs, read_inputs
from betahat.errors import FormulaError
from betahat.formula.syntax import Name, deparse
from betahat.formula.terms import Terms, read_terms
from betahat.models.model import Model, learn


def additive_terms(response: str, names: Sequence[str], *, intercept: bool) -> Terms:
    """A term for each named column."""
    expressions = {deparse(Name(name)): Name(name) for name in names}
    return Terms(Name(response), tuple((label,) for label in expressions), intercept, (), expressions)


def prepare(
    formula: Any,
    data: Any,
    *,
    weights: Any,
    cluster: Any = None,
    contrasts: Mapping[str, str] | None,
    env: Mapping[str, Any] | None,
    most_columns: int = MAX_COLUMNS,
    streams: bool = False,
) -> Model:
    """The model of a formula and a table, or of a matrix and a response. `streams` allows a source."""
    table: Table | Source
    from_matrix = not isinstance(formula, str)
    if from_matrix and (isinstance(data, str | PathLike | None) or not hasattr(formula, "__len__")):
        raise FormulaError('The arguments must be a formula and a table, as in ("y ~ x", data), or (X, y).')
    if from_matrix:
        table = table_of_matrix(formula, y=data)
        terms = additive_terms(table.names[-1], table.names[:-1], intercept=False)
    else:
        table = open_data(data) if streams else as_table(data)
        terms = read_terms(formula, table.names)
    if terms.response is None:
        raise FormulaError(f"The formula needs a response on its left, as in y {formula.strip()}.")
    inputs = read_inputs(table, env, weights, cluster)
    return build(terms, inputs, contrasts, most_columns, table.names[:-1] if from_matrix else None)


def build(
    terms: Terms,
    inputs: Inputs,
    contrasts: Mapping[str, str] | None,
    most_columns: int = MAX_COLUMNS,
    matrix_names: tuple[str, ...] | None = None,
    allowed: Mask | None = None,
) -> Model:
    variables, frame = learn(terms, inputs, allowed)
    design = make_design(terms, variables, read_contrasts(contrasts, variables), most_columns)
    return Model(design, Encoder(design), frame, inputs, matrix_names)
