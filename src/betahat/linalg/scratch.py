"""Working memory that a thread keeps from one chunk to the next.

A temporary of a few megabytes goes back to the operating system when it is freed, and getting
its pages again costs as much as the arithmetic done on them.
"""

import threading

import numpy as np

from betahat.arrays import Floats

_KEPT_NUMBERS = range(16_000, 2_000_000)
_own = threading.local()


def scaled(values: Floats, factors: Floats, slot: str) -> Floats:
    """values * factors, valid until this thread next asks for the same `slot`."""
    if values.size not in _KEPT_NUMBERS:
        return values * factors
    buffer = vars(_own).get(slot)
    if buffer is None or len(buffer) < values.size:
        buffer = vars(_own)[slot] = np.empty(values.size)
    return np.multiply(values, factors, out=buffer[: values.size].reshape(values.shape))
