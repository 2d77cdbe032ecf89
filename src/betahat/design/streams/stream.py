"""A model's rows when they are not in memory. Each pass turns one part at a time into a frame."""

import operator
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from betahat.data.factor import Factor
from betahat.data.streams.order import former_places, row_keys, uniform_by_values
from betahat.data.streams.sample import SampleTable
from betahat.data.streams.source import Source, changed
from betahat.data.table import Table
from betahat.design.evaluation import Evaluated, assemble, complete_rows
from betahat.design.expressions.plan import Evaluator, columns_read
from betahat.design.expressions.user import Environment
from betahat.design.expressions.values import as_factor, unusable_rows
from betahat.design.frame import Frame, RowCounts
from betahat.design.inputs import CLUSTER, RESPONSE, SUBSET, WEIGHTS
from betahat.design.streams.level_sample import ORDINARY_ROWS, LevelSample
from betahat.design.variables import Variable
from betahat.errors import DataError, already_warned, blaming, warn
from betahat.support.arrays import Array, Floats, Mask

Result = TypeVar("Result")

MAX_CLUSTERS = 5_000_000
_ROLES = (RESPONSE, WEIGHTS, CLUSTER, SUBSET)
# Rows drawn by a hash of their values are drawn with their duplicates, harmless up to this share.
_FEW_REPEATS = 0.01
# The keys of a query's rows, in the order of the first array that was made of them.
_first_keys = WeakKeyDictionary["Stream", Array]()


class _Count(NamedTuple):
    rows: int
    left_out: Counter[str]
    clusters: Array | None
    level_sample: LevelSample

    def merged(self, other: "_Count") -> "_Count":
        clusters = self.clusters
        if clusters is not None and other.clusters is not None:
            clusters = np.union1d(clusters, other.clusters) if len(other.clusters) else clusters
            if len(clusters) > MAX_CLUSTERS:
                raise DataError(f"Streamed data may have {MAX_CLUSTERS:,} clusters at most.")
        level_sample = self.level_sample.merged(other.level_sample)
        return _Count(self.rows + other.rows, self.left_out + other.left_out, clusters, level_sample)


