"""Covariances that do not rely on the model's variance (Zeileis, 2006; Zeileis, Köll and Graham, 2020)."""

from collections.abc import Callable

import numpy as np

from betahat.arrays import Floats, Ints
from betahat.data.factor import Factor
from betahat.errors import BetahatError, DataError, choose, row_name, warn
from betahat.linalg.basis import Basis
from betahat.linalg.block import add_all
from betahat.models.model import Model

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3")
# How many sums of scores are held at once.
_CLUSTER_SUMS = 2_000_000


def default_kind(kind: str, cluster: object, with_clusters: str) -> str:
    return with_clusters if cluster is not None and isinstance(kind, str) and kind == "classical" else kind


def check_kind(kind: str, model: Model) -> str:
    choose("vcov", kind, KINDS)
    if model.frame.cluster is not None:
        if kind in ("HC2", "HC3"):
            raise BetahatError(f'With cluster=, vcov may be "HC0" or "HC1", but not {kind!r}.')
        if cluster_count(model.frame.cluster) < 2:
            raise DataError("All rows are in one cluster; a cluster covariance needs at least two.")
    return kind


def cluster_count(cluster: Factor) -> int:
    return int(np.count_nonzero(np.bincount(cluster.codes)))


def meat(
    model: Model, basis: Basis, kind: str, scores: Floats, rank: float, leverage: Callable[[], Floats]
) -> Floats:
    """The variance of the sum over rows of score × working row, with the correction `kind`."""
    rows, cluster = len(model.frame), model.frame.cluster
    correction = (rows - (cluster is not None)) / (rows - rank) if kind == "HC1" else 1.0
    if cluster is not None:
        clusters = cluster_count(cluster)
        return correction * clusters / (clusters - 1) * _between_clusters(model, basis, scores, cluster.codes)
    weights = scores * scores
    if kind in ("HC2", "HC3"):
        slack = 1 - leverage()
        if not slack.all():
            warn(
                f"{kind} is undefined, because {row_name(model.frame.position(int(slack.argmin())))} "
                'has leverage 1. Use vcov="HC1".'
            )
            return np.full((basis.layout.width,) * 2, np.nan)
        weights /= slack if kind == "HC2" else slack * slack
    moments = model.fold(lambda run: basis.convert(model.block(run)).moments(weights[run]), add_all)
    return correction * basis.layout.gram(moments)


def _between_clusters(model: Model, basis: Basis, scores: Floats, codes: Ints) -> Floats:
    def sums_of(model: Model, scores: Floats, groups: Ints, count: int) -> Floats:
        sums = model.total(
            lambda run: basis.convert(model.block(run)).group_sums(scores[run], groups[run], count)
        )
        return np.asarray(sums.T @ sums)

    count = int(codes.max()) + 1
    batch = max(_CLUSTER_SUMS // (basis.layout.width + sum(part.size for part in basis.layout.parts)), 1)
    if count <= batch:
        return sums_of(model, scores, codes, count)
    order = np.argsort(codes, kind="stable")
    total = np.zeros((basis.layout.width,) * 2)
    for rows in np.split(order, np.searchsorted(codes[order], np.arange(batch, count, batch))):
        if len(rows):
            total += sums_of(model.subset(rows), scores[rows], codes[rows] % batch, batch)
    return total
