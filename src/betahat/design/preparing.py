"""From a caller's formula and data, or matrix and response, to a model; and from one model to the next."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from betahat.data.factor import MISSING, Factor
from betahat.data.opening import as_table, open_data, table_of_matrix
from betahat.data.streams.source import Source
from betahat.data.table import Table
from betahat.design.contrasts import read_contrasts
from betahat.design.design import MAX_COLUMNS, Design, make_design
from betahat.design.encoder import Encoder
from betahat.design.evaluation import learn_frame
from betahat.design.expressions.user import from_python
from betahat.design.expressions.values import Value, length, numeric, unusable_rows
from betahat.design.frame import Frame, each_of
from betahat.design.inputs import Inputs, Serial, read_inputs
from betahat.design.model import Model
from betahat.design.rounding import without_rounding
from betahat.design.streams.learning import learn_stream
from betahat.design.variables import Variables
from betahat.errors import BetahatError, DataError, FormulaError, row_name
from betahat.formula.bars import PARTS
from betahat.formula.reading import read_terms, require_only, update_terms
from betahat.formula.syntax import Expression, Name, deparse
from betahat.formula.terms import Terms
from betahat.support import parallel
from betahat.support.arrays import Floats

_MOST_REMEMBERED_VARIABLES = 100


class Updated(NamedTuple):
    """What `update` passes as the formula: terms, and what else they inherit that is no argument."""

    terms: Terms
    response: Value | None
    contrasts: Mapping[str, Any]
    matrix_names: tuple[str, ...] | None


def additive_terms(response: str, names: Sequence[str], *, intercept: bool) -> Terms:
    """A term for each named column."""
    expressions = {deparse(Name(name)): Name(name) for name in names}
    return Terms(Name(response), tuple((label,) for label in expressions), intercept, (), expressions)


def prepare(
    formula: Any,
    data: Any,
    weights: Any = None,
    subset: Any = None,
    *,
    cluster: Any = None,
    serial: Serial | None = None,
    contrasts: Mapping[str, Any] | None = None,
    env: Mapping[str, Any] | None = None,
    most_columns: int = MAX_COLUMNS,
    streams: bool = False,
    knots: Mapping[str, Floats] | None = None,
    allowed: Collection[str] = (),
) -> Model:
    """The model of a formula and a table, or of a matrix and a response.

    `streams` allows a source, and `knots`, even if it is empty, allows smooths. The formula may have
    the `allowed` ones of `PARTS`.
    """
    table: Table | Source
    if isinstance(formula, str | Updated):
        table = open_data(data) if streams else as_table(data)
        given = (
            formula
            if isinstance(formula, Updated)
            else Updated(read_terms(formula, table.names, PARTS), None, {}, None)
        )
    elif isinstance(data, str | PathLike | None) or not hasattr(formula, "__len__"):
        raise FormulaError('The arguments must be a formula and a table, as in ("y ~ x", data), or (X, y).')
    else:
        *names, response = (table := table_of_matrix(formula, y=data)).names
        given = Updated(additive_terms(response, names, intercept=False), None, {}, tuple(names))
    require_only(given.terms, allowed)
    if given.terms.response is None:
        raise FormulaError(f"The formula needs a response on its left, as in y {formula.strip()}.")
    inputs = read_inputs(table, env, weights, cluster, subset, serial)
    if given.response is not None or knots is not None:
        inputs = replace(inputs, response=given.response, knots=knots)
    return build(given, inputs, contrasts, most_columns)


def build(
    given: Updated,
    inputs: Inputs,
    contrasts: Mapping[str, Any] | None,
    most_columns: int = MAX_COLUMNS,
    within: Any = None,
) -> Model:
    """`within` is a mask or a stream of the only rows that may be used."""
    learn = learn_stream if isinstance(inputs.table, Source) else learn_frame
    terms, plain, smooths = given.terms, given.terms, None
    if inputs.knots is not None:
        from betahat.design.smooths.syntax import split_smooths

        terms, plain, smooths = split_smooths(given.terms, inputs.env)
    variables, rows = learn(plain, inputs, within)
    rows = without_rounding(rows)
    if smooths:
        from betahat.design.smooths.learning import learn_smooths

        with parallel.serial_blas:
            variables = {**variables, **learn_smooths(smooths, variables, rows, inputs)}
    codings = {**given.contrasts, **read_contrasts(contrasts, variables)}
    is_few = len(variables) <= _MOST_REMEMBERED_VARIABLES
    if is_few and not codings and all(variable.bare_column for variable in variables.values()):
        design, encoder = _numeric_design(_NumericTerms(id(terms), terms, variables), most_columns)
    else:
        encoder = Encoder(design := make_design(terms, variables, codings, most_columns))
    return Model(design, encoder, rows, inputs, given.matrix_names)


@dataclass(frozen=True)
class _NumericTerms:
    """Terms in plain numbers. A formula that is read again gives the same object, which is the key."""

    identity: int
    terms: Terms = field(compare=False)
    variables: Variables = field(compare=False)


@lru_cache(maxsize=64)
def _numeric_design(given: _NumericTerms, most_columns: int) -> tuple[Design, Encoder]:
    design = make_design(given.terms, given.variables, {}, most_columns)
    return design, Encoder(design)


def with_response(model: Model, y: Any) -> Model:
    frame = model.frame
    frame.require_same_order("y", y)
    response = from_python(y, "y")
    if length(response) != len(frame):
        raise DataError(f"y has {length(response):,} values, but the fit uses {len(frame):,} rows.")
    if (unusable := unusable_rows(response)) is not None:
        raise DataError(f"y is missing or infinite in {row_name(int(unusable.argmax()))}.")
    frame = replace(frame, response=response)
    return Model(model.design, model.encoder, frame, model.inputs, model.matrix_names, is_refitted=True)


def _same_inputs(model: Model) -> Inputs:
    """The inputs from which other terms would get this model's response."""
    if isinstance(model.data, Frame) and model.data.is_resample:
        raise BetahatError("A bootstrap replicate cannot be updated. Bootstrap the other model instead.")
    model.require_rows()
    if not model.is_refitted:
        return model.inputs
    frame, value = model.frame, model.frame.response
    assert value is not None
    if isinstance(value, Factor):
        codes = np.nan_to_num(frame.scatter(value.codes.astype(np.float64)), nan=MISSING)
        return replace(model.inputs, response=replace(value, codes=codes.astype(np.intp)))
    return replace(model.inputs, response=frame.scatter(numeric(value)))


