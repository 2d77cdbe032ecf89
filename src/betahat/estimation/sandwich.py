"""Covariances that do not rely on the model's variance (Zeileis, 2006; Zeileis, Köll and Graham, 2020)."""

import operator
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from betahat.design.grouping import Grouping
from betahat.design.model import Model
from betahat.errors import BetahatError, DataError, choose, row_name, setting, spelled, warn, worded
from betahat.estimation.absorbed_sandwich import absorbed_sandwich
from betahat.estimation.predictor import ParametricPredictor
from betahat.linalg.low_rank import LowRank
from betahat.support.arrays import Array, Floats, Mask

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3")
# How many sums of scores are held at once.
_CLUSTER_SUMS = 1_000_000
MAX_STREAMED_SUMS = 50_000_000
# Finding the coefficients that rest on one cluster takes the cube of the columns.
_MAX_SEARCHED_COLUMNS = 2_000

ByRow: TypeAlias = Callable[[Model], Floats]


def check_kind(kind: str, model: Model) -> None:
    choose("vcov", kind, KINDS)
    if (clusters := model.counts.clusters) is None:
        return
    if kind in ("HC2", "HC3"):
        raise BetahatError(
            f'With {worded("cluster=", "--cluster")}, {spelled("vcov")} may be "HC0" or "HC1", '
            f"but not {kind!r}."
        )
    if clusters < 2:
        raise DataError("All rows are in one cluster; a cluster covariance needs at least two.")
    if model.is_streamed and clusters * model.design.width > MAX_STREAMED_SUMS:
        raise DataError(
            f"On streamed data, clusters × columns may be {MAX_STREAMED_SUMS:,} at most, "
            f"but there are {clusters:,} × {model.design.width:,}."
        )


def covariance(
    model: Model, predictor: ParametricPredictor, kind: str, rank: float, scores: ByRow, leverage: ByRow
) -> Floats | LowRank:
    """Of the working coefficients. `scores` gives the derivative of each row's log-likelihood by its link."""
    rows, clusters = model.counts.rows, model.counts.clusters
    if rows <= rank:
        return np.full_like(predictor.unscaled_covariance, np.nan)
    scores = model.remembered(scores)
    # Scores are squared against squared columns, which could leave the range of a float.
    size = float(np.abs(scores(model.some_rows)).max(initial=0.0)) or 1.0

    def scaled(part: Model) -> Floats:
        if kind not in ("HC2", "HC3"):
            return scores(part) / size
        if not (slack := 1 - leverage(part)).all():
            row = row_name(part.frame.position(int(slack.argmin())))
            warn(f"{kind} is undefined, because {row} has leverage 1. Use {setting('vcov', 'HC1')}.")
            return np.full(len(slack), np.nan)
        return scores(part) / size / (np.sqrt(slack) if kind == "HC2" else slack)

    correction = (rows - (clusters is not None)) / (rows - rank) if kind == "HC1" else 1.0
    if predictor.low_rank and (compact := absorbed_sandwich(model, predictor.low_rank.scaled(size), scaled)):
        return compact.scaled(correction * (clusters / (clusters - 1) if clusters else 1.0))
    if clusters is None:
        meat = model.over(lambda part: predictor.outer_products(part, scaled(part)), operator.add)
    else:
        meat = clusters / (clusters - 1) * _between_clusters(model, predictor, scaled)
    bread = predictor.unscaled_covariance
    return np.asarray(correction * (bread * size) @ meat @ (bread * size))


def is_nested(model: Model, grouping: Grouping) -> bool:
    """Whether each of a grouping's levels lies in one cluster."""
    if model.counts.clusters is None:
        return False

    def work(part: Model) -> tuple[Array, Mask, bool]:
        (keys, clusters), codes = part.frame.clusters, grouping.codes(part.frame)
        some = np.full(len(grouping), -1)
        some[codes] = clusters
        return keys[some], some >= 0, np.array_equal(some[codes], clusters)

    def merge(one: tuple[Array, Mask, bool], other: tuple[Array, Mask, bool]) -> tuple[Array, Mask, bool]:
        agrees = np.array_equal(one[0][both := one[1] & other[1]], other[0][both])
        return np.where(one[1], one[0], other[0]), one[1] | other[1], one[2] and other[2] and agrees

    return model.over(work, merge)[2]


