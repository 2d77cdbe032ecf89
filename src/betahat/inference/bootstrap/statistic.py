"""What a statistic returns, read as numbers with labels."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.data.columns import library_of
from betahat.errors import BetahatError
from betahat.support.arrays import Floats
from betahat.support.lazy import cached_property


@dataclass(frozen=True, eq=False)
class Values:
    numbers: Floats
    # The columns that name them in a table.
    labels: dict[str, list[Any]]
    # Whether the labels say what each number is, and not just where.
    is_named: bool = True

    @cached_property
    def keys(self) -> list[tuple[tuple[str, ...], int]]:
        """Each number's labels, and how many times those have come so far."""
        seen: Counter[tuple[str, ...]] = Counter()
        keys = []
        for key in zip(*(map(str, column) for column in self.labels.values()), strict=True):
            seen[key] += 1
            keys.append((key, seen[key]))
        return keys

    @property
    def names(self) -> list[str]:
        rows = zip(*self.labels.values(), strict=True)
        return [" ".join(str(label) for label in row if label is not None) for row in rows]

    def in_order_of(self, original: "Values") -> Floats:
        """With NaN for any that are absent, as is the row of a group that was not drawn."""
        if not original.is_named:
            if len(self.numbers) != len(original.numbers):
                raise BetahatError(f"Its length was not {len(original.numbers):,}, as it is for the fit.")
            return self.numbers
        found = dict(zip(self.keys, self.numbers.tolist(), strict=True))
        return np.array([found.get(key, np.nan) for key in original.keys])


def read_values(result: Any) -> Values:
    if hasattr(result, "tidy"):
        result = result.tidy()
    if library_of(result) and hasattr(result, "columns"):
        names = list(getattr(result, "column_names", result.columns))
        if "estimate" not in names:
            raise BetahatError("A table from statistic needs the column estimate. Return one of its columns.")
        numbers = _numbers(result["estimate"])
        labels = {name: _as_list(result[name]) for name in names[: names.index("estimate")]}
    elif hasattr(result, "items"):
        pairs = list(result.items())
        numbers, labels = _numbers([x for _, x in pairs]), {"term": [str(name) for name, _ in pairs]}
        if len(numbers) != len(pairs):
            raise BetahatError("A mapping from statistic must hold one number for each name.")
    else:
        numbers, labels = _numbers(result), {}
    if labels:
        return Values(numbers, labels)
    places = ["statistic"] if len(numbers) == 1 else list(map(str, range(len(numbers))))
    return Values(numbers, {"term": places}, is_named=False)


def _as_list(column: Any) -> list[Any]:
    if (library := library_of(column)) == "pandas":
        column = column.astype(object).where(column.notna(), None)
    return list(column.to_pylist() if library == "pyarrow" else column.to_list())


def _numbers(values: Any) -> Floats:
    try:
        if values is not None and (numbers := np.array(values, dtype=np.float64).ravel()).size:
            return numbers
    except (TypeError, ValueError):
        pass
    raise BetahatError(
        "statistic must return numbers: one, an array, a mapping, or a table with the column estimate."
    )
