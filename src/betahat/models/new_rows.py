"""A result for each row of new data, in the form that suits the data: at once, or lazily."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from betahat.arrays import Floats
from betahat.data.results import DataFrame, make_table
from betahat.data.streams.source import Source
from betahat.data.table import Table
from betahat.design.expressions.plan import require_columns

Work = Callable[[Table], dict[str, Floats]]


def _lazily(data: Source, work: Work) -> DataFrame:
    """With the data's own columns, since another run of a query may give its rows in another order."""
    return data.mapped(data.names, lambda table: table.beside(None, work(table)))


def _at_once(data: Table | Source, names: Sequence[str], work: Work) -> dict[str, Floats]:
    if isinstance(data, Table):
        return work(data)
    parts = data.fold(names, lambda table: [work(table)], list.__iadd__) or []
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _stays_lazy(data: Table | Source, names: Sequence[str]) -> bool:
    if not isinstance(data, Source):
        return False
    require_columns(names, data)
    return data.is_lazy


def predictions(data: Table | Source, names: Sequence[str], work: Callable[[Table], Floats]) -> Any:
    """An array or, for a lazy table, that table with the column `fit`. `names` are the columns needed."""
    if _stays_lazy(data, names):
        assert isinstance(data, Source)
        return _lazily(data, lambda table: {"fit": work(table)})
    return _at_once(data, names, lambda table: {"fit": work(table)})["fit"]


def table_by_rows(data: Table | Source, names: Sequence[str], work: Work, library: str) -> DataFrame:
    if _stays_lazy(data, names):
        assert isinstance(data, Source)
        return _lazily(data, work)
    columns = _at_once(data, names, work)
    return data.aligned(None, columns, library) if isinstance(data, Table) else make_table(library, columns)
