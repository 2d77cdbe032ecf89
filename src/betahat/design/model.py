"""A model ready to be fitted: its design, its rows, and the way to any run of them as a block."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from betahat.data.factor import Factor
from betahat.data.table import Table
from betahat.design.contrasts import Contrast
from betahat.design.design import Design, make_design
from betahat.design.encoder import Encoder
from betahat.design.expressions.plan import Constant, Plan
from betahat.design.expressions.values import Value, column
from betahat.design.frame import Frame, ResponsePlan, RowCounts
from betahat.design.inputs import RESPONSE, Inputs
from betahat.design.streams.stream import Stream
from betahat.design.variations import pinned_terms
from betahat.errors import BetahatError, DataError, blaming, listing
from betahat.formula.syntax import deparse
from betahat.formula.terms import Terms
from betahat.linalg.block import Block
from betahat.support import parallel
from betahat.support.arrays import Array, Floats, Ints, Mask
from betahat.support.lazy import cached_property

Result = TypeVar("Result")


# One number for each of more streamed rows than this would fill 2 GB.
MAX_JOINED_ROWS = 250_000_000
_MOST_KEPT_NUMBERS = 20_000


@dataclass(frozen=True, eq=False)
class Model:
    design: Design
    encoder: Encoder
    # The rows: in memory, or read a part at a time, or only counted once the model has been saved.
    data: Frame | Stream | RowCounts
    inputs: Inputs
    # If it came as a matrix, the names of its columns, which new data may give by position.
    matrix_names: tuple[str, ...] | None = None
    # Whether the frame's response came from `refit`, and not from the table.
    is_refitted: bool = False

    @property
    def has_rows(self) -> bool:
        return not isinstance(self.data, RowCounts)

    def require_rows(self) -> None:
        if not self.has_rows:
            raise BetahatError(
                "This needs the rows of data, which a saved model does not keep. "
                "Fit it to them again with update(data=...)."
            )

    @cached_property
    def frame(self) -> Frame:
        """The rows, for work that needs them all at once. Other work goes through `over`."""
        if isinstance(self.data, Frame):
            return self.data
        self.require_rows()
        assert isinstance(self.data, Stream)
        raise self.data.source.not_in_memory()

    @cached_property
    def is_streamed(self) -> bool:
        return isinstance(self.data, Stream)

    @property
    def counts(self) -> RowCounts:
        return self.data.counts

    @property
    def library(self) -> str:
        return (self.data if isinstance(self.data, Frame) else self.inputs).table.library

    @property
    def response_label(self) -> str:
        assert self.design.terms.response is not None
        return deparse(self.design.terms.response)

    @property
    def response_as_given(self) -> Value | None:
        """In some rows. A stream's frames hold text as a factor, which this does not."""
        if isinstance(self.data, Stream):
            return self.data.evaluate(self.data.level_sample)[0][RESPONSE].value
        return self.frame.response

    @property
    def response_plan(self) -> ResponsePlan | None:
        """None if the response came as values, or the model from a file in format 1."""
        if not self.has_rows:
            return self.counts.response
        frame = self.some_rows.frame
        if frame.response_plan is None or isinstance(frame.response_plan, Constant):
            return None
        if not isinstance(value := frame.response, Factor):
            return ResponsePlan(frame.response_plan, None, False)
        levels = value.levels if len(value.levels) == 2 or self.is_streamed else value.occurring()
        return ResponsePlan(frame.response_plan, levels, value.kind == "logical")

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
        if isinstance(values := self.frame.response, np.ndarray) and values.ndim == 1:
            return values.astype(np.float64, copy=False)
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

    def solving(self) -> AbstractContextManager[None]:
        """The setting for a solver, which looks for overflow and undefined values itself."""
        threads = parallel.blas_for(len(self.data), self.design.width)
        return np.errstate(all="ignore") if isinstance(threads, nullcontext) else _quietly(threads)

    def block(self, rows: slice, response: Floats | None = None) -> Block:
        """A run of rows, with `response` or zeros in the last column. The caller may overwrite `dense`."""
        if (small := self._small_block) is None or rows != self.chunks[0]:
            return self.encoder.encode(self.frame, rows, response)
        dense = small.dense.copy()
        if response is not None:
            dense[-1] = response
        return Block(small.layout, dense, small.cells)

    @cached_property
    def _small_block(self) -> Block | None:
        """All the rows, if they are so few that encoding them takes longer than any work on them."""
        is_small = len(self.frame) * self.encoder.layout.numbers_per_row <= _MOST_KEPT_NUMBERS
        return self.encoder.encode(self.frame, self.chunks[0]) if is_small else None

    @cached_property
    def chunks(self) -> list[slice]:
        return self.encoder.chunks(len(self.frame))

    def fold(self, work: Callable[[slice], Result], merge: Callable[[Result, Result], Result]) -> Result:
        """Do `work` on each chunk of rows, on several threads, and merge the results in order."""
        chunks = self.chunks
        return work(chunks[0]) if len(chunks) == 1 else parallel.fold(work, chunks, merge)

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
        return self.in_part(self.data.level_sample) if isinstance(self.data, Stream) else self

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

    @property
    def plans(self) -> list[Plan]:
        return [variable.plan for variable in self.design.variables.values()]

    # Variations

    def subset(self, rows: Ints) -> "Model":
        return self.with_frame(self.frame.subset(rows))

    def with_design(self, design: Design) -> "Model":
        return replace(self, design=design, encoder=Encoder(design))

    def recoded(self, terms: Terms, contrasts: Mapping[str, Contrast] | None = None) -> "Model":
        """Other terms in the same variables, on the same rows."""
        contrasts = self.design.contrasts if contrasts is None else contrasts
        return self.with_design(make_design(terms, self.design.variables, contrasts))

    def with_columns(self, columns: Ints) -> "Model":
        return self.recoded(pinned_terms(self.design, columns))


@contextmanager
def _quietly(threads: AbstractContextManager[None]) -> Iterator[None]:
    with np.errstate(all="ignore"), threads:
        yield


def _on_frame(model: Model, change: Callable[[Model], Frame], frame: Frame) -> Frame:
    return change(model.with_frame(frame))


def _kept(keep: Callable[[Model], Mask], part: Model) -> Frame:
    return part.frame.subset(np.flatnonzero(keep(part)))
