"""A model ready to be fitted: its design, its rows, and the way to any run of them as a block."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from betahat import parallel
from betahat.arrays import Array, Floats, Ints
from betahat.data.columns import read_column
from betahat.data.factor import MISSING, Factor
from betahat.data.table import Table, as_table, table_of_matrix
from betahat.design.contrasts import read_contrasts
from betahat.design.design import MAX_COLUMNS, Design, make_design
from betahat.design.encoder import Encoder
from betahat.design.expressions.user import Environment, from_python
from betahat.design.expressions.values import Value, column, length, numeric, unusable_rows
from betahat.design.frame import Frame, Inputs, learn_frame, new_frame, per_row, with_responses
from betahat.design.variations import pinned_terms
from betahat.errors import BetahatError, DataError, FormulaError, blaming, row_name
from betahat.formula.syntax import Expression, Name, deparse
from betahat.formula.terms import Terms, read_terms, update_terms
from betahat.linalg.block import Block

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Model:
    design: Design
    encoder: Encoder
    frame: Frame
    inputs: Inputs
    # If it came as a matrix, the names of its columns, which new data may give by position.
    matrix_names: tuple[str, ...] | None = None
    # Whether the frame's response came from `refit`, and not from the table.
    is_refitted: bool = False

    @property
    def response_label(self) -> str:
        assert self.design.terms.response is not None
        return deparse(self.design.terms.response)

    def numeric_response(self) -> Floats:
        assert self.frame.response is not None
        with blaming(f"the response {self.response_label}"):
            return column(self.frame.response)

    def response_less_offset(self) -> Floats:
        y, offset = self.numeric_response(), self.frame.offset
        return y if offset is None else y - offset

    @property
    def constant_columns(self) -> Ints:
        """The intercept's column, if there is one. In a matrix, a constant column plays that part."""
        if self.design.terms.intercept or not self.matrix_names:
            return self.design.columns([], intercept=True)
        for term in self.design.terms.terms:
            x = self.frame.sources[term[0]][..., self.frame.in_table(slice(None))].reshape(-1)
            if len(term) == 1 and x[0] == x[-1] != 0 and (x == x[0]).all():
                return self.design.columns([term])
        return np.empty(0, np.intp)

    @contextmanager
    def solving(self) -> Iterator[None]:
        """The setting for a solver, which looks for overflow and undefined values itself."""
        with np.errstate(all="ignore"), parallel.blas_for(len(self.frame), self.design.width):
            yield

    def block(self, rows: slice, response: Floats | None = None) -> Block:
        return self.encoder.encode(self.frame, rows, response)

    def fold(self, work: Callable[[slice], Result], merge: Callable[[Result, Result], Result]) -> Result:
        """Do `work` on each chunk of rows, on several threads, and merge the results in order."""
        return parallel.fold(work, self.encoder.chunks(len(self.frame)), merge)

    def total(self, work: Callable[[slice], Array]) -> Array:
        """The sum of the arrays that `work` gives for each chunk."""
        return self.fold(work, lambda total, more: total + more)

    def by_row(self, work: Callable[[slice], Floats], leading: tuple[int, ...] = ()) -> Floats:
        """Join the values that `work` gives for each chunk's rows."""
        out = np.empty((*leading, len(self.frame)))

        def fill(rows: slice) -> None:
            out[..., rows] = work(rows)

        self.fold(fill, lambda *_: None)
        return out

    def new_table(self, newdata: Any) -> Table:
        return table_of_matrix(newdata, self.matrix_names) if self.matrix_names else as_table(newdata)

    def on(self, newdata: Any) -> "Model":
        """The same design on the rows of `newdata` that it can be computed for."""
        frame = new_frame(
            self.design.variables, self.design.terms.offsets, self.new_table(newdata), self.inputs.env
        )
        return replace(self, frame=frame)

    def scored_on(self, newdata: Any) -> "Model":
        """The same design on the rows of `newdata` that also have a response."""
        frame = with_responses(self.on(newdata).frame, self.frame, self.response_label, self.inputs)
        return replace(self, frame=frame)

    def subset(self, rows: Ints) -> "Model":
        return replace(self, frame=self.frame.subset(rows))

    def with_design(self, design: Design) -> "Model":
        return replace(self, design=design, encoder=Encoder(design))

    def recoded(self, terms: Terms, contrasts: Mapping[str, str] | None = None) -> "Model":
        """Other terms in the same variables, on the same rows."""
        contrasts = self.design.contrasts if contrasts is None else contrasts
        return self.with_design(make_design(terms, self.design.variables, contrasts))

    def with_columns(self, columns: Ints) -> "Model":
        return self.recoded(pinned_terms(self.design, columns))

    def with_response(self, y: Any) -> "Model":
        response = from_python(y, "y")
        if length(response) != len(self.frame):
            raise DataError(f"y has {length(response):,} values, but the fit uses {len(self.frame):,} rows.")
        if (unusable := unusable_rows(response)) is not None:
            raise DataError(f"y is missing or infinite in {row_name(int(unusable.argmax()))}.")
        frame = replace(self.frame, response=response)
        return Model(self.design, self.encoder, frame, self.inputs, self.matrix_names, is_refitted=True)

    @property
    def same_inputs(self) -> Inputs:
        """The inputs from which other terms would get this model's response."""
        assert self.frame.response is not None
        if not self.is_refitted:
            return self.inputs
        return replace(self.inputs, response=_over_table(self.frame.response, self.frame))

    def updated(self, formula: str | None, data: Any) -> "Model":
        old = self.design.terms
        if not isinstance(formula, str | None):
            raise FormulaError("update takes a formula first. Give other data as update(data=...).")
        terms = old if formula is None else update_terms(old, formula)
        return self.relearned(terms, self.inputs_for(terms.response, data))

    def inputs_for(self, response: Expression | None, data: Any) -> Inputs:
        """The inputs of an update that has this response, and perhaps other data."""
        inputs = self.same_inputs
        if data is None:
            if inputs.response is not None and response != self.design.terms.response:
                raise BetahatError(
                    "This fit's response came from refit(), so a formula cannot change it. Refit instead."
                )
            return inputs
        if not (isinstance(inputs.weights, str | None) and isinstance(inputs.cluster, str | None)):
            raise BetahatError(
                "This fit's weights or clusters came as an array, which belongs to the old rows. "
                "Fit the new data afresh, or name a column for them."
            )
        return replace(inputs, table=as_table(data), response=None, allowed=None)

    def relearned(self, terms: Terms, inputs: Inputs) -> "Model":
        variables, frame = learn_frame(terms, inputs)
        design = make_design(terms, variables, self.design.contrasts)
        return Model(design, Encoder(design), frame, inputs, self.matrix_names)


