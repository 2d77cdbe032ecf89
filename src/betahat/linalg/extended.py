"""Matrix products with about 20 more bits than float64 has, at the speed of BLAS.

Each factor is split into a head with few bits and a tail. The product of the heads is exact in
whatever order it is summed, and the rest is too small for its rounding to matter (Ozaki, Ogita,
Oishi and Rump, 2012).
"""

import numpy as np

from betahat.support.arrays import Floats

_NUMBERS_IN_CACHE = 40_000


def _power_of_two_above(values: Floats) -> Floats:
    return np.asarray(np.ldexp(1.0, np.frexp(values)[1]))


def _head(values: Floats, axis: int, bits: int) -> Floats:
    """Round to `bits` bits of the largest entry along `axis`."""
    head = np.abs(values)
    rounder = _power_of_two_above(head.max(axis=axis, keepdims=True, initial=0.0)) * 2.0 ** (53 - bits)
    np.add(values, rounder, out=head)
    head -= rounder
    return head


def product(left: Floats, right: Floats) -> tuple[Floats, Floats]:
    """left @ right as an exact leading term and a small correction."""
    # Powers of two put the inner dimension on one scale, and round nothing.
    scale = _power_of_two_above(np.maximum(right.max(axis=1, initial=0.0), -right.min(axis=1, initial=0.0)))
    left, bits = left * scale, (52 - len(right).bit_length()) // 2
    left_head = _head(left, 1, bits)
    leading, correction = np.empty((2, len(left), right.shape[1]))
    step = max(_NUMBERS_IN_CACHE // max(len(right), 1), 256)
    for run in (slice(start, start + step) for start in range(0, right.shape[1], step)):
        scaled = right[:, run] / scale[:, None]
        head = _head(scaled, 0, bits)
        leading[:, run], correction[:, run] = left_head @ head, (left - left_head) @ scaled
        scaled -= head
        correction[:, run] += left_head @ scaled
    return leading, correction
