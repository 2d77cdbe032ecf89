"""Covariances that do not rely on the model's variance (Zeileis, 2006; Zeileis, Köll and Graham, 2020)."""

import operator
from collections.abc import Callable, Iterator
from itertools import chain, combinations
from typing import TypeAlias

import numpy as np

from betahat.data.factor import Factor, coded_numbers
from betahat.design.frame import each_of
from betahat.design.grouping import Grouping
from betahat.design.model import Model
from betahat.errors import BetahatError, DataError, choose, row_name, setting, spelled, warn, worded
from betahat.estimation.absorbed_sandwich import absorbed_sandwich
from betahat.estimation.predictor import ParametricPredictor
from betahat.linalg.low_rank import LowRank
from betahat.support import parallel
from betahat.support.arrays import Array, Floats, Ints, Mask

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "HAC")
# How many sums of scores are held at once.
_CLUSTER_SUMS = 1_000_000
MAX_STREAMED_SUMS = 50_000_000
# Finding the coefficients that rest on one cluster takes the cube of the columns.
_MAX_SEARCHED_COLUMNS = 2_000

ByRow: TypeAlias = Callable[[Model], Floats]


def check_kind(kind: str, model: Model) -> None:
    choose("vcov", kind, KINDS)
    if (clusters := model.counts.clusters) is None:
        if kind == "HAC":
            _check_series(model)
        return
    if kind in ("HC2", "HC3", "HAC"):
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


def lag_of(model: Model) -> int:
    """That of a HAC covariance. The default is Newey and West's (1994) rule for Bartlett's kernel."""
    rows, serial = model.counts.rows, model.inputs.serial
    if serial and serial.lag is not None:
        return serial.lag
    return min(int(4 * (rows / 100) ** (2 / 9)), rows - 1)


def _check_series(model: Model) -> None:
    for_panels = (
        f"For a panel, leave out HAC and give the unit's column as {worded('cluster=', '--cluster')}."
    )
    if (lag := lag_of(model)) >= (rows := model.counts.rows):
        raise BetahatError(f"{spelled('lag')} must be less than the {rows:,} rows used; got {lag:,}.")
    if model.design.terms.absorbed and model.frame.time is None:
        raise BetahatError(
            f"With absorbed effects, HAC needs {worded('time=', '--time')}, to show that the rows are one "
            f"series. {for_panels}"
        )
    places = _places_in_time(model)
    if (is_repeated := np.bincount(places) > 1).any():
        first, second = map(model.frame.position, np.flatnonzero(places == is_repeated.argmax())[:2].tolist())
        raise DataError(
            f"A time is repeated, in {row_name(first)} and {row_name(second)}, but HAC needs one series with "
            f"a row for each time. {for_panels}"
        )


def _places_in_time(model: Model) -> Ints:
    if (time := model.frame.time) is None:
        return np.arange(len(model.frame))
    return np.unique(time.codes if isinstance(time, Factor) else time, return_inverse=True)[1]


def covariance(
    model: Model, predictor: ParametricPredictor, kind: str, rank: float, scores: ByRow, leverage: ByRow
) -> Floats | LowRank:
    """Of the working coefficients. `scores` gives the derivative of each row's log-likelihood by its link."""
    rows, clusters = model.counts.rows, model.counts.clusters
    if rows <= rank:
        return np.full_like(predictor.unscaled_covariance, np.nan)
    scores = model.remembered(scores)
    # Scores are squared against squared columns, which could leave the range of a float.
    some = scores(model.some_rows)
    size = float(max(some.max(initial=0.0), -some.min(initial=0.0))) or 1.0

    def scaled(part: Model) -> Floats:
        if kind not in ("HC2", "HC3"):
            return scores(part) / size
        if not (slack := 1 - leverage(part)).all():
            row = row_name(part.frame.position(int(slack.argmin())))
            warn(f"{kind} is undefined, because {row} has leverage 1. Use {setting('vcov', 'HC1')}.")
            return np.full(len(slack), np.nan)
        return scores(part) / size / (np.sqrt(slack) if kind == "HC2" else slack)

    is_corrected = kind == "HC1" or (kind == "HAC" and model.design.terms.absorbed)
    correction = (rows - (clusters is not None)) / (rows - rank) if is_corrected else 1.0
    low_rank = predictor.low_rank if model.inputs.has_independent_units else None
    if low_rank and (compact := absorbed_sandwich(model, low_rank.scaled(size), scaled)):
        return compact.scaled(correction * (clusters / (clusters - 1) if clusters else 1.0))
    if kind == "HAC":
        meat = _over_time(model, predictor, scaled(model))
    elif clusters is None:
        meat = model.over(lambda part: predictor.outer_products(part, scaled(part)), operator.add)
    elif model.is_streamed:
        meat = clusters / (clusters - 1) * _between_streamed_clusters(model, predictor, scaled)
    else:
        with parallel.blas_for(rows, model.design.width):
            meat = _between_clusters(model, predictor, scaled(model))
    bread = predictor.unscaled_covariance
    return np.asarray(correction * (bread * size) @ meat @ (bread * size))


def is_nested(model: Model, grouping: Grouping) -> bool:
    """Whether each of a grouping's levels lies in one cluster, of any one cluster variable."""
    if not 0 < (model.counts.clusters or 0) <= len(grouping):
        return False
    ways, labels = each_of(model.inputs.cluster), [one.label for one in grouping.inputs]
    # A bootstrap's clusters are copies of those that the variable names.
    is_named = (
        any(isinstance(way, str) and way in labels for way in ways) and not model.some_rows.frame.is_resample
    )
    return is_named or any(_is_nested_in(model, grouping, way) for way in range(len(ways)))


