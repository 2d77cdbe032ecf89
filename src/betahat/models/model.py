"""A model ready to be fitted: its design, its rows, and the way to any run of them as a block."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any, TypeVar

import numpy as np

from betahat import parallel
from betahat.arrays import Array, Floats, Ints, Mask
from betahat.data.factor import MISSING, Factor
from betahat.data.opening import as_table, new_records, open_data, table_of_matrix
from betahat.data.streams.source import Source
from betahat.data.table import Table
from betahat.design.design import Design, make_design
from betahat.design.encoder import Encoder
from betahat.design.evaluation import Inputs, learn_frame, new_frame, with_responses
from betahat.design.expressions.plan import Plan, columns_known, columns_read
from betahat.design.expressions.user import from_python
from betahat.design.expressions.values import Value, column, length, numeric, unusable_rows
from betahat.design.frame import Census, Frame
from betahat.design.streams.learning import learn_stream
from betahat.design.streams.stream import Stream
from betahat.design.variables import Variables
from betahat.design.variations import pinned_terms
from betahat.errors import BetahatError, DataError, FormulaError, blaming, listing, row_name
from betahat.formula.parser import parse_expression
from betahat.formula.syntax import Expression, deparse, names_in
from betahat.formula.terms import Terms, update_terms
from betahat.linalg.block import Block
from betahat.models.rounding import without_rounding

Result = TypeVar("Result")


# One number for each of more streamed rows than this would fill 2 GB.
MAX_JOINED_ROWS = 250_000_000


@dataclass(frozen=True, eq=False)
class Model:
    design: Design
    encoder: Encoder
    # The rows: in memory, or read a part at a time, or only counted once the model has been saved.
    data: Frame | Stream | Census
    inputs: Inputs
    # If it came as a matrix, the names of its columns, which new data may give by position.
    matrix_names: tuple[str, ...] | None = None
    # Whether the frame's response came from `refit`, and not from the table.
    is_refitted: bool = False

    def require_rows(self) -> None:
        if isinstance(self.data, Census):
            raise BetahatError(
                "This needs the rows of data, which a saved model does not keep. "
                "Fit it to them again with update(data=...)."
            )

    @property
    def frame(self) -> Frame:
        """The rows, for work that needs them all at once. Other work goes through `over`."""
        if isinstance(self.data, Frame):
            return self.data
        self.require_rows()
        assert isinstance(self.data, Stream)
        raise self.data.source.not_in_memory()

    @property
    def is_streamed(self) -> bool:
        return isinstance(self.data, Stream)

    @property
    def census(self) -> Census:
        return self.data.census

    @property
    def library(self) -> str:
        return (self.data if isinstance(self.data, Frame) else self.inputs).table.library

    @property
    def response_label(self) -> str:
        assert self.design.terms.response is not None
        return deparse(self.design.terms.response)

    def numeric_response(self) -> Floats:
        assert self.frame.response is not None
        if (
            isinstance(levels := self.frame.response, Factor)
            and levels.kind != "logical"
            and len(levels.levels) == 2
        ):
            raise DataError(
                f"In the response {self.response_label}, numbers are needed, but there are two categories: "
                f"{listing(map(repr, levels.levels))}. For a logistic regression, use the binomial family."
            )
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
            if len(term) == 1 and self.data.is_constant(term[0]):
                return self.design.columns([term])
        return np.empty(0, np.intp)

    @contextmanager
    def solving(self) -> Iterator[None]:
        """The setting for a solver, which looks for overflow and undefined values itself."""
        with np.errstate(all="ignore"), parallel.blas_for(len(self.data), self.design.width):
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

    def with_frame(self, frame: Frame) -> "Model":
        return Model(self.design, self.encoder, frame, self.inputs, self.matrix_names, self.is_refitted)

    # Work that goes the same way in memory and on streamed data. In memory the only part is the model itself.

    def in_part(self, table: Table) -> "Model":
        """The model in one part of its data."""
        return self.with_frame(self.data.frame(table)) if isinstance(self.data, Stream) else self

    @property
    def some_rows(self) -> "Model":
        """The model in all its rows or, if they are streamed, in a few that show their kind."""
        return self.in_part(self.data.witnesses) if isinstance(self.data, Stream) else self

    def over(
        self,
        work: Callable[["Model"], Result],
        merge: Callable[[Result, Result], Result],
        *,
        predictors: bool = True,
    ) -> Result:
        """One pass: do `work` on the model in each part of its data, and merge the results in order."""
        if not isinstance(self.data, Stream):
            return work(self)
        stream = self.data if predictors else self.data.without_predictors()
        found = stream.fold(lambda frame: (work(self.with_frame(frame)),), lambda a, b: (merge(a[0], b[0]),))
        return found[0] if found else work(self.some_rows.subset(np.empty(0, np.intp)))

    def largest(self, rule: Callable[["Model"], Floats]) -> float:
        """The largest of the values that `rule` gives for the rows, and zero."""
        return float(self.over(lambda part: rule(part).max(initial=0.0), np.maximum))

    def joined(self, rule: Callable[["Model"], Floats]) -> Floats:
        """The value that `rule` gives for each row."""
        if not isinstance(self.data, Stream):
            return rule(self)
        if len(self.data) > MAX_JOINED_ROWS:
            raise BetahatError(
                f"An array for {len(self.data):,} streamed rows is too large for memory; the limit is "
                f"{MAX_JOINED_ROWS:,}. augment() gives the rows as a lazy table."
            )
        return self.data.joined(lambda frame: rule(self.with_frame(frame)))

    def remembered(self, rule: Callable[["Model"], Result]) -> Callable[["Model"], Result]:
        """`rule` for use in several passes. In memory it is worked out once."""
        if self.is_streamed:
            return rule
        held = rule(self)
        return lambda _: held

    def changed(self, change: Callable[["Model"], Frame], *, recount: bool = True) -> "Model":
        """The model with each part's frame changed. If a fit keeps it, `change` must be fit to pickle."""
        if isinstance(self.data, Stream):
            return replace(self, data=self.data.changed(partial(_on_frame, self, change), recount=recount))
        return self.with_frame(change(self))

    def where(self, keep: Callable[["Model"], Mask]) -> "Model":
        return self.changed(partial(_kept, keep))

    def reading(self, *names: str) -> "Model":
        """The model, with more of the data's columns in the table of each part."""
        return replace(self, data=self.data.reading(*names)) if isinstance(self.data, Stream) else self

    # New data

    @property
    def plans(self) -> list[Plan]:
        return [variable.plan for variable in self.design.variables.values()]

    def predictors(self, plans: Iterable[Plan] | None = None) -> list[str]:
        """The columns of the data that the plans read."""
        names = (name for plan in (self.plans if plans is None else plans) for name in columns_read(plan))
        return [name for name in dict.fromkeys(names) if name in self.inputs.table]

    def open_new(
        self, newdata: Any, plans: Iterable[Plan] | None = None, weights: Any = None
    ) -> Table | Source:
        """New data, and perhaps its weights. A file's columns are read as the kinds met in training."""
        plans = list(self.plans if plans is None else plans)
        needed = [name for plan in plans for name in columns_read(plan)]
        if isinstance(weights, str):
            with suppress(FormulaError):  # A column's name need not be an expression.
                needed += names_in(parse_expression(weights))
            needed.append(weights)
        newdata = new_records(newdata, needed)
        is_matrix = self.matrix_names and not isinstance(newdata, str | PathLike | Table | Source)
        opened = table_of_matrix(newdata, self.matrix_names) if is_matrix else open_data(newdata)
        if hasattr(opened, "expecting"):
            factors = (variable for variable in self.design.variables.values() if variable.levels)
            levels = {
                name: variable.levels or () for variable in factors for name in columns_read(variable.plan)
            }
            opened = opened.expecting(columns_known(plans, levels))
        return opened

    def new_table(self, newdata: Any) -> Table:
        return as_table(self.open_new(newdata))

    def on(self, table: Table) -> "Model":
        """The same design on the rows of a table that it can be computed for."""
        return self.with_frame(
            new_frame(self.design.variables, self.design.terms.offsets, table, self.inputs.env)
        )

    def scored_on(self, table: Table) -> "Model":
        """The same design on the rows of a table that also have a response."""
        training = self.some_rows.frame
        return self.with_frame(
            with_responses(self.on(table).frame, training, self.response_label, self.inputs)
        )

    # Variations

    def subset(self, rows: Ints) -> "Model":
        return self.with_frame(self.frame.subset(rows))

    def with_design(self, design: Design) -> "Model":
        return replace(self, design=design, encoder=Encoder(design))

    def recoded(self, terms: Terms, contrasts: Mapping[str, str] | None = None) -> "Model":
        """Other terms in the same variables, on the same rows."""
        contrasts = self.design.contrasts if contrasts is None else contrasts
        return self.with_design(make_design(terms, self.design.variables, contrasts))

    def with_columns(self, columns: Ints) -> "Model":
        return self.recoded(pinned_terms(self.design, columns))

    def with_response(self, y: Any) -> "Model":
        self.frame.require_same_order("y", y)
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
        if not self.is_refitted:
            return self.inputs
        assert self.frame.response is not None
        return replace(self.inputs, response=_over_table(self.frame.response, self.frame))

    def updated(self, formula: str | None, data: Any, *, streams: bool) -> "Model":
        old = self.design.terms
        if not isinstance(formula, str | None):
            raise FormulaError("update takes a formula first. Give other data as update(data=...).")
        terms = old if formula is None else update_terms(old, formula)
        return self.relearned(terms, self.inputs_for(terms.response, data, streams=streams))

    def inputs_for(self, response: Expression | None, data: Any, *, streams: bool = False) -> Inputs:
        """The inputs of an update that has this response, and perhaps other data."""
        inputs = self.same_inputs
        if data is None:
            self.require_rows()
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
        return replace(inputs, table=open_data(data) if streams else as_table(data), response=None)

    def relearned(self, terms: Terms, inputs: Inputs, *, same_rows: bool = False) -> "Model":
        """With `same_rows`, no row may be used that this model does not use."""
        if isinstance(self.data, Stream):
            variables, frame = learn(terms, inputs, self.data if same_rows else None)
        else:
            variables, frame = learn(terms, inputs, self.frame.mask if same_rows else None)
        design = make_design(terms, variables, self.design.contrasts)
        return Model(design, Encoder(design), frame, inputs, self.matrix_names)


def _on_frame(model: Model, change: Callable[[Model], Frame], frame: Frame) -> Frame:
    return change(model.with_frame(frame))


def _kept(keep: Callable[[Model], Mask], part: Model) -> Frame:
    return part.frame.subset(np.flatnonzero(keep(part)))


def learn(terms: Terms, inputs: Inputs, within: Any) -> tuple[Variables, Frame | Stream]:
    variables, rows = (learn_stream if isinstance(inputs.table, Source) else learn_frame)(
        terms, inputs, within
    )
    return variables, without_rounding(rows)


def _over_table(value: Value, frame: Frame) -> Value:
    if isinstance(value, Factor):
        codes = np.nan_to_num(frame.scatter(value.codes.astype(np.float64)), nan=MISSING)
        return replace(value, codes=codes.astype(np.intp))
    return frame.scatter(numeric(value))