def _over_table(value: Value, frame: Frame) -> Value:
    if isinstance(value, Factor):
        codes = np.nan_to_num(frame.scatter(value.codes.astype(np.float64)), nan=MISSING)
        return replace(value, codes=codes.astype(np.intp))
    return frame.scatter(numeric(value))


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
) -> Model:
    """The model of a formula and a table, or of a matrix and a response."""
    from_matrix = not isinstance(formula, str)
    if from_matrix and (isinstance(data, str) or not hasattr(formula, "__len__")):
        raise FormulaError('The arguments must be a formula and a table, as in ("y ~ x", data), or (X, y).')
    if from_matrix:
        table = table_of_matrix(formula, y=read_column(data, "y"))
        terms = additive_terms(table.names[-1], table.names[:-1], intercept=False)
    else:
        table = as_table(data)
        terms = read_terms(formula, table.names)
    if terms.response is None:
        raise FormulaError(f"The formula needs a response on its left, as in y {formula.strip()}.")
    inputs = Inputs(table, Environment(env), per_row(weights, "weights"), per_row(cluster, "cluster"))
    return build(terms, inputs, contrasts, most_columns, table.names[:-1] if from_matrix else None)


def build(
    terms: Terms,
    inputs: Inputs,
    contrasts: Mapping[str, str] | None,
    most_columns: int = MAX_COLUMNS,
    matrix_names: tuple[str, ...] | None = None,
) -> Model:
    variables, frame = learn_frame(terms, inputs)
    design = make_design(terms, variables, read_contrasts(contrasts, variables), most_columns)
    return Model(design, Encoder(design), frame, inputs, matrix_names)
