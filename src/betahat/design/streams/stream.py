"""A model's rows where they lie: each part of the data becomes a frame while a pass works on it."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from betahat.arrays import Array, Mask
from betahat.data.factor import Factor
from betahat.data.streams.sample import SampleTable
from betahat.data.streams.source import Source, changed
from betahat.data.table import Table
from betahat.design.evaluation import CLUSTER, RESPONSE, WEIGHTS, Evaluated, assemble, complete_rows
from betahat.design.expressions.plan import Evaluator, columns_read
from betahat.design.expressions.user import Environment
from betahat.design.expressions.values import as_factor, unusable_rows
from betahat.design.frame import Census, Frame
from betahat.design.streams.witnesses import Witnesses
from betahat.design.variables import Variable
from betahat.errors import DataError, already_warned, blaming

Result = TypeVar("Result")

MAX_CLUSTERS = 5_000_000
_ROLES = (RESPONSE, WEIGHTS, CLUSTER)


class _Count(NamedTuple):
    rows: int
    left_out: Counter[str]
    clusters: Array | None
    witnesses: Witnesses

    def merged(self, other: "_Count") -> "_Count":
        clusters = self.clusters
        if clusters is not None and other.clusters is not None:
            clusters = np.union1d(clusters, other.clusters) if len(other.clusters) else clusters
            if len(clusters) > MAX_CLUSTERS:
                raise DataError(f"Streamed data may have {MAX_CLUSTERS:,} clusters at most.")
        witnesses = self.witnesses.merged(other.witnesses)
        return _Count(self.rows + other.rows, self.left_out + other.left_out, clusters, witnesses)


@dataclass(frozen=True, eq=False)
class Stream:
    source: Source
    env: Environment
    # The model's variables by their labels, and the response, weights and cluster under their own keys.
    variables: Mapping[str, Variable]
    offsets: tuple[str, ...]
    # The columns to read.
    names: tuple[str, ...]
    # Only the rows that this one uses may be used.
    within: "Stream | None"
    # What is done to each frame afterwards, such as leaving out more rows.
    changes: tuple[Callable[[Frame], Frame], ...]
    census: Census
    # A few complete rows, among which every level occurs.
    witnesses: Table

    def __len__(self) -> int:
        return self.census.rows

    def is_constant(self, label: str) -> bool:
        return False

    def evaluate(self, table: Table) -> tuple[dict[str, Evaluated], Mask | None]:
        """Each variable's value in a part, and the rows that lack nothing."""
        evaluator, items = Evaluator(table, self.env), {}
        with np.errstate(all="ignore"):
            for key, variable in self.variables.items():
                value = variable.evaluate(evaluator)
                items[key] = Evaluated(variable.label, variable.plan, value, unusable_rows(value))
            allowed = None if self.within is None else self.within.frame(table).mask
            return items, complete_rows(evaluator, items.values(), allowed)

    def frame(self, table: Table) -> Frame:
        with already_warned():  # The count gave these warnings.
            items, used = self.evaluate(table)
        sources = {}
        for key, variable in self.variables.items():
            if variable.levels is not None:
                factor = as_factor(items[key].value).with_levels(variable.levels)
                if (factor.codes if used is None else factor.codes[used]).min(initial=0) < 0:
                    raise changed(variable.label)
                kind = "logical" if factor.kind == "logical" else "factor"
                items[key], sources[key] = items[key]._replace(value=replace(factor, kind=kind)), factor.codes  # type: ignore[arg-type]
            elif key not in _ROLES:
                with blaming(variable.label):
                    sources[key] = variable.source(items[key].value)
        frame = assemble(table, items, sources, self.offsets, used)
        for change in self.changes:
            frame = change(frame) if len(frame) else frame
        return frame

    def fold(
        self, work: Callable[[Frame], Result | None], merge: Callable[[Result, Result], Result]
    ) -> Result | None:
        def on_part(table: Table) -> Result | None:
            with np.errstate(all="ignore"):
                return work(frame) if len(frame := self.frame(table)) else None

        return self.source.fold(self.names, on_part, merge)

    def counted(self) -> "Stream":
        """The stream with its census and its witnesses, from one pass. It needs only the variables' plans."""

        def work(table: Table) -> _Count:
            items, used = self.evaluate(table)
            factors = {
                key: item.value
                for key, item in items.items()
                if isinstance(item.value, Factor) and key != CLUSTER
            }
            frame = assemble(table, items, {}, (), used)
            clusters = None if frame.cluster is None else frame.clusters[0]
            witnesses = Witnesses.of(table, self.names, factors, used)
            return _Count(len(frame), Counter(frame.left_out), clusters, witnesses)

        if (count := self.source.fold(self.names, work, _Count.merged)) is None:
            raise DataError("The data has no rows.")
        clusters = None if count.clusters is None else len(count.clusters)
        census = Census(count.rows, dict(count.left_out), WEIGHTS in self.variables, clusters)
        return replace(self, census=census, witnesses=count.witnesses.table)

    def changed(self, change: Callable[[Frame], Frame], *, recount: bool = True) -> "Stream":
        stream = replace(self, changes=(*self.changes, change))
        if not recount:
            return stream

        def work(frame: Frame) -> _Count:
            after = change(frame)
            clusters = None if after.cluster is None else after.clusters[0]
            return _Count(len(after), Counter(after.left_out) - Counter(frame.left_out), clusters, none)

        none = Witnesses(self.witnesses.edited((), np.empty(0, np.intp), {}), {})
        if (count := self.fold(work, _Count.merged)) is None:
            return stream
        left_out = dict(Counter(self.census.left_out) + count.left_out)
        clusters = None if count.clusters is None else len(count.clusters)
        return replace(stream, census=Census(count.rows, left_out, self.census.is_weighted, clusters))

    def reading(self, *more: str) -> "Stream":
        """The stream with more columns in each part. Its witnesses are then merely its first rows."""
        if (names := tuple(dict.fromkeys([*self.names, *more]))) == self.names:
            return self
        with closing(self.source.parts(names)) as parts:
            first = next(parts)
        return replace(self, names=names, witnesses=first.edited(names, np.arange(min(first.height, 64)), {}))

    def without_predictors(self) -> "Stream":
        """The same rows with the response, weights and offset, which is less to read if none is left out."""
        if self.census.left_out or self.changes or self.within:
            return self
        kept = {key: own for key, own in self.variables.items() if key in (RESPONSE, WEIGHTS, *self.offsets)}
        names = tuple(name for own in kept.values() for name in columns_read(own.plan))
        return replace(self, variables=kept, names=names)

    def sample(self, rows: int, seed: int) -> Frame:
        """About so many of the rows, at random, in memory."""
        return self.frame(SampleTable(self.source, rows / len(self), seed, self.names))
