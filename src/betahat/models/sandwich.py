"""Covariances that do not rely on the model's variance (Zeileis, 2006; Zeileis, Köll and Graham, 2020)."""

import operator
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from betahat import parallel
from betahat.arrays import Array, Floats, Ints
from betahat.errors import BetahatError, DataError, choose, row_name, warn
from betahat.linalg.basis import Basis
from betahat.linalg.block import add_all
from betahat.models.model import Model

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3")
# How many sums of scores are held at once.
_CLUSTER_SUMS = 2_000_000
MAX_STREAMED_SUMS = 50_000_000

ByRow: TypeAlias = Callable[[Model], Floats]


def default_kind(kind: str, cluster: object, with_clusters: str) -> str:
    return with_clusters if cluster is not None and isinstance(kind, str) and kind == "classical" else kind


def check_kind(kind: str, model: Model) -> str:
    choose("vcov", kind, KINDS)
    if (clusters := model.census.clusters) is not None:
        if kind in ("HC2", "HC3"):
            raise BetahatError(f'With cluster=, vcov may be "HC0" or "HC1", but not {kind!r}.')
        if clusters < 2:
            raise DataError("All rows are in one cluster; a cluster covariance needs at least two.")
        if model.is_streamed and clusters * model.design.width > MAX_STREAMED_SUMS:
            raise DataError(
                f"On streamed data, clusters × columns may be {MAX_STREAMED_SUMS:,} at most, "
                f"but there are {clusters:,} × {model.design.width:,}."
            )
    return kind


def less_rounding(robust: Floats, unscaled: Floats, dispersion: float) -> Floats:
    """A robust covariance less its rounding error, so that a variance of zero comes out below zero.

    Scores can sum to zero by construction, as within clusters that each have a coefficient. What is
    computed for their variance is then noise, of either sign, and no test may be based on it.
    """
    with np.errstate(all="ignore"):
        scale = np.fmax.reduce(
            robust.diagonal() / np.where(unscaled.diagonal(), unscaled.diagonal(), np.nan), initial=dispersion
        )
    return np.asarray(robust - 1e-12 * scale * unscaled)


def meat(model: Model, basis: Basis, kind: str, rank: float, scores: ByRow, leverage: ByRow) -> Floats:
    """The variance of the sum over rows of score × working row, with the correction `kind`."""
    rows, clusters = model.census.rows, model.census.clusters
    correction = (rows - (clusters is not None)) / (rows - rank) if kind == "HC1" else 1.0
    if clusters is not None:
        return correction * clusters / (clusters - 1) * _between_clusters(model, basis, scores)

    def work(part: Model) -> Floats:
        weights = scores(part) ** 2
        if kind in ("HC2", "HC3"):
            slack = 1 - leverage(part)
            if not slack.all():
                warn(
                    f"{kind} is undefined, because {row_name(part.frame.position(int(slack.argmin())))} "
                    'has leverage 1. Use vcov="HC1".'
                )
                return np.full((basis.layout.width,) * 2, np.nan)
            weights /= slack if kind == "HC2" else slack * slack
        return basis.layout.gram(
            part.fold(lambda run: basis.convert(part.block(run)).moments(weights[run]), add_all)
        )

    return np.asarray(correction * model.over(work, operator.add))


def _cluster_sums(model: Model, basis: Basis, scores: Floats) -> Iterator[Floats]:
    """The sums of score × working row, for one batch of the clusters after another."""
    (keys, codes), layout = model.frame.clusters, basis.layout
    batch = max(_CLUSTER_SUMS // (layout.width + sum(part.size for part in layout.parts)), 1)

    def sums_of(own: Model, scores: Floats, groups: Ints, count: int) -> Floats:
        # Each run of rows clears and adds a table for all the clusters, so it must be long enough to pay.
        return parallel.fold(
            lambda run: basis.convert(own.block(run)).group_sums(scores[run], groups[run], count),
            own.encoder.chunks(len(groups), 2 * count),
            operator.iadd,
        )

    if len(keys) <= batch:
        yield sums_of(model, scores, codes, len(keys))
        return
    batches = codes // batch
    # A stable sort of small integers is a radix sort.
    order = np.argsort(batches.astype(np.min_scalar_type(len(keys) // batch)), kind="stable")
    for first, rows in zip(
        range(0, len(keys), batch), np.split(order, np.cumsum(np.bincount(batches))), strict=False
    ):
        yield sums_of(model.subset(rows), scores[rows], codes[rows] - first, min(batch, len(keys) - first))


def _between_clusters(model: Model, basis: Basis, scores: ByRow) -> Floats:
    def work(part: Model) -> tuple[Array, Floats]:
        return part.frame.clusters[0], np.vstack(list(_cluster_sums(part, basis, scores(part))))

    # Streamed clusters may lie in several parts, so their sums are held until the pass ends.
    batches = (
        [model.over(work, _by_cluster)[1]]
        if model.is_streamed
        else _cluster_sums(model, basis, scores(model))
    )
    return np.asarray(sum(sums.T @ sums for sums in batches))


def _by_cluster(one: tuple[Array, Floats], other: tuple[Array, Floats]) -> tuple[Array, Floats]:
    keys, places = np.unique(np.concatenate([one[0], other[0]]), return_inverse=True)
    own, more = np.split(places, [len(one[0])])
    sums = one[1]
    if not np.array_equal(own, np.arange(len(keys))):
        sums = np.zeros((len(keys), sums.shape[1]))
        sums[own] = one[1]
    sums[more] += other[1]
    return keys, sums
