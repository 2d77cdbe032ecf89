"""Telling a column that is constant up to rounding from one that merely lies far from zero.

`b - a` can be 0.1 in every row and still vary in its twelfth digit, while a minute of epoch seconds
varies only in its ninth. So the spread alone cannot decide. Rounding leaves values that fill all their
digits and repeat a few multiples of the operands' last place; measurements do not.
"""

import numpy as np

from betahat.support.arrays import Floats

# Each is a range as a share of the values' size. Above R's tolerance, a column varies.
VARIES = 1e-7
_LAST_PLACES = 2e-14
_CANCELLED = 1e-12
_RECORDED_DIGITS = 13
MOST_ROUNDED_VALUES = 64


def may_be_rounding(x: Floats) -> bool:
    """False if the first and last values already show that a column varies, which is the usual case."""
    return len(x) > 1 and not abs((first := x.item(0)) - x.item(-1)) >= VARIES * abs(first)


def is_recorded(values: Floats) -> bool:
    """Whether values are whole or have few digits, as those that were typed or measured."""
    return all(x.is_integer() or float(f"{x:.{_RECORDED_DIGITS}g}") == x for x in values.tolist())


def is_rounding(distinct: Floats, rows: int) -> bool:
    """Whether a column's distinct values, in rising order, differ only by rounding. Exact constants do not.

    If there are more than `MOST_ROUNDED_VALUES`, any that many which include both extremes will do.
    """
    share = (distinct[-1] - distinct[0]) / (np.abs(distinct).max() or 1.0)
    if not 0 < share < VARIES:
        return False
    if share <= _LAST_PLACES:
        return True
    # A clock's readings can be whole steps from a start that fills all its digits.
    if is_recorded(distinct) or not (np.diff(distinct) % 1).any():
        return False
    return bool(share <= _CANCELLED or len(distinct) < min(rows, MOST_ROUNDED_VALUES))


def few_distinct(x: Floats) -> Floats:
    """What `is_rounding` needs of some values. Those of several parts can be joined and passed in again."""
    if len(x) and not (high := x.max()) - (low := x.min()) < VARIES * abs(high):
        return np.array([low, high])
    distinct = np.unique(x)
    return np.delete(distinct, slice(MOST_ROUNDED_VALUES - 1, -1))


def is_constant(x: Floats) -> bool:
    """Whether finite values are all the same, exactly or up to rounding."""
    if not may_be_rounding(x):
        return len(x) < 2 or not x.any()
    distinct = few_distinct(x)
    return len(distinct) == 1 or is_rounding(distinct, len(x))


def levelled(columns: Floats) -> Floats:
    """Columns × rows, in which each column that is constant up to rounding is exactly so."""
    if not columns.size:
        return columns
    suspects = np.flatnonzero(np.abs(columns[:, 0] - columns[:, -1]) < VARIES * np.abs(columns[:, 0]))
    sample = columns[suspects, :: max(columns.shape[1] // 64, 1)]
    suspects = suspects[np.ptp(sample, axis=1) < VARIES * np.abs(sample[:, 0])]
    noisy = [j for j in suspects if is_rounding(few_distinct(columns[j]), columns.shape[1])]
    if noisy:
        columns = columns.copy()
        columns[noisy] = columns[noisy, :1]
    return columns
