"""Names for the kinds of array in use, and their memory."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Rows: TypeAlias = slice | Ints

# glibc hands freed blocks back to the system, and getting their pages again costs more than most arithmetic
# on them. Once it has seen a block of this size freed, it keeps smaller ones for reuse: see mallopt(3).
np.empty(16_000_000, np.uint8)


def read_only(values: Array) -> Array:
    """Lock an array that a result hands out, so that the result cannot be changed through it."""
    values.flags.writeable = False
    return values