def widened(model: Model, terms: Terms) -> Model:
    """The model with other terms, which uses no row that this one does not."""
    inputs, within = _same_inputs(model), model.data if model.is_streamed else model.frame.mask
    return build(
        Updated(terms, None, model.design.contrasts, model.matrix_names), inputs, None, within=within
    )


def inherited(
    model: Model, response: Expression | None, data: Any, changes: Mapping[str, Any]
) -> tuple[dict[str, Any], Value | None]:
    """The arguments that an update to this response and data takes over, and any response from `refit`."""
    inputs = _same_inputs(model) if data is None else replace(model.inputs, response=None)
    if inputs.response is not None and response != model.design.terms.response:
        raise BetahatError(
            "This fit's response came from refit(), so a formula cannot change it. Refit instead."
        )
    per_row = {"weights": inputs.weights, "cluster": inputs.cluster, "subset": inputs.subset}
    serial = inputs.serial if changes.get("vcov", "HAC") == "HAC" else None
    for name, given in (per_row | {"time": serial and serial.time}).items():
        if data is not None and name not in changes and not all(isinstance(x, str) for x in each_of(given)):
            raise BetahatError(
                f"This fit's {name} came as an array, which belongs to the old rows. Give {name}= again."
            )
    arguments = {"data": inputs.table if data is None else data, "env": inputs.env, **per_row}
    return arguments | (serial._asdict() if serial else {}), inputs.response


def respecify(model: Model, formula: str | None, data: Any, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments with which `prepare` makes an update of this model."""
    if not isinstance(formula, str | None):
        raise FormulaError("update takes a formula first. Give other data as update(data=...).")
    terms = (
        model.design.terms if formula is None else update_terms(model.design.terms, formula, allowed=PARTS)
    )
    arguments, response = inherited(model, terms.response, data, changes)
    contrasts = {} if "contrasts" in changes else model.design.contrasts
    return arguments | {"formula": Updated(terms, response, contrasts, model.matrix_names)}
