"""Dividing a model's rows into folds."""

from numbers import Real
from typing import Any

import numpy as np

from betahat.arrays import Ints
from betahat.data.columns import read_column
from betahat.design.expressions.plan import unknown_column
from betahat.design.expressions.values import as_factor
from betahat.design.frame import Frame
from betahat.errors import BetahatError, blaming, generator, whole_number


def assign_folds(folds: Any, frame: Frame, seed: int | np.random.Generator | None) -> Ints:
    """Each used row's fold, from zero. `folds` is a count, a column's name, or a label for each row."""
    if isinstance(folds, Real):
        if (count := whole_number("folds", folds, 2)) > len(frame):
            raise BetahatError(f"There are {count:,} folds but only {len(frame):,} rows.")
        return generator(seed).permutation(len(frame)) % count
    if (is_column := isinstance(folds, str)) and folds not in frame.table:
        raise unknown_column(folds, frame.table)
    with blaming("folds"):
        labels = as_factor(frame.table.column(folds) if is_column else read_column(folds, "folds"))
    if len(labels) not in (len(frame), frame.table.height):
        raise BetahatError(f"folds has {len(labels):,} labels, but the model uses {len(frame):,} rows.")
    codes = labels.codes if len(labels) == len(frame) else labels.codes[frame.rows]
    distinct, fold = np.unique(codes, return_inverse=True)
    if distinct[0] < 0 or len(distinct) < 2:
        raise BetahatError("folds needs a label for every row, and at least two different ones.")
    return fold
