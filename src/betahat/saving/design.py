"""A model without its rows: its terms, variables and coding, and what is known of the rows."""

from collections.abc import Iterable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from betahat.data.table import ColumnsTable
from betahat.design.design import MAX_COLUMNS, Design, make_design
from betahat.design.encoder import Encoder
from betahat.design.expressions.user import Environment
from betahat.design.frame import ResponsePlan, RowCounts
from betahat.design.inputs import Inputs, Serial
from betahat.design.model import Model
from betahat.errors import DataError, already_warned
from betahat.formula.parser import parse_expression
from betahat.formula.reading import random_term
from betahat.formula.syntax import deparse
from betahat.formula.terms import Pin, Terms
from betahat.saving.codec import (
    COUNT,
    FLAG,
    TEXT,
    Codec,
    converted,
    mapping,
    optional,
    record,
    require,
    sequence,
)
from betahat.saving.plans import PLAN, TEXTS, VARIABLE, contrast_codec
from betahat.saving.smooths import SMOOTH, smooth_variable

EXPRESSION = converted(TEXT, deparse, parse_expression)

_PIN = converted(
    record(SimpleNamespace, codings=mapping(contrast_codec("", "dummy")), columns=sequence(sequence(TEXTS))),
    lambda pin: SimpleNamespace(codings=pin.codings, columns=sorted(map(sorted, pin.columns))),
    lambda stored: Pin(stored.codings, frozenset(map(frozenset, stored.columns))),
)
# An expression, or true for an array that was not saved.
_PER_ROW = Codec(
    lambda given: given if isinstance(given, str | None) else True,
    lambda stored, sizes: np.empty(0) if stored is True else optional(TEXT).read(stored, sizes),
)
_CLUSTER = Codec(
    lambda given: (sequence(_PER_ROW) if isinstance(given, tuple) else _PER_ROW).write(given),
    lambda stored, sizes: (sequence(_PER_ROW) if isinstance(stored, list) else _PER_ROW).read(stored, sizes),
)
_DESIGN = record(
    SimpleNamespace,
    response=EXPRESSION,
    intercept=FLAG,
    terms=sequence(TEXTS),
    offsets=TEXTS,
    absorbed=sequence(TEXTS),
    instrumented=sequence(TEXTS),
    instruments=sequence(TEXTS),
    random=sequence(converted(EXPRESSION, lambda term: term.node, random_term)),
    variables=sequence(VARIABLE),
    smooths=sequence(SMOOTH),
    contrasts=mapping(contrast_codec()),
    parts_of_terms=sequence(_PIN),
    columns=TEXTS,
    predictors=TEXTS,
    matrix_columns=optional(TEXTS),
    weights=_PER_ROW,
    cluster=_CLUSTER,
    serial=optional(record(Serial, time=_PER_ROW, lag=optional(COUNT))),
    subset=_PER_ROW,
)
# Its keys that are fields of `Terms`, and of `Inputs`.
_OF_TERMS = ("response", "intercept", "terms", "offsets", "absorbed", "instrumented", "instruments", "random")
_OF_INPUTS = ("weights", "cluster", "serial", "subset")
_ROW_COUNTS = record(
    RowCounts,
    used=("rows", COUNT),
    left_out=mapping(COUNT),
    weighted=("is_weighted", FLAG),
    clusters=optional(COUNT),
    constants=TEXTS,
    response=optional(record(ResponsePlan, plan=PLAN, levels=optional(TEXTS), logical=("is_logical", FLAG))),
)


def write_model(model: Model, predictors: Iterable[str]) -> dict[str, Any]:
    design, terms = model.design, model.design.terms
    stored = SimpleNamespace(
        **{name: getattr(terms, name) for name in _OF_TERMS},
        variables=[variable for variable in design.variables.values() if not variable.inputs],
        smooths=[variable for variable in design.variables.values() if variable.inputs],
        contrasts=design.contrasts,
        parts_of_terms=terms.pins.values(),
        columns=design.names,
        predictors=predictors,
        matrix_columns=model.matrix_names,
        **{name: getattr(model.inputs, name) for name in _OF_INPUTS},
    )
    constants = [
        term[0]
        for term in terms.terms
        if model.matrix_names and len(term) == 1 and model.data.is_constant(term[0])
    ]
    counts = replace(model.counts, constants=tuple(constants), response=model.response_plan)
    return {"design": _DESIGN.write(stored), "rows": _ROW_COUNTS.write(counts)}


def read_design(file: dict[str, Any]) -> tuple[Design, RowCounts, SimpleNamespace]:
    """The design and the counts, both checked, and all the design's stored fields."""
    stored, counts = _DESIGN.read(file["design"], {}), _ROW_COUNTS.read(file["rows"], {})
    require(counts.rows and counts.clusters not in (0, 1), "it counts too few rows")
    variables = {variable.label: variable for variable in stored.variables}
    variables |= {smooth.label: smooth_variable(smooth, variables) for smooth in stored.smooths}
    require(all(term and len(set(term)) == len(term) for term in stored.terms), "a term is empty or repeats")
    require(len(set(map(frozenset, stored.terms))) == len(stored.terms), "a term is given twice")
    require(all(pin.columns for pin in stored.parts_of_terms), "a term has no columns")
    offsets = [variables[label] for label in stored.offsets]
    require(
        not any(one.levels or one.curve or one.suffixes != ("",) for one in offsets), "an offset is no number"
    )
    pins = {frozenset(pin.codings): pin for pin in stored.parts_of_terms}
    expressions = {label: parse_expression(label) for label in variables}
    terms = Terms(expressions=expressions, pins=pins, **{name: getattr(stored, name) for name in _OF_TERMS})
    terms.right_side()  # Terms too deep to write out are refused.
    # A few terms can stand for a great many columns, so no more are made than the file lists.
    most_columns = MAX_COLUMNS if pins else max(len(stored.columns), MAX_COLUMNS)
    with already_warned():
        design = make_design(terms, variables, stored.contrasts, most_columns)
    require(design.names == stored.columns, "its columns do not follow from its terms")
    return design, counts, stored


def read_model(file: dict[str, Any], env: Environment) -> Model:
    design, counts, stored = read_design(file)
    table = ColumnsTable(dict.fromkeys(stored.predictors, DataError("A saved model keeps no data.")), 0)
    inputs = Inputs(table, env, **{name: getattr(stored, name) for name in _OF_INPUTS})
    return Model(design, Encoder(design), counts, inputs, stored.matrix_columns)