@dataclass(frozen=True, eq=False)
class Stream:
    source: Source
    env: Environment
    # The model's variables by their labels, and the response, weights and cluster under their own keys.
    variables: Mapping[str, Variable]
    offsets: tuple[str, ...]
    # The columns to read.
    names: tuple[str, ...]
    # Another stream, to whose rows this one is restricted.
    within: "Stream | None"
    # What is done to each frame afterwards, such as leaving out more rows.
    changes: tuple[Callable[[Frame], Frame], ...]
    counts: RowCounts
    # A few complete rows, among which every level occurs.
    level_sample: Table

    def __len__(self) -> int:
        return self.counts.rows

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
            return items, complete_rows(evaluator, items, allowed)

    def frame(self, table: Table) -> Frame:
        with already_warned():  # `counted` has given these warnings.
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

    def _keys(self, frame: Frame) -> Array:
        return row_keys(frame.table, self.names)[frame.in_table(slice(None))]

    def joined(self, rule: Callable[[Frame], Floats]) -> Floats:
        """The value that `rule` gives for each row. Every call gives the rows in the same order."""
        is_opaque = self.source.is_opaque

        def work(frame: Frame) -> list[tuple[Floats, Array | None]]:
            return [(rule(frame), self._keys(frame) if is_opaque else None)]

        values, keys = zip(*self.fold(work, list.__iadd__) or (), strict=True)
        if not is_opaque:
            return np.concatenate(values, axis=-1)
        found = np.concatenate(keys)
        if (places := former_places(found, _first_keys.setdefault(self, found))) is None:
            raise changed("The query's result")
        if self.source.is_reordered:
            warn(
                "The query gives its rows in another order each time that it runs. This fit's arrays match "
                "each other, but not another fit's, nor any table of the query's. "
                "augment() gives the values beside their rows."
            )
        return np.asarray(np.concatenate(values, axis=-1)[..., places])

    def uniform(self, seed: int, *, in_one_pass: bool = False) -> Callable[[Table], Floats]:
        """A random number for each row of a part, which stays with that row in every pass."""

        def repeats(frame: Frame) -> int:
            keys = np.sort(self._keys(frame))
            return int(np.count_nonzero(keys[1:] == keys[:-1]))

        if self.source.is_opaque:
            if (self.fold(repeats, operator.add) or 0) <= _FEW_REPEATS * len(self):
                return partial(uniform_by_values, self.names, seed)
            if not in_one_pass:
                self.source.rely_on_order("rows that repeat each other cannot be held out")
        return operator.methodcaller("uniform", seed)

    def counted(self) -> "Stream":
        """The stream with its counts and level sample, from one pass. It needs only the variables' plans."""

        def work(table: Table) -> _Count:
            items, used = self.evaluate(table)
            factors = {
                key: item.value
                for key, item in items.items()
                if isinstance(item.value, Factor) and key not in (CLUSTER, SUBSET)
            }
            frame = assemble(table, items, {}, (), used)
            clusters = None if frame.cluster is None else frame.clusters[0]
            level_sample = LevelSample.of(table, self.names, factors, used)
            return _Count(len(frame), Counter(frame.left_out), clusters, level_sample)

        if (count := self.source.fold(self.names, work, _Count.merged)) is None:
            raise DataError("The data has no rows.")
        clusters = None if count.clusters is None else len(count.clusters)
        counts = RowCounts(count.rows, dict(count.left_out), WEIGHTS in self.variables, clusters)
        return replace(self, counts=counts, level_sample=count.level_sample.table)

    def changed(self, change: Callable[[Frame], Frame], *, recount: bool = True) -> "Stream":
        """The stream with `change` applied to each frame. `recount` costs a pass, to count the rows left."""
        stream = replace(self, changes=(*self.changes, change))
        if not recount:
            return stream

        def work(frame: Frame) -> _Count:
            after = change(frame)
            clusters = None if after.cluster is None else after.clusters[0]
            return _Count(len(after), Counter(after.left_out) - Counter(frame.left_out), clusters, none)

        none = LevelSample(self.level_sample.edited((), np.empty(0, np.intp), {}), {})
        if (count := self.fold(work, _Count.merged)) is None:
            return stream
        left_out = dict(Counter(self.counts.left_out) + count.left_out)
        clusters = None if count.clusters is None else len(count.clusters)
        return replace(stream, counts=RowCounts(count.rows, left_out, self.counts.is_weighted, clusters))

    def reading(self, *more: str) -> "Stream":
        """The stream with more columns in each part. Its level sample is then merely its first rows."""
        if (names := tuple(dict.fromkeys([*self.names, *more]))) == self.names:
            return self
        first = self.source.first_part(names)
        rows = np.arange(min(first.height, ORDINARY_ROWS))
        return replace(self, names=names, level_sample=first.edited(names, rows, {}))

    def without_predictors(self) -> "Stream":
        """The same rows with only the response, weights and offset, unless predictors decide the rows."""
        if self.counts.left_out or self.changes or self.within:
            return self
        kept = {
            key: variable
            for key, variable in self.variables.items()
            if key in (RESPONSE, WEIGHTS, *self.offsets)
        }
        names = tuple(name for variable in kept.values() for name in columns_read(variable.plan))
        return replace(self, variables=kept, names=names)

    def sample(self, rows: int, seed: int, *, any_column: bool = False) -> Frame:
        """A random sample of about `rows` rows, in memory. With `any_column`, unused columns can be read."""
        names = list(self.names)
        if any_column and self.source.is_reordered:  # A later pass would sample other rows.
            first = self.source.first_part(self.source.names)
            for name in (name for name in first.names if name not in self.names):
                with suppress(DataError):
                    first.column(name)
                    names.append(name)
        return self.frame(SampleTable(self.source, rows / len(self), seed, names))
