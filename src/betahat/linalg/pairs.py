"""The total weight at each pair of levels of crossed factors, as sparse tables.

There are two: the first factor's levels by the rest, and one triangle of the rest by themselves.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate, combinations
from typing import Any, TypeAlias

import numpy as np

from betahat.support.arrays import Array, Floats, Ints

# From the rows' weights to the two tables.
Tabulator: TypeAlias = Callable[[Floats], list[Any]]
_Shape: TypeAlias = tuple[int, int]


def pair_counts(codes: Sequence[Ints], sizes: Sequence[int]) -> list[Any]:
    """The tables for weights of one."""
    return _joined([[_counted(*pair) for pair in its] for its in _pairs(codes, sizes)], sizes)


def tabulator(codes: Sequence[Ints], sizes: Sequence[int]) -> Tabulator:
    """The rows are sorted once, for any weights."""
    makers = [[_weigher(*pair) for pair in its] for its in _pairs(codes, sizes)]
    return lambda weights: _joined([[make(weights) for make in its] for its in makers], sizes)


def _pairs(codes: Sequence[Ints], sizes: Sequence[int]) -> list[list[tuple[Ints, Ints, _Shape]]]:
    """For each table and pair of factors in it: the rows, the columns and the table's shape."""
    rest, starts = sum(sizes[1:]), accumulate(sizes[1:], initial=0)
    others = [x + start if start else x for x, start in zip(codes[1:], starts, strict=False)]
    return [
        [(codes[0], x, (sizes[0], rest)) for x in others],
        [(one, other, (rest, rest)) for one, other in combinations(others, 2)],
    ]


def _joined(pieces: list[list[Any]], sizes: Sequence[int]) -> list[Any]:
    if not (rest := sum(sizes[1:])):
        return [0, 0]
    from scipy.sparse import csr_array

    return [reduce(operator.add, its) if its else csr_array((rest, rest)) for its in pieces]


def _keys(rows: Ints, columns: Ints, shape: _Shape, kind: type) -> Array:
    keys = np.left_shift(rows, shape[1].bit_length(), dtype=kind, casting="unsafe")
    return np.asarray(np.bitwise_or(keys, columns, out=keys, dtype=kind, casting="unsafe"))


def _table_at(keys: Array, shape: _Shape) -> Callable[[Floats], Any]:
    """From a value for each of these distinct keys, which are in order, to a table."""
    from scipy.sparse import csr_array

    bits, kind = shape[1].bit_length(), np.int32 if len(keys) + sum(shape) < 2**31 else np.int64
    indices, ends = (keys & (1 << bits) - 1).astype(kind), np.zeros(shape[0] + 1, kind)
    np.bincount(keys >> bits, minlength=shape[0]).cumsum(out=ends[1:])
    return lambda values: csr_array((values, indices, ends), shape=shape)


def _counted(rows: Ints, columns: Ints, shape: _Shape) -> Any:
    is_short = shape[0].bit_length() + shape[1].bit_length() <= 32
    (keys := _keys(rows, columns, shape, np.uint32 if is_short else np.int64)).sort()
    is_bound = np.ones(len(keys) + 1, dtype=bool)
    np.not_equal(keys[1:], keys[:-1], out=is_bound[1:-1])
    bounds = np.flatnonzero(is_bound)
    return _table_at(keys[bounds[:-1]], shape)(np.subtract(bounds[1:], bounds[:-1], dtype=np.float64))


def _weigher(rows: Ints, columns: Ints, shape: _Shape) -> Callable[[Floats], Any]:
    keys, row_bits = _keys(rows, columns, shape, np.int64), len(rows).bit_length()
    if shape[0].bit_length() + shape[1].bit_length() + row_bits < 64:
        # Sorting keys that carry their positions is several times faster than argsort.
        keys <<= row_bits
        keys |= np.arange(len(keys))
        keys.sort()
        order = keys & (1 << row_bits) - 1
        keys >>= row_bits
    else:
        keys = keys[order := keys.argsort()]
    is_new = np.ones(len(keys), dtype=bool)
    np.not_equal(keys[1:], keys[:-1], out=is_new[1:])
    table, cells = _table_at(keys[is_new], shape), np.empty_like(order)
    cells[order] = np.cumsum(is_new, out=keys)
    return lambda weights: table(np.bincount(cells, weights, 1)[1:].astype(np.float64, copy=False))
