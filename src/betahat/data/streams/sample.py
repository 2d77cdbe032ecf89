"""A random share of streamed rows, in memory. A column is fetched when it is first asked for."""

from collections.abc import Sequence

import numpy as np

from betahat.data.clock import Clock
from betahat.data.columns import Column
from betahat.data.results import Columns, DataFrame
from betahat.data.streams.source import Source
from betahat.data.table import Table, stacked
from betahat.support.arrays import Ints


class SampleTable(Table):
    def __init__(self, source: Source, share: float, seed: int, names: Sequence[str]) -> None:
        self._source, self._share, self._seed, self.library = source, share, seed, source.library
        first = self._fetch(names)
        super().__init__(None, source.names, first.height)
        self._columns = {name: first.column(name) for name in names}

    def _fetch(self, names: Sequence[str]) -> Table:
        share, seed = self._share, self._seed

        def work(table: Table) -> list[Table]:
            return [table.edited(names, np.flatnonzero(table.uniform(seed) < share), {})]

        parts = self._source.fold(names, work, list.__iadd__)
        return stacked(parts or [])

    def clock(self, name: str) -> Clock | None:
        return self._source.head([name]).clock(name)

    def _read(self, place: int, name: str) -> Column:
        self._source.rely_on_order("a sample of them cannot be given more columns")
        return self._fetch([self.names[place]]).column(self.names[place])

    def _beside(self, rows: Ints | None, extra: Columns) -> DataFrame:
        return self.edited(list(self._columns), None, {}).beside(rows, extra)