def less_rounding(robust: Floats, unscaled: Floats, dispersion: float) -> Floats:
    """A robust covariance less its rounding error, so that a variance of zero comes out below zero.

    Scores can sum to zero by construction, as within clusters that each have a coefficient. What is
    computed for their variance is then noise, of either sign, and no test may be based on it.
    """
    with np.errstate(all="ignore"):
        ratios = robust.diagonal() / np.where(unscaled.diagonal(), unscaled.diagonal(), np.nan)
    return np.asarray(robust - 1e-12 * np.fmax.reduce(ratios, initial=dispersion) * unscaled)


def rests_on_one_cluster(model: Model, predictor: ParametricPredictor, weights: Floats | None) -> Mask:
    """The coefficients that could not be estimated without some one cluster, whose own noise is then missed.

    Give each cluster a different number. A direction that moves only one cluster's rows is an eigenvector
    of the information weighted by those numbers, and over its rows they have no variance.
    """
    nothing = np.zeros(len(predictor.coefficients), dtype=bool)
    if len(nothing) > _MAX_SEARCHED_COLUMNS:
        return nothing
    keys, codes = model.frame.clusters
    numbers = np.random.default_rng(0).permutation(len(keys))[codes] / len(keys)
    information, first, second = (
        predictor.outer_products(model, np.sqrt(numbers**power * (1.0 if weights is None else weights)))
        for power in range(3)
    )
    if not np.isfinite(information).all():
        return nothing
    is_used = (predictor.unscaled_covariance.diagonal() > 0) & (information.diagonal() > 0)
    scale = is_used / np.sqrt(np.where(is_used, information.diagonal(), 1.0))
    sizes, axes = np.linalg.eigh(scale[:, None] * information * scale)
    root = scale[:, None] * axes[:, sizes > 1e-12] / np.sqrt(sizes[sizes > 1e-12])
    means, turns = np.linalg.eigh(root.T @ first @ root)
    directions = root @ turns
    is_lone = np.abs(np.vecdot(directions.T @ second, directions.T) - means**2) < 1e-10
    shares = predictor.to_model(directions) ** 2
    return np.asarray(shares[:, is_lone].sum(axis=1) > 1e-8 * shares.sum(axis=1))


def cluster_sums(model: Model, predictor: ParametricPredictor, scores: Floats) -> Iterator[Floats]:
    """The gradient of each cluster's log-likelihood, for one batch of the clusters after another."""
    keys, codes = model.frame.clusters
    batch = max(_CLUSTER_SUMS // len(predictor.unscaled_covariance), 1)
    if len(keys) <= batch:
        yield predictor.gradient(model, scores, codes, len(keys))
        return
    batches = codes // batch
    # A stable sort of small integers is a radix sort.
    order = np.argsort(batches.astype(np.min_scalar_type(len(keys) // batch)), kind="stable")
    runs = np.split(order, np.cumsum(np.bincount(batches)))
    for first, rows in zip(range(0, len(keys), batch), runs, strict=False):
        count = min(batch, len(keys) - first)
        yield predictor.gradient(model.subset(rows), scores[..., rows], codes[rows] - first, count)


def _between_clusters(model: Model, predictor: ParametricPredictor, scores: ByRow) -> Floats:
    if not model.is_streamed:
        return np.asarray(sum(sums.T @ sums for sums in cluster_sums(model, predictor, scores(model))))

    def work(part: Model) -> tuple[Array, Floats]:
        return part.frame.clusters[0], np.vstack(list(cluster_sums(part, predictor, scores(part))))

    # A cluster may lie in several parts, so the sums are held until the pass ends.
    sums = model.over(work, _by_cluster)[1]
    return sums.T @ sums


def _by_cluster(one: tuple[Array, Floats], other: tuple[Array, Floats]) -> tuple[Array, Floats]:
    keys, places = np.unique(np.concatenate([one[0], other[0]]), return_inverse=True)
    old, new = np.split(places, [len(one[0])])
    sums = one[1]
    if not np.array_equal(old, np.arange(len(keys))):
        sums = np.zeros((len(keys), sums.shape[1]))
        sums[old] = one[1]
    sums[new] += other[1]
    return keys, sums
