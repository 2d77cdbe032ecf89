"""Dividing a model's rows: into folds, or into those to train on and those to hold out."""

import operator
from collections import Counter
from collections.abc import Callable
from itertools import accumulate
from numbers import Real
from types import EllipsisType
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np

from betahat.data.columns import Column, read_column
from betahat.data.factor import Factor, sorted_levels
from betahat.data.table import Table
from betahat.design.expressions.plan import require_columns
from betahat.design.expressions.values import as_factor
from betahat.design.frame import Frame
from betahat.design.model import Model
from betahat.design.new_data import new_table
from betahat.design.streams.stream import Stream
from betahat.errors import BetahatError, DataError, blaming, generator, probability, whole_number
from betahat.linalg.basis import Basis
from betahat.support import text
from betahat.support.arrays import Floats, Ints

# Stands for a validation table in a loaded model.
LOST: Final = ...
Validation: TypeAlias = Table | float | EllipsisType | None

_NUMBERS_AT_ONCE = 2_000_000
_NEEDS_LABELS = "folds needs a label for every row, and at least two different ones."


def _deal(folds: Any, units: int, noun: str, seed: int | np.random.Generator | None) -> Ints:
    if (count := whole_number("folds", folds, 2)) > units:
        raise BetahatError(f"There are {count:,} folds but only {units:,} {noun}.")
    return generator(seed).permutation(units) % count


def _cluster_numbers(model: Model) -> Callable[[Model], Ints]:
    """The number of each row's cluster among all the model's, in any part of the rows."""
    if not model.is_streamed:
        return lambda part: part.frame.clusters[1]
    every = np.sort(model.over(lambda part: part.frame.clusters[0], np.union1d))
    return lambda part: np.searchsorted(every, part.frame.clusters[0])[part.frame.clusters[1]]


def assign_folds(folds: Any, frame: Frame, seed: int | np.random.Generator | None) -> Ints:
    """Each used row's fold, from zero. `folds` is a count, a column's name, or a label for each row.

    Random folds keep each cluster whole, since its rows would otherwise help to predict each other.
    """
    if isinstance(folds, Real):
        if frame.cluster is None:
            return _deal(folds, len(frame), "rows", seed)
        if len(frame.clusterings) > 1:
            raise BetahatError(
                "Random folds cannot keep the clusters of several variables whole. "
                "Give each row's fold, or use a fit with one cluster variable."
            )
        keys, codes = frame.clusters
        return _deal(folds, len(keys), "clusters", seed)[codes]
    frame.require_same_order("folds", folds)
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
    if isinstance(folds, Real) and (clusters := model.counts.clusters):
        dealt, number = _deal(folds, clusters, "clusters", seed), _cluster_numbers(model)
        return Folds(int(dealt.max()) + 1, model, lambda part: dealt[number(part)])
    if isinstance(folds, Real):
        count, uniform = whole_number("folds", folds, 2), _uniform(stream, generator(seed), in_one_pass=True)
        return Folds(count, model, lambda part: (uniform(part) * count).astype(np.intp))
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
        factor = labels(part)
        return {*factor.occurring(), *[None] * bool(factor.missing.any())}

    distinct = model.over(found, lambda one, other: one | other)
    if None in distinct or len(distinct) < 2:
        raise BetahatError(_NEEDS_LABELS)
    levels = sorted_levels([str(level) for level in distinct], by_value=True)
    return Folds(len(levels), model, lambda part: labels(part).with_levels(levels).codes)


def _by_position(labels: Column, stream: Stream) -> Callable[[Table], Column]:
    stream.source.rely_on_order("folds must name a column")
    heights = (
        stream.source.fold((), lambda table: Counter({table.place.number: table.height}), operator.add)
        or Counter()
    )
    if len(labels) != heights.total():
        raise BetahatError(f"folds has {len(labels):,} labels, but the data has {heights.total():,} rows.")
    starts = dict(zip(heights, accumulate(heights.values(), initial=0), strict=False))
    return lambda table: labels[starts[table.place.number] + table.place.first_row :][: table.height]


