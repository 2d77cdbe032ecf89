"""Knowing a row by its values, since a query such as a join may give its rows in another order each time."""

import zlib
from collections.abc import Sequence

import numpy as np

from betahat.data.columns import Column
from betahat.data.factor import Factor
from betahat.data.table import Table
from betahat.support.arrays import Array, Floats, Ints

# A query's sums differ between runs in their last bits, so a fraction's key ignores these.
_NOISY_BITS = 24


def numbers_of(column: Column) -> Floats:
    """The values as numbers that do not depend on a part's own levels or type."""
    if isinstance(column, Factor):
        return np.array([*(zlib.crc32(level.encode()) for level in column.levels), np.nan])[column.codes]
    return column.astype(np.float64) + 0.0  # Adding zero turns -0 into 0.


def _mixed(bits: Array) -> Array:
    """SplitMix64's finaliser."""
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ bits >> 31)


def row_keys(table: Table, names: Sequence[str], seed: int = 0) -> Array:
    """A hash of each row's values in these columns."""
    keys = np.full(table.height, seed, np.uint64)
    for name in names:
        values = numbers_of(table.column(name))
        bits = values.view(np.uint64)
        rounded = (bits + (1 << _NOISY_BITS - 1)) >> _NOISY_BITS << _NOISY_BITS
        bits = np.where(values == np.trunc(values), bits, rounded)
        bits[np.isnan(values)] = 1
        keys = _mixed(keys + bits)
    return keys


def uniform_by_values(names: Sequence[str], seed: int, table: Table) -> Floats:
    return (row_keys(table, names, seed) >> 11) * 2.0**-53


def former_places(keys: Array, former: Array) -> Ints | None:
    """For each of the `former` keys, its place among `keys`. None if they are not the same rows."""
    if len(keys) != len(former):
        return None
    places, moved = np.arange(len(keys)), np.flatnonzero(keys != former)
    now, then = (moved[np.argsort(run[moved])] for run in (keys, former))
    if np.array_equal(keys[now], former[then]):
        places[then] = now
    elif np.isin(keys[now], former[then]).any():  # Otherwise no row has moved, and a few were rounded anew.
        return None
    return places


def order_sums(table: Table, column: Column) -> list[float]:
    """A sum over some of the rows that would tell if they had moved, and the size at which it is rounded."""
    _, number, first = table.place
    rows = np.r_[: min(max(1024 - first, 0), table.height), -first % 256 : table.height : 256]
    terms = np.nan_to_num(numbers_of(column[rows]) * 2.0**-64, nan=0, posinf=0, neginf=0)
    terms *= np.sin(first + rows + number / 2)
    return [terms.sum(), np.abs(terms).sum()]
