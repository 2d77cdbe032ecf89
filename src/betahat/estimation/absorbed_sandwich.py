"""The meat of a sandwich for a model with one large factor, without any table of levels by levels."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from betahat.design.model import Model
from betahat.linalg.absorbed import Absorbed
from betahat.linalg.basis import Basis
from betahat.linalg.block import add_all
from betahat.linalg.low_rank import LowRank
from betahat.support.arrays import Floats


def absorbed_sandwich(model: Model, bread: LowRank, scores: Callable[[Model], Floats]) -> LowRank | None:
    """Over rows or clusters, with no correction. None if the clusters' sums are better taken in batches."""
    width = len(bread)
    basis = Basis(
        model.encoder.layout, bread.shift, np.empty(0, np.intp), np.empty((width, 0)), bread.recoding
    )
    if (clusters := model.counts.clusters) is None:

        def moments(part: Model) -> list[Floats]:
            squares = scores(part) ** 2
            return part.fold(lambda run: basis.convert(part.block(run)).moments(squares[run]), add_all)

        meat = basis.layout.compact_gram(model.over(moments, add_all))
        assert isinstance(meat, Absorbed)
        return bread.around(meat)
    if model.is_streamed or clusters * len(bread.core) > 10 * width**2:
        return None
    from scipy.sparse import csr_array

    (keys, codes), amounts = model.frame.clusters, scores(model)

    def sums(run: slice) -> Any:
        rows = basis.convert(model.block(run)).tosparse()
        starts = np.arange(rows.shape[1] + 1)
        return rows @ csr_array((amounts[run], codes[run], starts), shape=(rows.shape[1], len(keys)))

    return bread.around_sums(model.fold(sums, operator.add).T)