def _uniform(stream: Stream, random: np.random.Generator, *, in_one_pass: bool) -> Callable[[Model], Floats]:
    draw = stream.uniform(int(random.integers(2**63)), in_one_pass=in_one_pass)
    return lambda part: draw(part.frame.table)[part.frame.in_table(slice(None))]


def held_out(model: Model, share: float, random: np.random.Generator) -> tuple[Model, Model]:
    """The rows to train on, and a random share of the rows, or of the clusters, to score."""
    rows, noun = len(model.data), "row"
    if clusters := model.counts.clusters:
        rows, noun, number = clusters, "cluster", _cluster_numbers(model)
        is_test = random.permutation(clusters) < round(share * clusters)
        test = model.where(lambda part: is_test[number(part)])
        training = model.where(lambda part: ~is_test[number(part)])
    elif isinstance(model.data, Stream):
        uniform = _uniform(model.data, random, in_one_pass=False)
        test = model.where(lambda part: uniform(part) < share)
        training = model.where(lambda part: uniform(part) >= share)
    else:
        test, training = (
            model.subset(np.sort(side)) for side in np.split(random.permutation(rows), [round(share * rows)])
        )
    if not (len(test.data) and len(training.data)):
        raise DataError(
            f"A share of {share:g} cannot be held out of {text.count(rows, noun)}. Give another share."
        )
    return training, test


def left_out_shifts(model: Model, basis: Basis, root: Floats, scores: Floats, weights: Floats) -> Floats:
    """How far each row's linear predictor falls when its cluster is left out, by one Newton step.

    That is exact for a linear model. `root` is a square root of the covariance of the working columns'
    coefficients. The result is NaN in a cluster that the others cannot predict.
    """
    codes = model.frame.clusters[1]
    sizes = np.bincount(codes)[codes]
    order = np.lexsort((codes, sizes))
    shifts = np.empty(len(codes))
    for rows in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
        size = int(sizes[rows[0]])
        batch = max(_NUMBERS_AT_ONCE // (size * model.design.width + 1), 1) * size
        for run in (rows[first : first + batch] for first in range(0, len(rows), batch)):
            block = basis.convert(model.subset(run).block(slice(0, len(run))))
            z = block.dot(root).T.reshape(len(run) // size, size, -1)
            weighted = z * np.sqrt(weights[run]).reshape(-1, size, 1)
            total = z.mT @ scores[run].reshape(-1, size, 1)
            if size < z.shape[2]:  # Woodbury's identity makes the system as small as the cluster.
                step: Floats = total + weighted.mT @ _solve_slack(weighted @ weighted.mT, weighted @ total)
            else:
                step = _solve_slack(weighted.mT @ weighted, total)
            shifts[run] = (z @ step).reshape(-1)
    return shifts


def _solve_slack(leverages: Floats, right: Floats) -> Floats:
    """(I - H)⁻¹ b for a stack of each, or NaN where H has an eigenvalue of 1."""
    values, axes = np.linalg.eigh(leverages)
    return np.asarray(axes @ (axes.mT @ right / np.where(values < 1 - 1e-9, 1 - values, np.nan)[..., None]))


class FixedSeed(NamedTuple):
    """A seed that a fit has drawn. An update passes it on as it is, and so holds out the same rows."""

    value: int


def fixed_seed(seed: Any) -> FixedSeed:
    return seed if isinstance(seed, FixedSeed) else FixedSeed(int(generator(seed).integers(2**63)))


def read_validation(given: Any, model: Model, argument: str = "validation") -> Validation:
    if isinstance(given, Real):
        return float(probability(argument, float(given)))
    return given if given is None or given is LOST else new_table(model, given)


def require_validation(validation: Validation) -> Table | float:
    if not isinstance(validation, Table | float):
        raise BetahatError(
            "This model was tuned on a validation table, which a saved model does not keep. "
            "Give it again, as validation=."
        )
    return validation
