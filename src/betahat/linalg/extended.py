"""Matrix products with about 20 more bits than float64 has, at the speed of BLAS.

Each factor is split into a head with few bits and a tail. The product of the heads is exact in
whatever order it is summed, and the rest is too small for its rounding to matter (Ozaki, Ogita,
Oishi and Rump, 2012).
"""

import numpy as np

from betahat.arrays import Floats


def _power_of_two_above(values: Floats) -> Floats:
    return np.asarray(np.ldexp(1.0, np.frexp(values)[1]))


def _head(values: Floats, axis: int, bits: int) -> Floats:
    """Round to `bits` bits of the largest entry along `axis`."""
    largest = np.abs(values).max(axis=axis, keepdims=True, initial=0.0)
    rounder = _power_of_two_above(largest) * 2.0 ** (53 - bits)
    return np.asarray((values + rounder) - rounder)


def product(left: Floats, right: Floats) -> tuple[Floats, Floats]:
    """left @ right as an exact leading term and a small correction."""
    # Powers of two put the inner dimension on one scale, and round nothing.
    scale = _power_of_two_above(np.abs(right).max(axis=1, initial=0.0))
    left, right = left * scale, right / scale[:, None]
    bits = (52 - len(right).bit_length()) // 2
    left_head, right_head = _head(left, 1, bits), _head(right, 0, bits)
    return left_head @ right_head, left_head @ (right - right_head) + (left - left_head) @ right
