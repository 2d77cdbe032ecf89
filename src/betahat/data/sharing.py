"""Memory that the caller may still write to: telling whether a column is in it, and copying it out."""

import sys
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from betahat.data.columns import library_of, plain_arrow
from betahat.support.arrays import Array

# Arrays that only pandas held when first seen. It hands out none but read-only views, so that stays true.
_held_by_pandas: WeakValueDictionary[int, Array] = WeakValueDictionary()


def _holders(series: Any) -> tuple[Any, int]:
    """The array whose memory a pandas column views, and the count of references to it."""
    return (base := series.to_numpy().base), sys.getrefcount(base)


def guarded_by_pandas(frame: Any) -> set[int]:
    """The places of columns that copy-on-write protects, since no array outside pandas shares their memory.

    A column built with `copy=False` differs from any other only in having one more reference to its array.
    """
    import pandas as pd

    control = pd.DataFrame(np.zeros((2, 2)), copy=True)
    fewest, places = _holders(control.iloc[:, 0])[1], set()
    for place, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, np.dtype) and dtype.kind in "fiu":
            base, references = _holders(frame.iloc[:, place])
            # Memory that Arrow allocated for pandas hangs on a capsule. Other memory has another owner.
            if isinstance(base, np.ndarray) and type(base.base).__name__ in ("NoneType", "PyCapsule"):
                if references <= fewest and base.flags.writeable:
                    _held_by_pandas[id(base)] = base
                if id(base) in _held_by_pandas:
                    places.add(place)
    return places


def arrow_copy(array: Any) -> Any:
    import pyarrow as pa

    if isinstance(array := plain_arrow(array), pa.ChunkedArray):
        return pa.chunked_array([pa.concat_arrays([chunk]) for chunk in array.chunks], array.type)
    return pa.concat_arrays([array])


def series_copy(values: Any) -> Any:
    """A column of pandas, polars or Arrow in fresh memory, which their `copy` and `clone` may not give."""
    if (library := library_of(values)) == "polars":
        return values[np.arange(len(values))]
    if library == "pyarrow":
        return arrow_copy(values)
    if not hasattr(getattr(values, "dtype", None), "pyarrow_dtype"):
        return values.copy()
    import pandas as pd
    import pyarrow as pa

    return pd.Series(
        pd.arrays.ArrowExtensionArray(arrow_copy(pa.array(values))), values.index, name=values.name
    )
