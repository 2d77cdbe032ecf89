"""Sums of products of a few long rows, by whichever BLAS routine is quickest for their shape."""

import numpy as np

from betahat.support import blas
from betahat.support.arrays import Floats

_LONG = 2_000
# BLAS's symmetric routine does half the work, but is slower than its general one for so few rows.
_FEW, _FEW_WEIGHTED = 6, 14
# Past this many multiplications, OpenBLAS first copies the operands of its general routine.
_MOST_IN_PLACE = 1_000_000
_NUMBERS_IN_CACHE = 128_000
# BLAS multiplies _TILE rows by up to _MOST_TILED others, _SLAB values at a time, without copying them.
_TILE, _SLAB, _MOST_TILED = 8, 1_024, 120


def gram_of(rows: Floats) -> Floats:
    """rows @ rows.T."""
    if len(rows) < 2 or rows.shape[1] < _LONG:
        return rows @ rows.T
    if len(rows) <= _FEW and rows.size * len(rows) > _MOST_IN_PLACE:
        return sum(map(gram_of, np.array_split(rows, 2, axis=1)), np.zeros(()))
    if len(rows) <= _FEW:
        gram = np.empty((len(rows), len(rows)))
        gram[1:] = rows[1:] @ rows.T
        gram[0, 0], gram[0, 1:] = rows[0] @ rows[0], gram[1:, 0]
        return gram
    return tiled(rows) if _suits_tiles(rows) else rows @ rows.T


def weighted_gram(
    rows: Floats,
    weights: Floats,
    last: Floats | None = None,
    *,
    signed: bool = False,
    weighted: Floats | None = None,
) -> Floats:
    """(rows * weights) @ rows.T, with `last` in place of the last weighted row.

    Weights may be negative only if `signed`. A caller that has the `weighted` rows may pass them.
    """
    if len(rows) > _FEW and _suits_tiles(rows):
        return tiled(rows, weights, last)
    if signed or len(rows) <= _FEW_WEIGHTED:
        gram = (weighted_rows(rows, weights, last) if weighted is None else weighted) @ rows.T
    else:
        # In runs short enough for the weighted copy to stay in the core's own cache.
        gram, step = np.zeros((len(rows), len(rows))), max(_NUMBERS_IN_CACHE // len(rows), 2_048)
        for run in (slice(start, start + step) for start in range(0, len(weights), step)):
            rooted = rows[:, run] * np.sqrt(weights[run])
            piece = rooted @ rooted.T
            if last is not None:
                piece[-1] = rows[:, run] @ last[run]
            gram += piece
    gram[:, -1] = gram[-1]
    return gram


def weighted_rows(rows: Floats, weights: Floats, last: Floats | None) -> Floats:
    weighted = rows * weights
    if last is not None:
        weighted[-1] = last
    return weighted


def _suits_tiles(rows: Floats) -> bool:
    is_shaped = rows.shape[1] >= _LONG and len(rows) <= _MOST_TILED and rows.strides[1] == rows.itemsize
    return is_shaped and blas.multiplies_in_place()


def tiled(rows: Floats, weights: Floats | None = None, last: Floats | None = None) -> Floats:
    """The lower triangle from many small products, mirrored."""
    (width, length), count = rows.shape, -(-rows.shape[1] // _SLAB)
    whole = length - length % (8 * count)

    def slabs(part: Floats) -> Floats:
        return part[:, :whole].reshape(len(part), count, -1).swapaxes(0, 1)

    sums, right = np.zeros((count + 1, width, width)), slabs(rows).swapaxes(1, 2)
    for start in range(0, width, _TILE):
        stop, left = start + _TILE, rows[start : start + _TILE]
        if weights is not None:
            left = weighted_rows(left, weights, last if stop >= width else None)
        np.matmul(slabs(left), right[:, :, :stop], out=sums[:-1, start:stop, :stop])
        if whole < length:
            np.matmul(left[:, whole:], rows[:stop, whole:].T, out=sums[-1, start:stop, :stop])
    lower = sums.sum(axis=0)
    return np.asarray(np.where(np.tri(width, dtype=bool), lower, lower.T))
