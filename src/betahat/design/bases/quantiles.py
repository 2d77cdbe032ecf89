"""Sample quantiles (R's type 7), by selection where that beats sorting."""

from collections.abc import Callable

import numpy as np

from betahat.support.arrays import Floats, Ints

_SORT_BELOW = 20_000


def _select(values: Floats, ranks: list[int]) -> None:
    """Put the order statistics of `ranks` in place. NumPy's selection is fast for one rank only."""
    if not ranks:
        return
    if len(values) < _SORT_BELOW or len(ranks) > 64:
        values.sort()
        return
    middle = len(ranks) // 2
    rank = ranks[middle]
    if rank in (0, len(values) - 1):
        extreme = int(values.argmax() if rank else values.argmin())
        values[[rank, extreme]] = values[[extreme, rank]]
    else:
        values.partition(rank)
    _select(values[:rank], ranks[:middle])
    _select(values[rank + 1 :], [later - rank - 1 for later in ranks[middle + 1 :]])


def quantiles(values: Floats, probabilities: Floats) -> Floats:
    """The quantiles of one or more values, none of them NaN."""

    def at_ranks(ranks: Ints) -> Floats:
        ordered = values.copy()
        _select(ordered, sorted(set(ranks.tolist())))
        return ordered[ranks]

    return interpolated(len(values), probabilities, at_ranks)


def interpolated(count: int, probabilities: Floats, at_ranks: Callable[[Ints], Floats]) -> Floats:
    """The quantiles of `count` values, from some of their order statistics."""
    place = probabilities * (count - 1)
    below, above = np.floor(place).astype(np.intp), np.ceil(place).astype(np.intp)
    (low, high), share = at_ranks(np.concatenate([below, above])).reshape(2, -1), place - below
    return np.where(low == high, low, (1 - share) * low + share * high)
