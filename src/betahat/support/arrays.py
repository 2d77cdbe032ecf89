"""Names for the kinds of array in use, and small aids for them."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from math import prod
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


def spans(sizes: Iterable[int]) -> list[slice]:
    """The places of pieces of these sizes, laid end to end."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def unflattened(flat: Floats, shapes: Sequence[tuple[int, ...]]) -> list[Floats]:
    """The arrays of these shapes that lie end to end in `flat`."""
    return [flat[span].reshape(shape) for span, shape in zip(spans(map(prod, shapes)), shapes, strict=True)]
