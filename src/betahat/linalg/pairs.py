"""The total weight at each pair of levels of crossed factors, as sparse tables.

There are two: the first factor's levels by the rest, and one triangle of the rest by themselves.
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from betahat.support.arrays import Floats, Ints

# From the rows' weights to the two tables.
Tabulator: TypeAlias = Callable[[Floats], list[Any]]
_Shape: TypeAlias = tuple[int, int]


def tabulator(codes: Sequence[Ints], sizes: Sequence[int], *, is_reused: bool = False) -> Tabulator:
    """One that `is_reused` takes longer to make, and then needs no sorting."""
    if len(sizes) == 1:
        return lambda _: [0, 0]
    from scipy.sparse import csr_array

    rest, starts = sum(sizes[1:]), np.cumsum([0, *sizes[1:]])
    others = [x + start if start else x for x, start in zip(codes[1:], starts, strict=False)]
    shapes, prepare = [(sizes[0], rest), (rest, rest)], _presorted if is_reused else _unsorted
    pairs = [[(codes[0], x) for x in others], list(combinations(others, 2))]
    makers = [[prepare(*pair, shape) for pair in its] for its, shape in zip(pairs, shapes, strict=True)]

    def tables(weights: Floats) -> list[Any]:
        parts = ([make(weights) for make in its] or [csr_array((rest, rest))] for its in makers)
        return [sum(more, first) for first, *more in parts]

    return tables


def _index_type(count: int, shape: _Shape) -> type:
    return np.int32 if count + sum(shape) < 2**31 else np.int64


def _unsorted(rows: Ints, columns: Ints, shape: _Shape) -> Callable[[Floats], Any]:
    from scipy.sparse import csr_array

    def table(weights: Floats) -> Any:
        kind = _index_type(len(rows), shape)
        summed = csr_array((weights, (rows.astype(kind), columns.astype(kind))), shape=shape)
        return csr_array((summed.data.astype(np.float64), summed.indices, summed.indptr), shape=shape)

    return table


def _presorted(rows: Ints, columns: Ints, shape: _Shape) -> Callable[[Floats], Any]:
    from scipy.sparse import csr_array

    row_bits, column_bits = len(rows).bit_length(), shape[1].bit_length()
    keys = rows << column_bits | columns
    if shape[0].bit_length() + column_bits + row_bits < 64:
        # Sorting keys that carry their positions is several times faster than argsort.
        keys <<= row_bits
        keys |= np.arange(len(keys))
        keys.sort()
        order = keys & (1 << row_bits) - 1
        keys >>= row_bits
    else:
        keys = keys[order := keys.argsort()]
    is_new = np.append(True, keys[1:] != keys[:-1])
    cells, kind = np.empty_like(order), _index_type(len(rows), shape)
    cells[order] = is_new.cumsum() - 1
    keys = keys[is_new]
    indices: Ints = (keys & (1 << column_bits) - 1).astype(kind)
    ends: Ints = keys.searchsorted(np.arange(shape[0] + 1) << column_bits).astype(kind)
    return lambda weights: csr_array((np.bincount(cells, weights), indices, ends), shape=shape)
