"""Names for the kinds of array in use."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Rows: TypeAlias = slice | Ints


def read_only(values: Array) -> Array:
    """Lock an array that a result hands out, so that the result cannot be changed through it."""
    values.flags.writeable = False
    return values
