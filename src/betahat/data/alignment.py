"""Refusing pandas inputs whose indexes disagree, since betahat pairs rows by position and not by label."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np

from betahat.errors import DataError


def index_of(value: object) -> Any:
    """The row labels of a pandas Series or DataFrame, and None for anything else."""
    return getattr(value, "index", None) if hasattr(value, "iloc") else None


def require_same_order(given: Mapping[str, object], index: Any = None) -> None:
    """Refuse values that hold the same labels in different orders. `index` is the data's, if it has one."""
    distinct = {} if index is None else {"the data": index}
    for name, value in given.items():
        if (labels := index_of(value)) is not None and not any(map(labels.equals, distinct.values())):
            distinct[name] = labels
    for first, second in combinations(distinct, 2):
        if _is_permutation(distinct[first], distinct[second]):
            raise DataError(
                f"The index of {second} has the same labels as that of {first}, in another order. Rows are "
                "paired by position. To pair them by label, reindex() one to the other's index. If they "
                "already match row for row, pass one without its index, by to_numpy()."
            )


def _is_permutation(one: Any, other: Any) -> bool:
    if len(one) != len(other):
        return False
    codes, _ = one.to_flat_index().append(other.to_flat_index()).factorize()
    first, second = codes.reshape(2, -1)
    return not np.array_equal(first, second) and np.array_equal(np.sort(first), np.sort(second))
