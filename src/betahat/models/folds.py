"""Dividing a model's rows: into folds, or into those to train on and those to hold out."""

import operator
from collections import Counter
from collections.abc import Callable
from itertools import accumulate
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from betahat import text
from betahat.arrays import Floats, Ints
from betahat.data.columns import Column, read_column
from betahat.data.factor import Factor, sorted_levels
from betahat.data.table import Table
from betahat.design.expressions.plan import require_columns
from betahat.design.expressions.values import as_factor
from betahat.design.frame import Frame
from betahat.design.streams.stream import Stream
from betahat.errors import BetahatError, DataError, blaming, generator, whole_number
from betahat.models.model import Model

_NEEDS_LABELS = "folds needs a label for every row, and at least two different ones."


def assign_folds(folds: Any, frame: Frame, seed: int | np.random.Generator | None) -> Ints:
    """Each used row's fold, from zero. `folds` is a count, a column's name, or a label for each row."""
    if isinstance(folds, Real):
        if (count := whole_number("folds", folds, 2)) > len(frame):
            raise BetahatError(f"There are {count:,} folds but only {len(frame):,} rows.")
        return generator(seed).permutation(len(frame)) % count
    if is_column := isinstance(folds, str):
        require_columns([folds], frame.table)
    with blaming("folds"):
        labels = as_factor(frame.table.column(folds) if is_column else read_column(folds, "folds"))
    if len(labels) not in (len(frame), frame.table.height):
        raise BetahatError(f"folds has {len(labels):,} labels, but the model uses {len(frame):,} rows.")
    codes = labels.codes if len(labels) == len(frame) else labels.codes[frame.rows]
    distinct, fold = np.unique(codes, return_inverse=True)
    if distinct[0] < 0 or len(distinct) < 2:
        raise BetahatError(_NEEDS_LABELS)
    return fold


class Folds(NamedTuple):
    """How many folds there are, and the fold of each row in a part of `model`."""

    size: int
    model: Model
    of: Callable[[Model], Ints]


def read_folds(folds: Any, model: Model, seed: int | np.random.Generator | None) -> Folds:
    """As `assign_folds`, also for streamed rows. There, random folds are only about equal in size."""
    if not isinstance(stream := model.data, Stream):
        fold = assign_folds(folds, model.frame, seed)
        return Folds(int(fold.max()) + 1, model, lambda _: fold)
    if isinstance(folds, Real):
        count, own_seed = whole_number("folds", folds, 2), int(generator(seed).integers(2**63))
        return Folds(count, model, lambda part: (_uniform(part, own_seed) * count).astype(np.intp))
    column: Callable[[Table], Column]
    if isinstance(folds, str):
        require_columns([folds], stream.source)
        model, column = model.reading(folds), operator.methodcaller("column", folds)
    else:
        column = _by_position(read_column(folds, "folds"), stream)

    def labels(part: Model) -> Factor:
        with blaming("folds"):
            return as_factor(column(part.frame.table)[part.frame.in_table(slice(None))])

    def found(part: Model) -> set[str | None]:
        own = labels(part)
        return {*own.occurring(), *[None] * bool(own.missing.any())}

    distinct = model.over(found, lambda one, other: one | other)
    if None in distinct or len(distinct) < 2:
        raise BetahatError(_NEEDS_LABELS)
    levels = sorted_levels([str(level) for level in distinct], by_value=True)
    return Folds(len(levels), model, lambda part: labels(part).with_levels(levels).codes)


def _by_position(labels: Column, stream: Stream) -> Callable[[Table], Column]:
    heights = (
        stream.source.fold((), lambda table: Counter({table.place.number: table.height}), operator.add)
        or Counter()
    )
    if len(labels) != heights.total():
        raise BetahatError(f"folds has {len(labels):,} labels, but the data has {heights.total():,} rows.")
    starts = dict(zip(heights, accumulate(heights.values(), initial=0), strict=False))
    return lambda table: labels[starts[table.place.number] + table.place.first_row :][: table.height]


def _uniform(part: Model, seed: int) -> Floats:
    return part.frame.table.uniform(seed)[part.frame.in_table(slice(None))]


def held_out(model: Model, share: float, random: np.random.Generator) -> tuple[Model, Model]:
    """The rows to train on, and a random share to score."""
    rows = len(model.data)
    if model.is_streamed:
        seed = int(random.integers(2**63))
        test = model.where(lambda part: _uniform(part, seed) < share)
        training = model.where(lambda part: _uniform(part, seed) >= share)
    else:
        test, training = (
            model.subset(np.sort(own)) for own in np.split(random.permutation(rows), [round(share * rows)])
        )
    if not (len(test.data) and len(training.data)):
        raise DataError(
            f"A share of {share:g} cannot be held out of {text.count(rows, 'row')}. Give another share."
        )
    return training, test


def lost_validation() -> BetahatError:
    return BetahatError(
        "This model was tuned on a validation table, which a saved model does not keep. Fit it afresh."
    )