def _is_nested_in(model: Model, grouping: Grouping, way: int) -> bool:
    def work(part: Model) -> tuple[Array, Mask, bool]:
        (keys, clusters), codes = part.frame.clusterings[way], grouping.codes(part.frame)
        some = np.full(len(grouping), -1)
        some[codes] = clusters
        return keys[some], some >= 0, np.array_equal(some[codes], clusters)

    def merge(one: tuple[Array, Mask, bool], other: tuple[Array, Mask, bool]) -> tuple[Array, Mask, bool]:
        agrees = np.array_equal(one[0][both := one[1] & other[1]], other[0][both])
        return np.where(one[1], one[0], other[0]), one[1] | other[1], one[2] and other[2] and agrees

    return model.over(work, merge)[2]


def negative_part(robust: Floats, predictor: ParametricPredictor) -> Floats | None:
    """What must be taken from a covariance to set its negative eigenvalues to zero; None if it has none.

    The eigenvalues are those for the model's coefficients, as in Cameron, Gelbach and Miller (2011).
    """
    scale = predictor.unscaled_std_errors
    is_used = predictor.has_variance & (scale > 0)
    if not (is_used.any() and np.isfinite(robust).all()):
        return None
    scale = scale[is_used, None]
    to_scaled = predictor.to_model(np.eye(len(robust)))[is_used] / scale
    scaled = to_scaled @ robust @ to_scaled.T
    if (sizes := np.linalg.eigvalsh(scaled))[0] >= -1e-10 * abs(sizes[-1]):
        return None
    sizes, axes = np.linalg.eigh(scale * scaled * scale.T)
    directions = np.linalg.pinv(to_scaled) @ (axes / scale)
    return np.asarray(directions * np.minimum(sizes, 0.0) @ directions.T)


def less_rounding(robust: Floats, unscaled: Floats, dispersion: float) -> Floats:
    """A robust covariance less its rounding error, so that a variance of zero comes out below zero.

    Scores can sum to zero by construction, as within clusters that each have a coefficient. What is
    computed for their variance is then noise, of either sign, and no test may be based on it.
    """
    with np.errstate(all="ignore"):
        ratios = robust.diagonal() / np.where(unscaled.diagonal(), unscaled.diagonal(), np.nan)
    return np.asarray(robust - 1e-12 * np.fmax.reduce(ratios, initial=dispersion) * unscaled)


def rests_on_one_cluster(model: Model, predictor: ParametricPredictor, weights: Floats | None) -> Mask:
    """The coefficients that could not be estimated without some one cluster, whose noise is then missed."""
    found = [_rests_on_one(model, predictor, weights, *clustering) for clustering in model.frame.clusterings]
    return np.asarray(np.any(found, axis=0))


def _rests_on_one(
    model: Model, predictor: ParametricPredictor, weights: Floats | None, keys: Array, codes: Ints
) -> Mask:
    """For one cluster variable.

    Give each cluster a different number. A direction that moves only one cluster's rows is an eigenvector
    of the information weighted by those numbers, and over its rows they have no variance.
    """
    nothing = np.zeros(len(predictor.coefficients), dtype=bool)
    if len(nothing) > _MAX_SEARCHED_COLUMNS:
        return nothing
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
    return _group_sums(model, predictor, scores, codes, len(keys))


def _group_sums(
    model: Model, predictor: ParametricPredictor, scores: Floats, codes: Ints, groups: int
) -> Iterator[Floats]:
    batch = max(_CLUSTER_SUMS // len(predictor.unscaled_covariance), 1)
    if groups <= batch:
        yield predictor.gradient(model, scores, codes, groups)
        return
    batches = codes // batch
    # A stable sort of small integers is a radix sort.
    order = np.argsort(batches.astype(np.min_scalar_type(groups // batch)), kind="stable")
    runs = np.split(order, np.cumsum(np.bincount(batches)))
    for first, rows in zip(range(0, groups, batch), runs, strict=False):
        count = min(batch, groups - first)
        yield predictor.gradient(model.subset(rows), scores[..., rows], codes[rows] - first, count)


def _over_time(model: Model, predictor: ParametricPredictor, scores: Floats) -> Floats:
    """Newey and West's (1987) meat.

    Rows j apart share lag + 1 - j windows of lag + 1 rows, so squared window sums have Bartlett's weights.
    """
    window, width = lag_of(model) + 1, len(predictor.unscaled_covariance)
    batches = _group_sums(model, predictor, scores, _places_in_time(model), len(model.frame))
    meat, rows = np.zeros((width, width)), np.zeros((window, width))
    for batch in chain(batches, [np.zeros((window, width))]):
        rows = np.vstack([rows[-window:], batch])
        running = np.cumsum(rows, axis=0)
        sums = running[window:] - running[:-window]
        meat += sums.T @ sums
    return meat / window


def _between_clusters(model: Model, predictor: ParametricPredictor, scores: Floats) -> Floats:
    """Each pair of rows that share any cluster counts once, by inclusion and exclusion of the variables.

    Each term is corrected by its number of clusters, as in vcovCL; with absorbed effects, by the fewest.
    """
    clusterings, meat = model.frame.clusterings, np.zeros_like(predictor.unscaled_covariance)
    for size in range(1, len(clusterings) + 1):
        for (keys, codes), *others in combinations(clusterings, size):
            for more_keys, more_codes in others:
                keys, codes = coded_numbers(codes.astype(np.int64) * len(more_keys) + more_codes)
            count = (model.design.terms.absorbed and model.counts.clusters) or len(keys)
            for sums in _group_sums(model, predictor, scores, codes, len(keys)):
                meat -= (-1) ** size * count / (count - 1) * (sums.T @ sums)
    return meat


def _between_streamed_clusters(model: Model, predictor: ParametricPredictor, scores: ByRow) -> Floats:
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
